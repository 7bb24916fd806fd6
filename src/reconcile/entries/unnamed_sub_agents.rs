//! Sub-agents that no id links to their parent.
//!
//! A Gemini CLI 0.38 chat says that it ran a sub-agent, but not which, and the sub-agent's chat is
//! linked to it only by its folder. When the two files are copied to one folder or joined, the
//! sub-agent is given to the session of its project that was waiting for one when it began.

use hashbrown::HashMap;

use super::context::Context;
use crate::model::{Time, Until};
use crate::reconcile::facts::{ThreadFacts, Threads};
use crate::runtimes::ThreadKey;

/// The sub-agents that name no parent, and that ran for `session`.
pub(super) fn of<'a>(context: &Context<'a>, session: &ThreadFacts) -> Vec<&'a ThreadFacts> {
    if !session.gaps.items().iter().any(|gap| gap.fact.until == Until::Child) {
        return Vec::new();
    }
    let by_session = context.unnamed_sub_agents.get_or_init(|| assign(context.threads));
    let indexes = by_session.get(&session.key).into_iter().flatten();
    indexes.map(|&index| &context.threads[index]).collect()
}

fn assign(threads: &Threads) -> HashMap<ThreadKey, Vec<usize>> {
    // For each project, when a session called a sub-agent and when it next got a reply.
    let mut waits: HashMap<_, Vec<(Time, Option<Time>, &ThreadKey)>> = HashMap::new();
    for session in threads.iter() {
        let calls = session.gaps.items().iter().filter(|gap| gap.fact.until == Until::Child);
        let mut calls = calls.filter_map(|gap| gap.place.time).peekable();
        if calls.peek().is_none() {
            continue;
        }
        let mut replies: Vec<_> = session.requests().filter_map(|it| it.place.time).collect();
        replies.sort_unstable();
        let next_reply = |call| replies.get(replies.partition_point(|&time| time <= call)).copied();
        let waits = waits.entry((session.key.runtime, &session.about.project)).or_default();
        waits.extend(calls.map(|call| (call, next_reply(call), &session.key)));
    }
    for waits in waits.values_mut() {
        waits.sort_unstable();
    }
    let session_of = |agent: &ThreadFacts| {
        let began = agent.described.as_ref()?.time?;
        let waits = waits.get(&(agent.key.runtime, &agent.about.project))?;
        let &(_, end, session) = waits[..waits.partition_point(|wait| wait.0 <= began)].last()?;
        end.is_none_or(|end| began <= end).then_some(session)
    };
    let mut by_session: HashMap<_, Vec<_>> = HashMap::new();
    for (index, agent) in threads.iter().enumerate() {
        if agent.about.is_sub_agent
            && agent.about.parent.is_none()
            && let Some(session) = session_of(agent)
        {
            by_session.entry(session.clone()).or_default().push(index);
        }
    }
    by_session
}
