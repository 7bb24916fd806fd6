//! What must hold for every format. A new runtime is tested here once it has a sample.
//!
//! The samples are the recordings in `corpus/` and the files in any `src/runtimes/*/samples/`.

mod drift;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use serde_json::Value;

use crate::follow::{Follower, Settings};
use crate::ledger::Ledger;
use crate::read::{Reader, Search};
use crate::runtimes::{Container, Reports};
use crate::{
    Capture, Coverage, Error, Format, Options, Origin, State, Summary, Turns, UsageSummary,
};

const SAMPLES_PER_FORMAT: usize = 3;
const MARKER: &str = "MARK7q2x";

fn files() -> impl Iterator<Item = PathBuf> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let walk = |folder| walkdir::WalkDir::new(root.join(folder)).sort_by_file_name();
    walk("corpus").into_iter().chain(walk("src/runtimes")).map(|file| file.unwrap().into_path())
}

/// The captures of each format that have usage and no gap.
static CAPTURES: LazyLock<BTreeMap<Format, Vec<String>>> = LazyLock::new(|| {
    let texts = files().filter_map(|path| fs::read_to_string(path).ok());
    let mut captures = BTreeMap::<_, Vec<_>>::new();
    for text in texts.filter(|text| text.starts_with(['{', 'd'])) {
        let Ok(mut state) = read("a", &text) else { continue };
        let format = state.sources().find_map(|source| source.format);
        if let Some(format) = format.filter(|_| state.summary().is_ok_and(|summary| summary.ok)) {
            captures.entry(format).or_default().push(text);
        }
    }
    captures
});

fn captures() -> impl Iterator<Item = (Format, &'static str)> {
    CAPTURES.iter().flat_map(|(&format, texts)| texts.iter().map(move |text| (format, &**text)))
}

/// A few short ones of each format.
fn samples() -> impl Iterator<Item = (Format, &'static str)> {
    CAPTURES.keys().flat_map(|&wanted| {
        let short =
            captures().filter(move |(format, text)| *format == wanted && text.len() < 60_000);
        short.take(SAMPLES_PER_FORMAT)
    })
}

fn read_in(size: usize, name: &str, text: &str) -> Result<State, Error> {
    let options = Options { audit: true, ..Options::default() };
    let mut capture = Capture::new(Origin::new(name), &options);
    text.as_bytes().chunks(size).try_for_each(|chunk| capture.feed(chunk))?;
    capture.finish()
}

fn read(name: &str, text: &str) -> Result<State, Error> {
    read_in(usize::MAX, name, text)
}

fn result(mut state: State) -> (UsageSummary, Turns, String) {
    let summary = state.summary().unwrap();
    (summary.usage, summary.turns, summary.digest)
}

fn expected(text: &str) -> (UsageSummary, Turns, String) {
    result(read("a", text).unwrap())
}

fn is_silently_wrong(mut state: State, whole: Option<u64>) -> bool {
    state.summary().is_ok_and(|Summary { usage, .. }| {
        usage.coverage == Coverage::Reported && usage.tokens.total_tokens != whole
    })
}

fn export(mut state: State) -> String {
    let mut lines = Vec::new();
    let json = |record| serde_json::to_string(&record).unwrap();
    state
        .entries(|entry| lines.extend(entry.export().map(|record| json(serde_json::json!(record)))))
        .unwrap();
    lines.join("\n")
}

fn events(text: &str) -> Vec<Value> {
    let text = text.lines().map(|line| line.trim_start_matches("data: ")).collect::<Vec<_>>();
    let text = text.join("\n");
    serde_json::Deserializer::from_str(&text).into_iter().map_while(Result::ok).collect()
}

fn spell(events: &[Value]) -> String {
    events.iter().map(|event| format!("{event}\n")).collect()
}

/// Calls `edit` with each object in `value`.
fn each_object(value: &mut Value, edit: &mut dyn FnMut(&mut serde_json::Map<String, Value>)) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| each_object(item, edit)),
        Value::Object(members) => {
            members.values_mut().for_each(|member| each_object(member, edit));
            edit(members);
        }
        _ => {}
    }
}

#[test]
fn every_format_of_text_has_a_sample() {
    for format in Format::ALL.iter().filter(|&&format| format != Format::Normalized) {
        let is_text = matches!(format.spec().container, Container::Lines | Container::Document(_));
        let has_usage = format.spec().reports != Reports::Nothing;
        assert_eq!(samples().any(|sample| sample.0 == *format), is_text && has_usage, "{format}");
    }
    assert_eq!(expected(&CAPTURES[&Format::DemoLog][0]).0.tokens.total_tokens, Some(330));
}

#[test]
fn chunks_change_nothing() {
    for ((format, text), size) in samples().flat_map(|sample| [(sample, 1), (sample, 37)]) {
        assert_eq!(result(read_in(size, "a", text).unwrap()), expected(text), "{format}");
    }
}

#[test]
fn a_capture_goes_on_from_a_pause_after_any_line() {
    let mut options = Options { projects: true, ..Options::default() };
    options.remarks.rate_limits = true;
    options.states_reach = true;
    let start = || Capture::new(Origin::new("a"), &options);
    let all = |mut state: State| {
        let remarks = format!("{:?}", state.remarks);
        (serde_json::json!(state.summary().unwrap()), remarks, export(state))
    };
    for (format, text) in samples() {
        let (mut whole, mut paused, mut last_pause) = (start(), start(), Vec::new());
        whole.feed(text.as_bytes()).unwrap();
        for line in text.split_inclusive('\n').chain([""]) {
            if line.is_empty() { paused.end_input() } else { paused.feed(line.as_bytes()) }
                .unwrap();
            if let Some(bytes) = paused.pause() {
                paused = start();
                paused.resume(&bytes).unwrap();
                last_pause = bytes;
            }
        }
        let unchanged =
            Capture::facts_of_paused(&last_pause, Origin::new("a"), &Default::default());
        let expected = all(whole.finish().unwrap());
        assert_eq!(all(paused.finish().unwrap()), expected, "{format}");
        assert_eq!(all(unchanged.unwrap()), expected, "{format}");
    }
}

#[test]
fn a_replay_counts_once_in_one_file_or_merged_from_two() {
    for (format, text) in samples() {
        let mut merged = read("b", text).unwrap();
        merged.merge(read("a", text).unwrap());
        for twice in [merged, read("a", &format!("{text}\n{text}")).unwrap()] {
            assert_eq!(result(twice).0.tokens, expected(text).0.tokens, "{format}");
        }
    }
}

#[test]
fn a_log_that_was_rotated_after_any_line_is_never_silently_wrong() {
    let mut silent = Vec::new();
    // Streams go through log rotation. Nothing cuts a runtime's own record in two.
    let streams = captures().filter(|(format, _)| !format.spec().is_record());
    for (format, text) in streams {
        let whole = expected(text).0.tokens.total_tokens;
        for (at, _) in text.trim_end().match_indices("}\n{") {
            let (Ok(mut both), Ok(rest)) = (read("a", &text[..at + 2]), read("b", &text[at + 2..]))
            else {
                continue;
            };
            both.merge(rest);
            if is_silently_wrong(both, whole) {
                silent.push(format!("{format}: {whole:?} tokens, cut at byte {at}"));
            }
        }
    }
    assert!(silent.is_empty(), "{silent:#?}");
}

#[test]
fn an_export_adds_up_alone_and_counts_once_beside_its_source() {
    for (format, text) in samples() {
        let mut state = read("export", &export(read("a", text).unwrap())).unwrap();
        assert_eq!(result(state.clone()), expected(text), "{format}");
        state.merge(read("a", text).unwrap());
        assert_eq!(result(state), expected(text), "{format}");
    }
}

#[test]
fn a_file_that_is_followed_and_imported_as_it_grows_ends_like_a_replay() {
    for (format, text) in samples() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("capture.jsonl");
        fs::write(&path, "").unwrap();
        let mut ledger = Ledger::open(&folder.path().join("ledger.db")).unwrap();
        let paths = std::slice::from_ref(&path);
        let mut follower = Follower::start(paths, &Settings::default()).unwrap();
        for part in [&text.as_bytes()[..text.len() / 2], text.as_bytes()] {
            fs::write(&path, part).unwrap();
            follower.catch_up().unwrap();
            let inputs = Search::new([&path]).inputs(false).unwrap();
            let imported = ledger.import(inputs, &Reader::new(Options::default()));
            assert!(imported.is_ok() || part.len() < text.len(), "{format}");
        }
        assert_eq!(result(follower.finish().unwrap().state), expected(text), "{format}");
        assert_eq!(result(ledger.state(Default::default()).unwrap()), expected(text), "{format}");
    }
}

#[test]
fn no_content_leaves() {
    const CONTENT: [&str; 9] =
        ["text", "content", "message", "result", "response", "output", "command", "title", "delta"];
    for (format, text) in samples() {
        let mut events = Value::from(events(text));
        each_object(&mut events, &mut |members| {
            for (key, value) in members.iter_mut() {
                if let (Value::String(text), true) = (value, CONTENT.contains(&&**key)) {
                    text.push_str(MARKER);
                }
            }
        });
        let marked = spell(events.as_array().unwrap());
        // A file of counters has no content. That of telemetry is planted in tests of its own.
        let is_unmarked =
            format.name().ends_with("-usage") || format.spec().reports == Reports::Telemetry;
        assert!(marked.contains(MARKER) || is_unmarked, "{format}");
        let mut state = read("a", &marked).unwrap();
        let records: Vec<_> = state.records().map(|(_, record)| record).collect();
        let kept = serde_json::json!([records, state.summary().unwrap(), export(state)]);
        assert!(!kept.to_string().contains(MARKER), "{format}");
        let mut capture = Capture::new(Origin::new("a"), &Options::default());
        for line in marked.split_inclusive('\n') {
            capture.feed(line.as_bytes()).unwrap();
            assert!(
                !String::from_utf8_lossy(&capture.pause().unwrap()).contains(MARKER),
                "{format}"
            );
        }
    }
}
