//! The table, JSON, Markdown and JUnit XML.

use insta::assert_snapshot;

use super::suite::{Suite, cut_after, whole};

const BUDGET: &str = "--max-tokens 100000";

/// A task in every state.
fn mixed() -> Suite {
    let suite = Suite::of(
        &[&[1_000], &[20_000, 22_000], &[5_000], &[800], &[900], &[700]],
        &[&[990], &[26_000], &[5_100]],
    );
    suite.put("new/t3.jsonl", &cut_after(100)).put("new/t4.jsonl", &cut_after(2_000));
    suite.put("new/added.jsonl", &whole(3_000)).put("new/huge.jsonl", &whole(1_234_567));
    suite.put("new/scores.jsonl", "{\"score\":1}\n");
    suite
}

#[test]
fn every_output_shows_every_state_worst_first() {
    let suite = mixed();
    assert_snapshot!("table", suite.text(BUDGET));
    assert_snapshot!("markdown", suite.text(&format!("{BUDGET} --markdown -")));
    assert_snapshot!("junit", suite.text(&format!("{BUDGET} --junit -")));
    assert_snapshot!("json", format!("{:#}", suite.report(BUDGET)));
}

#[test]
fn one_run_writes_all_outputs() {
    let suite = mixed();
    assert_eq!(suite.text("--markdown gate.md --junit gate.xml"), suite.text(""));
    assert_eq!(suite.get("gate.md"), suite.text("--markdown -"));
    assert_eq!(suite.get("gate.xml"), suite.text("--junit -"));
}

#[test]
fn a_comparison_of_totals_says_so() {
    assert_snapshot!("totals", Suite::of(&[&[1_000]], &[&[1_050]]).text(""));
}

#[test]
fn a_pass_warns_of_a_large_task_that_grew_and_keeps_junit_green() {
    let (mut before, mut after): ([&[u64]; 30], [&[u64]; 30]) = ([&[100]; 30], [&[100]; 30]);
    (before[0], after[0]) = (&[1_000_000], &[1_500_000]);
    let xml = Suite::of(&before, &after).text("--junit -");
    assert!(xml.contains(r#"tests="31" failures="0" errors="0""#), "{xml}");
    assert!(xml.contains("(+49.9%), which is more than the limit"), "{xml}");
}

#[cfg(unix)]
#[test]
fn task_names_stay_text() {
    let suite = Suite::of(&[], &[]);
    let names =
        ["\x1b[31mred\nline\u{202e}", "<b a=\"1\">&]]>", "a|b `c` @d [e](f)", "日本語\u{ffff}"];
    for name in names {
        suite.put(&format!("base/{name}.jsonl"), &whole(100));
        suite.put(&format!("new/{name}.jsonl"), &cut_after(10));
    }
    suite.put("new/<i>\x07.jsonl", "noise\n");
    let outputs = ["", "--markdown -", "--junit -"].map(|flags| suite.text(flags));
    assert_snapshot!("names", outputs.join("\n"));
    let report = suite.report("");
    assert_eq!(super::suite::states(&report), names.map(|name| (name, "blocked")));
}

#[cfg(unix)]
#[test]
fn the_walk_through_prints_what_the_docs_show() {
    let blocks = |fence| -> String {
        let blocks = include_str!("../../../docs/gate.md").split("```");
        blocks.filter_map(|block| block.strip_prefix(fence)).collect()
    };
    let suite = Suite::of(&[], &[]);
    std::os::unix::fs::symlink(crate::common::corpus(""), suite.path("corpus")).unwrap();
    let script = format!("truetally() {{ \"$0\" \"$@\"; }}\n{}", blocks("sh\n"));
    let mut bash = assert_cmd::Command::new("bash");
    bash.current_dir(suite.path("")).env_remove("CLICOLOR_FORCE");
    bash.args(["-ec", &script, env!("CARGO_BIN_EXE_truetally")]);
    bash.assert().success().stdout(blocks("text\n"));
}
