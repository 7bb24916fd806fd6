//! Folds a chat: which replies are this session's own, and which prompts were never answered.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::decode::{Body, ChatEntry, Header, Reply};
use crate::model::{
    About, BlindSpot, Code, Fact, Fingerprint, Gap, Id, Item, Request, Time, TurnState, Until,
    Usage, Verdict,
};
use crate::runtimes::{Emitter, Mark, OpenTurn, gemini};

/// What the fold remembers of one session. Concatenated files each start afresh.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct GeminiChat {
    began: Option<Time>,
    is_sub_agent: bool,
    /// The entries that came before their header, with their lines, if a header is known to follow.
    before_header: Option<Vec<(ChatEntry, u64)>>,
    /// The session was imported from a file, and its own messages have not begun yet.
    is_copying: bool,
    /// A turn has the id of its prompt.
    turn: Option<OpenTurn>,
    /// A compression is writing the history that it keeps again.
    is_rewriting: bool,
    /// A process has resumed the session, and has sent no prompt yet.
    has_just_resumed: bool,
    last: Option<LastReply>,
}

/// The last reply, which is written again whenever one of its tool calls changes.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct LastReply {
    id: Id,
    mark: Mark,
    usage: Option<Usage>,
    prompt_tokens: Option<u64>,
    /// The reply's usage is not stated yet, because it may turn out to be that of the next reply.
    is_held_back: bool,
    #[serde(skip)]
    items: Vec<Item>,
}

/// Until its last chunk, a reply reports its prompt alone.
fn is_cut(usage: Usage) -> bool {
    usage.tokens().output_tokens == Some(0)
}

impl GeminiChat {
    pub(super) fn entry(&mut self, entry: ChatEntry, out: &mut Emitter) {
        match (entry, &mut self.before_header) {
            (ChatEntry::Header(header), _) => self.header(header, out),
            (ChatEntry::HeaderFollows, waiting) => {
                waiting.get_or_insert_default();
            }
            (entry, Some(waiting)) => waiting.push((entry, out.line)),
            (ChatEntry::Removed, None) => self.is_rewriting = false,
            (ChatEntry::Resumed, None) => {
                self.is_copying = false;
                self.has_just_resumed = true;
            }
            (ChatEntry::Message { id, time, body }, None) => self.message(id, time, body, out),
        }
    }

    fn header(
        &mut self,
        Header { session, began, project, is_sub_agent }: Header,
        out: &mut Emitter,
    ) {
        let waiting = self.before_header.take();
        // A document repeats its header before each message, and may have `kind` only after them.
        let is_new = session != out.thread.id;
        if is_new {
            self.end(out);
            out.begin_thread(session);
            out.time = began;
            self.began = began;
        }
        if is_new || is_sub_agent && !self.is_sub_agent {
            self.is_sub_agent = is_sub_agent;
            let parent = parent_by_folder(&out.scope.origin.path).filter(|id| *id != out.thread.id);
            out.about(About { recorded: true, parent, project, is_sub_agent, ..About::default() });
        }
        self.fold_entries(waiting, out);
    }

    /// Folds the entries that waited for their header, each at its own line.
    fn fold_entries(&mut self, entries: Option<Vec<(ChatEntry, u64)>>, out: &mut Emitter) {
        for (entry, line) in entries.into_iter().flatten() {
            let time = out.at_mark(Mark { line, ..out.mark() }, |out| {
                self.entry(entry, out);
                out.time
            });
            out.at(time);
        }
    }

    fn message(&mut self, id: Id, time: Option<Time>, body: Body, out: &mut Emitter) {
        // The messages that an import copies keep their times, so they are older than the session.
        self.is_copying &= time < self.began;
        if self.is_copying {
            if let Body::Reply(reply) = body {
                out.uncounted(Verdict::Inherited, reply.usage, || id);
            }
            return;
        }
        if out.thread.id.is_empty() {
            out.gap(Code::SourceGap, Fingerprint::default());
        }
        // A resume answers the killed turn with a reply that has no usage. That loss belongs to the
        // killed turn's time, and not to the run that resumed.
        let closes_killed_turn = std::mem::take(&mut self.has_just_resumed)
            && matches!(&body, Body::Reply(reply) if reply.usage.is_none());
        if !closes_killed_turn {
            out.at(time);
        }
        match body {
            Body::Imported => self.is_copying = true,
            Body::Reply(reply) => self.reply(id, *reply, out),
            _ if self.is_rewriting => {}
            Body::Prompt if self.turn.as_ref().is_some_and(|turn| turn.id == id) => {}
            Body::Prompt => {
                self.finish_last_reply(None, out);
                out.scope.turn = Some(id.clone());
                self.turn = Some(OpenTurn::new(id));
                self.step_turn(TurnState::Unfinished, out);
            }
            Body::ToolResult if self.turn_state() == Some(TurnState::Interrupted) => {}
            Body::ToolResult => self.step_turn(TurnState::Unfinished, out),
            Body::CancelledCall => self.step_turn(TurnState::Interrupted, out),
            Body::Refusal if self.turn_state() == Some(TurnState::Unfinished) => {
                self.step_turn(TurnState::Failed, out);
            }
            Body::Refusal => {}
            Body::Snapshot => {
                self.is_rewriting = true;
                side_request(&id, out);
            }
        }
    }

    fn reply(&mut self, id: Id, reply: Reply, out: &mut Emitter) {
        self.is_rewriting = false;
        if self.last.as_ref().is_none_or(|last| last.id != id) {
            self.finish_last_reply(reply.prompt_tokens, out);
            // A reply is first written without its tool calls, when it looks like the turn's end. A
            // document that is rewritten in place no longer shows that step. Taking the step anyway
            // numbers the later ones alike in every reading, so that the latest reading wins.
            self.step_turn(TurnState::Completed, out);
            if let Some(turn) = self.turn.as_ref().filter(|_| !self.is_sub_agent) {
                out.blind_spot(
                    BlindSpot::Routing,
                    Fingerprint::of_repeated(&turn.id),
                    Until::Totalled,
                );
            }
        }
        out.use_model(reply.model);
        out.use_provider(gemini::provider([&out.scope.model].into_iter()));
        let usage = reply.usage;
        let is_held_back = reply.calls_tool && usage.is_some_and(is_cut);
        if let Some(usage) = usage.filter(|usage| !is_held_back && usage.total() > 0) {
            out.fact(Fact::Request(Request::new((*id).into(), usage)));
        }
        for child in reply.children {
            // The sub-agent's own chat does not name its parent, so the parent says so for it.
            let about = About { parent: Some(out.thread.id.clone()), ..About::default() };
            out.at_mark(Mark { thread: child.clone(), ..out.mark() }, |out| out.about(about));
            out.fact(Fact::Gap(Gap::sub_agent(child)));
        }
        if reply.has_unnamed_child {
            out.fact(Fact::Gap(Gap::child(&id, Until::Child)));
        }
        if reply.has_side_request {
            side_request(&id, out);
        }
        let Reply { prompt_tokens, items, .. } = reply;
        self.last =
            Some(LastReply { id, mark: out.mark(), usage, prompt_tokens, is_held_back, items });
        let state = match (reply.is_cancelled, reply.calls_tool) {
            (true, _) => TurnState::Interrupted,
            (false, true) => TurnState::Unfinished,
            (false, false) => TurnState::Completed,
        };
        self.step_turn(state, out);
    }

    /// States what the last writing of a reply shows, given the size of the next reply's prompt.
    fn finish_last_reply(&mut self, next_prompt_tokens: Option<u64>, out: &mut Emitter) {
        let Some(last) = self.last.take() else { return };
        let LastReply { id, mark, usage, prompt_tokens, is_held_back, items } = last;
        // In 0.38 a reply that came without usage takes the first reading of the next one.
        let is_next_replys = is_held_back && prompt_tokens == next_prompt_tokens;
        out.at_mark(mark, |out| {
            for item in items {
                out.item(item);
            }
            match usage.filter(|usage| usage.total() > 0 && !is_next_replys) {
                Some(usage) if is_cut(usage) => {
                    if is_held_back {
                        out.fact(Fact::Request(Request::new((*id).into(), usage)));
                    }
                    out.gap(Code::LostRequest, Fingerprint::of(&id));
                }
                Some(_) => {}
                None => {
                    out.uncounted(Verdict::Rejected, usage, || id.clone());
                    out.gap(Code::UsageNotReported, Fingerprint::of(&id));
                }
            }
        });
    }

    fn turn_state(&self) -> Option<TurnState> {
        self.turn.as_ref().map(|turn| turn.state)
    }

    fn step_turn(&mut self, state: TurnState, out: &mut Emitter) {
        if let Some(turn) = &mut self.turn {
            turn.step(state, out);
        }
    }

    /// States what the end of the session's lines shows.
    pub(super) fn end(&mut self, out: &mut Emitter) {
        let waiting = self.before_header.take();
        self.fold_entries(waiting, out);
        self.finish_last_reply(None, out);
        *self = Self::default();
    }
}

/// The parent of the sub-agent whose chat lies at `chats/PARENT/ID.json`. In 0.38 nothing else names it.
fn parent_by_folder(path: &str) -> Option<Id> {
    let folder = Path::new(path).parent()?;
    folder.parent().filter(|above| above.ends_with("chats"))?;
    Some(folder.file_name()?.to_str()?.into())
}

/// States a request that only the result of its process has.
fn side_request(message: &str, out: &mut Emitter) {
    let gap = Gap::new(Code::UsageNotReported, Fingerprint::of(message).and("side"));
    out.fact(Fact::Gap(Gap { until: Until::Totalled, ..gap }));
}
