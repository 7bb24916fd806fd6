//! Whether a version's numbers are amounts or running totals, as the captures themselves show it.

use std::collections::HashSet;

use crate::runtimes::Reports;
use crate::{Basis, Code, Format, Runtime, Usage, Version};

use super::check::{Check, PendingCheck};
use super::evidence::{Evidence, ThreadEvidence, UsageReport};
use crate::report::text::{count, number};

const OPEN_QUESTION: &str = "Whether a report includes the ones before it.";

pub fn check(evidence: &Evidence) -> Check {
    let check = Check::named("basis");
    match (evidence.runtimes.first(), evidence.version) {
        (None, _) => {
            check.not_run("There are no events.", Code::EmptyCapture.next()).unknown(OPEN_QUESTION)
        }
        (_, None) => {
            let next = "Pass --runtime-version, and the captures of one runtime.";
            check
                .blocked("There is no one version whose basis to test.", next)
                .unknown(OPEN_QUESTION)
        }
        (Some(&runtime), Some(version)) if counters_of(runtime).next().is_some() => {
            counters(check, evidence, runtime, version)
        }
        (Some(_), Some(_)) => steps(check, evidence),
    }
}

fn name(basis: Basis) -> &'static str {
    match basis {
        Basis::Delta => "delta",
        Basis::Cumulative => "cumulative",
    }
}

/// The formats in which `runtime` reports a counter rather than requests.
fn counters_of(runtime: Runtime) -> impl Iterator<Item = Format> {
    runtime.formats().filter(|format| format.spec().reports != Reports::Requests)
}

fn reports_turns(format: Format) -> bool {
    matches!(format.spec().reports, Reports::Turns { .. })
}

/// Checks a runtime that reports counters, such as Codex, by comparing each reading with the
/// requests in its rollout.
fn counters(check: PendingCheck, evidence: &Evidence, runtime: Runtime, version: Version) -> Check {
    let mut shown = Vec::new();
    for format in counters_of(runtime) {
        let declared = evidence.declared_basis.filter(|_| reports_turns(format));
        let expected = declared.unwrap_or(format.spec().reports.basis(version));
        if !evidence.sources.iter().any(|source| source.format == Some(format)) {
            continue;
        }
        let proofs: Vec<_> =
            evidence.threads.values().flat_map(|thread| proofs(thread, format)).collect();
        if let Some((basis, reading)) = proofs.iter().find(|(basis, _)| *basis != expected) {
            let seen = format!(
                "{format} is taken as {}, but the rollout shows that {} at {} is {}.",
                name(expected),
                number(reading.usage.total()),
                reading.place,
                name(*basis)
            );
            return check
                .failed(seen, "Check the declared version. If it is right, pass --basis to sum.");
        }
        shown.push((format, expected, proofs.len() as u64));
    }
    let unshown = shown.iter().find(|(.., proofs)| *proofs == 0);
    if shown.is_empty() || unshown.is_some() {
        let format = unshown.map_or("stream", |(format, ..)| format.name());
        let seen = format!("No {format} reading follows earlier usage in its thread's rollout.");
        let next = "Resume a thread, and add the resumed run's stream and the thread's rollout.";
        return check.not_run(seen, next).unknown(OPEN_QUESTION);
    }
    let shown = shown.iter().map(|&(format, basis, proofs)| {
        format!("{format} is {} in {} after earlier usage.", name(basis), count(proofs, "reading"))
    });
    check.passed(shown.collect::<Vec<_>>().join(" "))
}

/// The readings in `format` that only one basis explains, given the requests in the rollout.
fn proofs(thread: &ThreadEvidence, format: Format) -> Vec<(Basis, &UsageReport)> {
    let requests: Vec<_> =
        thread.requests().filter(|seen| seen.format.spec().is_record()).collect();
    // An exec stream reports once per turn, and an app-server once per request.
    let reports = requests.chunk_by(|a, b| reports_turns(format) && a.turn == b.turn);
    // `amounts` has the values that a delta could have, and `levels` those that a running total
    // could have.
    let (mut amounts, mut levels) = (HashSet::new(), HashSet::new());
    let (mut level, mut since_failure, mut failures) = (0, 0, 0);
    for report in reports {
        // A context-window error restarts the counter, and other failures do not.
        let before = thread.failures_before(report[0]);
        if std::mem::replace(&mut failures, before) != before {
            since_failure = 0;
        }
        let amount: u64 = report.iter().map(|request| request.usage.total()).sum();
        level += amount;
        since_failure += amount;
        amounts.insert(amount);
        levels.extend([level, since_failure]);
    }
    let readings = thread.readings().filter(|reading| reading.format == format);
    readings
        .filter_map(|reading| {
            let total = reading.usage.total();
            match (amounts.contains(&total), levels.contains(&total)) {
                (true, false) => Some((Basis::Delta, reading)),
                (false, true) => Some((Basis::Cumulative, reading)),
                _ => None,
            }
        })
        .collect()
}

/// Checks a runtime that reports each request on its own, such as OpenCode.
fn steps(check: PendingCheck, evidence: &Evidence) -> Check {
    if let Some(place) = evidence.gaps.get(&Code::AmbiguousBasis) {
        return check
            .failed(
                format!("The fields of the step at {place} do not add up in one known way."),
                "Update truetally, or report this with the runtime's version.",
            )
            .unknown("Which of its fields include the others.");
    }
    // A running total never falls, so a fall shows that each step stands alone.
    let falls = |thread: &ThreadEvidence| {
        let steps = thread.requests().zip(thread.requests().skip(1));
        steps.filter(|(before, after)| has_fallen(before.usage, after.usage)).count() as u64
    };
    match evidence.threads.values().map(falls).sum() {
        0 => check
            .not_run(
                "No step reports less than the one before it.",
                "Add a session in which a short answer follows a long one.",
            )
            .unknown(OPEN_QUESTION),
        falls => check.passed(format!(
            "Steps are delta: a count falls in {}, and the fields of every step add up.",
            count(falls, "step")
        )),
    }
}

fn has_fallen(before: Usage, after: Usage) -> bool {
    let counts = |usage: Usage| {
        let tokens = usage.tokens();
        [tokens.total_tokens, tokens.input_tokens, tokens.output_tokens]
    };
    let mut pairs = counts(before).into_iter().zip(counts(after));
    pairs.any(|(before, after)| after.is_some() && after < before)
}
