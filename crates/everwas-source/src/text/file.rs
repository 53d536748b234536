//! The reader of every format whose values are text: it finds the types and conventions of the
//! columns, and parses their cells.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use arrow::array::ArrayRef;
use everwas_core::error::{Error, Result};
use everwas_core::types::is_text;
use everwas_core::warning::Warning;
use everwas_rules::names;
use everwas_spark::unsupported;
use parking_lot::Mutex;

use super::cells::CellTable;
use super::parse::{CellParser, SettledConventions};
use super::profile::{ColumnProfile, ColumnProfiles, Conventions};
use crate::columns::{Column, Usage, Wanted};
use crate::input::Input;
use crate::morsel::Morsels;
use crate::pruning::Condition;
use crate::reader::{DecodedRows, DelimitedLayout, SourceReader, SparkInput};
use crate::settings::SourceSettings;
use crate::{limits, morsel};

/// How one file holds its cells.
pub(crate) trait CellLayout: Send + Sync {
    /// The column names, unless only a pass over the file can tell them.
    fn header(&self) -> Option<Vec<String>>;

    /// The rows, in order, with at least the columns to `keep`.
    fn cells(
        self: Arc<Self>,
        keep: &dyn Fn(&str) -> bool,
        extent: Extent,
    ) -> Result<Morsels<CellTable>>;

    /// Whether it is laid out as spreadsheets do where the comma is the decimal mark.
    fn leans_to_comma(&self) -> bool {
        false
    }

    fn estimated_rows(&self) -> u64;

    /// How Spark can read it, or else what about it Spark cannot read.
    fn on_spark(&self) -> Result<DelimitedLayout, &'static str> {
        Err("this format")
    }

    fn warnings(&self) -> Vec<Warning> {
        Vec::new()
    }
}

/// How much of a file the caller will take.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Extent {
    /// Only the first chunk, which should be small.
    Start,
    Whole,
}

/// Looks at the start of a file to find its layout. Each format has its own.
pub(crate) type OpenLayout = fn(&Input, &SourceSettings) -> Result<Arc<dyn CellLayout>>;

/// A file of cells. What is learnt of it is worked out on first use, and kept.
pub(crate) struct TextFile {
    input: Input,
    open: OpenLayout,
    settings: Arc<SourceSettings>,
    layout: OnceLock<Result<Arc<dyn CellLayout>>>,
    /// The profiles of the first rows. These nearly always show a column's conventions, and then
    /// the file is read just once.
    start: OnceLock<Result<ColumnProfiles>>,
    /// The profiles of every cell.
    whole: OnceLock<Result<ColumnProfiles>>,
    /// Whether the pass that found its types came on a column with decimal commas.
    has_commas: AtomicBool,
}

impl TextFile {
    pub(crate) fn new(input: Input, settings: Arc<SourceSettings>, open: OpenLayout) -> Self {
        Self {
            input,
            open,
            settings,
            layout: OnceLock::new(),
            start: OnceLock::new(),
            whole: OnceLock::new(),
            has_commas: false.into(),
        }
    }

    fn layout(&self) -> Result<Arc<dyn CellLayout>> {
        let open = || (self.open)(&self.input, &self.settings);
        self.layout.get_or_init(open).clone()
    }

    /// Profiles the columns. With `typed`, it looks only as far as it must to find the types that
    /// the query needs. Without, it looks at every cell.
    fn profile(
        &self,
        typed: Option<&Usage>,
        extent: Extent,
        threads: usize,
    ) -> Result<ColumnProfiles> {
        let keep = |name: &str| typed.is_none_or(|usage| usage.needs_type(name));
        let most = match extent {
            Extent::Start => 1,
            Extent::Whole => usize::MAX,
        };
        let chunks = self.layout()?.cells(&keep, extent)?.take(most);
        let numbered = chunks
            .enumerate()
            .map(|(number, chunk)| Box::new(chunk.map(move |cells| Ok((number, cells?)))) as _);
        let found = Mutex::new(Vec::new());
        let profile_chunk = |(number, cells): (usize, CellTable)| {
            let mut profiles = ColumnProfiles::default();
            for (name, spans) in &cells.columns {
                let profile = profiles.entry(name);
                let spans = if keep(name) { &spans[..] } else { &[] };
                for cell in spans
                    .iter()
                    .filter_map(|span| cells.cell(*span, &self.settings.null_values))
                {
                    profile.add(cell);
                    if typed.is_some() && profile.is_text() {
                        break;
                    }
                }
            }
            found.lock().push((number, profiles));
            Ok::<_, Error>(())
        };
        morsel::drive(Box::new(numbered), threads, &profile_chunk)?;
        // Merged in the order of the file, as the first convention and the first spelling count.
        let mut found = found.into_inner();
        found.sort_by_key(|(number, _)| *number);
        let mut all = ColumnProfiles::default();
        for (_, profiles) in found {
            all.merge(profiles);
        }
        Ok(all)
    }

    fn start_profiles(&self) -> Result<&ColumnProfiles> {
        let start = self
            .start
            .get_or_init(|| self.profile(None, Extent::Start, 1));
        start.as_ref().map_err(Clone::clone)
    }

    /// The conventions that the first rows show for a column.
    fn shown(&self, column: &str) -> Result<Conventions> {
        let Some(profile) = self.start_profiles()?.get(column) else {
            return Ok(Conventions::default());
        };
        Ok(Conventions {
            mark: profile.mark.first,
            order: profile.order.first,
        })
    }

    /// The conventions that all of a column shows. The first call reads the whole file.
    fn settle(&self, column: &str) -> Result<SettledConventions> {
        let whole = self
            .whole
            .get_or_init(|| self.profile(None, Extent::Whole, morsel::cores()));
        let whole = whole.as_ref().map_err(Clone::clone)?;
        let Some(ColumnProfile { mark, order, .. }) = whole.get(column) else {
            return Ok(SettledConventions::default());
        };
        let has_commas = self.layout()?.leans_to_comma() || whole.has_decimal_commas();
        Ok(SettledConventions {
            conventions: Conventions {
                mark: mark.unanimous(),
                order: order.unanimous(),
            },
            assumes_point: !mark.is_mixed && !has_commas,
            assumes_day_first: !order.is_mixed,
        })
    }

    /// One wanted column of a chunk, or `None` if the chunk lacks it.
    fn decode(&self, cells: &CellTable, wanted: &Wanted) -> Result<Option<ArrayRef>> {
        let exact = cells.columns.iter().find(|(name, _)| *name == wanted.name);
        let Some((name, spans)) = exact.or_else(|| {
            cells
                .columns
                .iter()
                .find(|(name, _)| names::same(name, &wanted.name))
        }) else {
            return Ok(None);
        };
        let parser = CellParser {
            set: Conventions::of(&self.settings),
            shown: if is_text(&wanted.data_type) {
                Conventions::default()
            } else {
                self.shown(name)?
            },
            settle: &|| self.settle(name),
            may_round: wanted.is_cast,
            place: &|row| format!("`{}` line {}", self.input.label, cells.lines[row]),
        };
        let column: Vec<_> = spans
            .iter()
            .map(|span| cells.cell(*span, &self.settings.null_values))
            .collect();
        parser
            .parse(&column, &wanted.data_type)?
            .into_column(wanted)
            .map(Some)
    }
}

impl SourceReader for TextFile {
    fn columns(self: Arc<Self>, usage: &Usage, threads: usize) -> Result<Vec<Column>> {
        let layout = self.layout()?;
        let header = layout.header();
        if self.input.is_for_spark {
            self.on_spark()?;
            check_inference(
                &self.input.label,
                self.input.size,
                header.as_deref().unwrap_or_default(),
                usage,
            )?;
        }
        let needs_pass = header
            .as_ref()
            .is_none_or(|names| names.iter().any(|name| usage.needs_type(name)));
        let profiles = if needs_pass {
            self.profile(Some(usage), Extent::Whole, threads)?
        } else {
            ColumnProfiles::default()
        };
        self.has_commas
            .fetch_or(profiles.has_decimal_commas(), Ordering::Relaxed);
        let column = |name: String| {
            let profile = profiles.get(&name).filter(|_| usage.needs_type(&name));
            let data_type = profile.map(|profile| {
                profile.data_type(Conventions::of(&self.settings), layout.leans_to_comma())
            });
            Column { name, data_type }
        };
        let names =
            header.unwrap_or_else(|| profiles.list.iter().map(|(name, _)| name.clone()).collect());
        Ok(names.into_iter().map(column).collect())
    }

    fn read(self: Arc<Self>, wanted: Arc<[Wanted]>, _: &Condition) -> Result<Morsels<DecodedRows>> {
        let keep = |name: &str| wanted.iter().any(|wanted| names::same(&wanted.name, name));
        let chunks = self.layout()?.cells(&keep, Extent::Whole)?;
        Ok(morsel::map(chunks, move |cells: CellTable| {
            let columns = wanted
                .iter()
                .map(|wanted| self.decode(&cells, wanted))
                .collect::<Result<_>>()?;
            Ok(DecodedRows {
                rows: cells.lines.len(),
                columns,
            })
        }))
    }

    fn on_spark(&self) -> Result<SparkInput> {
        let refusal = |what| {
            unsupported(format_args!(
                "reading a file with {what}, such as `{}`,",
                self.input.label
            ))
        };
        let mut layout = self.layout()?.on_spark().map_err(refusal)?;
        let start = self.start_profiles()?;
        layout.doubts_point |=
            start.has_decimal_commas() || self.has_commas.load(Ordering::Relaxed);
        layout.doubts_point &= self.settings.decimal_mark.is_none();
        Ok(SparkInput::Delimited {
            layout,
            url: self.input.url_for_spark()?,
        })
    }

    fn is_text(&self) -> bool {
        true
    }

    fn check(&self) -> Result<()> {
        self.input.check_afresh()
    }

    fn estimated_rows(&self) -> Option<u64> {
        Some(self.layout.get()?.as_ref().ok()?.estimated_rows())
    }

    fn warnings(&self) -> Vec<Warning> {
        match self.layout.get() {
            Some(Ok(layout)) => layout.warnings(),
            Some(Err(_)) | None => Vec::new(),
        }
    }
}

/// Fails if, for Spark, the types of a large text file's columns would have to be found.
fn check_inference(label: &str, size: u64, names: &[String], usage: &Usage) -> Result<()> {
    match names
        .iter()
        .find(|name| size > limits::SMALL_TEXT_BYTES && usage.needs_type(name))
    {
        Some(name) => Err(Error::project(format!(
            "on Spark, `{label}` is too large to find the type of `{name}` in"
        ))
        .with_hint("cast each column that the query reads, as in `id::INT`")),
        None => Ok(()),
    }
}
