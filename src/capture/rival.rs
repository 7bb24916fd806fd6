//! A second format on an agent's stdout, which may turn out to be the agent's own.
//!
//! A wrapper may print one event of another agent before the real one starts. So where bad lines are
//! passed over, one event does not settle the format: that takes one which begins work, and a second.
//! Until then, the events of other formats are translated on the side, and count for nothing.
//!
//! A tool that prints another agent's stream just after the real agent's first event looks the same.
//! So the second format is ousted when the first goes on, with usage or with two events in a row.
//! It is back with its next event, since the first may have been stray lines after all.

use std::mem::swap;

use serde::{Deserialize, Serialize};

use super::judge::Judge;
use super::line::{Line, LineKind, Trust};
use crate::runtimes::{AnyEvent, AnyTranslator, Decoded, Emitter, Format};

/// How well the events of one format have shown that an agent wrote them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Standing {
    /// A stray line of output may name a thread, but opens none and does no work in it.
    Unproven,
    /// An event has opened a thread or begun work in one.
    Begun,
    /// Another known event came after that.
    Settled,
}

/// When the capture was read as a format. Any event of one that has led may be the real agent's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Led {
    Never,
    First,
    Second,
}

/// A format that the capture is not being read as, and where its events have left off.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Rival {
    format: Format,
    translator: AnyTranslator,
    /// It holds what the events have stated, until that may count.
    pub(super) out: Emitter,
    standing: Standing,
    led: Led,
}

impl Rival {
    /// `out` is the cursor of the same capture.
    fn new(format: Format, mut out: Emitter) -> Self {
        out.set_format(format);
        let translator = AnyTranslator::new(format);
        Self { format, translator, out, standing: Standing::Unproven, led: Led::Never }
    }

    fn has_led(&self) -> bool {
        self.led != Led::Never
    }

    /// Translates an event on the side.
    fn hear(&mut self, event: AnyEvent, line: u64) {
        self.out.line = line;
        // The line is reported as one of another format, whatever else is wrong with it.
        let _ = self.translator.fold(event, &mut self.out);
        if has_begun(&self.translator, &self.out) {
            self.standing = Standing::Begun;
        } else {
            self.out.stated.clear();
        }
    }
}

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

/// Whether the event that was just folded opened a thread or began work in one.
fn has_begun(translator: &AnyTranslator, out: &Emitter) -> bool {
    !out.thread.id.is_empty() && (translator.has_unstated_turn() || out.has_stated_work())
}
