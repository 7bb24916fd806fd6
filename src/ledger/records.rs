//! The `record` and `identity` tables: the facts of a capture, one thread at a time.

use std::cell::RefCell;
use std::io;
use std::sync::Arc;

use crate::{Origin, Record, State};
use rusqlite::{Connection, Row};
use sha2::{Digest, Sha256};
use zstd::bulk::Compressor;

use super::error::{Result, damaged, unknown_content};

/// The most facts in one record. A check for conflicts decodes every record that shares an id, so
/// none may be large.
const FACTS_PER_RECORD: usize = 1000;

/// A record that is serialized and compressed. That is the costly part of a write, and needs no
/// lock.
#[derive(Clone, PartialEq)]
pub struct EncodedRecord {
    facts: Vec<u8>,
    pub thread: String,
    /// The hashes of the record's ids, for the `identity` table.
    pub keys: Vec<i64>,
    pub stated_tokens: u64,
}

impl EncodedRecord {
    pub fn all_of(state: &State) -> io::Result<Vec<Self>> {
        let records = state.records().flat_map(|(_, record)| record.split(FACTS_PER_RECORD));
        records.map(|record| Self::of(&record)).collect()
    }

    pub fn of(record: &Record) -> io::Result<Self> {
        thread_local! {
            /// Setting up a compressor takes longer than compressing most records.
            static COMPRESSOR: RefCell<Compressor<'static>> = RefCell::default();
        }
        let json = serde_json::to_vec(record)?;
        let mut facts = COMPRESSOR.with_borrow_mut(|compressor| {
            compressor.set_compression_level(1)?;
            compressor.compress(&json)
        })?;
        facts.shrink_to_fit();
        let keys = keys(record);
        let stated_tokens = record.stated_tokens();
        Ok(Self { facts, thread: record.thread().into(), keys, stated_tokens })
    }

    pub fn bytes(&self) -> &[u8] {
        &self.facts
    }

    /// Whether the record would compress much better if it were merged with others.
    #[cfg(feature = "follow")]
    pub fn is_small(&self) -> bool {
        self.facts.len() < 2048
    }

    /// Inserts the record and its keys for the row `capture`, and returns the id of the new row.
    pub fn insert(&self, database: &Connection, capture: i64) -> Result<i64> {
        let id = database
            .prepare_cached("INSERT INTO record (capture, checksum, facts) VALUES (?, ?, ?)")?
            .insert((capture, checksum(&self.facts), &self.facts))?;
        let mut index = database.prepare_cached("INSERT INTO identity VALUES (?, ?)")?;
        for key in &self.keys {
            index.execute((key, id))?;
        }
        Ok(id)
    }
}

/// The state of `records`, as seen in the capture `origin`.
pub fn restored<'a>(
    origin: &Arc<Origin>,
    records: impl IntoIterator<Item = &'a EncodedRecord>,
) -> Result<State> {
    let mut state = State::new();
    for record in records {
        state.restore(origin, decode(&record.facts)?);
    }
    Ok(state)
}

pub fn stated_tokens(records: &[EncodedRecord]) -> u64 {
    records.iter().map(|record| record.stated_tokens).fold(0, u64::saturating_add)
}

/// A row of `record`, which has not been verified or decoded yet.
pub struct RecordRow {
    pub id: i64,
    pub capture: i64,
    checksum: Vec<u8>,
    facts: Vec<u8>,
}

impl RecordRow {
    pub fn get(database: &Connection, id: i64) -> Result<Self> {
        let query = "SELECT id, capture, checksum, facts FROM record WHERE id = ?";
        Ok(database.prepare_cached(query)?.query_one([id], Self::from_row)?)
    }

    pub fn of_capture(database: &Connection, capture: i64) -> Result<Vec<Self>> {
        let query = "SELECT id, capture, checksum, facts FROM record WHERE capture = ?";
        let mut query = database.prepare_cached(query)?;
        Ok(query.query_map([capture], Self::from_row)?.collect::<Result<_, _>>()?)
    }

    fn from_row(row: &Row<'_>) -> rusqlite::Result<Self> {
        let (id, capture, checksum, facts) = row.try_into()?;
        Ok(Self { id, capture, checksum, facts })
    }

    pub fn bytes(&self) -> &[u8] {
        &self.facts
    }

    pub fn is_intact(&self) -> bool {
        self.checksum == checksum(&self.facts)
    }

    pub fn decode(&self) -> Result<Record> {
        if !self.is_intact() {
            return Err(damaged(format!("record {} fails its checksum", self.id)));
        }
        decode(&self.facts)
    }

    /// Deletes the record and its keys, and returns the tokens that it stated.
    pub fn delete(&self, database: &Connection) -> Result<u64> {
        let record = self.decode()?;
        let mut index =
            database.prepare_cached("DELETE FROM identity WHERE key = ? AND record = ?")?;
        for key in keys(&record) {
            index.execute((key, self.id))?;
        }
        database.prepare_cached("DELETE FROM record WHERE id = ?")?.execute([self.id])?;
        Ok(record.stated_tokens())
    }
}

/// The row ids of the stored records that have an id with this `key`.
pub fn holders(database: &Connection, key: i64) -> Result<Vec<i64>> {
    let mut query = database.prepare_cached("SELECT record FROM identity WHERE key = ?")?;
    Ok(query.query_map([key], |row| row.get(0))?.collect::<Result<_, _>>()?)
}

/// Compares the index with the `entries` that it should have, each a key and a record.
pub fn check_index(database: &Connection, mut entries: Vec<(i64, i64)>) -> Result<()> {
    entries.sort_unstable();
    let mut query = database.prepare("SELECT key, record FROM identity ORDER BY key, record")?;
    let found: Vec<(i64, i64)> =
        query.query_map([], |row| row.try_into())?.collect::<Result<_, _>>()?;
    if found == entries {
        Ok(())
    } else {
        Err(damaged("its index of ids does not match its records"))
    }
}

/// The keys of a record's ids, which are 64 bits of their hashes. A collision only causes another
/// record to be decoded needlessly.
pub fn keys(record: &Record) -> Vec<i64> {
    let key = |id: &str| {
        let hash = checksum(id.as_bytes());
        i64::from_be_bytes(std::array::from_fn(|index| hash[index]))
    };
    let mut keys: Vec<_> = record.identities().map(key).collect();
    keys.sort_unstable();
    keys.dedup();
    keys
}

pub fn checksum(bytes: &[u8]) -> [u8; 32] {
    Sha256::digest(bytes).into()
}

fn decode(facts: &[u8]) -> Result<Record> {
    let json = zstd::decode_all(facts).map_err(|_| damaged("a record cannot be unpacked"))?;
    serde_json::from_slice(&json).map_err(|_| unknown_content())
}
