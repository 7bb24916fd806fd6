//! Turns that a source states, where a stream and the thread's record may both show the same one.
//!
//! Mostly both use one id. But a Gemini CLI stream, or a Claude Code stream that shows no reply,
//! does not know the id, and makes one up. Such a [stand-in](StandIn) is matched with the record's
//! turn by its time, or by its size if it has no time.

use std::collections::BTreeSet;

use super::draft::Draft;
use crate::model::{Code, Fingerprint, StandIn, Turn, TurnState, id};
use crate::reconcile::facts::{FactStore, Placed};
use crate::runtimes::{Place, Reports};

pub(super) fn add_turns(store: &FactStore, draft: &mut Draft<'_>) {
    let has_record = draft.record_replaces_streams();
    let mut turns: Vec<_> = draft.thread.turns.items().iter().collect();
    // An export gives local ids to the turns of `codex exec`, and a rollout cannot match those.
    turns.retain(|turn| {
        let reports = turn.place.scope.format.map(|format| format.spec().reports);
        !(has_record && matches!(reports, Some(Reports::Turns { .. })))
    });
    turns.retain(|turn| !draft.copied_turns.contains(&turn.fact.id));
    let thread = &draft.thread.key;
    turns.retain(|Placed { fact: turn, .. }| {
        let is_open_stand_in = turn.stand_in.is_some() && turn.state == TurnState::Unfinished;
        let retraction =
            || store.find_request(thread.runtime, &id::of_no_turn(&thread.id, &turn.id));
        !is_open_stand_in || retraction().is_none()
    });
    // The turns with real ids come first, so that each stand-in finds them in the draft.
    turns.sort_by_key(|turn| (turn.fact.stand_in.is_some(), turn.place.moment()));
    let named = turns.partition_point(|turn| turn.fact.stand_in.is_none());
    let mut unclaimed = None;
    for Placed { fact: turn, place } in turns {
        // With no time, a stand-in is taken to be one of the named turns. But a stream that was cut
        // before its first reply shows a request that no named turn accounts for.
        let is_cut_stream = turn.state == TurnState::Unfinished && place.scope.is_stream();
        let is_untimed_stand_in =
            turn.stand_in.is_some() && place.time.is_none() && named > 0 && !is_cut_stream;
        if is_untimed_stand_in && let Some(size) = turn.level {
            let unclaimed = unclaimed.get_or_insert_with(|| unclaimed_by_size(draft, named));
            if let Some(index) = take_nearest(unclaimed, size) {
                draft.claim_turn(index, place);
            }
        }
        if is_untimed_stand_in || match_by_time(draft, turn, place, named) {
            draft.matched_stand_ins.insert(&turn.id);
            continue;
        }
        let index = draft.add_turn(turn.id.clone(), turn.state, place);
        draft.turns[index].step = turn.step;
        draft.turns[index].level = turn.level;
        draft.turns[index].stand_in = turn.stand_in;
        if !turn.started {
            draft.add_gap(Code::UnmatchedTerminal, Fingerprint::of(&turn.id), place);
        }
        if has_record && !turn.recorded {
            draft.add_gap(Code::SourceGap, Fingerprint::of(&turn.id), place);
        }
    }
}

/// The tokens and the index of each of the first `named` turns that no stream shows.
fn unclaimed_by_size(draft: &Draft<'_>, named: usize) -> BTreeSet<(u64, usize)> {
    let mut sizes = vec![0_u64; named];
    for Placed { fact: request, place } in
        draft.thread.requests().filter(|it| it.fact.role.has_usage())
    {
        let index = place.scope.turn.as_ref().and_then(|turn| draft.turn_index(turn));
        if let Some(size) = index.and_then(|index| sizes.get_mut(index)) {
            *size = size.saturating_add(request.usage.total());
        }
    }
    let sized = sizes.into_iter().zip(0..);
    sized.filter(|&(_, index)| draft.turns[index].stream.is_none()).collect()
}

/// Takes the turn whose size is nearest to `size` out of `turns`, and returns its index.
fn take_nearest(turns: &mut BTreeSet<(u64, usize)>, size: u64) -> Option<usize> {
    let around = [turns.range((size, 0)..).next(), turns.range(..(size, 0)).next_back()];
    let nearest = *around.into_iter().flatten().min_by_key(|(own, _)| own.abs_diff(size))?;
    turns.take(&nearest).map(|(_, index)| index)
}

/// If `turn` is a stand-in and one of the first `named` turns began while it ran, makes the two one
/// turn and returns true.
fn match_by_time(draft: &mut Draft<'_>, turn: &Turn, place: &Place, named: usize) -> bool {
    let Some(StandIn { until }) = turn.stand_in.filter(|_| place.time.is_some()) else {
        return false;
    };
    let named = &draft.turns[..named];
    let index = named.partition_point(|other| other.place.time < place.time);
    if !named.get(index).is_some_and(|other| until.is_none() || other.place.time <= until) {
        return false;
    }
    // The record knows better than a stream that was cut off how the turn ended. The exception is a
    // stream that was cut before its result: only the result has Gemini CLI's side requests, so
    // the turn stays unfinished even though the chat shows it complete.
    let state = &mut draft.turns[index].state;
    let lacks_result = *state == TurnState::Completed
        && place.scope.is_stream()
        && !draft.thread.totals.items().iter().any(|total| total.fact.spans(place.time));
    if turn.state != TurnState::Unfinished || lacks_result {
        *state = turn.state;
    }
    draft.claim_turn(index, place);
    true
}

/// Charges to history every turn before one that a stream of history shows.
///
/// With `--after run-2.jsonl`, the record's first turn is history too, though no stream was given
/// for it.
pub(super) fn extend_history(draft: &mut Draft<'_>) {
    if !draft.thread.about.recorded {
        return;
    }
    let mut history = None;
    for turn in draft.turns.iter_mut().rev() {
        history = history.or_else(|| turn.stream.clone().filter(|stream| stream.origin.earlier));
        if turn.stream.is_none() {
            turn.stream.clone_from(&history);
        }
    }
}
