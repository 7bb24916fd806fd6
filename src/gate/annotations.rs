//! The report as the commands with which a job of GitHub Actions annotates its run.

use std::io::{self, Write};

use super::outcome::GateOutcome;
use super::suite::GateReport;
use crate::report::text::plain;

impl GateReport {
    /// Writes one annotation for the verdict, and one for each task that has not passed.
    pub fn write_annotations(&self, out: &mut dyn Write) -> io::Result<()> {
        annotate(out, self.outcome(), &self.headline(), &self.findings(plain))?;
        for part in self.metrics() {
            for task in part.tasks.iter().filter(|task| task.outcome != GateOutcome::Passed) {
                let title = format!("{} {} ({})", task.name, task.outcome, part.metric.name());
                let reason = task.reason.iter().map(|reason| format!("{reason}."));
                let lines: Vec<_> = reason.chain(self.notes(task, part.metric, plain)).collect();
                annotate(out, task.outcome, &title, &lines)?;
            }
        }
        Ok(())
    }
}

fn annotate(
    out: &mut dyn Write,
    outcome: GateOutcome,
    title: &str,
    lines: &[String],
) -> io::Result<()> {
    let level = match outcome {
        GateOutcome::Failed => "error",
        GateOutcome::Blocked | GateOutcome::NotRun => "warning",
        GateOutcome::Passed => "notice",
    };
    let title = plain(title).replace('%', "%25").replace(':', "%3A").replace(',', "%2C");
    let message = lines.join("\n").replace('%', "%25").replace('\n', "%0A");
    writeln!(out, "::{level} title={title}::{message}")
}
