//! Sorts groups, and adds up those that `--top` leaves out.

use std::cmp::{Ordering, Reverse};

use super::group::Group;
use super::key::Key;
use super::prices::Estimate;

/// The order of a report's groups.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Sort {
    /// Groups are in the order of their keys, with unknown values last. Sessions are in the order
    /// of their starts.
    #[default]
    Key,
    /// The most tokens first.
    Tokens,
    /// The highest estimate first. Groups that are mostly unpriced come before all others.
    Cost,
    /// The most requests first.
    Requests,
    /// The most recently active first.
    Recent,
}

impl Sort {
    /// Every order.
    pub const ALL: &[Self] = &[Self::Key, Self::Tokens, Self::Cost, Self::Requests, Self::Recent];

    /// The name that flags use.
    pub fn name(self) -> &'static str {
        match self {
            Self::Key => "key",
            Self::Tokens => "tokens",
            Self::Cost => "cost",
            Self::Requests => "requests",
            Self::Recent => "recent",
        }
    }

    /// Sorts `groups`. Those that tie stay in the order of their keys.
    pub(super) fn apply(self, keys: &[Key], groups: &mut [Group]) {
        groups.sort_by(|a, b| rank(keys, a).cmp(rank(keys, b)));
        let cost = |group: &Group| group.estimate.as_ref().map_or((0, 0.0), Estimate::rank);
        match self {
            Self::Key => {}
            Self::Tokens => groups.sort_by_key(|group| Reverse(group.tally.tokens().total_tokens)),
            Self::Cost => {
                groups.sort_by(|a, b| cost(b).partial_cmp(&cost(a)).unwrap_or(Ordering::Equal))
            }
            Self::Requests => groups.sort_by_key(|group| Reverse(group.tally.requests())),
            Self::Recent => groups.sort_by_key(|group| Reverse(group.last)),
        }
    }
}

fn rank<'a>(keys: &'a [Key], group: &'a Group) -> impl Iterator<Item = impl Ord + 'a> {
    keys.iter().zip(&group.values).map(move |(key, value)| {
        // Turns and sessions sort by time, since their ids have no useful order. Attempts sort by
        // length first, so that 10 comes after 9.
        let time = group.first.filter(|_| *key == Key::Turn || keys == [Key::Session]);
        let digits = value.as_ref().filter(|_| *key == Key::Attempt).map(String::len);
        (value.is_none(), time, digits, value)
    })
}

/// The groups that `--top` leaves out, added up as one.
#[derive(Debug)]
pub(super) struct Rest {
    pub count: usize,
    pub sum: Group,
}

impl Rest {
    pub fn split_off(groups: &mut Vec<Group>, top: usize) -> Option<Self> {
        let count = groups.len().checked_sub(top)?;
        let sum = groups.drain(top..).reduce(|mut sum, group| {
            sum.merge(&group);
            sum
        })?;
        Some(Self { count, sum })
    }
}
