//! A second format on an agent's stdout, which may turn out to be the agent's own.
//!
//! A wrapper may print one event of another agent before the real one starts. So where bad lines are
//! passed over, one event does not settle the format: that takes one which begins work, and a second.
//! Until then, the events of other formats are translated on the side, and count for nothing.
//!
//! A tool that prints another agent's stream just after the real agent's first event looks the same.
//! So the second format is ousted when the first goes on, with usage or with two events in a row.
//! It is back with its next event, since the first may have been stray lines after all.

use serde::{Deserialize, Serialize};

use crate::runtimes::{AnyEvent, AnyTranslator, Emitter, Format};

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
pub(super) enum Led {
    Never,
    First,
    Second,
}

/// A format that the capture is not being read as, and where its events have left off.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Rival {
    pub(super) format: Format,
    pub(super) translator: AnyTranslator,
    /// It holds what the events have stated, until that may count.
    pub(super) out: Emitter,
    pub(super) standing: Standing,
    pub(super) led: Led,
}

impl Rival {
    /// `out` is the cursor of the same capture.
    pub(super) fn new(format: Format, mut out: Emitter) -> Self {
        out.set_format(format);
        let translator = AnyTranslator::new(format);
        Self { format, translator, out, standing: Standing::Unproven, led: Led::Never }
    }

    pub(super) fn has_led(&self) -> bool {
        self.led != Led::Never
    }

    /// Translates an event on the side.
    pub(super) fn hear(&mut self, event: AnyEvent, line: u64) {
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

/// Whether the event that was just folded opened a thread or began work in one.
pub(super) fn has_begun(translator: &AnyTranslator, out: &Emitter) -> bool {
    !out.thread.id.is_empty() && (translator.has_unstated_turn() || out.has_stated_work())
}
