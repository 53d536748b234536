//! The flags of the commands that run models.

use std::num::NonZeroUsize;

use clap::Args;
use everwas::{ByteSize, RunOptions, Time};

#[derive(Args)]
pub(super) struct RunFlags {
    /// The time to take for now, in UTC unless it has an offset [default: the clock]
    #[arg(long, value_name = "TIME")]
    execution_time: Option<Time>,
    /// Apply the batches that a guard would refuse
    #[arg(long)]
    force: bool,
    /// Spill to disk beyond about this much memory, such as 2GB [default: half of the machine's]
    #[arg(long, value_name = "SIZE")]
    memory_limit: Option<ByteSize>,
    /// How many models may run side by side, within the one memory limit [default: two for each core, up to 32]
    #[arg(short, long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    /// Print the report as JSON
    #[arg(long)]
    pub json: bool,
}

/// The options of a run, with those of these two flags that were given.
pub(super) fn run_options(
    execution_time: Option<Time>,
    memory_limit: Option<ByteSize>,
) -> RunOptions {
    let mut options = RunOptions::default();
    if let Some(time) = execution_time {
        options = options.execution_time(time);
    }
    if let Some(limit) = memory_limit {
        options = options.memory_limit(limit);
    }
    options
}

impl RunFlags {
    pub(super) fn options(&self) -> RunOptions {
        let options = run_options(self.execution_time, self.memory_limit).force(self.force);
        match self.jobs {
            Some(jobs) => options.jobs(jobs),
            None => options,
        }
    }
}
