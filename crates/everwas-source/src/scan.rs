//! Some columns of some files of a source, as Arrow records.

use std::iter;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, RecordBatch, StringViewArray, TimestampMicrosecondArray, UInt32Array, new_null_array,
};
use arrow::compute::take;
use arrow::datatypes::SchemaRef;
use everwas_core::error::{OrBug, Result};
use everwas_core::rows;
use everwas_rules::time::Time;

use crate::cast::deliver;
use crate::columns::Wanted;
use crate::content::Digester;
use crate::file_name::{FILE_NAME, FILE_TIME};
use crate::lines::{KnownLines, LINE, Line, Lines, Sieve, Sift, Sifted};
use crate::morsel::Morsels;
use crate::pruning::Condition;
use crate::reader::DecodedRows;
use crate::source::{Source, SourcePart};
use crate::text::cells::CellKind;
use crate::text::standalone;
use crate::trust::Trust;
use crate::{file_name, morsel};

/// One pass of a query over a source.
#[derive(Debug)]
pub struct Scan {
    source: Arc<Source>,
    schema: SchemaRef,
    /// What is asked of the files. A query that casts a column twice has it parsed once.
    wanted: Arc<[Wanted]>,
    /// The same, under the columns' current names.
    asked: Arc<[Wanted]>,
    /// For each field of the schema, its place in `wanted`. One with none is not needed, and is
    /// left NULL.
    places: Vec<Option<usize>>,
    /// Rows that do not meet it may be left out.
    condition: Condition,
    /// What digests the rows on their way, and the place of each of its columns in `wanted`.
    digester: Option<(Arc<Digester>, Vec<usize>)>,
    lines: Option<Lines>,
}

impl Scan {
    /// `columns` has an entry for each field of `schema`. With `lines`, the records have [`LINE`]
    /// after those.
    pub fn new<'a>(
        source: Arc<Source>,
        schema: SchemaRef,
        columns: impl Iterator<Item = Option<&'a Wanted>>,
        condition: Condition,
        digester: Option<Arc<Digester>>,
        lines: Option<Lines>,
    ) -> Arc<Self> {
        let mut wanted = Vec::new();
        let mut place = |column: &Wanted| {
            wanted
                .iter()
                .position(|earlier| earlier == column)
                .unwrap_or_else(|| {
                    wanted.push(column.clone());
                    wanted.len() - 1
                })
        };
        let places = columns.map(|column| column.map(&mut place)).collect();
        let digester = digester.map(|digester| {
            let places = digester.columns.iter().map(&mut place).collect();
            (digester, places)
        });
        // A digest is of all the rows.
        let condition = if digester.is_some() {
            Condition::ALWAYS
        } else {
            condition
        };
        let mut asked = wanted.clone();
        for Wanted { name, .. } in &mut asked {
            if source.rules.renames.current(name) != name {
                *name = source.current_name(name).to_owned();
            }
        }
        Arc::new(Self {
            source,
            schema: match lines {
                Some(_) => rows::extended(&schema, LINE, Line::TYPE),
                None => schema,
            },
            lines,
            asked: asked.into(),
            wanted: wanted.into(),
            places,
            condition,
            digester,
        })
    }

    /// The records of these files, in order, each with the index of its file.
    pub fn morsels(self: Arc<Self>, files: Vec<usize>) -> Morsels<(usize, RecordBatch)> {
        Box::new(files.into_iter().flat_map(move |index| {
            Arc::clone(&self)
                .file(index)
                .unwrap_or_else(|error| Box::new(iter::once(morsel::failed(error))))
        }))
    }

    fn file(self: Arc<Self>, index: usize) -> Result<Morsels<(usize, RecordBatch)>> {
        let part = self
            .source
            .parts
            .get(index)
            .ok_or("no such file")
            .or_bug()?;
        let from_path: Vec<_> = self
            .wanted
            .iter()
            .map(|wanted| self.in_path(part, wanted))
            .collect::<Result<_>>()?;
        let (reader, asked) = (Arc::clone(&part.reader), Arc::clone(&self.asked));
        let chunks = match &self.lines {
            Some(lines) => reader.read_lines(asked, self.sieve(index, lines, &from_path)?)?,
            None => reader.read(asked, &self.condition)?,
        };
        Ok(morsel::map(chunks, move |decoded| {
            Ok((index, self.assemble(index, decoded, &from_path)?))
        }))
    }

    /// The sieve of one file. The lines that it holds back still count in the file's digest.
    fn sieve(&self, file: usize, lines: &Lines, from_path: &[Option<ArrayRef>]) -> Result<Sieve> {
        let trust = self.source.rules.trust.clone();
        let digester = self.digester.as_ref().map(|(it, _)| Arc::clone(it));
        let of_path = self.sum_of_path(file, from_path)?;
        let sift = |(known, trust): (Arc<dyn KnownLines>, Trust)| -> Sift {
            Arc::new(move |hashes| {
                let Sifted { unknown, contents } = known.sift(hashes)?;
                if unknown.len() < hashes.len() {
                    trust.note_use();
                }
                if let Some((digester, of_path)) = digester.as_ref().zip(of_path) {
                    digester.add(file, &contents, of_path);
                }
                Ok(unknown)
            })
        };
        let types = self.source.columns.iter().map(|it| &it.data_type);
        let types: Vec<_> = types.collect();
        let sieve = Sieve::new(lines.known.clone().zip(trust).map(sift));
        Ok(sieve.tied_to(format_args!("{} {types:?}", lines.basis)))
    }

    /// What the digester adds up of some rows of a file, given a column for each of `wanted`.
    fn sums(&self, file: usize, rows: usize, all: &[Option<ArrayRef>]) -> Result<Option<Vec<u64>>> {
        let Some((digester, places)) = &self.digester else {
            return Ok(None);
        };
        digester.sums(file, rows, places.iter().map(|place| all[*place].clone()))
    }

    fn sum_of_path(&self, file: usize, from_path: &[Option<ArrayRef>]) -> Result<Option<u64>> {
        Ok(self.sums(file, 1, from_path)?.map(|sums| sums[0]))
    }

    /// Puts a chunk's columns in the order of the schema. One that the file lacks gets the value
    /// from its path, or else NULL.
    fn assemble(
        &self,
        file: usize,
        decoded: DecodedRows,
        from_path: &[Option<ArrayRef>],
    ) -> Result<RecordBatch> {
        let DecodedRows {
            rows,
            mut columns,
            lines,
        } = decoded;
        for (column, value) in columns.iter_mut().zip(from_path) {
            if let (None, Some(value)) = (&column, value) {
                *column = Some(take(value, &UInt32Array::from_value(0, rows), None).or_bug()?);
            }
        }
        let sums = self.sums(file, rows, &columns)?.unwrap_or_default();
        if let Some((digester, _)) = self.digester.as_ref().filter(|_| !sums.is_empty()) {
            digester.add(file, &sums, 0);
        }
        let fields = self.places.iter().zip(self.schema.fields());
        let columns = fields.map(|(place, field)| {
            let found = place.and_then(|place| columns[place].clone());
            found.unwrap_or_else(|| new_null_array(field.data_type(), rows))
        });
        let mut columns: Vec<_> = columns.collect();
        if self.lines.is_some() {
            let of_path = self.sum_of_path(file, from_path)?.unwrap_or(0);
            columns.push(Line::column((0..rows).map(|row| Line {
                hash: lines.get(row).copied().unwrap_or(0),
                content: sums.get(row).map_or(0, |sum| sum.wrapping_sub(of_path)),
            }))?);
        }
        rows::batch(&self.schema, columns, rows)
    }

    /// The value that a file's path gives a column, as one row. It is used if the file lacks the
    /// column.
    fn in_path(&self, part: &SourcePart, wanted: &Wanted) -> Result<Option<ArrayRef>> {
        if !self.source.kind.facts().has_path_columns {
            return Ok(None);
        }
        let name = part.file.name.as_str();
        let place = || format!("`{name}` of `{}`", self.source.name);
        let is_hidden = || self.source.is_hidden(&wanted.name);
        let value: ArrayRef = match wanted.name.as_str() {
            FILE_NAME if is_hidden() => Arc::new(StringViewArray::from(vec![name])),
            FILE_TIME if is_hidden() => {
                let time = self.source.settings().file_time(name).map(Time::micros);
                Arc::new(TimestampMicrosecondArray::from(vec![time]).with_timezone("UTC"))
            }
            column => {
                let Some(value) = file_name::folder_value(name, column) else {
                    return Ok(None);
                };
                let value = StringViewArray::from(vec![value]);
                let to = (&wanted.data_type, wanted.is_cast);
                let settings = self.source.settings();
                let parsed = standalone::parse(&value, CellKind::Plain, to, settings, &place())?;
                return parsed.into_column(wanted).map(Some);
            }
        };
        deliver(&value, wanted, &place()).map(Some)
    }
}
