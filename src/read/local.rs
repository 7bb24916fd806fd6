//! Where this user's agents keep their records.

use std::env;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

/// One file or folder in which a runtime may keep records.
pub(crate) struct Place {
    pub path: PathBuf,
    /// The runtime's own variable that chose the place, with its value.
    chosen_by: Option<(&'static str, PathBuf)>,
}

impl Place {
    /// The path at fault and the reason, if records may be hidden here. A place that is merely
    /// absent hides nothing: its runtime was never used.
    pub fn fault(&self) -> Option<(&Path, String)> {
        let error = self.path.metadata().err()?;
        if error.kind() != ErrorKind::NotFound {
            return Some((&self.path, error.to_string()));
        }
        if let Some(link) = self.path.ancestors().find(|path| path.is_symlink() && !path.exists()) {
            return Some((link, "This is a broken link".into()));
        }
        let (variable, value) = self.chosen_by.as_ref().filter(|(_, value)| !value.exists())?;
        Some((value, format!("{variable} names this, and nothing is there")))
    }
}

/// Where this user's runtimes keep their records, whether or not anything is there.
pub fn local_paths() -> Vec<PathBuf> {
    places().into_iter().map(|place| place.path).collect()
}

pub(crate) fn places() -> Vec<Place> {
    let mut places = Vec::new();
    let chosen = variable("CODEX_HOME");
    if let Some(home) = chosen.clone().or_else(|| Some(env::home_dir()?.join(".codex"))) {
        places.extend(["sessions", "archived_sessions"].map(|name| Place {
            path: home.join(name),
            chosen_by: chosen.clone().map(|value| ("CODEX_HOME", value)),
        }));
    }
    let store = data_home().map(|data| data.join("opencode/opencode.db"));
    places.extend(store.map(|path| Place { path, chosen_by: None }));
    places
}

/// `$XDG_DATA_HOME`, or its default.
fn data_home() -> Option<PathBuf> {
    variable("XDG_DATA_HOME").or_else(|| Some(env::home_dir()?.join(".local/share")))
}

fn variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}
