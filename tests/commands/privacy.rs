//! No content leaves a capture: marker text in every free-text field shows up in no output.

use std::fs;
use std::path::Path;

use proptest::prelude::*;
use serde_json::Value;

use crate::common;

/// Between them they have every format and every kind of event in the corpus.
const SCENARIOS: [&str; 10] = [
    "codex/0.177.3/app_review",
    "codex/0.177.3/app_sample",
    "codex/0.177.3/auto_review",
    "codex/0.177.3/context_exceeded",
    "codex/0.177.3/subagent_v2_forked",
    "codex/0.120.0/subagent_forked",
    "codex/0.55.0/sigint",
    "opencode/1.19.5/attach",
    "opencode/1.2.27/context_overflow",
    "opencode/1.2.27/stderr_noise",
];

/// Ids, the names of types, models, providers and tiers, and times are what the product is allowed to report.
fn is_free_text(key: &str) -> bool {
    let key = key.to_ascii_lowercase();
    !(key.ends_with("id")
        || key.ends_with("ids")
        || matches!(&*key, "type" | "method" | "model" | "counterepoch" | "timestamp" | "time")
        || matches!(&*key.replace('_', ""), "provider" | "modelprovider" | "servicetier" | "speed"))
}

/// Words that steer the counting are marked too in some runs, and then only as a suffix.
fn plant(value: &mut Value, key: &str, marker: &str, everywhere: bool) {
    let steers =
        matches!(key, "status" | "role" | "reason" | "finish" | "tool" | "name" | "basis" | "kind");
    match value {
        Value::String(text) if is_free_text(key) && (everywhere || !steers) => {
            text.push_str(marker)
        }
        Value::Array(items) => {
            items.iter_mut().for_each(|item| plant(item, key, marker, everywhere))
        }
        Value::Object(members) => {
            members.iter_mut().for_each(|(key, value)| plant(value, key, marker, everywhere));
            members.insert(marker.to_owned(), marker.into());
        }
        _ => {}
    }
}

fn marked_line(line: &str, marker: &str, everywhere: bool) -> String {
    let Ok(mut event) = line.trim_start_matches("data: ").parse() else {
        return format!("{line}{marker}");
    };
    plant(&mut event, "", marker, everywhere);
    event.to_string()
}

fn mark_store(path: &Path, marker: &str, everywhere: bool) {
    let store = rusqlite::Connection::open(path).unwrap();
    for table in ["message", "part", "event"]
        .into_iter()
        .filter(|table| store.table_exists(None, *table).unwrap())
    {
        let mut rows = store.prepare(&format!("SELECT id, data FROM {table}")).unwrap();
        let rows = rows.query_map([], |row| Ok((row.get(0)?, row.get(1)?))).unwrap();
        for (id, data) in rows.collect::<Result<Vec<(String, String)>, _>>().unwrap() {
            let update = format!("UPDATE {table} SET data = ? WHERE id = ?");
            store.execute(&update, (marked_line(&data, marker, everywhere), id)).unwrap();
        }
    }
    store.execute("UPDATE session SET title = ?1, slug = ?1, directory = ?1", [marker]).unwrap();
}

/// Marked copies of the scenarios, each with a torn line and a long one, and of an export.
fn write_marked(folder: &Path, marker: &str, everywhere: bool) {
    let export = common::run(&["export"], [common::corpus("codex/0.177.3/fork")]).stdout;
    let mut texts =
        vec![String::from_utf8(export).unwrap().replace(r#""source":{"#, r#""note":"","was":{"#)];
    for (nth, scenario) in SCENARIOS.map(common::corpus).iter().enumerate() {
        texts.extend(
            common::streams(scenario)
                .iter()
                .map(|path| String::from_utf8(common::text(path)).unwrap()),
        );
        if let Ok(store) = fs::read(scenario.join("opencode.db")) {
            let path = folder.join(format!("store{nth}/opencode.db"));
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(&path, store).unwrap();
            mark_store(&path, marker, everywhere);
        }
    }
    for (nth, text) in texts.iter().enumerate() {
        let mut lines: Vec<_> =
            text.lines().map(|line| marked_line(line, marker, everywhere)).collect();
        lines.push(format!("{{\"type\":\"{marker}"));
        if nth % 8 == 0 {
            lines.push(format!("{{\"text\":\"{}\"}}", marker.repeat(30_000)));
        }
        fs::write(folder.join(format!("{nth}.jsonl")), lines.join("\n")).unwrap();
    }
}

const COMMANDS: [&str; 20] = [
    "sum in",
    "sum in --json --skim",
    "sum in --strict",
    "sum in --format codex-exec --keep-going",
    "sum in --by day,model,runtime,thread,run,turn --csv",
    "explain in",
    "explain in --json",
    "explain in --gaps --json",
    "export in --items --no-projects",
    "qualify in --runtime-version 0.177.3",
    "qualify in --runtime-version 1.19.5 --json",
    "scan in --no-projects",
    "follow in --idle-exit 0 --json",
    "run --summary out/summary -- cat in/1.jsonl",
    "ledger import in --json",
    "ledger show --by model,thread,turn",
    "ledger verify",
    "gate --candidate in --baseline in --save out/baseline --markdown out/markdown --junit out/junit",
    "gate --candidate in --baseline out/baseline --json",
    "steps",
];

proptest! {
    #![proptest_config(proptest::test_runner::Config { max_shrink_iters: 0, ..common::seeded(4) })]

    #[test]
    fn no_command_repeats_any_content(marker in "MARK[a-z0-9]{8}", everywhere: bool) {
        let home = tempfile::tempdir().unwrap();
        let [inputs, outputs] = ["in", "out"].map(|name| home.path().join(name));
        fs::create_dir(&outputs).unwrap();
        write_marked(&inputs, &marker, everywhere);
        let events = fs::read_to_string(inputs.join("1.jsonl")).unwrap();
        let occurs = |bytes: &[u8]| memchr::memmem::find(bytes, marker.as_bytes()).is_some();
        for words in COMMANDS {
            let mut command = common::truetally();
            command.current_dir(home.path()).env("HOME", home.path()).args(words.split(' '));
            let output = command.write_stdin(serde_json::json!({"events_json": events}).to_string()).output().unwrap();
            // `run` passes the agent's own output through, which also shows that the marker is there.
            prop_assert_eq!(occurs(&output.stdout), words.starts_with("run"), "{}", words);
            prop_assert!(!occurs(&output.stderr), "{}", words);
            prop_assert!(output.status.code() != Some(2) || words.contains("--strict"), "{}: {:?}", words, output);
        }
        let written = common::files(&outputs);
        prop_assert_eq!(written.len(), 4);
        prop_assert!(written.iter().all(|path| !occurs(&fs::read(path).unwrap())));

        // The ledger keeps each thread's project, and nothing else of the kind.
        let ledger = rusqlite::Connection::open(home.path().join(".local/share/truetally/ledger.db")).unwrap();
        let mut records = ledger.prepare("SELECT facts FROM record").unwrap();
        for facts in records.query_map([], |row| row.get::<_, Vec<u8>>(0)).unwrap() {
let facts = String::from_utf8(zstd::decode_all(&*facts.unwrap()).unwrap()).unwrap();
            let mut pieces = facts.split(r#""project":""#);
            let rest = pieces.next().into_iter().chain(pieces.filter_map(|piece| Some(piece.split_once('"')?.1)));
            prop_assert!(!occurs(rest.collect::<String>().as_bytes()));
        }
    }
}
