//! What a state adds up to, as data and as text.

#[cfg(feature = "report")]
pub mod text;
