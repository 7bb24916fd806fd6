//! What the name of a file says about it.

use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use serde::de::IgnoredAny;

use super::driver::feed;
use super::own_files::OwnFile;
use super::{encoding, local, open, store};
use crate::runtimes::{Format, Runtime};
use crate::{Capture, Options, Origin};

/// How much of a `.json` file is read to find its format. A document shows the format in its first
/// message, and a stream in one of its first lines.
const MAX_SNIFFED_BYTES: u64 = 16 << 20;
const MAX_SNIFFED_LINES: u64 = 16;

/// The format is checked after each chunk of this size.
const SNIFFED_CHUNK_BYTES: u64 = 64 << 10;

const CAPTURE_SUFFIXES: [&str; 3] = [".jsonl", ".ndjson", ".sse"];

/// The suffixes of the kinds of compression that are unpacked.
const COMPRESSED_SUFFIXES: [&str; 3] = [".zst", ".zstd", ".gz"];

/// The suffixes of the kinds of compression that are not unpacked. Such a file is opened all the
/// same, so that the summary names it.
const PACKED_SUFFIXES: [&str; 6] = [".xz", ".bz2", ".lz4", ".br", ".zip", ".7z"];

/// Whether a file in a folder is named like a capture, such as `run.jsonl.gz`.
pub fn has_capture_name(path: &Path) -> bool {
    has_suffixes(path, &COMPRESSED_SUFFIXES)
        || Format::by_name(path).is_some_and(|format| format.spec().container.has_own_suffix())
}

/// Whether a file in a folder may hold usage, even if it cannot be read as it is.
pub(crate) fn is_worth_opening(path: &Path) -> bool {
    has_capture_name(path)
        || has_suffixes(path, &PACKED_SUFFIXES)
        || store::looks_like_store(path)
        || is_document(path)
        || has_extension(path, &["state"]) && OwnFile::at(path) == Some(OwnFile::State)
}

/// Whether one of the file's extensions is `wanted`, as `state` is one of `ann.state.gz`.
pub(crate) fn has_extension(path: &Path, wanted: &[&str]) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.split('.').skip(1).any(|extension| wanted.contains(&extension))
}

/// Whether a `.json` file starts like a capture, or was cut before it could show that. Most `.json`
/// files are something else, so those that fail this test are not even listed as skipped.
pub(crate) fn is_document(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
    let plain =
        COMPRESSED_SUFFIXES.iter().find_map(|suffix| name.strip_suffix(suffix)).unwrap_or(&name);
    if !(plain.ends_with(".json") && path.is_file()) {
        return false;
    }
    // In an agent's own folders every capture has a name of its own, and other files may be cut.
    let is_agents_file = || local::local_paths().iter().any(|folder| path.starts_with(folder));
    match sniff_format(path) {
        Ok(None) => is_cut_json(path).unwrap_or(true) && !is_agents_file(),
        Ok(Some(_)) | Err(_) => true,
    }
}

/// Whether the file ends before its first JSON value does. Lines of stderr may come before the value.
fn is_cut_json(path: &Path) -> io::Result<bool> {
    let text = encoding::text(open::file(path)?.into_text()?);
    let mut text = BufReader::new(text.take(MAX_SNIFFED_BYTES));
    let is_empty = text.fill_buf()?.is_empty();
    for _ in 0..MAX_SNIFFED_LINES {
        if matches!(text.fill_buf()?.first(), Some(b'{' | b'[')) {
            let parsed = serde_json::from_reader::<_, IgnoredAny>(&mut text);
            let has_ended = text.get_ref().limit() > 0;
            return Ok(has_ended && parsed.is_err_and(|error| error.is_eof() || error.is_io()));
        }
        text.skip_until(b'\n')?;
    }
    Ok(is_empty)
}

/// The format that the first events of a text file show.
pub(super) fn sniff_format(path: &Path) -> io::Result<Option<Format>> {
    let mut text = open::file(path)?.into_text()?.take(MAX_SNIFFED_BYTES);
    let mut capture = Capture::new(Origin::default(), &Options::default());
    while capture.format().is_none() && capture.source().noise < MAX_SNIFFED_LINES {
        let mut chunk = (&mut text).take(SNIFFED_CHUNK_BYTES);
        if feed::from_reader(&mut capture, &mut chunk, |_| {}).is_err() || chunk.limit() > 0 {
            // The file has ended or failed, and its last line may lack a newline.
            let _ = capture.feed(b"\n");
            break;
        }
    }
    Ok(capture.format())
}

fn has_suffixes(path: &Path, compression: &[&str]) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
    let plain = compression.iter().find_map(|suffix| name.strip_suffix(suffix)).unwrap_or(&name);
    CAPTURE_SUFFIXES.iter().any(|suffix| plain.ends_with(suffix))
}

/// Whether the file has a name that only a runtime gives, such as `rollout-….jsonl`. Such a file is
/// never skipped, even if its bytes are garbage.
pub(crate) fn is_named_by_runtime(path: &Path) -> bool {
    Format::by_name(path).is_some() || store::looks_like_store(path)
}

/// Whether runtimes keep their records in folders of this name, such as `sessions` or `2026`.
pub(crate) fn is_record_folder(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let entries = Runtime::agents().flat_map(|runtime| runtime.files.entries);
    name.parse::<u16>().is_ok()
        || entries.flat_map(|entry| entry.split('/')).any(|part| part == name)
}

/// The thread in a name such as `rollout-2026-09-01T10-00-00-THREAD.jsonl`.
pub(crate) fn thread_in_name(path: &Path) -> Option<&str> {
    Runtime::agents().find_map(|runtime| (runtime.files.thread_by_name)(path))
}

/// The names of the nearest folders above a file, among which a sub-agent's file has that of its
/// session. The deepest is `SESSION/subagents/workflows/RUN`.
pub(crate) fn folders_above(path: &Path) -> impl Iterator<Item = String> {
    const MAX_DEPTH: usize = 6;
    path.iter().rev().skip(1).take(MAX_DEPTH).map(|name| name.to_string_lossy().into_owned())
}

/// Whether turns of this format have no ids, as in `codex exec`. Two equal turns can then be told
/// apart only by the captures that they are in.
#[cfg(feature = "ledger")]
pub(crate) fn has_anonymous_turns(format: crate::Format) -> bool {
    matches!(format.spec().reports, crate::runtimes::Reports::Turns { .. })
}
