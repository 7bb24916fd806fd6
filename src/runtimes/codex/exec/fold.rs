//! Folds `codex exec` events into one report per turn.

use serde::{Deserialize, Serialize};

use super::decode::ExecEvent;
use crate::model::{
    BlindSpot, Code, Fact, Fingerprint, Id, OnReset, TurnReport, TurnState, Until, Usage, Verdict,
    id,
};
use crate::runtimes::{Emitter, EpochMap, Mark};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct CodexExec {
    /// The counter of each thread. A reading is known by its thread and its turn's key.
    counters: EpochMap<Id, (Id, Fingerprint)>,
    process: Process,
    /// The thread and the process whose turn was running when another thread started.
    ///
    /// If a turn starts next, that process was killed. If a turn ends next, it is that process's,
    /// and the `thread.started` line came from a second process that writes to the same file.
    displaced: Option<(Id, Process)>,
}

/// What one run of `codex exec` has shown.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Process {
    last_report: Option<TurnReport>,
    turn: Option<RunningTurn>,
}

/// What a turn has shown so far. It becomes a fact only at its end, since it has no id before.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct RunningTurn {
    /// The line of `turn.started`, if that has come.
    start_line: Option<u64>,
    items: u64,
    message_len: u64,
    retries: u32,
}

/// How a turn ended.
#[derive(Clone, Copy)]
struct TurnEnd {
    state: TurnState,
    reading: Option<Usage>,
    /// The turn ran out of context, which sets the thread's counter to zero.
    resets: bool,
}

impl TurnEnd {
    fn without_usage(state: TurnState) -> Self {
        Self { state, reading: None, resets: false }
    }
}

impl CodexExec {
    pub(super) fn is_running(&self) -> bool {
        self.process.turn.is_some()
    }

    pub(super) fn event(&mut self, event: ExecEvent, out: &mut Emitter) -> Result<(), Code> {
        let completed = TurnEnd::without_usage(TurnState::Completed);
        match event {
            ExecEvent::ThreadStarted(thread) => {
                if self.has_started_turn() {
                    let process = std::mem::take(&mut self.process);
                    self.displaced = Some((out.thread.id.clone(), process));
                }
                self.abandon_turn(out);
                out.thread.id = thread;
                for kind in [BlindSpot::Compaction, BlindSpot::ApprovalReview] {
                    out.blind_spot(kind, Fingerprint::default(), Until::Recorded);
                }
                // The agent is at work from here on, so a capture that ends here is unfinished.
                self.process = Process { last_report: None, turn: Some(RunningTurn::default()) };
            }
            ExecEvent::TurnStarted => {
                self.in_displaced_process(out, Self::abandon_turn);
                if self.has_started_turn() {
                    self.abandon_turn(out);
                }
                self.process.turn =
                    Some(RunningTurn { start_line: Some(out.line), ..RunningTurn::default() });
            }
            ExecEvent::TurnCompleted(reading) => {
                self.end_turn(TurnEnd { reading, ..completed }, out)
            }
            ExecEvent::TurnCompletedBadly => {
                self.end_turn(completed, out);
                return Err(Code::InvalidUsage);
            }
            ExecEvent::TurnFailed { out_of_context } => {
                let failed = TurnEnd::without_usage(TurnState::Failed);
                self.end_turn(TurnEnd { resets: out_of_context, ..failed }, out);
            }
            ExecEvent::Retry => {
                let turn = self.process.turn.get_or_insert_default();
                turn.retries = turn.retries.saturating_add(1);
            }
            ExecEvent::Item { ended, message_len } => {
                if let Some(turn) = &mut self.process.turn {
                    turn.items += 1;
                    turn.message_len += message_len as u64;
                }
                ended.state(out);
            }
        }
        Ok(())
    }

    pub(super) fn abandon_turns(&mut self, out: &mut Emitter) {
        self.in_displaced_process(out, Self::abandon_turn);
        self.abandon_turn(out);
    }

    fn has_started_turn(&self) -> bool {
        self.process.turn.as_ref().is_some_and(|turn| turn.start_line.is_some())
    }

    /// Lets `end` finish the turn of the displaced process, if there is one, in that process's thread.
    fn in_displaced_process(
        &mut self,
        out: &mut Emitter,
        end: impl FnOnce(&mut Self, &mut Emitter),
    ) {
        let Some((thread, displaced)) = self.displaced.take() else { return };
        let current = std::mem::replace(&mut self.process, displaced);
        out.at_mark(Mark { thread, ..out.mark() }, |out| end(self, out));
        self.process = current;
    }

    /// Reports the running turn as unfinished, at the line where it started.
    fn abandon_turn(&mut self, out: &mut Emitter) {
        let Some(turn) = self.process.turn.take() else { return };
        let start = Mark { line: turn.start_line.unwrap_or(out.line), ..out.mark() };
        let end = TurnEnd::without_usage(TurnState::Unfinished);
        out.at_mark(start, |out| self.report(&turn, end, out));
    }

    fn end_turn(&mut self, end: TurnEnd, out: &mut Emitter) {
        if self.displaced.is_some() {
            return self.in_displaced_process(out, |fold, out| fold.end_turn(end, out));
        }
        let turn = self.process.turn.take().unwrap_or_default();
        if turn.start_line.is_none() {
            let last = self.process.last_report.as_ref();
            out.gap(Code::UnmatchedTerminal, last.map(|report| report.key).unwrap_or_default());
            if last.is_some_and(|last| (last.state, last.reading) == (end.state, end.reading)) {
                let id = || id::local("repeated-terminal");
                return out.uncounted(Verdict::Duplicate, end.reading, id);
            }
        }
        self.report(&turn, end, out);
    }

    fn report(&mut self, turn: &RunningTurn, end: TurnEnd, out: &mut Emitter) {
        let TurnEnd { state, reading, resets } = end;
        let thread = out.thread.id.clone();
        if thread.is_empty() {
            out.gap(Code::SourceGap, Fingerprint::default());
        }
        // A turn has no id. Its key is made of all that it showed, and of the key of the turn before.
        let last = self.process.last_report.as_ref();
        let counts = reading.map(Usage::tokens).unwrap_or_default().fields();
        let shape =
            [state as u64, resets.into(), turn.items, turn.message_len, turn.retries.into()];
        let numbers = shape.into_iter().chain(counts.map(|count| count.unwrap_or(u64::MAX)));
        let last_key = last.map(|report| report.key).unwrap_or_default();
        let key = last_key.and(numbers.flat_map(u64::to_be_bytes).collect::<Vec<_>>());

        // Codex writes zeros when it has no usage, which is no fall of the counter.
        let level = reading.filter(|reading| reading.total() > 0);
        let phase = self.counters.read(thread.clone(), (thread.clone(), key), level, OnReset::Gap);
        if resets {
            self.counters.restart(thread);
        }
        let report = TurnReport {
            key,
            ordinal: last.map_or(0, |report| report.ordinal.saturating_add(1)),
            state,
            reading,
            retries: turn.retries,
            epoch: phase.epoch,
            fallen: phase.has_fallen,
            resets,
        };
        out.fact(Fact::TurnReport(report.clone()));
        self.process.last_report = Some(report);
    }
}
