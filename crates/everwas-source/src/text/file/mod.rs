//! The reader of every format whose values are text: it finds the types and conventions of the
//! columns, and parses their cells.

mod trusted;

use std::sync::{Arc, OnceLock};

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use everwas_core::error::{Error, Result};
use everwas_core::types::is_text;
use everwas_core::warning::Warning;
use everwas_rules::names;
use everwas_spark::unsupported;
use parking_lot::Mutex;

use self::trusted::{Trusted, Watch};
use super::arbiter::FileArbiter;
use super::cells::CellTable;
use super::encoding::SAMPLE_BYTES;
use super::parse::CellParser;
use super::plain::PlainColumn;
use super::profile::{ColumnProfile, ColumnProfiles, TypeHints};
use crate::columns::{Column, MAX_LEAD, Usage, Wanted, fits};
use crate::conventions::{Evidence, Shown};
use crate::input::Input;
use crate::lines::Sieve;
use crate::morsel::Morsels;
use crate::outcome::CastProblems;
use crate::pruning::Condition;
use crate::reader::{DecodedRows, DelimitedLayout, ReadRules, SourceReader, SparkInput};
use crate::settings::{DateOrder, DecimalMark};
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

    /// All about the file that decides which cells a line has. `None` if its rows are no lines.
    fn line_basis(&self) -> Option<String> {
        None
    }

    /// Whether it has semicolons for delimiters, as spreadsheets write where the comma is the
    /// decimal mark, or else commas.
    fn semicolons(&self) -> Option<bool> {
        None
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
pub(crate) enum Extent {
    /// Only the first chunk, which should be small.
    Start,
    Whole,
    /// The lines that pass a sieve.
    Sifted(Sieve),
}

impl Extent {
    /// The size of its chunks, given the `usual` one, and its sieve.
    pub(crate) fn into_parts(self, usual: usize) -> (usize, Option<Sieve>) {
        match self {
            Self::Start => (SAMPLE_BYTES, None),
            Self::Whole => (usual, None),
            Self::Sifted(sieve) => (usual, Some(sieve)),
        }
    }
}

/// Looks at the start of a file to find its layout. Each format has its own.
pub(crate) type OpenLayout = fn(&Input, &Arc<ReadRules>) -> Result<Arc<dyn CellLayout>>;

/// A column's decimal mark, and its orders of dates without dots and with them.
type Conventions = (Option<DecimalMark>, [Option<DateOrder>; 2]);

/// A file of cells. What is learnt of it is worked out on first use, and kept.
pub(crate) struct TextFile {
    input: Input,
    open: OpenLayout,
    rules: Arc<ReadRules>,
    layout: OnceLock<Result<Arc<dyn CellLayout>>>,
    /// The profiles of the first rows. These nearly always show a column's conventions, and then
    /// the file is read just once.
    start: OnceLock<Result<ColumnProfiles>>,
    /// The profiles of every cell.
    whole: OnceLock<Result<ColumnProfiles>>,
    /// The profiles of the columns whose types were worked out.
    typed: OnceLock<ColumnProfiles>,
    /// Set if those are only of the first rows, and the table's memory gave the types.
    trusted: OnceLock<Trusted>,
}

impl TextFile {
    pub(crate) fn new(input: Input, rules: Arc<ReadRules>, open: OpenLayout) -> Self {
        Self {
            input,
            open,
            rules,
            layout: OnceLock::new(),
            start: OnceLock::new(),
            whole: OnceLock::new(),
            typed: OnceLock::new(),
            trusted: OnceLock::new(),
        }
    }

    fn layout(&self) -> Result<Arc<dyn CellLayout>> {
        let open = || (self.open)(&self.input, &self.rules);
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
            Extent::Whole | Extent::Sifted(_) => usize::MAX,
        };
        let chunks = self.layout()?.cells(&keep, extent)?.take(most);
        let numbered = chunks
            .enumerate()
            .map(|(number, chunk)| Box::new(chunk.map(move |cells| Ok((number, cells?)))) as _);
        let found = Mutex::new(Vec::new());
        let null_values = &self.rules.settings.null_values;
        let profile_chunk = |(number, cells): (usize, CellTable)| {
            let mut profiles = ColumnProfiles::default();
            for (name, spans) in &cells.columns {
                let profile = profiles.entry(name);
                let spans = if keep(name) { &spans[..] } else { &[] };
                let cells = spans.iter().filter_map(|it| cells.cell(*it, null_values));
                profile.add_column(cells, typed.is_some());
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

    /// The profiles of all cells. The first call reads the whole file.
    fn whole_profiles(&self) -> Result<&ColumnProfiles> {
        let whole = self
            .whole
            .get_or_init(|| self.profile(None, Extent::Whole, morsel::cores()));
        whole.as_ref().map_err(Clone::clone)
    }

    /// What is known of a column without a further pass: all of it if its type was worked out from
    /// every cell, and else its first rows.
    fn profile_of(&self, column: &str) -> Result<Option<&ColumnProfile>> {
        let typed = self.typed.get().and_then(|typed| typed.get(column));
        match typed.filter(|typed| !typed.has_text() && self.rules.usage.needs_type(column)) {
            Some(typed) => Ok(Some(typed)),
            None => Ok(self.start_profiles()?.get(column)),
        }
    }

    fn type_of(&self, name: &str, profile: &ColumnProfile) -> Result<DataType> {
        let key = self.rules.key(name);
        let known = self.rules.types.get(&key);
        let data_type = profile.data_type(TypeHints {
            settings: &self.rules.settings,
            known,
            mark: self
                .rules
                .precedents
                .lock()
                .of(&key)
                .decimal_mark
                .unanimous(),
            leans_to_comma: self.layout()?.semicolons() == Some(true),
        });
        // Stored dates would widen to midnight in UTC, and the same cells to midnight in the zone.
        let would_shift = self.rules.settings.zone().is_some()
            && known == Some(&DataType::Date32)
            && matches!(data_type, DataType::Timestamp(..));
        Ok(if would_shift {
            DataType::Utf8View
        } else {
            data_type
        })
    }

    /// The decimal mark and the date orders of a column, as far as nothing casts doubt on them.
    fn conventions(&self, name: &str, wanted: &Wanted) -> Result<Conventions> {
        let rules = &self.rules;
        let mut own = Shown::default();
        let mut earlier = Shown::default();
        if !is_text(&wanted.data_type) {
            own = self
                .profile_of(name)?
                .map(|it| it.shown)
                .unwrap_or_default();
            if !rules.lets_files_differ {
                earlier = rules.precedents.lock().of(&rules.key(name));
            }
        }
        let mark = undoubted(own.decimal_mark, earlier.decimal_mark, wanted);
        let orders = [false, true].map(|is_dotted| {
            let shown = undoubted(*own.order(is_dotted), *earlier.order(is_dotted), wanted);
            rules.settings.date_order.or(shown)
        });
        Ok((rules.settings.decimal_mark.or(mark), orders))
    }

    /// The rows of the file, or with a `sieve` those that pass it.
    fn decode_all(
        self: Arc<Self>,
        wanted: Arc<[Wanted]>,
        sieve: Option<Sieve>,
    ) -> Result<Morsels<DecodedRows>> {
        let watch = self.watch(&wanted, sieve.as_ref().is_some_and(Sieve::skips));
        let names = wanted.iter().map(|wanted| &wanted.name);
        let index = names::Index::of(names.chain(watch.iter().flat_map(Watch::names)));
        let keep = |name: &str| index.find(name).is_some();
        let extent = sieve.clone().map_or(Extent::Whole, Extent::Sifted);
        let mut chunks = self.layout()?.cells(&keep, extent)?;
        if let Some(watch) = &watch {
            chunks = watch.count(chunks);
        }
        Ok(morsel::map(chunks, move |cells: CellTable| {
            let plain = wanted
                .iter()
                .map(|wanted| self.decode_plain(&cells, wanted));
            let plain: Vec<_> = plain.collect::<Result<_>>()?;
            if let Some(watch) = &watch {
                watch.check(&self, &cells, &plain)?;
            }
            let column = |(plain, wanted): (Option<ArrayRef>, &Wanted)| match plain {
                Some(values) => CastProblems::default()
                    .finish(values)
                    .into_column(wanted)
                    .map(Some),
                None => self.decode(&cells, wanted),
            };
            let hashes = |sieve: &Sieve| {
                let rows = cells.extents.iter().cloned();
                rows.map(|row| sieve.hash(&cells.text.as_bytes()[row]))
                    .collect()
            };
            Ok(DecodedRows {
                rows: cells.lines.len(),
                columns: plain
                    .into_iter()
                    .zip(&*wanted)
                    .map(column)
                    .collect::<Result<_>>()?,
                lines: sieve.as_ref().map(hashes).unwrap_or_default(),
            })
        }))
    }

    /// One wanted column of a chunk, if all its cells are plain.
    fn decode_plain(&self, cells: &CellTable, wanted: &Wanted) -> Result<Option<ArrayRef>> {
        let Some((name, spans)) = cells.column(&wanted.name) else {
            return Ok(None);
        };
        let column = PlainColumn {
            cells,
            spans,
            settings: &self.rules.settings,
            mark: self.conventions(name, wanted)?.0,
        };
        Ok(column.parse(&wanted.data_type))
    }

    /// One wanted column of a chunk, or `None` if the chunk lacks it.
    fn decode(&self, cells: &CellTable, wanted: &Wanted) -> Result<Option<ArrayRef>> {
        let Some((name, spans)) = cells.column(&wanted.name) else {
            return Ok(None);
        };
        let rules = &self.rules;
        let settings = &rules.settings;
        let (mark, orders) = self.conventions(name, wanted)?;
        let parser = CellParser {
            settings,
            mark,
            orders,
            arbiter: &FileArbiter {
                rules,
                column: name,
                whole: &|| self.whole_profiles().ok(),
                semicolons: self.layout()?.semicolons(),
                marks: Default::default(),
                orders: Default::default(),
            },
            is_cast: wanted.is_cast,
            respells_json: !wanted.is_cast && !rules.keeps_json_as_written,
            place: &|row| format!("`{}` line {}", self.input.label, cells.lines[row]),
        };
        let column: Vec<_> = spans
            .iter()
            .map(|span| cells.cell(*span, &settings.null_values))
            .collect();
        let outcome = parser.parse(&column, &wanted.data_type)?;
        if let Some(Err(error)) = self.whole.get() {
            return Err(error.clone());
        }
        outcome.into_column(wanted).map(Some)
    }
}

/// The convention that a file's `own` cells show, unless `earlier` files had the other. A cast goes
/// by the first that is shown, and fails at a cell in the other.
fn undoubted<T: Copy + PartialEq>(
    own: Evidence<T>,
    earlier: Evidence<T>,
    wanted: &Wanted,
) -> Option<T> {
    let is_doubted = own.differs_from(earlier.first) || (own.is_mixed && !wanted.is_cast);
    own.first.filter(|_| !is_doubted)
}

impl SourceReader for TextFile {
    fn columns(self: Arc<Self>, _: &Usage, threads: usize) -> Result<Vec<Column>> {
        let usage = &self.rules.usage;
        let header = self.layout()?.header();
        if self.input.is_for_spark {
            self.on_spark()?;
            let names = header.as_deref().unwrap_or_default();
            check_inference(&self.input.label, self.input.size, names, usage)?;
        }
        let needs_pass = header
            .as_ref()
            .is_none_or(|names| names.iter().any(|name| usage.needs_type(name)));
        let mut profiles = ColumnProfiles::default();
        if needs_pass && self.typed.get().is_none() {
            profiles = match self.trust(header.as_deref())? {
                Some(start) => start,
                None => self.profile(Some(usage), Extent::Whole, threads)?,
            };
        }
        let profiles = self.typed.get_or_init(|| profiles);
        let column = |name: String| {
            let Some(profile) = profiles.get(&name).filter(|_| usage.needs_type(&name)) else {
                return Ok(Column::new(name, None));
            };
            if let Some(known) = self.trusted_column(&name) {
                return Ok(Column {
                    lead: known.lead,
                    ..Column::new(name, known.data_type.clone())
                });
            }
            let data_type = self.type_of(&name, profile)?;
            Ok(Column {
                lead: if data_type.is_numeric() {
                    MAX_LEAD
                } else {
                    profile.lead()
                },
                ..Column::new(name, Some(data_type))
            })
        };
        let names =
            header.unwrap_or_else(|| profiles.list.iter().map(|(name, _)| name.clone()).collect());
        names.into_iter().map(column).collect()
    }

    fn note_conventions(&self) {
        let (Ok(layout), Some(typed)) = (self.layout(), self.typed.get()) else {
            return;
        };
        let names = layout.header();
        let names = names.unwrap_or_else(|| typed.list.iter().map(|it| it.0.clone()).collect());
        // A fault in the rows is raised when they are read.
        for name in names.iter().filter(|name| self.rules.may_read(name)) {
            if let Ok(Some(profile)) = self.profile_of(name) {
                let precedents = &mut *self.rules.precedents.lock();
                let key = self.rules.key(name);
                let mut shown = precedents.of(&key);
                shown.merge(profile.shown);
                precedents.set(key, shown);
            }
        }
        let precedents = &mut *self.rules.precedents.lock();
        precedents.semicolons = precedents.semicolons.or(layout.semicolons());
    }

    fn first_misfit(&self, column: &str) -> Result<Option<(u64, String)>> {
        let Some(known) = self.rules.types.get(&self.rules.key(column)) else {
            return Ok(None);
        };
        let mut profile = ColumnProfile::default();
        let keep = |name: &str| names::same(name, column);
        for cells in self.layout()?.cells(&keep, Extent::Whole)?.flatten() {
            let cells = cells?;
            let spans = cells.column(column).map_or(&[][..], |(_, spans)| spans);
            for (span, line) in spans.iter().zip(&cells.lines) {
                if let Some(cell) = cells.cell(*span, &self.rules.settings.null_values) {
                    profile.add(cell);
                    if !fits(&self.type_of(column, &profile)?, known) {
                        return Ok(Some((*line, cell.text.to_owned())));
                    }
                }
            }
        }
        Ok(None)
    }

    fn read(self: Arc<Self>, wanted: Arc<[Wanted]>, _: &Condition) -> Result<Morsels<DecodedRows>> {
        self.decode_all(wanted, None)
    }

    fn read_lines(
        self: Arc<Self>,
        wanted: Arc<[Wanted]>,
        sieve: Sieve,
    ) -> Result<Morsels<DecodedRows>> {
        let rules = &self.rules;
        let shown = rules.precedents.lock().columns.clone();
        // Where files differ in their conventions, one line can mean two things.
        let is_steady = shown.values().all(|it| it.mixed() == 0);
        let layout = self.layout()?.line_basis().filter(|_| is_steady);
        let sieve = layout.map(|layout| {
            let (settings, renames) = (rules.settings.signature(), &rules.renames);
            sieve.tied_to(format_args!(
                "{layout} {wanted:?} {shown:?} {settings} {renames:?}"
            ))
        });
        self.decode_all(wanted, sieve)
    }

    fn confirm(&self) -> Result<()> {
        self.trusted
            .get()
            .map_or(Ok(()), |trusted| trusted.confirm(self))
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
        layout.doubts_point |= start.has_decimal_commas()
            || self
                .typed
                .get()
                .is_some_and(ColumnProfiles::has_decimal_commas)
            || self.rules.precedents.lock().has_decimal_commas();
        layout.doubts_point &= self.rules.settings.decimal_mark.is_none();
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
