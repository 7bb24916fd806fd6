//! The report for a pull request or a job summary, in GitHub's Markdown.

use std::io::{self, Write};

use super::suite::Report;
use super::words::FIGURES;
use crate::cli::text::plain;

pub fn write(out: &mut dyn Write, report: &Report) -> io::Result<()> {
    writeln!(out, "### {}\n", report.headline())?;
    for finding in report.findings().into_iter().chain(report.skipped_note(code)) {
        writeln!(out, "- {finding}")?;
    }
    writeln!(out, "\n| Task | State | {} | Reason |", FIGURES.join(" | "))?;
    writeln!(out, "|---|---|--:|--:|--:|---|")?;
    for task in &report.tasks {
        // A table is cut into cells before code spans are read.
        let name = code(&task.name).replace('|', "\\|");
        let (figures, reason) = (task.figures().join(" | "), task.reason.as_deref().unwrap_or(""));
        writeln!(out, "| {name} | {} | {figures} | {reason} |", task.state)?;
    }
    Ok(())
}

/// `text` as a code span, the one place where GitHub makes no links, mentions or emoji of it.
fn code(text: &str) -> String {
    let text = plain(text);
    let longest = text.split(|letter| letter != '`').map(str::len).max().unwrap_or(0);
    let (fence, space) = ("`".repeat(longest + 1), if longest > 0 { " " } else { "" });
    format!("{fence}{space}{text}{space}{fence}")
}
