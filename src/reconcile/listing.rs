//! Lists a state's entries in order, all at once or in parts.

use super::entry::Entry;
use super::state::State;
use super::thread::Thread;
use crate::model::Error;

/// Some of a state's threads, in order of key.
pub(crate) struct Listing<'a> {
    state: &'a State,
    threads: Vec<&'a Thread>,
}

impl State {
    /// Calls `visit` with every entry, one thread after another. The counted amounts add up to the
    /// summary.
    ///
    /// # Errors
    ///
    /// As for [`tally`](Self::tally), before the first call.
    pub fn entries(&mut self, visit: impl FnMut(&Entry<'_>)) -> Result<(), Error> {
        self.settle(false)?;
        self.listing().visit(visit);
        Ok(())
    }

    /// All the threads. Their entries add up only if [`tally`](Self::tally) gives no error.
    pub(crate) fn listing(&mut self) -> Listing<'_> {
        let open = self.threads.iter_mut().filter(|thread| !thread.shelf.is_packed());
        open.for_each(|thread| thread.sort());
        let mut threads: Vec<_> = self.threads.iter().collect();
        threads.sort_by_key(|thread| &thread.key);
        Listing { state: self, threads }
    }
}

impl Listing<'_> {
    pub(crate) fn visit(&self, mut visit: impl FnMut(&Entry<'_>)) {
        for &thread in &self.threads {
            // A copy is unpacked and dropped, so that a report needs no more memory than a sum.
            let copy = thread.shelf.is_packed().then(|| thread.clone());
            self.state.derive(copy.as_ref().unwrap_or(thread), &mut |entry| {
                if self.state.filter.admits(entry) {
                    visit(entry);
                }
            });
        }
    }

    /// Whether the state has an open gap, in these threads or in others.
    #[cfg(feature = "report")]
    pub(crate) fn has_gaps(&self) -> bool {
        self.state.total.gaps() > 0
    }

    /// At most `most` parts, in order, of which each is worth a core of its own.
    #[cfg(feature = "report")]
    pub(crate) fn split(&self, most: usize) -> impl Iterator<Item = Self> {
        const MIN_THREADS: usize = 64;
        let parts = self.threads.chunks(self.threads.len().div_ceil(most.max(1)).max(MIN_THREADS));
        parts.map(|threads| Self { state: self.state, threads: threads.to_vec() })
    }
}
