//! Folds a transcript: whose requests these are, how each turn ended, and which went unanswered.

use serde::{Deserialize, Serialize};

use super::decode::{Prompt, Row, TranscriptEvent};
use crate::model::{
    About, Code, Covers, Fact, Fingerprint, Gap, Id, Role, StandIn, Time, Total, Turn, TurnState,
    Until, Verdict,
};
use crate::runtimes::claude::reply::Reply;
use crate::runtimes::{Emitter, Mark, OpenTurn};

/// The state of one session or sub-agent. Concatenated files each start afresh.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct ClaudeTranscript {
    session: Option<Id>,
    /// A prompt that has no reply yet, with its line and its time.
    prompt: Option<(Id, Mark)>,
    /// Its id is that of its first reply, which a stream knows it by too.
    turn: Option<OpenTurn>,
    is_warm_up: bool,
    /// This release records each request as it is sent.
    records_requests: bool,
    /// The request that has no reply yet.
    sent: Option<Id>,
    /// The last request, and when it was sent.
    last_sent: Option<(Id, Option<Time>)>,
    /// The reply whose last line did not have its final counts.
    unstopped: Option<Fingerprint>,
    /// The same in 2.0, which may never write them. A later line of the reply may still have them.
    short: Option<Fingerprint>,
    /// The model is to be asked next, or has been.
    awaits_reply: bool,
    has_own_reply: bool,
    /// The session of the last copied line, until the copies are over. It is empty if it is unknown.
    ancestor: Option<Id>,
    latest: Option<Time>,
    /// The totals after which no work has begun yet, with their lines and times.
    totals: Vec<(Total, Mark)>,
}

impl ClaudeTranscript {
    pub(super) fn awaits_first_reply(&self) -> bool {
        self.prompt.is_some()
    }

    pub(super) fn event(
        &mut self,
        TranscriptEvent { session, agent, time, kind }: TranscriptEvent,
        out: &mut Emitter,
    ) {
        let is_other_agent = agent.as_ref().is_some_and(|agent| *agent != out.thread.id);
        // Of a session's own lines only prompts and replies would name an agent if they were one's.
        let is_back = agent.is_none()
            && session != out.thread.id
            && matches!(kind, Row::Prompt(_) | Row::Reply { .. });
        if self.session.as_ref() != Some(&session) || is_other_agent || is_back {
            // 2.0 leaves the parent's id on the first prompt that a fork copies.
            self.prompt.take_if(|_| matches!(kind, Row::Reply { .. }));
            self.end(out);
            let parent = agent.is_some().then(|| session.clone());
            (out.thread.id, out.scope.turn, out.scope.model, out.time) =
                (agent.unwrap_or(session.clone()), None, None, time);
            self.session = Some(session);
            out.about(About { recorded: true, parent, ..About::default() });
        }
        self.latest = self.latest.max(time);
        out.time = time.or(self.latest);
        match kind {
            Row::Prompt(prompt) => self.prompt(*prompt, out),
            Row::Command => self.leave_turn(out),
            Row::ToolResult(child) => {
                self.awaits_reply = true;
                self.step(TurnState::Unfinished, out);
                // A fork copies its parent's lines, and has none of the parent's sub-agents.
                child
                    .filter(|_| self.has_own_reply)
                    .into_iter()
                    .for_each(|child| out.fact(Fact::Gap(Gap::sub_agent(child))));
            }
            Row::Interrupted { in_tool } => {
                self.lose(!in_tool, out);
                self.stop(TurnState::Interrupted, out);
            }
            Row::Request(id) => {
                self.lose(false, out);
                self.end_totals(out);
                (self.records_requests, self.sent, self.last_sent) =
                    (true, Some(id.clone()), Some((id, out.time)));
            }
            Row::Reply { reply, copied_from: Some(origin), .. } => {
                out.uncounted(Verdict::Inherited, Some(reply.usage), || reply.id.into());
                self.ancestor = Some(origin);
                (self.prompt, self.awaits_reply) = (None, false);
            }
            Row::Reply { reply, answers, .. } => self.reply(&reply, answers, out),
            Row::Notice { is_error: true, was_refused } => {
                self.fail_request(was_refused, out);
                self.stop(TurnState::Failed, out);
            }
            // A resume answers the prompt of a killed process with a notice.
            Row::Notice { .. } => self.lose(true, out),
            Row::ApiError { was_refused } => self.fail_request(was_refused, out),
            // Only a fork opens with a compaction, which is then its parent's.
            Row::Compacted(_) if !self.has_own_reply => _ = self.ancestor.get_or_insert_default(),
            Row::Compacted(id) => {
                let gap = Gap::new(Code::UsageNotReported, Fingerprint::of(&id));
                out.fact(Fact::Gap(Gap { until: Until::Totalled, ..gap }));
            }
            Row::Spent(usage) => {
                self.state_ancestor(out);
                let mut total = Total::new("cost-state", Id::default(), usage, Covers::Thread);
                (total.id, total.inherits) = (total.tokens().to_string().into(), true);
                if self.totals.last().is_none_or(|(last, ..)| last.id != total.id) {
                    self.totals.push((total.clone(), out.mark()));
                    out.fact(Fact::Total(Box::new(total)));
                }
                if self.sent.is_none() && self.unstopped.is_none() {
                    self.end_quietly(out);
                }
            }
        }
    }

    fn prompt(&mut self, Prompt { id, version, project, is_warm_up }: Prompt, out: &mut Emitter) {
        // In a terminal, a prompt may be written after the request that carries it.
        let is_late = self.last_sent.as_ref().is_some_and(|&(_, sent)| out.time < sent);
        let carrier = self.sent.take_if(|_| is_late);
        self.leave_turn(out);
        self.sent = carrier;
        self.end_totals(out);
        out.about(About { version, project, ..About::default() });
        (self.prompt, self.awaits_reply) = ((!is_warm_up).then(|| (id, out.mark())), !is_warm_up);
        self.is_warm_up = is_warm_up;
    }

    fn reply(&mut self, reply: &Reply, answers: Option<Id>, out: &mut Emitter) {
        self.state_ancestor(out);
        // A process may write its total before the last lines of a reply that the total includes.
        match self.last_sent.as_ref().filter(|(id, _)| Some(id) == answers.as_ref()) {
            Some(&(_, sent)) => out.time = sent.or(out.time),
            None => self.end_totals(out),
        }
        (self.sent, self.prompt, self.awaits_reply, self.has_own_reply) = (None, None, false, true);
        let key = Fingerprint::of(&reply.id);
        if let Some(short) = self.short.take().filter(|&short| short != key) {
            let gap = Gap::new(Code::UsageNotReported, short.and("output"));
            out.fact(Fact::Gap(Gap { until: Until::Totalled, ..gap }));
        }
        self.short = (!self.records_requests && reply.lacks_output()).then_some(key);
        let is_partial = self.records_requests && !reply.has_stopped;
        self.unstopped = is_partial.then_some(key);
        if self.turn.is_none() && !self.is_warm_up {
            self.begin_turn(Id::from(&*reply.id), out);
        }
        reply.state(Role::Own, out);
        self.step(
            if reply.calls_tool || is_partial {
                TurnState::Unfinished
            } else {
                TurnState::Completed
            },
            out,
        );
    }

    fn state_ancestor(&mut self, out: &mut Emitter) {
        if let Some(ancestor) = self.ancestor.take() {
            out.about(About { ancestor: Some(ancestor), ..About::default() });
        }
    }

    fn begin_turn(&mut self, id: Id, out: &mut Emitter) {
        out.scope.turn = Some(id.clone());
        self.turn = Some(OpenTurn::new(id));
    }

    fn step(&mut self, state: TurnState, out: &mut Emitter) {
        self.turn.iter_mut().for_each(|turn| turn.step(state, out));
    }

    /// Ends the turn in `state`, even if it never had a reply.
    fn stop(&mut self, state: TurnState, out: &mut Emitter) {
        if let Some((prompt, ..)) = self.prompt.take().filter(|_| self.turn.is_none()) {
            self.begin_turn(prompt, out);
        }
        self.step(state, out);
        self.awaits_reply = false;
    }

    /// A turn that stopped between requests lost none, where every request is on record.
    fn end_quietly(&mut self, out: &mut Emitter) {
        if self.records_requests
            && self.turn.as_ref().is_some_and(|turn| turn.state == TurnState::Unfinished)
        {
            self.step(TurnState::Interrupted, out);
        }
    }

    fn leave_turn(&mut self, out: &mut Emitter) {
        self.lose(false, out);
        self.end_quietly(out);
        (self.turn, self.prompt, self.awaits_reply, out.scope.turn) = (None, None, false, None);
    }

    fn fail_request(&mut self, was_refused: bool, out: &mut Emitter) {
        if was_refused {
            self.sent = None;
        } else {
            self.lose(true, out);
        }
    }

    /// States the loss of whatever request is under way. If requests are not on record, one is
    /// under way only if the event at hand `proves` that, and the model was to be asked.
    fn lose(&mut self, proves: bool, out: &mut Emitter) {
        let unrecorded = proves && !self.records_requests && std::mem::take(&mut self.awaits_reply);
        let moment = || Fingerprint::from_number(out.time.map_or(0, Time::millis).unsigned_abs());
        // The line that shows the loss may be that of a later run.
        let sent =
            self.last_sent.as_ref().and_then(|&(_, time)| time).filter(|_| self.sent.is_some());
        let lost = self
            .sent
            .take()
            .map(|id| Fingerprint::of(&id))
            .or(self.unstopped.take())
            .or_else(|| unrecorded.then(moment));
        if let Some(key) = lost {
            let mark = Mark { time: sent.or(out.time), ..out.mark() };
            out.at_mark(mark, |out| out.gap(Code::LostRequest, key));
        }
    }

    /// New work begins, which the totals so far do not include.
    fn end_totals(&mut self, out: &mut Emitter) {
        for (total, mark) in self.totals.drain(..) {
            let until = out.time.map(|now| now.plus_millis(-1)).max(mark.time);
            out.at_mark(mark, |out| out.fact(Fact::Total(Box::new(Total { until, ..total }))));
        }
    }

    /// States what the end of the thread's lines shows.
    pub(super) fn end(&mut self, out: &mut Emitter) {
        let Self { prompt, sent, turn, .. } = std::mem::take(self);
        let is_idle = turn.is_none_or(|turn| turn.state != TurnState::Unfinished);
        let request = sent.filter(|_| is_idle).map(|id| (id, out.mark()));
        // A longer copy of the file may have the reply, and then names the turn after it.
        if let Some((id, mark)) = prompt.or(request) {
            out.scope.turn = Some(id.clone());
            let turn = Turn {
                recorded: true,
                stand_in: Some(StandIn { until: None }),
                ..Turn::new(id, TurnState::Unfinished)
            };
            out.at_mark(mark, |out| out.fact(Fact::Turn(turn)));
        }
    }
}
