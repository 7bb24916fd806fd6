//! Stage 2: one capture's events, in line order, to facts.
//!
//! Only here does order mean anything: which thread owns a line, what a fork inherited, where a
//! counter restarted. This module judges the lines; one module per interface reads the events.

mod app_server;
mod emitter;
mod exec;
mod normalized;
mod opencode;
mod rollout;
mod rollout_counter;

use std::collections::HashMap;
use std::sync::Arc;

use self::emitter::Emitter;
use crate::capture::Options;
use crate::code::{Code, Error};
use crate::decode::{Kind, Line};
use crate::formats::{Event, Format};
use crate::id::{self, Fingerprint, Id};
use crate::origin::Origin;
use crate::reconcile::{Fact, Gap, Verdict};

/// Past this many damaged lines of one kind, the rest are only counted, so memory stays bounded.
const MAX_LISTED_DAMAGE: u64 = 1000;

/// These take about 100 MB to reconcile.
const MAX_UNNAMED_FACTS: u64 = 100_000;

const NOT_TEXT: &str = "This is not UTF-8 text. Only zstd and gzip are unpacked, UTF-16 needs a \
    byte-order mark, and opencode.db must be a plain file.";

#[derive(Clone, Debug)]
pub(crate) struct Fold {
    pub(crate) out: Emitter,
    strict: bool,
    guard_against_bombs: bool,
    /// How many lines of each kind were damaged, and the identity of the last gap for them.
    damage: HashMap<Code, (u64, Fingerprint)>,
    /// The line of a lone brace before any event, which the next line will explain.
    brace: Option<u64>,
    /// The first line of JSON that is no event, or of bytes that are no text.
    foreign: Option<u64>,
    /// That line was no text.
    binary: bool,
    /// Whether the last known event had a log prefix.
    prefixed: bool,
    exec: exec::Fold,
    rollout: rollout::Fold,
    app_server: app_server::Fold,
    opencode: opencode::Fold,
    normalized: normalized::Fold,
}

impl Fold {
    pub(crate) fn new(origin: Origin, options: &Options) -> Self {
        let mut out = Emitter::new(Arc::new(origin), options.audit, options.projects);
        out.source.skimmed = options.skim;
        Self {
            out,
            strict: options.strict,
            guard_against_bombs: options.guard_against_bombs,
            damage: HashMap::new(),
            brace: None,
            foreign: None,
            binary: false,
            prefixed: false,
            exec: exec::Fold::default(),
            rollout: rollout::Fold::default(),
            app_server: app_server::Fold::default(),
            opencode: opencode::Fold::default(),
            normalized: normalized::Fold::default(),
        }
    }

    pub(crate) fn error(&self, code: Code) -> Error {
        Error::new(code, &self.out.source.origin.path, Some(self.out.line).filter(|&line| line > 0))
    }

    pub(crate) fn refuse_long_line(&mut self, line: u64) -> Error {
        self.out.line = line;
        self.error(Code::OversizedEvent).because("A line is over the size bound.")
    }

    /// The thread of an exec turn that has started and is not a fact yet.
    pub(crate) fn running(&self) -> Option<&Id> {
        self.exec.is_running().then_some(&self.out.thread.id)
    }

    #[inline]
    pub(crate) fn line(&mut self, line: Line, format: Option<Format>) -> Result<(), Error> {
        if self.brace.is_some() {
            self.explain_brace(
                matches!(line.kind, Kind::Quoted | Kind::Malformed) && line.prefixed,
            )?;
        }
        self.out.line = line.number;
        if line.oversized {
            self.out.source.oversized += 1;
            if self.strict {
                return Err(self.refuse_long_line(line.number));
            }
        }
        let started = self.out.source.events > 0;
        match line.kind {
            Kind::Event(event) => {
                self.event(event, line.prefixed, format)?;
                if self.guard_against_bombs && self.out.unnamed > MAX_UNNAMED_FACTS {
                    return Err(self.error(Code::Overflow).because(
                        "A compressed capture may hold at most 100,000 stream turns, readings and gaps. Decompress it first.",
                    ));
                }
                // Checked line by line, so that the first error does not depend on the chunks.
                return self.out.state.conflict().cloned().map_or(Ok(()), Err);
            }
            Kind::Malformed => return self.damaged(Code::MalformedLine),
            Kind::Unread => return self.damaged(Code::OversizedEvent),
            Kind::OtherFormat(other) => {
                let code = if started { Code::MixedInterfaces } else { Code::UnrecognisedFormat };
                let own = format.map_or("another format", Format::name);
                let error = Error { foreign: false, ..self.error(code) };
                return Err(error.because(format!("This line is {other}, not {own}.")));
            }
            Kind::Brace if started => return self.damaged(Code::MalformedLine),
            Kind::Brace => self.brace = Some(line.number),
            Kind::Foreign { carries_usage } if carries_usage || !line.prefixed => {
                self.foreign.get_or_insert(line.number);
                self.out.source.noise += 1;
                if carries_usage {
                    return self.damaged(Code::UnknownEvent);
                }
            }
            Kind::Binary => {
                self.binary |= self.foreign.is_none();
                self.foreign.get_or_insert(line.number);
                self.out.source.noise += 1;
            }
            Kind::Text | Kind::Quoted | Kind::Foreign { .. } => self.out.source.noise += 1,
        }
        Ok(())
    }

    #[cold]
    fn explain_brace(&mut self, member_follows: bool) -> Result<(), Error> {
        let Some(line) = self.brace.take() else { return Ok(()) };
        self.out.line = line;
        if member_follows {
            Err(self.error(Code::NotLineDelimited))
        } else {
            self.damaged(Code::MalformedLine)
        }
    }

    #[inline]
    fn event(&mut self, event: Event, prefixed: bool, format: Option<Format>) -> Result<(), Error> {
        if prefixed && !self.prefixed && event.could_be_anyones() {
            // A line of stderr that quotes some JSON.
            self.out.source.noise += 1;
            return Ok(());
        }
        if let Some(format) = format.filter(|_| self.out.source.events == 0) {
            self.out.set_format(format);
        }
        self.out.source.events += 1;
        self.prefixed = prefixed;
        let out = &mut self.out;
        match event {
            Event::Ignored => {}
            Event::Unknown { name, carries_usage } => {
                out.source.unknown.add(&name);
                // The other formats gain types with every release.
                if carries_usage || matches!(format, Some(Format::CodexExec | Format::OpenCodeRun))
                {
                    return self.damaged(Code::UnknownEvent);
                }
            }
            Event::Invalid(Code::UnrecognisedFormat) => {
                let error = Error { foreign: false, ..self.error(Code::UnrecognisedFormat) };
                return Err(error.because("Only schemaVersion 1 is known."));
            }
            Event::Invalid(code) => return self.damaged(code),
            Event::Exec(event) => {
                return self.exec.event(event, out).or_else(|code| self.damaged(code));
            }
            Event::OpenCode(event) => {
                return self.opencode.event(event, out).or_else(|code| self.damaged(code));
            }
            Event::Rollout(event) => self.rollout.event(event, out),
            Event::AppServer(event) => self.app_server.event(event, out),
            Event::Normalized(record) => {
                return self.normalized.record(*record, out).or_else(|code| self.damaged(code));
            }
        }
        Ok(())
    }

    /// Reports damage at the current line, as an error if the options or the format demand that.
    fn damaged(&mut self, code: Code) -> Result<(), Error> {
        let fatal = match code {
            Code::InvalidUsage => self.strict || self.out.source.format == Some(Format::Normalized),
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
    pub(crate) fn add_damage(&mut self, code: Code, line: Option<u64>) {
        self.out.line = line.unwrap_or(0);
        let (count, copy) = self.damage.entry(code).or_default();
        *count += 1;
        if *count <= MAX_LISTED_DAMAGE {
            let Origin { path, binding, .. } = &*self.out.source.origin;
            let bound = [&binding.task_id, &binding.attempt_id].into_iter().flatten();
            *copy = bound.fold(Fingerprint::of(path), Fingerprint::and).and_number(self.out.line);
        }
        let key = Fingerprint::from_number((*count).min(MAX_LISTED_DAMAGE));
        let count = count.saturating_sub(MAX_LISTED_DAMAGE) + 1;
        self.out.fact(Fact::Gap(Gap { copy: *copy, count, ..Gap::new(code, key) }));
    }

    /// Reports that the capture ends inside its array.
    pub(crate) fn cut_short(&mut self, line: u64) -> Result<(), Error> {
        self.out.line = line;
        self.damaged(Code::MalformedLine)
    }

    /// States what the end of the capture shows.
    pub(crate) fn close(&mut self) -> Result<(), Error> {
        self.explain_brace(false)?;
        self.exec.close(&mut self.out);
        let source = &self.out.source;
        // Unknown types alone do not show that a declared format is the right one.
        if source.events > source.unknown.count {
            return Ok(());
        }
        if self.foreign.is_some() || source.events > 0 {
            self.out.line = self.foreign.unwrap_or(0);
            let error = self.error(Code::UnrecognisedFormat);
            return Err(if self.binary { error.because(NOT_TEXT) } else { error });
        }
        self.add_damage(Code::EmptyCapture, None);
        Ok(())
    }
}
