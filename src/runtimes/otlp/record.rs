//! One log record, span or data point, however it was spelled.

use std::sync::Arc;

use crate::json::Value;
use crate::model::{Fingerprint, Id, MAX_TOKENS, Time};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Signal {
    Log,
    Span,
    Metric,
}

#[derive(Clone, Copy)]
pub(crate) struct Record<'a> {
    pub(crate) signal: Signal,
    /// A log record's `event.name`, or the name of a span or a metric.
    pub(crate) name: &'a str,
    /// The record as a whole.
    pub(crate) whole: Value<'a>,
    pub(crate) attributes: Attributes<'a>,
    pub(crate) resource: Attributes<'a>,
}

#[derive(Clone, Copy)]
pub(crate) enum Attributes<'a> {
    /// OTLP's `[{"key": K, "value": {"stringValue": V}}]`.
    Listed(Value<'a>),
    /// The JavaScript SDK's `{K: V}` of a record.
    Plain(Value<'a>),
    /// That SDK's `[[K, V]]` of a resource.
    Paired(Value<'a>),
}

impl<'a> Record<'a> {
    /// The records that an element of OTLP's innermost list stands for. A metric has one for each
    /// of its data points.
    pub(super) fn listed(
        signal: Signal,
        whole: Value<'a>,
        resource: Attributes<'a>,
    ) -> impl Iterator<Item = Self> {
        let [name, sum] = whole.pick(["name", "sum"]);
        let itself = (signal != Signal::Metric).then_some(whole);
        itself.into_iter().chain(sum.get("dataPoints").elements()).map(move |whole| {
            let attributes = Attributes::Listed(whole.get("attributes"));
            let name = name.str().or_else(|| attributes.text("event.name")).unwrap_or_default();
            Self { signal, name, whole, attributes, resource }
        })
    }

    /// When it happened. Codex leaves a record's own time at zero.
    pub(crate) fn time(&self) -> Option<Time> {
        let stamps = self.whole.pick(["endTimeUnixNano", "timeUnixNano", "observedTimeUnixNano"]);
        let nanos = |stamp: Value<'_>| stamp.number().or_else(|| stamp.str()?.parse().ok());
        self.attributes.text("event.timestamp").and_then(Time::parse).or_else(|| {
            let nanos = stamps.into_iter().filter_map(nanos).find(|&nanos| nanos > 0.0)?;
            Time::from_millis((nanos / 1e6) as i64)
        })
    }

    /// Stands for a record that has no id, by the attributes named `keys`. It is the same for a
    /// delivery that comes twice, and in every spelling.
    pub(crate) fn fingerprint(&self, keys: &[&str]) -> Fingerprint {
        let part = |&key| {
            let value = self.attributes.get(key)?;
            value.str().map(String::from).or_else(|| Some(value.number()?.to_string()))
        };
        let parts: Vec<_> = keys.iter().map(|key| part(key).unwrap_or_default()).collect();
        Fingerprint::of(self.name).and(parts.join("\0"))
    }
}

impl<'a> Attributes<'a> {
    fn each(self) -> impl Iterator<Item = (&'a str, Value<'a>)> {
        let (Self::Listed(all) | Self::Plain(all) | Self::Paired(all)) = self;
        let of_element = move |element: Value<'a>| match self {
            Self::Listed(_) => {
                let [key, value] = element.pick(["key", "value"]);
                Some((key.str()?, value.members().next()?.1))
            }
            _ => {
                let mut pair = element.elements();
                Some((pair.next()?.str()?, pair.next()?))
            }
        };
        all.members().chain(all.elements().filter_map(of_element))
    }

    /// The value of `key`, unless it is absent or empty.
    pub(crate) fn get(self, key: &str) -> Option<Value<'a>> {
        self.each().find(|(own, value)| *own == key && !value.is_nothing()).map(|(_, value)| value)
    }

    pub(crate) fn text(self, key: &str) -> Option<&'a str> {
        self.get(key)?.str()
    }

    pub(crate) fn id(self, key: &str) -> Option<Id> {
        self.get(key)?.repeated_id()
    }

    pub(crate) fn number(self, key: &str) -> Option<f64> {
        let value = self.get(key)?;
        value.number().or_else(|| value.str()?.parse().ok())
    }

    /// The counts named `keys`, each as a number or a string. `None` if one is there and is no count.
    pub(crate) fn counts<const N: usize>(self, keys: [&str; N]) -> Option<[Option<u64>; N]> {
        let mut counts = [None; N];
        for (key, value) in self.each().filter(|(_, value)| !value.is_nothing()) {
            if let Some(at) = keys.iter().position(|wanted| *wanted == key) {
                let count = value.count().or_else(|| value.str()?.parse().ok());
                counts[at] = Some(count.filter(|&count| count <= MAX_TOKENS)?);
            }
        }
        Some(counts)
    }

    /// Whether a count of tokens above zero has a key that ends in `suffix` and is not among `known`.
    pub(crate) fn has_unknown_counts(self, suffix: &str, known: &[&str]) -> bool {
        let mut unknown =
            self.each().filter(|(key, _)| key.ends_with(suffix) && !known.contains(key));
        unknown.any(|(key, _)| self.number(key).is_some_and(|count| count > 0.0))
    }

    /// The attributes that are short texts, and so could be labels.
    pub(super) fn texts(self) -> Arc<[(Id, Id)]> {
        self.each().filter_map(|(key, value)| Some((key.into(), value.id()?))).collect()
    }
}
