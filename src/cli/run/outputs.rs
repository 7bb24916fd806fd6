//! The files that `run` writes. Each is tried before the agent starts to spend.

use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;
use tempfile::NamedTempFile;

use super::Args;
use crate::cli::output;

/// Tells regular files apart, however they are named. Devices and pipes may be shared.
#[derive(PartialEq)]
enum Identity {
    Inode(u64, u64),
    /// Where a file that does not exist yet would be made.
    Path(PathBuf),
}

impl Identity {
    fn of_path(path: &Path) -> Option<Self> {
        match path.metadata() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            found => return Self::of(found),
        }
        let folder = std::path::absolute(path).ok()?.parent()?.canonicalize().ok()?;
        match path.read_link() {
            Ok(target) => Self::of_path(&folder.join(target)),
            Err(_) => Some(Self::Path(folder.join(path.file_name()?))),
        }
    }

    fn of_descriptor(descriptor: BorrowedFd<'_>) -> Option<Self> {
        Self::of(descriptor.try_clone_to_owned().and_then(|own| File::from(own).metadata()))
    }

    fn of(file: io::Result<Metadata>) -> Option<Self> {
        file.ok().filter(Metadata::is_file).map(|file| Self::Inode(file.dev(), file.ino()))
    }
}

/// Refuses an output that would destroy another file of the same command.
pub fn check_distinct(args: &Args) -> Result<()> {
    let named = |path: &Option<PathBuf>| Identity::of_path(path.as_ref()?);
    let mut others = vec![
        ("stdin", Identity::of_descriptor(io::stdin().as_fd())),
        ("stdout", Identity::of_descriptor(io::stdout().as_fd())),
        ("stderr", Identity::of_descriptor(io::stderr().as_fd())),
        ("--binding", named(&args.bindings.binding)),
    ];
    let ledger = args.watching.ledger()?;
    for (flag, path) in
        [("--ledger", &ledger), ("--capture", &args.capture), ("--summary", &args.summary)]
    {
        let file = named(path);
        if let Some((other, _)) = others.iter().find(|(_, other)| file.is_some() && *other == file)
        {
            bail!("{flag} and {other} are the same file. Give {flag} a file of its own.");
        }
        others.push((flag, file));
    }
    Ok(())
}

/// A file that appears whole or not at all.
pub struct SummaryFile(PathBuf);

impl SummaryFile {
    /// Checks that `path` can be written, and removes the summary of an earlier run.
    pub fn prepare(path: &Path) -> Result<Self> {
        let prepare = || {
            // The agent may change what a relative path or a link leads to.
            let file = Self(path.canonicalize().or_else(|_| std::path::absolute(path))?);
            let names_folder = path.as_os_str().as_encoded_bytes().ends_with(b"/");
            let is_other = file.0.exists() && !file.0.is_file();
            ensure!(!names_folder && !is_other, "it is not a regular file");
            file.draft()?;
            match fs::remove_file(&file.0) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error.into()),
                _ => Ok(file),
            }
        };
        prepare().with_context(|| format!("cannot write the summary to {}", path.display()))
    }

    fn draft(&self) -> io::Result<NamedTempFile> {
        let mut builder = tempfile::Builder::new();
        // The umask narrows this, as it does for any new file.
        builder.prefix(".truetally-").permissions(Permissions::from_mode(0o666));
        builder.tempfile_in(self.0.parent().unwrap_or(&self.0))
    }

    pub fn write(&self, summary: &impl Serialize) -> Result<()> {
        let write = || -> io::Result<()> {
            let (mut draft, mut json) = (self.draft()?, Vec::new());
            output::json_line(&mut json, summary)?;
            draft.write_all(&json)?;
            draft.as_file().sync_all()?;
            Ok(draft.persist(&self.0).map(drop)?)
        };
        write().with_context(|| format!("cannot write the summary to {}", self.0.display()))
    }
}

/// Opens an empty file that only this user may read, even if it was there with another mode.
pub fn capture(path: &Path) -> Result<File> {
    let open = || -> io::Result<File> {
        let file =
            File::options().write(true).create(true).truncate(true).mode(0o600).open(path)?;
        if file.metadata()?.is_file() {
            file.set_permissions(Permissions::from_mode(0o600))?;
        }
        Ok(file)
    };
    open().with_context(|| format!("cannot write the capture to {}", path.display()))
}
