//! A request that several threads show lies in one of them, whichever capture comes first.

use serde_json::json;
use truetally::{Capture, Options, Origin, State};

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
