//! The files in which Codex records its threads.

mod ancestry;
mod decode;
mod fold;
mod skim;
mod skim_usage;
mod token_counts;

use self::decode::RolloutEvent;
pub(crate) use self::fold::CodexRollout;
use crate::json::Value;
use crate::model::{Code, Remark};
use crate::runtimes::{
    Decoded, EarlierUsage, Emitter, FormatSpec, Marker, Remarked, SourceRole, Translator,
};

impl Translator for CodexRollout {
    const SPEC: FormatSpec = FormatSpec {
        usage_markers: &[Marker("\"token_", &["count\"", "usage_record\"", "usage\""])],
        thread_markers: &["\"session_meta\""],
        openings: &["\"timestamp\""],
        ..FormatSpec::lines("codex-rollout", SourceRole::Record)
    };
    type Event = RolloutEvent;

    fn recognise(event: Value<'_>, name: &str) -> bool {
        decode::recognise(event, name)
    }

    #[inline]
    fn decode(event: Value<'_>) -> Option<Decoded<RolloutEvent>> {
        decode::decode(event)
    }

    #[inline]
    fn is_bulk(line: &[u8], earlier: &mut EarlierUsage) -> bool {
        skim::is_bulk(line, earlier)
    }

    #[inline]
    fn skim(line: &[u8]) -> Option<(Decoded<RolloutEvent>, &[u8])> {
        skim::skim(line)
    }

    fn remarks(event: Value<'_>, out: &mut Remarked) {
        super::remarks::remarks(event, out);
    }

    fn review(&self, remark: Remark) -> Option<Remark> {
        self.own_remark(remark)
    }

    #[inline]
    fn fold(&mut self, event: RolloutEvent, out: &mut Emitter) -> Result<(), Code> {
        self.event(event, out);
        Ok(())
    }
}
