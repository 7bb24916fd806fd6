//! Says which of the followed paths may have changed.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::mpsc::SyncSender;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use notify::{Config, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use walkdir::WalkDir;

use super::Event;
use truetally::read::has_capture_name;

const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// What the system has reported. A set, so that a burst of writes costs one look.
#[derive(Default)]
struct Reports {
    paths: BTreeSet<PathBuf>,
    /// Some reports were dropped.
    overflowed: bool,
    /// Some folder could not be watched.
    failed: bool,
}

struct Root {
    /// As the user wrote it.
    named: PathBuf,
    /// As the system reports it.
    real: PathBuf,
    is_file: bool,
    /// A link on the way could be turned elsewhere, of which no watch would tell.
    is_linked: bool,
}

pub struct Watch {
    roots: Vec<Root>,
    watcher: Option<RecommendedWatcher>,
    reports: Arc<Mutex<Reports>>,
    /// Notifications cannot be relied on, so everything is polled.
    is_polling: bool,
    /// The links within the folders. What they lead to is not watched, so they are polled.
    links: BTreeSet<PathBuf>,
    next_poll: Instant,
}

impl Watch {
    pub fn new(paths: &[PathBuf], poll: bool, engine: SyncSender<Event>) -> Result<Self> {
        let root = |path: &PathBuf| Root {
            named: path.clone(),
            real: path.clone(),
            is_file: false,
            is_linked: false,
        };
        let mut watch = Self {
            roots: paths.iter().map(root).collect(),
            watcher: None,
            reports: Arc::default(),
            is_polling: poll,
            links: BTreeSet::new(),
            next_poll: Instant::now() + POLL_INTERVAL,
        };
        if poll || paths.is_empty() {
            return Ok(watch);
        }
        let reports = watch.reports.clone();
        let report = move |event: notify::Result<notify::Event>| {
            let mut reports = reports.lock().unwrap_or_else(PoisonError::into_inner);
            match event {
                Ok(event) => {
                    reports.overflowed |= event.need_rescan();
                    reports.paths.extend(event.paths);
                }
                Err(_) => reports.failed = true,
            }
            // With a full queue, the engine is about to wake anyway.
            let _ = engine.try_send(Event::Wake);
        };
        // Our own reading must not wake us, and SQLite sets the owner of the files that it opens.
        let kinds = EventKindMask::CORE - EventKindMask::MODIFY_META;
        let armed = RecommendedWatcher::new(report, Config::default().with_event_kinds(kinds))
            .and_then(|watcher| {
                watch.watcher = Some(watcher);
                watch.arm()
            });
        armed.context("cannot watch for changes (--poll needs no watches)")?;
        watch.find_links(paths);
        Ok(watch)
    }

    /// Watches each folder, and the nearest folder above each path, where it is made or replaced.
    fn arm(&mut self) -> notify::Result<()> {
        let Some(watcher) = &mut self.watcher else { return Ok(()) };
        for root in &mut self.roots {
            (root.real, root.is_file) = (resolve(&root.named), root.named.is_file());
            root.is_linked = root.named.ancestors().any(Path::is_symlink);
        }
        let folders: Vec<_> = self.roots.iter().filter(|root| root.real.is_dir()).collect();
        for root in &self.roots {
            let above = root.real.ancestors().skip(1).find(|folder| folder.is_dir());
            let is_covered = |path: &&Path| folders.iter().any(|root| path.starts_with(&root.real));
            if let Some(above) = above.filter(|above| !is_covered(above)) {
                let watched = watcher.watch(above, RecursiveMode::NonRecursive);
                // A folder can be followed even if the one above it may not be read.
                watched.or_else(|error| if root.real.is_dir() { Ok(()) } else { Err(error) })?;
            }
        }
        folders.iter().try_for_each(|root| watcher.watch(&root.real, RecursiveMode::Recursive))
    }

    fn find_links<'a>(&mut self, paths: impl IntoIterator<Item = &'a PathBuf>) {
        let links = paths.into_iter().flat_map(|path| links_at(path));
        // A root is watched where it leads.
        self.links.extend(links.filter(|link| self.roots.iter().all(|root| root.named != *link)));
    }

    pub fn due(&self) -> Option<Instant> {
        let has_links = !self.links.is_empty() || self.roots.iter().any(|root| root.is_linked);
        (self.is_polling || has_links).then_some(self.next_poll)
    }

    /// The files and folders to look at, named as the user would name them.
    pub fn changes(&mut self) -> Vec<PathBuf> {
        let Reports { paths, overflowed, mut failed } =
            std::mem::take(&mut *self.reports.lock().unwrap_or_else(PoisonError::into_inner));
        let (mut changed, mut is_stale) = (BTreeSet::new(), overflowed);
        for path in paths.iter().map(|path| database_of(path)) {
            for root in &self.roots {
                is_stale |= !root.is_file && root.real.starts_with(path.as_ref());
                changed.extend(
                    path.strip_prefix(&root.real)
                        .ok()
                        .map(|rest| root.named.iter().chain(rest).collect::<PathBuf>()),
                );
            }
        }
        let now = Instant::now();
        let mut is_due = self.due().is_some_and(|due| due <= now);
        if self.watcher.is_some() && (is_due || !changed.is_empty()) {
            is_stale |= self.roots.iter().any(|root| resolve(&root.named) != root.real);
        }
        if is_stale {
            // Whatever is made while the watches are being set must be watched too.
            let present = |roots: &[Root]| -> Vec<_> {
                let depth = |root: &Root| root.real.ancestors().position(Path::exists);
                roots.iter().map(depth).collect()
            };
            let mut before = Vec::new();
            while before != present(&self.roots) {
                before = present(&self.roots);
                failed |= self.arm().is_err();
            }
        }
        self.is_polling |= failed;
        is_due |= failed;
        if is_stale || is_due && self.is_polling {
            changed.extend(self.roots.iter().map(|root| root.named.clone()));
        }
        if !self.is_polling {
            self.find_links(&changed);
        }
        if is_due {
            self.next_poll = now + POLL_INTERVAL;
            self.links.retain(|link| link.is_symlink());
            changed.extend(self.links.iter().cloned());
        }
        changed.into_iter().collect()
    }
}

/// The links at or under `path` that may lead to captures, and not back up to themselves.
fn links_at(path: &Path) -> impl Iterator<Item = PathBuf> {
    let entries = WalkDir::new(path).into_iter().flatten();
    entries.filter(|entry| entry.path_is_symlink()).map(|entry| entry.into_path()).filter(|link| {
        let is_loop = link.parent().is_some_and(|above| resolve(above).starts_with(resolve(link)));
        (has_capture_name(link) || !link.is_file()) && !is_loop
    })
}

/// The database, if `path` is its write-ahead log, and else `path`.
fn database_of(path: &Path) -> std::borrow::Cow<'_, Path> {
    let name = path.file_name().and_then(|name| name.to_str()?.strip_suffix("-wal"));
    name.map_or(path.into(), |name| path.with_file_name(name).into())
}

/// `path` without links, as far as it exists.
fn resolve(path: &Path) -> PathBuf {
    let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    let real = path.ancestors().find_map(|above| {
        Some(above.canonicalize().ok()?.iter().chain(path.strip_prefix(above).ok()?).collect())
    });
    real.unwrap_or(path)
}
