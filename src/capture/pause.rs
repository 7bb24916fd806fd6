//! Puts a capture away between two lines, and takes it up again in another process.

use super::judge::Judge;
use super::scanner::Bookmark;
use super::{Capture, Options};
use crate::reconcile::{AsJson, Packed};

impl Options {
    /// Whether a capture that is read like this can be paused. What an audit and the activity of a
    /// session add is large and seldom asked for, and tool names are stored nowhere.
    pub(crate) fn allow_pausing(&self) -> bool {
        !(self.audit || self.remarks.activity)
    }
}

impl Capture {
    /// All that the capture has learnt, without any content, for [`resume`](Self::resume).
    ///
    /// `None` within a line or a value, and after a fault.
    pub(crate) fn pause(&mut self) -> Option<Vec<u8>> {
        let is_sound =
            self.failure.is_none() && self.judge.fault.is_none() && !self.judge.has_broken_off();
        let bookmark = self.scanner.bookmark().filter(|_| is_sound)?;
        postcard::to_stdvec(&(bookmark, AsJson(&self.judge), Packed::of(&self.judge.state))).ok()
    }

    /// Makes a new capture go on from where one was `paused` by this same build, under the same
    /// options and origin. If that fails, it is still new.
    pub(crate) fn resume(&mut self, paused: &[u8]) -> Option<()> {
        let (bookmark, AsJson(mut judge), packed): (Bookmark, AsJson<Judge>, Packed<'_>) =
            postcard::from_bytes(paused).ok()?;
        let origin = self.judge.source.origin.clone();
        judge.state = packed.unpack(&origin)?;
        judge.set_origin(origin);
        self.scanner.go_to(bookmark);
        self.judge = judge;
        Some(())
    }
}
