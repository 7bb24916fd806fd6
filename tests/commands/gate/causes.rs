//! Each test plants one cause of a change, and the report must name that one.

use serde_json::{Value, json};

use super::suite::Suite;
use crate::common::corpus;

pub const PRICES: &str = r#"{
    "small": {"input_cost_per_token": 1e-6, "cache_read_input_token_cost": 1e-7, "output_cost_per_token": 1e-5,
              "input_cost_per_token_above_200k_tokens": 2e-6},
    "large": {"input_cost_per_token": 1e-5, "cache_read_input_token_cost": 5e-6, "output_cost_per_token": 1e-4},
    "gpt-5.5": {"input_cost_per_token": 5e-6, "cache_read_input_token_cost": 5e-7, "output_cost_per_token": 3e-5,
                "cache_creation_input_token_cost": 6e-6, "output_cost_per_reasoning_token": 4e-5}
}"#;

#[derive(Clone, Copy)]
struct Run {
    requests: u64,
    input: u64,
    cached: u64,
    output: u64,
    model: &'static str,
    sub_agent_requests: u64,
}

const USUAL: Run = Run {
    requests: 4,
    input: 10_000,
    cached: 8_000,
    output: 500,
    model: "small",
    sub_agent_requests: 0,
};

impl Run {
    fn records(self) -> String {
        let request = |number: u64| {
            let is_child = number >= self.requests;
            let record = json!({
                "schemaVersion": 1, "eventId": format!("e{number}"), "attemptId": "a", "type": "usage",
                "counterId": "c", "counterEpoch": "0", "basis": "delta", "model": self.model,
                "threadId": if is_child { "child" } else { "main" },
                "usage": {"inputTokens": self.input, "cachedInputTokens": self.cached, "outputTokens": self.output},
                "source": {"exportedFrom": "codex", "format": "codex-rollout", "id": format!("r{number}"),
                           "parent": is_child.then_some("main")},
            });
            format!("{record}\n")
        };
        (0..self.requests + self.sub_agent_requests).map(request).collect()
    }
}

/// A suite of one task, whose baseline is a saved file.
fn changed_to(run: Run) -> Suite {
    let suite = Suite::of(&[], &[]);
    suite.put("old/task.jsonl", &USUAL.records()).put("new/task.jsonl", &run.records());
    std::fs::remove_dir(suite.path("base")).unwrap();
    suite.put("prices.json", PRICES).run("--candidate old --save base");
    suite
}

fn causes(holder: &Value) -> Vec<(&str, f64)> {
    let causes = holder["causes"].as_object().unwrap().iter();
    causes.map(|(cause, amount)| (cause.as_str(), amount.as_f64().unwrap())).collect()
}

#[test]
fn a_planted_cause_explains_the_whole_change() {
    #[rustfmt::skip]
    let cases = [
        (Run { requests: 6, ..USUAL }, "total", "requests", 21_000.0, "+21,000 from more requests"),
        (Run { requests: 6, ..USUAL }, "requests", "requests", 2.0, "+2 from more requests"),
        (Run { input: 20_000, cached: 16_000, ..USUAL }, "total", "context", 40_000.0, "+40,000 from larger contexts"),
        (Run { output: 2_500, ..USUAL }, "total", "output", 8_000.0, "+8,000 from more output"),
        (Run { sub_agent_requests: 2, ..USUAL }, "total", "subAgents", 21_000.0, "A sub-agent is new in task."),
        (Run { cached: 0, ..USUAL }, "uncached", "cache", 32_000.0, "+32,000 from fewer cache hits"),
        (Run { cached: 0, ..USUAL }, "cost", "cache", 0.0288, "+$0.0288 from fewer cache hits"),
        (Run { model: "large", ..USUAL }, "cost", "price", 0.4088, "+$0.41 from dearer tokens"),
    ];
    for (run, metric, cause, amount, words) in cases {
        let (suite, flags) = (changed_to(run), format!("--metric {metric} --prices prices.json"));
        let report = suite.report(&flags);
        for found in [causes(&report), causes(&report["tasks"][0])] {
            assert!(
                matches!(found[..], [(name, size)] if name == cause && (size - amount).abs() < 1e-9),
                "{words}: {found:?}"
            );
        }
        assert!(suite.text(&flags).contains(words), "{}", suite.text(&flags));
    }
}

#[test]
fn what_passes_in_tokens_is_still_mentioned() {
    let says = |suite: &Suite, words| {
        let text = suite.text("");
        assert!(text.contains("Token gate passed") && text.contains(words), "{text}");
    };
    says(
        &changed_to(Run { model: "large", ..USUAL }),
        "The model changed from small to large in task.",
    );
    says(&changed_to(Run { cached: 0, ..USUAL }), "The cache hit rate went from 80% to 0%.");
    says(&changed_to(Run { requests: 1, ..USUAL }), "Fell by half or more: task (-75.0%).");
    let suite = changed_to(USUAL);
    says(
        suite.put("new/huge.jsonl", &Run { requests: 16, ..USUAL }.records()),
        "huge. That adds 168,000, 4.0 times",
    );
}

#[test]
fn the_suite_must_pass_in_every_metric() {
    let suite = changed_to(Run { model: "large", ..USUAL });
    let report = suite.report("--metric total,cost --metric total --prices prices.json");
    let others = report["otherMetrics"].as_array().unwrap();
    assert_eq!(
        [&report["state"], &report["metric"], &report["metricState"]],
        ["failed", "total", "passed"]
    );
    assert!(
        others.len() == 1 && others[0]["metric"] == "cost" && others[0]["metricState"] == "failed"
    );
    assert_eq!(
        suite.json("--candidate new --metric cost --prices prices.json --max-tokens 41999")["state"],
        "failed"
    );
}

#[test]
fn an_unpriced_model_is_not_free() {
    let text = changed_to(Run { model: "new", ..USUAL }).text("--metric cost --prices prices.json");
    assert!(
        text.contains("Token gate blocked") && text.contains("Add new to the file of --prices."),
        "{text}"
    );
}

#[test]
fn a_saved_cost_is_what_sum_estimates_long_contexts_included() {
    let suite = changed_to(Run { input: 250_000, ..USUAL });
    suite.copy(&corpus("codex/0.177.3/subagent"), "new/recorded");
    suite.run("--candidate new --save saved.json");
    let report = suite.json("--candidate saved.json --metric cost --prices prices.json");
    for (task, entry) in
        report["tasks"].as_array().unwrap().iter().zip(["new/recorded", "new/task.jsonl"])
    {
        let sum = crate::common::run(
            &["sum", "--json", "--prices"],
            ["prices.json", entry].map(|path| suite.path(path)),
        );
        let estimate = crate::common::json(&sum)["listPriceEstimate"]["usd"].as_f64().unwrap();
        assert!((task["candidate"]["mean"].as_f64().unwrap() - estimate).abs() < 1e-12, "{entry}");
    }
}

#[test]
fn the_causes_of_recorded_runs_add_up_with_nothing_unexplained() {
    let suite = Suite::of(&[], &[]);
    suite.put("prices.json", PRICES);
    for (scenario, attempt) in [
        ("0.120.0/review", "base/a/1"),
        ("0.177.3/subagent", "new/a/1"),
        ("0.177.3/resume", "new/a/2"),
        ("0.177.3/resume", "base/b/1"),
        ("0.120.0/subagent_forked", "new/b/1"),
    ] {
        suite.copy(&corpus(&format!("codex/{scenario}")), attempt);
    }
    for metric in ["total", "input", "uncached", "output", "requests", "cost"] {
        let report = suite.report(&format!("--metric {metric} --prices prices.json"));
        let [before, after] = ["baselineTotal", "candidateTotal"]
            .map(|key| report["comparison"][key].as_f64().unwrap());
        let sum: f64 = causes(&report).iter().map(|(_, amount)| amount).sum();
        assert!(
            (sum - (after - before)).abs() < 1e-6 && report["causes"]["unexplained"].is_null(),
            "{metric}: {report}"
        );
    }
    assert!(
        suite.text("").contains("The runtime changed from codex 0.120.0 to codex 0.177.3 in a.")
    );
}
