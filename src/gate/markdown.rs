//! The report for a pull request or a job summary, in GitHub's Markdown.

use std::io::{self, Write};

use super::suite::GateReport;
use super::words::FIGURES;
use crate::report::text::plain;

impl GateReport {
    /// Writes the report for a pull request or a job summary, in GitHub's Markdown.
    pub fn write_markdown(&self, out: &mut dyn Write) -> io::Result<()> {
        writeln!(out, "### {}\n", self.headline())?;
        self.findings(code).iter().try_for_each(|finding| writeln!(out, "- {finding}"))?;
        for part in self.metrics() {
            if let Some(heading) = self.heading(part) {
                writeln!(out, "\n#### {heading}")?;
            }
            writeln!(out, "\n| Task | State | {} | Reason |", FIGURES.join(" | "))?;
            writeln!(out, "|---|---|{}---|", "--:|".repeat(FIGURES.len()))?;
            for task in &part.tasks {
                let reason = task.reason.iter().map(|reason| format!("{reason}."));
                let reason: Vec<_> = reason.chain(self.notes(task, part.metric, code)).collect();
                // GitHub splits a row into cells before it reads code spans, so `|` needs an escape
                // even within one.
                let [name, reason] =
                    [code(&task.name), reason.join(" ")].map(|cell| cell.replace('|', "\\|"));
                let figures = task.figures(part.metric).join(" | ");
                writeln!(out, "| {name} | {} | {figures} | {reason} |", task.outcome)?;
            }
        }
        Ok(())
    }
}

/// `text` as a code span, the one place where GitHub makes no links, mentions or emoji of it.
fn code(text: &str) -> String {
    let text = plain(text);
    let longest = text.split(|letter| letter != '`').map(str::len).max().unwrap_or(0);
    let (fence, space) = ("`".repeat(longest + 1), if longest > 0 { " " } else { "" });
    format!("{fence}{space}{text}{space}{fence}")
}
