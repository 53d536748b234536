//! Writes a draft's files again: to merge them, to convert columns, or to drop rows for good.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use arrow::datatypes::SchemaRef;
use everwas_core::error::{Error, OrBug, Result};
use everwas_core::rows;
use everwas_core::rows::times;
use everwas_rules::time::DAY;
use everwas_table::journal::Action;
use everwas_table::{
    Chunk, DataFile, Deletions, Draft, Forgotten, JournalFile, Role, Select, Sink, WritePartition,
    Written, journal,
};
use rayon::prelude::*;

use crate::schema::bound::BoundModel;
use crate::schema::erased::ErasedKeyFilter;
use crate::schema::lookup::names_of;
use crate::schema::widen;
use crate::schema::widen::Conversion;

/// The steps of the local back end that rewrite whole files.
pub(super) struct Rewriter<'a> {
    pub bound: &'a BoundModel,
    /// The bytes that rows may take while they wait to be written.
    pub memory: usize,
}

impl Rewriter<'_> {
    pub(super) fn rewrite(&self, files: &[DataFile], draft: &Draft<'_>) -> Result<Written> {
        self.data(files, draft, &self.bound.table, Ok)
    }

    pub(super) fn merge_days(
        &self,
        files: &[DataFile],
        days: Option<&str>,
        draft: &Draft<'_>,
    ) -> Result<Written> {
        let bound = self.bound;
        let store = draft.store();
        let sink = Sink::new(draft, &bound.searched, self.memory);
        let copy = |Chunk { batch: records, .. }| {
            let Some(column) = days else {
                return bound.store(&sink, Role::Rows, 0, &records);
            };
            let micros = times::micros(rows::column(&records, column)?)?;
            for (day, part) in rows::split(&records, |row| Some(micros[row].div_euclid(DAY)))? {
                bound.store(&sink, Role::Rows, day, &part)?;
            }
            Ok(())
        };
        files.par_iter().try_for_each(|file| {
            file.open(store)?
                .read(&bound.table, file.live(store)?, copy)
        })?;
        sink.finish()
    }

    pub(super) fn merge_journal(
        &self,
        files: &[JournalFile],
        draft: &Draft<'_>,
    ) -> Result<Written> {
        self.entries(
            files,
            draft,
            |file| self.journal_schema(file),
            |_, records| Ok(records),
        )
    }

    pub(super) fn widen(&self, conversion: Conversion<'_>, draft: &mut Draft<'_>) -> Result<()> {
        let stored = draft.base.schema.clone();
        let files = std::mem::take(&mut draft.files);
        let written = self.data(&files, draft, &stored, |records| {
            widen::stored_rows(&records, &self.bound.table, conversion)
        })?;
        draft.apply(Deletions::default(), written)?;
        self.journal(
            draft,
            |_| true,
            |_| journal::with_run(&journal::schema(&self.bound.with_masks(&stored))),
            |file, records| widen::stored_rows(&records, &self.journal_schema(file), conversion),
        )
    }

    pub(super) fn erase(&self, forgotten: &Forgotten, draft: &mut Draft<'_>) -> Result<()> {
        let erased_filter = ErasedKeyFilter::new(self.bound, forgotten);
        let table = draft.base;
        let store = draft.store();
        let data = table.files.par_iter().map(|file| {
            Ok(erased_filter
                .has_erased_key(&file.open(store)?)?
                .then_some(file.path()))
        });
        let entries = table.state.contents.journal.par_iter();
        let entries = entries.map(|file| {
            Ok(erased_filter
                .has_erased_key(&file.open(store)?)?
                .then_some(file.path.as_str()))
        });
        let holders: HashSet<_> = data
            .chain(entries)
            .filter_map(Result::transpose)
            .collect::<Result<_>>()?;

        let files = draft.take_files(|file| holders.contains(file.path()));
        let written = self.data(&files, draft, &self.bound.table, |records| {
            erased_filter.without_erased(&records)
        })?;
        draft.apply(Deletions::default(), written)?;
        self.erase_known(&erased_filter, draft)?;
        self.journal(
            draft,
            |file| holders.contains(file.path.as_str()),
            |file| self.journal_schema(file),
            |_, records| {
                // A truncate is no row of the key NULL.
                let actions = journal::actions(&records)?;
                let parts =
                    rows::split(&records, |row| Some(actions[row] == Action::Truncate as i8))?;
                let kept = parts.into_iter().map(|(is_truncate, part)| {
                    if is_truncate {
                        Ok(part)
                    } else {
                        erased_filter.without_erased(&part)
                    }
                });
                concat_batches(records.schema_ref(), &kept.collect::<Result<Vec<_>>>()?).or_bug()
            },
        )
    }

    /// Erases keys from what the history held earlier. Those files keep the columns of their time.
    fn erase_known(&self, filter: &ErasedKeyFilter<'_>, draft: &mut Draft<'_>) -> Result<()> {
        for known in std::mem::take(&mut draft.state.known.files) {
            let layout = known
                .layout
                .and_then(|at| draft.state.known.layouts.get(at));
            let (columns, names) = match layout {
                Some(layout) => (layout.columns()?, layout.names.clone()),
                None => (self.bound.table.clone(), names_of(&self.bound.table)),
            };
            let schema = journal::with_run(&journal::schema(&columns));
            let found = AtomicBool::new(false);
            let without_erased = |entries: &RecordBatch| {
                let kept = filter.without_erased_as(entries, &names)?;
                found.fetch_or(kept.num_rows() < entries.num_rows(), Ordering::Relaxed);
                Ok::<_, Error>(kept)
            };
            let file = known.file.open(draft.store())?;
            file.read(&schema, Select::All, |chunk| {
                without_erased(&chunk.batch).map(drop)
            })?;
            drop(file);
            if !found.load(Ordering::Relaxed) {
                draft.state.known.files.push(known);
                continue;
            }
            let files = [known.file];
            let written = self.entries(
                &files,
                draft,
                |_| schema.clone(),
                |_, it| without_erased(&it),
            )?;
            let earlier = draft.state.known.files.len();
            draft.apply(Deletions::default(), written.into_known())?;
            for file in &mut draft.state.known.files[earlier..] {
                file.layout = known.layout;
            }
        }
        Ok(())
    }

    fn journal_schema(&self, file: &JournalFile) -> SchemaRef {
        journal::with_run(&journal::schema(
            &self.bound.journal_columns(file.whole_rows),
        ))
    }

    /// Writes the live rows of `files` again. They are read as `schema` and passed through
    /// `change`.
    fn data(
        &self,
        files: &[DataFile],
        draft: &Draft<'_>,
        schema: &SchemaRef,
        change: impl Fn(RecordBatch) -> Result<RecordBatch> + Sync,
    ) -> Result<Written> {
        let store = draft.store();
        let sink = Sink::new(draft, &self.bound.searched, self.memory);
        files
            .par_iter()
            .enumerate()
            .try_for_each(|(number, file)| {
                file.open(store)?.read(schema, file.live(store)?, |chunk| {
                    self.store(&sink, file, number, &change(chunk.batch)?)
                })
            })?;
        sink.finish()
    }

    /// Writes rows that came from `file`, the `number`th of those being rewritten, to files of the
    /// right role.
    fn store(
        &self,
        sink: &Sink<'_>,
        file: &DataFile,
        number: usize,
        records: &RecordBatch,
    ) -> Result<()> {
        let bound = self.bound;
        match (&bound.versions, file.role()) {
            (None, _) if bound.has_unique_key => bound.store(sink, Role::Rows, 0, records),
            // The file stands for a period, a partition or a batch, so its rows stay by themselves.
            (None, _) => bound.store(
                sink,
                Role::Rows,
                i64::try_from(number).unwrap_or(0),
                records,
            ),
            (Some(_), Some(role)) => bound.store(sink, role, 0, records),
            (Some(versions), None) => {
                let end = versions.ends(records)?;
                let parts = rows::split(records, |row| {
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

    /// Rewrites each journal file that `choose` picks, as [`Self::entries`] does.
    fn journal(
        &self,
        draft: &mut Draft<'_>,
        choose: impl FnMut(&mut JournalFile) -> bool,
        schema: impl Fn(&JournalFile) -> SchemaRef + Sync,
        change: impl Fn(&JournalFile, RecordBatch) -> Result<RecordBatch> + Sync,
    ) -> Result<()> {
        let journal_files = &mut draft.state.contents.journal;
        let chosen: Vec<_> = journal_files.extract_if(.., choose).collect();
        for file in chosen {
            let written = self.entries(&[file], draft, &schema, &change)?;
            draft.apply(Deletions::default(), written)?;
        }
        Ok(())
    }

    /// Writes the entries of `files` again, but for those that a rewind has taken back. They are
    /// read as `schema` and passed through `change`.
    fn entries(
        &self,
        files: &[JournalFile],
        draft: &Draft<'_>,
        schema: impl Fn(&JournalFile) -> SchemaRef + Sync,
        change: impl Fn(&JournalFile, RecordBatch) -> Result<RecordBatch> + Sync,
    ) -> Result<Written> {
        let last_run = files.iter().map(|file| file.run).max().unwrap_or(0);
        let sink = Sink::new(draft, &self.bound.searched, self.memory).for_run(last_run);
        files.par_iter().try_for_each(|file| {
            let partition = WritePartition::Journal {
                whole_rows: file.whole_rows,
            };
            file.open(draft.store())?
                .read(&schema(file), Select::All, |chunk| {
                    sink.push(partition, &change(file, file.standing(&chunk.batch)?)?)
                })
        })?;
        sink.finish()
    }
}
