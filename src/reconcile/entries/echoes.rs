//! Requests that a second source reports under ids of its own.
//!
//! Telemetry, Copilot CLI's store and Qwen Code's stream all repeat requests that the session's log
//! has, and each has some that the log lacks. Such an [echo](Role::Echo) is paired with a request by
//! the provider's request id where both have it, and else one to one by thread and counts. An echo
//! that is paired does not count. The result depends on no order of captures.

use std::collections::VecDeque;

use hashbrown::{HashMap, HashSet};

use super::context::Context;
use super::draft::Draft;
use crate::model::{Fingerprint, Request, Role, Time, Usage, Verdict, id};
use crate::reconcile::facts::{Placed, ThreadFacts};
use crate::runtimes::Reports;

/// A log and a second source stamp one request at most this far apart. The recordings have 109 ms.
const SKEW_MILLIS: i64 = 2000;

/// A blind spot is dated by a line near its request, such as a session's first. The user may pause
/// this long between that line and the next request.
const PAUSE_MILLIS: i64 = 10 * 60 * 1000;

/// A request that an echo may repeat. One that is a reading of a counter has no id.
#[derive(Clone, Copy)]
struct Original<'a> {
    id: Option<&'a str>,
    usage: Usage,
    alias: Fingerprint,
    time: Option<Time>,
}

impl<'a> Original<'a> {
    fn of(Placed { fact, place }: &'a Placed<Request>) -> Self {
        Self { id: Some(&fact.id), usage: fact.usage, alias: fact.alias, time: place.time }
    }
}

/// Leaves out each echo of the thread that repeats a request.
pub(super) fn pair<'a>(context: &Context<'a>, draft: &mut Draft<'a>) {
    if !draft.thread.has_second_source {
        return;
    }
    let mut echoes: Vec<_> = draft.thread.echoes().collect();
    echoes.sort_by_key(|echo| (echo.place.scope.format, echo.place.time, &echo.fact.id));
    let mut originals = originals(context, draft);
    draft.unechoed = originals.iter().filter_map(|original| original.time).collect();
    let mut counted = Vec::new();
    // Two second sources may repeat each other too, so what one adds is an original for the next.
    for source in echoes.chunk_by(|a, b| a.place.scope.format == b.place.scope.format) {
        let unpaired = pair_source(source, &originals, draft);
        originals.extend(unpaired.iter().copied().map(Original::of));
        counted.extend(unpaired);
    }
    weigh_against_whole_turns(&counted, draft);
}

/// The requests that the thread's echoes may repeat, in order of time.
fn originals<'a>(context: &Context<'a>, draft: &Draft<'a>) -> Vec<Original<'a>> {
    let family = if draft.thread.key.runtime.rules().totals_cover_children {
        context.threads.with_descendants(draft.thread)
    } else {
        vec![draft.thread]
    };
    let requests = family.into_iter().flat_map(ThreadFacts::requests).filter(|request| {
        let Request { role, id, .. } = &request.fact;
        role.has_usage() && *role != Role::Echo && !draft.uncounted.contains_key(&**id)
    });
    let of_one_request = draft.readings.iter().filter(|reading| {
        reading.place.scope.format.is_some_and(|format| format.spec().reports == Reports::Counter)
    });
    let readings = of_one_request.filter_map(|reading| {
        let alias = Fingerprint::default();
        Some(Original { id: None, usage: reading.counted?, alias, time: reading.place.time })
    });
    let mut originals: Vec<_> = requests.map(Original::of).chain(readings).collect();
    originals.sort_by_key(|original| (original.time, original.id));
    originals
}

/// Pairs the `echoes` of one source with `originals`, and returns those that are left.
fn pair_source<'a>(
    echoes: &[&'a Placed<Request>],
    originals: &[Original<'a>],
    draft: &mut Draft<'a>,
) -> Vec<&'a Placed<Request>> {
    let aliases: HashSet<_> = originals.iter().map(|original| original.alias).collect();
    let (named, mut unpaired): (Vec<_>, Vec<_>) = echoes
        .iter()
        .partition(|echo| id::echo_key(&echo.fact.id).is_some_and(|key| aliases.contains(&key)));
    let mut free: Vec<_> =
        originals.iter().filter(|original| original.alias == Fingerprint::default()).collect();
    let mut pairs = Vec::new();
    // One request has one input, but a log may have written it before its output was final.
    for compares_total in [true, false] {
        let counts = |usage: Usage| Some((input(usage)?, compares_total.then_some(usage.total())));
        let mut by_counts = HashMap::<_, VecDeque<_>>::new();
        for original in free.drain(..) {
            by_counts.entry(counts(original.usage)).or_default().push_back(original);
        }
        free.extend(by_counts.remove(&None).into_iter().flatten());
        unpaired.retain(|&echo: &&Placed<Request>| {
            let twin = by_counts.get_mut(&counts(echo.fact.usage)).and_then(VecDeque::pop_front);
            pairs.extend(twin.map(|twin| (echo, twin)));
            twin.is_none()
        });
        free.extend(by_counts.into_values().flatten());
        free.sort_by_key(|original| (original.time, original.id));
    }
    draft.unechoed = free.iter().filter_map(|original| original.time).collect();

    // An export leaves paired echoes out. If one that it keeps has the same input as a paired
    // request, as a retry does, the request must say that it is taken.
    let inputs: HashSet<_> = unpaired.iter().map(|echo| input(echo.fact.usage)).collect();
    for (echo, twin) in pairs.iter().filter(|(_, twin)| inputs.contains(&input(twin.usage))) {
        draft.aliases.extend(twin.id.zip(id::echo_key(&echo.fact.id)));
    }
    let paired = named.into_iter().chain(pairs.into_iter().map(|(echo, _)| echo));
    draft.uncounted.extend(paired.map(|echo| (&*echo.fact.id, Verdict::Superseded)));
    unpaired
}

fn input(usage: Usage) -> Option<u64> {
    usage.tokens().input_tokens.filter(|&input| input > 0)
}

/// A `codex exec` stream reports whole turns, which no single echo equals. Both are lower bounds on
/// the same requests, so whichever is higher counts. If they agree, the echoes say more.
fn weigh_against_whole_turns<'a>(echoes: &[&'a Placed<Request>], draft: &mut Draft<'a>) {
    if echoes.is_empty() {
        return;
    }
    let turns = draft.readings.iter_mut().filter(|reading| {
        let reports = reading.place.scope.format.map(|format| format.spec().reports);
        reading.counted.is_some() && reports != Some(Reports::Counter)
    });
    let turns: Vec<_> = turns.collect();
    let of_turns = turns.iter().filter_map(|turn| turn.counted).map(Usage::total);
    let of_echoes = echoes.iter().map(|echo| echo.fact.usage.total());
    if of_echoes.fold(0, u64::saturating_add) >= of_turns.fold(0, u64::saturating_add) {
        for turn in turns {
            turn.counted = None;
            turn.verdict = Some(Verdict::Superseded);
        }
    } else if !turns.is_empty() {
        draft.uncounted.extend(echoes.iter().map(|echo| (&*echo.fact.id, Verdict::Superseded)));
    }
}

/// Whether a second source reported a request of `thread`'s session at about this `time`.
pub(super) fn surround(context: &Context<'_>, thread: &ThreadFacts, time: Option<Time>) -> bool {
    session_with_echoes(context, thread)
        .zip(time)
        .is_some_and(|(session, time)| has_echo_within(context, session, time, SKEW_MILLIS))
}

/// Whether `thread`'s session was sending telemetry around `time`. That has every kind of request,
/// so no blind spot is left.
pub(super) fn has_telemetry(
    context: &Context<'_>,
    thread: &ThreadFacts,
    time: Option<Time>,
) -> bool {
    session_with_echoes(context, thread).is_some_and(|session| {
        session.echoes().next().is_some_and(|echo| echo.place.scope.is_telemetry())
            && time.is_none_or(|time| has_echo_within(context, session, time, PAUSE_MILLIS))
    })
}

/// The thread that has the echoes of `thread`'s requests: itself, or else its session.
fn session_with_echoes<'a>(
    context: &Context<'a>,
    thread: &'a ThreadFacts,
) -> Option<&'a ThreadFacts> {
    let threads = context.threads;
    let session = || threads.relative(thread, threads.root(thread));
    let session = thread.key.runtime.rules().totals_cover_children.then(session).flatten();
    [thread].into_iter().chain(session).find(|thread| thread.has_second_source)
}

fn has_echo_within(context: &Context<'_>, session: &ThreadFacts, time: Time, millis: i64) -> bool {
    let times = context.echo_times.of(&session.key, || {
        let mut times: Vec<_> = session.echoes().filter_map(|echo| echo.place.time).collect();
        times.sort_unstable();
        times.into()
    });
    let earlier = times.partition_point(|&other| other < time.plus_millis(-millis));
    times.get(earlier).is_some_and(|&other| other <= time.plus_millis(millis))
}
