//! The files in which Claude Code records its sessions and their sub-agents.

mod chain;
mod decode;
mod fold;

use self::decode::TranscriptEvent;
pub(crate) use self::fold::ClaudeTranscript;
use crate::json::Value;
use crate::model::Code;
use crate::runtimes::{Decoded, Emitter, FormatSpec, Remarked, SourceRole, Translator};

impl Translator for ClaudeTranscript {
    const SPEC: FormatSpec = FormatSpec {
        may_be_empty: true,
        has_usage_after_payload: true,
        usage_markers: super::USAGE_MARKERS,
        openings: &["\"type\"", "\"parentUuid\""],
        ..FormatSpec::lines("claude-transcript", SourceRole::Record)
    };
    type Event = TranscriptEvent;

    fn recognise(event: Value<'_>, name: &str) -> bool {
        decode::recognise(event, name)
    }

    #[inline]
    fn decode(event: Value<'_>) -> Option<Decoded<TranscriptEvent>> {
        decode::decode(event)
    }

    fn remarks(event: Value<'_>, out: &mut Remarked) {
        super::remarks::remarks(event, out);
    }

    #[inline]
    fn fold(&mut self, event: TranscriptEvent, out: &mut Emitter) -> Result<(), Code> {
        self.event(event, out);
        Ok(())
    }

    fn close(&mut self, out: &mut Emitter) {
        self.end(out);
    }

    fn has_unstated_turn(&self) -> bool {
        self.awaits_first_reply()
    }
}
