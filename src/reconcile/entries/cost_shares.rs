//! A cost that a runtime records for a whole turn or session, and not for each request.
//!
//! Claude Code states only what each model has cost so far. Each request gets its share of what the
//! figure gained in the request's stretch of time, so that a day, a window or an export has its part.
//! A total's remainder then has what the requests leave over.
//!
//! Telemetry states a cost for each request, but a share comes first. The shares add up to the
//! runtime's figure only if every request takes one, and an event's cost may include an advisor's
//! request to another model.

use std::sync::Arc;

use super::context::{Context, CostedStretch};
use super::inherited_totals;
use super::usage_by_model::UsageByModel;
use crate::model::{Covers, Purpose, Request, Total, Usage};
use crate::reconcile::facts::{Placed, ThreadFacts};

/// The stretches of one session that have a recorded cost, in order of time.
pub(super) struct CostShares(Option<Arc<[CostedStretch]>>);

impl CostShares {
    /// The shares of the totals that cover `thread`, which may be those of the session it works for.
    pub(super) fn of(context: &Context<'_>, thread: &ThreadFacts) -> Self {
        let threads = context.threads;
        let covers_children = thread.key.runtime.rules().totals_cover_children;
        let root =
            covers_children.then(|| threads.relative(thread, threads.root(thread))).flatten();
        let session = root.unwrap_or(thread);
        if !session.totals.items().iter().any(has_cost) {
            return Self(None);
        }
        Self(Some(context.costed_stretches.of(&session.key, || stretches(context, session).into())))
    }

    /// The `usage` that counts for `request`, with its share if it takes one.
    pub(super) fn apply(&self, request: &Placed<Request>, usage: Usage) -> Usage {
        let Some(stretches) = self.0.as_ref().filter(|_| takes_share(request)) else {
            return usage;
        };
        let share = || {
            let time = request.place.time;
            let at = stretches.partition_point(|it| it.until.is_some() && it.until < time);
            let stretch = stretches.get(at).filter(|it| time.is_none() || it.from <= time)?;
            stretch
                .usage
                .of_any_spelling(request.place.scope.model.as_deref()?)?
                .cost_of_part(usage)
        };
        usage.with_cost(share().or(usage.cost()))
    }
}

/// A request keeps a cost that its log states. So does a probe, which is in no total.
fn takes_share(Placed { fact, place }: &Placed<Request>) -> bool {
    fact.usage.cost().is_none()
        || place.scope.is_telemetry() && place.scope.purpose != Some(Purpose::Probe)
}

fn has_cost(total: &Placed<Box<Total>>) -> bool {
    total.fact.usage.iter().any(|(_, usage)| usage.cost().is_some())
}

/// The stretches of the series that covers the most. As with remainders, a stream's wins a tie.
fn stretches(context: &Context<'_>, session: &ThreadFacts) -> Vec<CostedStretch> {
    let all_series = session.totals.items().chunk_by(|a, b| a.fact.series == b.fact.series);
    let candidates = all_series.filter(|series| series.iter().any(has_cost)).map(|series| {
        let stretches = of_series(context, session, series);
        let tokens = stretches.iter().map(|it| it.usage.tokens()).fold(0, u64::saturating_add);
        ((tokens, series.iter().any(|total| total.place.scope.is_stream())), stretches)
    });
    candidates.max_by_key(|(worth, _)| *worth).map(|(_, stretches)| stretches).unwrap_or_default()
}

fn of_series(
    context: &Context<'_>,
    session: &ThreadFacts,
    series: &[Placed<Box<Total>>],
) -> Vec<CostedStretch> {
    let mut totals: Vec<_> = series.iter().map(|total| &*total.fact).collect();
    totals.sort_by_key(|total| (total.until.is_none(), total.until, total.tokens()));
    let mut level = UsageByModel::default();
    if totals.iter().any(|total| total.inherits) {
        let Some(start) = inherited_totals::starting_point(context, session) else {
            return Vec::new();
        };
        level = start;
    }
    let mut stretches: Vec<CostedStretch> = Vec::new();
    for total in totals {
        let stated = UsageByModel::of(total);
        let (from, usage) = match total.covers {
            Covers::Copies => continue,
            Covers::From(from) => (from, stated),
            Covers::Thread if stated.tokens() <= level.tokens() => continue,
            Covers::Thread => {
                let gain = stated.beyond(&level);
                level = stated;
                (None, gain)
            }
        };
        // Totals that end together, or have no times, cannot be told apart by a request's time.
        match stretches.last_mut().filter(|last| last.until == total.until) {
            Some(last) => last.usage.add_all(&usage),
            None => stretches.push(CostedStretch { from, until: total.until, usage }),
        }
    }
    stretches
}
