//! A runtime's own sum for a session, which may hold requests that are recorded nowhere else.

use serde::{Deserialize, Serialize};

use super::{Id, Time, Usage};

/// Usage by model, where the source names the model.
pub(crate) type ByModel = Vec<(Option<Id>, Usage)>;

/// The tokens of all the models together.
pub(crate) fn tokens_of(models: &[(Option<Id>, Usage)]) -> u64 {
    models.iter().map(|(_, usage)| usage.total()).fold(0, u64::saturating_add)
}

/// Says that a thread spent this much. Whatever it holds beyond the requests that it covers is a
/// remainder, such as a title or a compaction, and counts too.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Total {
    /// The kind of source, such as `cost-state`. Totals of two series never add up: only the series
    /// with the largest remainder counts.
    pub(crate) series: Id,
    /// Tells the total from the others of its series. It is the same in every copy of the capture.
    pub(crate) id: Id,
    pub(crate) usage: ByModel,
    pub(crate) covers: Covers,
    /// The total covers no request after this time. Without a time, it may cover any request.
    pub(crate) until: Option<Time>,
    /// In a fork, the total goes on from where the parent's stood, as Claude Code's `cost-state` does.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) inherits: bool,
    /// Unless the thread's record is captured, the total may include work from before its capture.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) may_include_earlier: bool,
    /// The terms of the thread's main model, if they are not the ordinary ones.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) main_loop: Option<Box<MainLoop>>,
    /// The total names no session. It is void if the event with this id is captured, since the
    /// session of that event has the same usage.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) unless: Option<Id>,
}

/// The service tier and the region of one model in a [`Total`]. Its other models have neither.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct MainLoop {
    pub(crate) model: Id,
    pub(crate) tier: Option<Id>,
    pub(crate) region: Option<Id>,
}

/// The requests that a [`Total`] stands for.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Covers {
    /// All requests since the thread began, so the total is a running counter.
    Thread,
    /// The requests of one turn or one process, which began at this time if that is known.
    From(Option<Time>),
    /// None of the thread's own. It is the sum of what a fork copied, where the totals that
    /// [inherit](Total::inherits) begin.
    Copies,
}

impl Total {
    pub(crate) fn new(series: &str, id: Id, usage: ByModel, covers: Covers) -> Self {
        let series = series.into();
        Self {
            series,
            id,
            usage,
            covers,
            until: None,
            inherits: false,
            may_include_earlier: false,
            main_loop: None,
            unless: None,
        }
    }

    pub(crate) fn tokens(&self) -> u64 {
        tokens_of(&self.usage)
    }

    /// Whether the total is the amount of a process, with nothing to say when that ran.
    pub(crate) fn is_untimed(&self) -> bool {
        self.covers == Covers::From(None) && self.until.is_none()
    }

    /// Whether a thread that the total cannot name may change its remainder.
    pub(crate) fn depends_on_any_thread(&self) -> bool {
        self.is_untimed() || self.unless.is_some()
    }

    /// Whether a request at `time` is among those that the total covers. A request with no time may be.
    pub(crate) fn spans(&self, time: Option<Time>) -> bool {
        let from = match self.covers {
            Covers::Thread => None,
            Covers::From(from) => from,
            Covers::Copies => return false,
        };
        time.is_none() || from <= time && (self.until.is_none() || time <= self.until)
    }
}
