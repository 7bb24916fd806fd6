//! The files in which Gemini CLI records its sessions: lines of edits, or in older releases one document.

mod decode;
mod fold;
mod remarks;

use self::decode::ChatEntry;
pub(crate) use self::fold::GeminiChat;
use crate::json::Value;
use crate::model::Code;
use crate::runtimes::{
    Container, Decoded, Emitter, FormatSpec, Marker, Remarked, SourceRole, Translator,
};

impl Translator for GeminiChat {
    const SPEC: FormatSpec = FormatSpec {
        container: Container::Document(&[&["messages"]]),
        has_usage_after_payload: true,
        usage_markers: &[Marker("\"type\":\"gemini", &["\""]), Marker("\"agentId", &["\""])],
        openings: &["\"sessionId\"", "\"$set\""],
        ..FormatSpec::lines("gemini-chat", SourceRole::Record)
    };
    type Event = Vec<ChatEntry>;

    fn recognise(event: Value<'_>, name: &str) -> bool {
        decode::recognise(event, name)
    }

    #[inline]
    fn decode(event: Value<'_>) -> Option<Decoded<Vec<ChatEntry>>> {
        decode::decode(event)
    }

    fn remarks(event: Value<'_>, out: &mut Remarked) {
        remarks::remarks(event, out);
    }

    #[inline]
    fn fold(&mut self, event: Vec<ChatEntry>, out: &mut Emitter) -> Result<(), Code> {
        for entry in event {
            self.entry(entry, out);
        }
        Ok(())
    }

    fn close(&mut self, out: &mut Emitter) {
        self.end(out);
    }
}
