//! The summary for people: the total first, then what is missing and what to do about it.

use std::io::{self, Write};

use super::losses::Losses;
use super::screen::{Need, Screen};
use super::table::Terminal;
use super::text::{at_least, count, location, number, percent, plain};
use crate::{BlindSpotSummary, Coverage, Missing, Summary, Tokens};

/// The total and how far it can be trusted, in one line. Further lines name any blind spots.
pub fn headline(summary: &Summary) -> String {
    let mut lines = vec![total_line(summary)];
    let (certain, possible): (Vec<&BlindSpotSummary>, Vec<_>) =
        summary.blind_spots.iter().partition(|spot| spot.requests.is_some());
    let certain = certain.iter().map(|spot| count(spot.requests.unwrap_or(0), spot.kind.noun()));
    lines.extend(listed("Not in these sources:", certain));
    let possible = possible.iter().map(|spot| format!("{}s", spot.kind.noun()));
    lines.extend(listed("Perhaps not in these sources:", possible));
    if let Some(gone) = summary.gone_tokens {
        let share = percent(gone, summary.usage.tokens.total_tokens.unwrap_or(gone));
        lines.push(format!("From logs that are gone: {} ({share}).", count(gone, "token")));
    }
    lines.join("\n")
}

/// The total with its verdict. Only a partial total that may also be too high takes two lines.
fn total_line(summary: &Summary) -> String {
    let Some(tokens) = summary.usage.tokens.total_tokens else {
        return "No usage was measured".into();
    };
    let total = count(tokens, "token");
    if summary.usage.coverage == Coverage::Partial {
        let Missing { likely_tokens, unsized_gaps } = summary.missing;
        let share = percent(likely_tokens, tokens);
        let share =
            share.strip_prefix('<').map_or(format!("about {share}"), |it| format!("under {it}"));
        let missing = match (likely_tokens, unsized_gaps) {
            (0, _) => "an unknown amount is missing".to_owned(),
            (_, 0) => format!("{share} more is missing"),
            (_, gaps) => format!("{share} is missing, plus {} of unknown size", count(gaps, "gap")),
        };
        return if summary.may_include_earlier_usage {
            format!("{total}: {missing}\nThe total may also include earlier turns.")
        } else {
            format!("At least {total}: {missing}")
        };
    }
    match summary.blind_spots.first() {
        _ if summary.may_include_earlier_usage => {
            format!("{total}, which may include earlier turns")
        }
        None => format!("{total}, with nothing missing"),
        Some(spot) if spot.requests.is_some() => format!("{total} recorded, and more was used"),
        Some(_) => format!("{total} recorded, and more may have been used"),
    }
}

/// `label` and its `items` as one sentence, in lines that fit 80 columns. No items give no lines.
fn listed(label: &str, items: impl ExactSizeIterator<Item = String>) -> Vec<String> {
    let last = items.len();
    let mut lines = Vec::<String>::new();
    for (nth, item) in (1..).zip(items) {
        let item = format!(" {item}{}", if nth == last { '.' } else { ',' });
        match lines.last_mut() {
            None => lines.push(format!("{label}{item}")),
            Some(line) if line.len() + item.len() <= 80 => *line += &item,
            Some(_) => lines.push(format!(" {item}")),
        }
    }
    lines
}

/// Writes a summary for people.
pub fn write_summary(out: &mut dyn Write, summary: &Summary) -> io::Result<()> {
    writeln!(out, "{}\n", headline(summary))?;
    breakdown(out, summary, Tokens::default())?;
    let mut screen = Screen::new(Terminal::default());
    details(&mut screen, summary, &Losses::default(), false);
    screen.write(out, None)?;
    limits(out, &summary.limits)
}

/// Adds what follows the figures: the turns, the sources and what is missing. If `is_brief` is
/// set, lost requests get only their one line, and are not listed again as gaps.
pub(super) fn details(screen: &mut Screen, summary: &Summary, losses: &Losses, is_brief: bool) {
    screen.prose(Need::Always, &turns(summary));
    screen.prose(Need::Low, &sources(summary));
    let lost = losses.describe(summary.usage.tokens.total_tokens.unwrap_or(0));
    if let Some(lost) = lost {
        screen.prose(Need::Always, &lost);
    }
    let mut issues = summary
        .issues
        .iter()
        .filter(|issue| !(is_brief && losses.include_all_of(issue)))
        .peekable();
    if issues.peek().is_some() {
        screen.prose(Need::Always, "\nMissing");
    }
    for issue in issues {
        let first = if issue.count > 1 {
            format!(", {} times, first", number(issue.count))
        } else {
            String::new()
        };
        let place = location(&issue.source, issue.line);
        screen.prose(Need::High, &format!("  {}{first} at {place}", issue.code));
        let advice = format!("    {}\n    Next: {}", issue.code.meaning(), issue.next);
        screen.prose(Need::Medium, &advice);
    }
}

pub(super) fn limits(out: &mut dyn Write, limits: &[&str]) -> io::Result<()> {
    if !limits.is_empty() {
        writeln!(out, "\nWhat these sources cannot show")?;
    }
    limits.iter().try_for_each(|limit| writeln!(out, "  {limit}"))
}

/// Writes the parts of the total, if there is a total. An unknown part is shown as "at least" its
/// value in `least`.
pub(super) fn breakdown(out: &mut dyn Write, summary: &Summary, least: Tokens) -> io::Result<()> {
    let tokens = summary.usage.tokens;
    if tokens.total_tokens.is_none() {
        return Ok(());
    }
    let rows = [
        ("Input", tokens.input_tokens, least.input_tokens),
        ("  cached", tokens.cached_input_tokens, least.cached_input_tokens),
        ("  cache write", tokens.cache_write_input_tokens, least.cache_write_input_tokens),
        ("Output", tokens.output_tokens, least.output_tokens),
        ("  reasoning", tokens.reasoning_output_tokens, least.reasoning_output_tokens),
    ];
    let rows = rows.map(|(label, exact, least)| (label, at_least(exact, least, "at least ")));
    let width = rows.iter().map(|(_, tokens)| tokens.len()).max().unwrap_or(0);
    rows.iter().try_for_each(|(label, tokens)| writeln!(out, "  {label:<15}{tokens:>width$}"))?;
    writeln!(out)
}

fn turns(summary: &Summary) -> String {
    let turns = summary.turns;
    let (all, incomplete) = (count(turns.total(), "turn"), turns.total() - turns.completed);
    if incomplete == 0 {
        return format!("{all} completed.");
    }
    let kinds = [
        (turns.unfinished, "unfinished"),
        (turns.failed, "failed"),
        (turns.interrupted, "interrupted"),
    ];
    let kinds = kinds.iter().filter(|(turns, _)| *turns > 0);
    let kinds: Vec<_> = kinds.map(|(turns, kind)| format!("{} {kind}", number(*turns))).collect();
    format!("{} of {all} incomplete: {}.", number(incomplete), kinds.join(", "))
}

fn sources(summary: &Summary) -> String {
    let mut text =
        format!("{} read", count(summary.sources.len() as u64 + summary.more_sources, "capture"));
    if summary.duplicates > 0 {
        text += &format!("; {} counted once", count(summary.duplicates, "repeat"));
    }
    if let Some(first) = summary.skipped.first() {
        let skipped = count(summary.skipped.len() as u64 + summary.more_skipped, "other file");
        text += &format!("; {skipped} skipped, such as {}", plain(first));
    }
    text + "."
}
