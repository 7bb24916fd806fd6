//! Finds the states and ledgers among a request's inputs, and reads them beside its captures.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use walkdir::WalkDir;

use super::Request;
use crate::ledger::Ledger;
use crate::read::find::FollowedLinks;
use crate::read::own_files::OwnFile;
use crate::read::{self, Reader, Search, names, state_file};
use crate::{Binding, Code, Error, Filter, Origin, State};

/// In a folder, only files with one of these extensions are opened to see whether they are ours.
const EXTENSIONS: [&str; 5] = ["state", "db", "sqlite", "sqlite3", "ledger"];

/// A state or a ledger.
pub(super) struct SavedFile {
    path: PathBuf,
    kind: OwnFile,
    /// The file was found in a folder, and not named.
    is_walked: bool,
}

/// The states and ledgers at or under `paths`. What cannot be listed is left to the search for
/// captures, which reports it.
pub(super) fn find(paths: &[PathBuf]) -> Vec<SavedFile> {
    let mut found = Vec::new();
    let mut look_at = |path: &Path, is_walked| {
        // A state whose upload failed is empty, and must not pass for a week with no usage.
        let is_empty = || path.metadata().is_ok_and(|it| it.is_file() && it.len() == 0);
        let is_cut = || names::has_extension(path, &["state"]) && is_empty();
        let kind = OwnFile::at(path).or_else(|| is_cut().then_some(OwnFile::State));
        if let Some(kind @ (OwnFile::State | OwnFile::Ledger)) = kind {
            found.push(SavedFile { path: path.to_owned(), kind, is_walked });
        }
    };
    for path in paths.iter().filter(|path| !read::is_stdin(path)) {
        if path.is_dir() {
            let mut links = FollowedLinks::default();
            let walk = WalkDir::new(path).follow_links(true).into_iter();
            for entry in walk.filter_entry(|entry| links.is_first_visit(entry)).flatten() {
                if names::has_extension(entry.path(), &EXTENSIONS) {
                    look_at(entry.path(), true);
                }
            }
        } else if !names::has_capture_name(path) {
            look_at(path, false);
        }
    }
    found.sort_by(|a, b| a.path.cmp(&b.path));
    found
}

impl SavedFile {
    /// The file's facts. Each value that is `declared`, such as a label, replaces theirs.
    fn read(&self, declared: &Binding) -> Result<State, Error> {
        let mut state = State::new();
        let result = if self.kind == OwnFile::Ledger {
            let read =
                Ledger::open_existing(&self.path).and_then(|mut it| it.state(Filter::default()));
            read.map(|whole| state = whole).map_err(|error| error.to_string())
        } else {
            let read = state_file::read_paths(std::slice::from_ref(&self.path), &mut state);
            read.map_err(|failure| failure.error.to_string())
        };
        result.map_err(|reason| {
            Error::new(Code::UnreadableInput, &self.path.to_string_lossy(), None).because(reason)
        })?;
        if *declared == Binding::default() {
            return Ok(state);
        }
        // Records cannot express a conflict, so one must be reported here.
        state.tally()?;
        Ok(state.with_origins(|origin| Origin {
            binding: Arc::new(origin.binding.overlaid_with(declared)),
            ..origin.clone()
        }))
    }
}

impl Request {
    fn search_without<'a>(&self, files: impl Iterator<Item = &'a SavedFile>) -> Search {
        Search { set_apart: files.map(|file| file.path.clone()).collect(), ..self.search.clone() }
    }

    /// Reads the captures, and adds the `saved` files. As with a capture, a bad one that was only
    /// found in a folder is a gap.
    pub(super) fn read_with_saved(
        &self,
        reader: &Reader,
        saved: &[SavedFile],
    ) -> Result<State, Error> {
        let template = &self.search.template;
        let mut state = self.read_for_merge(reader, &self.search_without(saved.iter()))?;
        for file in saved {
            let goes_on = template.keep_going || file.is_walked && !reader.options.strict;
            state.merge(match file.read(&template.binding) {
                Err(error) if goes_on => State::set_aside(
                    Origin { path: error.path.clone(), ..template.clone() },
                    &error,
                ),
                result => result?,
            });
        }
        read::require_capture(&mut state, template, &self.search.first_path());
        state.set_filter(reader.filter.clone());
        Ok(state)
    }

    /// Imports the captures and states into `ledger`, and merges the other ledgers into it.
    #[cfg(feature = "cli")]
    pub fn import(
        &self,
        ledger: &mut Ledger,
        mut inputs: Vec<read::Input>,
        reader: &Reader,
        relabels: bool,
    ) -> Result<crate::ledger::Receipt, crate::ledger::Error> {
        let mut ledgers = find(&self.search.paths);
        ledgers.retain(|file| file.kind == OwnFile::Ledger);
        let apart = self.search_without(ledgers.iter()).set_apart;
        inputs.retain(|input| !apart.contains(Path::new(&input.origin.path)));
        let own = ledger.path().canonicalize().ok();
        ledgers.retain(|file| file.path.canonicalize().ok() != own);
        let others = ledgers.iter().map(|file| Ledger::open_existing(&file.path));
        let others = others.collect::<Result<Vec<_>, _>>()?;
        let import = if relabels { Ledger::import_and_relabel } else { Ledger::import };
        let mut receipt = import(ledger, inputs, reader)?;
        for mut other in others {
            receipt.add(ledger.merge(&mut other, &self.search.template.binding)?);
        }
        Ok(receipt)
    }
}
