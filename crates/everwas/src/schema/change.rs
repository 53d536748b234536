//! Change detection: the one number, its change token, by which a row is compared with its key's
//! stored row.

use arrow::array::{AsArray, Int64Array, RecordBatch};
use arrow::buffer::ScalarBuffer;
use arrow::datatypes::{DataType, FieldRef, Int64Type, Schema};
use everwas_core::error::Result;
use everwas_core::rows::{hash, times};
use everwas_core::{rows, types};
use everwas_rules::history::ChangeToken;
use everwas_sql::RowExpr;

/// The start of the name of the column that caches change tokens in data files. Delta's schema does
/// not list it.
const CACHE: &str = "_everwas_hash_";

/// How a row's change token is computed.
#[derive(Clone)]
pub(crate) enum ChangeDetector {
    /// The microseconds of a time column.
    Time(FieldRef),
    /// A hash of these columns and expressions.
    Values {
        columns: Vec<FieldRef>,
        expressions: Vec<TrackedExpression>,
    },
}

/// An expression in a model's `columns`, and the columns that it reads.
#[derive(Clone)]
pub(crate) struct TrackedExpression {
    pub salt: u64,
    pub expression: RowExpr,
    pub reads: Vec<FieldRef>,
}

impl ChangeDetector {
    pub(crate) const NOTHING: Self = Self::Values {
        columns: Vec::new(),
        expressions: Vec::new(),
    };

    /// This detector without these columns, and without the expressions that read any of them.
    pub(crate) fn without(&self, names: &[String]) -> Self {
        let mut detector = self.clone();
        if let Self::Values {
            columns,
            expressions,
        } = &mut detector
        {
            columns.retain(|field| !names.contains(field.name()));
            expressions.retain(|tracked| {
                !tracked
                    .reads
                    .iter()
                    .any(|field| names.contains(field.name()))
            });
        }
        detector
    }

    /// The columns that the change token is computed from.
    pub(crate) fn inputs(&self) -> Vec<FieldRef> {
        match self {
            Self::Time(field) => vec![field.clone()],
            Self::Values {
                columns,
                expressions,
            } => columns
                .iter()
                .chain(expressions.iter().flat_map(|tracked| &tracked.reads))
                .cloned()
                .collect(),
        }
    }

    /// The name of the column in which a file with these columns caches the change tokens.
    ///
    /// It names what was hashed, so a stale cache is never found. Expressions are not cached, as a
    /// release of DataFusion may change their results.
    pub(super) fn cache_name(&self, has_column: impl Fn(&str) -> bool) -> Option<String> {
        let Self::Values {
            columns,
            expressions,
        } = self
        else {
            return None;
        };
        if columns.is_empty() || !expressions.is_empty() {
            return None;
        }
        let hashed = columns.iter().filter(|field| has_column(field.name()));
        let hashed =
            hashed.map(|field| format!("{} {}", field.name(), types::sql_name(field.data_type())));
        Some(format!("{CACHE}{}", hash::fingerprint(hashed)))
    }

    /// Each row's change token, from the cache column if the rows have one.
    pub(crate) fn tokens(&self, chunk: &RecordBatch) -> Result<ScalarBuffer<ChangeToken>> {
        cached(chunk).map_or_else(|| self.compute(chunk), Ok)
    }

    /// Each row's change token, computed afresh.
    pub(crate) fn compute(&self, chunk: &RecordBatch) -> Result<ScalarBuffer<ChangeToken>> {
        let (columns, expressions) = match self {
            Self::Time(field) => return times::micros(rows::column(chunk, field.name())?),
            Self::Values {
                columns,
                expressions,
            } => (columns, expressions),
        };
        let mut hashes = vec![0; chunk.num_rows()];
        for field in columns {
            hash::add_column(
                rows::column(chunk, field.name())?,
                hash::salt(field.name()),
                &mut hashes,
            )?;
        }
        for tracked in expressions {
            hash::add_column(
                &tracked.expression.evaluate(chunk)?,
                tracked.salt,
                &mut hashes,
            )?;
        }
        Ok(hashes
            .into_iter()
            .map(u64::cast_signed)
            .collect::<Vec<_>>()
            .into())
    }

    /// The columns of `chunk` that `schema` names, and then the change tokens if files cache them.
    pub(crate) fn with_cache(&self, chunk: &RecordBatch, schema: &Schema) -> Result<RecordBatch> {
        let mut columns: Vec<_> = schema
            .fields()
            .iter()
            .map(|field| rows::column(chunk, field.name()).cloned())
            .collect::<Result<_>>()?;
        let Some(name) = self.cache_name(|_| true) else {
            return rows::batch(&schema.clone().into(), columns, chunk.num_rows());
        };
        columns.push(std::sync::Arc::new(Int64Array::new(
            self.tokens(chunk)?,
            None,
        )));
        rows::batch(
            &rows::extended(schema, &name, DataType::Int64),
            columns,
            chunk.num_rows(),
        )
    }

    /// Each row's hash over all the columns of `data`. A hash is a sum over columns, so a cached
    /// change token saves hashing those that it covers.
    pub(crate) fn row_hashes(&self, chunk: &RecordBatch, data: &Schema) -> Result<Vec<u64>> {
        let (mut hashes, done) = match (self, cached(chunk)) {
            (Self::Values { columns, .. }, Some(tokens)) if !columns.is_empty() => (
                tokens.iter().map(|token| token.cast_unsigned()).collect(),
                columns.as_slice(),
            ),
            _ => (vec![0; chunk.num_rows()], &[][..]),
        };
        let done: std::collections::HashSet<_> = done.iter().map(|field| field.name()).collect();
        for field in data
            .fields()
            .iter()
            .filter(|field| !done.contains(field.name()))
        {
            hash::add_column(
                rows::column(chunk, field.name())?,
                hash::salt(field.name()),
                &mut hashes,
            )?;
        }
        Ok(hashes)
    }
}

/// The change tokens that came with these rows, if any did.
fn cached(chunk: &RecordBatch) -> Option<ScalarBuffer<ChangeToken>> {
    let index = chunk
        .schema_ref()
        .fields()
        .iter()
        .rposition(|field| field.name().starts_with(CACHE))?;
    Some(
        chunk
            .column(index)
            .as_primitive_opt::<Int64Type>()?
            .values()
            .clone(),
    )
}
