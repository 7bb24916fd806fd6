//! Decodes normalized records.

use std::collections::BTreeSet;

use crate::json::Value;
use crate::model::{
    Basis, Binding, BlindSpot, Code, Cost, Covers, Fingerprint, Id, Label, LinesRead, MainLoop,
    Purpose, Role, StandIn, Time, Total, TurnState, Until, Usage,
};
use crate::runtimes::{Decoded, Format, Runtime, nested_usage};

#[derive(Debug)]
pub(crate) struct NormalizedRecord {
    pub(crate) event: Id,
    pub(crate) attempt: Id,
    pub(crate) thread: Option<Id>,
    pub(crate) turn: Option<Id>,
    pub(crate) model: Option<Id>,
    pub(crate) provider: Option<Id>,
    pub(crate) tier: Option<Id>,
    pub(crate) region: Option<Id>,
    pub(crate) purpose: Option<Purpose>,
    pub(crate) project: Option<Id>,
    pub(crate) branch: Option<Id>,
    /// Its task and labels.
    pub(crate) stated: Binding,
    pub(crate) time: Option<Time>,
    pub(crate) kind: Body,
    pub(crate) source: Option<ExportSource>,
}

#[derive(Debug)]
pub(crate) enum Body {
    Turn(TurnState),
    Item,
    BlindSpot(BlindSpot),
    Gap { code: Code, count: u64 },
    Usage { counter: Id, epoch: Id, basis: Basis, usage: Usage },
}

/// An exported record's identity in the capture that it came from.
#[derive(Debug)]
pub(crate) struct ExportSource {
    pub(crate) runtime: Runtime,
    pub(crate) format: Option<Format>,
    pub(crate) attempt: Option<Id>,
    pub(crate) parent: Option<Id>,
    pub(crate) harness_names: BTreeSet<Id>,
    /// The id of a request or of a reading.
    pub(crate) id: Option<Id>,
    /// A request's message, or a gap's key.
    pub(crate) key: Fingerprint,
    pub(crate) copy: Fingerprint,
    pub(crate) alias: Fingerprint,
    /// Where the counter stood before a reading.
    pub(crate) floor: Option<Usage>,
    /// Where the counter stood at the end of a turn.
    pub(crate) level: Option<u64>,
    pub(crate) step: u32,
    pub(crate) role: Role,
    pub(crate) is_final: bool,
    pub(crate) ancestor: Option<Id>,
    /// The total of which the usage is the remainder.
    pub(crate) total: Option<Box<Total>>,
    pub(crate) stand_in: Option<StandIn>,
    pub(crate) may_include_earlier: bool,
    pub(crate) until: Until,
    pub(crate) lines_read: LinesRead,
}

pub(super) fn recognise(event: Value<'_>) -> bool {
    event.pick(["schemaVersion", "eventId"]).iter().all(|member| member.exists())
}

pub(super) fn decode(event: Value<'_>) -> Option<Decoded<Box<NormalizedRecord>>> {
    let name = event.get("type").str()?;
    if event.get("schemaVersion").count()? != 1 {
        return Some(Decoded::Invalid(Code::UnrecognisedFormat));
    }
    let turn = |state| event.get("turnId").str().map(|_| Body::Turn(state));
    let exporter = event.get("source").get("exportedFrom");
    if exporter.exists() && exporter.str().and_then(Runtime::from_name).is_none() {
        // Its source's ids would mean nothing here, so the two together would count twice.
        return Some(Decoded::Invalid(Code::UnrecognisedFormat));
    }
    let format = event.get("source").get("format").str().and_then(Format::from_name);
    let exporter = exporter.str().and_then(Runtime::from_name);
    if format.zip(exporter).is_some_and(|(format, runtime)| !format.may_be_of(runtime)) {
        // The record was edited. Under the wrong runtime it would count again beside its source.
        return Some(Decoded::MALFORMED);
    }
    let kind = match name {
        "turn-started" => turn(TurnState::Unfinished),
        "turn-completed" => turn(TurnState::Completed),
        "turn-failed" => turn(TurnState::Failed),
        "turn-interrupted" => turn(TurnState::Interrupted),
        "item" => Some(Body::Item),
        "blind-spot" => match event.get("kind").str().and_then(BlindSpot::from_name) {
            Some(kind) => Some(Body::BlindSpot(kind)),
            None => return Some(Decoded::unknown(&[name], event)),
        },
        "gap" => Some(Body::Gap {
            code: event.get("code").str().and_then(Code::from_name).unwrap_or(Code::SourceGap),
            count: event.get("count").count().unwrap_or(1).clamp(1, u32::MAX.into()),
        }),
        "usage" => usage_kind(event),
        "nothing" => return Some(Decoded::Ignored),
        _ => return Some(Decoded::unknown(&[name], event)),
    };
    let invalid = if name == "usage" { Decoded::BAD_USAGE } else { Decoded::MALFORMED };
    Some(kind.and_then(|kind| record(event, kind)).map_or(invalid, Decoded::Event))
}

fn record(event: Value<'_>, kind: Body) -> Option<Box<NormalizedRecord>> {
    let source = source(event.get("source"));
    let turn =
        if source.is_some() { derived_id(event.get("turnId")) } else { event.get("turnId").id() };
    if matches!(kind, Body::Turn(_)) && turn.is_none() {
        return None;
    }
    Some(Box::new(NormalizedRecord {
        event: event.get("eventId").id()?,
        attempt: event.get("attemptId").id()?,
        thread: event.get("threadId").id(),
        turn,
        model: event.get("model").id(),
        provider: event.get("provider").id(),
        tier: event.get("serviceTier").id(),
        region: event.get("region").id(),
        purpose: event.get("purpose").str().and_then(Purpose::from_name),
        project: derived_id(event.get("project")),
        branch: event.get("branch").id(),
        stated: stated(event),
        time: event.get("time").str().and_then(Time::parse),
        kind,
        source,
    }))
}

fn stated(event: Value<'_>) -> Binding {
    let labels =
        event.get("labels").members().filter_map(|(key, value)| Label::new(key, value.str()?).ok());
    Binding {
        task_id: derived_id(event.get("taskId")).map(|task| task.to_string()),
        labels: labels.map(|label| (label.key().into(), label.value().into())).collect(),
        ..Binding::default()
    }
}

fn reach(pair: Value<'_>) -> Option<(Fingerprint, u64)> {
    let mut pair = pair.elements();
    Some((Fingerprint::parse(pair.next()?.str()?)?, pair.next()?.count()?))
}

fn usage_kind(event: Value<'_>) -> Option<Body> {
    let [counter, epoch, source] = event.pick(["counterId", "counterEpoch", "source"]);
    Some(Body::Usage {
        counter: derived_id(source.get("counter")).or_else(|| counter.id())?,
        epoch: derived_id(source.get("epoch"))
            .or_else(|| epoch.id())
            .or_else(|| Some(epoch.count()?.to_string().into()))?,
        basis: match event.get("basis").str()? {
            "delta" => Basis::Delta,
            "cumulative" => Basis::Cumulative,
            _ => return None,
        },
        usage: usage(event.get("usage"))?,
    })
}

fn usage(object: Value<'_>) -> Option<Usage> {
    let [searches, usd] = object.pick(["webSearches", "costUsd"]);
    let usage = counts(object)?.with_web_searches(searches.count().unwrap_or(0));
    Some(usage.with_cost(usd.number().and_then(Cost::from_usd)))
}

fn counts(object: Value<'_>) -> Option<Usage> {
    let [input, output, total] = object.pick(["inputTokens", "outputTokens", "totalTokens"]);
    if input.is_nothing() && output.is_nothing() {
        return Usage::from_total(total.count()?);
    }
    let lifetimes = object.pick(["cacheWrite5mInputTokens", "cacheWrite1hInputTokens"]);
    let usage = nested_usage(
        object,
        [
            "inputTokens",
            "outputTokens",
            "cachedInputTokens",
            "cacheWriteInputTokens",
            "reasoningOutputTokens",
        ],
    )?;
    Some(usage.with_lifetimes(lifetimes.map(|count| count.count().unwrap_or(0))))
}

/// An id that we made of up to two of a source's own, escaped.
fn derived_id(value: Value<'_>) -> Option<Id> {
    value.str().filter(|id| id.len() <= 2048).map(Id::from)
}

fn source(source: Value<'_>) -> Option<ExportSource> {
    let fingerprint = |key| source.get(key).str().and_then(Fingerprint::parse).unwrap_or_default();
    let until = source.get("until");
    let runtime = source.get("exportedFrom").str()?;
    Some(ExportSource {
        runtime: Runtime::from_name(runtime)?,
        format: source.get("format").str().and_then(Format::from_name),
        attempt: source.get("attempt").id(),
        parent: source.get("parent").id(),
        harness_names: source.get("harnessNames").elements().filter_map(Value::id).collect(),
        id: derived_id(source.get("id")),
        key: fingerprint("key"),
        copy: fingerprint("copy"),
        alias: fingerprint("alias"),
        floor: usage(source.get("floor")),
        level: source.get("level").count(),
        step: source.get("step").count().and_then(|step| step.try_into().ok()).unwrap_or(0),
        is_final: source.get("final").is_true(),
        role: match source.get("role").str() {
            _ if source.get("relayed").is_true() => Role::Relayed,
            Some("echo") => Role::Echo,
            Some("whole") => Role::Whole,
            Some("probablyOwn") => Role::ProbablyOwn,
            Some("maybeCopy") => Role::MaybeCopy,
            _ => Role::Own,
        },
        ancestor: source.get("ancestor").id(),
        total: total(source.get("total")),
        stand_in: source
            .get("standIn")
            .is_object()
            .then(|| StandIn { until: millis(source.get("standIn").get("until")) }),
        may_include_earlier: source.get("mayIncludeEarlierUsage").is_true(),
        until: closer(until),
        lines_read: source.get("reaches").elements().filter_map(reach).collect(),
    })
}

/// What closes an exported gap. Nothing does if this release does not know it.
fn closer(until: Value<'_>) -> Until {
    let known = match (until.str(), until.members().next()) {
        (Some("recorded"), _) => Some(Until::Recorded),
        (Some("totalled"), _) => Some(Until::Totalled),
        (Some("echoed"), _) => Some(Until::Echoed),
        (Some("streamed"), _) => Some(Until::Streamed),
        (_, Some(("finalCounts", id))) => id.id().map(Until::FinalCounts),
        (_, Some(("identity", id))) => id.id().map(Until::Identity),
        (_, Some(("compactions", count))) => {
            count.count().and_then(|it| it.try_into().ok()).map(Until::Compactions)
        }
        (Some("child"), _) => Some(Until::Child),
        (_, Some(("thread", id))) => id.id().map(Until::Thread),
        (_, Some(("review", id))) => id.id().map(Until::Review),
        (_, Some(("record", id))) => id.id().map(Until::Record),
        (_, Some(("original", time))) => millis(time).map(Until::Original),
        (_, Some(("longer", pair))) => {
            reach(pair).map(|(capture, lines)| Until::Longer(capture, lines))
        }
        (_, Some(("spent", tokens))) => tokens.count().map(Until::Spent),
        _ => None,
    };
    known.unwrap_or_default()
}

fn millis(value: Value<'_>) -> Option<Time> {
    value.integer().and_then(Time::from_millis)
}

fn total(total: Value<'_>) -> Option<Box<Total>> {
    let [series, id, models, covers, until] =
        total.pick(["series", "id", "usage", "covers", "until"]);
    let of_model = |pair: Value<'_>| {
        let mut pair = pair.elements();
        Some((pair.next()?.id(), usage(pair.next()?)?))
    };
    let covers =
        if covers.is_object() { Covers::From(millis(covers.get("from"))) } else { Covers::Thread };
    let usage = models.elements().map(of_model).collect::<Option<_>>()?;
    let [model, tier, region] =
        total.get("mainLoop").pick(["model", "tier", "region"]).map(Value::id);
    Some(Box::new(Total {
        main_loop: model.map(|model| Box::new(MainLoop { model, tier, region })),
        until: millis(until),
        unless: total.get("unless").id(),
        may_include_earlier: total.get("mayIncludeEarlier").is_true(),
        ..Total::new(series.id_str()?, derived_id(id)?, usage, covers)
    }))
}
