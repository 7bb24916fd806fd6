//! Keeps the facts of a short thread as a few hundred bytes, until something asks for them.
//!
//! An archive of many short sessions would otherwise spend most of its memory on pointers, empty
//! lists and scopes that one turn uses. A shelf hands out the same facts either way, so no rule of
//! counting knows about it.

use std::sync::{Arc, OnceLock};

use super::placed::Placed;
use super::thread::Facts;
use super::wire::{Reader, Writer};
use crate::model::{
    About, Doubt, Fingerprint, Id, Message, Origin, Outcome, Request, Role, Time, Turn, TurnState,
    Version,
};
use crate::runtimes::{Format, Place, Scope};

/// A thread with more facts of one kind is left as it is, since its fixed costs are small beside them.
const MAX_FACTS: usize = 32;

const STATES: [TurnState; 4] =
    [TurnState::Unfinished, TurnState::Completed, TurnState::Interrupted, TurnState::Failed];
const OUTCOMES: [Outcome; 7] = [
    Outcome::Running,
    Outcome::MayContinue,
    Outcome::CalledTools,
    Outcome::Stopped,
    Outcome::Resumes,
    Outcome::Interrupted,
    Outcome::Failed,
];

/// A thread's facts: open, packed, or both once packed ones have been read.
#[derive(Clone, Debug, Default)]
pub(super) struct Shelf {
    open: OnceLock<Box<Facts>>,
    packed: Option<Packed>,
}

#[derive(Clone, Debug)]
struct Packed {
    origin: Arc<Origin>,
    /// Every report asks every thread for this.
    project: Option<Id>,
    bytes: Box<[u8]>,
}

impl Shelf {
    #[inline]
    pub(super) fn get(&self) -> &Facts {
        self.open.get_or_init(|| self.unpack())
    }

    #[inline]
    pub(super) fn get_mut(&mut self) -> &mut Facts {
        self.get();
        self.packed = None;
        self.open.get_mut().expect("it was just opened")
    }

    pub(super) fn into_facts(mut self) -> Facts {
        std::mem::take(self.get_mut())
    }

    /// Whether the facts would have to be unpacked. They are then sorted.
    pub(super) fn is_packed(&self) -> bool {
        self.packed.is_some() && self.open.get().is_none()
    }

    /// The thread's project, which takes no unpacking.
    pub(super) fn project(&self) -> Option<&str> {
        match &self.packed {
            Some(packed) => packed.project.as_deref(),
            None => self.get().about.project.as_deref(),
        }
    }

    /// Packs the facts, which must be sorted, if they are few and of the usual kinds.
    pub(super) fn pack(&mut self) {
        if let Some(packed) = self.open.get().and_then(|facts| Packer::pack(facts)) {
            *self = Self { open: OnceLock::new(), packed: Some(packed) };
        }
    }

    #[cold]
    fn unpack(&self) -> Box<Facts> {
        let Some(Packed { origin, project, bytes }) = &self.packed else { return Box::default() };
        let (names, scopes) = Default::default();
        let mut unpacker = Unpacker { bytes: Reader::new(bytes), origin, names, scopes, time: 0 };
        let mut facts = unpacker.facts().expect("these bytes were packed by this process");
        facts.about.project.clone_from(project);
        facts.compact();
        Box::new(facts)
    }
}

/// Names and scopes are written where they first occur, and cited by number after that.
struct Packer<'a> {
    bytes: Writer,
    origin: &'a Arc<Origin>,
    names: Vec<&'a Id>,
    scopes: Vec<&'a Arc<Scope>>,
    /// Each time is written as its difference from this, the one before it.
    time: i64,
}

impl<'a> Packer<'a> {
    fn pack(facts: &'a Facts) -> Option<Packed> {
        let Facts {
            about,
            described,
            requests,
            readings,
            reports,
            levels,
            turns,
            messages,
            gaps,
            totals,
            notes,
            uncounted: _,
        } = facts;
        let (levels, turns, messages) = (levels.items(), turns.items(), messages.items());
        let rare = [
            readings.items().len(),
            reports.items().len(),
            gaps.items().len(),
            totals.items().len(),
            notes.len(),
        ];
        // The seen map knows a request by its index, so none may have been removed.
        let counts = [requests.iter().count(), levels.len(), turns.len(), messages.len()];
        if rare != [0; 5]
            || counts[0] != requests.next_index()
            || counts.iter().any(|&count| count > MAX_FACTS)
        {
            return None;
        }
        let first = described.as_ref().or_else(|| Some(requests.iter().next()?.1))?;
        let (names, scopes) = (Vec::with_capacity(16), Vec::with_capacity(16));
        let origin = &first.scope.origin;
        let mut packer = Self { bytes: Writer::default(), origin, names, scopes, time: 0 };
        counts.into_iter().for_each(|count| packer.bytes.number(count as u64));
        packer.about(about);
        packer.bytes.flags([described.is_some()]);
        described.iter().try_for_each(|place| packer.place(place))?;
        requests.iter().try_for_each(|(request, place)| packer.request(request, place))?;
        levels.iter().for_each(|&level| packer.bytes.number(level));
        turns.iter().try_for_each(|turn| packer.turn(turn))?;
        messages.iter().try_for_each(|message| packer.message(message))?;
        let (origin, project) = (origin.clone(), about.project.clone());
        Some(Packed { origin, project, bytes: packer.bytes.finish() })
    }

    fn about(&mut self, about: &'a About) {
        let About { recorded, version, parent, project: _, ancestor, reaches } = about;
        self.bytes.flags([*recorded, version.is_some()]);
        let Version(major, minor, patch) = version.unwrap_or(Version(0, 0, 0));
        [major, minor, patch].into_iter().for_each(|number| self.bytes.number(number.into()));
        [parent, ancestor].into_iter().for_each(|name| self.name(name.as_ref()));
        self.bytes.number(reaches.len() as u64);
        for (capture, &lines) in reaches {
            [capture.bits(), lines].into_iter().for_each(|number| self.bytes.number(number));
        }
    }

    fn request(&mut self, request: Request<&str>, place: &'a Place) -> Option<()> {
        let Request { id, usage, check, role: Role::Own, doubt: Doubt::None, disputed: false } =
            request
        else {
            return None;
        };
        self.bytes.text(id);
        self.bytes.usage(usage);
        self.bytes.number(check.bits());
        self.place(place)
    }

    fn turn(&mut self, Placed { fact, place }: &'a Placed<Turn>) -> Option<()> {
        let Turn { id, state, step, level, started, recorded, review, stand_in: None } = fact
        else {
            return None;
        };
        self.name(Some(id));
        self.bytes.choice(&STATES, state)?;
        self.bytes.flags([*started, *recorded, *review, level.is_some()]);
        self.bytes.number((*step).into());
        self.bytes.number(level.unwrap_or(0));
        self.place(place)
    }

    fn message(&mut self, Placed { fact, place }: &'a Placed<Message>) -> Option<()> {
        let Message { key, outcome, starts, finishes, followed, settled } = *fact;
        self.bytes.choice(&OUTCOMES, &outcome)?;
        self.bytes.flags([followed, settled]);
        [key.bits(), starts.into(), finishes.into()]
            .into_iter()
            .for_each(|number| self.bytes.number(number));
        self.place(place)
    }

    fn place(&mut self, Place { scope, line, time }: &'a Place) -> Option<()> {
        let time = time.map_or(0, Time::millis);
        self.bytes.number(*line);
        self.bytes.difference(time.wrapping_sub(std::mem::replace(&mut self.time, time)));
        let known = self.scopes.iter().position(|known| Arc::ptr_eq(known, scope));
        self.bytes.number(known.unwrap_or(self.scopes.len()) as u64);
        if known.is_none() {
            let Scope { origin, format, attempt: None, stated: None, turn, model, provider, tier } =
                &**scope
            else {
                return None;
            };
            Arc::ptr_eq(origin, self.origin).then_some(())?;
            self.bytes.choice(Format::ALL, format.as_ref()?)?;
            [turn, model, provider, tier].into_iter().for_each(|name| self.name(name.as_ref()));
            self.scopes.push(scope);
        }
        Some(())
    }

    fn name(&mut self, name: Option<&'a Id>) {
        let Some(name) = name else { return self.bytes.number(0) };
        let known = self.names.iter().position(|&known| known == name);
        self.bytes.number(known.unwrap_or(self.names.len()) as u64 + 1);
        if known.is_none() {
            self.bytes.text(name);
            self.names.push(name);
        }
    }
}

struct Unpacker<'a> {
    bytes: Reader<'a>,
    origin: &'a Arc<Origin>,
    names: Vec<Id>,
    scopes: Vec<Arc<Scope>>,
    time: i64,
}

impl Unpacker<'_> {
    fn facts(&mut self) -> Option<Facts> {
        let mut facts = Facts::default();
        let [requests, levels, turns, messages] = self.bytes.numbers()?;
        facts.about = self.about()?;
        if self.bytes.flags()? == [true] {
            facts.described = Some(self.place()?);
        }
        for _ in 0..requests {
            let (id, usage) = (self.bytes.text()?, self.bytes.usage()?);
            let check = Fingerprint::from_number(self.bytes.number()?);
            let fact = Request { check, ..Request::new(Box::default(), usage) }.with_id(&*id);
            facts.requests.push(Placed { fact, place: self.place()? });
        }
        for _ in 0..levels {
            facts.levels.insert(self.bytes.number()?);
        }
        for _ in 0..turns {
            facts.turns.insert(Placed { fact: self.turn()?, place: self.place()? });
        }
        for _ in 0..messages {
            facts.messages.insert(Placed { fact: self.message()?, place: self.place()? });
        }
        Some(facts)
    }

    fn about(&mut self) -> Option<About> {
        let [recorded, has_version] = self.bytes.flags()?;
        let [major, minor, patch] = self.bytes.numbers()?.map(|number| number as u32);
        let version = has_version.then_some(Version(major, minor, patch));
        let (parent, ancestor) = (self.name()?, self.name()?);
        let reaches = (0..self.bytes.number()?).map(|_| {
            self.bytes.numbers().map(|[capture, lines]| (Fingerprint::from_number(capture), lines))
        });
        let reaches = reaches.collect::<Option<_>>()?;
        Some(About { recorded, version, parent, project: None, ancestor, reaches })
    }

    fn turn(&mut self) -> Option<Turn> {
        let (id, state) = (self.name()??, self.bytes.choice(&STATES)?);
        let [started, recorded, review, has_level] = self.bytes.flags()?;
        let [step, level] = self.bytes.numbers()?;
        let (step, level) = (step.try_into().ok()?, has_level.then_some(level));
        Some(Turn { id, state, step, level, started, recorded, review, stand_in: None })
    }

    fn message(&mut self) -> Option<Message> {
        let (outcome, [followed, settled]) = (self.bytes.choice(&OUTCOMES)?, self.bytes.flags()?);
        let [key, starts, finishes] = self.bytes.numbers()?;
        let (starts, finishes) = (starts.try_into().ok()?, finishes.try_into().ok()?);
        let key = Fingerprint::from_number(key);
        Some(Message { key, outcome, starts, finishes, followed, settled })
    }

    fn place(&mut self) -> Option<Place> {
        let line = self.bytes.number()?;
        self.time = self.time.wrapping_add(self.bytes.difference()?);
        let index = self.bytes.number()? as usize;
        if index == self.scopes.len() {
            let plain = Scope::new(self.origin.clone(), Some(self.bytes.choice(Format::ALL)?));
            let (turn, model, provider, tier) =
                (self.name()?, self.name()?, self.name()?, self.name()?);
            self.scopes.push(Arc::new(Scope { turn, model, provider, tier, ..plain }));
        }
        Some(Place {
            scope: self.scopes.get(index)?.clone(),
            line,
            time: Time::from_millis(self.time),
        })
    }

    fn name(&mut self) -> Option<Option<Id>> {
        let Some(index) = (self.bytes.number()? as usize).checked_sub(1) else { return Some(None) };
        if index == self.names.len() {
            self.names.push(self.bytes.text()?.into());
        }
        self.names.get(index).cloned().map(Some)
    }
}
