//! Takes a capture's decoded lines in order. It gives each event to the format's translator, and
//! decides whether a bad line is noise, a gap or an error.
//!
//! Every command reads through this one policy, so `sum` and `follow` treat a torn line alike.

use std::collections::BTreeMap;
use std::mem::replace;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::line::{Line, LineKind};
use super::options::Options;
use super::writers::{Writer, Writers};
use crate::model::{About, Code, Error, Fact, Fingerprint, Gap, Id, Origin, Until, Verdict, id};
use crate::reconcile::{Filter, Source, State};
use crate::runtimes::{
    AnyEvent, AnyTranslator, Container, Decoded, Emitter, Format, SourceRole, Statement, ThreadKey,
};

/// The most damaged lines of one kind that each get a gap. Later ones only raise the count of the
/// last gap, so that a file of garbage takes bounded memory.
const MAX_LISTED_DAMAGE: u64 = 1000;

/// The most facts without an id, such as the turns of `codex exec`, that a compressed capture may
/// state. That many take about 100 MB to reconcile.
const MAX_UNNAMED_FACTS: u64 = 100_000;

/// The most items that a compressed capture may state. That many take about 50 MB, and only an
/// audit keeps items.
const MAX_ITEMS: u64 = 500_000;

const NOT_TEXT: &str = "This is not UTF-8 text. Only zstd and gzip are unpacked, UTF-16 needs a \
    byte-order mark, and opencode.db must be a plain file.";

/// Everything about a capture that depends on the order of its lines.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct LinePolicy {
    /// The facts that the caller has not taken yet.
    #[serde(skip)]
    pub(super) state: State,
    /// The capture's entry in the summary: its format, and its counts of events and noise.
    pub(super) source: Source,
    /// The first error that `pass_over_bad_lines` turned into a gap. It is kept until the caller
    /// takes it.
    #[serde(skip)]
    pub(super) fault: Option<Error>,
    /// The translator writes its facts here. The emitter also holds the current line and thread.
    pub(super) out: Emitter,
    /// The translator of the capture's format. There is none before the first event.
    pub(super) translator: Option<AnyTranslator>,
    pass_over_bad_lines: bool,
    strict: bool,
    pub(super) guard_against_bombs: bool,
    /// The declared format, if the lines are the rows of a database. A database with no rows is not
    /// an `empty-capture`, since an agent creates it before its first session.
    pub(super) database: Option<Format>,
    /// For each kind of damage, how many lines had it, and the fingerprint of the last gap for it.
    damage: BTreeMap<Code, (u64, Fingerprint)>,
    /// The number of the first line that held JSON of no known format, or bytes that are not text.
    /// If no event ever comes, the error cites this line.
    foreign: Option<u64>,
    /// The line `foreign` was binary, so the error explains which encodings can be read.
    binary: bool,
    /// The last event had text before it, such as the timestamp that a CI log adds.
    prefixed: bool,
    /// A fingerprint of the capture's path, first thread and first time. It is the same for a
    /// longer copy of the capture, and differs for another file that later takes the path.
    opening: Option<Fingerprint>,
    /// The programs that may write the stream, if it is a run's stdout. Any other capture has one
    /// format.
    #[serde(skip)]
    pub(super) writers: Option<Box<Writers>>,
    /// The next line is the last and has no newline, so its writer may not have finished it.
    pub(super) is_at_end: bool,
}

impl LinePolicy {
    pub(super) fn new(origin: Origin, options: &Options) -> Self {
        let mut state = State::new();
        let mut source = Source::new(Arc::new(origin));
        state.set_audit(options.audit);
        source.skimmed = options.skim;
        let mut out = Emitter::new(source.origin.clone(), options.audit, options.projects);
        out.resource_labels.clone_from(&options.resource_labels);
        Self {
            out,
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
            writers: None,
            is_at_end: false,
        }
    }

    /// Whether the input broke off, as a compressed file does while it is still being written. A
    /// later reading may get further, so the cache must not keep such a capture.
    #[cfg(feature = "read")]
    pub(super) fn has_broken_off(&self) -> bool {
        self.damage.contains_key(&Code::SourceGap)
    }

    /// Gives a policy that was restored from the cache the origin of the present reading.
    #[cfg(feature = "read")]
    pub(super) fn set_origin(&mut self, origin: Arc<Origin>) {
        self.out.set_origin(&origin);
        self.source.origin = origin;
    }

    /// An error with this `code` at the current line.
    pub(super) fn error(&self, code: Code) -> Error {
        Error::new(code, &self.source.origin.path, Some(self.out.line).filter(|&line| line > 0))
    }

    /// The error with which a strict reading refuses a line over the bound.
    pub(super) fn refuse_long_line(&mut self, line: u64) -> Error {
        self.out.line = line;
        self.error(Code::OversizedEvent).because("A line is over the size bound.")
    }

    /// The thread of a turn that has started but is no fact yet. A turn of `codex exec` has no id,
    /// so it is stated only when it ends.
    pub(super) fn running(&self) -> Option<&Id> {
        self.translator.as_ref()?.has_unstated_turn().then_some(&self.out.thread.id)
    }

    /// Takes in the next line. `format` is the format as which the scanner decoded it.
    ///
    /// With `pass_over_bad_lines`, an error becomes a gap. A conflict between two counts of one id
    /// stays an error, since no total can be trusted after it.
    #[inline(always)]
    pub(super) fn line(&mut self, line: Line, format: Option<Format>) -> Result<(), Error> {
        match self.try_line(line, format) {
            Err(error) if self.pass_over_bad_lines && self.state.conflict().is_none() => {
                self.add_damage(error.code, error.line);
                self.fault.get_or_insert(error);
                Ok(())
            }
            result => result,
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
                // Conflicts are checked after every line, so that the first error does not depend
                // on how the input was cut into chunks.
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

    /// Takes in a line that was decoded as an event. `prefixed` says that text came before its
    /// JSON.
    #[inline]
    fn event(
        &mut self,
        event: Decoded<AnyEvent>,
        prefixed: bool,
        format: Option<Format>,
    ) -> Result<(), Error> {
        let may_be_quoted_in_noise = || match &event {
            Decoded::Event(event) | Decoded::Drifted(event) => event.may_be_quoted_in_noise(),
            Decoded::Unknown { carries_usage, .. } => !carries_usage,
            Decoded::Ignored | Decoded::Invalid(_) => false,
        };
        if prefixed && !self.prefixed && may_be_quoted_in_noise() {
            // The other events have no prefix, and this one is not typical of the format. It is a
            // line of stderr that quotes some JSON, such as `retrying: {"type":"error"}`.
            self.source.noise += 1;
            return Ok(());
        }
        if let Some(format) = format.filter(|_| self.source.format != format) {
            self.source.format = Some(format);
            self.translator = Some(AnyTranslator::new(format));
            self.out.set_format(format);
        }
        self.source.events += 1;
        self.prefixed = prefixed;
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

    /// Gives `event` to the translator, and moves the facts that result into the state.
    #[inline(always)]
    fn fold(&mut self, event: AnyEvent) -> Result<(), Error> {
        let folded = self
            .translator
            .as_mut()
            .map_or(Ok(()), |translator| translator.fold(event, &mut self.out));
        self.source.version = self.out.version;
        self.source.major = self.out.major;
        if self.opening.is_none() && !self.out.thread.id.is_empty() {
            self.note_opening();
        }
        if !self.out.stated.is_empty() {
            self.take_stated();
        }
        folded.or_else(|code| self.damaged(code))
    }

    /// Sets `opening` at the first event that names a thread.
    fn note_opening(&mut self) {
        self.opening.get_or_insert_with(|| {
            let named = Fingerprint::of(&self.source.origin.path).and(&*self.out.thread.id);
            named.and(self.out.time.map_or(0, |time| time.millis()).to_be_bytes())
        });
    }

    /// Reports that the current line is damaged. That is a gap, unless a strict reading or the
    /// format's spec makes this `code` an error.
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

    /// States a gap at `line`, or in the whole capture if there is no line.
    ///
    /// The gap belongs to this copy of the capture, so its fingerprint includes the path. The gap
    /// of a half-written last line closes once a longer copy of the capture is merged in.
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
        // Every pipe is called `-`, so that name cannot show that two readings are of one capture.
        let is_early = is_torn || self.is_at_end && code == Code::EmptyCapture;
        let until = match self.opening {
            Some(capture) => is_torn.then_some(Until::Longer(capture, lines)),
            None if self.source.origin.path == "-" => None,
            None => is_early.then_some(Until::Events(self.source.events)),
        };
        self.out.fact(Fact::Gap(Gap {
            copy: *copy,
            count,
            until: until.unwrap_or_default(),
            ..Gap::new(code, key)
        }));
        self.take_stated();
    }

    /// Moves everything that the translator has stated from the emitter into the state.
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

    /// Records in each of `threads` how many lines were read. In a merge, that closes the gap that
    /// a shorter reading of the same file had for its half-written last line.
    fn state_reach(&mut self, threads: Vec<ThreadKey>) {
        let is_export =
            self.source.format.is_some_and(|format| format.spec().role == SourceRole::Export);
        let Some(capture) = self.opening.filter(|_| !is_export && !threads.is_empty()) else {
            return;
        };
        let lines_read = [(capture, self.source.events + self.source.noise)].into();
        self.out.about(About { lines_read, ..About::default() });
        let Some((_, place, Statement::Fact(fact))) = self.out.stated.pop() else { return };
        for thread in threads {
            self.state.insert(&thread, place.clone(), fact.clone());
        }
    }

    /// States the facts that only the end shows, such as a turn that never finished. If no event
    /// was recognised, this decides between `empty-capture` and `unrecognised-format`.
    fn close(&mut self) -> Result<(), Error> {
        if let Some(translator) = &mut self.translator {
            translator.close(&mut self.out);
        }
        for writer in self.writers.iter_mut().flat_map(|writers| &mut writers.waiting) {
            writer.translator.close(&mut writer.out);
            self.out.stated.append(&mut writer.out.stated);
        }
        self.take_stated();
        let source = &self.source;
        // Events of unknown types do not prove that a format from `--format` is the right one.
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

impl LinePolicy {
    /// Prepares for a `line` of a run's stdout, which the scanner took for one of `format`. Returns
    /// the format as which to read it. `writers.rs` has the rule.
    pub(super) fn choose_writer(
        &mut self,
        line: &mut Line,
        format: Option<Format>,
    ) -> Option<Format> {
        let Some(writers) = &mut self.writers else { return format };
        if let Some(first) = format.filter(|&format| !writers.count(format)) {
            line.kind = LineKind::OtherFormat(first, None);
            return self.source.format;
        }
        let LineKind::OtherFormat(other, event) = &mut line.kind else { return format };
        let other = *other;
        let Some(event) = event.take().filter(|_| writers.count(other)) else { return format };
        let next = writers.take(other);
        let out = replace(&mut self.out, next.out);
        let present = self.source.format.replace(next.format);
        if let Some((format, translator)) = present.zip(self.translator.replace(next.translator)) {
            writers.waiting.push(Writer { format, translator, out });
        }
        line.kind = LineKind::Event(*event);
        Some(other)
    }

    /// Like [`running`](Self::running), for every format in the capture.
    #[cfg(feature = "follow")]
    pub(super) fn all_running(&self) -> impl Iterator<Item = &ThreadKey> {
        let waiting = self.writers.iter().flat_map(|writers| &writers.waiting);
        let all = waiting.map(|writer| (&writer.translator, &writer.out));
        let all = all.chain(self.translator.iter().map(|translator| (translator, &self.out)));
        all.filter(|(translator, _)| translator.has_unstated_turn()).map(|(_, out)| &out.thread)
    }
}

/// Makes `state` the state of the finished capture `source`.
pub(super) fn with_source(mut state: State, source: Source, filter: &Filter) -> State {
    state.add_source(source);
    state.set_filter(filter.clone());
    state.compact();
    state
}
