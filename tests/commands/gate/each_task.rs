//! The test of each task against its noise, and partial attempts.

use serde_json::json;

use super::suite::{Suite, cut_after, states, whole};

const TESTED: &str = "--max-task-increase 10%";

/// Twenty steady tasks, of which the first has these attempts in the candidate.
fn first_task(attempts: &[u64]) -> Suite {
    let before = [&[950, 1000, 1050][..]; 20];
    let mut after = [&[960, 1000, 1040][..]; 20];
    after[0] = attempts;
    Suite::of(&before, &after)
}

#[test]
fn a_rise_beyond_noise_fails_by_default_and_is_named_if_the_test_is_off() {
    let suite = first_task(&[1450, 1500, 1550]);
    let report = suite.report("");
    assert_eq!(
        (&report["state"], &report["tasks"][0]["rise"]),
        (&json!("failed"), &json!("beyond-noise"))
    );
    assert_eq!(suite.report("--max-task-increase 50%")["state"], "passed");

    let text = suite.text("--max-task-increase off");
    let verdict = text.split_once("Token gate passed\n").unwrap().1;
    assert!(
        verdict
            .starts_with("  Warning: over the limit and beyond what noise explains: t0 (+50.0%)."),
        "{text}"
    );
}

#[test]
fn a_rise_within_noise_passes_and_says_how_many_attempts_would_settle_it() {
    let suite = first_task(&[700, 1200, 1700]);
    let report = suite.report(TESTED);
    assert_eq!((&report["state"], states(&report)[0]), (&json!("passed"), ("t0", "passed")));
    let needed = report["tasks"][0]["attemptsNeeded"].as_u64().unwrap();
    assert!(needed > 3 && suite.text(TESTED).contains(&format!("About {needed} attempts")));

    assert_eq!(suite.report(&format!("{TESTED} --each"))["state"], "failed");
    let advice = suite.text("");
    assert!(advice.contains("t0: rose by more than 10%, which noise may explain."), "{advice}");
}

#[test]
fn a_task_can_have_a_test_of_its_own() {
    let suite = first_task(&[1450, 1500, 1550]);
    for (flags, own, state) in [
        ("", "max-task-increase = '10%'", "failed"),
        (TESTED, "max-task-increase = '60%'", "passed"),
        (TESTED, "max-increase = '60%'", "passed"),
    ] {
        suite.put("limits.toml", &format!("[tasks.t0]\n{own}"));
        assert_eq!(suite.report(&format!("{flags} --limits limits.toml"))["state"], state, "{own}");
    }
}

#[test]
fn with_single_attempts_the_other_tasks_show_the_noise() {
    let suite =
        Suite::of(&[&[1000_u64][..]; 6], &[&[3250], &[950], &[1050], &[1000], &[1080], &[930]]);
    assert_eq!(suite.report(TESTED)["state"], "failed");
    let alone = Suite::of(&[&[1000]], &[&[1200]]);
    assert_eq!(alone.report(&format!("{TESTED} --max-increase 50%"))["state"], "blocked");
}

#[test]
fn a_suite_that_cannot_tell_says_how_many_attempts_would() {
    let suite = Suite::of(&[&[800, 1000, 1200]], &[&[810, 990, 1190]]);
    let needed = suite.report("")["attemptsNeeded"].as_u64().unwrap() as usize;
    let repeated = |attempts: [u64; 3]| attempts.repeat(needed.div_ceil(3));
    let larger = Suite::of(&[&repeated([800, 1000, 1200])], &[&repeated([810, 990, 1190])]);
    assert_eq!(larger.report("")["state"], "passed");
}

#[test]
fn a_partial_attempt_is_named_and_can_be_set_aside() {
    let suite = Suite::of(&[&[1000, 1000, 1000]], &[&[1000, 1000]]);
    suite.put("new/t0/crashed.jsonl", &cut_after(10));
    let text = suite.text("");
    assert!(text.contains("Attempt new/t0/crashed.jsonl: unfinished-turn."), "{text}");
    assert!(text.contains("pass --min-attempts 2"), "{text}");

    let report = suite.report("--min-attempts 2");
    assert_eq!(
        (&report["state"], &report["tasks"][0]["changePercent"]),
        (&json!("passed"), &json!(0.0))
    );
    assert!(
        suite
            .text("--min-attempts 2")
            .contains("crashed.jsonl: unfinished-turn. It was set aside.")
    );
    assert_eq!(suite.report("--min-attempts 3")["state"], "blocked");
}

#[test]
fn to_set_attempts_aside_hides_no_rise_and_lifts_no_budget() {
    let suite = Suite::of(&[&[1000, 1000]], &[&[1000, 1000]]);
    suite.put("new/t0/timed-out.jsonl", &cut_after(4000));
    assert_eq!(suite.report("--min-attempts 2")["tasks"][0]["changePercent"], 100.0);
    assert_eq!(suite.report("--min-attempts 2 --max-tokens 3999")["state"], "failed");
}

#[test]
fn a_task_that_did_not_run_gets_a_step_that_works() {
    let suite = Suite::of(&[&[1000]], &[&[1000]]);
    suite.put("base/gone.jsonl", &whole(5)).put("limits.toml", "[tasks.typo]\nmax-tokens = 5");
    let text = suite.text("--limits limits.toml");
    assert!(
        text.contains("save a baseline without it") && text.contains("correct its name"),
        "{text}"
    );
    assert!(!text.contains("truetally sum"), "{text}");
}
