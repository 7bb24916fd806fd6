//! Folds app-server notifications into readings of one counter per turn.

use std::collections::HashMap;

use super::emitter::Emitter;
use crate::code::Code;
use crate::formats::codex::Snapshot;
use crate::formats::codex_app_server::{Event, Kind};
use crate::id::{self, Fingerprint, Id};
use crate::origin::OnReset;
use crate::reconcile::{About, Fact, Gap, Reading, Request, Turn, TurnState, Until, Verdict};
use crate::usage::Usage;

#[derive(Clone, Debug, Default)]
pub(super) struct Fold {
    threads: HashMap<Id, Thread>,
    /// The thread of each turn, for replies that name only a turn.
    turn_threads: HashMap<Id, Id>,
}

#[derive(Clone, Debug, Default)]
struct Thread {
    model: Option<Id>,
    /// Where the counter stands, or `None` until a baseline is known.
    level: Option<Usage>,
    fallen: bool,
    /// The last turn that started.
    turn: Option<Id>,
    progress: Progress,
}

/// What the current turn has shown.
#[derive(Clone, Copy, Debug, Default)]
struct Progress {
    open: bool,
    has_model_item: bool,
    /// The model has written something since the counter last rose.
    unreported: bool,
    reported: bool,
    epoch: u32,
}

impl Fold {
    pub(super) fn event(&mut self, Event { thread, turn, time, kind }: Event, out: &mut Emitter) {
        out.at(time);
        if let Kind::Initialized(version) = kind {
            out.source.version = out.source.version.max(version);
            return self.threads.clear();
        }
        let thread = thread.or_else(|| self.turn_threads.get(turn.as_ref()?).cloned());
        out.thread.id = thread.unwrap_or(out.thread.id.clone());
        let thread = self.threads.entry(out.thread.id.clone()).or_default();
        out.scope.turn = turn.or(thread.turn.clone());
        out.scope.model.clone_from(&thread.model);
        match kind {
            Kind::Initialized(_) => {}
            Kind::Thread(about) => {
                if about.is_new {
                    *thread = Thread {
                        level: Some(Usage::ZERO),
                        model: thread.model.take(),
                        ..Thread::default()
                    };
                }
                thread.model = about.model.or(thread.model.take());
                out.about(About {
                    parent: about.parent,
                    project: about.project,
                    ..About::default()
                });
            }
            Kind::Reverted => *thread = Thread { model: thread.model.take(), ..Thread::default() },
            Kind::TurnStarted => {
                thread.turn.clone_from(&out.scope.turn);
                thread.progress = Progress { open: true, ..Progress::default() };
                if let Some(turn) = thread.turn.clone() {
                    self.turn_threads.insert(turn.clone(), out.thread.id.clone());
                    out.fact(Fact::Turn(Turn::new(turn, TurnState::Unfinished)));
                }
            }
            Kind::TurnEnded(state) => thread.end_turn(state, out),
            Kind::ModelItem { streamed } => {
                thread.progress.has_model_item = true;
                thread.progress.unreported |= streamed;
            }
            Kind::Item(ended) => out.ended_item(ended),
            Kind::ApprovalReview => {
                let turn = out.scope.turn.clone().unwrap_or_default();
                out.fact(Fact::Gap(Gap::child(&format!("approval/{turn}"), Until::Recorded)));
            }
            Kind::Retry => thread.lose(out),
            Kind::Update(snapshot) => thread.update(*snapshot, out),
            Kind::Sample(sample) => out.fact(Fact::Request(Request::new(sample.0, sample.1))),
        }
    }
}

fn turn_key(out: &Emitter) -> Fingerprint {
    Fingerprint::of(out.scope.turn.as_deref().unwrap_or_default())
}

impl Thread {
    fn end_turn(&mut self, state: TurnState, out: &mut Emitter) {
        let Progress { open, unreported, reported, .. } = self.progress;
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
            self.level = Some(total);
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
            epoch: self.progress.epoch.to_string().into(),
            counter,
            usage: total,
            floor: Some(floor),
            fallen: self.fallen,
            may_include_earlier: false,
        }));
    }
}
