//! Token counts, in which "not measured" is a value of its own.

use std::num::NonZeroU64;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::cost::Cost;

/// The largest count or sum: 2^53 - 1, the last integer that every JSON reader keeps exact.
pub const MAX_TOKENS: u64 = (1 << 53) - 1;

/// A count that may be unknown, stored off by one so that it takes a single word.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Count(Option<NonZeroU64>);

impl Count {
    const ZERO: Self = Self(Some(NonZeroU64::MIN));
    const UNKNOWN: Self = Self(None);

    fn new(count: Option<u64>) -> Self {
        Self(count.map(|count| NonZeroU64::MIN.saturating_add(count)))
    }

    fn get(self) -> Option<u64> {
        self.0.map(|count| count.get() - 1)
    }
}

/// The tokens of one request, or one reading of a counter.
///
/// Input includes cached and cache-write tokens, and output includes reasoning, as in
/// OpenTelemetry's GenAI conventions. A part never exceeds its whole.
///
/// What else bears on its price goes with it: its web searches, and the runtime's own figure for its
/// cost. Those are in no total and no digest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Usage {
    total: u64,
    output: Count,
    cached: Count,
    cache_write: Count,
    reasoning: Count,
    /// The cache writes that are known to last five minutes, and an hour. The rest is unknown.
    lifetimes: [u32; 2],
    /// The searches that the provider ran, which it bills apart from the tokens.
    web_searches: u32,
    /// The runtime's own [`Cost`], in billionths of a dollar.
    cost: Count,
}

impl Usage {
    pub(crate) const ZERO: Self = Self {
        total: 0,
        output: Count::ZERO,
        cached: Count::ZERO,
        cache_write: Count::ZERO,
        reasoning: Count::ZERO,
        lifetimes: [0; 2],
        web_searches: 0,
        cost: Count::UNKNOWN,
    };

    /// Checks `tokens`, which need a total, or input and output, or all three in agreement.
    pub(crate) fn new(tokens: Tokens) -> Option<Self> {
        let Tokens { total_tokens: total, input_tokens: input, output_tokens: output, .. } = tokens;
        let total = match (input, output) {
            (Some(input), Some(output)) if input.max(output) <= MAX_TOKENS => {
                Some(input + output).filter(|&sum| total.is_none_or(|total| total == sum))
            }
            (None, None) => total.filter(|&total| total <= MAX_TOKENS),
            _ => None,
        }?;
        let nested = tokens.cached_input_tokens <= input
            && tokens.cache_write_input_tokens <= input
            && tokens.reasoning_output_tokens <= output;
        nested
            .then(|| Self {
                total,
                output: Count::new(output),
                cached: Count::new(tokens.cached_input_tokens),
                cache_write: Count::new(tokens.cache_write_input_tokens),
                reasoning: Count::new(tokens.reasoning_output_tokens),
                ..Self::ZERO
            })
            .map(|usage| usage.with_lifetimes(tokens.lifetimes()))
    }

    /// Notes how many of the cache writes last five minutes, and an hour. If the two add up to more
    /// than the writes, both stay unknown.
    pub(crate) fn with_lifetimes(self, [short, long]: [u64; 2]) -> Self {
        let fits = short.saturating_add(long) <= self.cache_write.get().unwrap_or(0);
        let lifetimes =
            [short, long].map(|count| count.try_into().ok().filter(|_| fits).unwrap_or(0));
        Self { lifetimes, ..self }
    }

    /// Notes what the runtime says that this usage cost, in US dollars. This is how a fold states the
    /// cost of a request, of a reading, or of one model in a session's total.
    ///
    /// Runtimes write 0 for a model whose price they do not know, so 0 is no cost.
    pub(crate) fn with_recorded_usd(self, usd: Option<f64>) -> Self {
        self.with_cost(usd.filter(|&usd| usd > 0.0).and_then(Cost::from_usd))
    }

    pub(crate) fn with_cost(self, cost: Option<Cost>) -> Self {
        Self { cost: Count::new(cost.map(Cost::nanodollars)), ..self }
    }

    pub(crate) fn with_web_searches(self, count: u64) -> Self {
        Self { web_searches: count.try_into().unwrap_or(u32::MAX), ..self }
    }

    pub(crate) fn cost(self) -> Option<Cost> {
        Cost::from_nanodollars(self.cost.get()?)
    }

    /// What the runtime says that this usage cost, in US dollars. Where it has one figure for many
    /// requests, this is their share of it.
    pub fn recorded_usd(self) -> Option<f64> {
        self.cost().map(Cost::usd)
    }

    /// The web searches that the provider ran and billed.
    pub fn web_searches(self) -> u64 {
        self.web_searches.into()
    }

    /// The share of this usage's cost that falls to `part` of it.
    pub(crate) fn cost_of_part(self, part: Self) -> Option<Cost> {
        let share = (u128::from(self.cost.get()?) * part.weight()).checked_div(self.weight())?;
        Cost::from_nanodollars(share.try_into().ok()?)
    }

    /// A measure by which to share out a cost. It weighs the kinds of token roughly as price lists do.
    fn weight(self) -> u128 {
        let [output, cached] = [self.output, self.cached].map(|count| count.get().unwrap_or(0));
        let fresh = self.total - output - cached;
        u128::from(cached) + 12 * u128::from(fresh) + 50 * u128::from(output)
    }

    /// The cost in billionths of a dollar. Usage of no tokens is free, whether or not it says so.
    fn known_cost(self) -> Option<u64> {
        self.cost.get().or((self.total == 0).then_some(0))
    }

    /// A total with no breakdown.
    pub(crate) fn from_total(total: u64) -> Option<Self> {
        Self::new(Tokens { total_tokens: Some(total), ..Tokens::default() })
    }

    /// Input plus output.
    pub fn total(self) -> u64 {
        self.total
    }

    /// The total and each of its parts.
    pub fn tokens(self) -> Tokens {
        Tokens {
            total_tokens: Some(self.total),
            input_tokens: self.output.get().map(|output| self.total - output),
            output_tokens: self.output.get(),
            cached_input_tokens: self.cached.get(),
            cache_write_input_tokens: self.cache_write.get(),
            reasoning_output_tokens: self.reasoning.get(),
            ..Tokens::default()
        }
        .with_lifetimes(self.lifetimes.map(u64::from))
    }

    /// What a counter gained since `earlier`, or `None` if it cannot have run on from there.
    pub(crate) fn since(self, earlier: Self) -> Option<Self> {
        self.combine(earlier, u64::checked_sub)
    }

    pub(crate) fn plus(self, other: Self) -> Option<Self> {
        self.combine(other, u64::checked_add)
    }

    /// What two reports of one request say together, or `None` if they contradict each other.
    ///
    /// One may state a part that the other does not: Codex adds fields when it migrates a rollout.
    pub(crate) fn agreed_with(self, other: Self) -> Option<Self> {
        if self == other {
            return Some(self);
        }
        let (ours, theirs) = (self.tokens().fields(), other.tokens().fields());
        let agree = ours
            .iter()
            .zip(theirs)
            .all(|(ours, theirs)| ours.zip(theirs).is_none_or(|(a, b)| a == b));
        Self::new(Tokens::from_fields(std::array::from_fn(|at| ours[at].or(theirs[at]))))
            .filter(|_| agree)
            .map(|usage| Self {
                lifetimes: self.lifetimes.max(other.lifetimes),
                web_searches: self.web_searches.max(other.web_searches),
                cost: self.cost.max(other.cost),
                ..usage
            })
    }

    /// What `self` holds beyond `other`, which may be nothing.
    ///
    /// The total is exact. Where the two split it differently, each part is cut to what fits. If
    /// the cost of `other` is unknown, the rest has its [share](Self::cost_of_part) of the cost.
    pub(crate) fn beyond(self, other: Self) -> Self {
        let total = self.total.saturating_sub(other.total);
        let less = |ours: Count, theirs: Count, most: Option<u64>| {
            Some(ours.get()?.saturating_sub(theirs.get().unwrap_or(0)).min(most?))
        };
        let output = less(self.output, other.output, Some(total));
        let input = output.map(|output| total - output);
        let lifetimes =
            [0, 1].map(|at| self.lifetimes[at].saturating_sub(other.lifetimes[at]).into());
        let rest = Self {
            total,
            output: Count::new(output),
            cached: Count::new(less(self.cached, other.cached, input)),
            cache_write: Count::new(less(self.cache_write, other.cache_write, input)),
            reasoning: Count::new(less(self.reasoning, other.reasoning, output)),
            web_searches: self.web_searches.saturating_sub(other.web_searches),
            ..Self::ZERO
        };
        rest.with_lifetimes(lifetimes).with_cost(match self.cost.get().zip(other.known_cost()) {
            Some((ours, theirs)) => Cost::from_nanodollars(ours.saturating_sub(theirs)),
            None => self.cost_of_part(rest),
        })
    }

    fn combine(self, other: Self, operation: impl Fn(u64, u64) -> Option<u64>) -> Option<Self> {
        let (ours, theirs) = (self.tokens().fields(), other.tokens().fields());
        let field = |at: usize| match ours[at].zip(theirs[at]) {
            Some((ours, theirs)) => operation(ours, theirs).map(Some),
            None => Some(None),
        };
        let fields = [field(0)?, field(1)?, field(2)?, field(3)?, field(4)?, field(5)?];
        let lifetime = |at: usize| operation(self.lifetimes[at].into(), other.lifetimes[at].into());
        let lifetimes = [0, 1].map(|at| lifetime(at).unwrap_or(0));
        let usage = Self::new(Tokens::from_fields(fields))?.with_lifetimes(lifetimes);
        let web_searches = operation(self.web_searches(), other.web_searches()).unwrap_or(0);
        let has_cost = self.cost.max(other.cost) != Count::UNKNOWN;
        let costs = self.known_cost().zip(other.known_cost()).filter(|_| has_cost);
        let cost =
            costs.and_then(|(ours, theirs)| Cost::from_nanodollars(operation(ours, theirs)?));
        Some(usage.with_web_searches(web_searches).with_cost(cost))
    }
}

/// Token counts as reports show them. What was not measured is `None`, never zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Tokens {
    /// Input plus output.
    pub total_tokens: Option<u64>,
    /// Everything sent, cached or not.
    pub input_tokens: Option<u64>,
    /// Everything generated, reasoning included.
    pub output_tokens: Option<u64>,
    /// The part of the input that was read from the provider's cache.
    pub cached_input_tokens: Option<u64>,
    /// The part of the input that was written to the provider's cache.
    pub cache_write_input_tokens: Option<u64>,
    /// The part of the output that was reasoning.
    pub reasoning_output_tokens: Option<u64>,
    /// The part of the cache writes that is known to last five minutes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cache_write_5m_input_tokens: Option<u64>,
    /// The part of the cache writes that is known to last an hour, which costs more.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cache_write_1h_input_tokens: Option<u64>,
}

impl Tokens {
    /// The total without cached input.
    pub fn uncached_tokens(&self) -> Option<u64> {
        self.total_tokens?.checked_sub(self.cached_input_tokens?)
    }

    pub(crate) fn fields(self) -> [Option<u64>; 6] {
        [
            self.total_tokens,
            self.input_tokens,
            self.output_tokens,
            self.cached_input_tokens,
            self.cache_write_input_tokens,
            self.reasoning_output_tokens,
        ]
    }

    pub(crate) fn from_fields(fields: [Option<u64>; 6]) -> Self {
        let [total, input, output, cached, cache_write, reasoning] = fields;
        Self {
            total_tokens: total,
            input_tokens: input,
            output_tokens: output,
            cached_input_tokens: cached,
            cache_write_input_tokens: cache_write,
            reasoning_output_tokens: reasoning,
            ..Self::default()
        }
    }

    pub(crate) fn lifetimes(&self) -> [u64; 2] {
        [self.cache_write_5m_input_tokens, self.cache_write_1h_input_tokens]
            .map(Option::unwrap_or_default)
    }

    /// Both lifetimes are stated if either is known.
    pub(crate) fn with_lifetimes(self, lifetimes: [u64; 2]) -> Self {
        let [short, long] = lifetimes.map(|count| (lifetimes != [0; 2]).then_some(count));
        Self { cache_write_5m_input_tokens: short, cache_write_1h_input_tokens: long, ..self }
    }
}

impl From<Usage> for Tokens {
    fn from(usage: Usage) -> Self {
        usage.tokens()
    }
}

impl TryFrom<Tokens> for Usage {
    type Error = &'static str;

    fn try_from(tokens: Tokens) -> Result<Self, Self::Error> {
        Self::new(tokens).ok_or("token counts that do not add up")
    }
}

/// Usage as states, ledgers and exports have it: the members of [`Tokens`], and two more. They are
/// spelled out, since `#[serde(flatten)]` would buffer every member of every request.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct StoredUsage {
    total_tokens: Option<u64>,
    input_tokens: Option<u64>,
    output_tokens: Option<u64>,
    cached_input_tokens: Option<u64>,
    cache_write_input_tokens: Option<u64>,
    reasoning_output_tokens: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    cache_write_5m_input_tokens: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    cache_write_1h_input_tokens: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    web_searches: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    cost_usd: Option<Cost>,
}

/// The counts, the lifetimes, the web searches and the cost, as the cache has them.
type BareUsage = ([Option<u64>; 6], [u64; 2], u32, Option<Cost>);

impl From<StoredUsage> for BareUsage {
    fn from(stored: StoredUsage) -> Self {
        let counts = [
            stored.total_tokens,
            stored.input_tokens,
            stored.output_tokens,
            stored.cached_input_tokens,
            stored.cache_write_input_tokens,
            stored.reasoning_output_tokens,
        ];
        let lifetimes = [stored.cache_write_5m_input_tokens, stored.cache_write_1h_input_tokens];
        let web_searches = stored.web_searches.unwrap_or(0);
        (counts, lifetimes.map(Option::unwrap_or_default), web_searches, stored.cost_usd)
    }
}

/// People read usage with its members named. A binary format, which the cache uses, gets the bare numbers.
impl Serialize for Usage {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let tokens = self.tokens();
        if !serializer.is_human_readable() {
            let bare: BareUsage =
                (tokens.fields(), tokens.lifetimes(), self.web_searches, self.cost());
            return bare.serialize(serializer);
        }
        let stored = StoredUsage {
            total_tokens: tokens.total_tokens,
            input_tokens: tokens.input_tokens,
            output_tokens: tokens.output_tokens,
            cached_input_tokens: tokens.cached_input_tokens,
            cache_write_input_tokens: tokens.cache_write_input_tokens,
            reasoning_output_tokens: tokens.reasoning_output_tokens,
            cache_write_5m_input_tokens: tokens.cache_write_5m_input_tokens,
            cache_write_1h_input_tokens: tokens.cache_write_1h_input_tokens,
            web_searches: Some(self.web_searches).filter(|&count| count > 0),
            cost_usd: self.cost(),
        };
        stored.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Usage {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (counts, lifetimes, web_searches, cost) = if deserializer.is_human_readable() {
            StoredUsage::deserialize(deserializer)?.into()
        } else {
            BareUsage::deserialize(deserializer)?
        };
        let tokens = Tokens::from_fields(counts).with_lifetimes(lifetimes);
        let usage = Self::try_from(tokens).map_err(de::Error::custom)?;
        Ok(Self { web_searches, ..usage }.with_cost(cost))
    }
}
