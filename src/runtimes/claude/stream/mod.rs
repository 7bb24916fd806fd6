//! `claude -p --output-format stream-json`, and `json`, which prints its `result` alone.

mod decode;
mod fold;

use self::decode::StreamEvent;
pub(crate) use self::fold::ClaudeStream;
use crate::json::Value;
use crate::model::Code;
use crate::runtimes::{Decoded, Emitter, FormatSpec, Remarked, SourceRole, Translator};

impl Translator for ClaudeStream {
    const SPEC: FormatSpec = FormatSpec {
        has_usage_after_payload: true,
        usage_markers: super::USAGE_MARKERS,
        ..FormatSpec::lines("claude-stream", SourceRole::Stream)
    };
    type Event = StreamEvent;

    fn recognise(event: Value<'_>, name: &str) -> bool {
        decode::recognise(event, name)
    }

    #[inline]
    fn decode(event: Value<'_>) -> Option<Decoded<StreamEvent>> {
        decode::decode(event)
    }

    fn remarks(event: Value<'_>, out: &mut Remarked) {
        super::remarks::remarks(event, out);
    }

    #[inline]
    fn fold(&mut self, event: StreamEvent, out: &mut Emitter) -> Result<(), Code> {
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
