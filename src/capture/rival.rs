//! A second format on an agent's stdout, which may turn out to be the agent's own.
//!
//! A wrapper may print one event of another agent before the real one starts. So where bad lines are
//! passed over, one event does not settle the format: that takes one which begins work, and a second.
//! Until then, the events of other formats are translated on the side, and count for nothing.
//!
//! A tool that prints another agent's stream just after the real agent's first event looks the same.
//! That shows only when the first format goes on, with work or with two more events. That ousts the
//! other for good.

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
        if self.standing == Standing::Unproven { Trust::None } else { Trust::Contested }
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
        match self.standing {
            Standing::Unproven => {}
            Standing::Begun => self.standing = Standing::Settled,
            Standing::Settled => self.oust(),
        }
    }

    /// Notes whether the event that was just folded opened a thread or began work in one.
    pub(super) fn note_work(&mut self) {
        if !self.translator.as_ref().is_some_and(|translator| has_begun(translator, &self.out)) {
            return;
        }
        if self.standing == Standing::Unproven {
            let is_expected = self.expected == self.source.format.map(Format::runtime);
            self.standing = if is_expected { Standing::Settled } else { Standing::Begun };
        } else {
            self.oust();
        }
    }

    /// Ends the contest, if the capture is being read as its first format.
    fn oust(&mut self) {
        if self.rivals.iter().all(|rival| rival.led != Led::First) {
            self.ousted = self
                .rivals
                .iter()
                .find(|rival| rival.has_led())
                .map(|it| it.format)
                .or(self.ousted);
            self.close_rivals();
        }
    }

    /// States what the end of its events shows for a rival that has led, and forgets all rivals.
    pub(super) fn close_rivals(&mut self) {
        for mut rival in self.rivals.drain(..).filter(Rival::has_led) {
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
