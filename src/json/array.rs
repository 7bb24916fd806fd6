//! Lets a capture that is one JSON array pass through the line splitter, by rewriting it in place
//! as it arrives: each element becomes a line.

/// The largest array that is accepted.
pub(crate) const MAX_ARRAY_BYTES: usize = 16 << 20;

/// How much white space may come before the first element.
const LOOKAHEAD: usize = 4096;

/// Whether a capture that starts with `start` is an array, or `None` if it is too early to say.
///
/// A log prefix may start with a bracket too, but not with a bracket and then a brace.
pub(crate) fn is_array(start: &[u8]) -> Option<bool> {
    let window = &start[..start.len().min(LOOKAHEAD)];
    let text = window.strip_prefix("\u{feff}".as_bytes()).unwrap_or(window);
    let mut bytes = text.iter().filter(|byte| !byte.is_ascii_whitespace());
    match (bytes.next(), bytes.next()) {
        _ if "\u{feff}".as_bytes().starts_with(window) => None,
        (Some(b'['), Some(b'{' | b']')) => Some(true),
        (None | Some(b'['), None) if window.len() < LOOKAHEAD => None,
        _ => Some(false),
    }
}

#[derive(Debug, Default)]
pub(crate) struct Unwrapper {
    depth: usize,
    in_string: bool,
    escaped: bool,
    size: usize,
}

impl Unwrapper {
    /// Rewrites the next bytes of the array. Returns `false` once it is over the limit.
    pub(crate) fn rewrite(&mut self, bytes: &mut [u8]) -> bool {
        self.size += bytes.len();
        for byte in bytes {
            if self.in_string {
                self.in_string = self.escaped || *byte != b'"';
                self.escaped = !self.escaped && *byte == b'\\';
                continue;
            }
            match (*byte, self.depth) {
                (b'\n', _) | (b'[', 0) => {
                    self.depth += usize::from(*byte == b'[');
                    *byte = b' ';
                }
                (b',' | b']', 1) => {
                    self.depth -= usize::from(*byte == b']');
                    *byte = b'\n';
                }
                (b'"', _) => self.in_string = true,
                (b'{' | b'[', _) => self.depth += 1,
                (b'}' | b']', _) => self.depth = self.depth.saturating_sub(1),
                _ => {}
            }
        }
        self.size <= MAX_ARRAY_BYTES
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.depth == 0
    }
}
