//! Gathers rows from many threads into files of a good size.

use std::collections::HashMap;
use std::mem;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use deltalake_core::kernel::Add;
use everwas_rules::time::Time;
use parking_lot::Mutex;
use rayon::prelude::*;
use uuid::Uuid;

use super::draft::{Draft, Staging};
use super::{DataFile, JournalFile, Role, encode, journal, state, stats};
use crate::error::Result;
use crate::rows;

/// Small enough that rewriting one file is cheap beside a run, and large enough that a table has few.
pub(crate) const FILE_ROWS: u64 = 1 << 18;
const FILE_BYTES: usize = 256 << 20;

/// Rows in different lanes never share a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Lane {
    /// Rows of the table. The number keeps groups apart, such as days.
    Data(Role, i64),
    /// Entries of the journal.
    Journal { whole_rows: bool },
}

impl From<Role> for Lane {
    fn from(role: Role) -> Self {
        Self::Data(role, 0)
    }
}

#[derive(Default)]
struct Waiting {
    batches: Vec<RecordBatch>,
    rows: u64,
    bytes: usize,
}

#[derive(Default)]
struct Lanes {
    waiting: HashMap<Lane, Waiting>,
    bytes: usize,
}

/// The files that a [`Sink`] wrote, to be added to the draft.
#[derive(Default)]
pub(crate) struct Written {
    pub(super) data: Vec<DataFile>,
    pub(super) journal: Vec<JournalFile>,
}

pub(crate) struct Sink<'a> {
    staging: &'a Staging,
    schema: SchemaRef,
    searched: &'a [String],
    run: u64,
    /// How many bytes may wait in all lanes together.
    room: usize,
    lanes: Mutex<Lanes>,
    written: Mutex<Written>,
}

impl<'a> Sink<'a> {
    /// A sink that holds at most about `memory` bytes. Readers search by the `searched` columns.
    pub(crate) fn new(draft: &'a Draft<'_>, searched: &'a [String], memory: usize) -> Self {
        // Each thread may be encoding a file while as much again waits.
        let room = memory / (rayon::current_num_threads() + 1);
        let (schema, run) = (draft.schema.clone(), draft.run_number());
        Self {
            staging: &draft.staging,
            schema,
            searched,
            run,
            room,
            lanes: Mutex::default(),
            written: Mutex::default(),
        }
    }

    /// Has journal entries keep the number of the run that first wrote them.
    pub(crate) fn for_run(self, run: u64) -> Self {
        Self { run, ..self }
    }

    /// Adds rows. All batches of a lane have one schema; in a data lane it starts with the table's columns.
    pub(crate) fn push(&self, lane: impl Into<Lane>, batch: &RecordBatch) -> Result<()> {
        if batch.num_rows() == 0 {
            return Ok(());
        }
        let (lane, batch) = (lane.into(), rows::compact(batch)?);
        let bytes = rows::size(&batch);
        let mut lanes = self.lanes.lock();
        lanes.bytes += bytes;
        let waiting = lanes.waiting.entry(lane).or_default();
        waiting.rows += batch.num_rows() as u64;
        waiting.bytes += bytes;
        waiting.batches.push(batch);

        let ready = if waiting.rows >= FILE_ROWS || waiting.bytes >= FILE_BYTES {
            Some(lane)
        } else if lanes.bytes > self.room {
            lanes.waiting.iter().max_by_key(|(_, waiting)| waiting.bytes).map(|(lane, _)| *lane)
        } else {
            None
        };
        let Some((lane, full)) = ready.and_then(|lane| lanes.waiting.remove_entry(&lane)) else { return Ok(()) };
        lanes.bytes -= full.bytes;
        drop(lanes);
        self.write(lane, &full)
    }

    /// Writes what still waits.
    pub(crate) fn finish(self) -> Result<Written> {
        let waiting: Vec<_> = mem::take(&mut self.lanes.lock().waiting).into_iter().collect();
        waiting.into_par_iter().with_max_len(1).try_for_each(|(lane, rows)| self.write(lane, &rows))?;
        Ok(self.written.into_inner())
    }

    fn write(&self, lane: Lane, waiting: &Waiting) -> Result<()> {
        let bytes = encode::parquet(&waiting.batches, self.searched)?;
        let (id, size, rows) = (Uuid::new_v4(), bytes.len() as u64, waiting.rows);
        match lane {
            Lane::Data(role, _) => {
                let add = Add {
                    path: format!("{}{id}.parquet", role.prefix()),
                    size: size.cast_signed(),
                    modification_time: chrono::Utc::now().timestamp_millis(),
                    stats: Some(stats::collect(&self.schema, &waiting.batches, self.searched)?),
                    ..Add::default()
                };
                self.staging.put(&add.path, bytes)?;
                self.written.lock().data.push(DataFile::new(add, rows));
            }
            Lane::Journal { whole_rows } => {
                let path = format!("{}/journal-{id}.parquet", state::FOLDER);
                let (mut first, mut last) = (Time::MAX, Time::MIN);
                for batch in &waiting.batches {
                    for time in journal::times(batch)?.iter().copied().map(Time::from_micros) {
                        (first, last) = (first.min(time), last.max(time));
                    }
                }
                self.staging.put(&path, bytes)?;
                self.written.lock().journal.push(JournalFile {
                    path,
                    size,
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
