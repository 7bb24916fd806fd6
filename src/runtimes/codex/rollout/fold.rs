//! Folds a rollout: whose lines these are, which turns ran, and which requests went unreported.

use std::collections::HashSet;

use super::counter::Counter;
use super::decode::{Payload, Record, RolloutEvent, Session};
use crate::model::{
    About, Code, Fact, Fingerprint, Gap, Id, Request, Role, Time, Turn, TurnState, Until, Verdict,
    Version, id,
};
use crate::runtimes::Emitter;
use crate::runtimes::codex::shared::Snapshot;

/// From this release on, every response has a `token_usage_record`.
const RECORDS_SINCE: Version = Version(0, 153, 0);
/// The oldest release that is known to give every turn an id.
const TURN_IDS_SINCE: Version = Version(0, 120, 0);

/// The state of one file. Concatenated files each start afresh.
#[derive(Clone, Debug, Default)]
pub(crate) struct CodexRollout {
    owner: Option<Owner>,
    /// These lines were copied from the thread that this one was forked from.
    inherited: bool,
    /// Names the history in which `token_count`s are told apart.
    lineage: Fingerprint,
    has_records: bool,
    counter: Counter,
    /// The usage of the records since the last `token_count`.
    recorded: Option<u64>,
    turns: Turns,
    response: Response,
    losses: u64,
    spawns: HashSet<Fingerprint>,
}

#[derive(Clone, Debug)]
struct Owner {
    written: Option<Time>,
    version: Option<Version>,
    is_fork: bool,
    is_review: bool,
    /// The thread whose `session_meta` would show that history was copied.
    next_ancestor: Option<Id>,
    ancestors: HashSet<Id>,
    /// The parent whose copied requests only its own rollout can tell from this thread's.
    unsure_of: Option<Id>,
    is_at_head: bool,
}

#[derive(Clone, Debug, Default)]
struct Turns {
    /// The file marks its turns. Older releases write only the user's prompts.
    marked: bool,
    open: HashSet<Id>,
    count: u64,
    /// How often the state of an unmarked turn has changed.
    step: u32,
}

/// The signs that a response is under way.
#[derive(Clone, Copy, Debug, Default)]
struct Response {
    /// A `turn_context` came, which older releases write before every request.
    announced: bool,
    /// The counter was repeated, as it is when a response's headers arrive.
    opened: bool,
    has_output: bool,
    /// The model addressed the user. A response that does not has called a tool.
    has_message: bool,
    /// The last thing that happened was a report of usage.
    just_reported: bool,
}

impl CodexRollout {
    #[inline]
    pub(super) fn event(&mut self, RolloutEvent { time, kind }: RolloutEvent, out: &mut Emitter) {
        out.at(time);
        if let Some(owner) = &mut self.owner
            && !matches!(kind, Payload::Session(_))
        {
            owner.is_at_head = false;
        }
        match kind {
            Payload::Session(session) => self.session(*session, out),
            Payload::TurnStarted(turn) => self.start_turn(turn, out),
            Payload::Record(record) => self.record(*record, out),
            Payload::Count(snapshot) => self.count(snapshot.map(|snapshot| *snapshot), out),
            Payload::Context { model } => {
                // Turns share one copy of the name.
                if model.is_some() && model != out.scope.model {
                    out.scope.model = model;
                }
                self.response.announced = true;
            }
            _ if self.inherited => {}
            Payload::TurnEnded(turn, state) => self.end_turn(turn, state, out),
            Payload::Prompt => self.prompt(out),
            Payload::Output => self.response.has_output = true,
            Payload::Spawn(call) => {
                self.response.has_output = true;
                self.spawns.insert(call);
            }
            Payload::ToolOutput(answer) => {
                if std::mem::take(&mut self.response.just_reported) {
                    self.step_turn(TurnState::Unfinished, out);
                }
                if let Some((_, child)) = answer.filter(|(call, _)| self.spawns.remove(call)) {
                    out.fact(Fact::Gap(Gap::sub_agent(child)));
                }
            }
            Payload::Item(ended) => {
                if ended.item.kind == "message" && self.response.just_reported {
                    self.step_turn(TurnState::Completed, out);
                }
                self.response.has_message |= ended.item.kind == "message";
                ended.state(out);
            }
            // A compaction is a request. Before records, a remote one left no usage.
            Payload::Compacted if !self.response.just_reported && !self.is_unsure() => {
                self.lose(out)
            }
            Payload::Compacted => {}
        }
    }

    fn session(&mut self, session: Session, out: &mut Emitter) {
        if let Some(owner) = &mut self.owner {
            let is_own = session.id == out.thread.id;
            if is_own && !session.continues && owner.written != out.time {
                return; // The thread's settings changed.
            }
            let is_next = owner.next_ancestor.as_ref().map_or(
                owner.is_at_head
                    && session.id < out.thread.id
                    && owner.version < Some(TURN_IDS_SINCE),
                |next| *next == session.id && (owner.is_at_head || self.inherited),
            );
            if !is_own && (is_next || self.inherited && owner.ancestors.contains(&session.id)) {
                owner.is_fork = true;
                self.inherited = self.inherited || owner.version >= Some(TURN_IDS_SINCE);
                if is_next && !self.inherited {
                    // Without turn ids, the copies get the ids that they have in their own file.
                    owner.unsure_of.get_or_insert(session.id.clone());
                    self.lineage = Fingerprint::of(&session.id);
                }
                owner.next_ancestor =
                    if is_next { session.forked_from } else { owner.next_ancestor.take() };
                owner.ancestors.insert(session.id);
                return;
            }
        }
        let Session { id, version, forked_from, parent, project, continues, is_review } = session;
        *self = Self {
            lineage: Fingerprint::of(&id),
            has_records: version >= Some(RECORDS_SINCE),
            counter: Counter::new(forked_from.is_none() && !continues),
            owner: Some(Owner {
                written: out.time,
                version,
                is_fork: forked_from.is_some(),
                is_review,
                next_ancestor: forked_from.filter(|_| !continues),
                ancestors: HashSet::new(),
                unsure_of: None,
                is_at_head: true,
            }),
            ..Self::default()
        };
        (out.thread.id, out.scope.turn, out.scope.model) = (id, None, None);
        out.about(About { recorded: true, version, parent, project });
    }

    fn is_unsure(&self) -> bool {
        self.owner.as_ref().is_some_and(|owner| owner.unsure_of.is_some())
    }

    fn start_turn(&mut self, turn: Option<Id>, out: &mut Emitter) {
        self.turns.marked = true;
        self.turns.count += 1;
        self.response = Response::default();
        let turn = turn.unwrap_or_else(|| id::local(self.turns.count));
        // Time-ordered ids show which turns are older than the fork itself.
        if let Some(owner) = self.owner.as_mut().filter(|owner| owner.is_fork)
            && is_uuid_v7(&turn)
            && is_uuid_v7(&out.thread.id)
        {
            self.inherited = turn < out.thread.id;
            self.lineage = Fingerprint::of(&out.thread.id);
            owner.unsure_of = None;
        }
        out.scope.turn = Some(turn.clone());
        if !self.inherited {
            self.turns.open.insert(turn.clone());
            // The turn's own model is not known yet.
            let model = out.scope.model.take();
            self.state_turn(Turn::new(turn, TurnState::Unfinished), out);
            out.scope.model = model;
        }
    }

    fn end_turn(&mut self, named: Option<Id>, state: TurnState, out: &mut Emitter) {
        let current = out.scope.turn.clone();
        if !self.turns.marked {
            self.response.just_reported = false;
            return self.step_turn(state, out);
        }
        let Some(mut turn) = named.or(current.clone()) else { return };
        let Response { opened, has_output, .. } = std::mem::take(&mut self.response);
        if self.turns.open.remove(&turn) {
            if has_output || opened && state != TurnState::Completed {
                self.lose(out);
            }
        } else if let Some(review) = current.filter(|current| self.turns.open.remove(current)) {
            // A review starts under its child's turn id and ends under the parent's.
            out.fact(Fact::Gap(Gap::child(&review, Until::Review(review.clone()))));
            turn = review;
        }
        self.state_turn(Turn { level: self.counter.level(), ..Turn::new(turn, state) }, out);
    }

    fn state_turn(&self, turn: Turn, out: &mut Emitter) {
        let review = self.owner.as_ref().is_some_and(|owner| owner.is_review);
        out.fact(Fact::Turn(Turn { recorded: true, review, ..turn }));
    }

    fn prompt(&mut self, out: &mut Emitter) {
        let queued = out.scope.turn.is_some() && self.turns.step == 1;
        if !self.turns.marked && !queued {
            self.turns = Turns { count: self.turns.count + 1, ..Turns::default() };
            self.response = Response { announced: self.response.announced, ..Response::default() };
            out.scope.turn = Some(id::local(self.turns.count));
            let model = out.scope.model.take();
            self.step_turn(TurnState::Unfinished, out);
            out.scope.model = model;
        }
    }

    /// An unmarked turn is complete whenever no request or tool is under way.
    fn step_turn(&mut self, state: TurnState, out: &mut Emitter) {
        if let Some(id) = out.scope.turn.clone().filter(|_| !self.turns.marked && !self.inherited) {
            self.turns.step = self.turns.step.saturating_add(1);
            let (step, level) = (self.turns.step, self.counter.level());
            self.state_turn(Turn { step, level, started: true, ..Turn::new(id, state) }, out);
        }
    }

    fn record(&mut self, Record { response, usage, thread, model }: Record, out: &mut Emitter) {
        if self.owner.is_none() {
            out.thread.id = thread.clone().unwrap_or(out.thread.id.clone());
            out.gap(Code::SourceGap, Fingerprint::default());
        }
        let is_own = thread.as_ref().map(|thread| *thread == out.thread.id);
        if is_own.is_some() {
            self.has_records = true;
            self.recorded = Some(self.recorded.unwrap_or(0).saturating_add(usage.total()));
            self.response = Response { just_reported: true, ..Response::default() };
        }
        if !is_own.unwrap_or(!self.inherited) {
            return out.uncounted(Verdict::Inherited, Some(usage), || response.into());
        }
        let role = if is_own.is_some() { Role::Own } else { Role::Relayed };
        let model = model.filter(|model| Some(model) != out.scope.model.as_ref());
        let turn_model = model.map(|model| out.scope.model.replace(model));
        out.fact(Fact::Request(Request { role, ..Request::new(response, usage) }));
        if let Some(model) = turn_model {
            out.scope.model = model;
        }
    }

    fn count(&mut self, snapshot: Option<Snapshot>, out: &mut Emitter) {
        let recorded = self.recorded.take();
        let Some(snapshot) = snapshot else {
            self.counter.empty();
            return self.repeat(recorded.is_some(), out);
        };
        if snapshot.total.total() == 0 {
            // The request was refused for its size, and the counter starts over.
            self.counter.restart();
            self.response = Response::default();
            return self.step_turn(TurnState::Failed, out);
        }
        let step = self.counter.read(snapshot);
        let Response { announced, opened, has_message, .. } = self.response;
        let called_tool = (announced || opened) && !has_message;
        // After a restart, the same line is another request.
        out.unnamed += u64::from(snapshot.total == snapshot.last && !step.is_repeat);
        let id = |fold: &Self| fold.counter.id(fold.lineage, snapshot);
        if !step.is_repeat {
            out.fact(Fact::Levels(vec![snapshot.total.total()]));
        }
        if self.inherited {
            return out.uncounted(Verdict::Inherited, Some(snapshot.last), || id(self).into());
        }
        let explained = if self.has_records { recorded.unwrap_or(0) } else { step.amount.total() };
        if step.rise > explained {
            out.gap(Code::SourceGap, Fingerprint::of(&id(self)));
        }
        if step.is_repeat {
            self.repeat(recorded.is_some(), out);
        }
        if self.has_records || step.is_repeat || step.amount.total() == 0 {
            let verdict = match step.amount.total() {
                _ if step.is_repeat => Verdict::Duplicate,
                0 => Verdict::Rejected,
                _ => Verdict::Superseded,
            };
            out.uncounted(verdict, Some(snapshot.last), || id(self).into());
        } else {
            self.response = Response { just_reported: true, ..Response::default() };
            out.fact(Fact::Request(Request::new(id(self), step.amount)));
            self.doubt_ownership(out);
        }
        if !step.is_repeat {
            let state = if called_tool { TurnState::Unfinished } else { TurnState::Completed };
            self.step_turn(state, out);
        }
    }

    fn doubt_ownership(&self, out: &mut Emitter) {
        match &self.owner {
            None => out.gap(Code::SourceGap, Fingerprint::default()),
            Some(Owner { unsure_of: Some(parent), .. }) => {
                let gap = Gap::new(Code::AmbiguousDuplicate, Fingerprint::of(parent));
                out.fact(Fact::Gap(Gap { until: Until::Thread(parent.clone()), ..gap }));
            }
            Some(_) => {}
        }
    }

    /// A `token_count` that reports nothing new: a response began, or one ended without usage.
    fn repeat(&mut self, follows_record: bool, out: &mut Emitter) {
        if self.inherited || follows_record {
            return;
        }
        let Response { announced, opened, has_output, .. } = self.response;
        // Releases without turn marks write a response's output after its usage.
        let lost = if self.turns.marked { has_output } else { announced && opened };
        if lost {
            self.lose(out);
        }
        if self.turns.marked || announced {
            // With records the repeat comes at a response's end, so a lost one is over.
            self.response = Response { opened: !(lost && self.has_records), ..Response::default() };
            self.step_turn(TurnState::Unfinished, out);
        }
    }

    fn lose(&mut self, out: &mut Emitter) {
        self.losses += 1;
        let turn = Fingerprint::of(out.scope.turn.as_deref().unwrap_or_default());
        out.gap(Code::LostRequest, turn.and_number(self.losses));
    }
}

fn is_uuid_v7(id: &str) -> bool {
    id.len() == 36 && id.as_bytes()[13..15] == *b"-7"
}
