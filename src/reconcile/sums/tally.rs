//! The sum of some entries.

use serde::{Deserialize, Serialize};

use crate::model::{BlindSpot, MAX_TOKENS, Tokens, TurnState};
use crate::reconcile::entries::{Entry, EntryKind, Evidence, Observation};

/// Whether a total is whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Coverage {
    /// No gap is open: the total is what the runtime recorded.
    Reported,
    /// A gap is open, so the total is a lower bound.
    Partial,
}

/// How many turns ended in each way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Turns {
    /// Turns that ran to their end.
    pub completed: u64,
    /// Turns that ended in an error.
    pub failed: u64,
    /// Turns that somebody stopped.
    pub interrupted: u64,
    /// Turns that are running, or whose end is not captured.
    pub unfinished: u64,
}

impl Turns {
    /// All turns, however they ended.
    pub fn total(&self) -> u64 {
        self.completed + self.failed + self.interrupted + self.unfinished
    }
}

/// The things that a tally counts besides tokens.
#[derive(Clone, Copy)]
enum Count {
    // The four counts before these are of turns, by `TurnState`.
    /// Observations that count.
    Rows = 4,
    /// Counted rows that stand for a whole turn rather than one request.
    TurnRows,
    /// Counted rows that a filter left out.
    LeftOut,
    /// Counted rows whose counter may have started before the captures did.
    MayIncludeEarlier,
    /// Counted rows that are what a total holds beyond its requests.
    Remainders,
}

/// A running sum of [entries](Entry): a whole state's, or one group's.
///
/// Its serialized form is for the cache, and may change in any release.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
    total: u128,
    /// Input, output, cached, cache-write and reasoning tokens. These may wrap, but only after the
    /// total has passed its limit, which is then an error.
    parts: [u64; 5],
    /// The cache writes that are known to last five minutes, and an hour.
    lifetimes: [u64; 2],
    /// How many rows did not state each part.
    unknown: [u32; 5],
    /// The turns by their state, and then each [`Count`].
    counts: [u32; 9],
    /// The tokens that only the history knows of.
    gone: u64,
    gaps: u64,
    /// The estimated tokens of the gaps that can be sized, and how many cannot.
    likely_missing: u64,
    unsized_gaps: u64,
    /// How many requests of each kind were or may have been sent, in the order of [`BlindSpot::ALL`].
    blind_spots: [u32; BlindSpot::ALL.len()],
}

impl Tally {
    /// Adds `entry`, if it is of a kind that counts.
    pub fn add(&mut self, entry: &Entry<'_>) {
        match entry.kind {
            EntryKind::Usage(Observation {
                counted: Some(usage),
                may_include_earlier_usage,
                ..
            }) => {
                self.total += u128::from(usage.total());
                if entry.scopes[1].origin.is_gone {
                    self.gone = self.gone.wrapping_add(usage.total());
                }
                let tokens = usage.tokens();
                for (sum, count) in self.lifetimes.iter_mut().zip(tokens.lifetimes()) {
                    *sum = sum.wrapping_add(count);
                }
                for (index, part) in tokens.fields()[1..].iter().enumerate() {
                    self.parts[index] = self.parts[index].wrapping_add(part.unwrap_or(0));
                    self.unknown[index] += u32::from(part.is_none());
                }
                let is_remainder =
                    matches!(entry.evidence, Evidence::Remainder { is_alone: false, .. });
                self.counts[Count::Remainders as usize] += u32::from(is_remainder);
                self.counts[Count::Rows as usize] += 1;
                self.counts[Count::TurnRows as usize] +=
                    u32::from(!entry.is_one_request() && !is_remainder);
                self.counts[Count::MayIncludeEarlier as usize] +=
                    u32::from(may_include_earlier_usage);
            }
            EntryKind::Turn(state) => self.counts[state as usize] += 1,
            EntryKind::Gap { count, .. } => {
                self.gaps = self.gaps.wrapping_add(count);
                match entry.likely_tokens.and_then(|size| size.checked_mul(count)) {
                    Some(tokens) => self.likely_missing = self.likely_missing.wrapping_add(tokens),
                    None => self.unsized_gaps = self.unsized_gaps.wrapping_add(count),
                }
            }
            EntryKind::BlindSpot(kind) => self.blind_spots[kind as usize] += 1,
            EntryKind::Usage(_) | EntryKind::Item(_) => {}
        }
    }

    /// Notes that a filter left `entry` out.
    pub(super) fn leave_out(&mut self, entry: &Entry<'_>) {
        let counted = matches!(entry.kind, EntryKind::Usage(Observation { counted: Some(_), .. }));
        self.counts[Count::LeftOut as usize] += u32::from(counted);
    }

    pub(crate) fn merge(&mut self, other: &Self) {
        self.combine(other, 1);
    }

    /// Takes away `other`, which was merged before.
    pub(crate) fn subtract(&mut self, other: &Self) {
        self.combine(other, -1);
    }

    fn combine(&mut self, other: &Self, sign: i8) {
        self.total = self.total.wrapping_add(other.total.wrapping_mul(sign as u128));
        self.gone = self.gone.wrapping_add(other.gone.wrapping_mul(sign as u64));
        let our_gaps = [&mut self.gaps, &mut self.likely_missing, &mut self.unsized_gaps];
        let their_gaps = [&other.gaps, &other.likely_missing, &other.unsized_gaps];
        let ours = self.parts.iter_mut().chain(&mut self.lifetimes).chain(our_gaps);
        let theirs = other.parts.iter().chain(&other.lifetimes).chain(their_gaps);
        for (ours, theirs) in ours.zip(theirs) {
            *ours = ours.wrapping_add(theirs.wrapping_mul(sign as u64));
        }
        let ours = self.unknown.iter_mut().chain(&mut self.counts).chain(&mut self.blind_spots);
        let theirs = other.unknown.iter().chain(&other.counts).chain(&other.blind_spots);
        for (ours, theirs) in ours.zip(theirs) {
            *ours = ours.wrapping_add(theirs.wrapping_mul(sign as u32));
        }
    }

    pub(crate) fn overflows(&self) -> bool {
        self.total > u128::from(MAX_TOKENS)
    }

    fn count(&self, count: Count) -> u64 {
        self.counts[count as usize].into()
    }

    /// Whether the tokens are known. If a filter left all usage out, they are a true zero, unless a
    /// gap remains.
    fn is_measured(&self) -> bool {
        self.count(Count::Rows) > 0 || self.count(Count::LeftOut) > 0 && self.gaps == 0
    }

    /// The tokens. A part is known only if every counted observation states it.
    pub fn tokens(&self) -> Tokens {
        let mut fields = [None; 6];
        if self.is_measured() && !self.overflows() {
            fields[0] = u64::try_from(self.total).ok();
            for (index, field) in fields[1..].iter_mut().enumerate() {
                *field = (self.unknown[index] == 0).then_some(self.parts[index]);
            }
        }
        Tokens::from_fields(fields).with_lifetimes(self.lifetimes)
    }

    /// The least that each part can be: its sum over the observations that state it, if any does.
    pub fn tokens_at_least(&self) -> Tokens {
        let is_stated = |unknown: u32| u64::from(unknown) < self.count(Count::Rows);
        let unknown = self.unknown.map(|unknown| if is_stated(unknown) { 0 } else { unknown });
        Self { unknown, ..self.clone() }.tokens()
    }

    /// How many requests were counted, unless some source reports only whole turns.
    pub fn requests(&self) -> Option<u64> {
        (self.is_measured() && self.count(Count::TurnRows) == 0)
            .then(|| self.count(Count::Rows) - self.count(Count::Remainders))
    }

    /// How many of the tokens come from logs that were deleted or rewound.
    pub fn gone_tokens(&self) -> u64 {
        self.gone
    }

    /// How the turns ended.
    pub fn turns(&self) -> Turns {
        let count = |state: TurnState| self.counts[state as usize].into();
        Turns {
            completed: count(TurnState::Completed),
            failed: count(TurnState::Failed),
            interrupted: count(TurnState::Interrupted),
            unfinished: count(TurnState::Unfinished),
        }
    }

    /// How many gaps are open.
    pub fn gaps(&self) -> u64 {
        self.gaps
    }

    /// An estimate of the tokens that the open gaps hide. It leaves out the
    /// [gaps of unknown size](Self::unsized_gaps), and is never part of the total.
    pub fn likely_missing_tokens(&self) -> u64 {
        self.likely_missing
    }

    /// How many of the open gaps may hide any amount, as a missing sub-agent does.
    pub fn unsized_gaps(&self) -> u64 {
        self.unsized_gaps
    }

    /// Each blind spot that applies, with the number of places where it does.
    pub fn blind_spots(&self) -> impl Iterator<Item = (BlindSpot, u64)> {
        let counts = BlindSpot::ALL.iter().copied().zip(self.blind_spots.map(u64::from));
        counts.filter(|&(_, count)| count > 0)
    }

    /// Makes the tokens a measured zero, where no usage was counted because no request was made.
    pub(crate) fn mark_idle(&mut self) {
        self.counts[Count::LeftOut as usize] += 1;
    }

    /// Whether the total is whole.
    pub fn coverage(&self) -> Coverage {
        if self.gaps == 0 { Coverage::Reported } else { Coverage::Partial }
    }

    /// Whether a counter may have started before the captures did.
    pub fn may_include_earlier_usage(&self) -> bool {
        self.count(Count::MayIncludeEarlier) > 0
    }
}
