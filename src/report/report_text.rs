//! A report as text for people.

use std::collections::BTreeSet;
use std::io::{self, Write};

use super::prices::{Prices, RECORDED_MARK};
use super::screen::{Need, Screen, captured};
use super::table::Terminal;
use super::text::{count, dollars, name, percent};
use super::{RecordedCost, Report, rows, summary_text};

impl Report {
    /// Writes the report for people. Without a table, it is shortened to the terminal's height.
    pub fn write_text(&self, out: &mut dyn Write, terminal: Terminal) -> io::Result<()> {
        let Report { summary, window, groups, total, .. } = self;
        let height = terminal.height.filter(|_| groups.is_empty());
        let mut screen = Screen::new(Terminal { height, ..terminal });
        screen.prose(Need::Always, &summary_text::headline(summary));
        for line in window.describe().iter().chain(&self.conditions) {
            screen.prose(Need::Always, line);
        }
        screen.blank(Need::Always);
        if groups.is_empty() {
            let least = total.tally.tokens_at_least();
            screen
                .fixed(Need::High, &captured(|out| summary_text::breakdown(out, summary, least))?);
        } else {
            let (table, has_mark) = rows::table(self, terminal);
            screen.fixed(Need::Always, &captured(|out| table.write(out, terminal))?);
            if has_mark {
                screen.prose(Need::Always, "* partial: some usage is missing");
            }
            screen.blank(Need::Always);
        }
        if !self.active_days.is_empty() {
            let lines = self.active_days.join("\n  ");
            screen.prose(Need::Always, &format!("Days with usage\n  {lines}\n\n"));
        }
        if total.estimate.is_some() {
            let note = captured(|out| price_note(out, self))?;
            let (price, remarks) = note.split_once('\n').unwrap_or_default();
            screen.prose(Need::Always, price);
            screen.prose(Need::Low, remarks);
            screen.blank(Need::Low);
        }
        summary_text::details(&mut screen, summary, &total.losses, !groups.is_empty());
        // The first lines name the blind spots. Below a table, they are not explained again.
        let explained = if groups.is_empty() { 0 } else { summary.blind_spots.len() };
        let need = if self.caveats().is_empty() { Need::Low } else { Need::Medium };
        screen
            .prose(need, &captured(|out| summary_text::limits(out, &summary.limits[explained..]))?);
        screen.write(out, Some("Shortened to fit. For all of it, add: | less"))
    }
}

pub(super) fn price_note(out: &mut dyn Write, report: &Report) -> io::Result<()> {
    let Some(estimate) = &report.estimate else { return Ok(()) };
    let share = |tokens| percent(tokens, report.summary.usage.tokens.total_tokens.unwrap_or(0));
    let list =
        |names: &BTreeSet<String>| names.iter().map(|one| name(one)).collect::<Vec<_>>().join(", ");
    writeln!(out, "List-price estimate, not a bill: {}", estimate.cell())?;
    let source = Prices::built_in_source();
    writeln!(out, "  At API prices ({source}), not a subscription's charge.")?;
    if report.has_price_file {
        writeln!(out, "  Where your file of prices lists a model, its price was used.")?;
    }
    if let Some(RecordedCost { usd, .. }) = estimate.from_recorded() {
        let mut models = list(&estimate.recorded_models);
        if models.is_empty() {
            models = "no known model".into();
        }
        let usd = dollars(usd);
        writeln!(out, "  {RECORDED_MARK} {usd} is the runtimes' own figure, for {models}.")?;
    }
    if !estimate.assumptions.is_empty() {
        writeln!(out, "  Assumed: {}.", list(&estimate.assumptions))?;
    }
    if estimate.unpriced_tokens > 0 {
        let tokens = estimate.unpriced_tokens;
        let amount = format!("{} ({})", count(tokens, "token"), share(tokens));
        if estimate.unpriced_models.is_empty() {
            writeln!(out, "  Unpriced: {amount}, of no known model; declare it with --model.")?;
        } else {
            let models = list(&estimate.unpriced_models);
            writeln!(out, "  Unpriced: {amount}, including those of {models}.")?;
            writeln!(out, "  To price a model, list it or its alias_of in a file for --prices.")?;
        }
    }
    let is_news = |_: &RecordedCost| report.recorded_cost != estimate.from_recorded();
    if let Some(RecordedCost { usd, tokens }) = report.recorded_cost.filter(is_news) {
        let share = share(tokens);
        writeln!(out, "  The runtimes' own figure: {}, for {share} of the tokens.", dollars(usd))?;
    }
    Ok(())
}
