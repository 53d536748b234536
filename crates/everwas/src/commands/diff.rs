//! `everwas diff`: what differs between two times of a history.

use std::io::Write;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, StringViewArray, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::{DataType, Field, Schema};
use everwas_core::error::{OrBug, Result};
use everwas_core::rows;
use everwas_rules::names;
use everwas_rules::names::quoted;
use everwas_rules::time::Time;
use everwas_sql::Catalog;
use everwas_sql::validity::{holds_at, in_grain, is_open, time_sql};
use everwas_table::journal::TIME;

use super::plan::Change;
use crate::output::{Format, Highlight, RowWriter};
use crate::project::Project;
use crate::reading::history::{StoredHistory, with_history};
use crate::reading::keyed::{Keyed, alias};
use crate::reading::overwritten::{self, OVERWRITTEN, is_overwritten};
use crate::reading::versions::VersionRows;

const OWN_COLUMNS: [&str; 4] = ["change", "column", "before", "after"];

/// One row of the result.
struct DiffLine {
    change: Change,
    /// A row that has the key.
    row: usize,
    /// The column, and its values before and after.
    cells: [Option<String>; 3],
}

impl Project {
    /// Writes what differs between the history at `from` and at `to`, in the order of the keys.
    ///
    /// The columns are `change`, those of the key, `column`, `before` and `after`. A key that was
    /// `added` or `removed` takes one row, and one that `changed` takes one for each column that
    /// differs. The ingest column is left out. In a history of snapshots, an overwritten column
    /// has the value that it had at each time.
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
    /// let mut csv = Vec::new();
    /// let from = "2024-03-01".parse()?;
    /// let to = "2024-03-02".parse()?;
    /// project.diff("shop.menu", from, to, Format::Csv, &mut csv)?;
    /// let expected = concat!(
    ///     "change,id,column,before,after\n",
    ///     "changed,1,price,18.50,19.50\n",
    ///     "removed,2,,,\n",
    ///     "removed,3,,,\n",
    /// );
    /// assert_eq!(String::from_utf8(csv)?, expected);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn diff(
        &self,
        model: &str,
        from: Time,
        to: Time,
        format: Format,
        out: impl Write + Send,
    ) -> Result<()> {
        // The journal's rows reach the query through a file that only this machine has.
        let history = self.find_model(model)?.sound()?.definition.kind.history();
        let project = match history {
            Some(history) if !history.overwritten.is_empty() => {
                &self.clone().with_engine("embedded")?
            }
            Some(_) | None => self,
        };
        with_history(project, model, None, |history| {
            let keyed = &history.keyed;
            let engine = history.engine;
            let query =
                match overwritten::session(engine, history.model, history.table, from.min(to))? {
                    Some(session) => keyed.plan(&session, &with_overwritten(&history, from, to))?,
                    None => keyed.plan(&engine.session, &sql(&history, from, to))?,
                };
            let text = |name: &str| Field::new(name, DataType::Utf8View, true);
            let mut fields = OWN_COLUMNS.map(text).to_vec();
            for (index, part) in keyed.key.iter().enumerate() {
                let is_taken = OWN_COLUMNS.iter().any(|own| names::same(own, &part.label));
                let name = format!("{}{}", if is_taken { "key_" } else { "" }, part.label);
                fields.insert(
                    1 + index,
                    Field::new(name, query.schema().field(index).data_type().clone(), true),
                );
            }
            let schema = Arc::new(Schema::new(fields));

            let mut writer = RowWriter::new(format, &schema, out)?;
            VersionRows::read(keyed, &query, |versions, keys| {
                let lines: Vec<_> = keys
                    .iter()
                    .flat_map(|key| lines(versions, keyed, key))
                    .collect();
                let rows: UInt32Array = lines.iter().map(|line| rows::number(line.row)).collect();
                let changes =
                    StringViewArray::from_iter_values(lines.iter().map(|line| line.change.name()));
                let mut columns: Vec<ArrayRef> = vec![Arc::new(changes)];
                for part in &versions.cells.chunk.columns()[..keyed.key.len()] {
                    columns.push(take(part, &rows, None).or_bug()?);
                }
                for cell in 0..3 {
                    columns.push(Arc::new(
                        lines
                            .iter()
                            .map(|line| line.cells[cell].as_ref())
                            .collect::<StringViewArray>(),
                    ));
                }
                writer.write_highlighted(
                    &rows::batch(&schema, columns, lines.len())?,
                    |row, column| match (lines[row].change, schema.fields().len() - column) {
                        (Change::Changed, 1) => Some(Highlight::Added),
                        (Change::Changed, 2) => Some(Highlight::Removed),
                        (change, _) => (column == 0).then(|| change.highlight()),
                    },
                )
            })?;
            writer.finish()
        })
    }
}

/// A query for the versions that held at just one of the times, flagged if that is `to`. No other
/// version can make a difference.
fn sql(
    StoredHistory {
        keyed, validity, ..
    }: &StoredHistory<'_>,
    from: Time,
    to: Time,
) -> String {
    let early = time_sql(from.min(to));
    let late = time_sql(from.max(to));
    let start = quoted(&validity.valid_from_name);
    let end = quoted(&validity.valid_to_name);
    let open = is_open(validity);
    let until = in_grain(validity, &late);
    let ended = format!(
        "{} AND {end} <= {until} AND NOT {open}",
        holds_at(validity, &early)
    );
    let started = format!(
        "{} AND {start} > {}",
        holds_at(validity, &late),
        in_grain(validity, &early)
    );
    let select = keyed.select(&holds_at(validity, &time_sql(to)));
    format!(
        "SELECT {select} FROM {} WHERE ({ended}) OR ({started}) ORDER BY {}",
        keyed.table,
        keyed.order_list()
    )
}

/// Like [`sql`], with the values that overwritten columns had at each time. Those are in the first
/// row of the version that was overwritten later.
fn with_overwritten(history: &StoredHistory<'_>, from: Time, to: Time) -> String {
    let StoredHistory {
        keyed, validity, ..
    } = history;
    let parts = keyed.key.len();
    let start = parts + keyed.data.len();
    let same = |other: &str| {
        let is_same = |name| format!("(held.{name} IS NOT DISTINCT FROM {other}.{name})");
        let all: Vec<_> = keyed.order().map(alias).map(is_same).collect();
        all.join(" AND ")
    };
    let first_after = |time: Time| {
        format!(
            "(SELECT * FROM (SELECT *, row_number() OVER (PARTITION BY {} ORDER BY {TIME}) AS place \
             FROM (SELECT {}, {TIME} FROM {OVERWRITTEN} WHERE {} > {}) AS later) AS numbered WHERE \
             place = 1)",
            keyed.order_list(),
            keyed.select("true"),
            quoted(&validity.valid_to_name),
            in_grain(validity, &time_sql(time))
        )
    };
    let item = |index: usize| {
        let name = alias(index);
        let column = index.checked_sub(parts).and_then(|at| keyed.data.get(at));
        if column.is_some_and(|column| is_overwritten(history.model, column)) {
            format!("CASE WHEN old.place = 1 THEN old.{name} ELSE held.{name} END AS {name}")
        } else {
            format!("held.{name}")
        }
    };
    let items = (0..start + 2).map(item).collect::<Vec<_>>().join(", ");
    let flag = alias(start + 2);
    let side = |time: Time, other: Time, is_after: bool| {
        format!(
            "SELECT {items}, {is_after} AS {flag} FROM (SELECT {} FROM {} WHERE {}) AS held LEFT JOIN \
             {} AS old ON {} LEFT JOIN {} AS touched ON {} WHERE NOT held.{flag} OR touched.place = 1",
            keyed.select(&holds_at(validity, &time_sql(other))),
            keyed.table,
            holds_at(validity, &time_sql(time)),
            first_after(time),
            same("old"),
            first_after(from.min(to)),
            same("touched")
        )
    };
    format!(
        "{} UNION ALL {} ORDER BY {}",
        side(from, to, false),
        side(to, from, true),
        keyed.order_list()
    )
}

fn lines(versions: &VersionRows<'_>, keyed: &Keyed<'_>, key: &Range<usize>) -> Vec<DiffLine> {
    let columns = &keyed.data;
    let side = |is_after: bool| key.clone().find(|row| versions.flag(*row) == is_after);
    let whole = |change| {
        vec![DiffLine {
            change,
            row: key.start,
            cells: [None, None, None],
        }]
    };
    match (side(false), side(true)) {
        (Some(before), Some(after)) => {
            let line = |column: usize| DiffLine {
                change: Change::Changed,
                row: after,
                cells: [
                    Some(columns[column].clone()),
                    versions.text(before, column),
                    versions.text(after, column),
                ],
            };
            let differing = versions.differences(before, after);
            differing
                .filter(|column| !keyed.is_ingest(&columns[*column]))
                .map(line)
                .collect()
        }
        (None, _) => whole(Change::Added),
        (_, None) => whole(Change::Removed),
    }
}
