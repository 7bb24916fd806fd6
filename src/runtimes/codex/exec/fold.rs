//! Folds `codex exec` events into one report per turn.

use hashbrown::HashMap;
use serde::{Deserialize, Serialize};

use super::decode::ExecEvent;
use crate::model::{Code, Fact, Fingerprint, Id, Report, TurnState, Usage, Verdict, id};
use crate::runtimes::Emitter;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct CodexExec {
    counters: HashMap<Id, Counter>,
    /// The last turn of this invocation.
    previous: Option<Report>,
    turn: Option<Turn>,
    displaced: Option<Displaced>,
}

/// A turn that was running when another thread started. If that thread starts a turn next, this one
/// was killed. If a turn ends next, it is this one, and the other line came from another process.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Displaced {
    thread: Id,
    previous: Option<Report>,
    turn: Option<Turn>,
}

/// What a turn has shown so far. It becomes a fact only at its end, since it has no id before.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Turn {
    line: u64,
    items: u64,
    message_len: u64,
    retries: u32,
}

/// A thread's counter as this capture shows it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Counter {
    epoch: u32,
    last: Option<Usage>,
    fallen: bool,
    /// The epoch and standing of each turn. A replay takes those of its first sighting.
    turns: HashMap<Fingerprint, (u32, bool)>,
}

impl CodexExec {
    pub(super) fn is_running(&self) -> bool {
        self.turn.is_some()
    }

    pub(super) fn event(&mut self, event: ExecEvent, out: &mut Emitter) -> Result<(), Code> {
        match event {
            ExecEvent::ThreadStarted(thread) => {
                if self.has_started_turn() {
                    let (previous, turn) = (self.previous.take(), self.turn.take());
                    let thread = out.thread.id.clone();
                    self.displaced = Some(Displaced { thread, previous, turn });
                }
                self.abandon_turn(out);
                out.thread.id = thread;
                self.previous = None;
                // The agent is at work from here on, so a capture that ends here is unfinished.
                self.turn = Some(Turn::default());
            }
            ExecEvent::TurnStarted => {
                self.with_displaced(out, Self::abandon_turn);
                if self.has_started_turn() {
                    self.abandon_turn(out);
                }
                self.turn = Some(Turn { line: out.line, ..Turn::default() });
            }
            ExecEvent::TurnCompleted(reading) => {
                self.end(TurnState::Completed, reading, false, out)
            }
            ExecEvent::TurnCompletedBadly => {
                self.end(TurnState::Completed, None, false, out);
                return Err(Code::InvalidUsage);
            }
            ExecEvent::TurnFailed { out_of_context } => {
                self.end(TurnState::Failed, None, out_of_context, out)
            }
            ExecEvent::Retry => {
                let turn = self.turn.get_or_insert_default();
                turn.retries = turn.retries.saturating_add(1);
            }
            ExecEvent::Item { ended, message_len } => {
                if let Some(turn) = &mut self.turn {
                    turn.items += 1;
                    turn.message_len += message_len as u64;
                }
                ended.state(out);
            }
        }
        Ok(())
    }

    pub(super) fn abandon_turns(&mut self, out: &mut Emitter) {
        self.with_displaced(out, Self::abandon_turn);
        self.abandon_turn(out);
    }

    fn has_started_turn(&self) -> bool {
        self.turn.as_ref().is_some_and(|turn| turn.line > 0)
    }

    /// Lets `end` finish the displaced turn, if there is one, in that turn's own thread.
    fn with_displaced(&mut self, out: &mut Emitter, end: impl FnOnce(&mut Self, &mut Emitter)) {
        let Some(mut other) = self.displaced.take() else { return };
        self.swap(&mut other, out);
        end(self, out);
        self.swap(&mut other, out);
    }

    fn swap(&mut self, other: &mut Displaced, out: &mut Emitter) {
        std::mem::swap(&mut out.thread.id, &mut other.thread);
        std::mem::swap(&mut self.previous, &mut other.previous);
        std::mem::swap(&mut self.turn, &mut other.turn);
    }

    /// Reports the open turn as unfinished, at the line where it started.
    fn abandon_turn(&mut self, out: &mut Emitter) {
        if let Some(turn) = self.turn.take() {
            let line = out.line;
            out.line = if turn.line > 0 { turn.line } else { line };
            self.report(&turn, TurnState::Unfinished, None, false, out);
            out.line = line;
        }
    }

    fn end(&mut self, state: TurnState, reading: Option<Usage>, resets: bool, out: &mut Emitter) {
        if self.displaced.is_some() {
            return self.with_displaced(out, |fold, out| fold.end(state, reading, resets, out));
        }
        let turn = self.turn.take().unwrap_or_default();
        if turn.line == 0 {
            let previous = self.previous.as_ref();
            out.gap(Code::UnmatchedTerminal, previous.map(|report| report.key).unwrap_or_default());
            if previous.is_some_and(|report| (report.state, report.reading) == (state, reading)) {
                return out
                    .uncounted(Verdict::Duplicate, reading, || id::local("repeated-terminal"));
            }
        }
        self.report(&turn, state, reading, resets, out);
    }

    fn report(
        &mut self,
        turn: &Turn,
        state: TurnState,
        reading: Option<Usage>,
        resets: bool,
        out: &mut Emitter,
    ) {
        if out.thread.id.is_empty() {
            out.gap(Code::SourceGap, Fingerprint::default());
        }
        let counts = reading.map(Usage::tokens).unwrap_or_default().fields();
        let shape =
            [state as u64, resets.into(), turn.items, turn.message_len, turn.retries.into()];
        let numbers = shape.into_iter().chain(counts.map(|count| count.unwrap_or(u64::MAX)));
        let before = self.previous.as_ref().map(|report| report.key).unwrap_or_default();
        let key = before.and(numbers.flat_map(u64::to_be_bytes).collect::<Vec<_>>());

        let counter = self.counters.entry(out.thread.id.clone()).or_default();
        let is_new = !counter.turns.contains_key(&key);
        if let Some(reading) = reading.filter(|reading| is_new && reading.total() > 0) {
            counter.fallen |= counter.last.is_some_and(|last| reading.since(last).is_none());
            counter.last = Some(reading);
        }
        let (epoch, fallen) = *counter.turns.entry(key).or_insert((counter.epoch, counter.fallen));
        let report = Report {
            key,
            ordinal: self.previous.as_ref().map_or(0, |report| report.ordinal.saturating_add(1)),
            state,
            reading,
            retries: turn.retries,
            epoch,
            fallen,
            resets,
        };
        if resets && counter.last.is_some() {
            (counter.epoch, counter.last, counter.fallen) = (counter.epoch + 1, None, false);
        }
        out.fact(Fact::Report(report.clone()));
        self.previous = Some(report);
    }
}
