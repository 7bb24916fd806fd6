//! Harbor's trials and ATIF. `tests/harbor/make_job.py` wrote the fixtures, so each total has a bill.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::common::{self, codes, corpus};

const LOGIN: &str = "job/login__a1b2c3d";
const LOGIN_BILL: u64 = 76_926;
const JOB_BILL: u64 = LOGIN_BILL + 87_120 + 112_366;

/// Every source of the trial [`LOGIN`].
const SOURCES: [&str; 4] =
    ["result.json", "agent/trajectory.json", "agent/codex.txt", "agent/sessions"];

/// A scratch copy of the fixtures, in which the trial [`LOGIN`] has its own logs too.
struct Jobs(TempDir);

impl Jobs {
    fn new() -> Self {
        let jobs = Self(tempfile::tempdir().unwrap());
        let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/harbor");
        common::copy_folder(&fixtures, jobs.0.path());
        jobs.add("codex/0.177.3/resume/sessions", &format!("{LOGIN}/agent/sessions"));
        jobs.add("codex/0.177.3/resume/exec-4.jsonl", &format!("{LOGIN}/agent/codex.txt"));
        jobs
    }

    fn path(&self, path: &str) -> PathBuf {
        self.0.path().join(path)
    }

    fn add(&self, recording: &str, to: &str) {
        match corpus(recording) {
            folder if folder.is_dir() => common::copy_folder(&folder, &self.path(to)),
            file => self.put(to, fs::read(file).unwrap()),
        }
    }

    fn put(&self, path: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), content).unwrap();
    }

    fn edit(&self, path: &str, change: impl FnOnce(&mut Value)) {
        let mut json = serde_json::from_slice(&fs::read(self.path(path)).unwrap()).unwrap();
        change(&mut json);
        self.put(path, format!("{json:#}"));
    }

    /// Runs `truetally WORDS` in `folder`.
    fn run_in(&self, folder: &str, words: &str) -> std::process::Output {
        let mut command = common::truetally();
        command.current_dir(self.path(folder)).args(words.split_whitespace()).output().unwrap()
    }

    fn summary(&self, words: &str) -> Value {
        common::json(&self.run_in("", &format!("sum --json {words}")))
    }

    /// The total and the codes of the gaps of `truetally sum WORDS`, run in `folder`.
    fn sum_in(&self, folder: &str, words: &str) -> Value {
        outcome(&common::json(&self.run_in(folder, &format!("sum --json {words}"))))
    }

    fn sum(&self, words: &str) -> Value {
        self.sum_in("", words)
    }
}

fn outcome(summary: &Value) -> Value {
    json!([summary["usage"]["totalTokens"], codes(summary)])
}

/// Every ordered pair of two [`SOURCES`].
fn pairs_of_sources() -> impl Iterator<Item = [&'static str; 2]> {
    let pairs = SOURCES.into_iter().flat_map(|first| SOURCES.map(|second| [first, second]));
    pairs.filter(|[first, second]| first != second)
}

fn step(number: u64, tokens: u64) -> Value {
    let metrics = json!({"prompt_tokens": tokens, "completion_tokens": 0});
    let time = jiff::Timestamp::from_second(1_767_225_600 + number.cast_signed()).unwrap();
    json!({"step_id": number, "timestamp": time.to_string(), "metrics": metrics})
}

/// An indented trajectory with its keys in Harbor's order, and `more` members after the steps.
fn trajectory(session: &str, steps: &[Value], more: &str) -> String {
    let steps = json!(steps);
    format!(
        r#"{{
"schema_version":"ATIF-v1.8","session_id":"{session}","steps":{steps:#}{more}}}"#
    )
}

#[test]
fn a_job_gives_its_bill_by_task_and_attempt() {
    let jobs = Jobs::new();
    for words in ["job", "job --task all --attempt 1", &format!("job {LOGIN} {LOGIN}/agent")] {
        assert_eq!(jobs.sum(words), json!([JOB_BILL, []]), "{words}");
    }
    let key = |paths: &str| {
        let key = &jobs.summary(&format!("--by task,attempt {paths}"))["groups"][0]["key"];
        json!([key["task"], key["attempt"]])
    };
    assert_eq!(key(&format!("{LOGIN}/agent/codex.txt")), json!(["login", "login__a1b2c3d"]));
    let of_two_agents = key(&format!("{LOGIN} job/upgrade__a1b2c3d"));
    assert_eq!(of_two_agents[0], "login (codex, gpt-5.5)");
}

#[test]
fn the_sources_of_a_trial_count_once_however_they_are_named() {
    let jobs = Jobs::new();
    let cases = [
        (LOGIN.to_owned(), "."),
        (LOGIN.to_owned(), "agent"),
        (format!("{LOGIN}/agent"), ". ../result.json"),
        (format!("{LOGIN}/agent/sessions"), "../codex.txt ../../result.json"),
    ];
    for (folder, words) in cases {
        assert_eq!(jobs.sum_in(&folder, words), json!([LOGIN_BILL, []]), "{words}");
    }
    for words in
        SOURCES.map(String::from).into_iter().chain(pairs_of_sources().map(|it| it.join(" ")))
    {
        assert_eq!(jobs.sum_in(LOGIN, &words), json!([LOGIN_BILL, []]), "{words}");
    }
}

#[test]
fn the_sources_of_a_trial_count_once_when_they_are_stored_apart() {
    let jobs = Jobs::new();
    for (nth, pair) in pairs_of_sources().enumerate() {
        for source in pair {
            jobs.run_in(LOGIN, &format!("ledger import --ledger ../../{nth}.db {source}"));
        }
        assert_eq!(jobs.sum(&format!("{nth}.db")), json!([LOGIN_BILL, []]), "{pair:?}");
        for command in ["scan", "export"] {
            for (name, source) in ["first", "second"].into_iter().zip(pair) {
                jobs.put(name, jobs.run_in(LOGIN, &format!("{command} {source}")).stdout);
            }
            assert_eq!(jobs.sum("first second"), json!([LOGIN_BILL, []]), "{command} {pair:?}");
        }
    }
}

#[test]
fn a_trajectory_outside_its_trial_finds_the_logs_by_its_session() {
    let jobs = Jobs::new();
    let cases = [
        ("job/search", "codex/0.177.3/subagent", 87_120),
        ("job/upgrade", "claude/2.1.358/subagent", 112_366),
        ("lossy/fork", "codex/0.120.0/subagent_forked", 101_851),
        ("lossy/copilot", "copilot/1.0.102/usage_file", 27_735),
    ];
    for (task, recording, bill) in cases {
        let (copy, logs) = (jobs.path("copy.json"), corpus(recording));
        fs::copy(jobs.path(&format!("{task}__a1b2c3d/agent/trajectory.json")), &copy).unwrap();
        let both = common::sum([&copy, &logs]);
        assert_eq!(outcome(&both), json!([bill, []]), "{task}");
        assert_eq!(common::result(&both), common::result(&common::sum([&logs])), "{task}");
    }
}

#[test]
fn a_copy_that_states_more_than_the_logs_is_a_gap() {
    let jobs = Jobs::new();
    // This stream has only the first of four turns.
    jobs.add("codex/0.177.3/resume/exec-1.jsonl", &format!("{LOGIN}/agent/codex.txt"));
    for copy in ["result.json", "agent/trajectory.json"] {
        let words = format!("agent/codex.txt {copy}");
        assert_eq!(jobs.sum_in(LOGIN, &words), json!([19_190, ["source-gap"]]), "{copy}");
    }
    let import = |path| jobs.run_in("", &format!("ledger import --ledger a.db {LOGIN}/{path}"));
    import("result.json");
    import("agent/codex.txt");
    assert_eq!(jobs.sum("a.db"), json!([19_190, ["source-gap"]]));
    import("agent/sessions");
    assert_eq!(jobs.sum("a.db"), json!([LOGIN_BILL, []]));
}

#[test]
fn what_harbor_counts_twice_in_a_fork_is_no_gap() {
    let jobs = Jobs::new();
    jobs.add("codex/0.120.0/subagent_forked/sessions", "lossy/fork__a1b2c3d/agent/sessions");
    assert_eq!(jobs.sum("lossy/fork__a1b2c3d"), json!([101_851, []]));
}

#[test]
fn a_sub_agent_excuses_no_more_than_it_copied() {
    let jobs = Jobs::new();
    let cases = [
        ("job/search__a1b2c3d", "codex/0.177.3/subagent/sessions", 87_120),
        ("lossy/fork__a1b2c3d", "codex/0.120.0/subagent_forked/sessions", 101_851),
    ];
    for (trial, logs, bill) in cases {
        jobs.add(logs, &format!("{trial}/agent/sessions"));
        jobs.edit(&format!("{trial}/result.json"), |result| {
            let output = &mut result["agent_result"]["n_output_tokens"];
            *output = json!(output.as_u64().unwrap() + 1);
        });
        assert_eq!(jobs.sum(trial), json!([bill, ["source-gap"]]), "{trial}");
    }
}

#[test]
fn a_trajectory_of_opencode_gets_back_its_reasoning_and_cache_writes() {
    let (jobs, trial) = (Jobs::new(), "lossy/opencode__a1b2c3d");
    let stream = common::sum([corpus("telemetry/opencode-1.19.5/multi_step/run-1.jsonl")]);
    assert_eq!(jobs.sum(trial), outcome(&stream));

    let mut step = step(1, 100);
    step["metrics"]["extra"] = json!({"cache_write_tokens": 20, "reasoning_tokens": 3});
    for (name, version, total) in
        [("opencode", "1.19.5", 123), ("opencode", "1.2.27", 120), ("pi", "1.19.5", 100)]
    {
        jobs.put("a.json", trajectory("s", std::slice::from_ref(&step), ""));
        jobs.edit("a.json", |it| it["agent"] = json!({"name": name, "version": version}));
        assert_eq!(jobs.sum("a.json"), json!([total, []]), "{name} {version}");
    }
}

#[test]
fn a_converted_source_has_a_blind_spot_until_the_logs_are_added() {
    let jobs = Jobs::new();
    let blind_spots = |path: &str| jobs.summary(&format!("{LOGIN}/{path}"))["blindSpots"].clone();
    for copy in ["result.json", "agent/trajectory.json"] {
        assert_eq!(blind_spots(copy)[0]["kind"], "unconverted");
    }
    assert_eq!(blind_spots("agent"), json!([]));
}

#[test]
fn files_that_are_no_captures_of_the_agent_change_nothing() {
    let jobs = Jobs::new();
    jobs.put(&format!("{LOGIN}/agent/trajectory.json"), "");
    jobs.put(&format!("{LOGIN}/agent/other.jsonl"), "");
    jobs.put(&format!("{LOGIN}/agent/install.txt"), "Done.\n");
    jobs.add("claude/2.1.358/subagent/stream-1.jsonl", &format!("{LOGIN}/agent/cursor-cli.txt"));
    for path in ["artifacts/run.jsonl", "agent/sessions/tool-output.txt"] {
        jobs.add("opencode/1.0.185/multi_step/run-1.jsonl", &format!("{LOGIN}/{path}"));
    }
    assert_eq!(jobs.sum(LOGIN), json!([LOGIN_BILL, []]));
}

#[test]
fn a_trial_is_partial_until_it_has_a_result_and_if_that_has_an_exception() {
    let (jobs, result) = (Jobs::new(), format!("{LOGIN}/result.json"));
    let in_ledger = || {
        jobs.run_in("", &format!("ledger import --ledger a.db {LOGIN}"));
        jobs.sum("a.db")
    };
    fs::rename(jobs.path(&result), jobs.path("later")).unwrap();
    jobs.put(&format!("{LOGIN}/trial.log"), "");
    for found in [jobs.sum(LOGIN), in_ledger()] {
        assert_eq!(found, json!([LOGIN_BILL, ["unfinished-turn"]]));
    }
    fs::rename(jobs.path("later"), jobs.path(&result)).unwrap();
    assert_eq!(in_ledger(), json!([LOGIN_BILL, []]));
    jobs.edit(&result, |it| it["exception_info"] = json!({"exception_type": "Timeout"}));
    for found in [jobs.sum(LOGIN), in_ledger()] {
        assert_eq!(found, json!([LOGIN_BILL, ["failed-turn"]]));
    }
}

#[test]
fn the_steps_of_a_trial_add_up_unless_they_resume_one_session() {
    let (jobs, result) = (Jobs::new(), format!("{LOGIN}/result.json"));
    let set_steps = |resumes: bool, totals: [u64; 2]| {
        jobs.edit(&result, |result| {
            let counts = |total| json!({"n_input_tokens": total, "n_output_tokens": 0});
            result["agent_result"] = Value::Null;
            result["step_results"] = json!(totals.map(|it| json!({"agent_result": counts(it)})));
            result["config"]["agent"]["resume_trajectory"] = json!(resumes);
        });
    };
    fs::create_dir_all(jobs.path(&format!("{LOGIN}/steps/two"))).unwrap();
    let [logs, of_step] = ["agent", "steps/two/agent"].map(|it| format!("{LOGIN}/{it}"));
    fs::rename(jobs.path(&logs), jobs.path(&of_step)).unwrap();

    jobs.add("codex/0.177.3/resume/exec-1.jsonl", &format!("{LOGIN}/steps/one/agent/codex.txt"));
    set_steps(true, [19_190, LOGIN_BILL]);
    assert_eq!(jobs.sum(LOGIN), json!([LOGIN_BILL, []]));
    assert_eq!(jobs.sum(&result), json!([LOGIN_BILL, ["ambiguous-basis"]]));

    set_steps(false, [0, LOGIN_BILL]);
    assert_eq!(jobs.sum(LOGIN), json!([LOGIN_BILL, ["usage-not-reported"]]));
    set_steps(false, [87_120, LOGIN_BILL]);
    assert_eq!(jobs.sum(LOGIN), json!([LOGIN_BILL, ["source-gap"]]));
    jobs.add("codex/0.177.3/subagent/sessions", &format!("{LOGIN}/steps/one/agent/sessions"));
    for words in [LOGIN, &result, &format!("{result} {LOGIN}/steps")] {
        assert_eq!(jobs.sum(words), json!([87_120 + LOGIN_BILL, []]), "{words}");
    }
    set_steps(false, [0, LOGIN_BILL]);
    assert_eq!(jobs.sum(LOGIN), json!([87_120 + LOGIN_BILL, []]));
}

#[test]
fn a_window_that_begins_after_the_logs_does_not_count_the_result() {
    let jobs = Jobs::new();
    jobs.edit(&format!("{LOGIN}/result.json"), |it| {
        it["finished_at"] = json!("2026-12-26T01:00:00Z")
    });
    for log in common::files(&jobs.path(&format!("{LOGIN}/agent"))) {
        common::touch(&log, "2026-12-25T16:00:00Z");
    }
    let summary = jobs.summary(&format!("--since 2026-12-26T00:00:00Z {LOGIN}"));
    assert_eq!(summary["usage"]["totalTokens"].as_u64().unwrap_or(0), 0);
    assert!(codes(&summary).is_empty());
}

#[cfg(unix)]
#[test]
fn following_a_trial_counts_it_once_in_any_order_of_its_files() {
    let jobs = Jobs::new();
    let mut files = common::files(&jobs.path(LOGIN));
    for live in ["forwards", "backwards"] {
        let trial = jobs.path(&format!("{live}/login__a1b2c3d"));
        jobs.put(&format!("{live}/login__a1b2c3d/trial.log"), "");
        let follow = crate::live::Running::follow(jobs.0.path(), &[live]);
        for file in &files {
            let copy = trial.join(file.strip_prefix(jobs.path(LOGIN)).unwrap());
            crate::live::append(&copy, &fs::read(file).unwrap(), 997);
        }
        follow.until_total(LOGIN_BILL);
        let (_, summary) = follow.interrupt();
        assert_eq!(common::result(&summary), common::result(&jobs.summary(LOGIN)), "{live}");
        files.reverse();
    }
}

#[test]
fn a_trial_qualifies_its_agent() {
    let words = format!("qualify --json --runtime-version 0.177.3 {LOGIN}");
    assert_eq!(common::json(&Jobs::new().run_in("", &words))["state"], "passed");
}

#[test]
fn copied_steps_count_nothing_and_a_missing_part_is_a_gap() {
    let jobs = Jobs::new();
    jobs.put(
        "run/a.json",
        trajectory("s", &[step(1, 100)], r#","continued_trajectory_ref":"b.json""#),
    );
    assert_eq!(jobs.sum("run"), json!([100, ["source-gap"]]));
    let (mut copy, mut several) = (step(1, 100), step(3, 7));
    copy["is_copied_context"] = json!(true);
    several["llm_call_count"] = json!(2);
    jobs.put("run/b.json", trajectory("s-cont-1", &[copy, step(2, 50), several, step(4, 20)], ""));
    assert_eq!(jobs.sum("run"), json!([177, []]));
}

#[test]
fn a_sum_that_disagrees_with_its_steps_is_a_gap() {
    let jobs = Jobs::new();
    for (sum, gaps) in
        [(200, json!([])), (201, json!(["source-gap"])), (199, json!(["ambiguous-duplicate"]))]
    {
        let sum = json!({"total_prompt_tokens": sum, "total_completion_tokens": 0});
        let more = format!(r#","final_metrics":{sum}"#);
        jobs.put("a.json", trajectory("s", &[step(1, 100), step(2, 100)], &more));
        assert_eq!(jobs.sum("a.json"), json!([200, gaps]), "{sum}");
    }
}

#[test]
fn a_sub_agent_may_be_longer_than_the_bound_on_one_event() {
    let jobs = Jobs::new();
    let steps: Vec<_> = (1..=5000).map(|number| step(number, 2)).collect();
    let child = trajectory("child", &steps, "").replace('\n', "\n ");
    for (sum, gaps) in [(10_100, json!([])), (10_101, json!(["source-gap"]))] {
        let sum = json!({"total_prompt_tokens": sum, "total_completion_tokens": 0});
        let more = format!(r#","final_metrics":{sum},"subagent_trajectories":[{child}]"#);
        jobs.put("a.json", trajectory("s", &[step(1, 100)], &more));
        assert_eq!(jobs.sum("a.json"), json!([10_100, gaps]), "{sum}");
    }
}

#[test]
fn sessions_with_no_name_are_not_one_session() {
    let jobs = Jobs::new();
    let unnamed = |began| trajectory("unknown", &[step(began, 100)], "");
    jobs.put(&format!("{LOGIN}/agent/trajectory.json"), unnamed(1));
    jobs.put("other.json", unnamed(2));
    jobs.put("copy.json", unnamed(2));
    assert_eq!(jobs.sum(&format!("{LOGIN} other.json copy.json")), json!([LOGIN_BILL + 100, []]));
}

#[test]
fn any_missing_part_of_a_continued_trajectory_is_a_gap() {
    let jobs = Jobs::new();
    let mut copy = step(1, 100);
    copy["is_copied_context"] = json!(true);
    let goes_on = r#","continued_trajectory_ref":"next.json""#;
    jobs.put("0", trajectory("s", &[step(1, 100)], goes_on));
    jobs.put("1", trajectory("s-cont-1", &[copy.clone(), step(2, 20)], goes_on));
    jobs.put("2", trajectory("s-cont-2", &[copy, step(3, 3)], ""));
    assert_eq!(jobs.sum("2 0 1"), json!([123, []]));
    for (parts, total) in [("0 1", 120), ("1 2", 23), ("2", 3)] {
        assert_eq!(jobs.sum(parts), json!([total, ["source-gap"]]), "{parts}");
    }
    assert_eq!(jobs.sum("0 2")[1][0], "source-gap");
}

#[test]
fn a_sub_agent_that_only_its_file_identifies_is_a_gap_until_that_is_read() {
    let jobs = Jobs::new();
    jobs.put("child.json", trajectory("s", &[step(2, 20)], ""));
    for session in [Value::Null, json!("s")] {
        let reference = json!({"session_id": session, "trajectory_path": "logs/child.json"});
        let mut call = step(1, 100);
        call["observation"] = json!({"results": [{"subagent_trajectory_ref": [reference]}]});
        jobs.put("a.json", trajectory("s", &[call], ""));
        assert_eq!(jobs.sum("a.json"), json!([100, ["child-not-captured"]]));
        assert_eq!(jobs.sum("a.json child.json"), json!([120, []]));
    }
}

#[test]
fn a_sub_agent_is_checked_by_its_own_sum() {
    let jobs = Jobs::new();
    for (sum, gaps) in [(20, json!([])), (21, json!(["source-gap"]))] {
        let sum = json!({"total_prompt_tokens": sum, "total_completion_tokens": 0});
        let child = json!({"trajectory_id": "c", "steps": [step(1, 20)], "final_metrics": sum});
        let more = format!(r#","subagent_trajectories":[{child}]"#);
        jobs.put("a.json", trajectory("s", &[step(1, 100)], &more));
        assert_eq!(jobs.sum("a.json"), json!([120, gaps]), "{sum}");
    }
}

#[test]
fn a_request_with_no_usage_is_a_gap_though_the_sum_leaves_it_out_too() {
    let jobs = Jobs::new();
    let sum = r#","final_metrics":{"total_prompt_tokens":100,"total_completion_tokens":0}"#;
    let steps = [step(1, 100), json!({"step_id": 2, "llm_call_count": 1})];
    jobs.put("a.json", trajectory("s", &steps, sum));
    assert_eq!(jobs.sum("a.json"), json!([100, ["usage-not-reported"]]));
}

#[test]
fn the_empty_folder_of_a_trial_is_a_partial_attempt_at_its_task() {
    let jobs = Jobs::new();
    fs::create_dir(jobs.path("job/notes__old")).unwrap();
    assert_eq!(jobs.sum("job"), json!([JOB_BILL, []]));
    fs::create_dir(jobs.path("job/login__zzzzzzz")).unwrap();
    assert_eq!(jobs.sum("job"), json!([JOB_BILL, ["unfinished-turn"]]));
    assert_eq!(jobs.sum(LOGIN), json!([LOGIN_BILL, []]));

    let gate = jobs.run_in("", "gate --json --candidate job --max-tokens 200000");
    let task = &common::json(&gate)["tasks"][0];
    assert_eq!((&task["task"], gate.status.code()), (&json!("login (codex, gpt-5.5)"), Some(3)));
}

#[test]
fn two_providers_or_releases_in_one_job_get_tasks_of_their_own() {
    let jobs = Jobs::new();
    jobs.edit(&format!("{LOGIN}/result.json"), |result| {
        result["agent_info"]["model_info"]["provider"] = json!("azure");
        result["config"]["agent"]["kwargs"]["version"] = json!("0.177.3");
    });
    let by_task = jobs.summary(&format!("--by task {LOGIN} job/search__a1b2c3d"));
    let tasks = [0, 1].map(|nth| &by_task["groups"][nth]["key"]["task"]);
    assert_eq!(tasks, ["login (codex, 0.177.3, gpt-5.5, azure)", "search (codex, gpt-5.5)"]);
}

#[test]
fn a_reward_that_harbor_calls_invalid_is_no_outcome() {
    let jobs = Jobs::new();
    jobs.edit(&format!("{LOGIN}/result.json"), |result| result["reward_valid"] = json!(false));
    let gate = jobs.run_in("", "gate --candidate job --max-tokens 200000");
    assert!(String::from_utf8(gate.stdout).unwrap().contains("100% (2 of 2)"));
}

#[test]
fn a_trajectory_with_sorted_keys_gives_the_same_result() {
    let (jobs, original) = (Jobs::new(), "job/search__a1b2c3d/agent/trajectory.json");
    fs::copy(jobs.path(original), jobs.path("sorted.json")).unwrap();
    jobs.edit("sorted.json", Value::sort_all_objects);
    let expected = common::result(&jobs.summary(original));
    for words in ["sorted.json", &format!("sorted.json {original}")] {
        assert_eq!(common::result(&jobs.summary(words)), expected, "{words}");
    }
}
