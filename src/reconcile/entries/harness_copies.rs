//! A harness's copy of what an agent used.
//!
//! Harbor states a trial's usage up to three times, under ids that have nothing in common: in the
//! agent's own logs, in a trajectory, and in a result. Its conversions change the counts too, so
//! the requests cannot be paired. Instead a copy counts only where no better source of its trial or
//! session has usage. Otherwise it checks that source, and raises `source-gap` if it states more.

use hashbrown::HashSet;

use super::context::{Comparison, Context, Namesakes, Rank};
use super::draft::Draft;
use super::fork_copies::possible_copies;
use crate::model::{Code, Fingerprint, Id, Role, Verdict};
use crate::reconcile::facts::{ThreadFacts, Threads};

/// Gives the tokens that a thread would count if no copy were left out.
type OwnTokens = fn(&Context<'_>, &ThreadFacts) -> u64;

impl Rank {
    fn of(thread: &ThreadFacts) -> Self {
        if !thread.key.runtime.rules().copies_agents {
            Self::Agent
        } else if thread.about.harness_names.contains(&thread.key.id) {
            Self::Result
        } else {
            Self::Trajectory
        }
    }
}

/// Leaves out the thread's usage if it is a copy, and a better source has usage.
pub(super) fn leave_out(context: &Context<'_>, draft: &mut Draft<'_>, own_tokens: OwnTokens) {
    let (threads, thread) = (context.threads, draft.thread);
    if Rank::of(thread) == Rank::Agent || thread.key.id.is_empty() {
        return;
    }
    let top = threads.with_parents(thread).last().unwrap_or(thread);
    let comparison = context.harness_comparisons.of(&top.key, || compare(context, top, own_tokens));
    if comparison == Comparison::NoBetterSource {
        return;
    }
    draft.is_superseded = true;
    draft.uncounted.extend(thread.requests().map(|it| (&*it.fact.id, Verdict::Superseded)));
    draft.gaps.retain(|gap| match gap.fact.code {
        // Only the harness knows that it stopped the agent.
        Code::FailedTurn | Code::UnfinishedTurn => true,
        // A trial's step with no usage is covered only if the sources have more than the other steps.
        Code::UsageNotReported => {
            Rank::of(thread) == Rank::Result && comparison != Comparison::StatesLess
        }
        _ => false,
    });
    if comparison == Comparison::StatesMore
        && thread.key == top.key
        && let Some(place) = &thread.described
    {
        draft.add_gap(Code::SourceGap, Fingerprint::default(), place);
    }
}

/// Compares the copy `top` and its sub-agents with the best of their sources that has usage.
fn compare(context: &Context<'_>, top: &ThreadFacts, own_tokens: OwnTokens) -> Comparison {
    let threads = context.threads;
    let tokens = |threads: &[&ThreadFacts]| {
        let each =
            threads.iter().map(|it| context.own_tokens.of(&it.key, || own_tokens(context, it)));
        each.fold(0, u64::saturating_add)
    };
    let copies = threads.with_descendants(top);
    let namesakes = context.namesakes.get_or_init(|| namesakes(threads));
    let wanted: HashSet<_> = copies.iter().flat_map(|copy| names(threads, copy)).collect();
    let sources_of_rank = |rank| {
        let found = wanted.iter().filter_map(|&name| namesakes.get(&(rank, name.clone())));
        let indexes: HashSet<_> = found.flatten().collect();
        Vec::from_iter(indexes.into_iter().map(|&index| &threads[index]))
    };
    let better = [Rank::Agent, Rank::Trajectory].into_iter().filter(|&rank| rank < Rank::of(top));
    let Some(sources) = better.map(sources_of_rank).find(|it| tokens(it) > 0) else {
        return Comparison::NoBetterSource;
    };
    let (stated, counted) = (tokens(&copies), tokens(&sources));
    // Harbor counts again what a forked sub-agent of Codex copied from its parent.
    let inherited = sources.iter().flat_map(|source| possible_copies(source));
    let inherited = inherited.filter(|it| it.fact.role >= Role::ProbablyCopy);
    let most = inherited.map(|it| it.fact.usage.total()).fold(counted, u64::saturating_add);
    let mut gaps = copies.iter().flat_map(|copy| copy.gaps.items());
    let may_be_too_high = gaps.any(|gap| gap.fact.code == Code::AmbiguousDuplicate);
    if stated > most && !may_be_too_high {
        Comparison::StatesMore
    } else if stated < counted {
        Comparison::StatesLess
    } else {
        Comparison::Agrees
    }
}

/// What ties a thread to its copies: its own id, that of its session, and those that a harness gave it.
fn names<'a>(threads: &'a Threads, thread: &'a ThreadFacts) -> impl Iterator<Item = &'a Id> {
    let ids = [&thread.key.id, threads.root(thread)].into_iter().filter(|id| !id.is_empty());
    ids.chain(&thread.about.harness_names)
}

fn namesakes(threads: &Threads) -> Namesakes {
    let mut namesakes = Namesakes::new();
    for (index, thread) in threads.iter().enumerate() {
        for name in names(threads, thread) {
            namesakes.entry((Rank::of(thread), name.clone())).or_default().push(index);
        }
    }
    namesakes
}
