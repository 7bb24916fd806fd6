//! The corpus, as every test binary reads it.

#![allow(dead_code, reason = "each test binary uses its own part of this")]

use std::path::{Path, PathBuf};

/// A path under `corpus/`.
pub fn corpus(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus").join(path)
}

/// Every file under `folder`, in order of path.
pub fn files(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths
        .into_iter()
        .flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] })
        .collect()
}

/// The folder of every recorded scenario.
pub fn scenarios() -> Vec<PathBuf> {
    let truths = files(&corpus("")).into_iter().filter(|path| path.ends_with("truth.json"));
    truths.map(|truth| truth.parent().unwrap().to_owned()).collect()
}

/// The text of a capture, decompressed if need be.
pub fn text(path: &Path) -> Vec<u8> {
    let bytes = std::fs::read(path).unwrap();
    if path.extension().is_some_and(|extension| extension == "zst") {
        return zstd::decode_all(bytes.as_slice()).unwrap();
    }
    bytes
}

/// The captures under `folder` that are lines of text.
pub fn streams(folder: &Path) -> Vec<PathBuf> {
    let is_stream = |path: &PathBuf| {
        path.extension()
            .is_some_and(|extension| extension != "json" && extension != "db" && extension != "md")
    };
    files(folder).into_iter().filter(is_stream).collect()
}

/// A proptest configuration that runs the same `cases` every time.
pub fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config {
        cases,
        rng_seed,
        failure_persistence: None,
        ..Default::default()
    }
}
