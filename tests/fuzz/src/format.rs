//! The properties of a capture, for the format that `FUZZ_FORMAT` names.

#![no_main]

use std::sync::LazyLock;

use serde_json::Value;
use truetally::{Capture, Code, EntryKind, Error, Format, Options, Origin, State, Summary};

static FORMAT: LazyLock<Format> = LazyLock::new(|| {
    let name = std::env::var("FUZZ_FORMAT").expect("FUZZ_FORMAT");
    Format::from_name(&name).expect("the name of a format")
});

fn read(text: &[u8], chunk: usize, adjust: impl Fn(&mut Options)) -> Result<State, Error> {
    let mut options = Options::default();
    options.format = Some(*FORMAT);
    options.max_event_bytes = 1500;
    adjust(&mut options);
    let mut capture = Capture::new(Origin::new("fuzz"), &options);
    text.chunks(chunk).try_for_each(|chunk| capture.feed(chunk))?;
    capture.finish()
}

fn result(summary: &Summary) -> impl PartialEq + std::fmt::Debug + use<> {
    (summary.usage, summary.turns, summary.digest.clone())
}

/// JSON lines as a runtime could write them. Skimming reads the first of repeated keys.
fn is_well_formed(text: &[u8]) -> bool {
    text.split(|&byte| byte == b'\n').filter(|line| !line.is_empty()).all(|line| {
        serde_json::from_slice::<Value>(line)
            .is_ok_and(|event| event.to_string().len() == line.len())
    })
}

libfuzzer_sys::fuzz_target!(|text: &[u8]| {
    let summarise = |state: Result<State, Error>| state?.summary();
    let state = read(text, usize::MAX, |_| {});
    let whole = summarise(state.clone());
    let chunked = summarise(read(text, text.len() % 61 + 1, |options| options.audit = true));
    assert_eq!(chunked.map_err(|error| error.code), whole.clone().map_err(|error| error.code));
    // Remarks about activity need the tape, so no line is left to the validator.
    let parsed = summarise(read(text, usize::MAX, |options| options.remarks.activity = true));
    assert_eq!(parsed, whole, "the parser alone");
    let (Ok(mut state), Ok(whole)) = (state, whole) else { return };

    let is_damaged =
        |code| matches!(code, Code::MalformedLine | Code::InvalidUsage | Code::UnknownEvent);
    if is_well_formed(text) && !whole.issues.iter().any(|issue| is_damaged(issue.code)) {
        let skimmed = summarise(read(text, usize::MAX, |options| options.skim = true)).unwrap();
        assert_eq!((skimmed.usage, skimmed.turns), (whole.usage, whole.turns), "--skim");
    }

    let mut twice = state.clone();
    for (origin, record) in state.records() {
        twice.restore(
            &origin,
            serde_json::from_str(&serde_json::to_string(&record).unwrap()).unwrap(),
        );
    }
    assert_eq!(result(&twice.summary().unwrap()), result(&whole), "a replay");

    let (mut counted, mut export) = (0, String::new());
    let visit = |entry: &truetally::Entry<'_>| {
        if let EntryKind::Usage(observation) = entry.kind {
            counted += observation.counted.map_or(0, |usage| usage.total());
        }
        export.extend(entry.export().map(|record| serde_json::to_string(&record).unwrap() + "\n"));
    };
    state.entries(visit).unwrap();
    assert_eq!(counted, whole.usage.tokens.total_tokens.unwrap_or(0), "the entries");
    let exported =
        summarise(read(export.as_bytes(), usize::MAX, |options| *options = Options::default()));
    assert_eq!(exported.unwrap().usage, whole.usage, "an export");
});

// Random bytes nearly always just break the JSON, so most mutations keep it whole: they move lines
// about, or change digits.
libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    let mut rng = fastrand::Rng::with_seed(seed.into());
    let mut lines: Vec<_> =
        data[..size].split_inclusive(|&byte| byte == b'\n').map(Vec::from).collect();
    if lines.is_empty() || rng.usize(..3) == 0 {
        return libfuzzer_sys::fuzzer_mutate(data, size, max_size);
    }
    let (from, to) = (rng.usize(..lines.len()), rng.usize(..lines.len()));
    match rng.usize(..4) {
        0 => drop(lines.remove(from)),
        1 => lines.insert(to, lines[from].clone()),
        2 => lines.swap(from, to),
        _ => {
            let digits: Vec<_> =
                lines[from].iter_mut().filter(|byte| byte.is_ascii_digit()).collect();
            if let Some(digit) = rng.choice(digits) {
                *digit = rng.u8(b'0'..=b'9');
            }
        }
    }
    let text = lines.concat();
    let size = text.len().min(max_size);
    data[..size].copy_from_slice(&text[..size]);
    size
});
