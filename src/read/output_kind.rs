//! Recognises the files that truetally writes on request, so that an output replaces only an earlier
//! one of its kind.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::Path;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::names;
use super::own_files::OwnFile;
use crate::runtimes::SourceRole;

/// How much of a file is searched for the signs of its kind. A Markdown report lists its findings
/// before its table.
const HEAD_BYTES: u64 = 1 << 20;

/// What a flag such as `--html` writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OutputKind {
    Page,
    Summary,
    /// The stdout of an agent.
    Capture,
    Baseline,
    Markdown,
    Junit,
    Annotations,
}

/// The members that tell a summary from other JSON.
#[derive(Deserialize)]
struct SummaryShape {
    #[serde(rename = "schemaVersion")]
    _schema_version: IgnoredAny,
    #[serde(rename = "digest")]
    _digest: IgnoredAny,
    #[serde(rename = "usage")]
    _usage: IgnoredAny,
}

impl OutputKind {
    /// Checks that an output of this kind would destroy nothing else at `path`.
    ///
    /// # Errors
    ///
    /// If `path` is a regular file of another kind, or one that cannot be read.
    pub fn check_replaceable(self, path: &Path) -> io::Result<()> {
        let Some(old) = path.metadata().ok().filter(|old| old.is_file()) else { return Ok(()) };
        let is_replaceable = if old.len() == 0 {
            // An agent may be about to write to an empty file that has the name of a capture.
            matches!(self, Self::Capture | Self::Summary) || !names::has_capture_name(path)
        } else {
            self.is_kind_of(path)?
        };
        if is_replaceable {
            return Ok(());
        }
        let reason = format!(
            "the file exists and is not {}. Name another file, or delete this one first",
            self.description()
        );
        Err(io::Error::new(io::ErrorKind::AlreadyExists, reason))
    }

    fn is_kind_of(self, path: &Path) -> io::Result<bool> {
        let mut head = Vec::new();
        File::open(path)?.take(HEAD_BYTES).read_to_end(&mut head)?;
        let has = |sign: &str| memchr::memmem::find(&head, sign.as_bytes()).is_some();
        Ok(match self {
            Self::Page => head.starts_with(b"<!doctype html>") && has("<title>Token usage</title>"),
            Self::Markdown => head.starts_with(b"### ") && has("\n| Task | State | "),
            Self::Junit => head.starts_with(b"<?xml") && has(r#"<testsuite name="truetally gate""#),
            Self::Annotations => head.starts_with(b"::") && has(" title="),
            Self::Baseline => OwnFile::at(path) == Some(OwnFile::Baseline),
            Self::Summary => {
                serde_json::from_reader::<_, SummaryShape>(BufReader::new(File::open(path)?))
                    .is_ok()
            }
            // A runtime's own record, such as a rollout, is a capture too, but was never a stdout.
            Self::Capture => names::sniff_format(path)?.is_some_and(|format| {
                matches!(format.spec().role, SourceRole::Stream | SourceRole::Feed)
            }),
        })
    }

    fn description(self) -> &'static str {
        match self {
            Self::Page => "a page of truetally's",
            Self::Summary => "a summary",
            Self::Capture => "an agent's output",
            Self::Baseline => "a baseline",
            Self::Markdown => "a Markdown report of the gate",
            Self::Annotations => "a file of the gate's annotations",
            Self::Junit => "a JUnit report of the gate",
        }
    }
}
