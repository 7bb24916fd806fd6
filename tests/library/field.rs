//! Logs as they are found in use: cut, copied, edited or unusual.

use serde_json::{Value, json};
use truetally::{BlindSpot, Capture, Code, Options, Origin, State, Summary};

use crate::common;

fn state_of(name: &str, text: &str) -> State {
    let mut options = Options::default();
    options.states_reach = true;
    let mut capture = Capture::new(Origin::new(name), &options);
    capture.feed(text.as_bytes()).unwrap();
    capture.finish().unwrap()
}

/// The summary of the `captures`, which must be the same in reverse order.
fn summary(captures: &[String]) -> Summary {
    let states =
        || captures.iter().zip(0..).map(|(text, nth)| state_of(&format!("{nth}.jsonl"), text));
    let merged = |states: Vec<State>| {
        let mut all = State::new();
        for state in states {
            all.merge(state);
        }
        all.summary().unwrap()
    };
    let forwards = merged(states().collect());
    assert_eq!(
        forwards.digest,
        merged(states().collect::<Vec<_>>().into_iter().rev().collect()).digest
    );
    forwards
}

#[track_caller]
fn check(captures: &[String], total: u64, codes: &[Code]) -> Summary {
    let summary = summary(captures);
    let found: Vec<_> = summary.issues.iter().map(|issue| issue.code).collect();
    assert_eq!((summary.usage.tokens.total_tokens, found.as_slice()), (Some(total), codes));
    summary
}

fn blind_spots(summary: &Summary) -> Vec<(BlindSpot, Option<u64>)> {
    summary.blind_spots.iter().map(|spot| (spot.kind, spot.requests)).collect()
}

/// The captures of a recorded scenario whose paths contain `part`.
fn recorded(scenario: &str, part: &str) -> Vec<String> {
    let paths = common::files(&common::corpus(scenario)).into_iter();
    let paths = paths.filter(|path| path.to_string_lossy().contains(part));
    let texts: Vec<_> = paths.map(|path| String::from_utf8(common::text(&path)).unwrap()).collect();
    assert!(!texts.is_empty());
    texts
}

fn exported(text: &str) -> String {
    let mut lines = String::new();
    let visit = |entry: &truetally::Entry<'_>| {
        lines.extend(entry.export().map(|record| json!(record).to_string() + "\n"));
    };
    state_of("source", text).entries(visit).unwrap();
    lines
}

/// A transcript of `session` in which each of the `lines` follows the one before, a second later.
fn transcript(session: &str, first_second: u32, lines: &[Value]) -> String {
    let mut text = String::new();
    let mut parent = Value::Null;
    for (second, line) in (first_second..).zip(lines) {
        let mut line = line.clone();
        line["sessionId"] = session.into();
        if line["type"] != "cost-state" && line["type"] != "ai-title" {
            line["uuid"] = format!("{session}-{second}").into();
            line["parentUuid"] = std::mem::replace(&mut parent, line["uuid"].clone());
            line["isSidechain"] = false.into();
            line["timestamp"] = format!("2026-09-01T10:00:{second:02}Z").into();
        }
        text += &format!("{line}\n");
    }
    text
}

fn prompt() -> Value {
    json!({"type": "user", "message": {"content": "Go."}})
}

/// A finished reply of `input` + 10 tokens.
fn reply(id: &str, input: u64) -> Value {
    let usage = json!({"input_tokens": input, "output_tokens": 10});
    json!({"type": "assistant", "message": {"id": id, "model": "m", "stop_reason": "end_turn", "usage": usage}})
}

fn cost_state(input: u64, output: u64) -> Value {
    json!({"type": "cost-state", "modelUsage": {"m": {"inputTokens": input, "outputTokens": output}}})
}

fn notice(text: &str) -> Value {
    let message = json!({"model": "<synthetic>", "content": [{"type": "text", "text": text}]});
    json!({"type": "assistant", "message": message, "isApiErrorMessage": true})
}

#[test]
fn replies_under_one_id_each_count_across_sessions_too() {
    let session = |id, inputs: [u64; 2]| {
        transcript(id, 0, &[prompt(), reply("same", inputs[0]), prompt(), reply("same", inputs[1])])
    };
    check(
        &[session("a", [100, 200]), session("b", [400, 300]), session("a", [100, 200])],
        1040,
        &[],
    );
}

#[test]
fn a_final_count_wins_over_an_estimate_in_an_earlier_export() {
    let mut estimate = reply("r", 9000);
    estimate["message"]["stop_reason"] = Value::Null;
    let early = transcript("s", 0, &[prompt(), estimate.clone()]);
    let late = transcript("s", 0, &[prompt(), estimate, reply("r", 100)]);
    check(&[exported(&early), exported(&late)], 110, &[]);
}

#[test]
fn a_refusal_is_known_by_its_text_and_a_broken_connection_is_a_loss() {
    for (text, codes) in [
        ("Claude AI usage limit reached|1750000000", &[][..]),
        ("You've hit your limit · resets 3pm", &[]),
        ("Invalid API key · Please run /login", &[]),
        ("API Error: 529 Overloaded", &[]),
        ("API Error: Connection error.", &[Code::LostRequest]),
    ] {
        check(
            &[transcript("s", 0, &[prompt(), reply("r", 100), prompt(), notice(text)])],
            110,
            codes,
        );
    }
}

#[test]
fn iterations_count_where_the_reply_leaves_them_out() {
    let iteration =
        |kind, input, output| json!({"type": kind, "input_tokens": input, "output_tokens": output});
    for (iterations, total) in [
        (vec![iteration("message", 100, 10)], 110),
        (vec![iteration("message", 90, 0), iteration("fallback_message", 100, 10)], 110),
        (vec![iteration("message", 90, 5), iteration("fallback_message", 100, 10)], 205),
        (vec![iteration("compaction", 900, 50), iteration("message", 100, 10)], 1060),
    ] {
        let mut reply = reply("r", 100);
        reply["message"]["usage"]["iterations"] = iterations.into();
        check(&[transcript("s", 0, &[prompt(), reply])], total, &[]);
    }
}

#[test]
fn a_session_with_no_request_is_a_true_zero() {
    let hook = json!({"type": "progress", "data": {"type": "hook_progress"}});
    let exit =
        json!({"type": "user", "message": {"content": "<command-name>/exit</command-name>"}});
    let chat = json!({"sessionId": "s", "projectHash": "ab", "startTime": "2026-09-01T10:00:00Z"});
    let rollout = json!({"type": "session_meta", "payload": {"id": "t"}});
    let captures = [
        transcript("s", 0, &[hook]),
        transcript("s", 0, &[exit, cost_state(0, 0)]),
        format!("{chat}\n"),
        format!("{rollout}\n"),
    ];
    for capture in captures {
        assert!(check(&[capture], 0, &[]).ok);
    }
}

#[test]
fn lost_lines_are_a_gap_and_a_file_in_two_parts_is_not() {
    let lines = [prompt(), reply("a", 100), prompt(), reply("b", 200), prompt(), reply("c", 300)];
    let whole = transcript("s", 0, &lines);
    let part = |lines: &[usize]| {
        lines.iter().map(|&nth| format!("{}\n", whole.lines().nth(nth).unwrap())).collect()
    };
    check(&[part(&[2, 3, 4, 5])], 520, &[Code::SourceGap]);
    check(&[part(&[0, 1, 4, 5])], 420, &[Code::SourceGap]);
    check(&[part(&[0, 1]), part(&[2, 3, 4, 5])], 630, &[]);
}

#[test]
fn a_line_of_an_unknown_type_does_not_break_the_chain() {
    check(
        &[transcript("s", 0, &[prompt(), json!({"type": "new-kind"}), reply("a", 100)])],
        110,
        &[],
    );
}

#[test]
fn a_fork_that_lost_its_copies_does_not_count_its_parent_again() {
    let mut files = recorded("claude/2.1.358/fork", "projects");
    let fork = files
        .iter_mut()
        .find(|text| text.contains("requestSessionId\":\"") && text.contains("bf5ff9f0"))
        .unwrap();
    *fork = fork.split_inclusive('\n').skip(21).collect();
    check(&files, 92_614, &[Code::SourceGap]);
}

#[test]
fn a_fork_beside_a_stale_parent_counts_each_request_once() {
    let parent = transcript("p", 0, &[reply("a", 100), cost_state(100, 10), reply("b", 100)]);
    let mut copy = reply("b", 100);
    copy["requestSessionId"] = "p".into();
    check(&[parent, transcript("f", 2, &[copy, reply("c", 100), cost_state(300, 30)])], 330, &[]);
}

#[test]
fn a_stream_that_lost_a_whole_turn_has_a_gap() {
    let result = |index: u64| {
        let sum = json!({"m": {"inputTokens": 100, "outputTokens": 10}});
        let result = json!({"type": "result", "subtype": "success", "session_id": "s", "uuid": format!("r{index}"),
            "result_index": index, "usage": {"input_tokens": 100, "output_tokens": 10}, "modelUsage": {},
            "model_usage_since_last_result": sum});
        format!("{result}\n")
    };
    check(&[result(0) + &result(2)], 220, &[Code::SourceGap]);
    check(&[result(1)], 110, &[Code::SourceGap]);
    check(&[result(0), result(1) + &result(2)], 330, &[]);
}

#[test]
fn a_result_that_is_dated_before_its_replies_still_covers_them() {
    let stream = recorded("claude/2.1.358/subagent", "stream-1").remove(0);
    let (start, last) = stream.trim_end().rsplit_once('\n').unwrap();
    let edited = format!("{start}\n{}\n", last.replace("\"2026-", "\"2025-"));
    assert_ne!(edited, stream);
    check(&[edited], summary(&[stream]).usage.tokens.total_tokens.unwrap(), &[]);
}

#[test]
fn a_run_that_was_killed_before_its_first_reply_is_unfinished() {
    let stream = recorded("claude/2.0.77/blocks", "stream-1").remove(0);
    let total = summary(std::slice::from_ref(&stream)).usage.tokens.total_tokens.unwrap();
    let init = stream.split_inclusive('\n').next().unwrap();
    let mut killed: Value = serde_json::from_str(init).unwrap();
    killed["uuid"] = "another".into();
    check(&[stream.clone(), format!("{killed}\n")], total, &[Code::UnfinishedTurn]);
    check(&[init.to_owned(), stream], total, &[]);
}

#[test]
fn a_title_is_a_blind_spot_until_a_total_covers_it() {
    let mut lines = vec![json!({"type": "ai-title"}), prompt(), reply("a", 100)];
    let open = check(&[transcript("s", 0, &lines)], 110, &[]);
    assert_eq!(blind_spots(&open), [(BlindSpot::Title, Some(1)), (BlindSpot::SideRequest, None)]);
    assert_eq!(summary(&[exported(&transcript("s", 0, &lines))]).blind_spots, open.blind_spots);
    lines.push(cost_state(150, 15));
    assert_eq!(blind_spots(&check(&[transcript("s", 0, &lines)], 165, &[])), []);
}

#[test]
fn each_thread_of_the_codex_terminal_has_an_unrecorded_title() {
    let rollout = recorded("codex/0.177.3/resume", "rollout-").remove(0);
    assert_eq!(blind_spots(&summary(std::slice::from_ref(&rollout))), []);
    let terminal = rollout
        .replace("codex_exec", "codex-tui")
        .replace(r#""source":"exec""#, r#""source":"cli""#);
    assert_eq!(blind_spots(&check(&[terminal], 76_926, &[])), [(BlindSpot::Title, Some(1))]);
}

#[test]
fn a_lost_request_is_sized_and_its_remedy_asks_for_no_logs() {
    let lines = [prompt(), reply("a", 990), prompt(), reply("b", 1990), prompt()];
    let summary = check(&[transcript("s", 0, &lines)], 3000, &[Code::UnfinishedTurn]);
    assert_eq!((summary.missing.likely_tokens, summary.missing.unsized_gaps), (2000, 0));
    assert!(!summary.issues[0].next.to_lowercase().contains("add"));
}

#[test]
fn a_gemini_sub_agent_counts_once_wherever_its_file_lies() {
    for scenario in ["gemini/0.72.0/sub_agent", "gemini/0.38.2/sub_agent"] {
        let chats = recorded(scenario, "chats");
        let stream = recorded(scenario, "run-1");
        let total = summary(&stream).usage.tokens.total_tokens.unwrap();
        check(&[&chats[..], &stream].concat(), total, &[]);
        check(&[chats.join("\n")], total, &[]);
    }
}

#[test]
fn a_clock_that_steps_back_drops_no_gemini_reply() {
    let chat = recorded("gemini/0.72.0/resume", "chats").remove(0);
    check(&[chat.replacen(r#""startTime":"2026"#, r#""startTime":"2027"#, 1)], 49_800, &[]);
}

#[test]
fn an_earlier_export_of_a_gemini_chat_hides_no_later_gap() {
    let chat = recorded("gemini/0.72.0/resume", "chats").remove(0);
    let lines: Vec<_> = chat.split_inclusive('\n').collect();
    let called = lines.iter().position(|line| line.contains("toolCalls")).unwrap();
    let [early, late] = [called, called + 1].map(|end| exported(&lines[..end].concat()));
    assert_eq!(summary(std::slice::from_ref(&early)).issues, []);
    assert_eq!(summary(&[early, late]).issues[0].code, Code::UnfinishedTurn);
}

#[test]
fn an_export_whose_runtime_was_edited_is_not_counted_again() {
    let rollout = recorded("codex/0.177.3/resume", "rollout-").remove(0);
    let edited =
        exported(&rollout).replace(r#""exportedFrom":"codex""#, r#""exportedFrom":"opencode""#);
    check(&[rollout, edited], 76_926, &[Code::MalformedLine]);
}

#[test]
fn a_codex_fork_that_stalled_beside_a_stale_parent_has_a_gap() {
    let mut rollouts = recorded("codex/0.120.0/subagent_forked", "rollout-");
    rollouts[0] = rollouts[0].split_inclusive('\n').take(14).collect();
    let stalled = |(nth, line): (usize, &str)| {
        if nth < 15 { line.to_owned() } else { line.replacen("\"2026-", "\"2027-", 1) }
    };
    rollouts[1] = rollouts[1].split_inclusive('\n').enumerate().map(stalled).collect();
    check(&rollouts, 73_122, &[Code::SourceGap]);
}

#[cfg(feature = "report")]
#[test]
fn a_narrowed_state_keeps_equal_remainders_of_two_sessions() {
    let session = |id| state_of(id, &transcript(id, 0, &[reply(id, 100), cost_state(400, 30)]));
    let mut state = session("a");
    state.merge(session("b"));
    assert_eq!(state.narrowed().unwrap().tally().unwrap().tokens().total_tokens, Some(860));
}

#[test]
fn repeated_lines_in_a_compressed_capture_are_refused() {
    let init = json!({"type": "system", "subtype": "init", "session_id": "s", "uuid": "u"});
    let totals = transcript("s", 0, &[cost_state(1, 1), cost_state(2, 2)]);
    for lines in [format!("{init}\n").repeat(100_001), totals.repeat(50_001)] {
        let mut options = Options::default();
        options.guard_against_bombs = true;
        let fed = Capture::new(Origin::new("a"), &options).feed(lines.as_bytes());
        assert_eq!(fed.unwrap_err().code, Code::Overflow);
    }
}
