//! Why a request was sent.

use serde::{Deserialize, Serialize};

macro_rules! purposes {
    ($($variant:ident = $name:literal, $meaning:literal;)*) => {
        /// What usage was for. Only telemetry tells an agent's side requests apart.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[non_exhaustive]
        pub enum Purpose {
            $(#[doc = $meaning] #[serde(rename = $name)] $variant,)*
        }

        impl Purpose {
            /// Every purpose.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The name that reports use, such as `title`.
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }
        }
    };
}

purposes! {
    Conversation = "conversation", "A reply in the session itself, or a request of which nothing more is known.";
    SubAgent = "sub-agent", "A request of a sub-agent or a reviewer.";
    Compaction = "compaction", "A summary that takes the place of the history.";
    Title = "title", "The session's title.";
    Routing = "routing", "The choice of a model for a prompt.";
    Suggestion = "suggestion", "A suggestion of the user's next prompt.";
    SideQuestion = "side-question", "A question beside the conversation, such as Claude Code's `/btw`.";
    Probe = "probe", "A check that a model exists.";
    Tool = "tool", "A request that a tool sent, as for a web search.";
    Side = "side", "Another side request, or those that only a session's total shows.";
}

impl Purpose {
    /// Whether such a request is no part of a conversation, neither the user's nor a sub-agent's.
    pub fn is_side_request(self) -> bool {
        !matches!(self, Self::Conversation | Self::SubAgent)
    }

    pub(crate) fn from_name(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|purpose| purpose.name() == name)
    }
}
