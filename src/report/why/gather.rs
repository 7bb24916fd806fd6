//! Collects each session's requests, and finds the request that each remark belongs to.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::growth::{Growth, Step};
use super::{Amount, Finding, SubAgent, Why, findings};
use crate::model::{Fingerprint, Remark};
use crate::report::Query;
use crate::report::group::{Group, PricedEntry};
use crate::report::prices::{Price, Pricer, Terms, context_size};
use crate::report::projects::Projects;
use crate::runtimes::Place;
use crate::{EntryKind, Error, Filter, Observation, Purpose, Runtime, State, Time};

/// What the entries show of one session.
#[derive(Default)]
struct SessionUsage {
    group: Group,
    steps: Vec<Step>,
    /// The number of requests and the tokens of each sub-agent, by its thread.
    sub_agents: BTreeMap<String, (u64, u64)>,
    delegated_usd: f64,
    /// The tokens of the top thread that are known only as the total of a turn or session.
    undivided: Amount,
    /// The tokens of the side requests that telemetry names.
    side_requests: BTreeMap<Purpose, Amount>,
}

/// What a session has before any window or condition is applied.
#[derive(Default)]
struct WholeSession {
    tokens: u64,
    /// The time of its top thread's first request.
    began: Option<Time>,
}

/// Every session whole, by its id. The state keeps its filter.
fn whole_sessions(state: &mut State) -> Result<HashMap<String, WholeSession>, Error> {
    let narrow = state.filter().clone();
    let left_out = Default::default();
    state.set_filter(Filter { since: None, until: None, left_out, ..narrow.clone() });
    let mut sessions = HashMap::<String, WholeSession>::new();
    let result = state.entries(|entry| {
        let EntryKind::Usage(Observation { counted: Some(usage), .. }) = entry.kind else { return };
        let session = sessions.entry(entry.run.unwrap_or_default().to_owned()).or_default();
        session.tokens += usage.total();
        if entry.purpose() == Purpose::Conversation && context_size(entry, usage) > 0 {
            session.began = session.began.into_iter().chain(entry.time).min();
        }
    });
    state.set_filter(narrow);
    result.map(|()| sessions)
}

/// Explains every session that has usage, or `only` the one with that id.
pub fn sessions(state: &mut State, query: &Query, only: Option<&str>) -> Result<Vec<Why>, Error> {
    let wholes = if query.is_narrow() { whole_sessions(state)? } else { HashMap::new() };
    let projects = Projects::of(state, &query.aliases);
    let mut pricer = query.prices.as_deref().map(Pricer::new);
    let mut runs: BTreeMap<(String, Runtime), SessionUsage> = BTreeMap::new();
    query.grouping(&[], &projects).visit_entries(state, |priced| {
        let PricedEntry { entry, usage, model, price, .. } = *priced;
        let id = entry.run.unwrap_or_default();
        if only.is_some_and(|only| only != id) {
            return;
        }
        let new = || SessionUsage {
            group: Group::new(query.prices.is_some()),
            ..SessionUsage::default()
        };
        let run = runs.entry((id.to_owned(), entry.runtime)).or_insert_with(new);
        run.group.add(priced);
        run.group.describe(priced);
        let Some(usage) = usage else { return };
        let is_request = context_size(entry, usage) > 0;
        let (purpose, usd) = (entry.purpose(), price.and_then(Price::usd).unwrap_or(0.0));
        // Some runtimes keep a sub-agent's requests in its parent's thread.
        match entry.thread.filter(|&thread| thread != id || purpose == Purpose::SubAgent) {
            _ if purpose.is_side_request() && !entry.is_remainder() => {
                run.side_requests.entry(purpose).or_default().add(usage.total(), usd);
            }
            Some(thread) => {
                let (requests, tokens) = run.sub_agents.entry(thread.to_owned()).or_default();
                *requests += u64::from(is_request);
                *tokens += usage.total();
                run.delegated_usd += usd;
            }
            None if is_request => {
                let terms = Terms::of(entry, model, usage);
                let rates = pricer.as_mut().and_then(|it| it.cached_and_output_rates(terms, usage));
                run.steps.push(Step::new(entry, model, usage, usd, rates));
            }
            None => run.undivided.add(usage.total(), usd),
        }
    })?;
    let mut remarks: HashMap<_, Vec<_>> = HashMap::new();
    for (thread, place, remark) in &state.remarks.all {
        remarks.entry((&*thread.id, thread.runtime)).or_default().push((place, remark));
    }
    let measured =
        runs.into_iter().filter(|(_, run)| run.group.tally.tokens().total_tokens > Some(0));
    let explained = measured.map(|((id, runtime), mut run)| {
        run.steps.sort_by(|a, b| (a.time, &a.path, a.line).cmp(&(b.time, &b.path, b.line)));
        let compactions =
            attach(&mut run.steps, remarks.get(&(&*id, runtime.base())).map_or(&[], |all| all));
        let whole = wholes.get(&id);
        explain((id, runtime), run, whole, compactions, query)
    });
    Ok(explained.collect())
}

/// Gives each step its tool calls, and marks the steps that follow a compaction. Returns the number
/// of compactions.
fn attach(steps: &mut [Step], remarks: &[(&Place, &Remark)]) -> u64 {
    let mut sizes: HashMap<Fingerprint, u64> = HashMap::new();
    for (_, remark) in remarks {
        if let Remark::Result(call, bytes) = remark {
            sizes.entry(*call).and_modify(|size| *size = *bytes.max(size)).or_insert(*bytes);
        }
    }
    let mut lines: HashMap<String, BTreeMap<u64, usize>> = HashMap::new();
    for (index, step) in steps.iter().enumerate() {
        lines.entry(step.path.clone()).or_default().insert(step.line, index);
    }
    // A remark is matched to a step by line, so only within one capture. A remark in another copy
    // of the thread is ignored.
    let step_at = |place: &Place, is_next: bool| {
        let lines = lines.get(&place.scope.origin.path)?;
        let (mut later, mut earlier) = (lines.range(place.line..), lines.range(..=place.line));
        Some(*if is_next { later.next() } else { earlier.next_back() }?.1)
    };
    let (mut calls, mut compactions) = (HashSet::new(), HashMap::new());
    for (place, remark) in remarks {
        match remark {
            Remark::Call { id, tool, precedes_usage } => {
                if let Some(at) = step_at(place, *precedes_usage).filter(|_| calls.insert(id)) {
                    steps[at].calls.push((tool.clone(), sizes.get(id).copied()));
                }
            }
            Remark::Compaction(id) => compactions.entry(id).or_insert_with(Vec::new).push(*place),
            _ => {}
        }
    }
    let (mut count, mut marked) = (0, Vec::new());
    for places in compactions.values() {
        let by_time = || {
            let time = places.iter().find_map(|place| place.time)?;
            Some(steps.partition_point(|step| step.time <= Some(time)))
        };
        let next = places.iter().find_map(|place| step_at(place, true)).or_else(by_time);
        // A compaction before the first request is a fork's copy of its parent's, and is not
        // counted.
        count += u64::from(next != Some(0));
        marked.extend(next.filter(|&at| at < steps.len()));
    }
    marked.into_iter().for_each(|at| steps[at].follows_compaction = true);
    count
}

fn explain(
    (session, runtime): (String, Runtime),
    SessionUsage { group, steps, sub_agents, delegated_usd, undivided, side_requests }: SessionUsage,
    whole: Option<&WholeSession>,
    compactions: u64,
    query: &Query,
) -> Why {
    let first = steps.first().and_then(|step| step.time);
    let began_earlier = whole.is_some_and(|whole| whole.began.is_some() && whole.began < first);
    let Growth { requests, tools, carried, cache_loss_usd } = Growth::of(&steps, began_earlier);
    let agent = |(thread, (requests, tokens))| SubAgent { thread, requests, tokens };
    let mut sub_agents: Vec<_> = sub_agents.into_iter().map(agent).collect();
    sub_agents.sort_by_key(|agent| std::cmp::Reverse(agent.tokens));
    let mut why = Why {
        schema_version: 1,
        session,
        runtime,
        project: group.project().map(Into::into),
        model: group.main_model().map(Into::into),
        started: group.first.and_then(|time| time.to_rfc3339()),
        is_cut: whole.is_some_and(|whole| Some(whole.tokens) > group.tally.tokens().total_tokens),
        local_start: group.first.and_then(|time| query.window.format(time, "%F %R")),
        usage: (&group.tally).into(),
        request_count: group.tally.requests(),
        recorded_cost: group.recorded_cost(),
        requests,
        compactions,
        lost_requests: group.losses.requests,
        likely_lost_tokens: group.losses.likely_tokens,
        list_price_estimate: group.estimate,
        sub_agents,
        tools,
        causes: Vec::new(),
        findings: Vec::new(),
        cache_lost: Finding::default(),
    };
    let output_usd = steps.iter().map(|step| step.output_usd).sum();
    let spent = findings::Spent { carried, output_usd, delegated_usd, undivided, side_requests };
    why.causes = findings::causes(&why, &spent);
    why.cache_lost = findings::cache_lost(&why, cache_loss_usd);
    let whole =
        findings::Whole::of(why.usage.tokens.total_tokens, why.list_price_estimate.as_ref());
    why.findings = whole.chief(&why.causes, &why.cache_lost);
    why
}
