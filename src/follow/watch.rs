//! Says when to check the followed paths for changes.
//!
//! The system's notifications make a change show at once, but they are not reliable. macOS reports
//! no append until the writer closes the file, network mounts report nothing, and Linux may have no
//! watches left. So two timers always run as well.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use notify::{Config, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};

use crate::read::store;

/// How often the open files and the stores are checked.
const RECHECK_INTERVAL: Duration = Duration::from_millis(100);

/// How often every file is checked, unless there are so many that this would cost too much.
const SWEEP_INTERVAL: Duration = Duration::from_millis(500);

/// After a check that found nothing, a timer waits this many times as long as the check took. An
/// idle follower thus uses about 1% of a core.
const SLEEP_FACTOR: u32 = 100;

/// Repeats a check at an interval, which grows if the check is slow.
pub struct Timer {
    interval: Duration,
    sleep_factor: u32,
    due: Instant,
}

impl Timer {
    fn new(interval: Duration) -> Self {
        Self { interval, sleep_factor: SLEEP_FACTOR, due: Instant::now() + interval }
    }

    /// Calls `check` if the timer is due. Returns whether `check` ran and found a change.
    pub fn when_due<E>(&mut self, check: impl FnOnce() -> Result<bool, E>) -> Result<bool, E> {
        /// The longest wait. A check may have been slow only because the machine was busy or
        /// asleep.
        const LONGEST_SLEEP: Duration = Duration::from_secs(10);
        let start = Instant::now();
        if start < self.due {
            return Ok(false);
        }
        let found = check();
        let work = if matches!(found, Ok(false)) { start.elapsed() } else { Duration::ZERO };
        self.due = Instant::now() + (work * self.sleep_factor).clamp(self.interval, LONGEST_SLEEP);
        found
    }
}

/// The notifications since the last call of [`Watch::changes`]. The paths are a set, so that a
/// burst of writes causes one reading.
#[derive(Default)]
struct Notifications {
    paths: BTreeSet<PathBuf>,
    /// The system has dropped some notifications.
    overflowed: bool,
    /// Some folder could not be watched.
    failed: bool,
}

/// One followed path.
struct Root {
    /// The path as the user wrote it.
    named: PathBuf,
    /// The path without links, as notifications name it.
    real: PathBuf,
    is_file: bool,
}

/// The notifications and the timers for a set of paths.
pub struct Watch {
    roots: Vec<Root>,
    watcher: Option<RecommendedWatcher>,
    notifications: Arc<Mutex<Notifications>>,
    /// The timer for the open files and the stores.
    pub recheck: Timer,
    /// The timer for a sweep, which checks every file.
    sweep: Timer,
}

impl Watch {
    /// Starts to watch `paths`, with timers alone if `poll` is set. `wake` is called from another
    /// thread whenever there are [`changes`](Self::changes).
    pub fn new(paths: &[PathBuf], poll: bool, wake: impl Fn() + Send + 'static) -> Self {
        let root =
            |path: &PathBuf| Root { named: path.clone(), real: path.clone(), is_file: false };
        let notifications = Arc::<Mutex<Notifications>>::default();
        let shared = notifications.clone();
        let report = move |event: notify::Result<notify::Event>| {
            let mut notifications = shared.lock().unwrap_or_else(PoisonError::into_inner);
            match event {
                Ok(event) => {
                    notifications.overflowed |= event.need_rescan();
                    notifications.paths.extend(event.paths);
                }
                Err(_) => notifications.failed = true,
            }
            wake();
        };
        // Our own reading must not wake us. That includes changes of metadata, since SQLite sets
        // the owner of the files that it opens.
        let config =
            Config::default().with_event_kinds(EventKindMask::CORE - EventKindMask::MODIFY_META);
        // The watcher would follow a link once for each path that leads to it. Sweeps cover linked
        // folders instead.
        let config = config.with_follow_symlinks(false);
        let is_wanted = !poll && !paths.is_empty();
        let mut watch = Self {
            roots: paths.iter().map(root).collect(),
            watcher: is_wanted.then(|| RecommendedWatcher::new(report, config).ok()).flatten(),
            notifications,
            recheck: Timer::new(RECHECK_INTERVAL),
            sweep: Timer::new(SWEEP_INTERVAL),
        };
        if watch.watcher.is_none() || watch.set_watches().is_err() {
            watch.sweep_at_full_rate();
        }
        watch
    }

    /// Keeps the sweep at its full rate however slow it is, because notifications are not working.
    fn sweep_at_full_rate(&mut self) {
        self.sweep = Timer { sleep_factor: 0, ..Timer::new(SWEEP_INTERVAL) };
    }

    /// Lets the timers use a tenth of a core, for a budget that must notice spending soon.
    pub fn speed_up(&mut self) {
        for timer in [&mut self.recheck, &mut self.sweep] {
            *timer = Timer { sleep_factor: 10, ..Timer::new(RECHECK_INTERVAL) };
        }
    }

    /// Watches each root that is a folder. Also watches the nearest folder above each root, to
    /// learn when the root is created or replaced.
    fn set_watches(&mut self) -> notify::Result<()> {
        let Some(watcher) = &mut self.watcher else { return Ok(()) };
        for root in &mut self.roots {
            root.real = resolve(&root.named);
            root.is_file = root.named.is_file();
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

    /// Sets the watches again. This repeats if a folder on the way to a root appears in the
    /// meantime, as during `mkdir -p`.
    fn reset_watches(&mut self) {
        let depths = |roots: &[Root]| -> Vec<_> {
            roots.iter().map(|root| root.real.ancestors().position(Path::exists)).collect()
        };
        let mut before = Vec::new();
        while before != depths(&self.roots) {
            before = depths(&self.roots);
            if self.set_watches().is_err() {
                self.sweep_at_full_rate();
            }
        }
    }

    /// Whether a link on the way to a root now leads elsewhere. No notification reports that.
    fn has_root_moved(&self) -> bool {
        self.watcher.is_some() && self.roots.iter().any(|root| resolve(&root.named) != root.real)
    }

    /// When the next timer is due.
    pub fn due(&self) -> Option<Instant> {
        (!self.roots.is_empty()).then(|| self.recheck.due.min(self.sweep.due))
    }

    /// Like [`Timer::when_due`], for the sweep. The watches are set again first if a root has
    /// moved.
    pub fn sweep_when_due<E>(
        &mut self,
        check: impl FnOnce() -> Result<bool, E>,
    ) -> Result<bool, E> {
        if self.sweep.due <= Instant::now() && self.has_root_moved() {
            self.reset_watches();
        }
        self.sweep.when_due(check)
    }

    /// Returns the files and folders that the system has reported, spelt as under the roots that
    /// the user gave. A side file such as `opencode.db-wal` is reported as its store.
    pub fn changes(&mut self) -> Vec<PathBuf> {
        let Notifications { paths, overflowed, failed } =
            std::mem::take(&mut *self.notifications.lock().unwrap_or_else(PoisonError::into_inner));
        let mut changed = BTreeSet::new();
        let mut is_stale = overflowed;
        for path in paths.into_iter().map(|path| store::owner(&path).unwrap_or(path)) {
            for root in &self.roots {
                is_stale |= !root.is_file && root.real.starts_with(&path);
                let rest = path.strip_prefix(&root.real).ok();
                changed.extend(rest.map(|rest| root.named.iter().chain(rest).collect::<PathBuf>()));
            }
        }
        if failed {
            self.sweep_at_full_rate();
        }
        if is_stale || !changed.is_empty() && self.has_root_moved() {
            self.reset_watches();
            changed.extend(self.roots.iter().map(|root| root.named.clone()));
        }
        changed.into_iter().collect()
    }
}

/// Makes `path` absolute, and resolves the links in the part of it that exists.
fn resolve(path: &Path) -> PathBuf {
    let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    let real = path.ancestors().find_map(|above| {
        Some(above.canonicalize().ok()?.iter().chain(path.strip_prefix(above).ok()?).collect())
    });
    real.unwrap_or(path)
}
