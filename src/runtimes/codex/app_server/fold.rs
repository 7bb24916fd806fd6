//! Folds app-server notifications into readings of one counter per turn.

use hashbrown::HashMap;
use serde::{Deserialize, Serialize};

use super::decode::{Change, Notification};
use crate::model::{
    About, Code, Fact, Fingerprint, Gap, Id, OnReset, Reading, Request, Turn, TurnState, Until,
    Usage, Verdict, id,
};
use crate::runtimes::codex::shared::Snapshot;
use crate::runtimes::{ByThread, Emitter};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct CodexAppServer {
    threads: ByThread<Thread>,
    /// The thread of each turn, for replies that name only a turn.
    turn_threads: HashMap<Id, Id>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Thread {
    settings: Settings,
    /// The model that serves the present turn instead.
    rerouted: Option<Id>,
    /// Where the counter stands, or `None` until a baseline is known.
    level: Option<Usage>,
    fallen: bool,
    /// The last turn that started.
    turn: Option<Id>,
    progress: Progress,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Settings {
    model: Option<Id>,
    provider: Option<Id>,
}

/// What the current turn has shown.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct Progress {
    open: bool,
    has_model_item: bool,
    /// The model has written something since the counter last rose.
    unreported: bool,
    reported: bool,
    /// The turn of the update that was taken for the baseline.
    took_baseline: Option<Fingerprint>,
    epoch: u32,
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
        match kind {
            Change::Initialized(_) => {}
            Change::Thread(about) => {
                if about.is_new {
                    *thread = Thread {
                        level: Some(Usage::ZERO),
                        settings: std::mem::take(&mut thread.settings),
                        ..Thread::default()
                    };
                }
                thread.settings.model = about.model.or(thread.settings.model.take());
                thread.settings.provider = about.provider.or(thread.settings.provider.take());
                out.checkout(about.project.as_ref(), about.folder);
                out.about(About {
                    parent: about.parent,
                    project: about.project,
                    ..About::default()
                });
            }
            Change::Reverted => {
                *thread =
                    Thread { settings: std::mem::take(&mut thread.settings), ..Thread::default() }
            }
            Change::Model(model) => thread.settings.model = model.or(thread.settings.model.take()),
            Change::Rerouted(model) => thread.rerouted = model,
            Change::TurnStarted => {
                thread.turn.clone_from(&out.scope.turn);
                thread.progress = Progress { open: true, ..Progress::default() };
                if let Some(turn) = thread.turn.clone() {
                    self.turn_threads.insert(turn.clone(), out.thread.id.clone());
                    out.fact(Fact::Turn(Turn::new(turn, TurnState::Unfinished)));
                }
            }
            Change::TurnEnded(state) => thread.end_turn(state, out),
            Change::ModelItem { streamed } => {
                thread.progress.has_model_item = true;
                thread.progress.unreported |= streamed;
            }
            Change::Item(ended) => ended.state(out),
            Change::ApprovalReview => {
                let turn = out.scope.turn.clone().unwrap_or_default();
                out.fact(Fact::Gap(Gap::child(&format!("approval/{turn}"), Until::Recorded)));
            }
            Change::Retry => thread.lose(out),
            Change::Update(snapshot) => thread.update(*snapshot, out),
            Change::Sample(sample) => out.fact(Fact::Request(Request::new(sample.0, sample.1))),
        }
    }
}

fn turn_key(out: &Emitter) -> Fingerprint {
    Fingerprint::of(out.scope.turn.as_deref().unwrap_or_default())
}

impl Thread {
    fn end_turn(&mut self, state: TurnState, out: &mut Emitter) {
        let Progress { open, unreported, reported, took_baseline, .. } = self.progress;
        if !open && took_baseline == Some(turn_key(out)) {
            // The capture began within this turn, as a rotated log may. Its first update was either
            // a request of the turn or the total from before it, sent again.
            let gap = Gap::new(Code::SourceGap, turn_key(out));
            out.fact(Fact::Gap(Gap { until: Until::Recorded, ..gap }));
        }
        if let Some(review) = self.turn.clone().filter(|_| open && self.turn != out.scope.turn) {
            // A review starts under its child's turn id, and reports no usage here.
            out.scope.turn = Some(review.clone());
            out.fact(Fact::Gap(Gap::child(&review, Until::Review(review.clone()))));
        } else if state == TurnState::Failed {
            out.gap(Code::FailedTurn, turn_key(out));
        } else if state == TurnState::Interrupted && (unreported || !reported) {
            self.lose(out);
        } else if !reported && !self.fallen && open {
            out.gap(Code::UsageNotReported, turn_key(out));
        }
        if let Some(turn) = out.scope.turn.clone() {
            out.fact(Fact::Turn(Turn::new(turn, state)));
        }
        self.rerouted = None;
        self.progress = Progress { epoch: self.progress.epoch, ..Progress::default() };
    }

    /// A retry notice and a repeated total at the same level are signs of the same loss.
    fn lose(&mut self, out: &mut Emitter) {
        (self.progress.unreported, self.progress.reported) = (false, true);
        out.gap(Code::LostRequest, turn_key(out).and_number(self.level.map_or(0, Usage::total)));
    }

    fn update(&mut self, Snapshot { total, last }: Snapshot, out: &mut Emitter) {
        let counter = out.scope.turn.clone().unwrap_or_default();
        let id = || id::local(format_args!("{counter}-{}", total.total()));
        if total.total() == 0 {
            // A context-window error, which proves that the counter starts over.
            self.progress.epoch += u32::from(self.level.is_some_and(|level| level.total() > 0));
            (self.level, self.fallen) = (Some(total), false);
            return;
        }
        let known =
            self.level.or_else(|| total.since(last).filter(|_| self.progress.has_model_item));
        let Some(mut floor) = known else {
            (self.level, self.progress.took_baseline) = (Some(total), Some(turn_key(out)));
            return out.uncounted(Verdict::Inherited, Some(total), id);
        };
        match total.since(floor).map(Usage::total) {
            Some(0) if !self.fallen => {
                self.level = Some(total);
                if self.progress.unreported {
                    self.lose(out);
                }
                return out.uncounted(Verdict::Duplicate, Some(total), id);
            }
            None if out.scope.origin.on_reset == OnReset::NewEpoch => {
                self.progress.epoch += 1;
                floor = Usage::ZERO;
            }
            None => self.fallen = true,
            Some(_) => {}
        }
        self.level = Some(total);
        (self.progress.unreported, self.progress.reported) = (false, true);
        out.fact(Fact::Reading(Reading {
            id: id(),
            epoch: id::written(format_args!("{}", self.progress.epoch)),
            counter,
            usage: total,
            floor: Some(floor),
            fallen: self.fallen,
            may_include_earlier: false,
        }));
    }
}
