//! Reads the usage lines of a rollout straight from their bytes, where Codex spelled them its own way.
//!
//! Each function takes what follows the type, and returns the bytes that it left unread.

use super::decode::{Payload, UsageRecord};
use crate::model::{Tokens, Usage, id};
use crate::runtimes::codex::shared::Snapshot;
use crate::runtimes::string_after;

pub(super) fn token_count(payload: &[u8]) -> Option<(Payload, &[u8])> {
    let mut rest = payload;
    let total = usage(&mut rest, r#","info":{"total_token_usage":"#)?;
    let last = usage(&mut rest, r#","last_token_usage":"#)?;
    closes(rest, 3).then(|| (Payload::Count(Some(Box::new(Snapshot { total, last }))), rest))
}

pub(super) fn record(payload: &[u8]) -> Option<(Payload, &[u8])> {
    let mut rest = payload;
    let thread = id(&mut rest, r#","payload":{"thread_id":""#)?;
    rest = string_after(rest, r#","turn_id":""#)?.1;
    rest = string_after(rest, r#","session_id":""#)?.1;
    rest = string_after(rest, r#","root_turn_id":""#)?.1;
    let response = id(&mut rest, r#","response_id":""#)?;
    let model = id(&mut rest, r#","model":""#)?;
    let usage = usage(&mut rest, r#","usage":"#)?;
    let (thread, model) = (Some(id::repeated(thread)), Some(id::repeated(model)));
    let record = UsageRecord { response: response.into(), usage, thread, model };
    closes(rest, 2).then(|| (Payload::Record(Box::new(record)), rest))
}

#[inline(always)]
fn id<'a>(rest: &mut &'a [u8], opening: &str) -> Option<&'a str> {
    let (id, after) = string_after(rest, opening)?;
    *rest = after;
    str::from_utf8(id).ok().filter(|id| !id.is_empty())
}

#[inline(always)]
fn usage(rest: &mut &[u8], opening: &str) -> Option<Usage> {
    *rest = rest.strip_prefix(opening.as_bytes())?;
    let input = count(rest, r#"{"input_tokens":"#)?;
    let cached = count(rest, r#","cached_input_tokens":"#);
    let cache_write = count(rest, r#","cache_write_input_tokens":"#);
    let output = count(rest, r#","output_tokens":"#)?;
    let reasoning = count(rest, r#","reasoning_output_tokens":"#);
    // Any other total is for the decoder to judge.
    count(rest, r#","total_tokens":"#).filter(|&total| total == input + output)?;
    *rest = rest.strip_prefix(b"}")?;
    let fields = [None, Some(input), Some(output), cached, cache_write, reasoning];
    Usage::new(Tokens::from_fields(fields))
}

/// Takes `opening` and up to 15 digits off `rest`, or nothing.
#[inline(always)]
fn count(rest: &mut &[u8], opening: &str) -> Option<u64> {
    let text = rest.strip_prefix(opening.as_bytes())?;
    let mut count = 0;
    for (len, &byte) in text.iter().enumerate().take(16) {
        if !byte.is_ascii_digit() {
            (len == 1 || len > 1 && text[0] != b'0').then(|| *rest = &text[len..])?;
            return Some(count);
        }
        count = count * 10 + u64::from(byte - b'0');
    }
    None
}

/// Whether `rest` closes `open` more objects than it opens. The end of a torn line does not.
fn closes(rest: &[u8], open: isize) -> bool {
    let step = |sum: i8, &byte| sum + i8::from(byte == b'}') - i8::from(byte == b'{');
    // A sum over 96 bytes fits in an `i8`, which lets the compiler add many bytes at a time.
    rest.chunks(96).map(|bytes| isize::from(bytes.iter().fold(0, step))).sum::<isize>() == open
}
