//! Appends batches as they are.

use everwas_rules::time::Time;
use everwas_table::{Draft, Role};

use super::batches::BatchReader;
use crate::attempt::batches::BatchSource;
use crate::attempt::restart::AttemptResult;
use crate::backend::steps::Appended;

pub(super) fn append(
    source: BatchSource<'_>,
    times: &[Time],
    kept: &[Time],
    draft: &Draft<'_>,
) -> AttemptResult<Appended> {
    let reader = BatchReader::new(source, times);
    let sink = source.context.sink(draft);
    reader.read_all(|number, rows| {
        if kept.binary_search(&times[number]).is_ok() {
            source.context.bound.store(&sink, Role::Rows, 0, &rows)?;
        }
        Ok(())
    })?;
    Ok(Appended {
        batch_stats: reader.finish(source.batch_files)?,
        written: sink.finish()?,
    })
}
