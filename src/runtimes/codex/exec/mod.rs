//! `codex exec --json`.

mod decode;
mod fold;

use self::decode::ExecEvent;
pub(crate) use self::fold::CodexExec;
use crate::json::Value;
use crate::model::{Code, Version};
use crate::runtimes::{
    Decoded, EarlierUsage, Emitter, FormatSpec, Marker, Reports, SourceRole, Translator,
};

impl Translator for CodexExec {
    const SPEC: FormatSpec = FormatSpec {
        reports: Reports::Turns { cumulative_since: Version(0, 79, 0) },
        has_fixed_types: true,
        reads_long_text: true,
        usage_markers: &[Marker("\"turn.completed", &["\""])],
        thread_markers: &["thread.started\""],
        ..FormatSpec::lines("codex-exec", SourceRole::Stream)
    };
    type Event = ExecEvent;

    fn recognise(event: Value<'_>, name: &str) -> bool {
        decode::recognise(event, name)
    }

    #[inline]
    fn decode(event: Value<'_>) -> Option<Decoded<ExecEvent>> {
        decode::decode(event)
    }

    #[inline]
    fn is_bulk(line: &[u8], _: &mut EarlierUsage) -> bool {
        line.starts_with(br#"{"type":"item."#)
    }

    #[inline]
    fn skim(line: &[u8]) -> Option<(Decoded<ExecEvent>, &[u8])> {
        Some((decode::skim(line)?, line))
    }

    #[inline]
    fn fold(&mut self, event: ExecEvent, out: &mut Emitter) -> Result<(), Code> {
        self.event(event, out)
    }

    fn close(&mut self, out: &mut Emitter) {
        self.abandon_turns(out);
    }

    fn has_unstated_turn(&self) -> bool {
        self.is_running()
    }
}
