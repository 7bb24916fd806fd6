//! Each attempt at one session is charged what it spent, also where its output has no times.

use std::fs;

use serde_json::{Value, json};

use crate::common::{self, codes, corpus, json, run, sum};
use crate::ledger_support::Scratch;

#[test]
fn the_logs_of_a_run_leave_its_json_output_charged_to_its_task() {
    for (scenario, output, logs) in [
        ("gemini/0.72.0/json_router", "run-1.json", "tmp"),
        ("claude/2.1.358/partial_messages", "stream-1.jsonl", "projects"),
    ] {
        let (scratch, scenario) = (Scratch::new(), corpus(scenario));
        let printed = fs::read_to_string(scenario.join(output)).unwrap();
        // Claude Code's json output is the last line of its stream, without what only that has.
        let printed = match serde_json::from_str::<Value>(printed.lines().last().unwrap()) {
            Ok(result) => {
                let keys = ["type", "subtype", "session_id", "uuid", "usage", "modelUsage"];
                Value::from_iter(keys.map(|key| (key, result[key].clone()))).to_string()
            }
            Err(_) => printed,
        };
        scratch.write("out.json", printed);
        scratch.import(["out.json", "--task=a"]);
        let alone = scratch.total(&["--task=a"]);
        scratch.import([scenario.join(logs)]);
        assert_eq!(scratch.total(&["--task=a"]), alone, "{scenario:?}");
    }
}

#[test]
fn each_resume_of_claude_code_2_0_is_charged_its_own_result() {
    let (scratch, mut alone) = (Scratch::new(), Vec::new());
    for nth in 1..=4 {
        let stream = corpus(&format!("claude/2.0.77/fork/stream-{nth}.jsonl"));
        alone.push(sum([&stream])["usage"]["totalTokens"].clone());
        scratch.import([stream.to_str().unwrap(), &format!("--attempt={nth}")]);
    }
    let charged = (1..=4).map(|nth| json!(scratch.total(&[&format!("--attempt={nth}")])));
    assert_eq!(charged.collect::<Vec<_>>(), alone);
}

#[test]
fn a_stream_without_its_result_is_not_made_whole_by_a_chat() {
    let (scratch, scenario) = (Scratch::new(), corpus("gemini/0.72.0/compression"));
    let printed = fs::read_to_string(scenario.join("run-1.jsonl")).unwrap();
    let cut = scratch.write("cut.jsonl", printed.trim_end().rsplit_once('\n').unwrap().0);
    assert!(codes(&sum([&cut, &scenario.join("tmp")])).contains(&"unfinished-turn"));
    assert_eq!(sum([&cut, &scenario])["usage"], sum([&scenario])["usage"]);
}

#[test]
fn the_stream_of_another_session_hides_no_limit_of_a_transcript() {
    let says_so = |stream: &str| {
        let paths = ["claude/2.0.77/blocks/projects", stream].map(corpus);
        sum(paths)["limits"].to_string().contains("side requests")
    };
    assert!(says_so("claude/2.0.77/retry_529/stream-1.jsonl"));
    assert!(!says_so("claude/2.0.77/blocks/stream-1.jsonl"));
}

#[test]
fn an_export_from_before_the_first_reply_adds_no_gap_to_a_later_one() {
    let scratch = Scratch::new();
    let transcript = common::files(&corpus("claude/2.1.358/advisor/projects")).remove(0);
    let whole = fs::read_to_string(transcript).unwrap();
    let early = whole.split_inclusive('\n').take_while(|it| !it.contains(r#""type":"assistant""#));
    let exports = [("early", early.collect()), ("late", whole.clone())].map(|(name, text)| {
        let text: String = text;
        scratch.write(name, run(&["export"], [scratch.write("session.jsonl", text)]).stdout)
    });
    assert_eq!(json(&run(&["sum", "--json"], exports))["issues"], json!([]));
}
