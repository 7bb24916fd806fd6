//! Gathers the [remarks](Remark) of one event.

use crate::json::Value;
use crate::model::{Fingerprint, Remark, Remarks};

#[derive(Debug)]
pub(crate) struct Remarked {
    pub(crate) wanted: Remarks,
    pub(crate) found: Vec<Remark>,
}

impl Remarked {
    pub(super) fn call(&mut self, id: Value<'_>, tool: Value<'_>, precedes_usage: bool) {
        if let Some((id, tool)) = self.key(id).zip(tool.id()) {
            self.found.push(Remark::Call { id, tool, precedes_usage });
        }
    }

    pub(super) fn result(&mut self, call: Value<'_>, result: Value<'_>) {
        self.found.extend(self.key(call).map(|id| Remark::Result(id, result.text_bytes())));
    }

    pub(super) fn compaction(&mut self, id: Value<'_>) {
        self.found.extend(self.key(id).map(Remark::Compaction));
    }

    fn key(&self, id: Value<'_>) -> Option<Fingerprint> {
        id.id_str().filter(|_| self.wanted.activity).map(Fingerprint::of)
    }
}
