//! What a capture establishes about a thread.
//!
//! A longer copy of a capture only adds to these facts or joins with them; it never has to take
//! one back. They are stored in ledgers and state files, so their serialized form is a contract.
//! Where two sightings of a fact give different variants of an enum here, the later variant wins, so
//! the order of the variants matters too.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::blind_spot::BlindSpot;
use super::code::Code;
use super::id::{Fingerprint, Id};
use super::item::Item;
use super::origin::Version;
use super::time::Time;
use super::total::Total;
use super::usage::Usage;

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Fact {
    About(About),
    Request(Request),
    Reading(Reading),
    #[serde(rename = "report")]
    TurnReport(TurnReport),
    /// The totals at which a Codex rollout shows the thread's counter. A stream's readings are
    /// checked against them.
    Levels(Vec<u64>),
    Turn(Turn),
    Message(Message),
    Gap(Gap),
    Total(Box<Total>),
    Unrecorded(Unrecorded),
}

/// What holds for a thread as a whole.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct About {
    /// The runtime's own record of the thread is among the captures.
    pub(crate) recorded: bool,
    /// The release that created the thread.
    pub(crate) version: Option<Version>,
    /// The thread that this one works for, as a sub-agent or a reviewer.
    pub(crate) parent: Option<Id>,
    pub(crate) project: Option<Id>,
    /// A folder in which the thread ran, and the git remote that the folder had.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) checkout: Option<Box<(Id, Id)>>,
    /// The thread whose history this one may have copied. The id is empty if the copies do not say
    /// where they came from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) ancestor: Option<Id>,
    /// The thread is a sub-agent, even if it does not name its parent.
    #[serde(rename = "subAgent", skip_serializing_if = "is_default")]
    pub(crate) is_sub_agent: bool,
    /// The thread only holds the request of one of its parent's compactions.
    #[serde(rename = "compaction", skip_serializing_if = "is_default")]
    pub(crate) is_compaction: bool,
    /// The name of the runtime that made the thread, if that only
    /// [derives from](crate::runtimes::RuntimeSpec::derives_from) the one in the thread's key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) derivative: Option<Id>,
    /// What ties the thread to a harness's other accounts of the same work: the names of the trials
    /// that hold it, and the session of a trajectory that could not take its id. The thread of a
    /// trial's result has the trial's name as its id too.
    #[serde(rename = "harnessNames", skip_serializing_if = "BTreeSet::is_empty")]
    pub(crate) harness_names: BTreeSet<Id>,
    /// How far the thread's captures were read.
    #[serde(rename = "reaches", skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) lines_read: LinesRead,
}

/// The number of sound lines that were read of each capture. A capture is known by a fingerprint of
/// its name and its first event.
pub(crate) type LinesRead = BTreeMap<Fingerprint, u64>;

impl About {
    pub(crate) fn join(&mut self, other: Self) {
        self.recorded |= other.recorded;
        self.is_sub_agent |= other.is_sub_agent;
        self.is_compaction |= other.is_compaction;
        self.version = self.version.into_iter().chain(other.version).min();
        self.derivative = self.derivative.take().max(other.derivative);
        self.parent = self.parent.take().max(other.parent);
        self.project = self.project.take().max(other.project);
        self.checkout = self.checkout.take().max(other.checkout);
        self.ancestor = self.ancestor.take().max(other.ancestor);
        self.harness_names.extend(other.harness_names);
        for (capture, lines) in other.lines_read {
            let known = self.lines_read.entry(capture).or_default();
            *known = lines.max(*known);
        }
    }
}

/// Usage under an identity that is unique within its runtime, such as a response or part id.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Request {
    pub(crate) id: Box<str>,
    pub(crate) usage: Usage,
    /// What a repeat of the id must agree on besides the usage. For OpenCode it is the step's message.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) check: Fingerprint,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) role: Role,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) doubt: Doubt,
    /// The id was seen with other content too, so the request counts nothing.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) disputed: bool,
    /// Where [usage grows](crate::runtimes::Rules::usage_grows), the source says that these are the
    /// final counts. They then win even over higher ones, which were a provider's estimate.
    #[serde(default, rename = "final", skip_serializing_if = "is_default")]
    pub(crate) is_final: bool,
    /// The [alias](super::id::alias) of this request's [echo](Role::Echo), where the source gives both ids.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) alias: Fingerprint,
}

/// The most output tokens that a provider reports at the start of a reply.
pub(crate) const MAX_START_OUTPUT: u64 = 10;

impl Request {
    pub(crate) fn new(id: Box<str>, usage: Usage) -> Self {
        Self {
            id,
            usage,
            check: Fingerprint::default(),
            role: Role::Own,
            doubt: Doubt::None,
            disputed: false,
            is_final: false,
            alias: Fingerprint::default(),
        }
    }

    pub(crate) fn in_role(self, role: Role) -> Self {
        Self { role, ..self }
    }
}

/// What a request is to the thread in whose capture it was seen.
///
/// When several threads have one request, it lies in the thread whose role comes first here.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Role {
    /// The thread made the request itself.
    #[default]
    Own,
    /// The thread made it, and it stands for a whole OpenCode message, which other sources give as steps.
    Whole,
    // The next four roles occur in a fork, which may have copied its ancestor's history. Such a
    // request is the ancestor's if the ancestor's record has it. The roles differ in what happens
    // when that record is not captured.
    /// Without the ancestor's record, the request counts.
    ProbablyOwn,
    /// Without the ancestor's record, the request counts and raises `ambiguous-duplicate`.
    MaybeCopy,
    /// Without the ancestor's record, the request is left out and raises `ambiguous-duplicate`.
    ProbablyCopy,
    /// The request is in a turn that is older than the thread, so it is left out with no gap.
    Copy,
    /// Another thread, such as a sub-agent, made the request. It counts here until that thread is captured.
    Relayed,
    /// No request was made. The id is that of an event, and is kept so that other content under the
    /// same id is noticed, or so that a gap which [waits for it](Until::Identity) closes.
    Event,
    /// No request was made. The id names a counter, and is kept so that a second basis is noticed.
    Basis,
    /// A parent's note of the final counts of its sub-agent's last request. The request counts in the
    /// sub-agent.
    LastOfSubAgent,
    /// A second source, such as telemetry, reports the request under an id of its own. It counts
    /// unless it is paired with a request that the thread's other sources have.
    Echo,
    /// Telemetry shows that a request began. The id is that of the event.
    Begun,
    /// Telemetry shows that such a request ended with no usage.
    Refused,
}

impl Role {
    /// Whether this is a real request, rather than an id that is kept for another purpose.
    pub(crate) fn has_usage(self) -> bool {
        !matches!(
            self,
            Self::Event | Self::Basis | Self::LastOfSubAgent | Self::Begun | Self::Refused
        )
    }

    /// Whether only a second source, such as telemetry, gives this role.
    pub(crate) fn is_of_second_source(self) -> bool {
        matches!(self, Self::Echo | Self::Begun | Self::Refused)
    }

    /// The code under which two contents for one id are reported.
    pub(crate) fn dispute_code(self) -> Code {
        if self == Self::Basis { Code::MixedBasis } else { Code::ConflictingId }
    }
}

/// Why the numbers of an OpenCode step might mean something else.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Doubt {
    #[default]
    None,
    /// The input may include the cached tokens, as it did before OpenCode 1.0.62.
    IfVersionIsOld,
    /// The step has no total, so only the version says whether its output includes reasoning.
    UnlessVersionIsRecent,
    /// The step's total fits no reading of its parts.
    Inconsistent,
    /// OpenCode 2 rewrote the step without its total. Where the original is captured, that counts instead.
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
    /// The counter may have started before the capture did.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) may_include_earlier: bool,
}

impl Reading {
    /// The identity under which the seen map holds the basis of a counter's epoch.
    pub(crate) fn basis_id(counter: &str, epoch: &str) -> String {
        format!("{counter}/{epoch}")
    }
}

/// One turn of a `codex exec` stream. Whether its reading is a delta is decided after the merge.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct TurnReport {
    /// A turn has no id, so it is known by a fingerprint of its process's events up to its end.
    pub(crate) key: Fingerprint,
    /// The turn's position among those of its process, from 0.
    pub(crate) ordinal: u32,
    pub(crate) state: TurnState,
    pub(crate) reading: Option<Usage>,
    pub(crate) retries: u32,
    /// How many times the capture had shown the counter being set to zero.
    pub(crate) epoch: u32,
    /// The counter had fallen in this capture, so the reading cannot be trusted.
    pub(crate) fallen: bool,
    /// The turn's failure set the counter to zero.
    pub(crate) resets: bool,
}

/// How a turn ended. Where sources disagree, the later variant wins.
// The digest hashes a variant's number, so their order is fixed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TurnState {
    /// The turn is still running, or the capture ends before it does.
    Unfinished,
    /// The turn ran to its end, which says nothing about the work's quality.
    Completed,
    /// Somebody stopped the turn.
    Interrupted,
    /// The turn ended in an error.
    Failed,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Turn {
    pub(crate) id: Id,
    pub(crate) state: TurnState,
    /// Where a source marks no ends, a turn looks complete after each reply and unfinished after each
    /// tool call. Those statements are numbered, and the one with the highest step wins.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) step: u32,
    /// The total of the thread's counter at the turn's end. For a stand-in, it is instead the tokens
    /// of the turn's main loop.
    pub(crate) level: Option<u64>,
    /// Some capture shows the turn's start.
    pub(crate) started: bool,
    /// The runtime's own record has the turn.
    pub(crate) recorded: bool,
    /// The turn does a review that another thread delegated under the same turn id.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) review: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) stand_in: Option<StandIn>,
}

/// Marks a turn whose id was made up, because its capture does not show the real one.
///
/// If the thread has a turn with a real id that began between the time of this fact and `until`,
/// the two are one turn.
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

/// An assistant message of OpenCode, whose sources mark no turns. Turns are derived from the
/// sequence of messages.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Message {
    pub(crate) key: Fingerprint,
    pub(crate) outcome: MessageOutcome,
    /// How many steps started within the message. A retry starts another.
    pub(crate) starts: u16,
    /// How many of those steps finished.
    pub(crate) finishes: u16,
    /// The next message belongs to the same turn.
    pub(crate) followed: bool,
    /// Nothing can be missing after the message: it is in the store, or the session went idle.
    pub(crate) settled: bool,
}

/// How a message ended. Where sources disagree, the later variant wins.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum MessageOutcome {
    /// There is only a prompt so far, whose request may be under way. Any later message replaces it.
    Prompted,
    #[default]
    Running,
    /// The message ended for no stated reason, and the turn may or may not go on.
    MayContinue,
    CalledTools,
    Stopped,
    /// The message stopped, and OpenCode prompted itself to go on.
    Resumes,
    Interrupted,
    Failed,
}

/// A sign that usage is missing.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Gap {
    pub(crate) code: Code,
    /// Tells the gap from the thread's others of this code. It is the same in every copy of the capture.
    pub(crate) key: Fingerprint,
    /// Names the copy, if the gap is damage to one copy of a capture. Each damaged copy is listed.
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

    /// A sub-agent or reviewer that is missing until `until` holds.
    pub(crate) fn child(name: &str, until: Until) -> Self {
        Self { until, ..Self::new(Code::ChildNotCaptured, Fingerprint::of(name)) }
    }

    pub(crate) fn sub_agent(thread: Id) -> Self {
        Self::child(&thread.clone(), Until::Thread(thread))
    }
}

/// A request that was or may have been sent, and that its capture cannot hold.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Unrecorded {
    pub(crate) kind: BlindSpot,
    /// Tells the request from the thread's others of this kind.
    pub(crate) key: Fingerprint,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) until: Until,
}

/// What must be captured for a gap or a blind spot to close.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Until {
    #[default]
    Never,
    /// The runtime's own record of the gap's thread.
    Recorded,
    /// Any capture of the thread with this id.
    Thread(Id),
    /// The rollout that does the review with this turn id.
    Review(Id),
    /// The runtime's own record of the thread with this id.
    Record(Id),
    /// A message of this time in any thread. The gap's thread has only a fork's copy of it.
    Original(Time),
    /// A [`Total`] that covers the time of the gap, or an [echo](Role::Echo) of that time.
    Totalled,
    /// Such a total, or any sub-agent of the gap's thread, since the source does not say which ran.
    Child,
    /// Requests of the gap's thread that add up to this many tokens.
    Spent(u64),
    /// A [reading](About::lines_read) of this capture with more than this many sound lines. The gap was
    /// raised while the capture's last line was still being written.
    Longer(Fingerprint, u64),
    /// The final counts of the request with this id, or a total that covers the request.
    FinalCounts(Id),
    /// A request or an event with this id, in any thread.
    Identity(Id),
    /// This many [compactions](About::is_compaction) of the gap's thread, or a total that covers the gap.
    Compactions(u32),
    /// An [echo](Role::Echo) of any request of the gap's thread.
    Echoed,
    /// A stream that reads the counter of the gap's thread.
    Streamed,
    /// A reading of the gap's own capture with more than this many events. The gap was raised before
    /// the capture had named a thread, so only its path can identify it.
    Events(u64),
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
