//! The summary for people.

pub use truetally::report::{headline, write_summary as summary};
