//! The checks that each capture can answer alone: its version, its event types and its usage.

use std::collections::BTreeSet;

use crate::{Code, Summary, Tokens};

use super::check::Check;
use super::evidence::Evidence;
use crate::report::text::{count, name, number, plain};

const REPORT_IT: &str = "Update truetally, or report this with the runtime's version.";

pub fn version(evidence: &Evidence) -> Check {
    let check = Check::named("version");
    let open = "Which version wrote these captures.";
    if evidence.runtimes.is_empty() {
        let next = "Name a runtime's own captures; normalized records are no evidence.";
        return check.not_run("No capture of a runtime was found.", next).unknown(open);
    }
    if evidence.runtimes.len() > 1 {
        let seen = "The captures are of more than one runtime.";
        return check.blocked(seen, "Qualify each runtime on its own.").unknown(open);
    }
    let named = || evidence.sources.iter().filter_map(|source| Some((source.version?, source)));
    let Some(declared) = evidence.version else {
        let own = named().next().map(|(version, _)| format!(" A capture names {version}."));
        let seen = format!("No version was declared.{}", own.unwrap_or_default());
        return check.blocked(seen, "Pass --runtime-version, as in 1.2.3.").unknown(open);
    };
    if let Some((own, source)) = named().find(|(own, _)| *own != declared) {
        return check.failed(
            format!("{declared} was declared, but {} names {own}.", plain(&source.origin.path)),
            "Declare the version that wrote the captures, and leave out those of any other.",
        );
    }
    let (named, all) = (named().count() as u64, evidence.sources.len() as u64);
    if named == 0 {
        let next = "Add the agent's own logs, which name their version.";
        return check.not_run("No capture names its version.", next).unknown(open);
    }
    let passed = check.passed(format!("{declared} is named by {}.", count(named, "capture")));
    match all - named {
        0 => passed,
        silent => passed.unknown(format!("The version of {}.", count(silent, "other capture"))),
    }
}

pub fn event_types(evidence: &Evidence, summary: &Summary) -> Check {
    let check = Check::named("event-types");
    let unknown = &summary.unknown_events;
    if unknown.count > 0 {
        let names =
            unknown.names.iter().map(|(kind, &n)| format!("{} ({})", name(kind), number(n)));
        let names: Vec<_> = names.collect();
        let seen =
            format!("{} of unmapped types: {}.", count(unknown.count, "event"), names.join(", "));
        return check.failed(seen, REPORT_IT).unknown("Whether those events stand for usage.");
    }
    if let Some(place) = evidence.gaps.get(&Code::UnknownEvent) {
        return check.failed(format!("Unmapped JSON holds token counts at {place}."), REPORT_IT);
    }
    if let Some(blocked) = evidence.blocked_by_damage(check) {
        return blocked;
    }
    let open = "Types that these runs did not produce.";
    let formats: BTreeSet<_> =
        evidence.sources.iter().filter_map(|source| Some(source.format?.name())).collect();
    match evidence.sources.iter().map(|source| source.events).sum() {
        0 => check.not_run("There are no events.", Code::EmptyCapture.next()),
        events => check.passed(format!(
            "{} in {}, all mapped.",
            count(events, "event"),
            Vec::from_iter(formats).join(", ")
        )),
    }
    .unknown(open)
}

pub fn usage_shape(evidence: &Evidence) -> Check {
    let check = Check::named("usage-shape");
    if let Some(place) = evidence.gaps.get(&Code::InvalidUsage) {
        return check
            .failed(format!("A count or id is missing or impossible at {place}."), REPORT_IT);
    }
    if let Some(blocked) = evidence.blocked_by_damage(check) {
        return blocked;
    }
    let reports = || evidence.threads.values().flat_map(|thread| &thread.reports);
    let report_count = reports().count() as u64;
    if report_count == 0 {
        let next = "Add a capture of a finished turn, with a provider that reports usage.";
        return check.not_run("No usage was reported.", next).unknown("The shape of usage.");
    }
    let never = |part: fn(Tokens) -> Option<u64>| {
        reports().all(|seen| part(seen.usage.tokens()).unwrap_or(0) == 0)
    };
    let parts = [
        ("input", never(|tokens| tokens.input_tokens)),
        ("output", never(|tokens| tokens.output_tokens)),
        ("cached", never(|tokens| tokens.cached_input_tokens)),
        ("cache-write", never(|tokens| tokens.cache_write_input_tokens)),
        ("reasoning", never(|tokens| tokens.reasoning_output_tokens)),
    ];
    let unseen: Vec<_> = parts.iter().filter(|(_, never)| *never).map(|(part, _)| *part).collect();
    let passed = check.passed(format!("{} of usage, all valid.", count(report_count, "report")));
    if unseen.is_empty() {
        return passed;
    }
    passed.unknown(format!("How {} tokens are reported: none were seen.", unseen.join(" or ")))
}
