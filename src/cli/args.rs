//! The flags that all the commands which read captures share.

use std::collections::BTreeMap;
use std::io::{self, IsTerminal};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use serde::Deserialize;

use super::progress::Spinner;
use crate::ledger::Notice;
use crate::read::{self, Cache, Reader};
use crate::request::{
    CacheChoice, HistorySpec, InputSpec, MIN_EVENT_BYTES, QuerySpec, ReadingSpec, Request,
    RequestSpec, is_json_pointer,
};
use crate::{Basis, Binding, Format, Label, MAX_EVENT_BYTES, OnReset};

/// Which captures to read.
#[derive(Debug, Default, clap::Args)]
pub struct Inputs {
    /// Files or folders of captures, states, exports or ledgers, or - for stdin
    #[arg(value_name = "PATH")]
    pub paths: Vec<PathBuf>,
    /// Read more paths from FILE, one per line or separated by NUL; - is stdin
    #[arg(long, value_name = "FILE")]
    pub files_from: Option<PathBuf>,
    /// Read the logs of this user's agents (the default when stdin is a terminal)
    #[arg(long)]
    pub local: bool,
    /// Leave out what these earlier captures already spent; may be repeated
    #[arg(long, value_name = "PATH")]
    pub after: Vec<PathBuf>,
    #[command(flatten)]
    pub remembering: Remembering,
}

#[derive(Debug, Default, clap::Args)]
pub struct Remembering {
    /// Read only the logs, and keep no history of them [default where CI is set]
    #[arg(long, overrides_with = "history")]
    no_history: bool,
    /// Keep this user's usage in the history, and count logs that are gone [default]
    #[arg(long)]
    history: bool,
}

impl Remembering {
    pub fn spec(&self) -> HistorySpec {
        let listener = |notice: &Notice| super::output::tell(notice);
        HistorySpec { listener: Some(listener), ..HistorySpec::new(self.history, self.no_history) }
    }
}

impl Inputs {
    /// If no input is named, the captures are on stdin, or in the user's own folders if stdin is
    /// a terminal.
    pub fn spec(&self) -> InputSpec {
        let mut spec = InputSpec {
            paths: self.paths.clone(),
            files_from: self.files_from.clone(),
            local: self.local,
            after: self.after.clone(),
            history: self.remembering.spec(),
        };
        if self.paths.is_empty() && self.files_from.is_none() && !self.local {
            if io::stdin().is_terminal() {
                spec.local = true;
            } else {
                spec.paths.push("-".into());
            }
        }
        spec
    }
}

/// How to read the captures.
#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Reading")]
pub struct Reading {
    /// The format of the captures [default: that of each one's first recognised event]
    #[arg(long, value_parser = format_parser())]
    pub format: Option<Format>,
    /// A JSON Pointer to the event within each line, such as /msg
    #[arg(long, value_parser = pointer)]
    pub pointer: Option<String>,
    #[command(flatten)]
    pub event_size: EventSize,
    /// Whether exec readings are per turn or running totals [default: by the version]
    #[arg(long)]
    pub basis: Option<Basis>,
    /// What to make of a cumulative counter that falls
    #[arg(long, default_value = "gap")]
    pub on_reset: OnReset,
    /// Stop at any malformed, oversized or invalid line, and at any bad file in a folder
    #[arg(long, conflicts_with_all = ["keep_going", "skim"])]
    pub strict: bool,
    /// Set a bad named file aside as a gap, as is done for files found in a folder
    #[arg(long)]
    pub keep_going: bool,
    /// Decode only the lines that can matter; the rest are not validated
    #[arg(long)]
    pub skim: bool,
    /// Make a label of this attribute of telemetry's resources; may be repeated
    #[arg(long = "resource-label", value_name = "KEY")]
    pub resource_labels: Vec<String>,
    /// How many threads to use [default: one per core]
    #[arg(long, short, value_name = "N")]
    pub jobs: Option<NonZeroUsize>,
    #[command(flatten)]
    pub caching: Caching,
}

#[derive(Debug, clap::Args)]
pub struct Caching {
    /// Keep checkpoints in DIR and read only what is new [default: on for this user's own logs]
    #[arg(long, value_name = "DIR", overrides_with = "no_cache")]
    cache: Option<PathBuf>,
    /// Read every file whole, and keep no checkpoints
    #[arg(long)]
    no_cache: bool,
}

impl Caching {
    pub fn choice(&self) -> CacheChoice {
        CacheChoice::new(self.cache.clone(), self.no_cache)
    }
}

#[derive(Debug, clap::Args)]
pub struct EventSize {
    /// The most bytes of one event to hold; of a longer one only the head is read
    #[arg(long, value_name = "N", default_value_t = MAX_EVENT_BYTES as u32)]
    #[arg(value_parser = clap::value_parser!(u32).range(i64::from(MIN_EVENT_BYTES)..))]
    pub max_event_bytes: u32,
}

impl Reading {
    pub fn spec(&self) -> ReadingSpec {
        ReadingSpec {
            format: self.format,
            pointer: self.pointer.clone(),
            max_event_bytes: Some(self.event_size.max_event_bytes),
            basis: self.basis,
            on_reset: self.on_reset,
            strict: self.strict,
            keep_going: self.keep_going,
            skim: self.skim,
            resource_labels: self.resource_labels.clone(),
            jobs: self.jobs,
            cache: self.caching.choice(),
        }
    }
}

/// The reader of a command, which shows its progress if stderr is a terminal.
pub fn reader(request: &Request, cache: Option<Cache>) -> Result<Reader> {
    let reader = quiet_reader(request, cache)?;
    Ok(if io::stderr().is_terminal() { reader.with_progress(Spinner::default()) } else { reader })
}

/// The reader of a command that never shows its progress.
pub fn quiet_reader(request: &Request, cache: Option<Cache>) -> Result<Reader> {
    let reader = request.reader(cache)?;
    // A leaked clone keeps the threads alive. Under Wine, a process may be killed if its threads
    // end at the moment when it does.
    std::mem::forget(reader.clone());
    Ok(reader)
}

fn format_parser() -> impl TypedValueParser<Value = Format> {
    PossibleValuesParser::new(Format::ALL.iter().map(|format| format.name()))
        .try_map(Format::try_from)
}

fn pointer(text: &str) -> Result<String> {
    ensure!(is_json_pointer(text), "a JSON Pointer starts with a slash, as in /msg");
    Ok(text.to_owned())
}

/// What the captures are evidence for.
#[derive(Debug, Default, clap::Args)]
#[command(next_help_heading = "Binding")]
pub struct Bindings {
    /// The task that the agent was given
    #[arg(long)]
    pub task: Option<String>,
    /// Which try at the task this was
    #[arg(long)]
    pub attempt: Option<String>,
    /// The revision under test
    #[arg(long)]
    pub revision: Option<String>,
    /// A name of your own for the usage, such as person=ann; may be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    pub label: Vec<Label>,
    /// The runtime's release: V or RUNTIME=V, as in codex=0.177.3; may be repeated
    #[arg(long, value_name = "V")]
    pub runtime_version: Vec<String>,
    /// Take taskId, attemptId, revision and runtimeVersion from a JSON file; flags win
    #[arg(long, value_name = "FILE")]
    pub binding: Option<PathBuf>,
}

impl Bindings {
    /// The binding of the `--binding` file, with each flag taking the place of its field.
    pub fn resolve(&self) -> Result<Binding> {
        let mut binding = match &self.binding {
            Some(path) => {
                read_binding(path).with_context(|| format!("binding {}", path.display()))?
            }
            None => Binding::default(),
        };
        let versions = Some(self.runtime_version.join(",")).filter(|labels| !labels.is_empty());
        binding.task_id = self.task.clone().or(binding.task_id);
        binding.attempt_id = self.attempt.clone().or(binding.attempt_id);
        binding.revision = self.revision.clone().or(binding.revision);
        binding.runtime_version = versions.or(binding.runtime_version);
        binding.labels.extend(labels(&self.label));
        Ok(binding)
    }
}

pub fn labels(labels: &[Label]) -> BTreeMap<String, String> {
    labels.iter().map(|label| (label.key().into(), label.value().into())).collect()
}

fn read_binding(path: &Path) -> Result<Binding> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct File {
        schema_version: u32,
        #[serde(flatten)]
        binding: Binding,
    }
    let text = std::io::BufReader::new(read::settings(std::fs::File::open(path)?, 1 << 20));
    let file: File = serde_json::from_reader(text)?;
    ensure!(file.schema_version == 1, "only schemaVersion 1 is known");
    file.binding.labels.iter().try_for_each(|(key, value)| Label::new(key, value).map(drop))?;
    Ok(file.binding)
}

/// Everything that a command needs to read captures.
#[derive(Debug, clap::Args)]
pub struct Captures {
    #[command(flatten)]
    pub inputs: Inputs,
    #[command(flatten)]
    pub reading: Reading,
    #[command(flatten)]
    pub bindings: Bindings,
}

impl Captures {
    /// The request that asks `query` of these captures.
    pub fn request(&self, query: QuerySpec) -> Result<Request> {
        let spec = RequestSpec {
            inputs: self.inputs.spec(),
            reading: self.reading.spec(),
            binding: self.bindings.resolve()?,
            query,
            ..RequestSpec::default()
        };
        Ok(spec.check()?)
    }
}
