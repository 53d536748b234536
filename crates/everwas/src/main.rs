//! The `everwas` command.

mod cli;

use std::process::ExitCode;

/// The engine allocates and frees large buffers from many threads, which the system allocator does far more slowly.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    cli::main(std::env::args_os()).into()
}
