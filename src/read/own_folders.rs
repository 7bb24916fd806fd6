//! Tells whether a path lies where this user's agents keep their records, even if it is gone.

use std::path::{Path, PathBuf};

use super::local;

/// The folders in which this call looks for records.
#[derive(Debug, Hash)]
pub struct OwnFolders(Vec<OwnFolder>);

#[derive(Debug, Hash)]
struct OwnFolder {
    /// The folder as the environment spells it.
    spelt: PathBuf,
    /// The same folder with its links resolved, so that two spellings share one history.
    real: PathBuf,
    /// The records' path within the folder, with a `*` in any of its parts.
    entry: PathBuf,
}

impl OwnFolders {
    pub fn of_user() -> Self {
        let folder =
            |(spelt, entry): (PathBuf, _)| OwnFolder { real: resolved(&spelt), spelt, entry };
        Self(local::patterns().into_iter().map(folder).collect())
    }

    /// The lasting name of the record that was found at `path`.
    pub fn real_name(&self, path: &Path) -> Option<String> {
        self.0.iter().find_map(|folder| {
            let rest = path.strip_prefix(&folder.spelt).ok().filter(|it| folder.has_entry(it))?;
            Some(folder.real.join(rest).to_string_lossy().into_owned())
        })
    }

    /// Whether this call would find a record with the [real name](Self::real_name) `name`.
    pub fn holds(&self, name: &str) -> bool {
        let path = Path::new(name);
        self.0.iter().any(|it| path.strip_prefix(&it.real).is_ok_and(|rest| it.has_entry(rest)))
    }
}

impl OwnFolder {
    fn has_entry(&self, rest: &Path) -> bool {
        let mut names = rest.iter().map(|name| name.to_string_lossy());
        self.entry.iter().map(|part| part.to_string_lossy()).all(|part| {
            names.next().is_some_and(|name| match part.split_once('*') {
                Some((start, end)) => name.strip_prefix(start).is_some_and(|it| it.ends_with(end)),
                None => name == part,
            })
        })
    }
}

/// `path` with the links resolved in as much of it as exists.
fn resolved(path: &Path) -> PathBuf {
    let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    let resolve = |above: &Path| {
        let mut real = above.canonicalize().ok()?;
        real.extend(path.strip_prefix(above).ok()?);
        Some(real)
    };
    path.ancestors().find_map(resolve).unwrap_or(path.clone())
}
