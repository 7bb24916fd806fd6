//! The tables of `opencode.db`, in OpenCode 1 and 2.

use crate::runtimes::{Database, Events, Schema};

pub(crate) const DATABASE: Database = Database {
    schemas: &[V1, V2],
    own_table: None,
    other_tables: &[
        "__drizzle_migrations",
        "account",
        "account_state",
        "blob",
        "blob_ref",
        "control_account",
        "credential",
        "data_migration",
        "event",
        "event_sequence",
        "instruction_blob",
        "instruction_entry",
        "instruction_state",
        "job",
        "kv",
        "migration",
        "permission",
        "project",
        "project_directory",
        "schedule",
        "session_context_epoch",
        "session_inbox",
        "session_input",
        "session_part",
        "session_share",
        "todo",
        "workspace",
        "worktree",
    ],
};

/// The event of a row of `$table`, with any `$more` members.
macro_rules! session {
    ($table:literal, $($more:expr),*) => {
        concat!(
            r#"SELECT rowid, id, '{"type":""#, $table, r#"","row":{', json_object('id', id, 'parentID', parent_id,
            'version', version, 'directory', directory, 'time', json_object('created', time_created"#,
            $($more,)* "), '}' FROM ", $table, " WHERE id = ?1"
        )
    };
}

macro_rules! tokens {
    () => {
        "json_object('input', tokens_input, 'output', tokens_output, 'reasoning', tokens_reasoning,
        'cache', json_object('read', tokens_cache_read, 'write', tokens_cache_write))"
    };
}

macro_rules! family {
    ($table:literal) => {
        concat!(
            "WITH RECURSIVE family(id) AS (SELECT id FROM ",
            $table,
            " WHERE id = ?1 UNION SELECT child.id FROM ",
            $table,
            " child JOIN family ON parent_id = family.id) SELECT id FROM family"
        )
    };
}

/// Its total is checked against its steps, so it is given only where all of those follow.
const SESSION_WITH_TOTAL: &str =
    session!("session", "), 'tokens', iif(?2 < 0, ", tokens!(), ", NULL)");

/// The rows of the log, as the events that the server sent.
macro_rules! log {
    ($($only:expr),+) => {
        concat!(
            r#"SELECT rowid, id, '{"type":"' || substr(type, 1, length(type) - 2) || '","properties":{',
            data, '}' FROM event WHERE aggregate_id = ?1 AND "#, $($only,)+ " ORDER BY seq"
        )
    };
}

/// Whether a row of the log is a finished step that the table `part` lacks.
macro_rules! is_lost_step {
    () => {
        r#"type = 'message.part.updated.1' AND instr(data, '"step-finish"') AND json_valid(data)
        AND NOT EXISTS (SELECT 1 FROM part JOIN message ON message.id = message_id
            JOIN session ON session.id = message.session_id WHERE part.id = event.data ->> '$.part.id')"#
    };
}

/// The log still describes a session whose own row is gone.
const SESSION_IN_LOG: &str =
    log!("type = 'session.created.1' AND NOT EXISTS (SELECT 1 FROM session WHERE id = ?1)");

/// A revert deletes billed messages, which only the log of newer releases still holds. The search
/// for steps that were lost in another way reads the whole log, so only a whole reading does it.
const LOG_IF_STEPS_ARE_LOST: &str = log!(
    "type IN ('message.updated.1', 'message.part.updated.1')
    AND EXISTS (SELECT 1 FROM event WHERE aggregate_id = ?1
        AND (type IN ('message.removed.1', 'message.part.removed.1') OR ?2 < 0 AND ",
    is_lost_step!(),
    "))"
);

const SESSIONS_WITH_LOG: &str = concat!(
    "SELECT id FROM session UNION SELECT aggregate_id FROM event
    WHERE aggregate_id NOT IN (SELECT id FROM session) AND ",
    is_lost_step!(),
    " ORDER BY 1"
);

/// The rows of the log that have token counts and meet a condition.
macro_rules! counts_in_log {
    ($only:literal) => {
        concat!(
            r#"SELECT 1 FROM event WHERE "#,
            $only,
            r#" AND (data GLOB '*[Tt]okens":[1-9]*' OR data GLOB '*"tokens":*"*put":*[1-9]*')"#
        )
    };
}

const MESSAGES: &str = r#"SELECT rowid, id, '{"type":"message.updated","properties":{"info":{"id":'
    || json_quote(id) || ',"sessionID":' || json_quote(session_id) || ',', data, '}}' FROM message
    WHERE session_id = ?1 AND time_created >= ?2 ORDER BY time_created, id"#;

const PARTS: &str = r#"SELECT rowid, id, '{"type":"message.part.updated","properties":{"time":' || time_created
    || ',"part":{"id":' || json_quote(id) || ',"sessionID":' || json_quote(session_id)
    || ',"messageID":' || json_quote(message_id) || ',', data, '}}' FROM part
    WHERE message_id = ?1 ORDER BY id"#;

const V1: Schema = Schema {
    tables: &["session", "message", "part"],
    sessions: &[("event", SESSIONS_WITH_LOG), ("session", "SELECT id FROM session ORDER BY id")],
    unread_usage: Some((
        "event",
        counts_in_log!(
            "type NOT IN ('message.updated.1', 'message.part.updated.1', 'session.created.1',
            'session.updated.1', 'session.deleted.1')"
        ),
    )),
    events: &[
        Events {
            queries: &[
                ("session", "tokens_input", SESSION_WITH_TOTAL),
                ("session", "id", session!("session", ")")),
            ],
            children: None,
        },
        Events { queries: &[("event", "data", SESSION_IN_LOG)], children: None },
        Events { queries: &[("event", "data", LOG_IF_STEPS_ARE_LOST)], children: None },
        Events { queries: &[("message", "id", MESSAGES)], children: Some(PARTS) },
    ],
    newest_rows: &[
        "SELECT id, session_id FROM message ORDER BY rowid DESC",
        "SELECT id, session_id FROM part ORDER BY rowid DESC",
    ],
    family: family!("session"),
    latest_response: r#"SELECT time_created FROM message
        WHERE session_id = ?1 AND instr(data, '"role":"assistant"') ORDER BY time_created DESC"#,
    stamp: "SELECT count(*), total(message.time_updated), total(part.time_updated),
        total(octet_length(message.data)) + total(octet_length(part.data))
        FROM message LEFT JOIN part ON message_id = message.id
        WHERE message.session_id = ?1 AND message.time_created >= ?2",
    prompts: "SELECT session.id, part.data ->> 'text' FROM session
        JOIN message ON message.session_id = session.id JOIN part ON message_id = message.id
        WHERE parent_id IS NULL AND message.time_created >= ?1
        AND message.data ->> 'role' = 'user' AND part.data ->> 'type' = 'text'",
};

const SESSION_V2: &str = session!(
    "session_v2",
    ", 'updated', time_updated), 'fork', fork_session_id, 'cost', cost, 'tokens', ",
    tokens!()
);

macro_rules! messages_v2 {
    ($only:literal) => {
        concat!(
            r#"SELECT rowid, id, '{"type":"session_message","row":{"id":' || json_quote(id) || ',"sessionID":'
            || json_quote(session_id) || ',"type":' || json_quote(type) || ',', data, '}' FROM session_message
            WHERE session_id = ?1 AND "#, $only
        )
    };
}

/// The total of a fork that OpenCode 1 made includes its copies, so they come with every reading.
const COPIES_V2: &str = messages_v2!(
    "time_created < min(?2, (SELECT time_created FROM session_v2 WHERE id = ?1 AND fork_session_id IS NULL))
    ORDER BY time_created, id"
);

/// `seq` is the true order. This finds where to start in it, without sorting whole rows.
const MESSAGES_V2: &str = messages_v2!(
    "seq >= (SELECT min(+seq) FROM session_message WHERE session_id = ?1 AND time_created >= ?2) ORDER BY seq"
);

const V2: Schema = Schema {
    tables: &["session_v2", "session_message"],
    sessions: &[("session_v2", "SELECT id FROM session_v2 ORDER BY id")],
    // A row of the log that is about a known message, or about a known session as a whole, only
    // repeats what the tables have.
    unread_usage: Some((
        "event",
        counts_in_log!(
            "NOT iif(json_valid(data), coalesce(
                coalesce(data ->> 'assistantMessageID', data ->> '$.part.messageID', data ->> '$.info.id')
                    IN (SELECT id FROM session_message UNION ALL SELECT id FROM session_v2),
                type LIKE 'session.usage.%' AND aggregate_id IN (SELECT id FROM session_v2)), 0)"
        ),
    )),
    events: &[
        Events { queries: &[("session_v2", "id", SESSION_V2)], children: None },
        Events { queries: &[("session_message", "id", COPIES_V2)], children: None },
        Events { queries: &[("session_message", "id", MESSAGES_V2)], children: None },
    ],
    newest_rows: &["SELECT id, session_id FROM session_message ORDER BY rowid DESC"],
    family: family!("session_v2"),
    latest_response: "SELECT time_created FROM session_message
        WHERE session_id = ?1 AND type = 'assistant' ORDER BY seq DESC",
    stamp: "SELECT count(*), total(time_updated), total(octet_length(data)),
        (SELECT total(tokens_input + tokens_output) FROM session_v2 WHERE id = ?1)
        FROM session_message WHERE session_id = ?1 AND time_created >= ?2",
    prompts: "SELECT session_id, data ->> 'text' FROM session_message JOIN session_v2 ON session_v2.id = session_id
        WHERE parent_id IS NULL AND type = 'user' AND session_message.time_created >= ?1",
};
