//! Tests of the layers without I/O. They also run with `--no-default-features`.

#[path = "../common/mod.rs"]
mod common;

mod fast_paths;
mod forks;
mod live_tally;
mod many_threads;
mod properties;
mod rules;
mod validator;
mod validator_twin;
