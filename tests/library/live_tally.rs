//! A live tally adds up only a long thread's latest facts. Its slow twin adds up all of them.

use fastrand::Rng;
use serde_json::{Value, json};
use truetally::{Capture, Filter, Options, Origin, State, Time};

const START: i64 = 1_700_000_000_000;
const STEPS: u64 = 120;

fn rarely(rng: &mut Rng) -> bool {
    rng.u8(..25) == 0
}

fn millis(nth: u64, rng: &mut Rng) -> i64 {
    START + nth as i64 - if rarely(rng) { rng.i64(0..10) } else { 0 }
}

fn stamp(nth: u64, rng: &mut Rng) -> Option<String> {
    Time::from_millis(millis(nth, rng))?.to_rfc3339()
}

fn opencode_parts(nth: u64) -> [Value; 2] {
    let reason = if nth % 47 % 9 == 8 && nth < 60 { "stop" } else { "tool-calls" };
    [("step-start", "a"), ("step-finish", "b")].map(|(kind, id)| {
        json!({"type": kind, "id": format!("{id}{nth}"), "sessionID": "s", "messageID": format!("m{nth}"),
            "reason": reason, "tokens": {"total": nth % 50}})
    })
}

fn stdout(nth: u64, rng: &mut Rng) -> Vec<Value> {
    let time = millis(nth, rng);
    let event =
        |kind, part| json!({"type": kind, "sessionID": "s", "timestamp": time, "part": part});
    let [start, finish] = opencode_parts(nth);
    let error = rarely(rng).then(|| event("error", Value::Null));
    [event("step_start", start), event("step_finish", finish)].into_iter().chain(error).collect()
}

fn server(nth: u64, rng: &mut Rng) -> Vec<Value> {
    let time = millis(nth, rng);
    let event = |kind, part| json!({"type": kind, "properties": {"sessionID": "s", "time": time, "part": part}});
    let idle = rarely(rng).then(|| event("session.idle", Value::Null));
    opencode_parts(nth)
        .map(|part| event("message.part.updated", part))
        .into_iter()
        .chain(idle)
        .collect()
}

fn rollout(nth: u64, rng: &mut Rng) -> Vec<Value> {
    let time = stamp(nth, rng);
    let event = |kind, payload| json!({"timestamp": time, "type": kind, "payload": payload});
    let mark = |kind| event("event_msg", json!({"type": kind, "turn_id": format!("t{}", nth / 3)}));
    let usage = json!({"input_tokens": nth + u64::from(rarely(rng)), "output_tokens": 1});
    let record = json!({"thread_id": "t", "response_id": format!("r{nth}"), "usage": usage});
    let events = [
        (nth == 0).then(|| event("session_meta", json!({"id": "t", "cli_version": "0.177.3"}))),
        nth.is_multiple_of(3).then(|| mark("task_started")),
        Some(event("token_usage_record", record)),
        (nth % 3 == 2).then(|| mark(if rarely(rng) { "turn_aborted" } else { "task_complete" })),
    ];
    events.into_iter().flatten().collect()
}

fn normalized(nth: u64, rng: &mut Rng) -> Vec<Value> {
    let basis = if nth > 100 && rarely(rng) { "cumulative" } else { "delta" };
    let time = stamp(nth, rng);
    let record = |kind| {
        json!({"schemaVersion": 1, "type": kind, "eventId": format!("{kind}{nth}"), "attemptId": "a",
            "turnId": nth.to_string(), "time": time, "counterId": "c", "counterEpoch": "0", "basis": basis,
            "usage": {"inputTokens": nth, "outputTokens": 1}})
    };
    ["turn-started", "usage", "turn-completed"].map(record).into()
}

type Writer = fn(u64, &mut Rng) -> Vec<Value>;

/// The lines of `writers`, each with its writer. Some are lost, and some come again later.
fn lines(writers: &[Writer], rng: &mut Rng) -> Vec<(usize, String)> {
    let mut lines: Vec<(usize, String)> = Vec::new();
    for nth in 0..STEPS {
        for (writer, write) in writers.iter().enumerate() {
            for event in write(nth, rng) {
                if rarely(rng) {
                    lines.extend(rng.choice(&lines[lines.len().saturating_sub(40)..]).cloned());
                }
                if nth == 0 || !rarely(rng) {
                    lines.push((writer, format!("{event}\n")));
                }
            }
        }
    }
    lines
}

#[test]
fn a_live_tally_is_that_of_the_whole_thread_after_every_line() {
    let sources: [&[Writer]; 6] =
        [&[stdout], &[server], &[stdout, server], &[rollout], &[rollout, rollout], &[normalized]];
    for (seed, writers) in (0..36).zip(sources.iter().cycle()) {
        let rng = &mut Rng::with_seed(seed);
        let mut filter = Filter::default();
        filter.live = true;
        filter.since = Time::from_millis(START + rng.i64(40..100)).filter(|_| rng.bool());
        let mut captures = ["a", "b"].map(|name| {
            let mut origin = Origin::new(name);
            origin.keep_going = true;
            Capture::new(origin, &Options::default())
        });
        let mut live = State::new();
        live.set_filter(filter.clone());
        for (nth, (writer, line)) in lines(writers, rng).into_iter().enumerate() {
            captures[writer].feed(line.as_bytes()).unwrap();
            live.merge(captures[writer].take());
            let mut whole = live.clone();
            // A change of filter has everything added up again.
            whole.set_filter(Filter::default());
            whole.set_filter(filter.clone());
            assert_eq!(live.tally(), whole.tally(), "seed {seed}, line {nth}");
            assert_eq!(live.issues(), whole.issues(), "seed {seed}, line {nth}");
        }
    }
}
