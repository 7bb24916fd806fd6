//! Applies the rules to one thread, and lists what comes of it as entries.

use std::sync::Arc;

use super::context::Context;
use super::cost_shares::CostShares;
use super::draft::{Draft, DraftReading};
use super::entry::{Entry, EntryKind, Evidence, Observation};
use super::loss_size::LossSizes;
use super::session_totals::Remainder;
use super::{
    counter_epochs, doubtful_requests, echoes, exec_turns, final_counts, fork_copies, gap_closing,
    harness_copies, message_turns, session_totals, stated_turns, telemetry_losses, thread_gaps,
    warm_up_agents,
};
use crate::model::{LOCAL, Note, Request, Role, Usage, Verdict};
use crate::reconcile::facts::{Placed, ThreadFacts};
use crate::runtimes::{Place, Runtime, Scope};

/// Calls `visit` with every entry of `thread`, which must be sorted. No filter is applied.
pub(crate) fn derive(
    context: &Context<'_>,
    thread: &ThreadFacts,
    visit: &mut dyn FnMut(&Entry<'_>),
) {
    let mut draft = apply_rules(context, thread);
    harness_copies::leave_out(context, &mut draft, tokens_before_harness_copies);
    list_entries(context, &draft, visit);
}

/// The tokens that `thread` would count if no harness's copy were left out.
fn tokens_before_harness_copies(context: &Context<'_>, thread: &ThreadFacts) -> u64 {
    let mut tokens = 0_u64;
    list_entries(context, &apply_rules(context, thread), &mut |entry| {
        if let EntryKind::Usage(Observation { counted: Some(usage), .. }) = entry.kind {
            tokens = tokens.saturating_add(usage.total());
        }
    });
    tokens
}

fn list_entries(context: &Context<'_>, draft: &Draft<'_>, visit: &mut dyn FnMut(&Entry<'_>)) {
    let (threads, thread) = (context.threads, draft.thread);
    let run = threads.root(thread);
    let has_claims = context.store.has_claims;
    let root = threads.relative(thread, run).filter(|_| has_claims && *run != thread.key.id);
    let root = root.map(|root| apply_rules(context, root));
    let parent = threads.parent(thread).map(|parent| &**parent);
    let unnamed_session = has_claims.then(|| warm_up_agents::session_of(context, thread)).flatten();
    let unnamed_session = unnamed_session.map(|session| apply_rules(context, session));
    let starter = root.as_ref().or(unnamed_session.as_ref()).and_then(|it| it.starter_of(thread));
    let runtime = thread.runtime();
    let entries =
        EntryBuilder { draft, runtime, run, parent, root: root.as_ref(), starter, has_claims };

    let shares = CostShares::of(context, thread);
    let has_ancestor_record = threads.ancestors(thread).next().is_some();
    for placed @ Placed { fact: request, place } in thread.requests() {
        if has_ancestor_record && request.role == Role::MaybeCopy {
            // The ancestor's record has settled whose request this is. The doubt must not return
            // when an export of the fork is read alone.
            let settled = Request { role: Role::ProbablyOwn, ..request.clone() };
            visit(&entries.request(&settled, settled.usage, place));
        } else if let Some(&alias) = draft.aliases.get(&*request.id) {
            let usage = shares.apply(placed, request.usage);
            visit(&entries.request(&Request { alias, ..request.clone() }, usage, place));
        } else if request.role.has_usage() {
            let usage = final_counts::usage(context.store, thread, request);
            visit(&entries.request(request, shares.apply(placed, usage), place));
        }
    }
    for reading in &draft.readings {
        visit(&entries.reading(reading));
    }
    for remainder in &session_totals::remainders(context, draft) {
        visit(&entries.remainder(remainder));
    }
    for (nth, turn) in (1..).zip(&draft.turns) {
        let evidence =
            Evidence::Turn { step: turn.step, level: turn.level, stand_in: turn.stand_in };
        let entry =
            entries.entry(EntryKind::Turn(turn.state), evidence, &turn.place, Some(&turn.id));
        let lines_read = (nth == draft.turns.len()).then_some(&thread.about.lines_read);
        visit(&Entry { lines_read, ..entry });
    }
    let sizes = LossSizes::new(draft);
    for Placed { fact: gap, place } in draft.gaps.items() {
        if !gap_closing::is_closed(context, thread, &gap.until, place.time) {
            let kind = EntryKind::Gap { code: gap.code, count: gap.count };
            let entry = entries.entry(kind, Evidence::Gap(gap), place, None);
            visit(&Entry { likely_tokens: sizes.of(gap, place), ..entry });
        }
    }
    for Placed { fact, place } in thread.unrecorded.items() {
        let is_copied = place.scope.turn.as_ref().is_some_and(|it| draft.copied_turns.contains(it));
        if !is_copied
            && !draft.is_superseded
            && !gap_closing::is_closed(context, thread, &fact.until, place.time)
            && !echoes::has_telemetry(context, thread, place.time)
        {
            let kind = EntryKind::BlindSpot(fact.kind);
            visit(&entries.entry(kind, Evidence::Unrecorded(fact), place, None));
        }
    }
    for Placed { fact: note, place } in &thread.notes {
        let kind = match note {
            Note::Observation { id, reading, verdict } => {
                EntryKind::Usage(observation(id, *reading, *verdict))
            }
            Note::Item(item) => EntryKind::Item(*item),
        };
        visit(&entries.entry(kind, Evidence::None, place, None));
    }
}

/// The order matters: copies are left out before turns are made, turns are known before readings
/// are counted, and gaps are gathered once every rule has raised its own.
fn apply_rules<'a>(context: &Context<'a>, thread: &'a ThreadFacts) -> Draft<'a> {
    let mut draft = Draft::new(thread);
    fork_copies::leave_out(context.store, &mut draft);
    message_turns::choose_steps_or_messages(&mut draft);
    stated_turns::add_turns(context.store, &mut draft);
    message_turns::add_turns(&mut draft);
    exec_turns::add_turns(&mut draft);
    counter_epochs::count(context.store, &mut draft);
    echoes::pair(context, &mut draft);
    stated_turns::extend_history(&mut draft);
    thread_gaps::collect(&mut draft);
    doubtful_requests::add_gaps(&mut draft);
    telemetry_losses::add(&mut draft);
    draft
}

/// An observation that is no reading of a counter, so it counts in full or not at all.
fn observation(id: &str, reading: Option<Usage>, verdict: Verdict) -> Observation<'_> {
    let counted = reading.filter(|_| verdict == Verdict::Counted);
    Observation { id, epoch: None, reading, counted, verdict, may_include_earlier_usage: false }
}

/// Holds what all the entries of one thread share.
struct EntryBuilder<'a> {
    draft: &'a Draft<'a>,
    runtime: Runtime,
    run: &'a str,
    parent: Option<&'a str>,
    /// The run's top thread, if this thread is a sub-agent and bindings matter.
    root: Option<&'a Draft<'a>>,
    /// The stream that started this thread, if it is a warm-up agent and bindings matter.
    starter: Option<&'a Arc<Scope>>,
    has_claims: bool,
}

impl<'a> EntryBuilder<'a> {
    fn request(&self, request: &'a Request, usage: Usage, place: &'a Place) -> Entry<'a> {
        let draft = self.draft;
        let verdict = match draft.uncounted.get(&*request.id) {
            Some(&verdict) => verdict,
            None if doubtful_requests::is_rejected(draft.thread, request) => Verdict::Rejected,
            None => Verdict::Counted,
        };
        let kind = EntryKind::Usage(observation(&request.id, Some(usage), verdict));
        // An OpenCode step takes its turn, and perhaps its model, from its message.
        let messages = draft.thread.messages.items();
        let message =
            messages.binary_search_by_key(&request.check, |message| message.fact.key).ok();
        let turn = message.and_then(|at| draft.message_turns[at]).map(|at| &*draft.turns[at].id);
        let mut entry = self.entry(kind, Evidence::Request(request), place, turn);
        if let Some(message) = message.map(|at| &messages[at].place) {
            entry.model = entry.model.or(message.scope.model.as_deref());
            entry.provider = entry.provider.or(message.scope.provider.as_deref());
            // A whole message with no time must stay without one. Its `Message` fact may carry the
            // time of a later line, which the session's total might not span.
            entry.time = entry.time.or(message.time.filter(|_| request.role != Role::Whole));
        }
        entry
    }

    fn reading(&self, row: &'a DraftReading) -> Entry<'a> {
        let DraftReading { reading, place, verdict, counted } = row;
        let kind = EntryKind::Usage(Observation {
            id: &reading.id,
            epoch: Some(&reading.epoch),
            reading: Some(reading.usage),
            counted: *counted,
            verdict: verdict.unwrap_or(Verdict::Rejected),
            may_include_earlier_usage: counted.is_some() && reading.may_include_earlier,
        });
        self.entry(kind, Evidence::Reading(reading), place, None)
    }

    fn remainder(&self, remainder: &'a Remainder) -> Entry<'a> {
        let Remainder { id, usage, total, place, is_alone } = remainder;
        let kind = EntryKind::Usage(Observation {
            may_include_earlier_usage: total.may_include_earlier,
            ..observation(id, Some(*usage), Verdict::Counted)
        });
        self.entry(kind, Evidence::Remainder { total, is_alone: *is_alone }, place, None)
    }

    fn entry(
        &self,
        kind: EntryKind<'a>,
        evidence: Evidence<'a>,
        place: &'a Place,
        turn: Option<&'a str>,
    ) -> Entry<'a> {
        let thread = self.draft.thread;
        let turn = turn.or(place.scope.turn.as_deref());
        let charged = self.charged_scope(place, turn);
        // If a capture of history could not be read at all, its usage is not recognised and is
        // charged to the run. So that capture's gap is the run's too.
        let is_unread_capture = thread.key.id.is_empty() && matches!(kind, EntryKind::Gap { .. });
        let named = |id: &'a str| Some(id).filter(|id| !id.is_empty());
        Entry {
            kind,
            runtime: self.runtime,
            thread: named(&thread.key.id),
            run: named(self.run),
            project: thread.about.project.as_deref(),
            turn,
            model: place.scope.model.as_deref(),
            provider: place.scope.provider.as_deref(),
            service_tier: place.scope.tier.as_deref(),
            region: place.scope.region.as_deref(),
            time: place.time,
            task: charged.task().or(place.scope.task()),
            harness_names: &thread.about.harness_names,
            scopes: [charged, &place.scope],
            lines_read: None,
            attempt: charged.attempt(),
            path: &place.scope.origin.path,
            line: place.line(),
            format: place.scope.format,
            parent: self.parent,
            ancestor: thread.about.ancestor.as_deref(),
            earlier: charged.origin.earlier && !is_unread_capture,
            is_thread_recorded: thread.about.recorded,
            likely_tokens: None,
            evidence,
        }
    }

    /// The capture that a fact is charged to: its own, the stream that shows its turn, or the
    /// stream that shows the turn during which its sub-agent ran.
    fn charged_scope(&self, place: &'a Place, turn: Option<&str>) -> &'a Arc<Scope> {
        // A stream is charged what it shows, even in a turn that an earlier stream began.
        if !self.has_claims || place.scope.is_stream() {
            return &place.scope;
        }
        // A Codex review runs under its parent's turn id, and its lines may be dated before that
        // turn's. So the id is tried before the time, unless it is one that we made up.
        let shared_turn = turn.filter(|id| !id.starts_with(LOCAL));
        let of_root = self.root.and_then(|root| root.stream_of(shared_turn, place.time));
        let of_turn = turn.and_then(|id| self.draft.turn(id)?.stream.as_ref());
        let streams = of_turn.into_iter().chain(self.starter.or(of_root));
        streams.fold(
            &place.scope,
            |best, stream| if stream.claim() < best.claim() { stream } else { best },
        )
    }
}
