//! `opencode run --format json`.

use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

use super::STEP_MARKERS;
use super::event::{SessionEvent, Update, millis};
use super::fold::Sessions;
use super::part::part;
use crate::json::{Value, Word};
use crate::model::Code;
use crate::runtimes::{
    Decoded, EarlierUsage, Emitter, FormatSpec, Remarked, SourceRole, Translator, string_after,
};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct OpenCodeRun(Sessions);

impl Translator for OpenCodeRun {
    const SPEC: FormatSpec = FormatSpec {
        has_fixed_types: true,
        usage_markers: STEP_MARKERS,
        ..FormatSpec::lines("opencode-run", SourceRole::Stream)
    };
    type Event = SessionEvent;

    fn recognise(event: Value<'_>, name: &str) -> bool {
        recognise(event, name)
    }

    #[inline]
    fn decode(event: Value<'_>) -> Option<Decoded<SessionEvent>> {
        decode(event)
    }

    #[inline]
    fn is_bulk(line: &[u8], _: &mut EarlierUsage) -> bool {
        let name = line.strip_prefix(br#"{"type":""#).unwrap_or_default();
        name.starts_with(b"text\"")
            || name.starts_with(b"tool_use\"")
            || name.starts_with(b"reasoning\"")
            || name.starts_with(b"step_start\"")
    }

    #[inline]
    fn skim(line: &[u8]) -> Option<(Decoded<SessionEvent>, &[u8])> {
        Some((skim(line)?, line))
    }

    fn may_be_quoted_in_noise(event: &SessionEvent) -> bool {
        event.session.is_none() && matches!(event.kind, Update::Error { .. })
    }

    fn remarks(event: Value<'_>, out: &mut Remarked) {
        super::remarks::remarks(event, out);
    }

    #[inline]
    fn fold(&mut self, event: SessionEvent, out: &mut Emitter) -> Result<(), Code> {
        self.0.event(event, out)
    }
}

fn recognise(event: Value<'_>, name: &str) -> bool {
    match name {
        "step_start" | "step_finish" | "text" | "tool_use" | "reasoning" => {
            event.get("part").is_object()
        }
        "error" => event.get("sessionID").exists(),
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
            let [name, kind] = event.get("error").pick(["name", "type"]);
            let is_v2 = kind.exists() && !name.exists();
            let kind =
                Update::Error { may_recover: is_v2 || name.str() == Some("ContextOverflowError") };
            return Some(Decoded::Event(SessionEvent {
                is_v2,
                ..SessionEvent::new(session.id(), millis(time), kind)
            }));
        }
        other => return Some(Decoded::unknown(&[other], event)),
    };
    Some(part(part_type, body, session, time))
}

fn skim(line: &[u8]) -> Option<Decoded<SessionEvent>> {
    static IN_TOOL: LazyLock<[Word; 2]> =
        LazyLock::new(|| [r#""task""#, r#""partID""#].map(Word::new));
    static IN_TEXT: LazyLock<[Word; 2]> =
        LazyLock::new(|| [r#""synthetic""#, r#"_text-0""#].map(Word::new));
    // Key order varies, so look through the whole line for the one word that would matter.
    let words = match string_after(line, r#"{"type":""#)?.0 {
        b"tool_use" => &*IN_TOOL,
        b"text" => &*IN_TEXT,
        b"reasoning" => return Some(Decoded::Ignored),
        _ => return None,
    };
    words.iter().all(|word| !word.is_in(line)).then_some(Decoded::Ignored)
}
