//! Rules that no recording shows on its own, through the library.

use serde_json::{Value, json};
use truetally::steps::{Envelope, StepsError};
use truetally::{Basis, Binding, Capture, Code, Error, OnReset, Options, Origin, State, Summary};

const PARENT: &str = "01a00000-0001-7000-8000-000000000000";
const CHILD: &str = "01a00000-0005-7000-8000-000000000000";

fn text(events: &[Value]) -> String {
    events.iter().map(|event| format!("{event}\n")).collect()
}

fn try_summary(captures: &[String], declare: impl Fn(&mut Origin)) -> Result<Summary, Error> {
    let mut state = State::new();
    for (order, text) in (0..).zip(captures) {
        let mut origin = Origin::new(format!("{order}.jsonl"));
        origin.order = order;
        declare(&mut origin);
        let mut capture = Capture::new(origin, &Options::default());
        capture.feed(text.as_bytes())?;
        state.merge(capture.finish()?);
    }
    state.summary()
}

#[track_caller]
fn check_with(captures: &[String], declare: impl Fn(&mut Origin), total: u64, codes: &[Code]) {
    let summary = try_summary(captures, declare).unwrap();
    let found: Vec<_> = summary.issues.iter().map(|issue| issue.code).collect();
    assert_eq!((summary.usage.tokens.total_tokens, found.as_slice()), (Some(total), codes));
}

/// Checks the result in the order given and in reverse.
#[track_caller]
fn check(captures: &[String], total: u64, codes: &[Code]) {
    check_with(captures, |_| {}, total, codes);
    check_with(&captures.iter().rev().cloned().collect::<Vec<_>>(), |_| {}, total, codes);
}

fn usage(tokens: u64) -> Value {
    json!({"input_tokens": tokens, "cached_input_tokens": 0, "output_tokens": 0, "reasoning_output_tokens": 0})
}

fn exec_ending(terminal: Value) -> String {
    text(&[
        json!({"type": "thread.started", "thread_id": PARENT}),
        json!({"type": "turn.started"}),
        terminal,
    ])
}

fn exec(reading: u64) -> String {
    exec_ending(json!({"type": "turn.completed", "usage": usage(reading)}))
}

fn message(payload: Value) -> Value {
    json!({"type": "event_msg", "payload": payload})
}

fn count(total: u64, last: u64) -> Value {
    message(
        json!({"type": "token_count", "info": {"total_token_usage": usage(total), "last_token_usage": usage(last)}}),
    )
}

fn record(thread: &str, response: &str, tokens: u64) -> Value {
    json!({"type": "token_usage_record", "payload": {"thread_id": thread, "response_id": response, "usage": usage(tokens)}})
}

fn meta(thread: &str, version: &str) -> Value {
    json!({"type": "session_meta", "payload": {"id": thread, "cli_version": version}})
}

/// A rollout of one turn.
fn rollout(thread: &str, version: &str, lines: &[Value]) -> String {
    let mark = |kind| message(json!({"type": kind, "turn_id": thread.replace("-8000-", "-9000-")}));
    text(
        &[&[meta(thread, version), mark("task_started")], lines, &[mark("task_complete")]].concat(),
    )
}

fn exported(origin: Origin, events: &str) -> String {
    let mut capture = Capture::new(origin, &Options::default());
    capture.feed(events.as_bytes()).unwrap();
    let mut records = Vec::new();
    let mut state = capture.finish().unwrap();
    state.entries(|entry| records.extend(entry.export().map(|record| json!(record)))).unwrap();
    text(&records)
}

fn bind(origin: &mut Origin, change: impl Fn(&mut Binding)) {
    change(std::sync::Arc::make_mut(&mut origin.binding));
}

#[test]
fn a_stream_reading_that_no_rollout_shows_means_the_rollout_is_stale() {
    let recorded = rollout(PARENT, "0.120.0", &[count(100, 100)]);
    check(&[recorded.clone(), exec(100)], 100, &[]);
    check(&[recorded, exec(100), exec(250)], 100, &[Code::SourceGap]);
}

#[test]
fn a_total_that_rises_by_more_than_its_requests_explain_is_a_source_gap() {
    check(
        &[rollout(PARENT, "0.120.0", &[count(100, 100), count(400, 50)])],
        150,
        &[Code::SourceGap],
    );
    let lines = [record(PARENT, "r1", 100), count(100, 100), count(150, 50)];
    check(&[rollout(PARENT, "0.177.3", &lines)], 100, &[Code::SourceGap]);
}

#[test]
fn an_incomplete_response_is_counted_by_the_rise_and_not_by_the_stale_last() {
    check(&[rollout(PARENT, "0.152.1", &[count(100, 100), count(130, 100)])], 130, &[]);
}

#[test]
fn an_empty_count_restarts_nothing_while_the_counter_runs_on() {
    let empty = message(json!({"type": "token_count", "info": null}));
    check(
        &[rollout(PARENT, "0.120.0", &[count(100, 100), count(150, 50), empty, count(150, 50)])],
        150,
        &[],
    );
}

#[test]
fn a_relayed_request_counts_once_with_or_without_its_own_rollout() {
    let relayed = message(
        json!({"type": "raw_response_completed", "response_id": "r2", "token_usage": usage(7)}),
    );
    let parent = rollout(PARENT, "0.177.3", &[relayed, record(PARENT, "r1", 100)]);
    check(std::slice::from_ref(&parent), 107, &[]);
    check(&[parent, rollout(CHILD, "0.177.3", &[record(CHILD, "r2", 7)])], 107, &[]);
}

#[test]
fn a_parent_is_partial_until_its_sub_agent_is_captured() {
    let item = json!({"type": "CollabAgentToolCall", "tool": "spawn_agent", "receiver_thread_ids": [CHILD]});
    let spawn = message(json!({"type": "item_completed", "item": item}));
    let parent = rollout(PARENT, "0.177.3", &[record(PARENT, "r1", 100), spawn]);
    check(std::slice::from_ref(&parent), 100, &[Code::ChildNotCaptured]);
    let child = rollout(CHILD, "0.177.3", &[record(CHILD, "r2", 7)]);
    check(&[parent.clone(), child.clone()], 107, &[]);
    check(&[parent + &child], 107, &[]);
}

#[test]
fn a_fork_without_turn_ids_needs_its_parent_to_tell_the_copies() {
    let history = [meta(PARENT, "0.89.0"), count(100, 100)];
    let fork = text(&[&[meta(CHILD, "0.89.0")], &history[..], &[count(130, 30)]].concat());
    check(std::slice::from_ref(&fork), 130, &[Code::AmbiguousDuplicate]);
    check(&[fork, text(&history)], 130, &[]);
}

#[test]
fn a_context_window_failure_starts_an_epoch_only_where_its_place_is_known() {
    let failure =
        exec_ending(json!({"type": "turn.failed", "error": {"message": "Codex ran out of room"}}));
    let apart = [exec(100), failure, exec(120)];
    check(&[apart.concat()], 220, &[Code::FailedTurn]);
    check(&[&apart[..], &[apart.concat()]].concat(), 220, &[Code::FailedTurn]);
    check(&apart, 120, &[Code::FailedTurn, Code::CounterReset]);
}

#[test]
fn a_replayed_stream_is_not_a_falling_counter() {
    check(&[[exec(100), exec(250), exec(100), exec(250)].concat()], 250, &[]);
}

#[test]
fn only_new_epoch_reads_the_order_of_files() {
    let new_epoch = |origin: &mut Origin| origin.on_reset = OnReset::NewEpoch;
    check(&[exec(250), exec(100)], 250, &[]);
    check_with(&[exec(250), exec(100)], new_epoch, 350, &[]);
    check_with(&[exec(100), exec(250)], new_epoch, 250, &[]);
}

#[test]
fn equal_delta_captures_are_separate_work_only_under_separate_attempts() {
    let old = |origin: &mut Origin| {
        bind(origin, |binding| binding.runtime_version = Some("codex=0.77.0".into()))
    };
    check_with(&[exec(100), exec(100)], old, 100, &[Code::AmbiguousDuplicate]);
    let attempts = |origin: &mut Origin| {
        let attempt = origin.order.to_string();
        old(origin);
        bind(origin, |binding| binding.attempt_id = Some(attempt.clone()));
    };
    check_with(&[exec(100), exec(100)], attempts, 200, &[]);
}

#[test]
fn a_job_that_reads_lower_than_its_history_is_flagged() {
    let history = |origin: &mut Origin| origin.earlier = origin.order == 0;
    check_with(&[exec(100), exec(250)], history, 150, &[]);
    check_with(&[exec(100), exec(100)], history, 0, &[]);
    check_with(&[exec(250), exec(100)], history, 100, &[Code::CounterReset]);
}

#[test]
fn a_stream_that_measures_nothing_is_not_ok() {
    let started = json!({"method": "thread/started", "params": {"thread": {"id": PARENT}}});
    let summary = try_summary(&[text(&[started])], |_| {}).unwrap();
    assert_eq!((summary.ok, summary.issues[0].code), (false, Code::UsageNotReported));
}

#[test]
fn a_long_line_is_a_gap_only_if_it_may_hold_usage() {
    let filler = "A".repeat(300_000);
    let start = r#"{"type":"response_item","payload":{"type":"function_call_output","output":""#;
    let nested = format!(
        r#"{{"type":"compacted","payload":{{"message":"{filler}","latest_token_usage_record":{{}}}}}}"#
    );
    for (line, codes) in [
        (format!(r#"{start}{filler} \"token_count\" "}}}}"#), &[][..]),
        (nested, &[]),
        (format!("{start}{filler}{}", count(1, 1)), &[Code::OversizedEvent]),
        (
            format!(r#"{{"payload":{{"output":"{filler}"}},"type":"response_item"}}"#),
            &[Code::OversizedEvent],
        ),
        (format!("{start}{filler}"), &[Code::MalformedLine]),
    ] {
        check(&[text(&[meta(PARENT, "0.177.3"), record(PARENT, "r1", 100)]) + &line], 100, codes);
    }
}

#[test]
fn stderr_that_quotes_json_is_noise_and_a_torn_event_is_not() {
    let with = |line: &str| [exec(100) + line];
    check(&with(r#"ERROR body={"type":"invalid_request_error"}"#), 100, &[]);
    check(&with(r#"{"level":"info"}"#), 100, &[]);
    check(&with(r#"pe":"thread.started","thread_id":"b"}"#), 100, &[Code::MalformedLine]);
    check(&with(r#"12:00 {"type":"turn.comp"#), 100, &[Code::MalformedLine]);
    check(&with(r#"pe":"turn.completed","usage":{}}"#), 100, &[Code::MalformedLine]);
}

#[test]
fn a_turn_stays_with_its_thread_when_another_starts_within_it() {
    let own = exec(100);
    let other = exec(40).replace(PARENT, CHILD);
    let (begun, end) = own.split_at(own.trim_end().rfind('\n').unwrap() + 1);
    let (started, rest) = other.split_at(other.find('\n').unwrap() + 1);
    let recorded = rollout(PARENT, "0.120.0", &[count(100, 100)]);
    check(&[[begun, started, end, rest].concat(), recorded.clone()], 140, &[]);
    check(&[[begun, started, end].concat(), recorded], 100, &[Code::UnfinishedTurn]);
    // The first process was killed.
    check(&[[begun, &other].concat()], 40, &[Code::UnfinishedTurn]);
}

#[test]
fn endless_damage_is_counted_in_full_and_listed_in_part() {
    let unknown: String =
        (0..5000).rev().map(|nth| format!("{{\"type\":\"t{nth:04}\"}}\n")).collect();
    let summary = try_summary(&[exec(100) + &unknown], |_| {}).unwrap();
    assert_eq!((summary.issues[0].count, summary.issues[0].line), (5000, Some(4)));
    let names = &summary.unknown_events.names;
    assert_eq!((names.len(), names.keys().last().unwrap().as_str()), (32, "t0031"));
}

#[test]
fn an_array_of_any_size_is_read_and_flagged_when_cut() {
    let record = json!({
        "schemaVersion": 1, "eventId": "e,]\"", "attemptId": "a", "type": "usage", "counterId": "c",
        "counterEpoch": "1", "basis": "delta", "usage": {"inputTokens": 5, "outputTokens": 0},
    });
    check(&[format!("\u{feff} [\n{record:#},\n{record}]\n")], 5, &[]);
    check(&[format!("[{record},")], 5, &[Code::MalformedLine]);
    check(
        &[format!("[{record}{}]", format!(",{}{record}", " ".repeat(100_000)).repeat(170))],
        5,
        &[],
    );
}

#[test]
fn an_id_with_a_lone_surrogate_is_invalid_at_either_level_of_an_envelope() {
    for id in [r"a\\ud83d", r"a\ud83d"] {
        let step = format!(
            r#"{{\"type\":\"step_finish\",\"part\":{{\"id\":\"{id}\",\"tokens\":{{\"total\":1}}}}}}"#
        );
        let mut envelope = Envelope::default();
        envelope.feed(format!(r#"{{"events_json":"{step}"}}"#).as_bytes()).unwrap();
        assert_eq!(envelope.finish(), Err(StepsError::Identity));
    }
}

#[test]
fn a_killed_job_in_history_does_not_take_a_later_killed_turn() {
    let started = |turn| message(json!({"type": "task_started", "turn_id": turn}));
    let turns = [started("1"), record(PARENT, "r1", 100), started("2"), record(PARENT, "r2", 30)];
    let recorded = text(&[&[meta(PARENT, "0.177.3")], &turns[..]].concat());
    let killed = exec_ending(json!({"type": "item.started"}));
    let history = |origin: &mut Origin| origin.earlier = origin.order == 0;
    check_with(&[killed, recorded], history, 30, &[Code::UnfinishedTurn]);
}

#[test]
fn a_conflict_is_reported_before_a_later_error_in_the_same_chunk() {
    let lines = [meta(PARENT, "0.177.3"), record(PARENT, "r1", 1), record(PARENT, "r1", 2)];
    let error = try_summary(&[text(&lines) + &exec(1)], |_| {}).unwrap_err();
    assert_eq!((error.code, error.line), (Code::ConflictingId, Some(3)));
}

#[test]
fn a_later_stream_is_charged_its_new_steps_in_a_turn_that_history_began() {
    let step = |id, reason, total| {
        let part = json!({"id": id, "messageID": id, "reason": reason, "tokens": {"total": total}});
        json!({"type": "step_finish", "sessionID": "s", "part": part})
    };
    let steps = [step("a", "tool-calls", 10), step("b", "stop", 20)];
    let history = |origin: &mut Origin| origin.earlier = origin.order == 0;
    check_with(&[text(&steps[..1]), text(&steps)], history, 20, &[]);
}

#[test]
fn an_export_keeps_the_gap_of_a_sub_agent_that_was_never_named() {
    let part = |part| json!({"type": "message.part.updated", "properties": {"sessionID": "s", "part": part}});
    let events = [
        part(json!({"type": "tool", "tool": "task", "state": {"status": "completed"}})),
        part(json!({"type": "step-finish", "id": "a", "tokens": {"total": 10}})),
    ];
    check(&[exported(Origin::new("a"), &text(&events))], 10, &[Code::ChildNotCaptured]);
}

#[test]
fn an_unmarked_turn_is_unfinished_until_the_model_answers() {
    let context = json!({"type": "turn_context", "payload": {}});
    let [prompt, answer] =
        ["user_message", "agent_message"].map(|kind| message(json!({"type": kind})));
    let output = json!({"type": "response_item", "payload": {"type": "function_call_output"}});
    let opened = message(json!({"type": "token_count", "info": null}));
    let start = [meta(PARENT, "0.55.0"), prompt, context, opened];
    for (rest, codes) in [
        (vec![count(100, 100)], &[Code::UnfinishedTurn][..]),
        (vec![answer.clone(), count(100, 100)], &[]),
        (vec![count(100, 100), answer.clone()], &[]),
        (vec![answer, count(100, 100), output], &[Code::UnfinishedTurn]),
    ] {
        check(&[text(&start) + &text(&rest)], 100, codes);
    }
    let failed = exec_ending(json!({"type": "turn.failed"}));
    let summary = try_summary(&[text(&start) + &text(&[count(100, 100)]), failed], |_| {}).unwrap();
    assert_eq!((summary.turns.failed, summary.turns.total()), (1, 1));
}

#[test]
fn a_prefixed_error_that_names_no_session_is_noise() {
    let part = json!({"id": "a", "reason": "stop", "tokens": {"total": 10}});
    let step = text(&[json!({"type": "step_finish", "sessionID": "s", "part": part})]);
    check(&[step + r#"ERROR 429: {"type":"error","error":{"type":"rate_limit"}}"#], 10, &[]);
}

/// A stream of a release whose readings may be deltas.
fn old_exec(tokens: u64) -> String {
    let usage = json!({"input_tokens": tokens, "output_tokens": 0});
    exec_ending(json!({"type": "turn.completed", "usage": usage}))
}

#[test]
fn an_old_reading_that_equals_history_is_not_a_clean_zero() {
    let history = |origin: &mut Origin| origin.earlier = origin.order == 0;
    let summary = try_summary(&[old_exec(100), old_exec(100)], history).unwrap();
    assert_eq!(summary.issues[0].code, Code::AmbiguousBasis);
}

#[test]
fn equal_deltas_that_were_exported_under_different_attempts_are_flagged() {
    let export = |attempt: &str| {
        let mut origin = Origin::new("a");
        origin.basis = Some(Basis::Delta);
        bind(&mut origin, |binding| binding.attempt_id = Some(attempt.into()));
        exported(origin, &old_exec(100))
    };
    check(&[export("1"), export("1")], 100, &[]);
    check(&[export("1"), export("2")], 100, &[Code::AmbiguousDuplicate]);
}

/// Two invocations that end on the same reading, since the provider reported nothing for one.
fn equal_readings() -> [String; 2] {
    let item = text(&[json!({"type": "item.completed", "item": {"type": "reasoning"}})]);
    let start = "{\"type\":\"turn.started\"}\n";
    [exec(100), exec(100).replace(start, &(start.to_owned() + &item))]
}

#[test]
fn an_unchanged_reading_is_the_gap_of_the_later_attempt() {
    let [a, b] = equal_readings();
    for captures in [[a.clone(), b.clone()], [b, a]] {
        let attempts = |origin: &mut Origin| {
            let attempt = origin.order.to_string();
            bind(origin, |binding| binding.attempt_id = Some(attempt.clone()));
        };
        let issue = &try_summary(&captures, attempts).unwrap().issues[0];
        assert_eq!((issue.code, &*issue.source), (Code::UsageNotReported, "1.jsonl"));
    }
}

#[test]
fn the_names_of_captures_with_equal_readings_do_not_change_the_digest() {
    let [a, b] = equal_readings();
    let digest = |captures: [String; 2]| try_summary(&captures, |_| {}).unwrap().digest;
    assert_eq!(digest([a.clone(), b.clone()]), digest([b, a]));
}

#[test]
fn an_earlier_copy_of_a_transcript_leaves_no_gap_where_its_turn_went_on() {
    let line = |second: u8, mut line: Value| {
        line["sessionId"] = json!(PARENT);
        line["timestamp"] = json!(format!("2026-12-26T21:08:0{second}Z"));
        line
    };
    let reply = |request: &str, stop: &str| {
        let usage = json!({"input_tokens": 10, "output_tokens": 5});
        let message = json!({"id": format!("msg_{request}"), "stop_reason": stop, "usage": usage});
        json!({"type": "assistant", "uuid": request, "requestRef": request, "message": message})
    };
    let lines = [
        line(1, json!({"type": "user", "uuid": "u", "message": {"content": "Go."}})),
        line(2, json!({"type": "api-request", "id": "a"})),
        line(3, reply("a", "max_tokens")),
        line(4, json!({"type": "api-request", "id": "b"})),
        line(5, reply("b", "end_turn")),
    ];
    check(&[text(&lines[..4])], 15, &[Code::UnfinishedTurn]);
    check(&[text(&lines[..4]), text(&lines)], 30, &[]);
}
