//! Folds a rollout: which thread each line belongs to, which turns ran, and which requests went unreported.

use hashbrown::HashSet;
use serde::{Deserialize, Serialize};

use super::ancestry::Ancestry;
use super::decode::{Client, Payload, RolloutEvent, Session, UsageRecord};
use super::token_counts::TokenCounts;
use crate::model::{
    About, BlindSpot, Code, Fact, Fingerprint, Gap, Id, Remark, Request, Role, Time, Turn,
    TurnState, Until, Verdict, Version, id,
};
use crate::runtimes::Emitter;
use crate::runtimes::codex::shared::Snapshot;

/// From this release on, every response has a `token_usage_record`.
const RECORDS_SINCE: Version = Version(0, 153, 0);
/// The oldest release that is known to name the parent of every fork.
const FORK_IDS_SINCE: Version = Version(0, 120, 0);
/// The oldest release whose terminal UI is known to ask a model for each new thread's title. Any
/// release with usage records may do so.
const TITLES_SINCE: Version = Version(0, 177, 0);
/// Codex gives this name to the turns that it imports from another agent. It made no request for them.
const IMPORTED: &str = "external-import-turn-";

/// The state of one file. Concatenated files each start afresh.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct CodexRollout {
    /// `None` until the first `session_meta`, which a cut file lacks.
    header: Option<FileHeader>,
    /// `Some` for a fork or a sub-agent, whose file may open with another thread's history.
    ancestry: Option<Ancestry>,
    is_in_imported_turn: bool,
    /// What the thread's client does not record, until the thread's first own turn states it.
    blind_spot: Option<(BlindSpot, Until)>,
    /// The fingerprint of the thread's id, which is part of the id that each `token_count` is given.
    thread: Fingerprint,
    /// The file has a `token_usage_record` for each response, so its `token_count` events count nothing.
    has_records: bool,
    counts: TokenCounts,
    /// The usage of the records since the last `token_count`.
    recorded: Option<u64>,
    turns: RolloutTurns,
    response: ResponseSigns,
    /// How many requests were lost so far, which tells their gaps apart.
    losses: u64,
    /// The calls that asked for a sub-agent and have no answer yet.
    spawns: HashSet<Fingerprint>,
}

/// What the file's first `session_meta` said.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct FileHeader {
    written: Option<Time>,
    version: Option<Version>,
    is_review: bool,
    /// No line but `session_meta` has come yet.
    is_at_head: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct RolloutTurns {
    /// The file marks its turns. Older releases write only the user's prompts.
    marked: bool,
    open: HashSet<Id>,
    /// The last turn that was copied or imported.
    inherited: Option<Id>,
    count: u64,
    /// How often the state of an unmarked turn has changed.
    step: u32,
}

/// The signs that a response is under way.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct ResponseSigns {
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
        if let Some(ancestry) = &mut self.ancestry {
            ancestry.note_time(time);
        }
        if let Some(header) = &mut self.header
            && !matches!(kind, Payload::Session(_))
        {
            header.is_at_head = false;
        }
        match kind {
            Payload::Session(session) => self.session(*session, out),
            Payload::TurnStarted(turn, started_at) => self.start_turn(turn, started_at, out),
            Payload::Record(record) => self.record(*record, out),
            Payload::Count(snapshot) => self.count(snapshot.map(|snapshot| *snapshot), out),
            Payload::Context { model, turn } => self.context(model, turn, out),
            Payload::Tier(tier) => out.scope.tier = tier,
            Payload::TurnEnded(turn, _)
                if self.is_inherited() || turn.is_some() && turn == self.turns.inherited =>
            {
                self.response = ResponseSigns::default();
                if let Some(ancestry) = &mut self.ancestry {
                    ancestry.end_copied_turn();
                }
            }
            _ if self.is_inherited() => {}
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
            // A compaction is a request, whose usage is written just before it. But releases without
            // usage records write none for a remote compaction: the usage before it is another request's.
            Payload::Compacted { is_remote } => {
                if !self.response.just_reported || is_remote && !self.has_records {
                    self.lose_request(out);
                }
            }
        }
    }

    pub(super) fn own_remark(&self, mut remark: Remark) -> Option<Remark> {
        if let Remark::Call { precedes_usage, .. } = &mut remark {
            // Releases without turn marks write a response's output after its usage.
            *precedes_usage = self.turns.marked;
        }
        (!self.is_inherited()).then_some(remark)
    }

    /// Whether these lines tell of work that this thread did not do.
    fn is_inherited(&self) -> bool {
        self.is_in_imported_turn || self.ancestry.as_ref().is_some_and(Ancestry::is_in_copied_turn)
    }

    fn session(&mut self, session: Session, out: &mut Emitter) {
        let Session {
            id,
            version,
            forked_from,
            parent,
            spawner,
            provider,
            project,
            folder,
            branch,
            continues,
            is_review,
            client,
        } = session;
        if let Some(header) = &self.header {
            if id == out.thread.id && !continues && header.written != out.time {
                // The thread's settings changed.
                if branch.is_some() {
                    out.on_branch(branch);
                }
                return;
            }
            // Before `forked_from_id`, a fork's only mark was an older thread's first line after its own.
            let is_old_fork =
                header.is_at_head && id < out.thread.id && header.version < Some(FORK_IDS_SINCE);
            if self.ancestry.is_none() && is_old_fork {
                self.ancestry =
                    Some(Ancestry::new(&out.thread.id, id.clone(), true, header.written));
                out.about(About { ancestor: Some(id.clone()), ..About::default() });
            }
            let parents = forked_from.iter().chain(&spawner).cloned();
            let begun = out.time.filter(|_| !continues);
            if self.ancestry.as_mut().is_some_and(|it| it.is_copied_session(&id, parents, begun)) {
                return;
            }
        }
        let is_fork = forked_from.is_some();
        let ancestor = forked_from.or(spawner);
        *self = Self {
            thread: Fingerprint::of(&id),
            blind_spot: blind_spot(client, version),
            has_records: version >= Some(RECORDS_SINCE),
            counts: TokenCounts::new(ancestor.is_none() && !continues),
            ancestry: ancestor.clone().map(|parent| Ancestry::new(&id, parent, is_fork, out.time)),
            header: Some(FileHeader { written: out.time, version, is_review, is_at_head: true }),
            ..Self::default()
        };
        out.begin_thread(id);
        out.scope.provider = provider;
        out.scope.tier = None;
        out.on_branch(branch);
        out.checkout(project.as_ref(), folder);
        out.about(About { recorded: true, version, parent, project, ancestor, ..About::default() });
    }

    fn start_turn(&mut self, turn: Option<Id>, started_at: Option<i64>, out: &mut Emitter) {
        self.turns.marked = true;
        self.turns.count += 1;
        self.response = ResponseSigns::default();
        if let Some(ancestry) = &mut self.ancestry {
            ancestry.start_turn();
            ancestry.mark_turn(turn.as_deref(), started_at, out.time);
        }
        let turn = turn.unwrap_or_else(|| id::local(self.turns.count));
        self.is_in_imported_turn = turn.starts_with(IMPORTED);
        out.scope.turn = Some(turn.clone());
        if self.is_inherited() {
            self.turns.inherited = Some(turn);
            return;
        }
        self.turns.open.insert(turn.clone());
        if let Some((kind, until)) = self.blind_spot.take() {
            out.blind_spot(kind, Fingerprint::default(), until);
        }
        // The turn's own model is not known yet.
        let model = out.scope.model.take();
        self.state_turn(Turn::new(turn, TurnState::Unfinished), out);
        out.scope.model = model;
    }

    fn context(&mut self, model: Option<Id>, turn: Option<Id>, out: &mut Emitter) {
        out.use_model(model);
        self.response.announced = true;
        let Some(ancestry) = &mut self.ancestry else { return };
        ancestry.mark_turn(turn.as_deref(), None, out.time);
        // A fork's own turn may have no other mark.
        if turn.is_some() && turn != out.scope.turn && out.scope.turn == self.turns.inherited {
            out.scope.turn = turn;
        }
    }

    fn end_turn(&mut self, named: Option<Id>, state: TurnState, out: &mut Emitter) {
        let current = out.scope.turn.clone();
        if !self.turns.marked {
            self.response.just_reported = false;
            return self.step_turn(state, out);
        }
        let Some(mut turn) = named.or(current.clone()) else { return };
        let ResponseSigns { opened, has_output, .. } = std::mem::take(&mut self.response);
        if self.turns.open.remove(&turn) {
            if has_output || opened && state != TurnState::Completed {
                self.lose_request(out);
            }
        } else if let Some(review) = current.filter(|current| self.turns.open.remove(current)) {
            // A review starts under its child's turn id and ends under the parent's.
            out.fact(Fact::Gap(Gap::child(&review, Until::Review(review.clone()))));
            turn = review;
        }
        self.state_turn(Turn { level: self.counts.level(), ..Turn::new(turn, state) }, out);
    }

    fn state_turn(&self, turn: Turn, out: &mut Emitter) {
        let review = self.header.as_ref().is_some_and(|header| header.is_review);
        out.fact(Fact::Turn(Turn { recorded: true, review, ..turn }));
    }

    fn prompt(&mut self, out: &mut Emitter) {
        if let Some(ancestry) = &mut self.ancestry {
            ancestry.prompt();
        }
        let queued = out.scope.turn.is_some() && self.turns.step == 1;
        if !self.turns.marked && !queued {
            self.turns = RolloutTurns { count: self.turns.count + 1, ..RolloutTurns::default() };
            self.response =
                ResponseSigns { announced: self.response.announced, ..ResponseSigns::default() };
            out.scope.turn = Some(id::local(self.turns.count));
            let model = out.scope.model.take();
            self.step_turn(TurnState::Unfinished, out);
            out.scope.model = model;
        }
    }

    /// An unmarked turn is complete whenever no request or tool is under way.
    fn step_turn(&mut self, state: TurnState, out: &mut Emitter) {
        if let Some(id) =
            out.scope.turn.clone().filter(|_| !self.turns.marked && !self.is_inherited())
        {
            self.turns.step = self.turns.step.saturating_add(1);
            let (step, level) = (self.turns.step, self.counts.level());
            self.state_turn(Turn { step, level, started: true, ..Turn::new(id, state) }, out);
        }
    }

    fn record(&mut self, record: UsageRecord, out: &mut Emitter) {
        let UsageRecord { response, usage, thread, model } = record;
        if self.header.is_none() {
            out.thread.id = thread.clone().unwrap_or(out.thread.id.clone());
            out.gap(Code::SourceGap, Fingerprint::default());
        }
        let is_own = thread.as_ref().map(|thread| *thread == out.thread.id);
        if is_own.is_some() {
            self.has_records = true;
            self.recorded = Some(self.recorded.unwrap_or(0).saturating_add(usage.total()));
            self.response = ResponseSigns { just_reported: true, ..ResponseSigns::default() };
        }
        if is_own == Some(true)
            && let Some(ancestry) = &mut self.ancestry
        {
            ancestry.own_request();
        }
        if !is_own.unwrap_or(!self.is_inherited()) {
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
            self.counts.read_empty();
            return self.repeat(recorded.is_some(), out);
        };
        if snapshot.total.total() == 0 && self.is_in_imported_turn {
            return;
        }
        if snapshot.total.total() == 0 {
            // The request was refused for its size, and the counter starts over.
            self.counts.restart();
            self.response = ResponseSigns::default();
            return self.step_turn(TurnState::Failed, out);
        }
        let change = self.counts.read(snapshot);
        let ResponseSigns { announced, opened, has_message, has_output, .. } = self.response;
        let called_tool = (announced || opened) && !has_message;
        // After a restart an equal line is a new request, so repeating it makes facts without end.
        out.unnamed += u64::from(snapshot.total == snapshot.last && !change.is_repeat);
        let id = |fold: &Self| fold.counts.id(fold.thread, snapshot);
        if !change.is_repeat {
            out.fact(Fact::Levels(vec![snapshot.total.total()]));
        }
        let is_request = !(self.has_records || change.is_repeat || change.amount.total() == 0);
        let role = match &mut self.ancestry {
            Some(ancestry) if !change.is_repeat => ancestry.role(out.time, has_output),
            _ => Role::Own,
        };
        if self.is_in_imported_turn
            || !is_request && (self.is_inherited() || role == Role::ProbablyCopy)
        {
            self.response.has_output = false;
            return out.uncounted(Verdict::Inherited, Some(snapshot.last), || id(self).into());
        }
        let explained =
            if self.has_records { recorded.unwrap_or(0) } else { change.amount.total() };
        if change.rise > explained && role < Role::ProbablyCopy {
            out.gap(Code::SourceGap, Fingerprint::of(&id(self)));
        }
        if change.is_repeat {
            self.repeat(recorded.is_some(), out);
        }
        if !is_request {
            let verdict = match change.amount.total() {
                _ if change.is_repeat => Verdict::Duplicate,
                0 => Verdict::Rejected,
                _ => Verdict::Superseded,
            };
            out.uncounted(verdict, Some(snapshot.last), || id(self).into());
        } else {
            self.response = ResponseSigns { just_reported: true, ..ResponseSigns::default() };
            out.fact(Fact::Request(Request { role, ..Request::new(id(self), change.amount) }));
            if self.header.is_none() {
                out.gap(Code::SourceGap, Fingerprint::default());
            }
        }
        if !change.is_repeat {
            let state = if called_tool { TurnState::Unfinished } else { TurnState::Completed };
            self.step_turn(state, out);
        }
    }

    /// A `token_count` that reports nothing new: a response began, or one ended without usage.
    fn repeat(&mut self, follows_record: bool, out: &mut Emitter) {
        if self.is_inherited() || follows_record {
            return;
        }
        let ResponseSigns { announced, opened, has_output, .. } = self.response;
        // Releases without turn marks write a response's output after its usage.
        let lost = if self.turns.marked { has_output } else { announced && opened };
        if lost {
            self.lose_request(out);
        }
        if self.turns.marked || announced {
            // Releases with usage records repeat the count at a response's end, so no response is open.
            self.response =
                ResponseSigns { opened: !(lost && self.has_records), ..ResponseSigns::default() };
            self.step_turn(TurnState::Unfinished, out);
        }
    }

    fn lose_request(&mut self, out: &mut Emitter) {
        self.losses += 1;
        let turn = Fingerprint::of(out.scope.turn.as_deref().unwrap_or_default());
        out.gap(Code::LostRequest, turn.and_number(self.losses));
    }
}

/// The requests that `client` sends for a thread, and that no rollout holds.
fn blind_spot(client: Client, version: Option<Version>) -> Option<(BlindSpot, Until)> {
    let is_known_to_send = version >= Some(TITLES_SINCE);
    match client {
        _ if version < Some(RECORDS_SINCE) => None,
        Client::TerminalUi if is_known_to_send => Some((BlindSpot::Title, Until::Never)),
        Client::TerminalUi => Some((BlindSpot::PossibleTitle, Until::Never)),
        Client::AppServer => Some((BlindSpot::Sample, Until::Streamed)),
        Client::Other => None,
    }
}
