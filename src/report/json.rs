//! A report as JSON.

use std::collections::BTreeMap;
use std::io::{self, Write};

use serde::Serialize;

use super::prices::Estimate;
use super::text::json_line;
use super::window::TimeWindow;
use super::{Group, Key, RecordedCost, Report};
use crate::{Summary, Turns, UsageSummary};

/// The summary, with one more field for each flag that asks for one.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Json<'a> {
    #[serde(flatten)]
    summary: &'a Summary,
    #[serde(skip_serializing_if = "Option::is_none")]
    window: Option<&'a TimeWindow>,
    #[serde(skip_serializing_if = "Option::is_none")]
    list_price_estimate: Option<&'a Estimate>,
    #[serde(skip_serializing_if = "Option::is_none")]
    recorded_cost: Option<RecordedCost>,
    #[serde(skip_serializing_if = "Option::is_none")]
    groups: Option<Vec<JsonGroup<'a>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    other_groups: Option<JsonRest<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct JsonRest<'a> {
    count: usize,
    usage: UsageSummary,
    #[serde(skip_serializing_if = "Option::is_none")]
    list_price_estimate: Option<&'a Estimate>,
}

#[derive(Serialize)]
struct JsonSession<'a> {
    started: Option<String>,
    ended: Option<String>,
    project: Option<&'a str>,
    model: Option<&'a str>,
}

impl<'a> From<&'a Group> for JsonSession<'a> {
    fn from(group: &'a Group) -> Self {
        let [started, ended] = [group.first, group.last].map(|time| time?.to_rfc3339());
        Self { started, ended, project: group.project(), model: group.main_model() }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct JsonGroup<'a> {
    key: BTreeMap<&'a str, &'a Option<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    session: Option<JsonSession<'a>>,
    usage: UsageSummary,
    requests: Option<u64>,
    turns: Turns,
    #[serde(skip_serializing_if = "Option::is_none")]
    list_price_estimate: Option<&'a Estimate>,
    #[serde(skip_serializing_if = "Option::is_none")]
    recorded_cost: Option<RecordedCost>,
}

impl Report {
    /// Writes the summary as one line of JSON, with one more field for each part of the query.
    pub fn write_json(&self, out: &mut dyn Write) -> io::Result<()> {
        let Self { summary, window, keys, groups, estimate, recorded_cost, rest, .. } = self;
        let rows = groups.iter().map(|group| JsonGroup {
            key: keys.iter().map(|key| key.name()).zip(&group.values).collect(),
            session: (*keys == [Key::Session]).then(|| group.into()),
            usage: (&group.tally).into(),
            requests: group.tally.requests(),
            turns: group.tally.turns(),
            list_price_estimate: group.estimate.as_ref(),
            recorded_cost: group.recorded_cost(),
        });
        let json = Json {
            summary,
            window: window.is_limited().then_some(window),
            list_price_estimate: estimate.as_ref(),
            groups: (!keys.is_empty()).then(|| rows.collect()),
            recorded_cost: *recorded_cost,
            other_groups: rest.as_ref().map(|rest| JsonRest {
                count: rest.count,
                usage: (&rest.sum.tally).into(),
                list_price_estimate: rest.sum.estimate.as_ref(),
            }),
        };
        json_line(out, &json)
    }
}
