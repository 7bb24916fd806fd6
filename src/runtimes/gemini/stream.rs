//! `gemini --output-format stream-json`. Only its last event has usage: that of the whole process.

use serde::{Deserialize, Serialize};

use super::{RESULTS, tokens};
use crate::json::Value;
use crate::model::{
    Code, Covers, Fact, Fingerprint, Id, Item, StandIn, Time, Total, Turn, TurnState, Usage, id,
};
use crate::runtimes::{Decoded, Emitter, FormatSpec, Marker, SourceRole, Translator};

/// A chat may stamp the last reply a moment after the result. No other process starts this soon.
const SLACK_MILLIS: i64 = 100;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct GeminiStream {
    /// The id and the time of the process that has no result yet.
    running: Option<(Id, Option<Time>)>,
}

#[derive(Debug)]
pub(crate) enum StreamEvent {
    Init { session: Id, time: Option<Time> },
    Item(Item),
    Result { spent: Vec<(Option<Id>, Usage)>, has_failed: bool, time: Option<Time> },
}

impl Translator for GeminiStream {
    const SPEC: FormatSpec = FormatSpec {
        usage_markers: &[Marker("\"stats\":", &["{\"total_tokens\""])],
        ..FormatSpec::lines("gemini-stream", SourceRole::Stream)
    };
    type Event = StreamEvent;

    fn recognise(event: Value<'_>, name: &str) -> bool {
        let has = |key| event.get(key).exists();
        let has_own_shape = match name {
            "init" => has("session_id") && has("model"),
            "tool_use" | "tool_result" => has("tool_id"),
            "result" => has("status") && has("stats"),
            _ => false,
        };
        has_own_shape && has("timestamp")
    }

    fn decode(event: Value<'_>) -> Option<Decoded<StreamEvent>> {
        let [name, timestamp, status] = event.pick(["type", "timestamp", "status"]);
        let time = || timestamp.str().and_then(Time::parse);
        Some(match name.str()? {
            "init" => match event.get("session_id").id() {
                Some(session) => Decoded::Event(StreamEvent::Init { session, time: time() }),
                None => Decoded::MALFORMED,
            },
            "result" => {
                let has_failed = status.str() != Some("success");
                let stats = event.get("stats");
                match spent(stats).or_else(|| (has_failed && stats.is_nothing()).then(Vec::new)) {
                    Some(spent) => {
                        Decoded::Event(StreamEvent::Result { spent, has_failed, time: time() })
                    }
                    None => Decoded::BAD_USAGE,
                }
            }
            "tool_result" => {
                let status = status
                    .str()
                    .map(|status| if status == "success" { "completed" } else { status });
                Decoded::Event(StreamEvent::Item(Item::new("tool", status, None)))
            }
            "message" | "tool_use" | "error" => Decoded::Ignored,
            other => Decoded::unknown(&[other], event),
        })
    }

    fn fold(&mut self, event: StreamEvent, out: &mut Emitter) -> Result<(), Code> {
        match event {
            StreamEvent::Init { session, time } => {
                // A result has no id, so a process is known by when it began.
                let id = id::local(time.map_or(0, Time::millis));
                out.thread.id = session;
                out.time = time;
                out.scope.turn = Some(id.clone());
                state_turn(Turn::new(id.clone(), TurnState::Unfinished), None, out);
                self.running = Some((id, time));
            }
            StreamEvent::Item(item) => out.item(item),
            StreamEvent::Result { spent, has_failed, time } => {
                let Some((id, began)) = self.running.take() else {
                    // The session and the start that would place it are unknown, or it is a repeat.
                    out.gap(Code::UnmatchedTerminal, Fingerprint::default());
                    return Ok(());
                };
                let until = time.map(|time| time.plus_millis(SLACK_MILLIS));
                let state = if has_failed { TurnState::Failed } else { TurnState::Completed };
                state_turn(Turn::new(id.clone(), state), until, out);
                out.at(time);
                let total =
                    Total { until, ..Total::new(RESULTS, id.clone(), spent, Covers::From(began)) };
                if has_failed || total.tokens() == 0 {
                    out.gap(
                        if has_failed { Code::FailedTurn } else { Code::UsageNotReported },
                        Fingerprint::of(&id),
                    );
                }
                out.use_provider(super::provider(total.usage.iter().map(|(model, _)| model)));
                out.fact(Fact::Total(Box::new(total)));
            }
        }
        Ok(())
    }
}

pub(super) fn state_turn(turn: Turn, until: Option<Time>, out: &mut Emitter) {
    out.fact(Fact::Turn(Turn { started: true, stand_in: Some(StandIn { until }), ..turn }));
}

/// The total by model, or as one if the models do not add up to it.
fn spent(stats: Value<'_>) -> Option<Vec<(Option<Id>, Usage)>> {
    let whole = usage(stats)?;
    let of_model = |(model, stats): (&str, _)| Some((id::if_short(model), usage(stats)?));
    let models: Option<Vec<(_, Usage)>> = stats.get("models").members().map(of_model).collect();
    let adds_up = |models: &Vec<(_, Usage)>| {
        models.iter().map(|(_, usage)| usage.total()).fold(0, u64::saturating_add) == whole.total()
    };
    Some(models.filter(adds_up).unwrap_or_else(|| vec![(None, whole)]))
}

/// Thoughts and tool prompts are only in the total. Both go under output, since they cannot be told apart.
fn usage(stats: Value<'_>) -> Option<Usage> {
    let [total, input, output, cached] =
        stats.pick(["total_tokens", "input_tokens", "output_tokens", "cached"]);
    let (input, reply) = (input.count()?, output.count()?);
    let output = total.count()?.checked_sub(input).filter(|&rest| rest >= reply)?;
    tokens::usage(input, output, cached.optional_count()?, None)
}
