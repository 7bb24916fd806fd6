//! Folds OpenCode's parts into requests and the messages that hold them.

use std::collections::{HashMap, HashSet};

use super::part::{self, SessionEvent, Step, Update};
use crate::model::{
    About, Code, Fact, Fingerprint, Gap, Id, Message, Outcome, Request, Time, Until, Verdict,
};
use crate::runtimes::{Emitter, Format};

#[derive(Clone, Debug, Default)]
pub(crate) struct Sessions {
    sessions: HashMap<Id, Session>,
}

#[derive(Clone, Debug, Default)]
struct Session {
    created: Option<Time>,
    /// The messages that a fork copied. They keep their time, so they are older than the session.
    inherited: HashSet<Fingerprint>,
    current: Option<Current>,
}

/// The message that the last event was about.
#[derive(Clone, Debug, Default)]
struct Current {
    message: Message,
    time: Option<Time>,
    model: Option<Id>,
    prompt: Option<Fingerprint>,
    is_compaction: bool,
    overflowed: bool,
    starts: HashSet<Fingerprint>,
    last_finish: Option<Box<str>>,
}

impl Sessions {
    pub(super) fn event(&mut self, event: SessionEvent, out: &mut Emitter) -> Result<(), Code> {
        let SessionEvent { session, message, time, kind } = event;
        if let Update::Item(item) = kind {
            out.item(item);
            return Ok(());
        }
        if let Some(session) = session.filter(|session| *session != out.thread.id) {
            out.thread.id = session;
        }
        out.at(time);
        let session = self.sessions.entry(out.thread.id.clone()).or_default();
        if matches!(kind, Update::Message(_)) && time.is_some() && time < session.created {
            session.inherited.extend(message);
        }
        if message.is_some_and(|message| session.inherited.contains(&message)) {
            if let Update::StepFinish(step) = kind {
                out.uncounted(Verdict::Inherited, step.usage.map(|(usage, _)| usage), || {
                    step.id.into()
                });
            }
            return Ok(());
        }
        session.event(kind, message, time, out)
    }
}

impl Session {
    fn event(
        &mut self,
        kind: Update,
        message: Option<Fingerprint>,
        time: Option<Time>,
        out: &mut Emitter,
    ) -> Result<(), Code> {
        let is_stdout = out.scope.format == Some(Format::OpenCodeRun);
        match kind {
            Update::Session(session) => {
                let part::Session { parent, version, project } = *session;
                self.created = time.or(self.created);
                out.about(About { recorded: true, version, parent, project });
            }
            Update::Message(info) => {
                let current = self.enter(message.unwrap_or_default(), time, Some(&info), out);
                current.message.outcome = current.message.outcome.max(info.outcome);
                current.message.starts = current.message.starts.max(info.has_tokens.into());
                (current.model, current.prompt) = (info.model, info.prompt);
                current.is_compaction = info.is_compaction;
                current.state(out);
            }
            Update::StepStart(part) => {
                let current = self.enter(message.unwrap_or(part), time, None, out);
                current.starts.insert(part);
                current.message.starts = current.starts.len().try_into().unwrap_or(u16::MAX);
                current.state(out);
            }
            Update::StepFinish(step) => {
                let open = self.current.as_ref().map(|current| current.message);
                let open = open.filter(|open| open.finishes == 0).map(|open| open.key);
                let key = message.or(open).unwrap_or_else(|| Fingerprint::of(&step.id));
                return self.enter(key, time, None, out).finish(*step, message, out);
            }
            Update::SyntheticText => {
                let resumed = |current: &&mut Current| {
                    current.message.outcome == Outcome::Stopped
                        && (is_stdout || current.is_compaction)
                };
                if let Some(current) = self.current.as_mut().filter(resumed) {
                    current.message.outcome = Outcome::Resumes;
                    current.state(out);
                }
            }
            Update::Error { overflow } => {
                let ended = |current: &Current| current.message.outcome == Outcome::Stopped;
                let key = match self.current.as_ref().filter(|current| !ended(current)) {
                    Some(current) => current.message.key,
                    None => Fingerprint::from_number(time.map_or(0, Time::millis).unsigned_abs()),
                };
                let current = self.enter(key, time, None, out);
                (current.message.outcome, current.overflowed) = (Outcome::Failed, overflow);
                current.state(out);
            }
            Update::Idle => {
                if let Some(mut current) = self.current.take() {
                    current.message.settled = true;
                    current.state(out);
                }
            }
            Update::Task(item, child) => {
                out.item(item);
                let unnamed =
                    || Gap::child(&message.unwrap_or_default().to_string(), Until::Recorded);
                out.fact(Fact::Gap(child.map_or_else(unnamed, Gap::sub_agent)));
            }
            Update::Item(item) => out.item(item),
        }
        Ok(())
    }

    /// Makes `key` the current message, and notes whether it carries on the turn of the last.
    fn enter(
        &mut self,
        key: Fingerprint,
        time: Option<Time>,
        info: Option<&part::Message>,
        out: &mut Emitter,
    ) -> &mut Current {
        let mut starts = HashSet::new();
        if let Some(mut last) = self.current.take_if(|current| current.message.key != key) {
            let goes_on = last.overflowed
                || matches!(
                    last.message.outcome,
                    Outcome::MayContinue | Outcome::CalledTools | Outcome::Resumes
                );
            // Compactions and sub-task commands add prompts of their own to a turn.
            let same_turn = info.is_none_or(|info| {
                info.prompt == last.prompt
                    || info.is_compaction
                    || last.is_compaction
                    || last.message.starts == 0
            });
            let is_replay = time.is_some() && time < last.time;
            if goes_on && !is_replay {
                last.message.followed |= same_turn;
                last.message.settled |= !same_turn;
                last.state(out);
            }
            last.starts.clear();
            starts = last.starts;
        }
        self.current.get_or_insert_with(|| {
            let settled = out.scope.format == Some(Format::OpenCodeStore);
            Current {
                message: Message { key, settled, ..Message::default() },
                time,
                starts,
                ..Current::default()
            }
        })
    }
}

impl Current {
    fn state(&self, out: &mut Emitter) {
        out.scope.model.clone_from(&self.model);
        out.fact(Fact::Message(self.message));
    }

    fn finish(
        &mut self,
        step: Step,
        message: Option<Fingerprint>,
        out: &mut Emitter,
    ) -> Result<(), Code> {
        // A finish closes one start. Sent again, it closes no other.
        if self.last_finish.as_ref() != Some(&step.id) {
            let most = self.message.starts.max(1);
            self.message.finishes = self.message.finishes.saturating_add(1).min(most);
            self.last_finish = Some(step.id.clone());
        }
        self.message.outcome = self.message.outcome.max(step.outcome);
        self.state(out);
        let (usage, doubt) = step.usage.ok_or(Code::InvalidUsage)?;
        if usage.total() == 0 {
            out.gap(Code::UsageNotReported, Fingerprint::of(&step.id));
            out.uncounted(Verdict::Rejected, Some(usage), || step.id.into());
        } else {
            let check = message.unwrap_or_default();
            out.fact(Fact::Request(Request { check, doubt, ..Request::new(step.id, usage) }));
        }
        Ok(())
    }
}
