//! The kinds of request that an agent sends and does not record.

use serde::{Deserialize, Serialize};

macro_rules! blind_spots {
    ($($variant:ident = $name:literal, $is_certain:literal, $noun:literal, $explanation:literal;)*) => {
        /// Requests that the captures of a thread cannot hold, although the agent recorded all that
        /// it ever does.
        ///
        /// A blind spot is no gap: nothing is damaged or left out, so coverage stays `reported`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[non_exhaustive]
        pub enum BlindSpot {
            $(#[doc = $explanation] #[serde(rename = $name)] $variant,)*
        }

        impl BlindSpot {
            /// Every kind, with the certain ones first.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The kind as scripts see it, such as `title`.
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            /// Whether the captures show that each such request was sent. Otherwise one may have been.
            pub fn is_certain(self) -> bool {
                match self { $(Self::$variant => $is_certain,)* }
            }

            /// What one such request is called.
            pub fn noun(self) -> &'static str {
                match self { $(Self::$variant => $noun,)* }
            }

            /// Why the requests are not recorded, and which source has them if any does.
            pub fn explanation(self) -> &'static str {
                match self { $(Self::$variant => $explanation,)* }
            }
        }
    };
}

blind_spots! {
    Title = "title", true, "title request",
        "The agent asked a model for a session's title, and its log has no usage for that.";
    WebTool = "web-tool", true, "web tool request",
        "Claude Code's web tools ask a model themselves. Only the session's total has that, and none was written afterwards.";
    PossibleTitle = "possible-title", false, "title request",
        "A new session may ask a model for its title, which these sources would not show.";
    Routing = "routing", false, "routing request",
        "Unless --model is given, Gemini CLI asks a model to route each prompt, which can be a third of a short run. Only the run's JSON output has that.";
    SideRequest = "side-request", false, "side request",
        "Claude Code's side requests, such as /btw and suggestions, are only in a session's total. Release 2.1 writes that when it leaves the session, and earlier ones only print it.";
    ModelProbe = "model-probe", false, "model probe",
        "Claude Code may send a short request after a change of model, and records it nowhere.";
    WarmUp = "warm-up", false, "warm-up",
        "Claude Code 2.0 starts warm-up agents, and does not record those that outlive it.";
    JoinedRun = "joined-run", false, "joined run",
        "If this Claude Code 2.0 stream was joined from several runs, a later run can pass for a later turn and hide the earlier one. Give each run its own file.";
    Compaction = "compaction", false, "compaction",
        "This stream would not show a compaction's usage. The agent's own logs have it.";
    ApprovalReview = "approval-review", false, "approval review",
        "A Codex exec stream does not show approval reviews. The rollouts have them.";
    Sample = "sample", false, "sample request",
        "A client of Codex's app-server may send thread/sample requests, which only the server's output shows.";
    BranchSummary = "branch-summary", false, "branch summary",
        "A client of pi may move to another branch, and only the session has the summary's usage.";
    Suggestion = "suggestion", false, "suggestion",
        "Qwen Code's suggestions of the next prompt are in no chat. Its usage_record.jsonl has them once it exits.";
    Unstored = "unstored", false, "unstored request",
        "Copilot CLI's store lacks /ask, what older releases ran, and any sign of a lost request. The session's events.jsonl has those.";
    Unconverted = "unconverted", false, "unconverted request",
        "Harbor's trajectory and result can leave out sub-agents, compactions and some kinds of token. The agent's own logs have them.";
}

impl BlindSpot {
    pub(crate) fn from_name(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|kind| kind.name() == name)
    }
}
