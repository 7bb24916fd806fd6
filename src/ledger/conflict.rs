//! Finds the stored captures that a new one duplicates under another task, attempt or label.

use std::collections::{BTreeSet, HashMap};
use std::fmt;

use rusqlite::Connection;
use serde::Serialize;

use super::captures::{CaptureRow, Provenance, Status};
use super::error::Result;
use super::records::{self, EncodedRecord, RecordRow};
use crate::Binding;
use crate::read::identity::Proof;
use crate::read::names;
use crate::report::text::{name, plain};
use crate::runtimes::SourceRole;

/// A capture that the ledger has already, under another task, attempt or value of a label.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Conflict {
    /// The capture's path.
    pub path: String,
    /// The binding under which the ledger has the capture.
    pub known_as: Binding,
    /// The capture has changed since it was stored, so it was imported. Only the usage that both
    /// readings hold is in dispute.
    pub is_imported: bool,
    /// The capture is an export, and the conflicting binding is in its own records.
    #[serde(skip)]
    pub(super) is_stated: bool,
}

impl fmt::Display for Conflict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Binding { task_id, attempt_id, labels, .. } = &self.known_as;
        let work = [("task", task_id), ("attempt", attempt_id)];
        let work = work.into_iter().filter_map(|(key, value)| Some((key, value.as_ref()?)));
        let names = work.chain(labels.iter().map(|(key, value)| (&**key, value)));
        let names: Vec<_> = names.map(|(key, value)| name(&format!("{key}={value}"))).collect();
        let result =
            if self.is_imported { "What both hold goes to only one" } else { "It stays there" };
        let path = plain(&self.path);
        let names = names.join(", ");
        let remedy = match self.is_stated {
            true => "import it with --relabel and a --task or --label to choose",
            false => "`ledger import --relabel` moves it",
        };
        write!(f, "{path} is in the ledger under {names}. {result}; {remedy}.")
    }
}

/// The stored readings of the capture `new` whose binding contradicts the new binding.
///
/// A folder is often imported again after each attempt, and the earlier attempt rightly keeps what
/// it spent. So for a file that was found in a folder (`walked`), another attempt is no
/// contradiction.
pub(super) fn conflicting_captures(
    database: &Connection,
    new: &Provenance,
    walked: bool,
) -> Result<Vec<CaptureRow>> {
    let origin = new.origin();
    let ours = &new.origin().binding;
    if !ours.is_claim() || new.status == Status::SetAside || new.source.events == 0 {
        return Ok(Vec::new());
    }
    let mut rows = CaptureRow::with_bytes(database, &new.extent.sha256)?;
    rows.retain(|row| row.about.origin().path != origin.path);
    rows.extend(CaptureRow::at_path(database, &origin.path)?);
    let is_file = std::path::Path::new(&origin.path).is_file();
    rows.retain(|CaptureRow { about: old, .. }| {
        let theirs = &old.origin().binding;
        let same_file = is_file && old.origin().path == origin.path;
        // Two invocations of `codex exec` may print exactly the same bytes, so equal bytes prove
        // nothing for turns without ids.
        let is_same = old.extent == new.extent
            && (same_file || !new.source.format.is_some_and(names::has_anonymous_turns));
        let has_grown =
            || new.is_store() || old.extent.change(origin.path.as_ref(), []).is_in_place();
        let is_contradicted = contradict(ours, theirs)
            || is_same && !walked && differ(&ours.attempt_id, &theirs.attempt_id);
        is_contradicted && old.source.events > 0 && (is_same || same_file && has_grown())
    });
    Ok(rows)
}

/// Finds a request of the export `new` that a stored export has under another task or label.
pub(super) fn conflicting_export(
    database: &Connection,
    new: &Provenance,
    records: &[EncodedRecord],
) -> Result<Option<Conflict>> {
    let origin = new.origin();
    let format = new.source.format;
    if origin.binding.is_claim() || format.is_none_or(|it| it.spec().role != SourceRole::Export) {
        return Ok(None);
    }
    for (_, record) in records::restored(origin, records)?.records() {
        let ours: HashMap<_, _> = record.stated_bindings().collect();
        let keys = if ours.is_empty() { Vec::new() } else { records::keys(&record) };
        let holders = keys.into_iter().map(|key| records::holders(database, key));
        let holders = holders.collect::<Result<Vec<_>>>()?;
        for holder in BTreeSet::from_iter(holders.into_iter().flatten()) {
            let stored = RecordRow::get(database, holder)?.decode()?;
            let mut theirs = stored.stated_bindings();
            let rival = theirs.find(|(id, it)| ours.get(id).is_some_and(|own| contradict(own, it)));
            if let Some((_, known_as)) = rival {
                let path = origin.path.clone();
                let known_as = known_as.clone();
                return Ok(Some(Conflict { path, known_as, is_imported: true, is_stated: true }));
            }
        }
    }
    Ok(None)
}

fn differ(a: &Option<String>, b: &Option<String>) -> bool {
    a.is_some() && b.is_some() && a != b
}

/// Whether two bindings name different tasks, or different values of one label.
fn contradict(a: &Binding, b: &Binding) -> bool {
    let mut labels = a.labels.iter();
    differ(&a.task_id, &b.task_id)
        || labels.any(|(key, value)| b.labels.get(key).is_some_and(|other| other != value))
}
