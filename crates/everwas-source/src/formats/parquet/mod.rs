//! Parquet files, a row group at a time.

mod row_range;

use std::iter;
use std::sync::{Arc, OnceLock};

use arrow::array::ArrayRef;
use arrow::datatypes::Fields;
use arrow::error::ArrowError;
use bytes::Bytes;
use everwas_core::error::{Error, Result};
use everwas_rules::names;
use everwas_spark::unsupported;
use everwas_table::{Decoding, guarded};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::ArrowReaderMetadata;
use parquet::errors::ParquetError;
use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader};
use parquet::file::reader::ChunkReader;
use roaring::RoaringTreemap;

use self::row_range::ReadPlan;
use crate::cast::deliver;
use crate::columns::{Column, Usage, Wanted};
use crate::input::Input;
use crate::morsel;
use crate::morsel::{Morsel, Morsels};
use crate::pruning::{Condition, footer};
use crate::reader::{DecodedRows, SourceReader, SparkInput};

/// The end of a file that is fetched for its footer, before the size of that is known.
const TAIL_BYTES: u64 = 256 << 10;
/// How many row groups of an object are fetched ahead, besides one for each core.
const GROUPS_AHEAD: usize = 6;

pub(crate) struct ParquetFile {
    pub input: Input,
    decoding: OnceLock<Result<Decoding>>,
}

impl ParquetFile {
    pub(crate) fn new(input: Input) -> Self {
        Self {
            input,
            decoding: OnceLock::new(),
        }
    }

    fn decoding(&self) -> Result<&Decoding> {
        let load = || {
            // An object that cannot be fetched says so better than the Parquet library would.
            let tail = self.input.size.saturating_sub(TAIL_BYTES)..self.input.size;
            let file = self.input.file_with(&[tail])?;
            let footer = guarded(|| match self.input.ranges() {
                Some(ranges) => read_footer(&ranges),
                None => read_footer(&file),
            });
            let decoding = footer.and_then(|footer| Decoding::new(Arc::new(footer)));
            decoding.map_err(|error| self.input.changed_or_damaged(error))
        };
        self.decoding
            .get_or_init(load)
            .as_ref()
            .map_err(Clone::clone)
    }

    fn metadata(&self) -> Result<&ArrowReaderMetadata> {
        Ok(&self.decoding()?.footer)
    }

    /// The file's columns.
    pub(crate) fn fields(&self) -> Result<&Fields> {
        Ok(self.decoding()?.schema.fields())
    }

    /// The values of the column at `root`, from those that the Parquet library has decoded.
    fn mend(&self, root: usize, values: &ArrayRef) -> Result<ArrayRef> {
        let decoding = self.decoding()?;
        decoding.mend(root, values).map_err(|error| {
            let name = decoding.schema.field(root).name();
            let cause = match error {
                ArrowError::NotYetImplemented(why) => why,
                other => other.to_string(),
            };
            Error::input(format!(
                "`{}`: cannot read `{name}`: {cause}",
                self.input.label
            ))
            .with_hint("or leave the column out of the query")
        })
    }

    pub(crate) fn rows(&self) -> Result<u64> {
        Ok(self
            .metadata()?
            .metadata()
            .file_metadata()
            .num_rows()
            .unsigned_abs())
    }

    /// Starts to fetch what `plan` is sure to read of the first few of these row groups.
    fn fetch_ahead(&self, groups: &[usize], plan: &ReadPlan) {
        let columns = plan
            .lookup
            .as_ref()
            .map_or(&plan.columns, |(_, searched)| searched);
        let groups = groups.iter().take(morsel::cores() + GROUPS_AHEAD);
        if let Ok(decoding) = self.decoding() {
            let ranges = groups.flat_map(|group| decoding.byte_ranges(*group, columns));
            self.input.fetch_ahead(ranges);
        }
    }

    /// The named columns as the file holds them, without the rows at the `deleted` positions. It
    /// may also leave out rows that do not meet the condition.
    pub(crate) fn read_raw<'a>(
        self: Arc<Self>,
        columns: impl Iterator<Item = &'a str>,
        deleted: Option<RoaringTreemap>,
        condition: &Condition,
    ) -> Result<Morsels<DecodedRows>> {
        let metadata = self.metadata()?;
        let fields = metadata.schema().fields();
        let index = names::Index::of(fields.iter().map(|field| field.name()));
        let found: Vec<_> = columns.map(|name| index.find(name)).collect();
        let decoding = self.decoding()?;
        let condition = &condition.renamed(&|name| {
            let is_plain = index.find(name).is_none_or(|root| decoding.is_plain(root));
            is_plain.then(|| name.to_owned())
        });
        let mut roots: Vec<_> = found.iter().flatten().copied().collect();
        roots.sort_unstable();
        roots.dedup();
        // The reader gives each column once, in the order of the file.
        let places: Arc<[_]> = found
            .iter()
            .map(|root| root.zip(roots.binary_search(root.as_ref()?).ok()))
            .collect();
        let projection = |roots| ProjectionMask::roots(metadata.parquet_schema(), roots);
        let lookup = condition.lookup();
        let searched: Vec<_> = (0..fields.len())
            .filter(|root| lookup.reads(fields[*root].name()))
            .collect();
        // Searching first pays only if it decodes fewer columns than the scan does.
        let spares_work = !lookup.is_always() && (1..roots.len()).contains(&searched.len());
        let lookup = spares_work.then(|| (lookup, projection(searched)));
        let plan = Arc::new(ReadPlan {
            columns: projection(roots),
            deleted,
            lookup,
        });
        let mut row_ranges = row_range::split(metadata);
        row_ranges.retain(|range| {
            let is_deleted = plan
                .deleted
                .as_ref()
                .is_some_and(|deleted| range.lies_in(deleted));
            !is_deleted
                && condition.may_hold(&|column| footer::bounds(metadata, range.group, column))
        });
        let groups: Arc<[_]> = row_ranges.iter().map(|range| range.group).collect();
        Ok(Box::new(row_ranges.into_iter().enumerate().map(
            move |(number, range)| {
                let groups = Arc::clone(&groups);
                let file = Arc::clone(&self);
                let plan = Arc::clone(&plan);
                let places = Arc::clone(&places);
                let mender = Arc::clone(&self);
                let chunks = iter::once_with(move || {
                    file.fetch_ahead(&groups[number..], &plan);
                    file.read_range(&range, plan).unwrap_or_else(morsel::failed)
                });
                Box::new(chunks.flatten().map(move |records| {
                    let records = records?;
                    let column = |(root, place)| mender.mend(root, records.column(place));
                    let columns = places.iter().map(|it| it.map(column).transpose());
                    let columns = columns.collect::<Result<_>>()?;
                    Ok(DecodedRows::new(records.num_rows(), columns))
                })) as Morsel<DecodedRows>
            },
        )))
    }
}

impl SourceReader for ParquetFile {
    fn columns(self: Arc<Self>, usage: &Usage, _: usize) -> Result<Vec<Column>> {
        let fields = self.fields()?;
        let index = names::Index::of(fields.iter().map(|field| field.name()));
        for (at, field) in fields.iter().enumerate() {
            if index.find(field.name()) != Some(at) && (usage.all || usage.names(field.name())) {
                return Err(Error::input(format!(
                    "`{}` has two columns named `{}`",
                    self.input.label,
                    field.name()
                ))
                .with_hint("rename one of them; letter case does not tell columns apart"));
            }
        }
        Ok(Column::all_of(fields))
    }

    fn read(
        self: Arc<Self>,
        wanted: Arc<[Wanted]>,
        condition: &Condition,
    ) -> Result<Morsels<DecodedRows>> {
        let place = format!("`{}`", self.input.label);
        let raw = self.read_raw(
            wanted.iter().map(|wanted| wanted.name.as_str()),
            None,
            condition,
        )?;
        Ok(delivered(raw, wanted, place))
    }

    fn on_spark(&self) -> Result<SparkInput> {
        let decoding = self.decoding()?;
        if decoding.has_rare_types() {
            let label = &self.input.label;
            return Err(unsupported(format_args!(
                "reading a file with a UUID or an INTERVAL, such as `{label}`,"
            )));
        }
        let schema = Arc::clone(&decoding.schema);
        Ok(SparkInput::Parquet {
            url: self.input.url_for_spark()?,
            schema,
        })
    }

    fn check(&self) -> Result<()> {
        self.input.check_afresh()
    }

    fn estimated_rows(&self) -> Option<u64> {
        let metadata = &self.decoding.get()?.as_ref().ok()?.footer;
        u64::try_from(metadata.metadata().file_metadata().num_rows()).ok()
    }
}

/// Converts raw columns to what the scan wants. `place` names their file in messages.
pub(super) fn delivered(
    raw: Morsels<DecodedRows>,
    wanted: Arc<[Wanted]>,
    place: String,
) -> Morsels<DecodedRows> {
    morsel::map(raw, move |mut decoded: DecodedRows| {
        for (column, wanted) in decoded.columns.iter_mut().zip(wanted.iter()) {
            *column = column
                .as_ref()
                .map(|array| deliver(array, wanted, &place))
                .transpose()?;
        }
        Ok(decoded)
    })
}

/// Reads a file's footer.
fn read_footer(file: &impl ChunkReader) -> Result<ParquetMetaData, ParquetError> {
    let error = match ParquetMetaDataReader::new().parse_and_finish(file) {
        Ok(footer) => return Ok(footer),
        Err(error) => error,
    };
    // For no rows, fastparquet writes a list of row groups whose items have no type.
    let length = usize::try_from(file.len()).unwrap_or(usize::MAX);
    let mut bytes = file.get_bytes(0, length.min(1 << 20))?.to_vec();
    let Some(at) = memchr::memmem::find(&bytes, b"\x16\x00\x19\x00") else {
        return Err(error);
    };
    bytes[at + 3] = 0x0c;
    let footer = ParquetMetaDataReader::new().parse_and_finish(&Bytes::from(bytes));
    footer
        .ok()
        .filter(|it| it.file_metadata().num_rows() == 0)
        .ok_or(error)
}
