//! The summary: the total, and what is missing from it.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::code::Code;
use crate::formats::Format;
use crate::origin::{Binding, Runtime};
use crate::reconcile::{Coverage, Tally, Turns};
use crate::source::{Source, Sources, UnknownTypes};
use crate::usage::Tokens;

/// A summary stays small however many files were read.
const MAX_LISTED: usize = 50;

/// What `truetally sum --json` prints. `docs/summary.md` describes every field.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Summary {
    /// Always 1.
    pub schema_version: u32,
    /// Coverage is `reported`, and no turn failed or was interrupted.
    pub ok: bool,
    /// Always `not-evaluated`: a completed turn is not accepted work.
    pub acceptance: &'static str,
    /// Each field of the binding on which all captures agree.
    pub binding: Binding,
    /// The tokens, and whether they are all there.
    pub usage: UsageSummary,
    /// How many requests were counted, unless some source reports only whole turns.
    pub requests: Option<u64>,
    /// How the turns ended.
    pub turns: Turns,
    /// Repeated observations, which counted once.
    pub duplicates: u64,
    /// A counter may have started before the captures did, so the total may be too high.
    pub may_include_earlier_usage: bool,
    /// The open gaps, one issue per code.
    pub issues: Vec<Issue>,
    /// The first 50 captures.
    pub sources: Vec<SourceSummary>,
    /// How many more captures were read.
    pub more_sources: u64,
    /// The first 50 files that are no captures.
    pub skipped: Vec<String>,
    /// How many more were skipped.
    pub more_skipped: u64,
    /// Events of types that this release does not know.
    pub unknown_events: UnknownTypes,
    /// Lines that cannot matter were not validated.
    pub skimmed: bool,
    /// What these sources cannot show at all.
    pub limits: Vec<&'static str>,
    /// A hash of the counted usage, the turns and the open gaps.
    pub digest: String,
}

/// Tokens with their coverage.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct UsageSummary {
    /// Whether a gap is open.
    pub coverage: Coverage,
    /// The counts.
    #[serde(flatten)]
    pub tokens: Tokens,
}

impl From<&Tally> for UsageSummary {
    fn from(tally: &Tally) -> Self {
        Self { coverage: tally.coverage(), tokens: tally.tokens() }
    }
}

/// All the open gaps of one code.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Issue {
    /// What is missing.
    pub code: Code,
    /// How often.
    pub count: u64,
    /// The first capture that has it.
    pub source: String,
    /// The first line there, unless it concerns the capture as a whole.
    pub line: Option<u64>,
    /// What to do about it.
    pub next: &'static str,
}

impl Issue {
    pub(crate) fn new(code: Code, path: &str, line: Option<u64>) -> Self {
        Self { code, count: 1, source: path.to_owned(), line, next: code.next() }
    }

    pub(crate) fn add(
        issues: &mut BTreeMap<Code, Self>,
        code: Code,
        count: u64,
        path: &str,
        line: Option<u64>,
    ) {
        let first = || Self { count: 0, ..Self::new(code, path, line) };
        let issue = issues.entry(code).or_insert_with(first);
        issue.count = issue.count.saturating_add(count);
        if (path, line) < (&issue.source, issue.line) {
            (issue.source, issue.line) = (path.to_owned(), line);
        }
    }
}

/// One capture, as the summary lists it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct SourceSummary {
    /// Its name.
    pub path: String,
    /// Its format, if any event was recognised.
    pub format: Option<Format>,
    /// The release that it names, or else the one that was declared.
    pub runtime_version: Option<String>,
    /// Lines that were events.
    pub events: u64,
    /// Lines that were something else, such as stderr.
    pub noise: u64,
    /// Lines over the size bound.
    pub oversized: u64,
}

impl From<&Source> for SourceSummary {
    fn from(source: &Source) -> Self {
        let runtime = source.format.map_or(Runtime::Unknown, Format::runtime);
        let version = source.version.or_else(|| source.origin.binding.version(runtime));
        Self {
            path: source.origin.path.clone(),
            format: source.format,
            runtime_version: version.map(|version| version.to_string()),
            events: source.events,
            noise: source.noise,
            oversized: source.oversized,
        }
    }
}

impl Summary {
    pub(crate) fn new(
        tally: &Tally,
        issues: Vec<Issue>,
        duplicates: u64,
        all: &Sources,
        digest: String,
    ) -> Self {
        let current = all.iter().filter(|source| !source.origin.earlier);
        let read = current.clone().filter(|source| !source.skipped);
        let skipped = current.filter(|source| source.skipped);
        let mut unknown_events = UnknownTypes::default();
        read.clone().for_each(|source| unknown_events.merge(&source.unknown));
        let skimmed = read.clone().any(|source| source.skimmed);
        let turns = tally.turns();
        let coverage = if issues.is_empty() { Coverage::Reported } else { Coverage::Partial };
        Self {
            schema_version: 1,
            ok: issues.is_empty() && turns.failed + turns.interrupted == 0,
            acceptance: "not-evaluated",
            binding: common_binding(read.clone()),
            usage: UsageSummary { coverage, tokens: tally.tokens() },
            requests: tally.requests(),
            turns,
            duplicates,
            may_include_earlier_usage: tally.may_include_earlier_usage(),
            issues,
            sources: read.clone().take(MAX_LISTED).map(SourceSummary::from).collect(),
            more_sources: read.clone().skip(MAX_LISTED).count() as u64,
            skipped: skipped
                .clone()
                .take(MAX_LISTED)
                .map(|source| source.origin.path.clone())
                .collect(),
            more_skipped: skipped.skip(MAX_LISTED).count() as u64,
            unknown_events,
            skimmed,
            limits: limits(
                |format| read.clone().any(|source| source.format == Some(format)),
                tally,
                skimmed,
            ),
            digest,
        }
    }
}

fn common_binding<'a>(sources: impl Iterator<Item = &'a Source> + Clone) -> Binding {
    let common = |field: fn(&Binding) -> &Option<String>| {
        let mut values = sources.clone().map(|source| field(&source.origin.binding));
        values.next().filter(|&first| values.all(|value| value == first)).cloned().flatten()
    };
    Binding {
        task_id: common(|binding| &binding.task_id),
        attempt_id: common(|binding| &binding.attempt_id),
        revision: common(|binding| &binding.revision),
        runtime_version: common(|binding| &binding.runtime_version),
    }
}

fn limits(has: impl Fn(Format) -> bool, tally: &Tally, skimmed: bool) -> Vec<&'static str> {
    let (rollouts, store) = (has(Format::CodexRollout), has(Format::OpenCodeStore));
    [
        (
            tally.may_include_earlier_usage(),
            "An exec stream cannot show whether its first reading includes earlier turns or a fork's parent.",
        ),
        (
            has(Format::CodexExec) && !rollouts,
            "An exec stream shows neither remote compactions nor approval reviews.",
        ),
        (
            has(Format::CodexAppServer) && !rollouts,
            "An app-server stream does not show the usage of remote compactions.",
        ),
        (rollouts, "Rollouts record no usage for thread/sample requests or ephemeral threads."),
        (
            store || has(Format::OpenCodeRun) || has(Format::OpenCodeServer),
            "OpenCode records no usage for title requests.",
        ),
        (store, "OpenCode's store forgets deleted sessions, and reverted steps unless it has an event log."),
        (skimmed, "With --skim, lines that cannot hold usage were not validated."),
    ]
    .into_iter()
    .filter_map(|(applies, limit)| applies.then_some(limit))
    .collect()
}
