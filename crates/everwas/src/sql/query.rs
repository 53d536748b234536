//! A planned query, and reading its rows.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::DataFusionError;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::execution::{SendableRecordBatchStream, SessionState};
use datafusion::logical_expr::{Expr, LogicalPlan, Projection, cast};
use datafusion::physical_plan::execute_stream;
use futures::StreamExt;
use tokio::runtime::Handle;

use super::catalog::Planned;
use super::follow::{Follower, cells_under};
use super::rowwise::RowWise;
use super::{Session, errors, guard, overflow, planner};
use crate::error::{Error, OrBug, Result};
use crate::source::SourceFile;
use crate::source::morsel::{self, Morsels};
use crate::types::{convert, sql_name, stored_type};

/// Sources smaller than this are read in one partition, which is faster for them and keeps their rows in order.
const PARALLEL_BYTES: u64 = 4 << 20;

/// A query on its sources as they were when it was planned. It can be read any number of times.
pub(crate) struct Query {
    state: Arc<SessionState>,
    runtime: Handle,
    planned: Planned,
    ready: Ready,
    files: Option<Vec<SourceFile>>,
}

/// The plan with its casts and types worked out.
struct Ready {
    plan: LogicalPlan,
    rowwise: Option<RowWise>,
    schema: SchemaRef,
}

impl Ready {
    fn new(state: &SessionState, planned: &Planned) -> Result<Self> {
        let prepare = || -> Result<_, DataFusionError> {
            let mut follower = Follower::default();
            let mut plan = planner::analyze(state, follower.written_casts(planned.plan.clone())?)?;
            if planned.sources.iter().any(|source| source.has_cells) {
                plan = follower.implied_casts(plan)?;
            }
            let plan = overflow::check_plan(plan)?;
            Ok((RowWise::new(state, &plan)?, plan))
        };
        let (rowwise, plan) =
            prepare().map_err(|error| errors::planning(&error, planned.path.as_deref(), &planned.spellings))?;
        let fields = plan.schema().fields().iter().map(|field| {
            let data_type = stored_type(field.data_type()).unwrap_or_else(|| field.data_type().clone());
            Field::new(planned.spellings.column(field.name()), data_type, true)
        });
        let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        Ok(Self { plan, rowwise, schema })
    }
}

impl Query {
    pub(super) fn new(session: &Session, planned: Planned) -> Result<Self> {
        let ready = Ready::new(&session.state, &planned)?;
        let by_file = ready.rowwise.as_ref().filter(|rowwise| rowwise.is_repeatable && !planned.reads_clock);
        let files = by_file.and_then(|rowwise| rowwise.table.source.files());
        Ok(Self { state: Arc::clone(&session.state), runtime: session.runtime.clone(), planned, ready, files })
    }

    pub(super) fn check_storable(&self) -> Result<()> {
        let mut taken = HashSet::new();
        for field in self.ready.schema.fields() {
            if !taken.insert(field.name().to_lowercase()) {
                return Err(errors::repeated_column(field.name()));
            }
            if stored_type(field.data_type()).is_none() {
                let (name, data_type) = (field.name(), sql_name(field.data_type()));
                return Err(Error::project(format!(
                    "`{name}` is of type {data_type}, which a Delta table cannot hold"
                ))
                .with_hint("cast it to STRING or to a number"));
            }
        }
        if taken.is_empty() {
            return Err(Error::input("the query has no columns").with_hint("check that its source is not empty"));
        }
        Ok(())
    }

    /// The result's columns, all nullable and in their stored types, named as the query or the source spells them.
    pub(crate) fn schema(&self) -> SchemaRef {
        Arc::clone(&self.ready.schema)
    }

    /// Makes those of these columns that come straight from a text file give its cells as they were written.
    pub(crate) fn keep_as_text(&mut self, columns: &[usize]) -> Result<()> {
        let plan = &self.planned.plan;
        let is_inferred = |index: usize| {
            columns.contains(&index)
                && self.ready.schema.field(index).data_type() != &DataType::Utf8View
                && cells_under(plan, index).is_some()
        };
        if !(0..plan.schema().fields().len()).any(is_inferred) {
            return Ok(());
        }
        let exprs = plan.schema().iter().enumerate().map(|(index, (table, field))| {
            let column = Expr::from((table, field));
            if is_inferred(index) {
                cast(column, DataType::Utf8View).alias_qualified(table.cloned(), field.name())
            } else {
                column
            }
        });
        self.planned.plan =
            LogicalPlan::Projection(Projection::try_new(exprs.collect(), Arc::new(plan.clone())).or_bug()?);
        self.ready = Ready::new(&self.state, &self.planned)?;
        Ok(())
    }

    /// A hash of the SQL and of the views under it, blind to comments, layout and the case of keywords.
    pub(crate) fn fingerprint(&self) -> String {
        self.planned.fingerprint.clone()
    }

    /// The source's files, if each of them always gives the same rows of the result, whatever the others hold.
    pub(crate) fn files(&self) -> Option<&[SourceFile]> {
        self.files.as_deref()
    }

    /// The sources and the stored models that it reads, through views too.
    pub(crate) fn source_names(&self) -> Vec<String> {
        self.planned.sources.iter().map(|source| source.name.clone()).collect()
    }

    /// The columns of each source, for a later [`Seen`](super::Seen). `docs/sources.md` describes the format.
    pub(crate) fn source_columns(&self) -> serde_json::Value {
        self.planned.sources.iter().map(|source| (source.name.clone(), source.columns_json())).collect()
    }

    /// About how many rows its largest source has. Filters and joins are not taken into account.
    pub(crate) fn estimated_rows(&self) -> Option<u64> {
        self.planned.sources.iter().filter_map(|source| source.estimated_rows()).max()
    }

    /// What was skipped or guessed. A guess about an encoding may show only after the rows have been read.
    pub(crate) fn warnings(&self) -> Vec<String> {
        self.planned.sources.iter().flat_map(|source| source.warnings()).collect()
    }

    /// Calls `each` on every batch, in no order, from one thread a core, and stops at the first error.
    ///
    /// `files` are indexes into [`Self::files`], and `each` is given the batch's when there are any. `columns` are
    /// indexes into [`Self::schema`]. No batch is empty.
    pub(crate) fn read(
        &self,
        files: Option<&[usize]>,
        columns: Option<&[usize]>,
        each: &(dyn Fn(Option<usize>, RecordBatch) -> Result<()> + Sync),
    ) -> Result<()> {
        let morsels = self.morsels(files, columns, false)?;
        morsel::drive(morsels, morsel::cores(), &|(file, batch): (usize, RecordBatch)| {
            if batch.num_rows() == 0 { Ok(()) } else { each(self.files.is_some().then_some(file), batch) }
        })
    }

    /// Calls `each` on every batch, in the order of the query's `ORDER BY`, or else of its source where that is cheap.
    pub(crate) fn read_in_order(&self, each: &mut dyn FnMut(RecordBatch) -> Result<()>) -> Result<()> {
        self.morsels(None, None, true)?.flatten().try_for_each(|item| {
            let (_, batch) = item?;
            if batch.num_rows() == 0 { Ok(()) } else { each(batch) }
        })
    }

    fn morsels(
        &self,
        files: Option<&[usize]>,
        columns: Option<&[usize]>,
        in_order: bool,
    ) -> Result<Morsels<(usize, RecordBatch)>> {
        if files.is_some() && self.files.is_none() {
            return Err(Error::internal("this query cannot be read file by file"));
        }
        let columns = columns.map_or_else(|| (0..self.ready.schema.fields().len()).collect(), <[usize]>::to_vec);
        let schema = Arc::new(self.ready.schema.project(&columns).or_bug()?);
        let morsels = if let Some(rowwise) = &self.ready.rowwise {
            let files = files.map_or_else(|| (0..rowwise.table.source.file_count()).collect(), <[usize]>::to_vec);
            rowwise.morsels(files, &columns)
        } else {
            let (mut stream, runtime) = (self.start(&columns, in_order)?, self.runtime.clone());
            // The partitions run as tasks of their own. Waiting here only takes what they have finished.
            Box::new(std::iter::from_fn(move || {
                let batch = runtime.block_on(stream.next())?.map_err(|error| errors::running(&error));
                Some(morsel::once(move || Ok((0, batch?))))
            }))
        };
        Ok(morsel::map(morsels, move |(file, batch): (usize, RecordBatch)| Ok((file, store(&batch, &schema)?))))
    }

    fn start(&self, columns: &[usize], in_order: bool) -> Result<SendableRecordBatchStream> {
        let mut plan = self.ready.plan.clone();
        let mut state = SessionState::clone(&self.state);
        let is_small = self.planned.sources.iter().map(|source| source.bytes()).sum::<u64>() < PARALLEL_BYTES;
        if is_small || (in_order && only_picks_rows(&plan)) {
            state.config_mut().options_mut().execution.target_partitions = 1;
        }
        let started = self.runtime.block_on(async {
            if !columns.iter().copied().eq(0..plan.schema().fields().len()) {
                let exprs = columns.iter().map(|index| Expr::from(plan.schema().qualified_field(*index))).collect();
                plan = LogicalPlan::Projection(Projection::try_new(exprs, Arc::new(plan))?);
            }
            let plan = guard::filters(state.optimizer().optimize(plan, &state, |_, _| {})?)?;
            execute_stream(state.query_planner().create_physical_plan(&plan, &state).await?, state.task_ctx())
        });
        started.map_err(|error| errors::planning(&error, self.planned.path.as_deref(), &self.planned.spellings))
    }
}

/// Whether the plan is like `SELECT * FROM t LIMIT 5`, where a user expects the first rows.
fn only_picks_rows(plan: &LogicalPlan) -> bool {
    use LogicalPlan as P;
    let visit = |node: &P| {
        let picks =
            matches!(node, P::Limit(_) | P::Projection(_) | P::Filter(_) | P::SubqueryAlias(_) | P::TableScan(_));
        Ok(if picks { TreeNodeRecursion::Continue } else { TreeNodeRecursion::Stop })
    };
    plan.apply_with_subqueries(visit).is_ok_and(|end| end == TreeNodeRecursion::Continue)
}

/// The batch with the names and types of `schema`.
fn store(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let columns = batch.columns().iter().zip(schema.fields()).map(|(column, field)| {
        convert(column, field.data_type()).map_err(|error| {
            Error::input(format!("`{}` cannot be held as {}: {error}", field.name(), sql_name(field.data_type())))
                .with_hint("cast it to STRING")
        })
    });
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    RecordBatch::try_new_with_options(Arc::clone(schema), columns.collect::<Result<_>>()?, &options).or_bug()
}
