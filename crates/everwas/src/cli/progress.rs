//! The progress bar, which shows only on a terminal. The models that run side by side share one.

use std::collections::BTreeSet;
use std::time::Duration;

use everwas::Progress;
use indicatif::{ProgressBar, ProgressStyle};
use parking_lot::Mutex;

#[derive(Default)]
pub(super) struct Bar(Mutex<State>);

#[derive(Default)]
struct State {
    bar: Option<ProgressBar>,
    running: BTreeSet<String>,
}

impl Bar {
    /// Shows a step. `print` is called at the end of a model, while the bar is out of the way.
    pub(super) fn update(&self, progress: Progress<'_>, print: impl Fn(&everwas::ModelReport)) {
        let State { bar, running } = &mut *self.0.lock();
        if let (Progress::Read(rows), Some(bar)) = (progress, &bar) {
            bar.inc(rows);
        }
        if let Progress::Read(_) = progress {
            return;
        }

        let mut read = bar.as_ref().map_or(0, ProgressBar::position);
        if let Some(bar) = bar.take() {
            bar.finish_and_clear();
        }
        let mut expected = None;
        match progress {
            Progress::Started {
                model,
                expected_rows,
                ..
            } => {
                running.insert(model.to_owned());
                // Rows are counted for all together, so only a model that is alone has a total.
                if running.len() == 1 {
                    read = 0;
                    expected = expected_rows;
                }
            }
            Progress::Ended { model, .. } => {
                running.remove(model);
            }
            Progress::Finished(report) => print(report),
            _ => {}
        }
        let name = running.first().map(|first| match running.len() {
            1 => first.clone(),
            count => format!("{first} and {} more", count - 1),
        });
        *bar = name.and_then(|name| start(name, read, expected));
    }
}

fn start(name: String, read: u64, expected_rows: Option<u64>) -> Option<ProgressBar> {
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
    bar.set_message(name);
    bar.set_position(read);
    bar.enable_steady_tick(Duration::from_millis(100));
    Some(bar)
}
