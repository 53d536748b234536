//! The `everwas` command.

mod cli;

use std::io::{self, Write};

/// The engine allocates and frees large buffers from many threads, which the system allocator does
/// far more slowly.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() {
    let code = cli::main(std::env::args_os());
    drop(io::stdout().flush());
    // An ordinary exit would wait for the allocator to tidy up memory that the system is about to
    // take back.
    signal_hook::low_level::exit(code.into());
}
