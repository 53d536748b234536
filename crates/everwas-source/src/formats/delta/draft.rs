//! The next version of a table, as a source that audits can query before it is committed.

use std::sync::Arc;

use arrow::datatypes::Schema;
use everwas_core::error::{OrBug, Result};
use everwas_spark::TableFile;
use everwas_table::{DataFile, Store};
use object_store::path::Path;
use roaring::RoaringTreemap;

use crate::cast::deliver;
use crate::columns::{Column, Usage};
use crate::input::Input;
use crate::morsel::Morsels;
use crate::parquet::ParquetFile;
use crate::reader::{DecodedRows, Reader, Wanted};
use crate::spark::SparkInput;
use crate::{SourceKind, SourcePart, Source, SourceFile, morsel};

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
            let rows = file.live_rows();
            let input = Input::of_table(
                &store.location,
                Path::from_url_path(file.path()).or_bug()?,
                file.size(),
            );
            let reader = LiveRows {
                file: Arc::new(ParquetFile::new(input)),
                deleted,
                count: rows,
            };
            let listed = SourceFile {
                name: file.path().to_owned(),
                signature: String::new(),
            };
            Ok(SourcePart {
                file: listed,
                size: file.size(),
                reader: Arc::new(reader),
            })
        };
        let parts = files.iter().map(part).collect::<Result<_>>()?;
        let fields = schema.fields().iter();
        let columns = fields
            .map(|it| Column {
                name: it.name().clone(),
                data_type: Some(it.data_type().clone()),
            })
            .collect();
        Ok(Self {
            name,
            columns,
            has_cells: false,
            kind: SourceKind::Delta(None),
            parts,
            settings: Arc::default(),
            warnings: Vec::new(),
        })
    }
}

struct LiveRows {
    file: Arc<ParquetFile>,
    deleted: RoaringTreemap,
    count: u64,
}

impl Reader for LiveRows {
    fn columns(self: Arc<Self>, usage: &Usage, threads: usize) -> Result<Vec<Column>> {
        Arc::clone(&self.file).columns(usage, threads)
    }

    fn read(self: Arc<Self>, wanted: Arc<[Wanted]>) -> Result<Morsels<DecodedRows>> {
        let deleted = Some(self.deleted.clone()).filter(|deleted| !deleted.is_empty());
        let raw = Arc::clone(&self.file)
            .read_raw(wanted.iter().map(|wanted| wanted.name.as_str()), deleted)?;
        Ok(morsel::map(raw, move |mut decoded: DecodedRows| {
            for (column, wanted) in decoded.columns.iter_mut().zip(wanted.iter()) {
                *column = column
                    .as_ref()
                    .map(|array| deliver(array, wanted, "the table"))
                    .transpose()?;
            }
            Ok(decoded)
        }))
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
