//! Names this build of the reader, so that the cache never reuses what another one wrote. The
//! version would not do: two commits of one version may draw other facts from the same bytes.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::{fs, io};

/// The layers that decide what the cache holds.
const LAYERS: [&str; 8] =
    ["model", "json", "runtimes", "reconcile", "capture", "report", "read", "ledger"];

fn main() -> io::Result<()> {
    let mut hasher = DefaultHasher::new();
    for folder in LAYERS.map(|layer| Path::new("src").join(layer)) {
        println!("cargo::rerun-if-changed={}", folder.display());
        hash_all(&folder, &mut hasher)?;
    }
    println!("cargo::rustc-env=TRUETALLY_READER={:016x}", hasher.finish());
    Ok(())
}

fn hash_all(path: &Path, hasher: &mut DefaultHasher) -> io::Result<()> {
    if !path.is_dir() {
        return fs::read(path).map(|bytes| bytes.hash(hasher));
    }
    let entries = fs::read_dir(path)?.map(|entry| Ok(entry?.path()));
    let mut paths = entries.collect::<io::Result<Vec<_>>>()?;
    paths.sort();
    paths.iter().try_for_each(|path| hash_all(path, hasher))
}
