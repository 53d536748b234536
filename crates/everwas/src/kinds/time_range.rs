//! `INCREMENTAL_BY_TIME_RANGE`: the rows of a range of time replace those that it had.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, Scalar, StringViewArray};
use arrow::compute::kernels::cmp::{gt_eq, lt_eq};
use arrow::datatypes::DataType;
use everwas_core::error::{Error, OrBug, Result};
use everwas_core::rows::times;
use everwas_core::{rows, types};
use everwas_rules::intervals::Interval;
use everwas_rules::model::Fragment;
use everwas_rules::names;
use everwas_rules::time::{DAY, Grain, Time};
use everwas_table::{Deletions, Draft, Role, Written};
use rayon::prelude::*;

use super::{add, file_group, remove_times};
use crate::attempt::context::RunContext;
use crate::backend::local::batches::BatchSource;
use crate::backend::spark::Period;
use crate::discovery::plan::BatchPlan;
use crate::report::Counts;
use crate::run::Outcome;
use crate::schema::columns::position;

/// Later runs rewrite the files of the days that they read again. So the last days get a file each,
/// and older ones share.
const RECENT_DAYS: i64 = 8;

pub(crate) fn apply(
    source: BatchSource<'_>,
    time_column: &Fragment,
    format: &str,
    plan: &BatchPlan,
    draft: &mut Draft<'_>,
) -> Result<Outcome> {
    let context = source.context;
    let interval = context
        .interval
        .ok_or("a time range needs an interval")
        .or_bug()?;
    let known = context
        .bound
        .given
        .fields()
        .iter()
        .map(|field| field.name().as_str());
    let column = position(&context.bound.given, &time_column.text)
        .and(position(&context.bound.data, &time_column.text));
    let column = column.ok_or_else(|| {
        Error::project(format!(
            "`time_column` is `{}`, but the query has no such column",
            time_column.text
        ))
        .with_hint(names::suggestion(
            &time_column.text,
            "query's columns",
            known,
        ))
    })?;
    let field = context.bound.data.field(column);
    let grain = times::grain(field.data_type());
    let bounds = Bounds::new(interval, field.data_type(), format, field.name())?;
    let removed = match grain {
        Some(grain) => remove_times(
            context,
            column,
            &[grain.cut(interval.start)..=grain.last_instant(interval.last())],
            draft,
            |_| {},
        )?,
        None => remove(context, column, &bounds, draft)?,
    };

    let recent = interval.end.start_of_day().plus_micros(-RECENT_DAYS * DAY);
    let (written, null_rows) = match context.spark() {
        Some(spark) => {
            let check = |sample: &RecordBatch| {
                sample
                    .columns()
                    .iter()
                    .try_for_each(|it| bounds.check_spelling(it, field.name()))
            };
            spark.load_period(
                source,
                &bounds.period(column),
                grain.map(|_| recent),
                check,
                draft,
            )?
        }
        None => load_here(source, column, &bounds, recent, plan, draft)?,
    };
    let added = written.rows();
    draft.apply(Deletions::default(), written)?;
    context.warn_of_rows(
        null_rows,
        format_args!("ignored, because `{}` is NULL", field.name()),
    );
    if added < removed && interval.start != interval.start.start_of_day() && bounds.is_by_day {
        context.warn(format!(
            "`{}` holds whole days, so the rows for a part of a day replaced all of that day's; \
             filter the query by `@start_ds` and `@end_ds`, or use a TIMESTAMP",
            field.name()
        ));
    }
    Ok(Outcome {
        counts: Counts::default().with_added(added).with_removed(removed),
        ..Outcome::default()
    })
}

/// Writes the query's rows inside `bounds`. Also gives the number of rows with no time.
fn load_here(
    source: BatchSource<'_>,
    column: usize,
    bounds: &Bounds,
    recent: Time,
    plan: &BatchPlan,
    draft: &Draft<'_>,
) -> Result<(Written, u64)> {
    let bound = source.context.bound;
    let null_rows = AtomicU64::new(0);
    let recent = recent.micros().div_euclid(DAY);
    let reader = source.reader(plan.apply.iter().copied());
    let sink = source.context.sink(draft);
    reader.read_all(|_, batch| {
        let values = batch.column(column);
        add(&null_rows, values.null_count());
        bounds.check_spelling(values, bound.data.field(column).name())?;
        let micros = times::grain(values.data_type())
            .map(|_| times::micros(values))
            .transpose()?;
        let inside = bounds.hold(values)?;
        let day = |row: usize| {
            micros
                .as_ref()
                .map_or(0, |micros| micros[row].div_euclid(DAY))
        };
        let group = |day: i64| file_group(day, day < recent);
        let parts = rows::split(&batch, |row| inside.value(row).then(|| group(day(row))))?;
        parts
            .iter()
            .try_for_each(|(group, part)| bound.store(&sink, Role::Rows, *group, part))
    })?;
    Ok((sink.finish()?, null_rows.into_inner()))
}

/// The first and the last value of a range, in the column's own type.
struct Bounds {
    first: Scalar<ArrayRef>,
    last: Scalar<ArrayRef>,
    /// The first as it is written, in a column of text or numbers.
    example: Option<String>,
    /// Whether the column has no time of day.
    is_by_day: bool,
}

impl Bounds {
    fn new(interval: Interval, data_type: &DataType, format: &str, name: &str) -> Result<Self> {
        let grain = times::grain(data_type);
        let text = |time: Time| {
            chrono::DateTime::from_timestamp_micros(time.micros())
                .unwrap_or_default()
                .format(format)
                .to_string()
        };
        let bound = |time: Time| match grain {
            Some(grain) => Some(times::array(vec![time.micros()], grain)),
            None if data_type.is_string() || data_type.is_integer() => types::convert(
                &(Arc::new(StringViewArray::from(vec![text(time)])) as ArrayRef),
                data_type,
            )
            .ok(),
            None => None,
        };
        let (first, last) = bound(interval.start)
            .zip(bound(interval.last()))
            .ok_or_else(|| {
                Error::project(format!(
                    "`{name}` is {}, which cannot hold a time such as `{}`",
                    types::sql_name(data_type),
                    text(interval.start)
                ))
                .with_hint(format!(
                    "make it a DATE in the query, or give its format, as in `time_column ({name}, \
                     '%Y%m%d')`"
                ))
            })?;
        Ok(Self {
            first: Scalar::new(first),
            last: Scalar::new(last),
            example: grain.is_none().then(|| text(interval.start)),
            is_by_day: grain.map_or(!format.contains("%H"), |grain| grain == Grain::Date),
        })
    }

    fn period(&self, column: usize) -> Period {
        Period {
            column,
            bounds: [
                self.first.clone().into_inner(),
                self.last.clone().into_inner(),
            ],
        }
    }

    /// Which values are inside. NULL is not.
    fn hold(&self, values: &ArrayRef) -> Result<BooleanArray> {
        let inside = arrow::compute::and(
            &gt_eq(values, &self.first).or_bug()?,
            &lt_eq(values, &self.last).or_bug()?,
        )
        .or_bug()?;
        Ok(if values.null_count() > 0 {
            arrow::compute::prep_null_mask_filter(&inside)
        } else {
            inside
        })
    }

    /// Times that are written another way would compare as outside every range, and be lost without
    /// a word.
    fn check_spelling(&self, values: &ArrayRef, name: &str) -> Result<()> {
        let Some(example) = &self.example else {
            return Ok(());
        };
        let texts = types::convert(values, &DataType::Utf8View).or_bug()?;
        let is_alike = |text: &str| {
            text.len() == example.len()
                && text
                    .bytes()
                    .zip(example.bytes())
                    .all(|(a, b)| a == b || (a.is_ascii_digit() && b.is_ascii_digit()))
        };
        match arrow::array::AsArray::as_string_view(&texts)
            .iter()
            .flatten()
            .find(|text| !is_alike(text))
        {
            Some(other) => Err(Error::input(format!(
                "`{name}` holds `{other}`, but its times should be written as `{example}`"
            ))
            .with_hint(format!(
                "make it a DATE or a TIMESTAMP in the query, or give its format, as in \
                 `time_column ({name}, '%Y%m%d')`"
            ))),
            None => Ok(()),
        }
    }
}

/// Takes out the rows inside `bounds`, for a column whose statistics do not help.
fn remove(
    context: &RunContext<'_>,
    column: usize,
    bounds: &Bounds,
    draft: &mut Draft<'_>,
) -> Result<u64> {
    let store = draft.store();
    let before = draft.live_rows();
    let deletions = Deletions::default();
    if let Some(spark) = context.spark() {
        let deletions = spark.find_period(&bounds.period(column), draft)?;
        draft.apply(deletions, Written::default())?;
        return Ok(before - draft.live_rows());
    }
    let schema = context.bound.data.project(&[column]).or_bug()?.into();
    draft.files.par_iter().try_for_each(|file| {
        file.open(store)?.read(&schema, file.live(store)?, |chunk| {
            let inside = bounds.hold(chunk.batch.column(0))?;
            deletions.add(
                file,
                inside
                    .values()
                    .set_indices()
                    .map(|row| chunk.positions[row]),
            );
            Ok(())
        })
    })?;
    draft.apply(deletions, Written::default())?;
    Ok(before - draft.live_rows())
}
