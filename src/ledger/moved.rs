//! Finds the stored captures that have moved to the path of a new one.
//!
//! Two files that both exist are two captures, as they are for `sum`. But if a stored capture has
//! left its path, and a new file starts with its bytes, it was moved, compressed or saved from a
//! stream.

use std::collections::{BTreeSet, HashMap};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::Path;

use rusqlite::Connection;
use serde::{Deserialize, Serialize};

use super::captures::{CaptureRow, Provenance, Status};
use super::error::Result;
use super::records::EncodedRecord;
use crate::read::identity::{Change, Prefixes, Proof};
use crate::read::names;

/// The ids of the captures by a hash of binding and thread, which narrows the search. The index is
/// no part of the ledger's file, and may name rows that are gone or that only share a hash.
#[derive(Default, Serialize, Deserialize)]
pub struct ThreadIndex(HashMap<u64, BTreeSet<i64>>);

/// The key in the index. The hash need only be stable within one build, since the cache that stores
/// it is tied to the build.
fn index_key(about: &Provenance, thread: &str) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one((&about.origin().binding, thread))
}

impl ThreadIndex {
    /// Notes that the capture `id` has facts about `thread`.
    pub fn add(&mut self, id: i64, about: &Provenance, thread: &str) {
        // A capture that was cut before its first event has no thread, so it is indexed by its
        // file's name.
        let key = if about.source.format.is_some() { thread } else { name(about) };
        if !key.is_empty() && !about.is_store() && about.status != Status::SetAside {
            self.0.entry(index_key(about, key)).or_default().insert(id);
        }
    }

    /// The captures at other paths that may be the same as the one with `about` and `records`.
    pub fn candidates(
        &self,
        database: &Connection,
        about: &Provenance,
        records: &[EncodedRecord],
    ) -> Result<Vec<CaptureRow>> {
        let origin = about.origin();
        let keys = records.iter().map(|record| &*record.thread).chain([name(about)]);
        let ids = keys.filter_map(|key| self.0.get(&index_key(about, key)));
        let mut rows = Vec::new();
        for &id in ids.flatten().collect::<BTreeSet<_>>() {
            rows.extend(CaptureRow::get(database, id)?.filter(|row| {
                let other = row.about.origin();
                other.path != origin.path && other.binding == origin.binding
            }));
        }
        Ok(rows)
    }
}

fn name(about: &Provenance) -> &str {
    Path::new(&about.origin().path).file_prefix().and_then(|name| name.to_str()).unwrap_or_default()
}

/// Those of `candidates` that have moved into `file`, from which `new` was read.
pub fn continued_by(
    new: &Provenance,
    file: &Path,
    mut candidates: Vec<CaptureRow>,
) -> Vec<CaptureRow> {
    candidates.retain(|CaptureRow { about: old, .. }| {
        is_distinctive(old) && new.method.covers(&old.method) && has_left(old)
    });
    if !candidates.is_empty() {
        let extents: Vec<_> = candidates.iter().map(|row| &row.about.extent).collect();
        let moved = Prefixes::moved_into(file, &new.extent, &extents);
        candidates.retain(|row| moved.contains(&row.about.extent));
    }
    candidates
}

/// Whether no other capture could start with the bytes of `old`. Every `codex exec` of one thread
/// opens with the same two events.
fn is_distinctive(old: &Provenance) -> bool {
    let is_opening =
        old.source.format.is_some_and(names::has_anonymous_turns) && old.source.events <= 2;
    old.extent.bytes > 0 && (!is_opening || old.origin().binding.attempt_id.is_some())
}

/// Whether the path of `old` no longer holds exactly its bytes. A stream's name is no real path, so
/// a stream has always left.
fn has_left(old: &Provenance) -> bool {
    let path = Path::new(&old.origin().path);
    let has_same_size = path.metadata().is_ok_and(|file| file.len() == old.extent.bytes);
    !(has_same_size
        && path.canonicalize().is_ok_and(|real| real == path)
        && old.extent.change(path, []) == Change::Same)
}
