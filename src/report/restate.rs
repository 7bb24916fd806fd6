//! Makes a state that holds less than another: only some of its entries, or no paths.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::projects::is_folder;
use crate::model::{Fingerprint, Id};
use crate::{Entry, Error, Origin, Source, State};

/// What to leave out of a state that is sent to someone else. The default leaves out nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Redaction {
    /// Replace each capture's path with a hash, and cut a project's folder to its last part.
    pub paths: bool,
    /// Leave out the projects and their branches altogether.
    pub projects: bool,
}

impl Redaction {
    fn origin(self, origin: &Arc<Origin>) -> Arc<Origin> {
        if !self.paths {
            return origin.clone();
        }
        let path = format!("capture-{}", Fingerprint::of(&origin.path));
        Arc::new(Origin { path, ..Origin::clone(origin) })
    }

    fn project(self, project: Id) -> Option<Id> {
        let place = project.strip_prefix("file://").unwrap_or(&project);
        let mut parts = place.rsplit(['/', '\\']).filter(|part| !part.is_empty());
        match (parts.next(), parts.next()) {
            _ if self.projects => None,
            _ if !(self.paths && is_folder(place)) => Some(project.clone()),
            // The last part of a home folder is its user's name.
            (None, _) | (_, Some("home" | "Users")) => Some("~".into()),
            (Some(name), _) => Some(format!("./{name}").into()),
        }
    }
}

impl State {
    /// The same facts, less what `redaction` names. They add up as before. Without paths, the
    /// notes of an [audit](crate::Options::audit) are gone too.
    ///
    /// # Errors
    ///
    /// As for [`tally`](Self::tally).
    pub fn redacted(mut self, redaction: Redaction) -> Result<Self, Error> {
        if redaction == Redaction::default() {
            return Ok(self);
        }
        // Records do not carry a conflict.
        self.tally()?;
        self.change_projects(|project| redaction.project(project));
        if !(redaction.paths || self.has_branches()) {
            return Ok(self);
        }
        let mut state = Self::new();
        for (origin, mut record) in self.records() {
            if redaction.projects {
                record.forget_branches();
            }
            state.restore(&redaction.origin(&origin), record);
        }
        for mut source in self.sources().filter(|source| !source.skipped).cloned() {
            source.origin = redaction.origin(&source.origin);
            state.add_source(source);
        }
        Ok(state)
    }

    /// A state of just the entries that this one's filter admits, with no trace of the others.
    ///
    /// # Errors
    ///
    /// As for [`tally`](Self::tally).
    pub fn narrowed(&mut self) -> Result<Self, Error> {
        let mut state = Self::new();
        for part in self.restated(|_| true)?.into_values() {
            state.merge(part);
        }
        Ok(state)
    }

    /// The entries to `keep` as facts again, by the path of their capture.
    pub(crate) fn restated(
        &mut self,
        mut keep: impl FnMut(&Entry<'_>) -> bool,
    ) -> Result<BTreeMap<String, Self>, Error> {
        let mut captures = BTreeMap::<String, (Source, Self)>::new();
        self.entries(|entry| {
            if !keep(entry) {
                return;
            }
            let (source, state) = captures.entry(entry.path.into()).or_insert_with(|| {
                let source = Source::new(Arc::new(Origin::new(entry.path)));
                (Source { format: entry.format, ..source }, Self::new())
            });
            if let Some((thread, place, facts)) = entry.restate(&source.origin) {
                source.events += 1;
                for fact in facts {
                    state.insert(&thread, place.clone(), fact);
                }
            }
        })?;
        let kept = captures.into_iter().filter(|(_, (source, _))| source.events > 0);
        let with_source = |(path, (source, mut state)): (String, (Source, Self))| {
            state.add_source(source);
            (path, state)
        };
        Ok(kept.map(with_source).collect())
    }
}
