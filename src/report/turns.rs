//! Remembers the model and the first usage of each turn of the current thread. That works because a
//! thread's usage is listed before its turns and gaps.

use hashbrown::HashMap;

use crate::{Entry, Time};

/// The time and the group of a turn's first usage. A turn whose usage spans two groups, such as two
/// days, is counted in that first one.
pub(super) type TurnStart = (Option<Time>, usize);

#[derive(Default)]
pub(super) struct SeenTurns {
    thread: Option<String>,
    numbers: HashMap<String, usize>,
    turns: Vec<SeenTurn>,
    /// The index of the previous entry's turn, which is nearly always that of the next entry too.
    last: usize,
}

#[derive(Default)]
pub(super) struct SeenTurn {
    id: String,
    /// The model of the turn's first usage. A gap often names no model, and is then charged to this
    /// one.
    pub model: Option<String>,
    pub start: Option<TurnStart>,
}

impl SeenTurns {
    pub fn of(&mut self, entry: &Entry<'_>) -> Option<&mut SeenTurn> {
        if self.thread.as_deref() != entry.thread {
            self.thread = entry.thread.map(str::to_owned);
            self.numbers.clear();
            self.turns.clear();
            // Clearing a map takes time in proportion to its capacity, so one long thread must not
            // leave it large.
            self.numbers.shrink_to(64);
        }
        let id = entry.turn?;
        if self.turns.get(self.last).is_none_or(|turn| turn.id != id) {
            self.last = *self.numbers.entry_ref(id).or_insert_with(|| {
                self.turns.push(SeenTurn { id: id.to_owned(), ..SeenTurn::default() });
                self.turns.len() - 1
            });
        }
        self.turns.get_mut(self.last)
    }
}
