//! Warm-up agents that name the wrong parent.
//!
//! Claude Code 2.0 starts three agents with each process. When the process then resumes a session,
//! the agents stay filed under the session id that it gave up, although the resumed session's total
//! covers them. No id links the two, so the agents are given to the session of their project and
//! release that is the next to get a reply.

use hashbrown::HashMap;

use super::context::Context;
use crate::model::{Id, Time, Version};
use crate::reconcile::facts::{ThreadFacts, Threads};
use crate::runtimes::{Runtime, ThreadKey};

/// The longest that a process takes from its start to its first reply.
const MAX_WAIT_MILLIS: i64 = 120_000;

/// The warm-up agents that `session`'s totals cover.
pub(super) fn of<'a>(context: &Context<'a>, session: &ThreadFacts) -> Vec<&'a ThreadFacts> {
    if !session.has_untimed_total() || !session.about.recorded {
        return Vec::new();
    }
    let by_session = context.warm_up_agents.get_or_init(|| assign(context.threads));
    let indexes = by_session.get(&session.key).into_iter().flatten();
    indexes.map(|&index| &context.threads[index]).collect()
}

/// The session whose totals cover `agent`, if that is a warm-up agent.
pub(super) fn session_of<'a>(
    context: &Context<'a>,
    agent: &ThreadFacts,
) -> Option<&'a ThreadFacts> {
    let threads = context.threads;
    let parent = agent.about.parent.as_ref();
    parent.filter(|parent| threads.relative(agent, parent).is_none())?;
    let by_agent = context.warm_up_sessions.get_or_init(|| {
        let mut by_agent = HashMap::new();
        for (index, session) in threads.iter().enumerate() {
            by_agent.extend(of(context, session).iter().map(|agent| (agent.key.clone(), index)));
        }
        by_agent
    });
    by_agent.get(&agent.key).map(|&index| &threads[index])
}

/// What the threads of one process have in common.
fn installation(thread: &ThreadFacts) -> (Runtime, Option<&Id>, Option<Version>) {
    (thread.key.runtime, thread.about.project.as_ref(), thread.about.version)
}

/// Gives each sub-agent whose parent is unknown to a session, if one got a reply soon after.
fn assign(threads: &Threads) -> HashMap<ThreadKey, Vec<usize>> {
    let mut replies: HashMap<_, Vec<(Time, &Id)>> = HashMap::new();
    let mut parentless = Vec::new();
    for (index, thread) in threads.iter().enumerate() {
        if !thread.key.runtime.rules().totals_cover_children {
            continue;
        }
        match &thread.about.parent {
            None => {
                let times = thread.requests().filter(|request| request.fact.role.has_usage());
                let times = times.filter_map(|request| request.place.time);
                let replies = replies.entry(installation(thread)).or_default();
                replies.extend(times.map(|time| (time, &thread.key.id)));
            }
            Some(parent) if threads.relative(thread, parent).is_none() => parentless.push(index),
            Some(_) => {}
        }
    }
    for replies in replies.values_mut() {
        replies.sort_unstable();
    }
    let session_of = |agent: &ThreadFacts| {
        let began = agent.described.as_ref()?.time?;
        let replies = replies.get(&installation(agent))?;
        let &(time, session) = replies.get(replies.partition_point(|&(time, _)| time < began))?;
        (time <= began.plus_millis(MAX_WAIT_MILLIS)).then(|| agent.key.sibling(session))
    };
    let mut by_session: HashMap<_, Vec<_>> = HashMap::new();
    for index in parentless {
        if let Some(session) = session_of(&threads[index]) {
            by_session.entry(session).or_default().push(index);
        }
    }
    by_session
}
