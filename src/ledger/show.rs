//! Adds up what a ledger holds.

use super::captures::{self, CaptureRow, Status};
use super::error::{Error, Failure, Problem};
use super::{Ledger, RunStatus, file};
use crate::{Code, Filter, Origin, State, Tally, Time};

impl Ledger {
    /// Loads all the facts, to be added up under `filter`. An empty ledger is a gap, not a zero.
    ///
    /// # Errors
    ///
    /// If the ledger is damaged, or has nothing with the filter's task, attempt or thread. A
    /// misspelt name must not pass for work that cost nothing.
    pub fn state(&mut self, filter: Filter) -> Result<State, Error> {
        let mut state = self.read(|database| match file::format(database)? {
            Some(_) => captures::load(database, &[]),
            None => Ok(State::new()),
        })?;
        self.add_gaps_for_dead_runs(&mut state, &filter)?;
        if !selects_anything(&filter, &mut state)? {
            return Err(Failure::from(Problem::NothingSelected).at(self.path()));
        }
        if filter.task.is_some() && is_charged_elsewhere(&filter.task, &mut state)? {
            return Err(Failure::from(Problem::ChargedElsewhere).at(self.path()));
        }
        if state.sources().next().is_none() {
            let origin = Origin::new(self.path().to_string_lossy());
            let error = crate::Error::new(Code::EmptyCapture, &origin.path, None);
            state = State::set_aside(origin, &error);
        }
        state.set_filter(filter);
        Ok(state)
    }

    /// Adds a gap for each run that died before it could commit all that it had counted.
    fn add_gaps_for_dead_runs(&mut self, state: &mut State, filter: &Filter) -> Result<(), Error> {
        let mut dead = self.runs()?.runs;
        dead.retain(|run| {
            let began = Time::from_millis(run.started_at.as_millisecond());
            run.status == RunStatus::Dead
                && filter.since <= began
                && (filter.until.is_none() || began <= filter.until)
        });
        if dead.is_empty() {
            return Ok(());
        }
        let rows = self.read(captures::all_intact)?;
        let tokens = |tally: &Tally| tally.tokens().total_tokens.unwrap_or(0);
        let by_thread: Vec<_> =
            state.thread_tallies()?.map(|(id, tally)| (id.to_owned(), tokens(tally))).collect();
        for run in dead {
            // The run's row may have been saved before its threads were known, so its captures are
            // matched by binding and time as well.
            let is_its = |CaptureRow { about, .. }: &&CaptureRow| {
                about.imported_at >= run.started_at
                    && *about.origin().binding == run.binding
                    && (about.status == Status::Live || run.binding.is_claim())
            };
            let captured = rows.iter().filter(is_its).map(|row| row.stated_tokens);
            let in_threads = by_thread.iter().filter(|(id, _)| run.threads.contains(id));
            let held = (captured.fold(0, u64::saturating_add))
                .max(in_threads.map(|&(_, tokens)| tokens).fold(0, u64::saturating_add));
            if run.spent.is_some_and(|spent| spent.total_tokens > held) {
                let name = format!("dead run {}", run.id);
                let origin = Origin { binding: run.binding.into(), ..Origin::new(&*name) };
                state.merge(State::set_aside(
                    origin,
                    &crate::Error::new(Code::SourceGap, &name, None),
                ));
            }
        }
        Ok(())
    }
}

/// Whether all the usage in the task's captures is charged to other tasks. The task then has no
/// entry at all, not even a turn or a gap.
fn is_charged_elsewhere(task: &Option<String>, state: &mut State) -> Result<bool, crate::Error> {
    let has_events =
        state.sources().any(|source| source.origin.binding.task_id == *task && source.events > 0);
    state.set_filter(Filter::default());
    let mut has_own = false;
    let mut has_rival = false;
    state.entries(|entry| {
        has_own |= entry.task == task.as_deref();
        has_rival |= entry.task.is_some();
    })?;
    Ok(has_events && has_rival && !has_own)
}

/// Whether the ledger knows the task, attempt and thread that `filter` names.
fn selects_anything(filter: &Filter, state: &mut State) -> Result<bool, crate::Error> {
    let Filter { task, attempt, thread, .. } = filter.clone();
    let selection = Filter { task, attempt, thread, ..Filter::default() };
    let fits = |wanted: &Option<String>, own: &Option<String>| wanted.is_none() || wanted == own;
    // An attempt whose capture is all charged to another is known, and cost nothing.
    let has_capture = state.sources().map(|source| &source.origin.binding).any(|binding| {
        fits(&filter.task, &binding.task_id) && fits(&filter.attempt, &binding.attempt_id)
    });
    let mut found = selection == Filter::default() || has_capture && filter.thread.is_none();
    if !found {
        state.set_filter(selection);
        state.entries(|_| found = true)?;
    }
    Ok(found)
}
