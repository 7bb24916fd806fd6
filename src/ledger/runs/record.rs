//! One row of the `run` table.

use std::collections::BTreeSet;

use jiff::Timestamp;
use rusqlite::{Connection, Params};
use serde::{Deserialize, Serialize};

use crate::ledger::error::{Result, damaged, unknown_content};
use crate::ledger::file;
use crate::ledger::records::checksum;
use crate::{Binding, Tokens};

/// One run of an agent. Its serialized form is part of the ledger's format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct RunRecord {
    /// The run's id, which is unique across ledgers.
    pub id: String,
    /// Whether the run is running, or how it ended.
    pub status: RunStatus,
    /// The task, attempt and labels that the run was for.
    pub binding: Binding,
    /// The name of the budget that the run shares.
    pub budget: Option<String>,
    /// When the run began.
    pub started_at: Timestamp,
    /// When the run ended. A running or dead run has no end.
    pub ended_at: Option<Timestamp>,
    /// The agent's exit status, if it had one.
    pub exit_code: Option<i32>,
    /// The signal that ended the agent, such as `SIGINT`.
    pub signal: Option<String>,
    /// Why the agent was told to end.
    pub stopped_by: Option<StopReason>,
    /// What the run spent, if anything was measured.
    pub spent: Option<Spent>,
    /// The threads that the run worked in.
    pub threads: BTreeSet<String>,
}

/// Whether a run is running, or how it ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum RunStatus {
    /// The run's supervisor is alive.
    Running,
    /// The run's supervisor is gone, and recorded no end.
    Dead,
    /// A budget or a signal ended the run.
    Stopped,
    /// The agent could not be started, or ended by itself with a status other than 0.
    Failed,
    /// The agent ended by itself with status 0, which says nothing about its work.
    Done,
}

/// Why an agent was told to end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum StopReason {
    /// The run passed its own budget.
    MaxTokens,
    /// The run passed its own budget in dollars.
    MaxCost,
    /// The run had a budget in dollars, and used a model that has no price.
    Unpriced,
    /// The runs of a shared budget passed it together.
    Budget,
    /// The run's supervisor was sent a signal.
    Signal,
}

/// The figures that a budget can count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Spent {
    /// Input plus output.
    pub total_tokens: u64,
    /// The total without cached input. If the cached part is unknown, this equals the total.
    pub uncached_tokens: u64,
    /// The estimated cost in billionths of a dollar. Only a run with a shared budget or a budget in
    /// dollars is priced.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub nanodollars: u64,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

impl Spent {
    /// The figures of `tokens`, if they have a total.
    pub fn of(tokens: &Tokens) -> Option<Self> {
        let total_tokens = tokens.total_tokens?;
        let uncached_tokens = tokens.uncached_tokens().unwrap_or(total_tokens);
        Some(Self { total_tokens, uncached_tokens, nanodollars: 0 })
    }
}

impl std::iter::Sum for Spent {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |sum, part| Self {
            total_tokens: sum.total_tokens.saturating_add(part.total_tokens),
            uncached_tokens: sum.uncached_tokens.saturating_add(part.uncached_tokens),
            nanodollars: sum.nanodollars.saturating_add(part.nanodollars),
        })
    }
}

impl RunRecord {
    pub(in crate::ledger) fn all(database: &Connection) -> Result<Vec<Self>> {
        Self::select(database, "", [])
    }

    pub(super) fn select(
        database: &Connection,
        only: &str,
        params: impl Params,
    ) -> Result<Vec<Self>> {
        if file::format(database)? < Some(2) {
            return Ok(Vec::new());
        }
        let query = format!("SELECT id, checksum, about FROM run {only}");
        let mut query = database.prepare_cached(&query)?;
        let rows = query.query_map(params, |row| row.try_into())?;
        let decode = |row: rusqlite::Result<(String, Vec<u8>, String)>| {
            let (id, sum, about) = row?;
            if sum != checksum(about.as_bytes()) {
                return Err(damaged(format!("run {id} fails its checksum")));
            }
            serde_json::from_str::<Self>(&about).map_err(|_| unknown_content())
        };
        let mut runs = rows.map(decode).collect::<Result<Vec<_>>>()?;
        runs.sort_by_key(|run| run.started_at);
        Ok(runs)
    }

    pub(in crate::ledger) fn save(&self, database: &Connection) -> Result<()> {
        let about = serde_json::to_string(self).map_err(std::io::Error::from)?;
        let row = (&self.id, &self.budget, checksum(about.as_bytes()), &about);
        database.prepare_cached("INSERT OR REPLACE INTO run VALUES (?, ?, ?, ?)")?.execute(row)?;
        Ok(())
    }

    pub(in crate::ledger) fn delete(&self, database: &Connection) -> Result<()> {
        database.prepare_cached("DELETE FROM run WHERE id = ?")?.execute([&self.id])?;
        Ok(())
    }

    /// The task and attempt to which the run's usage is added. Returns `None` if the run names no
    /// attempt, or if its agent never started.
    pub(super) fn attempt(&self) -> Option<(Option<&str>, &str)> {
        let never_began = self.status == RunStatus::Failed
            && (self.exit_code, &self.signal, self.spent) == (None, &None, None);
        let attempt = self.binding.attempt_id.as_deref().filter(|_| !never_began)?;
        Some((self.binding.task_id.as_deref(), attempt))
    }
}
