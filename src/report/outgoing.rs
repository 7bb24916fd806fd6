//! Prepares a state for leaving this machine, and tells its sender what it holds.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use super::projects::{AmbiguousProject, Projects, canonical};
use super::text::{count, number, plain};
use super::{Query, Redaction, only};
use crate::{EntryKind, Error, Observation, State};

/// Why a state is not fit to be sent.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SendError {
    /// The state has a conflict or an overflow.
    #[error(transparent)]
    Capture(#[from] Error),
    /// A condition on the project would let several projects leave.
    #[error("--only project: {0}")]
    Project(#[from] AmbiguousProject),
}

/// What leaves in a state or an export. It displays as the list of its projects, days and tokens.
#[derive(Debug)]
#[non_exhaustive]
pub struct Outgoing {
    /// The facts that are sent.
    pub state: State,
    /// What the sender should know about the usage that the query left in or out.
    pub caveats: Vec<&'static str>,
    /// The tokens of each project that is named. `None` has those whose project is not sent.
    projects: BTreeMap<Option<String>, u64>,
    /// The days on which tokens were used, in the query's zone.
    days: BTreeSet<jiff::civil::Date>,
}

impl Outgoing {
    /// Keeps what `query` selects of `state`, less what `redaction` names. Each project leaves under
    /// the name that the sender's own reports give it, so the folders of a repository stay behind.
    ///
    /// # Errors
    ///
    /// If the state cannot be added up, or the query names several projects by one last name.
    pub fn new(mut state: State, query: &Query, redaction: Redaction) -> Result<Self, SendError> {
        let projects = Projects::of(&state, &query.aliases);
        for choice in only::project_choices(&query.only, &projects) {
            choice.check_unambiguous()?;
        }
        let mut caveats = Vec::new();
        if query.is_narrow() {
            caveats = query.run(&mut state)?.caveats().to_vec();
            state = state.narrowed()?;
        }
        state.change_projects(|stated| {
            Some(projects.other_name(&stated).map_or(stated, Into::into))
        });
        let mut state = state.redacted(redaction)?;

        let of_threads: BTreeMap<_, _> =
            state.projects().map(|(thread, name)| (thread.to_owned(), canonical(name))).collect();
        let mut projects: BTreeMap<_, _> =
            of_threads.values().map(|name| (Some(name.clone()), 0)).collect();
        let mut days = BTreeSet::new();
        state.entries(|entry| {
            if let EntryKind::Usage(Observation { counted: Some(usage), .. }) = entry.kind {
                let mut threads = [entry.thread, entry.run].into_iter().flatten();
                let project = threads.find_map(|thread| of_threads.get(thread));
                *projects.entry(project.cloned()).or_default() += usage.total();
                days.extend(entry.time.and_then(|time| Some(query.window.local(time)?.date())));
            }
        })?;
        Ok(Self { state, caveats, projects, days })
    }
}

impl fmt::Display for Outgoing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let total = self.projects.values().sum();
        write!(f, "this holds {}", count(total, "token"))?;
        match (self.days.first(), self.days.last()) {
            (Some(first), Some(last)) if first != last => {
                write!(f, " of {}, from {first} to {last}", count(self.days.len() as u64, "day"))?;
            }
            (Some(day), _) => write!(f, " of {day}")?,
            (None, _) => {}
        }
        for (project, &tokens) in &self.projects {
            let project = project.as_deref().map_or("(no project)".into(), plain);
            write!(f, "\n  {:>1$}  {project}", number(tokens), number(total).len())?;
        }
        Ok(())
    }
}
