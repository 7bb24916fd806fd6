//! The envelope contract of `truetally steps`: OpenCode events as a string inside one JSON object.

use std::sync::Arc;

use bytes::BytesMut;
use serde::Serialize;

use crate::json::{Frame, MAX_EVENT_BYTES, PADDING, Parser, Splitter, Value, is_blank};
use crate::model::{Fact, Fingerprint, Id, MAX_TOKENS, Request, Usage};
use crate::reconcile::State;
use crate::runtimes::{Place, Runtime, Scope, ThreadKey};

/// The most bytes of an envelope. This bounds its events too, since unescaping only shortens them.
pub const MAX_ENVELOPE_BYTES: usize = MAX_EVENT_BYTES;

/// The result of an envelope.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Steps {
    /// The sum of the totals of the distinct steps.
    pub tokens: u64,
    /// How many distinct steps there were.
    pub steps: u64,
}

/// Why an envelope was refused. Each variant displays as the code that the command prints.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum StepsError {
    /// The envelope is over the bound.
    #[error("USAGE_SIZE")]
    Size,
    /// The envelope or one of its lines is not JSON.
    #[error("USAGE_JSON")]
    Json,
    /// The envelope is not an object whose only key is `events_json`, a string.
    #[error("USAGE_INPUT")]
    Input,
    /// A line is not an object with a string `type`.
    #[error("USAGE_EVENT")]
    Event,
    /// A step has no valid id, or an invalid session or message id.
    #[error("USAGE_IDENTITY")]
    Identity,
    /// A step's total is not a safe integer of at least 0.
    #[error("USAGE_TOTAL")]
    Total,
    /// An id is repeated with another total or scope.
    #[error("USAGE_CONFLICT")]
    Conflict,
    /// The sum is not a safe integer.
    #[error("USAGE_OVERFLOW")]
    Overflow,
    /// There is no step.
    #[error("USAGE_NO_MEASUREMENTS")]
    NoMeasurements,
    /// Something else went wrong, such as a read error.
    #[error("USAGE_FAILURE")]
    Failure,
}

/// The one buffer that holds an envelope. Its events are unescaped, split and parsed in place.
#[derive(Debug)]
pub struct Envelope {
    buffer: BytesMut,
    len: usize,
}

impl Default for Envelope {
    fn default() -> Self {
        // One byte more than the bound is enough to see that it was passed.
        Self { buffer: BytesMut::zeroed(MAX_ENVELOPE_BYTES + 1 + PADDING), len: 0 }
    }
}

impl Envelope {
    /// The free part of the buffer, for a reader to fill before it calls [`commit`](Self::commit).
    pub fn spare(&mut self) -> &mut [u8] {
        &mut self.buffer[self.len..MAX_ENVELOPE_BYTES + 1]
    }

    /// Takes in the first `count` bytes of [`spare`](Self::spare).
    ///
    /// # Errors
    ///
    /// [`StepsError::Size`], as soon as the bound is passed.
    pub fn commit(&mut self, count: usize) -> Result<(), StepsError> {
        self.len = self.len.saturating_add(count).min(MAX_ENVELOPE_BYTES + 1);
        if self.len > MAX_ENVELOPE_BYTES { Err(StepsError::Size) } else { Ok(()) }
    }

    /// Takes in the next bytes, by copying them.
    ///
    /// # Errors
    ///
    /// As for [`commit`](Self::commit).
    pub fn feed(&mut self, bytes: &[u8]) -> Result<(), StepsError> {
        let count = bytes.len().min(self.spare().len());
        self.spare()[..count].copy_from_slice(&bytes[..count]);
        self.commit(bytes.len())
    }

    /// Counts the steps.
    ///
    /// # Errors
    ///
    /// The first check that fails, line by line.
    pub fn finish(mut self) -> Result<Steps, StepsError> {
        self.commit(0)?;
        let mut parser = Parser::default();
        let base = self.buffer.as_ptr().addr();
        let events = parser.parse(&mut self.buffer, self.len, |envelope| {
            let only_key = envelope.members().all(|(key, _)| key == "events_json");
            let events = envelope.get("events_json").str().filter(|_| only_key)?;
            let start = events.as_ptr().addr() - base;
            Some((start..start + events.len(), envelope.has_marked_surrogates()))
        });
        let (events, marked) = events.ok_or(StepsError::Json)?.ok_or(StepsError::Input)?;
        parser.inherit_marks(marked);

        let mut state = State::new();
        let thread = ThreadKey { runtime: Runtime::Unknown, id: Id::default() };
        let place =
            Place { scope: Arc::new(Scope::new(Arc::default(), None)), line: 0, time: None };
        let mut lines = Splitter::over(self.buffer, events);
        while let Some(Frame::Line { padded, len }) = lines.next_frame() {
            if is_blank(&padded[..len]) {
                continue;
            }
            if let Some(step) = parser.parse(padded, len, step).ok_or(StepsError::Json)?? {
                state.insert(&thread, place.clone(), Fact::Request(step));
            }
            if state.conflict().is_some() {
                return Err(StepsError::Conflict);
            }
            if state.requested() > MAX_TOKENS {
                return Err(StepsError::Overflow);
            }
        }
        let tally = state.tally().map_err(|_| StepsError::Failure)?;
        let measured = tally.tokens().total_tokens.zip(tally.requests());
        measured.map(|(tokens, steps)| Steps { tokens, steps }).ok_or(StepsError::NoMeasurements)
    }
}

/// The request that a `step_finish` event reports, or `None` for an event of another type.
fn step(event: Value<'_>) -> Result<Option<Request>, StepsError> {
    let [name, part, session] = event.pick(["type", "part", "sessionID"]);
    if name.str().ok_or(StepsError::Event)? != "step_finish" {
        return Ok(None);
    }
    let [id, tokens, own_session, message] = part.pick(["id", "tokens", "sessionID", "messageID"]);
    let id = id.id_str().filter(|id| !is_blank(id.as_bytes())).ok_or(StepsError::Identity)?;
    let usage = tokens.get("total").count().and_then(Usage::from_total).ok_or(StepsError::Total)?;
    let mut check = Fingerprint::default();
    for scope in [own_session, message, session] {
        // No valid id is empty, so the empty string can stand for absence.
        check = check.and(if scope.exists() {
            scope.id_str().ok_or(StepsError::Identity)?
        } else {
            ""
        });
    }
    Ok(Some(Request { check, ..Request::new(id.into(), usage) }))
}
