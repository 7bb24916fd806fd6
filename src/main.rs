//! The `truetally` command. All of its code is in the library's `cli` module.

#![forbid(unsafe_code)]

fn main() -> std::process::ExitCode {
    truetally::cli::main()
}
