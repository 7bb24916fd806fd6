//! A state with many threads packs the short ones, which must change nothing.

use serde_json::json;
use truetally::{Capture, Options, Origin, State};

use crate::common;

fn read(name: &str, text: &[u8]) -> Option<State> {
    let mut options = Options::default();
    (options.projects, options.states_reach) = (true, true);
    let mut origin = Origin::new(name);
    origin.keep_going = true;
    let mut capture = Capture::new(origin, &options);
    capture.feed(text).and_then(|()| capture.finish()).ok()
}

fn merged(states: impl IntoIterator<Item = State>) -> State {
    states.into_iter().fold(State::new(), |mut all, state| {
        all.merge(state);
        all
    })
}

/// The summary, and the entries and facts of the recordings.
fn contents(mut state: State) -> Vec<String> {
    let mut contents = vec![format!("{:?}", state.summary())];
    let visit = |entry: &truetally::Entry<'_>| {
        contents.extend((entry.path != "filler").then(|| format!("{entry:?}")));
    };
    state.entries(visit).unwrap();
    let records = state.records().filter(|(origin, _)| origin.path != "filler");
    contents.extend(records.map(|record| format!("{record:?}")));
    contents
}

#[test]
fn recordings_are_the_same_before_and_after_thousands_of_other_threads() {
    let line = |nth| format!(r#"{{"type":"step_start","sessionID":"s{nth}","part":{{}}}}"#) + "\n";
    let filler = read("filler", (0..2000).map(line).collect::<String>().as_bytes()).unwrap();
    // A thread's second capture unpacks it again, so the last round leaves few packed.
    for (name, least_packed) in [("/rollout-", 10), ("/run-", 5), ("", 0)] {
        let paths = common::scenarios().into_iter().flat_map(|folder| common::streams(&folder));
        let paths = paths.rev().filter(|path| path.to_string_lossy().contains(name));
        let recordings: Vec<_> =
            paths.filter_map(|path| read(&path.to_string_lossy(), &common::text(&path))).collect();
        let plain = contents(merged(recordings.iter().chain([&filler]).cloned()));
        let packed = merged([&filler].into_iter().chain(&recordings).cloned());
        let count = format!("{packed:?}").matches("packed: Some").count();
        assert!(count >= least_packed, "{name}: {count}");
        let packed = contents(packed);
        assert_eq!(packed.len(), plain.len());
        packed.iter().zip(&plain).for_each(|(packed, plain)| assert_eq!(packed, plain));
    }
}

#[test]
fn a_request_in_two_sessions_has_one_time_in_any_order() {
    let reply = |session: &str, millis: u32| {
        let message = json!({"id": "m", "stop_reason": "end_turn", "usage": {"input_tokens": 5, "output_tokens": 1}});
        let time = format!("2026-09-01T00:00:00.{millis:03}Z");
        json!({"type": "assistant", "message": message, "uuid": "u", "timestamp": time,
            "sessionId": session, "isSidechain": false})
    };
    let mut printed = reply("own", 9);
    let members = printed.as_object_mut().unwrap();
    members.retain(|key, _| !matches!(&**key, "sessionId" | "isSidechain"));
    members
        .extend([("session_id".into(), json!("own")), ("parent_tool_use_id".into(), json!(null))]);
    let lines = [reply("own", 1), reply("fork", 5), printed];
    for order in [[0, 1, 2], [2, 1, 0], [1, 0, 2]] {
        let mut state = State::new();
        for nth in order {
            let mut capture = Capture::new(Origin::new(nth.to_string()), &Options::default());
            capture.feed(format!("{}\n", lines[nth]).as_bytes()).unwrap();
            state.merge(capture.finish().unwrap());
        }
        let mut times = Vec::new();
        let visit = |entry: &truetally::Entry<'_>| {
            if matches!(entry.kind, truetally::EntryKind::Usage(_)) {
                times.push(entry.time.unwrap().millis() % 1000);
            }
        };
        state.entries(visit).unwrap();
        assert_eq!(times, [1], "{order:?}");
    }
}
