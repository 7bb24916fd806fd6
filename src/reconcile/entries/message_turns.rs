//! Turns that no source marks, as in OpenCode. A turn is then a chain of assistant messages, each of
//! which led to the next.

use hashbrown::HashSet;

use super::draft::Draft;
use crate::model::{
    Code, Doubt, Fingerprint, Message, MessageOutcome, Role, TurnState, Verdict, id,
};
use crate::reconcile::facts::Placed;

/// Counts a message once where one source gives its usage as a whole and another as steps.
///
/// OpenCode 2's whole message counts, unless it was migrated from OpenCode 1. The migration drops
/// each step's total, so the original steps are better.
pub(super) fn choose_steps_or_messages(draft: &mut Draft<'_>) {
    let requests = draft.thread.requests().map(|request| &request.fact);
    let mut migrated = HashSet::new();
    for whole in requests.clone().filter(|request| request.role == Role::Whole) {
        draft.whole_messages.insert(whole.check, &whole.id);
        if whole.doubt == Doubt::Migrated {
            migrated.insert(whole.check);
        }
    }
    if draft.whole_messages.is_empty() {
        return;
    }
    for step in
        requests.filter(|step| step.role == Role::Own && step.check != Fingerprint::default())
    {
        if let Some(&whole) = draft.whole_messages.get(&step.check) {
            let superseded = if migrated.contains(&step.check) { whole } else { &step.id };
            draft.uncounted.insert(superseded, Verdict::Superseded);
        }
    }
}

pub(super) fn add_turns(draft: &mut Draft<'_>) {
    let messages = draft.thread.messages.items();
    draft.message_turns = vec![None; messages.len()];
    for chain in in_order(messages).chunk_by(|&before, _| messages[before].fact.followed) {
        let first = &messages[chain[0]];
        let last = &messages[chain[chain.len() - 1]];
        let id = id::local(first.fact.key);
        let state = turn_state(&last.fact);
        // An unfinished turn is cited where it breaks off.
        let cited = if state == TurnState::Unfinished { last } else { first };
        let turn = draft.add_turn(id.clone(), state, &cited.place);
        for &index in chain {
            let Placed { fact: message, place } = &messages[index];
            draft.message_turns[index] = Some(turn);
            draft.claim_turn(turn, place);
            // Each start without a finish is a lost request, but for one that is still in flight.
            let in_flight =
                message.key == last.fact.key && message.outcome == MessageOutcome::Running;
            let lost =
                message.starts.saturating_sub(message.finishes.saturating_add(in_flight.into()));
            if lost > 0 {
                draft.add_losses(message.key, 0..lost.into(), &place.in_turn(&id));
            }
        }
        if state == TurnState::Failed && !draft.thread.about.recorded {
            draft.add_gap(Code::FailedTurn, last.fact.key, &last.place.in_turn(&id));
        }
    }
}

/// The indexes of the messages that belong to turns, in order of time.
fn in_order(messages: &[Placed<Message>]) -> Vec<usize> {
    let mut order: Vec<usize> = (0..messages.len()).collect();
    order.sort_by_key(|&index| messages[index].place.moment());
    // A prompt stands for a request in flight only while nothing has come after it.
    let last = order.last().copied();
    order.retain(|&index| {
        let Message { outcome, settled, .. } = messages[index].fact;
        outcome != MessageOutcome::Prompted || Some(index) == last && !settled
    });
    // Stdout gives no id to a failure that came before any response. If the store has such a failure
    // just before or after it, the two are one, and the store's is kept.
    let is_early_failure = |index: usize, settled: bool| {
        let message = &messages[index].fact;
        message.outcome == MessageOutcome::Failed
            && message.starts == 0
            && message.settled == settled
    };
    let is_also_in_store = |at: usize| {
        let mut neighbours = order[at.saturating_sub(1)..].iter().take(3);
        is_early_failure(order[at], false) && neighbours.any(|&other| is_early_failure(other, true))
    };
    (0..order.len()).filter(|&at| !is_also_in_store(at)).map(|at| order[at]).collect()
}

/// How a turn ended, given its last message.
fn turn_state(last: &Message) -> TurnState {
    match last.outcome {
        MessageOutcome::Prompted | MessageOutcome::Running => TurnState::Unfinished,
        MessageOutcome::CalledTools | MessageOutcome::Resumes if !last.settled => {
            TurnState::Unfinished
        }
        MessageOutcome::Interrupted => TurnState::Interrupted,
        MessageOutcome::Failed => TurnState::Failed,
        _ => TurnState::Completed,
    }
}
