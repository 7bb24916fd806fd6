//! A spinner on stderr, which shows how far a long read has got.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use indicatif::{DecimalBytes, ProgressBar, ProgressStyle};

use crate::read::Progress;

/// A read that ends sooner than this shows nothing.
const DELAY: Duration = Duration::from_millis(400);

#[derive(Default)]
pub struct Spinner(Mutex<Option<Counts>>);

struct Counts {
    bar: ProgressBar,
    files: usize,
    files_read: usize,
    bytes_read: u64,
}

impl Spinner {
    fn counts(&self) -> MutexGuard<'_, Option<Counts>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Progress for Spinner {
    fn begin(&self, files: usize) {
        let style = ProgressStyle::with_template("{spinner} {wide_msg}").ok();
        let bar = style.map(|style| ProgressBar::new_spinner().with_style(style));
        *self.counts() = bar.map(|bar| Counts { bar, files, files_read: 0, bytes_read: 0 });
    }

    fn add_bytes(&self, count: usize) {
        let Some(Counts { bar, files, files_read, bytes_read }) = &mut *self.counts() else {
            return;
        };
        *bytes_read += count as u64;
        if bar.elapsed() > DELAY {
            let bytes = DecimalBytes(*bytes_read);
            bar.set_message(format!("{files_read} of {files} files, {bytes} read"));
            bar.inc(1);
        }
    }

    fn add_file(&self) {
        if let Some(counts) = &mut *self.counts() {
            counts.files_read += 1;
        }
    }

    fn end(&self) {
        if let Some(counts) = self.counts().take() {
            counts.bar.finish_and_clear();
        }
    }
}
