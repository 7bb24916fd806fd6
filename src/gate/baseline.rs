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
use crate::read;

/// This `kind` tells a baseline from truetally's other JSON, which has a `schemaVersion` too.
const KIND: &str = "truetally-baseline";
const VERSION: u32 = 1;

/// A file of this size holds more than half a million attempts.
const MAX_BYTES: u64 = 256 << 20;

/// The contents of a baseline file.
#[derive(Default, Deserialize)]
pub struct Baseline {
    pub tasks: BTreeMap<String, Vec<Attempt>>,
    pub skipped: BTreeSet<String>,
}

/// Replaces the file at `path`, whole or not at all. A file that is no baseline is not replaced.
pub fn save(path: &Path, baseline: &Baseline) -> io::Result<()> {
    read::check_writable(path, read::OutputKind::Baseline)?;
    read::replace_file(path, |out| write(out, baseline))
}

/// Writes each attempt on one line below its task's name, so that a diff shows which attempts
/// changed.
fn write(out: &mut dyn Write, baseline: &Baseline) -> io::Result<()> {
    write!(out, "{{\n  \"kind\": \"{KIND}\",\n  \"schemaVersion\": {VERSION},\n  \"tasks\": {{")?;
    let comma = |index| if index == 0 { "" } else { "," };
    for (index, (task, attempts)) in baseline.tasks.iter().enumerate() {
        write!(out, "{}\n    {}: [", comma(index), serde_json::to_string(task)?)?;
        for (index, attempt) in attempts.iter().enumerate() {
            write!(out, "{}\n      {}", comma(index), serde_json::to_string(attempt)?)?;
        }
        write!(out, "\n    ]")?;
    }
    writeln!(out, "\n  }},\n  \"skipped\": {}\n}}", serde_json::to_string(&baseline.skipped)?)
}

pub fn read(path: &Path) -> Result<Baseline, GateError> {
    let text = BufReader::new(read::settings(File::open(path)?, MAX_BYTES));
    let file: Value = serde_json::from_reader(text)
        .map_err(|error| GateError::NotABaseline(Some(error.into())))?;
    if file["kind"] != KIND {
        return Err(GateError::NotABaseline(None));
    }
    if file["schemaVersion"] != f64::from(VERSION) {
        return Err(GateError::NewerBaseline);
    }
    let baseline = Baseline::deserialize(file)
        .map_err(|error| GateError::DamagedBaseline(error.to_string()))?;
    if let Some((task, _)) = baseline.tasks.iter().find(|(_, attempts)| attempts.is_empty()) {
        return Err(GateError::DamagedBaseline(format!("the task {task} has no attempts")));
    }
    Ok(baseline)
}
