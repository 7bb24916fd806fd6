//! A report as text for people.

use std::io::{self, Write};

use super::table::Terminal;
use super::text::{count, dollars, name, percent};
use super::{RecordedCost, Report, rows, summary_text};

impl Report {
    /// Writes the report for people.
    pub fn write_text(&self, out: &mut dyn Write, terminal: Terminal) -> io::Result<()> {
        let Report { summary, window, groups, total, .. } = self;
        writeln!(out, "{}", summary_text::headline(summary))?;
        if let Some(window) = window.describe() {
            writeln!(out, "{window}")?;
        }
        writeln!(out)?;
        if groups.is_empty() {
            summary_text::breakdown(out, summary, total.tally.tokens_at_least())?;
        } else {
            let (table, has_mark) = rows::table(self, terminal);
            table.write(out, terminal)?;
            if has_mark {
                writeln!(out, "* partial: some usage is missing")?;
            }
            writeln!(out)?;
        }
        if total.estimate.is_some() {
            price_note(out, self)?;
            writeln!(out)?;
        }
        summary_text::details(out, summary, &total.losses, !groups.is_empty())?;
        // The first lines name the blind spots. Below a table, they are not explained again.
        let explained = if groups.is_empty() { 0 } else { summary.blind_spots.len() };
        summary_text::limits(out, &summary.limits[explained..])
    }
}

pub(super) fn price_note(out: &mut dyn Write, report: &Report) -> io::Result<()> {
    let Some(estimate) = &report.estimate else { return Ok(()) };
    writeln!(out, "List-price estimate, not a bill: {}", estimate.cell())?;
    if let Some(source) = report.price_source {
        writeln!(out, "  At API prices ({source}), not a subscription's charge.")?;
    }
    if report.overrides_prices {
        writeln!(out, "  Where your file of prices lists a model, its price was used.")?;
    }
    if estimate.unpriced_tokens > 0 {
        let models: Vec<_> = estimate.unpriced_models.iter().map(|model| name(model)).collect();
        let why = if models.is_empty() {
            "of no known model; declare it with --model".into()
        } else {
            format!("including those of {}", models.join(", "))
        };
        writeln!(out, "  Unpriced: {}, {why}.", count(estimate.unpriced_tokens, "token"))?;
    }
    if let Some(RecordedCost { usd, tokens }) = report.recorded_cost {
        let share = percent(tokens, report.summary.usage.tokens.total_tokens.unwrap_or(0));
        writeln!(out, "  The runtimes' own figure: {}, for {share} of the tokens.", dollars(usd))?;
    }
    Ok(())
}
