//! The document that `--usage-output-file` writes: the session's counter, with no session id.

use serde::{Deserialize, Serialize};

use super::Counter;
use crate::json::Value;
use crate::model::{Code, Covers, Fact, Time, Total, id};
use crate::runtimes::{Decoded, Emitter, FormatSpec, SourceRole, Translator, time_in};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct CopilotUsage;

impl Translator for CopilotUsage {
    const SPEC: FormatSpec = FormatSpec {
        openings: &["\"totalPremiumRequestCost\""],
        ..FormatSpec::lines("copilot-usage", SourceRole::Stream)
    };
    type Event = (Time, Counter);

    fn recognise(event: Value<'_>, name: &str) -> bool {
        name.is_empty()
            && event.pick(["sessionStartTime", "modelMetrics"]).iter().all(|it| it.exists())
    }

    fn decode(event: Value<'_>) -> Option<Decoded<Self::Event>> {
        let [began, models] = event.pick(["sessionStartTime", "modelMetrics"]);
        let began = time_in(began).filter(|_| models.is_object())?;
        let has_drifted = models.members().any(|(_, it)| super::has_drifted(it.get("usage")));
        let counter = Counter::read(models).map_or(Decoded::BAD_USAGE, Decoded::Event);
        Some(counter.map(|counter| (began, counter)).drifted_if(has_drifted))
    }

    fn fold(&mut self, (began, counter): Self::Event, out: &mut Emitter) -> Result<(), Code> {
        let start = super::start_id(began);
        out.begin_thread(start.clone());
        out.time = Some(began);
        let total =
            Total::new("usage-file", id::local(counter.requests), counter.spent, Covers::Thread);
        out.fact(Fact::Total(Box::new(Total {
            may_include_earlier: true,
            unless: Some(start),
            ..total
        })));
        Ok(())
    }
}
