//! Whether the streams say the same as the runtime's own record of the same threads.

use std::collections::HashSet;

use crate::runtimes::Reports;
use crate::{Code, Verdict};

use super::check::Check;
use super::evidence::{Evidence, ThreadEvidence, UsageReport};
use crate::report::text::{count, number};

pub fn check(evidence: &Evidence) -> Check {
    let check = Check::named("agreement");
    let next = "Use a complete, current rollout or opencode.db, of a run with no revert. If it still fails, report a bug.";
    if let Some(place) = evidence.gaps.get(&Code::ConflictingId) {
        return check
            .failed(format!("Two sources give the request at {place} different counts."), next);
    }
    let (mut agreed, mut uncompared) = (0, 0);
    // A parent's stream may show a request that is in the record of its sub-agent.
    let reports = evidence.threads.values().flat_map(|thread| &thread.reports);
    let recorded = reports.filter(|seen| is_record(seen)).map(|seen| &*seen.id).collect();
    let compared = evidence.threads.values().flat_map(|thread| compare(thread, &recorded));
    for (seen, is_recorded) in compared {
        match is_recorded {
            Some(true) => agreed += 1,
            None => uncompared += 1,
            Some(false) => {
                // If a line of the record is damaged, it may be the one that has this usage.
                return evidence.blocked_by_damage(check).unwrap_or_else(|| {
                    let (tokens, place) = (number(seen.usage.total()), &seen.place);
                    let seen =
                        format!("{tokens} tokens at {place} are not in the thread's record.");
                    check.failed(seen, next)
                });
            }
        }
    }
    if agreed == 0 {
        return check
            .not_run(
                "No thread has usage in both a stream and a rollout or store.",
                "Add a run's stream together with the agent's own logs.",
            )
            .unknown("Whether the streams report what the runtime records.");
    }
    let passed =
        check.passed(format!("The rollout or store confirms {}.", count(agreed, "stream report")));
    match uncompared {
        0 => passed,
        _ => passed
            .unknown(format!("{} of threads with no record here.", count(uncompared, "report"))),
    }
}

fn is_record(seen: &UsageReport) -> bool {
    seen.format.spec().is_record()
}

/// Each report in a stream of `thread`, and whether the thread's record has it too. That is `None`
/// if there is no record.
fn compare<'a>(
    thread: &'a ThreadEvidence,
    recorded: &HashSet<&str>,
) -> impl Iterator<Item = (&'a UsageReport, Option<bool>)> {
    let has_record = thread.reports.iter().any(is_record);
    let is_streamed = |seen: &&UsageReport| {
        let is_request = seen.format.spec().reports == Reports::Requests
            && !is_record(seen)
            && !seen.is_remainder;
        seen.is_reading || is_request && seen.verdict != Verdict::Inherited
    };
    thread.reports.iter().filter(is_streamed).map(move |seen| {
        // A stream's reading is superseded exactly if the rollout's counter had the same value.
        let agrees = seen.verdict == Verdict::Superseded || recorded.contains(&*seen.id);
        (seen, (agrees || has_record).then_some(agrees))
    })
}
