//! Notes the lines whose rows leave a stored version as it is, and adds them to the cache.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::Int64Type;
use everwas_core::error::{Error, Result};
use everwas_core::rows;
use everwas_source::{LINE, Line};
use everwas_table::{Chunk, DataFile, Draft, JournalFile, LineCache, Select, lines};
use parking_lot::Mutex;
use rayon::prelude::*;

use super::super::open_versions::OpenVersions;
use super::super::slot::{OpenFiles, Origin};
use super::{EntryWords, LineUse};
use crate::report::Counts;
use crate::schema::bound::BoundModel;

/// A data file gets new entries once lines have been learnt for one of its rows in this many.
const WORTH_ONE_IN: u64 = 16;
/// With fewer unchanged rows for each change, the lines would soon be out of date.
const UNCHANGED_FOR_EACH: u64 = 3;

/// What a snapshot has taught so far.
pub(in super::super) struct LineLearner<'a> {
    usage: LineUse,
    bound: &'a BoundModel,
    /// Whether the snapshot was read without the cached lines, so that those must be kept.
    adds: bool,
    /// By the entries of the versions that were loaded.
    learnt: OnceLock<EntryWords>,
}

impl LineUse {
    /// Whether the cache is not to be built in this run.
    pub(in super::super) fn rests(&self, draft: &Draft<'_>) -> bool {
        draft.run_number() < self.cache.rests_until
    }
}

impl<'a> LineLearner<'a> {
    /// `adds` says that the cached lines are not read.
    pub(in super::super) fn new(usage: LineUse, bound: &'a BoundModel, adds: bool) -> Self {
        Self {
            usage,
            bound,
            adds,
            learnt: OnceLock::new(),
        }
    }

    /// Notes the lines of some rows of `chunk`, each with the entry of the version that it equals.
    #[expect(clippy::cast_possible_truncation, reason = "takes the halves apart")]
    pub(in super::super) fn learn(
        &self,
        versions: &OpenVersions,
        chunk: &RecordBatch,
        same: &[(usize, usize)],
    ) -> Result<()> {
        let lines = Line::all_of(rows::column(chunk, LINE)?);
        if same.is_empty() || lines.iter().all(|line| line.hash == 0) {
            return Ok(());
        }
        let sums = match &self.usage.sums {
            Some((columns, _)) => self.bound.detector.row_hashes(chunk, columns)?,
            None => Vec::new(),
        };
        let learnt = self
            .learnt
            .get_or_init(|| EntryWords::new(versions.end(), self.usage.words()));
        for (row, held) in learnt.of_each(same) {
            let Line { hash, content } = lines[row];
            let sum = sums.get(row).copied().unwrap_or(0);
            let words = [hash as u64, (hash >> 64) as u64, content, sum];
            for (held, word) in held.iter().zip(words) {
                held.store(word.cast_signed(), Relaxed);
            }
        }
        Ok(())
    }

    /// The cache, with what has been learnt of `versions` from a snapshot that did this.
    pub(in super::super) fn finish(
        &self,
        versions: &OpenVersions,
        open: &OpenFiles<'_>,
        draft: &Draft<'_>,
        counts: Counts,
    ) -> Result<LineCache> {
        let changes = counts.opened + counts.updated + counts.deleted;
        // Without a batch or a change, there will be no commit.
        let is_worth_storing = (changes > 0 || self.bound.ingest.is_some())
            && changes * UNCHANGED_FOR_EACH <= counts.unchanged;
        let mut cache = self.usage.cache.clone();
        if let Some(learnt) = self.learnt.get().filter(|_| is_worth_storing) {
            let write = |(first, file): &(Origin, &DataFile)| {
                let written = self
                    .write(learnt, versions, (*first, file), draft)
                    .transpose()?;
                Some(written.map(|entries| (file.path().to_owned(), entries)))
            };
            let written: Result<Vec<_>> = open.files.par_iter().filter_map(write).collect();
            cache.files.extend(written?);
        }
        Ok(cache)
    }

    /// Writes the entries of a data file, whose first row has this origin, if enough of them are new.
    #[expect(
        clippy::cast_possible_truncation,
        reason = "a file's rows fit in memory"
    )]
    fn write(
        &self,
        learnt: &EntryWords,
        versions: &OpenVersions,
        (first, file): (Origin, &DataFile),
        draft: &Draft<'_>,
    ) -> Result<Option<JournalFile>> {
        let has_line = |entry: usize| learnt.of(entry)[0].load(Relaxed) != 0;
        let entries = versions.entries_of(first..first + file.rows);
        let entries: Vec<_> = entries.filter(|(entry, _)| has_line(*entry)).collect();
        if entries.len() as u64 * WORTH_ONE_IN < file.live_rows() {
            return Ok(None);
        }
        let words = Mutex::new(vec![vec![0; file.rows as usize]; self.usage.words()]);
        if let Some(stored) = self
            .usage
            .cache
            .files
            .get(file.path())
            .filter(|_| self.adds)
        {
            let keep = |Chunk { batch, positions }| {
                for (word, column) in words.lock().iter_mut().zip(batch.columns()) {
                    let values = column.as_primitive::<Int64Type>().values();
                    word[positions[0] as usize..][..values.len()].copy_from_slice(values);
                }
                Ok::<_, Error>(())
            };
            let schema = lines::schema(self.usage.words());
            stored
                .open(draft.store())?
                .read(&schema, Select::All, keep)?;
        }
        let mut words = words.into_inner();
        let mut new = 0;
        for (entry, origin) in entries {
            let position = (origin - first) as usize;
            new += u64::from(words[0][position] != learnt.of(entry)[0].load(Relaxed));
            for (word, held) in words.iter_mut().zip(learnt.of(entry)) {
                word[position] = held.load(Relaxed);
            }
        }
        // The last rows of an export are parsed each time.
        (new * WORTH_ONE_IN >= file.live_rows())
            .then(|| draft.write_lines(words))
            .transpose()
    }
}
