//! A range join, as a node of DataFusion's physical plan.

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{DataFusionError, Result, Statistics, internal_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchReceiverStreamBuilder;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning,
    PlanProperties, StatisticsArgs,
};
use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, TryStreamExt};
use parking_lot::Mutex;
use tokio::sync::mpsc::Sender;

use super::index::Index;
use super::inputs::{Inputs, Place, indexed_size, with_ranges};
use super::probe::Probe;
use super::search::{Search, Side};
use crate::errors::carry;

type Reading = BoxFuture<'static, Result<Arc<Inputs>, Arc<DataFusionError>>>;

/// It has a partition for each of the probing side's, and they share one reading of the inputs.
pub(super) struct RangeJoinExec {
    search: Arc<Search>,
    /// The probing and the searched side.
    inputs: [Arc<dyn ExecutionPlan>; 2],
    properties: Arc<PlanProperties>,
    /// Once a partition has started: the reading, and how many have yet to start. The last takes it
    /// along, so that the memory is freed when they are done.
    reading: Mutex<Option<(Shared<Reading>, usize)>>,
}

impl RangeJoinExec {
    pub(super) fn new(search: Arc<Search>, inputs: [Arc<dyn ExecutionPlan>; 2]) -> Self {
        let properties = PlanProperties::new(
            EquivalenceProperties::new(Arc::clone(&search.output.schema)),
            Partitioning::UnknownPartitioning(inputs[0].output_partitioning().partition_count()),
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        Self {
            search,
            inputs,
            properties: Arc::new(properties),
            reading: Mutex::default(),
        }
    }

    fn reading(&self, task: &Arc<TaskContext>) -> Result<Shared<Reading>> {
        let mut shared = self.reading.lock();
        let (reading, waiting) = if let Some(started) = shared.take() {
            started
        } else {
            let start = |input: &Arc<dyn ExecutionPlan>, side| -> Result<_> {
                let numbers = 0..input.output_partitioning().partition_count();
                let partitions = numbers.map(|number| input.execute(number, Arc::clone(task)));
                Ok(with_ranges(
                    &self.search,
                    side,
                    partitions.collect::<Result<_>>()?,
                ))
            };
            let probe = start(&self.inputs[0], Side::Probe)?;
            let build = start(&self.inputs[1], Side::Build)?;
            let count = probe.len();
            let inputs = Inputs::read(Arc::clone(&self.search), probe, build, Arc::clone(task));
            let inputs = inputs.map(|read| read.map(Arc::new).map_err(Arc::new));
            (inputs.boxed().shared(), count)
        };
        *shared = (waiting > 1).then(|| (reading.clone(), waiting - 1));
        Ok(reading)
    }
}

/// One partition of the result.
struct Output {
    search: Arc<Search>,
    sender: Sender<Result<RecordBatch>>,
    number: usize,
    count: usize,
}

impl Output {
    async fn join(&self, inputs: &Inputs) -> Result<()> {
        match &inputs.place {
            Place::InMemory(index, probing) => {
                let Some(mut rows) = probing[self.number].lock().take() else {
                    return internal_err!("a join's partition was started twice");
                };
                while let Some(chunk) = rows.try_next().await? {
                    self.probe(index, &chunk).await?;
                }
            }
            Place::Spilled(spill, count) => {
                for partition in (self.number..*count).step_by(self.count) {
                    // No partition parts the rows of one key, so it may need more than its share.
                    let excess = inputs.memory.new_empty();
                    let mut room = inputs.memory.size();
                    let mut chunks = Vec::new();
                    for chunk in spill.take((Side::Build, partition)).map_err(carry)? {
                        let chunk = chunk.map_err(carry)?;
                        let size = indexed_size(&chunk);
                        if size > room {
                            excess.try_grow(size - room)?;
                        }
                        room = room.saturating_sub(size);
                        chunks.push(chunk);
                    }
                    let index = Index::new(&self.search.build.schema, chunks, 1)?;
                    for chunk in spill.take((Side::Probe, partition)).map_err(carry)? {
                        self.probe(&index, &chunk.map_err(carry)?).await?;
                    }
                }
            }
        }
        Ok(())
    }

    async fn probe(&self, index: &Index, chunk: &RecordBatch) -> Result<()> {
        for joined in Probe::new(&self.search, index, chunk) {
            let joined = joined?;
            if joined.num_rows() > 0 && self.sender.send(Ok(joined)).await.is_err() {
                return internal_err!("nothing reads the join");
            }
        }
        Ok(())
    }
}

impl fmt::Debug for RangeJoinExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl DisplayAs for RangeJoinExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for RangeJoinExec {
    fn name(&self) -> &'static str {
        "RangeJoinExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        self.inputs.iter().collect()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(
        self: Arc<Self>,
        inputs: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let Ok(inputs) = inputs.try_into() else {
            return internal_err!("a join has two inputs");
        };
        Ok(Arc::new(Self::new(Arc::clone(&self.search), inputs)))
    }

    fn execute(&self, number: usize, task: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let reading = self.reading(&task)?;
        let mut stream = RecordBatchReceiverStreamBuilder::new(self.schema(), 2);
        let output = Output {
            search: Arc::clone(&self.search),
            sender: stream.tx(),
            number,
            count: self.properties.partitioning.partition_count(),
        };
        stream.spawn(async move {
            let inputs = reading.await.map_err(DataFusionError::Shared)?;
            output.join(&inputs).await
        });
        Ok(stream.build())
    }

    fn statistics_from_inputs(
        &self,
        inputs: &[Arc<Statistics>],
        _: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        let unknown = Statistics::new_unknown(&self.schema());
        let rows = inputs.first().map_or(unknown.num_rows, |it| it.num_rows);
        Ok(Arc::new(unknown.with_num_rows(rows.to_inexact())))
    }
}
