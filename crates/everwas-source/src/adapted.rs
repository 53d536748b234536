//! A file or table whose columns are read under other names, or whose times are in another zone
//! than UTC. Cells of text get their zone where they are parsed.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, TimestampMicrosecondType};
use everwas_core::error::{OrBug, Result};
use everwas_core::types::{convert, is_text, timestamp};
use everwas_core::warning::Warning;
use everwas_rules::time::Time;

use crate::cast::deliver;
use crate::columns::{Column, Usage, Wanted};
use crate::lines::Sieve;
use crate::morsel::{self, Morsels};
use crate::pruning::Condition;
use crate::reader::{DecodedRows, ReadRules, SourceReader, SparkInput};
use crate::text::cells::CellKind;
use crate::text::standalone;

struct Adapted {
    inner: Arc<dyn SourceReader>,
    rules: Arc<ReadRules>,
    /// What messages call it.
    place: String,
    /// The columns of the table that it is a part of.
    of_table: Option<Arc<[Column]>>,
}

/// The reader that follows the renames and the zone of `rules`.
pub(crate) fn adapt(
    inner: Arc<dyn SourceReader>,
    rules: &Arc<ReadRules>,
    name: &str,
    of_table: Option<Arc<[Column]>>,
) -> Arc<dyn SourceReader> {
    if rules.renames.is_empty() && (rules.settings.zone().is_none() || inner.is_text()) {
        return inner;
    }
    Arc::new(Adapted {
        inner,
        rules: Arc::clone(rules),
        place: format!("`{name}`"),
        of_table,
    })
}

impl Adapted {
    /// Whether a column of the type `own` gives times that have no offset.
    fn is_local(&self, own: &DataType, wanted: &Wanted) -> bool {
        let gives_times = matches!(wanted.data_type, DataType::Timestamp(..));
        self.rules.settings.zone().is_some()
            && !self.inner.is_text()
            && gives_times
            && (matches!(own, DataType::Timestamp(_, None)) || is_text(own))
    }

    fn localized(&self, values: &ArrayRef, wanted: &Wanted) -> Result<ArrayRef> {
        let settings = &self.rules.settings;
        if let Some(strings) = values.as_string_view_opt() {
            let to = (&wanted.data_type, wanted.is_cast);
            let parsed = standalone::parse(strings, CellKind::Typed, to, settings, &self.place)?;
            return parsed.into_column(wanted);
        }
        let zone = settings.zone().unwrap_or_default();
        let clocks = convert(values, &timestamp()).or_bug()?;
        let times = clocks
            .as_primitive::<TimestampMicrosecondType>()
            .unary::<_, TimestampMicrosecondType>(|it| {
                Time::from_micros(it).from_clock_in(zone).micros()
            });
        deliver(
            &(Arc::new(times.with_data_type(timestamp())) as _),
            wanted,
            &self.place,
        )
    }

    /// Has `read` ask the inner reader in its own terms.
    fn read_by(
        self: Arc<Self>,
        wanted: Arc<[Wanted]>,
        condition: &Condition,
        read: impl FnOnce(
            Arc<dyn SourceReader>,
            Arc<[Wanted]>,
            &Condition,
        ) -> Result<Morsels<DecodedRows>>,
    ) -> Result<Morsels<DecodedRows>> {
        let own = self.own_columns()?;
        let places = self.rules.renames.places(own.iter().map(|it| &it.name));
        let own_column = |name: &str| Some(&own[*places.get(&name.to_lowercase())?]);
        let mut asked = wanted.to_vec();
        let mut local = Vec::new();
        for (place, asked) in asked.iter_mut().enumerate() {
            let Some(column) = own_column(&asked.name) else {
                // If the file has this name, it is the earlier one of another column.
                asked.name.push('\0');
                continue;
            };
            asked.name.clone_from(&column.name);
            if column
                .data_type
                .as_ref()
                .is_some_and(|own| self.is_local(own, asked))
            {
                asked.data_type = column.held_as();
                asked.is_cast = false;
                local.push(place);
            }
        }
        // Statistics are of the times as they are stored.
        let condition = condition.renamed(&|name| {
            let own = &own_column(name)?.name;
            local
                .iter()
                .all(|place| asked[*place].name != *own)
                .then(|| own.clone())
        });
        let chunks = read(Arc::clone(&self.inner), asked.into(), &condition)?;
        Ok(morsel::map(chunks, move |mut rows: DecodedRows| {
            for place in &local {
                if let Some(values) = &mut rows.columns[*place] {
                    *values = self.localized(values, &wanted[*place])?;
                }
            }
            Ok(rows)
        }))
    }

    fn own_columns(&self) -> Result<Arc<[Column]>> {
        match &self.of_table {
            Some(columns) => Ok(Arc::clone(columns)),
            None => Ok(Arc::clone(&self.inner)
                .columns(&self.rules.usage, 1)?
                .into()),
        }
    }
}

impl SourceReader for Adapted {
    /// The columns under the file's own names.
    fn columns(self: Arc<Self>, usage: &Usage, threads: usize) -> Result<Vec<Column>> {
        Arc::clone(&self.inner).columns(usage, threads)
    }

    fn read(
        self: Arc<Self>,
        wanted: Arc<[Wanted]>,
        condition: &Condition,
    ) -> Result<Morsels<DecodedRows>> {
        self.read_by(wanted, condition, SourceReader::read)
    }

    fn read_lines(
        self: Arc<Self>,
        wanted: Arc<[Wanted]>,
        sieve: Sieve,
    ) -> Result<Morsels<DecodedRows>> {
        self.read_by(wanted, &Condition::ALWAYS, |inner, asked, _| {
            inner.read_lines(asked, sieve)
        })
    }

    fn confirm(&self) -> Result<()> {
        self.inner.confirm()
    }

    fn estimated_rows(&self) -> Option<u64> {
        self.inner.estimated_rows()
    }

    fn is_text(&self) -> bool {
        self.inner.is_text()
    }

    fn note_conventions(&self) {
        self.inner.note_conventions();
    }

    fn first_misfit(&self, column: &str) -> Result<Option<(u64, String)>> {
        let own = self.own_columns()?;
        let places = self.rules.renames.places(own.iter().map(|it| &it.name));
        let place = places.get(&column.to_lowercase());
        self.inner
            .first_misfit(place.map_or(column, |at| &own[*at].name))
    }

    fn on_spark(&self) -> Result<SparkInput> {
        self.inner.on_spark()
    }

    fn check(&self) -> Result<()> {
        self.inner.check()
    }

    fn warnings(&self) -> Vec<Warning> {
        self.inner.warnings()
    }
}
