//! Writes a query out as Spark SQL.
//!
//! SQL in DataFusion's or DuckDB's dialect means something else to Spark, so it is not sent as it
//! is: its plan, whose types are all known, is written out node by node, and what is not known to
//! give the same result is refused. SQL in Spark's own dialect is sent [`verbatim`].

mod exprs;
mod functions;
mod gaps;
mod patterns;
mod verbatim;

use std::cell::Cell;
use std::sync::Arc;

use datafusion::common::{DFSchema, DFSchemaRef, JoinType, NullEquality};
use datafusion::execution::SessionState;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{
    Aggregate, Distinct, DistinctOn, FetchType, Join, Limit, LogicalPlan, SkipType, TableScan,
    Union, Values,
};
use everwas_core::error::{Error, OrBug, Result};
use everwas_source::PART;
use everwas_spark::text::{joined, list};
use everwas_spark::{Cluster, text, unsupported};

pub(crate) use self::verbatim::{Verbatim, expression as verbatim_expression};
use crate::range_join::overlap;
use crate::source_table::{Selection, SourceTable};

/// Writes one plan as Spark SQL.
pub(crate) struct SparkWriter<'a> {
    state: &'a SessionState,
    cluster: &'a Arc<Cluster>,
    /// The files to read of the driving sources.
    pub selection: Selection,
    /// Whether each row carries the index of its file, in the column [`PART`]. Only for a plan of
    /// one scan.
    pub with_part: bool,
    /// How many columns have been named.
    named: Cell<usize>,
}

/// A query in Spark SQL, and the names of its columns. No two columns of one statement share a
/// name.
pub(crate) struct SparkRelation {
    pub sql: String,
    pub columns: Vec<String>,
}

/// The columns that an expression can read.
pub(crate) struct ColumnScope<'a> {
    pub schema: DFSchemaRef,
    pub columns: Vec<String>,
    /// The scope of the enclosing query, for a subquery.
    pub outer: Option<&'a ColumnScope<'a>>,
}

/// The error for SQL that cannot be translated.
fn untranslated(what: impl std::fmt::Display) -> Error {
    unsupported(what).with_hint(
        "write the model in Spark's own SQL, with `dialect spark`, or use `--engine embedded`",
    )
}

impl<'a> SparkWriter<'a> {
    pub(crate) fn new(state: &'a SessionState, cluster: &'a Arc<Cluster>) -> Self {
        Self {
            state,
            cluster,
            selection: Selection::default(),
            with_part: false,
            named: Cell::new(0),
        }
    }

    /// A column name that starts like `name` and is not yet used in the statement.
    fn fresh(&self, name: &str) -> String {
        self.named.set(self.named.get() + 1);
        let stem: String = name
            .chars()
            .take_while(|c| c.is_alphanumeric() || *c == '_')
            .take(30)
            .collect();
        text::name(&format!("{stem}_{}", self.named.get()))
    }

    /// `SELECT items rest`, with a new name for each of the columns of `schema`.
    fn select(&self, schema: &DFSchemaRef, items: Vec<String>, rest: &str) -> SparkRelation {
        let columns: Vec<_> = schema
            .fields()
            .iter()
            .map(|field| self.fresh(field.name()))
            .collect();
        let mut items: Vec<_> = items
            .into_iter()
            .zip(&columns)
            .map(|(item, name)| format!("{item} AS {name}"))
            .collect();
        if self.with_part {
            items.push(PART.to_owned());
        }
        // A `SELECT` needs at least one item.
        if items.is_empty() {
            items.push("0".to_owned());
        }
        SparkRelation {
            sql: format!("SELECT {}\n{rest}", list(items)),
            columns,
        }
    }

    /// The `FROM` clause that reads `plan`, and the columns that it gives.
    fn input<'s>(
        &self,
        plan: &LogicalPlan,
        outer: Option<&'s ColumnScope<'s>>,
    ) -> Result<(String, ColumnScope<'s>)> {
        let SparkRelation { sql, columns } = self.relation(plan, outer)?;
        Ok((
            format!("FROM ({sql})"),
            ColumnScope {
                schema: plan.schema().clone(),
                columns,
                outer,
            },
        ))
    }

    /// The query for a node of the plan and all below it.
    pub(crate) fn relation(
        &self,
        plan: &LogicalPlan,
        outer: Option<&ColumnScope<'_>>,
    ) -> Result<SparkRelation> {
        use LogicalPlan as P;
        let schema = plan.schema();
        let same = |scope: ColumnScope<'_>, rest: String| SparkRelation {
            sql: format!("SELECT * {rest}"),
            columns: scope.columns,
        };
        Ok(match plan {
            P::TableScan(scan) => self.scan(scan)?,
            P::SubqueryAlias(alias) => self.relation(&alias.input, outer)?,
            P::Subquery(subquery) => self.relation(&subquery.subquery, outer)?,
            P::Projection(projection) => {
                let (from, scope) = self.input(&projection.input, outer)?;
                self.select(schema, self.exprs(&projection.expr, &scope)?, &from)
            }
            P::Filter(filter) => {
                let (from, scope) = self.input(&filter.input, outer)?;
                let condition = self.expr(&filter.predicate, &scope)?;
                same(scope, format!("{from}\nWHERE {condition}"))
            }
            P::Window(window) => {
                let (from, scope) = self.input(&window.input, outer)?;
                self.select(
                    schema,
                    [
                        scope.columns.clone(),
                        self.exprs(&window.window_expr, &scope)?,
                    ]
                    .concat(),
                    &from,
                )
            }
            P::Aggregate(aggregate) => self.aggregate(aggregate, outer)?,
            P::Sort(sort) => {
                let (from, scope) = self.input(&sort.input, outer)?;
                let limit = sort
                    .fetch
                    .map(|rows| format!(" LIMIT {rows}"))
                    .unwrap_or_default();
                let order = self.order(&sort.expr, &scope)?;
                same(scope, format!("{from}\n{order}{limit}"))
            }
            P::Limit(limit) => {
                let (from, scope) = self.input(&limit.input, outer)?;
                let clause = self.limit(limit, &scope)?;
                same(scope, format!("{from} {clause}"))
            }
            P::Distinct(Distinct::All(input)) => {
                let SparkRelation { sql, columns } = self.relation(input, outer)?;
                SparkRelation {
                    sql: format!("SELECT DISTINCT * FROM ({sql})"),
                    columns,
                }
            }
            P::Distinct(Distinct::On(distinct)) => self.distinct_on(distinct, outer)?,
            P::Join(join) => self.join(join, outer)?,
            P::Union(union) => self.union(union, outer)?,
            P::EmptyRelation(empty) => {
                let nulls = schema
                    .fields()
                    .iter()
                    .map(|field| text::null(field.data_type()))
                    .collect::<Result<_>>()?;
                let rest = if empty.produce_one_row {
                    ""
                } else {
                    "WHERE false"
                };
                self.select(schema, nulls, rest)
            }
            P::Values(values) => self.values(values, outer)?,
            P::Unnest(_) => return Err(untranslated("`unnest`")),
            P::RecursiveQuery(_) => return Err(untranslated("`WITH RECURSIVE`")),
            other => return Err(untranslated(format_args!("`{}`", other.display()))),
        })
    }

    /// The `LIMIT` and `OFFSET` clauses, which Spark takes only with constants.
    fn limit(&self, limit: &Limit, scope: &ColumnScope<'_>) -> Result<String> {
        let mut limit = limit.clone();
        for count in [&mut limit.skip, &mut limit.fetch].into_iter().flatten() {
            **count = self.simplified(count, scope)?;
        }
        let (Ok(SkipType::Literal(skip)), Ok(FetchType::Literal(fetch))) =
            (limit.get_skip_type(), limit.get_fetch_type())
        else {
            return Err(untranslated("a `LIMIT` that is no constant"));
        };
        let fetch = fetch.map_or_else(|| "ALL".to_owned(), |rows| rows.to_string());
        Ok(format!("LIMIT {fetch} OFFSET {skip}"))
    }

    fn union(&self, union: &Union, outer: Option<&ColumnScope<'_>>) -> Result<SparkRelation> {
        let branches = union
            .inputs
            .iter()
            .map(|branch| self.relation(branch, outer))
            .collect::<Result<Vec<_>>>()?;
        let sql = joined(
            branches.iter().map(|branch| format!("({})", branch.sql)),
            "\nUNION ALL\n",
        );
        let first = branches.into_iter().next();
        let columns = first.map(|first| first.columns).unwrap_or_default();
        Ok(SparkRelation { sql, columns })
    }

    fn values(&self, values: &Values, outer: Option<&ColumnScope<'_>>) -> Result<SparkRelation> {
        let scope = ColumnScope {
            schema: Arc::new(DFSchema::empty()),
            columns: Vec::new(),
            outer,
        };
        let mut rows = Vec::new();
        for row in &values.values {
            rows.push(format!("({})", list(self.exprs(row, &scope)?)));
        }
        let items = (1..=values.schema.fields().len())
            .map(|number| format!("col{number}"))
            .collect();
        let from = format!("FROM VALUES {}", list(rows));
        Ok(self.select(&values.schema, items, &from))
    }

    fn scan(&self, scan: &TableScan) -> Result<SparkRelation> {
        let columns: Vec<_> = scan
            .projected_schema
            .fields()
            .iter()
            .map(|field| self.fresh(field.name()))
            .collect();
        let sql = if let Some(table) = SourceTable::of(scan) {
            let wanted: Vec<_> = table.columns.iter().zip(columns.iter().cloned()).collect();
            let files = self
                .selection
                .of(&table.source)
                .map(|chosen| chosen.files.as_slice());
            table
                .source
                .on_spark(self.cluster, &wanted, files, self.with_part)?
        } else {
            let verbatim = Verbatim::of(scan)
                .ok_or_else(|| untranslated(format_args!("`{}`", scan.table_name)))?;
            verbatim.select(self, &columns)?
        };
        Ok(SparkRelation { sql, columns })
    }

    fn aggregate(
        &self,
        aggregate: &Aggregate,
        outer: Option<&ColumnScope<'_>>,
    ) -> Result<SparkRelation> {
        let (from, scope) = self.input(&aggregate.input, outer)?;
        let items = [
            self.exprs(&aggregate.group_expr, &scope)?,
            self.exprs(&aggregate.aggr_expr, &scope)?,
        ]
        .concat();
        let groups = match aggregate.group_expr.len() {
            0 => String::new(),
            count => format!("\nGROUP BY {}", list(&items[..count])),
        };
        Ok(self.select(&aggregate.schema, items, &format!("{from}{groups}")))
    }

    fn distinct_on(
        &self,
        distinct: &DistinctOn,
        outer: Option<&ColumnScope<'_>>,
    ) -> Result<SparkRelation> {
        let (from, scope) = self.input(&distinct.input, outer)?;
        let order = self.order(distinct.sort_expr.as_deref().unwrap_or_default(), &scope)?;
        let on = list(self.exprs(&distinct.on_expr, &scope)?);
        let rank = self.fresh("rank");
        let within = if order.is_empty() {
            "ORDER BY true"
        } else {
            &order
        };
        let ranked =
            format!("SELECT *, row_number() OVER (PARTITION BY {on} {within}) AS {rank} {from}");
        let items = self.exprs(&distinct.select_expr, &scope)?;
        Ok(self.select(
            &distinct.schema,
            items,
            &format!("FROM ({ranked}) WHERE {rank} = 1 {order}"),
        ))
    }

    fn join(&self, join: &Join, outer: Option<&ColumnScope<'_>>) -> Result<SparkRelation> {
        if matches!(*join.right, LogicalPlan::Subquery(_)) {
            return Err(untranslated("`LATERAL`"));
        }
        let left = self.relation(&join.left, outer)?;
        let right = self.relation(&join.right, outer)?;
        let side = |plan: &LogicalPlan, relation: &SparkRelation| ColumnScope {
            schema: plan.schema().clone(),
            columns: relation.columns.clone(),
            outer,
        };
        let equals = if join.null_equality == NullEquality::NullEqualsNull {
            "<=>"
        } else {
            "="
        };
        let mut conditions = Vec::new();
        for (ours, theirs) in &join.on {
            let ours = self.expr(ours, &side(&join.left, &left))?;
            let theirs = self.expr(theirs, &side(&join.right, &right))?;
            conditions.push(format!("{ours} {equals} {theirs}"));
        }
        let both = [left.columns.clone(), right.columns.clone()].concat();
        if let Some(filter) = &join.filter {
            let schema = Arc::new(join.left.schema().join(join.right.schema()).or_bug()?);
            conditions.push(self.expr(
                filter,
                &ColumnScope {
                    schema,
                    columns: both.clone(),
                    outer,
                },
            )?);
        }
        let (kind, first, second, columns) = match join.join_type {
            JoinType::Inner => ("INNER", &left, &right, both),
            JoinType::Left => ("LEFT", &left, &right, both),
            JoinType::Right => ("RIGHT", &left, &right, both),
            JoinType::Full => ("FULL", &left, &right, both),
            JoinType::LeftSemi => ("LEFT SEMI", &left, &right, left.columns.clone()),
            JoinType::LeftAnti => ("LEFT ANTI", &left, &right, left.columns.clone()),
            JoinType::RightSemi => ("LEFT SEMI", &right, &left, right.columns.clone()),
            JoinType::RightAnti => ("LEFT ANTI", &right, &left, right.columns.clone()),
            other => return Err(untranslated(format_args!("a join of the kind {other}"))),
        };
        let on = if conditions.is_empty() {
            "true".to_owned()
        } else {
            conditions.join(" AND ")
        };
        let mut parts = join.filter.iter().flat_map(split_conjunction);
        if join.join_type == JoinType::Left && parts.any(|it| overlap::spans(it).is_some()) {
            return Ok(self.with_gaps(&left, &right, &on));
        }
        Ok(SparkRelation {
            sql: format!(
                "SELECT * FROM ({})\n{kind} JOIN ({})\nON {on}",
                first.sql, second.sql
            ),
            columns,
        })
    }
}
