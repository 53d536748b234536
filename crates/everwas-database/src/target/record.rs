//! What a database remembers of the tables that were published to it.
//!
//! Each schema has a table with a row for each of them. A row changes in the same transaction as its table,
//! so the two always agree, and the project needs no state of its own.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringViewArray};
use everwas_core::error::{OrBug, Result};
use serde::{Deserialize, Serialize};

use super::place::{Place, allow_replication};
use crate::connection::{Connection, Destination, TableState};
use crate::vendor::Vendor;

pub(crate) const RECORDS: &str = "_everwas_published";
const COLUMNS: [&str; 2] = ["name", "record"];

/// Says which rows a published table has.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    /// The id of the model's Delta table.
    pub table: String,
    /// A hash of that table's folder.
    pub folder: String,
    /// The version of the model's Delta table.
    pub version: u64,
    /// A hash of that version's files. A table that was made again, or restored, has others.
    pub files: String,
}

/// It is stored as JSON, and `docs/format.md` describes it.
#[derive(PartialEq, Serialize, Deserialize)]
pub(super) struct Record {
    pub model: String,
    #[serde(flatten)]
    pub stamp: Stamp,
    /// The name and the type of each column, in the table's order.
    pub columns: Vec<(String, String)>,
    /// Those columns, in the database's own words.
    pub described: Vec<Vec<String>>,
    /// The text of the constraint that tells this table from any other.
    pub mark: String,
}

/// The record of a table, if it has one. Other publishers of that table then wait for this transaction.
pub(super) fn take(connection: &mut dyn Connection, place: &Place) -> Result<Option<Record>> {
    let tables = connection.tables(&place.schema, false)?;
    if !tables.iter().any(|it| it.name == RECORDS) {
        create(connection, place)?;
        return Ok(None);
    }
    let vendor = connection.vendor();
    let table = place.beside(RECORDS);
    let [name, record] = COLUMNS.map(|column| vendor.name(column));
    let own = format!("WHERE {name} = {}", place.literal());
    connection.execute(&format!("UPDATE {table} SET {record} = {record} {own}"))?;
    let text = connection.text(&format!("SELECT {record} FROM {table} {own}"))?;
    Ok(serde_json::from_str(&text).ok())
}

fn create(connection: &mut dyn Connection, place: &Place) -> Result<()> {
    let vendor = connection.vendor();
    if let Vendor::Other(_) = vendor {
        return append(connection, place, TableState::Missing, [vec![], vec![]]);
    }
    let table = place.beside(RECORDS);
    let [name, record] = COLUMNS;
    connection.execute(&format!(
        "CREATE TABLE {table} ({name} TEXT, {record} TEXT)"
    ))?;
    allow_replication(connection, &table)
}

pub(super) fn write(connection: &mut dyn Connection, place: &Place, record: &Record) -> Result<()> {
    let vendor = connection.vendor();
    connection.execute(&format!(
        "DELETE FROM {} WHERE {} = {}",
        place.beside(RECORDS),
        vendor.name(COLUMNS[0]),
        place.literal()
    ))?;
    let text = serde_json::to_string(record).or_bug()?;
    append(
        connection,
        place,
        TableState::Old,
        [vec![&*place.table], vec![&text]],
    )
}

fn append(
    connection: &mut dyn Connection,
    place: &Place,
    state: TableState,
    columns: [Vec<&str>; 2],
) -> Result<()> {
    let columns = columns.map(|it| Arc::new(StringViewArray::from(it)) as ArrayRef);
    let row = RecordBatch::try_from_iter(COLUMNS.into_iter().zip(columns)).or_bug()?;
    let to = Destination {
        schema: &place.schema,
        table: RECORDS,
        state,
    };
    connection.append(to, &[row])
}
