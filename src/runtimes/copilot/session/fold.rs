//! Folds a session's log, one process at a time.
//!
//! Since 1.0.102 each request has a record. Before that, a process left only a counter when it shut
//! down: of its own usage in 1.0.60, and of the whole session in 1.0.92.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::decode::{Kind, SessionEvent, Spent};
use crate::model::{
    About, ByModel, Code, Covers, Fact, Fingerprint, Id, Request, Role, Time, Total, TurnState,
    Until, Usage, Verdict, id, tokens_of,
};
use crate::runtimes::copilot::{self, Counter};
use crate::runtimes::{Emitter, OpenTurn};

/// What the fold remembers of one session. Concatenated files each start afresh.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct CopilotSession {
    /// When the session began. A fork's copies keep their times, so they are older.
    began: Option<Time>,
    /// The counter at the last shutdown, even one that a fork copied.
    counter: Counter,
    process: Process,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Process {
    began: Option<Time>,
    /// A turn has the id of its prompt.
    turn: Option<OpenTurn>,
    /// For each agent, the request that is under way. The main agent has no id.
    requests: BTreeMap<Id, OpenRequest>,
    replies: u64,
    replies_with_output: u64,
    has_records: bool,
    /// The requests that no counter includes, such as compactions.
    side_requests: ByModel,
    /// The usage of the side calls since a compaction began. One of them may be that compaction.
    calls_in_compaction: Vec<Usage>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct OpenRequest {
    key: Fingerprint,
    has_record: bool,
    has_reply: bool,
}

impl CopilotSession {
    pub(super) fn event(
        &mut self,
        SessionEvent { id, time, agent, kind }: SessionEvent,
        out: &mut Emitter,
    ) {
        if time.is_some() && time < self.began && !matches!(kind, Kind::Start { .. }) {
            match kind {
                Kind::Shutdown(counter) => self.counter = counter,
                Kind::Record(spent) => out.uncounted(Verdict::Inherited, spent.usage, || id),
                _ => {}
            }
            return;
        }
        out.at(time);
        if out.thread.id.is_empty() && !matches!(kind, Kind::Start { .. }) {
            // Without its first line, a fork's copies cannot be told from its own events.
            let session = copilot::thread_by_name(Path::new(&out.scope.origin.path));
            out.begin_thread(session.map_or_else(|| id::local(&id), Id::from));
            out.gap(Code::SourceGap, Fingerprint::default());
        }
        let process = &mut self.process;
        let role = if agent.is_some() { Role::Relayed } else { Role::Own };
        let agent = agent.unwrap_or_default();
        match kind {
            Kind::Start { session, began, version, project } => {
                *self = Self { began, process: Process::new(began), ..Self::default() };
                out.begin_thread(session.clone());
                out.about(About { recorded: true, version, project, ..About::default() });
                out.identity(&super::log_id(&session));
                if let Some(began) = began {
                    out.identity(&copilot::start_id(began));
                }
            }
            Kind::Resume => *process = Process::new(time),
            Kind::Prompt => {
                out.identity(&id);
                // A prompt that comes while a request is under way steers that turn.
                if process.turn.as_ref().is_none_or(|turn| turn.state != TurnState::Unfinished) {
                    out.scope.turn = Some(id.clone());
                    process.turn = Some(OpenTurn::new(id));
                    process.step_turn(TurnState::Unfinished, out);
                }
            }
            Kind::RequestBegan => {
                let key = Fingerprint::of_uuid(&id);
                let request = OpenRequest { key, has_record: false, has_reply: false };
                if let Some(earlier) = process.requests.insert(agent, request) {
                    earlier.give_up(out);
                }
                process.step_turn(TurnState::Unfinished, out);
            }
            Kind::Record(spent) => {
                process.has_records = true;
                if let Some(request) = process.requests.get_mut(&agent) {
                    request.has_record = true;
                }
                state_request(&id, spent, role, out);
            }
            Kind::Reply { has_output } => {
                let request = process.requests.get_mut(&agent);
                let has_record = request.as_ref().is_some_and(|request| request.has_record);
                let is_first = request.is_none_or(|it| !std::mem::replace(&mut it.has_reply, true));
                process.replies += u64::from(is_first);
                process.replies_with_output += u64::from(has_output);
                if is_first && !has_record {
                    out.gap_until(
                        Code::UsageNotReported,
                        Fingerprint::of_uuid(&id),
                        Until::Totalled,
                    );
                }
            }
            Kind::RequestEnded => {
                // A request with no answer stays, since the next event says what became of it.
                if process.requests.get(&agent).is_some_and(OpenRequest::is_answered) {
                    process.requests.remove(&agent);
                }
                if process.requests.is_empty() {
                    process.step_turn(TurnState::Completed, out);
                }
            }
            Kind::Error { was_refused } => {
                if let Some(request) = process.requests.remove(&agent) {
                    if !was_refused {
                        request.give_up(out);
                    }
                    process.step_turn(TurnState::Failed, out);
                }
            }
            Kind::Abort => {
                for request in std::mem::take(&mut process.requests).into_values() {
                    request.give_up(out);
                }
                process.step_turn(TurnState::Interrupted, out);
            }
            Kind::CompactionBegan => process.calls_in_compaction.clear(),
            Kind::SideCall(spent) => {
                process.calls_in_compaction.extend(spent.usage);
                process.side_request(&id, spent, out);
            }
            Kind::Compacted { spent, requests } => process.compacted(&id, spent, requests, out),
            Kind::Shutdown(counter) => self.shutdown(id, counter, out),
            Kind::Rewind => out.gap_until(Code::SourceGap, Fingerprint::of(&id), Until::Echoed),
        }
    }

    fn shutdown(&mut self, id: Id, counter: Counter, out: &mut Emitter) {
        let process = std::mem::replace(&mut self.process, Process::new(out.time));
        let earlier = std::mem::replace(&mut self.counter, counter.clone());
        if process.has_records || counter.spent.is_empty() {
            return;
        }
        // Only the number of requests shows whether this counter goes on from the last one.
        let goes_on = counter.requests >= earlier.requests.saturating_add(process.replies);
        let earlier = if goes_on { earlier } else { Counter::default() };
        let has_grown = tokens_of(&counter.spent) > tokens_of(&earlier.spent);
        let counted = if has_grown { counter.requests - earlier.requests } else { 0 };
        if counted < process.replies || (1..process.replies).contains(&process.replies_with_output)
        {
            out.gap(Code::UsageNotReported, Fingerprint::of(&id));
        }
        let before: BTreeMap<_, _> = earlier.spent.into_iter().collect();
        let own = counter.spent.into_iter().map(|(model, usage)| {
            let usage = before.get(&model).map_or(usage, |&before| usage.beyond(before));
            (model, usage)
        });
        // A total is set against all the requests of its time, so it must include the side requests.
        let spent = own.chain(process.side_requests).collect();
        let total = Total::new("shutdown", id, spent, Covers::From(process.began));
        out.fact(Fact::Total(Box::new(Total { until: out.time, ..total })));
    }
}

impl Process {
    fn new(began: Option<Time>) -> Self {
        Self { began, ..Self::default() }
    }

    fn step_turn(&mut self, state: TurnState, out: &mut Emitter) {
        if let Some(turn) = &mut self.turn {
            turn.step(state, out);
        }
    }

    fn side_request(&mut self, id: &str, spent: Spent, out: &mut Emitter) {
        if !self.has_records {
            let model = spent.model.clone().or(out.scope.model.clone());
            self.side_requests.extend(spent.usage.map(|usage| (model, usage)));
        }
        state_request(id, spent, Role::Own, out);
    }

    /// A manual compaction has written each of its `requests` as a side call already.
    fn compacted(&mut self, id: &str, mut spent: Spent, requests: u64, out: &mut Emitter) {
        let calls = std::mem::take(&mut self.calls_in_compaction);
        if let Some(usage) = spent.usage {
            let rest = calls.iter().fold(usage, |rest, &call| rest.beyond(call));
            let is_among_calls = calls.iter().any(|call| call.total() == usage.total());
            if is_among_calls || requests > 1 && rest.total() == 0 {
                return out.uncounted(Verdict::Duplicate, Some(usage), || id.into());
            }
            spent.usage = Some(if requests > 1 { rest } else { usage });
        }
        self.side_request(id, spent, out);
    }
}

impl OpenRequest {
    fn is_answered(&self) -> bool {
        self.has_record || self.has_reply
    }

    /// States that the request is over. If it had no answer, its usage is lost.
    fn give_up(self, out: &mut Emitter) {
        if !self.is_answered() {
            out.gap(Code::LostRequest, self.key);
        }
    }
}

fn state_request(id: &str, Spent { usage, model }: Spent, role: Role, out: &mut Emitter) {
    out.use_model(model);
    match usage.filter(|usage| usage.total() > 0) {
        Some(usage) => out.fact(Fact::Request(Request::new(id.into(), usage).in_role(role))),
        None => out.gap(Code::UsageNotReported, Fingerprint::of(id)),
    }
}
