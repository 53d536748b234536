//! Shares a query's memory among its steps.

use std::fmt;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use datafusion::error::Result;
use datafusion::execution::memory_pool::{
    FairSpillPool, MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation,
};

/// Wraps DataFusion's fair pool. There the first core to merge its spilled rows takes all the
/// memory that is free, and the rest of the sort fails. Here each part of a sort can always have an
/// even share, even if the total then passes the limit.
#[derive(Debug)]
pub(crate) struct SortAwarePool {
    fair: FairSpillPool,
    limit: usize,
    sort_parts: AtomicUsize,
}

impl SortAwarePool {
    pub(crate) fn new(limit: usize) -> Self {
        Self {
            fair: FairSpillPool::new(limit),
            limit,
            sort_parts: AtomicUsize::new(0),
        }
    }
}

/// Whether the consumer is one core's sort, or its merge.
fn is_sort_part(consumer: &MemoryConsumer) -> bool {
    consumer.name().starts_with("ExternalSorter")
}

/// Whether the consumer counts against the limit. All do but the two that pass rows between cores.
/// The merge of all cores holds only a few chunks, yet asks for all the memory that their text
/// points into. An exchange that is refused spills, and can then wait forever for its own files.
fn is_counted(consumer: &MemoryConsumer) -> bool {
    !["SortPreservingMergeExec", "RepartitionExec"]
        .iter()
        .any(|step| consumer.name().starts_with(step))
}

impl MemoryPool for SortAwarePool {
    fn name(&self) -> &str {
        self.fair.name()
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.sort_parts
            .fetch_add(is_sort_part(consumer).into(), Relaxed);
        if is_counted(consumer) {
            self.fair.register(consumer);
        }
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.sort_parts
            .fetch_sub(is_sort_part(consumer).into(), Relaxed);
        if is_counted(consumer) {
            self.fair.unregister(consumer);
        }
    }

    fn grow(&self, reservation: &MemoryReservation, bytes: usize) {
        if is_counted(reservation.consumer()) {
            self.fair.grow(reservation, bytes);
        }
    }

    fn shrink(&self, reservation: &MemoryReservation, bytes: usize) {
        if is_counted(reservation.consumer()) {
            self.fair.shrink(reservation, bytes);
        }
    }

    fn try_grow(&self, reservation: &MemoryReservation, bytes: usize) -> Result<()> {
        let consumer = reservation.consumer();
        let share = self.limit / self.sort_parts.load(Relaxed).max(1);
        if !is_counted(consumer) || is_sort_part(consumer) && reservation.size() + bytes <= share {
            self.grow(reservation, bytes);
            return Ok(());
        }
        self.fair.try_grow(reservation, bytes)
    }

    fn reserved(&self) -> usize {
        self.fair.reserved()
    }

    fn memory_limit(&self) -> MemoryLimit {
        self.fair.memory_limit()
    }
}

impl fmt::Display for SortAwarePool {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.fair.fmt(out)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use datafusion::execution::disk_manager::{DiskManagerBuilder, DiskManagerMode};
    use datafusion::execution::runtime_env::RuntimeEnvBuilder;
    use datafusion::prelude::{SessionConfig, SessionContext};

    use super::*;

    /// Counts the rows of a query that passes them between cores. Fails if a step spills.
    fn exchange(pool: impl MemoryPool) -> Result<usize> {
        let no_disk = DiskManagerBuilder::default().with_mode(DiskManagerMode::Disabled);
        let setting = RuntimeEnvBuilder::new()
            .with_memory_pool(Arc::new(pool))
            .with_disk_manager_builder(no_disk);
        let config = SessionConfig::new().with_target_partitions(2);
        let context = SessionContext::new_with_config_rt(config, setting.build_arc()?);
        tokio::runtime::Runtime::new()?.block_on(async {
            let chunks = context
                .sql("SELECT * FROM range(50000) WHERE value % 2 = 0")
                .await?
                .collect()
                .await?;
            Ok(chunks.iter().map(arrow::array::RecordBatch::num_rows).sum())
        })
    }

    #[test]
    fn an_exchange_never_spills() {
        assert!(exchange(FairSpillPool::new(1)).is_err());
        assert_eq!(exchange(SortAwarePool::new(1)).unwrap(), 25_000);
    }
}
