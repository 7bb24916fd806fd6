//! The state of one capture in a form that is quick to write and to read back, for the cache.
//!
//! Unlike a [`Record`](super::Record) it is no contract: only the build that wrote it reads it.

use std::borrow::Cow;
use std::sync::Arc;

use hashbrown::HashMap;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

use super::digest::Hash;
use super::entry::Filter;
use super::placed::Placed;
use super::requests::Requests;
use super::settle::Settled;
use super::state::State;
use super::tally::{Tally, TallyFields};
use super::wire::{Reader, Writer};
use crate::model::{
    About, Binding, Doubt, Fact, Fingerprint, Id, Message, Origin, RateLimit, Remark, Request,
    Role, StandIn, Time, Turn, TurnState, Version,
};
use crate::runtimes::{Format, Place, Runtime, Scope, ThreadKey};

/// The facts and remarks of one capture. Names and scopes are listed once, and cited by index.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Packed<'a> {
    names: Vec<Id>,
    scopes: Vec<PackedScope>,
    #[serde(borrow)]
    threads: Vec<PackedThread<'a>>,
    remarks: Vec<(ThreadKey, PackedPlace, Remark)>,
    rate_limits: Vec<(Runtime, Time, RateLimit)>,
    checkouts: Vec<(Id, Id)>,
    repeats: u64,
}

type PackedThread<'a> = (ThreadKey, PackedRequests<'a>, Vec<(PackedPlace, PackedFact)>);

/// The index of the format; of the attempt, turn, model, provider and tier; and the stated binding.
type PackedScope = (Option<usize>, [Option<usize>; 5], Option<AsJson<Arc<Binding>>>);

/// The index of the scope, the line and the time.
type PackedPlace = (usize, u64, Option<Time>);

/// A thread's requests, which are most of an archive's facts.
#[derive(Serialize, Deserialize)]
struct PackedRequests<'a> {
    count: usize,
    #[serde(borrow)]
    ids: Cow<'a, str>,
    #[serde(borrow)]
    numbers: Cow<'a, [u8]>,
    /// The index, role, doubt and dispute of those that have any.
    unusual: Vec<(usize, (Role, Doubt, bool))>,
}

/// The other facts of which an archive has many, and all the rest.
#[derive(Serialize, Deserialize)]
enum PackedFact {
    Turn(usize, TurnState, u32, Option<u64>, [bool; 3], Option<StandIn>),
    Levels(Vec<u64>),
    Message(Message),
    About(bool, Option<Version>, [Option<Id>; 3], Vec<(u64, u64)>),
    Other(AsJson<Box<Fact>>),
}

/// A value that leaves out some of its fields, which only a format that names them can read back.
pub(crate) struct AsJson<T>(pub(crate) T);

impl<T: Serialize> Serialize for AsJson<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&serde_json::to_string(&self.0).map_err(ser::Error::custom)?)
    }
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for AsJson<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        serde_json::from_str(<&str>::deserialize(deserializer)?)
            .map(Self)
            .map_err(de::Error::custom)
    }
}

#[derive(Default)]
struct Packer {
    packed: Packed<'static>,
    names: HashMap<Id, usize>,
    scopes: HashMap<*const Scope, usize>,
}

impl Packer {
    fn name(&mut self, name: &Id) -> usize {
        *self.names.entry(name.clone()).or_insert_with(|| {
            self.packed.names.push(name.clone());
            self.packed.names.len() - 1
        })
    }

    fn place(&mut self, Place { scope, line, time }: &Place) -> PackedPlace {
        let next = self.packed.scopes.len();
        let index = *self.scopes.entry(Arc::as_ptr(scope)).or_insert(next);
        if index == next {
            let Scope { origin: _, format, attempt, stated, turn, model, provider, tier } =
                &**scope;
            let format = Format::ALL.iter().position(|known| Some(known) == format.as_ref());
            let names = [attempt, turn, model, provider, tier];
            let names = names.map(|name| name.as_ref().map(|name| self.name(name)));
            self.packed.scopes.push((format, names, stated.clone().map(AsJson)));
        }
        (index, *line, *time)
    }

    fn requests(&mut self, requests: &Requests) -> PackedRequests<'static> {
        let (mut ids, mut numbers, mut unusual) = (String::new(), Writer::default(), Vec::new());
        let (mut count, mut last_time) = (0, 0);
        for (Request { id, usage, check, role, doubt, disputed }, place) in requests.iter() {
            let (scope, line, time) = self.place(place);
            let time = time.map_or(0, Time::millis);
            ids.push_str(id);
            let own = [id.len() as u64, scope as u64, line, check.bits()];
            own.into_iter().for_each(|number| numbers.number(number));
            numbers.usage(usage);
            numbers.difference(time.wrapping_sub(std::mem::replace(&mut last_time, time)));
            if (role, doubt, disputed) != Default::default() {
                unusual.push((count, (role, doubt, disputed)));
            }
            count += 1;
        }
        PackedRequests {
            count,
            ids: ids.into(),
            numbers: numbers.finish().into_vec().into(),
            unusual,
        }
    }

    fn fact(&mut self, fact: Fact) -> PackedFact {
        match fact {
            Fact::Turn(Turn { id, state, step, level, started, recorded, review, stand_in }) => {
                let flags = [started, recorded, review];
                PackedFact::Turn(self.name(&id), state, step, level, flags, stand_in)
            }
            Fact::Levels(levels) => PackedFact::Levels(levels),
            Fact::Message(message) => PackedFact::Message(message),
            Fact::About(About { recorded, version, parent, project, ancestor, reaches }) => {
                let reaches = reaches.into_iter().map(|(capture, lines)| (capture.bits(), lines));
                PackedFact::About(recorded, version, [parent, project, ancestor], reaches.collect())
            }
            other => PackedFact::Other(AsJson(Box::new(other))),
        }
    }
}

impl PackedRequests<'_> {
    fn unpack(self, place: impl Fn(PackedPlace) -> Option<Place>) -> Option<Requests> {
        let (mut ids, mut numbers, mut time) = (&*self.ids, Reader::new(&self.numbers), 0_i64);
        let mut requests = Requests::with_capacity(self.count.min(self.numbers.len()), ids.len());
        let mut unusual = self.unusual.into_iter().peekable();
        for nth in 0..self.count {
            let ([id_len, scope, line, check], usage) = (numbers.numbers()?, numbers.usage()?);
            time = time.wrapping_add(numbers.difference()?);
            let id;
            (id, ids) = ids.split_at_checked(id_len as usize)?;
            let (_, (role, doubt, disputed)) =
                unusual.next_if(|it| it.0 == nth).unwrap_or_default();
            let check = Fingerprint::from_number(check);
            requests.push(Placed {
                fact: Request { id, usage, check, role, doubt, disputed },
                place: place((scope as usize, line, Time::from_millis(time)))?,
            });
        }
        Some(requests)
    }
}

impl PackedFact {
    fn add_to(self, state: &mut State, key: &ThreadKey, place: Place, names: &[Id]) -> Option<()> {
        let fact = match self {
            Self::Turn(id, state, step, level, [started, recorded, review], stand_in) => {
                let id = names.get(id)?.clone();
                Fact::Turn(Turn { id, state, step, level, started, recorded, review, stand_in })
            }
            Self::Levels(levels) => Fact::Levels(levels),
            Self::Message(message) => Fact::Message(message),
            Self::About(recorded, version, [parent, project, ancestor], reaches) => {
                let reach = |(capture, lines)| (Fingerprint::from_number(capture), lines);
                let reaches = reaches.into_iter().map(reach).collect();
                Fact::About(About { recorded, version, parent, project, ancestor, reaches })
            }
            Self::Other(fact) => *fact.0,
        };
        state.insert(key, place, fact);
        Some(())
    }
}

impl Packed<'_> {
    /// Packs the state of one capture, without the notes of an audit.
    pub(crate) fn of(state: &State) -> Self {
        let mut packer = Packer::default();
        for thread in &state.threads {
            let requests = packer.requests(&thread.requests);
            let facts =
                thread.other_facts().map(|(fact, place)| (packer.place(place), packer.fact(fact)));
            let facts = facts.collect();
            packer.packed.threads.push((thread.key.clone(), requests, facts));
        }
        for (thread, place, remark) in &state.remarks.all {
            let place = packer.place(place);
            packer.packed.remarks.push((thread.clone(), place, remark.clone()));
        }
        let limits = state.remarks.rate_limits.iter();
        let limits = limits.map(|((runtime, ..), (time, limit))| (*runtime, *time, limit.clone()));
        let checkouts = state.remarks.checkouts.iter().cloned().collect();
        Self { rate_limits: limits.collect(), checkouts, repeats: state.repeats, ..packer.packed }
    }

    /// Adds it to `state`, as seen in the capture `origin`. `None` if an index leads nowhere.
    pub(crate) fn unpack(self, origin: &Arc<Origin>, state: &mut State) -> Option<()> {
        let Self { names, scopes, threads, remarks, rate_limits, checkouts, repeats } = self;
        let scope = |(format, indexes, stated): PackedScope| {
            let [attempt, turn, model, provider, tier] =
                indexes.map(|index| names.get(index?).cloned());
            let (origin, format) =
                (origin.clone(), format.and_then(|at| Format::ALL.get(at).copied()));
            let stated = stated.map(|stated| stated.0);
            Arc::new(Scope { origin, format, attempt, stated, turn, model, provider, tier })
        };
        let scopes: Vec<_> = scopes.into_iter().map(scope).collect();
        let place = |(scope, line, time): PackedPlace| {
            Some(Place { scope: scopes.get(scope)?.clone(), line, time })
        };
        for (key, requests, facts) in threads {
            state.insert_requests(&key, requests.unpack(place)?);
            for (at, fact) in facts {
                fact.add_to(state, &key, place(at)?, &names)?;
            }
        }
        for (thread, at, remark) in remarks {
            state.remarks.add(thread, place(at)?, remark);
        }
        for (runtime, time, limit) in rate_limits {
            state.remarks.read(runtime, time, limit);
        }
        state.remarks.checkouts.extend(checkouts);
        state.repeats += repeats;
        Some(())
    }
}

/// What the threads of a whole capture add up to, which spares deriving and hashing them again.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Sums(Vec<(ThreadKey, Sum)>);

#[derive(Serialize, Deserialize)]
struct Sum(#[serde(with = "TallyFields")] Tally, u64, Option<Hash>);

impl Sums {
    /// Those of the settled threads that have no gap. There are none under a filter.
    pub(crate) fn of(state: &State) -> Self {
        let threads = state.threads.iter().filter(|_| state.filter == Filter::default());
        let sums = threads.filter_map(|thread| {
            let settled = thread.settled.as_ref().filter(|settled| settled.issues.is_empty())?;
            Some((
                thread.key.clone(),
                Sum(settled.tally.clone(), settled.duplicates, settled.digest?),
            ))
        });
        Self(sums.collect())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Gives them to a `state` that has the same facts as the one that they are of. Returns whether
    /// they were of any use.
    pub(crate) fn restore(self, state: &mut State) -> bool {
        if self.is_empty() || state.filter != Filter::default() {
            return false;
        }
        for (key, Sum(tally, duplicates, digest)) in self.0 {
            if let Some(index) = state.position(&key) {
                state.unsettle(index);
                state.keep(
                    index,
                    Settled { tally, duplicates, digest: Some(digest), ..Settled::default() },
                );
            }
        }
        true
    }
}
