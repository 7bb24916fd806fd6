//! What a fold keeps for each of a capture's threads.

use hashbrown::HashMap;
use serde::{Deserialize, Serialize};

use crate::model::{Id, id};

/// Nearly every event is about the same thread as the one before, so that thread lies beside the
/// map, where it takes no hash to find.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct ByThread<T> {
    latest: Option<(Id, T)>,
    others: HashMap<Id, T>,
}

impl<T: Default> ByThread<T> {
    /// What is kept for `thread`, which starts as the default.
    #[inline]
    pub(super) fn of(&mut self, thread: &Id) -> &mut T {
        if let Some((id, kept)) = self.latest.take_if(|(latest, _)| !id::same(latest, thread)) {
            self.others.insert(id, kept);
        }
        let take = || (thread.clone(), self.others.remove(thread).unwrap_or_default());
        &mut self.latest.get_or_insert_with(take).1
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = (&Id, &mut T)> {
        self.others.iter_mut().chain(self.latest.iter_mut().map(|(id, kept)| (&*id, kept)))
    }
}
