//! A model's table in a database. All changes to it are made in one transaction.

mod columns;
mod grants;
mod ownership;
mod place;
mod record;

use std::sync::Arc;

use arrow::array::{Array, RecordBatch};
use arrow::datatypes::{Field, Schema};
use everwas_core::error::{OrBug, Result};
use everwas_core::rows;
use everwas_core::stop::Stop;
use everwas_rules::names::{self, TableName};

pub use self::columns::Layout;
use self::grants::Grants;
use self::place::Place;
pub(crate) use self::record::RECORDS;
use self::record::Record;
pub use self::record::Stamp;
use crate::connection::{Connection, Destination, TableState};
use crate::snapshot::Snapshot;
use crate::vendor::Vendor;

/// The temporary table of the rows to delete.
const GONE: &str = "_everwas_gone";

/// Rows are sent in groups of about this size, as each statement has a cost.
const GROUP_BYTES: usize = 16 << 20;

/// A connection that publishes one table after another. After an error it must be dropped, which rolls
/// back.
pub struct Publisher {
    connection: Box<dyn Connection>,
    stop: Stop,
}

impl Publisher {
    pub(crate) fn new(connection: Box<dyn Connection>, stop: Stop) -> Self {
        Self { connection, stop }
    }

    /// Takes the table of a model, and has other publishers of it wait. Fails if another program has made
    /// a table of that name.
    pub fn target(&mut self, model: &TableName) -> Result<Target<'_>> {
        let connection = &mut *self.connection;
        let vendor = connection.vendor();
        let place = Place::of(model, connection)?;
        place.prepare_schema(connection)?;
        let mut record = record::take(connection, &place)?;

        let tables = connection.tables(&place.schema, false)?;
        // Only Postgres tells names apart by their letter case.
        let is_it = |name: &str| match vendor {
            Vendor::Postgres => name == place.table,
            _ => names::same(name, &place.table),
        };
        if tables.iter().any(|it| is_it(&it.name)) {
            ownership::require(connection, &place, record.as_ref(), model)?;
        } else {
            record = None;
        }
        Ok(Target {
            connection,
            stop: &self.stop,
            model: model.to_string(),
            place,
            record,
            state: TableState::Old,
            columns: Vec::new(),
            layout: Layout {
                vendor,
                schema: Schema::empty().into(),
            },
            mark: String::new(),
            grants: None,
            waiting: Group::default(),
            gone: None,
        })
    }
}

/// What [`Target::shape`] did.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shaped {
    /// The table had those columns.
    Kept,
    /// It has gained columns, which are NULL.
    Extended,
    /// It was made, or made again, and has no rows.
    Created,
}

/// Rows that wait to be sent.
#[derive(Default)]
struct Group {
    chunks: Vec<RecordBatch>,
    bytes: usize,
}

/// The table of one model. Call [`Self::shape`] first, and [`Self::commit`] last.
pub struct Target<'a> {
    connection: &'a mut dyn Connection,
    stop: &'a Stop,
    model: String,
    place: Place,
    /// `None` if there is no table yet.
    record: Option<Record>,
    state: TableState,
    /// The name and the type of each column.
    columns: Vec<(String, String)>,
    layout: Layout,
    mark: String,
    /// Those of the table that this one replaces.
    grants: Option<Grants>,
    waiting: Group,
    /// While rows to delete are gathered, the columns of theirs, and whether each has had a NULL.
    gone: Option<Vec<(String, bool)>>,
}

impl Target<'_> {
    /// Its name in the database.
    pub fn name(&self) -> String {
        self.place.label()
    }

    /// Which rows the database has. `None` if it has no such table.
    pub fn stamp(&self) -> Option<Stamp> {
        self.record.as_ref().map(|record| record.stamp.clone())
    }

    /// Gives the table the columns of `stored`.
    pub fn shape(&mut self, stored: &Schema) -> Result<Shaped> {
        let vendor = self.layout.vendor;
        let mut wanted = Vec::new();
        let mut fields = Vec::new();
        for field in stored.fields() {
            self.place.check_name(field.name())?;
            let (kind, sent) = columns::types(vendor, field.data_type());
            wanted.push((field.name().clone(), kind));
            fields.push(Field::new(field.name(), sent, true));
        }

        // Adding a column keeps the views and the grants. Many databases would commit at that statement.
        let is_other = matches!(vendor, Vendor::Other(_));
        let kept = self.record.as_ref().filter(|record| {
            record.columns.iter().all(|it| wanted.contains(it))
                && (!is_other || record.columns.len() == wanted.len())
        });
        let mut shaped = Shaped::Kept;
        if let Some(record) = kept {
            self.columns.clone_from(&record.columns);
            self.mark.clone_from(&record.mark);
            for (name, kind) in wanted.into_iter().filter(|it| !record.columns.contains(it)) {
                let table = self.place.sql();
                let sql = format!(
                    "ALTER TABLE {table} ADD COLUMN {} {kind}",
                    vendor.name(&name)
                );
                self.place.alter(self.connection, &sql)?;
                self.columns.push((name, kind));
                shaped = Shaped::Extended;
            }
        } else {
            if self.record.is_some() {
                self.grants = self.place.drop(self.connection)?;
            }
            self.columns = wanted;
            self.mark = format!("published by everwas {}", uuid::Uuid::new_v4());
            self.state = TableState::New;
            shaped = Shaped::Created;
        }
        fields.sort_by_key(|field| {
            self.columns
                .iter()
                .position(|(name, _)| name == field.name())
        });
        self.layout.schema = Arc::new(Schema::new(fields));

        if shaped == Shaped::Created && is_other {
            let to = Destination {
                schema: &self.place.schema,
                table: &self.place.table,
                state: TableState::Missing,
            };
            (self.connection).append(to, &[RecordBatch::new_empty(self.layout.schema.clone())])?;
        } else if shaped == Shaped::Created {
            self.place
                .create(self.connection, &self.columns, &self.mark)?;
        }
        Ok(shaped)
    }

    /// Its columns.
    pub fn layout(&self) -> Layout {
        self.layout.clone()
    }

    /// How many rows it has.
    pub fn count(&mut self) -> Result<u64> {
        self.flush()?;
        let sql = format!("SELECT count(*) FROM {}", self.place.sql());
        self.connection.text(&sql)?.parse().or_bug()
    }

    /// A copy of its rows.
    pub fn copy(&mut self) -> Result<Snapshot> {
        self.flush()?;
        Snapshot::of_table(self.connection, &self.place.sql(), self.stop)
    }

    /// Adds rows that have its [layout](Self::layout).
    pub fn insert(&mut self, chunk: RecordBatch) -> Result<()> {
        self.stop.check()?;
        if chunk.num_rows() == 0 {
            return Ok(());
        }
        self.waiting.bytes += rows::size(&chunk);
        self.waiting.chunks.push(chunk);
        if self.waiting.bytes < GROUP_BYTES {
            return Ok(());
        }
        self.flush()
    }

    fn flush(&mut self) -> Result<()> {
        let Group { chunks, .. } = std::mem::take(&mut self.waiting);
        let to = match self.gone {
            _ if chunks.is_empty() => return Ok(()),
            Some(_) => Destination {
                schema: "",
                table: GONE,
                state: TableState::Temporary,
            },
            None => Destination {
                schema: &self.place.schema,
                table: &self.place.table,
                state: self.state,
            },
        };
        self.connection.append(to, &chunks)
    }

    /// Notes that the rows with these values are to be deleted. Each chunk has the same few columns of the
    /// [layout](Self::layout). No row may be inserted until [`Self::delete_marked`].
    pub fn mark(&mut self, values: RecordBatch) -> Result<()> {
        if self.gone.is_none() {
            self.flush()?;
            let names = || values.schema_ref().fields().iter().map(|it| it.name());
            self.connection.execute(&format!(
                "CREATE TEMPORARY TABLE {} AS SELECT {} FROM {} WHERE 1 = 0",
                self.layout.vendor.name(GONE),
                self.layout.vendor.names(names()),
                self.place.sql()
            ))?;
            self.gone = Some(names().map(|name| (name.clone(), false)).collect());
        }
        for ((_, has_null), column) in self.gone.iter_mut().flatten().zip(values.columns()) {
            *has_null |= column.null_count() > 0;
        }
        self.insert(values)
    }

    /// Deletes the rows that were [marked](Self::mark).
    pub fn delete_marked(&mut self) -> Result<()> {
        self.flush()?;
        let Some(columns) = self.gone.take() else {
            return Ok(());
        };
        let vendor = self.layout.vendor;
        let gone = vendor.name(GONE);
        if vendor == Vendor::Postgres {
            self.connection.execute(&format!("ANALYZE {gone}"))?;
        }
        self.connection
            .execute(&delete(&self.layout, &self.place.sql(), &columns))?;
        self.connection.execute(&format!("DROP TABLE {gone}"))
    }

    /// Deletes all rows. Unlike `TRUNCATE`, it leaves them to the readers that have started.
    pub fn delete_all(&mut self) -> Result<()> {
        self.flush()?;
        let sql = format!("DELETE FROM {} WHERE 1 = 1", self.place.sql());
        self.connection.execute(&sql)
    }

    /// Records that the table has the rows of `stamp`, and commits. A new table gets an index on `key`.
    pub fn commit(mut self, stamp: Stamp, key: &[String]) -> Result<()> {
        self.flush()?;
        if self.state == TableState::New {
            self.place.index(self.connection, key)?;
        }
        if let Some(grants) = &self.grants {
            grants.restore(self.connection, &self.place.sql(), &self.columns)?;
        }
        let record = Record {
            model: self.model,
            stamp,
            columns: self.columns,
            described: ownership::describe(self.connection, &self.place)?,
            mark: self.mark,
        };
        if self.record.as_ref() != Some(&record) {
            record::write(self.connection, &self.place, &record)?;
        }
        self.stop.check()?;
        self.connection.commit()
    }
}

/// The statement that deletes the rows which equal one of [`GONE`] in its `columns`, where NULL equals
/// NULL. Each form is one that its database joins by an index or a hash.
fn delete(layout: &Layout, table: &str, columns: &[(String, bool)]) -> String {
    let vendor = layout.vendor;
    let same = |(name, has_null): &(String, bool)| {
        let name = vendor.name(name);
        let ours = format!("{table}.{name}");
        match vendor {
            _ if !has_null => format!("{ours} = g.{name}"),
            Vendor::Postgres => format!("ARRAY[{ours}] = ARRAY[g.{name}]"),
            Vendor::Sqlite => format!("{ours} IS g.{name}"),
            Vendor::Duckdb => format!("({ours} IS NOT DISTINCT FROM g.{name})"),
            Vendor::Other(_) => {
                format!("({ours} = g.{name} OR {ours} IS NULL AND g.{name} IS NULL)")
            }
        }
    };
    let same = columns.iter().map(same).collect::<Vec<_>>().join(" AND ");
    let gone = vendor.name(GONE);
    // A column hides SQLite's row number under that name.
    let is_free = |name: &&str| {
        !layout
            .schema
            .fields()
            .iter()
            .any(|it| names::same(it.name(), name))
    };
    match ["_rowid_", "rowid", "oid"].into_iter().find(is_free) {
        Some(id) if vendor == Vendor::Sqlite => format!(
            "DELETE FROM {table} WHERE {id} IN (SELECT {table}.{id} FROM {gone} AS g JOIN {table} ON {same})"
        ),
        _ => format!("DELETE FROM {table} WHERE EXISTS (SELECT 1 FROM {gone} AS g WHERE {same})"),
    }
}
