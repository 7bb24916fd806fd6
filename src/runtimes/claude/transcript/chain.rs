//! Finds lines that a transcript has lost. Each line names the one before it as its `parentUuid`.

use hashbrown::HashSet;
use serde::{Deserialize, Serialize};

use crate::model::{Code, Fact, Fingerprint, Gap, Id, Until, id};
use crate::runtimes::{Emitter, Mark};

/// A file with more holes than this is reported no further.
const MAX_HOLES: usize = 100;

/// A line's `uuid` and `parentUuid`. To keep a decoded line small, zero stands for an absent one.
#[derive(Clone, Copy, Debug)]
pub(super) struct Link([Fingerprint; 2]);

impl Link {
    pub(super) fn new(own: Option<Fingerprint>, parent: Option<Fingerprint>) -> Self {
        Self([own, parent].map(Option::unwrap_or_default))
    }

    fn own_and_parent(self) -> [Option<Fingerprint>; 2] {
        self.0.map(|uuid| Some(uuid).filter(|&uuid| uuid != Fingerprint::default()))
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Chain {
    lines: HashSet<Fingerprint>,
    last: Option<Fingerprint>,
    /// The parents that were named before they were seen, with where. Some are written a little late.
    awaited: Vec<(Fingerprint, Mark)>,
    /// The number of the last line that the fold was given.
    last_line: u64,
    /// Since the last link there was a line that the fold was not given, because it is damaged or of
    /// an unknown type. It may be the next link's parent.
    has_unread_line: bool,
}

impl Chain {
    /// Takes in the current line. `may_continue` says that its parent may lie in another file.
    pub(super) fn add(&mut self, link: Link, may_continue: bool, out: &Emitter) {
        self.has_unread_line |= out.line > self.last_line + 1;
        self.last_line = out.line;
        let [Some(own), parent] = link.own_and_parent() else { return };
        if let Some(parent) = parent
            && self.last != Some(parent)
            && !(self.has_unread_line || may_continue || self.lines.contains(&parent))
            && self.awaited.len() < MAX_HOLES
        {
            self.awaited.push((parent, out.mark()));
        }
        self.awaited.retain(|(awaited, _)| *awaited != own);
        self.lines.insert(own);
        self.last = Some(own);
        self.has_unread_line = false;
    }

    /// States a gap for each parent that never came. If a file was split, the part before ends with
    /// that parent. So the last line's id is stated too, which closes the gap of the next part.
    pub(super) fn close(&mut self, out: &mut Emitter) {
        for (parent, mark) in self.awaited.drain(..) {
            let gap = Gap::new(Code::SourceGap, parent);
            let until = Until::Identity(line_id(parent));
            // The hole may be in any turn, and one that a fork copied would hide the gap.
            let turn = out.scope.turn.take();
            out.at_mark(mark, |out| out.fact(Fact::Gap(Gap { until, ..gap })));
            out.scope.turn = turn;
        }
        if let Some(last) = self.last.filter(|_| !out.thread.id.is_empty()) {
            out.identity(&line_id(last));
        }
    }
}

fn line_id(uuid: Fingerprint) -> Id {
    id::local(format_args!("line-{uuid}"))
}
