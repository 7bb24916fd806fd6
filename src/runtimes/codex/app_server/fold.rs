//! Folds app-server notifications into readings of one counter per turn.

use hashbrown::HashMap;
use serde::{Deserialize, Serialize};

use super::decode::{Change, ChangedSettings, Notification, ThreadDescription};
use crate::model::{
    About, BlindSpot, Code, Fact, Fingerprint, Gap, Id, OnReset, Reading, Request, Turn, TurnState,
    Until, Usage, Verdict, id,
};
use crate::runtimes::codex::shared::Snapshot;
use crate::runtimes::{ByThread, CounterTracker, Emitter};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct CodexAppServer {
    threads: ByThread<ServedThread>,
    /// The thread of each turn, for replies that name only a turn.
    turn_threads: HashMap<Id, Id>,
}

/// What the fold remembers of one thread.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct ServedThread {
    settings: Settings,
    /// The model with which the provider serves the present turn, in place of the one that was set.
    rerouted: Option<Id>,
    /// A resumed or forked thread's counter has an unknown level until its first update.
    counter: CounterTracker,
    /// The last turn that started.
    turn: Option<Id>,
    /// The counter's epoch when that turn started. A reading's epoch is counted from here, so that
    /// it is the same in a capture that begins with the turn.
    first_epoch: u32,
    progress: TurnProgress,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Settings {
    model: Option<Id>,
    provider: Option<Id>,
    tier: Option<Id>,
}

impl Settings {
    fn change(&mut self, ChangedSettings { model, tier }: ChangedSettings) {
        self.model = model.or(self.model.take());
        self.tier = tier.unwrap_or(self.tier.take());
    }
}

/// What the current turn has shown.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct TurnProgress {
    /// The capture has the turn's start, and not yet its end.
    is_open: bool,
    has_model_item: bool,
    /// The model has written something since the counter last rose.
    has_unreported_output: bool,
    /// A request of the turn was reported, or was stated as lost.
    has_request: bool,
    /// The turn of the update that was taken for the counter's baseline.
    baseline_turn: Option<Fingerprint>,
}

impl CodexAppServer {
    pub(super) fn event(
        &mut self,
        Notification { thread, turn, time, kind }: Notification,
        out: &mut Emitter,
    ) {
        out.at(time);
        if let Change::Initialized(version) = kind {
            out.version = out.version.max(version);
            self.threads = ByThread::default();
            return;
        }
        let thread = thread.or_else(|| self.turn_threads.get(turn.as_ref()?).cloned());
        if let Some(thread) = thread {
            out.thread.id = thread;
        }
        let thread = self.threads.of(&out.thread.id);
        out.scope.turn = turn.or_else(|| thread.turn.clone());
        out.scope.model = thread.rerouted.as_ref().or(thread.settings.model.as_ref()).cloned();
        out.scope.provider.clone_from(&thread.settings.provider);
        out.scope.tier.clone_from(&thread.settings.tier);
        match kind {
            Change::Initialized(_) => {}
            Change::Thread(description) => thread.describe(*description, out),
            Change::Reverted => thread.forget_all_but_settings(),
            Change::Settings(changed) => thread.settings.change(*changed),
            Change::Rerouted(model) => thread.rerouted = model,
            Change::TurnStarted => {
                thread.turn.clone_from(&out.scope.turn);
                thread.first_epoch = thread.counter.phase().epoch;
                thread.progress = TurnProgress { is_open: true, ..TurnProgress::default() };
                if let Some(turn) = thread.turn.clone() {
                    self.turn_threads.insert(turn.clone(), out.thread.id.clone());
                    out.fact(Fact::Turn(Turn::new(turn, TurnState::Unfinished)));
                    out.blind_spot(BlindSpot::Compaction, Fingerprint::default(), Until::Recorded);
                }
            }
            Change::TurnEnded(state) => thread.end_turn(state, out),
            Change::ModelItem { streamed } => {
                thread.progress.has_model_item = true;
                thread.progress.has_unreported_output |= streamed;
            }
            Change::Item(ended) => ended.state(out),
            Change::ApprovalReview => {
                let turn = out.scope.turn.clone().unwrap_or_default();
                out.fact(Fact::Gap(Gap::child(&format!("approval/{turn}"), Until::Recorded)));
            }
            Change::Retry => thread.lose_request(out),
            Change::Update(snapshot) => thread.update(*snapshot, out),
            Change::Sample(sample) => out.fact(Fact::Request(Request::new(sample.0, sample.1))),
        }
    }
}

fn turn_key(out: &Emitter) -> Fingerprint {
    Fingerprint::of(out.scope.turn.as_deref().unwrap_or_default())
}

impl ServedThread {
    fn forget_all_but_settings(&mut self) {
        *self = Self { settings: std::mem::take(&mut self.settings), ..Self::default() };
    }

    fn describe(&mut self, description: ThreadDescription, out: &mut Emitter) {
        let ThreadDescription { is_new, model, provider, tier, parent, project, folder } =
            description;
        if is_new {
            self.forget_all_but_settings();
            self.counter.restart(Usage::ZERO);
        }
        self.settings.change(ChangedSettings { model, tier });
        self.settings.provider = provider.or(self.settings.provider.take());
        out.checkout(project.as_ref(), folder);
        out.about(About { parent, project, ..About::default() });
    }

    fn end_turn(&mut self, state: TurnState, out: &mut Emitter) {
        let TurnProgress { is_open, has_unreported_output, has_request, baseline_turn, .. } =
            self.progress;
        if !is_open && baseline_turn == Some(turn_key(out)) {
            // The capture began within this turn, as a rotated log may. Its first update was either
            // a request of the turn or the total from before it, sent again.
            let gap = Gap::new(Code::SourceGap, turn_key(out));
            out.fact(Fact::Gap(Gap { until: Until::Recorded, ..gap }));
        }
        if let Some(review) = self.turn.clone().filter(|_| is_open && self.turn != out.scope.turn) {
            // A review starts under its child's turn id, and reports no usage here.
            out.scope.turn = Some(review.clone());
            out.fact(Fact::Gap(Gap::child(&review, Until::Review(review.clone()))));
        } else if state == TurnState::Failed {
            out.gap(Code::FailedTurn, turn_key(out));
        } else if state == TurnState::Interrupted && (has_unreported_output || !has_request) {
            self.lose_request(out);
        } else if is_open && !has_request && !self.counter.phase().has_fallen {
            out.gap(Code::UsageNotReported, turn_key(out));
        }
        if let Some(turn) = out.scope.turn.clone() {
            out.fact(Fact::Turn(Turn::new(turn, state)));
        }
        self.rerouted = None;
        self.progress = TurnProgress::default();
    }

    /// States a `lost-request`. Its key has the counter's level, so that a retry notice and an
    /// update that repeats the level are one loss.
    fn lose_request(&mut self, out: &mut Emitter) {
        self.end_request();
        let level = self.counter.last().map_or(0, Usage::total);
        out.gap(Code::LostRequest, turn_key(out).and_number(level));
    }

    fn end_request(&mut self) {
        self.progress.has_unreported_output = false;
        self.progress.has_request = true;
    }

    fn update(&mut self, Snapshot { total, last }: Snapshot, out: &mut Emitter) {
        let counter = out.scope.turn.clone().unwrap_or_default();
        let id = || id::local(format_args!("{counter}-{}", total.total()));
        if total.total() == 0 {
            // Codex sends zeros after a context-window error, and counts on from there.
            return self.counter.restart(total);
        }
        let on_fall = out.scope.origin.on_reset;
        // After a resume, an update that follows model output reports a request of this turn.
        if self.counter.last().is_none()
            && self.progress.has_model_item
            && let Some(before) = total.since(last)
        {
            self.counter.read(before, on_fall);
        }
        let level = self.counter.last();
        let gain = self.counter.read(total, on_fall);
        // Any other first update only repeats the total from before the resume.
        let Some(level) = level else {
            self.progress.baseline_turn = Some(turn_key(out));
            return out.uncounted(Verdict::Inherited, Some(total), id);
        };
        let phase = self.counter.phase();
        if gain.is_some_and(|gain| gain.total() == 0) && !phase.has_fallen {
            if self.progress.has_unreported_output {
                self.lose_request(out);
            }
            return out.uncounted(Verdict::Duplicate, Some(total), id);
        }
        self.end_request();
        let has_restarted = gain.is_none() && on_fall == OnReset::NewEpoch;
        out.fact(Fact::Reading(Reading {
            id: id(),
            epoch: id::written(format_args!("{}", phase.epoch - self.first_epoch)),
            counter,
            usage: total,
            floor: Some(if has_restarted { Usage::ZERO } else { level }),
            fallen: phase.has_fallen,
            may_include_earlier: false,
        }));
    }
}
