//! Writes a draft's files again: to widen columns, to drop rows for good, or to merge small files.

use std::mem;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use everwas_core::error::Result;
use everwas_core::rows;
use everwas_table::{
    DataFile, Deletions, Draft, JournalFile, Role, Select, Sink, WritePartition, journal,
};
use rayon::prelude::*;

use crate::attempt::context::Budget;
use crate::backend::spark::Spark;
use crate::engine::Engine;
use crate::schema::bound::BoundModel;
use crate::schema::widen;
use crate::schema::widen::Widening;

pub(crate) struct Rewriter<'a> {
    pub bound: &'a BoundModel,
    memory: usize,
    spark: Option<Spark<'a>>,
}

impl<'a> Rewriter<'a> {
    pub(crate) fn new(engine: &'a Engine<'_>, bound: &'a BoundModel) -> Self {
        Self {
            bound,
            memory: Budget::new(engine.memory).sink,
            spark: engine.spark(bound),
        }
    }

    /// Writes the live rows of the chosen files again, as they are.
    pub(crate) fn merge(
        &self,
        draft: &mut Draft<'_>,
        choose: impl FnMut(&mut DataFile) -> bool,
    ) -> Result<()> {
        let Some(spark) = self.spark else {
            return self.data(draft, choose, &self.bound.table, Ok);
        };
        let chosen: Vec<_> = draft.files.extract_if(.., choose).collect();
        let written = spark.rewrite(draft, &chosen, &self.bound.table, &[])?;
        draft.apply(Deletions::default(), written)
    }

    /// Writes the live rows of the chosen files again. Each is read as `schema` and passed through
    /// `change`.
    pub(crate) fn data(
        &self,
        draft: &mut Draft<'_>,
        choose: impl FnMut(&mut DataFile) -> bool,
        schema: &SchemaRef,
        change: impl Fn(RecordBatch) -> Result<RecordBatch> + Sync,
    ) -> Result<()> {
        let store = draft.store();
        let chosen: Vec<_> = draft.files.extract_if(.., choose).collect();
        let sink = Sink::new(draft, &self.bound.searched, self.memory);
        chosen
            .par_iter()
            .enumerate()
            .try_for_each(|(number, file)| {
                file.open(store)?.read(schema, file.live(store)?, |chunk| {
                    self.store(&sink, file, number, &change(chunk.batch)?)
                })
            })?;
        let written = sink.finish()?;
        draft.apply(Deletions::default(), written)
    }

    fn store(
        &self,
        sink: &Sink<'_>,
        file: &DataFile,
        number: usize,
        batch: &RecordBatch,
    ) -> Result<()> {
        let bound = self.bound;
        match (&bound.versions, file.role()) {
            (None, _) if bound.has_unique_key => bound.store(sink, Role::Rows, 0, batch),
            // The file stands for a period, a partition or a batch, so its rows stay by themselves.
            (None, _) => bound.store(sink, Role::Rows, i64::try_from(number).unwrap_or(0), batch),
            (Some(_), Some(role)) => bound.store(sink, role, 0, batch),
            (Some(versions), None) => {
                let end = versions.ends(batch)?;
                let parts = rows::split(batch, |row| {
                    Some(if end(row).is_some() {
                        Role::Ended
                    } else {
                        Role::Open
                    })
                })?;
                parts
                    .iter()
                    .try_for_each(|(role, part)| bound.store(sink, *role, 0, part))
            }
        }
    }

    /// Writes the entries that still count of the chosen journal files again, each passed through
    /// `change`.
    pub(crate) fn journal(
        &self,
        draft: &mut Draft<'_>,
        choose: impl FnMut(&mut JournalFile) -> bool,
        schema: impl Fn(&JournalFile) -> SchemaRef,
        change: impl Fn(&JournalFile, RecordBatch) -> Result<RecordBatch> + Sync,
    ) -> Result<()> {
        for file in draft
            .state
            .contents
            .journal
            .extract_if(.., choose)
            .collect::<Vec<_>>()
        {
            let sink = Sink::new(draft, &self.bound.searched, self.memory).for_run(file.run);
            file.open(draft.store())?
                .read(&schema(&file), Select::All, |chunk| {
                    let times = journal::times(&chunk.batch)?;
                    let counting =
                        rows::filter(&chunk.batch, |row| times[row] <= file.last.micros())?;
                    sink.push(
                        WritePartition::Journal {
                            whole_rows: file.whole_rows,
                        },
                        &change(&file, counting)?,
                    )
                })?;
            let written = sink.finish()?;
            draft.apply(Deletions::default(), written)?;
        }
        Ok(())
    }

    /// Gives every stored row the draft's wider columns. Delta readers expect one type for a column
    /// in all files.
    pub(crate) fn widen(&self, draft: &mut Draft<'_>, widenings: &[Widening]) -> Result<()> {
        let stored = draft.base.schema.clone();
        if let Some(spark) = self.spark {
            let files = mem::take(&mut draft.files);
            let journal = mem::take(&mut draft.state.contents.journal);
            let mut written = spark.rewrite(draft, &files, &stored, widenings)?;
            for file in &journal {
                written += spark.widen_entries(draft, file, widenings)?;
            }
            return draft.apply(Deletions::default(), written);
        }
        self.data(
            draft,
            |_| true,
            &stored,
            |batch| widen::batch(&batch, &self.bound.table, widenings),
        )?;
        let widened =
            |file: &JournalFile| journal::schema(&self.bound.journal_columns(file.whole_rows));
        self.journal(
            draft,
            |_| true,
            |_| journal::schema(&stored),
            |file, batch| widen::batch(&batch, &widened(file), widenings),
        )
    }
}
