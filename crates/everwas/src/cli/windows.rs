//! `everwas windows`.

use std::path::Path;
use std::time::Duration;

use everwas::Time;
use everwas::windows::{self, PlanOptions, Watermark};
use serde_json::Value;

use super::Failure;
use super::args::{Unit, WatermarkName, Windows};
use super::terminal::Stdout;

pub(super) fn print(args: &Windows, project: &Path, out: &Stdout) -> Result<(), Failure> {
    let mut options = PlanOptions::new(args.period_days);
    options.oldest_first = args.oldest_first;
    options.time_zone = args.time_zone;
    options.watermark = match args.watermark {
        WatermarkName::Date => Watermark::Date,
        WatermarkName::Timestamp => Watermark::Timestamp,
    };
    options.step = length(args.adjustment_unit) * args.adjustment_value;

    let columns = [&args.ingest_column, &args.min_column, &args.max_column].map(String::as_str);
    let file = if args.file.exists() || args.file.as_os_str() == "-" {
        args.file.clone()
    } else {
        project.join(&args.file)
    };
    let planned =
        windows::plan(&windows::read_batches(file, columns)?, options).map_err(|error| {
            Failure::Usage(
                error.to_string(),
                "pass `--watermark timestamp`, or a step of whole days".to_owned(),
            )
        })?;

    let bound = |time: Time| {
        if options.watermark == Watermark::Date && time.start_of_day() == time {
            time.day_text()
        } else {
            time.to_string()
        }
    };
    let record = |window: &windows::Window| {
        columns
            .into_iter()
            .zip([
                window.ingest_time.to_string(),
                bound(window.min),
                bound(window.max),
            ])
            .collect::<Value>()
    };
    args.output.write(out, |format, out| {
        format.write_records(
            &columns,
            &planned.iter().map(record).collect::<Vec<_>>(),
            out,
        )
    })
}

fn length(unit: Unit) -> Duration {
    match unit {
        Unit::Weeks => Duration::from_hours(7 * 24),
        Unit::Days => Duration::from_hours(24),
        Unit::Hours => Duration::from_hours(1),
        Unit::Minutes => Duration::from_mins(1),
        Unit::Seconds => Duration::from_secs(1),
        Unit::Milliseconds => Duration::from_millis(1),
        Unit::Microseconds => Duration::from_micros(1),
    }
}
