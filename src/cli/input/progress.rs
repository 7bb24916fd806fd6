//! Shows on a terminal's stderr that a long read is moving.

use std::io::{self, IsTerminal};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};

/// A read that ends sooner than this shows nothing.
const PATIENCE: Duration = Duration::from_millis(400);

pub struct Progress {
    bar: Option<ProgressBar>,
    started: Instant,
    files: usize,
    files_read: AtomicUsize,
    bytes_read: AtomicUsize,
}

impl Progress {
    pub fn new(files: usize) -> Self {
        let style = ProgressStyle::with_template("{spinner} {wide_msg}").ok();
        let style = style.filter(|_| io::stderr().is_terminal());
        let bar = style.map(|style| ProgressBar::new_spinner().with_style(style));
        Self { bar, started: Instant::now(), files, files_read: 0.into(), bytes_read: 0.into() }
    }

    pub fn add_bytes(&self, count: usize) {
        let Some(bar) = &self.bar else { return };
        let bytes = self.bytes_read.fetch_add(count, Ordering::Relaxed) + count;
        if self.started.elapsed() > PATIENCE {
            let (bytes, done) =
                (indicatif::DecimalBytes(bytes as u64), self.files_read.load(Ordering::Relaxed));
            bar.set_message(format!("{done} of {} files, {bytes} read", self.files));
            bar.inc(1);
        }
    }

    pub fn add_file(&self) {
        self.files_read.fetch_add(1, Ordering::Relaxed);
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.iter().for_each(ProgressBar::finish_and_clear);
    }
}
