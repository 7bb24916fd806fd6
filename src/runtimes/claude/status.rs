//! What Claude Code sends to the command of its status line.

use serde::Deserialize;

use crate::model::{RateLimit, Time};
use crate::runtimes::Runtime;

/// The members that a status line shows. Any of them may be missing or null.
#[derive(Debug, Deserialize)]
pub(crate) struct StatusInput {
    pub(crate) session_id: String,
    model: Option<Model>,
    cost: Option<Cost>,
    context_window: Option<Context>,
    rate_limits: Option<Windows>,
}

#[derive(Debug, Deserialize)]
struct Model {
    display_name: Option<String>,
}

#[derive(Debug, Deserialize)]
struct Cost {
    total_cost_usd: Option<f64>,
}

/// Despite its name, `total_input_tokens` is that of the last request alone.
#[derive(Debug, Deserialize)]
struct Context {
    total_input_tokens: Option<u64>,
    used_percentage: Option<f64>,
}

#[derive(Debug, Deserialize)]
struct Windows {
    five_hour: Option<Window>,
    seven_day: Option<Window>,
}

#[derive(Debug, Deserialize)]
struct Window {
    used_percentage: Option<f64>,
    resets_at: Option<f64>,
}

impl StatusInput {
    pub(crate) const RUNTIME: Runtime = Runtime::Claude;

    pub(crate) fn model(&self) -> Option<&str> {
        self.model.as_ref()?.display_name.as_deref()
    }

    /// The session's running cost, with its titles and sub-agents.
    pub(crate) fn usd(&self) -> Option<f64> {
        self.cost.as_ref()?.total_cost_usd.filter(|usd| *usd >= 0.0)
    }

    pub(crate) fn context_tokens(&self) -> Option<u64> {
        self.context_window.as_ref()?.total_input_tokens
    }

    pub(crate) fn context_percent(&self) -> Option<f64> {
        self.context_window.as_ref()?.used_percentage.filter(|used| (0.0..=1000.0).contains(used))
    }

    pub(crate) fn limits(&self) -> impl Iterator<Item = RateLimit> {
        let windows = self.rate_limits.iter();
        let named =
            windows.flat_map(|it| [("five_hour", &it.five_hour), ("seven_day", &it.seven_day)]);
        named.filter_map(|(kind, window)| {
            let Window { used_percentage, resets_at } = window.as_ref()?;
            let reset = resets_at.and_then(|at| Time::from_millis((at * 1e3) as i64));
            super::remarks::rate_limit(kind, (*used_percentage)?, reset)
        })
    }
}
