//! What the facts add up to, one row at a time. Totals, digests, reports and exports are all folds
//! over these rows.

use std::collections::BTreeSet;

use crate::model::{
    BlindSpot, Code, Gap, Id, Item, LOCAL, LinesRead, Purpose, Reading, Request, Role, StandIn,
    Time, Total, TurnState, Unrecorded, Until, Usage, Verdict,
};
use crate::runtimes::{Format, Reports, Runtime, Scope};

/// One usage observation, turn, open gap, blind spot or item, with everything known about it.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Entry<'a> {
    /// What it is.
    pub kind: EntryKind<'a>,
    /// The runtime of its thread.
    pub runtime: Runtime,
    /// Its thread, which OpenCode calls a session.
    pub thread: Option<&'a str>,
    /// The thread at the top of its run: its own, unless that is a sub-agent.
    pub run: Option<&'a str>,
    /// Its thread's git remote or folder, if [`Options::projects`](crate::Options) kept that.
    pub project: Option<&'a str>,
    /// Its turn.
    pub turn: Option<&'a str>,
    /// The model that was in use.
    pub model: Option<&'a str>,
    /// Who served the model, such as `openai` or `openrouter`.
    pub provider: Option<&'a str>,
    /// The service tier that was asked for or granted, such as `priority`.
    pub service_tier: Option<&'a str>,
    /// Where the provider was bound to run it, such as `us`.
    pub region: Option<&'a str>,
    /// When it happened.
    pub time: Option<Time>,
    /// The task that it is charged to.
    pub task: Option<&'a str>,
    /// The attempt that it is charged to.
    pub attempt: Option<&'a str>,
    /// The capture in which it was seen.
    pub path: &'a str,
    /// Its line there, unless it concerns the capture as a whole.
    pub line: Option<u64>,
    /// The format in which the runtime reported it.
    pub format: Option<Format>,
    /// The thread that its thread works for.
    pub(crate) parent: Option<&'a str>,
    /// The thread whose history its thread may have copied.
    pub(crate) ancestor: Option<&'a str>,
    /// Its thread's [`harness_names`](crate::model::About::harness_names).
    pub(crate) harness_names: &'a BTreeSet<Id>,
    /// The capture that it is charged to, and the one in which it was seen.
    pub(crate) scopes: [&'a Scope; 2],
    /// Its thread's [`lines_read`](crate::model::About::lines_read), if it is the thread's last turn.
    pub(crate) lines_read: Option<&'a LinesRead>,
    /// It is charged to a capture that is history, so no filter admits it.
    pub(crate) earlier: bool,
    /// The runtime's own record of its thread is among the captures.
    pub(crate) is_thread_recorded: bool,
    /// For a gap, an estimate of the tokens that each of its losses hides, if one can be made.
    pub(crate) likely_tokens: Option<u64>,
    pub(crate) evidence: Evidence<'a>,
}

impl<'a> Entry<'a> {
    /// Its value of the [label](crate::Label) `key`.
    pub fn label(&self, key: &str) -> Option<&'a str> {
        self.labels().find_map(|(own, value)| (own == key).then_some(value))
    }

    /// The entry's labels. Where several have one key, the first is the one that applies.
    pub(crate) fn labels(&self) -> impl Iterator<Item = (&'a str, &'a str)> + use<'a> {
        let bindings = self.scopes.into_iter().flat_map(Scope::bindings);
        bindings.flat_map(|binding| &binding.labels).map(|(key, value)| (&**key, &**value))
    }

    /// Whether this is what a session's total holds beyond its known requests, such as a title.
    pub fn is_remainder(&self) -> bool {
        matches!(self.evidence, Evidence::Remainder { .. })
    }

    /// The git branch that was checked out, if [`Options::projects`](crate::Options) kept that.
    pub fn branch(&self) -> Option<&'a str> {
        self.scopes[1].branch.as_deref()
    }

    /// What its usage was for.
    pub fn purpose(&self) -> Purpose {
        self.scopes[1].purpose.unwrap_or(if self.is_remainder() {
            Purpose::Side
        } else if self.is_of_sub_agent() {
            Purpose::SubAgent
        } else {
            Purpose::Conversation
        })
    }

    /// Whether its usage is that of one request, and not of a whole turn or session.
    pub(crate) fn is_one_request(&self) -> bool {
        matches!(self.evidence, Evidence::Request(_))
            || self.format.is_some_and(|format| format.spec().reports == Reports::Counter)
    }

    /// Whether a sub-agent spent it, even one that only its parent's stream shows.
    pub(crate) fn is_of_sub_agent(&self) -> bool {
        let is_relayed = matches!(self.evidence, Evidence::Request(it) if it.role == Role::Relayed);
        self.run != self.thread || is_relayed && self.runtime.rules().totals_cover_children
    }

    /// The other thread whose capture would close this gap.
    pub fn awaited_thread(&self) -> Option<&'a str> {
        match self.evidence {
            Evidence::Gap(Gap { until: Until::Thread(thread) | Until::Record(thread), .. }) => {
                Some(thread)
            }
            _ => None,
        }
    }
}

/// The kinds of [`Entry`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum EntryKind<'a> {
    /// Usage was reported.
    Usage(Observation<'a>),
    /// A turn ran.
    Turn(TurnState),
    /// Something is missing, `count` times at or after this place.
    Gap {
        /// What is missing.
        code: Code,
        /// More than 1 only where a capture has more gaps than are worth listing.
        count: u64,
    },
    /// The agent did something. Only an [audit](crate::Options::audit) keeps items.
    Item(Item),
    /// A request was or may have been sent, which the thread's captures cannot hold.
    BlindSpot(BlindSpot),
}

/// One report of usage, and what became of it.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Observation<'a> {
    /// The identity under which it counts at most once.
    pub id: &'a str,
    /// The epoch of its counter, if it is a reading of one.
    pub epoch: Option<&'a str>,
    /// What the source said, unless that made no sense.
    pub reading: Option<Usage>,
    /// What it adds to the total.
    pub counted: Option<Usage>,
    /// Why it does or does not count.
    pub verdict: Verdict,
    /// It is the first reading of a counter that may have started before the captures did.
    pub may_include_earlier_usage: bool,
}

impl Observation<'_> {
    /// Whether we derived the id, because the source gives none.
    pub fn is_local(&self) -> bool {
        self.id.starts_with(LOCAL)
    }
}

/// The fact behind an entry, which a digest or an export needs.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Evidence<'a> {
    None,
    Request(&'a Request),
    Reading(&'a Reading),
    /// What a total holds beyond the requests that it covers.
    Remainder {
        total: &'a Total,
        /// None of the requests that the total covers is known.
        is_alone: bool,
    },
    Turn {
        step: u32,
        level: Option<u64>,
        stand_in: Option<StandIn>,
    },
    Gap(&'a Gap),
    Unrecorded(&'a Unrecorded),
}
