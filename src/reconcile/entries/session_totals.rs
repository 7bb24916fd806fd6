//! What a runtime's own totals hold beyond the requests that are known one by one.
//!
//! Titles, compactions and other side requests are often in a session's total and nowhere else. The
//! difference is a remainder, and counts. A session may have several series of totals, such as the
//! `cost-state` lines of a Claude Code transcript and the results of its streams. Each series gives
//! a lower bound on the side requests, so the series with the largest remainder is the one used.

use std::borrow::Cow;
use std::collections::BTreeMap;

use super::context::Context;
use super::cost_shares::CostShares;
use super::draft::Draft;
use super::usage_by_model::UsageByModel;
use super::{final_counts, inherited_totals, unnamed_sub_agents, warm_up_agents};
use crate::model::{Covers, Id, Purpose, Role, Time, Total, Usage, id, model_name};
use crate::reconcile::facts::{Placed, ThreadFacts};
use crate::runtimes::{Place, Scope};

/// The usage of one model that only a total shows.
#[derive(Debug)]
pub(super) struct Remainder {
    pub(super) id: Id,
    pub(super) usage: Usage,
    /// A total that gives this remainder on its own, for an export to restate.
    pub(super) total: Total,
    pub(super) place: Place,
    /// None of the requests that the total covers is known.
    pub(super) is_alone: bool,
}

/// A request that a total may cover.
#[derive(Clone)]
struct KnownRequest<'a> {
    time: Option<Time>,
    model: &'a Option<Id>,
    provider: &'a Option<Id>,
    usage: Usage,
    /// The path of the stream that shows the request or its turn.
    stream: Option<&'a str>,
    /// Only telemetry has it, and it is no part of the conversation.
    is_side_request: bool,
}

/// A total is written at most this long after the last line that has a time.
const LATEST_TOTAL_MILLIS: i64 = 10 * 60 * 1000;

/// The models of the known requests, each with its provider.
type KnownModels<'a> = BTreeMap<&'a Id, &'a Option<Id>>;

/// A total that holds more than the known requests and the earlier remainders of its series.
struct Excess<'a> {
    /// The total, less what a fork inherited.
    total: Total,
    place: &'a Place,
    rest: UsageByModel,
    is_alone: bool,
}

/// The remainders of `draft`'s thread.
pub(super) fn remainders(context: &Context<'_>, draft: &Draft<'_>) -> Vec<Remainder> {
    let thread = draft.thread;
    if thread.totals.items().is_empty() || draft.is_superseded {
        return Vec::new();
    }
    let mut unlinked = warm_up_agents::of(context, thread);
    unlinked.extend(unnamed_sub_agents::of(context, thread));
    let known = known_requests(context, draft, &unlinked);
    let mut models = KnownModels::new();
    for KnownRequest { model, provider, .. } in &known {
        if let Some(model) = model {
            let greatest = models.entry(model).or_insert(provider);
            *greatest = (*provider).max(greatest);
        }
    }
    let mut best = Vec::new();
    for series in thread.totals.items().chunk_by(|a, b| a.fact.series == b.fact.series) {
        let excesses = excesses(context, thread, series, &known, &models);
        if is_better(&excesses, &best) {
            best = excesses;
        }
    }
    // An export cannot say whose the unlinked sub-agents are, so the totals that it restates leave them out.
    let mut of_unlinked = UsageByModel::default();
    for Placed { fact, place } in
        unlinked.iter().flat_map(|agent| agent.requests()).filter(|it| it.fact.role.has_usage())
    {
        of_unlinked.add(&place.scope.model, fact.usage);
    }
    let mut remainders = Vec::new();
    let mut so_far = 0_u64;
    for Excess { mut total, place, rest, is_alone } in best {
        if !unlinked.is_empty() {
            total.usage = UsageByModel::of(&total).beyond(&of_unlinked).into_list();
        }
        total.may_include_earlier &= !thread.about.recorded;
        for (model, usage) in rest.into_list() {
            so_far = so_far.saturating_add(usage.total());
            let place = place_of_remainder(place, model, &total, &models);
            let id = id::of_remainder(so_far);
            remainders.push(Remainder { id, usage, total: total.clone(), place, is_alone });
        }
    }
    remainders
}

/// The `place` of `total`, as that of its remainder for `model`.
///
/// The remainder has the main loop's tier and region only if it is of the main loop's model. A title
/// or another side request does not run in fast mode because the reply before it did.
fn place_of_remainder(
    place: &Place,
    model: Option<Id>,
    total: &Total,
    known: &KnownModels<'_>,
) -> Place {
    let is_of = |other: &Id| model.as_ref().is_some_and(|it| model_name::is_same_model(it, other));
    let main_loop = total.main_loop.as_deref().filter(|main_loop| is_of(&main_loop.model));
    let provider = model.as_ref().and_then(|model| known.get(model).or(known.values().max()));
    let scope = Scope {
        provider: provider.and_then(|&it| it.clone()).or_else(|| place.scope.provider.clone()),
        tier: main_loop.and_then(|it| it.tier.clone()),
        region: main_loop.and_then(|it| it.region.clone()),
        model: model.or_else(|| place.scope.model.clone()),
        turn: None,
        ..Scope::clone(&place.scope)
    };
    Place { scope: scope.into(), ..*place }
}

/// Gives each model of `total` the name that its requests have. Claude Code's total may say
/// `us.anthropic.claude-opus-5-v1:0` where its replies say `claude-opus-5`.
fn use_names_of_requests(total: &mut Total, known: &KnownModels<'_>) {
    for model in total.usage.iter_mut().filter_map(|(model, _)| model.as_mut()) {
        if !known.contains_key(model)
            && let Some(&same) = known.keys().find(|it| model_name::is_same_model(it, model))
        {
            *model = same.clone();
        }
    }
}

/// Whether one series should count in place of the `best` so far.
///
/// When a stream and a transcript give the same remainder, keep the stream's: only it is bound to an
/// attempt. Between two streams, the capture that ranks first is charged, as with requests.
fn is_better(series: &[Excess<'_>], best: &[Excess<'_>]) -> bool {
    let worth = |series: &[Excess<'_>]| {
        let tokens = series.iter().map(|excess| excess.rest.tokens()).fold(0, u64::saturating_add);
        (tokens, series.iter().any(|excess| excess.place.scope.is_stream()))
    };
    let order = worth(series).cmp(&worth(best));
    let firsts = series.first().zip(best.first());
    order.is_gt() || order.is_eq() && firsts.is_some_and(|(a, b)| a.place.rank() < b.place.rank())
}

/// Whether a usable total covers what `thread` did at `time`. The total may be that of the session
/// for which `thread` works.
pub(super) fn is_totalled(context: &Context<'_>, thread: &ThreadFacts, time: Option<Time>) -> bool {
    let threads = context.threads;
    let covers_children = thread.key.runtime.rules().totals_cover_children;
    let root = threads.relative(thread, threads.root(thread)).filter(|_| covers_children);
    [thread].into_iter().chain(root).any(|thread| {
        let mut totals = thread.totals.items().iter().filter(|total| total.fact.spans(time));
        totals.any(|Placed { fact: total, place }| {
            // A total with no known end cannot cover what happened after its own line.
            let is_later = total.until.is_some() || place.time.is_none() || time <= place.time;
            is_later
                && (!total.inherits || inherited_totals::starting_point(context, thread).is_some())
        })
    })
}

/// The requests that the thread's totals may cover, in order of time.
fn known_requests<'a>(
    context: &Context<'a>,
    draft: &'a Draft<'a>,
    unlinked: &[&'a ThreadFacts],
) -> Vec<KnownRequest<'a>> {
    let family = if draft.thread.key.runtime.rules().totals_cover_children {
        [&context.threads.with_descendants(draft.thread), unlinked].concat()
    } else {
        vec![draft.thread]
    };
    let requests = family.into_iter().flat_map(|thread| {
        let starter = thread.about.parent.as_ref().and_then(|_| draft.starter_of(thread));
        thread.requests().map(move |request| (thread, starter, request))
    });
    // OpenCode 2's total adds up whole messages, even where their steps count in their place.
    let covered = requests.filter(|(.., Placed { fact, .. })| match fact.role {
        Role::Whole => true,
        Role::Own | Role::Relayed => !draft.whole_messages.contains_key(&fact.check),
        Role::Echo => !draft.uncounted.contains_key(&*fact.id),
        _ => false,
    });
    let shares = CostShares::of(context, draft.thread);
    let mut known: Vec<_> = covered
        .map(|(thread, starter, request @ Placed { fact, place })| KnownRequest {
            time: place.time,
            is_side_request: place.scope.purpose.is_some_and(Purpose::is_side_request),
            model: &place.scope.model,
            provider: &place.scope.provider,
            usage: shares.apply(request, final_counts::usage(context.store, thread, fact)),
            stream: (Some(&place.scope).filter(|scope| scope.is_stream()))
                .or(starter)
                .or_else(|| draft.stream_of(place.scope.turn.as_deref(), place.time))
                .map(|scope| &*scope.origin.path),
        })
        .collect();
    known.sort_by_key(|request| request.time);
    known
}

/// The totals of one series that have a remainder, in order of time.
fn excesses<'a>(
    context: &Context<'_>,
    thread: &ThreadFacts,
    series: &'a [Placed<Box<Total>>],
    known: &[KnownRequest<'_>],
    models: &KnownModels<'_>,
) -> Vec<Excess<'a>> {
    let mut totals: Vec<(Total, &Place)> = Vec::new();
    let is_captured = |event: &Id| context.store.find_request(thread.key.runtime, event).is_some();
    for Placed { fact, place } in series {
        if fact.covers == Covers::Copies || fact.unless.as_ref().is_some_and(is_captured) {
            continue;
        }
        let mut total = Total { inherits: false, ..Total::clone(fact) };
        if fact.inherits {
            let Some(start) = inherited_totals::starting_point(context, thread) else { continue };
            total.usage = UsageByModel::of(fact).beyond(&start).into_list();
        }
        use_names_of_requests(&mut total, models);
        totals.push((total, place));
    }
    totals.sort_by_key(|(total, place)| {
        (total.until.is_none(), total.until, place.time, total.tokens(), place.line)
    });
    let known = &*with_late_side_requests(known, &totals);
    let (counters, amounts): (Vec<_>, Vec<_>) =
        totals.into_iter().partition(|(total, _)| total.covers == Covers::Thread);
    if amounts.is_empty() {
        excesses_of_counter(counters, known)
    } else if amounts.iter().all(|(total, _)| total.until.is_some()) {
        excesses_of_amounts(amounts, known)
    } else {
        excesses_of_counter(running_sums(amounts, known), known)
    }
}

/// A total is dated by the last line before it, but may hold a side request that ended after that
/// line, such as a title. So a side request that follows a total, with no reply in between, is moved
/// back to that total's time. If the total lacks it after all, a later one is set against it.
fn with_late_side_requests<'k, 'a>(
    known: &'k [KnownRequest<'a>],
    totals: &[(Total, &Place)],
) -> Cow<'k, [KnownRequest<'a>]> {
    if !known.iter().any(|request| request.is_side_request) {
        return known.into();
    }
    let ends: Vec<_> = totals.iter().filter_map(|(total, _)| total.until).collect();
    let mut moved = known.to_vec();
    let mut last_reply = None;
    for request in &mut moved {
        let Some(time) = request.time.filter(|_| request.is_side_request) else {
            last_reply = request.time;
            continue;
        };
        let earliest = last_reply.max(Some(time.plus_millis(-LATEST_TOTAL_MILLIS)));
        let end = ends.get(ends.partition_point(|&end| Some(end) < earliest));
        request.time = end.map_or(time, |&end| end.min(time)).into();
    }
    moved.sort_by_key(|request| request.time);
    moved.into()
}

/// Each reading of a counter adds what it shows beyond the requests and the remainders so far.
fn excesses_of_counter<'a>(
    readings: Vec<(Total, &'a Place)>,
    known: &[KnownRequest<'_>],
) -> Vec<Excess<'a>> {
    let mut excesses = Vec::new();
    let mut counted = UsageByModel::default();
    let mut later = known;
    for (total, place) in readings {
        let (covered, rest) = later.split_at(later.partition_point(|it| total.spans(it.time)));
        later = rest;
        for request in covered {
            counted.add(request.model, request.usage);
        }
        let rest = UsageByModel::of(&total).beyond(&counted);
        counted.add_all(&rest);
        if rest.tokens() > 0 {
            excesses.push(Excess { total, place, rest, is_alone: later.len() == known.len() });
        }
    }
    excesses
}

/// Each amount, such as a turn's result, is set against the requests of its own stretch of time.
fn excesses_of_amounts<'a>(
    amounts: Vec<(Total, &'a Place)>,
    known: &[KnownRequest<'_>],
) -> Vec<Excess<'a>> {
    let mut excesses = Vec::new();
    // A request that began in one stretch may be in the amount of the next. So whatever an amount
    // falls short of its requests is carried over.
    let mut carried = UsageByModel::default();
    let mut later = known;
    for (mut total, place) in amounts {
        let (earlier, rest) = later.split_at(later.partition_point(|it| it.time <= total.until));
        later = rest;
        let mut covered = UsageByModel::default();
        for request in earlier.iter().filter(|request| total.spans(request.time)) {
            covered.add(request.model, request.usage);
        }
        let is_alone = covered.is_empty();
        let stated = UsageByModel::of(&total);
        let own = stated.beyond(&carried);
        let rest = own.beyond(&covered);
        covered.add_all(&carried);
        carried = covered.beyond(&stated);
        if rest.tokens() > 0 {
            total.usage = own.into_list();
            excesses.push(Excess { total, place, rest, is_alone });
        }
    }
    excesses
}

/// Turns amounts that have no times, as Claude Code 2.0's results, into readings of one counter.
///
/// Nothing says which requests such an amount covers, so every reading is set against all the
/// requests. For each stream to be charged its own remainder all the same, a reading is the sum of
/// the amounts so far plus the requests of the streams that are still to come.
fn running_sums<'a>(
    mut amounts: Vec<(Total, &'a Place)>,
    known: &[KnownRequest<'_>],
) -> Vec<(Total, &'a Place)> {
    amounts.sort_by(|(a, here), (b, there)| (here.rank(), &a.id).cmp(&(there.rank(), &b.id)));
    let mut whole = UsageByModel::default();
    for (total, _) in &amounts {
        whole.add_all(&UsageByModel::of(total));
    }
    let mut by_stream = BTreeMap::<_, UsageByModel>::new();
    for request in known {
        by_stream.entry(request.stream).or_default().add(request.model, request.usage);
    }
    let mut of_later_streams = UsageByModel::default();
    let mut still_to_come = Vec::new();
    for (nth, (_, place)) in amounts.iter().enumerate().rev() {
        still_to_come.push(of_later_streams.clone());
        let path = &*place.scope.origin.path;
        let is_first_of_stream = nth == 0 || amounts[nth - 1].1.scope.origin.path != path;
        if is_first_of_stream && let Some(own) = by_stream.remove(&Some(path)) {
            of_later_streams.add_all(&own);
        }
    }
    let mut so_far = UsageByModel::default();
    for ((total, _), mut reading) in amounts.iter_mut().zip(still_to_come.into_iter().rev()) {
        so_far.add_all(&UsageByModel::of(total));
        reading.add_all(&so_far);
        // The last reading is the sum of all amounts and must decide the total, so none may pass it.
        let reading = if reading.is_within(&whole) { reading } else { so_far.clone() };
        let series = format!("{}-sum", total.series);
        let id = reading.tokens().to_string().into();
        let main_loop = total.main_loop.take();
        *total =
            Total { main_loop, ..Total::new(&series, id, reading.into_list(), Covers::Thread) };
    }
    amounts
}
