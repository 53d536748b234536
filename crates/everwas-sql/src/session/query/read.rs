//! Reading a query's rows.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::SchemaRef;
use datafusion::catalog::MemTable;
use datafusion::common::DataFusionError;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::provider_as_source;
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::execution::{SendableRecordBatchStream, SessionState};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, Projection};
use everwas_core::error::{Error, OrBug, Result};
use everwas_core::rows;
use everwas_core::types::{convert, sql_name};
use everwas_rules::digest::Digest;
use everwas_source::morsel::Morsels;
use everwas_source::{LINE, Line, Lines, morsel};
use everwas_spark::text;
use futures::StreamExt;

use super::Query;
use crate::source_table::{Selection, SourceTable};
use crate::to_spark::SparkWriter;
use crate::{errors, optimize};

/// Sources smaller than this are read in one partition, which is faster for them and keeps their
/// rows in order.
const PARALLEL_BYTES: u64 = 4 << 20;

impl Query {
    /// Calls `each` on every chunk of rows, in no order, from one thread a core, and stops at the
    /// first error. No chunk is empty.
    ///
    /// `files` are those to read of the [driving source](Self::driver), and `columns` are indexes
    /// into [`Self::schema`]. `each` is also given the place of the chunk's file, if there are
    /// `files` and the query only filters and projects them.
    pub fn read<E: From<Error> + Send>(
        &self,
        files: Option<&[usize]>,
        columns: Option<&[usize]>,
        each: &(dyn Fn(Option<usize>, RecordBatch) -> Result<(), E> + Sync),
    ) -> Result<(), E> {
        self.read_selection(&self.select(files, &BTreeSet::new()), columns, each)
    }

    /// Reads all columns as [`Self::read`] does, and gives the digest of what it read of each of
    /// the files that are `digested`.
    ///
    /// `lines` are only for a query that has a [`line_basis`](Self::line_basis). Each chunk then has
    /// [`LINE`] as its last column.
    pub fn read_digesting<E: From<Error> + Send>(
        &self,
        files: Option<&[usize]>,
        digested: &BTreeSet<usize>,
        lines: Option<Lines>,
        each: &(dyn Fn(Option<usize>, RecordBatch) -> Result<(), E> + Sync),
    ) -> Result<BTreeMap<usize, Digest>, E> {
        let selection = Selection {
            lines,
            ..self.select(files, digested)
        };
        self.read_selection(&selection, None, each)?;
        Ok(selection.digests())
    }

    /// If one line of a text file always gives the same values of these `columns`, or always no row:
    /// a text that changes when the query would make something else of it.
    pub fn line_basis(&self, columns: &[usize]) -> Option<String> {
        let plan = self.prepared.row_by_row.as_ref()?;
        if self.cluster.is_some() || !plan.table.source.has_lines() {
            return None;
        }
        let are_own = plan.columns_of_cells()?;
        // The plan has the values of variables and macros.
        let basis = || {
            format!(
                "{} {}",
                self.fingerprint(),
                self.prepared.plan.display_indent()
            )
        };
        columns.iter().all(|at| are_own[*at]).then(basis)
    }

    fn read_selection<E: From<Error> + Send>(
        &self,
        selection: &Selection,
        columns: Option<&[usize]>,
        each: &(dyn Fn(Option<usize>, RecordBatch) -> Result<(), E> + Sync),
    ) -> Result<(), E> {
        let morsels = self.morsels(selection, columns, false)?;
        let plan = self
            .prepared
            .row_by_row
            .as_ref()
            .filter(|_| self.cluster.is_none());
        let chosen = plan.and_then(|plan| selection.of(&plan.table.source));
        let deliver = |(file, chunk): (usize, RecordBatch)| {
            if chunk.num_rows() == 0 {
                return Ok(());
            }
            each(chosen.map(|chosen| chosen.first + file), chunk)
        };
        morsel::drive(morsels, morsel::cores(), &deliver)
    }

    /// Calls `each` on every chunk of rows, in the order of the query's `ORDER BY`, or else of its
    /// source where that is cheap.
    pub fn read_in_order(&self, each: &mut dyn FnMut(RecordBatch) -> Result<()>) -> Result<()> {
        self.morsels(&Selection::default(), None, true)?
            .flatten()
            .try_for_each(|item| {
                self.stop.check()?;
                let (_, chunk) = item?;
                if chunk.num_rows() == 0 {
                    Ok(())
                } else {
                    each(chunk)
                }
            })
    }

    /// The number of its rows, and the first `count` of them.
    pub fn count_and_first(&self, count: usize) -> Result<(u64, Vec<RecordBatch>)> {
        let mut rows = 0;
        let mut first = Vec::new();
        if let Some(cluster) = &self.cluster {
            let view = cluster.view("query", &self.on_spark(cluster, None)?)?;
            let rows = cluster.count(&format!("SELECT count(*) FROM {view}"))?;
            if rows > 0 {
                first.push(store(
                    &cluster.collect(&format!("SELECT * FROM {view} LIMIT {count}"))?,
                    &self.prepared.schema,
                )?);
            }
            return Ok((rows, first));
        }
        self.read_in_order(&mut |chunk| {
            if rows < count {
                first.push(chunk.slice(0, (count - rows).min(chunk.num_rows())));
            }
            rows += chunk.num_rows();
            Ok(())
        })?;
        Ok((rows as u64, first))
    }

    /// The work of reading the query: on Spark, row by row, or by DataFusion's executor.
    fn morsels(
        &self,
        selection: &Selection,
        columns: Option<&[usize]>,
        in_order: bool,
    ) -> Result<Morsels<(usize, RecordBatch)>> {
        let columns = match columns {
            Some(columns) => columns.to_vec(),
            None => (0..self.prepared.schema.fields().len()).collect(),
        };
        let mut schema = Arc::new(self.prepared.schema.project(&columns).or_bug()?);
        if selection.lines.is_some() {
            schema = rows::extended(&schema, LINE, Line::TYPE);
        }
        let morsels = if let Some(cluster) = &self.cluster {
            let items = text::list(columns.iter().map(|column| Self::column_on_spark(*column)));
            let mut writer = SparkWriter::new(&self.state, cluster);
            writer.selection = selection.clone();
            let chunks = cluster.stream(&format!(
                "SELECT {items} FROM ({})",
                self.write(&writer, None)?
            ))?;
            Box::new(chunks.map(|chunk| morsel::once(move || Ok((0, chunk?)))))
        } else if let Some(row_by_row) = &self.prepared.row_by_row {
            let source = &row_by_row.table.source;
            let (files, digester) = match selection.of(source) {
                Some(chosen) => (chosen.files.clone(), chosen.digester.clone()),
                None => ((0..source.file_count()).collect(), None),
            };
            row_by_row.morsels(files, &columns, digester, selection.lines.clone())
        } else {
            let mut stream = self.start(selection, &columns, in_order)?;
            let runtime = self.runtime.clone();
            let stop = self.stop.clone();
            // The partitions run as tasks of their own. Waiting here only takes what they have
            // finished.
            Box::new(std::iter::from_fn(move || {
                let chunk = stop.wait(&runtime, stream.next()).transpose()?;
                Some(morsel::once(move || {
                    Ok((0, chunk?.map_err(errors::running)?))
                }))
            }))
        };
        Ok(morsel::map(
            morsels,
            move |(file, chunk): (usize, RecordBatch)| Ok((file, store(&chunk, &schema)?)),
        ))
    }

    /// Optimizes the plan, and starts it on DataFusion's executor.
    fn start(
        &self,
        selection: &Selection,
        columns: &[usize],
        in_order: bool,
    ) -> Result<SendableRecordBatchStream> {
        let mut plan = SourceTable::restrict(self.prepared.plan.clone(), selection).or_bug()?;
        let mut state = SessionState::clone(&self.state);
        let bytes: u64 = self
            .resolved
            .sources
            .iter()
            .map(|source| source.bytes())
            .sum();
        if bytes < PARALLEL_BYTES || (in_order && only_picks_rows(&plan)) {
            state.config_mut().options_mut().execution.target_partitions = 1;
        }
        let start = |plan| self.runtime.block_on(optimize::start(&state, plan));
        let keep = |plan| self.keep(start(plan)?, &state);
        let started = (|| {
            if !columns.iter().copied().eq(0..plan.schema().fields().len()) {
                let exprs = columns
                    .iter()
                    .map(|index| Expr::from(plan.schema().qualified_field(*index)))
                    .collect();
                plan = LogicalPlan::Projection(Projection::try_new(exprs, Arc::new(plan))?);
            }
            start(optimize::to_joins(&state, plan, &keep)?)
        })();
        started.map_err(|error| {
            errors::planning(
                error,
                self.resolved.path.as_deref(),
                &self.resolved.spellings,
            )
        })
    }

    /// A scan of the rows of `stream`, which are held in memory.
    fn keep(
        &self,
        mut stream: SendableRecordBatchStream,
        state: &SessionState,
    ) -> Result<LogicalPlan, DataFusionError> {
        let failed = |error| errors::carry(errors::running(error));
        let held = MemoryConsumer::new("Join").register(&state.runtime_env().memory_pool);
        let mut chunks = Vec::new();
        while let Some(chunk) =
            (self.stop.wait(&self.runtime, stream.next())).map_err(errors::carry)?
        {
            let chunk = chunk.map_err(failed)?;
            held.try_grow(chunk.get_array_memory_size())
                .map_err(failed)?;
            chunks.push(chunk);
        }
        let table = MemTable::try_new(stream.schema(), vec![chunks])?;
        LogicalPlanBuilder::scan("Kept", provider_as_source(Arc::new(table)), None)?.build()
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

/// The rows with the names and types of `schema`.
pub(super) fn store(chunk: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let columns = chunk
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
                .with_source(error)
            })
        });
    let options = RecordBatchOptions::new().with_row_count(Some(chunk.num_rows()));
    RecordBatch::try_new_with_options(
        Arc::clone(schema),
        columns.collect::<Result<_>>()?,
        &options,
    )
    .or_bug()
}
