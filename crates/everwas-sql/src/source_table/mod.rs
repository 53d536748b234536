//! A source as a DataFusion table.

pub(crate) mod condition;
mod selection;

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::{Transformed, TreeNodeRecursion};
use datafusion::common::{Result, Statistics};
use datafusion::datasource::{TableType, provider_as_source, source_as_provider};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, LogicalPlan, TableProviderFilterPushDown, TableScan};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchReceiverStreamBuilder;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties, StatisticsArgs,
};
use everwas_core::rows;
use everwas_source::{CastOutcome, Column, Condition, Scan, Source, Wanted};

pub(crate) use self::selection::{ChosenFiles, Selection};
use crate::errors::carry;

/// The table provider of a source. Its columns have their names in lower case.
#[derive(Clone, Debug)]
pub(crate) struct SourceTable {
    pub source: Arc<Source>,
    /// What each field of the schema asks of the source.
    pub columns: Vec<Wanted>,
    pub schema: SchemaRef,
    /// The files to read, unless it is all of them.
    pub chosen: Option<Arc<ChosenFiles>>,
}

impl SourceTable {
    /// The table of a source's columns, followed by the `hidden` ones that the query asks for.
    pub(crate) fn new(source: &Arc<Source>, hidden: &[Column]) -> Self {
        let wanted = |column: &Column| Wanted {
            name: column.name.clone(),
            data_type: column.held_as(),
            is_cast: false,
        };
        let columns: Vec<_> = source.columns.iter().chain(hidden).map(wanted).collect();
        let field = |column: &Wanted| {
            Field::new(column.name.to_lowercase(), column.data_type.clone(), true)
        };
        let schema = Arc::new(Schema::new(columns.iter().map(field).collect::<Vec<_>>()));
        Self {
            source: Arc::clone(source),
            columns,
            schema,
            chosen: None,
        }
    }

    /// The source table that `scan` reads, if it reads one.
    pub(crate) fn of(scan: &TableScan) -> Option<Arc<Self>> {
        (source_as_provider(&scan.source).ok()? as Arc<dyn Any + Send + Sync>)
            .downcast()
            .ok()
    }

    /// The source's name for the column at `index`, if that is read from the cells of a text file.
    pub(crate) fn cells_at(&self, index: usize) -> Option<String> {
        if !self.source.has_cells {
            return None;
        }
        let Wanted { name, is_cast, .. } = self.columns.get(index)?;
        let is_own = index < self.source.columns.len()
            || (!is_cast
                && self
                    .source
                    .former_columns()
                    .iter()
                    .any(|it| it.name == *name));
        is_own.then(|| name.clone())
    }

    fn condition(&self, filter: &Expr) -> Condition {
        condition::of(filter, &|column| {
            Some(self.columns[self.schema.index_of(&column.name).ok()?].clone())
        })
    }

    /// This table with an extra column for each pushed-down cast. A cast is the index of its
    /// column, its target type and the name of the extra column.
    pub(crate) fn with_casts<'a>(
        &self,
        casts: impl Iterator<Item = (usize, &'a DataType, &'a str)>,
    ) -> Self {
        let mut columns = self.columns.clone();
        let mut fields = self.schema.fields().to_vec();
        for (index, to, name) in casts {
            columns.push(Wanted {
                name: columns[index].name.clone(),
                data_type: to.clone(),
                is_cast: true,
            });
            fields.push(Arc::new(Field::new(
                name,
                CastOutcome::packed_type(to),
                true,
            )));
        }
        Self {
            columns,
            schema: Arc::new(Schema::new(fields)),
            ..self.clone()
        }
    }

    /// This table with `extra` columns. Their names have a capital letter, so no query's are the
    /// same.
    pub(crate) fn with_columns(&self, extra: Vec<Wanted>) -> Self {
        let mut fields = self.schema.fields().to_vec();
        for (number, column) in extra.iter().enumerate() {
            fields.push(Arc::new(Field::new(
                format!("Extra {number}"),
                column.data_type.clone(),
                true,
            )));
        }
        Self {
            columns: [self.columns.clone(), extra].concat(),
            schema: Arc::new(Schema::new(fields)),
            ..self.clone()
        }
    }

    /// `plan`, with its scans reading only the files of `selection`.
    pub(crate) fn restrict(plan: LogicalPlan, selection: &Selection) -> Result<LogicalPlan> {
        let restrict = |mut node: LogicalPlan| {
            if let LogicalPlan::TableScan(scan) = &mut node
                && let Some(table) = Self::of(scan)
                && let Some(chosen) = selection.of(&table.source)
            {
                let table = Self {
                    chosen: Some(Arc::clone(chosen)),
                    ..Self::clone(&table)
                };
                scan.source = provider_as_source(Arc::new(table));
                return Ok(Transformed::yes(node));
            }
            Ok(Transformed::no(node))
        };
        Ok(plan.transform_up_with_subqueries(restrict)?.data)
    }
}

#[async_trait]
impl TableProvider for SourceTable {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        use TableProviderFilterPushDown::{Inexact, Unsupported};
        Ok(filters
            .iter()
            .map(|filter| {
                if self.condition(filter).is_always() {
                    Unsupported
                } else {
                    Inexact
                }
            })
            .collect())
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let indexes = projection
            .cloned()
            .unwrap_or_else(|| (0..self.columns.len()).collect());
        let schema = Arc::new(self.schema.project(&indexes)?);
        let columns = indexes.iter().map(|index| Some(&self.columns[*index]));
        let condition = Condition::All(
            filters
                .iter()
                .map(|filter| self.condition(filter))
                .collect(),
        );
        let scan = Scan::new(
            Arc::clone(&self.source),
            Arc::clone(&schema),
            columns,
            condition,
            self.chosen
                .as_ref()
                .and_then(|chosen| chosen.digester.clone()),
            None,
        );
        let files = match &self.chosen {
            Some(chosen) => chosen.files.clone(),
            None => (0..self.source.file_count()).collect(),
        };
        let partitions = Partitioning::UnknownPartitioning(state.config().target_partitions());
        let properties = PlanProperties::new(
            EquivalenceProperties::new(schema),
            partitions,
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        Ok(Arc::new(ScanExec {
            source: Arc::clone(&self.source),
            files,
            scan,
            properties: Arc::new(properties),
        }))
    }
}

/// The scan of a source, as a node of DataFusion's physical plan.
#[derive(Debug)]
struct ScanExec {
    source: Arc<Source>,
    files: Vec<usize>,
    scan: Arc<Scan>,
    properties: Arc<PlanProperties>,
}

impl DisplayAs for ScanExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ScanExec: {}", self.source.name)
    }
}

impl ExecutionPlan for ScanExec {
    fn name(&self) -> &'static str {
        "ScanExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(
        self: Arc<Self>,
        _: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    /// Each partition has a fixed share, rather than a shared queue, because DataFusion may run one
    /// more than once.
    fn execute(&self, partition: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let count = self.properties.partitioning.partition_count();
        let files = self.files.clone().into_iter();
        let scan = Arc::clone(&self.scan);
        let mut stream = RecordBatchReceiverStreamBuilder::new(self.schema(), 2);
        let sender = stream.tx();
        stream.spawn_blocking(move || {
            // With plenty of files, each partition takes whole ones. Otherwise they share out the
            // morsels.
            let morsels = if files.len() >= 4 * count {
                scan.morsels(files.skip(partition).step_by(count).collect())
            } else {
                Box::new(scan.morsels(files.collect()).skip(partition).step_by(count))
            };
            for item in morsels.flatten() {
                // A sort or a join is charged for all of the page that the text of a chunk points
                // into, once for each chunk that it holds. So the text is copied out.
                let chunk = item
                    .and_then(|(_, chunk)| rows::compact(&chunk))
                    .map_err(carry)?;
                if sender.blocking_send(Ok(chunk)).is_err() {
                    break;
                }
            }
            Ok(())
        });
        Ok(stream.build())
    }

    /// With a row count, a join builds its hash table from the smaller side.
    fn statistics_from_inputs(
        &self,
        _: &[Arc<Statistics>],
        args: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        let share = if args.partition().is_some() {
            self.properties.partitioning.partition_count()
        } else {
            1
        };
        let rows = self
            .source
            .estimated_rows()
            .and_then(|rows| usize::try_from(rows).ok())
            .map(|rows| rows.saturating_mul(self.files.len()) / self.source.file_count().max(1));
        let rows = rows.map_or(Precision::Absent, |rows| Precision::Inexact(rows / share));
        Ok(Arc::new(
            Statistics::new_unknown(&self.schema()).with_num_rows(rows),
        ))
    }
}
