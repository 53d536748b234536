//! SQL in Spark's own dialect, which goes to Spark as it is written but for its tables and its
//! clock.

use std::any::Any;
use std::collections::BTreeMap;
use std::convert::Infallible;
use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::datatypes::{DataType, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::datasource::{TableType, source_as_provider};
use datafusion::logical_expr::{LogicalPlan, TableScan};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::sql::sqlparser::ast::{
    self, CastKind, ExceptSelectItem, ExcludeSelectItem, Expr, FunctionArguments, Ident,
    ObjectName, Query, Select, SelectItem, TableAlias, TableFactor, Value, VisitMut, VisitorMut,
    visit_expressions_mut,
};
use everwas_core::error::{Error, Result};
use everwas_core::types::{is_text, timestamp};
use everwas_rules::names::TableName;
use everwas_rules::time::Time;
use everwas_spark::cast::{Attempt, Style};
use everwas_spark::text::{list, string};
use everwas_spark::{text, unsupported};

use super::SparkWriter;
use crate::syntax::as_name;

/// A query in Spark's dialect. It stands in a plan as a table.
#[derive(Debug)]
pub(crate) struct Verbatim {
    pub query: Query,
    /// The plan of each model or source that it names, ready to be written.
    pub tables: BTreeMap<TableName, LogicalPlan>,
    /// The columns of the text files that it names, each in lower case and with its type.
    pub cells: BTreeMap<String, DataType>,
    pub now: Time,
    pub schema: SchemaRef,
    /// Its plan on the embedded engine, if that can run it.
    pub embedded: Option<LogicalPlan>,
    /// That plan before its casts and types were worked out.
    pub written: Option<LogicalPlan>,
}

impl Verbatim {
    pub(crate) fn of(scan: &TableScan) -> Option<Arc<Self>> {
        (source_as_provider(&scan.source).ok()? as Arc<dyn Any + Send + Sync>)
            .downcast()
            .ok()
    }

    /// The query's SQL, reading each of its tables through a view.
    pub(crate) fn sql(&self, writer: &SparkWriter<'_>) -> Result<String> {
        let mut views = BTreeMap::new();
        for (name, plan) in &self.tables {
            let relation = writer.relation(plan, None)?;
            let fields = plan.schema().fields().iter();
            let items = relation
                .columns
                .iter()
                .zip(fields)
                .map(|(it, field)| format!("{it} AS {}", text::name(field.name())));
            let items = list(items);
            views.insert(
                name,
                writer
                    .cluster
                    .view("input", &format!("SELECT {items} FROM ({})", relation.sql))?,
            );
        }
        let mut query = self.query.clone();
        let _ = query.visit(&mut VerbatimRewriter {
            views,
            now: self.now,
        });
        if let ControlFlow::Break(error) =
            visit_expressions_mut(&mut query, |expr| self.cast_cell(expr))
        {
            return Err(error);
        }
        Ok(with_backticks(&query.to_string()))
    }

    /// Makes the cast of a text file's cell follow our rules, as it does on one machine, rather
    /// than Spark's.
    fn cast_cell(&self, expr: &mut Expr) -> ControlFlow<Error> {
        let Expr::Cast {
            kind,
            expr: operand,
            data_type,
            ..
        } = &*expr
        else {
            return ControlFlow::Continue(());
        };
        let column = as_name(operand)
            .map(|name| name.value.as_str())
            .unwrap_or_default();
        let (Some(from), Some(to)) = (self.cells.get(column), cell_type(data_type)) else {
            return ControlFlow::Continue(());
        };
        if is_text(&to) && !is_text(from) && !from.is_integer() && !from.is_null() {
            let what = format!(
                "in Spark's dialect, reading `{column}` of a text file both as text and without a \
                 cast"
            );
            return ControlFlow::Break(
                unsupported(what).with_hint("cast the column wherever the query reads it"),
            );
        }
        if is_text(from) && !is_text(&to) {
            let cast = Attempt::new(
                &with_backticks(&operand.to_string()),
                from,
                &to,
                Style::default(),
                "''",
            );
            match cast.map(|cast| cast.check(column, &to, matches!(kind, CastKind::TryCast))) {
                Ok(cast) => *expr = Expr::value(raw(cast)),
                Err(error) => return ControlFlow::Break(error),
            }
        }
        ControlFlow::Continue(())
    }

    /// The query as [`Self::sql`] gives it, with these names for its columns.
    pub(super) fn select(&self, writer: &SparkWriter<'_>, columns: &[String]) -> Result<String> {
        let item = |(column, field): (&String, &arrow::datatypes::FieldRef)| {
            Ok(format!(
                "{} AS {column}",
                text::cast(column, field.data_type())?
            ))
        };
        let items = columns
            .iter()
            .zip(self.schema.fields())
            .map(item)
            .collect::<Result<Vec<_>>>()?;
        let items = list(items);
        let names = list(columns);
        Ok(format!(
            "SELECT {items} FROM (\n{}\n) AS written({names})",
            self.sql(writer)?
        ))
    }
}

/// The type that a cell is cast to, if it is a plain one.
fn cell_type(written: &ast::DataType) -> Option<DataType> {
    let written = written.to_string().to_uppercase();
    let (name, size) = written
        .trim_end_matches(')')
        .split_once('(')
        .unwrap_or((&written, "10"));
    let (digits, scale) = size.split_once(',').unwrap_or((size, "0"));
    Some(match name {
        "BOOLEAN" => DataType::Boolean,
        "TINYINT" | "BYTE" => DataType::Int8,
        "SMALLINT" | "SHORT" => DataType::Int16,
        "INT" | "INTEGER" => DataType::Int32,
        "BIGINT" | "LONG" => DataType::Int64,
        "FLOAT" | "REAL" => DataType::Float32,
        "DOUBLE" => DataType::Float64,
        "DECIMAL" | "DEC" | "NUMERIC" => {
            DataType::Decimal128(digits.trim().parse().ok()?, scale.trim().parse().ok()?)
        }
        "DATE" => DataType::Date32,
        "TIMESTAMP" | "TIMESTAMP_LTZ" | "TIMESTAMP_NTZ" => timestamp(),
        "STRING" | "VARCHAR" | "CHAR" => DataType::Utf8View,
        _ => return None,
    })
}

/// The SQL of an expression of a `MODEL` block, with its clock fixed at `now`.
pub(crate) fn expression(mut expr: Expr, now: Time) -> String {
    let _ = expr.visit(&mut VerbatimRewriter {
        views: BTreeMap::new(),
        now,
    });
    format!("({})", with_backticks(&expr.to_string()))
}

/// Replaces tables with their views, and the functions of the clock with constants.
struct VerbatimRewriter<'a> {
    /// Each table's view, as SQL.
    views: BTreeMap<&'a TableName, String>,
    now: Time,
}

/// SQL to put into a syntax tree as it is. The parser's `Placeholder` value is printed unchanged.
fn raw(sql: String) -> Value {
    Value::Placeholder(sql)
}

impl VisitorMut for VerbatimRewriter<'_> {
    type Break = Infallible;

    fn post_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<Infallible> {
        if let TableFactor::Table {
            name,
            alias,
            args: None,
            ..
        } = factor
        {
            let table = TableName::new(
                name.0
                    .iter()
                    .filter_map(|part| Some(&part.as_ident()?.value)),
            );
            if let Some((view, last)) = self.views.get(&table).zip(table.parts().last()) {
                let own = TableAlias {
                    explicit: true,
                    name: Ident::with_quote('`', last),
                    columns: Vec::new(),
                    at: None,
                };
                alias.get_or_insert(own);
                *name = ObjectName::from(vec![Ident::new(view)]);
            }
        }
        ControlFlow::Continue(())
    }

    fn post_visit_select(&mut self, select: &mut Select) -> ControlFlow<Infallible> {
        for item in &mut select.projection {
            if let SelectItem::QualifiedWildcard(kind, _) = item
                && let ast::SelectItemQualifiedWildcardKind::ObjectName(table) = kind
                && self.views.contains_key(&TableName::new(
                    table.0.iter().filter_map(|it| Some(&it.as_ident()?.value)),
                ))
            {
                table.0.drain(..table.0.len() - 1);
            }
            let (SelectItem::Wildcard(options) | SelectItem::QualifiedWildcard(_, options)) = item
            else {
                continue;
            };
            // `EXCLUDE` is what keeps `_file_name` out of `*`.
            let excluded = match options.opt_exclude.take() {
                Some(ExcludeSelectItem::Single(name)) => vec![name],
                Some(ExcludeSelectItem::Multiple(names)) => names,
                None => Vec::new(),
            };
            let excepted = options.opt_except.take().into_iter();
            let mut names = excepted
                .flat_map(|except| {
                    std::iter::once(except.first_element).chain(except.additional_elements)
                })
                .chain(excluded.iter().map(|name| Ident::new(name.to_string())));
            options.opt_except = names.next().map(|first_element| ExceptSelectItem {
                first_element,
                additional_elements: names.collect(),
            });
        }

        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Infallible> {
        match expr {
            Expr::Function(call) => {
                let is_bare = match &call.args {
                    FunctionArguments::List(arguments) => arguments.args.is_empty(),
                    other => *other == FunctionArguments::None,
                };
                let now = match call.name.to_string().to_lowercase().as_str() {
                    "now" | "current_timestamp" | "getdate" if is_bare => {
                        format!("TIMESTAMP '{}'", self.now)
                    }
                    "localtimestamp" if is_bare => format!("TIMESTAMP_NTZ '{}'", self.now),
                    "unix_timestamp" if is_bare => {
                        format!("{}L", self.now.micros().div_euclid(1_000_000))
                    }
                    "current_date" | "curdate" if is_bare => {
                        format!("DATE '{}'", self.now.day_text())
                    }
                    _ => return ControlFlow::Continue(()),
                };
                *expr = Expr::value(raw(now));
            }
            // The table `a.b` goes by `b` alone.
            Expr::CompoundIdentifier(parts) => {
                let names = |length: &usize| {
                    self.views
                        .contains_key(&TableName::new(parts[..*length].iter().map(|it| &it.value)))
                };
                if let Some(length) = (2..parts.len()).find(names) {
                    parts.drain(..length - 1);
                }
            }
            _ => {}
        }
        ControlFlow::Continue(())
    }

    fn post_visit_value(&mut self, value: &mut ast::ValueWithSpan) -> ControlFlow<Infallible> {
        if let Value::SingleQuotedString(text) = &value.value {
            value.value = raw(string(text));
        }
        ControlFlow::Continue(())
    }
}

/// Changes double quotes into backticks. Names that everwas itself has added are in double quotes,
/// which make a string in Spark. By now no string is in them.
fn with_backticks(sql: &str) -> String {
    let mut result = String::new();
    let mut chars = sql.chars().peekable();
    let mut quote = None;
    while let Some(c) = chars.next() {
        match (quote, c) {
            (None, '\'' | '"' | '`') => {
                quote = Some(c);
                result.push(if c == '"' { '`' } else { c });
            }
            (Some('\''), '\\') => result.extend([Some(c), chars.next()].into_iter().flatten()),
            (Some('"'), '"') if chars.next_if_eq(&'"').is_some() => result.push(c),
            (Some('"'), '`') => result.push_str("``"),
            (Some(open), _) if open == c => {
                quote = None;
                result.push(if c == '"' { '`' } else { c });
            }
            _ => result.push(c),
        }
    }
    result
}

#[async_trait]
impl TableProvider for Verbatim {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::View
    }

    async fn scan(
        &self,
        _: &dyn Session,
        _: Option<&Vec<usize>>,
        _: &[datafusion::logical_expr::Expr],
        _: Option<usize>,
    ) -> datafusion::common::Result<Arc<dyn ExecutionPlan>> {
        datafusion::common::internal_err!("only Spark runs this query")
    }
}
