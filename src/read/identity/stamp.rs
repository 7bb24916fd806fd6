//! A file's metadata, which changes whenever its bytes do.

use std::fmt;
use std::fs::{File, Metadata};
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use crate::read::store;

/// How long after its last write a database may still change for readers. Its writer waits for the
/// disk before a commit becomes visible, and the file's stamp does not move again.
const LONGEST_COMMIT: Duration = Duration::from_secs(2);

/// A file's size, inode and times. Ledgers store a stamp as the text that `Display` gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Stamp {
    pub len: u64,
    inode: u64,
    /// The time of creation, which tells a new file from a deleted one whose inode it was given.
    created: Option<SystemTime>,
    /// The modification time. Any program can set it, as restoring a backup does.
    pub modified: SystemTime,
    /// The change time, which no program can set. It also moves when the file is copied, renamed or
    /// given other permissions.
    pub changed: SystemTime,
}

impl Stamp {
    /// The stamp of the regular file at `path`, or `None` for anything else.
    pub fn of(path: &Path) -> Option<Self> {
        Self::new(&path.metadata().ok()?)
    }

    pub fn of_file(file: &File) -> Option<Self> {
        Self::new(&file.metadata().ok()?)
    }

    pub fn new(file: &Metadata) -> Option<Self> {
        let modified = file.modified().ok().filter(|_| file.is_file())?;
        let created = file.created().ok();
        #[cfg(unix)]
        let (inode, changed) = {
            use std::os::unix::fs::MetadataExt;
            let seconds = file.ctime().try_into();
            let nanos = file.ctime_nsec().try_into();
            (file.ino(), UNIX_EPOCH + Duration::new(seconds.unwrap_or(0), nanos.unwrap_or(0)))
        };
        #[cfg(not(unix))]
        let (inode, changed) = (0, created.map_or(modified, |made| made.max(modified)));
        Some(Self { len: file.len(), inode, created, modified, changed })
    }

    /// The stamps of a capture's files. A log has one file, and a store may have several.
    pub fn of_capture(path: &Path) -> Option<Vec<Self>> {
        // A name such as `rollout-….jsonl` shows that the file is no store, which saves looking for
        // a `-wal` file beside it.
        if store::text_format_by_name(path).is_some() {
            return Some(vec![Self::of(path)?]);
        }
        store::files(path).iter().map(|file| Self::of(file)).collect()
    }

    /// Like [`of_capture`](Self::of_capture), but returns `None` for a store that is a folder.
    pub fn of_one_capture(path: &Path) -> Option<Vec<Self>> {
        let own = Self::of(path)?;
        store::text_format_by_name(path).map(|_| vec![own]).or_else(|| Self::of_capture(path))
    }

    /// Whether any further write would give another stamp. File times move in ticks, so a file
    /// that has only just changed could change again and keep its stamp.
    pub fn is_settled(&self) -> bool {
        let has_fine_ticks = since_epoch(self.changed).subsec_nanos() > 0;
        self.is_older_than(Duration::from_millis(if has_fine_ticks { 20 } else { 2000 }))
    }

    /// Whether these are the stamps of a capture at `path` that cannot change unnoticed.
    pub fn are_settled(stamps: &[Self], path: &Path) -> bool {
        let is_committed = || {
            stamps.iter().all(|stamp| stamp.is_older_than(LONGEST_COMMIT)) || !store::is_store(path)
        };
        !stamps.is_empty() && stamps.iter().all(Self::is_settled) && is_committed()
    }

    fn is_older_than(&self, age: Duration) -> bool {
        self.changed.elapsed().is_ok_and(|elapsed| elapsed > age)
    }
}

fn since_epoch(time: SystemTime) -> Duration {
    time.duration_since(UNIX_EPOCH).unwrap_or_default()
}

impl fmt::Display for Stamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [modified, changed] =
            [self.modified, self.changed].map(|at| since_epoch(at).as_nanos());
        write!(f, "{} {} {modified} {changed}", self.len, self.inode)
    }
}
