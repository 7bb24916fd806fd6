//! What bad input costs. Batch reading, following and the ledger all decide it here.

use std::collections::BTreeMap;
use std::path::Path;

use super::names;
use crate::{Code, Error, Origin, Source, State};

/// No real capture comes near this many tokens, and it takes 8,192 that stay below it to overflow.
pub const HUGE_TOTAL: u64 = 1 << 40;

/// Skips a file in a folder that is no capture, or sets a bad one aside, where that is allowed.
pub fn triage(result: Result<State, Error>, origin: &Origin, walked: bool) -> Result<State, Error> {
    let is_no_capture = match &result {
        Ok(state) => state.sources().all(|source| source.events == 0 && source.noise > 0),
        Err(error) => error.is_no_capture(),
    };
    if walked && is_no_capture && !names::is_named_by_runtime(Path::new(&origin.path)) {
        let mut skipped = Source::skipped(origin.clone());
        skipped.noise = result.iter().flat_map(State::sources).map(|source| source.noise).sum();
        let mut state = State::new();
        state.add_source(skipped);
        return Ok(state);
    }
    result.or_else(|error| set_aside(origin, error))
}

/// The gap that `error` leaves in a capture, or the error itself if that may not be set aside.
pub fn set_aside(origin: &Origin, error: Error) -> Result<State, Error> {
    if origin.keep_going { Ok(State::set_aside(origin.clone(), &error)) } else { Err(error) }
}

/// Keeps back the captures with absurd totals, so that an overflow costs them and not the others.
#[derive(Default)]
pub struct HugeCaptures(BTreeMap<String, (Origin, State)>);

impl HugeCaptures {
    /// Returns `facts`, unless they are huge and their capture may be set aside.
    pub fn screen(&mut self, origin: &Origin, mut facts: State) -> Option<State> {
        let is_huge = |facts: &mut State| match facts.tally() {
            Ok(tally) => tally.tokens().total_tokens > Some(HUGE_TOTAL),
            Err(error) => error.code == Code::Overflow,
        };
        if !(origin.keep_going && (self.0.contains_key(&origin.path) || is_huge(&mut facts))) {
            return Some(facts);
        }
        let kept =
            self.0.entry(origin.path.clone()).or_insert_with(|| (origin.clone(), State::new()));
        kept.1.merge(facts);
        None
    }

    /// Adds each capture that fits into `state`, and the gap `overflow` for each that does not.
    pub fn merge_into(self, state: &mut State) {
        for (origin, facts) in self.0.into_values() {
            let mut trial = state.clone();
            trial.merge(facts);
            if trial.tally().is_err_and(|error| error.code == Code::Overflow) {
                let error = Error::new(Code::Overflow, &origin.path, None);
                state.merge(State::set_aside(origin, &error));
            } else {
                *state = trial;
            }
        }
    }
}

/// Gives `state` the gap `empty-capture` at `path` if it has no capture at all.
pub fn require_capture(state: &mut State, template: &Origin, path: &str) {
    if state.sources().all(|source| source.skipped || source.origin.earlier) {
        let origin = Origin { path: path.to_owned(), ..template.clone() };
        state.merge(State::set_aside(origin, &Error::new(Code::EmptyCapture, path, None)));
    }
}
