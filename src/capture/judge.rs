//! Takes a capture's lines in order: gives events to their translator, and decides what damage means.
//!
//! This is the one policy for bad lines, whichever command is reading.

use std::collections::BTreeMap;
use std::mem::swap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::line::{Line, LineKind, Trust};
use super::options::Options;
use super::rival::{Led, Rival, Standing, has_begun};
use crate::model::{About, Code, Error, Fact, Fingerprint, Gap, Id, Origin, Until, Verdict, id};
use crate::reconcile::{Filter, Source, State};
use crate::runtimes::{
    AnyEvent, AnyTranslator, Container, Decoded, Emitter, Format, Runtime, SourceRole, Statement,
    ThreadKey,
};

/// Past this many damaged lines of one kind, the rest are only counted, so memory stays bounded.
const MAX_LISTED_DAMAGE: u64 = 1000;

/// These take about 100 MB to reconcile.
const MAX_UNNAMED_FACTS: u64 = 100_000;

/// These take about 50 MB, and only an audit keeps them.
const MAX_ITEMS: u64 = 500_000;

const NOT_TEXT: &str = "This is not UTF-8 text. Only zstd and gzip are unpacked, UTF-16 needs a \
    byte-order mark, and opencode.db must be a plain file.";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Judge {
    #[serde(skip)]
    pub(super) state: State,
    pub(super) source: Source,
    /// The first error that was passed over, until the caller takes it.
    #[serde(skip)]
    pub(super) fault: Option<Error>,
    pub(super) out: Emitter,
    /// There is one from the first event on.
    pub(super) translator: Option<AnyTranslator>,
    pass_over_bad_lines: bool,
    strict: bool,
    pub(super) guard_against_bombs: bool,
    /// The format, if the lines are the rows of a database. One with no rows has lost nothing.
    pub(super) database: Option<Format>,
    /// How many lines of each kind were damaged, and the identity of the last gap for them.
    damage: BTreeMap<Code, (u64, Fingerprint)>,
    /// The first line of JSON that is no event, or of bytes that are no text.
    foreign: Option<u64>,
    /// That line was no text.
    binary: bool,
    /// Whether the last known event had a log prefix.
    prefixed: bool,
    /// Tells the capture from another at its path: its name, and its first thread and time.
    opening: Option<Fingerprint>,
    pub(super) standing: Standing,
    pub(super) rivals: Vec<Rival>,
    /// The runtime that is known to be writing, so that no other can come before it.
    #[serde(skip)]
    pub(super) expected: Option<Runtime>,
    /// The format has taken the lead with the present line.
    pub(super) is_back: bool,
    /// A format whose facts were stated, and seem to be a tool's since this line.
    pub(super) ousted: Option<(Format, u64)>,
    /// The line to come has no newline, so its writer may not have finished it.
    pub(super) is_at_end: bool,
}

impl Judge {
    pub(super) fn new(origin: Origin, options: &Options) -> Self {
        let (mut state, mut source) = (State::new(), Source::new(Arc::new(origin)));
        (state.audit, source.skimmed) = (options.audit, options.skim);
        Self {
            out: Emitter::new(source.origin.clone(), options.audit, options.projects),
            state,
            source,
            fault: None,
            translator: None,
            pass_over_bad_lines: options.pass_over_bad_lines,
            strict: options.strict,
            guard_against_bombs: options.guard_against_bombs,
            database: options
                .format
                .filter(|format| matches!(format.spec().container, Container::Database(_))),
            damage: BTreeMap::new(),
            foreign: None,
            binary: false,
            prefixed: false,
            opening: None,
            standing: Standing::Unproven,
            rivals: Vec::new(),
            expected: None,
            is_back: false,
            ousted: None,
            is_at_end: false,
        }
    }

    /// Whether the input broke off, which another reading of the same bytes may not repeat.
    #[cfg(feature = "read")]
    pub(super) fn has_broken_off(&self) -> bool {
        self.damage.contains_key(&Code::SourceGap)
    }

    /// Gives a deserialized judge the origin of the present reading.
    #[cfg(feature = "read")]
    pub(super) fn set_origin(&mut self, origin: Arc<Origin>) {
        self.out.set_origin(&origin);
        self.rivals.iter_mut().for_each(|rival| rival.out.set_origin(&origin));
        self.source.origin = origin;
    }

    pub(super) fn error(&self, code: Code) -> Error {
        Error::new(code, &self.source.origin.path, Some(self.out.line).filter(|&line| line > 0))
    }

    pub(super) fn refuse_long_line(&mut self, line: u64) -> Error {
        self.out.line = line;
        self.error(Code::OversizedEvent).because("A line is over the size bound.")
    }

    /// The thread of an exec turn that has started and is not a fact yet.
    pub(super) fn running(&self) -> Option<&Id> {
        self.translator.as_ref()?.has_unstated_turn().then_some(&self.out.thread.id)
    }

    #[inline(always)]
    pub(super) fn line(&mut self, line: Line, format: Option<Format>) -> Result<(), Error> {
        match self.try_line(line, format) {
            Err(error) if self.pass_over_bad_lines && self.state.conflict().is_none() => {
                self.add_damage(error.code, error.line);
                self.fault.get_or_insert(error);
                Ok(())
            }
            judged => judged,
        }
    }

    #[inline]
    fn try_line(&mut self, line: Line, format: Option<Format>) -> Result<(), Error> {
        self.out.line = line.number;
        if line.oversized {
            self.source.oversized += 1;
            if self.strict {
                return Err(self.refuse_long_line(line.number));
            }
        }
        let started = self.source.events > 0;
        match line.kind {
            LineKind::Event(event) => {
                self.event(event, line.prefixed, format)?;
                if self.guard_against_bombs
                    && (self.out.unnamed > MAX_UNNAMED_FACTS || self.out.items > MAX_ITEMS)
                {
                    return Err(self.error(Code::Overflow).because(
                        "A compressed capture may hold at most 100,000 stream turns, readings and gaps, and 500,000 items. Decompress it first.",
                    ));
                }
                // Checked line by line, so that the first error does not depend on the chunks.
                return self.state.conflict().cloned().map_or(Ok(()), Err);
            }
            LineKind::Malformed => return self.damaged(Code::MalformedLine),
            LineKind::Unread => return self.damaged(Code::OversizedEvent),
            LineKind::OtherFormat(other, _) => {
                let code = if started { Code::MixedInterfaces } else { Code::UnrecognisedFormat };
                let own = format.map_or("another format", Format::name);
                let error = Error { foreign: false, ..self.error(code) };
                return Err(error.because(format!("This line is {other}, not {own}.")));
            }
            LineKind::Foreign { carries_usage } if carries_usage || !line.prefixed => {
                self.foreign.get_or_insert(line.number);
                self.source.noise += 1;
                if carries_usage {
                    return self.damaged(Code::UnknownEvent);
                }
            }
            LineKind::Binary => {
                self.binary |= self.foreign.is_none();
                self.foreign.get_or_insert(line.number);
                self.source.noise += 1;
            }
            LineKind::Text | LineKind::Foreign { .. } => self.source.noise += 1,
        }
        Ok(())
    }

    #[inline]
    fn event(
        &mut self,
        event: Decoded<AnyEvent>,
        prefixed: bool,
        format: Option<Format>,
    ) -> Result<(), Error> {
        let could_be_anyones = || match &event {
            Decoded::Event(event) | Decoded::Drifted(event) => event.could_be_anyones(),
            Decoded::Unknown { carries_usage, .. } => !carries_usage,
            Decoded::Ignored | Decoded::Invalid(_) => false,
        };
        if prefixed && !self.prefixed && could_be_anyones() {
            // A line of stderr that quotes some JSON.
            self.source.noise += 1;
            return Ok(());
        }
        if let Some(format) = format.filter(|_| self.source.format != format) {
            (self.source.format, self.translator) =
                (Some(format), Some(AnyTranslator::new(format)));
            self.out.set_format(format);
        }
        self.source.events += 1;
        self.prefixed = prefixed;
        if self.is_in_doubt() && !matches!(event, Decoded::Unknown { .. }) {
            self.note_event();
        }
        match event {
            Decoded::Ignored => {}
            Decoded::Unknown { name, carries_usage } => {
                self.source.unknown.add(&name);
                if carries_usage || format.is_some_and(|format| format.spec().has_fixed_types) {
                    return self.damaged(Code::UnknownEvent);
                }
            }
            Decoded::Invalid(Code::UnrecognisedFormat) => {
                let error = Error { foreign: false, ..self.error(Code::UnrecognisedFormat) };
                return Err(error.because("Only schemaVersion 1 is known, and only exports from the runtimes of this release. Update truetally."));
            }
            Decoded::Invalid(code) => return self.damaged(code),
            Decoded::Drifted(event) => {
                self.fold(event)?;
                return self.damaged(Code::UnknownEvent);
            }
            Decoded::Event(event) => return self.fold(event),
        }
        Ok(())
    }

    #[inline(always)]
    fn fold(&mut self, event: AnyEvent) -> Result<(), Error> {
        let folded = self
            .translator
            .as_mut()
            .map_or(Ok(()), |translator| translator.fold(event, &mut self.out));
        (self.source.version, self.source.major) = (self.out.version, self.out.major);
        if self.is_in_doubt() && !self.out.thread.id.is_empty() {
            self.note_opening();
            self.note_work();
        }
        if !self.out.stated.is_empty() {
            self.take_stated();
        }
        folded.or_else(|code| self.damaged(code))
    }

    fn note_opening(&mut self) {
        self.opening.get_or_insert_with(|| {
            let named = Fingerprint::of(&self.source.origin.path).and(&*self.out.thread.id);
            named.and(self.out.time.map_or(0, |time| time.millis()).to_be_bytes())
        });
    }

    /// Reports damage at the current line, as an error if the options or the format demand that.
    fn damaged(&mut self, code: Code) -> Result<(), Error> {
        let fatal = match code {
            Code::InvalidUsage => {
                self.strict
                    || self.source.format.is_some_and(|format| format.spec().refuses_invalid_usage)
            }
            Code::MalformedLine => self.strict,
            _ => false,
        };
        if fatal {
            return Err(self.error(code));
        }
        if code == Code::InvalidUsage {
            self.out.uncounted(Verdict::Rejected, None, || id::local("invalid"));
        }
        self.add_damage(code, Some(self.out.line));
        Ok(())
    }

    /// Reports a gap in this copy of the capture, at `line` or in the whole of it.
    pub(super) fn add_damage(&mut self, code: Code, line: Option<u64>) {
        self.out.line = line.unwrap_or(0);
        let (count, copy) = self.damage.entry(code).or_default();
        *count += 1;
        if *count <= MAX_LISTED_DAMAGE {
            let Origin { path, binding, .. } = &*self.source.origin;
            let work = [&binding.task_id, &binding.attempt_id].into_iter().flatten();
            *copy = work.fold(Fingerprint::of(path), Fingerprint::and).and_number(self.out.line);
        }
        let key = Fingerprint::from_number((*count).min(MAX_LISTED_DAMAGE));
        let count = count.saturating_sub(MAX_LISTED_DAMAGE) + 1;
        let lines = self.source.events + self.source.noise;
        let is_torn = self.is_at_end
            && count == 1
            && matches!(code, Code::MalformedLine | Code::OversizedEvent);
        let until = self.opening.filter(|_| is_torn).map(|capture| Until::Longer(capture, lines));
        self.out.fact(Fact::Gap(Gap {
            copy: *copy,
            count,
            until: until.unwrap_or_default(),
            ..Gap::new(code, key)
        }));
        self.take_stated();
    }

    pub(super) fn take_stated(&mut self) {
        for (thread, place, statement) in self.out.stated.drain(..) {
            match statement {
                Statement::Fact(fact) => self.state.insert(&thread, place, fact),
                Statement::Note(note) => self.state.note(&thread, place, note),
                Statement::Remark(remark) => self.state.remarks.add(thread, place, remark),
            }
        }
    }

    /// Ends the capture, and returns its facts. Every way of finishing or previewing a capture
    /// comes through here. `reach_threads` are the threads that record how far it was read.
    pub(super) fn end(
        mut self,
        reach_threads: Vec<ThreadKey>,
        filter: &Filter,
    ) -> Result<State, Error> {
        self.state_reach(reach_threads);
        self.close()?;
        Ok(with_source(self.state, self.source, filter))
    }

    /// States how far the capture was read, which closes the torn last line of an earlier reading.
    fn state_reach(&mut self, threads: Vec<ThreadKey>) {
        let is_export =
            self.source.format.is_some_and(|format| format.spec().role == SourceRole::Export);
        let Some(capture) = self.opening.filter(|_| !is_export && !threads.is_empty()) else {
            return;
        };
        let reaches = [(capture, self.source.events + self.source.noise)].into();
        self.out.about(About { reaches, ..About::default() });
        let Some((_, place, Statement::Fact(fact))) = self.out.stated.pop() else { return };
        for thread in threads {
            self.state.insert(&thread, place.clone(), fact.clone());
        }
    }

    /// States what the end of the capture shows.
    fn close(&mut self) -> Result<(), Error> {
        self.translator.iter_mut().for_each(|translator| translator.close(&mut self.out));
        self.close_rivals();
        let source = &self.source;
        // Unknown types alone do not show that a declared format is the right one.
        if source.events > source.unknown.count {
            return Ok(());
        }
        let named = Format::by_name(source.origin.path.as_ref());
        if !self.binary && named.is_some_and(|format| format.spec().may_be_empty) {
            self.source.format = self.source.format.or(named);
            return Ok(());
        }
        if self.foreign.is_some() || source.events > 0 {
            self.out.line = self.foreign.unwrap_or(0);
            let error = self.error(Code::UnrecognisedFormat);
            return Err(if self.binary { error.because(NOT_TEXT) } else { error });
        }
        match self.database.filter(|_| source.noise == 0) {
            Some(format) => self.source.format = Some(format),
            None => self.add_damage(Code::EmptyCapture, None),
        }
        Ok(())
    }
}

// These methods choose between formats that compete for one stream. `rival.rs` describes the rules.
impl Judge {
    pub(super) fn trust(&self) -> Trust {
        match self.standing {
            Standing::Unproven if self.is_expected() => Trust::Runtime,
            Standing::Unproven => Trust::None,
            Standing::Begun | Standing::Settled => Trust::Contested,
        }
    }

    fn is_expected(&self) -> bool {
        self.source.format.is_some_and(|format| Some(format.runtime()) == self.expected)
    }

    /// If `line` shows the capture to be of another format, makes it an ordinary line of that
    /// format, and returns the format.
    pub(super) fn contest(&mut self, line: &mut Line) -> Option<Format> {
        let LineKind::OtherFormat(format, ref mut event) = line.kind else { return None };
        let event = *event.take()?;
        let (own, translator) = self.source.format.as_mut().zip(self.translator.as_mut())?;
        let is_open = self.standing == Standing::Begun;
        if is_open && self.rivals.iter().all(|rival| rival.format != format) {
            self.rivals.push(Rival::new(format, self.out.clone()));
        }
        let mut rivals = self.rivals.iter_mut();
        let rival = rivals.find(|rival| rival.format == format && (is_open || rival.has_led()))?;
        if rival.standing == Standing::Unproven {
            if let Decoded::Event(event) = event {
                rival.hear(event, line.number);
            }
            return None;
        }
        swap(own, &mut rival.format);
        swap(translator, &mut rival.translator);
        swap(&mut self.out, &mut rival.out);
        swap(&mut self.standing, &mut rival.standing);
        rival.led = if rival.led == Led::First { Led::Second } else { Led::First };
        (self.is_back, self.ousted) = (true, None);
        self.take_stated();
        line.kind = LineKind::Event(event);
        Some(format)
    }

    /// Whether the events to come may still change which format counts.
    pub(super) fn is_in_doubt(&self) -> bool {
        self.standing != Standing::Settled || !self.rivals.is_empty()
    }

    /// Notes that a known event has come, before it is folded.
    pub(super) fn note_event(&mut self) {
        if self.standing == Standing::Begun {
            self.standing = Standing::Settled;
        }
        if self.standing == Standing::Settled {
            self.rivals.retain(Rival::has_led);
        }
        if !std::mem::take(&mut self.is_back) {
            self.oust();
        }
    }

    /// Notes what the event that was just folded has shown.
    pub(super) fn note_work(&mut self) {
        let translator = self.translator.as_ref().filter(|_| self.standing == Standing::Unproven);
        if translator.is_some_and(|translator| has_begun(translator, &self.out)) {
            self.standing = if self.is_expected() { Standing::Settled } else { Standing::Begun };
        } else if self.out.has_stated_usage() {
            self.oust();
        }
    }

    /// Ousts the second format, if the capture is being read as its first again.
    fn oust(&mut self) {
        let second = self.rivals.iter().find(|rival| rival.led == Led::Second);
        self.ousted = self.ousted.or(second.map(|rival| (rival.format, self.out.line)));
    }

    /// States what the end of the capture shows for a rival that counts.
    pub(super) fn close_rivals(&mut self) {
        for rival in self.rivals.iter_mut().filter(|it| it.has_led() && self.ousted.is_none()) {
            rival.translator.close(&mut rival.out);
            self.out.stated.append(&mut rival.out.stated);
        }
        self.take_stated();
    }
}

/// Makes `state` the state of the finished capture `source`.
pub(super) fn with_source(mut state: State, source: Source, filter: &Filter) -> State {
    state.add_source(source);
    state.set_filter(filter.clone());
    state.compact();
    state
}
