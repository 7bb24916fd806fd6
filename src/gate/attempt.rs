//! The usage of one attempt at a task. Its serialized form is one line of a baseline file.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::limits::Limits;
use super::metric::Metric;
use crate::model::Cost;
use crate::report::{Price, Pricer, Terms};
use crate::{Code, Entry, EntryKind, Error, Observation, State, Summary, Tally, Tokens, Usage};

/// The sizes of input at which price lists change their rates. An attempt sums its requests
/// separately between each two sizes, so that a saved attempt can be priced later with the same
/// list as the other side.
const CONTEXT_STEPS: [u64; 7] = [32_000, 100_000, 128_000, 200_000, 256_000, 272_000, 512_000];

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Attempt {
    /// The attempt's file or subfolder in the task's folder. It is `None` if the task is a single
    /// file or run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    pub total: Option<u64>,
    pub input: Option<u64>,
    pub uncached: Option<u64>,
    pub output: Option<u64>,
    pub requests: Option<u64>,
    pub gaps: Vec<Code>,
    /// How many turns failed or were interrupted.
    pub stopped_turns: u64,
    pub may_include_earlier_usage: bool,
    /// Whether an independent check found the task solved. A completed turn does not show that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub solved: Option<bool>,
    /// The checksum that a harness gives to the task itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub task_checksum: Option<String>,
    /// The releases that wrote the captures, such as `codex 0.177.3`. The set is empty if none is
    /// known.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub runtimes: BTreeSet<String>,
    /// The usage split by price and role, which adds up to the counts above. A baseline from
    /// release 0.1.0 has no parts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parts: Option<Vec<Part>>,
    /// The path of the attempt's captures, unless the attempt comes from a baseline file.
    #[serde(skip)]
    pub path: Option<String>,
}

/// The requests of an attempt that share one price, and are all the main agent's or all
/// sub-agents'.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Part {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub provider: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tier: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub region: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub sub_agent: bool,
    /// The highest of [`CONTEXT_STEPS`] that the input of each of its requests is over.
    #[serde(skip_serializing_if = "is_default")]
    pub context_over: u64,
    pub requests: Option<u64>,
    pub input: Option<u64>,
    pub cached: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    pub cache_write: u64,
    /// The cache writes that last an hour. They are included in `cache_write`.
    #[serde(skip_serializing_if = "is_default")]
    pub cache_write_1h: u64,
    pub output: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    pub reasoning: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub web_searches: u64,
    /// The runtime's own figure for all of the part's requests, in billionths of a dollar.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recorded_nanodollars: Option<u64>,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Attempt {
    pub fn new(summary: &Summary, state: &mut State) -> Result<Self, Error> {
        let mut sum = AttemptSum::default();
        state.entries(|entry| sum.add(entry))?;
        let runtimes = summary.sources.iter().filter_map(|source| {
            let (runtime, version) = (source.format?.runtime(), source.runtime_version.as_ref()?);
            Some(format!("{} {version}", runtime.name()))
        });
        Ok(Self {
            gaps: summary.issues.iter().map(|issue| issue.code).collect(),
            runtimes: runtimes.collect(),
            ..sum.finish()
        })
    }

    /// An attempt of which nothing is known but the error `code`.
    pub fn unreadable(code: Code) -> Self {
        Self { gaps: vec![code], ..Self::default() }
    }

    /// The attempt's amount in `metric`, or `None` if the captures or the prices do not give one.
    pub fn value(&self, metric: Metric, limits: &Limits) -> Option<f64> {
        let count = match metric {
            Metric::Total => self.total,
            Metric::Input => self.input,
            Metric::Uncached => self.uncached,
            Metric::Output => self.output,
            Metric::Requests => self.requests,
            Metric::Cost => {
                let parts = self.parts.as_ref().filter(|_| self.total.is_some())?;
                return parts.iter().try_fold(0.0, |sum, part| Some(sum + part.cost(limits)?));
            }
        };
        count.map(|count| count as f64)
    }

    /// Whether every turn completed and no usage is missing.
    pub fn is_whole(&self) -> bool {
        self.gaps.is_empty() && self.stopped_turns == 0
    }

    /// The least that the attempt used. That is 0 for a partial attempt that may include earlier
    /// turns, since all of its usage may be theirs.
    pub fn lower_bound(&self, metric: Metric, limits: &Limits) -> f64 {
        let is_all_its_own = self.is_whole() || !self.may_include_earlier_usage;
        self.value(metric, limits).filter(|_| is_all_its_own).unwrap_or(0.0)
    }

    /// The whole attempt as one part, which stands in where the parts were not saved.
    pub fn as_one_part(&self) -> Part {
        let cached = self.total.zip(self.uncached).map(|(all, rest)| all.saturating_sub(rest));
        let Self { requests, input, output, .. } = *self;
        Part { requests, input, cached, output, ..Part::default() }
    }
}

/// Adds up the entries of one attempt.
#[derive(Default)]
pub struct AttemptSum {
    tally: Tally,
    gaps: BTreeSet<Code>,
    parts: BTreeMap<PartKey, (Tally, Part)>,
}

/// What the requests of one part share: their role, the names that set their price, their step of
/// context, and which of their figures are unknown.
type PartKey = (bool, [Option<String>; 4], u64, (bool, bool));

impl AttemptSum {
    pub fn add(&mut self, entry: &Entry<'_>) {
        self.tally.add(entry);
        if let EntryKind::Gap { code, .. } = entry.kind {
            self.gaps.insert(code);
        }
        let EntryKind::Usage(Observation { counted: Some(usage), .. }) = entry.kind else {
            return;
        };
        let (tokens, context) = (usage.tokens(), crate::report::context_size(entry, usage));
        let step = CONTEXT_STEPS.into_iter().rfind(|&step| context > step).unwrap_or(0);
        // A request that does not state its cached input is priced as uncached. It gets a
        // separate part, or it would make the cached input of the others unknown. The same goes
        // for a request that has no recorded cost.
        let key = (
            entry.is_of_sub_agent(),
            [entry.model, entry.provider, entry.service_tier, entry.region]
                .map(|name| name.map(str::to_owned)),
            step,
            (tokens.cached_input_tokens.is_none(), usage.cost().is_none()),
        );
        let (tally, part) = self.parts.entry(key).or_default();
        tally.add(entry);
        part.cache_write += tokens.cache_write_input_tokens.unwrap_or(0);
        part.cache_write_1h += tokens.cache_write_1h_input_tokens.unwrap_or(0);
        part.reasoning += tokens.reasoning_output_tokens.unwrap_or(0);
        part.web_searches += usage.web_searches();
        if let Some(cost) = usage.cost() {
            let sum = part.recorded_nanodollars.get_or_insert(0);
            *sum = sum.saturating_add(cost.nanodollars());
        }
    }

    pub fn finish(self) -> Attempt {
        let parts = self.parts.into_iter().map(
            |((sub_agent, [model, provider, tier, region], context_over, _), (tally, part))| {
                let (tokens, requests) = (tally.tokens(), tally.requests());
                let (input, cached, output) =
                    (tokens.input_tokens, tokens.cached_input_tokens, tokens.output_tokens);
                Part {
                    model,
                    provider,
                    tier,
                    region,
                    sub_agent,
                    context_over,
                    requests,
                    input,
                    cached,
                    output,
                    ..part
                }
            },
        );
        let (tokens, turns) = (self.tally.tokens(), self.tally.turns());
        Attempt {
            total: tokens.total_tokens,
            input: tokens.input_tokens,
            uncached: tokens.uncached_tokens(),
            output: tokens.output_tokens,
            requests: self.tally.requests(),
            gaps: self.gaps.into_iter().collect(),
            stopped_turns: turns.failed + turns.interrupted,
            may_include_earlier_usage: self.tally.may_include_earlier_usage(),
            parts: Some(parts.collect()),
            ..Attempt::default()
        }
    }
}

impl Part {
    pub fn model<'a>(&'a self, limits: &'a Limits) -> Option<&'a str> {
        self.model.as_deref().or(limits.model.as_deref())
    }

    /// The part's price in US dollars.
    pub fn cost(&self, limits: &Limits) -> Option<f64> {
        self.cost_of(self, limits)
    }

    /// The price of a `portion` of this part, such as its input alone.
    pub fn cost_of(&self, portion: &Self, limits: &Limits) -> Option<f64> {
        self.with_price(portion, limits, |price| price.usd())?
    }

    /// Whether the part's price is its runtime's own figure, for lack of a list price.
    pub fn has_recorded_price(&self, limits: &Limits) -> bool {
        self.with_price(self, limits, |price| matches!(price, Price::Recorded(_))) == Some(true)
    }

    /// Prices `portion` with no time, so that both sides of a comparison get the rates of one day. A
    /// cut in prices then hides no rise in usage.
    fn with_price<T>(
        &self,
        portion: &Self,
        limits: &Limits,
        read: impl FnOnce(Price<'_>) -> T,
    ) -> Option<T> {
        let recorded = self.recorded_nanodollars.and_then(Cost::from_nanodollars);
        let usage = portion.usage()?;
        let usage = usage.with_cost(self.usage()?.with_cost(recorded).cost_of_part(usage));
        let terms = Terms {
            model: self.model(limits),
            provider: self.provider.as_deref(),
            tier: self.tier.as_deref(),
            region: self.region.as_deref(),
            time: None,
            context_size: self.context_over.saturating_add(1),
            requests: portion.requests.unwrap_or(0),
        };
        Some(read(Pricer::new(limits.prices.as_ref()?).price(terms, usage)))
    }

    fn usage(&self) -> Option<Usage> {
        let (input, output) = (self.input?, self.output?);
        let usage = Usage::new(Tokens {
            input_tokens: Some(input),
            cached_input_tokens: self.cached,
            cache_write_input_tokens: Some(self.cache_write.min(input)),
            output_tokens: Some(output),
            reasoning_output_tokens: Some(self.reasoning.min(output)),
            ..Tokens::default()
        })?;
        Some(usage.with_lifetimes([0, self.cache_write_1h]).with_web_searches(self.web_searches))
    }
}
