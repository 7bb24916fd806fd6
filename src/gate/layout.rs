//! Which task and attempt a capture belongs to, by its place in a suite's folder.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use crate::read::{self, store};
use crate::report::TaskAttempt;
use crate::runtimes::{Files, SourceRole};
use crate::{Runtime, Source, State};

/// Items by the file or folder of their task, and then by that of their attempt. The attempt's path
/// is empty for a task that is itself a single attempt, such as `login.jsonl`.
pub type Layout<T> = BTreeMap<PathBuf, BTreeMap<PathBuf, Vec<T>>>;

/// Groups the `items` whose `path` is under `folder` by task and attempt.
pub fn by_task<T>(
    folder: &Path,
    items: impl Iterator<Item = T>,
    path: fn(&T) -> &str,
) -> Layout<T> {
    // The path of a capture is text, with U+FFFD for any byte that is not UTF-8, so the folder is
    // converted in the same way.
    let folder = folder.to_string_lossy();
    let mut tasks = Layout::new();
    for item in items {
        let Ok(below) = Path::new(path(&item)).strip_prefix(&*folder) else { continue };
        let mut entries = below.iter().map(PathBuf::from);
        let [task, attempt] = [entries.next(), entries.next()].map(Option::unwrap_or_default);
        tasks.entry(task).or_default().entry(attempt).or_default().push(item);
    }
    // A task's folder that holds a runtime's own record, such as `sessions`, is one run. All of its
    // entries then belong to one attempt.
    for attempts in tasks.values_mut() {
        if attempts.keys().any(|entry| is_runtime_record(entry)) {
            let items = std::mem::take(attempts).into_values().flatten().collect();
            attempts.insert(PathBuf::new(), items);
        }
    }
    tasks
}

/// Adds an attempt with no items for each folder in which an attempt left no capture.
///
/// A task may have other folders too, such as `logs`. So a folder is an attempt only if it is named
/// by a number, or if it is empty and lies beside attempts. Only tasks `within` are looked at.
pub fn add_empty_attempts<T>(folder: &Path, within: &Path, tasks: &mut Layout<T>) {
    let subfolders = |parent: &Path| {
        let entries = parent.read_dir().into_iter().flatten().flatten();
        let visible = entries.filter(|it| !it.file_name().as_encoded_bytes().starts_with(b"."));
        visible.map(|entry| entry.path()).filter(|path| path.is_dir()).collect::<Vec<_>>()
    };
    let name_of = |path: &Path| PathBuf::from(path.file_name().unwrap_or_default());
    for task in if within == folder { subfolders(folder) } else { vec![within.to_owned()] } {
        let (known, attempts) = (tasks.get(&name_of(&task)), subfolders(&task));
        let is_one_run = known.is_some_and(|attempts| attempts.contains_key(Path::new("")));
        if is_one_run || attempts.iter().any(|path| is_runtime_record(&name_of(path))) {
            continue;
        }
        let has_others = known.is_some();
        for attempt in attempts {
            let is_empty = || attempt.read_dir().is_ok_and(|mut entries| entries.next().is_none());
            if entry_name(&attempt).parse::<u32>().is_ok() || has_others && is_empty() {
                tasks.entry(name_of(&task)).or_default().entry(name_of(&attempt)).or_default();
            }
        }
    }
}

/// Whether a runtime keeps its own record of runs under this name, as Codex does under `sessions`.
fn is_runtime_record(name: &Path) -> bool {
    let mut places = Runtime::agents().flat_map(|runtime| {
        let Files { defaults, entries, .. } = runtime.files;
        let homes = defaults.iter().chain(entries).filter_map(|path| path.split('/').next());
        let entries = entries.iter().filter_map(|entry| entry.rsplit('/').next());
        homes.filter(|home| home.starts_with('.')).chain(entries)
    });
    store::has_store_name(name) || places.any(|place| name == Path::new(place))
}

/// The task and attempt of each capture of `state` that lies under `folder`, as the gate would
/// read them. A runtime's own folder, and the folder of a single run, hold no tasks.
pub fn attempts_by_path(folder: &Path, state: &State) -> HashMap<String, TaskAttempt> {
    let tasks = by_task(folder, state.sources(), |source| &source.origin.path);
    let is_date = |name: &&OsStr| name.as_encoded_bytes().iter().all(u8::is_ascii_digit);
    let above_dates = folder.iter().rfind(|name| !is_date(name)).map(Path::new);
    // A name alone is not enough, since a task may be called `storage` too. The entry must also
    // hold only records.
    let is_record = |it: &&Source| it.format.is_none_or(|it| it.spec().role == SourceRole::Record);
    let records = tasks.iter().filter(|(_, attempts)| attempts.values().flatten().all(is_record));
    let mut entries = records.map(|(entry, _)| entry.as_path()).chain(above_dates);
    if !folder.is_dir() || entries.any(is_runtime_record) {
        return HashMap::new();
    }
    let mut by_path = HashMap::new();
    for (task, attempts) in tasks {
        let task = folder.join(task);
        for (attempt, sources) in attempts {
            let is_only = attempt.as_os_str().is_empty();
            let attempt = if is_only { "1".into() } else { entry_name(&task.join(attempt)) };
            let place = TaskAttempt { task: entry_name(&task), attempt };
            by_path
                .extend(sources.iter().map(|source| (source.origin.path.clone(), place.clone())));
        }
    }
    by_path
}

/// The name of the task or attempt at `entry`. Only the extensions of a capture are removed, so
/// `upgrade-1.2.jsonl.gz` is the task `upgrade-1.2`.
pub fn entry_name(entry: &Path) -> String {
    let mut name = entry.file_name().map_or(entry, Path::new);
    if !entry.is_dir() && read::has_capture_name(name) {
        let stem = |name| Path::new(Path::file_stem(name).unwrap_or(OsStr::new("")));
        let is_compressed = ["gz", "zst", "zstd"]
            .iter()
            .any(|suffix| name.extension().is_some_and(|last| last.eq_ignore_ascii_case(suffix)));
        name = if is_compressed { stem(stem(name)) } else { stem(name) };
    }
    name.to_string_lossy().into_owned()
}
