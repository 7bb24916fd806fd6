//! Branches, exceptions, defaults, the week before, and our own files as inputs.

use std::fs;
use std::path::PathBuf;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::common::{claude_reply, corpus, json, truetally, write_events};
use crate::why::{Rollout, rollout};

/// A home folder, in which commands also run.
struct Home(tempfile::TempDir);

impl Home {
    fn new() -> Self {
        let home = Self(tempfile::tempdir().unwrap());
        fs::create_dir(home.path("inbox")).unwrap();
        home
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, text: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    fn command(&self, words: &str) -> assert_cmd::Command {
        let mut command = truetally();
        command.env("HOME", self.0.path()).env("XDG_CONFIG_HOME", self.path("config"));
        command.current_dir(self.0.path()).args(words.split_whitespace());
        command
    }

    fn text(&self, words: &str) -> String {
        let output = self.command(words).env("COLUMNS", "80").env("LINES", "24").output().unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    }

    fn save(&self, name: &str, words: &str) {
        self.write(name, self.command(words).output().unwrap().stdout);
    }

    fn json(&self, words: &str) -> Value {
        json(&self.command(words).arg("--json").output().unwrap())
    }

    fn total(&self, words: &str) -> Value {
        self.json(words)["usage"]["totalTokens"].take()
    }

    /// A session of 1,000 tokens in the project `/srv/PROJECT`.
    fn session(&self, project: &str, hours_ago: i64) {
        let time = Timestamp::now() - SignedDuration::from_hours(hours_ago);
        let about = json!({"cwd": format!("/srv/{project}"), "git": {"branch": "main"}});
        let start = Rollout::new(&format!("{project}{hours_ago}"), time, about);
        start.request(900, 0, &[]).save(&self.path(".codex/sessions"));
    }
}

#[test]
fn a_session_that_changes_branch_is_split_request_by_request() {
    let home = Home::new();
    let lines = ["main", "fix", "fix", "HEAD"].into_iter().enumerate().map(|(nth, branch)| {
        claude_reply("s", &format!("m{nth}"), Timestamp::now(), json!({"gitBranch": branch}))
    });
    home.write(".claude/projects/-srv/s.jsonl", lines.collect::<String>());
    home.session("api", 1);
    home.save("a.state", "scan --local");
    home.save("a.jsonl", "export --local");
    for source in ["--local", "--local", "--local --no-history", "a.state", "a.jsonl"] {
        let report = home.json(&format!("sum {source} --by branch"));
        let groups = report["groups"].as_array().unwrap().iter();
        let found: Value =
            groups.map(|it| json!([it["key"]["branch"], it["usage"]["totalTokens"]])).collect();
        assert_eq!(found, json!([["fix", 220], ["main", 1110], [null, 110]]), "{source}");
        assert_eq!(home.total(&format!("sum {source} --only branch=fix")), 220);
        assert_eq!(home.total(&format!("sum {source} --except branch=fix")), 1220);
    }
    for command in ["scan", "export"] {
        let sent = home.text(&format!("{command} --local --no-projects"));
        assert!(sent.contains("m1") && !sent.contains("\"fix\""), "{sent}");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn flags_beat_variables_which_beat_the_file() {
    let home = Home::new();
    home.session("api", 1);
    home.session("private", 2);
    let config = "timezone = '+01:00'\nexcept = ['project=private']\nalias = ['shop=/srv/api']\nhistory = false";
    home.write("config/truetally/config.toml", config);
    let start = |flag: &str, variable: &str| {
        let mut command = home.command(&format!("sum --local --json --since 2020-01-02 {flag}"));
        json(&command.env("TRUETALLY_TIMEZONE", variable).output().unwrap())["window"]["since"]
            .take()
    };
    assert_eq!(start("", ""), "2020-01-01T23:00:00Z");
    assert_eq!(start("", "+02:00"), "2020-01-01T22:00:00Z");
    assert_eq!(start("--timezone +03:00", "+02:00"), "2020-01-01T21:00:00Z");
    assert_eq!(home.total("sum --local --only project=shop"), 1000);
    assert_eq!(home.total("sum --local --only project=private"), 1000);
    assert_eq!(home.total("sum --local --only project=*"), 1000);
    assert!(home.text("").contains("Except project=private"));
    assert!(!home.text("scan --local").contains("private"));
    assert!(!home.path(".local/share/truetally").exists());

    home.write("config/truetally/config.toml", "\ntimezon = 'UTC'");
    assert!(home.text("sum --local").contains("config.toml: line 2: unknown field `timezon`"));
    assert!(!home.text("gate --candidate .codex --baseline .codex").contains("config.toml"));
}

#[test]
fn the_week_is_compared_with_the_same_hours_of_the_week_before() {
    let home = Home::new();
    for (project, hours_ago) in
        [("api", 1), ("api", 2), ("web", 3), ("api", 170), ("web", 171), ("api", 400)]
    {
        home.session(project, hours_ago);
    }
    let screen = home.text("");
    assert!(screen.contains("Up 50% on the same hours 7 days earlier (2.00k tokens"), "{screen}");
    assert!(
        home.text("--since 7d --only project=api").contains("Up 100% on the same hours 7 days")
    );
    let months = home.text("sum --local --since 2020-01 --by month");
    assert!(months.matches("(part)").count() <= 1, "{months}");
    assert!(home.text("sum --local --since 4h --by week").contains("(part)"));
    assert!(home.text("daily").contains("truetally sum --local --by day --cost"));
}

#[test]
fn answers_fit_a_terminal_with_the_answer_in_view() {
    let home = Home::new();
    crate::common::copy_folder(&corpus("codex/0.177.3"), &home.path("logs"));
    for (words, answer) in [
        ("sum logs --cost", "List-price estimate"),
        ("why logs/subagent", "Why, by cost"),
        ("why logs --since 2020-01", "Why, by cost"),
    ] {
        let screen = home.text(words);
        let rows: usize = screen.lines().map(|it| it.chars().count().div_ceil(80).max(1)).sum();
        let wraps = screen.lines().all(|it| it.chars().count() <= 80 || !it.trim().contains(' '));
        assert!(rows < 24 && wraps && screen.contains(answer), "{screen}");
    }
}

#[test]
fn findings_are_ranked_by_dollars_which_add_up() {
    let home = Home::new();
    let request = |it: Rollout, nth: u64| {
        let input = 100_000 + nth * 200;
        it.request(input, if nth.is_multiple_of(4) { 0 } else { input - 200 }, &[])
    };
    (0..40).fold(rollout("a"), request).save(&home.path("logs"));
    for words in ["why logs", "why logs --since 2020-01"] {
        let why = home.json(words);
        let first = &why["findings"][0];
        assert_eq!(first["cause"], "cache-lost");
        assert!(first["remedy"].as_str().unwrap().contains("pause"));
        let all = why["causes"].as_array().unwrap().iter().chain([first]);
        let usd: f64 = all.map(|cause| cause["usd"].as_f64().unwrap()).sum();
        assert!((usd - why["listPriceEstimate"]["usd"].as_f64().unwrap()).abs() < 1e-6, "{why}");
    }
    let cut = home.json("why a logs --since 2026-09-01T09:00:00.020Z");
    assert_eq!(
        (&cut["isCut"], &cut["causes"][0]["cause"]),
        (&json!(true), &json!("earlier-context"))
    );
    assert!(!cut["causes"].to_string().contains("opening-context"));
}

#[test]
fn states_exports_and_ledgers_are_inputs_alone_or_in_a_folder() {
    let home = Home::new();
    for name in ["resume", "subagent", "fork"] {
        crate::common::copy_folder(&corpus("codex/0.177.3").join(name), &home.path(name));
    }
    home.save("inbox/ann.state", "scan resume --label person=ann");
    home.write("inbox/.DS_Store", b"\0\0\0\x01Bud1");
    assert_eq!(home.total("merge inbox"), 76_926);
    home.save("inbox/bo.jsonl", "export subagent --label person=bo");
    home.text("ledger import fork --label person=cy --ledger inbox/cy.db");
    let whole = home.json("sum resume subagent fork")["usage"].take();
    for words in ["sum inbox", "sum inbox inbox/ann.state inbox/cy.db resume"] {
        assert_eq!(home.json(words)["usage"], whole, "{words}");
    }
    assert_eq!(home.total("why inbox/ann.state"), 76_926);
    assert!(home.text("report --html a.html inbox").starts_with("250,055 tokens"));
    for _ in 0..2 {
        home.command("ledger import inbox --ledger inbox/team.db").assert().success();
        assert_eq!(home.json("ledger show --ledger inbox/team.db")["usage"], whole);
    }
    home.command("ledger verify --ledger inbox/team.db").assert().success();
    let table = home.text("ledger show --ledger inbox/team.db --by label:person --timezone UTC");
    assert!(table.contains("ann: 2026-12-25") && table.contains("cy: 2026-12-25"), "{table}");
    home.write("inbox/lost.state", "");
    assert_eq!(home.json("sum inbox")["usage"]["coverage"], "partial");
}

#[test]
fn an_empty_capture_stays_a_gap_in_a_narrowed_or_imported_state() {
    let home = Home::new();
    home.session("api", 1);
    home.write("empty.jsonl", "");
    home.save("whole.state", "scan .codex empty.jsonl");
    home.save("week.state", "scan .codex empty.jsonl --since 7d");
    home.text("ledger import whole.state --ledger team.db");
    for file in ["whole.state", "week.state", "team.db"] {
        assert_eq!(
            home.json(&format!("sum {file}"))["issues"][0]["code"],
            "empty-capture",
            "{file}"
        );
    }
}

#[test]
fn a_week_that_was_never_sent_parts_a_senders_days() {
    let home = Home::new();
    for day in ["01", "04", "15"] {
        let time = format!("2026-09-{day}T12:00:00Z").parse().unwrap();
        Rollout::new(day, time, json!({})).request(900, 0, &[]).save(&home.path("logs"));
    }
    let table = home.text("sum logs --label person=ann --by label:person --timezone UTC");
    assert!(table.contains("ann: 2026-09-01 to 2026-09-04, 2026-09-15\n"), "{table}");
}

#[test]
fn a_gemini_project_is_named_by_its_project_root() {
    let home = Home::new();
    // The hash of `/srv/billing`.
    let hash = "35b5fda53089fd228975849f94d92849c42f519f18d7d14f6745dc4a21437ab4";
    let time = Timestamp::now();
    let chat = [
        json!({"sessionId": "g", "projectHash": hash, "startTime": time}),
        json!({"type": "gemini", "id": "r", "timestamp": time, "tokens": {"input": 4, "output": 1, "total": 5}}),
    ];
    home.write(".gemini/tmp/billing/.project_root", "/srv/billing\n");
    write_events(&home.path(".gemini/tmp/billing"), "chat.jsonl", &chat);
    for source in ["--local", ".gemini/tmp"] {
        let report = home.json(&format!("sum {source} --by project"));
        assert_eq!(report["groups"][0]["key"]["project"], "/srv/billing");
    }
}
