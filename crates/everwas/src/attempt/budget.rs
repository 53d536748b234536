//! How a run shares out its memory limit.

/// More passes than this over a table would not end in useful time.
pub(super) const MAX_PARTITIONS: u32 = 4096;

/// Shares of the memory limit, in bytes. The rest is left for the rows in flight.
#[derive(Clone, Copy)]
pub(crate) struct Budget {
    /// For key tables, and for rows that must be at hand together.
    pub work: usize,
    /// For rows that wait for their turn. Beyond it they spill to disk.
    pub spill: usize,
    /// For rows that wait to be written to files.
    pub sink: usize,
}

impl Budget {
    pub(crate) fn new(limit: usize) -> Self {
        Self {
            work: (limit / 2).max(1 << 20),
            spill: limit / 8,
            // A sink with no room would write a file for every few rows.
            sink: (limit / 4).max(16 << 20),
        }
    }

    /// How many hash partitions leave room to spare for work that takes about `bytes` in all.
    pub(crate) fn partitions(&self, bytes: u64) -> u32 {
        let needed = (bytes + bytes / 4).div_ceil(self.work as u64);
        u32::try_from(needed)
            .unwrap_or(MAX_PARTITIONS)
            .clamp(1, MAX_PARTITIONS)
    }
}
