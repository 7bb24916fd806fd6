//! Turns the options of a call, which are one JSON object, into a request.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use serde::Deserialize;
use serde_json::{Map, Value};

use super::Error;
use crate::report::{self, Sort};
use crate::request::{
    CacheChoice, HistorySpec, InputSpec, LiveOptions, QuerySpec, ReadingSpec, Request, RequestSpec,
};
use crate::{Basis, Binding, Format, OnReset};

/// The flags of `truetally sum` and `truetally follow`, under their names in camel case.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct JsonOptions {
    local: bool,
    history: bool,
    no_history: bool,
    after: Vec<PathBuf>,

    format: Option<Format>,
    pointer: Option<String>,
    max_event_bytes: Option<u32>,
    basis: Option<Basis>,
    on_reset: OnReset,
    strict: bool,
    keep_going: bool,
    skim: bool,
    resource_labels: Vec<String>,
    jobs: Option<NonZeroUsize>,
    cache: Option<PathBuf>,
    no_cache: bool,

    task: Option<String>,
    attempt: Option<String>,
    revision: Option<String>,
    runtime_version: Option<String>,
    labels: BTreeMap<String, String>,

    by: Vec<String>,
    sort: Option<String>,
    top: Option<NonZeroUsize>,
    cost: bool,
    since: Option<String>,
    until: Option<String>,
    only: Vec<String>,
    /// `except` is a keyword in Python.
    #[serde(alias = "exclude")]
    except: Vec<String>,
    timezone: Option<String>,
    prices: Option<PathBuf>,
    model: Option<String>,
    aliases: Vec<String>,

    poll: bool,
    idle_exit: Option<f64>,
}

/// The request for `paths` with the options in `json`, where `null` stands for the default. The
/// options named in `refused` would have no effect on this call, and so are errors.
pub fn parse(paths: Vec<PathBuf>, json: &str, refused: &[&str]) -> Result<Request, Error> {
    let mut given: Map<String, Value> = serde_json::from_str(json).map_err(invalid("options"))?;
    given.retain(|_, value| !value.is_null());
    if let Some(name) = refused.iter().find(|name| given.contains_key(**name)) {
        return Err(Error::invalid_option(name, "it does not apply to this call"));
    }
    let options: JsonOptions = serde_path_to_error::deserialize(Value::Object(given))
        .map_err(|error| Error::invalid_option(error.path(), error.inner()))?;
    Ok(options.into_spec(paths)?.check()?.for_report())
}

impl JsonOptions {
    fn into_spec(self, paths: Vec<PathBuf>) -> Result<RequestSpec, Error> {
        let timezone = self.timezone.as_deref().map(report::parse_zone).transpose();
        let idle_exit = self.idle_exit.map(Duration::try_from_secs_f64).transpose();
        Ok(RequestSpec {
            inputs: InputSpec {
                paths,
                files_from: None,
                local: self.local,
                after: self.after,
                history: HistorySpec::new(self.history, self.no_history),
            },
            reading: ReadingSpec {
                format: self.format,
                pointer: self.pointer,
                max_event_bytes: self.max_event_bytes,
                basis: self.basis,
                on_reset: self.on_reset,
                strict: self.strict,
                keep_going: self.keep_going,
                skim: self.skim,
                resource_labels: self.resource_labels,
                jobs: self.jobs,
                cache: CacheChoice::new(self.cache, self.no_cache),
            },
            binding: Binding {
                task_id: self.task,
                attempt_id: self.attempt,
                revision: self.revision,
                runtime_version: self.runtime_version,
                labels: self.labels,
            },
            query: QuerySpec {
                by: parse_each("by", &self.by)?,
                sort: self.sort.as_deref().map(parse_sort).transpose()?,
                top: self.top,
                cost: self.cost,
                since: parse_each("since", self.since.as_slice())?.pop(),
                until: parse_each("until", self.until.as_slice())?.pop(),
                only: parse_each("only", &self.only)?,
                except: parse_each("except", &self.except)?,
                timezone: timezone.map_err(invalid("timezone"))?,
                prices: self.prices,
                model: self.model,
                aliases: parse_each("aliases", &self.aliases)?,
                ..QuerySpec::default()
            },
            live: LiveOptions {
                poll: self.poll,
                idle_exit: idle_exit.map_err(invalid("idleExit"))?,
                ..LiveOptions::default()
            },
        })
    }
}

/// A function that blames an error on the option `name`.
fn invalid<E: Display>(name: &str) -> impl Fn(E) -> Error {
    move |reason| Error::invalid_option(name, reason)
}

fn parse_each<T: FromStr<Err: Display>>(name: &str, texts: &[String]) -> Result<Vec<T>, Error> {
    texts.iter().map(|text| text.parse().map_err(invalid(name))).collect()
}

fn parse_sort(name: &str) -> Result<Sort, Error> {
    Sort::ALL.iter().copied().find(|sort| sort.name() == name).ok_or_else(|| {
        let names: Vec<_> = Sort::ALL.iter().map(|sort| sort.name()).collect();
        Error::invalid_option("sort", format_args!("the orders are {}", names.join(", ")))
    })
}
