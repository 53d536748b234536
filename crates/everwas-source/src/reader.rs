//! What every kind of file offers to a scan.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use everwas_core::error::Result;
use everwas_core::warning::Warning;

use crate::columns::{Column, Usage};
use crate::morsel::Morsels;
use crate::skip::Condition;
use crate::spark::SparkInput;

/// One column that a scan asks for.
#[derive(Clone, Debug, PartialEq)]
pub struct Wanted {
    /// The source's spelling of its name.
    pub name: String,
    pub data_type: DataType,
    /// Whether the query casts it to that type, so that it is delivered as an
    /// [`Outcome`](crate::cast::Outcome).
    pub is_cast: bool,
}

/// A batch of one file.
pub(crate) struct DecodedRows {
    pub rows: usize,
    /// One for each [`Wanted`], or `None` where the file lacks the column.
    pub columns: Vec<Option<ArrayRef>>,
}

/// A file that is opened when it is first needed.
pub(crate) trait Reader: Send + Sync {
    /// Its columns. Finding their types may take a pass over the file, on `threads` threads.
    fn columns(self: Arc<Self>, usage: &Usage, threads: usize) -> Result<Vec<Column>>;

    /// Its rows, in order.
    fn read(self: Arc<Self>, wanted: Arc<[Wanted]>) -> Result<Morsels<DecodedRows>>;

    /// The same, but it may leave out rows that do not meet the condition.
    fn read_where(
        self: Arc<Self>,
        wanted: Arc<[Wanted]>,
        _: &Condition,
    ) -> Result<Morsels<DecodedRows>> {
        self.read(wanted)
    }

    /// About how many rows it has, if that is known without reading more of it.
    fn estimated_rows(&self) -> Option<u64>;

    /// How Spark can read it.
    fn on_spark(&self) -> Result<SparkInput> {
        Err(everwas_spark::unsupported("reading this kind of source"))
    }

    /// Fails if it is no longer as it was listed.
    fn check(&self) -> Result<()> {
        Ok(())
    }

    /// A guess that the user should know of.
    fn warnings(&self) -> Vec<Warning> {
        Vec::new()
    }
}
