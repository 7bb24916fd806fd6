//! Searches bytes that are not parsed for the remains of an event.
//!
//! A marker is a short string that only an event would contain, such as the name of a token count.
//! Each format's spec lists its own. Markers tell a torn event from harmless stderr.

use std::sync::LazyLock;

use memchr::memmem;

use crate::json::Word;
use crate::runtimes::{Container, Format, FormatSpec, Marker};

/// A marker that is ready to be searched for: a stem, and the endings of which one must follow it.
struct MarkerSearch(Word, &'static [&'static str]);

impl MarkerSearch {
    fn occurs_in(&self, bytes: &[u8]) -> bool {
        let Self(stem, endings) = self;
        stem.occurs(bytes, |rest| endings.iter().any(|ending| rest.starts_with(ending.as_bytes())))
    }
}

/// The usage markers of each format, indexed by the format's discriminant.
static SEARCHES: LazyLock<Vec<Vec<MarkerSearch>>> = LazyLock::new(|| {
    let mut searches = Vec::new();
    for &format in Format::ALL {
        searches.resize_with(format as usize, Vec::new);
        let search = |&Marker(stem, endings)| MarkerSearch(Word::new(stem), endings);
        searches.push(format.spec().usage_markers.iter().map(search).collect());
    }
    searches
});

fn specs() -> impl Iterator<Item = &'static FormatSpec> {
    Format::ALL.iter().map(|format| format.spec())
}

/// Whether `bytes` hold a usage event of `format`, or of any format if it is not known yet.
pub(super) fn contain_usage(bytes: &[u8], format: Option<Format>) -> bool {
    match format {
        Some(format) => SEARCHES[format as usize].iter().any(|search| search.occurs_in(bytes)),
        None => SEARCHES.iter().flatten().any(|search| search.occurs_in(bytes)),
    }
}

/// Whether `bytes` hold the remains of an event that starts a thread. Without that event, the next
/// lines would be charged to the wrong thread.
pub(super) fn contain_thread_start(bytes: &[u8]) -> bool {
    let mut markers = specs().flat_map(|spec| spec.thread_markers);
    markers.any(|marker| memmem::find(bytes, marker.as_bytes()).is_some())
}

/// Whether `object`, which starts with a brace, opens with a key that some format writes first.
pub(super) fn starts_like_event(object: &[u8]) -> bool {
    let members = object[1..].trim_ascii_start();
    specs().flat_map(|spec| spec.openings).any(|key| members.starts_with(key.as_bytes()))
}

/// Whether a document of `format` keeps a list of its events under `key`, within `depth` other such
/// lists. If the format is not known yet, any format will do.
pub(super) fn is_list_key(key: &[u8], depth: usize, format: Option<Format>) -> bool {
    let has_list = |spec: &FormatSpec| {
        let Container::Document(paths) = spec.container else { return false };
        paths.iter().any(|path| path.get(depth).is_some_and(|list| list.as_bytes() == key))
    };
    format.map_or_else(|| specs().any(has_list), |format| has_list(format.spec()))
}
