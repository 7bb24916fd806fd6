//! The baseline file: a side's counts, with no path, id, time or content.
//!
//! People commit these files, so every later release must open each version. There is a fixture
//! for each in `tests/fixtures`.

use std::fs::File;
use std::io::{self, BufReader, Write};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::side::Side;

/// Tells a baseline from our other JSON, which has a `schemaVersion` too.
const KIND: &str = "truetally-baseline";
const VERSION: u32 = 1;

pub fn write(out: &mut dyn Write, side: &Side) -> io::Result<()> {
    #[derive(Serialize)]
    #[serde(rename_all = "camelCase")]
    struct Saved<'a> {
        kind: &'static str,
        schema_version: u32,
        #[serde(flatten)]
        side: &'a Side,
    }
    serde_json::to_writer_pretty(&mut *out, &Saved { kind: KIND, schema_version: VERSION, side })?;
    writeln!(out)
}

pub fn read(path: &Path) -> Result<Side> {
    const WRONG_FILE: &str = "neither a folder of tasks nor a file written by `gate --save`";
    let text = BufReader::new(truetally::read::text(File::open(path)?));
    let file: Value = serde_json::from_reader(text).context(WRONG_FILE)?;
    ensure!(file["kind"] == KIND, WRONG_FILE);
    ensure!(
        file["schemaVersion"] == f64::from(VERSION),
        "only schemaVersion {VERSION} is known. Update truetally, or save the baseline again."
    );
    let side = Side::deserialize(file)?;
    if let Some((task, _)) = side.tasks.iter().find(|(_, attempts)| attempts.is_empty()) {
        bail!("the task {task} has no attempts");
    }
    Ok(side)
}
