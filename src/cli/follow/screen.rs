//! The live view of `follow` on a terminal, which redraws in place.

use std::collections::{HashMap, HashSet, VecDeque};
use std::io::{self, Write};
use std::time::{Duration, Instant};

use console::{Term, measure_text_width, style, truncate_str};

use crate::follow::{Budget, Follower};
use crate::report::text::{count, location, name, number};
use crate::{Error, Issue, Tally};

/// The least time between two frames. Drawing visits every thread, so a burst of changes is drawn
/// once.
const FRAME_INTERVAL: Duration = Duration::from_millis(100);
/// The time that one bar of the sparkline stands for.
const BAR_TIME: Duration = Duration::from_secs(5);
const BARS_PER_MINUTE: usize = 12;
const MAX_BARS: usize = 60;
/// How long a thread stays listed after its last change.
const ACTIVE_TIME: Duration = Duration::from_secs(300);
const MAX_THREADS: usize = 8;

/// Draws the view, and erases it when dropped.
pub struct Screen {
    started: Instant,
    drawn_at: Option<Instant>,
    /// Input has arrived since the view last took its figures from the follower.
    is_stale: bool,
    /// The lines that are on the terminal.
    lines: Vec<String>,
    view: View,
}

/// The figures that the screen shows.
#[derive(Default)]
struct View {
    tally: Tally,
    /// The tokens of each bar of the sparkline, with the current bar last.
    bars: VecDeque<u64>,
    /// How many bars have begun since the start, including those that have scrolled away.
    bars_begun: u64,
    /// The total of every thread, and when that total last changed after the first frame.
    seen: HashMap<String, (Option<u64>, Option<Instant>)>,
    active: Vec<ThreadRow>,
    issues: Vec<Issue>,
}

struct ThreadRow {
    thread: String,
    tokens: Option<u64>,
    is_running: bool,
    changed: Option<Instant>,
}

impl Screen {
    pub fn new() -> Self {
        let (started, view) = (Instant::now(), View::default());
        Self { started, drawn_at: None, is_stale: true, lines: Vec::new(), view }
    }

    /// How long the next update may wait. Even with no input, the rate falls and the terminal may
    /// be resized.
    pub fn timeout(&self) -> Duration {
        if self.is_stale { FRAME_INTERVAL } else { Duration::from_secs(1) }
    }

    pub fn update(&mut self, follower: &mut Follower, budget: &Budget) -> io::Result<()> {
        self.is_stale |= self.drawn_at.is_some_and(|drawn| follower.idle() <= drawn.elapsed());
        if self.drawn_at.is_some_and(|drawn| drawn.elapsed() < FRAME_INTERVAL) {
            return Ok(());
        }
        self.view.advance(self.started.elapsed().as_secs() / BAR_TIME.as_secs() + 1);
        if std::mem::take(&mut self.is_stale) {
            self.view.refresh(follower, self.drawn_at.is_none()).map_err(io::Error::other)?;
        }
        self.drawn_at = Some(Instant::now());
        let (height, width) = Term::stdout().size();
        let mut lines = self.view.render(budget, width.into());
        // A line that scrolled off the top of the terminal could not be erased, so none may.
        lines.truncate(usize::from(height).saturating_sub(1).max(1));
        if lines == self.lines { Ok(()) } else { self.draw(lines) }
    }

    /// Erases the view, so that a notice can be written. The next update draws it again.
    pub fn clear(&mut self) {
        // If the terminal is gone, the next write reports that.
        let _ = self.draw(Vec::new());
    }

    fn draw(&mut self, lines: Vec<String>) -> io::Result<()> {
        // If the terminal was narrowed, each old line may now take several rows.
        let width = usize::from(Term::stdout().size().1).max(1);
        let rows = |line: &String| measure_text_width(line).div_ceil(width).max(1);
        let mut frame = match self.lines.iter().map(rows).sum::<usize>() {
            0 => String::new(),
            rows => format!("\r\x1b[{rows}A"),
        };
        frame.extend(lines.iter().map(|line| format!("\x1b[2K{line}\n")));
        frame.push_str("\x1b[2K\x1b[J");
        self.lines = lines;
        let mut out = io::stdout().lock();
        out.write_all(frame.as_bytes()).and_then(|()| out.flush())
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        self.clear();
    }
}

impl View {
    /// Adds empty bars up to number `bars_begun`, and drops the threads that have gone quiet.
    fn advance(&mut self, bars_begun: u64) {
        self.bars.extend((self.bars_begun..bars_begun).take(MAX_BARS).map(|_| 0));
        self.bars.drain(..self.bars.len().saturating_sub(MAX_BARS));
        self.bars_begun = bars_begun;
        self.active.retain(ThreadRow::is_active);
    }

    /// Takes the current figures from `follower`. Usage in the first frame was spent before
    /// following began, so it is left out of the rate.
    fn refresh(&mut self, follower: &mut Follower, is_first: bool) -> Result<(), Error> {
        let total = |tally: &Tally| tally.tokens().total_tokens;
        let mut unreported: HashSet<_> = follower.running().map(str::to_owned).collect();
        let state = follower.state();
        let before = std::mem::replace(&mut self.tally, state.tally()?.clone());
        if let Some(bar) = self.bars.back_mut().filter(|_| !is_first) {
            *bar += total(&self.tally).unwrap_or(0).saturating_sub(total(&before).unwrap_or(0));
        }
        self.issues = state.issues()?;
        self.active.clear();
        for (thread, tally) in state.thread_tallies()?.filter(|(id, _)| !id.is_empty()) {
            let (tokens, known) = (total(tally), self.seen.get(thread).copied());
            let mut changed = known.and_then(|(_, changed)| changed);
            if known.is_none_or(|(known, _)| known != tokens) {
                changed = (!is_first && tokens != Some(0)).then(Instant::now);
                self.seen.insert(thread.to_owned(), (tokens, changed));
            }
            let is_running = unreported.remove(thread) || tally.turns().unfinished > 0;
            let row = ThreadRow { thread: thread.to_owned(), tokens, is_running, changed };
            if row.is_active() {
                self.active.push(row);
            }
        }
        let row = |thread| ThreadRow { thread, tokens: None, is_running: true, changed: None };
        self.active.extend(unreported.into_iter().map(row));
        self.active.sort_by(|a, b| {
            (b.is_running, b.changed, &b.thread).cmp(&(a.is_running, a.changed, &a.thread))
        });
        Ok(())
    }

    fn render(&self, budget: &Budget, width: usize) -> Vec<String> {
        let tokens = self.tally.tokens();
        let mut headline = match tokens.total_tokens {
            None => "Waiting for usage".to_owned(),
            Some(total) if self.issues.is_empty() => count(total, "token"),
            Some(total) => format!("At least {}", count(total, "token")),
        };
        headline = style(headline).bold().to_string();
        let parts = [
            (tokens.input_tokens, "in"),
            (tokens.output_tokens, "out"),
            (tokens.cached_input_tokens, "cached"),
        ];
        for (part, label) in parts.into_iter().filter_map(|(part, label)| Some((part?, label))) {
            let longer =
                format!("{headline}  {}", style(format!("{} {label}", number(part))).dim());
            if measure_text_width(&longer) > width {
                break;
            }
            headline = longer;
        }
        let mut lines = vec![headline, self.sparkline(width)];
        lines.extend(budget.describe(&tokens).map(|spent| format!("Budget: {spent}")));
        for Issue { code, count, source, line, .. } in &self.issues {
            let times = if *count > 1 { format!(" ×{}", number(*count)) } else { String::new() };
            let gap = format!("Gap: {code}{times}");
            let place = keep_end(&location(source, *line), width.saturating_sub(gap.len() + 2));
            lines.push(format!("{}  {}", style(gap).yellow(), style(place).dim()));
        }
        lines.extend(self.threads(width));
        lines.iter().map(|line| truncate_str(line, width, "…").into_owned()).collect()
    }

    fn sparkline(&self, width: usize) -> String {
        const LEVELS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
        let last_minute = self.bars.iter().rev().take(BARS_PER_MINUTE).sum();
        let rate = format!("{}/min", number(last_minute));
        let room = width.saturating_sub(rate.len() + 1).min(MAX_BARS);
        let bars = self.bars.range(self.bars.len().saturating_sub(room)..);
        let most = bars.clone().copied().max().unwrap_or(0).max(1);
        let bars: String = bars.map(|bar| LEVELS[(bar * 7).div_ceil(most) as usize]).collect();
        format!("{} {rate}", style(format!("{bars:▁>room$}")).cyan())
    }

    fn threads(&self, width: usize) -> Vec<String> {
        let shown = &self.active[..self.active.len().min(MAX_THREADS)];
        let tokens = |row: &ThreadRow| row.tokens.map_or("-".to_owned(), number);
        let digits = shown.iter().map(|row| tokens(row).len()).max().unwrap_or(0);
        let line = |row: &ThreadRow| {
            let state = if row.is_running { style("running").green() } else { style("idle   ") };
            // The end of an id is kept, because time-ordered ids such as UUIDv7 share their starts.
            let thread = keep_end(&name(&row.thread), width.saturating_sub(digits + 11));
            format!("{state}  {:>digits$}  {thread}", tokens(row))
        };
        let more = self.active.len() - shown.len();
        let more = (more > 0).then(|| format!("and {}", count(more as u64, "more thread")));
        shown.iter().map(line).chain(more).collect()
    }
}

impl ThreadRow {
    fn is_active(&self) -> bool {
        self.is_running || self.changed.is_some_and(|changed| changed.elapsed() < ACTIVE_TIME)
    }
}

/// As much of the end of `text` as fits in `width` columns.
fn keep_end(text: &str, width: usize) -> String {
    if measure_text_width(text) <= width {
        return text.to_owned();
    }
    let mut ends = text.char_indices().map(|(start, _)| &text[start..]);
    ends.find(|end| measure_text_width(end) < width)
        .map_or_else(String::new, |end| format!("…{end}"))
}

#[cfg(test)]
mod tests {
    use crate::{Capture, Options, Origin};

    use super::*;

    fn view(width: usize) -> String {
        let mut capture =
            Capture::new(Origin::new("runs/today/\x1b[2Jrun.jsonl"), &Options::default());
        let stream = br#"{"type":"thread.started","thread_id":"t"}
{"type":"turn.started"}
{"type":"turn.completed","usage":{"input_tokens":12000,"cached_input_tokens":9000,"output_tokens":345}}
{"type":"turn.sta"#;
        capture.feed(stream).unwrap();
        let mut state = capture.finish().unwrap();
        let row = |thread: &str, tokens, is_running| ThreadRow {
            thread: thread.into(),
            tokens,
            is_running,
            changed: None,
        };
        let view = View {
            tally: state.tally().unwrap().clone(),
            issues: state.issues().unwrap(),
            bars: [100, 0, 12_000, 245].into(),
            active: vec![
                row("01a2adc5-b90e-7920-a068-d4f30f8023d5", Some(12_345), true),
                row("ses_\x07", None, false),
            ],
            ..View::default()
        };
        console::strip_ansi_codes(&view.render(&Budget::default(), width).join("\n")).into_owned()
    }

    #[test]
    fn a_wide_view_has_every_part() {
        insta::assert_snapshot!(view(80), @r"
        At least 12,345 tokens  12,000 in  345 out  9,000 cached
        ▁▁▁▁▁▁▁▁▁▁▁▁▁▁▁▁▁▁▁▁▁▁▁▁▁▁▁▁▁▁▁▁▁▁▁▁▁▁▁▁▁▁▁▁▁▁▁▁▁▁▁▁▁▁▁▁▂▁█▂ 12,345/min
        Gap: malformed-line  runs/today/\u{1b}[2Jrun.jsonl:4
        running  12,345  01a2adc5-b90e-7920-a068-d4f30f8023d5
        idle          -  ses_\u{7}
        ");
    }

    #[test]
    fn no_line_is_wider_than_the_terminal() {
        for width in 1..80 {
            assert!(view(width).lines().all(|line| measure_text_width(line) <= width), "{width}");
        }
    }
}
