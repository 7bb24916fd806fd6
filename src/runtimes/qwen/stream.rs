//! `qwen --output-format stream-json` and `json`. A reply's line shares no id with the chat, and a
//! result has the counter of the whole session.

use serde::{Deserialize, Serialize};

use crate::json::Value;
use crate::model::{
    About, Code, Fact, Fingerprint, Id, StandIn, Turn, TurnState, Until, Usage, Version, id,
};
use crate::runtimes::{
    Decoded, Emitter, Format, FormatSpec, Marker, Remarked, SourceRole, Translator,
    has_unknown_counts,
};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct QwenStream {
    /// The turn that has no result yet, with the tokens of its replies so far.
    running: Option<(Id, u64)>,
    /// An `init` has come, and no line of its turn yet.
    is_starting: bool,
}

#[derive(Debug)]
pub(crate) struct StreamLine {
    session: Id,
    id: Id,
    kind: Kind,
}

#[derive(Debug)]
enum Kind {
    Init {
        version: Option<Version>,
        project: Option<Id>,
        model: Option<Id>,
    },
    /// Only a reply's last line has its usage, and a sub-agent's lines have none.
    Reply {
        usage: Usage,
        model: Option<Id>,
        must_have_usage: bool,
    },
    Result {
        counter: Usage,
        has_failed: bool,
    },
    Progress,
}

impl Translator for QwenStream {
    const SPEC: FormatSpec = FormatSpec {
        resembles: Some(Format::ClaudeStream),
        has_usage_after_payload: true,
        usage_markers: &[Marker("\"total_tokens", &["\":"])],
        ..FormatSpec::lines("qwen-stream", SourceRole::Stream)
    };
    type Event = Box<StreamLine>;

    fn recognise(event: Value<'_>, name: &str) -> bool {
        let has_own_shape = match name {
            "system" => event.get("qwen_code_version").exists(),
            "assistant" => {
                let line = event.get("uuid").str();
                line.is_some() && event.get("message").get("id").str() == line
            }
            "stream_event" => event.get("event").get("goal_state").exists(),
            "result" => {
                let [total, written] =
                    event.get("usage").pick(["total_tokens", "cache_creation_input_tokens"]);
                total.exists() && !written.exists() && !event.get("total_cost_usd").exists()
            }
            _ => false,
        };
        has_own_shape && event.get("session_id").exists()
    }

    fn decode(event: Value<'_>) -> Option<Decoded<Self::Event>> {
        let [name, subtype, session, id, message] =
            event.pick(["type", "subtype", "session_id", "uuid", "message"]);
        let kind = match (name.str()?, subtype.str()) {
            ("system", Some("init")) => {
                let [version, folder, model] = event.pick(["qwen_code_version", "cwd", "model"]);
                let version = version.str().and_then(Version::parse);
                Decoded::Event(Kind::Init { version, project: folder.id(), model: model.id() })
            }
            ("assistant", _) => usage(message).map(|usage| Kind::Reply {
                usage,
                model: message.get("model").repeated_id(),
                must_have_usage: message.get("stop_reason").str() == Some("tool_use")
                    && event.get("parent_tool_use_id").is_nothing(),
            }),
            ("result", _) => usage(event).map(|counter| Kind::Result {
                counter,
                has_failed: event.get("is_error").is_true(),
            }),
            ("user" | "stream_event" | "system", _) => Decoded::Event(Kind::Progress),
            ("control_request" | "control_response", _) => Decoded::Ignored,
            (other, _) => Decoded::unknown(&[other], event),
        };
        Some(match (kind, session.repeated_id().zip(id.id())) {
            (kind, Some((session, id))) => kind.map(|kind| StreamLine { session, id, kind }.into()),
            (Decoded::Event(Kind::Progress) | Decoded::Ignored, None) => Decoded::Ignored,
            (Decoded::Unknown { name, carries_usage }, None) => {
                Decoded::Unknown { name, carries_usage }
            }
            (_, None) => Decoded::MALFORMED,
        })
    }

    fn remarks(event: Value<'_>, out: &mut Remarked) {
        for block in event.get("message").get("content").elements() {
            out.call(block.get("id"), block.get("name"), false);
            out.result(block.get("tool_use_id"), block.get("content"));
        }
    }

    fn fold(&mut self, line: Self::Event, out: &mut Emitter) -> Result<(), Code> {
        let StreamLine { session, id, kind } = *line;
        out.enter(&session);
        // An `init` has the id of its session, so a turn is known by the line after it.
        if matches!(kind, Kind::Reply { .. } | Kind::Result { .. }) || self.is_starting {
            self.begin_turn(&id, out);
        }
        match kind {
            Kind::Init { version, project, model } => {
                out.scope.turn = None;
                out.use_model(model);
                out.about(About { version, project, ..About::default() });
                *self = Self { running: None, is_starting: true };
            }
            Kind::Reply { usage, must_have_usage, .. } if usage.total() == 0 => {
                if must_have_usage {
                    out.gap_until(Code::UsageNotReported, Fingerprint::of(&id), Until::Recorded);
                }
            }
            Kind::Reply { usage, model, .. } => {
                out.use_model(model);
                out.echo(Fingerprint::of(&id), usage);
                if let Some((_, tokens)) = &mut self.running {
                    *tokens = tokens.saturating_add(usage.total());
                }
            }
            Kind::Result { counter, has_failed } => {
                let Some((turn, tokens)) = self.running.take() else { return Ok(()) };
                let state = if has_failed { TurnState::Failed } else { TurnState::Completed };
                state_turn(Turn { level: Some(tokens), ..Turn::new(turn, state) }, out);
                if has_failed || tokens == 0 && counter.total() == 0 {
                    let code = if has_failed { Code::FailedTurn } else { Code::UsageNotReported };
                    out.gap_until(code, Fingerprint::of(&id), Until::Recorded);
                }
                out.fact(Fact::Total(Box::new(super::counter(
                    "result",
                    id,
                    vec![(None, counter)],
                ))));
            }
            Kind::Progress => {}
        }
        Ok(())
    }

    fn close(&mut self, out: &mut Emitter) {
        if self.is_starting {
            let until = Until::Thread(out.thread.id.clone());
            out.gap_until(Code::UnfinishedTurn, Fingerprint::default(), until);
        }
    }

    fn has_unstated_turn(&self) -> bool {
        self.is_starting
    }
}

impl QwenStream {
    fn begin_turn(&mut self, line: &str, out: &mut Emitter) {
        self.is_starting = false;
        if self.running.is_none() {
            let turn = id::local(Fingerprint::of(line));
            out.scope.turn = Some(turn.clone());
            state_turn(Turn::new(turn.clone(), TurnState::Unfinished), out);
            self.running = Some((turn, 0));
        }
    }
}

fn state_turn(turn: Turn, out: &mut Emitter) {
    out.fact(Fact::Turn(Turn { started: true, stand_in: Some(StandIn { until: None }), ..turn }));
}

fn usage(holder: Value<'_>) -> Decoded<Usage> {
    const COUNTS: [&str; 5] = [
        "input_tokens",
        "output_tokens",
        "cache_read_input_tokens",
        "thoughts_tokens",
        "total_tokens",
    ];
    let counts = holder.get("usage");
    let usage = super::usage(counts.pick(COUNTS)).map_or(Decoded::BAD_USAGE, Decoded::Event);
    usage.drifted_if(has_unknown_counts(counts, |key| COUNTS.contains(&key)))
}
