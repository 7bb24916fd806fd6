//! `truetally._native`: the library's `embed` module, for the Python code beside this file.

#![forbid(unsafe_code)]

use std::path::PathBuf;
use std::sync::mpsc;
use std::time::Duration;

use pyo3::prelude::*;
use truetally::embed::{self, Cancel, Job};

pyo3::import_exception!(truetally, Error);

/// How soon long work notices Ctrl-C.
const SIGNAL_CHECK: Duration = Duration::from_millis(50);
/// How much is fed between two looks for Ctrl-C.
const SLICE_BYTES: usize = 1 << 20;

fn raise(error: embed::Error) -> PyErr {
    Error::new_err((error.message, error.code, error.path, error.line))
}

/// Runs short work on this thread, without the GIL.
fn call<T: Send>(
    py: Python<'_>,
    work: impl FnOnce() -> Result<T, embed::Error> + Send,
) -> PyResult<T> {
    py.detach(|| embed::catching(work)).map_err(raise)
}

/// Waits for long work without the GIL, and cancels it if a signal handler raises.
fn wait<T: Send + 'static>(
    py: Python<'_>,
    work: impl FnOnce(&Cancel) -> Result<T, embed::Error> + Send + 'static,
) -> PyResult<T> {
    let (sender, results) = mpsc::channel();
    let job = Job::start(work, move |result| drop(sender.send(result)));
    py.detach(move || {
        loop {
            if let Ok(result) = results.recv_timeout(SIGNAL_CHECK) {
                return result.map_err(raise);
            }
            // A daemon thread cannot attach once the interpreter is shutting down.
            let signals = Python::try_attach(|py| py.check_signals());
            signals.transpose().inspect_err(|_| job.cancel())?;
        }
    })
}

#[pyfunction]
fn sum(py: Python<'_>, paths: Vec<PathBuf>, options: String) -> PyResult<String> {
    wait(py, move |cancel| embed::sum(paths, &options, cancel))
}

#[pyfunction]
fn steps(py: Python<'_>, envelope: &[u8]) -> PyResult<String> {
    call(py, || embed::steps(envelope))
}

#[pyclass(frozen, module = "truetally._native")]
struct Reconciler(embed::Reconciler);

#[pymethods]
impl Reconciler {
    #[new]
    fn new(py: Python<'_>, options: &str) -> PyResult<Self> {
        call(py, || embed::Reconciler::new(options)).map(Self)
    }

    fn feed(&self, py: Python<'_>, source: &str, data: &[u8]) -> PyResult<()> {
        data.chunks(SLICE_BYTES).try_for_each(|slice| {
            py.check_signals()?;
            call(py, || self.0.feed(source, slice))
        })
    }

    fn end(&self, py: Python<'_>, source: &str) -> PyResult<()> {
        call(py, || self.0.end(source))
    }

    fn totals(&self, py: Python<'_>) -> PyResult<String> {
        call(py, || self.0.totals())
    }

    fn read(&self, py: Python<'_>, paths: Vec<PathBuf>) -> PyResult<()> {
        let reconciler = self.0.clone();
        wait(py, move |cancel| reconciler.read(paths, cancel))
    }

    fn merge(&self, py: Python<'_>, saved: &[u8]) -> PyResult<()> {
        let (reconciler, saved) = (self.0.clone(), saved.to_vec());
        wait(py, move |_| reconciler.merge(&saved))
    }

    fn summary(&self, py: Python<'_>) -> PyResult<String> {
        let reconciler = self.0.clone();
        wait(py, move |_| reconciler.summary())
    }

    fn save(&self, py: Python<'_>) -> PyResult<Vec<u8>> {
        let reconciler = self.0.clone();
        wait(py, move |_| reconciler.save())
    }
}

#[pyclass(frozen, module = "truetally._native")]
struct Following(embed::Following);

#[pymethods]
impl Following {
    #[new]
    fn new(py: Python<'_>, paths: Vec<PathBuf>, options: String) -> PyResult<Self> {
        wait(py, move |_| embed::Following::start(paths, &options)).map(Self)
    }

    fn next(&self, py: Python<'_>) -> PyResult<Option<String>> {
        let following = self.0.clone();
        wait(py, move |cancel| following.next(cancel))
    }

    fn stop(&self) {
        self.0.stop();
    }

    fn finish(&self, py: Python<'_>) -> PyResult<String> {
        let following = self.0.clone();
        wait(py, move |_| following.finish())
    }
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::{Following, Reconciler, steps, sum};
    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
