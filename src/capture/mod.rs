//! Turns the bytes of one capture into facts.
//!
//! The [scanner] splits and decodes lines, and needs no state but the format. The [line
//! policy](line_policy) takes the lines in order, decides what a bad one costs, and hands each
//! event to its format's translator.

mod line;
mod line_policy;
mod markers;
mod multiline;
mod options;
#[cfg(feature = "read")]
mod pause;
mod scanner;
#[cfg(feature = "read")]
mod segment;
mod writers;

use self::line::Line;
use self::line_policy::LinePolicy;
pub use self::options::Options;
#[cfg(feature = "follow")]
pub(crate) use self::scanner::LentSpare;
use self::scanner::Scanner;
#[cfg(feature = "read")]
pub(crate) use self::{scanner::Buffers, segment::Segment};
#[cfg(feature = "read")]
use crate::model::Code;
use crate::model::{Error, Origin};
use crate::reconcile::{Filter, Source, State};
use crate::runtimes::Format;

/// Reads one capture in chunks of any size, and gathers its facts in a [`State`].
///
/// After an error the capture takes no more input, and every later call returns the same error.
#[derive(Debug)]
pub struct Capture {
    scanner: Scanner,
    policy: LinePolicy,
    options: Options,
    /// The filter under which the finished state is added up.
    filter: Filter,
    /// The error that ended the reading, if one did.
    failure: Option<Error>,
}

impl Capture {
    /// Starts reading the capture that `origin` describes.
    pub fn new(origin: Origin, options: &Options) -> Self {
        // Audits and remarks need the lines that skimming would pass over.
        let needs_every_line =
            options.audit || options.remarks.activity || options.remarks.rate_limits;
        let options = Options { skim: options.skim && !needs_every_line, ..options.clone() };
        let scanner = Scanner::new(&options);
        let policy = LinePolicy::new(origin, &options);
        Self { scanner, policy, options, filter: Filter::default(), failure: None }
    }

    /// Exchanges the capture's memory with `buffers`, so that one allocation serves many files.
    /// Call this before the first byte or after [`end_input`](Self::end_input).
    #[cfg(feature = "read")]
    pub(crate) fn swap_buffers(&mut self, buffers: &mut Buffers) {
        self.scanner.swap_buffers(buffers);
    }

    /// Turns on [`Options::guard_against_bombs`], for input that has proved to be compressed.
    #[cfg(feature = "read")]
    pub(crate) fn guard_against_bombs(&mut self) {
        self.policy.guard_against_bombs = true;
    }

    #[cfg(feature = "read")]
    pub(crate) fn options(&self) -> &Options {
        &self.options
    }

    /// Has the finished capture added up under `filter`. A state with the same filter can then
    /// merge it without adding it up again.
    #[cfg(feature = "read")]
    pub(crate) fn with_filter(self, filter: Filter) -> Self {
        Self { filter, ..self }
    }

    /// Takes in the next bytes, by copying them once. A reader can avoid even that with
    /// [`spare`](Self::spare).
    ///
    /// # Errors
    ///
    /// If these bytes show that the capture cannot be trusted at all.
    pub fn feed(&mut self, bytes: &[u8]) -> Result<(), Error> {
        let mut rest = bytes;
        while !rest.is_empty() {
            let spare = self.spare();
            let (now, later) = rest.split_at(rest.len().min(spare.len()));
            spare[..now.len()].copy_from_slice(now);
            self.commit(now.len())?;
            rest = later;
        }
        Ok(())
    }

    /// Returns room for the next bytes, in the buffer where they will be decoded. Fill it, and then
    /// call [`commit`](Self::commit).
    pub fn spare(&mut self) -> &mut [u8] {
        self.scanner.spare()
    }

    /// Takes in the first `count` bytes of [`spare`](Self::spare).
    ///
    /// # Errors
    ///
    /// As for [`feed`](Self::feed).
    ///
    /// # Panics
    ///
    /// If `count` is more than there was room for.
    pub fn commit(&mut self, count: usize) -> Result<(), Error> {
        self.unless_failed(|capture| {
            capture.scanner.commit(count);
            capture.process_lines()
        })
    }

    /// Lends out the room of [`spare`](Self::spare), so that another thread can wait for a pipe to
    /// fill it. In the meantime the capture can be queried or ended, but not fed.
    #[cfg(feature = "follow")]
    pub(crate) fn lend_spare(&mut self) -> LentSpare {
        self.scanner.lend_spare()
    }

    /// Takes `spare` back, and [commits](Self::commit) its first `count` bytes.
    #[cfg(feature = "follow")]
    pub(crate) fn commit_lent(&mut self, spare: LentSpare, count: usize) -> Result<(), Error> {
        self.scanner.take_back_spare(Some(spare));
        self.commit(count)
    }

    /// Takes in the unfinished line without waiting for its newline, if it completes a JSON value.
    /// Gemini CLI ends its documents with no newline, and a live total must not wait for one.
    /// Returns whether it did.
    #[cfg(feature = "follow")]
    pub(crate) fn end_line_if_whole(&mut self) -> Result<bool, Error> {
        if !self.scanner.has_whole_value() {
            return Ok(false);
        }
        self.feed(b"\n")?;
        // The line's own newline may still come, and must not begin another line.
        self.scanner.lines -= 1;
        Ok(true)
    }

    /// The format, once it is declared or an event has shown it.
    pub fn format(&self) -> Option<Format> {
        self.scanner.format()
    }

    /// The capture's format and counts of lines, as far as it has been read.
    pub fn source(&self) -> &Source {
        &self.policy.source
    }

    /// Gives the next line this `number`. A database cites its rows by their `rowid` in this way.
    #[cfg(feature = "read")]
    pub(crate) fn number_next_line(&mut self, number: u64) {
        self.scanner.lines = number.saturating_sub(1);
    }

    /// Says that the next bytes start another file of this capture, as after a log rotation. The
    /// file's first line is cited as `first_line`, and it may have a byte-order mark.
    #[cfg(feature = "read")]
    pub(crate) fn begin_file(&mut self, first_line: u64) {
        self.number_next_line(first_line);
        self.scanner.expect_byte_order_mark();
    }

    /// Reports that the input broke off here, as a damaged compressed file does.
    #[cfg(feature = "read")]
    pub(crate) fn mark_incomplete(&mut self) {
        self.policy.add_damage(Code::SourceGap, Some(self.scanner.lines + 1));
    }

    /// Reports that the store has token counts in a table or a folder that this release does not
    /// know.
    #[cfg(feature = "read")]
    pub(crate) fn mark_unknown_usage(&mut self) {
        self.policy.add_damage(Code::UnknownEvent, None);
    }

    /// Ends one file of a store that is a tree, so that a half-written file does not run into the
    /// next.
    #[cfg(feature = "read")]
    pub(crate) fn end_file(&mut self) -> Result<(), Error> {
        self.feed(b"\n")?;
        self.scanner.end_value();
        self.unless_failed(Self::process_lines)
    }

    /// The thread of a running turn that is in no state yet. A turn of `codex exec` has no id, so
    /// it becomes a fact only when it ends.
    pub fn running(&self) -> Option<&str> {
        self.policy.running().map(|thread| &**thread)
    }

    /// The first error that was [passed over](Options::pass_over_bad_lines) since the last call.
    pub fn take_fault(&mut self) -> Option<Error> {
        self.policy.fault.take()
    }

    /// Says that several programs may write the capture. The formats of the runtime `only` count,
    /// or else all formats.
    #[cfg(feature = "follow")]
    pub(crate) fn share_among_writers(&mut self, only: Option<crate::Runtime>) {
        let writers =
            writers::Writers { only, blank: self.policy.out.clone(), waiting: Vec::new() };
        self.policy.writers = self.options.format.is_none().then(|| writers.into());
    }

    /// Like [`running`](Self::running), for each of the capture's writers.
    #[cfg(feature = "follow")]
    pub(crate) fn all_running(&self) -> impl Iterator<Item = (crate::Runtime, &str)> {
        self.policy.all_running().map(|thread| (thread.runtime, &*thread.id))
    }

    /// Hands over the facts gathered since the last call, to be merged into a live state.
    ///
    /// These facts stay true whatever lines come later. Only [`finish`](Self::finish) adds facts
    /// that depend on where the capture ends, such as an unfinished turn.
    pub fn take(&mut self) -> State {
        let mut state = std::mem::take(&mut self.policy.state);
        self.policy.state.set_audit(state.is_audit());
        state.add_source(self.policy.source.clone());
        state
    }

    /// Like [`take`](Self::take), but gives nothing before the first event. Until then the input
    /// may prove to be no capture, and must not be listed as a source.
    #[cfg(feature = "follow")]
    pub(crate) fn take_if_recognised(&mut self) -> Option<State> {
        (self.source().events > 0).then(|| self.take())
    }

    /// What [`finish`](Self::finish) would return if the capture ended with its last whole line.
    ///
    /// # Errors
    ///
    /// As for [`finish`](Self::finish).
    pub fn ending(&self) -> Result<State, Error> {
        self.failure.clone().map_or(Ok(()), Err)?;
        settled(self.policy.clone().end(Vec::new(), &self.filter)?)
    }

    /// The [`ending`](Self::ending), plus a `malformed-line` gap if a line or a value is only half
    /// written.
    #[cfg(feature = "embed")]
    pub(crate) fn ending_with_torn_line(&self) -> Result<State, Error> {
        if !(self.scanner.is_in_line || self.scanner.is_in_value()) {
            return self.ending();
        }
        let mut policy = self.policy.clone();
        policy.is_at_end = true;
        policy.add_damage(Code::MalformedLine, Some(self.scanner.lines + 1));
        policy.end(Vec::new(), &self.filter)
    }

    /// Ends the capture, and returns the facts that were not [taken](Self::take) yet.
    ///
    /// # Errors
    ///
    /// As for [`feed`](Self::feed), and if no event was recognised or the capture's own sum
    /// overflows.
    pub fn finish(self) -> Result<State, Error> {
        settled(self.into_facts()?)
    }

    /// Takes in a last line that has no newline. Nothing may be fed after it.
    pub(crate) fn end_input(&mut self) -> Result<(), Error> {
        self.unless_failed(|capture| {
            capture.scanner.close();
            capture.process_lines()?;
            capture.policy.is_at_end = true;
            Ok(())
        })
    }

    /// The first half of [`finish`](Self::finish), which does not add the facts up. The cache
    /// restores stored sums in between.
    pub(crate) fn into_facts(mut self) -> Result<State, Error> {
        self.end_input()?;
        let threads =
            if self.options.states_reach { self.policy.state.thread_keys() } else { Vec::new() };
        self.policy.end(threads, &self.filter)
    }

    /// Makes a decoder for a later run of whole lines, which can work on another thread.
    ///
    /// Returns `None` until the format is known, and while an array or an indented value is open.
    #[cfg(feature = "read")]
    pub(crate) fn segment(&self) -> Option<Segment> {
        self.scanner.fork(&self.options).map(Segment::new)
    }

    /// Whether an array or an indented value is open. The next lines must then be fed to the
    /// capture itself, since a [segment](Self::segment) would not understand them.
    #[cfg(feature = "read")]
    pub(crate) fn is_in_value(&self) -> bool {
        self.scanner.is_in_value()
    }

    /// Takes in the lines of `segment` as the next lines of the capture.
    ///
    /// # Errors
    ///
    /// As for [`feed`](Self::feed).
    ///
    /// # Panics
    ///
    /// If the capture or the segment ends in the middle of a line.
    #[cfg(feature = "read")]
    pub(crate) fn append(&mut self, segment: &mut Segment) -> Result<(), Error> {
        self.unless_failed(|capture| {
            // The scanner holds back leading blank lines until it knows whether a lone carriage
            // return ends a line. They must be counted before the segment's lines.
            capture.scanner.knows_line_ends = true;
            capture.process_lines()?;
            let whole = capture.scanner.is_between_lines() && segment.scanner.is_between_lines();
            assert!(whole, "a segment must start and end between lines");
            let before = capture.scanner.lines;
            let format = capture.format();
            capture.scanner.lines += std::mem::take(&mut segment.scanner.lines);
            let mut lines = segment.lines.drain(..);
            lines.try_for_each(|line| {
                capture.policy.line(Line { number: before + line.number, ..line }, format)
            })
        })
    }

    /// Runs `work` unless the capture has failed before, and remembers its error.
    fn unless_failed(
        &mut self,
        work: impl FnOnce(&mut Self) -> Result<(), Error>,
    ) -> Result<(), Error> {
        if self.failure.is_none() {
            self.failure = work(self).err();
        }
        self.failure.clone().map_or(Ok(()), Err)
    }

    /// Passes every line that the scanner has ready to the line policy.
    fn process_lines(&mut self) -> Result<(), Error> {
        while let Some(line) = self.scanner.next_line() {
            self.policy.is_at_end = self.scanner.has_ended();
            if self.policy.writers.is_some() {
                self.process_shared_line(line)?;
            } else {
                self.policy.line(line, self.scanner.format())?;
            }
        }
        // A line over the bound may never end, so a strict reading refuses it without waiting for
        // its newline.
        if self.options.strict && self.scanner.is_in_long_event() {
            return Err(self.policy.refuse_long_line(self.scanner.lines + 1));
        }
        Ok(())
    }

    /// Processes a line of a stream that several programs may write.
    #[inline(never)]
    fn process_shared_line(&mut self, mut line: Line) -> Result<(), Error> {
        let format = self.policy.choose_writer(&mut line, self.scanner.format());
        self.policy.line(line, format)?;
        self.scanner.expect_any_format(self.policy.source.format);
        Ok(())
    }
}

/// Adds up a finished capture, which shows whether its own sum overflows.
fn settled(mut state: State) -> Result<State, Error> {
    state.settle(true).map(|()| state)
}

impl State {
    /// The state of a capture that is set aside because of `error`. It holds only a gap with the
    /// error's code.
    pub fn set_aside(origin: Origin, error: &Error) -> Self {
        let mut policy = LinePolicy::new(origin, &Options::default());
        policy.add_damage(error.code, error.line);
        policy.state.add_source(policy.source);
        policy.state
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STEP: &str = r#"{"type":"step_finish","part":{"id":"a","tokens":{"total":7}}}"#;

    fn summary(capture: Capture) -> crate::Summary {
        capture.finish().unwrap().summary().unwrap()
    }

    fn fed(text: &str, chunk: usize, max_event_bytes: usize) -> Capture {
        let options = Options { max_event_bytes, ..Options::default() };
        let mut capture = Capture::new(Origin::new("a"), &options);
        text.as_bytes().chunks(chunk).for_each(|bytes| capture.feed(bytes).unwrap());
        capture
    }

    #[test]
    fn a_byte_order_mark_is_no_part_of_the_first_line_however_it_is_cut() {
        let expected = summary(fed(STEP, 100, STEP.len()));
        for chunk in 1..=5 {
            assert_eq!(summary(fed(&format!("\u{feff}{STEP}"), chunk, STEP.len())), expected);
        }
    }

    #[test]
    fn a_cut_value_stays_a_gap_if_a_last_line_with_no_newline_follows_it() {
        let step = STEP.replacen('{', r#"{"sessionID":"s","#, 1);
        for last in [&*step, r#"stderr {"a":1}"#] {
            let text = format!("{step}\n{{\n  \"type\": \"step_finish\",\n{last}");
            let issues = summary(fed(&text, 100, 1000)).issues;
            assert!(issues.iter().any(|issue| issue.code == crate::Code::MalformedLine), "{last}");
        }
    }

    #[test]
    fn a_line_that_starts_by_closing_a_bracket_continues_its_value() {
        let text = "{\n\"type\":\"step_finish\",\"a\":[\n],\"part\":{\"id\":\"a\",\"tokens\":{\"total\":7}}}";
        assert_eq!(summary(fed(text, 100, 1000)).usage, summary(fed(STEP, 100, 1000)).usage);
    }

    #[cfg(feature = "follow")]
    #[test]
    fn a_capture_whose_room_is_on_loan_keeps_its_unfinished_line() {
        let text = format!("\u{feff}{STEP}");
        for chunk in [1, 2, 7, 100] {
            let mut capture = fed("", 1, STEP.len());
            for bytes in text.as_bytes().chunks(chunk) {
                let mut spare = capture.lend_spare();
                spare.room()[..bytes.len()].copy_from_slice(bytes);
                capture.commit_lent(spare, bytes.len()).unwrap();
            }
            let _never_returned = capture.lend_spare();
            assert_eq!(summary(capture), summary(fed(STEP, 100, STEP.len())));
        }
    }
}
