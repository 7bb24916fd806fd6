//! `truetally gate`: its verdicts here, and the rest in the modules.

mod causes;
mod defaults;
mod each_task;
mod harbor;
mod inputs;
mod outputs;
mod suite;

use serde_json::json;
use suite::{Suite, cut_after, failed_after, states, stream, whole};

use crate::common;

/// The attempts at each task.
type Side = &'static [&'static [u64]];

#[test]
fn the_interval_decides_the_suite() {
    const SIZES: Side = &[&[1_000], &[50_000], &[9_000_000]];
    #[rustfmt::skip]
    let cases: &[(&str, Side, Side, &str, &str)] = &[
        ("identical", SIZES, SIZES, "passed", "paired-t"),
        ("exactly the limit", SIZES, &[&[1_100], &[55_000], &[9_900_000]], "passed", "paired-t"),
        ("just over it", SIZES, &[&[1_101], &[55_050], &[9_909_000]], "failed", "paired-t"),
        ("a saving", SIZES, &[&[500], &[30_000], &[5_000_000]], "passed", "paired-t"),
        ("noise", SIZES, &[&[800], &[70_000], &[9_500_000]], "blocked", "paired-t"),
        ("one run", &[&[1_000]], &[&[1_100]], "passed", "totals"),
        ("one run, over", &[&[1_000]], &[&[1_101]], "failed", "totals"),
        ("attempts are not added up", &[&[1_000]], &[&[900, 1_000, 1_100]], "passed", "totals"),
        ("the same noisy attempts", &[&[500, 2_000]], &[&[2_000, 500]], "passed", "welch-t"),
        ("other noisy attempts", &[&[500, 2_000]], &[&[510, 1_900]], "blocked", "welch-t"),
        ("steady attempts", &[&[1_000, 1_000]], &[&[1_200, 1_200, 1_200]], "failed", "welch-t"),
        ("tasks that differ", &[&[1_000], &[1_000]], &[&[1_300], &[700]], "blocked", "paired-t"),
        ("and with attempts", &[&[1_000, 1_001], &[1_000, 999]], &[&[1_300, 1_301], &[700, 701]], "passed", "welch-t"),
        ("zero and zero", &[&[0], &[0]], &[&[0], &[0]], "passed", "paired-t"),
        ("a rise from zero", &[&[0]], &[&[5]], "failed", "totals"),
        ("rises from zero", &[&[0], &[0]], &[&[50], &[50]], "failed", "paired-t"),
        ("zero hides nothing", &[&[900], &[900], &[900]], &[&[0], &[1_800], &[1_800]], "blocked", "paired-t"),
    ];
    for &(case, before, after, state, method) in cases {
        let report = Suite::of(before, after).report("--max-task-increase off");
        let found = (&report["state"], &report["comparison"]["method"]);
        assert_eq!(found, (&json!(state), &json!(method)), "{case}: {report}");
    }
}

/// The expected values are SciPy's `ttest_rel` and `ttest_ind(equal_var=False)` on the logarithms.
#[test]
fn the_intervals_are_the_textbook_ones() {
    let paired = Suite::of(&[&[1000], &[2000], &[90000]], &[&[1100], &[2100], &[120000]]);
    assert_eq!(paired.report("")["comparison"]["intervalPercent"], json!([-15.6915, 58.1766]));
    let welch = Suite::of(&[&[1000, 1100, 950]], &[&[1200, 1500, 1250, 1400]]);
    assert_eq!(welch.report("")["comparison"]["intervalPercent"], json!([10.5454, 55.9088]));
}

#[test]
fn a_run_that_stopped_early_is_never_a_saving() {
    let exec_cut = |total| stream(total) + "{\"type\":\"turn.started\"}\n";
    let cases = [
        (whole(1000), cut_after(10), "blocked"),
        (whole(1000), cut_after(1100), "blocked"),
        (whole(1000), cut_after(1101), "failed"),
        (whole(1000), failed_after(10), "blocked"),
        (whole(1000), String::new(), "blocked"),
        // Its reading may include earlier turns, so it is no lower bound.
        (whole(1000), exec_cut(5000), "blocked"),
        (cut_after(1000), whole(10), "blocked"),
        (cut_after(1000), whole(5000), "blocked"),
    ];
    for (before, after, state) in cases {
        let suite = Suite::of(&[&[1000]], &[&[1000]]);
        suite.put("base/x.jsonl", &before).put("new/x.jsonl", &after);
        let report = suite.report("");
        assert_eq!(states(&report), [("x", "blocked"), ("t0", "passed")], "{after}");
        assert_eq!(report["tasks"][0]["changePercent"].is_null(), state == "blocked");
        assert_eq!(report["comparison"]["tasks"], 1);
        assert_eq!(report["state"], "blocked");
        assert_eq!(suite.report("--max-blocked 1")["state"], "passed");
        assert_eq!(suite.report("--each")["state"], state);
    }
}

#[test]
fn one_cut_attempt_leaves_its_whole_task_out() {
    let suite = Suite::of(&[&[1000]], &[&[1000, 1000]]);
    suite.put("new/t0/2.jsonl", &cut_after(10));
    assert_eq!(states(&suite.report("")), [("t0", "blocked")]);
}

#[test]
fn a_gate_that_measured_nothing_never_passes() {
    let suite = Suite::of(&[&[1000]], &[]);
    assert_eq!(states(&suite.report("")), [("t0", "not-run")]);
    suite.put("new/other.jsonl", &cut_after(10));
    assert_eq!(suite.report("--max-blocked 9")["state"], "blocked");
    assert_eq!(suite.json("--candidate new --max-blocked 9")["state"], "blocked");
}

#[test]
fn a_regression_fails_even_with_tasks_left_out() {
    let report = Suite::of(&[&[100], &[100], &[100]], &[&[200], &[200]]).report("");
    assert_eq!((&report["state"], &report["leftOut"]), (&json!("failed"), &json!(1)));
}

#[test]
fn a_new_task_is_held_to_max_tokens_alone() {
    let suite = Suite::of(&[&[1000]], &[&[1000], &[90_000]]);
    let report = suite.report("--each --max-tokens 90000");
    assert_eq!(report["state"], "passed");
    assert_eq!([&report["tasks"][0]["new"], &report["tasks"][1]["new"]], [false, true]);
    let report = suite.report("--max-tokens 89999");
    assert_eq!(report["state"], "failed");
    assert_eq!(states(&report), [("t1", "failed"), ("t0", "passed")]);
}

#[test]
fn max_tokens_binds_every_attempt_and_needs_no_baseline() {
    let suite = Suite::of(&[], &[&[100, 100, 1000]]);
    assert_eq!(suite.json("--candidate new --max-tokens 1000")["state"], "passed");
    assert_eq!(suite.json("--candidate new --max-tokens 999")["state"], "failed");
    suite.put("new/cut.jsonl", &cut_after(2000));
    assert_eq!(suite.json("--candidate new --max-tokens 2000")["state"], "blocked");
    assert_eq!(suite.json("--candidate new --max-tokens 1999")["state"], "failed");
}

#[test]
fn a_task_reads_failed_only_if_it_fails_the_suite() {
    let mut after: [&[u64]; 12] = [&[1000]; 12];
    after[3] = &[1300];
    let suite = Suite::of(&[&[1000_u64][..]; 12], &after);
    let cases = [
        ("", "", "passed", "passed"),
        ("--each", "", "failed", "failed"),
        ("--each --max-increase 30%", "", "passed", "passed"),
        ("", "t3.max-increase = '20%'", "failed", "failed"),
        ("--each", "t3.max-increase = '30%'", "passed", "passed"),
        ("", "t3.max-tokens = 1299", "failed", "failed"),
        ("--max-tokens 1000", "t3.max-tokens = 1300", "passed", "passed"),
        ("", "t4.max-increase = '0%'", "passed", "passed"),
        ("", "misspelt.max-tokens = 5", "blocked", "passed"),
    ];
    for (flags, limits, state, task) in cases {
        suite.put("limits.toml", &format!("[tasks]\n{limits}"));
        let report = suite.report(&format!("{flags} --max-task-increase off --limits limits.toml"));
        assert_eq!(report["state"], state, "{flags} {limits}");
        assert!(states(&report).contains(&("t3", task)), "{flags} {limits}");
    }
}

#[test]
fn each_metric_is_what_sum_reports() {
    let suite = Suite::of(&[], &[]);
    let scenario = common::corpus("codex/0.177.3/subagent");
    suite.copy(&scenario, "new/task/1");
    let summary = common::sum([scenario]);
    let usage = |field: &str| summary["usage"][field].as_u64().unwrap();
    for (metric, value) in [
        ("total", usage("totalTokens")),
        ("input", usage("inputTokens")),
        ("uncached", usage("totalTokens") - usage("cachedInputTokens")),
        ("output", usage("outputTokens")),
        ("requests", summary["requests"].as_u64().unwrap()),
    ] {
        let report = suite.json(&format!("--candidate new --metric {metric} --max-tokens {value}"));
        assert_eq!(report["tasks"][0]["candidate"]["attempts"], json!([value]), "{metric}");
        assert_eq!(report["state"], "passed");
    }
}

#[test]
fn an_unknown_metric_is_not_zero() {
    let suite = Suite::of(&[&[1000]], &[]);
    suite.put("new/t0.jsonl", &stream(1000));
    let report = suite.report("--metric requests");
    assert_eq!(states(&report), [("t0", "blocked")]);
    let candidate = &report["tasks"][0]["candidate"];
    assert_eq!(candidate["mean"], json!(null));
    assert_eq!(candidate["missing"], json!(["unknown-metric"]));
}
