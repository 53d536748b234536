//! Loads the rows of batches' windows.

use std::collections::HashMap;

use everwas_core::rows;
use everwas_core::rows::times;
use everwas_rules::time::{DAY, Time};
use everwas_table::{Draft, Role, WritePartition};
use parking_lot::Mutex;

use super::batches::BatchReader;
use super::open_days::{OpenDays, Unread};
use crate::attempt::batches::BatchSource;
use crate::attempt::restart::AttemptResult;
use crate::backend::errors::too_many_scopes;
use crate::backend::files::file_group;
use crate::backend::scopes::{ChunkScopes, MAX_SCOPES};
use crate::backend::steps::{ScopeLoad, ScopeRows, Survey, WindowLoad, WindowRequest};

pub(super) fn survey(
    source: BatchSource<'_>,
    column: usize,
    starts: &[(Time, Time)],
) -> AttemptResult<Survey> {
    let batches: Vec<_> = starts.iter().map(|(batch, _)| *batch).collect();
    let found = Mutex::new((Survey::new(), vec![0; batches.len()]));
    BatchReader::new(source, &batches).read_all(|number, chunk| {
        let (batch, start) = starts[number];
        let scopes = ChunkScopes::of(source.context.bound, &chunk)?;
        let mut firsts = vec![None; scopes.distinct.len()];
        for (micros, scope) in times::micros(chunk.column(column))?.iter().zip(scopes.rows) {
            let time = Time::from_micros(*micros);
            // NULL comes as the least time.
            if time != Time::MIN {
                let first = firsts[scope].get_or_insert(Time::MAX);
                *first = if time >= start {
                    time.min(*first)
                } else {
                    *first
                };
            }
        }

        let (survey, counts) = &mut *found.lock();
        for ((digest, row), first) in scopes.distinct.into_iter().zip(firsts) {
            let Some(first) = first else { continue };
            let known = survey.entry((batch, digest)).or_insert_with(|| {
                counts[number] += 1;
                let label = rows::text::key(&scopes.parts, row);
                ScopeRows { label, first: None }
            });
            let first = (first != Time::MAX).then_some(first);
            known.first = first.into_iter().chain(known.first).min();
        }
        if counts[number] > MAX_SCOPES {
            return Err(too_many_scopes().into());
        }
        Ok(())
    })?;
    Ok(found.into_inner().0)
}

/// What rows of one batch are counted by.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Place {
    scope: usize,
    day: i64,
    stretch: Time,
    is_owned: bool,
}

fn open_days(source: BatchSource<'_>, request: &WindowRequest<'_>) -> OpenDays {
    let unread = |batch: &Time| {
        let windows = request.windows.range((*batch, 0)..=(*batch, usize::MAX));
        let ends = windows.filter_map(|(_, window)| Some(*window.owned.as_ref()?.end()));
        Unread {
            rows: source.batch_files.rows(*batch).cast_signed(),
            last_day: ends.max().map(|end| end.micros().div_euclid(DAY)),
        }
    };
    OpenDays::new(request.times.iter().map(unread).collect())
}

/// Writes the rows that their batch owns, each day to its own files.
pub(super) fn load_windows(
    source: BatchSource<'_>,
    request: &WindowRequest<'_>,
    draft: &Draft<'_>,
) -> AttemptResult<WindowLoad> {
    let bound = source.context.bound;
    let reader = BatchReader::new(source, &request.times);
    let sink = source.context.sink(draft);
    let loaded = Mutex::new(WindowLoad {
        scopes: vec![ScopeLoad::default(); request.scopes.len()],
        ..WindowLoad::default()
    });
    let open_days = Mutex::new(open_days(source, request));
    // The newest batch owns the most days. Their files reach the store while the others are read.
    reader.read_newest_first(|number, chunk| {
        let batch = request.times[number];
        let micros = times::micros(chunk.column(request.column))?;
        let mut groups = Vec::with_capacity(chunk.num_rows());
        let mut early = 0;
        let mut counts = HashMap::<Place, u64>::new();
        // A chunk has few days, so this small cache saves nearly all the work of counting.
        let mut recent: [Option<(Place, u64)>; 16] = [None; 16];
        let mut count = |(place, rows)| *counts.entry(place).or_default() += rows;
        for same in request
            .scopes
            .of_rows(bound, &chunk)?
            .chunk_by(|a, b| a == b)
        {
            let first = groups.len();
            groups.resize(first + same.len(), None);
            let Some(scope) = same[0] else { continue };
            let Some(window) = request.windows.get(&(batch, scope)) else {
                continue;
            };
            for (micros, group) in micros[first..].iter().zip(&mut groups[first..]) {
                let time = Time::from_micros(*micros);
                if time < window.earliest {
                    early += u64::from(time != Time::MIN);
                    continue;
                }
                let place = Place {
                    scope,
                    day: micros.div_euclid(DAY),
                    stretch: request.cuts.stretch_of(time),
                    is_owned: window.owned.as_ref().is_some_and(|it| it.contains(&time)),
                };
                match &mut recent[usize::from(place.day.to_le_bytes()[0] % 16)] {
                    Some((known, rows)) if *known == place => *rows += 1,
                    other => other.replace((place, 1)).into_iter().for_each(&mut count),
                }
                // A full first batch reaches back years that no later batch overwrites, so those days
                // share files.
                *group = (place.is_owned).then(|| file_group(place.day, time < window.start));
            }
        }
        recent.into_iter().flatten().for_each(count);
        let parts = rows::split(&chunk, |row| groups[row])?;
        for (group, part) in &parts {
            bound.store(&sink, Role::Rows, *group, part)?;
        }
        let groups = parts.into_iter().map(|(group, _)| group);
        let complete = (open_days.lock()).add(number, chunk.num_rows() as u64, groups);
        for group in complete {
            sink.finish_partition(WritePartition::Data(Role::Rows, group))?;
        }

        let loaded = &mut *loaded.lock();
        for (place, rows) in counts {
            let day = Time::from_micros(place.day * DAY);
            loaded.scopes[place.scope].add(batch, day, place.stretch, place.is_owned, rows);
        }
        loaded.null_rows += chunk.column(request.column).null_count() as u64;
        loaded.early_rows += early;
        Ok(())
    })?;
    Ok(WindowLoad {
        written: sink.finish()?,
        batch_stats: reader.finish(source.batch_files)?,
        ..loaded.into_inner()
    })
}
