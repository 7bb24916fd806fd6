//! A side that comes from an export, a state or a ledger, whose entries name tasks and attempts.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::attempt::{Attempt, AttemptSum};
use super::error::GateError;
use crate::read::own_files::OwnFile;
use crate::read::{self, Reader, state_file};
use crate::{EntryKind, Origin, State};

/// What such a file holds.
#[derive(Default)]
pub struct Stored {
    pub tasks: BTreeMap<String, Vec<Attempt>>,
    pub tokens_of_no_task: u64,
}

/// Reads the file at `path`, or returns `None` if it is none of the three.
pub fn read(path: &Path, reader: &Reader, template: &Origin) -> Result<Option<Stored>, GateError> {
    let mut state = State::new();
    match OwnFile::at(path) {
        Some(OwnFile::Export) => {
            state = reader.read_all(read::find(path, template, reader.options.strict))?;
        }
        Some(OwnFile::State) => state_file::read_paths(&[path.to_owned()], &mut state)
            .map_err(|error| GateError::Stored(error.into()))?,
        #[cfg(feature = "ledger")]
        Some(OwnFile::Ledger) => {
            state = crate::ledger::Ledger::open_existing(path)
                .and_then(|mut ledger| ledger.state(crate::Filter::default()))
                .map_err(|error| GateError::Stored(error.into()))?;
        }
        _ => return Ok(None),
    }
    split(&mut state, path).map(Some)
}

fn split(state: &mut State, path: &Path) -> Result<Stored, GateError> {
    let mut sums: BTreeMap<_, AttemptSum> = BTreeMap::new();
    let (mut side, mut damage) = (Stored::default(), BTreeSet::new());
    state.entries(|entry| match (entry.task, entry.kind) {
        (Some(task), _) => {
            sums.entry((task.to_owned(), entry.attempt.map(str::to_owned))).or_default().add(entry);
        }
        // A damaged line of the file itself may have belonged to any attempt.
        (None, EntryKind::Gap { code, .. }) if Path::new(entry.path) == path => {
            damage.insert(code);
        }
        (None, EntryKind::Usage(observation)) => {
            side.tokens_of_no_task += observation.counted.map_or(0, |usage| usage.total());
        }
        (None, _) => {}
    })?;
    for ((task, name), sum) in sums {
        let mut attempt = Attempt { name, ..sum.finish() };
        attempt.gaps.extend(&damage);
        side.tasks.entry(task).or_default().push(attempt);
    }
    if side.tasks.is_empty() { Err(GateError::NoTasks) } else { Ok(side) }
}
