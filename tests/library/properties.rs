//! What must hold for every capture, however it is cut, ordered, copied or spelled.

use std::sync::LazyLock;

use proptest::prelude::*;
use proptest::sample::Index;
use serde_json::Value;
use truetally::{
    Capture, Code, Error, Format, Options, Origin, State, Summary, Turns, UsageSummary,
};

use crate::common;

/// The text captures of each scenario. The multi-megabyte ones only slow the properties down.
static SCENARIOS: LazyLock<Vec<Vec<Vec<u8>>>> = LazyLock::new(|| {
    let captures = |folder: &std::path::PathBuf| -> Vec<_> {
        let texts = common::streams(folder).into_iter().map(|path| common::text(&path));
        texts.filter(|text| (1..200_000).contains(&text.len())).collect()
    };
    common::scenarios().iter().map(captures).filter(|captures| !captures.is_empty()).collect()
});

static CAPTURES: LazyLock<Vec<&[u8]>> =
    LazyLock::new(|| SCENARIOS.iter().flatten().map(Vec::as_slice).collect());

static USAGE_LINES: LazyLock<Vec<&[u8]>> = LazyLock::new(|| {
    let has = |line: &[u8], word: &str| memchr::memmem::find(line, word.as_bytes()).is_some();
    let is_usage = |line: &&[u8]| has(line, r#""type":"token_"#) && has(line, "input_tokens");
    CAPTURES.iter().flat_map(|text| lines(text)).filter(is_usage).collect()
});

fn rollout_line(line: &[u8], skim: bool) -> Result<(UsageSummary, Turns, String), Error> {
    let mut options = Options::default();
    (options.format, options.skim) = (Some(Format::CodexRollout), skim);
    read_with("a", line, &options).map(result)
}

fn read_with(name: &str, text: &[u8], options: &Options) -> Result<State, Error> {
    let mut capture = Capture::new(Origin::new(name), options);
    capture.feed(text)?;
    capture.finish()
}

fn read(name: &str, text: &[u8]) -> State {
    read_with(name, text, &Options::default()).unwrap()
}

fn merged(states: impl IntoIterator<Item = State>) -> State {
    states.into_iter().fold(State::new(), |mut all, state| {
        all.merge(state);
        all
    })
}

fn result(mut state: State) -> (UsageSummary, Turns, String) {
    let Summary { usage, turns, digest, .. } = state.summary().unwrap();
    (usage, turns, digest)
}

fn lines(text: &[u8]) -> Vec<&[u8]> {
    text.split_inclusive(|&byte| byte == b'\n').collect()
}

fn named(scenario: &[Vec<u8>]) -> Vec<State> {
    scenario.iter().enumerate().map(|(nth, text)| read(&nth.to_string(), text)).collect()
}

/// A capture with some of its lines dropped, repeated or swapped.
fn rearranged() -> impl Strategy<Value = Vec<u8>> {
    let edits = prop::collection::vec((0..3, any::<Index>(), any::<Index>()), 0..6);
    (any::<Index>(), edits).prop_map(|(capture, edits)| {
        let mut lines = lines(capture.get::<&[u8]>(&CAPTURES));
        for (edit, from, to) in edits {
            let (from, to) = (from.index(lines.len()), to.index(lines.len()));
            match edit {
                0 if lines.len() > 1 => drop(lines.remove(from)),
                1 => lines.insert(to, lines[from]),
                _ => lines.swap(from, to),
            }
        }
        lines.concat()
    })
}

proptest! {
    #![proptest_config(common::seeded(192))]

    #[test]
    fn chunking_changes_nothing(
        text in rearranged(),
        sizes in prop::collection::vec(1..3000_usize, 1..8),
        bound in prop_oneof![Just(262_144), 256..2000_usize],
    ) {
        let mut options = Options::default();
        options.max_event_bytes = bound;
        let in_chunks = || {
            let (mut capture, mut rest) = (Capture::new(Origin::new("a"), &options), text.as_slice());
            for size in sizes.iter().cycle() {
                let Some(chunk) = rest.split_off(..rest.len().min(*size)).filter(|chunk| !chunk.is_empty()) else { break };
                capture.feed(chunk)?;
            }
            capture.finish()?.summary()
        };
        prop_assert_eq!(in_chunks(), read_with("a", &text, &options).and_then(|mut state| state.summary()));
    }

    #[test]
    fn a_live_state_ends_like_a_replay(scenario: Index, size in 50..5000_usize) {
        let scenario = scenario.get(&SCENARIOS);
        let mut live = State::new();
        let mut captures: Vec<_> = (0..scenario.len())
            .map(|nth| Capture::new(Origin::new(nth.to_string()), &Options::default()))
            .collect();
        for round in 0..=scenario.iter().map(Vec::len).max().unwrap() / size {
            for (capture, text) in captures.iter_mut().zip(scenario) {
                capture.feed(text.chunks(size).nth(round).unwrap_or_default()).unwrap();
                live.merge(capture.take());
                live.tally().unwrap();
            }
        }
        captures.into_iter().for_each(|capture| live.merge(capture.finish().unwrap()));
        prop_assert_eq!(live.summary(), merged(named(scenario)).summary());
    }

    #[test]
    fn order_grouping_and_repeats_change_nothing(scenario: Index, seed: u64) {
        let states = named(&SCENARIOS[scenario.index(SCENARIOS.len())]);
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut copies: Vec<_> = states.iter().flat_map(|state| vec![state.clone(); rng.usize(1..4)]).collect();
        rng.shuffle(&mut copies);
        let later = merged(copies.split_off(rng.usize(..copies.len())));
        let mut earlier = merged(copies);
        earlier.summary().unwrap();
        prop_assert_eq!(result(merged([earlier, later])), result(merged(states)));
    }

    #[test]
    fn cutting_a_capture_never_raises_its_total(capture: Index, cut: Index) {
        let text: &[u8] = capture.get::<&[u8]>(&CAPTURES);
        let total = |text| result(read("a", text)).0.tokens.total_tokens;
        prop_assert!(total(&text[..cut.index(text.len())]) <= total(text));
    }

    #[test]
    fn an_earlier_copy_of_a_capture_adds_nothing(capture: Index, cut: Index) {
        let text: &[u8] = capture.get::<&[u8]>(&CAPTURES);
        let lines = lines(text);
        let early = read("early", &lines[..=cut.index(lines.len())].concat());
        // The start of an exec stream looks like any other invocation that was killed.
        let format = early.sources().next().unwrap().format;
        prop_assume!(format.is_some_and(|format| format != Format::CodexExec));
        prop_assert_eq!(result(merged([early, read("a", text)])), result(read("a", text)));
    }

    #[test]
    fn skimming_well_formed_lines_changes_nothing(text in rearranged()) {
        let mut skim = Options::default();
        skim.skim = true;
        let outcome = |options| read_with("a", &text, options).map(result);
        let default = Options::default();
        prop_assert_eq!(outcome(&skim), outcome(&default));
    }

    #[test]
    fn a_torn_line_cannot_hide_usage(capture: Index, line: Index, cut: Index, skim: bool) {
        let text: &[u8] = capture.get::<&[u8]>(&CAPTURES);
        let mut lines = lines(text);
        let torn = line.get(&lines).trim_ascii_end();
        let at = line.index(lines.len());
        prop_assume!(torn.len() > 2 && torn.contains(&b'{'));
        lines[at] = &torn[..cut.index(torn.len())];
        let mut options = Options::default();
        options.skim = skim;
        let whole = result(read("a", text)).0.tokens.total_tokens;
        if let Ok((usage, ..)) = read_with("a", &lines.concat(), &options).map(result) {
            // Losing all of a line can leave no trace, but a line with the next one appended must.
            let is_stub = lines[at].len() < 16;
            prop_assert!(is_stub || usage.tokens.total_tokens == whole || usage.coverage == truetally::Coverage::Partial);
        }
    }

    #[test]
    fn skimming_reads_an_edited_usage_line_as_the_parser_does(
        line: Index,
        at: Index,
        edit in "[0-9]{0,17}|[-. \"{},]|e1|null",
        removed in 0..3_usize,
    ) {
        let line = *line.get(&USAGE_LINES);
        let at = at.index(line.len() - 2);
        let text = [&line[..at], edit.as_bytes(), &line[at + removed..]].concat();
        prop_assume!(serde_json::from_slice::<Value>(&text).is_ok());
        prop_assert_eq!(rollout_line(&text, true), rollout_line(&text, false));
    }

    #[test]
    fn skimming_sees_a_usage_line_that_is_torn_anywhere(line: Index, next: Index, cut: Index) {
        let line = line.get(&USAGE_LINES).trim_ascii_end();
        let torn = &line[..1 + cut.index(line.len() - 1)];
        for next in [*next.get(&USAGE_LINES), br#"{"timestamp":"","type":"world_state"}"#, b""] {
            let text = [torn, next].concat();
            prop_assert_eq!(rollout_line(&text, true), rollout_line(&text, false));
        }
    }

    #[test]
    fn damage_never_panics(capture: Index, damage in prop::collection::vec((any::<Index>(), any::<u8>()), 1..40)) {
        let mut text = capture.get::<&[u8]>(&CAPTURES).to_vec();
        for (at, byte) in damage {
            let at = at.index(text.len());
            text[at] = byte;
        }
        if let Ok(summary) = read_with("a", &text, &Options::default()).and_then(|mut state| state.summary()) {
            prop_assert!(!summary.ok || summary.issues.is_empty() && summary.usage.tokens.total_tokens.is_some());
        }
    }
}

#[test]
fn a_copy_under_another_name_counts_once() {
    for text in CAPTURES.iter() {
        let joined = read("joined", &[*text, *text].concat());
        let alone = result(read("a", text));
        for mut twice in [merged([read("a", text), read("b", text)]), joined] {
            let summary = twice.summary().unwrap();
            assert_eq!((summary.usage.tokens, summary.turns), (alone.0.tokens, alone.1));
            // An old exec stream cannot show that an equal one is a copy, and says so.
            if !summary.issues.iter().any(|issue| issue.code == Code::AmbiguousBasis) {
                assert_eq!(result(twice), alone, "{:?}", summary.issues);
            }
        }
    }
}

#[test]
fn spelling_and_log_prefixes_change_nothing() {
    // An array after a prefix is a gap, and an indented document has no lines to respell.
    for text in CAPTURES.iter().filter(|text| !text.starts_with(b"[") && !text.starts_with(b"{\n"))
    {
        for prefix in [
            "",
            "2026-09-01T10:00:00.1234567Z ",
            "\x1b[36magent-1  |\x1b[0m ",
            "[12:00:01] [job {1}] ",
        ] {
            let respell = |line: &[u8]| {
                // serde_json sorts the keys, and its pretty printer adds the spaces.
                let event: Value =
                    serde_json::from_slice(line.strip_prefix(b"data: ").unwrap_or(line)).ok()?;
                Some(format!("{prefix}{}\r\n\r\n", format!("{event:#}").replace('\n', " ")))
            };
            let respelled: String = lines(text).into_iter().filter_map(respell).collect();
            assert_eq!(
                result(read("a", respelled.as_bytes())),
                result(read("a", text)),
                "{prefix}"
            );
        }
    }
}

#[test]
fn stored_records_restore_the_same_state() {
    for scenario in SCENARIOS.iter() {
        let state = merged(named(scenario));
        let mut restored = State::new();
        for (origin, record) in state.records() {
            let stored = serde_json::to_string(&record).unwrap();
            restored.restore(&origin, serde_json::from_str(&stored).unwrap());
        }
        state.sources().for_each(|source| restored.add_source(source.clone()));
        assert_eq!(restored.issues(), state.clone().issues());
        assert_eq!(result(restored), result(state));
    }
}
