//! A plan's samples as rows for people.

use std::collections::BTreeMap;
use std::io::Write;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use everwas_core::error::{OrBug, Result};

use super::{Change, ColumnPlan, ModelPlan, Sample};
use crate::output::{Format, Highlight, RowWriter};

/// Further columns are shown only if they are part of the key or drive a change.
const LEADING_COLUMNS: usize = 6;
const CELL_CHARS: usize = 40;

impl ModelPlan {
    /// Writes the samples for people to read: a changed cell shows both values, and long ones are
    /// cut.
    pub fn write_samples(&self, format: Format, out: impl Write + Send) -> Result<()> {
        let column = |name: &str, cell: &dyn Fn(&Sample) -> String| -> (String, ArrayRef) {
            (
                name.to_owned(),
                Arc::new(StringArray::from_iter_values(self.samples.iter().map(cell))),
            )
        };
        let mut columns = vec![column("change", &|sample| sample.change.name().to_owned())];
        if self.samples.iter().any(|sample| sample.time.is_some()) {
            columns.push(column("at", &|sample| {
                sample.time.map(|time| time.to_string()).unwrap_or_default()
            }));
        }
        let is_shown = |(index, column): &(usize, &ColumnPlan)| {
            let drives = column.changes > 0
                && self
                    .samples
                    .iter()
                    .any(|sample| sample.differs(&column.name));
            *index < LEADING_COLUMNS || column.is_key || column.is_new || drives
        };
        let shown: Vec<_> = self
            .columns
            .iter()
            .enumerate()
            .filter(is_shown)
            .map(|(_, column)| &column.name)
            .collect();
        let first = columns.len();
        columns.extend(
            shown
                .iter()
                .map(|name| column(name, &|sample| sample.cell(name))),
        );

        let chunk = RecordBatch::try_from_iter(columns).or_bug()?;
        let mut writer = RowWriter::new(format, chunk.schema_ref(), out)?;
        writer.write_highlighted(&chunk, |row, column| {
            match (&self.samples[row], column.checked_sub(first)) {
                (sample, Some(column)) => {
                    sample.differs(shown[column]).then_some(Highlight::Changed)
                }
                (sample, None) => (column == 0).then(|| sample.change.highlight()),
            }
        })?;
        writer.finish()
    }
}

impl Sample {
    fn differs(&self, column: &str) -> bool {
        self.before
            .as_ref()
            .zip(self.after.as_ref())
            .is_some_and(|(before, after)| before.get(column) != after.get(column))
    }

    fn cell(&self, column: &str) -> String {
        let text = |row: &Option<BTreeMap<String, Option<String>>>| {
            let text = row
                .as_ref()
                .and_then(|row| row.get(column)?.as_deref())
                .unwrap_or("NULL");
            text.char_indices()
                .nth(CELL_CHARS)
                .map_or_else(|| text.to_owned(), |(end, _)| format!("{}…", &text[..end]))
        };
        match self.change {
            Change::Removed => text(&self.before),
            _ if self.differs(column) => format!("{} → {}", text(&self.before), text(&self.after)),
            _ => text(&self.after),
        }
    }
}
