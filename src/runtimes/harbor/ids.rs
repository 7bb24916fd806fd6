//! The ids that are made up for sessions with no name, and for links between a trajectory's files.

use super::update::Update;
use crate::model::{Fingerprint, Id, id};
use crate::runtimes::Emitter;

/// Tells one session with no name from another: by the time of its first step, which any copy of
/// the file has too, or else by its trial.
pub(super) fn make_up_id(first_updates: &[Update], out: &Emitter) -> Id {
    let first_step = first_updates.iter().find_map(|update| match update {
        Update::Step(step) => Some(step),
        _ => None,
    });
    let began = first_step.and_then(|step| step.time).map(|time| time.millis() as u64);
    id::local(began.map_or_else(|| Fingerprint::of(trial(out)), Fingerprint::from_number))
}

/// Harbor's own agent names the continuations of the session `S` as `S-cont-1`, `S-cont-2` and so
/// on. Any other thread is part 0 of its own session.
pub(super) fn session_and_part(thread: &str) -> (&str, u64) {
    let split = thread.rsplit_once("-cont-");
    split.and_then(|(session, part)| Some((session, part.parse().ok()?))).unwrap_or((thread, 0))
}

/// The identity that this `part` of `session` states.
pub(super) fn continuation(session: &str, part: u64) -> Id {
    id::local(Fingerprint::of(session).and_number(part))
}

/// Stands for the name of the trajectory's file at `path`, whether or not it has been compressed.
pub(super) fn file_key(path: &str) -> Fingerprint {
    let name = path.rsplit(['/', '\\']).next().unwrap_or(path);
    Fingerprint::of(name.split(".json").next().unwrap_or(name))
}

/// The identity that the `file` of the present trial states.
pub(super) fn file_id(file: Fingerprint, out: &Emitter) -> Id {
    id::local(file.and(trial(out)))
}

/// The name of the trial that holds the capture. It is empty outside a trial.
fn trial(out: &Emitter) -> &str {
    out.scope.origin.trial.as_deref().unwrap_or_default()
}
