//! Folds a transcript: which thread made each request, how each turn ended, and which requests
//! went unanswered.

use serde::{Deserialize, Serialize};

use super::chain::Chain;
use super::decode::{CostState, Delegation, Prompt, ReplyLine, Row, TranscriptEvent};
use crate::model::{
    About, BlindSpot, Code, Covers, Fact, Fingerprint, Gap, Id, Request, Role, StandIn, Time,
    Total, Turn, TurnState, Until, Verdict, id,
};
use crate::runtimes::claude::reply::{Notice, Reply};
use crate::runtimes::claude::terms::Provider;
use crate::runtimes::{Emitter, Mark, OpenTurn};

/// Some releases of 2.1 record a compaction's request in the file of an agent whose id starts so.
const COMPACTION_AGENT: &str = "acompact-";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct ClaudeTranscript {
    thread: ThreadFold,
    chain: Chain,
    /// The provider that the last route named. It is surer than the one that a reply's ids show.
    route: Option<Provider>,
}

/// What the fold remembers of one session or sub-agent. Concatenated files each start afresh.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct ThreadFold {
    session: Option<Id>,
    /// A prompt that has no reply yet.
    prompt: Option<(Id, Mark)>,
    /// A turn has the id of its first reply, by which a stream knows it too.
    turn: Option<OpenTurn>,
    /// The thread is a warm-up or a compaction, which nobody prompted, so it has no turns.
    is_background: bool,
    /// This release writes an `api-request` line for each request as it is sent.
    records_requests: bool,
    /// The `api-request` that has no reply yet.
    unanswered: Option<Id>,
    /// The last `api-request`, and when it was sent.
    last_sent: Option<(Id, Option<Time>)>,
    /// The `api-request` that the last reply answered. That line may be written after the reply.
    last_answered: Option<Id>,
    last_reply: Option<Fingerprint>,
    /// In a release that records requests, the reply whose last line had no `stop_reason`.
    unstopped: Option<Fingerprint>,
    /// In any other release, the reply whose last line had the counts of its start.
    lacks_output: Option<(Id, Mark)>,
    /// The model is to be asked next, or has been asked.
    awaits_reply: bool,
    /// When the thread's first own reply came, once it has. The inner `None` is a reply with no time.
    first_reply: Option<Option<Time>>,
    /// The session of the last copied line, until the copies are over. It is empty if it is unknown.
    ancestor: Option<Id>,
    compactions: u32,
    /// The session has a title, whose request is yet to be stated.
    has_unstated_title: bool,
    has_title: bool,
    has_total: bool,
    latest: Option<Time>,
    /// The totals after which no work has begun yet.
    open_totals: Vec<(Total, Mark)>,
}

impl ClaudeTranscript {
    pub(super) fn awaits_first_reply(&self) -> bool {
        self.thread.prompt.is_some()
    }

    pub(super) fn event(&mut self, event: TranscriptEvent, out: &mut Emitter) {
        let TranscriptEvent { session, agent, is_sidechain, link, time, mut kind } = event;
        match &mut kind {
            Row::Route(provider) => self.route = *provider,
            Row::Reply(line) => {
                line.reply.terms.provider = self.route.or(line.reply.terms.provider)
            }
            _ => {}
        }
        // An agent that Claude Code starts for itself, such as `acompact-…`, goes on from a line of
        // its session.
        let may_continue = agent.as_ref().is_some_and(|agent| agent.contains('-'));
        let Some(session) = session else { return self.chain.add(link, may_continue, out) };
        if matches!(kind, Row::Other | Row::Route(_)) {
            let mark = Mark { thread: agent.unwrap_or(session), time, ..out.mark() };
            return out.at_mark(mark, |out| self.chain.add(link, may_continue, out));
        }
        self.enter_thread(session, agent, time, &kind, out);
        let thread = &mut self.thread;
        thread.latest = thread.latest.max(time);
        out.time = time.or(thread.latest);
        self.chain.add(link, may_continue, out);
        if is_sidechain && thread.session.as_ref() == Some(&out.thread.id) {
            // Release 1.0 writes a sub-agent's lines into its session's file, with no id of the
            // agent. Its requests count in the session's turn, and its prompts begin no turn.
            if let Row::Reply(line) = kind
                && line.copied_from.is_none()
            {
                thread.note_output(&line.reply, out);
                line.reply.state(Role::Relayed, out);
            }
        } else {
            let sequel = thread.request_after_turn().cloned();
            thread.row(kind, out);
            if let Some(id) = sequel.filter(|id| thread.unanswered.as_ref() != Some(id)) {
                // A shorter copy of this file has taken the request for the start of another turn.
                out.identity(&id::of_no_turn(&out.thread.id, &id));
            }
        }
    }

    /// Begins another thread if the line is not of the current one.
    fn enter_thread(
        &mut self,
        session: Id,
        agent: Option<Id>,
        time: Option<Time>,
        kind: &Row,
        out: &mut Emitter,
    ) {
        let is_other_agent = agent.as_ref().is_some_and(|agent| *agent != out.thread.id);
        // A sub-agent's prompts and replies always name it, so one that names none is the session's.
        let is_back_in_session = agent.is_none()
            && session != out.thread.id
            && matches!(kind, Row::Prompt(_) | Row::Reply(_));
        if self.thread.session.as_ref() == Some(&session) && !is_other_agent && !is_back_in_session
        {
            return;
        }
        // Release 2.0 leaves the parent's id on the first prompt that a fork copies.
        self.thread.prompt.take_if(|_| matches!(kind, Row::Reply(_)));
        std::mem::take(&mut self.thread).end(out);
        let is_compaction = agent.as_ref().is_some_and(|id| id.starts_with(COMPACTION_AGENT));
        let parent = agent.is_some().then(|| session.clone());
        out.begin_thread(agent.unwrap_or(session.clone()));
        out.time = time;
        out.about(About { recorded: true, parent, is_compaction, ..About::default() });
        self.thread.session = Some(session);
        self.thread.is_background = is_compaction;
    }

    /// States what the end of the file shows.
    pub(super) fn end(&mut self, out: &mut Emitter) {
        self.chain.close(out);
        std::mem::take(&mut self.thread).end(out);
    }
}

impl ThreadFold {
    fn row(&mut self, kind: Row, out: &mut Emitter) {
        match kind {
            Row::Other | Row::Route(_) => {}
            Row::Prompt(prompt) => self.prompt(*prompt, out),
            Row::PromptRefused if self.prompt.is_some() => self.leave_turn(out),
            Row::PromptRefused => {}
            Row::Command { changes_model } => {
                self.leave_turn(out);
                if changes_model {
                    out.blind_spot(BlindSpot::ModelProbe, moment(out), Until::Never);
                }
            }
            Row::ToolResult(delegation) => self.tool_result(delegation, out),
            Row::Interrupted { in_tool } => {
                self.lose_request(!in_tool, out);
                self.stop_turn(TurnState::Interrupted, out);
            }
            Row::Request(id) => self.request(id, out),
            Row::Reply(line) => match *line {
                ReplyLine { reply, copied_from: Some(origin), .. } => {
                    out.uncounted(Verdict::Inherited, Some(reply.usage), || reply.id.into());
                    self.ancestor = Some(origin);
                    self.prompt = None;
                    self.awaits_reply = false;
                }
                ReplyLine { reply, answers, branch, .. } => {
                    out.on_branch(branch);
                    self.reply(&reply, answers, out);
                }
            },
            Row::Notice(notice @ (Notice::Refused | Notice::Failed)) => {
                self.fail_request(notice == Notice::Refused, out);
                self.stop_turn(TurnState::Failed, out);
            }
            // A resume answers the prompt of a killed process with a notice.
            Row::Notice(Notice::Other) => self.lose_request(true, out),
            Row::ApiError { was_refused } => self.fail_request(was_refused, out),
            Row::Compacted(id) => self.compacted(&id, out),
            Row::Title => {
                self.has_unstated_title |= !self.has_title;
                self.has_title = true;
                self.state_title(out);
            }
            Row::Spent(total) => self.total(*total, out),
        }
    }

    fn prompt(&mut self, Prompt { id, version, project, is_warm_up }: Prompt, out: &mut Emitter) {
        // In a terminal, a prompt may be written after the request that carries it.
        let is_late = self.last_sent.as_ref().is_some_and(|&(_, sent)| out.time < sent);
        let carrier = self.unanswered.take_if(|_| is_late);
        self.leave_turn(out);
        self.unanswered = carrier;
        self.close_totals(out);
        out.about(About { version, project, ..About::default() });
        self.is_background = is_warm_up || out.thread.id.starts_with(COMPACTION_AGENT);
        self.prompt = (!self.is_background).then(|| (id, out.mark()));
        self.awaits_reply = !self.is_background;
    }

    fn request(&mut self, id: Id, out: &mut Emitter) {
        self.records_requests = true;
        if self.last_answered.as_ref() == Some(&id) {
            return;
        }
        self.lose_request(false, out);
        self.close_totals(out);
        self.unanswered = Some(id.clone());
        self.last_sent = Some((id, out.time));
    }

    fn reply(&mut self, reply: &Reply, answers: Option<Id>, out: &mut Emitter) {
        self.state_ancestor(out);
        // A process may write its total before the last lines of a reply that the total includes.
        // So a reply has the time of its request, where that is recorded.
        match self.last_sent.as_ref().filter(|(id, _)| Some(id) == answers.as_ref()) {
            Some(&(_, sent)) => out.time = sent.or(out.time),
            None => self.close_totals(out),
        }
        self.records_requests |= answers.is_some();
        self.last_answered = answers;
        self.unanswered = None;
        self.awaits_reply = false;
        self.first_reply.get_or_insert(out.time);
        self.note_output(reply, out);

        let key = Fingerprint::of_repeated(&reply.id);
        let is_partial = self.records_requests && !reply.has_stopped;
        self.unstopped = is_partial.then_some(key);
        let prompt = self.prompt.take();
        let repeats_id = self.last_reply.replace(key) == Some(key);
        if self.turn.is_none() && !self.is_background {
            // Behind a gateway that gives every reply one id, only the prompts tell turns apart.
            let prompt = prompt.filter(|_| repeats_id).map(|(id, _)| id);
            self.begin_turn(prompt.unwrap_or_else(|| (*reply.id).into()), out);
            if self.session.as_ref() == Some(&out.thread.id) {
                out.blind_spot(BlindSpot::SideRequest, key, Until::Totalled);
            }
        }
        self.state_title(out);
        // A compaction's file opens with copies of its session's last replies, which are the session's.
        let is_compaction = out.thread.id.starts_with(COMPACTION_AGENT);
        reply.state(if is_compaction { Role::Relayed } else { Role::Own }, out);
        if let Some(call) = reply.web_call {
            out.blind_spot(BlindSpot::WebTool, call, Until::Totalled);
        }
        let goes_on = reply.calls_tool || is_partial;
        self.step_turn(if goes_on { TurnState::Unfinished } else { TurnState::Completed }, out);
    }

    /// Notes whether this line of `reply` lacks the final output count. A later line of the same
    /// reply may still have it, so the gap is stated only once another reply comes.
    fn note_output(&mut self, reply: &Reply, out: &mut Emitter) {
        if self.lacks_output.as_ref().is_some_and(|(id, _)| **id != *reply.id) {
            self.state_missing_output(out);
        }
        if !self.records_requests && reply.has_start_counts {
            self.lacks_output.get_or_insert_with(|| ((*reply.id).into(), out.mark()));
        } else if reply.has_stopped || reply.has_output_beyond_start() {
            self.lacks_output = None;
        }
    }

    fn state_missing_output(&mut self, out: &mut Emitter) {
        if let Some((reply, mark)) = self.lacks_output.take() {
            let gap = Gap::new(Code::UsageNotReported, Fingerprint::of(&reply).and("output"));
            let until = Until::FinalCounts(reply);
            out.at_mark(mark, |out| out.fact(Fact::Gap(Gap { until, ..gap })));
        }
    }

    fn tool_result(&mut self, delegation: Option<Box<Delegation>>, out: &mut Emitter) {
        self.awaits_reply = !self.is_background;
        self.step_turn(TurnState::Unfinished, out);
        // A fork copies its parent's lines, and has none of the parent's sub-agents.
        match delegation.filter(|_| self.first_reply.is_some() && !self.is_background).map(|it| *it)
        {
            Some(Delegation::Agent { id, last_request }) => {
                if let Some(usage) = last_request {
                    let request = Request::new(id::of_last_request(&id, usage), usage);
                    out.fact(Fact::Request(Request { role: Role::LastOfSubAgent, ..request }));
                }
                out.fact(Fact::Gap(Gap::sub_agent(id)));
            }
            Some(Delegation::Workflow(run)) => out.fact(Fact::Gap(Gap::child(&run, Until::Child))),
            None => {}
        }
    }

    fn compacted(&mut self, id: &str, out: &mut Emitter) {
        if self.first_reply.is_none() {
            // Only a fork opens with a compaction, which is then its parent's.
            self.ancestor.get_or_insert_default();
        } else if !self.is_background {
            self.compactions = self.compactions.saturating_add(1);
            let gap = Gap::new(Code::UsageNotReported, Fingerprint::of(id));
            out.fact(Fact::Gap(Gap { until: Until::Compactions(self.compactions), ..gap }));
        }
    }

    /// States the title's request once the session has a reply of its own, which dates it. The
    /// `ai-title` line has no time, and may be the file's first.
    fn state_title(&mut self, out: &mut Emitter) {
        if let Some(time) = self.first_reply.filter(|_| self.has_unstated_title) {
            self.has_unstated_title = false;
            out.at_mark(Mark { time, ..out.mark() }, |out| {
                out.blind_spot(BlindSpot::Title, Fingerprint::default(), Until::Totalled);
            });
        }
    }

    fn total(&mut self, CostState { usage, began }: CostState, out: &mut Emitter) {
        self.state_ancestor(out);
        if !std::mem::replace(&mut self.has_total, true)
            && let Some(time @ Some(_)) = self.first_reply
            && time < began
        {
            // The session's first process was killed and wrote no total. No later one covers it.
            let kind = if self.has_title { BlindSpot::Title } else { BlindSpot::SideRequest };
            out.at_mark(Mark { time, ..out.mark() }, |out| {
                out.blind_spot(kind, Fingerprint::default(), Until::Never);
            });
        }
        let mut total = Total::new("cost-state", Id::default(), usage, Covers::Thread);
        total.id = total.tokens().to_string().into();
        total.inherits = true;
        if self.open_totals.last().is_none_or(|(last, _)| last.id != total.id) {
            // Totals that alternate are kept anew each time, like facts that have no id.
            out.unnamed += 1;
            self.open_totals.push((total.clone(), out.mark()));
            out.fact(Fact::Total(Box::new(total)));
        }
        if self.unanswered.is_none() && self.unstopped.is_none() {
            self.interrupt_between_requests(out);
        }
    }

    /// New work begins, so the totals so far get an end: they do not include that work.
    fn close_totals(&mut self, out: &mut Emitter) {
        for (total, mark) in self.open_totals.drain(..) {
            let until = out.time.map(|now| now.plus_millis(-1)).max(mark.time);
            out.at_mark(mark, |out| out.fact(Fact::Total(Box::new(Total { until, ..total }))));
        }
    }

    fn state_ancestor(&mut self, out: &mut Emitter) {
        if let Some(ancestor) = self.ancestor.take() {
            out.about(About { ancestor: Some(ancestor), ..About::default() });
        }
    }

    /// The unanswered request, if it was sent with no prompt after the turn seemed to be over.
    /// Claude Code does that when a reply reaches the output limit, or a hook asks for more.
    fn request_after_turn(&self) -> Option<&Id> {
        let has_ended = |turn: &OpenTurn| turn.state != TurnState::Unfinished;
        self.unanswered.as_ref().filter(|_| self.turn.as_ref().is_some_and(has_ended))
    }

    fn begin_turn(&mut self, id: Id, out: &mut Emitter) {
        out.scope.turn = Some(id.clone());
        self.turn = Some(OpenTurn::new(id));
    }

    fn step_turn(&mut self, state: TurnState, out: &mut Emitter) {
        if let Some(turn) = &mut self.turn {
            turn.step(state, out);
        }
    }

    /// Ends the turn in `state`, even if it never had a reply.
    fn stop_turn(&mut self, state: TurnState, out: &mut Emitter) {
        if let Some((prompt, _)) = self.prompt.take().filter(|_| self.turn.is_none()) {
            self.begin_turn(prompt, out);
        }
        self.step_turn(state, out);
        self.awaits_reply = false;
    }

    /// Ends an unfinished turn with no gap. That is safe only where every request is recorded as it
    /// is sent, since a request in flight then has a gap of its own.
    fn interrupt_between_requests(&mut self, out: &mut Emitter) {
        if self.records_requests
            && self.turn.as_ref().is_some_and(|turn| turn.state == TurnState::Unfinished)
        {
            self.step_turn(TurnState::Interrupted, out);
        }
    }

    fn leave_turn(&mut self, out: &mut Emitter) {
        self.lose_request(false, out);
        self.interrupt_between_requests(out);
        self.turn = None;
        self.prompt = None;
        self.awaits_reply = false;
        out.scope.turn = None;
    }

    /// A request that the provider refused cost nothing. One that broke off may have been billed.
    fn fail_request(&mut self, was_refused: bool, out: &mut Emitter) {
        if was_refused {
            self.unanswered = None;
        } else {
            self.lose_request(true, out);
        }
    }

    /// States the loss of whatever request is under way.
    ///
    /// In a release that does not record requests, one was under way only if the model was to be
    /// asked and the current line `shows_a_break`, as an interrupt does and a new prompt does not.
    fn lose_request(&mut self, shows_a_break: bool, out: &mut Emitter) {
        let is_unrecorded =
            shows_a_break && !self.records_requests && std::mem::take(&mut self.awaits_reply);
        // The line that shows the loss may be that of a later run, so the gap has the request's time.
        let sent =
            self.unanswered.as_ref().and(self.last_sent.as_ref()).and_then(|&(_, time)| time);
        let unanswered = self.unanswered.take().map(|id| Fingerprint::of(&id));
        let lost = unanswered.or(self.unstopped.take()).or(is_unrecorded.then(|| moment(out)));
        if let Some(key) = lost {
            let mark = Mark { time: sent.or(out.time), ..out.mark() };
            out.at_mark(mark, |out| out.gap(Code::LostRequest, key));
        }
    }

    /// States what the end of the thread's lines shows.
    fn end(mut self, out: &mut Emitter) {
        self.state_missing_output(out);
        if self.is_background && self.first_reply.is_none() {
            out.blind_spot(BlindSpot::WarmUp, Fingerprint::default(), Until::Spent(1));
        }
        let is_idle = self.turn.is_none_or(|turn| turn.state != TurnState::Unfinished);
        let request = self.unanswered.filter(|_| is_idle).map(|id| (id, out.mark()));
        // A longer copy of the file may have the reply, and then names the turn after that.
        if let Some((id, mark)) = self.prompt.or(request) {
            out.scope.turn = Some(id.clone());
            let turn = Turn {
                recorded: true,
                stand_in: Some(StandIn { until: None }),
                ..Turn::new(id, TurnState::Unfinished)
            };
            out.at_mark(mark, |out| out.fact(Fact::Turn(turn)));
        }
    }
}

/// A key for something that has no id, made of the current time.
fn moment(out: &Emitter) -> Fingerprint {
    Fingerprint::from_number(out.time.map_or(0, Time::millis).unsigned_abs())
}
