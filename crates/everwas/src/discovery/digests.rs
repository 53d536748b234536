//! Asks the back end for digests of the driving source's rows, in as few passes as it can.

use std::collections::{BTreeMap, HashSet};

use arrow::datatypes::Schema;
use everwas_core::error::OrBug;
use everwas_rules::digest::Digest;
use everwas_rules::time::Time;

use crate::attempt::context::RunContext;
use crate::attempt::restart::{AttemptError, AttemptResult};
use crate::backend::Backend;
use crate::backend::errors::changed_while_read;
use crate::backend::steps::{DigestRequest, Digests, RowsByFile};

/// The rows of one batch in one file.
#[derive(Clone, Copy)]
pub(super) struct Rows {
    pub file: usize,
    pub time: Time,
    pub count: u64,
}

/// Digests of `parts`. `columns` gives those to hash of each driving source, by its position.
pub(super) fn fetch(
    backend: &dyn Backend,
    context: &RunContext<'_>,
    parts: impl IntoIterator<Item = Rows>,
    columns: impl Fn(usize) -> Schema,
    sought: &HashSet<u32>,
) -> AttemptResult<Digests> {
    let mut by_source = BTreeMap::<usize, RowsByFile>::new();
    for Rows { file, time, count } in parts {
        let of_source = by_source.entry(context.files()[file].source).or_default();
        of_source.entry(file).or_default().insert(time, count);
    }
    let mut digests = Digests::new();
    for (source, parts) in &by_source {
        let request = DigestRequest {
            source: *source,
            parts,
            columns: &columns(*source),
            sought,
        };
        let mut found = backend
            .digest_source_rows(context, &request)
            .map_err(AttemptError::of_source_rows)?;
        for (file, batches) in parts {
            for (time, rows) in batches {
                let digested = found.remove(&(*file, *time)).unwrap_or_default();
                if digested.digest.rows != *rows {
                    return Err(changed_while_read(*time, *rows, digested.digest.rows).into());
                }
                digests.insert((*file, *time), digested);
            }
        }
    }
    Ok(digests)
}

/// A digest of each of `parts` over all its source's columns, whether the query reads them or not.
pub(super) fn of_whole_rows(
    backend: &dyn Backend,
    context: &RunContext<'_>,
    parts: impl IntoIterator<Item = Rows>,
) -> AttemptResult<BTreeMap<(usize, Time), Digest>> {
    let driver = context.driver().ok_or("no driving source").or_bug()?;
    let columns = |source: usize| driver.sources[source].all_columns();
    let digests = fetch(backend, context, parts, columns, &HashSet::new())?;
    Ok(digests
        .into_iter()
        .map(|(part, digested)| (part, digested.digest))
        .collect())
}
