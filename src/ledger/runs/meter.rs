//! Keeps a meter, a small file beside the ledger, for each run that has not ended.
//!
//! The run's supervisor holds a lock on the meter, which the system releases however that process
//! ends. The supervisor also appends what the run has spent, so that a shared budget never waits
//! for the ledger's lock.

use std::fs::{self, File, TryLockError};
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use super::record::{RunRecord, RunStatus, Spent};
use crate::model::Fingerprint;

/// The size of one reading: the total and the uncached tokens. Readings are only appended, and a
/// reader takes the last whole one.
const READING_BYTES: u64 = 16;

/// In place of the uncached tokens, this marks the cost of the reading that comes next.
const COST_MARK: u64 = u64::MAX;

/// The folder of a ledger's meters.
pub struct Meters(PathBuf);

impl Meters {
    pub fn beside(ledger: &Path) -> Self {
        let mut name = ledger.canonicalize().unwrap_or_else(|_| ledger.into()).into_os_string();
        name.push("-runs");
        Self(name.into())
    }

    /// The file name of a run's meter. The id is hashed, so an id such as `../x` from a merged
    /// ledger cannot name another file.
    pub fn name(run: &RunRecord) -> String {
        format!("{}{}", prefix(run.budget.as_deref()), Fingerprint::of(&run.id))
    }

    /// Gives a run with no recorded end its meter's latest reading, and marks it as dead if the
    /// meter is not locked.
    pub fn bring_up_to_date(&self, run: &mut RunRecord) {
        if run.status != RunStatus::Running {
            return;
        }
        let file = File::open(self.0.join(Self::name(run))).ok();
        run.spent = file.as_ref().and_then(last_reading).or(run.spent);
        if !file.is_some_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
        {
            run.status = RunStatus::Dead;
        }
    }

    /// Removes a run's meter, and the folder if that was the last one. Errors are ignored, since a
    /// leftover meter does no harm.
    pub fn remove(&self, run: &RunRecord) {
        if fs::remove_file(self.0.join(Self::name(run))).is_ok() {
            let _ = fs::remove_dir(&self.0);
        }
    }
}

#[cfg(feature = "follow")]
impl Meters {
    /// Makes the meter of `run`, and locks it.
    pub fn create(&self, run: &RunRecord) -> std::io::Result<File> {
        let create = || {
            fs::create_dir_all(&self.0)?;
            File::options().append(true).create_new(true).open(self.0.join(Self::name(run)))
        };
        // A run that ends may remove the folder between the two steps.
        let file = create().or_else(|_| create()).or_else(|_| create())?;
        file.lock()?;
        Ok(file)
    }

    pub fn append(mut meter: &File, spent: Spent) -> std::io::Result<()> {
        let counts = [spent.nanodollars, COST_MARK, spent.total_tokens, spent.uncached_tokens];
        std::io::Write::write_all(&mut meter, counts.map(u64::to_be_bytes).as_flattened())
    }

    /// The name and the latest reading of each meter under `budget`.
    pub fn readings(&self, budget: &str) -> impl Iterator<Item = (String, Spent)> + use<> {
        let prefix = prefix(Some(budget));
        self.0.read_dir().into_iter().flatten().flatten().filter_map(move |entry| {
            let name = entry.file_name().into_string().ok().filter(|it| it.starts_with(&prefix))?;
            Some((name, last_reading(&File::open(entry.path()).ok()?).unwrap_or_default()))
        })
    }
}

fn prefix(budget: Option<&str>) -> String {
    format!("{}-", budget.map(Fingerprint::of).unwrap_or_default())
}

fn last_reading(mut meter: &File) -> Option<Spent> {
    let count = meter.metadata().ok()?.len() / READING_BYTES;
    let mut pairs = (0..count).rev().map_while(|nth| {
        let mut pair = [[0; 8]; 2];
        meter.seek(SeekFrom::Start(nth * READING_BYTES)).ok()?;
        meter.read_exact(pair.as_flattened_mut()).ok()?;
        Some(pair.map(u64::from_be_bytes))
    });
    let [total_tokens, uncached_tokens] = pairs.find(|pair| pair[1] != COST_MARK)?;
    let nanodollars = pairs.next().filter(|pair| pair[1] == COST_MARK).map_or(0, |pair| pair[0]);
    Some(Spent { total_tokens, uncached_tokens, nanodollars })
}
