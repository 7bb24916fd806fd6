//! The JSON-RPC output of `codex app-server`.

mod decode;
mod fold;

use self::decode::Notification;
pub(crate) use self::fold::CodexAppServer;
use crate::json::Value;
use crate::model::Code;
use crate::runtimes::{
    Decoded, EarlierUsage, Emitter, FormatSpec, Marker, Reports, SourceRole, Translator,
};

impl Translator for CodexAppServer {
    const SPEC: FormatSpec = FormatSpec {
        reports: Reports::Counter,
        usage_markers: &[Marker("tokenUsage", &["/updated\"", "\\/updated\""])],
        openings: &["\"method\""],
        ..FormatSpec::lines("codex-app-server", SourceRole::Stream)
    };
    type Event = Notification;

    fn recognise(event: Value<'_>, _: &str) -> bool {
        decode::recognise(event)
    }

    #[inline]
    fn decode(event: Value<'_>) -> Option<Decoded<Notification>> {
        decode::decode(event)
    }

    #[inline]
    fn is_bulk(line: &[u8], _: &mut EarlierUsage) -> bool {
        !line.starts_with(br#"{"method":"thread/tokenUsage"#)
    }

    #[inline]
    fn skim(line: &[u8]) -> Option<(Decoded<Notification>, &[u8])> {
        Some((decode::skim(line)?, line))
    }

    #[inline]
    fn fold(&mut self, event: Notification, out: &mut Emitter) -> Result<(), Code> {
        self.event(event, out);
        Ok(())
    }
}
