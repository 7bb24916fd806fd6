//! The options that say how to read captures.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;

use super::error::RequestError;
use crate::{Basis, Binding, Format, Label, MAX_EVENT_BYTES, OnReset, Options, Origin};

/// The least bound on an event. With less, the head of a long line could not show its kind.
pub const MIN_EVENT_BYTES: u32 = 256;

/// How to read captures. [`Options`] and [`Origin`] describe the fields that they share with it.
#[derive(Debug, Default)]
pub struct ReadingSpec {
    pub format: Option<Format>,
    pub pointer: Option<String>,
    pub max_event_bytes: Option<u32>,
    pub basis: Option<Basis>,
    pub on_reset: OnReset,
    pub strict: bool,
    pub keep_going: bool,
    pub skim: bool,
    pub resource_labels: Vec<String>,
    /// How many threads read. The default is one for each core.
    pub jobs: Option<NonZeroUsize>,
    pub cache: CacheChoice,
}

/// What `--cache` and `--no-cache` ask for.
#[derive(Clone, Debug, Default)]
pub enum CacheChoice {
    /// Neither was given, so the command and its inputs decide.
    #[default]
    Default,
    Off,
    Folder(PathBuf),
}

impl CacheChoice {
    /// The choice that the two options make. `no_cache` wins if both are given.
    pub fn new(folder: Option<PathBuf>, no_cache: bool) -> Self {
        if no_cache { Self::Off } else { folder.map_or(Self::Default, Self::Folder) }
    }
}

/// Whether `text` is a JSON Pointer, such as `/msg`. The empty pointer is the whole line.
pub fn is_json_pointer(text: &str) -> bool {
    text.is_empty() || text.starts_with('/')
}

impl ReadingSpec {
    pub(super) fn check(&self) -> Result<Options, RequestError> {
        if !self.pointer.as_deref().is_none_or(is_json_pointer) {
            return Err(RequestError::invalid("pointer", "it starts with a slash"));
        }
        if self.max_event_bytes.is_some_and(|bytes| bytes < MIN_EVENT_BYTES) {
            let reason = format!("the least is {MIN_EVENT_BYTES}");
            return Err(RequestError::invalid("maxEventBytes", reason));
        }
        if self.strict && (self.keep_going || self.skim) {
            return Err(RequestError::invalid("strict", "it rules out keepGoing and skim"));
        }
        if let Some(error) =
            self.resource_labels.iter().find_map(|key| Label::new(key, "any").err())
        {
            return Err(RequestError::invalid("resourceLabels", error.to_string()));
        }
        Ok(Options {
            format: self.format,
            pointer: self.pointer.clone(),
            max_event_bytes: self.max_event_bytes.map_or(MAX_EVENT_BYTES, |bytes| bytes as usize),
            strict: self.strict,
            skim: self.skim,
            resource_labels: self.resource_labels.clone(),
            ..Options::default()
        })
    }

    /// What is declared about every capture. Each capture later gets a copy with its own path.
    pub(super) fn origin(&self, binding: Binding) -> Origin {
        let Self { basis, on_reset, keep_going, .. } = *self;
        Origin { binding: Arc::new(binding), basis, on_reset, keep_going, ..Origin::default() }
    }
}
