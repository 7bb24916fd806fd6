//! A made-up agent, which exists only in tests. It shows all that a new runtime needs.

use serde::{Deserialize, Serialize};

use super::{
    Decoded, Emitter, Files, FormatSpec, LaunchSpec, Marker, Rules, RuntimeSpec, SourceRole,
    Translator, has_unknown_counts, nested_usage,
};
use crate::json::Value;
use crate::model::{Code, Fact, Id, Request, Time, Turn, TurnState, Usage, Version};

pub(super) const SPEC: RuntimeSpec = RuntimeSpec {
    name: "demo",
    qualified: Version(1, 0, 0),
    derives_from: None,
    files: Files::NONE,
    client_flags: &[],
    launch: LaunchSpec::PLAIN,
    rules: Rules::PLAIN,
    telemetry: None,
    earlier_usage: "",
};

const COUNTS: [&str; 5] =
    ["input_tokens", "output_tokens", "cached_tokens", "written_tokens", "thought_tokens"];

/// What the fold remembers: the turn that is open.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct DemoLog(Option<Id>);

#[derive(Debug)]
pub(crate) enum DemoEvent {
    Asked { chat: Id, turn: Id, time: Option<Time> },
    Billed { id: Box<str>, model: Option<Id>, usage: Usage },
    Done,
}

impl Translator for DemoLog {
    const SPEC: FormatSpec = FormatSpec {
        usage_markers: &[Marker("\"billed", &["\""])],
        openings: &["\"demo\""],
        ..FormatSpec::lines("demo-log", SourceRole::Record)
    };
    type Event = DemoEvent;

    fn recognise(event: Value<'_>, _: &str) -> bool {
        event.get("demo").str().is_some()
    }

    fn decode(event: Value<'_>) -> Option<Decoded<DemoEvent>> {
        let [name, id, counts] = event.pick(["demo", "id", "usage"]);
        Some(match name.str()? {
            "asked" => match event.get("chat").id().zip(id.id()) {
                Some((chat, turn)) => {
                    let time = event.get("at").str().and_then(Time::parse);
                    Decoded::Event(DemoEvent::Asked { chat, turn, time })
                }
                None => Decoded::MALFORMED,
            },
            "billed" => match id.id_str().zip(nested_usage(counts, COUNTS)) {
                Some((id, usage)) => {
                    let (id, model) = (id.into(), event.get("model").id());
                    Decoded::Event(DemoEvent::Billed { id, model, usage })
                        .drifted_if(has_unknown_counts(counts, |key| COUNTS.contains(&key)))
                }
                None => Decoded::BAD_USAGE,
            },
            "done" => Decoded::Event(DemoEvent::Done),
            "said" => Decoded::Ignored,
            other => Decoded::unknown(&[other], event),
        })
    }

    fn fold(&mut self, event: DemoEvent, out: &mut Emitter) -> Result<(), Code> {
        let turn = |id, state| Fact::Turn(Turn { started: true, ..Turn::new(id, state) });
        match event {
            DemoEvent::Asked { chat, turn: id, time } => {
                out.enter(&chat);
                out.at(time);
                self.0 = Some(id.clone());
                out.scope.turn = Some(id.clone());
                out.fact(turn(id, TurnState::Unfinished));
            }
            DemoEvent::Billed { id, model, usage } => {
                out.use_model(model);
                out.fact(Fact::Request(Request::new(id, usage)));
            }
            DemoEvent::Done => {
                let id = self.0.take().ok_or(Code::UnmatchedTerminal)?;
                out.fact(turn(id, TurnState::Completed));
            }
        }
        Ok(())
    }
}
