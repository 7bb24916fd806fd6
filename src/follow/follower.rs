//! Reads captures as they grow, into one state.
//!
//! Files are read, and all facts are counted, on the caller's thread. Other threads feed the pipes
//! and receive the system's notifications, and wake the caller with a [`Message`].

use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread;
use std::time::{Duration, Instant};

use super::budget::Budget;
use super::error::Error;
use super::facts::LiveFacts;
use super::files::Files;
use super::journal::without_task;
use super::observer::ThrottledObserver;
use super::recorder::Recorder;
use super::settings::Settings;
use super::stream::{Message, Relay, Stream};
use super::totals::Totals;
use super::watch::Watch;
use crate::ledger::Ledger;
use crate::read::driver::feed::unreadable;
use crate::read::{self, Reader, open, policy};
use crate::{Filter, Origin, Runtime, State, Summary, Time};

/// The thread of a fast pipe waits once it is this many chunks ahead of the counting.
const QUEUED_MESSAGES: usize = 256;

/// Which usage a follower counts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Scope {
    /// Everything at the paths counts, from its first byte.
    Whole,
    /// Only what happens in the user's own folders from now on counts.
    FromNow,
    /// Only the new usage of one run's threads counts, with that of their
    /// sub-agents.
    OwnRun,
}

/// Counts captures while they grow. Call [`step`](Self::step) in a loop, and then
/// [`finish`](Self::finish).
pub struct Follower {
    pub(super) facts: LiveFacts,
    pub(super) files: Files,
    pub(super) watch: Watch,
    streams: Vec<Stream>,
    #[cfg(feature = "receive")]
    receivers: Vec<super::http::Server>,
    settings: Settings,
    scope: Scope,
    /// The path that the gap `empty-capture` cites if there is no capture at all.
    first_path: String,
    inbox: Receiver<Message>,
    sender: SyncSender<Message>,
    last_input: Instant,
    observed: Option<ThrottledObserver>,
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

/// The result of a follower that has finished.
#[derive(Debug)]
#[non_exhaustive]
pub struct Finished {
    /// The state that a [`Reader`] would give for the same bytes.
    pub state: State,
    /// No write to the ledger failed.
    pub is_recorded: bool,
    /// The [notices](Follower::notices) that were not taken yet.
    pub notices: Vec<Error>,
    /// The follower counted from its own start on, so finding no usage means zero and not unknown.
    scope_is_time: bool,
}

impl Finished {
    /// Returns the summary. For [`Follower::local`], a period in which nothing happened is a true
    /// zero.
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
        let mut files = Vec::new();
        let mut pipes = Vec::new();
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
    /// exist yet. If there is a ledger, it first imports what the agents wrote while no follower
    /// ran.
    ///
    /// # Errors
    ///
    /// If the ledger cannot be written.
    pub fn local(settings: &Settings) -> Result<Self, Error> {
        let paths = read::local_paths();
        let mut settings = settings.clone();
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
        let since = settings.since.or((scope != Scope::Whole).then(now).flatten());
        let filter = Filter { live: true, since, ..Filter::default() };
        // Watching starts before the first reading, so that no write falls between the two.
        let waker = Waker(sender.clone());
        let watch = Watch::new(paths, settings.poll, move || waker.wake());
        let mut facts = LiveFacts::new(filter, scope == Scope::OwnRun, recorder);
        let mut files = Files::new(paths, &settings, scope != Scope::Whole);
        files.read_initial(&mut facts)?;
        Ok(Self {
            facts,
            files,
            watch,
            streams: Vec::new(),
            #[cfg(feature = "receive")]
            receivers: Vec::new(),
            observed: settings.observer.clone().map(ThrottledObserver::new),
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
        if self.scope == Scope::OwnRun {
            stream.share_among_writers(writer);
        }
        let relay = stream.relay(self.streams.len(), self.sender.clone());
        self.streams.push(stream);
        relay
    }

    /// Also counts the telemetry that agents post to `address` as OTLP over HTTP. Returns the
    /// address on which it listens. A sender is answered only within a [`step`](Self::step), once its
    /// batch is counted, and is in the history and the ledger if there are such.
    ///
    /// # Errors
    ///
    /// If the address is taken or not allowed.
    #[cfg(feature = "receive")]
    pub fn receive(&mut self, address: super::Address) -> Result<std::net::SocketAddr, Error> {
        let origin =
            Origin { path: "telemetry".into(), keep_going: true, ..self.settings.template.clone() };
        let options = crate::Options {
            format: Some(crate::Format::RECEIVED),
            pointer: None,
            strict: false,
            pass_over_bad_lines: true,
            ..self.settings.options.clone()
        };
        let mut stream = Stream::new(origin, &options, &mut self.facts);
        stream.is_received = true;
        let relay = stream.relay(self.streams.len(), self.sender.clone());
        let server = super::receiver::start(address, relay);
        let server = server.map_err(|reason| Error::NotReceiving(address.0, reason))?;
        let address = server.address;
        self.streams.push(stream);
        self.receivers.push(server);
        Ok(address)
    }

    /// Waits at most `timeout` for new input, and counts whatever has come.
    ///
    /// # Errors
    ///
    /// If a capture that may not be set aside is bad.
    pub fn step(&mut self, timeout: Duration) -> Result<(), crate::Error> {
        let retry = self.facts.recorder.as_ref().and_then(Recorder::retry_at);
        // The observer runs at the start of a step, after the caller has checked its budget, so a
        // slow observer cannot delay that check.
        let unseen = self.observed.as_mut().and_then(|it| it.show(&mut self.facts.state));
        let due = [self.watch.due(), self.files.stores.due(), retry, unseen].into_iter().flatten();
        let timeout =
            due.map(|due| due.saturating_duration_since(Instant::now())).fold(timeout, Ord::min);
        let first = self.inbox.recv_timeout(timeout).ok();
        let queued = self.inbox.try_iter().take(QUEUED_MESSAGES);
        let messages: Vec<_> = first.into_iter().chain(queued).collect();
        let mut has_input = false;
        for message in messages {
            match message {
                Message::Wake => {}
                Message::Notice(error) => self.facts.notices.push(*error),
                Message::Input => has_input = true,
                #[cfg(feature = "receive")]
                Message::Delivered(stream, answer) => {
                    has_input = true;
                    let history = self.settings.history.as_ref();
                    // A sender that has given up needs no answer.
                    let _ = answer.send(self.streams[stream].keep(history, &mut self.facts));
                }
                Message::Refused(stream, error) => {
                    self.streams[stream].fail(*error, &mut self.facts)?
                }
                Message::End(stream, end) => self.streams[stream].end(end, &mut self.facts)?,
            }
        }
        for pipe in self.streams.iter_mut().filter(|stream| !stream.is_received) {
            pipe.hand_over(&mut self.facts);
        }
        has_input |= self.files.read_changed(&self.watch.changes(), &mut self.facts)?;
        let files = &mut self.files;
        let facts = &mut self.facts;
        has_input |= self.watch.recheck.when_due(|| files.read_active(facts))?;
        has_input |= self.watch.sweep_when_due(|| files.read_everything(facts))?;
        has_input |= self.files.stores.reread_due(&mut self.facts)?;
        if has_input {
            self.last_input = Instant::now();
        }
        Ok(())
    }

    /// Makes the commits that were postponed. If the ledger is locked, the next step ends in time
    /// for another try.
    pub(super) fn commit(&mut self) {
        let Some(recorder) = &mut self.facts.recorder else { return };
        recorder.resume();
        self.streams.iter_mut().for_each(|stream| stream.commit(&mut self.facts));
        self.files.commit(&mut self.facts);
    }

    /// Reads every file that has changed, without waiting for a notification. Returns whether any
    /// had changed.
    ///
    /// # Errors
    ///
    /// As for [`step`](Self::step).
    pub fn catch_up(&mut self) -> Result<bool, crate::Error> {
        let has_input = self.files.read_everything(&mut self.facts)?;
        if has_input {
            self.last_input = Instant::now();
        }
        Ok(has_input)
    }

    /// The totals so far. The cost of this call does not grow with what was counted.
    ///
    /// # Errors
    ///
    /// If the captures conflict or their sum overflows.
    pub fn totals(&mut self) -> Result<Totals, crate::Error> {
        let unreported = self.running().map(str::to_owned).collect();
        Totals::of(self.state(), unreported)
    }

    /// Whether more has been spent than `budget` allows.
    ///
    /// # Errors
    ///
    /// As for [`totals`](Self::totals) and [`step`](Self::step).
    pub fn is_over(&mut self, budget: &Budget) -> Result<bool, crate::Error> {
        let tally = self.state().tally()?;
        if budget.is_passed(&tally.tokens()) && tally.may_include_earlier_usage() {
            // A resumed `codex exec` reports the total of its whole thread. The rollout shows how
            // much of that is old, so it is read before the budget is declared passed.
            self.catch_up()?;
        }
        Ok(budget.is_passed(&self.state().tally()?.tokens()))
    }

    /// The state so far. A turn that has not ended is running, and is no gap.
    pub fn state(&mut self) -> &mut State {
        &mut self.facts.state
    }

    /// The threads of running turns that have no id, as in `codex exec`. Such a turn is in no state
    /// until it ends.
    pub fn running(&self) -> impl Iterator<Item = &str> {
        self.streams.iter().filter_map(Stream::running).chain(self.files.running())
    }

    /// Whether there were pipes, and all of them have ended.
    pub fn streams_ended(&self) -> bool {
        let mut pipes = self.streams.iter().filter(|stream| !stream.is_received).peekable();
        pipes.peek().is_some() && pipes.all(Stream::has_ended)
    }

    /// How long it is since anything new was read.
    pub fn idle(&self) -> Duration {
        self.last_input.elapsed()
    }

    /// Returns the faults since the last call that did not stop the counting. Each capture has at
    /// most one.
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

    /// Like [`finish`](Self::finish), and shows the final state to `visit` before any wait for the
    /// ledger's lock.
    pub(super) fn finish_and(
        mut self,
        visit: impl FnOnce(&mut State),
    ) -> Result<Finished, crate::Error> {
        for stream in &mut self.streams {
            stream.finish(&mut self.facts)?;
        }
        self.files.finish(&mut self.facts)?;
        self.facts.admit_huge();
        // If the user's folders had captures and none changed, nothing was spent. That is no
        // `empty-capture`.
        let has_receiver = self.streams.iter().any(|stream| stream.is_received);
        if self.scope == Scope::OwnRun || self.facts.preexisting.is_empty() && !has_receiver {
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
