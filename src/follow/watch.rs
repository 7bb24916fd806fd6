//! Says when to look at the followed paths.
//!
//! Notifications make a change show at once, and nothing relies on them. macOS reports no append
//! until the writer closes the file, network mounts report nothing, and Linux may have no watches
//! left. So two timers always run as well.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use notify::{Config, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};

use crate::read::store;

/// How often the files that are being written are looked at.
const RECHECK_INTERVAL: Duration = Duration::from_millis(100);

/// How often every file is, unless there are so many that this would cost too much.
const SWEEP_INTERVAL: Duration = Duration::from_millis(500);

/// A timer rests this many times as long as its last idle look took, so it uses 1% of a core.
const REST_PER_WORK: u32 = 100;

/// Repeats a look, less often if it is costly.
pub struct Timer {
    interval: Duration,
    rest_per_work: u32,
    due: Instant,
}

impl Timer {
    fn new(interval: Duration) -> Self {
        Self { interval, rest_per_work: REST_PER_WORK, due: Instant::now() + interval }
    }

    /// Calls `look` if its time has come. It says whether it found anything, and so does this.
    pub fn when_due<E>(&mut self, look: impl FnOnce() -> Result<bool, E>) -> Result<bool, E> {
        /// A look may have been slow only because the machine was busy or asleep.
        const LONGEST_REST: Duration = Duration::from_secs(10);
        let start = Instant::now();
        if start < self.due {
            return Ok(false);
        }
        let found = look();
        let work = if matches!(found, Ok(false)) { start.elapsed() } else { Duration::ZERO };
        self.due = Instant::now() + (work * self.rest_per_work).clamp(self.interval, LONGEST_REST);
        found
    }
}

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
}

pub struct Watch {
    roots: Vec<Root>,
    watcher: Option<RecommendedWatcher>,
    reports: Arc<Mutex<Reports>>,
    /// For the files that are being written.
    pub recheck: Timer,
    /// For all files.
    sweep: Timer,
}

impl Watch {
    /// `wake` is called from another thread whenever there are [`changes`](Self::changes).
    pub fn new(paths: &[PathBuf], poll: bool, wake: impl Fn() + Send + 'static) -> Self {
        let root =
            |path: &PathBuf| Root { named: path.clone(), real: path.clone(), is_file: false };
        let reports = Arc::<Mutex<Reports>>::default();
        let shared = reports.clone();
        let report = move |event: notify::Result<notify::Event>| {
            let mut reports = shared.lock().unwrap_or_else(PoisonError::into_inner);
            match event {
                Ok(event) => {
                    reports.overflowed |= event.need_rescan();
                    reports.paths.extend(event.paths);
                }
                Err(_) => reports.failed = true,
            }
            wake();
        };
        // Our own reading must not wake us, and SQLite sets the owner of the files that it opens.
        let config =
            Config::default().with_event_kinds(EventKindMask::CORE - EventKindMask::MODIFY_META);
        // The watcher would take each link as often as there are ways to it. Sweeps cover links.
        let config = config.with_follow_symlinks(false);
        let is_wanted = !poll && !paths.is_empty();
        let mut watch = Self {
            roots: paths.iter().map(root).collect(),
            watcher: is_wanted.then(|| RecommendedWatcher::new(report, config).ok()).flatten(),
            reports,
            recheck: Timer::new(RECHECK_INTERVAL),
            sweep: Timer::new(SWEEP_INTERVAL),
        };
        if watch.watcher.is_none() || watch.arm().is_err() {
            watch.sweep_at_any_cost();
        }
        watch
    }

    fn sweep_at_any_cost(&mut self) {
        self.sweep = Timer { rest_per_work: 0, ..Timer::new(SWEEP_INTERVAL) };
    }

    /// Lets the timers use a tenth of a core, for a budget that must notice spending soon.
    pub fn hurry(&mut self) {
        for timer in [&mut self.recheck, &mut self.sweep] {
            *timer = Timer { rest_per_work: 10, ..Timer::new(RECHECK_INTERVAL) };
        }
    }

    /// Watches each folder, and the nearest folder above each path, where it is made or replaced.
    fn arm(&mut self) -> notify::Result<()> {
        let Some(watcher) = &mut self.watcher else { return Ok(()) };
        for root in &mut self.roots {
            (root.real, root.is_file) = (resolve(&root.named), root.named.is_file());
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

    /// Sets the watches again, until no folder on the way to a root has appeared meanwhile.
    fn rearm(&mut self) {
        let depths = |roots: &[Root]| -> Vec<_> {
            roots.iter().map(|root| root.real.ancestors().position(Path::exists)).collect()
        };
        let mut before = Vec::new();
        while before != depths(&self.roots) {
            before = depths(&self.roots);
            if self.arm().is_err() {
                self.sweep_at_any_cost();
            }
        }
    }

    /// Whether a link on the way to a root now leads elsewhere, of which no watch tells.
    fn has_root_moved(&self) -> bool {
        self.watcher.is_some() && self.roots.iter().any(|root| resolve(&root.named) != root.real)
    }

    /// When the next timer is due.
    pub fn due(&self) -> Option<Instant> {
        (!self.roots.is_empty()).then(|| self.recheck.due.min(self.sweep.due))
    }

    /// Like [`Timer::when_due`], for a look at every file.
    pub fn sweep_when_due<E>(&mut self, look: impl FnOnce() -> Result<bool, E>) -> Result<bool, E> {
        if self.sweep.due <= Instant::now() && self.has_root_moved() {
            self.rearm();
        }
        self.sweep.when_due(look)
    }

    /// The files and folders that the system has reported, named as the user would name them.
    pub fn changes(&mut self) -> Vec<PathBuf> {
        let Reports { paths, overflowed, failed } =
            std::mem::take(&mut *self.reports.lock().unwrap_or_else(PoisonError::into_inner));
        let (mut changed, mut is_stale) = (BTreeSet::new(), overflowed);
        for path in paths.into_iter().map(|path| store::owner(&path).unwrap_or(path)) {
            for root in &self.roots {
                is_stale |= !root.is_file && root.real.starts_with(&path);
                let rest = path.strip_prefix(&root.real).ok();
                changed.extend(rest.map(|rest| root.named.iter().chain(rest).collect::<PathBuf>()));
            }
        }
        if failed {
            self.sweep_at_any_cost();
        }
        if is_stale || !changed.is_empty() && self.has_root_moved() {
            self.rearm();
            changed.extend(self.roots.iter().map(|root| root.named.clone()));
        }
        changed.into_iter().collect()
    }
}

/// `path` without links, as far as it exists.
fn resolve(path: &Path) -> PathBuf {
    let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    let real = path.ancestors().find_map(|above| {
        Some(above.canonicalize().ok()?.iter().chain(path.strip_prefix(above).ok()?).collect())
    });
    real.unwrap_or(path)
}
