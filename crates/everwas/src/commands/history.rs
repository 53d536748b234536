//! `everwas history`: the versions of one key.

use std::io::Write;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringViewArray};
use arrow::compute::concat_batches;
use arrow::datatypes::DataType;
use everwas_core::error::{Error, OrBug, Result};
use everwas_core::types::{convert, sql_name};
use everwas_rules::names::quoted;
use everwas_rules::time::Time;
use everwas_sql::validity::text_sql;

use crate::output::{CellTexts, Format, Highlight, RowWriter};
use crate::project::Project;
use crate::reading::history::{StoredHistory, with_history};
use crate::reading::keyed::Part;
use crate::reading::versions::Cells;

impl Project {
    /// Writes one key's versions, with all columns, oldest first. Returns how many there are.
    ///
    /// `key` has one value for each part of the `unique_key`, as text, or `None` for NULL.
    ///
    /// ```
    /// # use everwas::{Format, Project, RunOptions};
    /// # let folder = tempfile::tempdir()?;
    /// let project = Project::init(folder.path())?;
    /// project.run(&RunOptions::default().execution_time("2024-03-01".parse()?))?;
    /// let export = folder.path().join("sources/exports/menu.csv");
    /// std::fs::write(export, "id,name,price\n1,Dumplings,19.50\n")?;
    /// project.run(&RunOptions::default().execution_time("2024-03-02".parse()?))?;
    ///
    /// let out = std::io::stdout();
    /// assert_eq!(project.history("shop.menu", &[Some("1")], Format::Table, out)?, 2);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn history(
        &self,
        model: &str,
        key: &[Option<&str>],
        format: Format,
        out: impl Write + Send,
    ) -> Result<u64> {
        self.write_history(model, key, None, format, out)
    }

    /// [`history`](Self::history), as it stood at `known_at`: before the later runs and repairs.
    pub fn history_known_at(
        &self,
        model: &str,
        key: &[Option<&str>],
        known_at: Time,
        format: Format,
        out: impl Write + Send,
    ) -> Result<u64> {
        self.write_history(model, key, Some(known_at), format, out)
    }

    fn write_history(
        &self,
        model: &str,
        key: &[Option<&str>],
        known_at: Option<Time>,
        format: Format,
        out: impl Write + Send,
    ) -> Result<u64> {
        with_history(self, model, known_at, |history| {
            let StoredHistory {
                engine,
                keyed,
                validity,
                ..
            } = &history;
            if key.len() != keyed.key.len() {
                let parts: Vec<_> = keyed
                    .key
                    .iter()
                    .map(|part| format!("`{}`", part.label))
                    .collect();
                return Err(Error::project(format!(
                    "the key of `{model}` is {}",
                    parts.join(", ")
                ))
                .with_hint(format!(
                    "give one value for each part, {} in all",
                    parts.len()
                )));
            }
            let tests = keyed
                .key
                .iter()
                .zip(key)
                .map(|(part, value)| history.equals(part, *value));
            let tests = tests.collect::<Result<Vec<_>>>()?.join(" AND ");
            let from = quoted(&validity.valid_from_name);
            let query = keyed.plan(
                &engine.session,
                &format!(
                    "SELECT * FROM {} WHERE {tests} ORDER BY {from}",
                    keyed.table
                ),
            )?;
            let mut chunks = Vec::new();
            query.read_in_order(&mut |chunk| {
                chunks.push(chunk);
                Ok(())
            })?;
            let versions = concat_batches(&query.schema(), &chunks).or_bug()?;

            let cells = Cells::new(&versions)?;
            let mut writer = RowWriter::new(format, &query.schema(), out)?;
            writer.write_highlighted(&versions, |row, column| {
                let name = versions.schema_ref().field(column).name();
                let is_value = keyed.data.contains(name) && !keyed.is_ingest(name);
                (row > 0 && is_value && !cells.same(column, row - 1, row))
                    .then_some(Highlight::Changed)
            })?;
            writer.finish()?;
            Ok(versions.num_rows() as u64)
        })
    }
}

impl StoredHistory<'_> {
    /// The condition that a part of the key has this value.
    fn equals(&self, part: &Part, text: Option<&str>) -> Result<String> {
        let Some(text) = text else {
            return Ok(format!("{} IS NULL", part.sql));
        };
        let data_type = if let Ok(field) = self.schema.field_with_name(&part.label) {
            field.data_type().clone()
        } else {
            let query = self.keyed.plan(
                &self.engine.session,
                &format!("SELECT {} FROM {}", part.sql, self.keyed.table),
            )?;
            query.schema().field(0).data_type().clone()
        };
        let name = sql_name(&data_type);
        let value = spelt(text, &data_type).ok_or_else(|| {
            Error::project(format!("`{}` is {name}, and '{text}' is not", part.label))
                .with_hint("give the value as `everwas query` prints it")
        })?;
        let equals = |value: &str| format!("{} = CAST({} AS {name})", part.sql, text_sql(value));
        Ok(if data_type.is_floating() && value.parse() == Ok(0.0) {
            format!("({} OR {})", equals("0.0"), equals("-0.0"))
        } else {
            equals(&value)
        })
    }
}

/// The plain spelling of a value, if the type holds it exactly. Rounding it would find another key.
fn spelt(text: &str, data_type: &DataType) -> Option<String> {
    let array: ArrayRef = Arc::new(StringViewArray::from(vec![text]));
    match data_type {
        DataType::Utf8View | DataType::BinaryView => return Some(text.to_owned()),
        DataType::Timestamp(..) => return text.parse::<Time>().ok().map(|time| time.to_string()),
        DataType::Date32 => {
            return text
                .parse::<Time>()
                .ok()
                .filter(|time| time.start_of_day() == *time)
                .map(Time::day_text);
        }
        DataType::Decimal128(_, scale) => {
            let fraction = text
                .trim()
                .split_once('.')
                .map_or("", |(_, fraction)| fraction)
                .trim_end_matches('0');
            if fraction.len() > usize::from(scale.unsigned_abs()) {
                return None;
            }
        }
        _ => {}
    }
    let value = RecordBatch::try_from_iter([("value", convert(&array, data_type).ok()?)]).ok()?;
    CellTexts::new(&value).ok()?.get(0, 0)
}
