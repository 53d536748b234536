//! A history as it stood after an earlier entry of its log, as a query on its rows and its entries.
//!
//! A key and a start name a version, and its first later entry tells how it stood:
//!
//! | First entry | The version then |
//! | --- | --- |
//! | None | Its row, as it is now |
//! | Opened | It did not exist |
//! | Dropped | The row in that entry |
//! | Closed | Open, with the values of the entry that later dropped it, or else of its row |

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use datafusion::logical_expr::type_coercion::binary::comparison_coercion;
use everwas_core::error::Result;
use everwas_core::types::{sql_name, stored_type};
use everwas_rules::model::Validity;
use everwas_rules::names::{self, TableName, quoted};
use everwas_rules::time::Time;
use everwas_source::Source;
use everwas_table::journal::{self, Action};
use everwas_table::{Recall, Table};

use super::Session;
use crate::catalog::ProjectModel;
use crate::validity::{in_grain, table_sql, text_sql, time_sql, validity_of};

/// In [`Entries::sql`], the column with the entry of the log that made each entry.
pub const RUN: &str = "_everwas_logged";
/// The column with the number of its [`Action`].
pub const ACTION: &str = "_everwas_action";

/// Some entries of a history, ready to be queried.
pub struct Entries {
    /// A query for them, with the table's columns, [`RUN`] and [`ACTION`].
    pub sql: String,
    /// The tables that it names.
    pub sources: BTreeMap<TableName, Arc<Source>>,
    /// The columns that it has of the table, in types that hold all of their values.
    columns: Schema,
}

/// A column of the table or of an earlier layout: what it is called now, and how it is stored.
type Stored = (String, Field);

fn own_columns(table: &Table) -> Vec<Stored> {
    let fields = table.schema.fields().iter();
    fields
        .map(|it| (it.name().clone(), Field::clone(it)))
        .collect()
}

fn layout(table: &Table, number: Option<usize>) -> Result<Vec<Stored>> {
    let Some(layout) = number.and_then(|at| table.state.known.layouts.get(at)) else {
        return Ok(own_columns(table));
    };
    let schema = layout.columns()?;
    let fields = schema.fields().iter().map(|field| Field::clone(field));
    Ok(layout.names.iter().cloned().zip(fields).collect())
}

/// All of these columns, each in a type that holds the values of the others of its name.
fn widest<'a>(columns: impl IntoIterator<Item = &'a Stored>) -> Schema {
    let mut fields: Vec<Field> = Vec::new();
    let mut places = BTreeMap::new();
    for (name, stored) in columns {
        let at = *places.entry(name.to_lowercase()).or_insert(fields.len());
        let Some(field) = fields.get_mut(at) else {
            fields.push(stored.clone().with_name(name));
            continue;
        };
        let (ours, theirs) = (field.data_type(), stored.data_type());
        if ours != theirs {
            let both = comparison_coercion(ours, theirs).and_then(|it| stored_type(&it));
            let both = both.filter(|_| !ours.is_string() && !theirs.is_string());
            field.set_data_type(both.unwrap_or(DataType::Utf8View));
        }
    }
    Schema::new(fields)
}

/// A `SELECT` list of the `wanted` columns, from a table that has those that are `stored`.
fn converted(stored: &[Stored], wanted: &Schema) -> String {
    let index = names::Index::of(stored.iter().map(|(name, _)| name));
    let item = |field: &Arc<Field>| {
        let value = match index.find(field.name()).map(|at| &stored[at].1) {
            Some(own) if own.data_type() == field.data_type() => quoted(own.name()),
            Some(own) => format!(
                "TRY_CAST({} AS {})",
                quoted(own.name()),
                sql_name(field.data_type())
            ),
            None => format!("CAST(NULL AS {})", sql_name(field.data_type())),
        };
        format!("{value} AS {}", quoted(field.name()))
    };
    wanted
        .fields()
        .iter()
        .map(item)
        .collect::<Vec<_>>()
        .join(", ")
}

impl Entries {
    /// The entries that `recall` chooses. `label` starts the names of their tables.
    pub fn new(label: &TableName, table: &Table, recall: &Recall) -> Result<Self> {
        let mut by_layout = BTreeMap::<_, Vec<_>>::from([(None, Vec::new())]);
        for known in &recall.files {
            by_layout.entry(known.layout).or_default().push(&known.file);
        }
        let layouts = by_layout.keys().map(|number| layout(table, *number));
        let layouts = layouts.collect::<Result<Vec<_>>>()?;
        let columns = widest(layouts.iter().flatten());
        let mut sources = BTreeMap::new();
        let mut selects = Vec::new();
        for (files, stored) in by_layout.values().zip(&layouts) {
            let name = TableName::new([format!("{label}, entries {}", sources.len())]);
            let schema = Schema::new(stored.iter().map(|it| it.1.clone()).collect::<Vec<_>>());
            let schema = journal::with_run(&journal::schema(&schema));
            let source = Source::of_entries(name.to_string(), &table.store, &schema, files)?;
            let facts = files.iter().map(|it| (it.path.as_str(), it.run, it.last));
            let facts = facts.chain([("", 0, Time::EPOCH)]);
            let facts = facts.map(|(path, run, last)| {
                format!(
                    "({}, {run}, CAST({} AS TIMESTAMP))",
                    text_sql(path),
                    time_sql(last)
                )
            });
            selects.push(format!(
                "SELECT {}, {ACTION}, _everwas_time, coalesce(_everwas_run, _everwas_file_run) AS \
                 _everwas_order FROM {} JOIN (VALUES {}) AS files (_everwas_path, _everwas_file_run, \
                 _everwas_last) ON _file_name = _everwas_path WHERE _everwas_time <= _everwas_last",
                converted(stored, &columns),
                table_sql(&name),
                facts.collect::<Vec<_>>().join(", ")
            ));
            sources.insert(name, Arc::new(source));
        }
        let mut runs = vec!["(0, 0)".to_owned()];
        for (orders, run) in &recall.orders {
            runs.extend(orders.clone().map(|order| format!("({order}, {run})")));
        }
        let unrevised = recall.unrevised_from.map_or("false".into(), |from| {
            format!(
                "_everwas_order <= {} AND _everwas_time >= CAST({} AS TIMESTAMP)",
                table
                    .state
                    .revisions
                    .first()
                    .map_or(i64::MAX.unsigned_abs(), |_| table.state.known.first_order),
                time_sql(from)
            )
        });
        let sql = format!(
            "SELECT * FROM ({}) AS entries LEFT JOIN (VALUES {}) AS runs (_everwas_listed, {RUN}) ON \
             _everwas_order = _everwas_listed WHERE {RUN} > 0 OR ({unrevised})",
            selects.join(" UNION ALL "),
            runs.join(", ")
        );
        Ok(Self {
            sql,
            sources,
            columns,
        })
    }
}

impl Session {
    /// The columns of `table` that its key reads.
    pub fn key_columns(&self, model: &ProjectModel, table: &Table) -> Result<Vec<String>> {
        let mut columns = table.state.known.key_columns.clone();
        if !columns.is_empty() {
            return Ok(columns);
        }
        let definition = &model.definition;
        for part in definition.kind.key().iter().flat_map(|key| &key.parts) {
            let part = self.compile(&part.text, definition.dialect, &table.schema)?;
            columns.extend(
                part.columns()
                    .iter()
                    .map(|at| table.schema.field(*at).name().clone()),
            );
        }
        columns.sort();
        columns.dedup();
        Ok(columns)
    }
}

/// A query for the versions that `table` had at `recall`, and the tables that it names.
pub(super) fn versions(
    session: &Session,
    (name, model): (&TableName, &ProjectModel),
    table: &Table,
    recall: &Recall,
) -> Result<(String, BTreeMap<TableName, Arc<Source>>)> {
    let validity = validity_of(model)?;
    let Entries {
        sql: entries,
        mut sources,
        columns,
    } = Entries::new(name, table, recall)?;
    let own = own_columns(table);
    let rows = TableName::new([format!("{name}, rows")]);
    let files: Vec<_> = table
        .files
        .iter()
        .filter(|_| recall.starts_from_rows)
        .collect();
    let source = Source::of_draft(rows.to_string(), &table.store, &table.schema, &files)?;
    sources.insert(rows.clone(), Arc::new(source));
    let rows = table_sql(&rows);
    if recall.files.is_empty() {
        return Ok((format!("SELECT * FROM {rows}"), sources));
    }

    let mut identity = session.key_columns(model, table)?;
    identity.push(validity.valid_from_name.clone());
    let listed = |item: &dyn Fn(String, usize) -> String, separator| {
        let items = identity
            .iter()
            .zip(0..)
            .map(|(it, at)| item(quoted(it), at));
        items.collect::<Vec<_>>().join(separator)
    };
    let version = listed(&|column, _| column, ", ");
    let renamed = listed(&|column, at| format!("{column} AS _everwas_{at}"), ", ");
    let is_same = listed(
        &|it, at| format!("({it} IS NOT DISTINCT FROM _everwas_{at})"),
        " AND ",
    );
    let [closed, dropped, opened] =
        [Action::Closed, Action::Dropped, Action::Opened].map(|it| it as i8);
    // One entry for each version: the first that dropped it, or else any.
    let order = format!("_everwas_order, _everwas_time, {ACTION}");
    let entries = |columns: &str| {
        format!(
            "SELECT {columns}, _everwas_first, {ACTION} FROM (SELECT *, first_value({ACTION}) OVER \
             (PARTITION BY {version} ORDER BY {order}) AS _everwas_first, row_number() OVER \
             (PARTITION BY {version} ORDER BY {ACTION} <> {dropped}, {order}) AS _everwas_place FROM \
             ({entries}) AS chosen) AS numbered WHERE _everwas_place = 1"
        )
    };
    let all: Vec<_> = (columns
        .fields()
        .iter()
        .map(|it| (it.name().clone(), Field::clone(it))))
    .collect();
    let items = as_it_stood(&columns, validity, &format!("_everwas_first = {closed}"));
    let stood = format!(
        "SELECT {items} FROM (SELECT {} FROM {rows}) AS stored LEFT JOIN ({}) AS firsts ON {is_same} \
         WHERE _everwas_first IS NULL OR (_everwas_first = {closed} AND {ACTION} <> {dropped}) UNION ALL \
         SELECT {items} FROM ({}) AS firsts WHERE {ACTION} = {dropped} AND _everwas_first <> {opened}",
        converted(&own, &columns),
        entries(&renamed),
        entries(&converted(&all, &columns)),
    );
    // It has today's columns, and any that it had then and has lost by an `undo`.
    let layouts = &table.state.known.layouts;
    let then = layout(table, layouts.iter().position(|it| it.until >= recall.run))?;
    let shown = converted(&all, &widest(own.iter().chain(&then)));
    Ok((format!("SELECT {shown} FROM ({stood}) AS stood"), sources))
}

/// A `SELECT` list of `columns`, in which the versions that meet `was_open` have no end.
fn as_it_stood(columns: &Schema, validity: &Validity, was_open: &str) -> String {
    let item = |field: &Arc<Field>| {
        let is = |name: Option<&String>| name.is_some_and(|it| names::same(it, field.name()));
        let column = quoted(field.name());
        let value = if is(Some(&validity.valid_to_name)) {
            in_grain(
                validity,
                &validity.valid_to_current.map_or("NULL".into(), time_sql),
            )
        } else if is(validity.current_flag_name.as_ref()) {
            "true".to_owned()
        } else if is(validity.close_reason_name.as_ref()) {
            "NULL".to_owned()
        } else {
            return column;
        };
        format!("CASE WHEN {was_open} THEN {value} ELSE {column} END AS {column}")
    };
    columns
        .fields()
        .iter()
        .map(item)
        .collect::<Vec<_>>()
        .join(", ")
}
