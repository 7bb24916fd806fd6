//! Finds the stored captures that a new one is a later reading of, under another name.
//!
//! Two files that are both there are two captures, as they are for `sum`. One that has left its
//! path, and whose bytes are the start of another, was moved, compressed or saved from a stream.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use rusqlite::Connection;
use truetally::{Binding, Format};

use super::capture::{About, Status, Stored};
use super::extent;
use super::part::Part;

/// The captures by binding and thread, which narrows the search. It is kept only in memory, and
/// may name rows that are gone.
#[derive(Default)]
pub struct Relatives(HashMap<(Arc<Binding>, String), BTreeSet<i64>>);

impl Relatives {
    /// Notes that the capture `id` has facts about `thread`.
    pub fn add(&mut self, id: i64, about: &About, thread: &str) {
        // One that is torn before its first event has only its name to go by.
        let key = if about.source.format.is_some() { thread } else { name(about) };
        if !key.is_empty() && !about.is_store() && about.status != Status::SetAside {
            self.0.entry((about.origin().binding.clone(), key.into())).or_default().insert(id);
        }
    }

    /// The captures at other paths that may be the same as the one with `about` and `parts`.
    pub fn of(&self, database: &Connection, about: &About, parts: &[Part]) -> Result<Vec<Stored>> {
        let origin = about.origin();
        let keys = parts.iter().map(|part| &*part.thread).chain([name(about)]);
        let ids = keys.filter_map(|key| self.0.get(&(origin.binding.clone(), key.into())));
        let mut rows = Vec::new();
        for &id in ids.flatten().collect::<BTreeSet<_>>() {
            rows.extend(Stored::get(database, id)?.filter(|row| {
                let other = row.about.origin();
                other.path != origin.path && other.binding == origin.binding
            }));
        }
        Ok(rows)
    }
}

fn name(about: &About) -> &str {
    Path::new(&about.origin().path).file_prefix().and_then(|name| name.to_str()).unwrap_or_default()
}

/// Those of `relatives` that go on in `new`, which was read from `file`.
pub fn continued_by(new: &About, file: &Path, mut relatives: Vec<Stored>) -> Vec<Stored> {
    relatives.retain(|Stored { about: old, .. }| {
        is_distinctive(old) && new.method.covers(&old.method) && has_left(old)
    });
    if !relatives.is_empty() {
        let lengths: Vec<_> = relatives.iter().map(|row| row.about.extent.bytes).collect();
        // If the file has been replaced or deleted since it was read, nothing is known.
        let starts = extent::starts(file, &new.extent, &lengths).unwrap_or_default();
        relatives.retain(|row| starts.contains(&row.about.extent));
    }
    relatives
}

/// Whether its bytes are its own. Every invocation of a thread opens with the same two events.
fn is_distinctive(old: &About) -> bool {
    let is_opening = old.source.format == Some(Format::CodexExec) && old.source.events <= 2;
    old.extent.bytes > 0 && (!is_opening || old.origin().binding.attempt_id.is_some())
}

/// Whether its path has no file with just its bytes. A stream's name is no resolved path.
fn has_left(old: &About) -> bool {
    let (path, extent) = (Path::new(&old.origin().path), &old.extent);
    let is_there = path.canonicalize().is_ok_and(|real| real == path)
        && path.metadata().is_ok_and(|file| file.is_file() && file.len() == extent.bytes)
        && extent::prefixes(path, &[extent.bytes]).is_ok_and(|found| found.contains(extent));
    !is_there
}
