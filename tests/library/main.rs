//! Tests of the layers without I/O. They also run with `--no-default-features`.

#[path = "../common/mod.rs"]
mod common;

mod fast_paths;
mod field;
mod forks;
mod live_tally;
mod properties;
mod rules;
mod shared_requests;
mod validator;
mod validator_twin;
