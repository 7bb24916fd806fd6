//! Gathers a thread's gaps, so that each loss is reported once however many sources show it.

use hashbrown::HashMap;

use super::draft::Draft;
use crate::model::{Code, Fingerprint, Gap, TurnState};
use crate::reconcile::facts::Placed;
use crate::runtimes::Place;

pub(super) fn collect(draft: &mut Draft<'_>) {
    add_stated_gaps(draft);
    add_unfinished_turns(draft);
    draft.gaps.sort();
    if draft.record_replaces_streams() {
        drop_stream_gaps_that_the_record_settles(draft);
    }
}

fn add_stated_gaps(draft: &mut Draft<'_>) {
    for gap in draft.thread.gaps.items() {
        if let Some(turn) = &gap.place.scope.turn {
            // An export states `unfinished-turn` as a gap. The turn may have ended since, so the
            // gap is raised anew from the turn's own state.
            let is_derived_again = gap.fact.code == Code::UnfinishedTurn
                && (draft.turn(turn).is_some() || draft.matched_stand_ins.contains(turn));
            // A gap in a turn that a fork copied is the parent's. A damaged line is not: the
            // damage is in the fork's file, whichever turn it interrupts.
            let is_damage = gap.fact.copy != Fingerprint::default();
            if is_derived_again || draft.copied_turns.contains(turn) && !is_damage {
                continue;
            }
        }
        draft.gaps.insert(gap.clone());
    }
}

/// Raises `unfinished-turn` at the time of each such turn's last usage. What the turn lacks comes
/// after that, which matters to a time window.
fn add_unfinished_turns(draft: &mut Draft<'_>) {
    let unfinished = draft.turns.iter().filter(|turn| turn.state == TurnState::Unfinished);
    let mut last_seen: HashMap<_, _> =
        unfinished.clone().map(|turn| (&turn.id, turn.place.time)).collect();
    if last_seen.is_empty() {
        return;
    }
    let requests = draft.thread.requests().map(|request| &request.place);
    for place in requests.chain(draft.readings.iter().map(|reading| &reading.place)) {
        if let Some(last) = place.scope.turn.as_ref().and_then(|turn| last_seen.get_mut(turn)) {
            *last = place.time.max(*last);
        }
    }
    for turn in unfinished {
        let fact = Gap::new(Code::UnfinishedTurn, Fingerprint::of(&turn.id));
        let place = Place { time: last_seen[&turn.id], ..turn.place.in_turn(&turn.id) };
        draft.gaps.insert(Placed { fact, place });
    }
}

/// A Codex rollout has the usage of a failed turn, and leaves no doubt about a stream's counter. A
/// lost request that both the stream and the rollout show is one loss.
fn drop_stream_gaps_that_the_record_settles(draft: &mut Draft<'_>) {
    let gaps = std::mem::take(&mut draft.gaps);
    let in_stream = |gap: &Placed<Gap>| gap.place.scope.is_stream();
    let is_loss =
        |gap: &Placed<Gap>| matches!(gap.fact.code, Code::LostRequest | Code::UsageNotReported);
    let mut recorded_losses =
        gaps.items().iter().filter(|gap| is_loss(gap) && !in_stream(gap)).count();
    for gap in gaps.items() {
        let is_settled = matches!(
            gap.fact.code,
            Code::FailedTurn | Code::CounterReset | Code::AmbiguousBasis | Code::AmbiguousDuplicate
        );
        if in_stream(gap) && is_loss(gap) && recorded_losses > 0 {
            recorded_losses -= 1;
        } else if !(in_stream(gap) && is_settled) {
            draft.gaps.insert(gap.clone());
        }
    }
}
