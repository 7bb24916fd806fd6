//! The options that say whether the history is kept and counted.

use std::env;

use super::config::Config;
use super::error::RequestError;
use crate::ledger::{History, Notice};

const HISTORY_VARIABLE: &str = "TRUETALLY_HISTORY";

/// What `--history` and `--no-history` ask for.
#[derive(Clone, Copy, Debug, Default)]
pub struct HistorySpec {
    /// With neither flag, `TRUETALLY_HISTORY` decides, then `config.toml`, and then whether `CI` is set.
    pub is_wanted: Option<bool>,
    /// The caller is a status line, which must not wait.
    pub is_hurried: bool,
    pub listener: Option<fn(&Notice)>,
}

impl HistorySpec {
    /// The choice that the two options make. `no_history` wins if both are given.
    pub fn new(history: bool, no_history: bool) -> Self {
        Self { is_wanted: (history || no_history).then_some(!no_history), ..Self::default() }
    }

    pub(crate) fn check(self) -> Result<Option<History>, RequestError> {
        let variable = |name| env::var_os(name).filter(|value| !value.is_empty());
        let is_wanted = match (self.is_wanted, variable(HISTORY_VARIABLE)) {
            (Some(is_wanted), _) => is_wanted,
            (None, Some(value)) if value == "on" || value == "off" => value == "on",
            (None, Some(_)) => {
                return Err(RequestError::variable(HISTORY_VARIABLE, "it is on or off"));
            }
            (None, None) => Config::of_user()?.history.unwrap_or(variable("CI").is_none()),
        };
        let history = History::of_user().filter(|_| is_wanted);
        let history = history.map(|it| it.with_listener(self.listener.unwrap_or(|_| {})));
        Ok(if self.is_hurried { history.map(History::hurried) } else { history })
    }
}
