//! The report as JUnit XML: one case for the suite, and one for each task in each metric.
//!
//! A CI server fails the build on any `failure` or `error` element, so the XML has one only if the
//! gate's exit status is not 0.

use std::io::{self, Write};

use super::metric::Metric;
use super::outcome::GateOutcome;
use super::suite::GateReport;
use super::task::Task;
use super::words::FIGURES;
use crate::report::text::plain;

struct Case<'a> {
    class: String,
    name: &'a str,
    /// The XML element of a case that has not passed: `failure`, `error` or `skipped`.
    outcome: Option<&'static str>,
    message: String,
    details: Vec<String>,
}

impl GateReport {
    /// Writes the report as JUnit XML.
    pub fn write_junit(&self, out: &mut dyn Write) -> io::Result<()> {
        let tasks = self
            .metrics()
            .flat_map(|part| part.tasks.iter().map(|task| task_case(self, task, part.metric)));
        let cases: Vec<_> = [suite_case(self)].into_iter().chain(tasks).collect();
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
            let lines: Vec<_> =
                [&message].into_iter().chain(&details).map(|line| escaped(line)).collect();
            let (message, body) = (&lines[0], lines.join("\n"));
            if let Some(outcome) = outcome {
                // The body repeats the message, because GitLab shows only the body.
                writeln!(out, r#"      <{outcome} message="{message}">{body}</{outcome}>"#)?;
            }
            writeln!(out, "      <system-out>{body}</system-out>\n    </testcase>")?;
        }
        writeln!(out, "  </testsuite>\n</testsuites>")
    }
}

fn suite_case(report: &GateReport) -> Case<'static> {
    Case {
        class: "truetally.gate".into(),
        name: "suite",
        outcome: match report.outcome() {
            GateOutcome::Passed => None,
            GateOutcome::Failed => Some("failure"),
            GateOutcome::Blocked | GateOutcome::NotRun => Some("error"),
        },
        message: report.headline(),
        details: report.findings(plain),
    }
}

fn task_case<'a>(report: &GateReport, task: &'a Task, metric: Metric) -> Case<'a> {
    let figures = FIGURES.iter().zip(task.figures(metric));
    let figures = figures.map(|(heading, figure)| format!("{heading}: {figure}"));
    // The first metric's class has no suffix, so that a CI server keeps its history when more
    // metrics are added.
    let suffix = (metric != report.first.metric).then(|| format!(".{}", metric.name()));
    let reason = task.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
    Case {
        class: format!("truetally.gate.task{}", suffix.unwrap_or_default()),
        name: &task.name,
        outcome: task.fails_suite.then_some("failure").or(task.left_out.then_some("skipped")),
        message: format!("{}{reason}", task.outcome),
        details: figures.chain(report.notes(task, metric, plain)).collect(),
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
            // XML forbids these two characters, even as character references.
            '\u{fffe}' | '\u{ffff}' => xml.extend(letter.escape_default()),
            _ => xml.push(letter),
        }
    }
    xml
}
