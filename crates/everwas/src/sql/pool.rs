//! Shares a query's memory among its steps.

use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use datafusion::error::Result;
use datafusion::execution::memory_pool::{FairSpillPool, MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation};

/// DataFusion's fair pool, in which the first core to merge its spilled rows takes all the memory that is free, and the rest of
/// the sort fails. Here each part of a sort can always have an even share.
#[derive(Debug)]
pub(super) struct Pool {
    fair: FairSpillPool,
    limit: usize,
    sort_parts: AtomicUsize,
}

impl Pool {
    pub(super) fn new(limit: usize) -> Self {
        Self { fair: FairSpillPool::new(limit), limit, sort_parts: AtomicUsize::new(0) }
    }
}

/// One core's sort, or its merge.
fn is_sort_part(consumer: &MemoryConsumer) -> bool {
    consumer.name().starts_with("ExternalSorter")
}

/// The merge of all cores holds only a few batches, but asks for all the memory that their text points into.
fn is_counted(reservation: &MemoryReservation) -> bool {
    !reservation.consumer().name().starts_with("SortPreservingMergeExec")
}

impl MemoryPool for Pool {
    fn name(&self) -> &str {
        self.fair.name()
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.sort_parts.fetch_add(is_sort_part(consumer).into(), Relaxed);
        self.fair.register(consumer);
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.sort_parts.fetch_sub(is_sort_part(consumer).into(), Relaxed);
        self.fair.unregister(consumer);
    }

    fn grow(&self, reservation: &MemoryReservation, bytes: usize) {
        if is_counted(reservation) {
            self.fair.grow(reservation, bytes);
        }
    }

    fn shrink(&self, reservation: &MemoryReservation, bytes: usize) {
        if is_counted(reservation) {
            self.fair.shrink(reservation, bytes);
        }
    }

    fn try_grow(&self, reservation: &MemoryReservation, bytes: usize) -> Result<()> {
        let share = self.limit / self.sort_parts.load(Relaxed).max(1);
        if !is_counted(reservation) || is_sort_part(reservation.consumer()) && reservation.size() + bytes <= share {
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

impl fmt::Display for Pool {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.fair.fmt(out)
    }
}
