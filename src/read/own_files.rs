//! Tells truetally's own files apart, so that one given to the wrong command names the right one.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use super::open;
use crate::Error;

/// "tlly", which tells a ledger from any other database.
pub const LEDGER_ID: i32 = 0x746c_6c79;

/// Where SQLite's header has the application's id.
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
    /// Only a regular file is looked at, since anything else can be read only once.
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

    pub fn starting_with(head: &[u8]) -> Option<Self> {
        let has = |word: &str| memchr::memmem::find(head, word.as_bytes()).is_some();
        let signs = [
            (r#""stateVersion""#, Self::State),
            (r#""truetally-baseline""#, Self::Baseline),
            (r#""eventId""#, Self::Export),
        ];
        signs.into_iter().find_map(|(sign, kind)| has(sign).then_some(kind))
    }

    /// `error`, with the right command if its capture is a file of ours that is no capture.
    pub fn advise(error: Error) -> Error {
        match Self::at(error.path.as_ref()) {
            Some(Self::Export) | None => error,
            Some(own) => Error { has_remedy: true, line: None, ..error.because(own.advice()) },
        }
    }

    /// What it is, and what reads it.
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
