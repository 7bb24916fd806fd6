//! Lays the dashboard out in a pane of any size.

use jiff::Timestamp;
use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Color, Stylize};
use ratatui::text::{Line, Span, Text};
use ratatui::widgets::{Row, Table, Widget};

use crate::Issue;
use crate::report::text::{brief, count, dollars, location, plain};
use crate::report::{Dashboard, Limit, SessionRow};

const BAR_WIDTH: usize = 10;
const MAX_GAPS: usize = 2;

/// One column of figures.
struct Column {
    title: &'static str,
    /// The narrowest pane that has the column.
    least_pane: u16,
    width: u16,
    value: fn(&SessionRow) -> &Option<String>,
}

const COLUMNS: [Column; 4] = [
    Column { title: "MODEL", least_pane: 52, width: 20, value: |row| &row.model },
    Column { title: "CONTEXT", least_pane: 30, width: 7, value: |row| &row.context },
    Column { title: "TOKENS", least_pane: 64, width: 6, value: |row| &row.tokens },
    Column { title: "COST", least_pane: 0, width: 9, value: |row| &row.cost },
];

pub(super) struct View<'a> {
    pub figures: &'a Dashboard,
    pub budget: Option<String>,
    pub notice: Option<String>,
    pub now: Timestamp,
    pub has_colour: bool,
}

impl Widget for &View<'_> {
    fn render(self, area: Rect, buffer: &mut Buffer) {
        let head = self.head(area.width.into());
        let heights = [Constraint::Length(head.len() as u16 + 1), Constraint::Fill(1)];
        let footer = Constraint::Length((area.height > 8).into());
        let [top, middle, bottom] = Layout::vertical([heights[0], heights[1], footer]).areas(area);
        Text::from(head).render(top, buffer);
        self.sessions(middle, buffer);
        let hints = ["q quits".dim(), " · dollars are list prices".dim()];
        fitted(hints, area.width.into()).render(bottom, buffer);
        if !self.has_colour {
            buffer.content.iter_mut().for_each(|cell| cell.fg = Color::Reset);
        }
    }
}

impl View<'_> {
    fn head(&self, width: usize) -> Vec<Line<'static>> {
        let Dashboard { period, tokens, cost, pace, limits, issues, .. } = self.figures;
        let mut total = vec![format!("{period:<5}").dim()];
        total.extend(cost.as_ref().map(|cost| format!("  {cost}").bold()));
        total.push(
            tokens.as_ref().map_or("  no usage".into(), |it| format!("  {it} tokens").bold()),
        );
        let mut speed = vec!["Pace ".dim()];
        let hourly = pace.map(|it| it.usd_per_hour).filter(|&usd| usd > 0.0);
        speed.extend(hourly.map(|usd| format!("  {}/h", dollars(usd)).into()));
        speed.push(match pace {
            Some(pace) => format!("  {} tokens/min", brief(pace.tokens_per_minute)).into(),
            None => "  idle".into(),
        });
        let mut lines = vec![fitted(total, width), fitted(speed, width)];
        lines.extend(self.budget.as_ref().map(|spent| Line::from(format!("Budget: {spent}"))));
        lines.extend(limits.first().map(|_| Line::default()));
        let label_width = limits.iter().map(|it| it.label(None).chars().count()).max().unwrap_or(0);
        lines.extend(limits.iter().map(|limit| self.limit(limit, label_width, width)));
        for Issue { code, source, line, .. } in issues.iter().take(MAX_GAPS) {
            let file = source.rsplit(['/', '\\']).next().unwrap_or(source);
            let place = format!("  {}", location(file, *line)).dim();
            lines.push(fitted([format!("Gap: {code}").yellow(), place], width));
        }
        lines.extend(self.notice.as_ref().map(|text| Line::from(plain(text).yellow())));
        lines
    }

    fn limit(&self, limit: &Limit, label_width: usize, width: usize) -> Line<'static> {
        let colour = match limit.used_percent {
            90.0.. => Color::Red,
            _ if limit.full_at(self.now).is_some() => Color::Yellow,
            _ => Color::Green,
        };
        let (label, used) = (limit.label(None), limit.used_percent);
        let mut parts =
            vec![format!("{label:<label_width$}").into(), format!(" {used:>3.0}%").fg(colour)];
        if width >= 72 {
            let filled = "█".repeat(((used / 100.0).min(1.0) * BAR_WIDTH as f64).round() as usize);
            parts.push(format!(" {filled:░<BAR_WIDTH$}").fg(colour));
        }
        let outlook = limit.outlook(self.now).unwrap_or_default();
        parts.extend(outlook.split_terminator(", ").map(|part| format!("  {part}").into()));
        parts.push(format!("  {}", limit.age(self.now)).dim());
        fitted(parts, width)
    }

    fn sessions(&self, area: Rect, buffer: &mut Buffer) {
        let all = &self.figures.sessions;
        if all.is_empty() {
            return "No active session".dim().render(area, buffer);
        }
        let columns: Vec<_> = COLUMNS.iter().filter(|it| area.width >= it.least_pane).collect();
        let aligned = |column: &Column, text: String| match column.title {
            "MODEL" => Line::from(text),
            _ => Line::from(text).right_aligned(),
        };
        let titles = columns.iter().map(|column| aligned(column, column.title.into()));
        let header = Row::new([Line::from("  PROJECT")].into_iter().chain(titles)).dim();
        let room = usize::from(area.height.saturating_sub(1));
        let shown = if all.len() > room { room.saturating_sub(1) } else { all.len() };
        let rows = all[..shown].iter().map(|row| {
            let mark = if row.is_running { "● ".green() } else { "  ".into() };
            let value = |it: &&Column| aligned(it, (it.value)(row).clone().unwrap_or("-".into()));
            let project = Line::from(vec![mark, row.project.clone().into()]);
            Row::new([project].into_iter().chain(columns.iter().map(value)))
        });
        let more = (shown < all.len()).then(|| count((all.len() - shown) as u64, "other"));
        let rows = rows.chain(more.map(|more| Row::new([format!("  {more}")]).dim()));
        let widths = columns.iter().map(|column| Constraint::Length(column.width));
        let table = Table::new(rows, [Constraint::Fill(1)].into_iter().chain(widths));
        Widget::render(table.header(header), Rect { width: area.width.min(80), ..area }, buffer);
    }
}

/// A line of the first of `parts`, and as many more as fit in `width` whole.
fn fitted(parts: impl IntoIterator<Item = Span<'static>>, width: usize) -> Line<'static> {
    let mut line = Line::default();
    for part in parts {
        if !line.spans.is_empty() && line.width() + part.width() > width {
            break;
        }
        line.push_span(part);
    }
    line
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;
    use crate::report::{Key, Limits, Overview, Pace, Prices, Query};
    use crate::{Capture, Options, Origin};

    fn view(width: u16, height: u16) -> String {
        let rollout = r#"{"timestamp":"2026-09-01T10:00:00Z","type":"session_meta","payload":{"id":"t","cwd":"/a/shop\u001b[2J"}}
{"timestamp":"2026-09-01T10:00:00Z","type":"turn_context","payload":{"model":"gpt-5.5"}}
{"timestamp":"2026-09-01T10:00:01Z","type":"event_msg","payload":{"type":"token_count","info":{"total_token_usage":{"input_tokens":12000,"output_tokens":345},"last_token_usage":{"input_tokens":12000,"output_tokens":345}},"rate_limits":{"primary":{"used_percent":40,"window_minutes":300,"resets_in_seconds":14400}}}}
"#;
        let mut options = Options::default();
        Overview::prepare(&mut options);
        let mut capture = Capture::new(Origin::new("rollout.jsonl"), &options);
        capture.feed(rollout.as_bytes()).unwrap();
        let mut state = capture.finish().unwrap();
        let prices = Some(Prices::built_in().into());
        let report = Query { by: vec![Key::Session], prices, ..Query::default() }.run(&mut state);
        let mut figures = Dashboard {
            period: "Today".into(),
            pace: Some(Pace { tokens_per_minute: 2500, usd_per_hour: 1.5 }),
            limits: Limits::of(&state).into_iter().collect(),
            ..Dashboard::default()
        };
        figures
            .describe(&report.unwrap(), &mut state, HashSet::from(["new".into()]), None)
            .unwrap();
        let now = "2026-09-01T10:04:01Z".parse().unwrap();
        let mut buffer = Buffer::empty(Rect::new(0, 0, width, height));
        View { figures: &figures, budget: None, notice: None, now, has_colour: true }
            .render(buffer.area, &mut buffer);
        let lines = buffer.content.chunks(width.max(1).into());
        let lines = lines.map(|line| line.iter().map(|cell| cell.symbol()).collect::<String>());
        lines.map(|line| line.trim_end().to_owned() + "\n").collect()
    }

    #[test]
    fn a_wide_pane_has_every_part_and_a_narrow_one_the_main_ones() {
        let words = |width| view(width, 10).split_whitespace().collect::<Vec<_>>().join(" ");
        for (width, part) in [
            (80, "12.3k tokens Pace $1.50/h 2.50k tokens/min"),
            (80, "codex 5h 40% ████░░░░░░ full in 96 min resets in 3 h 4 min ago"),
            (80, "PROJECT MODEL CONTEXT TOKENS COST"),
            (80, "● new - - - -"),
            (80, "gpt-5.5 12.0k 12.3k $0.07"),
            (34, "codex 5h 40% full in 96 min PROJECT CONTEXT COST"),
            (34, " 12.0k $0.07"),
        ] {
            assert!(words(width).contains(part), "{part}: {}", view(width, 10));
        }
    }

    #[test]
    fn a_pane_of_any_size_shows_no_control_character() {
        for (width, height) in (0..90).step_by(7).flat_map(|it| [0, 1, 6, 7, 24].map(|h| (it, h))) {
            assert!(!view(width, height).contains('\x1b'));
        }
    }
}
