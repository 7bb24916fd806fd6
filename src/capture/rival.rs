//! A second format on an agent's stdout, which may turn out to be the agent's own.
//!
//! A wrapper may print one event of another agent before the real one starts. So where bad lines are
//! passed over, one event does not settle the format: that takes one which begins work, and a second.
//! Until then, the events of other formats are translated on the side, and count for nothing.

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

/// A format that the capture is not being read as, and where its events have left off.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Rival {
    format: Format,
    pub(super) translator: AnyTranslator,
    /// It holds what the events have stated, until that may count.
    pub(super) out: Emitter,
    standing: Standing,
    /// The capture was read as this format before. Any event of it may then be the real agent's.
    pub(super) has_led: bool,
}

impl Rival {
    /// `out` is the cursor of the same capture.
    fn new(format: Format, mut out: Emitter) -> Self {
        out.set_format(format);
        let translator = AnyTranslator::new(format);
        Self { format, translator, out, standing: Standing::Unproven, has_led: false }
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
            Standing::Unproven => Trust::None,
            Standing::Settled if !self.rivals.iter().any(|rival| rival.has_led) => Trust::Full,
            Standing::Begun | Standing::Settled => Trust::Contested,
        }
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
        let rival = rivals.find(|rival| rival.format == format && (is_open || rival.has_led))?;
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
        rival.has_led = true;
        self.take_stated();
        line.kind = LineKind::Event(event);
        Some(format)
    }
}

/// Whether the event that was just folded opened a thread or began work in one.
pub(super) fn has_begun(translator: &AnyTranslator, out: &Emitter) -> bool {
    !out.thread.id.is_empty() && (translator.has_unstated_turn() || out.has_stated_work())
}
