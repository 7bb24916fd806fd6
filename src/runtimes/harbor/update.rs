//! What either version of ATIF is decoded into.

use serde::{Deserialize, Serialize};

use crate::json::Value;
use crate::model::{Fingerprint, Id, Time, Usage};

#[derive(Debug)]
pub(crate) enum Update {
    /// The updates that follow are about this thread.
    Thread(Thread),
    /// The steps that follow are those of a sub-agent whose id comes later, as it does in a
    /// document with sorted keys. They belong to this thread if it never comes.
    AwaitedThread(Thread),
    Step(Step),
    /// The thread's own sum, which may include its sub-agents.
    Sum(Usage),
    /// A step handed work to this thread, which is in another file.
    Delegated(Id),
    /// A step handed work to the trajectory in the file with this [key](super::ids::file_key).
    DelegatedToFile(Fingerprint),
    /// The trajectory goes on in another file.
    Continued,
    /// The thread, which began with no name, is this session of its agent.
    Session(Id),
    /// The trajectory was made from the logs of an agent, which are known to hold more.
    Converted,
    /// The trajectory says that it did not run to its end.
    Stopped,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Thread {
    /// An empty id stands for a session with no name.
    pub(super) id: Id,
    pub(super) parent: Option<Id>,
    pub(super) model: Option<Id>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Step {
    pub(super) number: u64,
    pub(super) time: Option<Time>,
    pub(super) model: Option<Id>,
    pub(super) usage: Option<Usage>,
    /// How many of those tokens the trajectory's own sum leaves out.
    pub(super) unsummed: u64,
    /// How many requests the step stands for, if it says.
    pub(super) calls: Option<u64>,
    /// Another trajectory made the step, and this one only has it as context.
    pub(super) is_copy: bool,
}

impl Step {
    pub(super) fn time(text: Value<'_>) -> Option<Time> {
        text.str().and_then(Time::parse)
    }
}
