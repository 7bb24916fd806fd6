//! Makes a whole JSON value of the start of a long line, so that the usual translators can read
//! its kind and ids.

use arrayvec::ArrayVec;

use super::escapes::is_escaped;

/// How much of a long line is kept as its head. The agents write a line's kind and ids before its
/// payload, well within this size.
pub(crate) const HEAD_BYTES: usize = 8 * 1024;

/// The head is cut at this depth, since no deeper member says what kind of event a line is.
const MAX_DEPTH: usize = 32;

/// Cuts `head` after its last complete value, and closes the brackets that are open there.
///
/// Nothing is validated here: the result still goes through the parser.
pub(crate) fn close(head: &mut Vec<u8>) {
    let mut closers = ArrayVec::<u8, MAX_DEPTH>::new();
    let (mut at, mut cut) = (0, 0);
    while let Some(&byte) = head.get(at) {
        match byte {
            b'{' | b'[' => {
                if closers.try_push(if byte == b'{' { b'}' } else { b']' }).is_err() {
                    break;
                }
                cut = at + 1;
            }
            b'}' | b']' => {
                closers.pop();
                cut = at + 1;
            }
            b',' => cut = at,
            b'"' => match string_end(head, at) {
                Some(end) => at = end,
                None => break,
            },
            _ => {}
        }
        at += 1;
    }
    head.truncate(cut);
    head.extend(closers.iter().rev());
}

fn string_end(text: &[u8], start: usize) -> Option<usize> {
    memchr::memchr_iter(b'"', &text[start + 1..])
        .map(|offset| start + 1 + offset)
        .find(|&quote| !is_escaped(text, quote))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_head_keeps_its_complete_values() {
        for (head, closed) in [
            (r#"{"type":"a","text":"cut"#, r#"{"type":"a"}"#),
            (r#"{"a":{"b":[1,2,3"#, r#"{"a":{"b":[1,2]}}"#),
            (r#"{"a":"x\",}","b":{"c"#, r#"{"a":"x\",}","b":{}}"#),
            (r#"{"a":"x\\","b":tr"#, r#"{"a":"x\\"}"#),
            (r#"{"a":{}   "#, r#"{"a":{}}"#),
        ] {
            let mut head = head.as_bytes().to_vec();
            super::close(&mut head);
            assert_eq!(str::from_utf8(&head), Ok(closed));
        }
    }
}
