//! `usage_record.jsonl`, in which each process that exits leaves its session's counter.

use serde::{Deserialize, Serialize};

use crate::json::Value;
use crate::model::{About, ByModel, Code, Fact, Id, Time, Total, id};
use crate::runtimes::{Decoded, Emitter, FormatSpec, Marker, SourceRole, Translator};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct QwenUsage;

#[derive(Debug)]
pub(crate) struct Exit {
    session: Id,
    time: Time,
    project: Option<Id>,
    spent: ByModel,
}

impl Translator for QwenUsage {
    const SPEC: FormatSpec = FormatSpec {
        usage_markers: &[Marker("\"thoughtsTokens", &["\":"])],
        openings: &["\"version\":1,\"sessionId\""],
        ..FormatSpec::lines("qwen-usage", SourceRole::Record)
    };
    type Event = Exit;

    fn recognise(event: Value<'_>, name: &str) -> bool {
        let keys = ["sessionId", "startTime", "durationMs", "models"];
        name.is_empty() && event.pick(keys).iter().all(|member| member.exists())
    }

    fn decode(event: Value<'_>) -> Option<Decoded<Exit>> {
        let [session, time, project, models] =
            event.pick(["sessionId", "timestamp", "project", "models"]);
        let session = session.id().filter(|_| models.is_object())?;
        let of_model = |(model, counts): (&str, Value<'_>)| {
            let keys =
                ["inputTokens", "outputTokens", "cachedTokens", "thoughtsTokens", "totalTokens"];
            Some((id::if_short(model), super::usage(counts.pick(keys))?))
        };
        let spent = models.members().map(of_model).collect::<Option<_>>();
        Some(match spent.zip(time.integer().and_then(Time::from_millis)) {
            Some((spent, time)) => {
                Decoded::Event(Exit { session, time, project: project.id(), spent })
            }
            None => Decoded::BAD_USAGE,
        })
    }

    fn fold(
        &mut self,
        Exit { session, time, project, spent }: Exit,
        out: &mut Emitter,
    ) -> Result<(), Code> {
        out.begin_thread(session);
        out.time = Some(time);
        out.about(About { project, ..About::default() });
        let counter = super::counter("history", id::local(time.millis()), spent);
        out.fact(Fact::Total(Box::new(Total { until: Some(time), ..counter })));
        Ok(())
    }
}
