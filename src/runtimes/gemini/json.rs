//! `gemini --output-format json`: one document with the usage of the whole process, and no time.

use serde::{Deserialize, Serialize};

use super::stream::state_turn;
use super::{RESULTS, tokens};
use crate::json::Value;
use crate::model::{Code, Covers, Fact, Fingerprint, Id, Total, Turn, TurnState, Usage, id};
use crate::runtimes::{Decoded, Emitter, FormatSpec, Marker, SourceRole, Translator};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct GeminiJson;

#[derive(Debug)]
pub(crate) struct Output {
    session: Id,
    /// It has no id, so it is known by its counts and how long its requests took.
    key: Fingerprint,
    spent: Vec<(Option<Id>, Usage)>,
    /// The tokens of the requests that the session's own chat has too.
    main_loop: u64,
    has_failed: bool,
}

impl Translator for GeminiJson {
    const SPEC: FormatSpec = FormatSpec {
        has_usage_after_payload: true,
        usage_markers: &[Marker(
            "\"candidates\":",
            &[" ", "0", "1", "2", "3", "4", "5", "6", "7", "8", "9"],
        )],
        openings: &[],
        ..FormatSpec::lines("gemini-json", SourceRole::Stream)
    };
    type Event = Box<Output>;

    fn recognise(event: Value<'_>, name: &str) -> bool {
        if !name.is_empty() {
            return false;
        }
        let [name, stats, session, response] =
            event.pick(["type", "stats", "session_id", "response"]);
        !name.exists() && (session.exists() || response.exists()) && stats.get("models").is_object()
    }

    fn decode(event: Value<'_>) -> Option<Decoded<Box<Output>>> {
        let [session, stats, error] = event.pick(["session_id", "stats", "error"]);
        let has_failed = error.is_object();
        if !(stats.is_object() || session.exists() && has_failed) {
            return None;
        }
        let (mut spent, mut has_drifted, mut marks) = (Vec::new(), false, Vec::new());
        let mut main_loop = 0_u64;
        for (model, stats) in stats.get("models").members() {
            let Some((usage, has_more)) =
                tokens::read(stats.get("tokens"), ["prompt", "candidates"])
            else {
                return Some(Decoded::BAD_USAGE);
            };
            let roles = stats.get("roles");
            let main = roles.get("main").get("tokens").get("total").count().unwrap_or(0);
            main_loop = main_loop.saturating_add(if roles.exists() { main } else { usage.total() });
            marks
                .push([usage.total(), stats.get("api").get("totalLatencyMs").count().unwrap_or(0)]);
            spent.push(((model.len() <= 256).then(|| model.into()), usage));
            has_drifted |= has_more;
        }
        marks.sort_unstable();
        let key = marks.into_iter().flatten().fold(Fingerprint::default(), Fingerprint::and_number);
        let output =
            Output { session: session.id().unwrap_or_default(), key, spent, main_loop, has_failed };
        Some(Decoded::Event(Box::new(output)).drifted_if(has_drifted))
    }

    fn fold(&mut self, output: Box<Output>, out: &mut Emitter) -> Result<(), Code> {
        let Output { session, key, spent, main_loop, has_failed } = *output;
        let id = id::local(key);
        out.thread.id = session;
        let state = if has_failed { TurnState::Failed } else { TurnState::Completed };
        let level = Some(main_loop).filter(|&tokens| tokens > 0);
        state_turn(Turn { level, ..Turn::new(id.clone(), state) }, None, out);
        let total = Total::new(RESULTS, id, spent, Covers::From(None));
        if has_failed || total.tokens() == 0 {
            out.gap(if has_failed { Code::FailedTurn } else { Code::UsageNotReported }, key);
        }
        out.use_provider(super::provider(total.usage.iter().map(|(model, _)| model)));
        out.fact(Fact::Total(Box::new(total)));
        Ok(())
    }
}
