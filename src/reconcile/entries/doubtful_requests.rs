//! Requests that raise a gap by themselves: disputed, empty, or readable in more than one way.

use super::draft::Draft;
use crate::model::{Code, Doubt, Fingerprint, Gap, Request, Until};
use crate::reconcile::facts::{Placed, ThreadFacts};

pub(super) fn add_gaps(draft: &mut Draft<'_>) {
    for request in draft.thread.requests() {
        if let Some(fact) = gap_of(draft.thread, request)
            && !draft.uncounted.contains_key(&*request.fact.id)
        {
            draft.gaps.insert(Placed { fact, place: request.place.clone() });
        }
    }
    draft.gaps.sort();
}

/// Whether `request` counts nothing, because it is disputed or never reported any usage.
pub(super) fn is_rejected(thread: &ThreadFacts, request: &Request) -> bool {
    request.disputed || is_unreported(thread, request)
}

/// Claude Code writes a reply's usage as it grows. Behind some gateways it never gets past zero.
fn is_unreported(thread: &ThreadFacts, request: &Request) -> bool {
    request.usage.total() == 0 && request.role.has_usage() && thread.key.runtime.rules().usage_grows
}

fn gap_of(thread: &ThreadFacts, Placed { fact: request, place }: &Placed<Request>) -> Option<Gap> {
    let gap = |code| Gap::new(code, Fingerprint::of(&request.id));
    if request.disputed {
        return Some(gap(request.role.dispute_code()));
    }
    if is_unreported(thread, request) {
        return Some(Gap { until: Until::Totalled, ..gap(Code::UsageNotReported) });
    }
    let runtime = thread.runtime();
    let rules = runtime.rules();
    let version = || place.scope.origin.binding.version(runtime).or(thread.about.version);
    let is_ambiguous = match request.doubt {
        Doubt::None => false,
        Doubt::IfVersionIsOld => version().is_some() && version() < rules.fields_known_since,
        Doubt::UnlessVersionIsRecent => version() < rules.fields_known_since,
        Doubt::Inconsistent => true,
        Doubt::Migrated => {
            // The decoder added the reasoning to the stated output. That is certainly right if the
            // stated output was less than the reasoning, since it cannot then have included it.
            let tokens = request.usage.tokens();
            let reasoning = tokens.reasoning_output_tokens.unwrap_or(0);
            reasoning > 0
                && Some(2 * reasoning) <= tokens.output_tokens
                && version() < rules.reasoning_apart_since
        }
    };
    is_ambiguous.then(|| gap(Code::AmbiguousBasis))
}
