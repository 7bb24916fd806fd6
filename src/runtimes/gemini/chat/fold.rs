//! Folds a chat: which replies are this session's own, and which prompts were never answered.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::decode::{Body, ChatEntry, Reply};
use crate::model::{
    About, Code, Fact, Fingerprint, Gap, Id, Item, Request, Time, TurnState, Until, Usage, Verdict,
};
use crate::runtimes::{Emitter, Mark, OpenTurn};

/// The state of one session. Concatenated files each start afresh.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct GeminiChat {
    began: Option<Time>,
    /// The entries that came before their header, if it is known to follow.
    early: Option<Vec<(ChatEntry, u64)>>,
    /// Its id is that of its prompt.
    turn: Option<OpenTurn>,
    /// A compression is writing the kept history again.
    is_replaying: bool,
    last: Option<LastReply>,
}

/// The reply that may still be written again.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct LastReply {
    id: Id,
    mark: Mark,
    usage: Option<Usage>,
    prompt: Option<u64>,
    /// Its usage is not stated yet, because it may be that of the next reply.
    is_held: bool,
    #[serde(skip)]
    items: Vec<Item>,
}

/// Until its last chunk a reply reports its prompt alone.
fn is_cut(usage: Usage) -> bool {
    usage.tokens().output_tokens == Some(0)
}

impl GeminiChat {
    pub(super) fn entry(&mut self, entry: ChatEntry, out: &mut Emitter) {
        match (entry, &mut self.early) {
            (ChatEntry::Header { session, began, project }, _) => {
                self.header(session, began, project, out)
            }
            (ChatEntry::HeaderFollows, early) => _ = early.get_or_insert_default(),
            (entry, Some(early)) => early.push((entry, out.line)),
            (ChatEntry::Removed, None) => self.is_replaying = false,
            (ChatEntry::Message { id, time, body }, None) => self.message(id, time, body, out),
        }
    }

    fn header(&mut self, session: Id, began: Option<Time>, project: Option<Id>, out: &mut Emitter) {
        let early = self.early.take();
        // A document repeats its header before each message.
        if session != out.thread.id {
            self.end(out);
            (out.thread.id, out.scope.turn, out.time, self.began) = (session, None, began, began);
            // Only its folder names a sub-agent's parent.
            let folder = Path::new(&out.scope.origin.path)
                .parent()
                .filter(|folder| folder.parent().is_some_and(|above| above.ends_with("chats")));
            let parent = folder
                .and_then(|folder| folder.file_name()?.to_str())
                .filter(|name| *name != &*out.thread.id)
                .map(Id::from);
            out.about(About { recorded: true, parent, project, ..About::default() });
        }
        self.replay(early, out);
    }

    fn replay(&mut self, early: Option<Vec<(ChatEntry, u64)>>, out: &mut Emitter) {
        for (entry, line) in early.into_iter().flatten() {
            let time = out.at_mark(Mark { line, ..out.mark() }, |out| {
                self.entry(entry, out);
                out.time
            });
            out.at(time);
        }
    }

    fn message(&mut self, id: Id, time: Option<Time>, body: Body, out: &mut Emitter) {
        // An imported session keeps the times of the messages that it copied.
        if time.is_some() && time < self.began {
            if let Body::Reply(reply) = body {
                out.uncounted(Verdict::Inherited, reply.usage, || id);
            }
            return;
        }
        if out.thread.id.is_empty() {
            out.gap(Code::SourceGap, Fingerprint::default());
        }
        out.at(time);
        match body {
            Body::Reply(reply) => self.reply(id, *reply, out),
            _ if self.is_replaying => {}
            Body::Prompt if self.turn.as_ref().is_some_and(|turn| turn.id == id) => {}
            Body::Prompt => {
                self.settle_reply(None, out);
                out.scope.turn = Some(id.clone());
                self.turn = Some(OpenTurn::new(id));
                self.step(TurnState::Unfinished, out);
            }
            Body::ToolResult
                if self.turn.as_ref().is_some_and(|turn| turn.state == TurnState::Interrupted) => {}
            Body::ToolResult => self.step(TurnState::Unfinished, out),
            Body::Snapshot => {
                self.is_replaying = true;
                side_request(&id, out);
            }
        }
    }

    fn reply(&mut self, id: Id, reply: Reply, out: &mut Emitter) {
        let Reply {
            model,
            usage,
            prompt,
            calls_tool,
            is_cancelled,
            has_side_request,
            children,
            has_unnamed_child,
            items,
        } = reply;
        self.is_replaying = false;
        if self.last.as_ref().is_some_and(|last| last.id != id) {
            self.settle_reply(prompt, out);
        }
        out.use_model(model);
        let is_held = calls_tool && usage.is_some_and(is_cut);
        if let Some(usage) = usage.filter(|usage| !is_held && usage.total() > 0) {
            out.fact(Fact::Request(Request::new((*id).into(), usage)));
        }
        children.into_iter().for_each(|child| out.fact(Fact::Gap(Gap::sub_agent(child))));
        if has_unnamed_child {
            let gap = Gap::new(Code::ChildNotCaptured, Fingerprint::of(&id));
            out.fact(Fact::Gap(Gap { until: Until::Child, ..gap }));
        }
        if has_side_request {
            side_request(&id, out);
        }
        self.last = Some(LastReply { id, mark: out.mark(), usage, prompt, is_held, items });
        let state = match (is_cancelled, calls_tool) {
            (true, _) => TurnState::Interrupted,
            (false, true) => TurnState::Unfinished,
            (false, false) => TurnState::Completed,
        };
        self.step(state, out);
    }

    /// States what the last writing of a reply shows, given the size of the next reply's prompt.
    fn settle_reply(&mut self, next_prompt: Option<u64>, out: &mut Emitter) {
        let Some(LastReply { id, mark, usage, prompt, is_held, items }) = self.last.take() else {
            return;
        };
        out.at_mark(mark, |out| {
            items.into_iter().for_each(|item| out.item(item));
            // In 0.38 a reply that came without usage takes the first reading of the next one.
            let is_borrowed = is_held && prompt == next_prompt;
            match usage.filter(|usage| usage.total() > 0 && !is_borrowed) {
                Some(usage) if is_cut(usage) => {
                    if is_held {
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

    fn step(&mut self, state: TurnState, out: &mut Emitter) {
        self.turn.iter_mut().for_each(|turn| turn.step(state, out));
    }

    /// States what the end of the session's lines shows.
    pub(super) fn end(&mut self, out: &mut Emitter) {
        let early = self.early.take();
        self.replay(early, out);
        self.settle_reply(None, out);
        *self = Self::default();
    }
}

/// States a request that only the result of its process has.
fn side_request(message: &str, out: &mut Emitter) {
    let gap = Gap::new(Code::UsageNotReported, Fingerprint::of(message).and("side"));
    out.fact(Fact::Gap(Gap { until: Until::Totalled, ..gap }));
}
