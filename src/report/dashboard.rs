//! The figures of `follow`'s screen.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use super::projects::short_name;
use super::text::{brief, name};
use super::{Estimate, Limit, Report};
use crate::{Coverage, EntryKind, Error, Issue, Observation, State, Time};

/// Everything that the screen shows.
#[derive(Debug, Default)]
pub(crate) struct Dashboard {
    /// What the total covers, such as `Today`.
    pub period: String,
    /// The tokens and the list price of that period, as they are shown.
    pub tokens: Option<String>,
    pub cost: Option<String>,
    pub pace: Option<Pace>,
    pub limits: Vec<Limit>,
    /// The gaps in what is being followed.
    pub issues: Vec<Issue>,
    /// The sessions that are running, and then the latest.
    pub sessions: Vec<SessionRow>,
}

/// How fast tokens and dollars are going.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Pace {
    pub tokens_per_minute: u64,
    pub usd_per_hour: f64,
}

/// One session with its sub-agents, as it is shown.
#[derive(Debug, Default)]
pub(crate) struct SessionRow {
    pub is_running: bool,
    /// Its project, or else its id.
    pub project: String,
    pub model: Option<String>,
    /// The input of its latest request.
    pub context: Option<String>,
    pub tokens: Option<String>,
    pub cost: Option<String>,
    last: Option<Time>,
}

impl Dashboard {
    /// Takes the total and the sessions from `report`, which is by session, and what they are doing
    /// from the `live` state. `running` has the threads whose turns are in no state yet. A session
    /// that has not worked since the time `active` is left out.
    pub fn describe(
        &mut self,
        report: &Report,
        live: &mut State,
        mut running: HashSet<String>,
        active: Option<Time>,
    ) -> Result<(), Error> {
        let usage = &report.summary.usage;
        let least = if report.total.is_marked_partial() && usage.coverage == Coverage::Partial {
            "≥"
        } else {
            ""
        };
        self.tokens = usage.tokens.total_tokens.map(|total| format!("{least}{}", brief(total)));
        self.cost = report.estimate.as_ref().filter(|it| it.usd().is_some()).map(Estimate::cell);

        let unfinished = live.thread_tallies()?.filter(|(_, tally)| tally.turns().unfinished > 0);
        running.extend(unfinished.map(|(thread, _)| thread.to_owned()));
        let mut latest = latest_requests(live)?;
        self.sessions.clear();
        for group in &report.groups {
            let Some(id) = group.values[0].as_deref() else { continue };
            let (is_running, latest) = (running.remove(id), latest.remove(id));
            if is_running || group.last >= active {
                let model = latest.as_ref().and_then(|it| it.model.as_deref());
                self.sessions.push(SessionRow {
                    is_running,
                    project: name(group.project().map_or(id, short_name)),
                    model: model.or(group.main_model()).map(name),
                    context: latest.as_ref().map(|it| brief(it.input)),
                    tokens: group.tally.tokens().total_tokens.map(brief),
                    cost: group.estimate.as_ref().map(Estimate::cell),
                    last: group.last,
                });
            }
        }
        // What is left is a sub-agent, which has its parent's row, or has reported nothing yet.
        let known: HashSet<_> = live.thread_tallies()?.map(|(thread, _)| thread).collect();
        let new = running.iter().filter(|id| !known.contains(id.as_str()));
        let row = |id: &String| SessionRow {
            is_running: true,
            project: name(id),
            ..SessionRow::default()
        };
        self.sessions.extend(new.map(row));
        self.sessions
            .sort_by_cached_key(|row| (Reverse((row.is_running, row.last)), row.project.clone()));
        Ok(())
    }
}

struct LatestRequest {
    order: (Option<Time>, Option<u64>),
    input: u64,
    model: Option<String>,
}

/// The latest request of each session's own thread.
fn latest_requests(state: &mut State) -> Result<HashMap<String, LatestRequest>, Error> {
    let mut latest = HashMap::<String, LatestRequest>::new();
    state.entries(|entry| {
        let order = (entry.time, entry.line);
        if let EntryKind::Usage(Observation { counted: Some(usage), .. }) = entry.kind
            && entry.is_one_request()
            && entry.purpose() == crate::Purpose::Conversation
            && let Some((thread, input)) = entry.thread.zip(usage.tokens().input_tokens)
            && latest.get(thread).is_none_or(|known| known.order <= order)
        {
            let model = entry.model.map(str::to_owned);
            latest.insert(thread.to_owned(), LatestRequest { order, input, model });
        }
    })?;
    Ok(latest)
}
