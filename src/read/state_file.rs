//! A [`State`] as a file, so that captures can be read where they lie and added up elsewhere.
//!
//! Each line is complete in itself and has a key, so a job such as Spark may regroup the lines. An
//! end line holds a checksum of the lines before it, so a state that has lost or changed a line is
//! refused and never counts too little. `README.md` in this folder describes the format.
//!
//! ```
//! use truetally::read::{Reader, Search, state_file};
//! use truetally::{Options, State};
//!
//! let search = Search::new(["corpus/codex/0.177.3/resume"]);
//! let lines = state_file::encode(&mut Reader::new(Options::default()).read(&search)?)?;
//!
//! let mut state = State::new();
//! state_file::decode(lines.concat().as_slice(), &mut state)?;
//! assert_eq!(state.summary()?.usage.tokens.total_tokens, Some(76_926));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

use std::collections::HashSet;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use walkdir::WalkDir;

use super::encoding;
use super::find::FollowedLinks;
use super::open::{self, Opened, is_stdin};
use super::own_files::OwnFile;
use crate::report::text::json_line;
use crate::{Origin, Record, Source, State};

/// Every version has the lines of version 1, and may hold facts that the releases before it do not
/// know.
const VERSION: u64 = 3;

/// The most facts in one line. A long thread takes several lines, so that none comes near
/// [`MAX_LINE_BYTES`].
const FACTS_PER_LINE: usize = 1000;

/// The most that a reader holds of one line. The writer keeps to it too.
const MAX_LINE_BYTES: usize = 32 << 20;

/// Why a state could not be written or read. It never quotes a line, which may be from a capture
/// that was named by mistake.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The state has a conflict or an overflow, so it is not written.
    #[error(transparent)]
    Capture(#[from] crate::Error),
    /// The file could not be read.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// A thread would not fit into a line.
    #[error("a thread has too many readings for a state file")]
    ThreadTooLarge,
    /// This line shows that the text is something else.
    #[error("line {0}: This is no state. Make one from captures with `truetally scan`.")]
    NoState(u64),
    /// This line is over the limit.
    #[error("line {0}: The line is over {mib} MiB, so this is no state.", mib = MAX_LINE_BYTES >> 20)]
    LineTooLong(u64),
    /// This line is not JSON.
    #[error("line {0}: The line is damaged, cut short or not from `truetally scan`.")]
    Damaged(u64),
    /// The end line with this number does not match the lines before it.
    #[error(
        "line {0}: The checksum does not match, so a line before it was lost or changed. Scan again."
    )]
    Changed(u64),
    /// The last lines are missing.
    #[error("The state has no end line, so it is empty or cut short. Scan again.")]
    Unsealed,
    /// This line is of this later version.
    #[error(
        "line {0}: The state has version {1}, and this release reads up to {VERSION}. Upgrade truetally."
    )]
    NewerVersion(u64, u64),
    /// This line is intact, and a later release wrote something into it that this one does not
    /// know.
    #[error(
        "line {0}: The state holds a runtime, format or fact that this release does not know. Upgrade truetally."
    )]
    UnknownContent(u64),
    /// The file is a runtime's store.
    #[error("This is a database. Make a state of it with `truetally scan`.")]
    Store,
    /// The file is another kind that truetally writes, such as a ledger. The text says which
    /// command reads it.
    #[error("{0}")]
    OtherFile(&'static str),
    /// A folder has no file in it.
    #[error("The folder holds no state.")]
    EmptyFolder,
}

/// An [`Error`], with the file in which it was found.
#[derive(Debug, thiserror::Error)]
#[error("unreadable-input: {}: {error}", path.display())]
#[non_exhaustive]
pub struct FileError {
    /// The file or folder.
    pub path: PathBuf,
    /// What is wrong with the file or folder.
    pub error: Error,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Line {
    state_version: u64,
    /// The key by which another program may regroup the lines. truetally does not read it, and an
    /// end line has none.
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
    fn encode(self) -> Result<Vec<u8>, Error> {
        let key = match &self {
            Self::Thread { record, .. } => {
                Some(format!("{}/{}", record.runtime().name(), record.thread()))
            }
            Self::Source(source) => Some(format!("source/{}", source.origin.path)),
            Self::End { .. } => None,
        };
        let mut bytes = Vec::new();
        json_line(&mut bytes, &Line { state_version: VERSION, key, body: self })?;
        if bytes.len() <= MAX_LINE_BYTES { Ok(bytes) } else { Err(Error::ThreadTooLarge) }
    }

    /// Decodes line `number`. Returns `None` for a line of a known version whose content this
    /// release does not understand.
    fn decode(bytes: &[u8], number: u64) -> Result<Option<Self>, Error> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Head {
            state_version: Option<u64>,
        }
        if let Ok(Line { state_version: 1..=VERSION, body, .. }) = serde_json::from_slice(bytes) {
            return Ok(Some(body));
        }
        match serde_json::from_slice(bytes).map(|head: Head| head.state_version) {
            Ok(None) => Err(Error::NoState(number)),
            Ok(Some(1..=VERSION)) => Ok(None),
            Ok(Some(version)) if version > VERSION => Err(Error::NewerVersion(number, version)),
            _ => Err(Error::Damaged(number)),
        }
    }
}

fn hex_digest(hasher: Sha256) -> String {
    hex::encode(hasher.finalize())
}

/// The lines of the file for `state`, each with its newline.
///
/// # Errors
///
/// If the state has no total, because of a conflict or an overflow.
pub fn encode(state: &mut State) -> Result<Vec<Vec<u8>>, Error> {
    // Records cannot express a conflict, so one must be reported here. Adding up also merges
    // repeated facts.
    state.tally()?;
    let threads = state.records().flat_map(|(origin, record)| {
        let parts = record.split(FACTS_PER_LINE).into_iter();
        parts.map(move |record| Body::Thread { origin: origin.clone(), record })
    });
    let sources = state.sources().cloned().map(Body::Source);
    let mut lines = threads.chain(sources).map(Body::encode).collect::<Result<Vec<_>, _>>()?;
    // Threads come in the order in which the workers finished, and sorting makes the file
    // reproducible.
    lines.sort_unstable();
    let sha256 = hex_digest(lines.iter().fold(Sha256::new(), Digest::chain_update));
    lines.push(Body::End { sha256 }.encode()?);
    Ok(lines)
}

/// Adds the facts of one state file, or of several in a row, to `state`.
///
/// # Errors
///
/// If any line is lost, changed or from a later release. `state` must then not be used.
pub fn decode(text: impl Read, state: &mut State) -> Result<(), Error> {
    let mut text = BufReader::new(text);
    let mut buffer = Vec::new();
    let mut hasher = Sha256::new();
    let mut is_sealed = false;
    // A line with unknown content is either from a later release or damaged, and only the checksum
    // at the end tells which.
    let mut first_unknown = None;
    for number in 1_u64.. {
        buffer.clear();
        if text.by_ref().take(MAX_LINE_BYTES as u64 + 1).read_until(b'\n', &mut buffer)? == 0 {
            break;
        }
        if buffer.len() > MAX_LINE_BYTES {
            return Err(Error::LineTooLong(number));
        }
        let line = buffer.trim_ascii();
        if line.is_empty() {
            continue;
        }
        match Body::decode(line, number)? {
            Some(Body::Thread { origin, record }) => state.restore(&origin, record),
            Some(Body::Source(source)) => state.add_source(source),
            Some(Body::End { sha256 }) => {
                if sha256 != hex_digest(std::mem::take(&mut hasher)) {
                    return Err(Error::Changed(number));
                }
                first_unknown.map_or(Ok(()), |line| Err(Error::UnknownContent(line)))?;
                is_sealed = true;
                continue;
            }
            None => _ = first_unknown.get_or_insert(number),
        }
        hasher.update(line);
        hasher.update(b"\n");
        is_sealed = false;
    }
    if is_sealed { Ok(()) } else { Err(Error::Unsealed) }
}

/// Adds the states at `paths` to `state`: files, compressed or not, folders, or `-` for stdin.
///
/// # Errors
///
/// As for [`decode`]. Every file in a folder but a hidden one must be a state, since one left out would make the
/// total smaller.
pub fn read_paths(paths: &[PathBuf], state: &mut State) -> Result<(), FileError> {
    let at = |path: &Path, error| FileError { path: path.to_owned(), error };
    // Stdin can be read only once.
    let mut seen = HashSet::new();
    for path in paths.iter().filter(|path| seen.insert(*path)) {
        for file in files(path).map_err(|error| at(path, error))? {
            read_file(&file, state).map_err(|error| at(&file, error))?;
        }
    }
    Ok(())
}

fn read_file(path: &Path, state: &mut State) -> Result<(), Error> {
    if let Some(own) = OwnFile::at(path).filter(|own| *own != OwnFile::State) {
        return Err(Error::OtherFile(own.advice()));
    }
    match open::file_or_stdin(path)? {
        Opened::Store(_) => Err(Error::Store),
        opened => decode(encoding::text(opened.into_text()?), state),
    }
}

/// Whether the file is one that file managers leave in folders, such as `.DS_Store`.
fn is_litter(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
    let is_hidden = name.starts_with('.') || name == "thumbs.db" || name == "desktop.ini";
    is_hidden && OwnFile::at(path).is_none()
}

fn files(path: &Path) -> Result<Vec<PathBuf>, Error> {
    if is_stdin(path) || !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let mut files = Vec::new();
    let mut links = FollowedLinks::default();
    let entries = WalkDir::new(path).follow_links(true).sort_by_file_name().into_iter();
    for entry in entries.filter_entry(|entry| links.is_first_visit(entry)) {
        let entry = entry.map_err(io::Error::from)?;
        if entry.file_type().is_file() && !is_litter(entry.path()) {
            files.push(entry.into_path());
        }
    }
    if files.is_empty() { Err(Error::EmptyFolder) } else { Ok(files) }
}
