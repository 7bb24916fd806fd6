//! Tracks a second format on an agent's stdout, which may turn out to be the agent's own. These
//! rules apply only with `pass_over_bad_lines`, as in `truetally run`.
//!
//! A wrapper script may print one event of another agent before the real agent starts. So one event
//! does not settle the format: that takes an event which begins work, and then a second event.
//! Until then, the events of other formats are translated separately, and do not count.
//!
//! A tool that prints another agent's stream just after the real agent's first event looks the
//! same, and makes the capture switch formats wrongly. So the second format is rejected when the
//! first goes on with usage, or with two events in a row. The second is accepted again at its next
//! event, since the first format's events may have been stray lines after all.

use serde::{Deserialize, Serialize};

use crate::runtimes::{AnyEvent, AnyTranslator, Emitter, Format};

/// How well the events of one format have shown that an agent wrote them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum FormatEvidence {
    /// No event has opened a thread or begun work yet. A stray line may name a thread, but does
    /// neither.
    Unproven,
    /// An event has opened a thread or begun work in one.
    Begun,
    /// A second known event has come after the one that began work.
    Settled,
}

/// Whether the capture was ever read as a rival's format. If it was, any later event of that format
/// may be the real agent's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum ReadAs {
    /// The format's events were only translated separately.
    Never,
    /// The capture was read as this format first.
    First,
    /// The capture switched to this format from the first.
    Second,
}

/// A format that has appeared in the stream but is not the current one, with its own translator.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Rival {
    pub(super) format: Format,
    pub(super) translator: AnyTranslator,
    /// The facts of this format's events wait here until the capture switches to it.
    pub(super) out: Emitter,
    pub(super) evidence: FormatEvidence,
    pub(super) read_as: ReadAs,
}

impl Rival {
    /// `out` is a copy of the capture's own emitter, which knows the origin and the line.
    pub(super) fn new(format: Format, mut out: Emitter) -> Self {
        out.set_format(format);
        let translator = AnyTranslator::new(format);
        Self { format, translator, out, evidence: FormatEvidence::Unproven, read_as: ReadAs::Never }
    }

    pub(super) fn was_current(&self) -> bool {
        self.read_as != ReadAs::Never
    }

    /// Translates an event without counting it. Its facts are kept only if it begins work.
    pub(super) fn translate(&mut self, event: AnyEvent, line: u64) {
        self.out.line = line;
        // The line is already reported as `mixed-interfaces`, so a second fault in it is ignored.
        let _ = self.translator.fold(event, &mut self.out);
        if has_begun(&self.translator, &self.out) {
            self.evidence = FormatEvidence::Begun;
        } else {
            self.out.stated.clear();
        }
    }
}

/// Whether the event that was just folded opened a thread or began work in one.
pub(super) fn has_begun(translator: &AnyTranslator, out: &Emitter) -> bool {
    !out.thread.id.is_empty() && (translator.has_unstated_turn() || out.has_stated_work())
}
