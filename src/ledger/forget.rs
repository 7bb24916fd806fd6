//! Removes a project, a label's value or old usage from a ledger, and from its file.
//!
//! A thread that loses some of its entries is rewritten from the entries that stay. So are its
//! parent, sub-agents and forks. Otherwise a parent would have a gap for a missing sub-agent, and a
//! fork would be charged for the history that it copied.

use std::collections::{BTreeMap, HashSet};
use std::fmt;

use rusqlite::Connection;
use serde::Serialize;

use super::captures::{self, CaptureRow};
use super::error::{Error, Failure, Problem, Result, damaged};
use super::records::{EncodedRecord, stated_tokens};
use super::{Ledger, RunRecord, runs};
use crate::report::text::{count, name, number};
use crate::{Binding, Entry, EntryKind, Label, Observation, State, Time};

/// What to forget.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Forget {
    /// The threads of a project, by its remote or folder, or the last part of that.
    Project(String),
    /// What is charged to this value of a label.
    Label(Label),
    /// What happened before this time.
    Before(Time),
}

/// What was removed, or would be.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Forgotten {
    schema_version: u32,
    /// The usage was really removed. This is `false` for a preview.
    pub removed: bool,
    /// How many tokens are removed.
    pub tokens: u64,
    /// The removed tokens by project. The empty name stands for an unknown project.
    pub projects: BTreeMap<String, u64>,
    /// How many threads lose some or all of their usage.
    pub threads: u64,
    /// How many captures are removed entirely.
    pub captures: u64,
    /// How many runs are removed.
    pub runs: u64,
    /// The ledger's total afterwards.
    pub remaining_tokens: u64,
}

impl Forget {
    fn takes(&self, entry: &Entry<'_>) -> bool {
        match self {
            Self::Project(wanted) => {
                entry.project.is_some_and(|it| crate::report::is_project(it, wanted))
            }
            Self::Label(label) => entry.label(label.key()) == Some(label.value()),
            Self::Before(limit) => entry.time.is_some_and(|time| time < *limit),
        }
    }

    fn is_label_of(&self, binding: &Binding) -> bool {
        matches!(self, Self::Label(it) if binding.labels.get(it.key()).is_some_and(|own| own == it.value()))
    }

    fn is_after(&self, time: jiff::Timestamp) -> bool {
        matches!(self, Self::Before(limit) if time.as_millisecond() < limit.millis())
    }
}

impl Ledger {
    /// Says what [`forget`](Self::forget) would remove. The removal is made and rolled back, so the
    /// figures are exact.
    ///
    /// # Errors
    ///
    /// As for [`forget`](Self::forget).
    pub fn preview_forget(&mut self, what: &Forget) -> Result<Forgotten, Error> {
        self.dry_run(|database| Ok(forget(database, what)?.0))
    }

    /// Removes `what`, and rewrites the file so that none of its bytes stay in it.
    ///
    /// # Errors
    ///
    /// If the ledger cannot be written, or has nothing of the kind.
    pub fn forget(&mut self, what: &Forget) -> Result<Forgotten, Error> {
        let path = self.path().to_owned();
        self.drop_write_index();
        // Earlier writes left old copies of rows in free pages, so those are erased first. If that
        // came last and the process were killed before it, a second `forget` would find nothing to
        // remove and leave them.
        self.vacuum()?;
        self.cache().clear().map_err(|error| Failure::from(error).at(&path))?;
        let (forgotten, gone) = self.change(|database| {
            runs::record_dead_runs(database, &path)?;
            forget(database, what)
        })?;
        runs::remove_meters(&path, &gone);
        self.vacuum()?;
        Ok(Forgotten { removed: true, ..forgotten })
    }
}

/// The threads that forgetting touches.
#[derive(Default)]
struct ForgetPlan {
    /// The threads that lose entries.
    losing: HashSet<String>,
    /// The threads that keep entries. When forgetting by time, only entries with a time count for
    /// this.
    lasting: HashSet<String>,
    /// The threads whose facts are rewritten.
    restated: HashSet<String>,
    /// The captures that were imported before the time limit. Even their entries without a time
    /// must be older than the limit.
    old_paths: HashSet<String>,
}

impl ForgetPlan {
    fn of(state: &mut State, what: &Forget, old_paths: HashSet<String>) -> Result<Self> {
        let mut plan = Self { old_paths, ..Self::default() };
        let mut families = HashSet::new();
        state.entries(|entry| {
            let thread = entry.thread.unwrap_or_default().to_owned();
            if plan.takes(what, entry) {
                families.extend(entry.run.map(str::to_owned));
                plan.losing.insert(thread);
            } else if entry.time.is_some() || !matches!(what, Forget::Before(_)) {
                plan.lasting.insert(thread);
            }
        })?;
        // A thread that never spent anything has no entries, and still names its project.
        for (_, record) in state.records() {
            if let (Forget::Project(wanted), Some(project)) = (what, record.project())
                && crate::report::is_project(project, wanted)
            {
                plan.losing.insert(record.thread().to_owned());
            }
        }
        plan.restated.clone_from(&plan.losing);
        state.entries(|entry| {
            if entry.run.is_some_and(|run| families.contains(run))
                || entry.ancestor.is_some_and(|ancestor| plan.losing.contains(ancestor))
            {
                plan.restated.extend(entry.thread.map(str::to_owned));
            }
        })?;
        Ok(plan)
    }

    fn takes(&self, what: &Forget, entry: &Entry<'_>) -> bool {
        what.takes(entry) || entry.time.is_none() && self.old_paths.contains(entry.path)
    }

    fn is_gone(&self, thread: &str) -> bool {
        !thread.is_empty() && self.losing.contains(thread) && !self.lasting.contains(thread)
    }
}

/// Removes `what` within a transaction. Returns the figures, and the runs that were deleted.
fn forget(database: &Connection, what: &Forget) -> Result<(Forgotten, Vec<RunRecord>)> {
    let (mut state, rows) = captures::load_with_names(database, &[])?;
    let old = rows.iter().filter(|(_, row)| what.is_after(row.about.imported_at));
    let plan = ForgetPlan::of(&mut state, what, old.map(|(name, _)| name.clone()).collect())?;
    let threads = plan.losing.iter().filter(|thread| !thread.is_empty()).count() as u64;
    let mut result = Forgotten { schema_version: 1, threads, ..Forgotten::default() };
    let before = state.tally()?.tokens().total_tokens.unwrap_or(0);
    let mut kept = state.restated(|entry| {
        let thread = entry.thread.unwrap_or_default();
        let goes = plan.takes(what, entry) || plan.is_gone(thread);
        if let (true, EntryKind::Usage(Observation { counted: Some(usage), .. })) =
            (goes, entry.kind)
        {
            *result.projects.entry(entry.project.unwrap_or_default().into()).or_default() +=
                usage.total();
            result.tokens += usage.total();
        }
        !goes && plan.restated.contains(thread)
    })?;
    let mut is_changed = !plan.losing.is_empty();
    for (name, row) in rows {
        let is_chosen =
            plan.old_paths.contains(&name) || what.is_label_of(&row.about.origin().binding);
        is_changed |= is_chosen;
        result.captures +=
            u64::from(rewrite(database, row, kept.remove(&name), is_chosen, &plan, what)?);
    }
    let mut gone = Vec::new();
    for run in RunRecord::all(database)? {
        if what.is_label_of(&run.binding)
            || run.status != runs::RunStatus::Running
                && what.is_after(run.ended_at.unwrap_or(run.started_at))
            || run.threads.iter().any(|thread| plan.is_gone(thread))
        {
            run.delete(database)?;
            gone.push(run);
        }
    }
    result.runs = gone.len() as u64;
    if !is_changed && result.runs == 0 {
        return Err(Problem::NothingToForget.into());
    }
    result.remaining_tokens =
        captures::load(database, &[])?.tally()?.tokens().total_tokens.unwrap_or(0);
    if result.remaining_tokens + result.tokens != before {
        return Err(Problem::Inseparable.into());
    }
    Ok((result, gone))
}

/// Replaces the capture's rewritten threads with the facts in `kept`. `is_chosen` says that the
/// capture as a whole has the label or is too old. Returns whether the capture was deleted because
/// nothing of it is left.
fn rewrite(
    database: &Connection,
    mut row: CaptureRow,
    kept: Option<State>,
    is_chosen: bool,
    plan: &ForgetPlan,
    what: &Forget,
) -> Result<bool> {
    let mut is_touched = is_chosen;
    let mut has_threads = false;
    for stored in row.records(database)? {
        let record = stored.decode()?;
        let thread = record.thread();
        if plan.restated.contains(thread) {
            is_touched = true;
            row.stated_tokens = row.stated_tokens.saturating_sub(stored.delete(database)?);
            row.about.records = row
                .about
                .records
                .checked_sub(1)
                .ok_or_else(|| damaged("a record is not counted"))?;
        } else {
            has_threads |=
                if is_chosen { plan.lasting.contains(thread) } else { !thread.is_empty() };
        }
    }
    let records = kept.as_ref().map(EncodedRecord::all_of).transpose()?.unwrap_or_default();
    if !is_touched && records.is_empty() {
        return Ok(false);
    }
    if !has_threads && records.is_empty() {
        row.delete(database)?;
        return Ok(true);
    }
    records.iter().try_for_each(|record| record.insert(database, row.id).map(drop))?;
    row.about.records += records.len();
    row.about.method.mark_trimmed();
    row.stated_tokens = row.stated_tokens.saturating_add(stated_tokens(&records));
    let mut binding = Binding::clone(&row.about.origin().binding);
    if let (Forget::Label(label), true) = (what, is_chosen) {
        binding.labels.remove(label.key());
    }
    row.rebind(database, binding).map(|()| false)
}

impl fmt::Display for Forgotten {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = if self.removed { "Removed" } else { "Would remove" };
        let tokens = count(self.tokens, "token");
        let threads = count(self.threads, "thread");
        let captures = count(self.captures, "capture");
        let runs = count(self.runs, "run");
        writeln!(f, "{verb} {tokens} in {threads}, with {captures} and {runs}.")?;
        for (project, &tokens) in &self.projects {
            let project =
                if project.is_empty() { "(unknown project)".into() } else { name(project) };
            writeln!(f, "  {:>1$}  {project}", number(tokens), number(self.tokens).len())?;
        }
        write!(f, "That leaves {}.", count(self.remaining_tokens, "token"))?;
        if self.removed { Ok(()) } else { write!(f, " Nothing was changed; --yes removes it.") }
    }
}
