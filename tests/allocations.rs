//! Counts the allocations of the hot path.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use serde_json::json;
use truetally::{Capture, Filter, Options, Origin, State};

thread_local! {
    static ALLOCATIONS: Cell<u64> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: every call goes to the system allocator unchanged. The counter has no destructor and
// needs no allocation of its own.
#[expect(unsafe_code, reason = "an allocator cannot be written without it")]
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// The allocations that 100 more copies of `lines` cost once the buffers are warm.
fn allocations(opening: &str, lines: &str, skim: bool) -> u64 {
    let mut options = Options::default();
    options.skim = skim;
    let mut capture = Capture::new(Origin::new("a"), &options);
    capture
        .feed(format!("{opening}\n{}", lines.repeat(1 + 600_000 / lines.len())).as_bytes())
        .unwrap();
    let before = ALLOCATIONS.get();
    (0..100).for_each(|_| capture.feed(lines.as_bytes()).unwrap());
    ALLOCATIONS.get() - before
}

const STEP_START: &str = r#"{"type":"step_start","part":{"id":"p"}}"#;

#[test]
fn ignored_events_allocate_nothing() {
    let image = "A".repeat(300_000);
    for (opening, lines) in [
        (
            STEP_START,
            r#"{"type":"text","sessionID":"ses_0123456789abcdef0123456789","part":{"id":"p1","text":"a\nb \ud83d","time":{"end":1}}}
{"type":"tool_use","sessionID":"s","part":{"tool":"bash","state":{"status":"completed","output":"é\t"}}}
INFO plain text from stderr

"#
            .to_owned(),
        ),
        (STEP_START, format!("{{\"type\":\"tool_use\",\"part\":{{\"tool\":\"read\",\"image\":\"{image}\"}}}}\n")),
        (
            r#"{"type":"turn.started"}"#,
            r#"{"type":"item.started","item":{"id":"item_1","type":"command_execution","command":"ls"}}
{"type":"item.completed","item":{"id":"item_1","type":"command_execution","aggregated_output":"a\n","exit_code":0}}
"#
            .to_owned(),
        ),
        (
            r#"{"type":"session_meta","payload":{"id":"t"}}"#,
            r#"{"timestamp":"2026-09-01T10:00:00Z","type":"response_item","payload":{"type":"reasoning","summary":[]}}
{"timestamp":"2026-09-01T10:00:00Z","type":"response_item","payload":{"type":"function_call_output","call_id":"c","output":"a\n"}}
{"timestamp":"2026-09-01T10:00:00Z","type":"event_msg","payload":{"type":"a_type_of_a_later_release"}}
"#
            .to_owned(),
        ),
        (
            r#"{"method":"turn/started","params":{"threadId":"t"}}"#,
            "{\"method\":\"item/agentMessage/delta\",\"params\":{\"threadId\":\"t\",\"delta\":\"a\"}}\n".to_owned(),
        ),
        (
            r#"data: {"type":"server.connected","properties":{}}"#,
            "data: {\"type\":\"message.part.delta\",\"properties\":{\"sessionID\":\"s\",\"delta\":\"a\"}}\n\n".to_owned(),
        ),
    ] {
        for skim in [false, true] {
            assert_eq!(allocations(opening, &lines, skim), 0, "{}", &lines[..60]);
        }
    }
}

#[test]
fn the_allocator_does_count() {
    let step = "{\"type\":\"step_finish\",\"part\":{\"id\":\"p\",\"tokens\":{\"total\":1}}}\n";
    assert!(allocations(STEP_START, step, false) >= 100);
}

/// The allocations of 100 live updates to a thread that has had `history` turns.
fn allocations_of_updates(turn: fn(u32) -> String, history: u32) -> u64 {
    let (mut state, mut filter) = (State::new(), Filter::default());
    filter.live = true;
    state.set_filter(filter);
    let mut capture = Capture::new(Origin::new("a"), &Options::default());
    let mut update = |text: String| {
        capture.feed(text.as_bytes()).unwrap();
        state.merge(capture.take());
        state.tally().unwrap().turns().completed
    };
    update((0..history).map(turn).collect());
    update(turn(history));
    let before = ALLOCATIONS.get();
    (history + 1..history + 101).for_each(|nth| assert_eq!(update(turn(nth)), u64::from(nth) + 1));
    ALLOCATIONS.get() - before
}

#[test]
fn a_live_update_allocates_no_more_in_a_longer_thread() {
    let opencode = |nth| {
        let part = json!({"id": format!("p{nth}"), "reason": "stop", "tokens": {"total": 1}});
        format!("{}\n", json!({"type": "step_finish", "sessionID": "s", "part": part}))
    };
    let rollout = |nth| {
        let mark = |kind| json!({"type": "event_msg", "payload": {"type": kind, "turn_id": format!("t{nth}")}});
        format!("{}\n{}\n", mark("task_started"), mark("task_complete"))
    };
    for turn in [opencode, rollout] {
        let [short, long] = [100, 5000].map(|history| allocations_of_updates(turn, history));
        assert!(long <= short + short / 10, "{long} against {short}");
    }
}
