//! Turns one thread's facts into entries.

use std::sync::Arc;

use super::draft::Draft;
use super::entry::{Entry, EntryKind, Evidence, Observation};
use super::placed::Placed;
use super::state::State;
use super::thread::Thread;
use super::totals::Remainder;
use crate::model::{Code, Doubt, Fingerprint, Gap, LOCAL, Note, Request, Role, Until, Verdict};
use crate::runtimes::{Place, Scope};

/// What all the entries of one thread share.
struct Context<'a> {
    draft: &'a Draft<'a>,
    run: &'a str,
    parent: Option<&'a str>,
    /// The run's top thread, if this is a sub-agent and bindings matter.
    root: Option<&'a Draft<'a>>,
    has_claims: bool,
}

impl State {
    /// Calls `visit` with every entry of `thread`, which must be sorted, before any filter.
    pub(super) fn derive(&self, thread: &Thread, visit: &mut dyn FnMut(&Entry<'_>)) {
        let mut draft = Draft::new(self, thread);
        for (request, place) in thread.requests.iter() {
            if let Some(fact) =
                flaw(thread, &request, place).filter(|_| !draft.uncounted.contains_key(request.id))
            {
                draft.gaps.insert(Placed { fact, place: place.clone() });
            }
        }
        draft.gaps.sort();
        let run = self.root(thread);
        let root = self.relative(thread, run).filter(|_| self.has_claims && *run != thread.key.id);
        let root = root.map(|root| Draft::new(self, root));
        let context = Context {
            draft: &draft,
            run,
            parent: self.parent(thread).map(|parent| &**parent),
            root: root.as_ref(),
            has_claims: self.has_claims,
        };

        let has_parent_record = self.ancestors(thread).next().is_some();
        for (mut request, place) in thread.requests.iter() {
            // The parent has settled the doubt, which must not return in an export of the fork alone.
            if has_parent_record && request.role == Role::MaybeCopy {
                request.role = Role::ProbablyOwn;
            }
            if request.role <= Role::Relayed {
                visit(&context.request(&request, place));
            }
        }
        for row in &draft.rows {
            let kind = EntryKind::Usage(Observation {
                id: &row.reading.id,
                epoch: Some(&row.reading.epoch),
                reading: Some(row.reading.usage),
                counted: row.counted,
                verdict: row.verdict.unwrap_or(Verdict::Rejected),
                may_include_earlier_usage: row.counted.is_some() && row.reading.may_include_earlier,
            });
            visit(&context.entry(kind, Evidence::Reading(&row.reading), &row.place, None));
        }
        for Remainder { id, usage, total, place, is_alone } in &self.remainders(&draft) {
            let kind = EntryKind::Usage(Observation {
                id,
                epoch: None,
                reading: Some(*usage),
                counted: Some(*usage),
                verdict: Verdict::Counted,
                may_include_earlier_usage: total.may_include_earlier,
            });
            visit(&context.entry(
                kind,
                Evidence::Remainder { total, is_alone: *is_alone },
                place,
                None,
            ));
        }
        for (nth, turn) in (1..).zip(&draft.turns) {
            let evidence = Evidence::Turn { level: turn.level, stand_in: turn.stand_in };
            let entry =
                context.entry(EntryKind::Turn(turn.state), evidence, &turn.place, Some(&turn.id));
            let reaches = (nth == draft.turns.len()).then_some(&thread.about.reaches);
            visit(&Entry { reaches, ..entry });
        }
        for Placed { fact: gap, place } in draft.gaps.items() {
            if !self.is_closed(thread, gap, place.time) {
                let Gap { code, count, .. } = *gap;
                visit(&context.entry(
                    EntryKind::Gap { code, count },
                    Evidence::Gap(gap),
                    place,
                    None,
                ));
            }
        }
        for Placed { fact: note, place } in &thread.notes {
            let kind = match note {
                Note::Observation { id, reading, verdict } => EntryKind::Usage(Observation {
                    id,
                    epoch: None,
                    reading: *reading,
                    counted: None,
                    verdict: *verdict,
                    may_include_earlier_usage: false,
                }),
                Note::Item(item) => EntryKind::Item(*item),
            };
            visit(&context.entry(kind, Evidence::None, place, None));
        }
    }
}

/// The gap that a request raises by itself.
fn flaw(thread: &Thread, request: &Request<&str>, place: &Place) -> Option<Gap> {
    let gap = |code| Gap::new(code, Fingerprint::of(request.id));
    if request.disputed {
        return Some(gap(request.dispute()));
    }
    if is_unreported(thread, request) {
        return Some(Gap { until: Until::Totalled, ..gap(Code::UsageNotReported) });
    }
    let runtime = thread.key.runtime;
    let version = || place.scope.origin.binding.version(runtime).or(thread.about.version);
    let known_since = runtime.spec().rules.fields_known_since;
    let doubtful = match request.doubt {
        Doubt::None => false,
        Doubt::IfVersionIsOld => version().is_some() && version() < known_since,
        Doubt::UnlessVersionIsRecent => version() < known_since,
        Doubt::Inconsistent => true,
        Doubt::Migrated => {
            // Its output was taken to be apart from its reasoning, which is certain if it is less.
            let tokens = request.usage.tokens();
            let (output, reasoning) =
                (tokens.output_tokens, tokens.reasoning_output_tokens.unwrap_or(0));
            reasoning > 0
                && Some(2 * reasoning) <= output
                && version() < runtime.spec().rules.reasoning_apart_since
        }
    };
    doubtful.then(|| gap(Code::AmbiguousBasis))
}

/// Whether a request whose usage may grow never got past zero.
fn is_unreported(thread: &Thread, request: &Request<&str>) -> bool {
    request.usage.total() == 0 && thread.key.runtime.spec().rules.usage_grows
}

impl<'a> Context<'a> {
    fn request(&self, request: &'a Request<&str>, place: &'a Place) -> Entry<'a> {
        let verdict = match self.draft.uncounted.get(request.id) {
            Some(&verdict) => verdict,
            None if request.disputed || is_unreported(self.draft.thread, request) => {
                Verdict::Rejected
            }
            None => Verdict::Counted,
        };
        let kind = EntryKind::Usage(Observation {
            id: request.id,
            epoch: None,
            reading: Some(request.usage),
            counted: (verdict == Verdict::Counted).then_some(request.usage),
            verdict,
            may_include_earlier_usage: false,
        });
        // A step has its turn, and perhaps its model, from its message.
        let messages = self.draft.thread.messages.items();
        let message =
            messages.binary_search_by_key(&request.check, |message| message.fact.key).ok();
        let turn = message.and_then(|at| self.draft.turns.get(self.draft.message_turns[at]));
        let mut entry =
            self.entry(kind, Evidence::Request(request), place, turn.map(|turn| &*turn.id));
        if let Some(message) = message.map(|at| &messages[at].place) {
            entry.model = entry.model.or(message.scope.model.as_deref());
            entry.provider = entry.provider.or(message.scope.provider.as_deref());
            // A message with no time of its own may have that of a later one, which a total may not span.
            entry.time = entry.time.or(message.time.filter(|_| request.role != Role::Whole));
        }
        entry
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
        let charged = self.charged(place, turn);
        // History that could not be read at all would be charged to what comes after it.
        let is_unread = thread.key.id.is_empty() && matches!(kind, EntryKind::Gap { .. });
        let named = |id: &'a str| Some(id).filter(|id| !id.is_empty());
        Entry {
            kind,
            runtime: thread.key.runtime,
            thread: named(&thread.key.id),
            run: named(self.run),
            project: thread.about.project.as_deref(),
            turn,
            model: place.scope.model.as_deref(),
            provider: place.scope.provider.as_deref(),
            service_tier: place.scope.tier.as_deref(),
            time: place.time,
            task: charged.task().or(place.scope.task()),
            scopes: [charged, &place.scope],
            reaches: None,
            attempt: charged.attempt(),
            path: &place.scope.origin.path,
            line: place.line(),
            format: place.scope.format,
            parent: self.parent,
            ancestor: thread.about.ancestor.as_deref(),
            earlier: charged.origin.earlier && !is_unread,
            evidence,
        }
    }

    /// The capture that a fact is charged to: its own, the stream that shows its turn, or the
    /// stream that shows the turn during which its sub-agent ran.
    fn charged(&self, place: &'a Place, turn: Option<&str>) -> &'a Arc<Scope> {
        // A stream is charged what it shows, even in a turn that an earlier stream began.
        if !self.has_claims || place.scope.is_stream() {
            return &place.scope;
        }
        // A review runs under its parent's turn id, and may be stamped before that turn is.
        let shared = turn.filter(|id| !id.starts_with(LOCAL));
        let during = self.root.and_then(|root| root.stream_of(shared, place.time));
        let own = turn.and_then(|id| self.draft.turn(id)?.stream.as_ref());
        let streams = own.into_iter().chain(during);
        streams.fold(
            &place.scope,
            |best, stream| if stream.claim() < best.claim() { stream } else { best },
        )
    }
}
