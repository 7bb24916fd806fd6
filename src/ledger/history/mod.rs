//! The history: a ledger that keeps the facts of this user's logs after their agents delete them.
//!
//! A log that exists is always the source of its own facts. The history adds only what no log says
//! any more.
//!
//! - [`survey`] lists the logs and the history's rows, and takes in the logs that have changed.
//! - [`rows`] decides what a new reading replaces, and what outlives it.
//! - A [`sketch`] in the cache says what each capture is tied to, so an unchanged one is not read.
//! - [`families`] joins the captures that are tied, and adds up only the families that changed.
//! - An [`inquiry`] answers any number of queries from one survey.

mod families;
mod inquiry;
mod rows;
mod sketch;
mod survey;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{fmt, io};

#[cfg(any(feature = "cli", feature = "embed"))]
pub(crate) use self::inquiry::Inquiry;
use self::survey::Survey;
use super::error::{Error, Failure};
use super::file::Ledger;
use crate::read::{Input, Reader, Search};
use crate::{Options, Origin, State};

/// How long a reading waits for another process, which holds the lock for one batch of logs.
const LOCK_TIMEOUT: Duration = Duration::from_secs(3);
const HURRIED_LOCK_TIMEOUT: Duration = Duration::from_millis(100);

/// Something that the user should hear about the history. None of it stops an answer.
#[derive(Debug)]
#[non_exhaustive]
pub enum Notice {
    /// The history was created at this path.
    Started(PathBuf),
    /// The history could not be read, so the answer lacks the logs that are gone.
    NotRead(Error),
    /// The history could not be written, so it lacks what the logs have gained.
    NotWritten(Error),
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Started(path) => write!(
                f,
                "Token counts, and no content, are now kept in {} so that they outlive your \
                 agents' logs. To turn that off, set TRUETALLY_HISTORY=off.",
                path.display()
            ),
            Self::NotRead(error) => write!(f, "deleted logs are not counted: {error}"),
            Self::NotWritten(error) => write!(f, "the history was not updated: {error}"),
        }
    }
}

/// The facts of this user's logs, deleted ones too. Any number of processes may share one.
///
/// ```no_run
/// use truetally::Options;
/// use truetally::ledger::History;
/// use truetally::read::{Cache, Reader, Search};
///
/// let history = History::of_user().ok_or("no home")?.with_listener(|it| eprintln!("{it}"));
/// let reader = Reader::new(Options::default()).with_cache(Cache::of_user());
/// let summary = history.read(&reader, &Search::local())?.summary()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct History {
    path: PathBuf,
    listener: fn(&Notice),
    /// A fault was reported already. One line is enough, however many reads and writes it spoils.
    has_complained: Arc<AtomicBool>,
    is_hurried: bool,
}

impl History {
    /// The history in the file at `path`, which is created when there is something to keep.
    pub fn at(path: impl Into<PathBuf>) -> Self {
        Self {
            path: path.into(),
            listener: |_| {},
            has_complained: Arc::default(),
            is_hurried: false,
        }
    }

    /// The history in the platform's data folder, if the user has one.
    pub fn of_user() -> Option<Self> {
        Some(Self::at(dirs::data_local_dir()?.join("truetally").join("history.db")))
    }

    /// The path of the history's file, which is a [`Ledger`].
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Has `listener` hear of the history's creation, and of its first fault.
    #[must_use]
    pub fn with_listener(self, listener: fn(&Notice)) -> Self {
        Self { listener, ..self }
    }

    /// Makes readings suit a status line. They create no history, hardly wait for a lock, and take
    /// in only a few megabytes of logs each.
    #[must_use]
    pub fn hurried(self) -> Self {
        Self { is_hurried: true, ..self }
    }

    /// Adds facts that come from no log, such as telemetry. They count in every later reading, and
    /// what a log or an earlier call also has counts once.
    ///
    /// # Errors
    ///
    /// If the history cannot be written. It is then unchanged.
    pub fn add(&self, state: &State) -> Result<(), Error> {
        let mut ledger = self.open()?.map_or_else(|| self.create(), Ok)?;
        ledger.change(|database| rows::receive(database, state))
    }

    /// Reads `search` as [`Reader::read`] does. If that covers this user's own folders, their facts
    /// are kept, and those of the logs that have left them are added.
    ///
    /// # Errors
    ///
    /// As for [`Reader::read`]. A fault of the history is only a [`Notice`].
    pub fn read(&self, reader: &Reader, search: &Search) -> Result<State, crate::Error> {
        if !search.local {
            return reader.read(search);
        }
        self.read_with(reader, search, true)
    }

    /// Like [`read`](Self::read) for a local search. Unless the state `is_final`, old files are read
    /// too, and to find no capture is no gap.
    pub(crate) fn read_with(
        &self,
        reader: &Reader,
        search: &Search,
        is_final: bool,
    ) -> Result<State, crate::Error> {
        reader.install(|| {
            families::add_to_logs(Survey::of(self, reader, false)?, reader, search, is_final)
        })
    }

    /// Like [`read`](Self::read), but the state may lack all but the sessions with a thread whose id
    /// starts with `prefix`, or else all but the latest.
    pub(crate) fn read_session(
        &self,
        reader: &Reader,
        search: &Search,
        prefix: Option<&str>,
    ) -> Result<(State, Vec<Input>), crate::Error> {
        let whole = |state| Ok((state, search.inputs(false)?));
        if !is_plain(reader, search) {
            return whole(self.read(reader, search)?);
        }
        reader.install(|| match Survey::of(self, reader, false)? {
            survey if survey.can_stand_for_logs() => families::session(survey, prefix),
            survey => whole(families::add_to_logs(survey, reader, search, true)?),
        })
    }

    /// Whether the history's file is there.
    pub(crate) fn exists(&self) -> bool {
        self.path.symlink_metadata().is_ok()
    }

    fn open(&self) -> Result<Option<Ledger>, Error> {
        let timeout = if self.is_hurried { HURRIED_LOCK_TIMEOUT } else { LOCK_TIMEOUT };
        self.exists().then(|| Ledger::open_unchecked(&self.path, timeout)).transpose()
    }

    fn create(&self) -> Result<Ledger, Error> {
        let failed = |failure: Failure| failure.at(&self.path);
        let path = std::path::absolute(&self.path).map_err(|error| failed(error.into()))?;
        let folder = path.with_file_name("");
        create_private_folder(&folder).map_err(|error| failed(error.into()))?;
        match super::file::create_whole(&path, &folder) {
            Ok(()) => (self.listener)(&Notice::Started(path)),
            // Another process was first.
            Err(_) if self.exists() => {}
            Err(failure) => return Err(failed(failure)),
        }
        Ledger::open_unchecked(&self.path, LOCK_TIMEOUT)
    }

    fn complain(&self, notice: &Notice) {
        if !self.has_complained.swap(true, Ordering::Relaxed) {
            (self.listener)(notice);
        }
    }
}

pub(super) fn create_private_folder(path: &Path) -> io::Result<()> {
    let mut folder = std::fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut folder, 0o700);
    folder.recursive(true).create(path)
}

/// How the history reads every log, whatever the flags of the call.
fn options() -> Options {
    let mut options = Options { projects: true, ..Options::default() };
    options.remarks.rate_limits = true;
    options
}

/// Whether the history's own reading of the logs is all that the caller asks for.
fn is_plain(reader: &Reader, search: &Search) -> bool {
    let mut asked = Options { projects: true, ..reader.options.clone() };
    asked.remarks.rate_limits = true;
    let declared = Origin { keep_going: false, ..search.template.clone() };
    search.local
        && search.paths.is_empty()
        && search.after.is_empty()
        && declared == Origin::default()
        && asked == options()
}
