//! Where the rows of each batch are.

use std::collections::BTreeMap;

use everwas_rules::time::Time;
use everwas_table::Forgotten;

use super::context::RunContext;

/// Which of the query's files hold how many rows of which batch. A file is named by its position in
/// [`RunContext::files`].
#[derive(Default)]
pub(crate) struct BatchFiles(BTreeMap<Time, Vec<(usize, u64)>>);

impl BatchFiles {
    /// One batch of about `rows` rows, in these files.
    pub(crate) fn single(time: Time, files: impl IntoIterator<Item = usize>, rows: u64) -> Self {
        let counts = std::iter::once(rows).chain(std::iter::repeat(0));
        Self([(time, files.into_iter().zip(counts).collect())].into())
    }

    /// Notes that `file` holds this many rows of the batch of `time`.
    pub(crate) fn add(&mut self, time: Time, file: usize, rows: u64) {
        self.0.entry(time).or_default().push((file, rows));
    }

    /// Leaves out the batches up to and including `time`.
    pub(crate) fn keep_after(&mut self, time: Time) {
        self.0.retain(|batch, _| *batch > time);
    }

    /// The batches' times, oldest first.
    pub(crate) fn times(&self) -> impl Iterator<Item = Time> {
        self.0.keys().copied()
    }

    pub(crate) fn files(&self, time: Time) -> impl Iterator<Item = usize> {
        self.counts(time).map(|(file, _)| file)
    }

    /// The files of a batch, each with its number of the batch's rows.
    pub(crate) fn counts(&self, time: Time) -> impl Iterator<Item = (usize, u64)> {
        self.0.get(&time).into_iter().flatten().copied()
    }

    pub(crate) fn rows(&self, time: Time) -> u64 {
        self.counts(time).map(|(_, rows)| rows).sum()
    }
}

/// All that a back end needs to read batches.
#[derive(Clone, Copy)]
pub(crate) struct BatchSource<'a> {
    pub context: &'a RunContext<'a>,
    pub batch_files: &'a BatchFiles,
    /// The keys that `forget` has erased. Their rows are left out.
    pub forgotten: Option<&'a Forgotten>,
}

impl BatchSource<'_> {
    /// About how many rows the largest of these batches has.
    pub(crate) fn largest(&self, times: &[Time]) -> u64 {
        times
            .iter()
            .map(|time| self.batch_files.rows(*time))
            .max()
            .unwrap_or(0)
    }
}
