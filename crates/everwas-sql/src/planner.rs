//! What DataFusion's planner is told about our tables, types and functions, and some questions
//! about planned expressions.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, SchemaRef};
use datafusion::catalog::TableFunctionArgs;
use datafusion::catalog::view::ViewTable;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{
    Column, DFSchema, FunctionalDependencies, Result, ScalarValue, TableReference,
    plan_datafusion_err,
};
use datafusion::datasource::cte_worktable::CteWorkTable;
use datafusion::datasource::provider_as_source;
use datafusion::execution::SessionState;
use datafusion::functions::core::expr_ext::FieldAccessor;
use datafusion::functions_window::row_number::row_number_udwf;
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::planner::{
    ContextProvider, ExprPlanner, PlannerResult, RawFieldAccessExpr, RelationPlanner, TypePlanner,
};
use datafusion::logical_expr::{
    AggregateUDF, Distinct, Expr, ExprSchemable, GetFieldAccess, HigherOrderUDF, LogicalPlan,
    LogicalPlanBuilder, ScalarUDF, SortExpr, TableSource, Volatility, WindowUDF, cast,
};
use datafusion::sql::sqlparser::ast;
use everwas_core::types::timestamp;
use everwas_rules::names;
use everwas_rules::names::TableName;

use crate::simplify::Simplifier;
use crate::syntax::Spellings;

/// The tables, functions and planner extensions for planning one SQL text.
pub(crate) struct PlanningContext<'a> {
    state: &'a SessionState,
    tables: HashMap<TableName, Arc<dyn TableSource>>,
    planners: Vec<Arc<dyn ExprPlanner>>,
    relations: Vec<Arc<dyn RelationPlanner>>,
    /// Looks up the functions that the session lacks, such as a dialect's kernels.
    more_functions: fn(&str) -> Option<Arc<ScalarUDF>>,
}

impl<'a> PlanningContext<'a> {
    pub(crate) fn new(
        state: &'a SessionState,
        tables: HashMap<TableName, Arc<dyn TableSource>>,
        spellings: &Spellings,
    ) -> Self {
        let mut planners: Vec<Arc<dyn ExprPlanner>> = vec![Arc::new(FieldPlanner {
            written: spellings.mentioned().clone(),
        })];
        planners.extend_from_slice(state.expr_planners());
        Self {
            state,
            tables,
            planners,
            relations: Vec::new(),
            more_functions: |_| None,
        }
    }

    /// Adds an extension for expressions, which is asked before those that it has.
    pub(crate) fn add_exprs(&mut self, exprs: Arc<dyn ExprPlanner>) {
        self.planners.insert(0, exprs);
    }

    /// Adds an extension for the tables of `FROM`, which is asked before those that it has.
    pub(crate) fn add_relations(&mut self, relations: Arc<dyn RelationPlanner>) {
        self.relations.insert(0, relations);
    }

    pub(crate) fn with_functions(self, more_functions: fn(&str) -> Option<Arc<ScalarUDF>>) -> Self {
        Self {
            more_functions,
            ..self
        }
    }
}

impl ContextProvider for PlanningContext<'_> {
    fn get_table_source(&self, name: TableReference) -> Result<Arc<dyn TableSource>> {
        let table = self.tables.get(&TableName::new(name.to_vec()));
        table
            .cloned()
            .ok_or_else(|| plan_datafusion_err!("there is no table `{name}` here"))
    }

    fn get_table_function_source(
        &self,
        name: &str,
        args: Vec<Expr>,
    ) -> Result<Arc<dyn TableSource>> {
        let function = self.state.table_functions().get(name);
        let function =
            function.ok_or_else(|| plan_datafusion_err!("there is no table function `{name}`"))?;
        let schema = Arc::new(DFSchema::empty());
        let simplifier = Simplifier::new(self.state, &schema);
        let args = args.into_iter().map(|arg| {
            // `range` and `generate_series` take no integer type but BIGINT.
            let arg = if arg.get_type(&schema)?.is_integer() {
                arg.cast_to(&DataType::Int64, &schema)?
            } else {
                arg
            };
            simplifier.simplify(simplifier.coerce(arg)?)
        });
        let args = args.collect::<Result<Vec<_>>>()?;
        // DataFusion's own series of times ends in the year 2262.
        if let ([start, end, step], Some(list)) = (&args[..], self.get_function_meta(name))
            && start.get_type(&schema)?.is_temporal()
        {
            let [start, end] = [start, end].map(|time| cast(time.clone(), timestamp()));
            let list = list.call(vec![start, end, step.clone()]).alias("value");
            let rows = LogicalPlanBuilder::empty(true).project([list])?;
            let rows = rows.unnest_column("value")?.build()?;
            return Ok(provider_as_source(Arc::new(ViewTable::new(rows, None))));
        }
        function
            .create_table_provider_with_args(TableFunctionArgs::new(&args, self.state))
            .map(provider_as_source)
    }

    fn create_cte_work_table(&self, name: &str, schema: SchemaRef) -> Result<Arc<dyn TableSource>> {
        Ok(provider_as_source(Arc::new(CteWorkTable::new(
            name, schema,
        ))))
    }

    fn get_expr_planners(&self) -> &[Arc<dyn ExprPlanner>] {
        &self.planners
    }

    fn get_relation_planners(&self) -> &[Arc<dyn RelationPlanner>] {
        &self.relations
    }

    fn get_type_planner(&self) -> Option<Arc<dyn TypePlanner>> {
        Some(Arc::new(SqlTypePlanner))
    }

    fn get_function_meta(&self, name: &str) -> Option<Arc<ScalarUDF>> {
        self.state
            .scalar_functions()
            .get(name)
            .cloned()
            .or_else(|| (self.more_functions)(name))
    }

    fn get_higher_order_meta(&self, name: &str) -> Option<Arc<HigherOrderUDF>> {
        self.state.higher_order_functions().get(name).cloned()
    }

    fn get_aggregate_meta(&self, name: &str) -> Option<Arc<AggregateUDF>> {
        self.state.aggregate_functions().get(name).cloned()
    }

    fn get_window_meta(&self, name: &str) -> Option<Arc<WindowUDF>> {
        self.state.window_functions().get(name).cloned()
    }

    fn get_variable_type(&self, _: &[String]) -> Option<DataType> {
        None
    }

    fn options(&self) -> &ConfigOptions {
        self.state.config_options()
    }

    fn udf_names(&self) -> Vec<String> {
        self.state.scalar_functions().keys().cloned().collect()
    }

    fn higher_order_function_names(&self) -> Vec<String> {
        self.state
            .higher_order_functions()
            .keys()
            .cloned()
            .collect()
    }

    fn udaf_names(&self) -> Vec<String> {
        self.state.aggregate_functions().keys().cloned().collect()
    }

    fn udwf_names(&self) -> Vec<String> {
        self.state.window_functions().keys().cloned().collect()
    }
}

/// The SQL types that differ from DataFusion's, or that it lacks.
#[derive(Debug)]
struct SqlTypePlanner;

impl TypePlanner for SqlTypePlanner {
    fn plan_type_field(&self, sql_type: &ast::DataType) -> Result<Option<FieldRef>> {
        use ast::DataType as S;
        let data_type = match sql_type {
            S::Timestamp(..) | S::TimestampNtz(_) | S::Datetime(_) => timestamp(),
            S::Binary(_) | S::Varbinary(_) | S::Blob(_) | S::Bytea => DataType::BinaryView,
            S::Nvarchar(_) | S::Character(_) | S::CharacterVarying(_) | S::Uuid | S::JSON => {
                DataType::Utf8View
            }
            _ => return Ok(None),
        };
        Ok(Some(Arc::new(Field::new("", data_type, true))))
    }
}

/// Finds the fields of structs in any letter case.
#[derive(Debug)]
struct FieldPlanner {
    /// The keys of a map are values, so they get back the case that they were written in.
    written: HashMap<String, String>,
}

/// The field of a struct with this name: in the same letter case if there is one, or else in any.
pub(crate) fn field_named<'a>(data_type: &'a DataType, name: &str) -> Option<&'a FieldRef> {
    let DataType::Struct(fields) = data_type else {
        return None;
    };
    fields
        .iter()
        .find(|field| field.name() == name)
        .or_else(|| fields.iter().find(|field| names::same(field.name(), name)))
}

impl ExprPlanner for FieldPlanner {
    fn plan_compound_identifier(
        &self,
        field: &Field,
        qualifier: Option<&TableReference>,
        nested_names: &[String],
    ) -> Result<PlannerResult<Vec<Expr>>> {
        let mut expr = Expr::Column(Column::from((qualifier, field)));
        let mut data_type = Some(field.data_type());
        for name in nested_names {
            let found = data_type.and_then(|data_type| field_named(data_type, name));
            expr = expr.field(
                found
                    .map(|field| field.name())
                    .or(self.written.get(name))
                    .unwrap_or(name)
                    .as_str(),
            );
            data_type = match data_type {
                Some(DataType::Map(entries, _)) => {
                    everwas_core::types::entry_types(entries).map(|(_, value)| value)
                }
                _ => found.map(|field| field.data_type()),
            };
        }
        Ok(PlannerResult::Planned(expr))
    }

    fn plan_field_access(
        &self,
        mut raw: RawFieldAccessExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawFieldAccessExpr>> {
        if let GetFieldAccess::NamedStructField { name } = &mut raw.field_access
            && let (Some(Some(written)), Ok(data_type)) =
                (name.try_as_str(), raw.expr.get_type(schema))
            && let Some(field) = field_named(&data_type, written)
        {
            *name = ScalarValue::from(field.name().as_str());
        }
        Ok(PlannerResult::Original(raw))
    }
}

/// The places of a schema's columns. DataFusion searches the schema for each, which for all the
/// columns of a wide table takes time by their square.
pub(crate) struct Places<'a> {
    schema: &'a DFSchema,
    exact: HashMap<Column, usize>,
}

impl<'a> Places<'a> {
    pub(crate) fn new(schema: &'a DFSchema) -> Self {
        let exact = schema.columns().into_iter().zip(0..).collect();
        Self { schema, exact }
    }

    pub(crate) fn of(&self, column: &Column) -> Option<usize> {
        let exact = self.exact.get(column).copied();
        exact.or_else(|| self.schema.maybe_index_of_column(column))
    }
}

/// `row_number()` over a window.
pub(crate) fn row_number(partition_by: Vec<Expr>, mut order_by: Vec<SortExpr>) -> Expr {
    if order_by.is_empty() {
        // Spark insists on an order.
        order_by.extend(partition_by.first().map(|key| key.clone().sort(true, true)));
    }
    let mut call = WindowFunction::new(row_number_udwf(), Vec::new());
    call.params.partition_by = partition_by;
    call.params.order_by = order_by;
    call.into()
}

/// `node` without DataFusion's notes of which columns are unique. They outlive `unnest` and outer
/// joins, after which a `GROUP BY`, `DISTINCT` or `ORDER BY` would lose keys.
pub(crate) fn forget_uniqueness(mut node: LogicalPlan) -> Transformed<LogicalPlan> {
    use LogicalPlan as P;
    let schema = match &mut node {
        P::Projection(it) => &mut it.schema,
        P::Aggregate(it) => &mut it.schema,
        P::Window(it) => &mut it.schema,
        P::Join(it) => &mut it.schema,
        P::SubqueryAlias(it) => &mut it.schema,
        P::Unnest(it) => &mut it.schema,
        P::Union(it) => &mut it.schema,
        P::Distinct(Distinct::On(it)) => &mut it.schema,
        P::RecursiveQuery(it) => &mut it.schema,
        _ => return Transformed::no(node),
    };
    if !schema.functional_dependencies().is_empty()
        && let Ok(plain) =
            DFSchema::clone(schema).with_functional_dependencies(FunctionalDependencies::empty())
    {
        *schema = Arc::new(plain);
    }
    Transformed::yes(node)
}

/// Whether `expr` gives the same value for the same row, whenever it is run.
pub(crate) fn is_repeatable(expr: &Expr) -> bool {
    let varies = |expr: &Expr| {
        let Expr::ScalarFunction(call) = expr else {
            return Ok(false);
        };
        Ok(call.func.signature().volatility != Volatility::Immutable)
    };
    !expr.is_volatile() && !expr.exists(varies).unwrap_or(true)
}

pub(crate) fn has_subquery(expr: &Expr) -> bool {
    let is_one = |expr: &Expr| {
        Ok(matches!(
            expr,
            Expr::ScalarSubquery(_)
                | Expr::InSubquery(_)
                | Expr::Exists(_)
                | Expr::SetComparison(_)
        ))
    };
    expr.exists(is_one).unwrap_or(true)
}
