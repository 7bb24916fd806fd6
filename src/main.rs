//! The `truetally` command. All of its code is in the library's `cli` module.

#![forbid(unsafe_code)]

/// One thread often frees what another allocated, which is slow with glibc and slower with musl.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    truetally::cli::main()
}
