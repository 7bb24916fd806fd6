//! Decides whether a bad capture is skipped, becomes a gap or is an error. Batch reading, following
//! and the ledger all decide that here.

use std::collections::BTreeMap;
use std::path::Path;

use super::names;
use crate::{Code, Error, Origin, Source, State};

/// A total above this is absurd. No real capture comes near it, and it takes 8,192 captures at this
/// limit to overflow a sum.
pub const HUGE_TOTAL: u64 = 1 << 40;

/// Decides what the `result` of reading one file means. A file that was found in a folder
/// (`walked`) and is no capture is listed as skipped. Any other error goes to [`set_aside`].
pub fn skip_or_set_aside(
    result: Result<State, Error>,
    origin: &Origin,
    walked: bool,
) -> Result<State, Error> {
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

/// Turns `error` into a state with a gap if `origin` has `keep_going`, and returns the error
/// otherwise.
pub fn set_aside(origin: &Origin, error: Error) -> Result<State, Error> {
    if origin.keep_going { Ok(State::set_aside(origin.clone(), &error)) } else { Err(error) }
}

/// Holds back the captures with absurd totals until the end. If the sum overflows, they become gaps
/// and the other captures still count.
#[derive(Default)]
pub struct HugeCaptures(BTreeMap<String, (Origin, State)>);

impl HugeCaptures {
    /// Returns `facts` for merging now, or keeps them if their total is absurd and their capture
    /// may be set aside.
    pub fn hold_if_huge(&mut self, origin: &Origin, mut facts: State) -> Option<State> {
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
