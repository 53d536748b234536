//! Turns rows into versions of a history, and closes them.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringViewBuilder};
use arrow::datatypes::{FieldRef, Schema};
use everwas_core::error::{OrBug, Result};
use everwas_core::rows;
use everwas_core::rows::text::Digests;
use everwas_core::rows::times;
use everwas_rules::history::Ending;
use everwas_rules::time::Time;
use everwas_table::{Role, Sink};

use super::bound::BoundModel;
use super::versions::VersionColumns;

/// A version's start and, unless it is open, its end.
pub(crate) type Span = (Time, Option<(Time, Ending)>);

impl BoundModel {
    /// The columns that the history adds. Asking a model that is no history is a bug.
    pub(crate) fn history(&self) -> Result<&VersionColumns> {
        self.versions
            .as_ref()
            .ok_or("the model is no history")
            .or_bug()
    }

    /// Rows of the query as open versions that start at these microseconds.
    pub(crate) fn opened(&self, data: &RecordBatch, starts: Vec<i64>) -> Result<RecordBatch> {
        let versions = self.history()?;
        if let Some(last) = starts.iter().max() {
            versions.check_time(Time::from_micros(*last))?;
        }
        let starts = times::array(starts, versions.grain);
        let mut columns = versions.end_columns(data.num_rows(), None)?;
        if let Some(field) = &versions.version_key {
            let parts = [self.key_parts(data)?, vec![starts.clone()]].concat();
            let mut digests = Digests::new(&parts)?;
            let mut keys = StringViewBuilder::with_capacity(data.num_rows());
            for row in 0..data.num_rows() {
                keys.append_value(digests.of("", row)?);
            }
            columns.push((field.clone(), Arc::new(keys.finish())));
        }
        columns.push((versions.from.clone(), starts));
        with_columns(data, columns)
    }

    /// `versions` with these ends, or open again if `end` is `None`.
    pub(crate) fn ended(
        &self,
        versions: &RecordBatch,
        end: Option<(Vec<i64>, Ending)>,
    ) -> Result<RecordBatch> {
        with_columns(
            versions,
            self.history()?.end_columns(versions.num_rows(), end)?,
        )
    }

    /// Writes each row of `data` that has a span as a version. Returns them as they were stored.
    pub(crate) fn store_versions(
        &self,
        sink: &Sink<'_>,
        data: &RecordBatch,
        span: impl Fn(usize) -> Option<Span>,
    ) -> Result<Vec<RecordBatch>> {
        let mut stored = Vec::new();
        for ending in [None, Some(Ending::Changed), Some(Ending::Deleted)] {
            let is_chosen = |row: &u32| {
                span(*row as usize).is_some_and(|(_, end)| end.map(|(_, how)| how) == ending)
            };
            let chosen: Vec<_> = rows::numbers(data.num_rows()).filter(is_chosen).collect();
            for chosen in chosen.chunks(rows::CHUNK_ROWS) {
                let spans = chosen.iter().filter_map(|row| span(*row as usize));
                let starts = spans.clone().map(|(start, _)| start.micros()).collect();
                let ends = spans.filter_map(|(_, end)| Some(end?.0.micros())).collect();
                let versions = self.opened(&rows::take(data, chosen)?, starts)?;
                stored.push(match ending {
                    None => self
                        .store(sink, Role::Open, 0, &versions)
                        .map(|()| versions)?,
                    Some(ending) => self.close(sink, &versions, ends, ending)?,
                });
            }
        }
        Ok(stored)
    }

    /// Closes versions and puts them into the files for their ending. Returns them as they were
    /// stored.
    pub(crate) fn close(
        &self,
        sink: &Sink<'_>,
        versions: &RecordBatch,
        ends: Vec<i64>,
        ending: Ending,
    ) -> Result<RecordBatch> {
        let closed = self.ended(versions, Some((ends, ending)))?;
        let role = if ending == Ending::Changed {
            Role::Superseded
        } else {
            Role::Ended
        };
        self.store(sink, role, 0, &closed)?;
        Ok(closed)
    }
}

/// `chunk` with these columns replaced or added.
fn with_columns(chunk: &RecordBatch, columns: Vec<(FieldRef, ArrayRef)>) -> Result<RecordBatch> {
    let old = chunk
        .schema_ref()
        .fields()
        .iter()
        .cloned()
        .zip(chunk.columns().iter().cloned());
    let kept: Vec<_> = old
        .filter(|(old, _)| columns.iter().all(|(new, _)| new.name() != old.name()))
        .collect();
    let (fields, arrays): (Vec<_>, Vec<_>) = kept.into_iter().chain(columns).unzip();
    rows::batch(&Arc::new(Schema::new(fields)), arrays, chunk.num_rows())
}
