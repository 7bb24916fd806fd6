//! Bytes to JSON values: the line splitter with its bound, a parser that borrows from the line, and
//! a validator for the lines of which little is read. Nothing here knows a runtime.

pub(crate) mod condense;
mod escapes;
mod grammar;
pub(crate) mod head;
mod long_text;
mod outline;
mod parser;
mod search;
mod shorten;
mod splitter;
mod validate;
mod value;

pub use self::parser::Parser;
pub(crate) use self::parser::is_blank;
pub(crate) use self::search::{Word, nearby};
pub use self::shorten::Shortener;
pub use self::splitter::{Frame, MAX_EVENT_BYTES, Splitter};
pub(crate) use self::splitter::{OVERLAP, PADDING};
pub use self::validate::Validator;
pub use self::value::Value;
