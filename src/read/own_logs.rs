//! Lists the captures in the user's own folders with their stamps, on all cores.
//!
//! A warm call spends most of its time here. Plain folders are listed directly. Any link or error
//! leaves its whole location to [`find`], which has the rules for those.

use std::ffi::OsStr;
use std::fs::{self, DirEntry};
use std::path::Path;

use rayon::prelude::*;

use super::find::{self, Input, Location, find};
use super::identity::Stamp;
use super::{local, store};
use crate::Origin;

/// A capture, with the stamps of its files. It has none if it cannot be read.
pub type Stamped = (Input, Vec<Stamp>);

/// Whether any of the user's own folders exists.
pub fn has_own_folders() -> bool {
    local::locations().iter().any(|location| location.path.exists())
}

/// The captures in the user's own folders, of which there may be none.
pub fn own_logs() -> Vec<Stamped> {
    let template = Origin { keep_going: true, ..Origin::default() };
    let mut locations = local::locations();
    locations.retain(|location| location.path.exists());
    let found = locations.par_iter().map(|location| list(&location.path, &template));
    let found: Vec<_> = found.collect();
    let faults = find::local_faults(&template).into_iter().map(stamped);
    faults.chain(found.into_iter().flatten()).collect()
}

fn list(path: &Path, template: &Origin) -> Vec<Stamped> {
    let slowly = || find(path, template, false).into_par_iter().map(stamped).collect();
    if store::is_store(path) { slowly() } else { list_plain(path, template).unwrap_or_else(slowly) }
}

fn stamped(input: Input) -> Stamped {
    let stamps = input.file().and_then(Stamp::of_capture).unwrap_or_default();
    (input, stamps)
}

/// The captures under `folder`, unless a link or an error is met.
fn list_plain(folder: &Path, template: &Origin) -> Option<Vec<Stamped>> {
    let (mut files, mut folders) = (Vec::new(), Vec::new());
    for entry in fs::read_dir(folder).ok()? {
        let entry = entry.ok()?;
        let kind = entry.file_type().ok().filter(|kind| kind.is_dir() || kind.is_file())?;
        if kind.is_dir() { folders.push(entry.path()) } else { files.push(entry) }
    }
    let mut names = folders.iter().filter_map(|folder| folder.file_name());
    if names.any(store::is_level_of_tree) && store::is_store(folder) {
        let input = Input::new(folder, Location::File(folder.to_owned()), template, true);
        return Some(vec![stamped(input)]);
    }
    let of_file = |entry: DirEntry| {
        let path = entry.path();
        if path.extension() != Some(OsStr::new("jsonl")) {
            return Some(stamped(Input::new(&path, find::locate(&path, true)?, template, true)));
        }
        let stamp = entry.metadata().ok().and_then(|file| Stamp::new(&file));
        let mut input = Input::new(&path, Location::Skipped, template, true);
        input.location = Location::File(path);
        Some((input, Vec::from_iter(stamp)))
    };
    let mut found: Vec<_> = files.into_iter().filter_map(of_file).collect();
    let below: Vec<_> = folders.par_iter().map(|folder| list_plain(folder, template)).collect();
    for captures in below {
        found.extend(captures?);
    }
    Some(found)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_direct_listing_finds_what_the_walk_does() {
        let template = Origin { keep_going: true, ..Origin::default() };
        let described = |found: Vec<Stamped>| {
            let mut found: Vec<_> = found.iter().map(|it| format!("{it:?}")).collect();
            found.sort();
            found
        };
        let corpus = Path::new("corpus");
        let walked = find(corpus, &template, false).into_iter().map(stamped).collect();
        assert_eq!(described(list_plain(corpus, &template).unwrap()), described(walked));
    }
}
