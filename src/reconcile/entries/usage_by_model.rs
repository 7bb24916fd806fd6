//! Arithmetic on usage that is split by model, as session totals are.

use std::collections::BTreeMap;

use crate::model::{ByModel, Id, Total, Usage, model_name};

#[derive(Clone, Debug, Default)]
pub(super) struct UsageByModel(BTreeMap<Option<Id>, Usage>);

impl UsageByModel {
    pub(super) fn of(total: &Total) -> Self {
        let mut sum = Self::default();
        for (model, usage) in &total.usage {
            sum.add(model, *usage);
        }
        sum
    }

    pub(super) fn into_list(self) -> ByModel {
        self.0.into_iter().collect()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Adds `usage`. A sum that passes the limit stays at its largest term; the tally, which adds
    /// the same requests, reports the overflow.
    pub(super) fn add(&mut self, model: &Option<Id>, usage: Usage) {
        // A reply that never got its counts states no parts, which must not make the sum's unknown.
        if usage.total() == 0 {
            return;
        }
        let sum = self.0.entry(model.clone()).or_insert(Usage::ZERO);
        *sum = sum
            .plus(usage)
            .or_else(|| Usage::from_total(sum.total() + usage.total()))
            .unwrap_or(usage.max(*sum));
    }

    pub(super) fn add_all(&mut self, other: &Self) {
        for (model, usage) in &other.0 {
            self.add(model, *usage);
        }
    }

    pub(super) fn tokens(&self) -> u64 {
        self.0.values().map(|usage| usage.total()).fold(0, u64::saturating_add)
    }

    /// Whether `other` has at least as much of each model and of each of its parts.
    pub(super) fn is_within(&self, other: &Self) -> bool {
        self.0.iter().all(|(model, usage)| {
            let most = other.of_model(model).tokens().fields();
            usage.tokens().fields().into_iter().zip(most).all(|(own, most)| own <= most)
        })
    }

    /// What `self` holds beyond `other`. It is split by model, unless the two name the models so
    /// differently that a split would change the number of tokens.
    pub(super) fn beyond(&self, other: &Self) -> Self {
        let rest_of = |(model, usage): (&Option<Id>, &Usage)| {
            (model.clone(), usage.beyond(other.of_model(model)))
        };
        let mut rest = Self(self.0.iter().map(rest_of).collect());
        if rest.tokens() != self.tokens().saturating_sub(other.tokens()) {
            let only_model = self.0.keys().next().filter(|_| self.0.len() == 1).cloned().flatten();
            rest = Self([(only_model, self.of_all_models().beyond(other.of_all_models()))].into());
        }
        rest.0.retain(|_, usage| usage.total() > 0);
        rest
    }

    /// The usage of `model`, which may be spelled in another way here, as Bedrock's ids are.
    pub(super) fn of_any_spelling(&self, model: &str) -> Option<Usage> {
        let named = self.0.iter().filter_map(|(name, usage)| Some((name.as_deref()?, *usage)));
        let exact = named.clone().find(|(name, _)| *name == model);
        let similar = || named.clone().find(|(name, _)| model_name::is_same_model(name, model));
        exact.or_else(similar).map(|(_, usage)| usage)
    }

    fn of_model(&self, model: &Option<Id>) -> Usage {
        self.0.get(model).copied().unwrap_or(Usage::ZERO)
    }

    fn of_all_models(&self) -> Usage {
        let mut whole = Self::default();
        for usage in self.0.values() {
            whole.add(&None, *usage);
        }
        whole.of_model(&None)
    }
}
