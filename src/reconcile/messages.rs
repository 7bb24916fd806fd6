//! Derives turns from messages, for a runtime such as OpenCode whose sources mark no turns.

use super::draft::Draft;
use super::placed::Placed;
use crate::model::{Code, Doubt, Fingerprint, Message, Outcome, Role, TurnState, Verdict, id};

/// Where one source gives a message's usage as a whole and another as steps, only one of them counts.
pub(super) fn choose_steps_or_messages(draft: &mut Draft<'_>) {
    let requests = || draft.thread.requests.iter().map(|(request, _)| request);
    let wholes: Vec<_> = requests().filter(|request| request.role == Role::Whole).collect();
    if wholes.is_empty() {
        return;
    }
    draft.whole_messages = wholes.iter().map(|whole| (whole.check, whole.id)).collect();
    let migrated: std::collections::HashSet<_> = wholes
        .iter()
        .filter(|whole| whole.doubt == Doubt::Migrated)
        .map(|whole| whole.check)
        .collect();
    for step in requests()
        .filter(|request| request.role == Role::Own && request.check != Fingerprint::default())
    {
        if let Some(&whole) = draft.whole_messages.get(&step.check) {
            let loser = if migrated.contains(&step.check) { whole } else { step.id };
            draft.uncounted.insert(loser, Verdict::Superseded);
        }
    }
}

pub(super) fn add_turns(draft: &mut Draft<'_>) {
    let messages = draft.thread.messages.items();
    let mut order: Vec<usize> = (0..messages.len()).collect();
    order.sort_by_key(|&index| messages[index].place.moment());
    let last = order.last().copied();
    order.retain(|&index| {
        let Message { outcome, settled, .. } = messages[index].fact;
        outcome != Outcome::Prompted || Some(index) == last && !settled
    });
    let order: Vec<usize> = (0..order.len())
        .filter(|&at| {
            let mut neighbours = order[at.saturating_sub(1)..].iter().take(3);
            !(is_bare_error(&messages[order[at]].fact, false)
                && neighbours.any(|&other| is_bare_error(&messages[other].fact, true)))
        })
        .map(|at| order[at])
        .collect();

    draft.message_turns = vec![usize::MAX; messages.len()];
    for turn in order.chunk_by(|&before, _| messages[before].fact.followed) {
        let (first, last) = (&messages[turn[0]], &messages[turn[turn.len() - 1]]);
        let (id, state) = (id::local(first.fact.key), state(&last.fact));
        // An unfinished turn is cited where it breaks off.
        let cited = if state == TurnState::Unfinished { last } else { first };
        let index = draft.add_turn(id.clone(), state, &cited.place);
        for &at in turn {
            let Placed { fact: message, place } = &messages[at];
            draft.message_turns[at] = index;
            draft.claim_turn(index, place);
            let in_flight = message.key == last.fact.key && message.outcome == Outcome::Running;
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

/// A failure before any response. Stdout gives it no id, so it is matched with the store's by
/// position.
fn is_bare_error(message: &Message, settled: bool) -> bool {
    message.outcome == Outcome::Failed && message.starts == 0 && message.settled == settled
}

/// How a turn ended, given its last message.
fn state(last: &Message) -> TurnState {
    match last.outcome {
        Outcome::Prompted | Outcome::Running => TurnState::Unfinished,
        Outcome::CalledTools | Outcome::Resumes if !last.settled => TurnState::Unfinished,
        Outcome::Interrupted => TurnState::Interrupted,
        Outcome::Failed => TurnState::Failed,
        _ => TurnState::Completed,
    }
}
