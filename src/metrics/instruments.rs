//! The names, units and attributes of the metrics. `docs/metrics.md` lists them.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use opentelemetry::KeyValue;
use opentelemetry::metrics::{Counter, Meter};

use super::counters::{Counters, KINDS, Labels};
use crate::report::text::plain;
use crate::{Error, State};

/// The name and description of each kind of count. The total has a name of truetally's own, because
/// the GenAI conventions have none and some sources state only a total.
const COUNTERS: [(&str, &str); KINDS] = [
    ("truetally.usage.tokens", "Input plus output, and totals that have no parts."),
    ("gen_ai.client.inference.usage.input_tokens", "Everything sent, cached or not."),
    ("gen_ai.client.inference.usage.output_tokens", "Everything generated, reasoning included."),
    ("gen_ai.client.inference.usage.cache_read.input_tokens", "Input read from the cache."),
    ("gen_ai.client.inference.usage.cache_write.input_tokens", "Input written to the cache."),
    ("gen_ai.client.inference.usage.reasoning.output_tokens", "Output that was reasoning."),
];

const TOKEN: &str = "{token}";

/// The readings of a gauge, by the value of its one attribute. A reading that disappears is set to
/// zero, because Prometheus shows the last value of a stopped series for minutes.
#[derive(Clone, Default)]
struct Gauge(Arc<Mutex<BTreeMap<&'static str, u64>>>);

impl Gauge {
    fn new(meter: &Meter, [name, unit, key, about]: [&'static str; 4]) -> Self {
        let gauge = Self::default();
        let read = gauge.clone();
        let builder = meter.u64_observable_gauge(name).with_unit(unit).with_description(about);
        builder
            .with_callback(move |out| {
                let readings = read.readings().clone();
                readings
                    .into_iter()
                    .for_each(|(it, count)| out.observe(count, &[KeyValue::new(key, it)]));
            })
            .build();
        gauge
    }

    fn readings(&self) -> MutexGuard<'_, BTreeMap<&'static str, u64>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn set(&self, now: impl Iterator<Item = (&'static str, u64)>) {
        let mut readings = self.readings();
        readings.values_mut().for_each(|count| *count = 0);
        readings.extend(now.filter(|&(_, count)| count > 0));
    }
}

pub(super) struct Instruments {
    counters: Counters,
    tokens: [Counter<u64>; KINDS],
    gaps: Gauge,
    excess: Gauge,
}

impl Instruments {
    pub(super) fn new(meter: &Meter) -> Self {
        let counter = |(name, about)| {
            meter.u64_counter(name).with_unit(TOKEN).with_description(about).build()
        };
        let gaps = "Open gaps. While there is one, the counters are a lower bound.";
        let excess = "How far a counter is above a total that was corrected downward.";
        Self {
            counters: Counters::default(),
            tokens: COUNTERS.map(counter),
            gaps: Gauge::new(meter, ["truetally.gaps", "{gap}", "truetally.gap.code", gaps]),
            excess: Gauge::new(
                meter,
                ["truetally.usage.excess", TOKEN, "truetally.counter", excess],
            ),
        }
    }

    pub(super) fn update(&mut self, state: &mut State, is_final: bool) -> Result<(), Error> {
        let issues = if is_final { state.final_tally()?.1 } else { state.issues()? };
        self.gaps.set(issues.iter().map(|issue| (issue.code.name(), issue.count)));
        self.counters.update(state, |labels, kind, amount| {
            self.tokens[kind].add(amount, &attributes(labels));
        })?;
        self.excess.set(COUNTERS.iter().map(|&(name, _)| name).zip(self.counters.excess()));
        Ok(())
    }
}

fn attributes(labels: &Labels) -> Vec<KeyValue> {
    let mut attributes = vec![
        KeyValue::new("gen_ai.operation.name", "chat"),
        KeyValue::new("gen_ai.token.modality", "unknown"),
    ];
    let Some((runtime, provider, model)) = labels else {
        attributes.push(KeyValue::new("otel.metric.overflow", true));
        return attributes;
    };
    let named = [
        ("truetally.runtime", Some(runtime.name())),
        ("gen_ai.provider.name", provider.as_deref().map(conventional_provider)),
        ("gen_ai.request.model", model.as_deref()),
    ];
    // A capture chooses these names, and Prometheus's format has no escape for a control character.
    let known = named.into_iter().filter_map(|(key, value)| Some((key, plain(value?))));
    attributes.extend(known.map(|(key, value)| KeyValue::new(key, value)));
    attributes
}

/// The conventions' name for a provider that agents spell in another way.
fn conventional_provider(name: &str) -> &str {
    match name {
        "amazon-bedrock" | "bedrock" => "aws.bedrock",
        "azure" => "azure.ai.openai",
        "google" => "gcp.gemini",
        "google-vertex" | "google-vertex-anthropic" | "vertex" => "gcp.vertex_ai",
        "moonshotai" => "moonshot_ai",
        "xai" => "x_ai",
        other => other,
    }
}
