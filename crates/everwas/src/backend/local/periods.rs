//! Finds the stored rows of a range of time, and loads the query's.

use std::sync::atomic::{AtomicU64, Ordering};

use arrow::datatypes::SchemaRef;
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
use crate::backend::steps::{Clearing, PeriodLoad, Removed};
use crate::schema::bound::BoundModel;

pub(super) fn find_times(
    bound: &BoundModel,
    clearing: Clearing<'_>,
    draft: &Draft<'_>,
    files: &[&DataFile],
) -> Result<(Deletions, Vec<Removed>)> {
    let Clearing { scopes, ranges, .. } = clearing;
    let deletions = Deletions::default();
    let removed = Mutex::new(vec![Removed::default(); scopes.len()]);
    let columns = scopes.columns(bound, &bound.data.fields()[clearing.column]);
    scan(&columns, draft, files, |file, chunk| {
        let mut positions = Vec::new();
        let mut found = Vec::new();
        let micros = times::micros(chunk.batch.column(0))?;
        let numbers = scopes.of_rows(bound, &chunk.batch)?;
        for ((micros, scope), position) in micros.iter().zip(numbers).zip(&chunk.positions) {
            let time = Time::from_micros(*micros);
            if let Some(scope) = scope
                && first_reaching(&ranges[scope], time).is_some_and(|range| range.contains(&time))
            {
                positions.push(*position);
                found.push((scope, time.start_of_day()));
            }
        }
        deletions.add(file, positions);
        let mut removed = removed.lock();
        for same in found.chunk_by(|a, b| a == b) {
            let (scope, day) = same[0];
            removed[scope].rows += same.len() as u64;
            removed[scope].days.insert(day);
        }
        Ok(())
    })?;
    Ok((deletions, removed.into_inner()))
}

pub(super) fn find_period(
    bound: &BoundModel,
    period: &Period,
    draft: &Draft<'_>,
) -> Result<Deletions> {
    let deletions = Deletions::default();
    let files: Vec<_> = draft.files.iter().collect();
    let columns = bound.data.project(&[period.column]).or_bug()?.into();
    scan(&columns, draft, &files, |file, chunk| {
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

/// Calls `each` from many threads with these `columns` of the live rows of `files`.
fn scan(
    columns: &SchemaRef,
    draft: &Draft<'_>,
    files: &[&DataFile],
    each: impl Fn(&DataFile, Chunk) -> Result<()> + Sync,
) -> Result<()> {
    let store = draft.store();
    files.par_iter().try_for_each(|file| {
        file.open(store)?
            .read(columns, file.live(store)?, |chunk| each(file, chunk))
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
