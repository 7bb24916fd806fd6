//! The live engine behind `follow` and `run`: it reads captures as they grow, into one state.
//!
//! Facts only ever join, so reading something twice is always safe. What cannot be taken back is
//! the claim that a capture ended, and so those facts wait until [`Engine::finish`].
//!
//! All reading and counting happens on the caller's thread. Other threads only send [`Event`]s.

mod bad_lines;
mod facts;
mod files;
mod journal;
mod mark;
mod own;
mod stream;
mod tail;
mod watch;

use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::{Duration, Instant};

use anyhow::Result;
use truetally::{Error, Filter, Options, Origin, State, Time};

use self::facts::Facts;
use self::files::Files;
use self::journal::Book;
pub use self::journal::unbound;
use self::stream::Stream;
pub use self::stream::relay;
use self::watch::Watch;
use crate::cli::ledger;
use truetally::read::require_capture;

/// A fast stream waits once this many of its chunks are unread, which bounds memory.
const QUEUED_EVENTS: usize = 256;

/// What other threads tell the engine.
pub enum Event {
    /// There is something to look at, for the engine or for its caller.
    Wake,
    /// The next bytes of the stream with this number.
    Bytes(usize, Vec<u8>),
    /// The end of that stream.
    End(usize, stream::End),
    /// The caller is to finish.
    Stop(Reason),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reason {
    Signal,
    OutputClosed,
}

/// How to notice changes, and where to record them.
#[derive(Debug, clap::Args)]
pub struct Watching {
    /// Look for changes twice a second instead of being notified, for network and container mounts
    #[arg(long)]
    poll: bool,
    /// Record in this ledger as the captures grow [default FILE: that of `ledger`]
    #[arg(long, value_name = "FILE")]
    ledger: Option<Option<PathBuf>>,
}

impl Watching {
    pub fn ledger(&self) -> Result<Option<PathBuf>> {
        self.ledger.clone().map(|path| path.map_or_else(ledger::default_path, Ok)).transpose()
    }
}

/// What to count.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Extent {
    /// Everything, from its start.
    Whole,
    /// What happens from now on.
    FromNow,
    /// What happens from now on in the threads that the streams show, and in their sub-agents.
    OwnRun,
}

pub struct Engine {
    facts: Facts,
    files: Files,
    watch: Watch,
    streams: Vec<Stream>,
    template: Origin,
    options: Options,
    /// What to cite if there is no capture at all.
    first_path: Option<String>,
    inbox: Receiver<Event>,
    sender: SyncSender<Event>,
    stopped: Option<Reason>,
    last_input: Instant,
}

impl Engine {
    /// Starts to follow the files and folders at `paths`, which need not exist yet.
    pub fn start(
        paths: &[PathBuf],
        extent: Extent,
        watching: &Watching,
        template: Origin,
        mut options: Options,
    ) -> Result<Self> {
        let book = watching.ledger()?.as_deref().map(Book::open).transpose()?;
        options.projects = book.is_some();
        let (sender, inbox) = mpsc::sync_channel(QUEUED_EVENTS);
        let mut filter = Filter::default();
        filter.live = true;
        if extent != Extent::Whole {
            filter.since = Time::from_millis(jiff::Timestamp::now().as_millisecond());
        }
        // The watch comes first, so that nothing falls between it and the first look.
        let watch = Watch::new(paths, watching.poll, sender.clone())?;
        let mut facts = Facts::new(filter, extent == Extent::OwnRun, book);
        let mut files = Files::new(paths, template.clone(), options.clone());
        match extent {
            Extent::Whole => _ = files.look_everywhere(&mut facts)?,
            Extent::FromNow | Extent::OwnRun => files.skip_history(&mut facts),
        }
        Ok(Self {
            facts,
            files,
            watch,
            streams: Vec::new(),
            template,
            options,
            first_path: paths.first().map(|path| path.display().to_string()),
            inbox,
            sender,
            stopped: None,
            last_input: Instant::now(),
        })
    }

    pub fn sender(&self) -> SyncSender<Event> {
        self.sender.clone()
    }

    /// Adds a stream called `name`, and returns the number that its events must carry.
    pub fn add_stream(&mut self, name: &str) -> usize {
        let mut origin = self.template.clone();
        origin.path = name.to_owned();
        self.streams.push(Stream::new(origin, &self.options, &mut self.facts));
        self.streams.len() - 1
    }

    /// From now until [`finish`](Self::finish), puts a commit off if the ledger is locked.
    pub fn never_wait_for_ledger(&mut self) {
        self.facts.book.iter_mut().for_each(|book| book.wait_for_locks(false));
    }

    /// Waits at most `patience` for something to happen, and takes in whatever has.
    ///
    /// An error is that of a capture which may not be set aside.
    pub fn step(&mut self, patience: Duration) -> Result<(), Error> {
        let due = [self.watch.due(), self.files.due()].into_iter().flatten();
        let patience =
            due.map(|due| due.saturating_duration_since(Instant::now())).fold(patience, Ord::min);
        let first = self.inbox.recv_timeout(patience).ok();
        let queued = self.inbox.try_iter().take(QUEUED_EVENTS);
        let events: Vec<_> = first.into_iter().chain(queued).collect();
        let sessions = self.facts.own_sessions().map(|sessions| sessions.len());
        let mut has_input = false;
        for event in events {
            match event {
                Event::Wake => {}
                Event::Stop(reason) => self.stopped = Some(reason),
                Event::Bytes(stream, bytes) => {
                    has_input = true;
                    self.streams[stream].feed(&bytes, &self.options, &mut self.facts)?;
                }
                Event::End(stream, end) => self.streams[stream].end(end, &mut self.facts)?,
            }
        }
        let mut changed = self.watch.changes();
        if sessions != self.facts.own_sessions().map(|sessions| sessions.len()) {
            changed.extend(self.files.stores().map(|(path, _)| path.to_owned()));
        }
        if self.files.look(changed, &mut self.facts)? || has_input {
            self.last_input = Instant::now();
        }
        Ok(())
    }

    /// Reads every file that has changed, without waiting to be told of it. Returns whether any had.
    pub fn catch_up(&mut self) -> Result<bool, Error> {
        let has_input = self.files.look_everywhere(&mut self.facts)?;
        if has_input {
            self.last_input = Instant::now();
        }
        Ok(has_input)
    }

    /// Everything so far. A turn that has not ended is running, and is no gap.
    pub fn state(&mut self) -> &mut State {
        &mut self.facts.state
    }

    /// The threads of running `codex exec` turns, which are in no state until they end.
    pub fn running(&self) -> impl Iterator<Item = &str> {
        self.streams.iter().filter_map(Stream::running).chain(self.files.running())
    }

    /// Why the caller is to finish, if it is.
    pub fn stopped(&self) -> Option<Reason> {
        self.stopped
    }

    /// Whether there were streams, and all of them have ended.
    pub fn streams_ended(&self) -> bool {
        !self.streams.is_empty() && self.streams.iter().all(Stream::has_ended)
    }

    /// How long it is since anything new was read.
    pub fn idle(&self) -> Duration {
        self.last_input.elapsed()
    }

    /// The first error of each of the run's captures, as far as they are new since the last call.
    pub fn faults(&mut self) -> Vec<Error> {
        self.facts.take_faults()
    }

    /// If the streams showed no thread, takes the one OpenCode session that was given a prompt
    /// which `matches` to be the run's own. Of several, none is taken.
    pub fn claim_by_prompt(&mut self, matches: impl Fn(&str) -> bool) -> Result<(), Error> {
        if self.facts.has_own_threads() {
            return Ok(());
        }
        self.catch_up()?;
        let since = self.facts.since().map_or(i64::MIN, Time::millis);
        let mut sessions = Vec::new();
        for (path, origin) in self.files.stores() {
            let found = truetally::read::store::prompted(path, origin, since, &matches);
            sessions.extend(found?);
        }
        if let [session] = sessions.as_slice() {
            self.facts.claim_session(session);
        }
        Ok(())
    }

    /// Reads what is left, ends every capture, and returns the state that `sum` would have.
    /// The flag is `false` if some write to the ledger failed.
    pub fn finish(mut self) -> Result<(State, bool), Error> {
        self.facts.book.iter_mut().for_each(|book| book.wait_for_locks(true));
        for stream in &mut self.streams {
            stream.finish(&mut self.facts)?;
        }
        self.files.finish(&mut self.facts)?;
        // Captures that were there and did not change show that nothing was spent.
        if self.facts.is_one_run() || self.facts.history.is_empty() {
            let path = self.first_path.unwrap_or_default();
            require_capture(&mut self.facts.state, &self.template, &path);
        }
        let is_recorded = !self.facts.book.as_ref().is_some_and(Book::has_failed);
        Ok((self.facts.finish(), is_recorded))
    }
}
