//! A report as CSV, in which no cell can run as a spreadsheet formula.

use std::io::{self, Write};

use super::Report;
use super::prices::Estimate;
use super::text::plain;
use crate::{Coverage, Turns, UsageSummary};

const USAGE_COLUMNS: [&str; 7] = [
    "coverage",
    "totalTokens",
    "inputTokens",
    "outputTokens",
    "cachedInputTokens",
    "cacheWriteInputTokens",
    "reasoningOutputTokens",
];
const PRICE_COLUMNS: [&str; 3] = ["listPriceEstimateUsd", "unpricedTokens", "fromRecordedUsd"];

impl Report {
    /// Writes a row for each group and none for the total, so that a column can be summed. A report
    /// with no keys has the total as its one row.
    pub fn write_csv(&self, out: &mut dyn Write) -> io::Result<()> {
        let Self { summary, keys, groups, estimate, .. } = self;
        // The CSV is built in memory, because the `csv` crate's errors would hide a closed pipe
        // from the caller.
        let mut csv = csv::Writer::from_writer(Vec::new());
        let prices = PRICE_COLUMNS.into_iter().filter(|_| estimate.is_some());
        csv.write_record(
            keys.iter()
                .map(|key| key.name())
                .chain(USAGE_COLUMNS)
                .chain(prices)
                .chain(["requests", "turns"]),
        )?;
        if keys.is_empty() {
            csv.write_record(figures(
                summary.usage,
                estimate.as_ref(),
                summary.requests,
                summary.turns,
            ))?;
        } else {
            for group in groups {
                let values =
                    group.values.iter().map(|value| inert(value.as_deref().unwrap_or("unknown")));
                csv.write_record(values.chain(figures(
                    (&group.tally).into(),
                    group.estimate.as_ref(),
                    group.tally.requests(),
                    group.tally.turns(),
                )))?;
            }
        }
        out.write_all(&csv.into_inner().map_err(|error| error.into_error())?)
    }
}

/// The cells of one row after its keys. A count that was not measured is an empty cell.
fn figures(
    UsageSummary { coverage, tokens, .. }: UsageSummary,
    estimate: Option<&Estimate>,
    requests: Option<u64>,
    turns: Turns,
) -> Vec<String> {
    let counts = [
        tokens.total_tokens,
        tokens.input_tokens,
        tokens.output_tokens,
        tokens.cached_input_tokens,
        tokens.cache_write_input_tokens,
        tokens.reasoning_output_tokens,
    ];
    let mut cells =
        vec![if coverage == Coverage::Reported { "reported" } else { "partial" }.into()];
    cells.extend(counts.map(|count| count.map(|count| count.to_string()).unwrap_or_default()));
    if let Some(estimate) = estimate {
        cells.push(estimate.usd().map(|usd| usd.to_string()).unwrap_or_default());
        cells.push(estimate.unpriced_tokens.to_string());
        cells.push(estimate.from_recorded().map_or(0.0, |recorded| recorded.usd).to_string());
    }
    cells.extend([
        requests.map(|count| count.to_string()).unwrap_or_default(),
        turns.total().to_string(),
    ]);
    cells
}

/// `text` with an apostrophe wherever a formula could start, so that `=1+1` becomes `'=1+1`. That
/// includes after a semicolon, where spreadsheets in many locales start a new cell.
pub(crate) fn inert(text: &str) -> String {
    let guard = |cell: &str| {
        let start = cell.trim_start_matches(|letter: char| letter.is_whitespace() || letter == '"');
        if start.starts_with(['=', '+', '-', '@']) { format!("'{cell}") } else { cell.to_owned() }
    };
    plain(text).split_inclusive(';').map(guard).collect()
}
