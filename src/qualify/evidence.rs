//! What the checks judge: the sources, and each thread's observations and gaps.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use crate::{
    Basis, Code, Entry, EntryKind, Error, Format, Origin, Runtime, Source, State, Time, TurnState,
    Usage, Verdict, Version,
};

use super::check::{Check, PendingCheck};

/// The gaps that mean that some of a capture was not read.
const DAMAGE: [Code; 7] = [
    Code::MalformedLine,
    Code::OversizedEvent,
    Code::MixedInterfaces,
    Code::Overflow,
    Code::UnrecognisedFormat,
    Code::NotLineDelimited,
    Code::UnreadableInput,
];

/// A file, and a line in it if one is known.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FileLine(String, Option<u64>);

impl fmt::Display for FileLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&crate::report::text::location(&self.0, self.1))
    }
}

/// One report of usage that is not all zeros.
pub struct UsageReport {
    pub id: String,
    pub format: Format,
    pub turn: Option<String>,
    pub time: Option<Time>,
    pub usage: Usage,
    pub verdict: Verdict,
    /// The report is a reading of a counter, and not one request.
    pub is_reading: bool,
    /// The usage is the part of a session total that no known request explains.
    pub is_remainder: bool,
    pub place: FileLine,
}

/// What the captures show of one thread.
#[derive(Default)]
pub struct ThreadEvidence {
    /// The thread's reports, in order of time where that is known.
    pub reports: Vec<UsageReport>,
    /// The start and the id of each failed turn.
    failures: Vec<(Time, Option<String>)>,
}

impl ThreadEvidence {
    /// How many turns had failed when `request` was made.
    pub fn failures_before(&self, request: &UsageReport) -> usize {
        let is_over =
            |(began, turn): &&(Time, _)| Some(*began) <= request.time && *turn != request.turn;
        self.failures.iter().filter(is_over).count()
    }

    /// The requests that count.
    pub fn requests(&self) -> impl Iterator<Item = &UsageReport> {
        self.reports.iter().filter(|seen| seen.verdict == Verdict::Counted && !seen.is_reading)
    }

    /// The readings of the thread's counter, which Codex's streams report.
    pub fn readings(&self) -> impl Iterator<Item = &UsageReport> {
        self.reports.iter().filter(|seen| seen.is_reading)
    }
}

pub struct Evidence {
    pub sources: Vec<Source>,
    pub runtimes: BTreeSet<Runtime>,
    /// The version that was declared for the runtime, if the captures have exactly one.
    pub version: Option<Version>,
    pub declared_basis: Option<Basis>,
    pub threads: BTreeMap<String, ThreadEvidence>,
    /// The first gap of each code.
    pub gaps: BTreeMap<Code, FileLine>,
}

impl Evidence {
    /// Collects the evidence in `state`. It must have been read with `Options::audit`, which keeps
    /// the observations that do not count.
    pub fn gather(state: &mut State, declared: &Origin) -> Result<Self, Error> {
        let sources = state.sources().filter(|source| !source.skipped && !source.origin.earlier);
        let sources: Vec<_> = sources.cloned().collect();
        let runtimes: BTreeSet<_> =
            sources.iter().filter_map(|source| source.format.map(Format::runtime)).collect();
        let runtime = runtimes.first().filter(|_| runtimes.len() == 1);
        let mut evidence = Self {
            version: runtime.and_then(|&runtime| declared.binding.version(runtime)),
            declared_basis: declared.basis,
            sources,
            runtimes,
            threads: BTreeMap::new(),
            gaps: BTreeMap::new(),
        };
        state.entries(|entry| evidence.add(entry))?;
        for thread in evidence.threads.values_mut() {
            thread.reports.sort_by(|a, b| (a.time, &a.place).cmp(&(b.time, &b.place)));
        }
        Ok(evidence)
    }

    fn add(&mut self, entry: &Entry<'_>) {
        let place = || FileLine(entry.path.to_owned(), entry.line);
        let thread = || entry.thread.unwrap_or_default().to_owned();
        let turn = || entry.turn.map(str::to_owned);
        match entry.kind {
            EntryKind::Usage(seen) => {
                let usage = seen.reading.filter(|usage| usage.total() > 0);
                let Some((usage, format)) = usage.zip(entry.format) else { return };
                self.threads.entry(thread()).or_default().reports.push(UsageReport {
                    id: seen.id.to_owned(),
                    format,
                    turn: turn(),
                    time: entry.time,
                    usage,
                    verdict: seen.verdict,
                    is_reading: seen.epoch.is_some(),
                    is_remainder: entry.is_remainder(),
                    place: place(),
                });
            }
            EntryKind::Turn(TurnState::Failed) => {
                let failure = entry.time.map(|began| (began, turn()));
                self.threads.entry(thread()).or_default().failures.extend(failure);
            }
            EntryKind::Gap { code, .. } => {
                let first = self.gaps.entry(code).or_insert_with(place);
                *first = place().min(first.clone());
            }
            _ => {}
        }
    }

    /// Blocks `check` if some line could not be read, since that line may be the one to fail it.
    pub fn blocked_by_damage(&self, check: PendingCheck) -> Option<Check> {
        let (code, place) = self.gaps.iter().find(|(code, _)| DAMAGE.contains(code))?;
        let blocked = check.blocked(format!("{code} at {place}."), code.next());
        Some(blocked.unknown("What the part that was not read holds."))
    }
}
