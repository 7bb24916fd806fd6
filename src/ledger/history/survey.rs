//! Lists the user's logs and the history's rows, and takes in the logs that have changed.

use std::cmp::Reverse;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use hashbrown::{HashMap, HashSet};
use rayon::prelude::*;
use rusqlite::Connection;

use super::rows::{self, Reading, RowMark, Stored};
use super::sketch::Sketch;
use super::{History, Notice};
use crate::ledger::captures::{CaptureRow, Provenance, Status};
use crate::ledger::error::{Error, Result};
use crate::ledger::file::{self, Ledger};
use crate::model::Id;
use crate::read::cache::{Notes, RESUMED_BYTES, hash};
use crate::read::driver::feed::{check_cancelled, unreadable};
use crate::read::identity::{Extent, Stamp};
use crate::read::policy::skip_or_set_aside;
use crate::read::{self, Input, Location, OwnFolders, Reader};
use crate::{Filter, Origin, State, Time};

/// How many bytes of changed logs a hurried call takes in. That is about a tenth of a second's work.
const HURRIED_BYTES: u64 = 64 << 20;

/// The least number of logs in one commit, and the most commits in one call. A commit waits for the
/// disk and rewrites much of the index of ids, and a kill loses at most one.
const MIN_BATCH: usize = 128;
const MAX_BATCHES: usize = 8;

/// One capture: a log, or a row of the history whose facts no log has.
pub struct Member {
    pub holder: Holder,
    /// A hash of all that the facts depend on. It is `None` if they may change unnoticed.
    pub key: Option<u64>,
    pub sketch: Box<Sketch>,
    /// The facts, if this call has read them already.
    pub facts: Option<Box<State>>,
}

/// Where the facts of a [`Member`] are.
pub enum Holder {
    Log { input: Input, stamps: Vec<Stamp> },
    Row { id: i64, path: String },
}

impl Member {
    pub fn input(&self) -> Option<&Input> {
        match &self.holder {
            Holder::Log { input, .. } => Some(input),
            Holder::Row { .. } => None,
        }
    }

    pub fn origin(&self) -> Origin {
        match &self.holder {
            Holder::Log { input, .. } => input.origin.clone(),
            Holder::Row { path, .. } => origin_of_row(path),
        }
    }

    /// Whether the capture may have usage or a gap from the time `since` on.
    pub fn is_recent(&self, since: Option<Time>) -> bool {
        let Some(since) = since else { return true };
        let last = self.sketch.outline.span.map(|(_, last)| last);
        let Holder::Log { stamps, .. } = &self.holder else { return last >= Some(since) };
        // Some file systems date a write up to two seconds early.
        let limit = Duration::from_millis((since.millis() - 2000).max(0).unsigned_abs());
        let is_undated = last.is_none() && !self.sketch.outline.ties.is_empty();
        let is_after = |time: SystemTime| time >= UNIX_EPOCH + limit;
        last >= Some(since)
            || stamps.is_empty()
            || stamps.iter().any(|it| is_after(it.modified) || is_undated && is_after(it.changed))
    }
}

fn origin_of_row(path: &str) -> Origin {
    Origin { keep_going: true, is_gone: !path.starts_with(rows::RECEIVED), ..Origin::new(path) }
}

/// Every capture that counts in this call.
pub struct Survey<'a> {
    history: &'a History,
    /// The caller's reader, with the history's options and no filter.
    pub reader: Reader,
    pub filter: Filter,
    pub folders: OwnFolders,
    /// Tells this history and these folders from others in the same cache.
    pub name: u64,
    pub members: Vec<Member>,
    /// A hurried call has left some changed logs unread. They are not among the members.
    is_partial: bool,
    ledger: Mutex<Option<Ledger>>,
    /// Some of the history could not be read.
    has_failed: AtomicBool,
    can_write: bool,
}

/// A log with its stamps, and the key of its sketch if those are settled.
struct Log {
    input: Input,
    stamps: Vec<Stamp>,
    key: Option<u64>,
}

impl Log {
    fn new((input, stamps): (Input, Vec<Stamp>)) -> Self {
        let is_settled = input.file().is_some_and(|path| Stamp::are_settled(&stamps, path));
        let key = is_settled.then(|| hash((&input.origin.path, input.walked, &stamps)));
        Self { input, stamps, key }
    }

    fn into_member(self, sketch: Box<Sketch>, facts: Option<Box<State>>) -> Member {
        let Self { input, stamps, key } = self;
        Member { holder: Holder::Log { input, stamps }, key, sketch, facts }
    }
}

/// A changed log that has been read. It has no `reading` if that failed.
struct Intake {
    log: Log,
    facts: State,
    sketch: Box<Sketch>,
    reading: Option<Reading>,
}

impl<'a> Survey<'a> {
    /// With `keeps_facts`, the changed logs within the reader's window keep their facts in memory.
    pub fn of(
        history: &'a History,
        caller: &Reader,
        keeps_facts: bool,
    ) -> Result<Self, crate::Error> {
        let mut reader = caller.clone();
        reader.options = super::options();
        let filter = std::mem::take(&mut reader.filter);
        let folders = OwnFolders::of_user();
        let mut survey = Self {
            name: hash((&history.path, &folders)),
            history,
            reader,
            filter,
            folders,
            members: Vec::new(),
            is_partial: false,
            ledger: Mutex::default(),
            has_failed: AtomicBool::new(false),
            can_write: true,
        };
        if history.is_hurried && !history.exists() {
            survey.is_partial = true;
            return Ok(survey);
        }
        let cache = survey.reader.cache.clone();
        let (logs, (mut index, mut marks)) = rayon::join(read::own_logs, || {
            let index = Notes::<Box<Sketch>>::load(cache.as_ref(), survey.name);
            survey.open(index.is_empty());
            (index, survey.query(|database| rows::marks(database, 0)).unwrap_or_default())
        });
        let last_id = marks.iter().map(|&(id, _)| id).max().unwrap_or(0);
        let mut changed = Vec::new();
        survey.members.reserve(logs.len().max(marks.len()));
        for log in logs.into_iter().map(Log::new) {
            let sketch = log.key.and_then(|key| index.take(key));
            match sketch.filter(|it| it.row.is_none_or(|row| marks.remove(&row))) {
                Some(sketch) => survey.members.push(log.into_member(sketch, None)),
                None => changed.push(log),
            }
        }
        let unclaimed = || marks.iter().map(|&(id, _)| id);
        let mut rows = survey.query(|it| rows::paths(it, unclaimed())).unwrap_or_default();
        let mut changed_names: HashMap<_, _> = (changed.iter())
            .filter_map(|log| Some((survey.name_of(&log.input)?, log.input.file()?.to_owned())))
            .collect();
        let is_gone = |path: &String| !changed_names.contains_key(path);
        let gone =
            rows.iter().filter(|(_, path)| is_gone(path)).map(|(&it, path)| (it, path.clone()));
        let mut gone = survey.sketch_rows(gone.collect(), &mut index);
        let mut unstored = HashSet::new();
        if !changed.is_empty() {
            let known = survey.members.len();
            survey.take_in(changed, &gone, keeps_facts)?;
            let present = survey.query(|database| {
                let added = rows::marks(database, last_id)?;
                rows::paths(database, unclaimed().chain(added.iter().map(|&(id, _)| id)))
            });
            rows = present.unwrap_or_default();
            for (nth, member) in survey.members.iter().enumerate().skip(known) {
                let is_stored = member.sketch.row.is_none_or(|row| rows.remove(&row).is_some());
                match member.key.filter(|_| is_stored) {
                    Some(key) => index.mark_new(key),
                    None => unstored.extend([nth]),
                }
            }
            let current: HashSet<_> = rows.keys().map(hash).collect();
            gone.retain(|member| member.key.is_some_and(|key| current.contains(&key)));
            let known: HashSet<_> = gone.iter().filter_map(|member| member.key).collect();
            let failed = survey.members.iter().filter(|member| member.sketch.has_failed);
            for name in failed.filter_map(|member| survey.name_of(member.input()?)) {
                changed_names.remove(&name);
            }
            // The row of a log that could not be stored is out of date, and adds only what the log
            // has lost.
            rows.retain(|mark, path| {
                !known.contains(&hash(mark))
                    && changed_names.get(path).is_none_or(|log| !survey.has_only_grown(mark.0, log))
            });
            gone.extend(survey.sketch_rows(rows.into_iter().collect(), &mut index));
        }
        survey.members.extend(gone);
        if let Some(cache) = cache.filter(|_| !survey.has_failed()) {
            let stored =
                survey.members.iter().enumerate().filter(|(nth, _)| !unstored.contains(nth));
            index.save(&cache, stored.filter_map(|(_, it)| Some((it.key?, &it.sketch))));
        }
        Ok(survey)
    }

    /// Whether the members are all the logs, and can be added up apart.
    pub fn can_stand_for_logs(&self) -> bool {
        !self.is_partial
            && !self.members.is_empty()
            && !self.members.iter().any(|member| member.sketch.is_huge)
    }

    pub fn has_failed(&self) -> bool {
        self.has_failed.load(Ordering::Relaxed)
    }

    /// The path that a log has in the history.
    pub fn name_of(&self, input: &Input) -> Option<String> {
        self.folders.real_name(input.file()?)
    }

    /// Opens the history if there is one. Its structure `is_checked` only in a call that is slow anyway.
    fn open(&mut self, is_checked: bool) {
        match self.history.open() {
            Ok(ledger) => self.ledger = Mutex::new(ledger),
            Err(error) => self.fail(error),
        }
        if is_checked && !self.history.is_hurried {
            self.query(|database| file::check_pages(database, "quick_check"));
        }
    }

    fn fail(&self, error: Error) {
        self.has_failed.store(true, Ordering::Relaxed);
        self.history.complain(&Notice::NotRead(error));
    }

    /// Runs `work` on the history, if there is one. A failure is reported.
    fn query<T>(&self, work: impl FnOnce(&Connection) -> Result<T>) -> Option<T> {
        let mut ledger = self.ledger.lock().unwrap_or_else(PoisonError::into_inner);
        let result = ledger.as_mut()?.read(work);
        // Each further query of a locked history would wait again.
        if result.as_ref().is_err_and(Error::is_locked) {
            *ledger = None;
        }
        result.map_err(|error| self.fail(error)).ok()
    }

    fn has_only_grown(&self, id: i64, log: &Path) -> bool {
        let row = self.query(|database| CaptureRow::get(database, id)).flatten();
        row.is_some_and(|row| rows::has_only_grown(&row.about, log))
    }

    /// The members for those of `rows` that lay in this call's folders.
    fn sketch_rows(
        &self,
        rows: Vec<(RowMark, String)>,
        index: &mut Notes<Box<Sketch>>,
    ) -> Vec<Member> {
        let mut known = Vec::new();
        for (mark, path) in rows {
            let key = hash(mark);
            let sketch = index.take(key);
            if sketch.is_some() || path.starts_with(rows::RECEIVED) || self.folders.holds(&path) {
                if sketch.is_none() {
                    index.mark_new(key);
                }
                known.push((mark.0, path, key, sketch));
            }
        }
        known.sort_unstable_by_key(|&(id, ..)| id);
        let member = |(id, path, key, sketch): (_, _, _, Option<Box<Sketch>>)| {
            let sketch = sketch.or_else(|| Some(Sketch::of(&self.read_row(id)?.1).into()))?;
            Some(Member { holder: Holder::Row { id, path }, key: Some(key), sketch, facts: None })
        };
        known.into_par_iter().filter_map(member).collect()
    }

    /// The facts of a row, unless it is damaged or another process has just removed it.
    pub fn read_row(&self, id: i64) -> Option<(Provenance, State)> {
        let (row, records) = self.query(|database| {
            let row = CaptureRow::get(database, id)?;
            row.map(|row| row.records(database).map(|records| (row, records))).transpose()
        })??;
        let origin = Arc::new(origin_of_row(&row.about.origin().path));
        let facts = rows::restored(&origin, &records);
        let mut facts = facts.map_err(|failure| self.fail(failure.at(&self.history.path))).ok()?;
        if row.about.status != Status::Outlived {
            facts.add_source(crate::Source { origin, ..row.about.source.clone() });
        }
        Some((row.about, facts))
    }

    /// The facts of a log, with whether it could be read. A log that could not be is a gap.
    pub fn read_log(&self, input: &Input) -> Result<(State, bool), crate::Error> {
        // Parsing a small log takes hardly longer than restoring its checkpoint, let alone writing one.
        let is_large = input.file().and_then(Stamp::of).is_some_and(|it| it.len >= RESUMED_BYTES);
        let cache = self.reader.cache.clone().filter(|_| is_large);
        let result = self.reader.clone().with_cache(cache).read_one(input);
        if let Some(cache) = self.reader.cache.as_ref().filter(|_| is_large) {
            cache.release();
        }
        check_cancelled(&*self.reader.progress).map_err(|why| unreadable(&input.origin, &why))?;
        let is_read = result.is_ok() || matches!(input.location, Location::Skipped);
        Ok((skip_or_set_aside(result, &input.origin, input.walked)?, is_read))
    }

    /// Reads the `changed` logs on all cores, and stores each batch while the next is read.
    fn take_in(
        &mut self,
        mut changed: Vec<Log>,
        gone: &[Member],
        keeps_facts: bool,
    ) -> Result<(), crate::Error> {
        if self.history.is_hurried {
            self.is_partial = keep_newest(&mut changed);
        }
        let mut rows_by_thread: HashMap<&Id, Vec<i64>> = HashMap::new();
        for member in gone {
            let Holder::Row { id, .. } = member.holder else { continue };
            for thread in &member.sketch.outline.threads {
                rows_by_thread.entry(thread).or_default().push(id);
            }
        }
        let size = MIN_BATCH.max(changed.len().div_ceil(MAX_BATCHES));
        let progress = self.reader.progress.clone();
        progress.begin(changed.len());
        let mut changed = changed.into_iter();
        let mut batch = Vec::new();
        let mut result = Ok(());
        while changed.len() > 0 && result.is_ok() || !batch.is_empty() {
            let next: Vec<_> = changed.by_ref().take(size).collect();
            let (can_write, next) = rayon::join(
                || self.store(&mut batch, &rows_by_thread),
                || next.into_par_iter().with_max_len(1).map(|log| self.read(log)).collect(),
            );
            self.can_write = can_write;
            let next: Result<Vec<_>, _> = next;
            let next = next.map_err(|error| result = Err(error)).unwrap_or_default();
            for Intake { log, facts, sketch, .. } in std::mem::replace(&mut batch, next) {
                let mut member = log.into_member(sketch, None);
                let is_needed = keeps_facts && member.is_recent(self.filter.since);
                member.facts = is_needed.then(|| facts.into());
                self.members.push(member);
            }
        }
        if let Some(cache) = &self.reader.cache {
            cache.flush();
        }
        progress.end();
        result
    }

    fn read(&self, mut log: Log) -> Result<Intake, crate::Error> {
        let bytes = log.stamps.first().map_or(0, |stamp| stamp.len);
        let extent = log.input.file().and_then(|path| rows::extent(path, bytes).ok());
        let extent = extent.unwrap_or(Extent { bytes, sha256: String::new() });
        let (facts, is_read) = self.read_log(&log.input)?;
        self.reader.progress.add_file();
        log.key = log.key.filter(|_| is_read);
        let stamp = log.key.map(|_| rows::stamp_text(&log.stamps));
        let name = self.name_of(&log.input).filter(|_| is_read && self.can_write);
        let reading = name.and_then(|name| Reading::new(&name, &facts, stamp, extent).ok());
        let mut sketch = Box::new(Sketch::of(&facts));
        sketch.has_failed = !is_read;
        sketch.row = Some(rows::NO_ROW);
        Ok(Intake { log, facts, sketch, reading })
    }

    /// Stores `batch` in one transaction. Returns whether the history can still be written.
    fn store(&self, batch: &mut [Intake], rows_by_thread: &HashMap<&Id, Vec<i64>>) -> bool {
        if !self.can_write || self.has_failed() {
            return false;
        }
        let mut ledger = self.ledger.lock().unwrap_or_else(PoisonError::into_inner);
        let mut readings = batch.iter().filter_map(|intake| intake.reading.as_ref());
        if readings.all(|it| ledger.is_none() && it.is_empty()) {
            return true;
        }
        let store_all = |database: &Connection| {
            let store = |Intake { log, facts, sketch, reading }: &mut Intake| {
                let Some((reading, path)) = reading.take().zip(log.input.file()) else {
                    return Ok(Stored::Skipped);
                };
                let threads = sketch.outline.threads.iter();
                let related = threads.filter_map(|it| rows_by_thread.get(it)).flatten();
                let mut related: Vec<_> = related.copied().collect();
                related.sort_unstable();
                related.dedup();
                rows::store(database, path, reading, facts, &related)
            };
            batch.iter_mut().map(store).collect::<Result<Vec<_>>>()
        };
        let stored = match &mut *ledger {
            Some(ledger) => ledger.change(store_all),
            None => self.history.create().and_then(|new| ledger.insert(new).change(store_all)),
        };
        match stored {
            Ok(stored) => {
                for (intake, stored) in batch.iter_mut().zip(stored) {
                    if let Stored::Current(row) = stored {
                        intake.sketch.row = row;
                    }
                }
                true
            }
            Err(error) => {
                self.history.complain(&Notice::NotWritten(error));
                false
            }
        }
    }
}

/// Cuts `logs` down to the newest that a hurried call has time for. Returns whether any were cut.
fn keep_newest(logs: &mut Vec<Log>) -> bool {
    let all = logs.len();
    logs.sort_by_key(|log| Reverse(log.stamps.iter().map(|stamp| stamp.modified).max()));
    let mut left = HURRIED_BYTES;
    logs.retain(|log| {
        let rest = left.checked_sub(log.stamps.iter().map(|stamp| stamp.len).sum());
        left = rest.unwrap_or(left);
        rest.is_some()
    });
    logs.len() < all
}
