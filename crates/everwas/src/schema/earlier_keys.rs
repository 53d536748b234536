//! A table's key as it was before its columns changed their types.
//!
//! A forgotten key is known only by the digest of its value, and a widening can change that value:
//! `concat('eu-', n)` is `eu-1` while `n` is an integer, and `eu-1.0` once it is a decimal. So a
//! table that has forgotten keys remembers its earlier types, and each row that those could hold is
//! also tested as it would have been then.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, new_null_array};
use arrow::datatypes::{DataType, FieldRef, Schema, SchemaRef};
use everwas_core::error::{Error, OrBug, Result};
use everwas_core::rows::hash;
use everwas_core::{rows, types};
use everwas_rules::dialect::Dialect;
use everwas_sql::{RowExpr, Session};
use everwas_table::{Forgotten, Table};

use super::lookup::position;
use super::{renamed, spelling};
use crate::project::ProjectModel;

/// SQL types, by the names of their columns in lower case.
type Types = BTreeMap<String, String>;

/// The earlier types that a table must remember once its columns have gone from `old` to `new`.
pub(crate) fn types_after(forgotten: &Forgotten, old: &Schema, new: &Schema) -> Vec<Types> {
    let mut changed = Types::new();
    for field in old.fields() {
        if position(new, field.name())
            .is_some_and(|at| new.field(at).data_type() != field.data_type())
        {
            changed.insert(
                field.name().to_lowercase(),
                types::sql_name(field.data_type()),
            );
        }
    }
    // Where an entry names no type, the column has had the one that it loses now.
    let completed = |earlier: &Types| changed.clone().into_iter().chain(earlier.clone()).collect();
    let mut all: Vec<Types> = forgotten.earlier_types.iter().map(completed).collect();
    if !changed.is_empty() && !all.contains(&changed) {
        all.push(changed);
    }
    all
}

/// The key, compiled for types that its columns had.
pub(crate) struct EarlierKey {
    /// The columns that the key reads, in those types.
    pub columns: SchemaRef,
    pub parts: Vec<RowExpr>,
}

/// The earlier forms of the key in which `table` may know forgotten keys, once it has the columns
/// of `schema`.
pub(super) fn compile(
    session: &Session,
    model: &ProjectModel,
    table: &Table,
    schema: &Schema,
    key_columns: &[FieldRef],
) -> Result<Vec<EarlierKey>> {
    let mut keys = Vec::<EarlierKey>::new();
    let Some(forgotten) = &table.state.forgotten else {
        return Ok(keys);
    };
    let definition = &model.definition;
    let renames = renamed::all(definition, table);
    let before = renamed::schema(&table.schema, &renames);
    for mut types in types_after(forgotten, &before, schema) {
        for (name, earlier) in types.clone() {
            types.insert(renames.current(&name).to_lowercase(), earlier);
        }
        let fields = key_columns
            .iter()
            .map(|field| earlier_field(session, field, &types));
        let columns = Arc::new(Schema::new(fields.collect::<Result<Vec<_>>>()?));
        if columns.fields()[..] == *key_columns || keys.iter().any(|key| key.columns == columns) {
            continue;
        }
        let (_, parts) = definition.kind.matched_on();
        let parts = parts
            .iter()
            .map(|part| session.compile(&part.text, definition.dialect, &columns));
        let parts = parts.collect::<Result<_>>()?;
        keys.push(EarlierKey { columns, parts });
    }
    Ok(keys)
}

fn earlier_field(session: &Session, field: &FieldRef, types: &Types) -> Result<FieldRef> {
    let name = field.name();
    let Some(earlier) = types.get(&name.to_lowercase()) else {
        return Ok(field.clone());
    };
    if field.data_type().is_nested() {
        let wider = types::sql_name(field.data_type());
        return Err(Error::refused(format!(
            "`{name}` cannot become {wider}: the key reads it, and forgotten keys could then come \
             back"
        ))
        .with_hint(format!(
            "cast it to {earlier} in the query, and give the rest of its values another column"
        )));
    }
    let typed = session.compile(
        &format!("CAST(NULL AS {earlier})"),
        Dialect::Native,
        &Arc::new(Schema::empty()),
    )?;
    Ok(Arc::new(
        field
            .as_ref()
            .clone()
            .with_data_type(typed.data_type().clone()),
    ))
}

impl EarlierKey {
    /// The rows that the earlier types could hold, and the parts of the key that each would have
    /// had.
    pub(super) fn evaluate(&self, records: &RecordBatch) -> Result<(Vec<u32>, Vec<ArrayRef>)> {
        let mut fitting: Vec<_> = rows::numbers(records.num_rows()).collect();
        let mut columns = Vec::new();
        for field in self.columns.fields() {
            let (values, fits) = narrowed(rows::column(records, field.name())?, field.data_type())?;
            fitting.retain(|row| fits[*row as usize]);
            columns.push(values);
        }
        let records = rows::take(
            &rows::batch(&self.columns, columns, records.num_rows())?,
            &fitting,
        )?;
        let parts = self.parts.iter().map(|part| part.evaluate(&records));
        Ok((fitting, parts.collect::<Result<_>>()?))
    }
}

/// `values` as an earlier type, and whether each would widen to what it is now.
fn narrowed(values: &ArrayRef, to: &DataType) -> Result<(ArrayRef, Vec<bool>)> {
    if spelling::becomes_text(to, values.data_type()) {
        // `007` was the key 7.
        let [narrow, rest] = spelling::as_before(values, to)?;
        return Ok((
            narrow,
            (0..rest.len()).map(|row| rest.is_null(row)).collect(),
        ));
    }
    // Arrow's own cast gives NULL for the values that are out of range.
    let narrow = types::convert(values, to).or_else(|_| arrow::compute::cast(values, to));
    let narrow = narrow.unwrap_or_else(|_| new_null_array(to, values.len()));
    let mut ways_back = vec![narrow.clone()];
    if *to == DataType::Float32 {
        // A `FLOAT` may have been widened through its text.
        ways_back.push(types::convert(&narrow, &DataType::Utf8View).or_bug()?);
    }
    let wanted = hash::of_values(values)?;
    let mut fits = vec![false; values.len()];
    for way in ways_back {
        let back = types::convert(&way, values.data_type());
        let back = back.unwrap_or_else(|_| new_null_array(values.data_type(), values.len()));
        for (row, found) in hash::of_values(&back)?.into_iter().enumerate() {
            fits[row] |= found == wanted[row];
        }
    }
    Ok((narrow, fits))
}
