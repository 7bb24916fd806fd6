//! A ledger's runs as a table, as JSON and as CSV.

use std::collections::BTreeMap;
use std::fmt;
use std::io::{self, Write};

use serde::Serialize;

use super::record::{RunRecord, Spent};
use crate::report::inert;
use crate::report::text::{count, name, number};

/// The runs of a ledger, oldest first.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Runs {
    schema_version: u32,
    /// The runs. Remove some to report on the rest.
    pub runs: Vec<RunRecord>,
}

/// The name that JSON gives to a variant.
fn word(variant: impl Serialize) -> String {
    let value = serde_json::to_value(variant).unwrap_or_default();
    value.as_str().unwrap_or_default().to_owned()
}

fn cell(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

impl Runs {
    pub(super) fn new(runs: Vec<RunRecord>) -> Self {
        Self { schema_version: 1, runs }
    }

    /// A sentence for each attempt that several runs share, since its total is their sum.
    pub fn reused_attempts(&self) -> Vec<String> {
        let mut uses = BTreeMap::<_, u64>::new();
        for attempt in self.runs.iter().filter_map(RunRecord::attempt) {
            *uses.entry(attempt).or_default() += 1;
        }
        let sentence = |((task, attempt), runs): ((Option<&str>, &str), u64)| {
            let task = cell(task.map(|task| format!(" of task {}", name(task))));
            format!("attempt {}{task} adds up {runs} runs.", name(attempt))
        };
        uses.into_iter().filter(|(_, runs)| *runs > 1).map(sentence).collect()
    }

    /// Writes a row per run.
    ///
    /// # Errors
    ///
    /// If `out` does.
    pub fn write_csv(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut csv = csv::Writer::from_writer(Vec::new());
        let headings = "id,status,task,attempt,budget,startedAt,endedAt,exitCode,signal,stoppedBy,\
                        totalTokens,uncachedTokens";
        csv.write_record(headings.split(','))?;
        for run in &self.runs {
            let cells = [
                run.id.clone(),
                word(run.status),
                cell(run.binding.task_id.as_ref()),
                cell(run.binding.attempt_id.as_ref()),
                cell(run.budget.as_ref()),
                run.started_at.to_string(),
                cell(run.ended_at),
                cell(run.exit_code),
                cell(run.signal.as_ref()),
                word(run.stopped_by),
                cell(run.spent.map(|spent| spent.total_tokens)),
                cell(run.spent.map(|spent| spent.uncached_tokens)),
            ];
            csv.write_record(cells.iter().map(|cell| inert(cell)))?;
        }
        out.write_all(&csv.into_inner().map_err(|error| error.into_error())?)
    }
}

fn row(run: &RunRecord) -> [String; 7] {
    let or_dash = |text: Option<String>| text.map_or("-".into(), |text| name(&text));
    let exit = run.exit_code.map(|code| format!("exit {code}")).or(run.signal.clone());
    let seconds = run.ended_at.map(|end| end.duration_since(run.started_at).as_secs());
    [
        run.started_at
            .to_zoned_datetime(jiff::tz::TimeZone::system())
            .strftime("%F %R")
            .to_string(),
        or_dash(seconds.map(|seconds| format!("{}:{:02}", seconds / 60, seconds % 60))),
        or_dash(run.binding.task_id.clone()),
        or_dash(run.binding.attempt_id.clone()),
        word(run.status),
        or_dash(run.stopped_by.map(word).or(exit)),
        run.spent.map_or("unknown".into(), |spent| number(spent.total_tokens)),
    ]
}

impl fmt::Display for Runs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.runs.is_empty() {
            return write!(f, "No runs. `truetally run --ledger` records them.");
        }
        let headings = ["started", "took", "task", "attempt", "status", "end", "tokens"];
        let rows = std::iter::once(headings.map(String::from)).chain(self.runs.iter().map(row));
        let rows: Vec<_> = rows.collect();
        let width = |column: usize| {
            rows.iter().map(|row| console::measure_text_width(&row[column])).max().unwrap_or(0)
        };
        let widths: [usize; 7] = std::array::from_fn(width);
        for [words @ .., tokens] in &rows {
            for (text, width) in words.iter().zip(widths) {
                write!(f, "{}  ", console::pad_str(text, width, console::Alignment::Left, None))?;
            }
            writeln!(f, "{tokens:>0$}", widths[6])?;
        }
        write!(f, "\n{}.", count(self.runs.len() as u64, "run"))?;
        let mut budgets = BTreeMap::<_, Vec<_>>::new();
        for (budget, run) in self.runs.iter().filter_map(|run| Some((run.budget.as_ref()?, run))) {
            budgets.entry(budget).or_default().extend(run.spent);
        }
        budgets.into_iter().try_for_each(|(budget, spent)| {
            let total = spent.into_iter().sum::<Spent>().total_tokens;
            write!(f, "\nThose under the budget {} spent {}.", name(budget), count(total, "token"))
        })
    }
}
