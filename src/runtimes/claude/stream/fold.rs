//! Folds a stream. Its replies have the counts of their start, and each result has the true sum.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::decode::{FinalCounts, Init, Printed, Span, StreamEvent, TurnResult};
use crate::model::{
    About, BlindSpot, ByModel, Code, Covers, Fact, Fingerprint, Gap, Id, MainLoop, Request, Role,
    StandIn, Time, Tokens, Total, Turn, TurnState, Until, Usage, Version, id, model_name,
    tokens_of,
};
use crate::runtimes::claude::reply::Reply;
use crate::runtimes::claude::terms::Terms;
use crate::runtimes::{Emitter, Mark};

/// From this release on, a result's sum by model goes on across a resume.
const SESSION_SUMS_SINCE: Version = Version(2, 1, 277);
/// The releases that start warm-up agents.
const WARM_UPS: std::ops::Range<Version> = Version(2, 0, 0)..Version(2, 1, 0);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct ClaudeStream {
    session: SessionFold,
    /// The `result_index` of the last result. A process numbers its results from 0, across `/clear`.
    last_index: Option<u64>,
}

/// What the fold remembers of one session. `/clear` and a concatenated file start another.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct SessionFold {
    /// The release and the model that the last `init` named.
    version: Option<Version>,
    model: Option<Id>,
    /// The turns that have no result yet. A background agent holds results back.
    open: VecDeque<PendingTurn>,
    /// When the stretch of work that the next result covers began.
    since: Option<Time>,
    /// The latest time of any line. A clock that steps back must not date a result before its replies.
    latest: Option<Time>,
    /// The capture has the start of a turn. A capture that was rotated may begin within its first.
    has_start: bool,
    /// The reply that `message_start` announced.
    announced: Option<(Box<str>, Usage)>,
    /// The main loop's replies since the last result.
    replies: Vec<Reply>,
    /// A reply since the last result was aborted, and has stated its own gap.
    has_aborted_reply: bool,
    has_compacted: bool,
    /// The last sum of this process, where results are cumulative over it.
    process_sum: ByModel,
    /// How far the main loop's usage is ahead of the sums by model.
    unsummed: i128,
    /// The id and the line of the last result.
    last_result: Option<(Id, u64)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct PendingTurn {
    /// The id of the turn's first reply, by which a transcript knows the turn too.
    id: Option<Id>,
    /// The id that the turn has until then.
    stand_in: Id,
    start: Mark,
}

impl ClaudeStream {
    pub(super) fn awaits_first_reply(&self) -> bool {
        self.session.open.back().is_some_and(|turn| turn.id.is_none())
    }

    pub(super) fn event(
        &mut self,
        StreamEvent { session, time, kind }: StreamEvent,
        out: &mut Emitter,
    ) {
        if session != out.thread.id {
            std::mem::take(&mut self.session).end(out);
            out.thread.id = session;
            out.scope.turn = None;
        }
        out.at(time);
        // The `json` output is one result, whose sum covers all that came before it.
        if let Printed::Result(result) = &kind
            && let Some(index) = result.index.filter(|_| result.span == Span::SinceLastResult)
        {
            self.check_index(index, out);
        }
        self.session.event(kind, time, out);
    }

    /// Raises a gap if the result before the one with `index` is missing, since no other has its sum.
    fn check_index(&mut self, index: u64, out: &mut Emitter) {
        let expected = self.last_index.replace(index).map_or(0, |last| last + 1);
        if index > expected {
            let missing = result_id(index - 1, out);
            let gap = Gap::new(Code::SourceGap, Fingerprint::of(&missing));
            out.fact(Fact::Gap(Gap { until: Until::Identity(missing), ..gap }));
        }
    }

    /// States what the end of the capture shows. If a stream was split, the id of this part's last
    /// result closes the gap that the next part opens with.
    pub(super) fn end(&mut self, out: &mut Emitter) {
        if let Some(index) = self.last_index {
            out.identity(&result_id(index, out));
        }
        std::mem::take(&mut self.session).end(out);
    }
}

fn result_id(index: u64, out: &Emitter) -> Id {
    id::local(format_args!("result-{}-{index}", Fingerprint::of(&out.thread.id)))
}

impl SessionFold {
    fn event(&mut self, kind: Printed, time: Option<Time>, out: &mut Emitter) {
        self.since = self.since.or(time);
        self.latest = self.latest.max(time);
        match kind {
            Printed::Init(init) => self.init(*init, time, out),
            Printed::Reply { reply, is_sub_agents } => {
                // Until the first result, every reply so far is in the stretch, whatever the clock says.
                if self.last_result.is_none() {
                    self.since = self.since.min(time).or(self.since);
                }
                self.has_aborted_reply |= reply.is_aborted;
                if is_sub_agents {
                    return reply.state(Role::Relayed, out);
                }
                self.enter_turn(&reply.id, out);
                reply.state(Role::Own, out);
                self.replies.pop_if(|last| last.id == reply.id);
                self.replies.push(*reply);
            }
            Printed::ReplyStart(start) => {
                let (id, model, usage, terms) = *start;
                out.use_model(model);
                terms.apply(out);
                self.enter_turn(&id, out);
                out.fact(Fact::Request(Request::new(id.clone(), usage)));
                self.announced = Some((id, usage));
            }
            Printed::ReplyEnd(counts) => {
                let FinalCounts { all, output } = *counts;
                let Some((id, start)) = self.announced.take() else { return };
                let tokens = Tokens { total_tokens: None, output_tokens: output, ..start.tokens() };
                let usage = all.or_else(|| Usage::new(tokens)).unwrap_or(start);
                out.fact(Fact::Request(Request::new(id, usage)));
            }
            Printed::Retry(id) => out.gap(Code::LostRequest, Fingerprint::of(&id)),
            Printed::Compacted => self.has_compacted = true,
            Printed::Result(result) => self.result(*result, time.and(self.latest), out),
        }
    }

    fn init(
        &mut self,
        Init { id, version, project, model }: Init,
        time: Option<Time>,
        out: &mut Emitter,
    ) {
        out.about(About { version, project, ..About::default() });
        let key = match (time, id) {
            (None, Some(id)) => Fingerprint::of(&id),
            _ => Fingerprint::from_number(time.map_or(0, Time::millis).unsigned_abs()),
        };
        if self.model.is_some() && model != self.model {
            out.blind_spot(BlindSpot::ModelProbe, key, Until::Never);
        }
        if version.is_some_and(|version| WARM_UPS.contains(&version)) {
            // The files of the warm-up agents show which of them got no reply.
            out.blind_spot(BlindSpot::WarmUp, Fingerprint::default(), Until::Recorded);
        }
        self.version = version;
        self.model = model;
        self.has_start = true;
        // A repeated `init` opens another turn each time, like a fact that has no id.
        out.unnamed += 1;
        let start = Mark { time, ..out.mark() };
        self.open.push_back(PendingTurn { id: None, stand_in: id::local(key), start });
    }

    fn enter_turn(&mut self, reply: &str, out: &mut Emitter) {
        if self.open.is_empty() {
            self.open.push_back(PendingTurn {
                id: None,
                stand_in: Id::default(),
                start: out.mark(),
            });
        }
        if let Some(turn) = self.open.back_mut().filter(|turn| turn.id.is_none()) {
            let id = turn.id.insert(reply.into()).clone();
            out.scope.turn = Some(id.clone());
            out.fact(Fact::Turn(Turn::new(id, TurnState::Unfinished)));
            turn.retire_stand_in(out);
        }
    }

    fn result(&mut self, result: TurnResult, time: Option<Time>, out: &mut Emitter) {
        let TurnResult { id, state, is_cut, main_loop, terms, mut spent, mut span, millis, .. } =
            result;
        if !std::mem::replace(&mut self.has_start, true) {
            // The result also covers the replies that are in the part before this capture.
            let began =
                time.zip(millis).map(|(end, millis)| end.plus_millis(millis.saturating_neg()));
            self.since = self.since.min(began);
        }
        let last = self.last_result.replace((id.clone(), out.line));
        if let Some((_, line)) = last.filter(|(last, _)| *last == id) {
            // The capture repeats itself, and so does any turn that it has opened since.
            self.open.retain(|turn| turn.start.line < line);
            return self.replies.clear();
        }
        let key = Fingerprint::of(&id);
        let last_model = self.replies.last().and_then(|reply| reply.model.clone());
        let unsummed = self.take_unsummed_replies(main_loop);
        if span == Span::Session && self.version.is_some_and(|it| it < SESSION_SUMS_SINCE) {
            span = Span::Process;
        }
        match span {
            Span::Process => {
                spent = self.gain_of_process(spent, main_loop.total(), key, out);
                self.unsummed += i128::from(tokens_of(&unsummed));
                spent.extend(unsummed);
            }
            Span::MainLoop => spent = vec![(out.scope.model.clone(), main_loop)],
            Span::SinceLastResult | Span::Session => {}
        }
        let main_terms = describe_main_loop(&mut spent, last_model, main_loop, terms, out);
        let main_loop = main_loop.total();
        let sum = tokens_of(&spent);
        self.end_turn(state, main_loop, key, time, out);
        if is_cut && !self.has_aborted_reply {
            out.gap(Code::LostRequest, key);
        }
        if std::mem::take(&mut self.has_compacted) && (sum == 0 || span == Span::MainLoop) {
            out.gap(Code::UsageNotReported, key);
        }
        if span == Span::MainLoop {
            out.blind_spot(BlindSpot::SideRequest, key, Until::Never);
        }
        if span == Span::Session && sum > 0 {
            let counter =
                Total::new("printed", sum.to_string().into(), spent.clone(), Covers::Thread);
            let may_include_earlier = sum > main_loop;
            let counter = Total {
                inherits: true,
                may_include_earlier,
                until: time,
                main_loop: main_terms.clone(),
                ..counter
            };
            out.fact(Fact::Total(Box::new(counter)));
        }
        // A sum that equals its turn's own usage holds nothing earlier, so it is an amount too. That
        // matters for `json` output from before sums went on across a resume, which names no release.
        if span != Span::Session || sum == main_loop {
            self.unsummed += i128::from(main_loop) - i128::from(sum);
            let covers = Covers::From(self.since.filter(|_| time.is_some()));
            if sum > 0 {
                let amount = Total {
                    until: time,
                    main_loop: main_terms,
                    ..Total::new("result", id, spent, covers)
                };
                out.fact(Fact::Total(Box::new(amount)));
            }
        }
        self.since = time.map(|time| time.plus_millis(1));
        self.has_aborted_reply = false;
    }

    /// Ends the oldest open turn with the result whose fingerprint is `key`.
    fn end_turn(
        &mut self,
        state: TurnState,
        main_loop: u64,
        key: Fingerprint,
        time: Option<Time>,
        out: &mut Emitter,
    ) {
        let turn = self.open.pop_front();
        if let Some(id) = turn.as_ref().and_then(|turn| turn.id.clone()) {
            // The result decides how its turn ended, whatever step a transcript has reached.
            return out.fact(Fact::Turn(Turn {
                step: u32::MAX,
                started: true,
                ..Turn::new(id, state)
            }));
        }
        let is_local_command = turn.is_some() && main_loop == 0 && state == TurnState::Completed;
        if let Some(command) = turn.as_ref().filter(|_| is_local_command) {
            // A shorter reading of this capture has taken the command for an unfinished turn.
            out.identity(&id::of_no_turn(&out.thread.id, &command.stand_in));
        } else {
            let level = Some(main_loop).filter(|&tokens| tokens > 0);
            let start = Mark { time: turn.and_then(|turn| turn.start.time), ..out.mark() };
            state_stand_in(Turn { level, ..Turn::new(id::local(key), state) }, start, time, out);
        }
    }

    /// The replies that `main_loop` has no room for. Release 2.0 leaves out of its result the
    /// replies that were not streamed.
    fn take_unsummed_replies(&mut self, main_loop: Usage) -> ByModel {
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

    /// What the process's `sum` has gained since its last result.
    ///
    /// If the sum cannot have grown from there by this turn's `main_loop`, another process has begun,
    /// as in two files that were joined. If it can, a second process still cannot be ruled out.
    fn gain_of_process(
        &mut self,
        sum: ByModel,
        main_loop: u64,
        key: Fingerprint,
        out: &mut Emitter,
    ) -> ByModel {
        let before = std::mem::replace(&mut self.process_sum, sum.clone());
        let of_model = |sum: &ByModel, model: &Option<Id>| {
            sum.iter().find(|(other, _)| other == model).map_or(Usage::ZERO, |&(_, usage)| usage)
        };
        let counts = |usage: Usage| usage.tokens().fields().map(Option::unwrap_or_default);
        let has_fallen = before.iter().any(|(model, earlier)| {
            counts(of_model(&sum, model))
                .into_iter()
                .zip(counts(*earlier))
                .any(|(now, then)| now < then)
        });
        if before.is_empty()
            || has_fallen
            || tokens_of(&sum) < tokens_of(&before).saturating_add(main_loop)
        {
            return sum;
        }
        out.blind_spot(BlindSpot::JoinedRun, key, Until::Never);
        sum.iter()
            .map(|(model, usage)| (model.clone(), usage.beyond(of_model(&before, model))))
            .collect()
    }

    /// States what the end of the session's events shows.
    fn end(self, out: &mut Emitter) {
        for turn in self.open.into_iter().filter(|turn| turn.id.is_none()) {
            state_stand_in(Turn::new(turn.stand_in, TurnState::Unfinished), turn.start, None, out);
        }
        // A reply that ended in an error is in the main loop's usage, and in no sum by model.
        if let Some((result, line)) = self.last_result.filter(|_| self.unsummed > 0) {
            let key = Fingerprint::of(&result);
            out.at_mark(Mark { line, ..out.mark() }, |out| out.gap(Code::LostRequest, key));
        }
    }
}

impl PendingTurn {
    /// A shorter reading of this capture may have stated the turn as an unfinished stand-in. One with
    /// a time is matched with the real turn by that. One without is ended here, under its own id.
    fn retire_stand_in(&self, out: &mut Emitter) {
        if self.start.time.is_none() && !self.stand_in.is_empty() {
            let turn = Turn::new(self.stand_in.clone(), TurnState::Completed);
            state_stand_in(turn, self.start.clone(), None, out);
        }
    }
}

/// Applies what only a result's `usage` says to the main loop's model among the sums in `spent`, and
/// returns that model's terms if they are not the ordinary ones.
///
/// A lone `json` result has no reply to name that model. It is then the one whose sum is the main
/// loop's, or else the one with the largest sum.
fn describe_main_loop(
    spent: &mut ByModel,
    last_model: Option<Id>,
    main_loop: Usage,
    terms: Terms,
    out: &mut Emitter,
) -> Option<Box<MainLoop>> {
    let (model, sum) = spent.iter_mut().max_by_key(|(model, sum)| {
        let names = model.as_ref().zip(last_model.as_ref());
        let is_named = names.is_some_and(|(model, last)| model_name::is_same_model(model, last));
        (is_named, sum.total() == main_loop.total(), sum.total())
    })?;
    // Older releases do not split a sum's cache writes by their lifetimes, which only replies then show.
    if last_model.is_none() && sum.tokens().lifetimes() == [0; 2] {
        *sum = sum.with_lifetimes(main_loop.tokens().lifetimes());
    }
    if let Some(provider) = terms.provider {
        out.use_provider(provider.name(model.as_deref()));
    }
    let Terms { tier, region, .. } = terms;
    let model = model.clone().filter(|_| tier.is_some() || region.is_some())?;
    Some(Box::new(MainLoop { model, tier, region }))
}

/// States a turn of which the stream shows no reply, and which began at `start`.
fn state_stand_in(turn: Turn, start: Mark, until: Option<Time>, out: &mut Emitter) {
    let turn = Turn { started: true, stand_in: Some(StandIn { until }), ..turn };
    out.at_mark(start, |out| out.fact(Fact::Turn(turn)));
}
