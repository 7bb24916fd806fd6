//! The result for a terminal.

use std::io::{self, Write};

use super::{Check, CheckOutcome, Qualification};
use crate::report::Terminal;
use crate::report::table::{GUTTER, borderless};
use crate::report::text::{name, plain};

impl Qualification {
    /// Writes the verdict, and a row for each check.
    ///
    /// # Errors
    ///
    /// If `out` does.
    pub fn write_text(&self, out: &mut dyn Write, terminal: Terminal) -> io::Result<()> {
        let version = self.runtime_version.as_deref().map_or("An undeclared version".into(), name);
        let passed = self.checks.iter().filter(|check| check.state == CheckOutcome::Passed).count();
        let verdict = match self.state {
            CheckOutcome::Passed => "is qualified",
            CheckOutcome::Failed => "failed",
            CheckOutcome::NotRun | CheckOutcome::Blocked => "is not qualified yet",
        };
        writeln!(out, "{version} {verdict}: {passed} of {} checks passed\n", self.checks.len())?;
        let mut table = borderless(terminal.width);
        table.set_header(["CHECK", "STATE", "EVIDENCE"]);
        for Check { check, state, seen, unknown, next } in &self.checks {
            let mut lines = vec![plain(seen)];
            lines.extend(unknown.iter().map(|unknown| format!("Unknown: {}", plain(unknown))));
            lines.extend(next.map(|next| format!("Next: {next}")));
            table.add_row([check, state.name(), &lines.join("\n")]);
        }
        for column in table.column_iter_mut() {
            column.set_padding((0, GUTTER));
        }
        for column in table.column_iter_mut().take(2) {
            column.set_constraint(comfy_table::ColumnConstraint::ContentWidth);
        }
        writeln!(out, "{}", table.trim_fmt())
    }
}
