//! The `record` and `identity` tables: the facts of a capture, one thread at a time.

use anyhow::{Result, ensure};
use rusqlite::{Connection, Row};
use sha2::{Digest, Sha256};
use truetally::{Record, State};

use super::file::Damage;

/// A record, ready to be written. Making one is the costly part, and needs no lock.
pub struct Part {
    facts: Vec<u8>,
    pub thread: String,
    pub keys: Vec<i64>,
    pub stated_tokens: u64,
}

impl Part {
    pub fn all_of(state: &State) -> Result<Vec<Self>> {
        let encode = |(_, record)| {
            let facts = zstd::bulk::compress(&serde_json::to_vec(&record)?, 1)?;
            let (keys, stated_tokens) = (keys(&record), record.stated_tokens());
            Ok(Self { facts, thread: record.thread().into(), keys, stated_tokens })
        };
        state.records().map(encode).collect()
    }

    pub fn record(&self) -> Result<Record> {
        decode(&self.facts)
    }

    /// Returns the id of the new row.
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

/// A row of `record`, as it was found.
pub struct Stored {
    pub id: i64,
    pub capture: i64,
    checksum: Vec<u8>,
    facts: Vec<u8>,
}

impl Stored {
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

    pub fn is_intact(&self) -> bool {
        self.checksum == checksum(&self.facts)
    }

    pub fn record(&self) -> Result<Record> {
        ensure!(self.is_intact(), Damage(format!("record {} fails its checksum", self.id)));
        decode(&self.facts)
    }

    /// Returns the tokens that the record stated.
    pub fn delete(&self, database: &Connection) -> Result<u64> {
        let record = self.record()?;
        let mut index =
            database.prepare_cached("DELETE FROM identity WHERE key = ? AND record = ?")?;
        for key in keys(&record) {
            index.execute((key, self.id))?;
        }
        database.prepare_cached("DELETE FROM record WHERE id = ?")?.execute([self.id])?;
        Ok(record.stated_tokens())
    }
}

/// The ids of the stored records that may hold the id behind `key`.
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
    ensure!(found == entries, Damage("its index of ids does not match its records".into()));
    Ok(())
}

/// The keys of a record's ids. A collision costs only a needless look at another record.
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
    let record = zstd::decode_all(facts).ok().and_then(|json| serde_json::from_slice(&json).ok());
    Ok(record.ok_or_else(|| Damage("a record cannot be decoded".into()))?)
}
