//! Gathers rows from many threads into files of a good size.

use std::collections::HashMap;
use std::mem;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use arrow::datatypes::SchemaRef;
use everwas_core::error::{OrBug, Result};
use everwas_core::rows;
use everwas_rules::time::Time;
use parking_lot::Mutex;
use rayon::prelude::*;

use super::change_feed::ChangeFile;
use super::draft::{Draft, Written};
use super::files::DataFile;
use super::journal;
use super::records::JournalFile;
use super::staging::Staging;
use crate::checksum;
use crate::delta::stats;
use crate::file_names::{Role, new_changes_path, new_journal_path};
use crate::parquet_io::ParquetEncoder;

/// The number of rows at which a file is closed: small enough that rewriting one file is cheap
/// beside a run, and large enough that a table has few.
pub const FILE_ROWS: u64 = 1 << 18;
const FILE_BYTES: usize = 128 << 20;
/// Fewer rows than this wait for more.
const ENCODED_TOGETHER: usize = rows::CHUNK_ROWS * 3 / 4;
/// When this many rows wait, a partition gets another file.
const BACKLOG_ROWS: usize = 8 * rows::CHUNK_ROWS;

/// A group of rows to write. Rows of different partitions never share a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum WritePartition {
    /// Rows of the table. The number keeps groups apart, such as days.
    Data(Role, i64),
    /// Entries of the journal.
    Journal {
        /// Whether they hold all columns, or only those that identify a version.
        whole_rows: bool,
    },
    /// Rows of the change data feed.
    Changes,
}

/// The rows and files of one partition that are not finished.
#[derive(Default)]
struct PartitionBuffer {
    /// Rows that are not encoded yet.
    chunks: Vec<RecordBatch>,
    rows: usize,
    /// The files that no thread is writing to just now, and how many others there are.
    idle: Vec<OpenFile>,
    busy: usize,
    /// The memory of `chunks` and `idle`.
    bytes: usize,
}

/// The buffer of every partition, and the sum of their `bytes`.
#[derive(Default)]
struct PartitionBuffers {
    all: HashMap<WritePartition, PartitionBuffer>,
    bytes: usize,
}

/// A file being encoded in memory.
struct OpenFile {
    parquet: ParquetEncoder,
    rows: u64,
    bytes: usize,
    stats: stats::StatsCollector,
    /// The first and the last time of a journal's entries.
    span: (Time, Time),
}

/// Writes rows into new files for a draft. Many threads may push at once: each takes an idle file
/// of its partition, encodes outside the lock, and puts the file back.
pub struct Sink<'a> {
    staging: &'a Staging,
    schema: SchemaRef,
    searched: &'a [String],
    run: u64,
    /// How many bytes all partitions together may hold.
    room: usize,
    partitions: Mutex<PartitionBuffers>,
    written: Mutex<Written>,
}

impl<'a> Sink<'a> {
    /// A sink that holds at most about `memory` bytes. Readers search by the `searched` columns.
    pub fn new(draft: &'a Draft<'_>, searched: &'a [String], memory: usize) -> Self {
        // Each thread may be encoding a file while as much again waits.
        let room = memory / (rayon::current_num_threads() + 1);
        let schema = draft.schema.clone();
        let run = draft.journal_order();
        Self {
            staging: &draft.staging,
            schema,
            searched,
            run,
            room,
            partitions: Mutex::default(),
            written: Mutex::default(),
        }
    }

    /// Has journal entries keep the number of the run that first wrote them.
    #[must_use]
    pub fn for_run(self, run: u64) -> Self {
        Self { run, ..self }
    }

    /// Adds rows. All chunks of a partition have one schema; in a data partition it starts with the
    /// table's columns.
    pub fn push(&self, partition: WritePartition, chunk: &RecordBatch) -> Result<()> {
        if chunk.num_rows() == 0 {
            return Ok(());
        }
        // Rows are encoded while they are still in the cache, which also leaves them a quarter of
        // their size.
        let is_large = chunk.num_rows() >= ENCODED_TOGETHER;
        let mut chunk = Some(if is_large {
            chunk.clone()
        } else {
            rows::compact(chunk)?
        });
        let taken = self.change(partition, |buffer| {
            let rows = buffer.rows + chunk.as_ref().map_or(0, RecordBatch::num_rows);
            // A partition gets a second file only when one thread cannot keep up with it.
            let can_write = !buffer.idle.is_empty() || buffer.busy == 0 || rows >= BACKLOG_ROWS;
            if rows >= ENCODED_TOGETHER && can_write {
                Some(buffer.take(chunk.take()))
            } else {
                None
            }
        });
        if let Some((file, chunks)) = taken {
            let file = self.encode(partition, file, &chunks)?;
            let is_full = file.rows >= FILE_ROWS || file.bytes >= FILE_BYTES.min(self.room);
            let kept = if is_full {
                self.close(partition, file)?;
                None
            } else {
                Some(file)
            };
            self.change(partition, |buffer| buffer.put_back(kept));
        } else if let Some(chunk) = chunk {
            let chunk = if is_large {
                rows::compact(&chunk)?
            } else {
                chunk
            };
            self.change(partition, |buffer| buffer.wait(chunk));
        }
        self.make_room()
    }

    /// Writes what is unfinished, and returns all the files.
    pub fn finish(self) -> Result<Written> {
        let partitions: Vec<_> = mem::take(&mut self.partitions.lock().all)
            .into_iter()
            .collect();
        partitions
            .into_par_iter()
            .with_max_len(1)
            .try_for_each(|(partition, buffer)| self.flush(partition, buffer))?;
        Ok(self.written.into_inner())
    }

    /// Changes a partition's buffer under the lock, and keeps the sum of bytes right.
    fn change<T>(
        &self,
        partition: WritePartition,
        change: impl FnOnce(&mut PartitionBuffer) -> T,
    ) -> T {
        let PartitionBuffers { all, bytes } = &mut *self.partitions.lock();
        let buffer = all.entry(partition).or_default();
        *bytes -= buffer.bytes;
        let outcome = change(buffer);
        *bytes += buffer.bytes;
        outcome
    }

    /// Finishes the fullest partition's files early if all partitions together hold too much.
    fn make_room(&self) -> Result<()> {
        let partitions = self.partitions.lock();
        if partitions.bytes <= self.room {
            return Ok(());
        }
        let fullest = partitions.all.iter().max_by_key(|(_, buffer)| buffer.bytes);
        let Some((&partition, _)) = fullest else {
            return Ok(());
        };
        drop(partitions);
        self.finish_partition(partition)
    }

    /// Finishes a partition's files now. Any rows that still come for it get new ones.
    pub fn finish_partition(&self, partition: WritePartition) -> Result<()> {
        let taken = self.change(partition, |buffer| {
            // Files that other threads are writing to will still be put back.
            let emptied = PartitionBuffer {
                busy: buffer.busy,
                ..PartitionBuffer::default()
            };
            mem::replace(buffer, emptied)
        });
        self.flush(partition, taken)
    }

    fn flush(&self, partition: WritePartition, mut buffer: PartitionBuffer) -> Result<()> {
        if !buffer.chunks.is_empty() {
            let file = self.encode(partition, buffer.idle.pop(), &buffer.chunks)?;
            buffer.idle.push(file);
        }
        buffer
            .idle
            .into_iter()
            .try_for_each(|file| self.close(partition, file))
    }

    /// Adds `chunks`, of which there is at least one, to a file or to a new one.
    fn encode(
        &self,
        partition: WritePartition,
        file: Option<OpenFile>,
        chunks: &[RecordBatch],
    ) -> Result<OpenFile> {
        let schema = chunks
            .first()
            .ok_or("there are no rows to encode")
            .or_bug()?
            .schema_ref();
        let chunk = concat_batches(schema, chunks).or_bug()?;
        let mut file = match file {
            Some(file) => file,
            None => OpenFile {
                parquet: ParquetEncoder::new(
                    &chunk,
                    self.searched,
                    matches!(partition, WritePartition::Data(Role::Open | Role::Rows, _)),
                )?,
                rows: 0,
                bytes: 0,
                stats: stats::StatsCollector::new(&self.schema, self.searched),
                span: (Time::MAX, Time::MIN),
            },
        };
        file.parquet.write(&chunk)?;
        file.rows += chunk.num_rows() as u64;
        file.bytes = file.parquet.bytes();
        if let WritePartition::Data(..) = partition {
            file.stats.add(&chunk);
        } else if partition != WritePartition::Changes {
            let widen = |(first, last): (Time, Time), time| (first.min(time), last.max(time));
            file.span = journal::times(&chunk)?
                .iter()
                .copied()
                .map(Time::from_micros)
                .fold(file.span, widen);
        }
        Ok(file)
    }

    /// Ends a file, and starts to store it.
    fn close(&self, partition: WritePartition, file: OpenFile) -> Result<()> {
        let OpenFile {
            parquet,
            rows,
            stats,
            span: (first, last),
            ..
        } = file;
        let bytes = parquet.finish()?;
        let size = bytes.content_length() as u64;
        let checksum = checksum::of(&bytes);
        match partition {
            WritePartition::Data(role, _) => {
                let file = DataFile::written(role.new_path(), size, checksum, rows, &stats)?;
                self.staging.put(file.path(), bytes)?;
                self.written.lock().data.push(file);
            }
            WritePartition::Changes => {
                let path = new_changes_path();
                self.staging.put(&path, bytes)?;
                self.written.lock().changes.push(ChangeFile { path, size });
            }
            WritePartition::Journal { whole_rows } => {
                let path = new_journal_path();
                self.staging.put(&path, bytes)?;
                self.written.lock().journal.push(JournalFile {
                    path,
                    size,
                    checksum: Some(checksum),
                    rows,
                    whole_rows,
                    run: self.run,
                    first,
                    last,
                });
            }
        }
        Ok(())
    }
}

impl PartitionBuffer {
    fn wait(&mut self, chunk: RecordBatch) {
        self.rows += chunk.num_rows();
        self.bytes += rows::size(&chunk);
        self.chunks.push(chunk);
    }

    /// Hands the waiting rows and `more` to the caller, with a file if there is an idle one.
    fn take(&mut self, more: Option<RecordBatch>) -> (Option<OpenFile>, Vec<RecordBatch>) {
        let file = self.idle.pop();
        self.rows = 0;
        self.busy += 1;
        self.bytes = self.idle.iter().map(|file| file.bytes).sum();
        (file, self.chunks.drain(..).chain(more).collect())
    }

    /// Ends what `take` began. The file is `None` if it was closed.
    fn put_back(&mut self, file: Option<OpenFile>) {
        self.busy -= 1;
        self.bytes += file.as_ref().map_or(0, |file| file.bytes);
        self.idle.extend(file);
    }
}
