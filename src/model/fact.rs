//! What a capture establishes about a thread.
//!
//! A longer copy of a capture only adds to these facts or joins with them; it never has to take
//! one back. They are stored in ledgers and state files, so their serialized form is a contract.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Code, Fingerprint, Id, Item, Time, Total, Usage, Version};

pub(super) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Fact {
    About(About),
    Request(Request),
    Reading(Reading),
    Report(Report),
    /// Totals at which a rollout shows the thread's counter. Streams are checked against them.
    Levels(Vec<u64>),
    Turn(Turn),
    Message(Message),
    Gap(Gap),
    Total(Box<Total>),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct About {
    /// The runtime's own record of the thread is among the captures.
    pub(crate) recorded: bool,
    /// The release that created the thread.
    pub(crate) version: Option<Version>,
    /// The thread that this one works for.
    pub(crate) parent: Option<Id>,
    pub(crate) project: Option<Id>,
    /// The thread whose history this one may have copied. It is empty if that one has no known id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) ancestor: Option<Id>,
    /// How far its captures were read.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) reaches: Reaches,
}

/// The number of sound lines that were read of each capture, by its name and its first event.
pub(crate) type Reaches = BTreeMap<Fingerprint, u64>;

impl About {
    pub(crate) fn join(&mut self, other: Self) {
        self.recorded |= other.recorded;
        self.version = self.version.into_iter().chain(other.version).min();
        self.parent = self.parent.take().max(other.parent);
        self.project = self.project.take().max(other.project);
        self.ancestor = self.ancestor.take().max(other.ancestor);
        for (capture, lines) in other.reaches {
            let known = self.reaches.entry(capture).or_default();
            *known = lines.max(*known);
        }
    }
}

/// Usage under an identity that is unique within its runtime, such as a response or part id.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Request<I = Box<str>> {
    pub(crate) id: I,
    pub(crate) usage: Usage,
    /// What else a repeat must agree on. For OpenCode it is the step's message.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) check: Fingerprint,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) role: Role,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) doubt: Doubt,
    /// The id was seen with other content too, so it counts nothing.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) disputed: bool,
}

impl Request {
    pub(crate) fn new(id: Box<str>, usage: Usage) -> Self {
        let (check, role, doubt) = Default::default();
        Self { id, usage, check, role, doubt, disputed: false }
    }
}

impl<I> Request<I> {
    /// The same request, with its id held in another way.
    pub(crate) fn with_id<J>(&self, id: J) -> Request<J> {
        let Self { usage, check, role, doubt, disputed, .. } = *self;
        Request { id, usage, check, role, doubt, disputed }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Role {
    /// The thread made the request itself.
    #[default]
    Own,
    /// The same, and it stands for its whole message, which other sources give as steps.
    Whole,
    // The next four are in a thread that may have copied its ancestor's history. Any of them is the
    // ancestor's if the ancestor's record has it. They differ in what is done without that record.
    /// It counts.
    ProbablyOwn,
    /// It counts, with a gap.
    MaybeCopy,
    /// It is left out, with a gap.
    ProbablyCopy,
    /// It is left out, since it is in a turn that is older than the thread.
    Copy,
    /// Another thread made it. It moves there when that thread is captured.
    Relayed,
    /// No usage: it only holds an event's id, so that other content under that id is noticed.
    Event,
    /// No usage: it holds a counter's basis in the same way.
    Basis,
    /// No fact: the row that a request left behind when it moved to another thread.
    #[serde(skip)]
    Removed,
}

/// Why a request's numbers might mean something else.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Doubt {
    #[default]
    None,
    /// OpenCode before 1.0.62 counted cached input twice.
    IfVersionIsOld,
    /// With no total, only the version says whether output includes reasoning.
    UnlessVersionIsRecent,
    /// The total fits no reading of its parts.
    Inconsistent,
    /// A later release rewrote it without its total. The original is better wherever it is kept.
    Migrated,
}

/// One reading of a cumulative counter.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Reading {
    pub(crate) id: Id,
    pub(crate) counter: Id,
    pub(crate) epoch: Id,
    pub(crate) usage: Usage,
    /// Where the counter stood before, if the source shows that. Otherwise it began at zero.
    pub(crate) floor: Option<Usage>,
    /// The counter had fallen in this capture, so the reading cannot be trusted.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) fallen: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) may_include_earlier: bool,
}

impl Reading {
    /// The identity under which the seen map holds the basis of a counter's epoch.
    pub(crate) fn basis_id(counter: &str, epoch: &str) -> String {
        format!("{counter}/{epoch}")
    }
}

/// One turn of an exec stream. Whether its reading is a delta is decided after the merge.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Report {
    /// Covers the invocation's events up to the end of this turn, since a turn has no id.
    pub(crate) key: Fingerprint,
    /// The turn's position in its invocation, from 0.
    pub(crate) ordinal: u32,
    pub(crate) state: TurnState,
    pub(crate) reading: Option<Usage>,
    pub(crate) retries: u32,
    /// How many times the capture had shown the counter being set to zero.
    pub(crate) epoch: u32,
    pub(crate) fallen: bool,
    /// The turn's failure set the counter to zero.
    pub(crate) resets: bool,
}

/// How a turn ended. Where sources disagree, the later variant stands.
// The digest hashes a variant's number, so their order is fixed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TurnState {
    /// It is still running, or the capture ends before it does.
    Unfinished,
    /// It ran to its end, which says nothing about the work's quality.
    Completed,
    /// Somebody stopped it.
    Interrupted,
    /// It ended in an error.
    Failed,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Turn {
    pub(crate) id: Id,
    pub(crate) state: TurnState,
    /// Old rollouts mark no ends, so a turn's state comes and goes; the highest step stands.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) step: u32,
    /// The total of the thread's counter at the end. For a stand-in, the tokens of its main loop.
    pub(crate) level: Option<u64>,
    pub(crate) started: bool,
    /// The runtime's own record has it.
    pub(crate) recorded: bool,
    /// It does a review that another thread delegated under the same turn id.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) review: bool,
    /// A stream made up its id. It is the turn that the thread's record has between the time of
    /// this fact and the time here, if there is one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) stand_in: Option<StandIn>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct StandIn {
    pub(crate) until: Option<Time>,
}

impl Turn {
    pub(crate) fn new(id: Id, state: TurnState) -> Self {
        let started = state == TurnState::Unfinished;
        Self {
            id,
            state,
            step: 0,
            level: None,
            started,
            recorded: false,
            review: false,
            stand_in: None,
        }
    }
}

/// An assistant message, where no source marks turns. They are derived from the sequence of these.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Message {
    pub(crate) key: Fingerprint,
    pub(crate) outcome: Outcome,
    pub(crate) starts: u16,
    pub(crate) finishes: u16,
    /// The next message belongs to the same turn.
    pub(crate) followed: bool,
    /// Nothing can be missing after it: it is in the store, or the session went idle.
    pub(crate) settled: bool,
}

/// How a message ended. Where sources disagree, the later variant stands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Outcome {
    /// It is only a prompt, whose request may be under way. Any later message takes its place.
    Prompted,
    #[default]
    Running,
    MayContinue,
    CalledTools,
    Stopped,
    /// It stopped, and OpenCode prompted itself to go on.
    Resumes,
    Interrupted,
    Failed,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Gap {
    pub(crate) code: Code,
    /// Tells it from the thread's other gaps of this code, alike in every copy of the capture.
    pub(crate) key: Fingerprint,
    /// Set for damage to one copy, which is listed for each copy that has it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) copy: Fingerprint,
    pub(crate) count: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) until: Until,
}

impl Gap {
    pub(crate) fn new(code: Code, key: Fingerprint) -> Self {
        Self { code, key, copy: Fingerprint::default(), count: 1, until: Until::Never }
    }

    /// A child that is missing until `until` holds.
    pub(crate) fn child(name: &str, until: Until) -> Self {
        Self { until, ..Self::new(Code::ChildNotCaptured, Fingerprint::of(name)) }
    }

    pub(crate) fn sub_agent(thread: Id) -> Self {
        Self::child(&thread.clone(), Until::Thread(thread))
    }
}

/// The source that would close a gap.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Until {
    #[default]
    Never,
    /// The runtime's own record of the same thread.
    Recorded,
    /// Any capture of this thread.
    Thread(Id),
    /// The rollout that does the review with this turn id.
    Review(Id),
    /// The runtime's own record of this other thread.
    Record(Id),
    /// The message of this time in any thread, of which the gap's thread has only a copy.
    Original(Time),
    /// A [`Total`] that covers the time of the gap.
    Totalled,
    /// The same, or a capture of any sub-agent of the thread, since the gap cannot say which.
    Child,
    /// Requests of the thread that add up to this many tokens, which a later reading may find.
    Spent(u64),
    /// A [reading](About::reaches) of this capture with more sound lines, since this one was made
    /// while its last line was being written.
    Longer(Fingerprint, u64),
}

/// Something that counts for nothing, kept only for an audit.
#[derive(Clone, Debug)]
pub(crate) enum Note {
    Observation { id: Id, reading: Option<Usage>, verdict: Verdict },
    Item(Item),
}

/// Why an observation does or does not count.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Verdict {
    /// It is part of the total.
    Counted,
    /// The same usage is counted from another line.
    Duplicate,
    /// It was copied or carried over from another thread or an earlier invocation.
    Inherited,
    /// A source with better identities counts the same usage, and agrees with this one.
    Superseded,
    /// It cannot be trusted, or reports nothing.
    Rejected,
}

impl Verdict {
    /// The name that reports use.
    pub fn name(self) -> &'static str {
        match self {
            Self::Counted => "counted",
            Self::Duplicate => "duplicate",
            Self::Inherited => "inherited",
            Self::Superseded => "superseded",
            Self::Rejected => "rejected",
        }
    }
}
