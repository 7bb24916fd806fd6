//! Keeps the readings of rate limits that no log has, in a small file beside the history.

use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::History;
use super::history::create_private_folder;
use crate::read::new_temp_file;
use crate::report::{Limit, Limits};

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Content {
    version: u32,
    limits: Limits,
}

impl History {
    fn limit_file(&self) -> PathBuf {
        self.path().with_file_name("limits.json")
    }

    /// The kept readings. A file that cannot be read has none, and the next reading replaces it.
    pub(crate) fn limits(&self) -> Limits {
        let bytes = fs::read(self.limit_file()).unwrap_or_default();
        let content = serde_json::from_slice::<Content>(&bytes).ok();
        content.filter(|it| it.version == VERSION).map(|it| it.limits).unwrap_or_default()
    }

    /// Keeps those of `readings` that are news. Of two writers at once the later wins, which loses
    /// a reading only until its sender repeats it.
    pub(crate) fn keep_limits(&self, readings: impl IntoIterator<Item = Limit>) -> io::Result<()> {
        let (mut limits, path) = (self.limits(), self.limit_file());
        let Some(folder) = path.parent().filter(|_| limits.add(readings)) else { return Ok(()) };
        create_private_folder(folder)?;
        // A status line must not wait for the disk, so the file is not synced.
        let mut file = new_temp_file(folder)?;
        file.write_all(&serde_json::to_vec(&Content { version: VERSION, limits })?)?;
        Ok(file.persist(&path).map(drop)?)
    }
}
