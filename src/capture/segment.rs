//! Decodes part of a large file on another thread.

use super::line::Line;
use super::scanner::Scanner;

/// A run of whole lines that is decoded apart from its [`Capture`](super::Capture). Appending it to
/// the capture empties it for reuse.
#[derive(Debug)]
pub(crate) struct Segment {
    pub(super) scanner: Scanner,
    pub(super) lines: Vec<Line>,
}

impl Segment {
    pub(super) fn new(scanner: Scanner) -> Self {
        Self { scanner, lines: Vec::new() }
    }

    /// Returns room for the next bytes.
    pub fn spare(&mut self) -> &mut [u8] {
        self.scanner.spare()
    }

    /// Decodes the first `count` bytes of [`spare`](Self::spare). Returns how many decoded lines
    /// the segment now holds, so that the caller can bound its memory.
    ///
    /// # Panics
    ///
    /// If `count` is more than there was room for.
    pub fn commit(&mut self, count: usize) -> usize {
        self.scanner.commit(count);
        self.lines.extend(std::iter::from_fn(|| self.scanner.next_line()));
        self.lines.len()
    }

    /// Whether the bytes so far end with a whole line, and leave no value open.
    pub fn ends_between_lines(&mut self) -> bool {
        self.scanner.is_between_lines() && !self.scanner.is_in_value()
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::path::Path;

    use crate::read::{Location, find, open};
    use crate::{Capture, Options, Origin};

    #[test]
    fn lines_decoded_apart_give_the_same_summary() {
        let corpus = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus");
        let start = || Capture::new(Origin::new("a"), &Options::default());
        let mut rng = fastrand::Rng::with_seed(1);
        let mut compared = 0;
        for input in find(&corpus, &Origin::default(), false) {
            let Location::File(path) = input.location else { continue };
            let Ok(mut file) = open::file(&path).unwrap().into_text() else { continue };
            let mut text = Vec::new();
            file.read_to_end(&mut text).unwrap();
            let lines: Vec<_> = text.split_inclusive(|&byte| byte == b'\n').collect();
            let (head, tail) = lines.split_at(rng.usize(..=lines.len()));
            let mut capture = start();
            capture.feed(&head.concat()).unwrap();
            let segment = capture.segment().filter(|_| text.ends_with(b"\n"));
            let Some(mut segment) = segment else { continue };
            for lines in tail.chunks(3) {
                let bytes = lines.concat();
                let mut rest = bytes.as_slice();
                while !rest.is_empty() {
                    let count = (&mut rest).take(rng.u64(1..50)).read(segment.spare()).unwrap();
                    segment.commit(count);
                }
                capture.append(&mut segment).unwrap();
            }
            let mut whole = start();
            whole.feed(&text).unwrap();
            let summary = |capture: Capture| capture.finish().unwrap().summary();
            assert_eq!(summary(capture), summary(whole), "{}", path.display());
            compared += 1;
        }
        assert!(compared > 20);
    }
}
