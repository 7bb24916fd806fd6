//! What each format implements.

use std::fmt::Debug;

use arrayvec::ArrayString;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Emitter, FormatSpec, Remarked};
use crate::json::Value;
use crate::model::{Code, Remark, Time, Tokens, Usage};

/// Turns the events of one format into facts, in two steps.
///
/// [`decode`](Self::decode) has no state, so the parts of one file can be decoded on different
/// threads. [`fold`](Self::fold) then sees the events in order, and `Self` is what it remembers.
/// Neither counts anything.
///
/// The cache stores `Self` between two lines, so it holds no content. Its serialized form may change
/// in any release, and may skip items: an audit is never cached.
pub(crate) trait Translator: Clone + Debug + Default + Serialize + DeserializeOwned {
    const SPEC: FormatSpec;

    /// What the fold needs to know of one event. It holds no content.
    type Event: Debug;

    /// Whether only this format has events like `event`. A shape that other programs log too, such
    /// as `{"type":"error"}`, is no evidence.
    ///
    /// `name` is the event's `type`, or empty. Every format is asked about every unknown event, and
    /// most can say no by that alone.
    fn recognise(event: Value<'_>, name: &str) -> bool;

    /// `None` if `event` does not have the shape of this format's events.
    fn decode(event: Value<'_>) -> Option<Decoded<Self::Event>>;

    /// What [`decode`](Self::decode) would make of `line`, where its first bytes are enough to
    /// tell, and the part of it that was not looked at.
    ///
    /// It need only match the runtime's own spelling. Any other line is simply decoded.
    fn skim(_line: &[u8]) -> Option<(Decoded<Self::Event>, &[u8])> {
        None
    }

    /// Whether `line` looks like an event that reports no new usage, and of which little is read.
    /// It is then validated and decoded without being parsed. A wrong guess costs only time.
    fn is_bulk(_line: &[u8], _earlier: &mut EarlierUsage) -> bool {
        false
    }

    /// Whether a line of stderr might quote JSON that decodes to `event`.
    fn may_be_quoted_in_noise(_event: &Self::Event) -> bool {
        false
    }

    /// States the facts that `event` establishes, or returns the code of what is wrong with it.
    ///
    /// A fact must hold whatever comes later in the capture.
    fn fold(&mut self, event: Self::Event, out: &mut Emitter) -> Result<(), Code>;

    /// Finds the remarks of `event`. It is called only if some are wanted.
    fn remarks(_event: Value<'_>, _out: &mut Remarked) {}

    /// Corrects a remark of the event that was last folded, or drops it.
    fn review(&self, remark: Remark) -> Option<Remark> {
        Some(remark)
    }

    /// States the facts that depend on the capture ending here.
    fn close(&mut self, _out: &mut Emitter) {}

    /// Whether a turn is running of which no fact tells yet.
    fn has_unstated_turn(&self) -> bool {
        false
    }
}

/// What [`Translator::is_bulk`] has noticed in earlier lines. No result depends on it.
#[derive(Debug, Default)]
pub(crate) struct EarlierUsage {
    /// A request came with its id, so a running counter only says the same again.
    pub(crate) had_id: bool,
    /// The first digits of the last running counter.
    pub(crate) counter: [u8; 8],
}

/// The name of an unknown event type, cut to a length that needs no allocation.
type TypeName = ArrayString<64>;

/// What an event of the right shape turned out to be.
#[derive(Debug)]
pub(crate) enum Decoded<E> {
    Event(E),
    /// An event whose usage has counts that we do not understand. What is known of it counts, and
    /// the rest is a gap.
    Drifted(E),
    /// A known event that has no bearing on usage.
    Ignored,
    Unknown {
        name: TypeName,
        carries_usage: bool,
    },
    /// A known event that lacks what it must have.
    Invalid(Code),
}

impl<E> Decoded<E> {
    pub(crate) const BAD_USAGE: Self = Self::Invalid(Code::InvalidUsage);
    pub(crate) const MALFORMED: Self = Self::Invalid(Code::MalformedLine);

    /// An event of the type whose name is made of `name_parts`.
    pub(crate) fn unknown(name_parts: &[&str], event: Value<'_>) -> Self {
        let mut name = TypeName::new();
        for part in name_parts {
            let fits = part.floor_char_boundary(name.remaining_capacity());
            name.push_str(&part[..fits]);
            if fits < part.len() {
                break;
            }
        }
        Self::Unknown { name, carries_usage: event.carries_token_counts() }
    }

    /// The events of one document, as one. If some of it is not understood, the rest still counts.
    pub(crate) fn all_of(parts: impl IntoIterator<Item = Self>) -> Decoded<Vec<E>> {
        let (mut events, mut has_drifted) = (Vec::new(), false);
        for part in parts {
            has_drifted |= matches!(
                part,
                Self::Drifted(_) | Self::Invalid(_) | Self::Unknown { carries_usage: true, .. }
            );
            if let Self::Event(event) | Self::Drifted(event) = part {
                events.push(event);
            }
        }
        Decoded::Event(events).drifted_if(has_drifted)
    }

    /// The same event, [drifted](Self::Drifted) if its usage `has_drifted`.
    #[inline(always)]
    pub(crate) fn drifted_if(self, has_drifted: bool) -> Self {
        match self {
            Self::Event(event) if has_drifted => Self::Drifted(event),
            other => other,
        }
    }

    #[inline(always)]
    pub(crate) fn map<F>(self, wrap: impl FnOnce(E) -> F) -> Decoded<F> {
        match self {
            Self::Event(event) => Decoded::Event(wrap(event)),
            Self::Drifted(event) => Decoded::Drifted(wrap(event)),
            Self::Ignored => Decoded::Ignored,
            Self::Unknown { name, carries_usage } => Decoded::Unknown { name, carries_usage },
            Self::Invalid(code) => Decoded::Invalid(code),
        }
    }
}

/// If `text` starts with `opening` and then a short string without escapes: that string, and what
/// follows its closing quote.
#[inline(always)]
pub(crate) fn string_after<'a>(text: &'a [u8], opening: &str) -> Option<(&'a [u8], &'a [u8])> {
    let rest = text.strip_prefix(opening.as_bytes())?;
    let end = crate::json::nearby([b'"', b'\\'], &rest[..rest.len().min(80)])?;
    Some((&rest[..end], rest[end..].strip_prefix(b"\"")?))
}

/// Reads a usage object in which input includes the cache and output includes reasoning. The `keys`
/// are those of input, output, cached, cache-write and reasoning.
#[inline(always)]
pub(crate) fn nested_usage(object: Value<'_>, keys: [&str; 5]) -> Option<Usage> {
    nested_counts(object.pick(keys))
}

/// The same, from the members under those keys.
#[inline(always)]
pub(crate) fn nested_counts(
    [input, output, cached, cache_write, reasoning]: [Value<'_>; 5],
) -> Option<Usage> {
    Usage::new(Tokens::from_fields([
        None,
        Some(input.count()?),
        Some(output.count()?),
        cached.optional_count()?,
        cache_write.optional_count()?,
        reasoning.optional_count()?,
    ]))
}

/// The time in a member that holds an RFC 3339 string.
pub(crate) fn time_in(member: Value<'_>) -> Option<Time> {
    member.str().and_then(Time::parse)
}

/// Whether `usage` has a count other than zero, at any depth, under a key that `is_known` refuses.
#[inline(always)]
pub(crate) fn has_unknown_counts(usage: Value<'_>, is_known: impl Fn(&str) -> bool) -> bool {
    usage.members().any(|(key, value)| !is_known(key) && value.holds_nonzero_number())
}
