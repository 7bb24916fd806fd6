//! The built-in prices, the names that agents write, and the costs that agents record.
//!
//! `.ci/prices.py` compares the rates themselves with the genai-prices package.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::common::{corpus, json, run, truetally, write_events};

/// One normalized request with 10,000 tokens of input, and `more` members.
fn request(id: &str, more: Value) -> Value {
    let mut record = json!({
        "schemaVersion": 1, "eventId": id, "attemptId": id, "type": "usage", "basis": "delta",
        "counterId": "c", "counterEpoch": "0", "time": "2026-12-01T12:00:00Z",
        "usage": {"inputTokens": 10_000, "outputTokens": 0},
    });
    record.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    record
}

fn report(words: &[&str], events: &[Value]) -> Value {
    let folder = tempfile::tempdir().unwrap();
    let capture = write_events(folder.path(), "capture.jsonl", events);
    json(&run(&[&["sum", "--json", "--cost"], words].concat(), [capture]))
}

/// The key, the tokens and the dollars of each group.
fn rows(by: &str, events: &[Value]) -> Value {
    let row = |group: &Value| {
        json!([group["key"][by], group["usage"]["totalTokens"], group["listPriceEstimate"]["usd"]])
    };
    report(&["--by", by], events)["groups"].as_array().unwrap().iter().map(row).collect()
}

/// Checks the dollars for a million tokens of input of each request, which has these members.
fn assert_rates(words: &[&str], cases: &[(Value, Option<f64>)]) {
    let numbered = cases.iter().enumerate();
    let events: Vec<_> =
        numbered.map(|(id, case)| request(&id.to_string(), case.0.clone())).collect();
    let report = report(&[&["--by", "attempt"], words].concat(), &events);
    let rates = report["groups"].as_array().unwrap().iter().map(|group| {
        group["listPriceEstimate"]["usd"].as_f64().map(|usd| (usd * 1e6).round() / 1e4)
    });
    let printed: Vec<_> = cases.iter().map(|case| case.0.clone()).zip(rates).collect();
    let wrong: Vec<_> = printed.iter().zip(cases).filter(|(ours, case)| ours != case).collect();
    assert!(wrong.is_empty() && printed.len() == cases.len(), "{wrong:#?}");
}

fn named(provider: &str, model: &str) -> Value {
    json!({"model": model, "provider": Some(provider).filter(|name| !name.is_empty())})
}

#[test]
fn a_model_is_priced_under_the_name_that_its_agent_writes() {
    let arn = "arn:aws:bedrock:us-east-1:1:inference-profile/global.anthropic.claude-opus-5-6";
    let cases = [
        ("", "claude-opus-5-6", Some(4.0)),
        ("", "claude-sonnet-4-20250514", Some(3.0)),
        ("", "claude-opus-5[1m]", Some(5.0)),
        ("google-vertex-anthropic", "claude-sonnet-4-5@20250929", Some(3.0)),
        ("", "claude-opus-5-6@default", Some(4.0)),
        ("", "us.anthropic.claude-opus-5-v1:0", Some(5.5)),
        ("amazon-bedrock", arn, Some(4.0)),
        ("anthropic", "claude-opus-5-fast", Some(10.0)),
        ("openai", "gpt-5.5-fast", Some(12.5)),
        ("openai", "gpt-5.5-flex", Some(2.5)),
        ("xai", "grok-4-fast", Some(0.2)),
        ("openrouter", "anthropic/claude-sonnet-4.5:nitro", Some(3.0)),
        ("openrouter", "anthropic/claude-opus-4.6-fast", Some(30.0)),
        ("", "anthropic/claude-sonnet-4.5", Some(3.0)),
        ("azure-cognitive-services", "gpt-5.5", Some(5.0)),
        ("my-proxy", "gpt-5.5", Some(5.0)),
        ("", "models/gemini-3.1-pro-preview", Some(2.0)),
        ("", "glm-4.6", Some(0.6)),
        ("zai-coding-plan", "glm-5", Some(1.0)),
        ("custom-endpoint", "kimi-k2-thinking", Some(0.6)),
        ("", "MiniMax-M2", Some(0.3)),
        ("github-copilot", "claude-sonnet-4.5", Some(3.0)),
        ("openai", "codex-auto-review", Some(0.2)),
        ("ollama", "deepseek-r1", None),
        ("openrouter", "openai/gpt-5.5:free", None),
        ("anthropic", "claude-opus-9", None),
    ];
    assert_rates(&[], &cases.map(|(provider, model, rate)| (named(provider, model), rate)));
}

#[test]
fn a_request_has_the_rates_of_its_own_time_and_region() {
    let at = |model, time| json!({"model": model, "time": time});
    assert_rates(
        &[],
        &[
            (at("gpt-5.6-luna", "2026-07-29T23:59:59Z"), Some(1.0)),
            (at("gpt-5.6-luna", "2026-07-30T00:00:00Z"), Some(0.2)),
            (at("codex-auto-review", "2026-07-29T23:59:59Z"), Some(2.5)),
            (at("deepseek-chat", "2025-08-01T16:29:59Z"), Some(0.27)),
            (at("deepseek-chat", "2025-08-01T16:30:00Z"), Some(0.135)),
            (json!({"model": "claude-opus-5", "region": "us"}), Some(5.5)),
        ],
    );
}

#[test]
fn a_rate_that_stands_in_is_named_and_yields_to_a_recorded_cost() {
    let fast = json!({"model": "claude-opus-4-6", "serviceTier": "fast"});
    let mut events = [request("a", fast)];
    let estimate = &report(&[], &events)["listPriceEstimate"];
    assert_eq!(estimate["assumptions"], json!(["claude-opus-4-6 (fast) at standard rates"]));
    events[0]["usage"]["costUsd"] = json!(0.3);
    assert_eq!(report(&[], &events)["listPriceEstimate"]["usd"], 0.3);
}

#[test]
fn a_file_in_either_format_adds_to_the_built_in_prices() {
    let model = |id| json!({"id": id, "match": {"equals": id}, "prices": {"input_mtok": 7}});
    let seller = |id, model| json!({"id": id, "name": id, "api_pattern": "-", "models": [model]});
    let flat = json!({"input_cost_per_token": 7e-6, "output_cost_per_token": 0});
    let alias = json!({"alias_of": "gpt-5.5"});
    for (file, aliased) in [
        (json!([seller("acme", model("mine")), seller("openai", model("gpt-5.4"))]), None),
        (json!({"mine": flat, "gpt-5.4": flat, "deployment": alias}), Some(5.0)),
    ] {
        let folder = tempfile::tempdir().unwrap();
        let path = write_events(folder.path(), "prices.json", &[file]);
        assert_rates(
            &["--prices", path.to_str().unwrap()],
            &[
                (named("", "mine"), Some(7.0)),
                (named("anthropic", "mine[1m]"), Some(7.0)),
                (named("openai", "gpt-5.4"), Some(7.0)),
                (named("openai", "gpt-5.5"), Some(5.0)),
                (named("azure", "deployment"), aliased),
            ],
        );
    }
}

#[test]
fn unpriced_usage_never_ranks_as_cheap() {
    let recorded = json!({"inputTokens": 10, "outputTokens": 0, "costUsd": 9});
    let events = [
        request("listed", named("", "gpt-5.5")),
        request("recorded", json!({"model": "new", "usage": recorded})),
        request("unpriced", named("", "unheard-of")),
    ];
    let groups = &report(&["--by", "attempt", "--sort", "cost"], &events)["groups"];
    let order = [0, 1, 2].map(|at| &groups[at]["key"]["attempt"]);
    assert_eq!(order, ["unpriced", "recorded", "listed"]);
    assert_eq!(groups[1]["listPriceEstimate"]["fromRecorded"], json!({"usd": 9.0, "tokens": 10}));
}

fn reply(id: &str, model: &str, time: &str, usage: Value) -> Value {
    let message = json!({"id": id, "model": model, "usage": usage, "stop_reason": "end_turn"});
    json!({
        "type": "assistant", "sessionId": "s", "uuid": id, "isSidechain": false, "timestamp": time,
        "message": message,
    })
}

fn input(tokens: u64) -> Value {
    json!({"input_tokens": tokens, "output_tokens": 0})
}

fn sums(tokens: u64, usd: f64) -> Value {
    json!({"inputTokens": tokens, "outputTokens": 0, "costUSD": usd})
}

fn cost_state(models: Value) -> Value {
    json!({"type": "cost-state", "sessionId": "s", "modelUsage": models, "hasUnknownModelCost": false})
}

/// A session of two days on a model that no list has, with a side request on the second.
fn session_of_a_new_model() -> Vec<Value> {
    vec![
        reply("a", "claude-opus-9", "2026-12-01T12:00:00Z", input(1000)),
        reply("b", "claude-opus-9", "2026-12-02T12:00:00Z", input(2000)),
        cost_state(json!({"claude-opus-9[1m]": sums(4000, 8.0)})),
    ]
}

#[test]
fn a_sessions_cost_is_shared_among_its_requests_unless_it_is_a_guess() {
    let mut events = session_of_a_new_model();
    let days = &report(&["--by", "day", "--timezone", "UTC"], &events)["groups"];
    assert_eq!([0, 1].map(|day| &days[day]["listPriceEstimate"]["usd"]), [2.0, 6.0]);
    events[2]["hasUnknownModelCost"] = json!(true);
    assert_eq!(report(&[], &events)["listPriceEstimate"]["unpricedTokens"], 4000);
}

#[test]
fn recorded_costs_survive_states_exports_and_ledgers() {
    let folder = tempfile::tempdir().unwrap();
    let new_model = write_events(folder.path(), "new.jsonl", &session_of_a_new_model());
    let recordings = ["opencode/1.19.5/revert", "claude/2.1.358/fork", "claude/2.1.358/subagent"];
    let captures: Vec<_> = recordings.map(corpus).into_iter().chain([new_model]).collect();
    let costs = |words: &[&str], paths: &[&Path]| {
        let report =
            json(&truetally().args(words).args(paths).args(["--json", "--cost"]).output().unwrap());
        assert_eq!(report["recordedCost"]["tokens"], report["usage"]["totalTokens"], "{words:?}");
        [report["listPriceEstimate"].clone(), report["recordedCost"].clone()]
    };
    let [state, export, ledger] =
        ["state", "export", "ledger"].map(|name| folder.path().join(name));
    fs::write(&state, run(&["scan"], &captures).stdout).unwrap();
    fs::write(&export, run(&["export"], &captures).stdout).unwrap();
    run(&["ledger", "import", "--ledger"], [&ledger].into_iter().chain(&captures));
    let paths: Vec<_> = captures.iter().map(|path| &**path).collect();
    let expected = costs(&["sum"], &paths);
    assert_eq!(expected[0]["recordedModels"], json!(["claude-opus-9", "demo-large"]));
    assert_eq!(costs(&["merge"], &[&state]), expected);
    assert_eq!(costs(&["sum"], &[&export]), expected);
    assert_eq!(costs(&["sum"], &[&paths[..], &[&export]].concat()), expected);
    assert_eq!(costs(&["ledger", "show", "--ledger"], &[&ledger]), expected);
}

#[test]
fn a_log_and_its_telemetry_together_have_the_cost_that_the_runtime_states() {
    // The session's own total has $0.0579683, and lacks a probe of $0.01100745.
    let recording = corpus("telemetry/claude-2.1.358/set_model");
    let report = json(&run(&["sum", "--json", "--cost"], [&recording]));
    assert_eq!(report["recordedCost"], json!({"usd": 0.068_975_75, "tokens": 47_704}));
}

#[test]
fn the_gate_takes_a_recorded_cost_and_says_so() {
    let suite = tempfile::tempdir().unwrap();
    write_events(suite.path(), "task.jsonl", &session_of_a_new_model());
    let sides = ["--baseline".as_ref(), suite.path(), "--candidate".as_ref(), suite.path()];
    let verdict = json(&run(&["gate", "--json", "--metric=cost"], sides));
    assert_eq!(verdict["tasks"][0]["candidate"]["mean"], 8.0);
    assert_eq!(verdict["recordedModels"], json!(["claude-opus-9"]));
}

#[test]
fn a_side_request_has_its_own_model_tier_and_searches() {
    let mut fast = input(1000);
    fast["speed"] = json!("fast");
    let mut searching = sums(500, 1.0);
    searching["webSearchRequests"] = json!(2);
    for (id, key, provider) in [
        ("msg_1", "claude-opus-5[1m]", Value::Null),
        ("msg_vrtx_1", "claude-opus-5@20260101", json!("google-vertex")),
    ] {
        let usage = if provider.is_null() { fast.clone() } else { input(2000) };
        let tokens = usage["input_tokens"].as_u64().unwrap();
        let events = [
            reply(id, "claude-opus-5", "2026-12-01T12:00:00Z", usage),
            cost_state(json!({key: sums(tokens + 200, 1.0), "claude-haiku-4-5": searching})),
        ];
        let models = rows("model", &events);
        assert_eq!(models[1], json!(["claude-opus-5", tokens + 200, 0.011]), "{key}");
        assert_eq!(rows("provider", &events)[0][0], provider);
        if provider.is_null() {
            assert_eq!(models[0], json!(["claude-haiku-4-5", 500, 0.0205]));
        }
    }
}

#[test]
fn a_lone_result_prices_its_main_model_by_speed_region_and_cache_lifetime() {
    let usage = json!({
        "input_tokens": 0, "output_tokens": 0, "cache_creation_input_tokens": 1000, "speed": "fast",
        "cache_creation": {"ephemeral_1h_input_tokens": 1000}, "inference_geo": "us",
    });
    let main = json!({
        "inputTokens": 0, "outputTokens": 0, "cacheCreationInputTokens": 1000,
        "canonicalModel": "claude-opus-5", "provider": "firstParty",
    });
    let result = [json!({
        "type": "result", "subtype": "success", "session_id": "s", "uuid": "u", "result_index": 0,
        "usage": usage, "modelUsage": {"my-alias": main, "claude-opus-5-6": sums(5000, 1.0)},
    })];
    let expected = json!([["claude-opus-5", 1000, 0.022], ["claude-opus-5-6", 5000, 0.02]]);
    assert_eq!(rows("model", &result), expected);
    assert_eq!(rows("provider", &result), json!([["anthropic", 6000, 0.042]]));

    let folder = tempfile::tempdir().unwrap();
    let export = run(&["export"], [write_events(folder.path(), "result.jsonl", &result)]);
    assert_eq!(rows("model", &crate::common::json_lines(&export)), expected);
}

#[test]
fn an_app_servers_service_tier_sets_the_price() {
    let stream = fs::read_to_string(corpus("codex/0.177.3/app_steer/app-server-1.jsonl")).unwrap();
    let usd = |tier: &str| {
        let stream = stream.replace("\"serviceTier\":null", &format!("\"serviceTier\":{tier}"));
        let output = truetally().args(["sum", "--json", "--cost"]).write_stdin(stream).output();
        json(&output.unwrap())["listPriceEstimate"]["usd"].as_f64().unwrap()
    };
    assert!((usd("\"priority\"") / usd("null") - 2.5).abs() < 1e-9);
}

#[test]
fn the_first_screen_marks_recorded_costs_and_names_what_is_unpriced() {
    let home = tempfile::tempdir().unwrap();
    let project = home.path().join(".claude/projects/-shop");
    fs::create_dir_all(&project).unwrap();
    let now = jiff::Timestamp::now().to_string();
    let events = [
        reply("a", "claude-opus-9", &now, input(3000)),
        reply("b", "house-model", &now, input(1000)),
        cost_state(json!({"claude-opus-9": sums(3000, 6.0)})),
    ];
    write_events(&project, "00000000-0000-0000-0000-000000000000.jsonl", &events);
    let output = truetally().env("HOME", home.path()).env("COLUMNS", "80").output().unwrap();
    let screen = String::from_utf8(output.stdout).unwrap();
    let ending = "Unpriced: 25% of tokens (house-model). Set TRUETALLY_PRICES=FILE.\n\
        Dollars are list prices († the agent's own), not a bill. Next: truetally why ID\n";
    assert!(screen.contains("†≥$6.00") && screen.ends_with(ending), "{screen}");
}
