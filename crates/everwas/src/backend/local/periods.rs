//! Finds the stored rows of a range of time, and loads the query's.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicU64, Ordering};

use everwas_core::error::{OrBug, Result};
use everwas_core::rows;
use everwas_core::rows::times;
use everwas_rules::time::{DAY, Time};
use everwas_table::{Chunk, DataFile, Deletions, Draft, Role};
use parking_lot::Mutex;
use rayon::prelude::*;

use super::batches::BatchReader;
use crate::attempt::batches::BatchSource;
use crate::attempt::restart::AttemptResult;
use crate::backend::files::file_group;
use crate::backend::period::{Period, first_reaching};
use crate::backend::steps::PeriodLoad;
use crate::schema::bound::BoundModel;

pub(super) fn find_times(
    bound: &BoundModel,
    column: usize,
    ranges: &[RangeInclusive<Time>],
    draft: &Draft<'_>,
    files: &[&DataFile],
) -> Result<(Deletions, BTreeSet<Time>)> {
    let deletions = Deletions::default();
    let days = Mutex::new(BTreeSet::new());
    scan_column(bound, column, draft, files, |file, chunk| {
        let mut positions = Vec::new();
        let mut days_here = Vec::new();
        let micros = times::micros(chunk.batch.column(0))?;
        for (micros, position) in micros.iter().zip(&chunk.positions) {
            let time = Time::from_micros(*micros);
            if first_reaching(ranges, time).is_some_and(|range| range.contains(&time)) {
                positions.push(*position);
                days_here.push(time.start_of_day());
            }
        }
        days_here.dedup();
        days.lock().extend(days_here);
        deletions.add(file, positions);
        Ok(())
    })?;
    Ok((deletions, days.into_inner()))
}

pub(super) fn find_period(
    bound: &BoundModel,
    period: &Period,
    draft: &Draft<'_>,
) -> Result<Deletions> {
    let deletions = Deletions::default();
    let files: Vec<_> = draft.files.iter().collect();
    scan_column(bound, period.column, draft, &files, |file, chunk| {
        let inside = period.contains(chunk.batch.column(0))?;
        deletions.add(
            file,
            inside
                .values()
                .set_indices()
                .map(|row| chunk.positions[row]),
        );
        Ok(())
    })?;
    Ok(deletions)
}

/// Calls `each` from many threads with one column of the live rows of `files`.
fn scan_column(
    bound: &BoundModel,
    column: usize,
    draft: &Draft<'_>,
    files: &[&DataFile],
    each: impl Fn(&DataFile, Chunk) -> Result<()> + Sync,
) -> Result<()> {
    let store = draft.store();
    let schema = bound.data.project(&[column]).or_bug()?.into();
    files.par_iter().try_for_each(|file| {
        file.open(store)?
            .read(&schema, file.live(store)?, |chunk| each(file, chunk))
    })
}

pub(super) fn load_period(
    source: BatchSource<'_>,
    period: &Period,
    recent: Time,
    draft: &Draft<'_>,
) -> AttemptResult<PeriodLoad> {
    let context = source.context;
    let first_recent_day = recent.micros().div_euclid(DAY);
    let null_rows = AtomicU64::new(0);
    let sink = context.sink(draft);
    BatchReader::new(source, &[context.time]).read_all(|_, chunk| {
        let values = chunk.column(period.column);
        null_rows.fetch_add(values.null_count() as u64, Ordering::Relaxed);
        period.check_spelling(values)?;
        let inside = period.contains(values)?;
        // A column of text or numbers has no days to keep apart.
        let micros = match times::grain(values.data_type()) {
            Some(_) => Some(times::micros(values)?),
            None => None,
        };
        let group = |row: usize| {
            let day = micros
                .as_ref()
                .map_or(0, |micros| micros[row].div_euclid(DAY));
            file_group(day, day < first_recent_day)
        };
        for (group, part) in rows::split(&chunk, |row| inside.value(row).then(|| group(row)))? {
            context.bound.store(&sink, Role::Rows, group, &part)?;
        }
        Ok(())
    })?;
    Ok(PeriodLoad {
        written: sink.finish()?,
        null_rows: null_rows.into_inner(),
    })
}
