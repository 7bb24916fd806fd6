//! The status line, and the rate limits that it and the bare command show.

use std::io::Write;
use std::path::Path;
use std::process::Stdio;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use tempfile::tempdir;

use crate::live::{Rollout, append, command};

/// What the command prints while its stdin has `input` and stays open.
fn print(home: &Path, words: &[&str], input: &str) -> String {
    let (reader, mut writer) = std::io::pipe().unwrap();
    writer.write_all(input.as_bytes()).unwrap();
    let mut command = command(home, words);
    command.env("TRUETALLY_HISTORY", "on").stdin(reader).stderr(Stdio::piped());
    let output = command.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn in_minutes(minutes: i64) -> Timestamp {
    Timestamp::now() + SignedDuration::from_mins(minutes)
}

/// Claude Code's input, one hour into a window of five of which `used` percent are gone.
fn input(used: f64) -> String {
    let window = |used, minutes| json!({"used_percentage": used, "resets_at": in_minutes(minutes).as_second()});
    json!({
        "session_id": "s",
        "model": {"display_name": "Opus\u{1b}[2J"},
        "cost": {"total_cost_usd": 1.5},
        "context_window": {"total_input_tokens": 42_000, "used_percentage": 21, "current_usage": null},
        "rate_limits": {"five_hour": window(used, 240), "seven_day": window(3.0, 5000)},
    })
    .to_string()
}

/// Writes a Claude reply of 1,100 tokens.
fn reply(home: &Path, id: &str, time: Timestamp) {
    let usage = json!({"input_tokens": 1000, "output_tokens": 100});
    let message =
        json!({"id": id, "model": "claude-sonnet-4-5", "stop_reason": "end_turn", "usage": usage});
    let line = json!({"type": "assistant", "sessionId": "s", "uuid": id, "isSidechain": false,
        "timestamp": time.to_string(), "message": message});
    append(&home.join(".claude/projects/-p/s.jsonl"), format!("{line}\n").as_bytes(), 4096);
}

#[test]
fn a_session_gets_its_own_figures_and_another_agents_limit_has_its_name() {
    let home = tempdir().unwrap();
    let (home, now) = (home.path(), Timestamp::now().to_string());
    let line = |words: &[&str], input: &str| print(home, &[&["statusline"], words].concat(), input);
    assert_eq!(line(&[], &input(40.0)), "$1.50 session · 21% context · 5h 40% · 7d 3%\n");

    Rollout::new("other", None, crate::live::PAST).write(home);
    let limits = json!({"primary": {"used_percent": 77, "window_minutes": 300}});
    let payload = json!({"type": "token_count", "info": null, "rate_limits": limits});
    let reading = json!({"timestamp": now, "type": "event_msg", "payload": payload});
    let rollout = crate::common::files(&home.join(".codex")).remove(0);
    append(&rollout, format!("{reading}\n").as_bytes(), 4096);
    reply(home, "a", Timestamp::now());
    let whole = "$1.50 session · 21% context · $0.0045 today · 5h 40% · 7d 3% · codex 5h 77%\n";
    assert_eq!(line(&[], &input(40.0)), whole);
    // An idle session repeats an older reading.
    assert_eq!(line(&[], &input(12.0)), whole);
    for input in ["", "{\"session_id\":", "[1]", "\u{0}"] {
        let plain = line(&[], input);
        assert!(plain.contains("claude 5h 40%") && plain.contains("codex 5h 77%"), "{plain}");
    }

    let filled = line(&["--template={model} {context_tokens} {} {own_limits}"], &input(41.0));
    assert_eq!(filled, "Opus\\u{1b}[2J 42.0k {} 5h 41% · 7d 3%\n");
    let shown: Value = line(&["--json"], &input(41.0)).parse().unwrap();
    assert_eq!((&shown["session"]["usd"], &shown["totalTokens"]), (&json!(1.5), &json!(1100)));
    assert_eq!(shown["limits"].as_array().unwrap().len(), 3);
    let unknown = command(home, &["statusline", "--template={costs}"]).output().unwrap();
    assert_eq!(unknown.status.code(), Some(2));
}

#[test]
fn the_bare_command_shows_a_kept_reading_with_its_window_and_its_pace() {
    let home = tempdir().unwrap();
    let home = home.path();
    reply(home, "before", in_minutes(-70));
    reply(home, "within", in_minutes(-50));
    print(home, &["statusline"], &input(36.0));
    let screen = print(home, &[], "");
    for line in [
        "claude 5h: 36% used just now (1.10k tokens), full in 106 min, resets in 3 h\n",
        "claude 7d: 3% used just now (2.20k tokens), resets in 3 days\n",
    ] {
        assert!(screen.contains(line), "{screen}");
    }
    assert!(!print(home, &["--no-history"], "").contains("5h"));
}

#[test]
fn a_run_keeps_the_readings_of_its_stream_and_invents_none() {
    let home = tempdir().unwrap();
    let home = home.path();
    let event =
        |info| json!({"type": "rate_limit_event", "session_id": "s", "rate_limit_info": info});
    let reset = in_minutes(60).as_second();
    let stream = [
        json!({"type": "system", "subtype": "init", "uuid": "u", "session_id": "s"}),
        event(json!({"status": "allowed", "rateLimitType": "five_hour", "resetsAt": reset})),
        event(json!({"status": "allowed_warning", "rateLimitType": "seven_day_opus",
            "utilization": 0.8, "resetsAt": reset})),
    ];
    std::fs::write(home.join("stream"), stream.map(|line| format!("{line}\n")).concat()).unwrap();
    print(home, &["run", "--", "cat", "stream"], "");
    assert_eq!(print(home, &["statusline"], ""), "claude opus 7d 80%\n");
}
