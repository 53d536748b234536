//! Files whose values are text.
//!
//! A [`CellLayout`] cuts a file into [`Cells`]. What follows is the same for every format: a pass that
//! profiles the cells finds their types, and a [`CellParser`] makes arrays of them. Conventions such as
//! the decimal mark belong to one column of one file, so the files of a folder may differ in them.

mod cells;
mod chunks;
mod csv;
mod delimited;
mod encoding;
mod excel;
mod header;
mod json;
mod moment;
mod number;
mod parse;
mod profile;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use arrow::array::{ArrayRef, StringViewArray};
use arrow::datatypes::DataType;
use everwas_core::error::{Error, Result};
use everwas_core::types::is_text;
use everwas_core::warning::Warning;
use everwas_rules::names;
use everwas_spark::unsupported;
use parking_lot::Mutex;

use self::cells::{Cell, Cells, CellKind};
use self::parse::{CellParser, SettledConventions};
use self::profile::{ColumnProfile, ColumnProfiles, Conventions};
use crate::cast::Outcome;
use crate::columns::{Column, Usage};
use crate::input::Input;
use crate::morsel::Morsels;
use crate::reader::{DecodedRows, Reader, Wanted};
use crate::settings::{Format, SourceSettings};
use crate::spark::{DelimitedLayout, SparkInput};
use crate::{morsel, spark};

/// How one file holds its cells.
trait CellLayout: Send + Sync {
    /// The column names, unless only a pass over the file can tell them.
    fn header(&self) -> Option<Vec<String>>;

    /// The rows, in order, with at least the columns to `keep`.
    fn cells(
        self: Arc<Self>,
        keep: &dyn Fn(&str) -> bool,
        extent: Extent,
    ) -> Result<Morsels<Cells>>;

    /// Whether it is laid out as spreadsheets do where the comma is the decimal mark.
    fn leans_to_comma(&self) -> bool {
        false
    }

    fn estimated_rows(&self) -> u64;

    /// How Spark can read it, or else what about it Spark cannot read.
    fn on_spark(&self) -> Result<DelimitedLayout, &'static str> {
        Err("this format")
    }

    fn warnings(&self) -> Vec<Warning>;
}

/// How much of a file the caller will take.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Extent {
    /// Only the first piece, which should be small.
    Start,
    Whole,
}

pub(crate) struct TextFile {
    input: Input,
    format: Format,
    settings: Arc<SourceSettings>,
    layout: OnceLock<Result<Arc<dyn CellLayout>>>,
    /// Of the first rows. These nearly always show a column's conventions, and then the file is
    /// read just once.
    start: OnceLock<Result<ColumnProfiles>>,
    /// Of every cell.
    whole: OnceLock<Result<ColumnProfiles>>,
    /// Whether the pass that found its types came on a column with decimal commas.
    has_commas: AtomicBool,
}

impl TextFile {
    pub(crate) fn new(input: Input, format: Format, settings: Arc<SourceSettings>) -> Self {
        let (layout, start, whole) = Default::default();
        Self {
            input,
            format,
            settings,
            layout,
            start,
            whole,
            has_commas: false.into(),
        }
    }

    fn layout(&self) -> Result<Arc<dyn CellLayout>> {
        let open = || -> Result<Arc<dyn CellLayout>> {
            Ok(match self.format {
                Format::Json => Arc::new(json::Json::open(self.input.clone(), &self.settings)?),
                Format::Xlsx => Arc::new(excel::Sheet::open(&self.input, &self.settings)?),
                _ => Arc::new(csv::Csv::open(self.input.clone(), &self.settings)?),
            })
        };
        self.layout.get_or_init(open).clone()
    }

    /// With `typed`, it looks only as far as it must to find the types of those columns. Without,
    /// at every cell.
    fn profile(&self, typed: Option<&Usage>, extent: Extent, threads: usize) -> Result<ColumnProfiles> {
        let keep = |name: &str| typed.is_none_or(|usage| usage.needs_type(name));
        let pieces = self
            .layout()?
            .cells(&keep, extent)?
            .take(if extent == Extent::Start {
                1
            } else {
                usize::MAX
            });
        let numbered = pieces
            .enumerate()
            .map(|(number, piece)| Box::new(piece.map(move |cells| Ok((number, cells?)))) as _);
        let found = Mutex::new(Vec::new());
        morsel::drive(Box::new(numbered), threads, &|(number, cells): (
            usize,
            Cells,
        )| {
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
        })?;
        let mut found = found.into_inner();
        found.sort_by_key(|(number, _)| *number);
        let mut all = ColumnProfiles::default();
        for (_, profiles) in found {
            all.merge(profiles);
        }
        Ok(all)
    }

    fn shown(&self, column: &str) -> Result<Conventions> {
        let start = self
            .start
            .get_or_init(|| self.profile(None, Extent::Start, 1));
        let profile = start.as_ref().map_err(Clone::clone)?.get(column);
        Ok(profile.map_or_else(Conventions::default, |profile| Conventions {
            mark: profile.mark.first,
            order: profile.order.first,
        }))
    }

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
                mark: mark.first.filter(|_| !mark.is_mixed),
                order: order.first.filter(|_| !order.is_mixed),
            },
            assumes_point: !mark.is_mixed && !has_commas,
            assumes_day_first: !order.is_mixed,
        })
    }

    fn decode(&self, cells: &Cells, wanted: &Wanted) -> Result<Option<ArrayRef>> {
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
            set: style_of(&self.settings),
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
        finish(parser.parse(&column, &wanted.data_type)?, wanted).map(Some)
    }
}

impl Reader for TextFile {
    fn columns(self: Arc<Self>, usage: &Usage, threads: usize) -> Result<Vec<Column>> {
        let layout = self.layout()?;
        let header = layout.header();
        if self.input.is_for_spark {
            self.on_spark()?;
            spark::check_inference(
                &self.input.label,
                self.input.size,
                header.as_deref().unwrap_or_default(),
                usage,
            )?;
        }
        let needs_pass = header
            .as_ref()
            .is_none_or(|names| names.iter().any(|name| usage.needs_type(name)));
        let pass = needs_pass.then(|| self.profile(Some(usage), Extent::Whole, threads));
        let profiles = pass.transpose()?.unwrap_or_default();
        self.has_commas
            .fetch_or(profiles.has_decimal_commas(), Ordering::Relaxed);
        let column = |name: String| {
            let profile = profiles.get(&name).filter(|_| usage.needs_type(&name));
            let data_type = profile.map(|profile| {
                profile.data_type(style_of(&self.settings), layout.leans_to_comma())
            });
            Column { name, data_type }
        };
        let names =
            header.unwrap_or_else(|| profiles.list.iter().map(|(name, _)| name.clone()).collect());
        Ok(names.into_iter().map(column).collect())
    }

    fn read(self: Arc<Self>, wanted: Arc<[Wanted]>) -> Result<Morsels<DecodedRows>> {
        let keep = |name: &str| wanted.iter().any(|wanted| names::same(&wanted.name, name));
        let pieces = self.layout()?.cells(&keep, Extent::Whole)?;
        Ok(morsel::map(pieces, move |cells: Cells| {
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
        let start = self
            .start
            .get_or_init(|| self.profile(None, Extent::Start, 1))
            .as_ref()
            .map_err(Clone::clone)?;
        layout.doubts_point |=
            start.has_decimal_commas() || self.has_commas.load(Ordering::Relaxed);
        layout.doubts_point &= self.settings.decimal_mark.is_none();
        Ok(SparkInput::Delimited {
            layout,
            url: self.input.url_for_spark()?,
        })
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

fn style_of(settings: &SourceSettings) -> Conventions {
    Conventions {
        mark: settings.decimal_mark,
        order: settings.date_order,
    }
}

fn finish(outcome: Outcome, wanted: &Wanted) -> Result<ArrayRef> {
    if wanted.is_cast {
        outcome.pack()
    } else {
        outcome.check(&wanted.name, false)
    }
}

/// Parses cells that have no file to settle their conventions.
fn parse_alone(
    cells: &[Option<Cell<'_>>],
    to: &DataType,
    set: Conventions,
    may_round: bool,
    place: &str,
) -> Result<Outcome> {
    let settled = SettledConventions {
        conventions: Conventions::default(),
        assumes_point: true,
        assumes_day_first: true,
    };
    let parser = CellParser {
        set,
        shown: Conventions::default(),
        settle: &|| Ok(settled),
        may_round,
        place: &|_| place.into(),
    };
    parser.parse(cells, to)
}

/// The type of a value in a folder's name.
pub(crate) fn type_of(text: Option<&str>, settings: &SourceSettings) -> DataType {
    let mut profile = ColumnProfile::default();
    if let Some(text) = text {
        profile.add(Cell {
            text,
            kind: CellKind::Plain,
        });
    }
    profile.data_type(style_of(settings), false)
}

/// A value in a folder's name, as one row.
pub(crate) fn parse_one(
    text: &str,
    wanted: &Wanted,
    settings: &SourceSettings,
    place: &str,
) -> Result<ArrayRef> {
    let cell = Some(Cell {
        text,
        kind: CellKind::Plain,
    });
    finish(
        parse_alone(
            &[cell],
            &wanted.data_type,
            style_of(settings),
            wanted.is_cast,
            place,
        )?,
        wanted,
    )
}

/// Casts strings that are no cells of a text file. Their numbers must be written as in SQL.
pub(crate) fn parse_strings(
    strings: &StringViewArray,
    to: &DataType,
    place: &str,
) -> Result<Outcome> {
    let cells: Vec<_> = strings
        .iter()
        .map(|text| {
            text.map(|text| Cell {
                text,
                kind: CellKind::Typed,
            })
        })
        .collect();
    parse_alone(&cells, to, Conventions::default(), true, place)
}
