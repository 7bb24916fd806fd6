//! Which formats count on the stdout of `truetally run`, where several programs may print.
//!
//! A command that is named after a runtime counts that runtime. Behind any other name, every
//! recognised format counts. Each format has a translator of its own, so their lines may alternate.

use crate::runtimes::{AnyTranslator, Emitter, Format, Runtime};

/// The programs that may write one stream.
#[derive(Clone, Debug)]
pub(super) struct Writers {
    /// The only runtime that counts, if the command is named after one.
    pub(super) only: Option<Runtime>,
    /// The emitter as it was before the first line. Each new format starts with a copy.
    pub(super) blank: Emitter,
    /// The formats that have appeared, other than that of the latest event.
    pub(super) waiting: Vec<Writer>,
}

/// How far the events of one format have been translated.
#[derive(Clone, Debug)]
pub(super) struct Writer {
    pub(super) format: Format,
    pub(super) translator: AnyTranslator,
    pub(super) out: Emitter,
}

impl Writers {
    pub(super) fn count(&self, format: Format) -> bool {
        self.only.is_none_or(|only| only.base() == format.runtime().base())
    }

    /// Takes out the writer of `format`, which is new if the format has not appeared before.
    pub(super) fn take(&mut self, format: Format) -> Writer {
        let is_its = |it: &Writer| it.format == format || it.format.shares_header_with(format);
        if let Some(index) = self.waiting.iter().position(is_its) {
            return self.waiting.swap_remove(index);
        }
        let mut out = self.blank.clone();
        out.set_format(format);
        Writer { format, translator: AnyTranslator::new(format), out }
    }
}
