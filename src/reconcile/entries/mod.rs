//! Derives a thread's [entries](Entry) from its facts, and from those of its relatives.
//!
//! [`derive`](mod@derive) applies the rules in order. Each rule is a file, which works on the thread's
//! [draft](draft::Draft):
//!
//! | File | The case that it handles |
//! |---|---|
//! | [`fork_copies`] | A fork or a sub-agent opens with a copy of its parent's requests. |
//! | [`message_turns`] | The source marks no turns, as in OpenCode, so messages give them. |
//! | [`stated_turns`] | A stream and a record both show a turn, perhaps under different ids. |
//! | [`exec_turns`] | `codex exec` reports whole turns, with no ids and no stated basis. |
//! | [`counter_epochs`] | The source reads a running counter, which may fall or restart. |
//! | [`echoes`] | A second source, such as telemetry, has the same requests under other ids. |
//! | [`doubtful_requests`] | A request is disputed, empty, or can be read in two ways. |
//! | [`final_counts`] | Only its parent has the final counts of a sub-agent's last reply. |
//! | [`thread_gaps`] | Two sources show the same loss, or one has what the other lacks. |
//! | [`telemetry_losses`] | Telemetry shows a request that began and never ended. |
//! | [`session_totals`] | The runtime's own total holds more than the known requests. |
//! | [`inherited_totals`] | A fork's total goes on from its parent's. |
//! | [`unnamed_sub_agents`] | A session ran a sub-agent, and neither names the other. |
//! | [`cost_shares`] | The runtime records one cost for many requests. |
//! | [`warm_up_agents`] | A total covers sub-agents that name another session. |
//! | [`harness_copies`] | A harness states again what the agent's own logs have. |
//! | [`gap_closing`] | Another capture has what a gap was waiting for. |
//! | [`loss_size`] | A gap stays open, and the report says how much it is likely to hide. |

mod context;
mod cost_shares;
mod counter_epochs;
mod derive;
mod doubtful_requests;
mod draft;
mod echoes;
mod entry;
mod exec_turns;
mod filter;
mod final_counts;
mod fork_copies;
mod gap_closing;
mod harness_copies;
mod inherited_totals;
mod listing;
mod loss_size;
mod message_turns;
#[cfg(feature = "report")]
mod restate;
mod session_totals;
mod stated_turns;
mod telemetry_losses;
mod thread_gaps;
mod unnamed_sub_agents;
mod usage_by_model;
mod warm_up_agents;

pub(super) use self::context::Context;
pub(super) use self::derive::derive;
pub(crate) use self::entry::Evidence;
pub use self::entry::{Entry, EntryKind, Observation};
pub use self::filter::Filter;
#[cfg(feature = "report")]
pub(crate) use self::filter::LeftOut;
#[cfg(feature = "follow")]
pub(super) use self::fork_copies::possible_copies;
pub(crate) use self::listing::Listing;
