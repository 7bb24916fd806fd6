//! The losses that telemetry shows, set against those that the thread's logs show.
//!
//! Codex and Gemini CLI send one event when a request begins and another when it ends, with no id
//! in common. So a thread's events are gone through in order of time, and a beginning that nothing
//! ends is a lost request.

use super::draft::Draft;
use crate::model::{Code, Fingerprint, Gap, Role, Time, Until};
use crate::reconcile::facts::Placed;

/// No reply takes longer. A later request in the log belongs to a run that sent no telemetry.
const LONGEST_REPLY_MILLIS: i64 = 30 * 60 * 1000;

/// What happened at one moment. Within a millisecond, a beginning comes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Step {
    Began,
    Ended,
    /// Only the log has the request, as when the process was killed before it sent its last events.
    Logged,
}

/// Call this once the thread's other gaps are gathered.
pub(super) fn add(draft: &mut Draft<'_>) {
    if !draft.thread.has_second_source {
        return;
    }
    add_unanswered(draft);
    drop_those_that_logs_show(draft);
}

fn add_unanswered(draft: &mut Draft<'_>) {
    let events = draft.thread.requests().filter_map(|request| {
        let step = match request.fact.role {
            Role::Begun => Step::Began,
            Role::Refused => Step::Ended,
            Role::Echo if request.place.scope.is_telemetry() => Step::Ended,
            _ => return None,
        };
        Some((request.place.time, step, Some(request)))
    });
    let logged = draft.unechoed.iter().map(|&time| (Some(time), Step::Logged, None));
    let mut steps: Vec<_> = events.chain(logged).collect();
    steps.sort_by_key(|&(time, step, request)| (time, step, request.map(|it| &it.fact.id)));
    let mut open = Vec::new();
    for &(time, step, request) in &steps {
        let is_in_time =
            |began: Option<Time>| time <= began.map(|it| it.plus_millis(LONGEST_REPLY_MILLIS));
        match step {
            Step::Began => open.extend(request),
            Step::Ended => _ = open.pop(),
            Step::Logged => _ = open.pop_if(|began| is_in_time(began.place.time)),
        }
    }
    let last = steps.last().and_then(|&(time, ..)| time);
    for Placed { fact, place } in open {
        // The last request may still be under way.
        let code = if place.time == last { Code::UnfinishedTurn } else { Code::LostRequest };
        draft.add_gap(code, Fingerprint::of(&fact.id), place);
    }
    draft.gaps.sort();
}

fn drop_those_that_logs_show(draft: &mut Draft<'_>) {
    let is_loss = |gap: &Gap| {
        gap.until == Until::Never
            && matches!(gap.code, Code::LostRequest | Code::UsageNotReported | Code::UnfinishedTurn)
    };
    let losses = draft.gaps.items().iter().filter(|gap| is_loss(&gap.fact));
    let mut in_logs = losses.filter(|gap| !gap.place.scope.is_telemetry()).count();
    draft.gaps.retain(|gap| {
        let is_repeat = in_logs > 0 && is_loss(&gap.fact) && gap.place.scope.is_telemetry();
        in_logs -= usize::from(is_repeat);
        !is_repeat
    });
}
