//! The baseline file: a side's names, counts, models and releases, with no content.
//!
//! People commit these files, so every later release must open each version. There is a fixture
//! for each in `tests/fixtures`. Fields that an earlier release can ignore need no new version.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, BufReader, Write};
use std::path::Path;

use serde::Deserialize;
use serde_json::Value;

use super::attempt::Attempt;
use super::error::GateError;
use super::side::Side;
use crate::read;

/// Tells a baseline from our other JSON, which has a `schemaVersion` too.
const KIND: &str = "truetally-baseline";
const VERSION: u32 = 1;

/// What became of the tasks that a baseline file held and the saved side lacks.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Saved {
    /// They are no longer in the file.
    pub removed: Vec<String>,
    /// They are in the file as they were.
    pub kept: Vec<String>,
}

impl Side {
    /// Replaces the file at `path` with a baseline of this side, whole or not at all.
    pub fn save(&self, path: &Path) -> Result<Saved, GateError> {
        // Reading a pipe would wait for ever.
        let old = path.is_file().then(|| read(path).ok()).flatten().unwrap_or_default();
        read::replace_file(path, |out| write(out, self))?;
        Ok(Saved { removed: old.tasks_not_in(self), ..Saved::default() })
    }

    /// Replaces this side's tasks in the baseline at `path`, and keeps the others. It makes the
    /// file if there is none.
    pub fn update(&self, path: &Path) -> Result<Saved, GateError> {
        let mut all = if path.is_file() { read(path)? } else { Self::default() };
        let kept = all.tasks_not_in(self);
        all.skipped
            .retain(|entry| !self.tasks.contains_key(entry.split('/').next().unwrap_or(entry)));
        all.tasks.extend(self.tasks.clone());
        all.skipped.extend(self.skipped.iter().filter(|name| !kept.contains(name)).cloned());
        read::replace_file(path, |out| write(out, &all))?;
        Ok(Saved { kept, ..Saved::default() })
    }

    fn tasks_not_in(&self, other: &Self) -> Vec<String> {
        self.tasks.keys().filter(|task| !other.tasks.contains_key(*task)).cloned().collect()
    }
}

/// Each attempt is one line, so that a diff shows which attempts changed, under their task's name.
fn write(out: &mut dyn Write, side: &Side) -> io::Result<()> {
    write!(out, "{{\n  \"kind\": \"{KIND}\",\n  \"schemaVersion\": {VERSION},\n  \"tasks\": {{")?;
    let comma = |index| if index == 0 { "" } else { "," };
    for (index, (task, attempts)) in side.tasks.iter().enumerate() {
        write!(out, "{}\n    {}: [", comma(index), serde_json::to_string(task)?)?;
        for (index, attempt) in attempts.iter().enumerate() {
            write!(out, "{}\n      {}", comma(index), serde_json::to_string(attempt)?)?;
        }
        write!(out, "\n    ]")?;
    }
    writeln!(out, "\n  }},\n  \"skipped\": {}\n}}", serde_json::to_string(&side.skipped)?)
}

pub fn read(path: &Path) -> Result<Side, GateError> {
    #[derive(Deserialize)]
    struct Body {
        tasks: BTreeMap<String, Vec<Attempt>>,
        skipped: BTreeSet<String>,
    }
    let text = BufReader::new(read::text(File::open(path)?));
    let file: Value = serde_json::from_reader(text)
        .map_err(|error| GateError::NotABaseline(Some(error.into())))?;
    if file["kind"] != KIND {
        return Err(GateError::NotABaseline(None));
    }
    if file["schemaVersion"] != f64::from(VERSION) {
        return Err(GateError::NewerBaseline);
    }
    let Body { tasks, skipped } =
        Body::deserialize(file).map_err(|error| GateError::DamagedBaseline(error.to_string()))?;
    if let Some((task, _)) = tasks.iter().find(|(_, attempts)| attempts.is_empty()) {
        return Err(GateError::DamagedBaseline(format!("the task {task} has no attempts")));
    }
    Ok(Side { tasks, skipped, path: path.to_owned(), captures: Vec::new() })
}
