//! What is left of an earlier reading of a thread, once a later reading has had its say.
//!
//! The later reading wins wherever it speaks. Requests that it no longer has, as after a rewind,
//! were paid for all the same, so they stay. What only said that the earlier reading ended there,
//! such as a torn line or an open turn, goes.

use hashbrown::{HashMap, HashSet};

use super::store::FactStore;
use super::thread::ThreadFacts;
use crate::model::{About, Code, Fact, Role, TurnState};
use crate::runtimes::Place;

/// How two readings are related.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Succession {
    /// Both are of one path.
    SameFile,
    /// Both are of one path, and the earlier may have named the same usage by other ids.
    Corrected,
    /// They are of two paths, which may be a moved file or two parts of one thread.
    OtherFile,
}

/// The facts of `earlier` that outlive `later`, or `None` if all of them do.
pub(crate) fn outlived(
    earlier: &FactStore,
    later: &FactStore,
    succession: Succession,
) -> Option<FactStore> {
    let successor = |old: &ThreadFacts| {
        let new = &later.threads[later.threads.index_of(&old.key)?];
        let is_continued = succession != Succession::OtherFile || overlaps(old, new, later);
        (is_continued && !old.key.id.is_empty()).then_some(new)
    };
    let successors: Vec<_> = earlier.threads.iter().map(successor).collect();
    // The gaps from before a capture named a thread are stated again by its later reading.
    let is_continued =
        succession != Succession::OtherFile || successors.iter().any(Option::is_some);
    let has_nameless = || earlier.threads.iter().any(|thread| thread.key.id.is_empty());
    if successors.iter().all(Option::is_none) && !(is_continued && has_nameless()) {
        return None;
    }
    let mut kept = FactStore::default();
    for (old, new) in earlier.threads.iter().zip(successors) {
        let facts = match new {
            None if old.key.id.is_empty() => Vec::new(),
            None => old.facts().collect(),
            Some(_) if succession == Succession::Corrected => Vec::new(),
            Some(new) => lost_facts(old, new),
        };
        for (fact, place) in facts {
            kept.insert(&old.key, place.clone(), fact);
        }
    }
    Some(kept)
}

/// Whether `old` has a request of `new`, or has no usage by which to tell.
fn overlaps(old: &ThreadFacts, new: &ThreadFacts, later: &FactStore) -> bool {
    let mut paid = old.requests().filter(|request| request.fact.role.has_usage()).peekable();
    paid.peek().is_none() && old.totals.items().is_empty()
        || paid.any(|request| {
            let found = later.find_request(old.key.runtime, &request.fact.id);
            found.is_some_and(|(thread, _)| thread.key == new.key)
        })
}

/// The facts of `old` that `new` lacks, or none if no usage is among them.
fn lost_facts<'a>(old: &'a ThreadFacts, new: &ThreadFacts) -> Vec<(Fact, &'a Place)> {
    let roles: HashMap<&str, Role> =
        new.requests().map(|request| (&*request.fact.id, request.fact.role)).collect();
    // A fork's copy of a request does not stand in for the request itself.
    let is_lost = |id: &str, role: Role| roles.get(id).is_none_or(|&new| new > role);
    let paid = old.requests().filter(|it| it.fact.role.has_usage());
    let last_lost =
        paid.filter(|it| is_lost(&it.fact.id, it.fact.role)).map(|it| it.place.line).max();
    let totals: HashSet<_> =
        new.totals.items().iter().map(|total| (&total.fact.series, &total.fact.id)).collect();
    let highest = new.totals.items().iter().map(|total| total.fact.tokens()).max();
    let has_lost_total = old.totals.items().iter().any(|total| {
        Some(total.fact.tokens()) > highest
            && !totals.contains(&(&total.fact.series, &total.fact.id))
    });
    if last_lost.is_none() && !has_lost_total {
        return Vec::new();
    }
    let turns: HashSet<_> = new.turns.items().iter().map(|turn| &turn.fact.id).collect();
    let messages: HashSet<_> = new.messages.items().iter().map(|it| it.fact.key).collect();
    let gaps: HashSet<_> = new.gaps.items().iter().map(|it| (it.fact.code, it.fact.key)).collect();
    let stays = |(fact, place): &(Fact, &Place)| match fact {
        Fact::Request(request) => is_lost(&request.id, request.role),
        Fact::Total(total) => !totals.contains(&(&total.series, &total.id)),
        Fact::Turn(turn) => turn.state != TurnState::Unfinished && !turns.contains(&turn.id),
        Fact::Message(message) => !messages.contains(&message.key),
        Fact::Gap(gap) => {
            gap.code != Code::UnfinishedTurn
                && place.line().is_some_and(|line| Some(line) < last_lost)
                && !gaps.contains(&(gap.code, gap.key))
        }
        _ => true,
    };
    // How far the earlier reading got must not close a gap at the end of the later one.
    let without_reach = |(fact, place)| match fact {
        Fact::About(about) => (Fact::About(About { lines_read: [].into(), ..about }), place),
        fact => (fact, place),
    };
    old.facts().filter(stays).map(without_reach).collect()
}
