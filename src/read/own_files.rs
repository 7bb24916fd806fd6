//! Recognises truetally's own files, so that the error for one that was given to the wrong command
//! names the right command.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use super::open;
use crate::Error;

/// The bytes "tlly", which a ledger has as its SQLite application id.
pub const LEDGER_ID: i32 = 0x746c_6c79;

/// The position of the application id in SQLite's header.
const ID_BYTES: std::ops::Range<usize> = 68..72;
const HEAD_BYTES: u64 = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OwnFile {
    Ledger,
    State,
    Export,
    Baseline,
}

impl OwnFile {
    /// The kind of the file at `path`, if truetally wrote it. Only a regular file is read, since a
    /// pipe would lose its bytes.
    pub fn at(path: &Path) -> Option<Self> {
        let mut head = Vec::new();
        path.is_file()
            .then(|| File::open(path).ok())??
            .take(HEAD_BYTES)
            .read_to_end(&mut head)
            .ok()?;
        if head.get(ID_BYTES) == Some(&LEDGER_ID.to_be_bytes()) {
            return Some(Self::Ledger);
        }
        head.clear();
        open::file(path).ok()?.into_text().ok()?.take(HEAD_BYTES).read_to_end(&mut head).ok()?;
        Self::starting_with(&head)
    }

    /// The kind of a text file whose first bytes are `head`.
    pub fn starting_with(head: &[u8]) -> Option<Self> {
        let has = |word: &str| memchr::memmem::find(head, word.as_bytes()).is_some();
        let signs = [
            (r#""stateVersion""#, Self::State),
            (r#""truetally-baseline""#, Self::Baseline),
            (r#""eventId""#, Self::Export),
        ];
        signs.into_iter().find_map(|(sign, kind)| has(sign).then_some(kind))
    }

    /// Returns `error`, with advice in place of its detail if its path is a ledger, a state or a
    /// baseline. An export is a valid capture, so its error stays as it is.
    pub fn advise(error: Error) -> Error {
        match Self::at(error.path.as_ref()) {
            Some(Self::Export) | None => error,
            Some(own) => Error { has_remedy: true, line: None, ..error.because(own.advice()) },
        }
    }

    /// A message that says what the file is, and which command reads it.
    pub fn advice(self) -> &'static str {
        match self {
            Self::Ledger => {
                "This is a ledger. Read it with `truetally ledger show --ledger FILE`, or add it to \
                 another with `truetally ledger merge`."
            }
            Self::State => "This is a state. Add it up with `truetally merge`.",
            Self::Export => {
                "This is an export. Read it with `truetally sum`, `truetally scan` or \
                 `truetally ledger import`."
            }
            Self::Baseline => "This is a baseline. Give it to `truetally gate --baseline`.",
        }
    }
}
