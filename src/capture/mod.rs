//! One capture, from its first byte to its last: bytes in, facts out.
//!
//! The [scanner] splits and decodes lines, and needs no state but the format. The [judge] takes them
//! in order, decides what damage means, and hands each event to its format's translator.

mod judge;
mod line;
mod markers;
mod options;
#[cfg(feature = "read")]
mod pause;
mod rival;
mod scanner;
#[cfg(feature = "read")]
mod segment;
mod spread;

use self::judge::Judge;
use self::line::Line;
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
/// After an error the capture is spent, and every later call returns the same error.
#[derive(Debug)]
pub struct Capture {
    scanner: Scanner,
    judge: Judge,
    options: Options,
    filter: Filter,
    failure: Option<Error>,
}

impl Capture {
    /// Starts on the capture that `origin` describes.
    pub fn new(origin: Origin, options: &Options) -> Self {
        // An audit lists the items that skimming would pass over.
        let needs_every_line =
            options.audit || options.remarks.activity || options.remarks.rate_limits;
        let options = Options { skim: options.skim && !needs_every_line, ..options.clone() };
        let (scanner, judge) = (Scanner::new(&options), Judge::new(origin, &options));
        Self { scanner, judge, options, filter: Filter::default(), failure: None }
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
        self.judge.guard_against_bombs = true;
    }

    #[cfg(feature = "read")]
    pub(crate) fn options(&self) -> &Options {
        &self.options
    }

    /// Adds the capture up under `filter`, so that a state with the same filter need not do it again.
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

    /// Room for the next bytes, in the buffer where they will be decoded.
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
        self.guarded(|capture| {
            capture.scanner.commit(count);
            capture.judge_lines()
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

    /// The format, once it is declared or an event has shown it.
    pub fn format(&self) -> Option<Format> {
        self.scanner.format()
    }

    /// What the capture has turned out to be so far.
    pub fn source(&self) -> &Source {
        &self.judge.source
    }

    /// Gives the next line this number, for a source whose records have numbers of their own.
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
        self.judge.add_damage(Code::SourceGap, Some(self.scanner.lines + 1));
    }

    /// Reports that counts of tokens lie beside the capture, in a table or a folder that we do not know.
    #[cfg(feature = "read")]
    pub(crate) fn mark_unknown_usage(&mut self) {
        self.judge.add_damage(Code::UnknownEvent, None);
    }

    /// Ends one file of a capture that has many, so that a torn one does not run into the next.
    #[cfg(feature = "read")]
    pub(crate) fn end_file(&mut self) -> Result<(), Error> {
        self.feed(b"\n")?;
        self.scanner.end_value();
        self.guarded(Self::judge_lines)
    }

    /// The thread of a running turn that is in no state yet, as that of `codex exec` is until it ends.
    pub fn running(&self) -> Option<&str> {
        self.judge.running().map(|thread| &**thread)
    }

    /// The first error that was [passed over](Options::pass_over_bad_lines) since the last call.
    pub fn take_fault(&mut self) -> Option<Error> {
        self.judge.fault.take()
    }

    /// Says that `runtime` itself writes the capture, so that no wrapper's line comes first.
    #[cfg(feature = "follow")]
    pub(crate) fn expect(&mut self, runtime: crate::Runtime) {
        self.judge.expected = Some(runtime);
    }

    /// A format that was taken for the agent's, with the line since which it seems to be a tool's.
    #[cfg(feature = "follow")]
    pub(crate) fn ousted(&self) -> Option<(Format, u64)> {
        self.judge.ousted
    }

    /// Hands over the facts gathered since the last call, to be merged into a live state.
    ///
    /// They hold whatever comes later. Only [`finish`](Self::finish) adds facts that depend on the
    /// capture ending where it does.
    pub fn take(&mut self) -> State {
        let mut state = std::mem::take(&mut self.judge.state);
        self.judge.state.audit = state.audit;
        state.add_source(self.judge.source.clone());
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
        settled(self.judge.clone().end(Vec::new(), &self.filter)?)
    }

    /// The [`ending`](Self::ending), plus a `malformed-line` gap if a line or a value is only half
    /// written.
    #[cfg(feature = "embed")]
    pub(crate) fn ending_with_torn_line(&self) -> Result<State, Error> {
        if !(self.scanner.is_in_line || self.scanner.is_in_value()) {
            return self.ending();
        }
        let mut judge = self.judge.clone();
        judge.is_at_end = true;
        judge.add_damage(Code::MalformedLine, Some(self.scanner.lines + 1));
        judge.end(Vec::new(), &self.filter)
    }

    /// Ends the capture, and returns the facts that were not [taken](Self::take) yet.
    ///
    /// # Errors
    ///
    /// As for [`feed`](Self::feed), and if no event was recognised or the capture's own sum overflows.
    pub fn finish(self) -> Result<State, Error> {
        settled(self.into_facts()?)
    }

    /// Takes in a last line that has no newline. Nothing may be fed after it.
    pub(crate) fn end_input(&mut self) -> Result<(), Error> {
        self.guarded(|capture| {
            capture.scanner.close();
            capture.judge.is_at_end = true;
            capture.judge_lines()
        })
    }

    /// The first half of [`finish`](Self::finish), which does not add the facts up. The cache
    /// restores stored sums in between.
    pub(crate) fn into_facts(mut self) -> Result<State, Error> {
        self.end_input()?;
        let threads =
            if self.options.states_reach { self.judge.state.thread_keys() } else { Vec::new() };
        self.judge.end(threads, &self.filter)
    }

    /// A decoder for a later run of whole lines, which may work on another thread.
    ///
    /// There is none until the format is known, or while an array or an indented value is open.
    #[cfg(feature = "read")]
    pub(crate) fn segment(&self) -> Option<Segment> {
        self.scanner.fork(&self.options).map(Segment::new)
    }

    /// Whether an array or an indented value is open. The next lines must then be fed to the capture
    /// itself, since a [segment](Self::segment) would not understand them.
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
        self.guarded(|capture| {
            // Blank lines at the start wait until it is known what ends a line.
            capture.scanner.knows_line_ends = true;
            capture.judge_lines()?;
            let whole = capture.scanner.is_between_lines() && segment.scanner.is_between_lines();
            assert!(whole, "a segment must start and end between lines");
            let (before, format) = (capture.scanner.lines, capture.format());
            capture.scanner.lines += std::mem::take(&mut segment.scanner.lines);
            let mut lines = segment.lines.drain(..);
            lines.try_for_each(|line| {
                capture.judge.line(Line { number: before + line.number, ..line }, format)
            })
        })
    }

    fn guarded(&mut self, work: impl FnOnce(&mut Self) -> Result<(), Error>) -> Result<(), Error> {
        if self.failure.is_none() {
            self.failure = work(self).err();
        }
        self.failure.clone().map_or(Ok(()), Err)
    }

    fn judge_lines(&mut self) -> Result<(), Error> {
        let may_change_format = self.options.pass_over_bad_lines && self.options.format.is_none();
        while let Some(line) = self.scanner.next_line() {
            if may_change_format {
                self.judge_contested(line)?;
            } else {
                self.judge.line(line, self.scanner.format())?;
            }
        }
        // A line that is over the bound may never end.
        if self.options.strict && self.scanner.is_in_long_event() {
            return Err(self.judge.refuse_long_line(self.scanner.lines + 1));
        }
        Ok(())
    }

    /// Judges a line of a stream that another format may yet take over.
    #[inline(never)]
    fn judge_contested(&mut self, mut line: Line) -> Result<(), Error> {
        let rival = self.judge.contest(&mut line);
        self.judge.line(line, rival.or(self.scanner.format()))?;
        self.scanner.hold_format(self.judge.source.format, self.judge.trust());
        Ok(())
    }
}

fn settled(mut state: State) -> Result<State, Error> {
    state.settle(true).map(|()| state)
}

impl State {
    /// The state of a capture that is set aside: it knows nothing but the gap that `error` leaves.
    pub fn set_aside(origin: Origin, error: &Error) -> Self {
        let mut judge = Judge::new(origin, &Options::default());
        judge.add_damage(error.code, error.line);
        judge.state.add_source(judge.source);
        judge.state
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
