//! The state file, which `docs/fleets.md` describes.
//!
//! Each line stands alone under its key, so lines may be regrouped. An end line seals the lines
//! before it, so that a state which lost or changed one is refused and never counts less.

use std::io::{BufRead, BufReader, Read};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use truetally::{Origin, Record, Source, State};

use crate::cli::output;

const VERSION: u64 = 1;

/// A long thread takes several lines, so that none comes near the bound.
const FACTS_PER_LINE: usize = 1000;

/// The most that a reader holds of one line. The writer keeps to it too.
const MAX_LINE_BYTES: usize = 32 << 20;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Line {
    state_version: u64,
    /// Only for whoever regroups the lines. An end line has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    key: Option<String>,
    #[serde(flatten)]
    body: Body,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Body {
    Thread { origin: Arc<Origin>, record: Record },
    Source(Source),
    End { sha256: String },
}

impl Body {
    fn encode(self) -> Result<Vec<u8>> {
        let key = match &self {
            Self::Thread { record, .. } => {
                Some(format!("{}/{}", record.runtime().name(), record.thread()))
            }
            Self::Source(source) => Some(format!("source/{}", source.origin.path)),
            Self::End { .. } => None,
        };
        let mut bytes = Vec::new();
        output::json_line(&mut bytes, &Line { state_version: VERSION, key, body: self })?;
        ensure!(bytes.len() <= MAX_LINE_BYTES, "a thread has too many readings for a state file");
        Ok(bytes)
    }

    /// Errors never quote the line: it may be from a capture that was named by mistake.
    fn decode(bytes: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Head {
            state_version: Option<u64>,
        }
        if let Ok(Line { state_version: VERSION, body, .. }) = serde_json::from_slice(bytes) {
            return Ok(body);
        }
        Err(match serde_json::from_slice(bytes).map(|head: Head| head.state_version) {
            Ok(None) => anyhow!("This is no state. Make one from captures with `truetally scan`."),
            Ok(Some(version @ 2..)) => {
                anyhow!("The state has version {version}, which only a later truetally can read.")
            }
            _ => anyhow!("The line is damaged, cut short or not from `truetally scan`."),
        })
    }
}

fn hex(hasher: Sha256) -> String {
    hasher.finalize().iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Writes the facts of `state` to stdout. If it has a fatal error, nothing is written.
pub fn print(state: &mut State) -> Result<()> {
    // Records do not carry a conflict, so it must stop the work here. This also joins repeats.
    state.tally()?;
    let threads = state.records().flat_map(|(origin, record)| {
        let parts = record.split(FACTS_PER_LINE).into_iter();
        parts.map(move |record| Body::Thread { origin: origin.clone(), record })
    });
    let sources = state.sources().cloned().map(Body::Source);
    let mut lines = threads.chain(sources).map(Body::encode).collect::<Result<Vec<_>>>()?;
    // Threads come in the order in which the workers finished.
    lines.sort_unstable();
    let sha256 = hex(lines.iter().fold(Sha256::new(), Digest::chain_update));
    lines.push(Body::End { sha256 }.encode()?);
    output::to_stdout(|out| lines.iter().try_for_each(|line| out.write_all(line)))
}

/// Adds the facts of one state, or of several in a row. After an error, `state` must not be used.
pub fn read(text: impl Read, state: &mut State) -> Result<()> {
    let (mut text, mut buffer) = (BufReader::new(text), Vec::new());
    let (mut hasher, mut sealed) = (Sha256::new(), false);
    for number in 1_u64.. {
        buffer.clear();
        if text.by_ref().take(MAX_LINE_BYTES as u64 + 1).read_until(b'\n', &mut buffer)? == 0 {
            break;
        }
        ensure!(
            buffer.len() <= MAX_LINE_BYTES,
            "line {number}: The line is over {} MiB, so this is no state.",
            MAX_LINE_BYTES >> 20
        );
        let line = buffer.trim_ascii();
        if line.is_empty() {
            continue;
        }
        match Body::decode(line).with_context(|| format!("line {number}"))? {
            Body::Thread { origin, record } => state.restore(&origin, record),
            Body::Source(source) => state.add_source(source),
            Body::End { sha256 } => {
                ensure!(
                    sha256 == hex(std::mem::take(&mut hasher)),
                    "line {number}: The checksum does not match, so a line before it was lost or \
                     changed. Scan again."
                );
                sealed = true;
                continue;
            }
        }
        hasher.update(line);
        hasher.update(b"\n");
        sealed = false;
    }
    if !sealed {
        bail!("The state has no end line, so it is empty or cut short. Scan again.");
    }
    Ok(())
}
