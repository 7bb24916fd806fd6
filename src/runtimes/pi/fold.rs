//! Folds a session or a stream: which requests are its own, and which prompts were never answered.

use serde::{Deserialize, Serialize};

use super::event::{Ending, Kind, PiEvent, Spent};
use crate::model::{
    About, BlindSpot, Code, Fact, Fingerprint, Request, Role, Time, TurnState, Until, Verdict, id,
};
use crate::runtimes::{Emitter, OpenTurn};

/// What the fold remembers of one session. Concatenated files each start afresh.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Conversation {
    /// When the session was forked. An older entry is a copy of its parent's.
    forked: Option<Time>,
    /// An event after the header has come, and has shown which format this is.
    has_begun: bool,
    /// The stream has no header, as in RPC mode, so its thread's id is made up.
    is_unnamed: bool,
    /// A turn is known by the time of its prompt, which a stream and a session share.
    turn: Option<OpenTurn>,
    /// Stands for the stream's compaction that has begun and not ended.
    compaction: Option<Fingerprint>,
}

impl Conversation {
    pub(super) fn event(&mut self, PiEvent { time, kind }: PiEvent, out: &mut Emitter) {
        if time.is_some() && time < self.forked && !matches!(kind, Kind::Header { .. }) {
            if let Kind::Reply { spent, .. } | Kind::Side(spent) = kind {
                out.uncounted(Verdict::Inherited, spent.usage, || spent.id);
            }
            return;
        }
        let previous = out.time;
        out.at(time);
        if !self.has_begun && !matches!(kind, Kind::Header { .. }) {
            self.begin(out);
        }
        match kind {
            Kind::Header { session, project, is_fork } => {
                self.end_compaction(out);
                *self = Self { forked: time.filter(|_| is_fork), ..Self::default() };
                out.begin_thread(session);
                out.about(About { project, ..About::default() });
            }
            Kind::Prompt(typed) => {
                // A message that was typed while a tool ran steers the turn that is under way.
                let is_running =
                    self.turn.as_ref().is_some_and(|it| it.state == TurnState::Unfinished);
                if !(is_running && typed <= previous) {
                    let id = id::local(typed.or(time).map_or(0, Time::millis));
                    out.scope.turn = Some(id.clone());
                    self.turn = Some(OpenTurn::new(id));
                    self.step_turn(TurnState::Unfinished, out);
                }
            }
            Kind::Reply { spent, state } => {
                self.request(*spent, self.own_role(), out);
                self.step_turn(state, out);
            }
            Kind::Tool { call, spent, hides_usage, has_ended } => {
                let scope = out.scope.clone();
                for request in spent {
                    self.request(request, Role::Relayed, out);
                }
                out.scope = scope;
                if hides_usage {
                    out.gap(Code::ChildNotCaptured, Fingerprint::of(&call));
                }
                if has_ended {
                    self.step_turn(TurnState::Unfinished, out);
                }
            }
            Kind::Side(spent) => {
                self.compaction_has_ended(out);
                self.request(*spent, self.own_role(), out);
            }
            Kind::CompactionBegan => self.compaction = Some(moment(out)),
            Kind::CompactionFailed { will_retry } => {
                // Nothing says whether the try was refused or cut, and only a cut one is billed.
                if will_retry {
                    out.gap(Code::LostRequest, moment(out).and_number(out.line));
                } else {
                    self.compaction_has_ended(out);
                }
            }
            Kind::Other => {}
        }
    }

    fn begin(&mut self, out: &mut Emitter) {
        self.has_begun = true;
        let is_stream = out.scope.is_stream();
        if out.thread.id.is_empty() {
            self.is_unnamed = true;
            out.begin_thread(id::local(out.time.map_or(0, Time::millis)));
            if is_stream {
                out.blind_spot(BlindSpot::BranchSummary, Fingerprint::default(), Until::Never);
            } else {
                // Without its header, a fork's copies cannot be told from its own entries.
                out.gap(Code::SourceGap, Fingerprint::default());
            }
        }
        out.about(About { recorded: !is_stream, ..About::default() });
    }

    /// Where a session that names itself has the same request, it lies in that session.
    fn own_role(&self) -> Role {
        if self.is_unnamed { Role::ProbablyOwn } else { Role::Own }
    }

    fn request(&self, spent: Spent, role: Role, out: &mut Emitter) {
        let Spent { id, usage, model, provider, ending } = spent;
        if model.is_some() {
            out.use_model(model);
            out.use_provider(provider.as_deref());
        }
        let usage = usage.filter(|usage| usage.total() > 0);
        match ending {
            Ending::Whole if usage.is_none() => {
                out.gap(Code::UsageNotReported, Fingerprint::of(&id))
            }
            Ending::Cut => out.gap(Code::LostRequest, Fingerprint::of(&id)),
            Ending::Whole | Ending::Refused => {}
        }
        if let Some(usage) = usage {
            out.fact(Fact::Request(Request::new((*id).into(), usage).in_role(role)));
        }
    }

    fn step_turn(&mut self, state: TurnState, out: &mut Emitter) {
        if let Some(turn) = &mut self.turn {
            turn.step(state, out);
        }
    }

    /// Closes the gap of a shorter reading, which ended while the compaction ran.
    fn compaction_has_ended(&mut self, out: &mut Emitter) {
        if let Some(key) = self.compaction.take() {
            out.identity(&id::local(key));
        }
    }

    /// A stream of 0.73 ends as its compaction begins.
    pub(super) fn end_compaction(&mut self, out: &mut Emitter) {
        if let Some(key) = self.compaction.take() {
            out.gap_until(Code::UsageNotReported, key, Until::Identity(id::local(key)));
        }
    }
}

/// Stands for an event that has no id, by the time of the message before it.
fn moment(out: &Emitter) -> Fingerprint {
    Fingerprint::from_number(out.time.map_or(0, Time::millis).unsigned_abs())
}
