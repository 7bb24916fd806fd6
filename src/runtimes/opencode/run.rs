//! `opencode run --format json`.

use std::sync::LazyLock;

use memchr::memmem::Finder;

use super::STEP_MARKERS;
use super::fold::Sessions;
use super::part::{SessionEvent, Update, part};
use crate::json::Value;
use crate::model::{Code, Time};
use crate::runtimes::{Decoded, Emitter, FormatSpec, SourceRole, Translator, string_after};

#[derive(Clone, Debug, Default)]
pub(crate) struct OpenCodeRun(Sessions);

impl Translator for OpenCodeRun {
    const SPEC: FormatSpec = FormatSpec {
        has_fixed_types: true,
        usage_markers: STEP_MARKERS,
        ..FormatSpec::lines("opencode-run", SourceRole::Stream)
    };
    type Event = SessionEvent;

    fn recognise(event: Value<'_>) -> bool {
        recognise(event)
    }

    #[inline]
    fn decode(event: Value<'_>) -> Option<Decoded<SessionEvent>> {
        decode(event)
    }

    #[inline]
    fn skim(line: &[u8]) -> Option<(Decoded<SessionEvent>, &[u8])> {
        Some((skim(line)?, line))
    }

    fn could_be_anyones(event: &SessionEvent) -> bool {
        event.session.is_none() && matches!(event.kind, Update::Error { .. })
    }

    #[inline]
    fn fold(&mut self, event: SessionEvent, out: &mut Emitter) -> Result<(), Code> {
        self.0.event(event, out)
    }
}

fn recognise(event: Value<'_>) -> bool {
    match event.get("type").str() {
        Some("step_start" | "step_finish" | "text" | "tool_use" | "reasoning") => {
            event.get("part").is_object()
        }
        Some("error") => event.get("sessionID").exists(),
        _ => false,
    }
}

fn decode(event: Value<'_>) -> Option<Decoded<SessionEvent>> {
    let [name, body, session, time] = event.pick(["type", "part", "sessionID", "timestamp"]);
    let part_type = match name.str()? {
        "step_start" => "step-start",
        "step_finish" => "step-finish",
        "tool_use" => "tool",
        name @ ("text" | "reasoning") => name,
        "error" => {
            let overflow = event.get("error").get("name").str() == Some("ContextOverflowError");
            let (time, kind) =
                (time.integer().and_then(Time::from_millis), Update::Error { overflow });
            return Some(Decoded::Event(SessionEvent {
                session: session.id(),
                message: None,
                time,
                kind,
            }));
        }
        other => return Some(Decoded::unknown(&[other], event)),
    };
    Some(part(part_type, body, session, time))
}

fn skim(line: &[u8]) -> Option<Decoded<SessionEvent>> {
    static TASK: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new(r#""task""#));
    static SYNTHETIC: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new(r#""synthetic""#));
    // Key order varies, so look through the whole line for the one word that would matter.
    let word = match string_after(line, r#"{"type":""#)?.0 {
        b"tool_use" => &TASK,
        b"text" => &SYNTHETIC,
        b"reasoning" => return Some(Decoded::Ignored),
        _ => return None,
    };
    word.find(line).is_none().then_some(Decoded::Ignored)
}
