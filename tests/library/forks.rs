//! A family of Codex forks counts each request once, whatever marks a release leaves on its copies.

use serde_json::{Value, json};
use truetally::{Capture, Coverage, Options, Origin, State};

use crate::common::{corpus, streams, text};

/// A request's tokens, and its turn's id and second.
type Spent = (u64, String, u64);

/// What one release writes around the history that it copies.
#[derive(Clone, Copy, Debug)]
struct Marks {
    parent_meta: bool,
    turn_events: bool,
    ordered_ids: bool,
    old_times: bool,
}

fn id(second: u64, marks: Marks) -> String {
    let millis = 1_788_220_800_000 + second * 1000;
    let version = if marks.ordered_ids { 7 } else { 4 };
    format!("{:08x}-{:04x}-{version}000-8000-000000000000", millis >> 16, millis & 0xffff)
}

fn line(second: u64, kind: &str, payload: Value) -> String {
    let time = format!("2026-09-01T00:{:02}:{:02}.000Z", second / 60, second % 60);
    format!("{}\n", json!({"timestamp": time, "type": kind, "payload": payload}))
}

fn rollout(made: u64, parent: Option<&str>, history: &[Spent], own: usize, marks: Marks) -> String {
    let meta =
        |id: &str, parent| json!({"id": id, "cli_version": "0.130.0", "forked_from_id": parent});
    let mut text = line(made, "session_meta", meta(&id(made, marks), parent));
    text.extend(
        parent.filter(|_| marks.parent_meta).map(|id| line(made, "session_meta", meta(id, None))),
    );
    let mut counter = 0;
    for (nth, (tokens, turn, second)) in history.iter().enumerate() {
        let is_own = nth >= history.len() - own;
        let at = |delay| if is_own || marks.old_times { second + delay } else { made };
        let usage =
            |total: u64| json!({"input_tokens": total, "output_tokens": 0, "total_tokens": total});
        counter += tokens;
        let info = json!({"total_token_usage": usage(counter), "last_token_usage": usage(*tokens)});
        let mark = |delay, kind| {
            let event = line(at(delay), "event_msg", json!({"type": kind, "turn_id": turn}));
            (is_own || marks.turn_events).then_some(event)
        };
        text.extend(mark(0, "task_started"));
        text += &line(at(2), "event_msg", json!({"type": "token_count", "info": info}));
        text.extend(mark(2, "task_complete"));
    }
    text
}

#[test]
fn a_family_counts_each_request_once_in_any_order() {
    for seed in 0..300 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let [parent_meta, turn_events, ordered_ids, old_times] = [(); 4].map(|()| rng.bool());
        let marks = Marks { parent_meta, turn_events, ordered_ids, old_times };
        let (mut threads, mut texts) = (Vec::<(String, Vec<Spent>)>::new(), Vec::new());
        let (mut clock, mut billed) = (0, 0);
        for _ in 0..rng.usize(2..7) {
            let parent = (!threads.is_empty()).then(|| threads[rng.usize(..threads.len())].clone());
            let (parent, mut history) =
                parent.map_or((None, Vec::new()), |(id, all)| (Some(id), all));
            history.truncate(rng.usize(1..=history.len().max(1)));
            clock += 5;
            let (made, own) = (clock, rng.usize(1..4));
            for _ in 0..own {
                clock += 5;
                let tokens = rng.u64(1000..1_000_000);
                history.push((tokens, id(clock, marks), clock));
                billed += tokens;
            }
            texts.push(rollout(made, parent.as_deref(), &history, own, marks));
            threads.push((id(made, marks), history));
        }
        rng.shuffle(&mut texts);
        assert_eq!(total(&texts), (Some(billed), Coverage::Reported), "{seed}, {marks:?}");
    }
}

fn merged(texts: &[String]) -> State {
    let mut state = State::new();
    for (nth, text) in texts.iter().enumerate() {
        let mut capture = Capture::new(Origin::new(nth.to_string()), &Options::default());
        capture.feed(text.as_bytes()).unwrap();
        state.merge(capture.finish().unwrap());
        state.tally().unwrap();
    }
    state
}

fn total(texts: &[String]) -> (Option<u64>, Coverage) {
    let usage = merged(texts).summary().unwrap().usage;
    (usage.tokens.total_tokens, usage.coverage)
}

/// The records of one `thread`, as `export --only` gives them.
fn export(texts: &[String], thread: &str) -> String {
    let mut records = String::new();
    let listed = merged(texts).entries(|entry| {
        let own = entry.export().filter(|_| entry.thread == Some(thread));
        records.extend(own.map(|record| format!("{}\n", json!(record))));
    });
    listed.unwrap();
    records
}

#[test]
fn the_export_of_a_fork_is_in_doubt_only_if_its_parent_was_not_read() {
    let marks =
        Marks { parent_meta: false, turn_events: false, ordered_ids: false, old_times: false };
    let history = [(1100, id(5, marks), 5), (2200, id(20, marks), 20)];
    let (parent_id, fork_id) = (id(0, marks), id(10, marks));
    let parent = rollout(0, None, &history[..1], 1, marks);
    let fork = rollout(10, Some(&parent_id), &history, 1, marks);

    let settled = export(&[parent.clone(), fork.clone()], &fork_id);
    assert_eq!(total(std::slice::from_ref(&settled)), (Some(2200), Coverage::Reported));
    assert_eq!(total(&[settled, parent.clone(), fork.clone()]), (Some(3300), Coverage::Reported));

    let in_doubt = export(&[fork], &fork_id);
    assert_eq!(total(std::slice::from_ref(&in_doubt)), (Some(2200), Coverage::Partial));
    assert_eq!(total(&[in_doubt, parent]), (Some(3300), Coverage::Reported));
}

/// `rollout` as it would be if its writer had stalled for two seconds before line `at`.
fn stalled(rollout: &str, at: usize) -> String {
    let later = |(nth, line): (usize, &str)| {
        let mut event: Value = serde_json::from_str(line).unwrap();
        let time: jiff::Timestamp = event["timestamp"].as_str().unwrap().parse().unwrap();
        let stall = std::time::Duration::from_secs(if nth < at { 0 } else { 2 });
        event["timestamp"] = json!(format!("{:.3}", time + stall));
        format!("{event}\n")
    };
    rollout.lines().enumerate().map(later).collect()
}

#[test]
fn a_stall_while_history_is_copied_changes_no_total_in_silence() {
    for scenario in ["0.177.3/app_fork_legacy", "0.120.0/subagent_forked"] {
        let rollouts = streams(&corpus(&format!("codex/{scenario}/sessions")));
        let [parent, child] = [0, 1].map(|nth| String::from_utf8(text(&rollouts[nth])).unwrap());
        let (alone, both) =
            (total(std::slice::from_ref(&child)), total(&[parent.clone(), child.clone()]));
        for at in 0..child.lines().count() {
            let child = stalled(&child, at);
            let found = total(std::slice::from_ref(&child));
            assert!(found == alone || found.1 == Coverage::Partial, "{scenario}, {at}: {found:?}");
            assert_eq!(total(&[parent.clone(), child.clone()]), both, "{scenario}, {at}");
            assert_eq!(total(&[child + &parent]), both, "{scenario}, {at}, as one file");
        }
    }
}

#[test]
fn a_stall_does_not_make_readings_without_output_the_forks_own() {
    let marks =
        Marks { parent_meta: false, turn_events: false, ordered_ids: true, old_times: false };
    let history = [(1100, id(5, marks), 5), (2200, id(20, marks), 20)];
    let fork = rollout(10, Some(&id(0, marks)), &history, 1, marks);
    // This release starts the fork's own turn before it copies its parent's readings.
    let [meta, copy, _, own, end] = fork.split_inclusive('\n').collect::<Vec<_>>()[..] else {
        panic!("{fork}")
    };
    let start = line(10, "event_msg", json!({"type": "task_started", "turn_id": id(20, marks)}));
    let fork = [meta, &start, copy, own, end].concat();
    for at in 1..3 {
        assert_eq!(total(&[stalled(&fork, at)]).1, Coverage::Partial, "{at}");
    }
}
