//! Writes output files so that no existing file is lost, by a crash or by a mistaken flag.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use super::OutputKind;

/// The most links in a row that are followed, which is also Linux's limit.
const MAX_LINKS: usize = 40;

/// Replaces the file at `path` with what `write` writes, whole or not at all.
///
/// A link stays and its target is replaced, with the permissions that it had. A device or a pipe,
/// such as `/dev/stdout`, is written to as it is.
///
/// # Errors
///
/// If `write` or the file system fails. The old file is then unchanged.
pub fn replace_file(
    path: &Path,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    let write_to = |file: &File| {
        let mut out = BufWriter::new(file);
        write(&mut out).and_then(|()| out.flush())
    };
    let Some((temp_file, target)) = temp_file(path)? else {
        return write_to(&File::options().write(true).open(path)?);
    };
    write_to(temp_file.as_file())?;
    temp_file.as_file().sync_all()?;
    Ok(temp_file.persist(target).map(drop)?)
}

/// Checks that [`replace_file`] could write an output of this `kind` to `path`, before the work
/// that is to be saved there.
///
/// # Errors
///
/// If `path` is a folder, is read-only or is a file of another kind, or if no file can be made
/// beside it.
pub fn check_writable(path: &Path, kind: OutputKind) -> io::Result<()> {
    temp_file(path)?;
    kind.check_replaceable(path)
}

/// Creates the temporary file that is to replace `path`, and returns it with the real path of its
/// target. Returns `None` for a device or a pipe, which is written directly.
fn temp_file(path: &Path) -> io::Result<Option<(NamedTempFile, PathBuf)>> {
    let old = path.metadata().ok();
    let names_folder = path.as_os_str().as_encoded_bytes().ends_with(b"/");
    match &old {
        _ if names_folder || path.is_dir() => return Err(io::ErrorKind::IsADirectory.into()),
        Some(old) if !old.is_file() => return Ok(None),
        // A rename would replace even a read-only file, so the permission to write is checked
        // first.
        Some(_) => drop(File::options().write(true).open(path)?),
        None => {}
    }
    let target = target(path)?;
    let temp_file = new_temp_file(target.parent().unwrap_or(&target))?;
    if let Some(old) = old {
        temp_file.as_file().set_permissions(old.permissions())?;
    }
    Ok(Some((temp_file, target)))
}

/// Creates a temporary file in `folder`. Its mode is left to the umask, like that of any new file.
pub(crate) fn new_temp_file(folder: &Path) -> io::Result<NamedTempFile> {
    tempfile::Builder::new().prefix(".truetally-").make_in(folder, |path| File::create_new(path))
}

/// The real path of the file at `path`, with all links resolved. The file need not exist.
fn target(path: &Path) -> io::Result<PathBuf> {
    let mut path = std::path::absolute(path)?;
    for _ in 0..MAX_LINKS {
        let folder = path.parent().unwrap_or(&path).canonicalize()?;
        match fs::read_link(&path) {
            Ok(next) => path = folder.join(next),
            Err(_) => return Ok(folder.join(path.file_name().unwrap_or_default())),
        }
    }
    Err(io::Error::other("too many levels of links"))
}

/// An output would destroy another file of the same command.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{output} and {other} are the same file. Give {output} a file of its own.")]
pub struct SameFile {
    /// The user's name for the output, such as `--summary`.
    pub output: String,
    /// The user's name for the other file.
    pub other: String,
}

/// Refuses outputs that name an input or each other, however the paths are spelt or linked.
///
/// Add the inputs first. Devices and pipes may be shared.
#[derive(Debug, Default)]
pub struct DistinctFiles(Vec<(String, FileIdentity)>);

impl DistinctFiles {
    /// Notes a file that is read, under the `name` by which the user knows it, such as its flag.
    pub fn input(&mut self, name: &str, path: &Path) {
        self.0.extend(FileIdentity::of_path(path).map(|file| (name.to_owned(), file)));
    }

    /// Notes the files to which stdin, stdout and stderr are redirected.
    pub fn standard_streams(&mut self) {
        #[cfg(unix)]
        {
            use std::os::fd::AsFd;
            use std::os::unix::fs::MetadataExt;
            let stdin = io::stdin();
            let stdout = io::stdout();
            let stderr = io::stderr();
            let streams = [stdin.as_fd(), stdout.as_fd(), stderr.as_fd()];
            for (name, stream) in ["stdin", "stdout", "stderr"].into_iter().zip(streams) {
                let file = stream.try_clone_to_owned().and_then(|own| File::from(own).metadata());
                if let Some(file) = file.ok().filter(|file| file.is_file()) {
                    let id = file_id::FileId::new_inode(file.dev(), file.ino());
                    self.0.push((name.to_owned(), FileIdentity::Existing(id)));
                }
            }
        }
    }

    /// Notes a file that is written.
    ///
    /// # Errors
    ///
    /// If the file is one of those that were noted before.
    pub fn output(&mut self, name: &str, path: &Path) -> Result<(), SameFile> {
        let Some(file) = FileIdentity::of_path(path) else { return Ok(()) };
        if let Some((other, _)) = self.0.iter().find(|(_, other)| *other == file) {
            return Err(SameFile { output: name.to_owned(), other: other.clone() });
        }
        self.0.push((name.to_owned(), file));
        Ok(())
    }
}

/// Tells regular files apart, however they are named.
#[derive(Debug, PartialEq)]
enum FileIdentity {
    Existing(file_id::FileId),
    /// The file is yet to be made, at this real path.
    Planned(PathBuf),
}

impl FileIdentity {
    fn of_path(path: &Path) -> Option<Self> {
        match path.metadata() {
            Ok(file) if file.is_file() => file_id::get_file_id(path).ok().map(Self::Existing),
            Ok(_) => None,
            Err(_) => target(path).ok().map(Self::Planned),
        }
    }
}
