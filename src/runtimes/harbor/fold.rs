//! The facts of a trajectory, in either version of ATIF.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::ids::{continuation, file_id, file_key, make_up_id, session_and_part};
use super::update::{Step, Thread, Update};
use crate::model::{
    About, BlindSpot, Code, Covers, Fact, Fingerprint, Gap, Id, Request, Time, Total, Until, Usage,
    id,
};
use crate::runtimes::Emitter;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Trajectories {
    /// The model of each thread's steps that name none.
    models: BTreeMap<Id, Id>,
    /// The parent of each sub-agent that is in the same file.
    parents: BTreeMap<Id, Id>,
    sums: BTreeMap<Id, Usage>,
    /// The tokens of each thread's steps, with which the sums are checked.
    tokens: BTreeMap<Id, u64>,
    /// The last request of each thread. A long document comes in parts, and each part that holds a
    /// sub-agent's step repeats its parent's last.
    last_requests: BTreeMap<Id, Id>,
    /// An [awaited](Update::AwaitedThread) sub-agent, and its steps so far.
    awaited: Option<Thread>,
    held_steps: Vec<Step>,
    /// The id that was made up for a session with no name.
    made_up_id: Option<Id>,
    /// The sums may cover work that is in other files.
    is_linked: bool,
    /// A step made a request and has no usage.
    lacks_usage: bool,
}

impl Trajectories {
    pub(super) fn fold(&mut self, updates: Vec<Update>, out: &mut Emitter) {
        self.made_up_id.get_or_insert_with(|| make_up_id(&updates, out));
        let mut is_holding = false;
        for update in updates {
            match update {
                Update::Thread(thread) => {
                    is_holding = false;
                    self.enter(thread, out);
                }
                Update::AwaitedThread(thread) => {
                    is_holding = true;
                    if let Some(earlier) = self.awaited.take_if(|earlier| *earlier != thread) {
                        self.enter(earlier, out);
                    }
                    self.awaited = Some(thread);
                }
                Update::Step(step) if is_holding => self.held_steps.push(step),
                Update::Sum(_) if is_holding => {}
                Update::Step(step) => self.step(step, out),
                Update::Sum(sum) => drop(self.sums.insert(out.thread.id.clone(), sum)),
                Update::Delegated(thread) => {
                    self.is_linked = true;
                    out.fact(Fact::Gap(Gap::sub_agent(thread)));
                }
                Update::DelegatedToFile(file) => {
                    self.is_linked = true;
                    let until = Until::Identity(file_id(file, out));
                    out.gap_until(Code::ChildNotCaptured, file, until);
                }
                Update::Continued => {
                    self.is_linked = true;
                    let (session, part) = session_and_part(&out.thread.id);
                    let until = Until::Identity(continuation(session, part.saturating_add(1)));
                    out.gap_until(Code::SourceGap, Fingerprint::of("continued"), until);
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

    /// Enters a thread. If it is a sub-agent, it takes the steps that waited for its id.
    fn enter(&mut self, Thread { id, parent, model }: Thread, out: &mut Emitter) {
        let named = |id: Id| self.made_up_id.clone().filter(|_| id.is_empty()).unwrap_or(id);
        let (id, is_sub_agent) = (named(id), parent.is_some());
        let parent = parent.map(named).filter(|parent| *parent != id);
        out.enter(&id);
        self.parents.extend(parent.clone().map(|parent| (id.clone(), parent)));
        self.models.extend(model.map(|model| (id, model)));
        out.about(About { recorded: true, parent, ..About::default() });
        if is_sub_agent {
            self.awaited = None;
            std::mem::take(&mut self.held_steps).into_iter().for_each(|it| self.step(it, out));
        }
    }

    fn step(&mut self, step: Step, out: &mut Emitter) {
        if step.is_copy {
            return self.copied_step(out);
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

    /// A trajectory that has copied steps, and is no sub-agent's, goes on from an earlier one.
    fn copied_step(&mut self, out: &mut Emitter) {
        let thread = out.thread.id.clone();
        if self.parents.contains_key(&thread) {
            return;
        }
        self.is_linked = true;
        let (session, part) = session_and_part(&thread);
        out.identity(&continuation(session, part.max(1)));
        let earlier = match part {
            0 => return,
            1 => Until::Record(session.into()),
            _ => Until::Identity(continuation(session, part - 1)),
        };
        out.gap_until(Code::SourceGap, Fingerprint::of("continues"), earlier);
    }

    /// States what only the end of the file shows.
    pub(super) fn close(&mut self, out: &mut Emitter) {
        if let Some(thread) = self.awaited.take() {
            self.enter(thread, out);
        }
        if self.made_up_id.is_some() {
            out.identity(&file_id(file_key(&out.scope.origin.path), out));
        }
        self.apply_sums(out);
        self.check_for_repeated_usage(out);
    }

    /// The sums check the steps, and count in their place if no step has usage.
    fn apply_sums(&self, out: &mut Emitter) {
        // The sum of a sub-agent never counts, since its parent's may include it.
        let (of_sub_agents, of_tops): (Vec<_>, Vec<_>) =
            self.sums.iter().partition(|(thread, _)| self.parents.contains_key(*thread));
        let stated = of_tops.iter().fold(0_u64, |all, (_, sum)| all.saturating_add(sum.total()));
        let tokens = self.tokens.values().copied().fold(0, u64::saturating_add);
        let parents: BTreeSet<_> = self.parents.values().collect();
        let is_sub_agent_short = of_sub_agents.iter().any(|(thread, sum)| {
            let own = self.tokens.get(*thread).copied().unwrap_or(0);
            !parents.contains(thread) && sum.total() > own
        });
        if tokens == 0 && stated > 0 && !self.is_linked {
            for (thread, &sum) in of_tops {
                out.enter(thread);
                let spent = vec![(self.models.get(thread).cloned(), sum)];
                let id = id::local(Fingerprint::of(thread).and_number(sum.total()));
                out.fact(Fact::Total(Box::new(Total::new("sum", id, spent, Covers::From(None)))));
            }
        } else if is_sub_agent_short
            || stated > tokens && (!self.is_linked || self.lacks_usage || tokens == 0)
        {
            out.gap(Code::SourceGap, Fingerprint::default());
        } else if self.lacks_usage || tokens == 0 && !self.is_linked {
            out.gap(Code::UsageNotReported, Fingerprint::default());
        }
    }

    /// After a response with no usage, Harbor gives Codex's step the usage of the one before. The
    /// steps then exceed their own sum.
    fn check_for_repeated_usage(&self, out: &mut Emitter) {
        for (thread, sum) in self.sums.iter().filter(|(_, sum)| sum.total() > 0) {
            if self.tokens.get(thread) > Some(&sum.total()) {
                out.enter(thread);
                out.gap(Code::AmbiguousDuplicate, Fingerprint::default());
            }
        }
    }
}
