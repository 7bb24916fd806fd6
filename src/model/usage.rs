//! Token counts, in which "not measured" is a value of its own.

use std::num::NonZeroU64;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// The largest count or sum: 2^53 - 1, the last integer that every JSON reader keeps exact.
pub const MAX_TOKENS: u64 = (1 << 53) - 1;

/// A count that may be unknown, stored off by one so that it takes a single word.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Count(Option<NonZeroU64>);

impl Count {
    const ZERO: Self = Self(Some(NonZeroU64::MIN));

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
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Usage {
    total: u64,
    output: Count,
    cached: Count,
    cache_write: Count,
    reasoning: Count,
    /// The cache writes that are known to last five minutes, and an hour. The rest is unknown.
    lifetimes: [u32; 2],
}

impl Usage {
    pub(crate) const ZERO: Self = Self {
        total: 0,
        output: Count::ZERO,
        cached: Count::ZERO,
        cache_write: Count::ZERO,
        reasoning: Count::ZERO,
        lifetimes: [0; 2],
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
                lifetimes: [0; 2],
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
            .map(|usage| Self { lifetimes: self.lifetimes.max(other.lifetimes), ..usage })
    }

    /// What `self` holds beyond `other`, which may be nothing.
    ///
    /// The total is exact. Where the two split it differently, each part is cut to what fits.
    pub(crate) fn beyond(self, other: Self) -> Self {
        let total = self.total.saturating_sub(other.total);
        let less = |ours: Count, theirs: Count, most: Option<u64>| {
            Some(ours.get()?.saturating_sub(theirs.get().unwrap_or(0)).min(most?))
        };
        let output = less(self.output, other.output, Some(total));
        let input = output.map(|output| total - output);
        let lifetimes =
            [0, 1].map(|at| self.lifetimes[at].saturating_sub(other.lifetimes[at]).into());
        Self {
            total,
            output: Count::new(output),
            cached: Count::new(less(self.cached, other.cached, input)),
            cache_write: Count::new(less(self.cache_write, other.cache_write, input)),
            reasoning: Count::new(less(self.reasoning, other.reasoning, output)),
            lifetimes: [0; 2],
        }
        .with_lifetimes(lifetimes)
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
        Some(Self::new(Tokens::from_fields(fields))?.with_lifetimes(lifetimes))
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

/// People read usage as [`Tokens`]. A binary format, which the cache uses, gets the bare numbers.
impl Serialize for Usage {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let tokens = self.tokens();
        if serializer.is_human_readable() {
            tokens.serialize(serializer)
        } else {
            (tokens.fields(), tokens.lifetimes()).serialize(serializer)
        }
    }
}

impl<'de> Deserialize<'de> for Usage {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let tokens = if deserializer.is_human_readable() {
            Tokens::deserialize(deserializer)?
        } else {
            let (fields, lifetimes) = Deserialize::deserialize(deserializer)?;
            Tokens::from_fields(fields).with_lifetimes(lifetimes)
        };
        Self::try_from(tokens).map_err(de::Error::custom)
    }
}
