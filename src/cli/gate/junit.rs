//! The report as JUnit XML: one case for the suite, and one for each task.
//!
//! CI servers go red on any failure or error, so there is one only if the exit status is not 0.

use std::io::{self, Write};

use super::suite::Report;
use super::task::{State, Task};
use super::words::FIGURES;
use crate::cli::text::plain;

struct Case<'a> {
    class: &'static str,
    name: &'a str,
    /// The element that says why the case has not passed.
    outcome: Option<&'static str>,
    message: String,
    details: Vec<String>,
}

pub fn write(out: &mut dyn Write, report: &Report) -> io::Result<()> {
    let tasks = report.tasks.iter().map(task_case);
    let cases: Vec<_> = [suite_case(report)].into_iter().chain(tasks).collect();
    let [failures, errors, skipped] = ["failure", "error", "skipped"]
        .map(|outcome| cases.iter().filter(|case| case.outcome == Some(outcome)).count());
    writeln!(out, "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>")?;
    writeln!(
        out,
        "  <testsuite name=\"truetally gate\" tests=\"{}\" failures=\"{failures}\" \
         errors=\"{errors}\" skipped=\"{skipped}\">",
        cases.len(),
    )?;
    for Case { class, name, outcome, message, details } in cases {
        writeln!(out, r#"    <testcase classname="{class}" name="{}">"#, escaped(name))?;
        if let Some(outcome) = outcome {
            writeln!(out, r#"      <{outcome} message="{}"/>"#, escaped(&message))?;
        }
        let lines: Vec<_> = [message].iter().chain(&details).map(|line| escaped(line)).collect();
        writeln!(out, "      <system-out>{}</system-out>\n    </testcase>", lines.join("\n"))?;
    }
    writeln!(out, "  </testsuite>\n</testsuites>")
}

fn suite_case(report: &Report) -> Case<'static> {
    Case {
        class: "truetally.gate",
        name: "suite",
        outcome: match report.state {
            State::Passed => None,
            State::Failed => Some("failure"),
            State::Blocked | State::NotRun => Some("error"),
        },
        message: report.headline(),
        details: report.findings().into_iter().chain(report.skipped_note(plain)).collect(),
    }
}

fn task_case(task: &Task) -> Case<'_> {
    let figures = FIGURES.iter().zip(task.figures());
    let reason = task.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
    Case {
        class: "truetally.gate.task",
        name: &task.name,
        outcome: task.fails_suite.then_some("failure").or(task.left_out.then_some("skipped")),
        message: format!("{}{reason}", task.state),
        details: figures.map(|(heading, figure)| format!("{heading}: {figure}")).collect(),
    }
}

fn escaped(text: &str) -> String {
    let mut xml = String::new();
    for letter in plain(text).chars() {
        match letter {
            '&' => xml.push_str("&amp;"),
            '<' => xml.push_str("&lt;"),
            '>' => xml.push_str("&gt;"),
            '"' => xml.push_str("&quot;"),
            // XML has no way to write these two.
            '\u{fffe}' | '\u{ffff}' => xml.extend(letter.escape_default()),
            _ => xml.push(letter),
        }
    }
    xml
}
