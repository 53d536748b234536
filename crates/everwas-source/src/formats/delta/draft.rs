//! Some files of a model's table as a source: those of a draft, for its audits, or those that tell
//! what it held earlier.

use std::sync::Arc;

use arrow::datatypes::Schema;
use everwas_core::error::{OrBug, Result};
use everwas_spark::TableFile;
use everwas_table::{DataFile, JournalFile, Store};
use object_store::path::Path;
use roaring::RoaringTreemap;

use crate::columns::{Column, Usage, Wanted};
use crate::formats::parquet::ParquetFile;
use crate::input::Input;
use crate::morsel::Morsels;
use crate::pruning::Condition;
use crate::reader::{DecodedRows, SourceReader, SparkInput};
use crate::source::{Source, SourceFile, SourceKind, SourcePart};

impl Source {
    /// The live rows of these files of a table.
    pub fn of_draft(
        name: String,
        store: &Store,
        schema: &Schema,
        files: &[&DataFile],
    ) -> Result<Self> {
        let part = |file: &&DataFile| {
            let deleted = file.deletion_vector(store)?.clone();
            part(store, (file.path(), file.size()), file.live_rows(), deleted)
        };
        let parts = files.iter().map(part).collect::<Result<_>>()?;
        let columns = Column::all_of(schema.fields());
        Ok(Self::new(name, SourceKind::Delta(None), columns, parts))
    }

    /// The entries in these side files of a table. Their `_file_name` is the file's path.
    pub fn of_entries(
        name: String,
        store: &Store,
        schema: &Schema,
        files: &[&JournalFile],
    ) -> Result<Self> {
        let part = |file: &&JournalFile| part(store, (&file.path, file.size), file.rows, [].into());
        let parts = files.iter().map(part).collect::<Result<_>>()?;
        let columns = Column::all_of(schema.fields());
        Ok(Self::new(name, SourceKind::Files, columns, parts))
    }
}

fn part(
    store: &Store,
    (path, size): (&str, u64),
    count: u64,
    deleted: RoaringTreemap,
) -> Result<SourcePart> {
    let input = Input::of_table(&store.location, Path::from_url_path(path).or_bug()?, size);
    Ok(SourcePart {
        file: SourceFile {
            name: path.to_owned(),
            signature: String::new(),
        },
        size,
        reader: Arc::new(LiveRows {
            file: Arc::new(ParquetFile::new(input)),
            deleted,
            count,
        }),
    })
}

/// A data file without its deleted rows.
struct LiveRows {
    file: Arc<ParquetFile>,
    deleted: RoaringTreemap,
    count: u64,
}

impl SourceReader for LiveRows {
    fn columns(self: Arc<Self>, usage: &Usage, threads: usize) -> Result<Vec<Column>> {
        Arc::clone(&self.file).columns(usage, threads)
    }

    fn read(
        self: Arc<Self>,
        wanted: Arc<[Wanted]>,
        condition: &Condition,
    ) -> Result<Morsels<DecodedRows>> {
        let deleted = (!self.deleted.is_empty()).then(|| self.deleted.clone());
        let names = wanted.iter().map(|wanted| wanted.name.as_str());
        let raw = Arc::clone(&self.file).read_raw(names, deleted, condition)?;
        Ok(crate::formats::parquet::delivered(
            raw,
            wanted,
            "the table".into(),
        ))
    }

    fn on_spark(&self) -> Result<SparkInput> {
        let input = &self.file.input;
        let deleted = self.deleted.clone();
        Ok(SparkInput::Table(TableFile {
            url: input.url_for_spark()?,
            size: input.size,
            rows: self.count + deleted.len(),
            deleted,
        }))
    }

    fn estimated_rows(&self) -> Option<u64> {
        Some(self.count)
    }
}
