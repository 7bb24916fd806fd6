//! The cursor through which a fold states its facts.

use std::sync::Arc;

use crate::code::Code;
use crate::formats::Format;
use crate::formats::codex::EndedItem;
use crate::formats::item::Item;
use crate::id::{Fingerprint, Id, LOCAL};
use crate::origin::{Origin, Runtime};
use crate::reconcile::{About, Fact, Gap, Note, Place, Scope, State, ThreadKey, Verdict};
use crate::source::Source;
use crate::time::Time;
use crate::usage::Usage;

/// A fold sets the public fields as it goes; each fact is placed where they then point.
#[derive(Clone, Debug)]
pub(crate) struct Emitter {
    pub(crate) state: State,
    pub(crate) source: Source,
    pub(super) thread: ThreadKey,
    pub(super) scope: Scope,
    pub(super) line: u64,
    pub(super) time: Option<Time>,
    /// How many facts were of a kind that a repeated line adds to, instead of joining.
    pub(super) unnamed: u64,
    /// The last scope that a fact was given, for the next to share.
    shared: Arc<Scope>,
    keep_projects: bool,
}

impl Emitter {
    pub(super) fn new(origin: Arc<Origin>, audit: bool, keep_projects: bool) -> Self {
        let mut state = State::new();
        state.audit = audit;
        let scope = Scope::new(origin.clone(), None);
        Self {
            state,
            source: Source::new(origin),
            thread: ThreadKey { runtime: Runtime::Unknown, id: Id::default() },
            shared: Arc::new(scope.clone()),
            scope,
            line: 0,
            time: None,
            unnamed: 0,
            keep_projects,
        }
    }

    pub(super) fn set_format(&mut self, format: Format) {
        self.source.format = Some(format);
        self.scope.format = Some(format);
        self.thread.runtime = format.runtime();
    }

    /// Moves the clock, if the event says when it happened.
    pub(super) fn at(&mut self, time: Option<Time>) {
        self.time = time.or(self.time);
    }

    fn place(&mut self) -> Place {
        if *self.shared != self.scope {
            self.shared = Arc::new(self.scope.clone());
        }
        Place { scope: self.shared.clone(), line: self.line, time: self.time }
    }

    pub(super) fn fact(&mut self, fact: Fact) {
        self.unnamed += u64::from(match &fact {
            Fact::Report(_) | Fact::Reading(_) => true,
            Fact::Gap(gap) => gap.code == Code::LostRequest,
            Fact::Turn(turn) => turn.step <= 1 && turn.id.starts_with(LOCAL),
            Fact::About(_) | Fact::Request(_) | Fact::Levels(_) | Fact::Message(_) => false,
        });
        let place = self.place();
        self.state.insert(&self.thread, place, fact);
    }

    pub(super) fn about(&mut self, mut about: About) {
        about.project = about.project.filter(|_| self.keep_projects);
        self.source.version = self.source.version.max(about.version);
        self.fact(Fact::About(about));
    }

    pub(super) fn gap(&mut self, code: Code, key: Fingerprint) {
        self.fact(Fact::Gap(Gap::new(code, key)));
    }

    /// Notes usage that does not count. `id` runs only in an audit.
    pub(super) fn uncounted(
        &mut self,
        verdict: Verdict,
        reading: Option<Usage>,
        id: impl FnOnce() -> Id,
    ) {
        if self.state.audit {
            self.note(Note::Observation { id: id(), reading, verdict });
        }
    }

    pub(super) fn item(&mut self, item: Item) {
        if self.state.audit {
            self.note(Note::Item(item));
        }
    }

    pub(super) fn ended_item(&mut self, EndedItem { item, children }: EndedItem) {
        self.item(item);
        children.into_iter().for_each(|child| self.fact(Fact::Gap(Gap::sub_agent(child))));
    }

    fn note(&mut self, note: Note) {
        let place = self.place();
        self.state.note(&self.thread, place, note);
    }
}
