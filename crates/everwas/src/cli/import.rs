//! `everwas import`.

use super::signals::Signals;

#[derive(clap::Args)]
pub(super) struct Import {
    /// Print the report as JSON
    #[arg(long)]
    pub json: bool,
}

pub(super) fn run(
    _args: &Import,
    _cli: &super::Cli,
    _out: &super::Stdout,
    _signals: &Signals,
) -> Result<(), super::Failure> {
    Err(super::Failure::Reported)
}
