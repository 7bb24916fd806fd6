//! Reads the values of a line, straight off simd-json's tape or off an outline.

use std::cell::RefCell;

use simd_json::{Node, StaticNode};

use super::escapes::SURROGATE_MARK;
use super::outline::{Cursor, unrolled};
use crate::model::id::{self, MAX_ID_UNITS};
use crate::model::{Id, MAX_TOKENS};

/// A JSON value, or the absence of one, so that lookups chain without a check at each step.
#[derive(Clone, Copy, Debug)]
pub struct Value<'a>(Source<'a>);

#[derive(Clone, Copy, Debug)]
enum Source<'a> {
    Tape {
        /// The value's own node and then its descendants; empty if it is absent.
        nodes: &'a [Node<'a>],
        surrogates: Surrogates,
    },
    Outline(Cursor<'a>),
}

/// Whether some lone surrogate of the line was replaced. The enum is as wide as a word, like the
/// other fields of a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(usize)]
enum Surrogates {
    None,
    Marked,
}

impl<'a> Value<'a> {
    pub(crate) const ABSENT: Self = Self::on_tape(&[], false);

    #[inline(always)]
    pub(super) const fn on_tape(nodes: &'a [Node<'a>], marked: bool) -> Self {
        Self(Source::Tape {
            nodes,
            surrogates: if marked { Surrogates::Marked } else { Surrogates::None },
        })
    }

    #[inline(always)]
    pub(super) fn in_outline(cursor: Cursor<'a>) -> Self {
        Self(Source::Outline(cursor))
    }

    /// The value's nodes and whether surrogates were marked, for a lookup that only a tape can
    /// answer. An outline gives no nodes, and is marked as insufficient.
    #[inline(always)]
    fn tape(self) -> (&'a [Node<'a>], bool) {
        match self.0 {
            Source::Tape { nodes, surrogates } => (nodes, surrogates == Surrogates::Marked),
            Source::Outline(cursor) => cursor.give_up(),
        }
    }

    /// The value itself, and every value within it at any depth.
    fn descendants(self) -> impl Iterator<Item = Self> {
        let (nodes, marked) = self.tape();
        nodes.chunks(1).map(move |nodes| Self::on_tape(nodes, marked))
    }

    /// The member named `key`. If the key is repeated, the last member wins, as in JavaScript.
    #[inline(always)]
    pub fn get(self, key: &str) -> Self {
        let [value] = self.pick([key]);
        value
    }

    /// The members named `keys`, found in one pass. Inlining turns each comparison with a key into
    /// a few instructions instead of a call.
    #[inline(always)]
    pub(crate) fn pick<const N: usize>(self, keys: [&str; N]) -> [Self; N] {
        let mut found = [Self::ABSENT; N];
        match self.0 {
            Source::Outline(cursor) => {
                let members = cursor.pick(keys);
                unrolled!(index in N, {
                    found[index] = members[index].map_or(Self::ABSENT, Self::in_outline);
                });
            }
            Source::Tape { nodes, surrogates } => {
                let mut members: [&[Node<'a>]; N] = [&[]; N];
                let [Node::Object { .. }, rest @ ..] = nodes else { return found };
                let mut rest = rest;
                while let [Node::String(name), after_name @ ..] = rest {
                    rest = after_name;
                    let Some(value) = split_value(&mut rest) else { break };
                    // The index is kept apart from the store, so that `members` stays in memory
                    // and is not shuffled between registers for each key.
                    let index = 'search: {
                        unrolled!(nth in N, {
                            if keys[nth] == *name {
                                break 'search nth;
                            }
                        });
                        N
                    };
                    if let Some(member) = members.get_mut(index) {
                        *member = value;
                    }
                }
                unrolled!(index in N, {
                    found[index] = Self(Source::Tape { nodes: members[index], surrogates });
                });
            }
        }
        found
    }

    /// The members of an object, in order and with any repeats.
    #[inline]
    pub fn members(self) -> impl Iterator<Item = (&'a str, Self)> {
        let (nodes, marked) = if self.is_object() { self.tape() } else { (&[][..], false) };
        let mut rest = nodes.get(1..).unwrap_or_default();
        std::iter::from_fn(move || {
            let (Node::String(key), after_key) = rest.split_first()? else { return None };
            rest = after_key;
            Some((*key, Self::on_tape(split_value(&mut rest)?, marked)))
        })
    }

    /// The elements of an array.
    pub fn elements(self) -> impl Iterator<Item = Self> {
        let (nodes, marked) = if self.is_array() { self.tape() } else { (&[][..], false) };
        let mut rest = nodes.get(1..).unwrap_or_default();
        std::iter::from_fn(move || Some(Self::on_tape(split_value(&mut rest)?, marked)))
    }

    /// Whether there is a value, even `null`.
    #[inline]
    pub fn exists(self) -> bool {
        !matches!(self.0, Source::Tape { nodes: [], .. })
    }

    /// Whether the value is absent or `null`.
    #[inline]
    pub fn is_nothing(self) -> bool {
        match self.0 {
            Source::Tape { nodes, .. } => {
                matches!(nodes, [] | [Node::Static(StaticNode::Null), ..])
            }
            Source::Outline(cursor) => cursor.bytes().starts_with(b"n"),
        }
    }

    /// Whether the value is an object.
    #[inline]
    pub fn is_object(self) -> bool {
        match self.0 {
            Source::Tape { nodes, .. } => matches!(nodes, [Node::Object { .. }, ..]),
            Source::Outline(cursor) => cursor.bytes().starts_with(b"{"),
        }
    }

    #[inline]
    pub(crate) fn has_members(self) -> bool {
        match self.0 {
            Source::Tape { nodes, .. } => matches!(nodes, [Node::Object { .. }, _, ..]),
            Source::Outline(cursor) => cursor.bytes().starts_with(b"{\""),
        }
    }

    /// Whether the value is an array.
    pub fn is_array(self) -> bool {
        match self.0 {
            Source::Tape { nodes, .. } => matches!(nodes, [Node::Array { .. }, ..]),
            Source::Outline(cursor) => cursor.bytes().starts_with(b"["),
        }
    }

    pub(crate) fn has_elements(self) -> bool {
        match self.0 {
            Source::Tape { nodes, .. } => matches!(nodes, [Node::Array { .. }, _, ..]),
            Source::Outline(cursor) => matches!(cursor.bytes(), [b'[', next, ..] if *next != b']'),
        }
    }

    /// The text of a string.
    #[inline]
    pub fn str(self) -> Option<&'a str> {
        match self.0 {
            Source::Tape { nodes: [Node::String(text), ..], .. } => Some(text),
            Source::Tape { .. } => None,
            Source::Outline(cursor) => cursor.str(),
        }
    }

    /// Whether the value is a string that starts with `opening`, which has only printable ASCII. An
    /// outline can tell that even if the string has escapes.
    pub fn starts_with(self, opening: &str) -> bool {
        match self.0 {
            Source::Tape { .. } => self.str().is_some_and(|text| text.starts_with(opening)),
            Source::Outline(cursor) => cursor.starts_with(opening),
        }
    }

    /// The value of a Boolean.
    pub fn bool(self) -> Option<bool> {
        match self.0 {
            Source::Tape { nodes: [Node::Static(StaticNode::Bool(value)), ..], .. } => Some(*value),
            Source::Tape { .. } => None,
            Source::Outline(cursor) => match cursor.bytes().first()? {
                b't' => Some(true),
                b'f' => Some(false),
                _ => None,
            },
        }
    }

    /// The value of a number, as JavaScript holds it.
    #[inline]
    pub fn number(self) -> Option<f64> {
        let node = match self.0 {
            Source::Tape { nodes, .. } => nodes.first()?,
            Source::Outline(cursor) => return cursor.number(),
        };
        match *node {
            Node::Static(StaticNode::U64(number)) => Some(number as f64),
            Node::Static(StaticNode::I64(number)) => Some(number as f64),
            Node::Static(StaticNode::F64(number)) => Some(number),
            _ => None,
        }
    }

    /// A whole number that JavaScript keeps exact, however it is spelled: `12`, `12.0`, `1.2e1`.
    #[inline]
    pub(crate) fn integer(self) -> Option<i64> {
        if let Source::Tape { nodes: &[Node::Static(StaticNode::U64(whole)), ..], .. } = self.0 {
            return (whole <= MAX_TOKENS).then_some(whole.cast_signed());
        }
        let number = self.number()?;
        let whole = number as i64;
        (whole as f64 == number && whole.unsigned_abs() <= MAX_TOKENS).then_some(whole)
    }

    #[inline]
    pub(crate) fn count(self) -> Option<u64> {
        self.integer()?.try_into().ok()
    }

    /// A count that may be absent. The result is `Some(None)` if it is absent or `null`, and `None`
    /// if it is invalid.
    #[inline]
    pub(crate) fn optional_count(self) -> Option<Option<u64>> {
        if self.is_nothing() { Some(None) } else { self.count().map(Some) }
    }

    pub(crate) fn is_true(self) -> bool {
        self.bool() == Some(true)
    }

    /// A string that is fit to be an id: not empty, within the bound, with no lone surrogate.
    pub(crate) fn id_str(self) -> Option<&'a str> {
        let marked = matches!(self.0, Source::Tape { surrogates: Surrogates::Marked, .. });
        self.str().filter(|text| {
            !text.is_empty()
                && (text.len() <= MAX_ID_UNITS || text.encode_utf16().count() <= MAX_ID_UNITS)
                && !(marked && text.contains(SURROGATE_MARK))
        })
    }

    pub(crate) fn id(self) -> Option<Id> {
        self.id_str().map(Id::from)
    }

    /// The same as [`id`](Self::id), but without an allocation for an id that most events repeat,
    /// such as a thread's.
    pub(crate) fn repeated_id(self) -> Option<Id> {
        let Source::Outline(cursor) = self.0 else { return self.id_str().map(id::repeated) };
        // The last two ids came from outlines, so they have no escapes. They can be compared with
        // the raw bytes, with no search for the end of the string.
        thread_local!(static PLAIN: RefCell<[Option<Id>; 2]> = const { RefCell::new([None, None]) });
        PLAIN.with_borrow_mut(|plain| {
            if let Some(known) = plain.iter().flatten().find(|id| cursor.is(id)) {
                return Some(known.clone());
            }
            let id = id::repeated(self.id_str()?);
            plain[1] = plain[0].replace(id.clone());
            Some(id)
        })
    }

    pub(crate) fn has_marked_surrogates(self) -> bool {
        self.tape().1
    }

    /// Whether the value is, or has at any depth, a number other than zero.
    pub(crate) fn holds_nonzero_number(self) -> bool {
        self.descendants().filter_map(Self::number).any(|number| number != 0.0)
    }

    /// The length of all the strings in the value.
    pub(crate) fn text_bytes(self) -> u64 {
        self.descendants().filter_map(Self::str).map(|text| text.len() as u64).sum()
    }

    /// Whether some member at any depth looks like a count of tokens.
    pub(crate) fn carries_token_counts(self) -> bool {
        self.tape().0.windows(2).any(|pair| match pair {
            [Node::String("tokens"), Node::Object { len: 1.., .. }] => true,
            [
                Node::String(key),
                Node::Static(StaticNode::U64(_) | StaticNode::I64(_) | StaticNode::F64(_)),
            ] => ["_tokens", "Tokens", "_token_count"]
                .iter()
                .find_map(|end| key.strip_suffix(end))
                .is_some_and(|kind| {
                    matches!(kind, "input" | "output" | "total" | "prompt" | "completion")
                }),
            _ => false,
        })
    }
}

/// Takes the first value, with all its descendants, off the front of `nodes`.
#[inline(always)]
fn split_value<'a>(nodes: &mut &'a [Node<'a>]) -> Option<&'a [Node<'a>]> {
    let descendants = match nodes.first()? {
        Node::Object { count, .. } | Node::Array { count, .. } => *count,
        _ => 0,
    };
    nodes.split_off(..=descendants)
}

#[cfg(test)]
mod tests {
    use crate::json::Validator;

    #[test]
    fn an_id_that_was_seen_before_is_not_taken_for_one_that_starts_like_it() {
        let ids = ["ab", "ab", "abc", "a", "", "ab", "é", "ab"];
        for id in ids {
            let text = format!(r#"{{"id":"{id}","b":"c"}}"#);
            let padded = [text.as_bytes(), &[0; 64]].concat();
            let read =
                Validator::default().read(&padded, text.len(), |root| root.get("id").repeated_id());
            assert_eq!(read.unwrap().as_deref(), Some(id).filter(|id| !id.is_empty()));
        }
    }
}
