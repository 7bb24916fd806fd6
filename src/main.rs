//! The `truetally` command: files, threads and terminals around the library's core.

#![forbid(unsafe_code)]

mod cli;

fn main() -> std::process::ExitCode {
    cli::main()
}
