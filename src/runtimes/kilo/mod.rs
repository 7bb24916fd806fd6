//! Kilo CLI, which writes OpenCode's formats under its own name and version numbers.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::opencode::{self, OpenCodeStore};
use super::{
    Container, Database, Decoded, Emitter, Files, Format, FormatSpec, LaunchSpec, Remarked,
    Runtime, RuntimeSpec, Translator,
};
use crate::json::Value;
use crate::model::{Code, Version};

pub(super) const SPEC: RuntimeSpec = RuntimeSpec {
    derives_from: Some(Runtime::OpenCode),
    client_flags: &["--attach"],
    launch: LaunchSpec {
        stream_options: &["--format json"],
        daemon_commands: &["serve"],
        ..LaunchSpec::PLAIN
    },
    ..RuntimeSpec::new("kilo", Version(7, 7, 9), FILES)
};

const FILES: Files = Files {
    entries: &["kilo/kilo.db", "kilo/kilo*.db"],
    file_variable: Some(("KILO_DB", "kilo")),
    format_by_name,
    ..opencode::SPEC.files
};

const DATABASE: Database = Database { own_table: Some("kilo_board"), ..opencode::DATABASE };

fn format_by_name(path: &Path) -> Option<Format> {
    opencode::is_store_of("kilo", path).then_some(Format::KiloStore)
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct KiloStore(OpenCodeStore);

impl Translator for KiloStore {
    const SPEC: FormatSpec = FormatSpec {
        name: "kilo-store",
        container: Container::Database(&DATABASE),
        ..OpenCodeStore::SPEC
    };
    type Event = <OpenCodeStore as Translator>::Event;

    fn recognise(_: Value<'_>, _: &str) -> bool {
        false
    }

    fn decode(event: Value<'_>) -> Option<Decoded<Self::Event>> {
        OpenCodeStore::decode(event)
    }

    fn remarks(event: Value<'_>, out: &mut Remarked) {
        OpenCodeStore::remarks(event, out);
    }

    fn fold(&mut self, event: Self::Event, out: &mut Emitter) -> Result<(), Code> {
        self.0.fold(event, out)
    }

    fn close(&mut self, out: &mut Emitter) {
        self.0.close(out);
    }
}
