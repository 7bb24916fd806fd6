//! Shortens the ids of sessions for a table, as git shortens the ids of commits.

/// All the ids of a report in sorted order, so that each can be cut to a prefix that no other has.
#[derive(Debug, Default)]
pub(super) struct ShortIds(Vec<String>);

impl FromIterator<String> for ShortIds {
    fn from_iter<T: IntoIterator<Item = String>>(ids: T) -> Self {
        let mut ids: Vec<_> = ids.into_iter().collect();
        ids.sort_unstable();
        ids.dedup();
        Self(ids)
    }
}

impl ShortIds {
    pub fn short<'a>(&self, id: &'a str) -> &'a str {
        const SHORTEST: usize = 8;
        let at = self.0.partition_point(|other| **other < *id);
        let neighbours = self.0[at.saturating_sub(1)..].iter().take(3).filter(|other| *other != id);
        let shared =
            |other: &String| other.bytes().zip(id.bytes()).take_while(|(a, b)| a == b).count();
        // A prefix such as `ses_` is the same in every id, so it does not count towards the length.
        let least = SHORTEST + id.find('_').filter(|&at| at < SHORTEST).map_or(0, |at| at + 1);
        let length = neighbours.map(shared).max().map_or(least, |shared| least.max(shared + 1));
        &id[..id.ceil_char_boundary(length)]
    }
}
