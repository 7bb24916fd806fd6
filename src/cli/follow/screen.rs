//! The terminal of `follow`, which it takes over until it ends.

use std::io::{self, Stdout};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use ratatui::Terminal;
use ratatui::backend::CrosstermBackend;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyModifiers};
use ratatui::crossterm::{execute, terminal};

use super::stop::{self, Reason, Stop};
use super::view::View;
use crate::cli::output::tell;
use crate::follow::{Budget, Error, Follower};
use crate::request::{LiveDashboard, Request};

/// The least time between two frames. It is also the most, since ages grow and panes are resized.
pub const FRAME_INTERVAL: Duration = Duration::from_millis(250);

/// Draws the dashboard. When dropped, it gives the terminal back and prints the notices.
pub struct Screen {
    terminal: Terminal<CrosstermBackend<Stdout>>,
    dashboard: LiveDashboard,
    notices: Vec<Error>,
    next_frame: Instant,
}

impl Screen {
    pub fn new(request: &Request, stop: &Stop) -> Result<Self> {
        let dashboard = LiveDashboard::new(request)?;
        let terminal = Terminal::new(CrosstermBackend::new(io::stdout()))?;
        let screen = Self { terminal, dashboard, notices: Vec::new(), next_frame: Instant::now() };
        execute!(io::stdout(), terminal::EnterAlternateScreen)?;
        // Without a keyboard the screen is still of use, and a signal ends it.
        if terminal::enable_raw_mode().is_ok() {
            let stop = stop.clone();
            thread::spawn(move || read_keys(&stop));
        }
        Ok(screen)
    }

    pub fn update(&mut self, follower: &mut Follower, budget: &Budget) -> io::Result<()> {
        self.notices.extend(follower.notices());
        if Instant::now() < self.next_frame {
            return Ok(());
        }
        self.dashboard.refresh(follower).map_err(io::Error::other)?;
        let tokens = follower.state().tally().map_err(io::Error::other)?.tokens();
        let view = View {
            figures: &self.dashboard.figures,
            budget: budget.describe(&tokens),
            notice: self.notices.last().map(Error::to_string),
            now: jiff::Timestamp::now(),
            has_colour: console::colors_enabled(),
        };
        self.terminal.draw(|frame| frame.render_widget(&view, frame.area()))?;
        self.next_frame = Instant::now() + FRAME_INTERVAL;
        Ok(())
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        // A terminal that is gone needs no tidying.
        let _ = terminal::disable_raw_mode();
        let _ = execute!(io::stdout(), terminal::LeaveAlternateScreen);
        let _ = self.terminal.show_cursor();
        self.notices.drain(..).for_each(|notice| tell(anyhow::Error::from(notice)));
    }
}

/// Reads keys until one asks for the end.
fn read_keys(stop: &Stop) {
    while let Ok(event) = event::read() {
        let Event::Key(key) = event else { continue };
        match key.code {
            KeyCode::Char('c') if key.modifiers == KeyModifiers::CONTROL => {
                stop::interrupt_pipeline()
            }
            KeyCode::Char('q' | 'Q') => {}
            _ => continue,
        }
        return stop.request(Reason::Signal);
    }
}
