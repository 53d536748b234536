//! Counts and digests the driving source's rows as they were delivered.

use std::collections::BTreeMap;

use everwas_core::error::{Error, Result};
use everwas_core::rows::times;
use everwas_rules::digest::{self, Digest};
use everwas_rules::time::Time;
use parking_lot::Mutex;

use super::batches::count_times;
use crate::attempt::context::RunContext;
use crate::backend::checksum;
use crate::backend::steps::{DigestRequest, Digests, RowsByFile};
use crate::schema::lookup::names_of;

pub(super) fn count(
    context: &RunContext<'_>,
    source: usize,
    files: &[usize],
) -> Result<RowsByFile> {
    let counts = Mutex::new(RowsByFile::new());
    let query = context.query.source_rows(source, &[])?;
    query.read(Some(files), Some(&[0]), &|file, chunk| {
        context.options.stop.check()?;
        let here = count_times(chunk.column(0))?;
        let mut counts = counts.lock();
        let counts = counts.entry(file.unwrap_or(0)).or_default();
        for (time, rows) in here {
            *counts.entry(time).or_default() += rows;
        }
        Ok::<_, Error>(())
    })?;
    Ok(counts.into_inner())
}

pub(super) fn digest(context: &RunContext<'_>, request: &DigestRequest<'_>) -> Result<Digests> {
    let digests = Mutex::new(Digests::new());
    let files: Vec<_> = request.parts.keys().copied().collect();
    let query = context
        .query
        .source_rows(request.source, &names_of(request.columns))?;
    query.read(Some(&files), None, &|file, chunk| {
        context.options.stop.check()?;
        let file = file.unwrap_or(0);
        let hashes = checksum::row_hashes(&chunk, request.columns)?;
        let mut by_batch = BTreeMap::<Time, Vec<u64>>::new();
        let mut done = 0;
        for same in times::micros(chunk.column(0))?.chunk_by(|a, b| a == b) {
            let time = Time::from_micros(same[0]);
            if request.parts[&file].contains_key(&time) {
                by_batch
                    .entry(time)
                    .or_default()
                    .extend(&hashes[done..done + same.len()]);
            }
            done += same.len();
        }
        for (time, hashes) in by_batch {
            let here = Digest::of(&hashes);
            let shorts = hashes.into_iter().map(digest::short);
            let found: Vec<_> = shorts
                .filter(|hash| request.sought.contains(hash))
                .collect();
            let mut digests = digests.lock();
            let digested = digests.entry((file, time)).or_default();
            digested.digest.add(&here);
            digested.found.extend(found);
        }
        Ok::<_, Error>(())
    })?;
    Ok(digests.into_inner())
}
