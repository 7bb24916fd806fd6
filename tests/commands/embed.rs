//! What the bindings call gives what the binary prints.

use std::path::PathBuf;

use serde_json::{Value, json};
use truetally::embed::{self, Cancel, Error, Following, Job, Reconciler};

use crate::common::{self, codes, corpus, result};

fn parse(json: Result<String, Error>) -> Value {
    serde_json::from_str(&json.unwrap()).unwrap()
}

fn sum(paths: &[PathBuf], options: &Value) -> Result<String, Error> {
    embed::sum(paths.to_vec(), &options.to_string(), &Cancel::default())
}

fn fed(options: &str, bytes: &[u8]) -> Reconciler {
    let reconciler = Reconciler::new(options).unwrap();
    reconciler.feed("stream", bytes).unwrap();
    reconciler
}

/// Every recorded capture that is short text, with its bytes.
fn small_streams() -> impl Iterator<Item = (PathBuf, Vec<u8>)> {
    let plain = |path: &PathBuf| path.extension().is_some_and(|it| it == "jsonl" || it == "sse");
    let streams = common::streams(&corpus("")).into_iter().filter(plain);
    streams.map(|path| (path.clone(), common::text(&path))).filter(|(_, text)| text.len() < 60_000)
}

#[test]
fn each_option_does_what_its_flag_does() {
    let paths = [corpus("codex/0.177.3/resume"), corpus("opencode/1.0.185")];
    let earlier = corpus("codex/0.177.3/resume/exec-1.jsonl").display().to_string();
    let cases = [
        (String::new(), json!({"by": null, "jobs": 1})),
        ("--by=task,attempt --cost".into(), json!({"by": ["task", "attempt"], "cost": true})),
        ("--by=session --top=2".into(), json!({"by": ["session"], "top": 2})),
        ("--by=model --sort=cost".into(), json!({"by": ["model"], "sort": "cost"})),
        (
            "--by=hour --timezone=+05:30 --since=2020-01 --until=2026-12-25".into(),
            json!({"by": ["hour"], "timezone": "+05:30", "since": "2020-01", "until": "2026-12-25"}),
        ),
        (
            "--by=project,model --only=runtime=opencode --model=m --alias=p=/home/user/project"
                .into(),
            json!({"by": ["project", "model"], "only": ["runtime=opencode"], "model": "m", "aliases": ["p=/home/user/project"]}),
        ),
        (
            "--task=t --attempt=2 --revision=r --runtime-version=codex=0.177.3 --label=a=b".into(),
            json!({"task": "t", "attempt": "2", "revision": "r", "runtimeVersion": "codex=0.177.3", "labels": {"a": "b"}}),
        ),
        (
            "--skim --keep-going --max-event-bytes=300 --basis=delta".into(),
            json!({"skim": true, "keepGoing": true, "maxEventBytes": 300, "basis": "delta"}),
        ),
        (format!("--after={earlier}"), json!({"after": [earlier]})),
    ];
    for (flags, options) in cases {
        let words: Vec<_> = ["sum", "--json"].into_iter().chain(flags.split_whitespace()).collect();
        assert_eq!(
            parse(sum(&paths, &options)),
            common::json(&common::run(&words, &paths)),
            "{flags}"
        );
    }
}

#[test]
fn a_cache_is_kept_unless_none_is_asked_for() {
    let (folder, paths) = (tempfile::tempdir().unwrap(), [corpus("codex/0.177.3/resume")]);
    for no_cache in [true, false, false] {
        let options = json!({"cache": folder.path(), "noCache": no_cache});
        assert_eq!(parse(sum(&paths, &options)), common::sum(&paths));
        assert_eq!(common::files(folder.path()).is_empty(), no_cache);
    }
}

#[test]
fn a_bad_option_is_named() {
    let cases = [
        ("byy", json!({"byy": ["day"]})),
        ("by", json!({"by": "day"})),
        ("by", json!({"by": ["colour"]})),
        ("top", json!({"top": 3})),
        ("sort", json!({"by": ["day"], "sort": "size"})),
        ("since", json!({"since": "today", "until": "2020-01"})),
        ("pointer", json!({"pointer": "msg"})),
        ("strict", json!({"strict": true, "skim": true})),
        ("labels", json!({"labels": {"a b": "c"}})),
        ("prices", json!({"prices": "nowhere.json"})),
        ("idleExit", json!({"idleExit": 1})),
        ("options", json!([])),
    ];
    for (name, options) in cases {
        let message = sum(&[], &options).unwrap_err().message;
        assert!(message.starts_with(&format!("invalid-option: {name}: ")), "{message}");
    }
    assert_eq!(Following::start(Vec::new(), "{}").err().unwrap().code, "invalid-option");
}

#[test]
fn a_stream_in_chunks_adds_up_as_its_file_does() {
    let mut random = fastrand::Rng::with_seed(1);
    for (path, text) in small_streams() {
        let (reconciler, name) = (Reconciler::new("{}").unwrap(), path.to_str().unwrap());
        for chunk in ["\u{feff}".as_bytes(), &text].concat().chunks(random.usize(2..2000)) {
            reconciler.feed(name, chunk).unwrap();
            reconciler.totals().unwrap();
        }
        reconciler.end(name).unwrap();
        assert_eq!(
            parse(reconciler.summary()),
            parse(sum(std::slice::from_ref(&path), &json!({})))
        );
    }
}

#[test]
fn a_stream_that_was_saved_halfway_is_taken_again_only_from_its_start() {
    let mut random = fastrand::Rng::with_seed(1);
    for (path, text) in small_streams().filter(|(_, text)| !text.is_empty()) {
        let whole = parse(fed("{}", &text).summary());
        let line_ends: Vec<_> = memchr::memchr_iter(b'\n', &text).map(|at| at + 1).collect();
        let between_lines = random.choose_multiple(line_ends, 3);
        for cut in between_lines.into_iter().chain([random.usize(..text.len())]) {
            let saved = fed("{}", &text[..cut]).save().unwrap();
            let restored = Reconciler::new("{}").unwrap();
            restored.merge(&saved).unwrap();
            if cut > 0 {
                assert_eq!(
                    restored.feed("stream", &text[cut..]).unwrap_err().code,
                    "invalid-option"
                );
            }
            restored.feed("again", &text).unwrap();
            let [found, whole] =
                [&parse(restored.summary()), &whole].map(|it| it["usage"]["totalTokens"].clone());
            assert_eq!(found, whole, "{path:?}, cut at {cut}");
        }
    }
}

#[test]
fn a_half_line_is_a_gap_until_it_is_whole() {
    let text = common::text(&corpus("opencode/1.2.27/stderr_noise/run-1.jsonl"));
    let reconciler = fed("{}", text.trim_ascii_end());
    assert!(codes(&parse(reconciler.summary())).contains(&"malformed-line"));
    assert_eq!(parse(reconciler.totals())["usage"]["coverage"], "reported");
    // To end it twice is no empty capture.
    reconciler.end("stream").and_then(|()| reconciler.end("stream")).unwrap();
    assert_eq!(result(&parse(reconciler.summary())), result(&parse(fed("{}", &text).summary())));
}

#[test]
fn an_error_that_the_caller_ignores_stays_as_a_gap() {
    let own = common::text(&corpus("opencode/1.2.27/stderr_noise/run-1.jsonl"));
    let other = common::text(&corpus("codex/0.177.3/resume/exec-1.jsonl"));
    for (options, is_error) in [("{}", true), (r#"{"keepGoing": true}"#, false)] {
        let reconciler = fed(options, &own);
        let before = parse(reconciler.totals())["usage"]["totalTokens"].clone();
        assert_eq!(reconciler.feed("stream", &other).is_err(), is_error);
        let summary = parse(reconciler.summary());
        assert!(codes(&summary).contains(&"mixed-interfaces"));
        assert_eq!(summary["usage"]["totalTokens"], before);
    }
    let silent = fed("{}", &own);
    silent.end("never-written").unwrap();
    assert_eq!(codes(&parse(silent.summary())), ["empty-capture"]);
}

#[test]
fn states_pass_between_a_reconciler_and_the_binary() {
    let run = [corpus("codex/0.177.3/subagent")];
    let (reconciler, scanned) =
        (Reconciler::new("{}").unwrap(), common::run(&["scan"], &run).stdout);
    assert!(reconciler.merge(&scanned[..scanned.len() - 20]).is_err());
    assert_eq!(codes(&parse(reconciler.summary())), ["empty-capture"]);

    reconciler.merge(&scanned).unwrap();
    let mut merge = common::truetally();
    let merged = merge.args(["merge", "--json"]).write_stdin(reconciler.save().unwrap()).output();
    assert_eq!(result(&common::json(&merged.unwrap())), result(&common::sum(&run)));
}

#[test]
fn a_cancelled_read_gives_no_total_and_adds_nothing() {
    let (cancel, reconciler) = (Cancel::default(), Reconciler::new("{}").unwrap());
    cancel.cancel();
    assert_eq!(embed::sum(vec![corpus("")], "{}", &cancel).unwrap_err().code, "cancelled");
    assert_eq!(reconciler.read(vec![corpus("")], &cancel).unwrap_err().code, "cancelled");
    assert!(parse(reconciler.totals())["usage"]["totalTokens"].is_null());
}

#[test]
fn a_panic_in_a_job_is_an_error_without_its_text() {
    let (sender, results) = std::sync::mpsc::channel::<Result<(), _>>();
    let job = Job::start(|_| panic!("secret"), move |result| sender.send(result).unwrap());
    let error = results.recv().unwrap().unwrap_err();
    assert_eq!((&*error.code, error.message.contains("secret")), ("internal-error", false));
    job.cancel();
    assert!(results.try_recv().is_err());
}
