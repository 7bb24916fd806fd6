//! Bytes to JSON values: the line splitter with its bound, and a parser that borrows from the line.
//! Nothing here knows a runtime.

pub(crate) mod condense;
pub(crate) mod head;
mod parser;
mod shorten;
mod splitter;

pub(crate) use self::parser::is_blank;
pub use self::parser::{Parser, Value};
pub use self::shorten::Shortener;
pub use self::splitter::{Frame, MAX_EVENT_BYTES, Splitter};
pub(crate) use self::splitter::{OVERLAP, PADDING};
