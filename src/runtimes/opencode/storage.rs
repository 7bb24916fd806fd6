//! The `storage/` folder of OpenCode 1.0 and 1.1, with a file for each session, message and part.

use serde::{Deserialize, Serialize};

use super::event::SessionEvent;
use super::fold::Sessions;
use super::{MESSAGE_MARKERS, info, part};
use crate::json::Value;
use crate::model::Code;
use crate::runtimes::{
    Container, Decoded, Emitter, FormatSpec, Remarked, SourceRole, Translator, Tree,
};

const TREE: Tree = Tree {
    name: "storage",
    levels: &["session", "message", "part"],
    session_prefix: "ses_",
    parent_key: "parentID",
    other_folders: &["project", "session_diff", "session_share", "share", "todo", "permission"],
};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct OpenCodeStorage(Sessions);

impl Translator for OpenCodeStorage {
    const SPEC: FormatSpec = FormatSpec {
        has_usage_after_payload: true,
        usage_markers: MESSAGE_MARKERS,
        container: Container::Tree(&TREE),
        openings: &[],
        ..FormatSpec::lines("opencode-storage", SourceRole::Record)
    };
    type Event = SessionEvent;

    /// A part alone shows neither its basis nor whether it is a copy, so only the whole tree is read.
    fn recognise(_: Value<'_>, _: &str) -> bool {
        false
    }

    fn decode(event: Value<'_>) -> Option<Decoded<SessionEvent>> {
        let [id, session, message] = event.pick(["id", "sessionID", "messageID"]);
        id.id_str()?;
        Some(match (session.exists(), message.exists()) {
            (_, true) => part::typed_part(event, session, Value::ABSENT),
            (true, false) => info::message(event).map_or(Decoded::Ignored, Decoded::Event),
            (false, false) => Decoded::Event(info::session(event, true)),
        })
    }

    fn remarks(event: Value<'_>, out: &mut Remarked) {
        super::remarks::remarks(event, out);
    }

    fn fold(&mut self, event: SessionEvent, out: &mut Emitter) -> Result<(), Code> {
        self.0.event(event, out)
    }

    fn close(&mut self, out: &mut Emitter) {
        self.0.close(out);
    }
}
