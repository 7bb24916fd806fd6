//! The summary: the total, and what is missing from it.

use serde::Serialize;

use crate::model::{Binding, BlindSpot, Error, Tokens};
use crate::reconcile::{Coverage, Issue, Source, State, Tally, Turns, UnknownTypes};
use crate::runtimes::{Format, Runtime};

/// The most captures and skipped files that a summary lists, so that it stays small however many
/// were read.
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
    /// How many observations were repeats, and so were not counted again.
    pub duplicates: u64,
    /// A counter may have started before the captures did, so the total may be too high.
    pub may_include_earlier_usage: bool,
    /// The open gaps, one issue per code.
    pub issues: Vec<Issue>,
    /// How much the open gaps are likely to hide.
    pub missing: Missing,
    /// The requests that were or may have been sent, and that these captures cannot hold.
    pub blind_spots: Vec<BlindSpotSummary>,
    /// How many of the tokens come from logs that were deleted or rewound, if any do.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gone_tokens: Option<u64>,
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
    /// Some capture was read with `--skim`, so its lines that cannot hold usage were not validated.
    pub skimmed: bool,
    /// The blind spots that apply and any other caveats, as sentences.
    pub limits: Vec<&'static str>,
    /// A hash of the counted usage, the turns and the open gaps.
    pub digest: String,
}

/// The size of the open gaps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Missing {
    /// An estimate for the gaps that each stand for one request. It is never part of a total.
    pub likely_tokens: u64,
    /// How many gaps may hide any amount, as a missing sub-agent does.
    pub unsized_gaps: u64,
}

/// One kind of unrecorded request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct BlindSpotSummary {
    /// What the requests are for.
    pub kind: BlindSpot,
    /// How many the captures show to have been sent. `None` if they show only that some may have been.
    pub requests: Option<u64>,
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

/// One capture, as the summary lists it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct SourceSummary {
    /// The capture's path, or the name that it was given.
    pub path: String,
    /// The capture's format, if any event was recognised.
    pub format: Option<Format>,
    /// The release that the capture names, or else the one that was declared.
    pub runtime_version: Option<String>,
    /// How many lines were events.
    pub events: u64,
    /// How many lines were something else, such as stderr.
    pub noise: u64,
    /// How many lines were over the size bound.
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

impl State {
    /// The summary of everything so far.
    ///
    /// # Errors
    ///
    /// As for [`tally`](Self::tally).
    pub fn summary(&mut self) -> Result<Summary, Error> {
        let digest = self.digest()?;
        let (tally, issues) = self.final_tally()?;
        let current = self.sources().filter(|source| !source.origin.earlier);
        let read = current.clone().filter(|source| !source.skipped);
        let skipped = current.filter(|source| source.skipped);
        let mut unknown_events = UnknownTypes::default();
        for source in read.clone() {
            unknown_events.merge(&source.unknown);
        }
        let skimmed = read.clone().any(|source| source.skimmed);
        let turns = tally.turns();
        let coverage = if issues.is_empty() { Coverage::Reported } else { Coverage::Partial };
        Ok(Summary {
            schema_version: 1,
            ok: issues.is_empty() && turns.failed + turns.interrupted == 0,
            acceptance: "not-evaluated",
            binding: common_binding(read.clone()),
            usage: UsageSummary { coverage, tokens: tally.tokens() },
            requests: tally.requests(),
            turns,
            duplicates: self.duplicates(),
            may_include_earlier_usage: tally.may_include_earlier_usage(),
            missing: Missing {
                likely_tokens: tally.likely_missing_tokens(),
                // The gap of captures that measure nothing is in no tally.
                unsized_gaps: tally.unsized_gaps()
                    + u64::from(tally.gaps() == 0 && !issues.is_empty()),
            },
            issues,
            blind_spots: (tally.blind_spots())
                .map(|(kind, count)| BlindSpotSummary {
                    kind,
                    requests: kind.is_certain().then_some(count),
                })
                .collect(),
            gone_tokens: Some(tally.gone_tokens()).filter(|&tokens| tokens > 0),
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
            limits: limits(self, &tally, read),
            digest,
        })
    }
}

fn common_binding<'a>(sources: impl Iterator<Item = &'a Source> + Clone) -> Binding {
    let common = |field: fn(&Binding) -> &Option<String>| {
        let mut values = sources.clone().map(|source| field(&source.origin.binding));
        values.next().filter(|&first| values.all(|value| value == first)).cloned().flatten()
    };
    let mut all_labels = sources.clone().map(|source| &source.origin.binding.labels);
    let mut labels = all_labels.next().cloned().unwrap_or_default();
    for other in all_labels {
        labels.retain(|key, value| other.get(key) == Some(value));
    }
    Binding {
        labels,
        task_id: common(|binding| &binding.task_id),
        attempt_id: common(|binding| &binding.attempt_id),
        revision: common(|binding| &binding.revision),
        runtime_version: common(|binding| &binding.runtime_version),
    }
}

/// The blind spots of `tally`, and any doubts about the captures that were `read`.
fn limits<'a>(
    state: &State,
    tally: &Tally,
    read: impl Iterator<Item = &'a Source> + Clone,
) -> Vec<&'static str> {
    let mut limits: Vec<_> = tally.blind_spots().map(|(kind, _)| kind.explanation()).collect();
    for &runtime in Runtime::ALL {
        limits.extend(
            state.may_include_earlier_usage(runtime).then_some(runtime.spec().earlier_usage),
        );
    }
    let is_newer = |source: &Source| {
        let runtime =
            source.format.map(Format::runtime).filter(|&runtime| runtime != Runtime::Unknown)?;
        let version = source.version.or_else(|| source.origin.binding.version(runtime))?;
        Some(version.0 > runtime.spec().qualified.0)
    };
    if read.clone().any(|source| is_newer(source) == Some(true)) {
        limits.push("A capture is from a newer major version than any that was qualified. Check it with `truetally qualify`.");
    }
    if read.clone().any(|source| source.skimmed) {
        limits.push("With --skim, lines that cannot hold usage were not validated.");
    }
    if state.lacks_history {
        limits.push("The history could not be read, so logs that were deleted may not be counted.");
    }
    limits
}
