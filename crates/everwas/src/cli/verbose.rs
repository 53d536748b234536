//! `--verbose`: the library's spans and events, on stderr.

use tracing::Level;
use tracing::subscriber::DefaultGuard;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::FmtSpan;
use tracing_subscriber::fmt::time::Uptime;
use tracing_subscriber::layer::{Layer, SubscriberExt};

/// Prints each step as it ends, with the time that it took, until the guard is dropped.
pub(super) fn enable() -> DefaultGuard {
    // Other crates trace requests and their headers, which may hold secrets.
    let only_ours = Targets::new().with_target("everwas", Level::INFO);
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_ansi(false)
        .with_timer(Uptime::default())
        .with_level(false)
        .with_target(false)
        .with_span_events(FmtSpan::CLOSE);
    let subscriber = tracing_subscriber::registry().with(lines.with_filter(only_ours));
    tracing::subscriber::set_default(subscriber)
}
