//! A reply whose final output count is only in its parent's log, or in telemetry.
//!
//! Claude Code may leave a reply's line with the counts of its start. For a sub-agent's last reply,
//! the parent's tool result has the final counts, under no id. The parent's fold states them under
//! an id made of the sub-agent and the input count, by which the reply finds them here. An echo
//! of the reply is found by its alias.

use crate::model::{Fingerprint, MAX_START_OUTPUT, Request, Usage, id};
use crate::reconcile::facts::{FactStore, ThreadFacts};

/// The usage that counts for `request` of `thread`.
pub(super) fn usage(store: &FactStore, thread: &ThreadFacts, request: &Request) -> Usage {
    let runtime = thread.key.runtime;
    if request.is_final || !runtime.rules().usage_grows {
        return request.usage;
    }
    let in_parent =
        thread.about.parent.as_ref().map(|_| id::of_last_request(&thread.key.id, request.usage));
    let echo = (request.alias != Fingerprint::default()).then(|| id::of_echo(request.alias));
    let repeats = [in_parent, echo].into_iter().flatten();
    let repeats = repeats.filter_map(|id| store.find_request(runtime, &id));
    repeats.map(|(_, repeat)| repeat.usage).fold(request.usage, Usage::max)
}

/// Whether the request `id`, which `thread` saw with the counts of its start, has its final counts
/// now. If the request lies in another thread, any gap for it is that thread's.
pub(super) fn are_known(store: &FactStore, thread: &ThreadFacts, id: &str) -> bool {
    store.find_request(thread.key.runtime, id).is_some_and(|(owner, request)| {
        owner.key != thread.key
            || request.is_final
            || usage(store, thread, request).tokens().output_tokens > Some(MAX_START_OUTPUT)
    })
}
