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
    let xml = Suite::of(&before, &after).text("--junit - --max-task-increase off");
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

#[test]
fn a_junit_failure_has_a_body() {
    let xml = mixed().text(&format!("{BUDGET} --junit -"));
    let bodies = xml.split("<failure ").skip(1).map(|rest| rest.split_once("\">").unwrap().1);
    let bodies: Vec<_> = bodies.map(|rest| rest.split_once("</failure>").unwrap().0).collect();
    assert!(bodies.len() == 2 && bodies[1].contains("an attempt used 1,234,567"), "{xml}");
}

#[test]
fn the_report_fits_a_narrow_terminal_and_keeps_each_number_whole() {
    let suite = mixed();
    for width in [80, 60, 40] {
        let mut command = crate::common::truetally();
        command.current_dir(suite.path("")).env("COLUMNS", width.to_string());
        let output = command.args(["gate", "--baseline=base", "--candidate=new"]).output().unwrap();
        let text = String::from_utf8(output.stdout).unwrap();
        assert!(text.lines().all(|line| line.chars().count() <= width), "{text}");
        assert!(
            text.lines().any(|line| line.starts_with("t1 ") && line.contains("+23.8%")),
            "{text}"
        );
        assert_eq!(text.contains("Baseline"), width == 80, "{text}");
    }
}

#[test]
fn an_output_never_replaces_an_input_or_another_output() {
    let suite = Suite::of(&[&[1000]], &[&[1000]]);
    suite.run("--candidate base --save b.json");
    suite.put("limits.toml", "[tasks]");
    let inputs = || ["b.json", "limits.toml", "new/t0/0.jsonl"].map(|file| suite.get(file));
    let before = inputs();
    for (flags, cause) in [
        ("--markdown b.json", "the same file"),
        ("--junit new/../b.json", "the same file"),
        ("--save limits.toml", "the same file"),
        ("--save new/t0/0.jsonl", "the same file"),
        ("--markdown out --junit ./out", "the same file"),
        ("--save out --junit out", "the same file"),
        ("--save out --junit no/such/folder", "cannot write no/such/folder"),
    ] {
        let output =
            suite.run(&format!("--baseline b.json --candidate new --limits limits.toml {flags}"));
        assert!(String::from_utf8_lossy(&output.stderr).contains(cause), "{flags}: {output:?}");
        assert_eq!(output.status.code(), Some(2), "{flags}");
        assert!(inputs() == before && !suite.path("out").exists(), "{flags}");
    }
    assert_eq!(suite.json("--baseline b.json --candidate new --save b.json")["state"], "passed");
}

#[cfg(unix)]
#[test]
fn a_write_that_fails_halfway_leaves_the_old_file() {
    let suite = Suite::of(&[], &[&[1000_u64][..]; 60]);
    for flag in ["--save", "--markdown", "--junit"] {
        suite.put("out", "old");
        let script =
            format!("trap '' XFSZ; ulimit -f 1; exec \"$0\" gate --candidate new {flag} out");
        let mut bash = assert_cmd::Command::new("bash");
        bash.current_dir(suite.path("")).args(["-c", &script, env!("CARGO_BIN_EXE_truetally")]);
        bash.assert().code(2);
        assert_eq!(suite.get("out"), "old", "{flag}");
    }
}
