//! The cursor through which a fold states its facts.

use std::collections::VecDeque;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Format, Place, Runtime, Scope, ThreadKey};
use crate::model::{
    About, BlindSpot, Code, Fact, Fingerprint, Gap, Id, Item, LOCAL, Note, Origin, Remark, Request,
    Role, Time, Unrecorded, Until, Usage, Verdict, Version, id,
};

/// How many scopes are kept to be shared. Telemetry takes turns between a few models and purposes.
const SHARED_SCOPES: usize = 8;

/// What a fold says.
#[derive(Clone, Debug)]
pub(crate) enum Statement {
    Fact(Fact),
    Note(Note),
    Remark(Remark),
}

/// A position of the emitter, which a fold keeps to state a fact there later. A turn that turns out
/// to be unfinished, for one, is cited at its start.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Mark {
    pub(super) thread: Id,
    pub(super) line: u64,
    pub(super) time: Option<Time>,
}

/// A fold sets the public fields as it goes; each fact is placed where they then point.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Emitter {
    /// What the current event has stated. The capture moves it into its state.
    #[serde(skip)]
    pub(crate) stated: Vec<(ThreadKey, Place, Statement)>,
    /// The newest release that the capture names.
    pub(crate) version: Option<Version>,
    /// The major version that the events show, where they name no release.
    pub(crate) major: Option<u32>,
    pub(crate) thread: ThreadKey,
    pub(crate) scope: Scope,
    pub(crate) line: u64,
    pub(crate) time: Option<Time>,
    /// How many facts had no id of their own. Repeats of such a fact do not join, so the capture
    /// bounds their number.
    pub(crate) unnamed: u64,
    /// How many items and remarks were kept.
    pub(crate) items: u64,
    /// The last scopes that were made, the newest first, for later facts to share.
    #[serde(skip)]
    shared: VecDeque<Arc<Scope>>,
    keep_projects: bool,
    /// The attributes of telemetry's resources that become labels.
    pub(crate) resource_labels: Vec<String>,
    pub(crate) audit: bool,
}

impl Emitter {
    pub(crate) fn new(origin: Arc<Origin>, audit: bool, keep_projects: bool) -> Self {
        Self {
            stated: Vec::new(),
            version: None,
            major: None,
            thread: ThreadKey { runtime: Runtime::Unknown, id: Id::default() },
            scope: Scope::new(origin, None),
            shared: VecDeque::new(),
            line: 0,
            time: None,
            unnamed: 0,
            items: 0,
            keep_projects,
            resource_labels: Vec::new(),
            audit,
        }
    }

    /// Gives a deserialized emitter the origin that is not stored with it.
    #[cfg(feature = "read")]
    pub(crate) fn set_origin(&mut self, origin: &Arc<Origin>) {
        self.scope.origin = origin.clone();
    }

    /// Forgets where a stray line of another format may have left the cursor.
    /// What a header has set stays, if `format` shares that header with the present format.
    pub(crate) fn set_format(&mut self, format: Format) {
        if self.scope.format.is_some_and(|present| format.shares_header_with(present)) {
            self.scope.format = Some(format);
            return;
        }
        self.scope = Scope::new(self.scope.origin.clone(), Some(format));
        self.thread = ThreadKey::new(format.runtime(), Id::default());
        self.version = None;
        self.major = None;
        self.time = None;
    }

    pub(super) fn wants_label(&self, attribute: &str) -> bool {
        self.resource_labels.iter().any(|name| name == attribute)
    }

    /// Moves the clock, if the event says when it happened.
    pub(crate) fn at(&mut self, time: Option<Time>) {
        self.time = time.or(self.time);
    }

    /// The present position.
    pub(super) fn mark(&self) -> Mark {
        Mark { thread: self.thread.id.clone(), line: self.line, time: self.time }
    }

    /// Lets `state` state facts at `mark`, and then returns to the present position.
    pub(super) fn at_mark<R>(&mut self, mark: Mark, state: impl FnOnce(&mut Self) -> R) -> R {
        let here = self.mark();
        self.go_to(mark);
        let result = state(self);
        self.go_to(here);
        result
    }

    fn go_to(&mut self, Mark { thread, line, time }: Mark) {
        self.thread.id = thread;
        self.line = line;
        self.time = time;
    }

    fn place(&mut self) -> Place {
        let known = self.shared.iter().find(|shared| ***shared == self.scope).cloned();
        let scope = known.unwrap_or_else(|| {
            let scope = Arc::new(self.scope.clone());
            self.shared.truncate(SHARED_SCOPES - 1);
            self.shared.push_front(scope.clone());
            scope
        });
        Place { scope, line: self.line, time: self.time }
    }

    pub(crate) fn fact(&mut self, fact: Fact) {
        self.unnamed += u64::from(match &fact {
            Fact::TurnReport(_) | Fact::Reading(_) => true,
            Fact::Gap(gap) => gap.code == Code::LostRequest,
            Fact::Turn(turn) => turn.step <= 1 && turn.id.starts_with(LOCAL),
            Fact::About(_)
            | Fact::Request(_)
            | Fact::Levels(_)
            | Fact::Message(_)
            | Fact::Total(_)
            | Fact::Unrecorded(_) => false,
        });
        self.state(Statement::Fact(fact));
    }

    pub(crate) fn about(&mut self, mut about: About) {
        about.project = about.project.filter(|_| self.keep_projects);
        let derivative = self.scope.format.and_then(|format| format.runtime().derivative_name());
        about.derivative = about.derivative.or(derivative);
        self.version = self.version.max(about.version);
        self.fact(Fact::About(about));
    }

    /// Sets the git branch of the facts that follow. `HEAD` is what agents write where no branch is
    /// checked out.
    pub(crate) fn on_branch(&mut self, branch: Option<Id>) {
        self.scope.branch = branch.filter(|branch| self.keep_projects && **branch != *"HEAD");
    }

    /// Notes that a thread's `project`, if that is a remote, is checked out in `folder`.
    pub(crate) fn checkout(&mut self, project: Option<&Id>, folder: Option<Id>) {
        if let Some((remote, folder)) = project.zip(folder)
            && self.keep_projects
            && *remote != folder
        {
            let checkout = Some(Box::new((folder, remote.clone())));
            self.fact(Fact::About(About { checkout, ..About::default() }));
        }
    }

    /// Moves on to the thread `id`.
    pub(crate) fn enter(&mut self, id: &Id) {
        if !id::same(id, &self.thread.id) {
            self.thread.id = id.clone();
        }
    }

    /// Moves on to the start of the record of the thread `id`, where no turn or model is known yet.
    pub(super) fn begin_thread(&mut self, id: Id) {
        self.thread.id = id;
        self.scope.turn = None;
        self.scope.model = None;
    }

    /// Sets the model. Facts go on sharing one scope, and one copy of the name, while it stays.
    pub(crate) fn use_model(&mut self, model: Option<Id>) {
        if model.is_some() && model != self.scope.model {
            self.scope.model = model;
        }
    }

    /// Sets the provider. Its name is copied only when it changes.
    pub(super) fn use_provider(&mut self, provider: Option<&str>) {
        if provider != self.scope.provider.as_deref() {
            self.scope.provider = provider.map(Id::from);
        }
    }

    pub(crate) fn gap(&mut self, code: Code, key: Fingerprint) {
        self.fact(Fact::Gap(Gap::new(code, key)));
    }

    /// States a gap that closes once `until` holds.
    pub(super) fn gap_until(&mut self, code: Code, key: Fingerprint, until: Until) {
        self.fact(Fact::Gap(Gap { until, ..Gap::new(code, key) }));
    }

    /// States a request that other sources of the thread may have under another id. The `key` tells
    /// it from the other requests of this source.
    pub(super) fn echo(&mut self, key: Fingerprint, usage: Usage) {
        self.fact(Fact::Request(Request::new(id::of_echo(key), usage).in_role(Role::Echo)));
    }

    /// States a request of this `kind` that the capture cannot hold, and what would hold it.
    pub(super) fn blind_spot(&mut self, kind: BlindSpot, key: Fingerprint, until: Until) {
        self.fact(Fact::Unrecorded(Unrecorded { kind, key, until }));
    }

    /// States that the event `id` was captured, which closes any gap that [waits for it](Until::Identity).
    pub(super) fn identity(&mut self, id: &str) {
        let event = Request { role: Role::Event, ..Request::new(id.into(), Usage::ZERO) };
        self.fact(Fact::Request(event));
    }

    /// Notes usage that does not count. Only an audit keeps such notes, so only then is `id` called.
    pub(crate) fn uncounted(
        &mut self,
        verdict: Verdict,
        reading: Option<Usage>,
        id: impl FnOnce() -> Id,
    ) {
        if self.audit {
            self.note(Note::Observation { id: id(), reading, verdict });
        }
    }

    pub(crate) fn item(&mut self, item: Item) {
        if self.audit {
            self.note(Note::Item(item));
        }
    }

    pub(crate) fn remark(&mut self, remark: Remark) {
        self.items += u64::from(!matches!(remark, Remark::RateLimit(_)));
        self.state(Statement::Remark(remark));
    }

    fn note(&mut self, note: Note) {
        self.items += u64::from(matches!(note, Note::Item(_)));
        self.state(Statement::Note(note));
    }

    #[inline(always)]
    fn state(&mut self, statement: Statement) {
        let place = self.place();
        self.stated.push((self.thread.clone(), place, statement));
    }
}
