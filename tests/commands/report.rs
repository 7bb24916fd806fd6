//! Groups, tables, CSV and prices.

use std::ffi::OsStr;
use std::fs;

use serde_json::{Value, json};

use crate::common::{corpus, json, run, truetally};

const KEYS: [&str; 14] = [
    "day", "week", "month", "model", "runtime", "project", "thread", "run", "turn", "task",
    "attempt", "hour", "provider", "session",
];

/// One normalized request of 1,000 input and 100 output tokens, with `more` fields.
fn request(id: &str, more: Value) -> String {
    let mut record = json!({
        "schemaVersion": 1, "eventId": id, "attemptId": "1", "type": "usage", "basis": "delta",
        "counterId": "c", "counterEpoch": "0", "usage": {"inputTokens": 1000, "outputTokens": 100},
    });
    record.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    format!("{record}\n")
}

fn piped(words: &[&str], input: &str) -> std::process::Output {
    truetally().arg("sum").args(words).env_remove("COLUMNS").write_stdin(input).output().unwrap()
}

fn text(output: std::process::Output) -> String {
    String::from_utf8(output.stdout).unwrap()
}

/// Each group's key and total.
fn totals(report: &Value) -> Value {
    let groups = report["groups"].as_array().unwrap().iter();
    groups.map(|group| json!([group["key"], group["usage"]["totalTokens"]])).collect()
}

fn price_file(prices: &Value) -> tempfile::NamedTempFile {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(file.path(), prices.to_string()).unwrap();
    file
}

#[test]
fn groups_add_up_to_the_total_under_every_key() {
    for by in KEYS.into_iter().chain([&*KEYS.join(",")]) {
        let report = json(&run(&["sum", "--json", "--by", by], [corpus("")]));
        let groups = report["groups"].as_array().unwrap();
        for field in ["totalTokens", "inputTokens", "outputTokens", "cachedInputTokens"] {
            let sum: u64 = groups.iter().filter_map(|group| group["usage"][field].as_u64()).sum();
            assert_eq!(report["usage"][field], sum, "{field} by {by}");
        }
        assert!(groups.iter().any(|group| group["usage"]["coverage"] == "partial"), "by {by}");
    }
}

#[test]
fn keys_may_be_listed_or_repeated() {
    let by =
        |words: &[&str]| json(&run(&[&["sum", "--json"], words].concat(), [corpus("opencode")]));
    assert_eq!(by(&["--by", "day,model"]), by(&["--by", "day", "--by", "model,day"]));
}

#[test]
fn calendar_keys_follow_the_time_zone_and_unknown_comes_last() {
    let input = request("a", json!({})) + &request("b", json!({"time": "2027-01-31T23:30:00Z"}));
    for (zone, day, week, month) in [
        ("UTC", "2027-01-31", "2027-W04", "2027-01"),
        ("+05:30", "2027-02-01", "2027-W05", "2027-02"),
        ("-08:00", "2027-01-31", "2027-W04", "2027-01"),
    ] {
        let report =
            json(&piped(&["--json", "--by", "day,week,month", "--timezone", zone], &input));
        let known = json!({"day": day, "week": week, "month": month});
        let unknown = json!({"day": null, "week": null, "month": null});
        assert_eq!(totals(&report), json!([[known, 1100], [unknown, 1100]]), "{zone}");
    }
}

#[test]
fn a_run_is_a_thread_with_its_sub_agents() {
    let by = |key| json(&run(&["sum", "--json", "--by", key], [corpus("codex/0.177.3/subagent")]));
    let (threads, runs) = (by("thread"), by("run"));
    assert_eq!(threads["groups"].as_array().unwrap().len(), 2);
    let parent = &threads["groups"][0]["key"]["thread"];
    assert_eq!(totals(&runs), json!([[{"run": parent}, runs["usage"]["totalTokens"]]]));
}

#[test]
fn equal_turn_ids_in_different_threads_are_different_turns() {
    let paths =
        ["resume", "identical_usage"].map(|name| corpus(&format!("codex/0.55.0/{name}/sessions")));
    let report = json(&run(&["sum", "--json", "--by", "turn"], paths));
    assert_eq!(report["groups"].as_array().unwrap().len(), 7);
}

#[test]
fn a_gap_makes_only_its_own_group_partial() {
    let paths =
        ["resume", "sigkill_in_tool"].map(|name| corpus(&format!("codex/0.177.3/{name}/sessions")));
    let report = json(&run(&["sum", "--json", "--by", "thread,model"], paths));
    let groups = report["groups"].as_array().unwrap().iter();
    let seen: Value =
        groups.map(|group| json!([group["key"]["model"], group["usage"]["coverage"]])).collect();
    assert_eq!(seen, json!([["gpt-5.5", "reported"], ["gpt-5.5", "partial"]]));
}

#[test]
fn a_project_is_printed_only_when_asked_for() {
    for style in [&[][..], &["--json"], &["--csv"]] {
        let by = |keys| text(run(&[&["sum", "--by", keys], style].concat(), [corpus("")]));
        assert!(by("project").contains("/tmp/demo/project"));
        assert!(!by("day,model,run,turn").contains("demo/project"));
    }
}

fn three_days() -> String {
    let day = |id, time, model, input: u64| {
        let usage =
            json!({"inputTokens": input, "outputTokens": 5000, "cachedInputTokens": input / 2});
        request(id, json!({"time": time, "model": model, "usage": usage}))
    };
    let gap = json!({"type": "gap", "code": "lost-request", "time": "2026-09-03T09:00:00Z", "model": "small"});
    day("a", "2026-09-01T09:00:00Z", "small", 400_000)
        + &day("b", "2026-09-02T09:00:00Z", "a-model-with-a-rather-long-name-2026", 2_500_000)
        + &day("c", "2026-09-03T09:00:00Z", "small", 20_000)
        + &request("d", gap)
}

#[test]
fn a_table_fits_the_terminal() {
    let prices = price_file(
        &json!({"small": {"input_cost_per_token": 3e-6, "output_cost_per_token": 1e-5}}),
    );
    let table = |width: usize| {
        let mut command = truetally();
        command
            .args(["sum", "--by", "day,model", "--timezone", "UTC", "--prices"])
            .arg(prices.path());
        text(command.env("COLUMNS", width.to_string()).write_stdin(three_days()).output().unwrap())
    };
    insta::assert_snapshot!("wide", table(120));
    insta::assert_snapshot!("narrow", table(60));
    for width in (30..120).step_by(7) {
        for line in table(width).lines().skip(2).take(5) {
            assert!(line.chars().count() <= width, "{width}: {line}");
        }
    }
}

#[test]
fn names_stay_text_in_a_spreadsheet_and_a_terminal() {
    for (model, cell) in [
        ("=1+1", "'=1+1"),
        ("+1", "'+1"),
        ("-1", "'-1"),
        (" @SUM(A1)", "' @SUM(A1)"),
        ("a;=1+1", "a;'=1+1"),
        ("a,\"b\"", "\"a,\"\"b\"\"\""),
        ("\t=1\n\u{1b}[2J", "\\t=1\\n\\u{1b}[2J"),
    ] {
        let input = request("a", json!({"model": model}));
        let csv = text(piped(&["--csv", "--by", "model"], &input));
        assert_eq!(csv.lines().nth(1).unwrap(), format!("{cell},reported,1100,1000,100,,,,1,0"));
        assert!(!text(piped(&["--by", "model"], &input)).contains(['\u{1b}', '\t']));
    }
}

#[test]
fn csv_has_a_row_per_group_or_one_for_the_total() {
    let csv = |words: &[&str]| {
        text(piped(&[&["--csv", "--timezone", "UTC"], words].concat(), &three_days()))
    };
    insta::assert_snapshot!("csv", csv(&["--by", "day"]) + "\n" + &csv(&[]));
}

#[test]
fn every_token_is_priced_once_at_its_own_rate() {
    let prices = price_file(&json!({
        "sample_spec": {"input_cost_per_token": 0.0, "output_cost_per_token": 0.0, "mode": "prose"},
        "plain": {"input_cost_per_token": 1e-3, "output_cost_per_token": 1e-2, "litellm_provider": "acme"},
        "full": {
            "input_cost_per_token": 1e-3, "output_cost_per_token": 1e-2,
            "cache_read_input_token_cost": 1e-4, "cache_creation_input_token_cost": 2e-3,
            "output_cost_per_reasoning_token": 2e-2,
        },
        "long": {
            "input_cost_per_token": 1e-3, "output_cost_per_token": 1e-2,
            "input_cost_per_token_above_1k_tokens": 2e-3, "input_cost_per_token_above_2k_tokens": 9e-3,
        },
        "free": {"input_cost_per_token": 0, "output_cost_per_token": 0},
        "image": {"output_cost_per_image": 0.04},
        "quoted": {"input_cost_per_token": 1, "output_cost_per_token": 1, "cache_read_input_token_cost": "0.1"},
        "quoted-tier": {"input_cost_per_token": 1, "output_cost_per_token": 1, "input_cost_per_token_above_1k_tokens": "2"},
        "negative": {"input_cost_per_token": -1, "output_cost_per_token": 1},
    }));
    let usage = json!({
        "inputTokens": 2000, "cachedInputTokens": 1000, "cacheWriteInputTokens": 500,
        "outputTokens": 100, "reasoningOutputTokens": 40,
    });
    for (model, usd) in [
        ("plain", Some(3.0)),
        ("acme/plain", Some(3.0)),
        ("full", Some(0.5 + 0.1 + 1.0 + 0.6 + 0.8)),
        ("long", Some(5.0)),
        ("free", Some(0.0)),
        ("other/plain", None),
        ("plain-mini", None),
        ("sample_spec", None),
        ("image", None),
        ("negative", None),
        ("quoted", None),
        ("quoted-tier", None),
    ] {
        let input = request("a", json!({"model": model, "usage": usage}));
        let report = json(&piped(&["--json", "--prices", prices.path().to_str().unwrap()], &input));
        let (tokens, models) = if usd.is_some() { (0, vec![]) } else { (2100, vec![model]) };
        let expected = json!({"usd": usd, "unpricedTokens": tokens, "unpricedModels": models});
        assert_eq!(report["listPriceEstimate"], expected, "{model}");
    }
}

#[test]
fn a_declared_model_prices_a_stream_and_never_replaces_a_named_one() {
    let prices = price_file(&json!({"mine": {
        "input_cost_per_token": 1e-3, "output_cost_per_token": 1e-2,
        "input_cost_per_token_above_1k_tokens": 1,
    }}));
    let usd = |words: &[&str], path| {
        let paths = [OsStr::new("--prices"), prices.path().as_os_str(), corpus(path).as_os_str()]
            .map(OsStr::to_owned);
        json(&run(&[&["sum", "--json"], words].concat(), paths))["listPriceEstimate"]["usd"]
            .as_f64()
    };
    let stream = "codex/0.177.3/resume/exec-1.jsonl";
    assert_eq!(usd(&[], stream), None);
    // 18,647 in and 543 out. They are a whole turn's, so no long-context rate applies.
    assert_eq!(usd(&["--model", "mine"], stream), Some(24.077));
    let rollouts = "codex/0.177.3/resume/sessions";
    assert_eq!(usd(&["--model", "mine"], rollouts), Some(usd(&[], rollouts).unwrap()));
}

#[test]
fn a_bad_flag_or_price_file_is_an_error_that_names_the_cause() {
    let (empty, capture) =
        (price_file(&json!({"m": {"price": 1}})), corpus("codex/0.177.3/resume/exec-1.jsonl"));
    for (words, cause) in [
        (&["--by", "colour"][..], "possible values"),
        (&["--since", "01/02/2026"], "expected a date"),
        (&["--since", "2026-02-30"], "expected a date"),
        (&["--since", "14:30:00"], "expected a date"),
        (&["--since", "2026-09-02", "--until", "2026-09-01"], "must come before"),
        (&["--timezone", "Mars/Olympus"], "expected a zone"),
        (&["--csv", "--json"], "cannot be used with"),
        (&["--prices", "absent.json"], "prices absent.json"),
        (&["--prices", capture.to_str().unwrap()], "not JSON"),
        (&["--prices", empty.path().to_str().unwrap()], "input_cost_per_token"),
    ] {
        let output = piped(words, "");
        assert_eq!((output.status.code(), &*output.stdout), (Some(2), &b""[..]), "{words:?}");
        assert!(String::from_utf8_lossy(&output.stderr).contains(cause), "{output:?}");
    }
}

#[test]
fn the_last_day_of_the_calendar_is_no_end() {
    let total = |words| json(&piped(words, &three_days()))["usage"].clone();
    assert_eq!(total(&["--json", "--until", "9999-12-31"]), total(&["--json"]));
}
