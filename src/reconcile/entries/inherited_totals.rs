//! How much of a fork's session total is its parent's.
//!
//! A Claude Code fork's `cost-state` goes on from where its parent's stood. If that starting point
//! cannot be told, the fork's totals are of no use, and only its own requests count. A Qwen
//! Code fork's counter begins with the sum of its copies, which its chat states.

use std::sync::Arc;

use super::context::{Context, CounterHistory};
use super::usage_by_model::UsageByModel;
use crate::model::{Covers, Role, Time, Until};
use crate::reconcile::facts::{Placed, ThreadFacts};

/// Where the totals of `thread` that [inherit](crate::model::Total::inherits) began, or `None` if
/// that cannot be told.
pub(super) fn starting_point(context: &Context<'_>, thread: &ThreadFacts) -> Option<UsageByModel> {
    context.starting_points.of(&thread.key, || work_out(context, thread))
}

fn work_out(context: &Context<'_>, thread: &ThreadFacts) -> Option<UsageByModel> {
    let mut totals = thread.totals.items().iter();
    if let Some(copies) = totals.find(|total| total.fact.covers == Covers::Copies) {
        return Some(UsageByModel::of(&copies.fact));
    }
    let began = || {
        let own = thread.requests().filter(|request| request.fact.role.has_usage());
        own.filter_map(|request| request.place.time).min()
    };
    if thread.about.ancestor.is_none() {
        return (!may_have_lost_its_copies(context, thread, began)).then(UsageByModel::default);
    }
    let began = began()?;
    let parent = history_of(context, context.threads.ancestors(thread).next()?);
    let earlier_totals = parent.totals.partition_point(|(time, _)| *time <= began);
    let (written, start) = parent.totals[..earlier_totals].last()?;
    let requests_until = |time| parent.request_times.partition_point(|other| *other <= time);
    if requests_until(began) == requests_until(*written) {
        return Some(start.clone());
    }
    // The parent made requests between that total and the fork, so its capture is stale or its
    // process was still running. If nothing follows those requests, adding them counts nothing twice.
    let ends_at_fork = earlier_totals == parent.totals.len()
        && requests_until(began) == parent.request_times.len();
    ends_at_fork.then(|| {
        let mut start = start.clone();
        start.add_all(&parent.after_last_total);
        start
    })
}

/// Whether lines are missing before the thread's first request. They may have been a fork's copies,
/// which are the only sign that its totals include a parent's.
fn may_have_lost_its_copies(
    context: &Context<'_>,
    thread: &ThreadFacts,
    began: impl Fn() -> Option<Time>,
) -> bool {
    let missing_lines = thread.gaps.items().iter().filter(|gap| match &gap.fact.until {
        Until::Identity(line) => context.store.find_request(thread.key.runtime, line).is_none(),
        _ => false,
    });
    let in_record = missing_lines.filter(|gap| !gap.place.scope.is_stream());
    in_record.map(|gap| gap.place.time).min().is_some_and(|first| first <= began())
}

fn history_of(context: &Context<'_>, parent: &ThreadFacts) -> Arc<CounterHistory> {
    context.counter_histories.of(&parent.key, || read_history(context, parent).into())
}

fn read_history(context: &Context<'_>, parent: &ThreadFacts) -> CounterHistory {
    let inheriting = parent.totals.items().iter().filter(|total| total.fact.inherits);
    let mut totals: Vec<_> = inheriting
        .filter_map(|total| Some((total.place.time?, UsageByModel::of(&total.fact))))
        .collect();
    totals.sort_by_key(|(time, total)| (*time, total.tokens()));
    // After a kill, the next process goes on from an older total. The highest so far is the safe one.
    for at in 1..totals.len() {
        if totals[at].1.tokens() < totals[at - 1].1.tokens() {
            totals[at].1 = totals[at - 1].1.clone();
        }
    }
    let last_total = totals.last().map(|(time, _)| *time);
    let mut history = CounterHistory { totals, ..CounterHistory::default() };
    let family = context.threads.with_descendants(parent);
    for Placed { fact, place } in family.into_iter().flat_map(ThreadFacts::requests) {
        if matches!(fact.role, Role::Own | Role::Relayed) {
            history.request_times.extend(place.time);
            if place.time > last_total {
                history.after_last_total.add(&place.scope.model, fact.usage);
            }
        }
    }
    history.request_times.sort_unstable();
    history
}
