//! What a state adds up to, as data and as text.
//!
//! With the feature `report`, a `Query` splits a total into groups, limits it in time and prices
//! it, and its `Report` writes itself as a table, JSON or CSV. Nothing here opens a file.

#[cfg(feature = "report")]
mod active_days;
#[cfg(feature = "report")]
mod answer;
#[cfg(feature = "report")]
mod bar_table;
#[cfg(feature = "report")]
mod csv;
#[cfg(feature = "cli")]
mod dashboard;
#[cfg(feature = "report")]
mod explain;
pub(crate) mod export;
#[cfg(feature = "report")]
mod export_file;
#[cfg(feature = "report")]
mod group;
#[cfg(feature = "report")]
mod grouping;
#[cfg(feature = "report")]
mod json;
#[cfg(feature = "report")]
mod key;
#[cfg(feature = "report")]
mod limits;
#[cfg(any(feature = "cli", feature = "embed"))]
mod live_groups;
#[cfg(feature = "report")]
mod losses;
#[cfg(feature = "report")]
mod only;
#[cfg(feature = "report")]
mod order;
#[cfg(feature = "report")]
mod outgoing;
#[cfg(feature = "report")]
mod overview;
#[cfg(feature = "report")]
mod page;
#[cfg(feature = "ledger")]
mod parts;
#[cfg(feature = "report")]
mod prices;
#[cfg(feature = "report")]
mod projects;
#[cfg(feature = "report")]
mod query;
#[cfg(feature = "report")]
mod report_text;
#[cfg(feature = "report")]
mod restate;
#[cfg(feature = "report")]
mod rows;
#[cfg(feature = "report")]
mod screen;
#[cfg(feature = "report")]
mod short_ids;
#[cfg(feature = "cli")]
mod status;
pub(crate) mod summary;
#[cfg(feature = "report")]
mod summary_text;
#[cfg(feature = "report")]
pub(crate) mod table;
#[cfg(feature = "report")]
pub(crate) mod text;
#[cfg(feature = "report")]
mod turns;
#[cfg(feature = "report")]
mod why;
#[cfg(feature = "report")]
mod window;

#[cfg(feature = "follow")]
pub(crate) use self::limits::{Limit, Limits};
#[cfg(any(feature = "cli", feature = "embed"))]
pub(crate) use self::live_groups::LiveGroups;
#[cfg(feature = "read")]
pub(crate) use self::projects::Projects;
#[cfg(feature = "cli")]
pub(crate) use self::screen::wrap;
#[cfg(feature = "report")]
pub use self::{
    answer::Report,
    explain::Explanation,
    export_file::write_export,
    group::Group,
    key::{Key, KeyError, LabelKey},
    only::{Only, OnlyError},
    order::Sort,
    outgoing::{Outgoing, SendError},
    overview::Overview,
    page::Page,
    prices::{Estimate, Prices, PricesError, RecordedCost},
    projects::{Alias, AliasError, AmbiguousProject},
    query::Query,
    restate::Redaction,
    summary_text::{headline, write_summary},
    table::Terminal,
    why::{Session, Spending, Why, WhyError},
    window::{TimeWindow, When, WindowError, parse_zone},
};
#[cfg(feature = "ledger")]
pub(crate) use self::{
    csv::inert,
    parts::{Part, Questions},
    projects::ProjectChoice,
};
#[cfg(feature = "cli")]
pub(crate) use self::{
    dashboard::{Dashboard, Pace, SessionRow},
    status::{Status, Template},
};
#[cfg(feature = "gate")]
pub(crate) use self::{
    grouping::TaskAttempt,
    prices::{Price, Pricer, Terms, context_size},
};
