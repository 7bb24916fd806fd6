//! A turn of a record that marks no ends, whose state comes and goes with each line.

use serde::{Deserialize, Serialize};

use super::Emitter;
use crate::model::{Fact, Id, Turn, TurnState};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct OpenTurn {
    pub(crate) id: Id,
    pub(crate) state: TurnState,
    /// How many times the turn's state was stated.
    step: u32,
}

impl OpenTurn {
    pub(crate) fn new(id: Id) -> Self {
        Self { id, state: TurnState::Unfinished, step: 0 }
    }

    /// States that the turn is now in `state`, unless that is what was last stated.
    pub(crate) fn step(&mut self, state: TurnState, out: &mut Emitter) {
        if self.step == 0 || self.state != state {
            self.state = state;
            self.step = self.step.saturating_add(1);
            let turn = Turn::new(self.id.clone(), state);
            out.fact(Fact::Turn(Turn { step: self.step, started: true, recorded: true, ..turn }));
        }
    }
}
