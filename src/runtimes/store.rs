//! How a runtime's store is laid out. The reader follows this, and hands on each row or file as an
//! event.

/// An SQLite database.
#[derive(Debug)]
pub(crate) struct Database {
    /// One for each generation of the store. After an upgrade, a database has several.
    pub(crate) schemas: &'static [Schema],
    /// A table that tells the store from that of a runtime with the same schemas.
    pub(crate) own_table: Option<&'static str>,
    /// The tables that are not searched for unknown usage, since some hold credentials and a schema
    /// deals with the rest. Any other table is asked whether it holds token counts.
    pub(crate) other_tables: &'static [&'static str],
}

/// The tables of one generation. In each query `?1` is a session, and `?2` a time in milliseconds.
#[derive(Debug)]
pub(crate) struct Schema {
    /// It applies if all of these exist.
    pub(crate) tables: &'static [&'static str],
    /// The id of every session, in order. These are alternatives, as `(table, query)`, and the first
    /// whose table exists is run.
    pub(crate) sessions: &'static [(&'static str, &'static str)],
    /// A table that only some releases have, with a query that gives a row if it holds usage which
    /// no other query reads.
    pub(crate) unread_usage: Option<(&'static str, &'static str)>,
    /// The events of a session, from the time `?2` on. It is the least integer for a whole session.
    pub(crate) events: &'static [Events],
    /// The id and the session of the rows that mean new work, newest first.
    pub(crate) newest_rows: &'static [&'static str],
    /// The id of a session, and those of its sub-agents at any depth.
    pub(crate) family: &'static str,
    /// When a session's latest response began. Only the rows from there on are updated in place.
    pub(crate) latest_response: &'static str,
    /// Four numbers that change when a row of the session does, from `?2` on.
    pub(crate) stamp: &'static str,
    /// The session and the text of each top-level prompt from the time `?1` on.
    pub(crate) prompts: &'static str,
}

/// A query whose every row is one event.
///
/// Its columns are the `rowid`, the row's id, the start of the event up to a brace or a comma, a JSON
/// object whose members come next, and the end of the event.
#[derive(Debug)]
pub(crate) struct Events {
    /// Alternatives for a column that only some releases have, as `(table, column, query)`. The
    /// first whose column exists is run.
    pub(crate) queries: &'static [(&'static str, &'static str, &'static str)],
    /// A query of the same kind for the events that follow each row, with its id as `?1`.
    pub(crate) children: Option<&'static str>,
}

/// A folder with one JSON object in each file.
#[derive(Debug)]
pub(crate) struct Tree {
    /// What the runtime calls the folder.
    pub(crate) name: &'static str,
    /// The first of these has a folder of sessions for each project, whose names start with
    /// `session_prefix`. Each later one has a folder for each file of the one before, named after it.
    pub(crate) levels: &'static [&'static str],
    pub(crate) session_prefix: &'static str,
    /// The member in which a session names its parent.
    pub(crate) parent_key: &'static str,
    /// The folders beside `levels` that are known to hold no usage.
    pub(crate) other_folders: &'static [&'static str],
}
