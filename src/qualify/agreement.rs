//! Whether the streams say the same as the runtime's own record of the same threads.

use std::collections::HashSet;

use crate::runtimes::Reports;
use crate::{Code, Verdict};

use super::check::Check;
use super::evidence::{Evidence, Sighting, Thread};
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
    let sightings = evidence.threads.values().flat_map(|thread| &thread.sightings);
    let recorded = sightings.filter(|seen| is_record(seen)).map(|seen| &*seen.id).collect();
    let compared = evidence.threads.values().flat_map(|thread| compare(thread, &recorded));
    for (seen, is_recorded) in compared {
        match is_recorded {
            Some(true) => agreed += 1,
            None => uncompared += 1,
            Some(false) => {
                // The line that would agree may be the one that is damaged.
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

fn is_record(seen: &Sighting) -> bool {
    seen.format.spec().is_record()
}

/// Each report in a stream, and whether the thread's rollout or store has it, if there is one.
fn compare<'a>(
    thread: &'a Thread,
    recorded: &HashSet<&str>,
) -> impl Iterator<Item = (&'a Sighting, Option<bool>)> {
    let has_record = thread.sightings.iter().any(is_record);
    let is_streamed = |seen: &&Sighting| {
        let is_request = seen.format.spec().reports == Reports::Requests
            && !is_record(seen)
            && !seen.is_remainder;
        seen.is_reading || is_request && seen.verdict != Verdict::Inherited
    };
    thread.sightings.iter().filter(is_streamed).map(move |seen| {
        // The reconciler supersedes a reading exactly if the rollout's counter stood there.
        let agrees = seen.verdict == Verdict::Superseded || recorded.contains(&*seen.id);
        (seen, (agrees || has_record).then_some(agrees))
    })
}
