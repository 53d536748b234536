//! A planned query, and reading its rows.

use everwas_core::warning::Warning;
use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::DataFusionError;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::execution::{SendableRecordBatchStream, SessionState};
use datafusion::logical_expr::{Expr, LogicalPlan, Projection, cast};
use datafusion::physical_plan::execute_stream;
use everwas_core::error::Error;
use everwas_core::error::OrBug;
use everwas_core::error::Result;
use everwas_core::stop::Stop;
use everwas_core::types::convert;
use everwas_core::types::sql_name;
use everwas_core::types::stored_type;
use everwas_source::morsel::Morsels;
use everwas_source::PART;
use everwas_source::SourceFile;
use everwas_source::morsel;
use everwas_spark::Cluster;
use everwas_spark::text;
use futures::StreamExt;
use tokio::runtime::Handle;

use crate::cast::pushdown::Follower;
use crate::cast::pushdown::cells_under;
use super::resolve::Planned;
use crate::exec::row_by_row::RowWise;
use crate::to_spark::Verbatim;
use crate::to_spark::Writer;
use super::Session;
use crate::errors;
use crate::cast::filter_order;
use crate::rewrite::overflow;
use crate::planner;
use crate::rewrite::sums;

/// Sources smaller than this are read in one partition, which is faster for them and keeps their
/// rows in order.
const PARALLEL_BYTES: u64 = 4 << 20;

/// A query on its sources as they were when it was planned. It can be read any number of times.
pub struct Query {
    state: Arc<SessionState>,
    runtime: Handle,
    cluster: Option<Arc<Cluster>>,
    stop: Stop,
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

/// Works out a plan's casts and types. `has_cells` says whether it reads a text file.
pub(crate) fn prepare(
    state: &SessionState,
    plan: LogicalPlan,
    has_cells: bool,
) -> Result<LogicalPlan, DataFusionError> {
    let mut follower = Follower::default();
    let plan = planner::analyze(state, follower.written_casts(plan)?)?;
    overflow::check_plan(if has_cells {
        follower.implied_casts(plan)?
    } else {
        plan
    })
}

impl Ready {
    fn new(state: &SessionState, planned: &Planned) -> Result<Self> {
        let compile = || -> Result<_, DataFusionError> {
            let plan = prepare(
                state,
                planned.plan.clone(),
                planned.sources.iter().any(|source| source.has_cells),
            )?;
            let written = if let LogicalPlan::TableScan(scan) = &plan {
                Verbatim::of(scan)
            } else {
                None
            };
            Ok((
                RowWise::new(
                    state,
                    written
                        .as_ref()
                        .and_then(|it| it.embedded.as_ref())
                        .unwrap_or(&plan),
                )?,
                plan,
            ))
        };
        let (rowwise, plan) = compile().map_err(|error| {
            errors::planning(&error, planned.path.as_deref(), &planned.spellings)
        })?;
        let fields = plan.schema().fields().iter().map(|field| {
            let data_type =
                stored_type(field.data_type()).unwrap_or_else(|| field.data_type().clone());
            Field::new(planned.spellings.column(field.name()), data_type, true)
        });
        let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        Ok(Self {
            plan,
            rowwise,
            schema,
        })
    }
}

impl Query {
    pub(crate) fn new(session: &Session, planned: Planned) -> Result<Self> {
        let ready = Ready::new(&session.state, &planned)?;
        let by_file = ready
            .rowwise
            .as_ref()
            .filter(|rowwise| rowwise.is_repeatable && !planned.reads_clock);
        let files = by_file.and_then(|rowwise| rowwise.table.source.files());
        let runtime = session.runtime.clone();
        let cluster = session.cluster.clone();
        Ok(Self {
            state: Arc::clone(&session.state),
            runtime,
            cluster,
            stop: session.stop.clone(),
            planned,
            ready,
            files,
        })
    }

    pub(crate) fn check_storable(&self) -> Result<()> {
        let mut taken = HashSet::new();
        for field in self.ready.schema.fields() {
            if !taken.insert(field.name().to_lowercase()) {
                return Err(errors::repeated_column(field.name()));
            }
            if stored_type(field.data_type()).is_none() {
                let name = field.name();
                let data_type = sql_name(field.data_type());
                return Err(Error::project(format!(
                    "`{name}` is of type {data_type}, which a Delta table cannot hold"
                ))
                .with_hint("cast it to STRING or to a number"));
            }
        }
        if taken.is_empty() {
            return Err(Error::input("the query has no columns")
                .with_hint("check that its source is not empty"));
        }
        Ok(())
    }

    /// The result's columns, all nullable and in their stored types, named as the query or the
    /// source spells them.
    pub fn schema(&self) -> SchemaRef {
        Arc::clone(&self.ready.schema)
    }

    /// Makes those of these columns that come straight from a text file give its cells as they were
    /// written.
    pub fn keep_as_text(&mut self, columns: &[usize]) -> Result<()> {
        let plan = &self.planned.plan;
        let is_inferred = |index: usize| {
            columns.contains(&index)
                && self.ready.schema.field(index).data_type() != &DataType::Utf8View
                && cells_under(plan, index).is_some()
        };
        if !(0..plan.schema().fields().len()).any(is_inferred) {
            return Ok(());
        }
        let exprs = plan
            .schema()
            .iter()
            .enumerate()
            .map(|(index, (table, field))| {
                let column = Expr::from((table, field));
                if is_inferred(index) {
                    cast(column, DataType::Utf8View).alias_qualified(table.cloned(), field.name())
                } else {
                    column
                }
            });
        self.planned.plan = LogicalPlan::Projection(
            Projection::try_new(exprs.collect(), Arc::new(plan.clone())).or_bug()?,
        );
        self.ready = Ready::new(&self.state, &self.planned)?;
        Ok(())
    }

    /// A hash of the SQL and of the views under it, blind to comments, layout and the case of
    /// keywords.
    pub fn fingerprint(&self) -> String {
        self.planned.fingerprint.clone()
    }

    /// The source's files, if each of them always gives the same rows of the result, whatever the
    /// others hold.
    pub fn files(&self) -> Option<&[SourceFile]> {
        self.files.as_deref()
    }

    /// The sources and the stored models that it reads, through views too.
    pub fn source_names(&self) -> Vec<String> {
        self.planned
            .sources
            .iter()
            .map(|source| source.name.clone())
            .collect()
    }

    /// The columns of each source, for a later [`Seen`](crate::Seen). `docs/sources.md` describes
    /// the format.
    pub fn source_columns(&self) -> serde_json::Value {
        self.planned
            .sources
            .iter()
            .map(|source| (source.name.clone(), source.columns_json()))
            .collect()
    }

    /// About how many rows its largest source has. Filters and joins are not taken into account.
    pub fn estimated_rows(&self) -> Option<u64> {
        self.planned
            .sources
            .iter()
            .filter_map(|source| source.estimated_rows())
            .max()
    }

    /// What was skipped or guessed. A guess about an encoding may show only after the rows have
    /// been read.
    pub fn warnings(&self) -> Vec<Warning> {
        self.planned
            .sources
            .iter()
            .flat_map(|source| source.warnings())
            .collect()
    }

    /// Calls `each` on every batch, in no order, from one thread a core, and stops at the first
    /// error.
    ///
    /// `files` are indexes into [`Self::files`], and `each` is given the batch's when there are
    /// any. `columns` are indexes into [`Self::schema`]. No batch is empty.
    pub fn read<E: From<Error> + Send>(
        &self,
        files: Option<&[usize]>,
        columns: Option<&[usize]>,
        each: &(dyn Fn(Option<usize>, RecordBatch) -> Result<(), E> + Sync),
    ) -> Result<(), E> {
        let morsels = self.morsels(files, columns, false)?;
        morsel::drive(morsels, morsel::cores(), &|(file, batch): (
            usize,
            RecordBatch,
        )| {
            if batch.num_rows() == 0 {
                Ok(())
            } else {
                each(self.files.is_some().then_some(file), batch)
            }
        })
    }

    /// Calls `each` on every batch, in the order of the query's `ORDER BY`, or else of its source
    /// where that is cheap.
    pub fn read_in_order(&self, each: &mut dyn FnMut(RecordBatch) -> Result<()>) -> Result<()> {
        self.morsels(None, None, true)?
            .flatten()
            .try_for_each(|item| {
                let (_, batch) = item?;
                if batch.num_rows() == 0 {
                    Ok(())
                } else {
                    each(batch)
                }
            })
    }

    /// The number of its rows, and the first `count` of them.
    pub fn count_and_first(&self, count: usize) -> Result<(u64, Vec<RecordBatch>)> {
        let mut rows = 0;
        let mut first = Vec::new();
        if let Some(cluster) = &self.cluster {
            let view = cluster.view("query", &self.on_spark(cluster, None, false)?)?;
            let rows = cluster.count(&format!("SELECT count(*) FROM {view}"))?;
            if rows > 0 {
                first.push(store(
                    &cluster.collect(&format!("SELECT * FROM {view} LIMIT {count}"))?,
                    &self.ready.schema,
                )?);
            }
            return Ok((rows, first));
        }
        self.read_in_order(&mut |batch| {
            first.extend(
                (rows < count).then(|| batch.slice(0, (count - rows).min(batch.num_rows()))),
            );
            rows += batch.num_rows();
            self.stop.check()
        })?;
        Ok((rows as u64, first))
    }

    /// What [`Self::on_spark`] calls one of the columns of [`Self::schema`].
    pub fn column_on_spark(index: usize) -> String {
        format!("column_{}", index + 1)
    }

    /// The query as Spark SQL. `files` are indexes into [`Self::files`], and `with_part` adds each
    /// row's as a last column.
    pub fn on_spark(
        &self,
        cluster: &Arc<Cluster>,
        files: Option<&[usize]>,
        with_part: bool,
    ) -> Result<String> {
        let mut writer = Writer::new(&self.state, cluster);
        writer.files = files.filter(|_| self.files.is_some());
        writer.with_part = with_part && self.files.is_some();
        let relation = writer.relation(&self.ready.plan, None);
        let relation =
            relation.map_err(|error| errors::in_file(error, self.planned.path.as_deref()))?;
        let item = |(index, column): (usize, &String)| {
            let value = text::cast(column, self.ready.schema.field(index).data_type())?;
            Ok(format!("{value} AS {}", Self::column_on_spark(index)))
        };
        let mut items = relation
            .columns
            .iter()
            .enumerate()
            .map(item)
            .collect::<Result<Vec<_>>>()?;
        items.extend(
            with_part.then(|| format!("{} AS {PART}", if writer.with_part { PART } else { "0" })),
        );
        Ok(format!(
            "SELECT {}\nFROM ({})",
            text::list(items),
            relation.sql
        ))
    }

    /// Whether reading it again costs Spark no more than a scan of typed columns, and gives the
    /// same rows.
    pub fn is_cheap_to_repeat(&self) -> bool {
        let is_cheap = |rowwise: &RowWise| {
            rowwise.is_repeatable
                && rowwise.table.source.is_fixed()
                && !rowwise.table.source.has_cells
        };
        self.ready.rowwise.as_ref().is_some_and(is_cheap)
    }

    /// Fails if a file that Spark has read has changed since it was listed. `files` are as for
    /// [`Self::on_spark`].
    pub fn check_files(&self, files: &[usize]) -> Result<()> {
        self.planned
            .sources
            .iter()
            .try_for_each(|source| match &self.files {
                Some(_) => source.check_files(files),
                None => source.check_files(&(0..source.file_count()).collect::<Vec<_>>()),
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
        let columns = columns.map_or_else(
            || (0..self.ready.schema.fields().len()).collect(),
            <[usize]>::to_vec,
        );
        let schema = Arc::new(self.ready.schema.project(&columns).or_bug()?);
        let morsels = if let Some(cluster) = &self.cluster {
            let items = text::list(columns.iter().map(|column| Self::column_on_spark(*column)));
            let batches = cluster.stream(&format!(
                "SELECT {items} FROM ({})",
                self.on_spark(cluster, files, false)?
            ))?;
            Box::new(batches.map(|batch| morsel::once(move || Ok((0, batch?)))))
        } else if let Some(rowwise) = &self.ready.rowwise {
            let files = files.map_or_else(
                || (0..rowwise.table.source.file_count()).collect(),
                <[usize]>::to_vec,
            );
            rowwise.morsels(files, &columns)
        } else {
            let mut stream = self.start(&columns, in_order)?;
            let runtime = self.runtime.clone();
            let stop = self.stop.clone();
            // The partitions run as tasks of their own. Waiting here only takes what they have
            // finished.
            Box::new(std::iter::from_fn(move || {
                let batch = stop.wait(&runtime, stream.next()).transpose()?;
                Some(morsel::once(move || {
                    Ok((0, batch?.map_err(|error| errors::running(&error))?))
                }))
            }))
        };
        Ok(morsel::map(
            morsels,
            move |(file, batch): (usize, RecordBatch)| Ok((file, store(&batch, &schema)?)),
        ))
    }

    fn start(&self, columns: &[usize], in_order: bool) -> Result<SendableRecordBatchStream> {
        let mut plan = self.ready.plan.clone();
        let mut state = SessionState::clone(&self.state);
        let is_small = self
            .planned
            .sources
            .iter()
            .map(|source| source.bytes())
            .sum::<u64>()
            < PARALLEL_BYTES;
        if is_small || (in_order && only_picks_rows(&plan)) {
            state.config_mut().options_mut().execution.target_partitions = 1;
        }
        let started = self.runtime.block_on(async {
            if !columns.iter().copied().eq(0..plan.schema().fields().len()) {
                let exprs = columns
                    .iter()
                    .map(|index| Expr::from(plan.schema().qualified_field(*index)))
                    .collect();
                plan = LogicalPlan::Projection(Projection::try_new(exprs, Arc::new(plan))?);
            }
            let plan = sums::make_checked(filter_order::filters(state.optimizer().optimize(
                plan,
                &state,
                |_, _| {},
            )?)?)?;
            execute_stream(
                state
                    .query_planner()
                    .create_physical_plan(&plan, &state)
                    .await?,
                state.task_ctx(),
            )
        });
        started.map_err(|error| {
            errors::planning(
                &error,
                self.planned.path.as_deref(),
                &self.planned.spellings,
            )
        })
    }
}

/// Whether the plan is like `SELECT * FROM t LIMIT 5`, where a user expects the first rows.
fn only_picks_rows(plan: &LogicalPlan) -> bool {
    use LogicalPlan as P;
    let visit = |node: &P| {
        let picks = matches!(
            node,
            P::Limit(_) | P::Projection(_) | P::Filter(_) | P::SubqueryAlias(_) | P::TableScan(_)
        );
        Ok(if picks {
            TreeNodeRecursion::Continue
        } else {
            TreeNodeRecursion::Stop
        })
    };
    plan.apply_with_subqueries(visit)
        .is_ok_and(|end| end == TreeNodeRecursion::Continue)
}

/// The batch with the names and types of `schema`.
fn store(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let columns = batch
        .columns()
        .iter()
        .zip(schema.fields())
        .map(|(column, field)| {
            convert(column, field.data_type()).map_err(|error| {
                Error::input(format!(
                    "`{}` cannot be held as {}: {error}",
                    field.name(),
                    sql_name(field.data_type())
                ))
                .with_hint("cast it to STRING")
            })
        });
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    RecordBatch::try_new_with_options(
        Arc::clone(schema),
        columns.collect::<Result<_>>()?,
        &options,
    )
    .or_bug()
}
