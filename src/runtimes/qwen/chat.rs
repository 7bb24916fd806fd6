//! A chat, or the file of one of its sub-agents.
//!
//! Every request of the session has an `api_response` line in the chat. The `assistant` lines, here
//! and in a sub-agent's file, repeat some of them under no shared id.

use serde::{Deserialize, Serialize};

use crate::json::Value;
use crate::model::{
    About, BlindSpot, Code, Covers, Fact, Fingerprint, Id, Request, Role, Time, Total, TurnState,
    Until, Usage, Verdict, Version, id,
};
use crate::runtimes::{
    Decoded, Emitter, Format, FormatSpec, Marker, OpenTurn, Remarked, SourceRole, Translator,
    time_in,
};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct QwenChat {
    /// The session has been described, as its own chat does it.
    is_described: bool,
    /// A turn has the id of its prompt.
    turn: Option<OpenTurn>,
    /// The sum of the requests that the session copied from its parent, by model.
    copies: Vec<(Option<Id>, Usage)>,
}

#[derive(Debug)]
pub(crate) struct ChatLine {
    session: Id,
    id: Id,
    time: Option<Time>,
    is_copy: bool,
    /// The line is in a sub-agent's own file.
    is_sidechain: bool,
    kind: Kind,
}

#[derive(Debug)]
enum Kind {
    Prompt {
        version: Option<Version>,
        project: Option<Id>,
    },
    Response {
        usage: Usage,
        model: Option<Id>,
        is_of_sub_agent: bool,
    },
    /// A request failed. Only one that the provider refused has a status, and was not billed.
    Error {
        was_refused: bool,
        is_of_sub_agent: bool,
    },
    Reply {
        usage: Option<Usage>,
        model: Option<Id>,
        calls_tool: bool,
    },
    ToolResult {
        was_cancelled: bool,
    },
}

impl Translator for QwenChat {
    const SPEC: FormatSpec = FormatSpec {
        resembles: Some(Format::ClaudeTranscript),
        has_usage_after_payload: true,
        usage_markers: &[Marker("\"qwen-code.api_", &["response\"", "error\""])],
        openings: &["\"uuid\""],
        ..FormatSpec::lines("qwen-chat", SourceRole::Record)
    };
    type Event = Box<ChatLine>;

    fn recognise(event: Value<'_>, name: &str) -> bool {
        let has_own_shape = match name {
            "user" | "assistant" | "tool_result" => event.get("message").get("parts").exists(),
            "system" => event.get("systemPayload").exists(),
            _ => false,
        };
        has_own_shape && event.pick(["uuid", "sessionId"]).iter().all(|member| member.exists())
    }

    fn decode(event: Value<'_>) -> Option<Decoded<Self::Event>> {
        let [name, subtype, session, id, time, parent, sidechain] = event.pick([
            "type",
            "subtype",
            "sessionId",
            "uuid",
            "timestamp",
            "forkedFrom",
            "isSidechain",
        ]);
        let kind = match (name.str()?, subtype.str()) {
            ("user", None) => {
                let [version, folder] = event.pick(["version", "cwd"]);
                let version = version.str().and_then(Version::parse);
                Decoded::Event(Kind::Prompt { version, project: folder.repeated_id() })
            }
            ("assistant", _) => reply(event),
            ("tool_result", _) => {
                let status = event.get("toolCallResult").get("status").str();
                Decoded::Event(Kind::ToolResult { was_cancelled: status == Some("cancelled") })
            }
            ("system", Some("ui_telemetry")) => telemetry(event, !parent.is_nothing()),
            ("user", _) | ("system", Some("attribution_snapshot" | "chat_compression")) => {
                return Some(Decoded::Ignored);
            }
            ("system", _) if !event.carries_token_counts() => return Some(Decoded::Ignored),
            (other, subtype) => {
                return Some(Decoded::unknown(&[other, "/", subtype.unwrap_or_default()], event));
            }
        };
        let Some((session, id)) = session.repeated_id().zip(id.id()) else {
            return Some(Decoded::MALFORMED);
        };
        let (time, is_copy, is_sidechain) =
            (time_in(time), parent.is_object(), sidechain.is_true());
        Some(kind.map(|kind| ChatLine { session, id, time, is_copy, is_sidechain, kind }.into()))
    }

    fn remarks(event: Value<'_>, out: &mut Remarked) {
        if event.get("subtype").str() == Some("chat_compression") {
            out.compaction(event.get("uuid"));
        }
        for part in event.get("message").get("parts").elements() {
            let [call, result] = part.pick(["functionCall", "functionResponse"]);
            out.call(call.get("id"), call.get("name"), false);
            out.result(result.get("id"), result.get("response"));
        }
    }

    fn fold(&mut self, line: Self::Event, out: &mut Emitter) -> Result<(), Code> {
        let ChatLine { session, id, time, is_copy, is_sidechain, kind } = *line;
        if !id::same(&session, &out.thread.id) {
            *self = Self::default();
            out.begin_thread(session);
        }
        if is_copy {
            self.copy(id, kind, out);
            return Ok(());
        }
        out.at(time);
        if !is_sidechain && !std::mem::replace(&mut self.is_described, true) {
            out.about(About { recorded: true, ..About::default() });
            out.blind_spot(BlindSpot::Suggestion, Fingerprint::default(), Until::Totalled);
        }
        match kind {
            Kind::Prompt { version, project } => {
                out.about(About { version, project, ..About::default() });
                if is_sidechain {
                    // A sub-agent's file has neither its parent's requests nor a sign of its own losses.
                    out.gap_until(Code::SourceGap, Fingerprint::default(), Until::Recorded);
                } else {
                    out.scope.turn = Some(id.clone());
                    self.turn = Some(OpenTurn::new(id));
                    self.step_turn(TurnState::Unfinished, out);
                }
            }
            Kind::Response { usage, .. } if usage.total() == 0 => {
                out.gap(Code::UsageNotReported, Fingerprint::of(&id));
            }
            Kind::Response { usage, model, is_of_sub_agent } => {
                out.use_model(model);
                let role = if is_of_sub_agent { Role::Relayed } else { Role::Own };
                out.fact(Fact::Request(Request::new((*id).into(), usage).in_role(role)));
            }
            Kind::Error { was_refused, is_of_sub_agent } => {
                if !was_refused {
                    out.gap(Code::LostRequest, Fingerprint::of(&id));
                }
                if !is_of_sub_agent {
                    self.step_turn(TurnState::Failed, out);
                }
            }
            Kind::Reply { usage, model, calls_tool } => {
                out.use_model(model);
                if let Some(usage) = usage.filter(|usage| usage.total() > 0) {
                    out.echo(Fingerprint::of(&id), usage);
                }
                let state = if calls_tool { TurnState::Unfinished } else { TurnState::Completed };
                self.step_turn(state, out);
            }
            Kind::ToolResult { was_cancelled: true } => self.step_turn(TurnState::Interrupted, out),
            Kind::ToolResult { was_cancelled: false } => self.step_turn(TurnState::Unfinished, out),
        }
        Ok(())
    }
}

impl QwenChat {
    /// Leaves out a line that a fork copied, and states how much of the fork's counter such lines are.
    fn copy(&mut self, id: Id, kind: Kind, out: &mut Emitter) {
        let Kind::Response { usage, model, .. } = kind else { return };
        out.uncounted(Verdict::Inherited, Some(usage), || id);
        let known = self.copies.iter().position(|(other, _)| *other == model);
        match known.or((self.copies.len() == MAX_MODELS).then_some(0)) {
            Some(at) => self.copies[at].1 = self.copies[at].1.plus(usage).unwrap_or(usage),
            None => self.copies.push((model, usage)),
        }
        let copies = Total::new("copies", id::local("copies"), self.copies.clone(), Covers::Copies);
        out.fact(Fact::Total(Box::new(copies)));
    }

    fn step_turn(&mut self, state: TurnState, out: &mut Emitter) {
        if let Some(turn) = &mut self.turn {
            turn.step(state, out);
        }
    }
}

/// The sum of the copies is stated anew with each, so its length is bounded. Further models are
/// added to the first.
const MAX_MODELS: usize = 32;

fn reply(line: Value<'_>) -> Decoded<Kind> {
    let [counts, model, message] = line.pick(["usageMetadata", "model", "message"]);
    // The names are Gemini's, but here the candidates include the thoughts.
    let usage = super::usage(counts.pick([
        "promptTokenCount",
        "candidatesTokenCount",
        "cachedContentTokenCount",
        "thoughtsTokenCount",
        "totalTokenCount",
    ]));
    let calls_tool = message.get("parts").elements().any(|part| part.get("functionCall").exists());
    Decoded::Event(Kind::Reply { usage, model: model.repeated_id(), calls_tool })
}

fn telemetry(line: Value<'_>, is_copy: bool) -> Decoded<Kind> {
    const COUNTS: [&str; 5] = [
        "input_token_count",
        "output_token_count",
        "cached_content_token_count",
        "thoughts_token_count",
        "total_token_count",
    ];
    let event = line.get("systemPayload").get("uiEvent");
    let [name, model, agent, status] =
        event.pick(["event.name", "model", "subagent_name", "status_code"]);
    let is_of_sub_agent = !agent.is_nothing();
    let has_drifted = || {
        let mut counts = event.members().filter(|(key, _)| key.ends_with("_token_count"));
        // A line that names another session is a copy, marked in a way that we do not know.
        let names_session = |holder: Value<'_>| holder.get("sessionId").exists();
        let is_marked = |member: Value<'_>| {
            names_session(member) || member.members().any(|(_, inner)| names_session(inner))
        };
        counts.any(|(key, count)| !COUNTS.contains(&key) && count.holds_nonzero_number())
            || !event.get("total_token_count").exists()
            || !is_copy && line.members().any(|(_, member)| is_marked(member))
    };
    match name.str() {
        Some("qwen-code.api_response") => super::usage(event.pick(COUNTS))
            .map_or(Decoded::BAD_USAGE, Decoded::Event)
            .map(|usage| Kind::Response { usage, model: model.repeated_id(), is_of_sub_agent })
            .drifted_if(has_drifted()),
        Some("qwen-code.api_error") => {
            Decoded::Event(Kind::Error { was_refused: !status.is_nothing(), is_of_sub_agent })
        }
        _ if line.carries_token_counts() => Decoded::Invalid(Code::UnknownEvent),
        _ => Decoded::Ignored,
    }
}
