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

/// A fork of the thread of [`rollout`], whose first requests and turns are copies.
fn fork(nth: u64, rng: &mut Rng) -> Vec<Value> {
    let own = |event: Value| {
        let text = event.to_string().replace(r#""thread_id":"t""#, r#""thread_id":"f""#);
        let text = text.replace(r#""id":"t""#, r#""id":"f","forked_from_id":"t""#);
        let renamed =
            text.replace(r#"_id":"r"#, r#"_id":"s"#).replace(r#"n_id":"t"#, r#"n_id":"u"#);
        serde_json::from_str(if nth < 9 { &text } else { &renamed }).unwrap()
    };
    rollout(nth, rng).into_iter().map(own).collect()
}

/// A Claude Code reply, first with the counts of its start. `more` tells whose it is.
fn replies(id: &str, nth: u64, rng: &mut Rng, more: &Value) -> Vec<Value> {
    let time = stamp(nth, rng);
    let reply = |(output, reason): (u64, Value)| {
        let usage = json!({"input_tokens": nth + 1, "output_tokens": output});
        let mut line = json!({"type": "assistant", "sessionId": "s", "uuid": format!("{id}{nth}-{output}"),
            "isSidechain": false, "timestamp": time,
            "message": {"id": format!("{id}{nth}"), "model": "m", "stop_reason": reason, "usage": usage}});
        line.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap_or_default());
        line
    };
    let reason = if nth % 3 == 2 { "end_turn" } else { "tool_use" };
    [(1, Value::Null), (20, reason.into())].map(reply).into()
}

fn cost_state(session: &str, nth: u64, rng: &mut Rng) -> Option<Value> {
    let usage = json!({"m": {"inputTokens": 2 * nth * nth, "outputTokens": 50 * nth}});
    rarely(rng).then(|| json!({"type": "cost-state", "sessionId": session, "modelUsage": usage}))
}

fn transcript(nth: u64, rng: &mut Rng) -> Vec<Value> {
    replies("a", nth, rng, &Value::Null).into_iter().chain(cost_state("s", nth, rng)).collect()
}

fn sub_agent(nth: u64, rng: &mut Rng) -> Vec<Value> {
    replies("b", nth, rng, &json!({"agentId": "x", "isSidechain": true}))
}

fn forked_transcript(nth: u64, rng: &mut Rng) -> Vec<Value> {
    let lines = match nth {
        ..30 => replies("a", nth, rng, &json!({"sessionId": "f", "requestSessionId": "s"})),
        _ => replies("c", nth, rng, &json!({"sessionId": "f"})),
    };
    lines.into_iter().chain(cost_state("f", nth, rng)).collect()
}

fn chat(nth: u64, rng: &mut Rng) -> Vec<Value> {
    let time = stamp(nth, rng);
    let tokens = json!({"input": nth, "output": 1, "total": nth + 1});
    let lines = [
        (nth == 0).then(|| json!({"sessionId": "g", "projectHash": "p", "startTime": time})),
        Some(json!({"id": format!("u{nth}"), "timestamp": time, "type": "user", "content": "go"})),
        Some(
            json!({"id": format!("g{nth}"), "timestamp": time, "type": "gemini", "tokens": tokens}),
        ),
    ];
    lines.into_iter().flatten().collect()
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
    let sources: [&[Writer]; 11] = [
        &[stdout],
        &[server],
        &[stdout, server],
        &[rollout],
        &[rollout, rollout],
        &[normalized],
        &[rollout, fork],
        &[transcript],
        &[transcript, sub_agent],
        &[transcript, forked_transcript],
        &[chat],
    ];
    for (seed, writers) in (0..55).zip(sources.iter().cycle()) {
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
