//! Folds OpenCode's parts into requests and the messages that hold them.

use hashbrown::HashSet;
use serde::{Deserialize, Serialize};

use super::event::{self, Response, SessionEvent, Update};
use super::originals::Originals;
use super::session_total::{TotalCheck, session_total};
use crate::model::{
    About, BlindSpot, Code, Doubt, Fact, Fingerprint, Gap, Id, Message, MessageOutcome, Request,
    Role, Time, Total, Until, Usage, Verdict,
};
use crate::runtimes::{ByThread, Container, Emitter, FormatSpec, Mark};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Sessions {
    sessions: ByThread<SessionFold>,
    total_check: Option<TotalCheck>,
    originals: Originals,
}

/// What the fold remembers of one session.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct SessionFold {
    created: Option<Time>,
    /// The messages that a fork copied. They keep their time, so they are older than the session.
    inherited: HashSet<Fingerprint>,
    current: Option<CurrentMessage>,
    /// The last prompt, which the messages of OpenCode 2 do not name.
    prompt: Option<Fingerprint>,
    /// Where that prompt lies, while it has no answer. OpenCode 2 writes no message for a request
    /// until the response begins, so a kill before then leaves only the prompt.
    unanswered: Option<Mark>,
    is_v2: bool,
    /// The session was described, and has no parent.
    is_top_level: bool,
    /// The session's first own step has come, and has stated its blind spots.
    has_step: bool,
    /// This turn's steps as OpenCode 2 would mean them. On stdout, only a turn's last step may show
    /// that OpenCode 2 wrote it, and the earlier steps are then stated again in this form.
    steps_if_v2: Vec<(Request, Mark)>,
}

/// The message that the last event was about.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct CurrentMessage {
    message: Message,
    time: Option<Time>,
    model: Option<Id>,
    provider: Option<Id>,
    prompt: Option<Fingerprint>,
    is_compaction: bool,
    /// The message failed, and the turn may go on all the same.
    may_recover: bool,
    starts: HashSet<Fingerprint>,
    /// The id of the message's last `step-finish` part. It is empty until there is one.
    last_finish: String,
}

fn spec(out: &Emitter) -> Option<&'static FormatSpec> {
    Some(out.scope.format?.spec())
}

impl Sessions {
    pub(super) fn event(&mut self, event: SessionEvent, out: &mut Emitter) -> Result<(), Code> {
        let SessionEvent { session, message, time, is_v2, kind } = event;
        if is_v2 {
            out.major = Some(2);
        }
        if let Update::ItemOf(item) = kind {
            // The item's session does not become the current one, so the gaps of the next lines
            // stay where they would be without the item.
            match session.filter(|_| out.audit) {
                Some(thread) => out.at_mark(Mark { thread, ..out.mark() }, |out| out.item(item)),
                None => out.item(item),
            }
            return Ok(());
        }
        if let Some(session) = &session {
            out.enter(session);
        }
        out.at(time);
        if let Update::Session(session) = &kind {
            self.begin_total_check(session, is_v2, out);
        }
        let session = self.sessions.of(&out.thread.id);
        if is_v2 && !session.is_v2 {
            session.restate_steps_as_v2(out);
        }
        let has_usage = match &kind {
            Update::Message(info) => Some(info.has_tokens),
            Update::Response(response) => {
                Some(response.usage.is_some_and(|usage| usage.total() > 0))
            }
            _ => None,
        };
        let is_older = time.is_some() && time < session.created;
        if has_usage.is_some() && is_older {
            session.inherited.extend(message);
        }
        // Only a store has all the sessions, so only there is a missing original a loss.
        if has_usage == Some(true)
            && spec(out).is_some_and(|spec| {
                matches!(spec.container, Container::Database(_) | Container::Tree(_))
            })
        {
            self.originals.add(time, is_older, out);
        }
        let is_copy =
            message.map_or(is_v2 && is_older, |message| session.inherited.contains(&message));
        let check = self.total_check.as_mut().filter(|check| check.is_of(&out.thread.id));
        let reported = match &kind {
            Update::StepFinish(step) => {
                if let Some(check) = check {
                    check.add(&step.id, step.fields_sum, None);
                }
                Some((&step.id, step.usage.map(|(usage, _)| usage)))
            }
            Update::Response(response) => {
                match check.zip(response.usage) {
                    Some((check, usage)) if is_copy => check.add_copy(&response.id, usage),
                    Some((check, usage)) => check.add(&response.id, usage.total(), time),
                    None => {}
                }
                Some((&response.id, response.usage))
            }
            _ => None,
        };
        if is_copy {
            if let Some((id, usage)) = reported {
                out.uncounted(Verdict::Inherited, usage, || (**id).into());
            }
            return Ok(());
        }
        session.event(kind, message, time, out)
    }

    /// Begins to check the total of `session`. An export repeats its session before each message,
    /// which begins no new check.
    fn begin_total_check(&mut self, session: &event::Session, is_v2: bool, out: &mut Emitter) {
        let is_same = |check: &TotalCheck| {
            check.is_of(&out.thread.id)
                && check.is_v2 == is_v2
                && session.total.is_some_and(|total| total.usage == check.total.usage)
        };
        if !self.total_check.as_ref().is_some_and(is_same) {
            self.finish_total_check(out);
            self.total_check = session.total.map(|total| TotalCheck::new(total, is_v2, out.mark()));
        }
    }

    fn finish_total_check(&mut self, out: &mut Emitter) {
        if let Some(check) = self.total_check.take() {
            check.finish(out);
        }
    }

    pub(super) fn close(&mut self, out: &mut Emitter) {
        self.finish_total_check(out);
        self.originals.close(out);
        for (id, session) in self.sessions.iter_mut() {
            out.enter(id);
            session.state_unanswered(false, out);
        }
    }
}

impl SessionFold {
    fn event(
        &mut self,
        kind: Update,
        message: Option<Fingerprint>,
        time: Option<Time>,
        out: &mut Emitter,
    ) -> Result<(), Code> {
        let is_stdout = out.scope.is_stream();
        match kind {
            Update::Session(session) => {
                let event::Session { parent, version, project, .. } = *session;
                self.created = time.or(self.created);
                self.is_top_level = parent.is_none();
                out.about(About { recorded: true, version, parent, project, ..About::default() });
            }
            Update::Message(info) => {
                let current = self.enter(message.unwrap_or_default(), time, Some(&info), out);
                current.message.outcome = current.message.outcome.max(info.outcome);
                current.message.starts = current.message.starts.max(info.has_tokens.into());
                current.model = info.model;
                current.provider = info.provider;
                current.prompt = info.prompt;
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
                let is_v2 = self.is_v2 || is_stdout && declares_v2(out);
                let as_v2 = step.as_v2.clone().filter(|_| is_stdout);
                if step.outcome == MessageOutcome::Stopped && !is_v2 {
                    self.steps_if_v2.clear();
                } else if let Some((id, usage)) = as_v2.clone().filter(|_| !is_v2) {
                    self.steps_if_v2.push((whole(id, usage), out.mark()));
                }
                self.state_blind_spots(out);
                let current = self.enter(key, time, None, out);
                current.finish(&step.id, step.outcome, out);
                let (usage, doubt) = step.usage.ok_or(Code::InvalidUsage)?;
                report(
                    match as_v2.filter(|_| is_v2) {
                        Some((id, usage)) => whole(id, usage),
                        None => Request {
                            check: message.unwrap_or_default(),
                            doubt,
                            ..Request::new(step.id, usage)
                        },
                    },
                    out,
                );
            }
            Update::SyntheticText => {
                let resumed = |current: &&mut CurrentMessage| {
                    current.message.outcome == MessageOutcome::Stopped
                        && (is_stdout || current.is_compaction)
                };
                if let Some(current) = self.current.as_mut().filter(resumed) {
                    current.message.outcome = MessageOutcome::Resumes;
                    current.state(out);
                }
            }
            Update::Error { may_recover } => {
                let ended =
                    |current: &CurrentMessage| current.message.outcome == MessageOutcome::Stopped;
                let key = match self.current.as_ref().filter(|current| !ended(current)) {
                    Some(current) => current.message.key,
                    None => Fingerprint::from_number(time.map_or(0, Time::millis).unsigned_abs()),
                };
                let current = self.enter(key, time, None, out);
                current.message.outcome = MessageOutcome::Failed;
                current.may_recover = may_recover;
                current.state(out);
            }
            Update::Prompt(prompt) => {
                self.prompt = Some(prompt);
                self.unanswered =
                    (self.is_v2 && self.current.is_none()).then(|| Mark { time, ..out.mark() });
            }
            Update::Response(response) => return self.respond(*response, time, out),
            Update::Spent(usage) => {
                let total = Total { may_include_earlier: true, ..session_total(*usage, time) };
                out.fact(Fact::Total(Box::new(total)));
            }
            Update::Idle(outcome) => {
                // An earlier reading of the store may have stated the prompt as unanswered.
                self.state_unanswered(true, out);
                if let Some(mut current) = self.current.take() {
                    current.message.outcome =
                        current.message.outcome.max(outcome.unwrap_or_default());
                    current.message.settled = true;
                    current.state(out);
                }
            }
            Update::Task(task) => {
                let (item, child) = *task;
                out.item(item);
                let unnamed =
                    || Gap::child(&message.unwrap_or_default().to_string(), Until::Recorded);
                out.fact(Fact::Gap(child.map_or_else(unnamed, Gap::sub_agent)));
            }
            Update::Item(item) | Update::ItemOf(item) => out.item(item),
        }
        Ok(())
    }

    /// States, at the session's first step, the title request that OpenCode 1 records nowhere and
    /// that no stdout shows.
    fn state_blind_spots(&mut self, out: &mut Emitter) {
        if std::mem::replace(&mut self.has_step, true) {
            return;
        }
        if out.scope.is_stream() {
            // A resumed session asks for no title, and stdout does not say whether this is one.
            out.blind_spot(BlindSpot::PossibleTitle, Fingerprint::default(), Until::Recorded);
        } else if self.is_top_level && self.inherited.is_empty() {
            // `kilo run` asks for no title, and its store does not say which client made a session.
            let is_kilo = out.scope.format.is_some_and(|it| it.runtime() != out.thread.runtime);
            let kind = if is_kilo { BlindSpot::PossibleTitle } else { BlindSpot::Title };
            out.at_mark(Mark { time: self.created, ..out.mark() }, |out| {
                out.blind_spot(kind, Fingerprint::default(), Until::Never);
            });
        }
    }

    fn state_unanswered(&mut self, settled: bool, out: &mut Emitter) {
        let Some((mark, key)) = self.unanswered.take().zip(self.prompt) else { return };
        out.scope.model = None;
        out.scope.provider = None;
        let prompt =
            Message { key, outcome: MessageOutcome::Prompted, settled, ..Message::default() };
        out.at_mark(mark, |out| out.fact(Fact::Message(prompt)));
    }

    /// Notes that OpenCode 2 wrote this session, and states the turn's steps so far again, under
    /// the ids of their messages.
    fn restate_steps_as_v2(&mut self, out: &mut Emitter) {
        self.is_v2 = true;
        if out.scope.is_stream() {
            out.blind_spot(BlindSpot::Compaction, Fingerprint::default(), Until::Recorded);
        }
        for (request, mark) in self.steps_if_v2.drain(..) {
            if request.usage.total() > 0 {
                out.at_mark(mark, |out| report(request, out));
            }
        }
    }

    fn respond(
        &mut self,
        response: Response,
        time: Option<Time>,
        out: &mut Emitter,
    ) -> Result<(), Code> {
        let Response {
            id,
            model,
            provider,
            usage,
            outcome,
            has_begun,
            is_compaction,
            is_migrated,
            content,
        } = response;
        let key = Fingerprint::of(&id);
        let info = event::Message {
            prompt: self.prompt,
            model,
            provider,
            outcome,
            is_compaction,
            has_tokens: false,
        };
        let current = self.enter(key, time, Some(&info), out);
        current.model = info.model.or(current.model.take());
        current.provider = info.provider.or(current.provider.take());
        current.prompt = info.prompt;
        current.is_compaction = is_compaction;
        current.may_recover = outcome == MessageOutcome::Failed;
        // Only `idle` or the next message shows that no request followed its tools.
        current.message.settled &= is_migrated || outcome != MessageOutcome::CalledTools;
        current.message.starts = current.message.starts.max(has_begun.into());
        // A total covers the requests that began before it, so a request has the time of its start.
        out.time = current.time.or(out.time);
        if let Some(usage) = usage {
            current.finish(&id, outcome, out);
            let doubt = if is_migrated { Doubt::Migrated } else { Doubt::None };
            report(Request { doubt, ..whole(id, usage) }, out);
        } else {
            current.message.outcome = current.message.outcome.max(outcome);
            current.state(out);
        }
        content.into_iter().try_for_each(|update| self.event(update, Some(key), time, out))
    }

    /// Makes `key` the current message, and notes whether it carries on the turn of the last.
    fn enter(
        &mut self,
        key: Fingerprint,
        time: Option<Time>,
        info: Option<&event::Message>,
        out: &mut Emitter,
    ) -> &mut CurrentMessage {
        self.unanswered = None;
        let mut reused = None;
        if let Some(mut last) = self.current.take_if(|current| current.message.key != key) {
            let goes_on = last.may_recover
                || matches!(
                    last.message.outcome,
                    MessageOutcome::MayContinue
                        | MessageOutcome::CalledTools
                        | MessageOutcome::Resumes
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
            last.last_finish.clear();
            reused = Some((last.starts, last.last_finish));
        }
        self.current.get_or_insert_with(|| {
            let settled = spec(out).is_some_and(FormatSpec::is_record);
            let (starts, last_finish) = reused.unwrap_or_default();
            CurrentMessage {
                message: Message { key, settled, ..Message::default() },
                time,
                starts,
                model: None,
                provider: None,
                prompt: None,
                is_compaction: false,
                may_recover: false,
                last_finish,
            }
        })
    }
}

impl CurrentMessage {
    fn state(&self, out: &mut Emitter) {
        out.scope.model.clone_from(&self.model);
        out.scope.provider.clone_from(&self.provider);
        out.fact(Fact::Message(self.message));
    }

    /// Counts the `step-finish` part `id` against one start. A part that is sent again counts once.
    fn finish(&mut self, id: &str, outcome: MessageOutcome, out: &mut Emitter) {
        if self.last_finish != id {
            let most = self.message.starts.max(1);
            self.message.finishes = self.message.finishes.saturating_add(1).min(most);
            id.clone_into(&mut self.last_finish);
        }
        self.message.outcome = self.message.outcome.max(outcome);
        self.state(out);
    }
}

fn declares_v2(out: &Emitter) -> bool {
    out.scope.origin.binding.version(out.thread.runtime).is_some_and(|version| version.0 >= 2)
}

/// A request of OpenCode 2, which has the id of its message.
fn whole(id: Box<str>, usage: Usage) -> Request {
    Request { check: Fingerprint::of(&id), role: Role::Whole, ..Request::new(id, usage) }
}

/// States `request`, or a gap if its counts are all zero, which means that the provider sent none.
fn report(request: Request, out: &mut Emitter) {
    if request.usage.total() == 0 {
        out.gap(Code::UsageNotReported, Fingerprint::of(&request.id));
        out.uncounted(Verdict::Rejected, Some(request.usage), || request.id.into());
    } else {
        out.fact(Fact::Request(request));
    }
}
