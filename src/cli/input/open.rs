//! Opens a capture as UTF-8 text, however it was compressed or encoded.

use std::fs::File;
use std::io::{self, Cursor, Read, Seek};
use std::path::{Path, PathBuf};

use encoding_rs_io::DecodeReaderBytesBuilder;
use truetally::Options;

/// From this size on, it pays to decode one file on several threads.
const LARGE_BYTES: u64 = 16 << 20;

/// Enough to tell the kinds apart, and fewer bytes than any event, so a live stream is not held up.
const MAGIC_BYTES: u64 = 8;

pub enum Opened {
    Text(Box<dyn Read + Send>),
    /// A read error here is damage, and what came before it still counts.
    Compressed(Box<dyn Read + Send>),
    /// A large file of plain UTF-8, with its length.
    Large(File, u64),
    /// An SQLite database.
    Store(PathBuf),
}

pub fn stdin() -> io::Result<Opened> {
    bytes(io::stdin())
}

/// Opens bytes that can only be read from start to end.
pub fn bytes(mut source: impl Read + Send + 'static) -> io::Result<Opened> {
    stream(magic(&mut source)?, source)
}

pub fn file(path: &Path) -> io::Result<Opened> {
    let mut file = File::open(path)?;
    let magic = magic(&mut file)?;
    let len = file.metadata()?.len();
    match magic.as_slice() {
        b"SQLite f" => Ok(Opened::Store(path.to_owned())),
        [b'\t'..=b'\r' | b' '..=b'~', ..] if len >= LARGE_BYTES && !is_zstd(&magic) => {
            file.rewind()?;
            Ok(Opened::Large(file, len))
        }
        _ => stream(magic, file),
    }
}

/// Strips a byte-order mark, and transcodes UTF-16. Plain UTF-8 passes through without a copy.
pub fn text<R: Read>(bytes: R) -> impl Read + use<R> {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes)
}

/// `options` for a capture that is [`Opened::Compressed`].
pub fn guarded(options: &Options) -> Options {
    let mut options = options.clone();
    options.guard_against_bombs = true;
    options
}

fn magic(source: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut magic = Vec::with_capacity(MAGIC_BYTES as usize);
    source.take(MAGIC_BYTES).read_to_end(&mut magic)?;
    Ok(magic)
}

/// A zstd frame, or the skippable frame that parallel compressors put first.
fn is_zstd(magic: &[u8]) -> bool {
    matches!(magic, [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..])
}

fn stream(magic: Vec<u8>, rest: impl Read + Send + 'static) -> io::Result<Opened> {
    let (zstd, gzip) = (is_zstd(&magic), magic.starts_with(&[0x1f, 0x8b]));
    let bytes = Cursor::new(magic).chain(rest);
    Ok(if zstd {
        Opened::Compressed(Box::new(text(zstd::Decoder::new(bytes)?)))
    } else if gzip {
        Opened::Compressed(Box::new(text(flate2::read::MultiGzDecoder::new(bytes))))
    } else {
        Opened::Text(Box::new(text(bytes)))
    })
}
