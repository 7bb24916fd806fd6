//! Turns JSON that is not one short line into values that fit the bound.
//!
//! Such JSON is an event of many megabytes, an indented event, an array of events, or a document
//! with a list of messages. Each byte is read once. Nothing is validated here, since each value
//! that comes out still goes through the parser.

use crate::model::id::MAX_ID_UNITS;

/// A string of this many bytes is too long for an id, even if every unit of it is a `\u` escape.
const LONG_STRING: usize = 6 * MAX_ID_UNITS + 2;

/// A string that is cut keeps up to this many of its first bytes.
const KEPT_BYTES: usize = 128;

/// An object with more members than this is taken for a map of content, such as files by name, and
/// may be shortened like an array.
const MAX_MEMBERS: usize = 64;

/// The deepest nesting that the parser accepts.
const MAX_DEPTH: usize = 1024;

/// What the caller knows about the JSON that it expects.
#[derive(Clone, Copy)]
pub(crate) struct Guide<'a> {
    /// Whether a member with this key is a document's list of messages, given how many such lists
    /// are around it.
    pub(crate) is_list: &'a dyn Fn(&[u8], usize) -> bool,
    /// Whether this compact JSON must be kept, as when it holds usage.
    pub(crate) matters: &'a dyn Fn(&[u8]) -> bool,
}

/// Why [`Condenser::feed`] stopped.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Stop {
    /// All the bytes were consumed, and more are needed.
    NeedsInput,
    /// [`Condenser::take`] has a value.
    Value,
    /// What must be kept of one value is over the bound.
    TooLarge,
    /// The input is neither a JSON object nor an array of objects.
    Broken,
}

/// An object or array that has not ended. The offsets are in the kept text.
#[derive(Clone, Debug)]
struct Container {
    is_array: bool,
    /// The offset of the container's first child.
    first: usize,
    /// The offset of the container's latest child.
    last: usize,
    children: usize,
    /// How many members and elements the container's children have at any depth, since its children
    /// were last dropped.
    nested: usize,
    /// One child matters to the caller, so no child is dropped.
    is_kept_whole: bool,
}

/// A string whose closing quote has not come yet.
#[derive(Clone, Debug)]
struct OpenString {
    start: usize,
    is_cut: bool,
    /// The last chunk ended in a backslash, which escapes the first byte of the next.
    is_escaping: bool,
}

/// The array around the events, in a file such as `[{...}, {...}]`. Its depth is 0 if there is
/// none.
#[derive(Clone, Debug, Default)]
struct OuterArray {
    depth: usize,
    /// An element has ended, so a comma or the array's end comes next.
    wants_comma: bool,
    has_elements: bool,
}

/// Keeps one value at a time, without its white space.
///
/// A value is kept whole up to half the bound. From there on long strings are cut, and long arrays
/// lose the elements that do not matter, as trees of objects lose their branches. A document comes out as one small document for each of its
/// messages, each with all the members that came before the list.
#[derive(Clone, Debug)]
pub(crate) struct Condenser {
    bound: usize,
    kept: Vec<u8>,
    open: Vec<Container>,
    string: Option<OpenString>,
    outer: OuterArray,
    has_lost_bytes: bool,
}

impl Condenser {
    pub(crate) fn new(bound: usize) -> Self {
        let (kept, open, outer) = Default::default();
        Self { bound, kept, open, string: None, outer, has_lost_bytes: false }
    }

    /// Whether a value or an array of values has begun and not ended.
    #[inline]
    pub(crate) fn is_open(&self) -> bool {
        self.is_in_value() || self.outer.depth > 0
    }

    #[inline]
    pub(crate) fn is_in_value(&self) -> bool {
        !self.open.is_empty()
    }

    pub(crate) fn is_in_string(&self) -> bool {
        self.string.is_some()
    }

    /// Whether an array of values is open, and at least one element of it has begun.
    pub(crate) fn is_in_array(&self) -> bool {
        self.outer.depth > 0 && self.outer.has_elements
    }

    /// Whether nothing of the next value or message has come yet.
    pub(crate) fn is_between_values(&self) -> bool {
        self.open.last().is_none_or(|list| self.open.len() == 2 && list.first == self.kept.len())
    }

    /// Whether the current value was too large to be kept whole.
    pub(crate) fn has_lost_bytes(&self) -> bool {
        self.has_lost_bytes
    }

    /// Discards the current value. An array around it stays open.
    pub(crate) fn abandon_value(&mut self) {
        self.kept.clear();
        self.open.clear();
        self.string = None;
        self.has_lost_bytes = false;
    }

    /// Discards the current value, and any array around it.
    pub(crate) fn abandon_all(&mut self) {
        self.abandon_value();
        self.outer = OuterArray::default();
    }

    /// Takes bytes off the front of `bytes` until there is a reason to stop.
    pub(crate) fn feed(&mut self, bytes: &mut &[u8], guide: Guide<'_>) -> Stop {
        loop {
            if self.string.is_some() {
                self.feed_string(bytes);
            }
            // The bound is checked only between strings. An open string may still be cut, and the
            // result must not depend on where a chunk ends.
            if self.kept.len() > self.bound && self.string.is_none() {
                return Stop::TooLarge;
            }
            let Some(&byte) = bytes.split_off_first() else { return Stop::NeedsInput };
            let stop =
                if self.is_in_value() { self.within(byte, guide) } else { self.between(byte) };
            if let Some(stop) = stop {
                return stop;
            }
        }
    }

    /// Moves the value that is ready to `into`. Returns whether some of it was left out.
    pub(crate) fn take(&mut self, into: &mut Vec<u8>) -> bool {
        into.clear();
        let depth = self.open.len();
        if let Some(list) = self.open.last_mut() {
            into.extend_from_slice(&self.kept);
            into.extend(b"]}".iter().cycle().take(depth));
            self.kept.truncate(list.first);
            list.last = list.first;
            list.children = 0;
            list.nested = 0;
        } else {
            std::mem::swap(&mut self.kept, into);
        }
        std::mem::take(&mut self.has_lost_bytes)
    }

    /// Handles a byte outside any value.
    fn between(&mut self, byte: u8) -> Option<Stop> {
        let outer = &mut self.outer;
        match byte {
            _ if byte.is_ascii_whitespace() => {}
            b'{' => {
                if std::mem::take(&mut outer.wants_comma) {
                    // Two values follow each other with no comma, so the `[` before them was noise
                    // and no array.
                    outer.depth = 0;
                }
                outer.has_elements = outer.depth > 0;
                self.enter(byte);
            }
            b'[' => outer.depth += 1,
            b',' if outer.depth > 0 => outer.wants_comma = false,
            b']' if outer.depth > 1 => outer.depth -= 1,
            b']' if outer.depth == 1 => *outer = OuterArray::default(),
            _ => return Some(Stop::Broken),
        }
        None
    }

    /// Handles a byte that is within a value and outside any string.
    fn within(&mut self, byte: u8, guide: Guide<'_>) -> Option<Stop> {
        match byte {
            b'"' => {
                self.kept.push(byte);
                let start = self.kept.len();
                self.string = Some(OpenString { start, is_cut: false, is_escaping: false });
            }
            b'{' | b'[' if self.open.len() == MAX_DEPTH => return Some(Stop::Broken),
            b'{' | b'[' => self.enter(byte),
            b'}' | b']' => {
                self.leave(byte, guide);
                if self.open.is_empty() {
                    self.outer.wants_comma = self.outer.depth > 0;
                    return Some(Stop::Value);
                }
            }
            b',' if self.is_in_list(guide) => return Some(Stop::Value),
            b',' => self.end_child(guide),
            // One space is kept after a word or number, so that the invalid `1 2` does not become
            // `12`.
            b' ' | b'\t' | b'\r' | b'\n' => {
                if self.kept.last().is_some_and(u8::is_ascii_alphanumeric) {
                    self.kept.push(b' ');
                }
            }
            _ => self.kept.push(byte),
        }
        None
    }

    fn enter(&mut self, bracket: u8) {
        self.kept.push(bracket);
        let (is_array, first) = (bracket == b'[', self.kept.len());
        self.open.push(Container {
            is_array,
            first,
            last: first,
            children: 0,
            nested: 0,
            is_kept_whole: false,
        });
    }

    /// Ends the innermost container. Near the bound, an object that holds a tree of many others keeps
    /// only its plain members, unless something in it matters.
    fn leave(&mut self, bracket: u8, guide: Guide<'_>) {
        let Some(Container { is_array, first, children, nested, .. }) = self.open.pop() else {
            return;
        };
        let is_tree = !is_array && nested > MAX_MEMBERS && !self.open.is_empty();
        if is_tree && self.kept.len() > self.bound / 8 * 5 && !(guide.matters)(&self.kept[first..])
        {
            let members = without_nested(&self.kept[first..]);
            self.kept.truncate(first);
            self.kept.extend(members);
            self.has_lost_bytes = true;
        }
        self.kept.push(bracket);
        if let Some(parent) = self.open.last_mut() {
            parent.nested += nested + children + 1;
        }
    }

    /// Whether the innermost open container is a document's list of messages.
    fn is_in_list(&self, guide: Guide<'_>) -> bool {
        let is_list = |(depth, [holder, list]): (usize, &[Container; 2])| {
            let key = self.kept[holder.last..list.first].strip_prefix(b"\"");
            key.and_then(|key| key.strip_suffix(b"\":["))
                .is_some_and(|key| (guide.is_list)(key, depth))
        };
        let (levels, []) = self.open.as_chunks() else { return false };
        levels.iter().enumerate().all(is_list)
    }

    /// Handles a comma. In a large array or map, it drops the children so far unless one of them
    /// matters.
    fn end_child(&mut self, guide: Guide<'_>) {
        self.kept.push(b',');
        let Some(container) = self.open.last_mut() else { return };
        container.children += 1;
        let is_content = container.is_array || container.children > MAX_MEMBERS;
        let is_large = self.kept.len() - container.first > self.bound / 32;
        if is_content && is_large && !container.is_kept_whole && self.kept.len() > self.bound / 2 {
            container.is_kept_whole = (guide.matters)(&self.kept[container.first..]);
            if !container.is_kept_whole {
                self.kept.truncate(container.first);
                container.nested = 0;
                self.has_lost_bytes = true;
            }
        }
        container.last = self.kept.len();
    }

    /// Takes the rest of the open string off `bytes`, or all of them.
    fn feed_string(&mut self, bytes: &mut &[u8]) {
        let Some(string) = &mut self.string else { return };
        let (mut from, mut end) = (0, None);
        if !bytes.is_empty() && std::mem::take(&mut string.is_escaping) {
            from = 1;
        }
        while let Some(at) = memchr::memchr2(b'"', b'\\', &bytes[from..]).map(|at| from + at) {
            if bytes[at] == b'"' {
                end = Some(at);
                break;
            }
            string.is_escaping = at + 1 == bytes.len();
            from = bytes.len().min(at + 2);
        }
        let text = &bytes[..end.unwrap_or(bytes.len())];
        *bytes = &bytes[end.map_or(bytes.len(), |end| end + 1)..];

        if !string.is_cut {
            let most = (self.bound / 2).max(string.start + LONG_STRING);
            let room = most - self.kept.len();
            self.kept.extend_from_slice(&text[..text.len().min(room)]);
            if text.len() > room {
                // The kept start must end on a whole character, and filler keeps the string too
                // long for an id.
                let start = self.kept[string.start..].iter().take(KEPT_BYTES);
                let plain = start.take_while(|&&byte| byte.is_ascii() && byte != b'\\').count();
                self.kept.truncate(string.start + plain);
                self.kept.extend_from_slice(&[b'-'; MAX_ID_UNITS + 1]);
                string.is_cut = true;
                self.has_lost_bytes = true;
            }
        }
        if end.is_some() {
            self.kept.push(b'"');
            self.string = None;
        }
    }
}

/// The compact `members` of an object, with each object or array among them emptied.
fn without_nested(members: &[u8]) -> Vec<u8> {
    let mut flat = Vec::new();
    let mut depth = 0_usize;
    let mut is_in_string = false;
    let mut is_escaped = false;
    for &byte in members {
        let depth_before = depth;
        match byte {
            _ if is_escaped => is_escaped = false,
            b'"' => is_in_string = !is_in_string,
            _ if is_in_string => is_escaped = byte == b'\\',
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth = depth.saturating_sub(1),
            _ => {}
        }
        if depth.min(depth_before) == 0 {
            flat.push(byte);
        }
    }
    flat
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const BOUND: usize = 16 * 1024;

    /// The values of `text`, which must be the same however it is cut into chunks.
    fn values(text: &str) -> Vec<Value> {
        let matters = |json: &[u8]| memchr::memmem::find(json, b"\"usage\"").is_some();
        let guide = Guide { is_list: &|key, _| key == b"messages", matters: &matters };
        let in_chunks = |size| {
            let (mut condenser, mut value, mut values) = (Condenser::new(BOUND), vec![], vec![]);
            for mut chunk in text.as_bytes().chunks(size) {
                loop {
                    match condenser.feed(&mut chunk, guide) {
                        Stop::NeedsInput => break,
                        Stop::Value => _ = condenser.take(&mut value),
                        stop => return vec![json!(format!("{stop:?}"))],
                    }
                    values.push(serde_json::from_slice(&value).unwrap());
                }
            }
            values
        };
        let whole = in_chunks(text.len());
        for size in [1, 2, 7, 1000] {
            assert_eq!(in_chunks(size), whole, "in chunks of {size}");
        }
        whole
    }

    #[test]
    fn an_array_gives_its_elements_and_a_document_its_messages() {
        let quoted = json!({"b": "}\\\",[ "});
        assert_eq!(
            values(&format!("{:#}", json!([{"a": [1, 2]}, quoted]))),
            [json!({"a": [1, 2]}), quoted]
        );
        assert_eq!(
            values(r#"{"id": 1, "messages": [{"n": 1}, {"n": 2}], "z": 3}"#),
            [
                json!({"id": 1, "messages": [{"n": 1}]}),
                json!({"id": 1, "messages": [{"n": 2}], "z": 3})
            ],
        );
    }

    #[test]
    fn lists_within_lists_give_each_innermost_element_with_what_came_before_it() {
        assert_eq!(
            values(r#"{"messages": [{"a": 1, "messages": [1, 2]}, {"a": 2, "messages": [3]}]}"#),
            [(1, 1), (1, 2), (2, 3)].map(|(a, n)| json!({"messages": [{"a": a, "messages": [n]}]})),
        );
    }

    fn tree(width: usize, depth: usize) -> Value {
        let branch = |nth: usize| (format!("}}\"{nth}"), tree(width, depth - 1));
        Value::Object(if depth == 0 {
            Default::default()
        } else {
            (0..width).map(branch).collect()
        })
    }

    #[test]
    fn what_follows_a_payload_of_any_shape_is_kept() {
        let map: serde_json::Map<_, _> = (0..9000).map(|n| (n.to_string(), json!(n))).collect();
        let payloads = [
            json!("é\n\"".repeat(BOUND)),
            json!(vec!["x"; BOUND]),
            json!(vec![vec![1; 99]; 999]),
            json!(map),
            tree(2, 13),
            tree(5, 6),
            tree(12, 4),
        ];
        for payload in payloads {
            let event = json!({"a": "id", "message": {"content": payload, "usage": 7}, "z": 1});
            let [kept] = &values(&event.to_string())[..] else { panic!("not one value") };
            assert_eq!(
                [&kept["a"], &kept["message"]["usage"], &kept["z"]],
                [&json!("id"), &json!(7), &json!(1)]
            );
        }
    }

    #[test]
    fn what_matters_is_never_left_out() {
        let event = json!({"parts": vec![json!({"usage": 1}); BOUND]});
        assert_eq!(values(&event.to_string()), [json!("TooLarge")]);
    }
}
