//! What the file of a fork or a sub-agent says about which of its lines were copied.
//!
//! These are only hints. Where the parent's rollout is among the captures, it decides.

use hashbrown::HashSet;
use serde::{Deserialize, Serialize};

use crate::model::{Id, Role, Time};

/// History is copied in one burst when a thread is made. A pause this long suggests that it is over,
/// though a slow disk can make one too.
const PAUSE_MILLIS: i64 = 500;

/// Which thread the present turn belongs to, as far as its id or its start time shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum TurnOwner {
    Unknown,
    Ancestor,
    ThisThread,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Ancestry {
    /// A fork always has its parent's history. A sub-agent mostly starts afresh.
    is_fork: bool,
    /// The ancestors whose `session_meta` may come with the copied history.
    named: HashSet<Id>,
    /// When the thread was made, by the time of its first line.
    created: Option<Time>,
    /// When the thread was made, by the time within its UUID.
    id_time: Option<Time>,
    last_time: Option<Time>,
    /// There has been a pause of [`PAUSE_MILLIS`] between two lines.
    has_paused: bool,
    turn: TurnOwner,
    /// Some turn was the ancestor's. The copies then lie in such turns, and not in the thread's own.
    has_copied_turn: bool,
    /// When the model was last about to be asked.
    asked: Option<Time>,
    prompts: u32,
    /// The model has answered in a turn of the thread's own.
    has_answered: bool,
    /// The thread has made a request of its own, and nothing is copied after that.
    is_past_copies: bool,
}

impl Ancestry {
    pub(super) fn new(thread: &str, parent: Id, is_fork: bool, created: Option<Time>) -> Self {
        Self {
            is_fork,
            named: HashSet::from([parent]),
            created,
            id_time: Time::in_uuid(thread),
            last_time: created,
            has_paused: false,
            turn: TurnOwner::Unknown,
            has_copied_turn: false,
            asked: None,
            prompts: 0,
            has_answered: false,
            is_past_copies: false,
        }
    }

    /// Whether a `session_meta` of `thread` is part of the copied history, rather than the start of
    /// another file that was appended to this one. `begun` is the line's time, unless it continues
    /// an older file.
    pub(super) fn is_copied_session(
        &mut self,
        thread: &Id,
        parents: impl Iterator<Item = Id>,
        begun: Option<Time>,
    ) -> bool {
        // An ancestor's own file begins before this thread was made.
        let is_in_burst = match self.turn {
            TurnOwner::ThisThread => !self.has_paused && begun >= self.created,
            _ => !self.has_paused || begun > self.created,
        };
        let is_copy = !self.is_past_copies && is_in_burst && self.named.contains(thread);
        if is_copy {
            self.is_fork = true;
            self.has_paused = false;
            self.named.extend(parents);
        }
        is_copy
    }

    /// Notes the time of the next line.
    pub(super) fn note_time(&mut self, time: Option<Time>) {
        let Some(time) = time else { return };
        // Some releases keep the times of the lines that they copy.
        if self.last_time.is_some_and(|last| time >= last.plus_millis(PAUSE_MILLIS)) {
            self.has_paused = true;
            self.end_copied_turn();
        }
        self.last_time = self.last_time.max(Some(time));
    }

    /// A line has named the present turn, which first began in the second `started_at`.
    pub(super) fn mark_turn(
        &mut self,
        turn: Option<&str>,
        started_at: Option<i64>,
        time: Option<Time>,
    ) {
        self.asked = time;
        let by_id =
            turn.and_then(Time::in_uuid).zip(self.id_time).map(|(turn, thread)| turn < thread);
        let created = self.id_time.or(self.created).map(|time| time.millis() / 1000);
        let by_start = started_at.zip(created).filter(|(turn, thread)| turn != thread);
        match by_id.or(by_start.map(|(turn, thread)| turn < thread)) {
            Some(true) if !self.is_past_copies => {
                self.turn = TurnOwner::Ancestor;
                self.has_copied_turn = true;
            }
            Some(_) => self.turn = TurnOwner::ThisThread,
            None => {}
        }
    }

    pub(super) fn start_turn(&mut self) {
        self.turn = TurnOwner::Unknown;
    }

    pub(super) fn prompt(&mut self) {
        self.prompts = self.prompts.saturating_add(1);
    }

    pub(super) fn end_copied_turn(&mut self) {
        if self.turn == TurnOwner::Ancestor {
            self.turn = TurnOwner::Unknown;
        }
    }

    /// The thread has recorded a request under its own id.
    pub(super) fn own_request(&mut self) {
        self.is_past_copies = true;
        self.turn = TurnOwner::ThisThread;
    }

    pub(super) fn is_in_copied_turn(&self) -> bool {
        self.turn == TurnOwner::Ancestor
    }

    /// How likely the reading at `time` is to be a copy. `has_output` says whether the model wrote
    /// something just before it.
    pub(super) fn role(&mut self, time: Option<Time>, has_output: bool) -> Role {
        // A release may copy its parent's readings into the thread's first turn, but all at once.
        let has_waited = self.has_paused || time > self.asked;
        let is_answer = self.turn == TurnOwner::ThisThread
            && (self.has_answered || self.has_copied_turn || has_output && has_waited);
        self.has_answered |= is_answer && self.has_paused;
        match self.turn {
            _ if self.is_past_copies => Role::Own,
            TurnOwner::Ancestor => Role::Copy,
            _ if is_answer && !self.is_fork && has_output => {
                self.is_past_copies = true;
                Role::Own
            }
            _ if is_answer => Role::ProbablyOwn,
            _ if !self.has_paused && time.is_some() => Role::ProbablyCopy,
            // Copies come with their prompts, before the sub-agent's own.
            TurnOwner::Unknown if !self.is_fork && self.prompts == 1 && self.has_paused => {
                Role::ProbablyOwn
            }
            _ => Role::MaybeCopy,
        }
    }
}
