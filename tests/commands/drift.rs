//! What later releases of the agents write is counted or flagged, and raises no false alarm.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tempfile::tempdir;

use crate::common::{self, codes, corpus, json_lines, run, sum};
use crate::live::{FUTURE, Rollout, command};

fn write(folder: &Path, name: &str, bytes: impl AsRef<[u8]>) -> PathBuf {
    let path = folder.join(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&path, bytes).unwrap();
    path
}

fn lines(events: impl IntoIterator<Item = Value>) -> String {
    events.into_iter().map(|event| format!("{event}\n")).collect()
}

/// The summary of a recorded store after `change`.
fn changed_store(scenario: &str, change: &str) -> Value {
    let folder = tempdir().unwrap();
    let recorded = fs::read(corpus(scenario).join("opencode.db")).unwrap();
    let path = write(folder.path(), "opencode.db", recorded);
    rusqlite::Connection::open(&path).unwrap().execute_batch(change).unwrap();
    sum([path])
}

#[test]
fn what_codex_persists_beside_its_usage_is_no_gap() {
    let item = |kind: &str, body: String| {
        format!(r#"{{"timestamp":"2026-09-01T10:00:00Z","type":"{kind}","payload":{body}}}"#) + "\n"
    };
    let (image, tool) = ("A".repeat(400_000), r#""arguments":{"tokens":5}"#);
    let mut text =
        Rollout::new("own", None, FUTURE).begin(FUTURE).spend(10).complete().text().to_owned();
    for (kind, name, rest) in [
        ("response_item", "image_generation_call", format!(r#""result":"{image}""#)),
        ("event_msg", "image_generation_end", format!(r#""result":"{image}""#)),
        ("response_item", "tool_search_call", tool.into()),
        ("response_item", "tool_search_output", tool.into()),
        ("event_msg", "thread_goal_updated", r#""goal":{"tokensUsed":7}"#.into()),
    ] {
        text += &item(kind, format!(r#"{{"type":"{name}",{rest}}}"#));
    }
    let folder = tempdir().unwrap();
    let summary = sum([write(folder.path(), "a.jsonl", text)]);
    assert_eq!((&summary["usage"]["totalTokens"], codes(&summary)), (&json!(10), vec![]));
}

#[test]
fn the_app_server_names_the_model_that_it_changed_to() {
    let usage = |total: u64| {
        let counts = |n: u64| json!({"totalTokens": n, "inputTokens": n, "outputTokens": 0});
        let usage = json!({"total": counts(total), "last": counts(10)});
        json!({"method": "thread/tokenUsage/updated", "params": {"threadId": "t", "turnId": "1", "tokenUsage": usage}})
    };
    let text = lines([
        json!({"method": "turn/started", "params": {"threadId": "t", "turn": {"id": "1"}}}),
        json!({"method": "thread/settings/updated", "params": {"threadId": "t", "threadSettings": {"model": "first"}}}),
        json!({"method": "item/started", "params": {"threadId": "t", "item": {"type": "agentMessage"}}}),
        usage(10),
        json!({"method": "model/rerouted", "params": {"threadId": "t", "turnId": "1", "fromModel": "first", "toModel": "second"}}),
        usage(20),
    ]);
    let folder = tempdir().unwrap();
    let records = json_lines(&run(&["export"], [write(folder.path(), "a.jsonl", text)]));
    let usage = records.iter().filter(|record| record["type"] == "usage");
    assert_eq!(
        Value::from_iter(usage.map(|record| record["model"].clone())),
        json!(["first", "second"])
    );
}

#[test]
fn a_store_whose_usage_moved_or_went_says_so() {
    let moved =
        r#"CREATE TABLE later (data TEXT); INSERT INTO later VALUES ('{"tokens":{"input":5}}')"#;
    let harmless = r#"CREATE TABLE later (data TEXT); INSERT INTO later VALUES ('{"width":5}')"#;
    let fork = "opencode-more/2.2.5/fork";
    for change in [
        "CREATE TABLE token_usage (input, output); INSERT INTO token_usage VALUES (500, 50)",
        "CREATE TABLE later (input_token_count); INSERT INTO later VALUES (500)",
        r#"CREATE TABLE later (data); INSERT INTO later VALUES ('{"tokens_input":500}')"#,
        r#"CREATE TABLE later (data); INSERT INTO later VALUES ('{"usage":{"input":500}}')"#,
        "ALTER TABLE session_v2 ADD tokens_audio DEFAULT 900",
    ] {
        assert_eq!(codes(&changed_store(fork, change)), ["unknown-event"], "{change}");
    }
    let no_counts = r#"ALTER TABLE session_v2 ADD tokens_audio DEFAULT 0;
        CREATE TABLE login (token_expiry); INSERT INTO login VALUES (1800000000);
        CREATE VIRTUAL TABLE found USING fts5(text);
        INSERT INTO job VALUES ('n', 'i', 's', NULL, 'shell', '', '', '{"max_tokens": 9}', NULL, '', 1, 1)"#;
    let original = "PRAGMA foreign_keys = ON;
        DELETE FROM session_message WHERE session_id IN (SELECT fork_session_id FROM session_v2);
        PRAGMA foreign_keys = OFF;
        DELETE FROM session_v2 WHERE fork_session_id IS NULL";
    let step =
        "DELETE FROM part WHERE data LIKE '%step-finish%'; DELETE FROM event; DELETE FROM message";
    for (scenario, change, gap) in [
        (fork, harmless, None),
        (fork, no_counts, None),
        (fork, moved, Some("unknown-event")),
        (fork, original, Some("source-gap")),
        ("opencode/1.19.5/attach", moved, Some("unknown-event")),
        ("opencode/1.19.5/attach", step, Some("source-gap")),
    ] {
        assert_eq!(codes(&changed_store(scenario, change)), Vec::from_iter(gap), "{change}");
    }
}

#[test]
fn a_store_without_sessions_is_no_gap_beside_other_usage() {
    let folder = tempdir().unwrap();
    let recorded = fs::read(corpus("opencode-more/2.2.5/fork/opencode.db")).unwrap();
    let store = write(folder.path(), "opencode.db", recorded);
    let emptied = "DELETE FROM session_message; DELETE FROM session_v2";
    rusqlite::Connection::open(&store).unwrap().execute_batch(emptied).unwrap();
    assert_eq!(sum([&store])["usage"]["totalTokens"], 0);
    let other = corpus("codex/0.177.3/resume/sessions");
    assert_eq!(sum([&store, &other])["issues"], json!([]));
    fs::write(&store, "").unwrap();
    assert_eq!(codes(&sum([&store, &other])), ["empty-capture"]);
}

#[test]
fn a_cache_count_that_was_renamed_or_moved_is_a_gap() {
    let changed = |path: &str, old: &str, new: &str| {
        let (folder, text) = (tempdir().unwrap(), fs::read_to_string(corpus(path)).unwrap());
        assert!(text.contains(old) && codes(&sum([corpus(path)])).is_empty(), "{path}");
        sum([write(folder.path(), "a.jsonl", text.replace(old, new))])
    };
    let gateway = "claude/2.1.358/gateway/stream-1.jsonl";
    assert!(codes(&changed(gateway, "cacheReadInputTokens", "reused")).contains(&"unknown-event"));
    assert!(codes(&changed(gateway, "contextWindow", "window")).is_empty());

    let part = json!({"id": "p", "tokens": {"input": 5, "output": 1}, "cache": {"read": 9}});
    let (folder, step) = (tempdir().unwrap(), json!({"type": "step_finish", "part": part}));
    assert_eq!(codes(&sum([write(folder.path(), "a.jsonl", lines([step]))])), ["unknown-event"]);
}

#[test]
fn a_newer_major_version_is_a_stated_limit() {
    for (version, is_stated) in [("2.9.0", false), ("3.0.0", true)] {
        let change = format!("UPDATE session_v2 SET version = '{version}'");
        let summary = changed_store("opencode-more/2.2.5/fork", &change);
        assert_eq!(summary["limits"].to_string().contains("qualify"), is_stated, "{version}");
    }
}

#[test]
fn each_agents_logs_are_found_where_it_keeps_them() {
    let store = "opencode-more/2.2.5/fork/opencode.db";
    let (transcripts, chats) = ("claude/2.1.358/fork/projects", "gemini/0.38.2/sub_agent/tmp");
    for (recorded, place, variable) in [
        (store, ".local/share/opencode/opencode-beta.db", None),
        (store, ".local/share/opencode/opencode2.db", None),
        (store, ".local/share/opencode/opencode.db.bak", None),
        (store, ".local/share/opencode/mine.db", Some(("OPENCODE_DB", "mine.db"))),
        (store, "far/mine.db", Some(("OPENCODE_DB", "~/far/mine.db"))),
        ("opencode-more/1.1.56/fork/storage", ".local/share/opencode/storage", None),
        ("codex/0.177.3/resume/sessions", ".codex/sessions_backup", None),
        ("codex/0.177.3/resume/sessions", ".codex/old_sessions", None),
        (transcripts, ".claude/projects", None),
        (transcripts, ".config/claude/projects", None),
        (transcripts, "far/projects", Some(("CLAUDE_CONFIG_DIR", "~/far"))),
        (chats, ".gemini/tmp", None),
        (chats, "far/.gemini/tmp", Some(("GEMINI_CLI_HOME", "~/far"))),
    ] {
        let (home, recorded) = (tempdir().unwrap(), corpus(recorded));
        let link = home.path().join(place);
        fs::create_dir_all(link.parent().unwrap()).unwrap();
        std::os::unix::fs::symlink(&recorded, link).unwrap();
        let mut local = command(home.path(), &["sum", "--local", "--json"]);
        local.envs(
            variable.map(|(name, value)| (name, value.replace('~', home.path().to_str().unwrap()))),
        );
        assert_eq!(
            common::json(&local.output().unwrap())["usage"],
            sum([recorded])["usage"],
            "{place}"
        );
    }
}

#[test]
fn an_export_from_an_unknown_runtime_is_refused() {
    let (folder, source) = (tempdir().unwrap(), corpus("codex/0.177.3/resume"));
    let export = String::from_utf8(run(&["export"], [&source]).stdout).unwrap();
    let export =
        write(folder.path(), "a.jsonl", export.replace(r#"From":"codex""#, r#"From":"later""#));
    let output = run(&["sum"], [source, export]);
    assert_eq!(output.status.code(), Some(2));
    assert!(String::from_utf8_lossy(&output.stderr).contains("Update truetally"), "{output:?}");
}

#[test]
fn items_keep_their_own_session_when_sessions_interleave() {
    let text = lines(["a", "b", "a"].map(|session| {
        json!({"type": "text", "sessionID": session, "part": {"id": "p", "time": {"end": 1}}})
    }));
    let folder = tempdir().unwrap();
    let records = json_lines(&run(&["export", "--items"], [write(folder.path(), "a.jsonl", text)]));
    let items = records.iter().filter(|record| record["type"] == "item");
    assert_eq!(
        Value::from_iter(items.map(|item| item["threadId"].clone())),
        json!(["a", "a", "b"])
    );
}

#[test]
fn no_credential_of_a_remote_is_printed_or_stored() {
    for remote in [
        "user:SECRET@host:repo",
        "SECRET@host:repo",
        "https://user:SECRET@host/repo@v2",
        "https://user:SE@SECRET@host/repo",
        "https://user:a/SECRET@host/repo",
        "https://host/repo?token=SECRET",
        "ssh://user:SECRET@host:22/repo.git",
    ] {
        let home = tempdir().unwrap();
        let meta = json!({"type": "session_meta", "payload": {"id": "own", "git": {"repository_url": remote}}});
        let mut rollout = Rollout::new("own", None, FUTURE);
        let rest = rollout.begin(FUTURE).spend(10).complete().text().split_once('\n').unwrap().1;
        write(home.path(), "a.jsonl", format!("{meta}\n{rest}"));
        let printed = |words: &str| {
            let words: Vec<_> = words.split(' ').collect();
            let output = command(home.path(), &words).output().unwrap();
            assert!(output.status.success(), "{output:?}");
            String::from_utf8_lossy(&output.stdout).into_owned()
        };
        for words in ["scan a.jsonl", "export a.jsonl", "ledger import a.jsonl"] {
            assert!(!printed(words).contains("SECRET"), "{words}: {remote}");
        }
        for words in ["sum a.jsonl --by project --json", "ledger show --by project --json"] {
            let text = printed(words);
            assert!(!text.contains("SECRET"), "{remote}: {text}");
            // A remote that is no URL at all names no project.
            assert!(
                text.contains("host") || remote.contains("SE@") || remote.contains("a/"),
                "{remote}"
            );
        }
    }
}

#[test]
fn warm_ups_that_a_resume_filed_elsewhere_count_once_among_other_sessions() {
    let total = |path: &Path| sum([path])["usage"]["totalTokens"].as_u64().unwrap();
    let apart: u64 =
        ["claude/2.0.77", "claude/2.1.358"].map(corpus).iter().map(|path| total(path)).sum();
    assert_eq!(total(&corpus("claude")), apart);
}

#[test]
fn opencode_2_killed_before_a_response_begins_leaves_an_unfinished_turn() {
    let cut = |from: &str| {
        format!(
            "DELETE FROM session_message WHERE seq >= (SELECT max(seq) FROM session_message WHERE {from})
             AND session_id = (SELECT session_id FROM session_message WHERE {from} ORDER BY seq DESC)"
        )
    };
    // The first is a fork's only response. The second follows a call of a tool.
    let own = "type = 'assistant' AND session_id IN (SELECT id FROM session_v2 WHERE fork_session_id NOTNULL)";
    let last = "type = 'assistant' AND session_id IN (SELECT parent_id FROM session_v2)";
    for (scenario, from) in [("fork", own), ("sub_agent", last)] {
        let summary = changed_store(&format!("opencode-more/2.2.5/{scenario}"), &cut(from));
        assert_eq!(codes(&summary), ["unfinished-turn"], "{scenario}");
    }
}

#[test]
fn a_response_with_no_time_counts_once_in_an_export() {
    let tokens =
        json!({"input": 90, "output": 10, "reasoning": 0, "cache": {"read": 0, "write": 0}});
    let session = json!({"input": 190, "output": 10, "reasoning": 0, "cache": tokens["cache"]});
    let document = json!({
        "info": {"id": "ses_a", "projectID": "p", "tokens": session, "time": {"updated": 1_798_312_973_359_u64}},
        "messages": [
            {"id": "msg_a", "type": "assistant", "finish": "stop", "tokens": tokens},
            {"id": "msg_b", "type": "idle", "outcome": "succeeded", "time": {"created": 1_798_312_973_375_u64}},
        ],
    });
    let folder = tempdir().unwrap();
    let source = write(folder.path(), "a.json", document.to_string());
    let export = run(&["export", "--format=opencode-export"], [source]).stdout;
    assert_eq!(sum([write(folder.path(), "a.jsonl", export)])["usage"]["totalTokens"], 200);
}
