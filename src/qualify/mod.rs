//! Checks the captures of one release of a runtime against what its translators expect.
//!
//! Which checks apply follows from the specs of the runtime's formats.

mod agreement;
mod basis;
mod check;
mod evidence;
mod mapping;
mod table;

use std::collections::HashSet;

use serde::Serialize;

pub use self::check::{Check, CheckOutcome};
use self::evidence::Evidence;
use crate::read::{Input, Location, Reader, Search};
use crate::report::text::count;
use crate::runtimes::SourceRole;
use crate::{Code, Error, Format, State, Summary};

/// What `truetally qualify --json` prints.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Qualification {
    /// The worst outcome of any check.
    pub state: CheckOutcome,
    /// The version that was declared.
    pub runtime_version: Option<String>,
    /// Every check, whatever its outcome.
    pub checks: Vec<Check>,
}

impl Qualification {
    /// Checks the captures of `search`, whose binding declares their version.
    ///
    /// # Errors
    ///
    /// If a capture cannot be read, or can be read only once.
    pub fn of(search: &Search, mut reader: Reader) -> Result<Self, Error> {
        let mut inputs = search.inputs(reader.options.strict)?;
        if let Some(input) = inputs.iter().find(|input| !can_be_replayed(input)) {
            return Err(Error::new(Code::UnreadableInput, &input.origin.path, None)
                .because("qualify reads each capture more than once. Save it to a file."));
        }
        reader.options.audit = true;
        let mut state = read(&reader, &mut inputs)?;
        let summary = state.summary()?;
        let evidence = Evidence::gather(&mut state, &search.template)?;
        reader.options.audit = false;
        let checks = vec![
            mapping::version(&evidence),
            mapping::event_types(&evidence, &summary),
            mapping::usage_shape(&evidence),
            basis::check(&evidence),
            agreement::check(&evidence),
            replay(&reader, &inputs, &summary),
        ];
        Ok(Self {
            state: checks
                .iter()
                .map(|check| check.state)
                .fold(CheckOutcome::Passed, CheckOutcome::max),
            runtime_version: search.template.binding.runtime_version.clone(),
            checks,
        })
    }
}

/// Whether `input` can be read again, which stdin and a named pipe cannot.
fn can_be_replayed(input: &Input) -> bool {
    match &input.location {
        Location::Stdin => false,
        Location::File(path) => path.is_file() || !path.exists(),
        _ => true,
    }
}

/// Reads the `inputs` that are evidence, and leaves only those in the list.
fn read(reader: &Reader, inputs: &mut Vec<Input>) -> Result<State, Error> {
    let state = reader.read_all(inputs.clone())?;
    // An export was written by truetally, and a trajectory by a harness, so neither is evidence
    // about an agent. Trajectories alone are evidence about the harness.
    let is_export = |format: Format| format.spec().role == SourceRole::Export;
    let is_copy = |format: Format| format.runtime().rules().copies_agents;
    let is_of_agent = |format| !is_export(format) && !is_copy(format);
    let has_agent = state.sources().filter_map(|source| source.format).any(is_of_agent);
    let second_hand = state.sources().filter(|source| {
        source.format.is_some_and(|format| is_export(format) || has_agent && is_copy(format))
    });
    let second_hand: HashSet<_> = second_hand.map(|source| &source.origin.path).collect();
    if second_hand.is_empty() && state.conflict().is_none() {
        return Ok(state);
    }
    inputs.retain(|input| !second_hand.contains(&input.origin.path));
    // Sources that disagree must fail the check `agreement`, so their conflict is read as a gap and
    // not as an error.
    inputs.iter_mut().for_each(|input| input.origin.keep_going = true);
    reader.read_all(inputs.clone())
}

/// Checks that reading every input twice more gives the digest of the `first` reading.
fn replay(reader: &Reader, inputs: &[Input], first: &Summary) -> Check {
    let check = Check::named("replay");
    if first.usage.tokens.total_tokens.is_none() {
        return check
            .not_run("No usage was counted.", "Add a capture of a finished turn.")
            .unknown("Whether usage that is replayed counts once.");
    }
    let twice = inputs.iter().rev().chain(inputs).cloned().collect();
    let next = "Qualify copies that nothing is writing to. If it still fails, report a bug.";
    match reader.read_all(twice).and_then(|mut state| state.summary()) {
        Ok(again) if again.digest == first.digest => check.passed(format!(
            "{} read twice more, once in reverse order, gave the same digest.",
            count(first.sources.len() as u64 + first.more_sources, "capture")
        )),
        Ok(again) => check.failed(format!("{} became {}.", first.digest, again.digest), next),
        Err(error) => check.failed(format!("The replay stopped at {}.", error.code), next),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_replay_that_reads_something_else_fails() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let write = |total: u64| {
            let part = serde_json::json!({"id": "p", "tokens": {"total": total}});
            let event = serde_json::json!({"type": "step_finish", "sessionID": "s", "part": part});
            std::fs::write(file.path(), event.to_string()).unwrap();
        };
        let reader = Reader::new(crate::Options::default());
        let mut inputs = crate::read::find(file.path(), &crate::Origin::default(), false);
        write(10);
        let first = read(&reader, &mut inputs).unwrap().summary().unwrap();
        assert_eq!(replay(&reader, &inputs, &first).state, CheckOutcome::Passed);
        write(11);
        assert_eq!(replay(&reader, &inputs, &first).state, CheckOutcome::Failed);
    }
}
