//! Tells a progress bar how far a read has got.

/// Receives the progress of a long read. Any worker thread may call it.
pub trait Progress: Send + Sync {
    /// This many files are about to be read.
    fn begin(&self, _files: usize) {}
    /// This many more bytes were read.
    fn add_bytes(&self, _count: usize) {}
    /// One more file was read.
    fn add_file(&self) {}
    /// The read is over.
    fn end(&self) {}
}

impl Progress for () {}
