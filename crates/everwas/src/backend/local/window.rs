//! Loads the rows of batches' windows.

use std::collections::BTreeSet;

use everwas_core::rows;
use everwas_core::rows::times;
use everwas_rules::time::{DAY, Time};
use everwas_table::{Draft, Role};
use parking_lot::Mutex;

use super::batches::BatchReader;
use crate::attempt::batches::BatchSource;
use crate::attempt::restart::AttemptResult;
use crate::backend::cuts::{Cuts, add_up};
use crate::backend::files::file_group;
use crate::backend::steps::{BatchWindow, WindowLoad};

pub(super) fn first_rows(
    source: BatchSource<'_>,
    column: usize,
    starts: &[(Time, Time)],
) -> AttemptResult<Vec<(Time, Option<Time>)>> {
    let batches: Vec<_> = starts.iter().map(|(batch, _)| *batch).collect();
    let firsts: Vec<_> = batches.iter().map(|batch| (*batch, None)).collect();
    let firsts = Mutex::new(firsts);
    BatchReader::new(source, &batches).read_all(|number, chunk| {
        let (_, start) = starts[number];
        let micros = times::micros(chunk.column(column))?;
        let row_times = micros.iter().copied().map(Time::from_micros);
        let first = row_times.filter(|time| *time >= start).min();
        let (_, known) = &mut firsts.lock()[number];
        *known = first.into_iter().chain(*known).min();
        Ok(())
    })?;
    Ok(firsts.into_inner())
}

/// Writes the rows that their batch owns, each day to its own files.
pub(super) fn load_windows(
    source: BatchSource<'_>,
    column: usize,
    windows: &[BatchWindow],
    cuts: &Cuts,
    draft: &Draft<'_>,
) -> AttemptResult<WindowLoad> {
    let batches: Vec<_> = windows.iter().map(|window| window.batch).collect();
    let reader = BatchReader::new(source, &batches);
    let sink = source.context.sink(draft);
    let loaded = Mutex::new(WindowLoad {
        added: vec![0; windows.len()],
        ..WindowLoad::default()
    });
    reader.read_all(|number, chunk| {
        let BatchWindow {
            start,
            earliest,
            ref owned,
            ..
        } = windows[number];
        let micros = times::micros(chunk.column(column))?;
        let nulls = chunk.column(column).null_count();
        let is_owned = |time: Time| {
            time >= earliest && owned.as_ref().is_some_and(|owned| owned.contains(&time))
        };
        let early = micros
            .iter()
            .filter(|time| **time < earliest.micros())
            .count()
            - nulls;

        // The days of the rows that the batch does not own, and of those that it does.
        let mut days = [BTreeSet::new(), BTreeSet::new()];
        let mut last = [None; 16];
        for time in micros
            .iter()
            .map(|time| Time::from_micros(*time))
            .filter(|time| *time >= earliest)
        {
            // A chunk has few days, so this small cache saves nearly all insertions of days that
            // the sets have already.
            let seen = (time.micros().div_euclid(DAY), is_owned(time));
            if last[usize::from(seen.0.to_le_bytes()[0] % 16)].replace(seen) != Some(seen) {
                days[usize::from(seen.1)].insert(time.start_of_day());
            }
        }

        // A full first batch reaches back years that no later batch overwrites, so those days share
        // files.
        let group = |time: Time| file_group(time.micros().div_euclid(DAY), time < start);
        let parts = rows::split(&chunk, |row| {
            Some(Time::from_micros(micros[row]))
                .filter(|time| is_owned(*time))
                .map(group)
        })?;
        parts.iter().try_for_each(|(group, part)| {
            source.context.bound.store(&sink, Role::Rows, *group, part)
        })?;

        let [overwritten, filled] = days;
        let delivered = cuts.count(chunk.column(column), earliest)?;
        let loaded = &mut *loaded.lock();
        loaded.added[number] += parts
            .iter()
            .map(|(_, part)| part.num_rows() as u64)
            .sum::<u64>();
        add_up(
            loaded.delivered.entry(batches[number]).or_default(),
            delivered,
        );
        loaded.overwritten.extend(overwritten);
        loaded.filled.extend(filled);
        loaded.null_rows += nulls as u64;
        loaded.early_rows += early as u64;
        Ok(())
    })?;
    Ok(WindowLoad {
        written: sink.finish()?,
        batch_stats: reader.finish(source.batch_files)?,
        ..loaded.into_inner()
    })
}
