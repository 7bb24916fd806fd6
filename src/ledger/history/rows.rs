//! The history's rows. Each log has one for its latest reading. What a log has lost, as by a rewind,
//! moves to a row of its own.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;
use std::sync::Arc;

use hashbrown::{HashMap, HashSet};
use rusqlite::{Connection, OptionalExtension};

use crate::ledger::captures::{CaptureRow, Provenance, Status};
use crate::ledger::error::Result;
use crate::ledger::file::PAGE_CACHE_KIB;
use crate::ledger::method::ReadMethod;
use crate::ledger::records::{EncodedRecord, RecordRow, checksum, stated_tokens};
use crate::read::identity::{Extent, Stamp};
use crate::reconcile::Succession;
use crate::{Origin, Source, State};

/// How many bytes at the end of a reading must be found again, for the log to have only grown. An
/// edit before them is no rewind, and the new reading simply wins.
const END_BYTES: u64 = 4096;

/// The start of the path of every row that [`receive`] writes.
pub const RECEIVED: &str = "received:";

/// A row's id, with a number that changes whenever the row does.
pub type RowMark = (i64, u64);

/// The mark of a reading that is not stored. No row has it.
pub const NO_ROW: RowMark = (0, 0);

/// The marks of the rows with an id above `after`. Nothing is decoded or verified.
pub fn marks(database: &Connection, after: i64) -> Result<HashSet<RowMark>> {
    // Each page is needed once, so a small page cache saves touching new memory.
    database.pragma_update(None, "cache_size", 64)?;
    let mut query = database.prepare_cached("SELECT id, checksum FROM capture WHERE id > ?")?;
    let marks = query.query_map([after], mark_in)?.collect::<Result<_, _>>()?;
    database.pragma_update(None, "cache_size", -PAGE_CACHE_KIB)?;
    Ok(marks)
}

/// The present mark and the path of each row with one of these `ids`.
pub fn paths(
    database: &Connection,
    ids: impl Iterator<Item = i64>,
) -> Result<HashMap<RowMark, String>> {
    let mut query =
        database.prepare_cached("SELECT id, checksum, path FROM capture WHERE id = ?")?;
    let find =
        |id| query.query_one([id], |row| Ok((mark_in(row)?, row.get(2)?))).optional().transpose();
    Ok(ids.filter_map(find).collect::<Result<_, _>>()?)
}

fn mark_in(row: &rusqlite::Row<'_>) -> rusqlite::Result<RowMark> {
    let sum = row.get_ref(1)?.as_bytes().unwrap_or_default().first_chunk().copied();
    Ok((row.get(0)?, u64::from_be_bytes(sum.unwrap_or_default())))
}

fn mark_of(database: &Connection, id: i64) -> Result<RowMark> {
    let query = "SELECT id, checksum FROM capture WHERE id = ?";
    Ok(database.prepare_cached(query)?.query_one([id], mark_in)?)
}

/// The stamps of a log's files, as a row states them.
pub fn stamp_text(stamps: &[Stamp]) -> String {
    stamps.iter().map(Stamp::to_string).collect::<Vec<_>>().join(", ")
}

/// The extent of the first `bytes` of a log, with the hash of their end alone. Hashing every log
/// whole would take longer than parsing it.
pub fn extent(path: &Path, bytes: u64) -> io::Result<Extent> {
    let mut file = File::open(path)?;
    let mut end = vec![0; bytes.min(END_BYTES) as usize];
    file.seek(SeekFrom::Start(bytes - end.len() as u64))?;
    file.read_exact(&mut end)?;
    Ok(Extent { bytes, sha256: hex::encode(checksum(&end)) })
}

/// Whether the log at `path` has only grown since `about` was read from it.
pub fn has_only_grown(about: &Provenance, path: &Path) -> bool {
    about.status == Status::Whole
        && !about.is_store()
        && extent(path, about.extent.bytes).is_ok_and(|found| found == about.extent)
}

/// A new reading of a log, ready to be stored.
pub struct Reading {
    about: Provenance,
    records: Vec<EncodedRecord>,
}

impl Reading {
    /// `name` is the log's path in the history. `stamp` and `extent` are from before the reading.
    pub fn new(name: &str, facts: &State, stamp: Option<String>, extent: Extent) -> Result<Self> {
        let source = facts.sources().next().cloned();
        let source = source.unwrap_or_else(|| Source::new(Arc::default()));
        let about = Provenance { stamp, ..provenance(name, source, extent, Status::Whole) };
        // A file that names no thread, such as an empty one, misses nothing once it is deleted.
        let is_worth_keeping = !facts.thread_keys().is_empty() || facts.stated_tokens() > 0;
        let records = if is_worth_keeping { EncodedRecord::all_of(facts)? } else { Vec::new() };
        Ok(Self { about, records })
    }

    pub fn is_empty(&self) -> bool {
        self.records.is_empty()
    }
}

fn provenance(name: &str, source: Source, extent: Extent, status: Status) -> Provenance {
    // As in a folder of logs, two rows that disagree about an id cost only that id.
    let origin = Origin { keep_going: true, ..Origin::new(name) };
    let method = ReadMethod::new(&super::options(), &origin);
    let mut about = Provenance::new(source, &origin, extent, method, status);
    about.source.origin = Arc::new(origin);
    about
}

/// What [`store`] made of a reading.
pub enum Stored {
    /// The history has the reading in this row, or needs no row for it.
    Current(Option<RowMark>),
    /// The reading was not stored, as when another process has stored a later one.
    Skipped,
}

/// Stores a reading of the log at `path`, which gave `facts`, in place of the earlier one. The rows
/// `related` are of logs that are gone and had one of its threads, so that it may have moved here.
pub fn store(
    database: &Connection,
    path: &Path,
    Reading { about, records }: Reading,
    facts: &State,
    related: &[i64],
) -> Result<Stored> {
    let mut others = CaptureRow::at_path(database, &about.origin().path)?;
    let previous = others.iter().position(|row| row.about.status == Status::Whole);
    let previous = previous.map(|at| others.remove(at));
    if let Some(row) = &previous
        && let Some(stamp) = row.about.stamp.as_ref().filter(|_| !row.about.method.is_outdated())
    {
        if Some(stamp) == about.stamp.as_ref() {
            return Ok(Stored::Current(Some(mark_of(database, row.id)?)));
        }
        if Stamp::of_capture(path).is_some_and(|now| stamp_text(&now) == *stamp) {
            return Ok(Stored::Skipped);
        }
    }
    for row in others {
        trim(database, row, facts, Succession::SameFile)?;
    }
    for &id in related {
        if let Some(row) = CaptureRow::get(database, id)? {
            trim(database, row, facts, Succession::OtherFile)?;
        }
    }
    if let Some(row) = previous.as_ref().filter(|row| !has_only_grown(&row.about, path)) {
        let (_, changed) = compare(row.records(database)?, &records);
        let earlier = restored(row.about.origin(), &changed)?;
        let lost = earlier.outliving(facts, succession(&row.about)).unwrap_or(earlier);
        let about = Provenance { status: Status::Outlived, ..row.about.clone() };
        save(database, None, about, &EncodedRecord::all_of(&lost)?)?;
    }
    let id = save(database, previous, about, &records)?;
    Ok(Stored::Current(id.map(|id| mark_of(database, id)).transpose()?))
}

/// How the row `about` is related to a new reading of its own path.
pub fn succession(about: &Provenance) -> Succession {
    let is_corrected = about.status == Status::Whole && about.method.is_outdated();
    if is_corrected { Succession::Corrected } else { Succession::SameFile }
}

/// Takes out of `row` what a log now says with `facts`.
fn trim(database: &Connection, row: CaptureRow, facts: &State, how: Succession) -> Result<()> {
    if row.about.status == Status::Received {
        return Ok(());
    }
    let earlier = restored(row.about.origin(), &row.records(database)?)?;
    if let Some(rest) = earlier.outliving(facts, how) {
        let about = Provenance { status: Status::Outlived, ..row.about.clone() };
        save(database, Some(row), about, &EncodedRecord::all_of(&rest)?)?;
    }
    Ok(())
}

/// Adds `state` to the rows of facts that come from no log. Each thread has a row of its own, so a
/// call costs only the threads that it names.
pub fn receive(database: &Connection, state: &State) -> Result<()> {
    let mut by_name = BTreeMap::<_, Vec<_>>::new();
    for (origin, record) in state.records() {
        let name = format!("{RECEIVED}{}/{}", record.runtime().name(), record.thread());
        by_name.entry(name).or_default().push((origin, record));
    }
    let sources: HashMap<_, _> = state.sources().map(|it| (&it.origin.path, it)).collect();
    for (name, records) in by_name {
        let source = records.iter().find_map(|(origin, _)| sources.get(&origin.path));
        let source = source.map_or_else(|| Source::new(Arc::default()), |&it| it.clone());
        let extent = Extent { bytes: 0, sha256: String::new() };
        let about = provenance(&name, source, extent, Status::Received);
        let previous = CaptureRow::at_path(database, &name)?.pop();
        let stored = previous.as_ref().map(|row| row.records(database)).transpose()?;
        let mut facts = restored(about.origin(), &stored.unwrap_or_default())?;
        for (_, record) in records {
            facts.restore(about.origin(), record);
        }
        save(database, previous, about, &EncodedRecord::all_of(&facts)?)?;
    }
    Ok(())
}

/// The facts of `records`, as seen in the capture `origin`.
pub fn restored(origin: &Arc<Origin>, records: &[RecordRow]) -> Result<State> {
    let mut state = State::new();
    for record in records {
        state.restore(origin, record.decode()?);
    }
    Ok(state)
}

/// Returns those of `new` that are not among `stored`, and those of `stored` that are not among `new`.
fn compare(
    mut stored: Vec<RecordRow>,
    new: &[EncodedRecord],
) -> (Vec<&EncodedRecord>, Vec<RecordRow>) {
    let mut unmatched: HashMap<_, Vec<_>> = HashMap::new();
    for record in new {
        unmatched.entry(record.bytes()).or_default().push(record);
    }
    let matched: Vec<_> =
        stored.iter().map(|row| unmatched.get_mut(row.bytes()).and_then(Vec::pop)).collect();
    let mut matched = matched.into_iter();
    stored.retain(|_| matched.next().flatten().is_none());
    (unmatched.into_values().flatten().collect(), stored)
}

/// Makes `row`, or a new row, hold exactly `records`. Returns its id. With no records, there is no row.
fn save(
    database: &Connection,
    row: Option<CaptureRow>,
    mut about: Provenance,
    records: &[EncodedRecord],
) -> Result<Option<i64>> {
    if records.is_empty() {
        return row.map_or(Ok(()), |row| row.delete(database)).map(|()| None);
    }
    about.records = records.len();
    let stated_tokens = stated_tokens(records);
    let (id, added) = match row {
        None => (CaptureRow::insert(database, about, stated_tokens)?.id, records.iter().collect()),
        Some(row) => {
            let (added, removed) = compare(row.records(database)?, records);
            if !(added.is_empty() && removed.is_empty()) {
                // The row's mark must change with its facts.
                about.imported_at = jiff::Timestamp::now();
            }
            removed.iter().try_for_each(|record| record.delete(database).map(drop))?;
            CaptureRow { id: row.id, stated_tokens, about }.update(database)?;
            (row.id, added)
        }
    };
    added.into_iter().try_for_each(|record| record.insert(database, id).map(drop))?;
    Ok(Some(id))
}
