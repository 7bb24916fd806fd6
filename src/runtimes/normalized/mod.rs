//! truetally's own records, which `export` writes and any other program may write too.

mod decode;
mod fold;

use self::decode::NormalizedRecord;
pub(crate) use self::fold::Normalized;
pub(super) use super::otlp::Otlp;
use crate::json::Value;
use crate::model::{Code, Version};
use crate::runtimes::{
    Decoded, Emitter, Files, FormatSpec, LaunchSpec, Marker, Rules, RuntimeSpec, SourceRole,
    Translator,
};

pub(super) const SPEC: RuntimeSpec = RuntimeSpec {
    name: "unknown",
    qualified: Version(1, 0, 0),
    derives_from: None,
    files: Files::NONE,
    client_flags: &[],
    launch: LaunchSpec::PLAIN,
    rules: Rules::PLAIN,
    telemetry: None,
    earlier_usage: "A counter may have started before the records did.",
};

impl Translator for Normalized {
    const SPEC: FormatSpec = FormatSpec {
        refuses_invalid_usage: true,
        reads_long_text: true,
        usage_markers: &[Marker("\"counterId", &["\""])],
        openings: &["\"schemaVersion\""],
        ..FormatSpec::lines("normalized", SourceRole::Export)
    };
    type Event = Box<NormalizedRecord>;

    fn recognise(event: Value<'_>, _: &str) -> bool {
        decode::recognise(event)
    }

    #[inline]
    fn decode(event: Value<'_>) -> Option<Decoded<Box<NormalizedRecord>>> {
        decode::decode(event)
    }

    #[inline]
    fn fold(&mut self, event: Box<NormalizedRecord>, out: &mut Emitter) -> Result<(), Code> {
        self.record(*event, out)
    }
}
