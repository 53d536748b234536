//! Writes a draft's files again: to widen columns, to drop rows for good, or to merge small files.

use std::mem;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use everwas_core::error::Result;
use everwas_core::rows;
use everwas_table::{DataFile, Draft, JournalFile, Lane, Masks, Role, Select, Sink, journal};
use rayon::prelude::*;

use crate::attempt::context::Budget;
use crate::backend::spark::Spark;
use crate::engine::Engine;
use crate::schema::bound::Shape;
use crate::schema::widen;
use crate::schema::widen::Widening;

pub(crate) struct Rewriter<'a> {
    pub shape: &'a Shape,
    memory: usize,
    spark: Option<Spark<'a>>,
}

impl<'a> Rewriter<'a> {
    pub(crate) fn new(engine: &'a Engine<'_>, shape: &'a Shape) -> Self {
        Self {
            shape,
            memory: Budget::new(engine.memory).sink,
            spark: engine.spark(shape),
        }
    }

    /// Writes the live rows of the chosen files again, as they are.
    pub(crate) fn merge(
        &self,
        draft: &mut Draft<'_>,
        choose: impl FnMut(&mut DataFile) -> bool,
    ) -> Result<()> {
        let Some(spark) = self.spark else {
            return self.data(draft, choose, &self.shape.table, Ok);
        };
        let chosen: Vec<_> = draft.files.extract_if(.., choose).collect();
        let written = spark.rewrite(draft, &chosen, &self.shape.table, &[])?;
        draft.apply(Masks::default(), written)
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
        let sink = Sink::new(draft, &self.shape.searched, self.memory);
        chosen
            .par_iter()
            .enumerate()
            .try_for_each(|(number, file)| {
                file.open(store)?.read(schema, file.live(store)?, |chunk| {
                    self.store(&sink, file, number, &change(chunk.batch)?)
                })
            })?;
        let written = sink.finish()?;
        draft.apply(Masks::default(), written)
    }

    fn store(
        &self,
        sink: &Sink<'_>,
        file: &DataFile,
        number: usize,
        batch: &RecordBatch,
    ) -> Result<()> {
        let shape = self.shape;
        match (&shape.versions, file.role()) {
            (None, _) if shape.has_unique_key => shape.store(sink, Role::Rows, 0, batch),
            // The file stands for a period, a partition or a batch, so its rows stay by themselves.
            (None, _) => shape.store(sink, Role::Rows, i64::try_from(number).unwrap_or(0), batch),
            (Some(_), Some(role)) => shape.store(sink, role, 0, batch),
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
                    .try_for_each(|(role, part)| shape.store(sink, *role, 0, part))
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
            let sink = Sink::new(draft, &self.shape.searched, self.memory).for_run(file.run);
            file.open(draft.store())?
                .read(&schema(&file), Select::All, |chunk| {
                    let times = journal::times(&chunk.batch)?;
                    let counting =
                        rows::filter(&chunk.batch, |row| times[row] <= file.last.micros())?;
                    sink.push(
                        Lane::Journal {
                            whole_rows: file.whole_rows,
                        },
                        &change(&file, counting)?,
                    )
                })?;
            let written = sink.finish()?;
            draft.apply(Masks::default(), written)?;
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
            return draft.apply(Masks::default(), written);
        }
        self.data(
            draft,
            |_| true,
            &stored,
            |batch| widen::batch(&batch, &self.shape.table, widenings),
        )?;
        let widened =
            |file: &JournalFile| journal::schema(&self.shape.journal_columns(file.whole_rows));
        self.journal(
            draft,
            |_| true,
            |_| journal::schema(&stored),
            |file, batch| widen::batch(&batch, &widened(file), widenings),
        )
    }
}
