//! A later release may rename a type, rename or nest a count, or move usage to another event or
//! table, and may take over in the middle of a capture. The total then stands, or something says so.

use std::collections::BTreeSet;
use std::fs;

use serde_json::{Value, json};

use super::{
    captures, each_object, events, expected, files, is_silently_wrong, read, samples, spell,
};
use crate::Options;
use crate::read::{Reader, Search};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Change {
    /// The key that holds the type, and the type.
    RenameType(String, String),
    Rename(String),
    Nest(String),
    /// The member goes to a new event that follows its own.
    Move(String),
}

impl Change {
    /// The changes that can be made to `events`, each with whether it touches counts of tokens.
    fn all(events: &[Value]) -> BTreeSet<(Self, bool)> {
        let mut changes = BTreeSet::new();
        let is_usage =
            |key: &str| ["token", "usage"].iter().any(|word| key.to_lowercase().contains(word));
        for event in events {
            let has_usage = is_usage(&event.to_string());
            each_object(&mut event.clone(), &mut |members| {
                for (key, value) in members {
                    if let (Some(name), "type" | "method" | "demo") = (value.as_str(), &**key) {
                        changes.insert((Self::RenameType(key.clone(), name.into()), has_usage));
                    } else if value.is_u64() || value.is_object() {
                        changes.extend(
                            [Self::Rename, Self::Nest]
                                .map(|kind| (kind(key.clone()), is_usage(key))),
                        );
                        changes.extend(
                            (is_usage(key) && value.is_object())
                                .then(|| (Self::Move(key.clone()), true)),
                        );
                    }
                }
            });
        }
        changes
    }

    /// What takes the place of `event`.
    fn apply(&self, mut event: Value) -> Vec<Value> {
        let (Self::RenameType(key, _) | Self::Rename(key) | Self::Nest(key) | Self::Move(key)) =
            self;
        let mut moved = Vec::new();
        each_object(&mut event, &mut |members| {
            let Some(value) = members.remove(key) else { return };
            match self {
                Self::RenameType(_, name) if value == **name => {
                    members.insert(key.clone(), format!("{name}_v2").into())
                }
                Self::RenameType(..) => members.insert(key.clone(), value),
                Self::Rename(_) => members.insert(format!("{key}_v2"), value),
                Self::Nest(_) => members.insert("v2".into(), json!({ key: value })),
                Self::Move(_) => {
                    moved.push(json!({"type": "metered", key: value}));
                    None
                }
            };
        });
        [event].into_iter().chain(moved).collect()
    }
}

#[test]
fn drift_in_events_is_never_silent() {
    let mut silent = Vec::new();
    for (format, text) in captures() {
        let (events, whole) = (events(text), expected(text).0.tokens.total_tokens);
        // Every change is tried on the samples, and those that touch usage on every capture.
        let is_sample = samples().any(|sample| std::ptr::eq(sample.1, text));
        let changes =
            Change::all(&events).into_iter().filter(|(_, is_usage)| is_sample || *is_usage);
        let changes = BTreeSet::from_iter(changes.map(|(change, _)| change));
        for (change, from) in
            changes.iter().flat_map(|change| [(change, 0), (change, events.len() / 2)])
        {
            let later = events[from..].iter().flat_map(|event| change.apply(event.clone()));
            let drifted = Vec::from_iter(events[..from].iter().cloned().chain(later));
            if read("a", &spell(&drifted)).is_ok_and(|state| is_silently_wrong(state, whole)) {
                silent.push(format!("{format}, {whole:?} tokens: {change:?} from event {from}"));
            }
        }
    }
    assert!(silent.is_empty(), "{silent:#?}");
}

#[test]
fn drift_in_a_database_is_never_silent() {
    let (mut silent, mut trials, folder) = (Vec::new(), 0, tempfile::tempdir().unwrap());
    for recorded in files().filter(|path| path.extension().is_some_and(|suffix| suffix == "db")) {
        let path = folder.path().join(recorded.file_name().unwrap());
        let open_copy = || {
            fs::write(&path, fs::read(&recorded).unwrap()).unwrap();
            let database = rusqlite::Connection::open(&path).unwrap();
            database.execute_batch("PRAGMA foreign_keys = OFF; PRAGMA synchronous = OFF").unwrap();
            database
        };
        let read = || Reader::new(Options::default()).read(&Search::new([&path]));
        let tables_with = |column: &str| -> Vec<String> {
            let query = "SELECT tables.name FROM sqlite_schema AS tables, pragma_table_info(tables.name) AS columns
                         WHERE tables.type = 'table' AND columns.name = ?1";
            let database = open_copy();
            let mut query = database.prepare(query).unwrap();
            query.query_map([column], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
        };
        drop(open_copy());
        let whole = read().unwrap().summary().unwrap().usage.tokens.total_tokens;
        let of_json = tables_with("data").into_iter().flat_map(changes_to_json);
        let of_columns = tables_with("input_tokens").into_iter().flat_map(changes_to_columns);
        for change in of_json.chain(of_columns) {
            let database = open_copy();
            if database.execute_batch(&change).is_err() || database.total_changes() == 0 {
                continue;
            }
            drop(database);
            trials += 1;
            if read().is_ok_and(|state| is_silently_wrong(state, whole)) {
                silent.push(format!("{}: {change}", recorded.display()));
            }
        }
    }
    assert!(silent.is_empty() && trials > 100, "{trials} trials: {silent:#?}");
}

/// Conditions for all the rows of `table` that have usage, and for the later half of them.
fn later_rows(table: &str, has_usage: &str) -> [String; 2] {
    ["min", "avg"].map(|from| {
        format!("{has_usage} AND rowid >= (SELECT {from}(rowid) FROM {table} WHERE {has_usage})")
    })
}

fn move_rows(table: &str, rows: &str) -> String {
    format!(
        "CREATE TABLE later AS SELECT * FROM {table} WHERE {rows}; DELETE FROM {table} WHERE {rows}"
    )
}

fn changes_to_json(table: String) -> Vec<String> {
    let changes = later_rows(&table, r#"data LIKE '%"tokens"%'"#).map(|rows| {
        let edit = |data: &str| format!("UPDATE {table} SET data = {data} WHERE {rows}");
        [
            move_rows(&table, &rows),
            edit(r#"replace(data, '"tokens"', '"spent"')"#),
            edit(r#"replace(data, '"output"', '"generated"')"#),
            edit(r#"replace(data, '"step-finish"', '"step-end"')"#),
            edit("json_set(data, '$.tokens', json_object('v2', data -> '$.tokens'))"),
        ]
    });
    changes.concat()
}

fn changes_to_columns(table: String) -> Vec<String> {
    let changes = later_rows(&table, "input_tokens > 0").map(|rows| {
        let split = format!(
            "ALTER TABLE {table} ADD COLUMN audio_tokens INTEGER;
            UPDATE {table} SET audio_tokens = 9, input_tokens = input_tokens - 9 WHERE {rows}"
        );
        [move_rows(&table, &rows), split]
    });
    changes.concat()
}
