//! Says, for each kind of fact, which two sightings are of one fact and how they join.
//!
//! Requests are not here. Their ids are unique across threads, so the [store](super::store) joins them.

use std::cmp::Ordering;

use super::set::Join;
use crate::model::{Gap, Message, Reading, Total, Turn, TurnReport, Unrecorded, Until};
use crate::runtimes::Place;

/// A fact, with where and when it was seen.
#[derive(Clone, Debug)]
pub(crate) struct Placed<T> {
    pub(crate) fact: T,
    pub(crate) place: Place,
}

impl Join for Placed<Turn> {
    fn order(&self, other: &Self) -> Ordering {
        self.fact.id.cmp(&other.fact.id)
    }

    fn join(&mut self, other: &Self) {
        let (ours, theirs) = (&mut self.fact, &other.fact);
        if (theirs.step, theirs.state, theirs.level) > (ours.step, ours.state, ours.level) {
            ours.step = theirs.step;
            ours.state = theirs.state;
            ours.level = theirs.level;
        }
        ours.started |= theirs.started;
        ours.recorded |= theirs.recorded;
        ours.review |= theirs.review;
        ours.stand_in = ours.stand_in.max(theirs.stand_in);
        self.place.join(&other.place);
    }
}

impl Join for Placed<Message> {
    fn order(&self, other: &Self) -> Ordering {
        self.fact.key.cmp(&other.fact.key)
    }

    fn join(&mut self, other: &Self) {
        let (ours, theirs) = (&mut self.fact, &other.fact);
        ours.outcome = ours.outcome.max(theirs.outcome);
        ours.starts = ours.starts.max(theirs.starts);
        ours.finishes = ours.finishes.max(theirs.finishes);
        ours.followed |= theirs.followed;
        ours.settled |= theirs.settled;
        self.place.join(&other.place);
    }
}

impl Join for Placed<Gap> {
    fn order(&self, other: &Self) -> Ordering {
        let identity = |gap: &Gap| (gap.code, gap.key, gap.copy);
        identity(&self.fact).cmp(&identity(&other.fact))
    }

    fn join(&mut self, other: &Self) {
        self.fact.count = self.fact.count.max(other.fact.count);
        let least = (&self.fact.until).min(&other.fact.until);
        let most = (&self.fact.until).max(&other.fact.until);
        // One reading ended within a line and waits for a longer one. If the longer reading has
        // the same gap, the line is damaged for good.
        let is_for_good =
            matches!((least, most), (Until::Never, Until::Longer(..) | Until::Events(_)));
        self.fact.until = if is_for_good { least } else { most }.clone();
        self.place.join(&other.place);
    }
}

impl Join for Placed<Unrecorded> {
    fn order(&self, other: &Self) -> Ordering {
        (self.fact.kind, self.fact.key).cmp(&(other.fact.kind, other.fact.key))
    }

    /// A longer reading may show that no source can hold the request, so `Never` wins.
    fn join(&mut self, other: &Self) {
        self.fact.until = (&self.fact.until).min(&other.fact.until).clone();
        self.place.join(&other.place);
    }
}

// Every sighting of a reading or a turn report is kept. Whether two of them are the same usage
// depends on the thread's basis and on their bindings, which only the derivation knows.
impl Join for Placed<Reading> {
    fn order(&self, other: &Self) -> Ordering {
        fn identity(Placed { fact, place }: &Placed<Reading>) -> impl Ord + '_ {
            (&fact.counter, &fact.epoch, fact.usage, fact.floor, fact.fallen, place.rank())
        }
        identity(self).cmp(&identity(other))
    }

    fn join(&mut self, _: &Self) {}
}

impl Join for Placed<TurnReport> {
    fn order(&self, other: &Self) -> Ordering {
        fn identity(Placed { fact, place }: &Placed<TurnReport>) -> impl Ord + '_ {
            (fact.key, place.rank(), fact.epoch, fact.fallen)
        }
        identity(self).cmp(&identity(other))
    }

    fn join(&mut self, _: &Self) {}
}

impl Join for Placed<Box<Total>> {
    fn order(&self, other: &Self) -> Ordering {
        (&self.fact.series, &self.fact.id).cmp(&(&other.fact.series, &other.fact.id))
    }

    fn join(&mut self, other: &Self) {
        let (ours, theirs) = (&mut self.fact, &other.fact);
        if (theirs.tokens(), &theirs.usage) > (ours.tokens(), &ours.usage) {
            ours.usage.clone_from(&theirs.usage);
        }
        // A longer copy of the capture may show when the work after the total began.
        ours.until = ours.until.into_iter().chain(theirs.until).min();
        ours.main_loop = ours.main_loop.take().max(theirs.main_loop.clone());
        ours.inherits |= theirs.inherits;
        ours.may_include_earlier &= theirs.may_include_earlier;
        self.place.join(&other.place);
    }
}
