//! What a state adds up to, as data and as text.

pub(crate) mod export;
pub(crate) mod summary;
#[cfg(feature = "report")]
pub mod text;
