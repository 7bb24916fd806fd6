//! What the usage of each turn of the current thread has shown. A thread's usage is listed before
//! its turns and gaps.

use hashbrown::HashMap;

use crate::{Entry, Time};

/// The time and the group of a turn's first usage. That is where the turn counts.
pub(super) type Start = (Option<Time>, usize);

#[derive(Default)]
pub(super) struct SeenTurns {
    thread: Option<String>,
    numbers: HashMap<String, usize>,
    turns: Vec<SeenTurn>,
    /// An entry is nearly always in the turn of the last one.
    last: usize,
}

#[derive(Default)]
pub(super) struct SeenTurn {
    id: String,
    /// A gap often names no model, yet it must make partial the one that its turn was using.
    pub model: Option<String>,
    pub start: Option<Start>,
}

impl SeenTurns {
    pub fn of(&mut self, entry: &Entry<'_>) -> Option<&mut SeenTurn> {
        if self.thread.as_deref() != entry.thread {
            self.thread = entry.thread.map(str::to_owned);
            self.numbers.clear();
            self.turns.clear();
            // Clearing takes as long as the table is large.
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
