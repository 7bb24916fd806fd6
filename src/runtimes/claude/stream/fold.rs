//! Folds a stream: its replies have the counts of their start, and each result has the true sum.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::decode::{FinalCounts, Printed, Span, StreamEvent, TurnResult};
use crate::model::{
    About, ByModel, Code, Covers, Fact, Fingerprint, Id, Request, Role, StandIn, Time, Tokens,
    Total, Turn, TurnState, Usage, id, tokens_of,
};
use crate::runtimes::claude::reply::Reply;
use crate::runtimes::{Emitter, Mark};

/// The state of one session. `/clear` and a concatenated file start another.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct ClaudeStream {
    /// The turns that have no result yet. A background agent holds results back.
    open: VecDeque<OpenTurn>,
    /// When the stretch of work that the next result covers began.
    since: Option<Time>,
    /// The capture has the start of a turn. One that was rotated may begin within its first.
    has_start: bool,
    /// The reply that `message_start` announced.
    partial: Option<(Box<str>, Usage)>,
    /// The main loop's replies since the last result.
    replies: Vec<Reply>,
    aborted: bool,
    has_compacted: bool,
    /// The last sum of this process, where results are cumulative over it.
    process: ByModel,
    /// How far the main loop's usage is ahead of the sums by model.
    unsummed: i128,
    last_result: Option<(Id, u64)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct OpenTurn {
    /// The id of its first reply, which a transcript knows it by too.
    id: Option<Id>,
    line: u64,
    time: Option<Time>,
}

impl ClaudeStream {
    pub(super) fn awaits_first_reply(&self) -> bool {
        self.open.back().is_some_and(|turn| turn.id.is_none())
    }

    pub(super) fn event(
        &mut self,
        StreamEvent { session, time, kind }: StreamEvent,
        out: &mut Emitter,
    ) {
        if session != out.thread.id {
            self.end(out);
            (out.thread.id, out.scope.turn) = (session, None);
        }
        out.at(time);
        self.since = self.since.or(time);
        match kind {
            Printed::Init { version, project } => {
                out.about(About { version, project, ..About::default() });
                self.has_start = true;
                self.open.push_back(OpenTurn { id: None, line: out.line, time });
            }
            Printed::Reply { reply, is_sub_agents } => {
                if !is_sub_agents {
                    self.enter_turn(&reply.id, out);
                }
                self.aborted |= reply.is_aborted;
                reply.state(if is_sub_agents { Role::Relayed } else { Role::Own }, out);
                if !is_sub_agents {
                    self.replies.pop_if(|last| last.id == reply.id);
                    self.replies.push(*reply);
                }
            }
            Printed::ReplyStart(start) => {
                let (id, model, usage) = *start;
                out.use_model(model);
                self.enter_turn(&id, out);
                out.fact(Fact::Request(Request::new(id.clone(), usage)));
                self.partial = Some((id, usage));
            }
            Printed::ReplyEnd(counts) => {
                let FinalCounts { all, output } = *counts;
                let Some((id, start)) = self.partial.take() else { return };
                let with_output = || {
                    Usage::new(Tokens {
                        total_tokens: None,
                        output_tokens: output,
                        ..start.tokens()
                    })
                };
                out.fact(Fact::Request(Request::new(
                    id,
                    all.or_else(with_output).unwrap_or(start),
                )));
            }
            Printed::Retry(id) => out.gap(Code::LostRequest, Fingerprint::of(&id)),
            Printed::Compacted => self.has_compacted = true,
            Printed::Result(result) => self.result(*result, time, out),
        }
    }

    fn enter_turn(&mut self, reply: &str, out: &mut Emitter) {
        if self.open.is_empty() {
            self.open.push_back(OpenTurn { id: None, line: out.line, time: out.time });
        }
        if let Some(turn) = self.open.back_mut().filter(|turn| turn.id.is_none()) {
            let id = turn.id.insert(reply.into()).clone();
            out.scope.turn = Some(id.clone());
            out.fact(Fact::Turn(Turn::new(id, TurnState::Unfinished)));
        }
    }

    fn result(&mut self, result: TurnResult, time: Option<Time>, out: &mut Emitter) {
        let TurnResult { id, state, is_cut, main_loop, mut spent, span, millis } = result;
        if !std::mem::replace(&mut self.has_start, true) {
            // The result also covers the replies that are in the part before this one.
            let began =
                time.zip(millis).map(|(end, millis)| end.plus_millis(millis.saturating_neg()));
            self.since = self.since.min(began);
        }
        let last = self.last_result.replace((id.clone(), out.line));
        if let Some((_, line)) = last.filter(|(last, _)| *last == id) {
            // The capture repeats itself, and so does any turn that it has opened since.
            self.open.retain(|turn| turn.line < line);
            return self.replies.clear();
        }
        let (unsummed, main_loop) = (self.take_unsummed(main_loop), main_loop.total());
        if span == Span::Process {
            spent = self.gain(spent, main_loop);
            self.unsummed += i128::from(tokens_of(&unsummed));
            spent.extend(unsummed);
        }
        let (turn, sum) = (self.open.pop_front(), tokens_of(&spent));
        let key = Fingerprint::of(&id);
        match turn.as_ref().map(|turn| turn.id.clone()) {
            // The result is the last word on its turn, whatever a transcript makes of it.
            Some(Some(id)) => {
                out.fact(Fact::Turn(Turn { step: u32::MAX, started: true, ..Turn::new(id, state) }))
            }
            // A local command, such as `/compact`.
            Some(None) if main_loop == 0 && state == TurnState::Completed => {}
            _ => {
                let level = Some(main_loop).filter(|&tokens| tokens > 0);
                let own = Turn { level, ..Turn::new(id::local(key), state) };
                let start = Mark { time: turn.and_then(|turn| turn.time), ..out.mark() };
                stand_in(own, start, time, out);
            }
        }
        if is_cut && !self.aborted {
            out.gap(Code::LostRequest, key);
        }
        if std::mem::take(&mut self.has_compacted) && sum == 0 {
            out.gap(Code::UsageNotReported, key);
        }
        let total = if span == Span::Session {
            let counter = Total::new("printed", sum.to_string().into(), spent, Covers::Thread);
            Total { inherits: true, may_include_earlier: sum > main_loop, ..counter }
        } else {
            self.unsummed += i128::from(main_loop) - i128::from(sum);
            Total::new("result", id, spent, Covers::From(self.since.filter(|_| time.is_some())))
        };
        if sum > 0 {
            out.fact(Fact::Total(Box::new(Total { until: time, ..total })));
        }
        (self.since, self.aborted) = (time.map(|time| time.plus_millis(1)), false);
    }

    /// The replies that `main_loop` has no room for. 2.0 leaves out those that were not streamed.
    fn take_unsummed(&mut self, main_loop: Usage) -> ByModel {
        let input = |usage: Usage| usage.tokens().input_tokens.unwrap_or(0);
        let replies = std::mem::take(&mut self.replies);
        let asked = replies.iter().map(|reply| input(reply.usage)).fold(0, u64::saturating_add);
        let mut excess = asked.saturating_sub(input(main_loop));
        let mut unsummed = Vec::new();
        for reply in replies.into_iter().rev().filter(|reply| reply.has_stopped) {
            if let Some(rest) = excess.checked_sub(input(reply.usage)) {
                excess = rest;
                unsummed.push((reply.model, reply.usage));
            }
        }
        if excess == 0 { unsummed } else { Vec::new() }
    }

    /// What the process's `sum` has gained since its last result. If it cannot have grown from there
    /// by this turn's `main_loop`, another process has begun.
    fn gain(&mut self, sum: ByModel, main_loop: u64) -> ByModel {
        let before = std::mem::replace(&mut self.process, sum.clone());
        if tokens_of(&sum) < tokens_of(&before).saturating_add(main_loop) {
            return sum;
        }
        let earlier = |model: &Option<Id>| {
            before.iter().find(|(other, _)| other == model).map(|&(_, usage)| usage)
        };
        sum.into_iter()
            .map(|(model, usage)| {
                (model.clone(), usage.beyond(earlier(&model).unwrap_or(Usage::ZERO)))
            })
            .collect()
    }

    /// States what the end of the session's events shows.
    pub(super) fn end(&mut self, out: &mut Emitter) {
        let Self { open, unsummed, last_result, .. } = std::mem::take(self);
        for OpenTurn { line, time, .. } in open.into_iter().filter(|turn| turn.id.is_none()) {
            let began = Fingerprint::from_number(time.map_or(0, Time::millis).unsigned_abs());
            let turn = Turn::new(id::local(began), TurnState::Unfinished);
            stand_in(turn, Mark { line, time, ..out.mark() }, None, out);
        }
        // A reply that ended in an error is in the main loop's usage, and in no sum by model.
        if let Some((result, line)) = last_result.filter(|_| unsummed > 0) {
            let key = Fingerprint::of(&result);
            out.at_mark(Mark { line, ..out.mark() }, |out| out.gap(Code::LostRequest, key));
        }
    }
}

/// States a turn of which the stream shows no reply, and which began at `start`.
fn stand_in(turn: Turn, start: Mark, until: Option<Time>, out: &mut Emitter) {
    let turn = Turn { started: true, stand_in: Some(StandIn { until }), ..turn };
    out.at_mark(start, |out| out.fact(Fact::Turn(turn)));
}
