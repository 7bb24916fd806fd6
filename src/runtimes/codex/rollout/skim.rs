//! Tells the common lines of a rollout from their first bytes.

use std::sync::LazyLock;

use memchr::memmem::Finder;

use super::decode::{self, Payload, RolloutEvent, plain_event_msg, plain_response_item, untimed};
use super::skim_usage;
use crate::model::Time;
use crate::runtimes::codex::shared;
use crate::runtimes::{Decoded, EarlierUsage, string_after};

static MODEL: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new(r#","model":""#));
static TURN: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new(r#""turn_id""#));

/// The time of a line, and the line from its type on.
#[inline(always)]
fn time(line: &[u8]) -> Option<(&[u8], &[u8])> {
    let (time, mut rest) = string_after(line, r#"{"timestamp":""#)?;
    if let Some(ordinal) = rest.strip_prefix(br#","ordinal":"#) {
        rest = &ordinal[ordinal.iter().position(|byte| !byte.is_ascii_digit())?..];
    }
    Some((time, rest))
}

/// Whether `line` reports no new usage, by the look of its first bytes.
#[inline]
pub(super) fn is_bulk(line: &[u8], earlier: &mut EarlierUsage) -> bool {
    let Some((_, rest)) = time(line) else { return false };
    if let Some(rest) = rest.strip_prefix(br#","type":"event_msg","payload":{"type":"token_"#) {
        let counter = rest.strip_prefix(br#"count","info":{"total_token_usage":{"input_tokens":"#);
        let Some(&counter) = counter.and_then(<[u8]>::first_chunk) else { return false };
        return earlier.had_id || std::mem::replace(&mut earlier.counter, counter) == counter;
    }
    let is_record = rest.starts_with(br#","type":"token_"#);
    earlier.had_id |= is_record;
    !is_record && !rest.starts_with(br#","type":"event_msg","payload":{"type":"raw_"#)
}

#[inline]
pub(super) fn skim(line: &[u8]) -> Option<(Decoded<RolloutEvent>, &[u8])> {
    let (time, rest) = time(line)?;
    let (name, rest) = string_after(rest, r#","type":""#)?;
    let payload = || string_after(rest, r#","payload":{"type":""#);
    let timed = |(kind, unread)| {
        let time = Time::parse(str::from_utf8(time).ok()?);
        Some((Decoded::Event(RolloutEvent { time, kind }), unread))
    };
    let event = match name {
        b"response_item" => response_item(payload()?)?,
        b"event_msg" => match payload()? {
            (b"token_count", rest) => return timed(skim_usage::token_count(rest)?),
            other => event_msg(other)?,
        },
        b"token_usage_record" => return timed(skim_usage::record(rest)?),
        b"turn_context" => {
            let (model, _) = string_after(&rest[MODEL.find(rest)?..], r#","model":""#)?;
            let model = str::from_utf8(model).ok().filter(|model| !model.is_empty())?;
            let turn = string_after(rest, r#","payload":{"turn_id":""#);
            let turn = turn
                .and_then(|(turn, _)| str::from_utf8(turn).ok().filter(|turn| !turn.is_empty()));
            if turn.is_none() && TURN.find(rest).is_some() {
                return None;
            }
            return timed((
                Payload::Context { model: Some(model.into()), turn: turn.map(Into::into) },
                line,
            ));
        }
        b"world_state" => Decoded::Ignored,
        _ => return None,
    };
    Some((event, line))
}

fn response_item((name, rest): (&[u8], &[u8])) -> Option<Decoded<RolloutEvent>> {
    let rest = string_after(rest, r#","id":""#).map_or(rest, |(_id, rest)| rest);
    match name {
        b"message" => Some(decode::message(string_after(rest, r#","role":""#)?.0)),
        b"function_call" => {
            let (tool, _) = string_after(rest, r#","name":""#)?;
            (tool != b"spawn_agent").then(|| untimed(Payload::Output))
        }
        b"function_call_output" => {
            let (_call, rest) = string_after(rest, r#","call_id":""#)?;
            let answer = rest.strip_prefix(br#","output":"#)?;
            (!answer.starts_with(br#""{\"agent_id"#)).then(|| untimed(Payload::ToolOutput(None)))
        }
        _ => plain_response_item(name),
    }
}

fn event_msg((name, rest): (&[u8], &[u8])) -> Option<Decoded<RolloutEvent>> {
    match name {
        b"exec_command_end" => Some(Decoded::Ignored),
        b"item_completed" => {
            let (_thread, rest) = string_after(rest, r#","thread_id":""#)?;
            let (_turn, rest) = string_after(rest, r#","turn_id":""#)?;
            let (item, _) = string_after(rest, r#","item":{"type":""#)?;
            (shared::item_kind(str::from_utf8(item).ok()?) != "sub-agent")
                .then_some(Decoded::Ignored)
        }
        _ => plain_event_msg(name),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_counter_is_parsed_only_if_it_may_report_a_request() {
        let counter = |input: u32| {
            format!(
                r#""event_msg","payload":{{"type":"token_count","info":{{"total_token_usage":{{"input_tokens":{input},"output_tokens":1"#
            )
        };
        let mut earlier = super::EarlierUsage::default();
        for (rest, is_bulk) in [
            (counter(10), false),
            (r#""response_item""#.into(), true),
            (counter(10), true),
            (counter(20), false),
            (r#""token_usage_record""#.into(), false),
            (counter(30), true),
            (r#""event_msg","payload":{"type":"raw_response_completed""#.into(), false),
        ] {
            let line = format!(r#"{{"timestamp":"0","type":{rest}"#);
            assert_eq!(super::is_bulk(line.as_bytes(), &mut earlier), is_bulk, "{line}");
        }
    }
}
