//! Says on which days each member of a team has usage, so that a week which was never sent is seen.

use std::collections::{BTreeMap, BTreeSet};

use jiff::civil::Date;

use super::Group;
use super::text::name;

/// The most days from one day with usage to the next within one stretch. That spans a long weekend.
const MAX_STEP_DAYS: i32 = 4;

/// A line for each value of a label, from `groups` whose keys are that label and the day.
pub(super) fn describe(groups: &[Group]) -> Vec<String> {
    let mut senders = BTreeMap::<&str, BTreeSet<Date>>::new();
    for group in groups.iter().filter(|group| group.tally.tokens().total_tokens.is_some()) {
        if let [Some(sender), Some(day)] = &group.values[..] {
            senders.entry(sender).or_default().extend(day.parse::<Date>().ok());
        }
    }
    let line = |(sender, days): (&str, BTreeSet<Date>)| {
        let days = Vec::from_iter(days);
        let stretches = days.chunk_by(|&day, &next| (next - day).get_days() <= MAX_STEP_DAYS);
        let stretches = stretches.map(|days| match days {
            [first, .., last] => format!("{first} to {last}"),
            days => days[0].to_string(),
        });
        format!("{}: {}", name(sender), stretches.collect::<Vec<_>>().join(", "))
    };
    senders.into_iter().map(line).collect()
}
