//! Adds up the captures of a survey, one family at a time.
//!
//! A family is a set of captures that share [ties](crate::reconcile::Outline::ties), such as a
//! session with its sub-agents and forks. No rule looks beyond a family, so what an unchanged one
//! adds to an answer is taken from the cache.

use std::cmp::Reverse;
use std::hash::{DefaultHasher, Hash, Hasher};

use hashbrown::{HashMap, HashSet};
use rayon::prelude::*;

use super::rows;
use super::survey::{Holder, Member, Survey};
use crate::read::cache::{Notes, hash};
use crate::read::{self, Input, Reader, Search, policy};
use crate::reconcile::Succession;
use crate::report::{Part, Query, Questions, Report};
use crate::{EntryKind, Error, Filter, Observation, State, Time};

/// The low bits of a tie give way to the index of its member, so that sorting plain numbers finds
/// the members that share one.
const MEMBER_MASK: u64 = (1 << 24) - 1;

struct Family(Vec<Member>);

impl Family {
    /// The times of the first and of the last fact.
    fn span(&self) -> Option<(Time, Time)> {
        let spans = self.0.iter().filter_map(|member| member.sketch.outline.span);
        spans.reduce(|all, span| (all.0.min(span.0), all.1.max(span.1)))
    }

    fn is_recent(&self, since: Option<Time>) -> bool {
        self.0.iter().any(|member| member.is_recent(since))
    }

    /// A hash of all that the family's part depends on, unless that may change unnoticed.
    fn key(&self, questions: &Questions<'_>) -> Option<u64> {
        let mut hasher = DefaultHasher::new();
        for member in &self.0 {
            member.key?.hash(&mut hasher);
        }
        let projects = self.0.iter().flat_map(|member| &member.sketch.projects);
        questions.hash_setting(self.span(), projects.map(|(project, _)| &**project), &mut hasher);
        Some(hasher.finish())
    }
}

/// The families that have a member which `is_wanted`.
fn families(members: Vec<Member>, is_wanted: impl Fn(&Member) -> bool) -> Vec<Family> {
    let mut leaders = Leaders((0..members.len()).collect());
    if members.len() as u64 > MEMBER_MASK {
        return vec![Family(members)];
    }
    let sketches = || members.iter().map(|member| &member.sketch);
    let joined: HashSet<_> =
        sketches().filter(|it| it.outline.depends_on_all).map(|it| it.runtime()).collect();
    let repeats = Repeats::of(sketches().map(|sketch| &*sketch.outline.ties));
    let mut ties = Vec::new();
    for (nth, sketch) in (0..).zip(sketches()) {
        let shared = sketch.outline.ties.iter().copied().filter(|&tie| repeats.may_have(tie));
        let of_runtime = joined.get(&sketch.runtime()).map(hash);
        ties.extend(shared.chain(of_runtime).map(|tie| tie & !MEMBER_MASK | nth));
    }
    ties.sort_unstable();
    for pair in ties.windows(2).filter(|pair| pair[0] ^ pair[1] <= MEMBER_MASK) {
        leaders.join((pair[0] & MEMBER_MASK) as usize, (pair[1] & MEMBER_MASK) as usize);
    }
    drop(ties);
    let mut places = vec![None; members.len()];
    let mut families = Vec::new();
    for (nth, _) in members.iter().enumerate().filter(|(_, member)| is_wanted(member)) {
        places[leaders.of(nth)].get_or_insert_with(|| {
            families.push(Family(Vec::with_capacity(1)));
            families.len() - 1
        });
    }
    for (nth, member) in members.into_iter().enumerate() {
        if let Some(place) = places[leaders.of(nth)] {
            families[place].0.push(member);
        }
    }
    for family in &mut families {
        family.0.sort_by_key(|member| member.key);
    }
    families
}

/// The ties that may occur twice. Nearly all occur once, and this spares sorting those.
struct Repeats(Vec<[u64; 2]>);

impl Repeats {
    fn of<'a>(ties: impl Iterator<Item = &'a [u64]> + Clone) -> Self {
        let count: usize = ties.clone().map(<[u64]>::len).sum();
        let mut repeats = Self(vec![[0; 2]; (count / 8 + 1).next_power_of_two()]);
        for &tie in ties.flatten() {
            let (word, bit) = repeats.place(tie);
            let [once, twice] = &mut repeats.0[word];
            *twice |= *once & bit;
            *once |= bit;
        }
        repeats
    }

    fn may_have(&self, tie: u64) -> bool {
        let (word, bit) = self.place(tie);
        self.0[word][1] & bit != 0
    }

    fn place(&self, tie: u64) -> (usize, u64) {
        ((tie >> 6) as usize & (self.0.len() - 1), 1 << (tie & 63))
    }
}

/// For each member, another of its family, by which one leader is reached.
struct Leaders(Vec<usize>);

impl Leaders {
    fn of(&mut self, mut member: usize) -> usize {
        while self.0[member] != member {
            self.0[member] = self.0[self.0[member]];
            member = self.0[member];
        }
        member
    }

    fn join(&mut self, one: usize, other: usize) {
        let (one, other) = (self.of(one), self.of(other));
        self.0[one.max(other)] = one.min(other);
    }
}

/// The facts of a family.
struct FamilyFacts {
    /// The facts of each log, with its path.
    logs: Vec<(String, State)>,
    /// What the history adds to them.
    rows: Vec<State>,
    /// Every member could be read, so the same members will give the same facts again.
    is_whole: bool,
}

impl FamilyFacts {
    fn merge_into(self, state: &mut State) {
        for facts in self.logs.into_iter().map(|(_, facts)| facts).chain(self.rows) {
            state.merge(facts);
        }
    }
}

/// The members of a survey in their families, which can be asked about any number of windows.
pub struct Families<'a> {
    survey: Survey<'a>,
    families: Vec<Family>,
    /// A state that knows only the projects of all members.
    projects: State,
}

impl<'a> Families<'a> {
    pub fn of(mut survey: Survey<'a>) -> Self {
        let projects = with_projects(&survey);
        let families = families(std::mem::take(&mut survey.members), |_| true);
        Self { survey, families, projects }
    }

    /// Answers the queries, whose window is that of `filter`, from the members alone.
    pub fn answer(
        &mut self,
        search: &Search,
        filter: &Filter,
        queries: &[Query],
        prices: u64,
    ) -> Result<(State, Vec<Report>), Error> {
        let Self { survey, families, projects } = self;
        let since = filter.since;
        let mut whole = projects.clone();
        whole.set_filter(filter.clone());
        let mut has_old = false;
        for member in families.iter().flat_map(|family| &family.0) {
            if !member.is_recent(since) {
                has_old = true;
                continue;
            }
            if let Some(source) = member.sketch.source(member.origin()) {
                whole.add_source(source);
            }
            for (runtime, time, limit) in &member.sketch.rate_limits {
                whole.remarks.add_rate_limit(*runtime, *time, limit.clone());
            }
        }
        if !has_old {
            policy::require_capture(&mut whole, &search.template, &search.first_path());
        }
        let questions = Questions::new(queries, &whole);
        let mut shape = DefaultHasher::new();
        // Today and this week need other families, so their parts must not displace each other.
        let now = jiff::Timestamp::now().as_millisecond();
        let days = since.map(|since| (now - since.millis()).max(0) / 86_400_000);
        (survey.name, prices, days.map(i64::leading_zeros)).hash(&mut shape);
        questions.hash_shape(&mut shape);
        let shape = shape.finish();

        let cache = survey.reader.cache.as_ref();
        let mut known = Notes::<Box<Part>>::load(cache, shape);
        let mut parts = Vec::new();
        let mut changed = Vec::new();
        for family in families.iter_mut().filter(|family| family.is_recent(since)) {
            let key = family.key(&questions);
            match key.and_then(|key| known.take(key)) {
                Some(part) => parts.push((key, part)),
                None => changed.push((key, family)),
            }
        }
        let add_up = |(key, family): (Option<u64>, &mut Family)| -> Result<(_, Box<Part>), Error> {
            let facts = read(survey, family)?;
            let key = key.filter(|_| facts.is_whole);
            let mut state = State::new();
            state.set_filter(filter.clone());
            facts.merge_into(&mut state);
            Ok((key, questions.part(&mut state)?.into()))
        };
        let unread =
            changed.iter().flat_map(|(_, family)| &family.0).filter(|it| it.facts.is_none());
        survey.reader.progress.begin(unread.count());
        let new: Result<Vec<_>, _> = changed.into_par_iter().map(add_up).collect();
        survey.reader.progress.end();
        let new = new?;
        for key in new.iter().filter_map(|(key, _)| *key) {
            known.mark_new(key);
        }
        parts.extend(new);
        if let Some(cache) = cache {
            cache.flush();
            known.save(cache, parts.iter().filter_map(|(key, part)| Some(((*key)?, part))));
        }
        whole.lacks_history = survey.has_failed();
        let reports = questions.answers(&mut whole, parts.into_iter().map(|(_, part)| *part))?;
        Ok((whole, reports))
    }
}

/// The families with a thread whose id starts with `prefix`, or else enough of the latest to hold
/// the last counted usage. Also returns their logs.
pub fn session(mut survey: Survey<'_>, prefix: Option<&str>) -> Result<(State, Vec<Input>), Error> {
    let mut state = with_projects(&survey);
    let fits = |member: &Member| {
        let mut threads = member.sketch.outline.threads.iter();
        prefix.is_none_or(|prefix| threads.any(|thread| thread.starts_with(prefix)))
    };
    let mut families = families(std::mem::take(&mut survey.members), fits);
    let last = |family: &Family| family.span().map(|(_, last)| last);
    families.sort_by_cached_key(|family| Reverse(last(family)));
    let mut inputs = Vec::new();
    let mut latest = None;
    for mut family in families {
        if prefix.is_none() && last(&family) < latest {
            break;
        }
        inputs.extend(family.0.iter().filter_map(Member::input).cloned());
        let mut facts = State::new();
        read(&survey, &mut family)?.merge_into(&mut facts);
        facts.entries(|entry| {
            if let EntryKind::Usage(Observation { counted: Some(_), .. }) = entry.kind {
                latest = latest.max(entry.time);
            }
        })?;
        state.merge(facts);
    }
    Ok((state, inputs))
}

/// Reads `search` with the caller's own `reader`, and adds what only the history has. Unless the
/// state `is_final`, old files are read too, and to find no capture is no gap.
pub fn add_to_logs(
    mut survey: Survey<'_>,
    reader: &Reader,
    search: &Search,
    is_final: bool,
) -> Result<State, Error> {
    let is_row = |member: &Member| member.input().is_none();
    let mut state = State::new();
    state.set_filter(reader.filter.clone());
    let has_rows = survey.members.iter().any(is_row);
    if !has_rows || !search.paths.is_empty() || read::has_own_folders() {
        state = match (is_final, has_rows) {
            (false, _) => reader.read_all(search.inputs(reader.options.strict)?)?,
            (true, true) => reader.read_recent(search)?.0,
            (true, false) => reader.read(search)?,
        };
    }
    if has_rows {
        state.unread_projects.extend(with_projects(&survey).unread_projects);
        let read_paths: HashSet<_> = state.sources().map(|it| it.origin.path.clone()).collect();
        // A named capture may depend on any row, however old.
        let since = survey.filter.since.filter(|_| search.paths.is_empty());
        let mut families = families(std::mem::take(&mut survey.members), is_row);
        families.retain(|family| family.is_recent(since));
        let families: Vec<_> = families.par_iter_mut().map(|it| read(&survey, it)).collect();
        for facts in families {
            let mut facts = facts?;
            facts.logs.retain(|(path, _)| !read_paths.contains(path));
            let logs = facts.logs.into_iter().map(|(_, facts)| facts);
            for facts in logs.chain(facts.rows) {
                state.merge(with_binding(facts, search));
            }
        }
    }
    state.lacks_history = survey.has_failed();
    Ok(state)
}

/// `facts` under the task, attempt and labels that the caller gives to every capture.
fn with_binding(facts: State, search: &Search) -> State {
    let binding = &search.template.binding;
    if **binding == crate::Binding::default() {
        return facts;
    }
    facts.with_origins(|origin| crate::Origin { binding: binding.clone(), ..origin.clone() })
}

/// A state that knows only the projects of all members, so that they have their usual names.
fn with_projects(survey: &Survey<'_>) -> State {
    let projects = survey.members.iter().flat_map(|member| &member.sketch.projects);
    let mut state = State::new();
    state.unread_projects.extend(projects.collect::<HashSet<_>>().into_iter().cloned());
    state
}

/// Reads the logs of `family`, and those facts of its rows that outlive them.
fn read(survey: &Survey<'_>, Family(members): &mut Family) -> Result<FamilyFacts, Error> {
    let mut inputs = Vec::new();
    let mut row_ids = Vec::new();
    for Member { holder, facts, .. } in members {
        match holder {
            Holder::Log { input, .. } => inputs.push((&*input, facts.take())),
            Holder::Row { id, .. } => row_ids.push(*id),
        }
    }
    let read_log = |(input, facts): (&Input, Option<Box<State>>)| {
        let (facts, is_read) = match facts {
            Some(facts) => (*facts, true),
            None => survey.read_log(input).inspect(|_| survey.reader.progress.add_file())?,
        };
        Ok((input.clone(), facts, is_read))
    };
    let logs: Vec<_> = inputs.into_par_iter().map(read_log).collect::<Result<_, Error>>()?;
    let mut is_whole = logs.iter().all(|&(.., is_read)| is_read);
    let mut logs_by_thread: HashMap<_, Vec<usize>> = HashMap::new();
    for (nth, (_, facts, _)) in logs.iter().enumerate().filter(|_| !row_ids.is_empty()) {
        for thread in facts.thread_keys() {
            logs_by_thread.entry(thread).or_default().push(nth);
        }
    }
    let mut kept = Vec::new();
    for id in row_ids {
        let Some((about, mut facts)) = survey.read_row(id) else {
            is_whole = false;
            continue;
        };
        let path = &about.origin().path;
        let threads =
            if path.starts_with(rows::RECEIVED) { Vec::new() } else { facts.thread_keys() };
        let mut related: Vec<_> =
            threads.iter().filter_map(|it| logs_by_thread.get(it)).flatten().collect();
        related.sort_unstable();
        related.dedup();
        for (input, later, _) in related.into_iter().map(|&nth| &logs[nth]) {
            let is_same_file = survey.name_of(input).as_ref() == Some(path);
            let how = if is_same_file { rows::succession(&about) } else { Succession::OtherFile };
            facts = facts.outliving(later, how).unwrap_or(facts);
        }
        kept.push(facts);
    }
    let logs = logs.into_iter().map(|(input, facts, _)| (input.origin.path, facts)).collect();
    Ok(FamilyFacts { logs, rows: kept, is_whole })
}
