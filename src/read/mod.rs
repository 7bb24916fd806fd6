//! From paths to one [`State`](crate::State): finding captures, opening them and reading them on
//! all cores.
//!
//! - A [`Search`] turns files, folders and this user's own agent folders into [`Input`]s.
//! - A [`Reader`] reads those, however they are compressed or encoded, and merges what they hold.
//! - With a [`Cache`], it reads only what is new since the last time.
//!
//! ```
//! use truetally::Options;
//! use truetally::read::{Reader, Search};
//!
//! let search = Search::new(["corpus/codex/0.177.3/resume"]);
//! let mut state = Reader::new(Options::default()).read(&search)?;
//! assert_eq!(state.summary()?.usage.tokens.total_tokens, Some(76_926));
//! # Ok::<(), truetally::Error>(())
//! ```
//!
//! A bad file that was named is an error. One that was found in a folder is a gap, and the others
//! still count.

#![cfg_attr(
    not(feature = "cli"),
    allow(dead_code, unused_imports, reason = "some of this serves only the later layers")
)]

pub(crate) mod cache;
mod decompress;
pub(crate) mod driver;
pub(crate) mod encoding;
mod file_range;
pub(crate) mod find;

pub(crate) mod identity;
pub(crate) mod local;
mod merger;
pub(crate) mod names;
pub(crate) mod open;
mod output_kind;
mod outputs;
pub(crate) mod own_files;
#[cfg(feature = "ledger")]
mod own_folders;
#[cfg(feature = "ledger")]
mod own_logs;
pub(crate) mod policy;
mod progress;
mod reader;
mod since;
pub mod state_file;

pub(crate) mod store;
pub(crate) mod trial;
mod trial_inputs;

pub use self::cache::Cache;
pub(crate) use self::encoding::{settings, text};
pub use self::find::{Input, Search};
pub(crate) use self::find::{Location, find, listed_paths};
pub use self::local::local_paths;
pub(crate) use self::names::has_capture_name;
pub(crate) use self::open::is_stdin;
pub(crate) use self::output_kind::OutputKind;
pub(crate) use self::outputs::{DistinctFiles, check_writable, new_temp_file, replace_file};
pub(crate) use self::policy::require_capture;
pub(crate) use self::progress::Progress;
pub use self::reader::Reader;
#[cfg(feature = "ledger")]
pub(crate) use self::{
    own_folders::OwnFolders,
    own_logs::{has_own_folders, own_logs},
};
