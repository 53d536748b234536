//! Turns the plan of a query into one that gives its rows for all times at once.
//!
//! Each node that has a history below it gains two last columns: the start and the end of the span in
//! which the row is in its result. NULL is no start, or no end. Other nodes stay as they are, and
//! their rows hold at all times.
//!
//! | Node | A row's span |
//! | --- | --- |
//! | A history | That of the version |
//! | A filter, an expression, `UNION ALL` | That of the row below |
//! | A join | Where those of the two rows [`overlap`]. A left join adds the gaps. |
//! | `GROUP BY` | From one change of its group to the next: see [`aggregate`] |

mod aggregate;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{DFSchema, DFSchemaRef, JoinType, Result, ScalarValue};
use datafusion::functions::core::{greatest, least};
use datafusion::logical_expr::{
    Expr, ExprSchemable, Filter, Join, LogicalPlan, Projection, SubqueryAlias, Union, cast, lit,
    when,
};
use everwas_core::error::Error;
use everwas_core::types::timestamp;
use everwas_rules::model::Validity;
use everwas_rules::time::{Grain, Time};

use crate::errors::carry;
use crate::planner::has_subquery;
use crate::range_join::overlap;
use crate::rewrite::as_of;
use crate::source_table::SourceTable;

/// The rewrite of one plan.
pub(crate) struct Timeline<'a> {
    /// By the names of their sources.
    histories: &'a BTreeMap<String, Validity>,
    /// Earlier times are left out.
    since: Option<Time>,
    /// By date, a span is cut to the days at whose ends it holds.
    grain: Grain,
    /// How many spans have been named.
    named: Cell<usize>,
}

fn refusal(what: impl std::fmt::Display, hint: &str) -> datafusion::common::DataFusionError {
    let message = format!("SCD_TYPE_2_BY_QUERY cannot keep the history of {what}");
    carry(Error::project(message).with_hint(hint))
}

const WHAT_WORKS: &str = "over histories it takes filters, expressions, inner and left joins, \
                          `UNION ALL`, and `GROUP BY` with `count` and `sum`";

fn instant(time: Option<Time>) -> Expr {
    let micros = time.map(Time::micros);
    lit(ScalarValue::TimestampMicrosecond(
        micros,
        Some("UTC".into()),
    ))
}

fn columns(schema: &DFSchema) -> Vec<Expr> {
    schema.iter().map(Expr::from).collect()
}

/// The span of a plan that has one.
fn span(plan: &LogicalPlan) -> [Expr; 2] {
    let schema = plan.schema();
    [2, 1].map(|back| Expr::from(schema.qualified_field(schema.fields().len() - back)))
}

fn filter(input: LogicalPlan, condition: Expr) -> Result<LogicalPlan> {
    Filter::try_new(condition, Arc::new(input)).map(LogicalPlan::Filter)
}

fn without_empty_spans(plan: LogicalPlan) -> Result<LogicalPlan> {
    let [start, end] = span(&plan);
    filter(plan, end.clone().is_null().or(start.lt(end)))
}

impl<'a> Timeline<'a> {
    pub(crate) fn new(
        histories: &'a BTreeMap<String, Validity>,
        since: Option<Time>,
        grain: Grain,
    ) -> Self {
        Self {
            histories,
            since,
            grain,
            named: Cell::new(0),
        }
    }

    /// The rows of a prepared `plan` with their spans, which all have a start. A row that has always
    /// held starts in 1970, as those of a first snapshot do.
    pub(crate) fn of(&self, plan: &LogicalPlan) -> Result<LogicalPlan> {
        if !self.reads_history(plan) {
            let error =
                Error::project("the query of an SCD_TYPE_2_BY_QUERY model reads no history");
            return Err(carry(error.with_hint(
                "name a model of an SCD_TYPE_2 kind in its `FROM`; for exports, use \
                 SCD_TYPE_2_BY_COLUMN",
            )));
        }
        let timed = self.node(plan)?;
        let [start, end] = span(&timed);
        let first = instant(self.since.or(Some(Time::EPOCH)));
        let start = when(start.clone().is_null(), first).otherwise(start)?;
        let own = columns(plan.schema());
        without_empty_spans(self.project(timed, plan.schema(), own, [start, end])?)
    }

    /// The history that a node scans.
    fn validity(&self, plan: &LogicalPlan) -> Option<&'a Validity> {
        let LogicalPlan::TableScan(scan) = plan else {
            return None;
        };
        self.histories.get(&SourceTable::of(scan)?.source.name)
    }

    /// Whether the rows of `plan` depend on the time. Those of `as_of` do not.
    fn reads_history(&self, plan: &LogicalPlan) -> bool {
        let end = plan.apply_with_subqueries(|node| {
            Ok(match node {
                LogicalPlan::SubqueryAlias(it) if it.alias.table() == as_of::ALIAS => {
                    TreeNodeRecursion::Jump
                }
                _ if self.validity(node).is_some() => TreeNodeRecursion::Stop,
                _ => TreeNodeRecursion::Continue,
            })
        });
        end.is_ok_and(|end| end == TreeNodeRecursion::Stop)
    }

    /// `exprs`, which have the columns of `schema`, and then a span with new names.
    fn project(
        &self,
        input: LogicalPlan,
        schema: &DFSchemaRef,
        mut exprs: Vec<Expr>,
        span: [Expr; 2],
    ) -> Result<LogicalPlan> {
        self.named.set(self.named.get() + 1);
        let names = ["Start", "End"].map(|end| format!("{end} {}", self.named.get()));
        let schema = with_span(schema, &names)?;
        exprs.extend(span.into_iter().zip(names).map(|(it, name)| it.alias(name)));
        Projection::try_new_with_schema(exprs, Arc::new(input), schema).map(LogicalPlan::Projection)
    }

    /// `plan` with its span.
    fn node(&self, plan: &LogicalPlan) -> Result<LogicalPlan> {
        use LogicalPlan as P;
        let schema = plan.schema();
        if !self.reads_history(plan) {
            let always = [instant(None), instant(None)];
            return self.project(plan.clone(), schema, columns(schema), always);
        }
        if let Some(validity) = self.validity(plan) {
            return self.versions(plan, validity);
        }
        let mut has_timed_subquery = false;
        plan.apply_subqueries(|subquery| {
            has_timed_subquery |= self.reads_history(subquery);
            Ok(TreeNodeRecursion::Continue)
        })?;
        match plan {
            _ if has_timed_subquery => Err(refusal(
                "a subquery in an expression",
                "join that history instead, grouped by the columns that you join on",
            )),
            P::Projection(projection) => {
                let input = self.node(&projection.input)?;
                let span = span(&input);
                self.project(input, schema, projection.expr.clone(), span)
            }
            P::Filter(it) => filter(self.node(&it.input)?, it.predicate.clone()),
            P::SubqueryAlias(it) => {
                SubqueryAlias::try_new(Arc::new(self.node(&it.input)?), it.alias.clone())
                    .map(P::SubqueryAlias)
            }
            P::Sort(sort) if sort.fetch.is_none() => self.node(&sort.input),
            P::Union(union) => {
                let inputs = union.inputs.iter().map(|it| self.node(it).map(Arc::new));
                let inputs = inputs.collect::<Result<Vec<_>>>()?;
                let names = span(&inputs[0]).map(|end| end.qualified_name().1);
                let schema = with_span(schema, &names)?;
                Ok(P::Union(Union { inputs, schema }))
            }
            P::Join(join) => self.join(join),
            P::Aggregate(aggregate) => self.aggregate(aggregate),
            P::Distinct(_) => Err(refusal(
                "`DISTINCT` or `UNION`",
                "use `GROUP BY` with all the columns, or `UNION ALL`",
            )),
            P::Window(_) => Err(refusal("a window function", WHAT_WORKS)),
            P::Limit(_) | P::Sort(_) => Err(refusal("`LIMIT`", WHAT_WORKS)),
            P::Unnest(_) => Err(refusal("`unnest`", WHAT_WORKS)),
            P::RecursiveQuery(_) => Err(refusal("`WITH RECURSIVE`", WHAT_WORKS)),
            P::Subquery(_) => Err(refusal("`LATERAL`", WHAT_WORKS)),
            other => Err(refusal(format_args!("`{}`", other.display()), WHAT_WORKS)),
        }
    }

    fn versions(&self, scan: &LogicalPlan, validity: &Validity) -> Result<LogicalPlan> {
        let schema = scan.schema();
        let column =
            |name: &str| schema.qualified_field_with_unqualified_name(&name.to_lowercase());
        let from = Expr::from(column(&validity.valid_from_name)?);
        let to = Expr::from(column(&validity.valid_to_name)?);
        let own_type = to.get_type(schema)?;
        let as_stored = |time: Time| cast(instant(Some(time)), own_type.clone());
        let mut scan = scan.clone();
        if let Some(since) = self.since {
            // In the column's own type, so that statistics rule out the older files.
            scan = filter(
                scan,
                to.clone().is_null().or(to.clone().gt(as_stored(since))),
            )?;
        }
        let mut end = to.clone();
        if let Some(open) = validity.valid_to_current {
            end = when(to.clone().not_eq(as_stored(open)), to).end()?;
        }
        let is_cut = self.grain == Grain::Date && own_type != DataType::Date32;
        let [mut start, end] = [from, end].map(|time| match own_type {
            _ if is_cut => cast(cast(time, DataType::Date32), timestamp()),
            DataType::Date32 => cast(time, timestamp()),
            _ => time,
        });
        if self.since.is_some() {
            start = greatest().call(vec![start, instant(self.since)]);
        }
        let versions = self.project(scan, schema, columns(schema), [start, end])?;
        if is_cut {
            without_empty_spans(versions)
        } else {
            Ok(versions)
        }
    }

    fn join(&self, join: &Join) -> Result<LogicalPlan> {
        match join.join_type {
            JoinType::Inner | JoinType::Left => {}
            JoinType::Right => {
                return Err(refusal(
                    "a `RIGHT JOIN`",
                    "swap its tables, and make it a `LEFT JOIN`",
                ));
            }
            JoinType::Full => return Err(refusal("a `FULL JOIN`", WHAT_WORKS)),
            _ => {
                return Err(refusal(
                    "`EXCEPT`, `INTERSECT`, or a semi or anti join",
                    WHAT_WORKS,
                ));
            }
        }
        let is_right_timed = self.reads_history(&join.right);
        let is_left_timed =
            self.reads_history(&join.left) || (is_right_timed && join.join_type == JoinType::Left);
        let side = |plan: &Arc<LogicalPlan>, is_timed| {
            if is_timed {
                self.node(plan).map(Arc::new)
            } else {
                Ok(Arc::clone(plan))
            }
        };
        let left = side(&join.left, is_left_timed)?;
        let right = side(&join.right, is_right_timed)?;
        let mut condition = join.filter.clone();
        let joint = if is_left_timed && is_right_timed {
            if condition.as_ref().is_some_and(has_subquery) {
                return Err(refusal(
                    "a join with a subquery in its `ON`",
                    "move it into a `WITH`",
                ));
            }
            let overlap = overlap::of(span(&left), span(&right));
            condition = Some(condition.into_iter().fold(overlap, Expr::and));
            let ([start, end], [other_start, other_end]) = (span(&left), span(&right));
            [
                greatest().call(vec![start, other_start]),
                least().call(vec![end, other_end]),
            ]
        } else {
            span(if is_left_timed { &left } else { &right })
        };
        let joined = Join::try_new(
            left,
            right,
            join.on.clone(),
            condition,
            join.join_type,
            join.join_constraint,
            join.null_equality,
            join.null_aware,
        )?;
        self.project(
            LogicalPlan::Join(joined),
            &join.schema,
            columns(&join.schema),
            joint,
        )
    }
}

fn with_span(schema: &DFSchema, names: &[String; 2]) -> Result<DFSchemaRef> {
    let own = schema
        .iter()
        .map(|(table, field)| (table.cloned(), Arc::clone(field)));
    let span = (names.iter()).map(|name| (None, Arc::new(Field::new(name, timestamp(), true))));
    DFSchema::new_with_metadata(own.chain(span).collect(), schema.metadata().clone()).map(Arc::new)
}
