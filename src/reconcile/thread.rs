//! The facts of one thread.

use std::ops::{Deref, DerefMut};

use super::placed::Placed;
use super::requests::Requests;
use super::set::Set;
use super::settle::Settled;
use super::shelf::Shelf;
use crate::model::{About, Fact, Gap, Message, Note, Reading, Report, Total, Turn};
use crate::runtimes::{Place, ThreadKey};

/// A thread keeps this many notes of usage that does not count, and more for each distinct fact.
const FREE_NOTES: usize = 10_000;
const NOTES_PER_FACT: usize = 16;

/// It dereferences to its [`Facts`], which unpacks them if need be.
#[derive(Clone, Debug)]
pub(super) struct Thread {
    pub(super) key: ThreadKey,
    pub(super) shelf: Shelf,
    /// What the facts add up to, or `None` if that has to be derived again.
    pub(super) settled: Option<Settled>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Facts {
    pub(super) about: About,
    /// Where the thread was first described.
    pub(super) described: Option<Place>,
    /// In no order. [`Seen`](super::seen::Seen) keeps them distinct across all threads.
    pub(super) requests: Requests,
    pub(super) readings: Set<Placed<Reading>>,
    pub(super) reports: Set<Placed<Report>>,
    pub(super) levels: Set<u64>,
    pub(super) turns: Set<Placed<Turn>>,
    pub(super) messages: Set<Placed<Message>>,
    pub(super) gaps: Set<Placed<Gap>>,
    pub(super) totals: Set<Placed<Box<Total>>>,
    pub(super) notes: Vec<Placed<Note>>,
    /// How many of the notes are observations.
    pub(super) uncounted: usize,
}

impl Deref for Thread {
    type Target = Facts;

    #[inline]
    fn deref(&self) -> &Facts {
        self.shelf.get()
    }
}

impl DerefMut for Thread {
    #[inline]
    fn deref_mut(&mut self) -> &mut Facts {
        self.shelf.get_mut()
    }
}

impl Thread {
    pub(super) fn new(key: ThreadKey) -> Self {
        Self { key, shelf: Shelf::default(), settled: None }
    }

    /// Whether what it adds up to depends on the requests of other threads.
    pub(super) fn depends_on_relatives(&self) -> bool {
        self.about.ancestor.is_some() || self.key.runtime.spec().rules.totals_cover_children
    }
}

impl Facts {
    pub(super) fn describe(&mut self, about: About, place: Place) {
        self.about.join(about);
        match &mut self.described {
            Some(described) => described.join(&place),
            None => self.described = Some(place),
        }
    }

    /// Takes in everything but the requests, which must go through the seen map.
    pub(super) fn absorb(&mut self, other: Self) -> Requests {
        if let Some(place) = other.described {
            self.describe(other.about, place);
        }
        self.readings.extend(other.readings);
        self.reports.extend(other.reports);
        self.levels.extend(other.levels);
        self.turns.extend(other.turns);
        self.messages.extend(other.messages);
        self.gaps.extend(other.gaps);
        self.totals.extend(other.totals);
        other.notes.into_iter().for_each(|note| self.note(note));
        other.requests
    }

    /// Keeps `note`, unless the thread has so many that a line is being repeated without end.
    pub(super) fn note(&mut self, note: Placed<Note>) {
        let is_observation = matches!(note.fact, Note::Observation { .. });
        let distinct =
            self.requests.next_index() + self.readings.items().len() + self.levels.items().len();
        if !is_observation || self.uncounted < FREE_NOTES + NOTES_PER_FACT * distinct {
            self.uncounted += usize::from(is_observation);
            self.notes.push(note);
        }
    }

    pub(super) fn has_untimed_total(&self) -> bool {
        self.totals.items().iter().any(|total| total.fact.is_untimed())
    }

    pub(super) fn sort(&mut self) {
        self.readings.sort();
        self.reports.sort();
        self.levels.sort();
        self.turns.sort();
        self.messages.sort();
        self.gaps.sort();
        self.totals.sort();
    }

    pub(super) fn compact(&mut self) {
        self.requests.compact();
        self.readings.compact();
        self.reports.compact();
        self.levels.compact();
        self.turns.compact();
        self.messages.compact();
        self.gaps.compact();
        self.totals.compact();
    }

    /// Whether some capture shows the thread at work.
    pub(super) fn is_captured(&self) -> bool {
        !self.requests.is_empty()
            || !self.turns.items().is_empty()
            || !self.reports.items().is_empty()
            || !self.readings.items().is_empty()
            || !self.messages.items().is_empty()
            || !self.totals.items().is_empty()
    }

    pub(super) fn facts(&self) -> impl Iterator<Item = (Fact, &Place)> {
        let requests = self.requests.iter();
        let requests =
            requests.map(|(fact, place)| (Fact::Request(fact.with_id(fact.id.into())), place));
        self.description().chain(requests).chain(self.sets())
    }

    /// All but the requests.
    #[cfg(feature = "read")]
    pub(super) fn other_facts(&self) -> impl Iterator<Item = (Fact, &Place)> {
        self.description().chain(self.sets())
    }

    fn description(&self) -> impl Iterator<Item = (Fact, &Place)> {
        let levels = self.levels.items();
        let levels = (!levels.is_empty()).then(|| Fact::Levels(levels.to_vec()));
        let about = [Fact::About(self.about.clone())].into_iter().chain(levels);
        about.filter_map(|fact| Some((fact, self.described.as_ref()?)))
    }

    fn sets(&self) -> impl Iterator<Item = (Fact, &Place)> {
        fn each<T: Clone>(
            items: &[Placed<T>],
            wrap: fn(T) -> Fact,
        ) -> impl Iterator<Item = (Fact, &Place)> {
            items.iter().map(move |item| (wrap(item.fact.clone()), &item.place))
        }
        each(self.readings.items(), Fact::Reading)
            .chain(each(self.reports.items(), Fact::Report))
            .chain(each(self.turns.items(), Fact::Turn))
            .chain(each(self.messages.items(), Fact::Message))
            .chain(each(self.gaps.items(), Fact::Gap))
            .chain(each(self.totals.items(), Fact::Total))
    }
}
