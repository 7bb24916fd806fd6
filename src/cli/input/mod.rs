//! From paths to one state: finding captures, opening them and reading them on all cores.

pub mod find;
mod old;
pub mod open;
pub mod progress;
mod segments;
pub mod store;

use std::cell::RefCell;
use std::io::{self, Read};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Mutex, PoisonError};

use anyhow::Result;
use rayon::prelude::*;
use truetally::{Buffers, Capture, Code, Error, Filter, Format, Options, Origin, Source, State};

use self::open::Opened;
use self::progress::Progress;
use super::args::{Captures, Reading};

thread_local! {
    static BUFFERS: RefCell<Buffers> = RefCell::default();
}

/// One capture to read.
#[derive(Clone, Debug)]
pub struct Input {
    pub location: Location,
    pub origin: Origin,
    /// It was found in a folder, so it may well be no capture.
    pub walked: bool,
}

#[derive(Clone, Debug)]
pub enum Location {
    Stdin,
    File(PathBuf),
    /// A folder that could not be listed, with the reason.
    Unlisted(String),
    /// Something with a capture's name that is not to be opened, such as a pipe or a loop of links.
    Skipped,
}

/// Reads inputs into states.
pub struct Reader {
    pub options: Options,
    pub filter: Filter,
    pub pool: rayon::ThreadPool,
}

impl Captures {
    /// Finds and reads the captures. `adjust` may ask for more than the flags do.
    pub fn read(&self, adjust: impl FnOnce(&mut Reader)) -> Result<State> {
        let mut reader = Reader::new(&self.reading)?;
        adjust(&mut reader);
        let template = self.reading.origin(self.bindings.resolve()?);
        let found = find::inputs(&self.inputs, &template, self.reading.strict)?;
        let (recent, old) = old::split(found.inputs, reader.filter.since);
        let mut state = reader.read_all(recent)?;
        if old.is_empty() {
            require_capture(&mut state, &template, &found.first_path);
        } else {
            old::read_needed(old, &reader, &mut state)?;
        }
        Ok(state)
    }
}

impl Reader {
    pub fn new(reading: &Reading) -> Result<Self> {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(reading.jobs.map_or(0, Into::into));
        Ok(Self { options: reading.options(), filter: Filter::default(), pool: pool.build()? })
    }

    /// The merged state of `inputs`, or the fatal error of the first one that has one.
    pub fn read_all(&self, inputs: Vec<Input>) -> Result<State, Error> {
        let mut state = State::new();
        state.set_filter(self.filter.clone());
        let (state, progress) = (Mutex::new(state), Progress::new(inputs.len()));
        let first_failure = AtomicU32::new(u32::MAX);
        let read = |input: Input| {
            let order = input.origin.order;
            if order > first_failure.load(Ordering::Relaxed) {
                return None;
            }
            let result = self.read(input, &|bytes| progress.add_bytes(bytes));
            progress.add_file();
            let merge = |part| state.lock().unwrap_or_else(PoisonError::into_inner).merge(part);
            let error = result.map(merge).err()?;
            first_failure.fetch_min(order, Ordering::Relaxed);
            Some((order, error))
        };
        let failure = self.pool.install(|| inputs.into_iter().par_bridge().filter_map(read).min());
        let state = state.into_inner().unwrap_or_else(PoisonError::into_inner);
        failure.map_or(Ok(state), |(_, error)| Err(error))
    }

    /// The state of one input. Unless its origin says that errors are fatal, an error is a gap.
    pub fn read(&self, input: Input, on_bytes: &(dyn Fn(usize) + Sync)) -> Result<State, Error> {
        let origin = &input.origin;
        let result = match &input.location {
            Location::Stdin => self.read_opened(open::stdin(), origin, on_bytes),
            Location::File(path) => self.read_opened(open::file(path), origin, on_bytes),
            Location::Unlisted(reason) => Err(unreadable(origin, reason)),
            Location::Skipped => Err(Error::new(Code::UnrecognisedFormat, &origin.path, None)),
        };
        triage(result, origin, input.walked)
    }

    pub fn read_opened(
        &self,
        opened: io::Result<Opened>,
        origin: &Origin,
        on_bytes: &(dyn Fn(usize) + Sync),
    ) -> Result<State, Error> {
        let start = |options| {
            Capture::reusing(BUFFERS.take(), origin.clone(), options)
                .with_filter(self.filter.clone())
        };
        let (capture, outcome) = match opened.map_err(|error| unreadable(origin, &error))? {
            Opened::Store(path) => {
                let mut options = self.options.clone();
                (options.format, options.pointer) = (Some(Format::OpenCodeStore), None);
                return store::read(&path, origin, options.strict, || start(&options))?.finish();
            }
            Opened::Large(file, len) if self.pool.current_num_threads() > 1 => {
                let mut capture = start(&self.options);
                let outcome = segments::read(&file, len, &mut capture, on_bytes);
                (capture, outcome)
            }
            Opened::Large(file, _) => pump_new(start(&self.options), open::text(file), on_bytes),
            Opened::Text(text) => pump_new(start(&self.options), text, on_bytes),
            Opened::Compressed(text) => {
                match pump_new(start(&open::guarded(&self.options)), text, on_bytes) {
                    (mut capture, Err(Stop::Io(_))) if !self.options.strict => {
                        capture.mark_incomplete();
                        (capture, Ok(()))
                    }
                    read => read,
                }
            }
        };
        match outcome {
            Ok(()) => BUFFERS.with_borrow_mut(|buffers| capture.finish_into(buffers)),
            Err(Stop::Capture(error)) => Err(error),
            Err(Stop::Io(error)) => Err(unreadable(origin, &error)),
        }
    }
}

/// Skips a file in a folder that is no capture, or sets a bad one aside, where that is allowed.
pub fn triage(result: Result<State, Error>, origin: &Origin, walked: bool) -> Result<State, Error> {
    let is_no_capture = match &result {
        Ok(state) => state.sources().all(|source| source.events == 0 && source.noise > 0),
        Err(error) => error.is_no_capture(),
    };
    match result {
        _ if walked && is_no_capture && !find::has_rollout_name(&origin.path) => {
            let mut skipped = Source::skipped(origin.clone());
            skipped.noise = result.iter().flat_map(State::sources).map(|source| source.noise).sum();
            let mut state = State::new();
            state.add_source(skipped);
            Ok(state)
        }
        Err(error) if origin.keep_going => Ok(State::set_aside(origin.clone(), &error)),
        result => result,
    }
}

/// Gives `state` the gap `empty-capture` at `path` if it has no capture at all.
pub fn require_capture(state: &mut State, template: &Origin, path: &str) {
    if state.sources().all(|source| source.skipped || source.origin.earlier) {
        let mut origin = template.clone();
        origin.path = path.to_owned();
        state.merge(State::set_aside(origin, &Error::new(Code::EmptyCapture, path, None)));
    }
}

/// Why reading stopped early.
#[derive(Debug, thiserror::Error)]
pub enum Stop {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Capture(#[from] Error),
}

/// Reads `text` to its end, straight into the capture's own buffer.
pub fn pump(
    capture: &mut Capture,
    mut text: impl Read,
    on_bytes: &dyn Fn(usize),
) -> Result<(), Stop> {
    loop {
        match text.read(capture.spare()) {
            Ok(0) => return Ok(()),
            Ok(count) => {
                capture.commit(count)?;
                on_bytes(count);
            }
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error.into()),
        }
    }
}

fn pump_new(
    mut capture: Capture,
    text: impl Read,
    on_bytes: &dyn Fn(usize),
) -> (Capture, Result<(), Stop>) {
    let outcome = pump(&mut capture, text, on_bytes);
    (capture, outcome)
}

pub fn unreadable(origin: &Origin, reason: &dyn std::fmt::Display) -> Error {
    Error::new(Code::UnreadableInput, &origin.path, None).because(format!("{reason}."))
}
