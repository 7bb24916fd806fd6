//! Tells the caller how far a read has got, and lets the caller cancel it.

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
    /// Whether the caller wants the read to stop. This is asked after every chunk and every file.
    /// Once it is `true` it must stay so. The read then fails, and never gives a partial total.
    fn is_cancelled(&self) -> bool {
        false
    }
}

impl Progress for () {}
