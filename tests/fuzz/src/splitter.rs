//! The splitter finds the lines that `split` finds, in any chunks and under any bound.

#![no_main]

use truetally::internals::{Frame, Splitter};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let [bound, chunk, text @ ..] = data else { return };
    let (bound, chunk) = (usize::from(*bound), usize::from(*chunk) + 1);
    let expected = text.split_inclusive(|&byte| byte == b'\n').map(|line| {
        let line = line.strip_suffix(b"\n").unwrap_or(line);
        let line = line.strip_suffix(b"\r").unwrap_or(line);
        (line.len() > bound, line.to_vec())
    });

    let (mut splitter, mut found) = (Splitter::new(bound), Vec::new());
    let mut long = Vec::new();
    for chunk in text.chunks(chunk).chain([&[][..]]) {
        splitter.spare()[..chunk.len()].copy_from_slice(chunk);
        splitter.commit(chunk.len());
        if chunk.is_empty() {
            splitter.close();
        }
        while let Some(frame) = splitter.next_frame() {
            match frame {
                Frame::Line { padded, len } => {
                    assert!(padded.len() >= len + 64);
                    found.push((false, padded[..len].to_vec()));
                }
                Frame::Piece { bytes, last } => {
                    // Each piece repeats the last 64 bytes of the one before.
                    long.truncate(long.len().saturating_sub(64));
                    long.extend_from_slice(bytes);
                    found.extend(last.then(|| (true, std::mem::take(&mut long))));
                }
            }
        }
    }
    assert_eq!(found, expected.collect::<Vec<_>>());
});
