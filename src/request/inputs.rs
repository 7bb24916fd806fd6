//! The options that say which captures to read.

use std::path::PathBuf;

use super::error::RequestError;
use super::history::HistorySpec;
use crate::Origin;
use crate::read::{self, Search};

/// Which captures to read.
#[derive(Debug, Default)]
pub struct InputSpec {
    /// Files and folders. `-` is stdin.
    pub paths: Vec<PathBuf>,
    /// A file that lists more paths. `-` is stdin.
    pub files_from: Option<PathBuf>,
    /// Also read the logs of this user's agents.
    pub local: bool,
    /// Earlier captures, whose usage is left out.
    pub after: Vec<PathBuf>,
    /// Whether the logs of this user's agents are kept in the history, and counted from it.
    pub history: HistorySpec,
}

impl InputSpec {
    /// Reads the list of paths, if there is one. `template` is declared about every capture.
    pub(super) fn check(self, template: Origin) -> Result<Search, RequestError> {
        let Self { paths, files_from, local, after, history: _ } = self;
        let mut search = Search { paths, after, local, template, ..Search::default() };
        if let Some(path) = files_from {
            if read::is_stdin(&path) && search.paths.iter().any(|path| read::is_stdin(path)) {
                return Err(RequestError::StdinUsedTwice);
            }
            // If the list names no capture, the gap `empty-capture` cites the list.
            search.template.path = path.display().to_string();
            let listed = read::listed_paths(&path);
            search.paths.extend(listed.map_err(|source| RequestError::List { path, source })?);
        }
        Ok(search)
    }
}
