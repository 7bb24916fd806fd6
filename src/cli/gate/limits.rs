//! What a candidate is held to.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::Path;
use std::str::FromStr;
use std::{fmt, io};

use anyhow::{Context, Result, anyhow};
use serde::{Deserialize, Serialize};

use super::side::Metric;

/// Far more than the error of our arithmetic, and less than one token in any real run. Without it,
/// a change of exactly the limit could land on either side.
const ROUNDING: f64 = 1e-12;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Limits {
    pub metric: Metric,
    #[serde(rename = "maxIncreasePercent")]
    pub max_increase: Percent,
    pub max_tokens: Option<u64>,
    pub max_blocked: usize,
    pub each: bool,
    #[serde(skip)]
    pub tasks: BTreeMap<String, TaskLimits>,
}

/// A task's own limits. Each replaces the general one, and breaking it fails the suite.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct TaskLimits {
    pub max_increase: Option<Percent>,
    pub max_tokens: Option<u64>,
}

/// A limit on an increase.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Percent(f64);

impl Percent {
    pub fn is_exceeded_by(self, change: Change) -> bool {
        change.0 > (1.0 + self.0 / 100.0) * (1.0 + ROUNDING)
    }
}

impl FromStr for Percent {
    type Err = &'static str;

    /// The sign is required, because `0.1` could mean 10% or 0.1%.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let number = text.strip_suffix('%').and_then(|number| number.trim().parse().ok());
        let number = number.filter(|number: &f64| number.is_finite() && number.is_sign_positive());
        number.map(Self).ok_or("expected a percentage of 0% or more, such as 10% or 2.5%")
    }
}

impl TryFrom<String> for Percent {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl fmt::Display for Percent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}%", self.0)
    }
}

/// The candidate as a multiple of the baseline. It is infinite for a rise from zero.
#[derive(Clone, Copy, Debug)]
pub struct Change(pub f64);

impl Change {
    pub fn between(before: f64, after: f64) -> Self {
        Self(if before == after { 1.0 } else { after / before })
    }

    fn percent(self, decimals: i32) -> f64 {
        let scale = 10_f64.powi(decimals);
        // Adding zero turns -0 into 0.
        ((self.0 - 1.0) * 100.0 * scale).round() / scale + 0.0
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.percent(1) {
            f64::INFINITY => f.write_str("+∞"),
            percent if percent >= 10_000.0 => f.write_str(">+9999%"),
            percent => write!(f, "{percent:+.1}%"),
        }
    }
}

impl Serialize for Change {
    /// In percent, rounded so that the last bits of a platform's logarithm do not show.
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_f64(self.percent(4))
    }
}

/// Reads the `[tasks.NAME]` tables of a TOML file.
pub fn read(path: &Path) -> Result<BTreeMap<String, TaskLimits>> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Tables {
        #[serde(default)]
        tasks: BTreeMap<String, TaskLimits>,
    }
    const EXAMPLE: &str = r#"Write [tasks."NAME"], then max-increase = "5%" or max-tokens = 500."#;
    let name = format!("limits {}", path.display());
    let text = File::open(path).and_then(|file| io::read_to_string(truetally::read::text(file)));
    let text = text.with_context(|| name.clone())?;
    // The error's own rendering takes several lines, and ours are printed on one.
    let tables: Tables = toml::from_str(&text).map_err(|error| {
        let before = text.bytes().take(error.span().map_or(0, |span| span.start));
        let line = before.filter(|&byte| byte == b'\n').count() + 1;
        anyhow!("{name}:{line}: {}. {EXAMPLE}", error.message())
    })?;
    Ok(tables.tasks)
}
