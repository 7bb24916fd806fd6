//! Counts what a runtime's own totals hold beyond the requests that are known one by one.
//!
//! Titles, compactions and other side requests are often in a session's total and nowhere else.
//! Each series of totals gives a lower bound on them, and the series that gives the highest stands.

use std::collections::BTreeMap;

use super::draft::Draft;
use super::placed::Placed;
use super::state::State;
use super::thread::Thread;
use crate::model::{Covers, Id, Role, Time, Total, Usage, id};
use crate::runtimes::{Place, Runtime};

/// Usage that only a total shows.
#[derive(Debug)]
pub(super) struct Remainder {
    pub(super) id: Id,
    pub(super) usage: Usage,
    /// A total that gives this remainder on its own, for an export to restate.
    pub(super) total: Total,
    pub(super) place: Place,
    /// The total covers no request that is known.
    pub(super) is_alone: bool,
}

/// Usage by model.
#[derive(Clone, Debug, Default)]
struct Sum(BTreeMap<Option<Id>, Usage>);

impl Sum {
    fn of(total: &Total) -> Self {
        let mut sum = Self::default();
        total.usage.iter().for_each(|(model, usage)| sum.add(model, *usage));
        sum
    }

    /// A sum that is too large to state stays at its largest term, which the tally then refuses.
    fn add(&mut self, model: &Option<Id>, usage: Usage) {
        // A reply that never got its counts states no parts either, which must not void the sum's.
        if usage.total() == 0 {
            return;
        }
        let sum = self.0.entry(model.clone()).or_insert(Usage::ZERO);
        *sum = sum
            .plus(usage)
            .or_else(|| Usage::from_total(sum.total() + usage.total()))
            .unwrap_or(usage.max(*sum));
    }

    fn add_all(&mut self, other: &Self) {
        other.0.iter().for_each(|(model, usage)| self.add(model, *usage));
    }

    fn tokens(&self) -> u64 {
        self.0.values().map(|usage| usage.total()).fold(0, u64::saturating_add)
    }

    /// Whether `other` has at least as much of each model and of each of its parts.
    fn is_within(&self, other: &Self) -> bool {
        self.0.iter().all(|(model, usage)| {
            let most = other.0.get(model).copied().unwrap_or(Usage::ZERO).tokens().fields();
            usage.tokens().fields().into_iter().zip(most).all(|(own, most)| own <= most)
        })
    }

    /// The whole sum as one, under its model if it has only one.
    fn flattened(&self) -> (Option<Id>, Usage) {
        let model = self.0.keys().next().filter(|_| self.0.len() == 1).cloned().flatten();
        let mut whole = Self::default();
        self.0.values().for_each(|usage| whole.add(&None, *usage));
        (model, whole.0.into_values().next().unwrap_or(Usage::ZERO))
    }

    /// What `self` holds beyond `other`: by model, unless the two disagree on the models.
    fn beyond(&self, other: &Self) -> Self {
        let of = |model| other.0.get(model).copied().unwrap_or(Usage::ZERO);
        let mut rest = Self(
            self.0.iter().map(|(model, usage)| (model.clone(), usage.beyond(of(model)))).collect(),
        );
        if rest.tokens() != self.tokens().saturating_sub(other.tokens()) {
            let (model, whole) = self.flattened();
            rest = Self([(model, whole.beyond(other.flattened().1))].into());
        }
        rest.0.retain(|_, usage| usage.total() > 0);
        rest
    }
}

/// A request that a total may cover.
struct Known<'a> {
    time: Option<Time>,
    model: &'a Option<Id>,
    usage: Usage,
    /// The path of the stream that shows it, or its turn.
    stream: Option<&'a str>,
}

/// A total, less what it inherited, and its remainder.
struct Step<'a> {
    total: Total,
    place: &'a Place,
    rest: Sum,
    is_alone: bool,
}

impl State {
    /// The remainders of `draft`'s thread.
    pub(super) fn remainders(&self, draft: &Draft<'_>) -> Vec<Remainder> {
        let thread = draft.thread;
        if thread.totals.items().is_empty() {
            return Vec::new();
        }
        let strays = self.strays(thread);
        let known = self.known_requests(draft, &strays);
        let mut best = Vec::new();
        let worth = |steps: &[Step<'_>]| {
            let tokens = steps.iter().map(|step| step.rest.tokens()).fold(0, u64::saturating_add);
            // Of two that agree, a stream's knows which attempt to charge.
            (tokens, steps.iter().any(|step| step.place.scope.is_stream()))
        };
        for series in thread.totals.items().chunk_by(|a, b| a.fact.series == b.fact.series) {
            let steps = self.steps(thread, series, &known);
            // Or else, as with requests, the capture that ranks first is charged.
            let ranks_first = |steps: &[Step<'_>], best: &[Step<'_>]| {
                steps
                    .first()
                    .zip(best.first())
                    .is_some_and(|(a, b)| a.place.rank() < b.place.rank())
            };
            let order = worth(&steps).cmp(&worth(&best));
            if order.is_gt() || order.is_eq() && ranks_first(&steps, &best) {
                best = steps;
            }
        }
        // An export cannot tell whose the strays are, so its totals leave them out.
        let mut strayed = Sum::default();
        let requests = strays.iter().flat_map(|stray| stray.requests.iter());
        requests.for_each(|(request, place)| strayed.add(&place.scope.model, request.usage));
        let (mut remainders, mut so_far) = (Vec::new(), 0_u64);
        for Step { mut total, place, rest, is_alone } in best {
            if !strays.is_empty() {
                total.usage = Sum::of(&total).beyond(&strayed).0.into_iter().collect();
            }
            total.may_include_earlier &= !thread.about.recorded;
            for (model, usage) in rest.0 {
                so_far = so_far.saturating_add(usage.total());
                let place = place.with_model(model);
                let id = id::local(format_args!("rest-{so_far}"));
                remainders.push(Remainder { id, usage, total: total.clone(), place, is_alone });
            }
        }
        remainders
    }

    /// Whether some recorded session of `runtime` has no total from a stream.
    pub(crate) fn has_record_without_result(&self, runtime: Runtime) -> bool {
        let mut threads = self.threads.iter().filter(|thread| thread.key.runtime == runtime);
        threads.any(|thread| {
            let has_result = thread.totals.items().iter().any(|it| it.place.scope.is_stream());
            thread.about.recorded && thread.about.parent.is_none() && !has_result
        })
    }

    /// Whether a total that counts covers what `thread` did at `time`.
    pub(super) fn is_totalled(&self, thread: &Thread, time: Option<Time>) -> bool {
        let covers_children = thread.key.runtime.spec().rules.totals_cover_children;
        let root = self.relative(thread, self.root(thread)).filter(|_| covers_children);
        [thread].into_iter().chain(root).any(|thread| {
            let mut totals = thread.totals.items().iter().filter(|total| total.fact.spans(time));
            totals.any(|Placed { fact: total, place }| {
                // A counter with no end yet was written before whatever came after its own line.
                let is_later = total.until.is_some() || place.time.is_none() || time <= place.time;
                is_later && self.inherited(thread, total).is_some()
            })
        })
    }

    /// The requests that the thread's totals may cover, in order of time.
    fn known_requests<'a>(&'a self, draft: &'a Draft<'a>, strays: &[&'a Thread]) -> Vec<Known<'a>> {
        let family = if draft.thread.key.runtime.spec().rules.totals_cover_children {
            [&self.with_descendants(draft.thread), strays].concat()
        } else {
            vec![draft.thread]
        };
        let requests = family.into_iter().flat_map(|thread| thread.requests.iter());
        // A total adds up whole messages, even where their steps count in their place.
        let stated = requests.filter(|(request, _)| match request.role {
            Role::Whole => true,
            Role::Own | Role::Relayed => !draft.whole_messages.contains_key(&request.check),
            _ => false,
        });
        let mut known: Vec<_> = stated
            .map(|(request, place)| Known {
                time: place.time,
                model: &place.scope.model,
                usage: request.usage,
                stream: (Some(&place.scope).filter(|scope| scope.is_stream()))
                    .or_else(|| draft.stream_of(place.scope.turn.as_deref(), place.time))
                    .map(|scope| &*scope.origin.path),
            })
            .collect();
        known.sort_by_key(|request| request.time);
        known
    }

    /// Where `total`'s counter stood when the thread was forked. `None` if that cannot be told, so
    /// that the total is of no use.
    fn inherited(&self, thread: &Thread, total: &Total) -> Option<Sum> {
        if !total.inherits || thread.about.ancestor.is_none() {
            return Some(Sum::default());
        }
        let began = thread.requests.iter().filter_map(|(_, place)| place.time).min();
        let counters = self.ancestors(thread).next()?.totals.items().iter();
        let before = counters.filter(|other| {
            other.fact.inherits && other.place.time.is_some() && other.place.time <= began
        });
        before.max_by_key(|other| other.fact.tokens()).map(|other| Sum::of(&other.fact))
    }

    /// The totals of one series that have a remainder, in order of time.
    fn steps<'a>(
        &self,
        thread: &Thread,
        series: &'a [Placed<Box<Total>>],
        known: &[Known<'_>],
    ) -> Vec<Step<'a>> {
        let mut totals: Vec<(Total, &Place)> = Vec::new();
        // They all inherit the same, and working that out visits every request.
        let mut inherited = None;
        for Placed { fact, place } in series {
            let mut total = Total { inherits: false, ..Total::clone(fact) };
            if fact.inherits {
                let Some(base) = inherited.get_or_insert_with(|| self.inherited(thread, fact))
                else {
                    continue;
                };
                total.usage = Sum::of(fact).beyond(base).0.into_iter().collect();
            }
            totals.push((total, place));
        }
        totals.sort_by_key(|(total, place)| {
            (total.until.is_none(), total.until, place.time, total.tokens(), place.line)
        });
        let (counters, amounts): (Vec<_>, Vec<_>) =
            totals.into_iter().partition(|(total, _)| total.covers == Covers::Thread);
        if amounts.is_empty() {
            of_counter(counters, known)
        } else if amounts.iter().all(|(total, _)| total.until.is_some()) {
            of_amounts(amounts, known)
        } else {
            of_counter(running_sums(amounts, known), known)
        }
    }
}

/// Each reading of a counter adds what it shows beyond the requests and the remainders so far.
fn of_counter<'a>(readings: Vec<(Total, &'a Place)>, known: &[Known<'_>]) -> Vec<Step<'a>> {
    let (mut steps, mut counted, mut unread) = (Vec::new(), Sum::default(), known);
    for (total, place) in readings {
        let covered = unread.partition_point(|request| total.spans(request.time));
        unread
            .split_off(..covered)
            .into_iter()
            .flatten()
            .for_each(|request| counted.add(request.model, request.usage));
        let rest = Sum::of(&total).beyond(&counted);
        counted.add_all(&rest);
        if rest.tokens() > 0 {
            steps.push(Step { total, place, rest, is_alone: unread.len() == known.len() });
        }
    }
    steps
}

/// Each total stands for the requests of its own stretch of time.
fn of_amounts<'a>(amounts: Vec<(Total, &'a Place)>, known: &[Known<'_>]) -> Vec<Step<'a>> {
    // A request that began in one stretch may be in the total of the next.
    let (mut steps, mut carried, mut unread) = (Vec::new(), Sum::default(), known);
    for (mut total, place) in amounts {
        let before = unread.partition_point(|request| request.time <= total.until);
        let requests = unread.split_off(..before).into_iter().flatten();
        let mut covered = Sum::default();
        requests
            .filter(|request| total.spans(request.time))
            .for_each(|request| covered.add(request.model, request.usage));
        let (stated, is_alone) = (Sum::of(&total), covered.0.is_empty());
        let own = stated.beyond(&carried);
        let rest = own.beyond(&covered);
        covered.add_all(&carried);
        carried = covered.beyond(&stated);
        if rest.tokens() > 0 {
            total.usage = own.0.into_iter().collect();
            steps.push(Step { total, place, rest, is_alone });
        }
    }
    steps
}

/// With no times to say which requests each amount covers, they only make a counter together.
///
/// Every reading of that is set against all the requests. So that each stream is charged its own
/// remainder, a reading also includes the requests of the streams that are still to come.
fn running_sums<'a>(
    mut amounts: Vec<(Total, &'a Place)>,
    known: &[Known<'_>],
) -> Vec<(Total, &'a Place)> {
    amounts.sort_by(|(a, here), (b, there)| (here.rank(), &a.id).cmp(&(there.rank(), &b.id)));
    let (mut whole, mut by_stream) = (Sum::default(), BTreeMap::<_, Sum>::new());
    amounts.iter().for_each(|(total, _)| whole.add_all(&Sum::of(total)));
    known.iter().for_each(|it| by_stream.entry(it.stream).or_default().add(it.model, it.usage));
    let (mut later, mut to_come) = (Sum::default(), Vec::new());
    for (nth, (_, place)) in amounts.iter().enumerate().rev() {
        to_come.push(later.clone());
        let path = &*place.scope.origin.path;
        if nth == 0 || amounts[nth - 1].1.scope.origin.path != path {
            by_stream.remove(&Some(path)).iter().for_each(|own| later.add_all(own));
        }
    }
    let mut sum = Sum::default();
    for ((total, _), mut reading) in amounts.iter_mut().zip(to_come.into_iter().rev()) {
        sum.add_all(&Sum::of(total));
        reading.add_all(&sum);
        // The last reading alone decides the total.
        let reading = if reading.is_within(&whole) { reading } else { sum.clone() };
        let (series, id) = (format!("{}-sum", total.series), reading.tokens().to_string());
        *total = Total::new(&series, id.into(), reading.0.into_iter().collect(), Covers::Thread);
    }
    amounts
}
