use std::fs;

use crate::{Capture, Code, Summary};
use tempfile::TempDir;

use super::super::captures::{self, CaptureRow};
use super::*;
use crate::read::{Reader, find};

const CAPTURES: [&str; 3] = [
    "codex/0.177.3/resume/exec-2.jsonl",
    "codex/0.120.0/app_resume/app-server-1.jsonl",
    "opencode/1.0.185/multi_step/run-1.jsonl",
];

fn corpus(name: &str) -> Vec<u8> {
    fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus").join(name)).unwrap()
}

/// A ledger, and the path of a capture beside it.
struct Fixture {
    ledger: Ledger,
    path: PathBuf,
    _folder: TempDir,
}

/// A capture that is being recorded. Dropping it simulates a crash.
struct Follower(Capture, Recording);

impl Fixture {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let ledger = Ledger::open(&folder.path().join("ledger.db")).unwrap();
        Self { ledger, path: folder.path().join("run.jsonl"), _folder: folder }
    }

    fn follow_file(&mut self, bytes: &[u8]) -> Follower {
        fs::write(&self.path, bytes).unwrap();
        self.follow(Some(&self.path.clone()), Origin::new("run.jsonl"))
    }

    fn follow(&mut self, path: Option<&Path>, origin: Origin) -> Follower {
        let options = Options::default();
        let recording = Recording::start(&mut self.ledger, path, &origin, &options).unwrap();
        Follower(Capture::new(origin, &options), recording)
    }

    fn feed(
        &mut self,
        Follower(capture, recording): &mut Follower,
        bytes: &[u8],
    ) -> Result<(), Error> {
        bytes.chunks(bytes.len().div_ceil(5).max(1)).try_for_each(|chunk| {
            capture.feed(chunk)?;
            recording.saw(chunk);
            recording.add(&capture.take());
            recording.commit(&mut self.ledger, capture.ending().ok().as_ref())
        })
    }

    fn finish(&mut self, Follower(capture, mut recording): Follower) {
        recording.add(&capture.finish().unwrap());
        recording.finish(&mut self.ledger).unwrap();
    }

    fn import(&mut self) {
        let inputs = find(&self.path, &Origin::default(), false);
        self.ledger.import(inputs, &Reader::new(Options::default())).unwrap();
    }

    fn summary(&mut self) -> Summary {
        assert!(self.ledger.verify().unwrap().ok);
        self.ledger.read(|database| captures::load(database, &[])).unwrap().summary().unwrap()
    }

    #[track_caller]
    fn assert_holds_only(&mut self, bytes: &[u8]) {
        let mut capture = Capture::new(Origin::new("run.jsonl"), &Options::default());
        capture.feed(bytes).unwrap();
        let result = |summary: Summary| (summary.usage, summary.turns, summary.digest);
        assert_eq!(result(self.summary()), result(capture.ending().unwrap().summary().unwrap()));
        assert_eq!(self.ledger.read(CaptureRow::all).unwrap().len(), 1);
    }
}

#[test]
fn a_recorder_that_starts_again_after_a_crash_loses_and_doubles_nothing() {
    for bytes in CAPTURES.map(corpus) {
        let mut fixture = Fixture::new();
        let mut furthest = 0;
        for tenths in [4, 2, 7, 7, 9] {
            let cut = bytes.len() * tenths / 10;
            let mut follower = fixture.follow_file(&bytes);
            fixture.feed(&mut follower, &bytes[..cut]).unwrap();
            furthest = furthest.max(cut);
            fixture.assert_holds_only(&bytes[..furthest]);
        }
        let mut follower = fixture.follow_file(&bytes);
        fixture.feed(&mut follower, &bytes).unwrap();
        fixture.finish(follower);
        fixture.assert_holds_only(&bytes);
    }
}

#[test]
fn imports_before_during_and_after_a_recording_change_nothing() {
    for bytes in CAPTURES.map(corpus) {
        let (first, second) = (bytes.len() / 3, bytes.len() * 2 / 3);
        let mut fixture = Fixture::new();
        let mut follower = fixture.follow_file(&bytes[..first]);
        fixture.import();
        fs::write(&fixture.path, &bytes[..second]).unwrap();
        fixture.feed(&mut follower, &bytes[..first + 1]).unwrap();
        fixture.import();
        fs::write(&fixture.path, &bytes).unwrap();
        fixture.feed(&mut follower, &bytes[first + 1..]).unwrap();
        fixture.assert_holds_only(&bytes);
        fixture.finish(follower);
        fixture.import();
        fixture.assert_holds_only(&bytes);
    }
}

#[test]
fn a_killed_stream_stays_unfinished_unless_its_own_attempt_replays_it() {
    let bytes = corpus(CAPTURES[0]);
    let start: Vec<_> = bytes.split_inclusive(|&byte| byte == b'\n').take(2).collect();
    for (attempt, unfinished) in [(None, 1), (Some("1"), 0)] {
        let mut origin = Origin::new("-");
        Arc::make_mut(&mut origin.binding).attempt_id = attempt.map(Into::into);
        let mut fixture = Fixture::new();
        let mut follower = fixture.follow(None, origin.clone());
        fixture.feed(&mut follower, &start.concat()).unwrap();
        assert_eq!(fixture.summary().turns.unfinished, 1);

        let mut follower = fixture.follow(None, origin);
        fixture.feed(&mut follower, &bytes).unwrap();
        fixture.finish(follower);
        let turns = fixture.summary().turns;
        assert_eq!((turns.completed, turns.unfinished), (1, unfinished));
    }
}

#[test]
fn a_recording_that_conflicts_is_refused_and_leaves_the_ledger_sound() {
    let step = |id: &str, total: u64| {
        let tokens = format!(r#"{{"total":{total},"input":{total},"output":0}}"#);
        let part = format!(r#"{{"id":"{id}","sessionID":"s","reason":"stop","tokens":{tokens}}}"#);
        format!("{{\"type\":\"step_finish\",\"sessionID\":\"s\",\"part\":{part}}}\n").into_bytes()
    };
    let mut fixture = Fixture::new();
    fs::write(&fixture.path, step("a", 10)).unwrap();
    fixture.import();
    let mut follower = fixture.follow(None, Origin::new("-"));
    fixture.feed(&mut follower, &step("b", 5)).unwrap();
    let error = fixture.feed(&mut follower, &step("a", 11)).unwrap_err();
    assert!(matches!(error, Error::Capture(error) if error.code == Code::ConflictingId));
    assert_eq!(fixture.summary().usage.tokens.total_tokens, Some(15));
}

#[test]
fn bytes_that_bring_no_fact_cause_no_commit() {
    let mut fixture = Fixture::new();
    let mut follower = fixture.follow(None, Origin::new("-"));
    fixture.feed(&mut follower, &corpus(CAPTURES[2])).unwrap();
    let file = fixture.ledger.path().to_owned();
    let before = fs::read(&file).unwrap();
    fixture.feed(&mut follower, b"noise\nand the start of a long line").unwrap();
    assert!(fs::read(&file).unwrap() == before);
}
