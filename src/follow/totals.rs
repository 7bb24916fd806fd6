//! What a follower has counted so far.

use serde::Serialize;

use crate::{Error, State, Turns, UsageSummary};

/// The fields of a [`Summary`](crate::Summary) that cost nothing to keep up to date.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Totals {
    schema_version: u32,
    /// The tokens, and whether a gap is open.
    pub usage: UsageSummary,
    /// How many requests were counted, unless some source reports only whole turns.
    pub requests: Option<u64>,
    /// How the turns ended. Those that are running count as unfinished.
    pub turns: Turns,
    /// The total may include earlier turns, because a counter may have started before the captures
    /// did.
    pub may_include_earlier_usage: bool,
}

impl Totals {
    /// The totals of a live `state`. `unreported` lists the threads with a running turn that is in
    /// no state yet.
    pub(crate) fn of(state: &mut State, mut unreported: Vec<String>) -> Result<Self, Error> {
        if !unreported.is_empty() && state.tally()?.turns().unfinished > 0 {
            // A rollout may already show the turn that its `codex exec` stream has not reported,
            // and that turn must count once.
            for (thread, _) in state.thread_tallies()?.filter(|(_, its)| its.turns().unfinished > 0)
            {
                unreported.retain(|other| other != thread);
            }
        }
        let tally = state.tally()?;
        let mut turns = tally.turns();
        turns.unfinished += unreported.len() as u64;
        Ok(Self {
            schema_version: 1,
            usage: tally.into(),
            requests: tally.requests(),
            turns,
            may_include_earlier_usage: tally.may_include_earlier_usage(),
        })
    }
}
