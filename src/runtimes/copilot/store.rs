//! `session-store.db`, which has a row for each request. A row shares no id with the session's log.
//! It alone keeps the requests that `/rewind` deleted from the log.

use serde::{Deserialize, Serialize};

use crate::json::Value;
use crate::model::{About, BlindSpot, Code, Fingerprint, Id, Time, Until, Usage};
use crate::runtimes::{
    Container, Database, Decoded, Emitter, Events, FormatSpec, Schema, SourceRole, Translator,
    time_in,
};

const DATABASE: Database = Database {
    schemas: &[SCHEMA, WITHOUT_USAGE],
    own_table: None,
    // These hold prompts and the like, which may quote counts of tokens.
    other_tables: &[
        "checkpoints",
        "dynamic_context_items",
        "forge_skill_proposals",
        "forge_trajectory_events",
        "search_index_content",
        "search_index_data",
        "session_files",
        "session_refs",
        "turns",
    ],
};

const SCHEMA: Schema = Schema {
    tables: &["sessions", "session_refs", "assistant_usage_events"],
    sessions: &[(
        "assistant_usage_events",
        "SELECT DISTINCT session_id FROM assistant_usage_events ORDER BY 1",
    )],
    unread_usage: None,
    events: &[
        Events {
            queries: &[(
                "sessions",
                "cwd",
                r#"SELECT rowid, id, '{"type":"session",',
                json_object('session', id, 'cwd', cwd, 'time', created_at), ''
                FROM sessions WHERE id = ?1"#,
            )],
            children: None,
        },
        Events {
            queries: &[(
                "assistant_usage_events",
                "input_tokens",
                r#"SELECT rowid, CAST(id AS TEXT), '{"type":"usage",', json_object('session', session_id,
                'row', id, 'model', model, 'inputTokens', input_tokens, 'outputTokens', output_tokens,
                'cacheReadTokens', cache_read_tokens, 'cacheWriteTokens', cache_write_tokens,
                'reasoningTokens', reasoning_tokens, 'time', created_at), ''
                FROM assistant_usage_events WHERE session_id = ?1 AND id >= ?2 ORDER BY id"#,
            )],
            children: None,
        },
    ],
    newest_rows: &[
        "SELECT CAST(id AS TEXT), session_id FROM assistant_usage_events ORDER BY id DESC",
    ],
    family: "SELECT ?1",
    // Rows are only appended, so a row's id serves where a time is asked for.
    latest_response: "SELECT id FROM assistant_usage_events WHERE session_id = ?1 ORDER BY id DESC LIMIT 1",
    stamp: "SELECT count(*), total(id), total(input_tokens), total(output_tokens)
        FROM assistant_usage_events WHERE session_id = ?1 AND id >= ?2",
    prompts: "SELECT id, '' FROM sessions WHERE 0 AND ?1",
};

/// The store of 1.0.60 has no table of usage. It is still Copilot CLI's, with no session to read.
const WITHOUT_USAGE: Schema = Schema {
    tables: &["session_refs", "sessions"],
    sessions: &[("sessions", "SELECT id FROM sessions WHERE 0")],
    events: &[],
    newest_rows: &[],
    family: "SELECT ?1 WHERE 0",
    ..SCHEMA
};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct CopilotStore;

#[derive(Debug)]
pub(crate) struct Row {
    session: Id,
    time: Option<Time>,
    kind: Kind,
}

#[derive(Debug)]
enum Kind {
    Session { project: Option<Id> },
    Request { key: Fingerprint, model: Option<Id>, usage: Option<Usage> },
}

impl Translator for CopilotStore {
    const SPEC: FormatSpec = FormatSpec {
        container: Container::Database(&DATABASE),
        ..FormatSpec::lines("copilot-store", SourceRole::Record)
    };
    type Event = Box<Row>;

    fn recognise(_: Value<'_>, _: &str) -> bool {
        false
    }

    fn decode(event: Value<'_>) -> Option<Decoded<Self::Event>> {
        let [name, session, time, row, model] =
            event.pick(["type", "session", "time", "row", "model"]);
        let Some(session) = session.repeated_id() else { return Some(Decoded::MALFORMED) };
        let kind = if name.str()? == "session" {
            Kind::Session { project: event.get("cwd").id() }
        } else {
            let usage = super::usage(event);
            if usage.is_none() && !event.get("inputTokens").is_nothing() {
                return Some(Decoded::BAD_USAGE);
            }
            let key = Fingerprint::of(&session).and(time.str().unwrap_or_default());
            Kind::Request { key: key.and_number(row.count()?), model: model.repeated_id(), usage }
        };
        Some(Decoded::Event(Box::new(Row { session, time: time_in(time), kind })))
    }

    fn fold(&mut self, row: Self::Event, out: &mut Emitter) -> Result<(), Code> {
        out.enter(&row.session);
        out.time = row.time;
        match row.kind {
            Kind::Session { project } => {
                out.about(About { recorded: true, project, ..About::default() });
                if let Some(began) = row.time {
                    out.identity(&super::start_id(began));
                }
                let until_logged = Until::Identity(super::session::log_id(&row.session));
                out.blind_spot(BlindSpot::Unstored, Fingerprint::default(), until_logged);
            }
            Kind::Request { key, model, usage } => {
                out.use_model(model);
                match usage.filter(|usage| usage.total() > 0) {
                    Some(usage) => out.echo(key, usage),
                    None => out.gap(Code::UsageNotReported, key),
                }
            }
        }
        Ok(())
    }
}
