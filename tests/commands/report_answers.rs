//! Built-in prices, projects, filters, and what a person sees first.

use std::path::Path;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::common::{corpus, json, run, truetally};
use crate::why::{Rollout, rollout};

fn sum(words: &str, folder: &Path) -> Value {
    json(&run(&words.split(' ').chain(["--json"]).collect::<Vec<_>>(), [folder]))
}

fn text(command: &mut assert_cmd::Command) -> String {
    String::from_utf8(command.output().unwrap().stdout).unwrap()
}

#[test]
fn a_price_depends_on_provider_tier_alias_and_range() {
    let flat = |provider, rate| json!({"litellm_provider": provider, "input_cost_per_token": rate, "output_cost_per_token": 0});
    let range = |range, rate| json!({"range": range, "input_cost_per_token": rate, "output_cost_per_token": 0});
    let mut prices = json!({
        "m": flat("openai", 1), "xai/m": flat("xai", 2), "together_ai/acme/m": flat("together_ai", 3),
        "acme/m": flat("acme", 4), "latest": {"alias_of": "m"}, "circle": {"alias_of": "circle"},
        "ranged": {"tiered_pricing": [range([0, 500], 5), range([500, 9000], 6)]},
    });
    prices["m"]["input_cost_per_token_priority"] = json!(2.5);
    for (provider, model, tier, usd) in [
        ("openai", "m", "default", Some(1000.0)),
        ("openai", "m", "priority", Some(2500.0)),
        ("openai", "m", "flex", Some(1000.0)),
        ("xai", "m", "default", Some(2000.0)),
        ("togetherai", "acme/m", "default", Some(3000.0)),
        ("openrouter", "acme/m", "default", None),
        ("acme", "latest", "default", None),
        ("my-proxy", "latest", "default", Some(1000.0)),
        ("openai", "circle", "default", None),
        ("openai", "ranged", "default", Some(6000.0)),
    ] {
        let folder = tempfile::tempdir().unwrap();
        let settings =
            json!({"type": "thread_settings_applied", "thread_settings": {"service_tier": tier}});
        let start = Rollout::new("a", Timestamp::now(), json!({"model_provider": provider}));
        let path = start
            .model(model)
            .line("event_msg", settings)
            .request(1000, 0, &[])
            .save(folder.path());
        let file = folder.path().join("prices");
        std::fs::write(&file, prices.to_string()).unwrap();
        let report = json(&run(&["sum", "--json", "--prices"], [&file, &path]));
        assert_eq!(report["listPriceEstimate"]["usd"].as_f64(), usd, "{provider} {model} {tier}");
        // The gate keeps requests apart only at the sizes where real lists change their rates.
        if model == "ranged" {
            continue;
        }
        let suite = tempfile::tempdir().unwrap();
        std::fs::copy(&path, suite.path().join("task.jsonl")).unwrap();
        let mut gate = truetally();
        gate.args(["gate", "--json", "--metric=cost", "--prices"]).arg(&file);
        let verdict = json(
            &gate
                .arg("--baseline")
                .arg(suite.path())
                .arg("--candidate")
                .arg(suite.path())
                .output()
                .unwrap(),
        );
        assert_eq!(verdict["tasks"][0]["candidate"]["mean"].as_f64(), usd, "{verdict}");
    }
}

#[test]
fn a_files_price_at_one_provider_leaves_the_built_in_price_at_another() {
    let folder = tempfile::tempdir().unwrap();
    let start = Rollout::new("a", Timestamp::now(), json!({"model_provider": "azure"}));
    let (path, file) =
        (start.request(1000, 0, &[]).save(folder.path()), folder.path().join("prices"));
    let own = json!({"litellm_provider": "openai", "input_cost_per_token": 1, "output_cost_per_token": 1});
    std::fs::write(&file, json!({"gpt-5.5": own}).to_string()).unwrap();
    let both = json(&run(&["sum", "--json", "--cost", "--prices"], [&file, &path]));
    assert_eq!(both["listPriceEstimate"], sum("sum --cost", &path)["listPriceEstimate"]);
    assert!(
        text(truetally().args(["sum", "--cost", "--prices"]).args([file, path]))
            .contains("your file")
    );
}

#[test]
fn built_in_prices_tell_the_lifetimes_of_cache_writes_apart() {
    let usd = |short: u64, long: u64| {
        let split = json!({"ephemeral_5m_input_tokens": short, "ephemeral_1h_input_tokens": long});
        let usage = json!({"input_tokens": 0, "output_tokens": 0, "cache_creation_input_tokens": 1000, "cache_creation": split});
        let message = json!({"id": "m", "model": "claude-opus-4-6", "usage": usage, "stop_reason": "end_turn"});
        let line = json!({"type": "assistant", "sessionId": "s", "uuid": "u", "isSidechain": false, "message": message});
        let output =
            truetally().args(["sum", "--json", "--cost"]).write_stdin(line.to_string()).output();
        json(&output.unwrap())["listPriceEstimate"]["usd"].as_f64()
    };
    assert_eq!([usd(1000, 0), usd(0, 1000)], [Some(0.00625), Some(0.01)]);
}

#[test]
fn a_recorded_cost_counts_once_however_many_sources_have_it() {
    let folder = corpus("opencode/1.19.5/revert");
    let once = sum("sum --cost", &folder);
    assert_eq!(once["recordedCost"]["tokens"], once["usage"]["totalTokens"]);
    let turns = sum("sum --cost --by turn", &folder);
    let shares = turns["groups"].as_array().unwrap().iter().map(|turn| &turn["recordedCost"]);
    let usd: Vec<_> = shares.filter_map(|cost| cost["usd"].as_f64()).collect();
    let rest = once["recordedCost"]["usd"].as_f64().unwrap() - usd.iter().sum::<f64>();
    assert!(usd.len() > 1 && rest.abs() < 1e-9, "{usd:?}");
    let twice = json(&run(&["sum", "--cost", "--json"], [&folder, &folder]));
    assert_eq!(
        (&twice["recordedCost"], &twice["digest"]),
        (&once["recordedCost"], &sum("sum", &folder)["digest"])
    );
}

#[test]
fn one_repository_is_one_project_and_can_be_selected() {
    let folder = tempfile::tempdir().unwrap();
    let remote = |url| json!({"git": {"repository_url": url}});
    let places = [
        json!({"cwd": "/srv/shop", "git": {"repository_url": "git@example.com:Acme/shop.git"}}),
        remote("https://example.com/acme/shop"),
        remote("ssh://git@example.com:22/acme/shop.git/"),
        json!({"cwd": "/srv/shop"}),
        json!({"cwd": "/srv/shop/web"}),
        json!({"cwd": "/srv/second"}),
    ];
    for (id, about) in places.into_iter().enumerate() {
        let start = Rollout::new(&format!("t{id}"), Timestamp::now(), about).request(900, 0, &[]);
        start.model("small").request(10 * id as u64, 0, &[]).save(folder.path());
    }
    let keys = |words: &str, key: &str| -> Value {
        let report = sum(&format!("sum --by {key} {words}"), folder.path());
        report["groups"].as_array().unwrap().iter().map(|group| group["key"][key].clone()).collect()
    };
    assert_eq!(keys("--sort tokens", "project"), json!(["example.com/acme/shop", "/srv/second"]));
    assert_eq!(
        keys("--alias s=/srv/second --alias s=example.com/acme/shop", "project"),
        json!(["s"])
    );
    assert_eq!(keys("--top 2 --only project=shop", "session"), json!(["t4", "t3"]));
    for (only, total) in [
        ("project=second", 1150),
        ("model=gpt*", 6000),
        ("model=small --only thread=t1 --only thread=t2", 230),
        ("runtime=opencode", 0),
    ] {
        assert_eq!(
            sum(&format!("sum --only {only}"), folder.path())["usage"]["totalTokens"],
            total,
            "{only}"
        );
    }
}

#[test]
fn a_folder_joins_the_remote_that_a_thread_had_there() {
    let folder = tempfile::tempdir().unwrap();
    let git = json!({"repository_url": "https://example.com/acme/billing-service"});
    let places = [
        json!({"cwd": "/srv/billing", "git": git}),
        json!({"cwd": "/srv/billing/web"}),
        json!({"cwd": "/srv/shop/web"}),
    ];
    for (id, about) in places.into_iter().enumerate() {
        Rollout::new(&format!("t{id}"), Timestamp::now(), about)
            .request(900, 0, &[])
            .save(folder.path());
    }
    // The hash of `/srv/billing`.
    let (hash, time) =
        ("35b5fda53089fd228975849f94d92849c42f519f18d7d14f6745dc4a21437ab4", Timestamp::now());
    let chat = [
        json!({"sessionId": "g", "projectHash": hash, "startTime": time}),
        json!({"type": "gemini", "id": "r", "timestamp": time, "tokens": {"input": 4, "output": 1, "total": 5}}),
    ];
    crate::common::write_events(folder.path(), "chat.jsonl", &chat);
    let cache = tempfile::tempdir().unwrap();
    let cached = format!("project=billing-service --cache {}", cache.path().display());
    for (only, total) in [
        (&*cached, 2005),
        (&*cached, 2005),
        ("project=b --alias b=/srv/billing", 2005),
        ("project=shop", 1000),
    ] {
        let summary = sum(&format!("sum --only {only}"), folder.path());
        assert_eq!(summary["usage"]["totalTokens"], total, "{only}");
    }
}

#[test]
fn words_and_months_are_whole_days() {
    let window = |when: &str| {
        let report = sum(
            &format!("sum --timezone UTC --since {when} --until {when}"),
            &corpus("codex/0.55.0"),
        );
        ["since", "until"]
            .map(|end| report["window"][end].as_str().unwrap().parse::<Timestamp>().unwrap())
    };
    assert_eq!(
        window("2026-12").map(|end| end.to_string()),
        ["2026-12-01T00:00:00Z", "2027-01-01T00:00:00Z"]
    );
    for (word, days) in [("today", 0..2), ("yesterday", 1..3), ("Monday", 0..8)] {
        let [since, until] = window(word);
        assert_eq!(until.duration_since(since).as_hours(), 24);
        assert!(days.contains(&(Timestamp::now().duration_since(since).as_hours() / 24)), "{word}");
    }
    assert_eq!(window("mon")[0].strftime("%a").to_string(), "Mon");
}

#[test]
fn a_small_loss_gets_one_line_and_no_star() {
    let folder = tempfile::tempdir().unwrap();
    let whole = (0..100).fold(rollout("a"), |rollout, _| rollout.request(900, 0, &[]));
    whole.line("response_item", json!({"type": "reasoning"})).save(folder.path());
    let table = text(truetally().args(["sum", "--by", "week"]).arg(folder.path()));
    assert!(table.starts_with("At least 100,000 tokens") && !table.contains(['*']), "{table}");
    assert!(
        table.contains("1 request, est. 1.00k tokens (1.0%)") && !table.contains("Next"),
        "{table}"
    );
    assert_eq!(sum("sum --by week", folder.path())["groups"][0]["usage"]["coverage"], "partial");
}

#[test]
fn the_first_answer_fits_a_screen_or_says_where_it_looked() {
    let home = tempfile::tempdir().unwrap();
    let print = |words: &[&str]| {
        let mut command = truetally();
        text(
            command
                .env_clear()
                .env("HOME", home.path())
                .envs([("COLUMNS", "80"), ("LINES", "24")])
                .args(words),
        )
    };
    assert!(print(&[]).contains(".codex/sessions"));
    for day in 0..10 {
        let time = Timestamp::now() - SignedDuration::from_hours(24 * day);
        let limit = json!({"used_percent": 40 - day, "window_minutes": 300, "resets_at": time.as_second() + 7100});
        let reading =
            json!({"type": "token_count", "info": null, "rate_limits": {"primary": limit}});
        let start =
            Rollout::new(&format!("t{day}"), time, json!({"cwd": "/a-project-with-a-long-name"}));
        start
            .line("event_msg", reading)
            .request(99_900, 0, &[])
            .save(&home.path().join(".codex/sessions"));
    }
    let screen = print(&[]);
    assert!(
        screen.starts_with("700,000 tokens") && screen.contains("codex 5h: 40% used"),
        "{screen}"
    );
    assert!(screen.lines().count() < 24 && screen.lines().all(|line| line.chars().count() <= 80));
    assert_eq!(print(&["statusline"]), "100k tokens · $0.50 est. · codex 5h 40%\n");

    let window = |minutes| json!({"used_percent": 1, "window_minutes": minutes});
    let limits = json!({"limit_id": "other", "primary": window(300), "secondary": window(10_080)});
    let reading = json!({"type": "token_count", "info": null, "rate_limits": limits});
    let later = Rollout::new("later", Timestamp::now() + SignedDuration::from_secs(1), json!({}));
    later.line("event_msg", reading).save(&home.path().join(".codex/sessions"));
    assert!(print(&["statusline"]).contains("5h 40%"));
    assert!(!print(&["statusline", "--only=runtime=claude"]).contains('%'));
}

#[test]
fn a_page_never_replaces_its_own_input() {
    let folder = tempfile::tempdir().unwrap();
    let path = rollout("a").request(900, 0, &[]).save(folder.path());
    assert_eq!(run(&["report", "--html"], [&*path, folder.path()]).status.code(), Some(2));
    let mut piped = crate::live::command(folder.path(), &["report", "-", "--html"]);
    let piped = piped.arg(&path).stdin(std::fs::File::open(&path).unwrap()).output().unwrap();
    assert_eq!(piped.status.code(), Some(2));
    assert_eq!(sum("sum", &path)["usage"]["totalTokens"], 1000);
    for (flag, text) in
        [("--files-from", path.to_str().unwrap()), ("--binding", r#"{"schemaVersion":1}"#)]
    {
        let file = folder.path().join("input");
        std::fs::write(&file, text).unwrap();
        let output = run(&["report", flag], [&*file, "--html".as_ref(), &file, &path]);
        assert!(String::from_utf8_lossy(&output.stderr).contains("the same file"), "{flag}");
        assert_eq!(std::fs::read_to_string(file).unwrap(), text);
    }
}

#[test]
fn groups_are_the_same_on_any_number_of_jobs() {
    let all = corpus("");
    for words in ["--by day,model --json", "--by turn --csv", "--by hour,runtime --top 5"] {
        let [one, many] = ["--jobs=1", "--jobs=5"].map(|jobs| {
            let words: Vec<_> = ["sum", jobs].into_iter().chain(words.split(' ')).collect();
            String::from_utf8(run(&words, [&all]).stdout).unwrap()
        });
        assert!(one.lines().count() > 5 || one.len() > 1000, "{one}");
        assert_eq!(one, many, "{words}");
    }
}
