//! The facts of a trajectory, in either version of ATIF.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::json::Value;
use crate::model::{
    About, BlindSpot, Code, Covers, Fact, Fingerprint, Gap, Id, Request, Time, Total, Until, Usage,
    id,
};
use crate::runtimes::Emitter;

#[derive(Debug)]
pub(crate) enum Update {
    /// The updates that follow are about this thread. An empty id stands for a session with no name.
    Thread {
        id: Id,
        parent: Option<Id>,
        model: Option<Id>,
    },
    Step(Step),
    /// The thread's own sum, which may include its sub-agents.
    Sum(Usage),
    /// A step handed work to this thread, which is in another file.
    Delegated(Id),
    /// The trajectory goes on in another file.
    Continued,
    /// The thread, which began with no name, is this session of its agent.
    Session(Id),
    /// The trajectory was made from the logs of an agent, which are known to hold more.
    Converted,
    /// The trajectory says that it did not run to its end.
    Stopped,
}

#[derive(Debug)]
pub(crate) struct Step {
    pub(super) number: u64,
    pub(super) time: Option<Time>,
    pub(super) model: Option<Id>,
    pub(super) usage: Option<Usage>,
    /// How many of those tokens the trajectory's own sum leaves out.
    pub(super) unsummed: u64,
    /// How many requests the step stands for, if it says.
    pub(super) calls: Option<u64>,
    /// Another trajectory made the step, and this one only has it as context.
    pub(super) is_copy: bool,
}

impl Step {
    pub(super) fn time(text: Value<'_>) -> Option<Time> {
        text.str().and_then(Time::parse)
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Trajectories {
    /// The model of each thread's steps that name none.
    models: BTreeMap<Id, Id>,
    sums: BTreeMap<Id, Usage>,
    /// The tokens of each thread's steps, with which the sums are checked.
    tokens: BTreeMap<Id, u64>,
    /// The last request of each thread. A long document comes in parts, and each part that holds a
    /// sub-agent's step repeats its parent's last.
    last_requests: BTreeMap<Id, Id>,
    /// The id that was made up for a session with no name.
    made_up_id: Option<Id>,
    /// The sums may cover work that is in other files.
    is_linked: bool,
    /// A step made a request and has no usage.
    lacks_usage: bool,
}

impl Trajectories {
    pub(super) fn fold(&mut self, updates: Vec<Update>, out: &mut Emitter) {
        let made_up_id = self.made_up_id.get_or_insert_with(|| make_up_id(&updates, out)).clone();
        let named = |id: Id| if id.is_empty() { made_up_id.clone() } else { id };
        for update in updates {
            match update {
                Update::Thread { id, parent, model } => {
                    let id = named(id);
                    let parent = parent.map(named).filter(|parent| *parent != id);
                    out.enter(&id);
                    self.models.extend(model.map(|model| (id, model)));
                    out.about(About { recorded: true, parent, ..About::default() });
                }
                Update::Step(step) => self.step(step, out),
                Update::Sum(sum) => drop(self.sums.insert(out.thread.id.clone(), sum)),
                Update::Delegated(thread) => {
                    self.is_linked = true;
                    out.fact(Fact::Gap(Gap::sub_agent(thread)));
                }
                Update::Continued => {
                    self.is_linked = true;
                    let until = Until::Identity(continuation(out).as_str().into());
                    let gap = Gap::new(Code::SourceGap, Fingerprint::of("continued"));
                    out.fact(Fact::Gap(Gap { until, ..gap }));
                }
                Update::Session(id) => {
                    out.about(About { harness_names: [id].into(), ..About::default() });
                }
                Update::Converted => {
                    out.blind_spot(BlindSpot::Unconverted, Fingerprint::default(), Until::Never);
                }
                Update::Stopped => out.gap(Code::UnfinishedTurn, Fingerprint::default()),
            }
        }
    }

    fn step(&mut self, step: Step, out: &mut Emitter) {
        if step.is_copy {
            self.is_linked = true;
            out.identity(&continuation(out));
            return;
        }
        let Some(usage) = step.usage else {
            self.lacks_usage |= step.calls.is_some_and(|calls| calls > 0);
            return;
        };
        out.time = step.time;
        out.scope.model = step.model.or_else(|| self.models.get(&out.thread.id).cloned());
        // The parts of one session each number their steps from 1, so the number alone is no id.
        let marks = [step.number, step.time.map_or(0, Time::millis) as u64, usage.total()];
        let key = marks.into_iter().fold(Fingerprint::of(&out.thread.id), Fingerprint::and_number);
        let id = id::local(key);
        if self.last_requests.insert(out.thread.id.clone(), id.clone()).as_ref() == Some(&id) {
            return;
        }
        let tokens = self.tokens.entry(out.thread.id.clone()).or_default();
        *tokens = tokens.saturating_add(usage.total() - step.unsummed);
        if step.calls > Some(1) && step.time.is_some() {
            let spent = vec![(out.scope.model.clone(), usage)];
            let total = Total::new("steps", id, spent, Covers::From(step.time));
            out.fact(Fact::Total(Box::new(Total { until: step.time, ..total })));
        } else {
            out.fact(Fact::Request(Request::new((*id).into(), usage)));
        }
    }

    /// The sums check the steps, and count in their place if no step has usage.
    pub(super) fn close(&mut self, out: &mut Emitter) {
        let stated = self.sums.values().fold(0_u64, |all, sum| all.saturating_add(sum.total()));
        let tokens = self.tokens.values().copied().fold(0, u64::saturating_add);
        if stated == 0 && (self.lacks_usage || tokens == 0 && !self.is_linked) {
            out.gap(Code::UsageNotReported, Fingerprint::default());
        } else if tokens == 0 && !self.is_linked {
            for (thread, &sum) in &self.sums {
                out.enter(thread);
                let spent = vec![(self.models.get(thread).cloned(), sum)];
                let id = id::local(Fingerprint::of(thread).and_number(sum.total()));
                out.fact(Fact::Total(Box::new(Total::new("sum", id, spent, Covers::From(None)))));
            }
        } else if stated > tokens && (!self.is_linked || self.lacks_usage || tokens == 0) {
            out.gap(Code::SourceGap, Fingerprint::default());
        }
        // After a response with no usage, Harbor gives Codex's step the usage of the one before.
        for (thread, sum) in self.sums.iter().filter(|(_, sum)| sum.total() > 0) {
            if self.tokens.get(thread) > Some(&sum.total()) {
                out.enter(thread);
                out.gap(Code::AmbiguousDuplicate, Fingerprint::default());
            }
        }
    }
}

/// Tells one session with no name from another: by the time of its first step, which any copy of
/// the file has too, or else by its trial.
fn make_up_id(first_updates: &[Update], out: &Emitter) -> Id {
    let first_step = first_updates.iter().find_map(|update| match update {
        Update::Step(step) => Some(step),
        _ => None,
    });
    let began = first_step.and_then(|step| step.time).map(|time| time.millis() as u64);
    let trial = || Fingerprint::of(out.scope.origin.trial.as_deref().unwrap_or_default());
    id::local(began.map_or_else(trial, Fingerprint::from_number))
}

/// What a continuation of the present thread states. Harbor's own agent names the continuations of
/// the session `S` as `S-cont-1`, `S-cont-2` and so on.
fn continuation(out: &Emitter) -> String {
    let session = out.thread.id.split("-cont-").next().unwrap_or_default();
    id::local(Fingerprint::of(session)).to_string()
}
