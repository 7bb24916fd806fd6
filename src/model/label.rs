//! Names that users give to usage, such as `person=ann`.

use std::str::FromStr;

/// The most bytes in a label's key.
pub(crate) const MAX_KEY_BYTES: usize = 40;

/// A key and its value. It parses from `KEY=VALUE`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Label {
    key: String,
    value: String,
}

/// The text is no [`Label`], or no key of one.
#[derive(Debug, thiserror::Error)]
#[error(
    "a label is KEY=VALUE, with a KEY of 1 to {MAX_KEY_BYTES} ASCII letters, digits, '.', '_' or '-', \
     and a VALUE of 1 to 256 bytes"
)]
#[non_exhaustive]
pub struct LabelError;

impl Label {
    /// The label with these parts.
    ///
    /// # Errors
    ///
    /// If either is empty or too long, or the key has a character that `--by` could not take.
    pub fn new(key: &str, value: &str) -> Result<Self, LabelError> {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
        let fits = (1..=MAX_KEY_BYTES).contains(&key.len()) && (1..=256).contains(&value.len());
        let is_valid = fits && key.bytes().all(is_plain);
        is_valid.then(|| Self { key: key.into(), value: value.into() }).ok_or(LabelError)
    }

    /// Such as `person`.
    pub fn key(&self) -> &str {
        &self.key
    }

    /// Such as `ann`.
    pub fn value(&self) -> &str {
        &self.value
    }
}

impl FromStr for Label {
    type Err = LabelError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.split_once('=').ok_or(LabelError).and_then(|(key, value)| Self::new(key, value))
    }
}
