//! Keeps the groups of a growing state, and splits only the threads that changed.

use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hasher};

use hashbrown::HashMap;

use super::projects::Projects;
use super::{Group, Key, Query, Sort};
use crate::{Error, State, Tally};

type Values = Vec<Option<String>>;

/// The groups of one state under one query.
#[derive(Debug, Default)]
pub(crate) struct LiveGroups {
    /// By the index of the thread.
    threads: HashMap<usize, ThreadGroups>,
    /// The indexes of the threads of each run, if it matters what they are charged to.
    runs: HashMap<String, BTreeSet<usize>>,
    sums: HashMap<Values, Group>,
    projects: Projects,
    /// How many captures there were, if a capture's place may stand for its task.
    captures: usize,
}

#[derive(Debug, Default)]
struct ThreadGroups {
    rows: Vec<Group>,
    run: Option<String>,
    /// The hash of the thread's [relations](State::hash_relations).
    relations: u64,
}

impl LiveGroups {
    /// Whether the groups of `query` can be kept. Conditions and rankings need all entries at once.
    pub fn can_keep(query: &Query) -> bool {
        query.only.is_empty() && query.top.is_none() && query.sort == Sort::Key
    }

    /// Returns the keys, and in their order each group that may have changed since the last call.
    /// `prepare` may amend `query` before all the threads are split again.
    pub fn update(
        &mut self,
        query: &mut Query,
        state: &mut State,
        prepare: impl FnOnce(&mut Query, &mut State),
    ) -> Result<(Vec<Key>, Vec<Group>), Error> {
        let keys = Key::complete(&query.by);
        let is_charged = |key: &Key| matches!(key, Key::Task | Key::Attempt | Key::Label(_));
        let has_charges = keys.iter().any(is_charged);
        let is_inherited = |key: &Key| matches!(key, Key::Project | Key::Run | Key::Session);
        let has_relations = has_charges || keys.iter().any(is_inherited);
        let changed = state.take_changed_threads()?;
        let relations = |state: &State, index| {
            let mut hasher = DefaultHasher::new();
            if has_relations {
                state.hash_relations(index, &mut hasher);
            }
            hasher.finish()
        };
        let has_same_relations = |&index: &usize| {
            let known = self.threads.get(&index).map(|thread| thread.relations);
            !has_relations || known == Some(relations(state, index))
        };
        let captures = if has_charges { state.sources().count() } else { 0 };
        let changed =
            changed.filter(|it| captures == self.captures && it.iter().all(has_same_relations));
        // A sub-agent is charged to the stream that shows its parent's turn.
        let changed = changed.map(|changed| {
            let runs = changed.iter().filter_map(|index| self.threads.get(index)?.run.as_ref());
            let relatives = runs.filter_map(|run| self.runs.get(run)).flatten();
            Vec::from_iter(relatives.chain(&changed).copied().collect::<BTreeSet<_>>())
        });
        let mut touched = BTreeSet::new();
        if changed.is_none() {
            touched.extend(std::mem::take(self).sums.into_keys());
            self.captures = captures;
            self.projects = Projects::of(state, &query.aliases);
            prepare(query, state);
        }
        let grouping = query.grouping(&keys, &self.projects);
        let split = state.listings(changed).into_iter().map(|(index, listing)| {
            let mut run = None;
            if has_charges {
                listing.visit(|entry| run = run.take().or_else(|| entry.run.map(str::to_owned)));
            }
            (index, grouping.fold_part(&listing).rows, run)
        });
        for (index, rows, run) in split.collect::<Vec<_>>() {
            let old = self.threads.remove(&index).unwrap_or_default();
            for row in old.rows {
                self.sums.entry(row.values.clone()).or_default().tally.subtract(&row.tally);
                touched.insert(row.values);
            }
            for row in &rows {
                self.sums.entry(row.values.clone()).or_default().merge(row);
                touched.insert(row.values.clone());
            }
            if let Some(run) = &run {
                self.runs.entry(run.clone()).or_default().insert(index);
            }
            self.threads
                .insert(index, ThreadGroups { rows, run, relations: relations(state, index) });
        }
        let mut groups: Vec<_> = touched.into_iter().map(|values| self.group(values)).collect();
        Sort::Key.apply(&keys, &mut groups);
        Ok((keys, groups))
    }

    /// The group with `values`. It is empty if it has neither usage nor a gap.
    fn group(&self, values: Values) -> Group {
        let is_shown = |tally: &Tally| tally.tokens().total_tokens.is_some() || tally.gaps() > 0;
        let mut group = Group::default();
        if let Some(sum) = self.sums.get(&values).filter(|sum| is_shown(&sum.tally)) {
            group.merge(sum);
        }
        group.values = values;
        group
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::read::Search;
    use crate::{Capture, Filter, Options};

    #[test]
    fn kept_groups_are_those_of_a_whole_report_after_every_line() {
        let runs =
            ["codex/0.120.0/subagent_forked", "claude/2.1.358/subagent", "gemini/0.72.0/sub_agent"];
        for (run, by) in runs.iter().flat_map(|run| {
            [Key::Session, Key::Project, Key::Model, Key::Turn, Key::Attempt].map(|by| (run, by))
        }) {
            let mut query = Query { by: vec![by], ..Query::default() };
            let (mut live, mut known, mut state) =
                (LiveGroups::default(), BTreeMap::new(), State::new());
            state.set_filter(Filter { live: true, ..Filter::default() });
            let mut inputs = Search::new([format!("corpus/{run}")]).inputs(false).unwrap();
            inputs.reverse();
            for (nth, mut origin) in inputs.into_iter().map(|input| input.origin).enumerate() {
                let text = std::fs::read_to_string(&origin.path).unwrap();
                std::sync::Arc::make_mut(&mut origin.binding).attempt_id = Some(nth.to_string());
                let mut capture =
                    Capture::new(origin, &Options { projects: true, ..Options::default() });
                for line in text.split_inclusive('\n') {
                    capture.feed(line.as_bytes()).unwrap();
                    state.merge(capture.take());
                    let (_, changed) = live.update(&mut query, &mut state, |_, _| {}).unwrap();
                    known.extend(changed.into_iter().map(|it| (it.values, it.tally)));
                    known.retain(|_, tally| *tally != Tally::default());
                    let whole = query.run(&mut state.clone()).unwrap().groups;
                    let whole = whole.into_iter().map(|it| (it.values, it.tally)).collect();
                    assert_eq!(known, whole, "{run} by {by:?}");
                }
            }
            assert!(!known.is_empty());
        }
    }
}
