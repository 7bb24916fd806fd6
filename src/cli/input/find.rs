//! Turns the paths on a command line into a list of captures.

use std::io::{self, IsTerminal, Read};
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use truetally::Origin;
use walkdir::WalkDir;

use super::{Input, Location, open};
use crate::cli::args::Inputs;

pub struct Found {
    pub inputs: Vec<Input>,
    /// What to cite if there is no capture at all.
    pub first_path: String,
}

/// Each input gets a copy of `template` as its origin.
pub fn inputs(args: &Inputs, template: &Origin, strict: bool) -> Result<Found> {
    let mut paths = args.paths.clone();
    if let Some(list) = &args.files_from {
        ensure!(
            !(is_stdin(list) && paths.iter().any(|path| is_stdin(path))),
            "stdin cannot be both the list and a capture"
        );
        paths
            .extend(listed(list).with_context(|| format!("unreadable-input: {}", list.display()))?);
    }
    let nothing_named = args.paths.is_empty() && args.files_from.is_none();
    if args.local || nothing_named && io::stdin().is_terminal() {
        let local = local_paths();
        let found: Vec<_> = local.iter().filter(|path| path.exists()).cloned().collect();
        let places: Vec<_> = local.iter().map(|path| path.display().to_string()).collect();
        ensure!(
            !(found.is_empty() && nothing_named),
            "unreadable-input: nothing at {}. Name a capture, or set CODEX_HOME.",
            places.join(", "),
        );
        paths.extend(found);
    } else if nothing_named {
        paths.push("-".into());
    }

    let mut inputs = Vec::new();
    let mut history = template.clone();
    history.earlier = true;
    for (paths, template) in [(&args.after, &history), (&paths, template)] {
        paths.iter().for_each(|path| add(path, template, strict, &mut inputs));
    }
    let mut stdin_taken = false;
    inputs.retain(|input| {
        !matches!(input.location, Location::Stdin) || !std::mem::replace(&mut stdin_taken, true)
    });
    for (order, input) in (0..).zip(&mut inputs) {
        input.origin.order = order;
    }
    let first = paths.first().or(args.files_from.as_ref());
    Ok(Found {
        inputs,
        first_path: first.map(|path| path.display().to_string()).unwrap_or_default(),
    })
}

pub fn is_stdin(path: &Path) -> bool {
    path.as_os_str() == "-"
}

/// Where this user's runtimes keep their records, whether or not they exist.
pub fn local_paths() -> Vec<PathBuf> {
    let folder = |variable, default| {
        let set = env::var_os(variable).filter(|value| !value.is_empty());
        set.map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(default)))
    };
    let codex = folder("CODEX_HOME", ".codex");
    let rollouts =
        codex.iter().flat_map(|home| ["sessions", "archived_sessions"].map(|name| home.join(name)));
    rollouts
        .chain(
            folder("XDG_DATA_HOME", ".local/share").map(|data| data.join("opencode/opencode.db")),
        )
        .collect()
}

/// Whether a file in a folder is worth opening.
pub fn has_capture_name(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
    let plain = [".zst", ".zstd", ".gz"].iter().find_map(|suffix| name.strip_suffix(suffix));
    name == "opencode.db"
        || [".jsonl", ".ndjson", ".sse"]
            .iter()
            .any(|suffix| plain.unwrap_or(&name).ends_with(suffix))
}

/// Whether Codex named the file, so that it is a capture whatever has become of its bytes.
pub fn has_rollout_name(path: &str) -> bool {
    Path::new(path)
        .file_name()
        .is_some_and(|name| name.as_encoded_bytes().starts_with(b"rollout-2"))
}

/// Adds the file at `path`, or the captures under it in order of name.
pub fn add(path: &Path, template: &Origin, strict: bool, inputs: &mut Vec<Input>) {
    let mut push = |path: &Path, location, walked: bool| {
        let mut origin = template.clone();
        origin.path = path.to_string_lossy().into_owned();
        origin.keep_going |= walked && !strict;
        inputs.push(Input { location, origin, walked });
    };
    if is_stdin(path) {
        return push(path, Location::Stdin, false);
    }
    if !path.is_dir() {
        return push(path, Location::File(path.to_owned()), false);
    }
    for entry in WalkDir::new(path).follow_links(true).sort_by_file_name() {
        match entry {
            Ok(entry) if entry.file_type().is_dir() || !has_capture_name(entry.path()) => {}
            Ok(entry) if entry.file_type().is_file() => {
                push(entry.path(), Location::File(entry.path().to_owned()), true)
            }
            Ok(entry) => push(entry.path(), Location::Skipped, true),
            Err(error) => {
                let at = error.path().unwrap_or(path);
                match error.io_error() {
                    Some(reason) if at.is_dir() || has_capture_name(at) => {
                        push(at, Location::Unlisted(reason.to_string()), at != path);
                    }
                    _ => push(at, Location::Skipped, true),
                }
            }
        }
    }
}

fn listed(list: &Path) -> io::Result<Vec<PathBuf>> {
    let source: Box<dyn Read> =
        if is_stdin(list) { Box::new(io::stdin()) } else { Box::new(fs::File::open(list)?) };
    let mut text = Vec::new();
    open::text(source).read_to_end(&mut text)?;
    let separator = if text.contains(&0) { 0 } else { b'\n' };
    let names =
        text.split(|&byte| byte == separator).map(|name| name.strip_suffix(b"\r").unwrap_or(name));
    // An entry is printed as a path, which a line of a capture must never be.
    if let Some(index) = names.clone().position(|name| name.windows(2).any(|pair| pair == b"{\"")) {
        return Err(io::Error::other(format!("entry {} is JSON, not a path", index + 1)));
    }
    Ok(names.filter(|name| !name.trim_ascii().is_empty()).map(path_from_bytes).collect())
}

#[cfg(unix)]
fn path_from_bytes(name: &[u8]) -> PathBuf {
    <std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(name).into()
}

#[cfg(not(unix))]
fn path_from_bytes(name: &[u8]) -> PathBuf {
    String::from_utf8_lossy(name).into_owned().into()
}
