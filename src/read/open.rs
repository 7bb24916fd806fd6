//! Opens a capture as UTF-8 text, however it was compressed or encoded.

use std::fs::File;
use std::io::{self, Cursor, Read, Seek};
use std::path::{Path, PathBuf};

use super::{decompress, encoding, store};

/// From this size on, it pays to decode one file on several threads.
pub const LARGE_BYTES: u64 = 16 << 20;

/// How many bytes are read to tell a file's kind. Every event is longer, so waiting for them does
/// not delay a live stream.
const MAGIC_BYTES: u64 = 8;

/// An opened capture.
pub enum Opened {
    /// Text that must be read from start to end.
    Text(Text),
    /// A large file of plain UTF-8, with its length.
    Large(File, u64),
    /// A database or a tree of files, which the module `store` opens by this path.
    Store(PathBuf),
}

impl Opened {
    /// Returns the text for reading from start to end. A store has no text, and gives an error.
    pub fn into_text(self) -> io::Result<Text> {
        match self {
            Self::Text(text) => Ok(text),
            Self::Large(file, _) => Ok(Text { bytes: Box::new(file), is_compressed: false }),
            Self::Store(_) => Err(io::Error::other("This is a database, not text")),
        }
    }
}

/// UTF-8 that can only be read from start to end.
pub struct Text {
    bytes: Box<dyn Read + Send>,
    pub is_compressed: bool,
}

impl Read for Text {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.bytes.read(buffer)
    }
}

/// Whether `path` is `-`.
pub fn is_stdin(path: &Path) -> bool {
    path.as_os_str() == "-"
}

/// Opens the file at `path`, or stdin for `-`.
pub fn file_or_stdin(path: &Path) -> io::Result<Opened> {
    if is_stdin(path) { bytes(io::stdin()).map(Opened::Text) } else { file(path) }
}

/// Opens bytes that can only be read from start to end.
pub fn bytes(mut source: impl Read + Send + 'static) -> io::Result<Text> {
    stream(magic(&mut source)?, source)
}

pub fn file(path: &Path) -> io::Result<Opened> {
    let opened = File::open(path).and_then(|mut file| Ok((magic(&mut file)?, file)));
    let (magic, mut file) = match opened {
        Err(_) if path.is_dir() && store::is_store(path) => return Ok(Opened::Store(path.into())),
        opened => opened?,
    };
    let len = file.metadata()?.len();
    match magic.as_slice() {
        magic if store::has_store_magic(magic) => Ok(Opened::Store(path.to_owned())),
        magic if len >= LARGE_BYTES && is_plain(magic) => {
            file.rewind()?;
            Ok(Opened::Large(file, len))
        }
        _ => stream(magic, file).map(Opened::Text),
    }
}

/// Whether a file that starts with `magic` is UTF-8 text as it lies on disk.
pub fn is_plain(magic: &[u8]) -> bool {
    !(encoding::is_utf16(magic)
        || decompress::is_compressed(magic)
        || store::has_store_magic(magic))
}

/// The first bytes of `source`, which tell what kind of file it is.
pub fn magic(source: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut magic = Vec::with_capacity(MAGIC_BYTES as usize);
    source.take(MAGIC_BYTES).read_to_end(&mut magic)?;
    Ok(magic)
}

fn stream(magic: Vec<u8>, rest: impl Read + Send + 'static) -> io::Result<Text> {
    let is_compressed = decompress::is_compressed(&magic);
    let bytes = Cursor::new(magic.clone()).chain(rest);
    let bytes: Box<dyn Read + Send> = if is_compressed {
        Box::new(encoding::to_utf8(decompress::reader(&magic, bytes)?))
    } else {
        Box::new(encoding::to_utf8(bytes))
    };
    Ok(Text { bytes, is_compressed })
}
