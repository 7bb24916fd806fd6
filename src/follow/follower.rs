//! Reads captures as they grow, into one state.
//!
//! All reading and counting happens on the caller's thread. Other threads only send [`Message`]s.

use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread;
use std::time::{Duration, Instant};

use super::budget::Budget;
use super::error::Error;
use super::facts::Facts;
use super::files::Files;
use super::journal::without_task;
use super::observer::Observed;
use super::recorder::Recorder;
use super::settings::Settings;
use super::stream::{Message, Relay, Stream};
use super::totals::Totals;
use super::watch::Watch;
use crate::ledger::Ledger;
use crate::read::driver::feed::unreadable;
use crate::read::{self, Reader, open, policy};
use crate::{Filter, Origin, Runtime, State, Summary, Time};

/// A fast stream waits once this many of its chunks are unread, which bounds memory.
const QUEUED_MESSAGES: usize = 256;

/// What to count.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Scope {
    /// Everything at the paths, from its start.
    Whole,
    /// What happens in the user's own folders from now on.
    FromNow,
    /// Of that, the threads that the streams show, and their sub-agents.
    OwnRun,
}

/// Counts captures while they grow. Call [`step`](Self::step) in a loop, and then
/// [`finish`](Self::finish).
pub struct Follower {
    pub(super) facts: Facts,
    pub(super) files: Files,
    pub(super) watch: Watch,
    streams: Vec<Stream>,
    settings: Settings,
    scope: Scope,
    /// What to cite if there is no capture at all.
    first_path: String,
    inbox: Receiver<Message>,
    sender: SyncSender<Message>,
    last_input: Instant,
    observed: Option<Observed>,
}

/// Ends a [`Follower::step`] early, from another thread.
#[derive(Clone, Debug)]
pub struct Waker(SyncSender<Message>);

impl Waker {
    /// Makes the present step, or else the next, return at once.
    pub fn wake(&self) {
        // With a full queue, the follower is about to wake anyway.
        let _ = self.0.try_send(Message::Wake);
    }
}

/// What a follower ends with.
#[derive(Debug)]
#[non_exhaustive]
pub struct Finished {
    /// The state that a [`Reader`] would give for the same bytes.
    pub state: State,
    /// No write to the ledger failed.
    pub is_recorded: bool,
    /// The [notices](Follower::notices) that were not taken yet.
    pub notices: Vec<Error>,
    scope_is_time: bool,
}

impl Finished {
    /// The summary. For [`Follower::local`], a time in which nothing happened is a true zero.
    ///
    /// # Errors
    ///
    /// If the captures conflict or their sum overflows.
    pub fn summary(&mut self) -> Result<Summary, crate::Error> {
        let mut summary = self.state.summary()?;
        let tokens = &mut summary.usage.tokens;
        if self.scope_is_time && tokens.total_tokens.is_none() && summary.issues.is_empty() {
            *tokens = crate::Tokens::from_fields([Some(0); 6]);
            summary.requests = Some(0);
        }
        Ok(summary)
    }
}

impl Follower {
    /// Follows files, folders and pipes from their start. `-` is stdin.
    ///
    /// # Errors
    ///
    /// If the ledger cannot be written, or a capture that may not be set aside is missing or bad.
    pub fn start(paths: &[PathBuf], settings: &Settings) -> Result<Self, Error> {
        let (mut files, mut pipes) = (Vec::new(), Vec::new());
        for path in paths {
            let found = path.metadata();
            let is_pipe = found.as_ref().is_ok_and(|found| !found.is_file() && !found.is_dir());
            let list = match found {
                _ if is_pipe || read::is_stdin(path) => &mut pipes,
                Err(error) if !settings.template.keep_going => {
                    return Err(unreadable(&Origin::new(path.to_string_lossy()), &error).into());
                }
                _ => &mut files,
            };
            if !list.contains(path) {
                list.push(path.clone());
            }
        }
        let mut follower = Self::new(&files, Scope::Whole, settings.clone())?;
        for path in pipes {
            let relay = follower.add_stream(&path.to_string_lossy(), None);
            thread::spawn(move || {
                let text = open::file_or_stdin(&path).and_then(open::Opened::into_text);
                if text.as_ref().is_ok_and(|text| text.is_compressed) {
                    relay.guard_against_bombs();
                }
                relay.run(text);
            });
        }
        Ok(follower)
    }

    /// Follows this user's own [agent folders](read::local_paths) from now on, even if they do not
    /// exist yet. A ledger is first given what was written while nothing followed them.
    ///
    /// # Errors
    ///
    /// If the ledger cannot be written.
    pub fn local(settings: &Settings) -> Result<Self, Error> {
        let (paths, mut settings) = (read::local_paths(), settings.clone());
        let strict = settings.options.strict;
        settings.template.keep_going |= !strict;
        let mut follower = Self::new(&paths, Scope::FromNow, settings.clone())?;
        if let Some(ledger) = &settings.ledger {
            let template = without_task(&settings.template);
            let present = paths.iter().filter(|path| path.exists());
            let inputs = present.flat_map(|path| read::find(path, &template, strict)).collect();
            let reader = Reader::new(settings.options);
            let mut ledger = Ledger::open(ledger)?;
            let cache = settings.cache.map(|_| ledger.cache());
            let receipt = ledger.import(inputs, &reader.with_cache(cache))?;
            receipt.refused.iter().for_each(|error| follower.facts.note_fault(error));
        }
        Ok(follower)
    }

    pub(super) fn new(
        paths: &[PathBuf],
        scope: Scope,
        mut settings: Settings,
    ) -> Result<Self, Error> {
        let recorder = settings.ledger.as_deref().map(Recorder::open).transpose()?;
        settings.options.projects |= recorder.is_some();
        let (sender, inbox) = mpsc::sync_channel(QUEUED_MESSAGES);
        let now = || Time::from_millis(jiff::Timestamp::now().as_millisecond());
        let since = (scope != Scope::Whole).then(now).flatten();
        let filter = Filter { live: true, since, ..Filter::default() };
        // The watch comes first, so that nothing falls between it and the first look.
        let waker = Waker(sender.clone());
        let watch = Watch::new(paths, settings.poll, move || waker.wake());
        let mut facts = Facts::new(filter, scope == Scope::OwnRun, recorder);
        let mut files = Files::new(paths, &settings, scope != Scope::Whole);
        files.first_look(&mut facts)?;
        Ok(Self {
            facts,
            files,
            watch,
            streams: Vec::new(),
            observed: settings.observer.clone().map(Observed::new),
            settings,
            scope,
            first_path: paths.first().map(|path| path.display().to_string()).unwrap_or_default(),
            inbox,
            sender,
            last_input: Instant::now(),
        })
    }

    /// A handle with which another thread can end a [`step`](Self::step).
    pub fn waker(&self) -> Waker {
        Waker(self.sender.clone())
    }

    /// Adds a stream called `name`, and returns the relay with which another thread feeds it.
    /// `writer` is the runtime that writes the stream, if that is known.
    pub(super) fn add_stream(&mut self, name: &str, writer: Option<Runtime>) -> Relay {
        let origin = Origin { path: name.to_owned(), ..self.settings.template.clone() };
        let mut stream = Stream::new(origin, &self.settings.options, &mut self.facts);
        if let Some(runtime) = writer {
            stream.expect(runtime);
        }
        let relay = stream.relay(self.streams.len(), self.sender.clone());
        self.streams.push(stream);
        relay
    }

    /// Waits at most `patience` for something to happen, and takes in whatever has.
    ///
    /// # Errors
    ///
    /// If a capture that may not be set aside is bad.
    pub fn step(&mut self, patience: Duration) -> Result<(), crate::Error> {
        let retry = self.facts.recorder.as_ref().and_then(Recorder::retry_at);
        // The caller has checked its budget by now, so an observer cannot put that off.
        let unseen = self.observed.as_mut().and_then(|it| it.show(&mut self.facts.state));
        let due = [self.watch.due(), self.files.stores.due(), retry, unseen].into_iter().flatten();
        let patience =
            due.map(|due| due.saturating_duration_since(Instant::now())).fold(patience, Ord::min);
        let first = self.inbox.recv_timeout(patience).ok();
        let queued = self.inbox.try_iter().take(QUEUED_MESSAGES);
        let messages: Vec<_> = first.into_iter().chain(queued).collect();
        let mut has_input = false;
        for message in messages {
            match message {
                Message::Wake => {}
                Message::Notice(error) => self.facts.notices.push(*error),
                Message::Input => has_input = true,
                Message::Refused(stream, error) => {
                    self.streams[stream].fail(*error, &mut self.facts)?
                }
                Message::End(stream, end) => self.streams[stream].end(end, &mut self.facts)?,
            }
        }
        self.streams.iter_mut().for_each(|stream| stream.hand_over(&mut self.facts));
        has_input |= self.files.look(&self.watch.changes(), &mut self.facts)?;
        let (files, facts) = (&mut self.files, &mut self.facts);
        has_input |= self.watch.recheck.when_due(|| files.look_at_active(facts))?;
        has_input |= self.watch.sweep_when_due(|| files.look_everywhere(facts))?;
        has_input |= self.files.stores.look_again(&mut self.facts)?;
        if has_input {
            self.last_input = Instant::now();
        }
        Ok(())
    }

    /// Makes the commits that were put off. If a lock is in the way, the next step ends in time for
    /// another try.
    pub(super) fn commit(&mut self) {
        let Some(recorder) = &mut self.facts.recorder else { return };
        recorder.resume();
        self.streams.iter_mut().for_each(|stream| stream.commit(&mut self.facts));
        self.files.commit(&mut self.facts);
    }

    /// Reads every file that has changed, without waiting to be told of it. Returns whether any had.
    ///
    /// # Errors
    ///
    /// As for [`step`](Self::step).
    pub fn catch_up(&mut self) -> Result<bool, crate::Error> {
        let has_input = self.files.look_everywhere(&mut self.facts)?;
        if has_input {
            self.last_input = Instant::now();
        }
        Ok(has_input)
    }

    /// What has been counted so far. Its cost does not depend on how much that is.
    ///
    /// # Errors
    ///
    /// If the captures conflict or their sum overflows.
    pub fn totals(&mut self) -> Result<Totals, crate::Error> {
        let unreported = self.running().map(str::to_owned).collect();
        Totals::of(self.state(), unreported)
    }

    /// Whether `budget` is passed.
    ///
    /// # Errors
    ///
    /// As for [`totals`](Self::totals) and [`step`](Self::step).
    pub fn is_over(&mut self, budget: &Budget) -> Result<bool, crate::Error> {
        let tally = self.state().tally()?;
        if budget.is_passed(&tally.tokens()) && tally.may_include_earlier_usage() {
            // A resumed stream reports its whole thread, and may be ahead of the record that says so.
            self.catch_up()?;
        }
        Ok(budget.is_passed(&self.state().tally()?.tokens()))
    }

    /// Everything so far. A turn that has not ended is running, and is no gap.
    pub fn state(&mut self) -> &mut State {
        &mut self.facts.state
    }

    /// The threads of running turns that have no id, which are in no state until they end.
    pub fn running(&self) -> impl Iterator<Item = &str> {
        self.streams.iter().filter_map(Stream::running).chain(self.files.running())
    }

    /// Whether there were pipes, and all of them have ended.
    pub fn streams_ended(&self) -> bool {
        !self.streams.is_empty() && self.streams.iter().all(Stream::has_ended)
    }

    /// How long it is since anything new was read.
    pub fn idle(&self) -> Duration {
        self.last_input.elapsed()
    }

    /// The faults since the last call that did not stop the counting, at most one for each capture.
    pub fn notices(&mut self) -> Vec<Error> {
        let fault = self.settings.observer.as_ref().and_then(|it| it.take_fault());
        self.facts.take_notices().into_iter().chain(fault).collect()
    }

    /// Reads what is left, and ends every capture.
    ///
    /// # Errors
    ///
    /// As for [`step`](Self::step).
    pub fn finish(self) -> Result<Finished, crate::Error> {
        self.finish_and(|_| {})
    }

    /// Shows the last state to `visit` before any wait for the ledger.
    pub(super) fn finish_and(
        mut self,
        visit: impl FnOnce(&mut State),
    ) -> Result<Finished, crate::Error> {
        for stream in &mut self.streams {
            stream.finish(&mut self.facts)?;
        }
        self.files.finish(&mut self.facts)?;
        self.facts.admit_huge();
        // Captures that were there and did not change show that nothing was spent.
        if self.scope == Scope::OwnRun || self.facts.history.is_empty() {
            policy::require_capture(
                &mut self.facts.state,
                &self.settings.template,
                &self.first_path,
            );
        }
        visit(&mut self.facts.state);
        self.facts.wait_for_ledger(true);
        let mut notices = self.facts.take_notices();
        let is_recorded = !self.facts.recorder.as_ref().is_some_and(Recorder::has_failed);
        let scope_is_time = self.scope == Scope::FromNow;
        let mut state = self.facts.finish();
        if let Some(observer) = &self.settings.observer {
            observer.ended(&mut state);
            notices.extend(observer.take_fault());
        }
        Ok(Finished { state, is_recorded, notices, scope_is_time })
    }
}
