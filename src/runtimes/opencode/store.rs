//! `opencode.db`, whose rows are given as the server events that would announce them.

use super::STEP_MARKERS;
use super::fold::Sessions;
use super::part::SessionEvent;
use super::server;
use crate::json::Value;
use crate::model::Code;
use crate::runtimes::{Container, Decoded, Emitter, FormatSpec, SourceRole, Translator};

#[derive(Clone, Debug, Default)]
pub(crate) struct OpenCodeStore(Sessions);

impl Translator for OpenCodeStore {
    const SPEC: FormatSpec = FormatSpec {
        container: Container::Database,
        usage_markers: STEP_MARKERS,
        ..FormatSpec::lines("opencode-store", SourceRole::Record)
    };
    type Event = SessionEvent;

    fn recognise(_: Value<'_>) -> bool {
        false
    }

    #[inline]
    fn decode(event: Value<'_>) -> Option<Decoded<SessionEvent>> {
        server::decode(event)
    }

    #[inline]
    fn fold(&mut self, event: SessionEvent, out: &mut Emitter) -> Result<(), Code> {
        self.0.event(event, out)
    }
}
