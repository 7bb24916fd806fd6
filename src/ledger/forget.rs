//! Removes a session, a project, a label's value or old usage from a ledger, and from its file.
//!
//! A thread that loses some of its entries is rewritten from the entries that stay. So are its
//! parent, sub-agents and forks. Otherwise a parent would have a gap for a missing sub-agent, and a
//! fork would be charged for the history that it copied. Not every such tie is stated: a fork of
//! Claude Code 2.0 only repeats its parent's ids. So any other thread whose total would move is
//! rewritten too.

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use rusqlite::Connection;
use serde::Serialize;

use super::captures::{self, CaptureRow, Status};
use super::error::{Error, Problem, Result, damaged};
use super::records::{EncodedRecord, RecordRow, stated_tokens};
use super::{Ledger, RunRecord, runs};
use crate::report::text::{count, name, number};
use crate::report::{ProjectChoice, Projects, Session, WhyError};
use crate::{Binding, Entry, EntryKind, Label, Observation, Origin, State, Time};

/// What to forget.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Forget {
    /// The threads of a project, by its remote or folder, or by a last name that only it has. A
    /// folder covers the folders inside it.
    Project(String),
    /// The session with this id, or the only one whose id starts so, with its sub-agents.
    Session(String),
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
    /// How many of the captures that lose something are still on disk. Reading one again brings its
    /// usage back.
    pub still_on_disk: u64,
}

impl Forget {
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

    /// Removes `what`, and rewrites the file so that none of its bytes stay in it. The ledger's
    /// cache and the [user's own](crate::read::Cache::of_user) are deleted.
    ///
    /// # Errors
    ///
    /// If the ledger cannot be written, or has nothing of the kind.
    pub fn forget(&mut self, what: &Forget) -> Result<Forgotten, Error> {
        let path = self.path().to_owned();
        self.drop_write_index();
        let forgotten = self.without_traces(|ledger| {
            let (forgotten, gone) = ledger.change(|database| {
                runs::record_dead_runs(database, &path)?;
                forget(database, what)
            })?;
            runs::remove_meters(&path, &gone);
            Ok(forgotten)
        })?;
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
    projects: Projects,
    /// The id of the session to forget, if that is what is to be forgotten.
    session: Option<String>,
    /// The project to forget. It is empty if something else is to be forgotten.
    choice: ProjectChoice,
    /// The captures that hold neither usage nor a project, and whose path names the project's folder.
    idle_paths: HashSet<String>,
}

impl ForgetPlan {
    fn of(state: &mut State, what: &Forget, old_paths: HashSet<String>) -> Result<Self> {
        let mut plan = Self { old_paths, ..Self::default() };
        if let Forget::Project(wanted) = what {
            plan.choose_project(state, wanted)?;
        }
        if let Forget::Session(prefix) = what {
            plan.session = Some(choose_session(state, prefix)?);
        }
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

    /// Chooses the project `wanted`, with its threads and captures that have no usage to go by.
    fn choose_project(&mut self, state: &mut State, wanted: &str) -> Result<()> {
        self.projects = Projects::of(state, &[]);
        self.choice = self.projects.choose(wanted);
        if self.choice.is_folder_above {
            return Err(Problem::NothingToForget.into());
        }
        self.choice.check_unambiguous().map_err(Problem::AmbiguousProject)?;
        let folders = self.projects.chosen_folders(&self.choice);
        let paths = state.sources().map(|source| &source.origin.path);
        let in_project = paths.filter(|path| folders.iter().any(|it| names_folder(path, it)));
        self.idle_paths = in_project.cloned().collect();
        let records: Vec<_> = state.records().collect();
        for (origin, record) in &records {
            let is_chosen = self.projects.is_thread_chosen(&self.choice, record.thread());
            if is_chosen == Some(true) {
                self.losing.insert(record.thread().to_owned());
            }
            if is_chosen.is_some() || record.stated_tokens() > 0 {
                self.idle_paths.remove(&origin.path);
            }
        }
        Ok(())
    }

    fn takes(&self, what: &Forget, entry: &Entry<'_>) -> bool {
        let is_named = match what {
            Forget::Project(_) => {
                let is_chosen = self.projects.is_chosen(&self.choice, entry);
                is_chosen.unwrap_or_else(|| self.idle_paths.contains(entry.path))
            }
            Forget::Session(_) => entry.run == self.session.as_deref(),
            Forget::Label(label) => entry.label(label.key()) == Some(label.value()),
            Forget::Before(limit) => entry.time.is_some_and(|time| time < *limit),
        };
        is_named || entry.time.is_none() && self.old_paths.contains(entry.path)
    }

    /// Whether `entry` is removed.
    fn removes(&self, what: &Forget, entry: &Entry<'_>) -> bool {
        self.takes(what, entry) || self.is_gone(entry.thread.unwrap_or_default())
    }

    /// The facts that replace those of the rewritten threads, by the name of their capture. Threads
    /// join the rewritten ones until each thread that stays has the total that it had.
    fn kept_facts(
        &mut self,
        database: &Connection,
        state: &mut State,
        rows: &[(String, CaptureRow)],
        what: &Forget,
    ) -> Result<BTreeMap<String, State>> {
        let expected = totals_by_thread(state, |entry| !self.removes(what, entry))?;
        loop {
            let kept = state.restated(|entry| {
                !self.removes(what, entry)
                    && self.restated.contains(entry.thread.unwrap_or_default())
            })?;
            let mut trial = State::new();
            for (path, row) in rows {
                let origin =
                    Arc::new(Origin { path: path.clone(), ..Origin::clone(row.about.origin()) });
                let stored = row.records(database)?;
                let stored = stored.iter().map(RecordRow::decode).collect::<Result<Vec<_>>>()?;
                let untouched =
                    stored.into_iter().filter(|it| !self.restated.contains(it.thread()));
                let rewritten = kept.get(path).into_iter().flat_map(State::records);
                for record in untouched.chain(rewritten.map(|(_, record)| record)) {
                    trial.restore(&origin, record);
                }
            }
            let found = totals_by_thread(&mut trial, |_| true)?;
            let threads = expected.keys().chain(found.keys());
            let moved: Vec<_> = threads.filter(|it| expected.get(*it) != found.get(*it)).collect();
            let Some(&first) = moved.first() else { return Ok(kept) };
            if moved.iter().all(|thread| self.restated.contains(*thread)) {
                // Usage that only moves among the rewritten threads leaves the whole as it was.
                let is_whole = expected.values().sum::<u64>() == found.values().sum::<u64>();
                return if is_whole {
                    Ok(kept)
                } else {
                    Err(Problem::Inseparable(name(first)).into())
                };
            }
            self.restated.extend(moved.into_iter().cloned());
        }
    }

    fn is_gone(&self, thread: &str) -> bool {
        !thread.is_empty() && self.losing.contains(thread) && !self.lasting.contains(thread)
    }
}

/// The id of the one session that `prefix` stands for.
fn choose_session(state: &mut State, prefix: &str) -> Result<String> {
    match Session::find(state, Some(prefix)) {
        Ok(session) if !prefix.is_empty() => Ok(session.id),
        Err(WhyError::State(error)) => Err(error.into()),
        Err(WhyError::Ambiguous(ids)) => Err(Problem::AmbiguousSession(ids).into()),
        _ => Err(Problem::NothingToForget.into()),
    }
}

/// Whether `path` lies in `folder`, or has a part that spells the folder with other punctuation.
/// Claude Code keeps the transcripts of `/home/ann/shop` in `-home-ann-shop`.
fn names_folder(path: &str, folder: &str) -> bool {
    let dashed = folder.replace(|letter: char| !letter.is_ascii_alphanumeric(), "-");
    let path = Path::new(path);
    path.starts_with(folder) || path.iter().any(|part| part == &*dashed)
}

/// The counted tokens of each thread that has some, among the entries that `counts` accepts.
fn totals_by_thread(
    state: &mut State,
    counts: impl Fn(&Entry<'_>) -> bool,
) -> Result<BTreeMap<String, u64>> {
    let mut totals = BTreeMap::new();
    state.entries(|entry| {
        if let Some(tokens) = counted_tokens(entry).filter(|&tokens| tokens > 0 && counts(entry)) {
            *totals.entry(entry.thread.unwrap_or_default().to_owned()).or_default() += tokens;
        }
    })?;
    Ok(totals)
}

fn counted_tokens(entry: &Entry<'_>) -> Option<u64> {
    let EntryKind::Usage(Observation { counted, .. }) = entry.kind else { return None };
    Some(counted?.total())
}

/// Removes `what` within a transaction. Returns the figures, and the runs that were deleted.
fn forget(database: &Connection, what: &Forget) -> Result<(Forgotten, Vec<RunRecord>)> {
    let (mut state, rows) = captures::load_with_names(database, &[])?;
    let old = rows.iter().filter(|(_, row)| what.is_after(row.about.imported_at));
    let mut plan = ForgetPlan::of(&mut state, what, old.map(|(name, _)| name.clone()).collect())?;
    let threads = plan.losing.iter().filter(|thread| !thread.is_empty()).count() as u64;
    let mut result = Forgotten { schema_version: 1, threads, ..Forgotten::default() };
    let mut losing_paths = HashSet::new();
    state.entries(|entry| {
        if let Some(tokens) = counted_tokens(entry).filter(|_| plan.removes(what, entry)) {
            if !losing_paths.contains(entry.path) {
                losing_paths.insert(entry.path.to_owned());
            }
            *result.projects.entry(entry.project.unwrap_or_default().into()).or_default() += tokens;
            result.tokens += tokens;
        }
    })?;
    result.remaining_tokens = state.tally()?.tokens().total_tokens.unwrap_or(0) - result.tokens;
    let mut kept = plan.kept_facts(database, &mut state, &rows, what)?;
    let mut is_changed = !plan.losing.is_empty();
    for (name, row) in rows {
        let is_chosen = plan.old_paths.contains(&name)
            || plan.idle_paths.contains(&name)
            || what.is_label_of(&row.about.origin().binding);
        is_changed |= is_chosen;
        let path = &row.about.origin().path;
        let is_log = row.about.status == Status::Whole && Path::new(path).is_absolute();
        if is_log && losing_paths.contains(&name) && Path::new(path).exists() {
            result.still_on_disk += 1;
        }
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
    let remaining = captures::load(database, &[])?.tally()?.tokens().total_tokens.unwrap_or(0);
    if remaining != result.remaining_tokens {
        let first = plan.restated.iter().min().map(|thread| name(thread));
        return Err(Problem::Inseparable(first.unwrap_or_default()).into());
    }
    Ok((result, gone))
}

/// Replaces the capture's rewritten threads with the facts in `kept`. `is_chosen` says that the
/// capture as a whole has the label, is too old or is an idle one of the project. Returns whether the capture was deleted because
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
    row.about.trimmings += 1;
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
        if self.still_on_disk > 0 {
            let logs = count(self.still_on_disk, "log");
            writeln!(f, "Still on disk: {logs}, whose usage the next reading would bring back.")?;
        }
        write!(f, "That leaves {}.", count(self.remaining_tokens, "token"))?;
        if self.removed { Ok(()) } else { write!(f, " Nothing was changed; --yes removes it.") }
    }
}
