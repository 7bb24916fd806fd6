//! Sub-agents that a process started under an id that it then gave up, as Claude Code 2.0 does when
//! it resumes. They belong to the session of their project that is the next to be answered.

use std::sync::OnceLock;

use hashbrown::HashMap;

use super::state::State;
use super::thread::Thread;
use crate::model::{Id, Time, Version};
use crate::runtimes::{Runtime, ThreadKey};

/// The longest that a process takes from its start to its first reply.
const MAX_WAIT_MILLIS: i64 = 120_000;

/// The strays of each session. Finding them visits every thread, so it is done once for all.
#[derive(Clone, Debug, Default)]
pub(super) struct Strays(OnceLock<HashMap<ThreadKey, Vec<usize>>>);

impl Strays {
    /// Any change to any thread may give a stray another session.
    pub(super) fn forget(&mut self) {
        self.0.take();
    }
}

/// What the threads of one process have in common.
fn installation(thread: &Thread) -> (Runtime, Option<&Id>, Option<Version>) {
    (thread.key.runtime, thread.about.project.as_ref(), thread.about.version)
}

impl State {
    /// The strays that `thread`'s totals cover.
    pub(super) fn strays(&self, thread: &Thread) -> Vec<&Thread> {
        if !thread.has_untimed_total() || !thread.about.recorded {
            return Vec::new();
        }
        let strays = self.links.strays.0.get_or_init(|| self.find_strays());
        strays.get(&thread.key).into_iter().flatten().map(|&index| &self.threads[index]).collect()
    }

    fn find_strays(&self) -> HashMap<ThreadKey, Vec<usize>> {
        let mut answers: HashMap<_, Vec<(Time, &Id)>> = HashMap::new();
        let mut unclaimed = Vec::new();
        for (index, thread) in self.threads.iter().enumerate() {
            if !thread.key.runtime.spec().rules.totals_cover_children {
                continue;
            }
            match &thread.about.parent {
                None => {
                    let times = thread.requests.iter().filter_map(|(_, place)| place.time);
                    let answers = answers.entry(installation(thread)).or_default();
                    answers.extend(times.map(|time| (time, &thread.key.id)));
                }
                Some(parent) if self.relative(thread, parent).is_none() => unclaimed.push(index),
                Some(_) => {}
            }
        }
        answers.values_mut().for_each(|answers| answers.sort_unstable());
        let session_of = |stray: &Thread| {
            let began = stray.described.as_ref()?.time?;
            let answers = answers.get(&installation(stray))?;
            let &(time, id) = answers.get(answers.partition_point(|&(time, _)| time < began))?;
            let session = ThreadKey { runtime: stray.key.runtime, id: id.clone() };
            (time <= began.plus_millis(MAX_WAIT_MILLIS)).then_some(session)
        };
        let mut strays: HashMap<_, Vec<_>> = HashMap::new();
        for index in unclaimed {
            if let Some(session) = session_of(&self.threads[index]) {
                strays.entry(session).or_default().push(index);
            }
        }
        strays
    }
}
