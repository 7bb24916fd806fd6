//! The facts of one thread.

use super::joins::Placed;
use super::set::Set;
use crate::model::{
    About, Fact, Gap, Id, Message, Note, Reading, Request, Role, Total, Turn, TurnReport,
    Unrecorded,
};
use crate::runtimes::{Place, Runtime, ThreadKey};

/// An audit keeps this many notes of uncounted usage for a thread, and [`NOTES_PER_FACT`] more for
/// each distinct fact. The bound stops one line that is repeated without end from filling memory.
const FREE_NOTES: usize = 10_000;
const NOTES_PER_FACT: usize = 16;

/// A thread's requests, in the order in which they came.
///
/// The [seen map](super::seen) knows a request by its index here. So a request that moves to
/// another thread leaves `None` behind, and the others keep their indexes.
pub(super) type RequestSlots = Vec<Option<Placed<Request>>>;

#[derive(Clone, Debug)]
pub(crate) struct ThreadFacts {
    pub(crate) key: ThreadKey,
    pub(crate) about: About,
    /// Where a capture first described the thread.
    pub(crate) described: Option<Place>,
    pub(super) request_slots: RequestSlots,
    /// Some of the thread's requests come from a [second source](Role::is_of_second_source).
    pub(crate) has_second_source: bool,
    pub(crate) readings: Set<Placed<Reading>>,
    pub(crate) turn_reports: Set<Placed<TurnReport>>,
    pub(crate) levels: Set<u64>,
    pub(crate) turns: Set<Placed<Turn>>,
    pub(crate) messages: Set<Placed<Message>>,
    pub(crate) gaps: Set<Placed<Gap>>,
    pub(crate) totals: Set<Placed<Box<Total>>>,
    pub(crate) unrecorded: Set<Placed<Unrecorded>>,
    pub(crate) notes: Vec<Placed<Note>>,
    /// How many of the notes are of uncounted usage. The others are items.
    observation_notes: usize,
}

impl ThreadFacts {
    pub(super) fn new(key: ThreadKey) -> Self {
        Self {
            key,
            about: About::default(),
            described: None,
            request_slots: Vec::new(),
            has_second_source: false,
            readings: Set::default(),
            turn_reports: Set::default(),
            levels: Set::default(),
            turns: Set::default(),
            messages: Set::default(),
            gaps: Set::default(),
            totals: Set::default(),
            unrecorded: Set::default(),
            notes: Vec::new(),
            observation_notes: 0,
        }
    }

    /// The agent that made the thread. For Kilo CLI, the key has OpenCode instead.
    pub(crate) fn runtime(&self) -> Runtime {
        self.about.derivative.as_deref().and_then(Runtime::from_name).unwrap_or(self.key.runtime)
    }

    /// The thread's requests. No other thread has one with the same id.
    pub(crate) fn requests(&self) -> impl DoubleEndedIterator<Item = &Placed<Request>> + Clone {
        self.request_slots.iter().flatten()
    }

    /// Those of its requests that a second source reported under ids of its own.
    pub(crate) fn echoes(&self) -> impl Iterator<Item = &Placed<Request>> {
        let slots = if self.has_second_source { &self.request_slots[..] } else { &[] };
        slots.iter().flatten().filter(|request| request.fact.role == Role::Echo)
    }

    /// The number of requests that the thread has ever had, which takes no counting.
    pub(crate) fn requests_at_most(&self) -> usize {
        self.request_slots.len()
    }

    /// Whether the thread's sum depends on the requests of other threads: those of its ancestor,
    /// or those of the sub-agents that its totals cover.
    pub(crate) fn depends_on_relatives(&self) -> bool {
        self.about.ancestor.is_some() || self.key.runtime.rules().totals_cover_children
    }

    pub(crate) fn has_untimed_total(&self) -> bool {
        self.totals.items().iter().any(|total| total.fact.is_untimed())
    }

    /// Whether some capture shows the thread at work, rather than only naming it.
    pub(crate) fn is_captured(&self) -> bool {
        self.requests().rev().any(|request| request.fact.role != Role::Event)
            || !self.turns.items().is_empty()
            || !self.turn_reports.items().is_empty()
            || !self.readings.items().is_empty()
            || !self.messages.items().is_empty()
            || !self.totals.items().is_empty()
    }

    pub(super) fn describe(&mut self, about: About, place: Place) {
        self.about.join(about);
        match &mut self.described {
            Some(described) => described.join(&place),
            None => self.described = Some(place),
        }
    }

    /// Notes that the capture at `place` lies in the harness's `trial`. The thread with no id holds
    /// the gaps of any captures, so it is in no trial.
    pub(super) fn add_trial(&mut self, trial: &Id, place: &Place) {
        if !self.key.id.is_empty() && !self.about.harness_names.contains(trial) {
            self.about.harness_names.insert(trial.clone());
            self.described.get_or_insert_with(|| place.clone());
        }
    }

    /// Takes in everything from `other` but its requests, which must go through the seen map.
    pub(super) fn absorb(&mut self, other: Self) -> RequestSlots {
        if let Some(place) = other.described {
            self.describe(other.about, place);
        }
        self.readings.extend(other.readings);
        self.turn_reports.extend(other.turn_reports);
        self.levels.extend(other.levels);
        self.turns.extend(other.turns);
        self.messages.extend(other.messages);
        self.gaps.extend(other.gaps);
        self.totals.extend(other.totals);
        self.unrecorded.extend(other.unrecorded);
        for note in other.notes {
            self.note(note);
        }
        other.request_slots
    }

    /// Keeps `note`, unless it is of uncounted usage and the thread has its fill of those.
    pub(super) fn note(&mut self, note: Placed<Note>) {
        let is_observation = matches!(note.fact, Note::Observation { .. });
        let distinct =
            self.request_slots.len() + self.readings.items().len() + self.levels.items().len();
        if !is_observation || self.observation_notes < FREE_NOTES + NOTES_PER_FACT * distinct {
            self.observation_notes += usize::from(is_observation);
            self.notes.push(note);
        }
    }

    /// Sorts and joins each set of facts. Entries can be derived only after that.
    pub(crate) fn sort(&mut self) {
        self.readings.sort();
        self.turn_reports.sort();
        self.levels.sort();
        self.turns.sort();
        self.messages.sort();
        self.gaps.sort();
        self.totals.sort();
        self.unrecorded.sort();
    }

    /// Sorts, and gives back the room that was kept for more facts.
    pub(crate) fn compact(&mut self) {
        self.request_slots.shrink_to_fit();
        self.readings.compact();
        self.turn_reports.compact();
        self.levels.compact();
        self.turns.compact();
        self.messages.compact();
        self.gaps.compact();
        self.totals.compact();
        self.unrecorded.compact();
    }

    /// The place of every fact.
    #[cfg(feature = "report")]
    pub(crate) fn places(&self) -> impl Iterator<Item = &Place> {
        fn each<T>(items: &[Placed<T>]) -> impl Iterator<Item = &Place> {
            items.iter().map(|item| &item.place)
        }
        (self.described.iter())
            .chain(self.requests().map(|request| &request.place))
            .chain(each(self.readings.items()))
            .chain(each(self.turn_reports.items()))
            .chain(each(self.turns.items()))
            .chain(each(self.messages.items()))
            .chain(each(self.gaps.items()))
            .chain(each(self.totals.items()))
            .chain(each(self.unrecorded.items()))
    }

    /// A copy of every fact, as a capture would state it.
    pub(crate) fn facts(&self) -> impl Iterator<Item = (Fact, &Place)> {
        fn each<'a, T: Clone + 'a>(
            items: impl IntoIterator<Item = &'a Placed<T>>,
            wrap: fn(T) -> Fact,
        ) -> impl Iterator<Item = (Fact, &'a Place)> {
            items.into_iter().map(move |item| (wrap(item.fact.clone()), &item.place))
        }
        let levels = self.levels.items();
        let levels = (!levels.is_empty()).then(|| Fact::Levels(levels.to_vec()));
        let description = [Fact::About(self.about.clone())].into_iter().chain(levels);
        description
            .filter_map(|fact| Some((fact, self.described.as_ref()?)))
            .chain(each(self.requests(), Fact::Request))
            .chain(each(self.readings.items(), Fact::Reading))
            .chain(each(self.turn_reports.items(), Fact::TurnReport))
            .chain(each(self.turns.items(), Fact::Turn))
            .chain(each(self.messages.items(), Fact::Message))
            .chain(each(self.gaps.items(), Fact::Gap))
            .chain(each(self.totals.items(), Fact::Total))
            .chain(each(self.unrecorded.items(), Fact::Unrecorded))
    }
}
