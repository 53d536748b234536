//! The progress bar, which shows only on a terminal.

use std::time::Duration;

use everwas::Progress;
use indicatif::{ProgressBar, ProgressStyle};
use parking_lot::Mutex;

#[derive(Default)]
pub(super) struct Bar(Mutex<Option<ProgressBar>>);

impl Bar {
    pub(super) fn update(&self, progress: Progress<'_>) {
        let mut bar = self.0.lock();
        if let Progress::Read(rows) = progress {
            if let Some(bar) = &*bar {
                bar.inc(rows);
            }
            return;
        }
        if let Some(bar) = bar.take() {
            bar.finish_and_clear();
        }
        if let Progress::Started {
            model,
            expected_rows,
            ..
        } = progress
        {
            *bar = start(model, expected_rows);
        }
    }
}

fn start(model: &str, expected_rows: Option<u64>) -> Option<ProgressBar> {
    let bar = expected_rows.map_or_else(ProgressBar::no_length, ProgressBar::new);
    // The lines of `--verbose` would tear it.
    if bar.is_hidden() || tracing::enabled!(tracing::Level::INFO) {
        return None;
    }
    let gauge = if expected_rows.is_some() {
        "{bar:30}"
    } else {
        "{spinner}"
    };
    bar.set_style(
        ProgressStyle::with_template(&format!(
            "{{msg}} {gauge} {{human_pos}} rows read, {{elapsed}}"
        ))
        .ok()?,
    );
    bar.set_message(model.to_owned());
    bar.enable_steady_tick(Duration::from_millis(100));
    Some(bar)
}
