//! The result for a terminal.

use std::io::{self, Write};

use super::{Check, Outcome, Qualification};
use crate::report::text::{name, plain};

impl Qualification {
    /// Writes the verdict, and a row for each check.
    ///
    /// # Errors
    ///
    /// If `out` does.
    pub fn write_table(&self, out: &mut dyn Write) -> io::Result<()> {
        let version = self.runtime_version.as_deref().map_or("An undeclared version".into(), name);
        let passed = self.checks.iter().filter(|check| check.state == Outcome::Passed).count();
        let verdict = match self.state {
            Outcome::Passed => "is qualified",
            Outcome::Failed => "failed",
            Outcome::NotRun | Outcome::Blocked => "is not qualified yet",
        };
        writeln!(out, "{version} {verdict}: {passed} of {} checks passed\n", self.checks.len())?;
        let mut table = comfy_table::Table::new();
        table
            .load_style(comfy_table::presets::NOTHING)
            .set_content_arrangement(comfy_table::ContentArrangement::Dynamic)
            .set_header(["CHECK", "STATE", "EVIDENCE"]);
        for Check { check, state, seen, unknown, next } in &self.checks {
            let mut lines = vec![plain(seen)];
            lines.extend(unknown.iter().map(|unknown| format!("Unknown: {}", plain(unknown))));
            lines.extend(next.map(|next| format!("Next: {next}")));
            table.add_row([check, state.name(), &lines.join("\n")]);
        }
        for column in table.column_iter_mut() {
            column.set_padding((0, 2));
        }
        for column in table.column_iter_mut().take(2) {
            column.set_constraint(comfy_table::ColumnConstraint::ContentWidth);
        }
        writeln!(out, "{}", table.trim_fmt())
    }
}
