//! The vocabulary that every other layer shares: counts, ids, times, codes and facts.

mod blind_spot;
mod code;
mod cost;
mod fact;
pub(crate) mod id;
mod item;
pub(crate) mod label;
pub(crate) mod model_name;
mod origin;
mod project;
mod purpose;
mod remark;
mod time;
mod total;
mod usage;

pub use self::blind_spot::BlindSpot;
pub use self::code::{Code, Error};
pub(crate) use self::cost::Cost;
pub(crate) use self::fact::{
    About, Doubt, Fact, Gap, LinesRead, MAX_START_OUTPUT, Message, MessageOutcome, Note, Reading,
    Request, Role, StandIn, Turn, TurnReport, Unrecorded, Until,
};
pub use self::fact::{TurnState, Verdict};
pub(crate) use self::id::{Fingerprint, Id, LOCAL};
pub use self::item::Item;
pub use self::label::{Label, LabelError};
pub use self::origin::{Basis, Binding, OnReset, Origin, Version};
pub(crate) use self::project::{hashed_folder, without_credentials};
pub use self::purpose::Purpose;
pub use self::remark::Remarks;
pub(crate) use self::remark::{RateLimit, Remark};
pub use self::time::Time;
pub(crate) use self::total::{ByModel, Covers, MainLoop, Total, tokens_of};
pub use self::usage::{MAX_TOKENS, Tokens, Usage};
