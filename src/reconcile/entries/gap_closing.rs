//! Gaps that wait for another source, such as a sub-agent's log, and close when it is captured.

use hashbrown::HashSet;

use super::context::Context;
use super::session_totals::is_totalled;
use super::{echoes, final_counts, unnamed_sub_agents};
use crate::model::{Role, Time, Until};
use crate::reconcile::facts::{Placed, ThreadFacts, Threads};
use crate::runtimes::Runtime;

/// Whether the source that a gap of `thread` waits for is here. The gap was seen at `time`.
pub(super) fn is_closed(
    context: &Context<'_>,
    thread: &ThreadFacts,
    until: &Until,
    time: Option<Time>,
) -> bool {
    let threads = context.threads;
    let has_total = || is_totalled(context, thread, time);
    let is_totalled = || has_total() || echoes::surround(context, thread, time);
    match until {
        // The state drops a gap that waits for more events once they have come.
        Until::Never | Until::Events(_) => false,
        Until::Recorded => thread.about.recorded,
        Until::Thread(child) => {
            thread.key.runtime.rules().totals_cover_children && is_totalled()
                || threads.relative(thread, child).is_some_and(ThreadFacts::is_captured)
        }
        Until::Review(turn) => threads.has_review(turn),
        Until::Record(id) => threads.relative(thread, id).is_some_and(|other| other.about.recorded),
        Until::Original(time) => {
            let times = context.message_times.get_or_init(|| message_times(threads));
            times.contains(&(thread.key.runtime, *time))
        }
        Until::Totalled => is_totalled(),
        Until::Child => {
            threads.children(thread).any(|child| child.is_captured() && !child.about.is_compaction)
                || is_totalled()
                || !unnamed_sub_agents::of(context, thread).is_empty()
        }
        Until::Spent(tokens) => {
            let own = thread.requests().filter(|request| request.fact.role == Role::Own);
            own.map(|request| request.fact.usage.total()).fold(0, u64::saturating_add) >= *tokens
        }
        Until::Longer(capture, lines) => thread.about.lines_read.get(capture) > Some(lines),
        Until::FinalCounts(request) => {
            final_counts::are_known(context.store, thread, request) || has_total()
        }
        Until::Identity(id) => context.store.find_request(thread.key.runtime, id).is_some(),
        Until::Compactions(count) => {
            let recorded = threads.children(thread).filter(|child| {
                child.about.is_compaction && child.requests().any(|it| it.fact.role.has_usage())
            });
            is_totalled() || recorded.count() >= *count as usize
        }
        Until::Echoed => thread.echoes().next().is_some(),
        Until::Streamed => !thread.readings.items().is_empty(),
    }
}

fn message_times(threads: &Threads) -> HashSet<(Runtime, Time)> {
    let mut times = HashSet::new();
    for thread in threads.iter() {
        let of_thread =
            thread.messages.items().iter().filter_map(|Placed { place, .. }| place.time);
        times.extend(of_thread.map(|time| (thread.key.runtime, time)));
    }
    times
}
