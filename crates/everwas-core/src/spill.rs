//! Holds rows for later, in memory while they fit and on disk beyond that.

use std::collections::HashMap;
use std::fs::File;
use std::hash::Hash;
use std::io::{Cursor, Read, Seek, SeekFrom, Write};
use std::{io, mem};

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use parking_lot::Mutex;
use rayon::prelude::*;

use crate::error::{Error, OrBug, Result};
use crate::rows::{self, CHUNK_ROWS};

/// Rows of one schema, in slots named by `S`. Each slot is read once.
pub struct SpillBuffer<S> {
    /// How many bytes may stay in memory.
    room: usize,
    held: Mutex<SpillSlots<S>>,
    /// The spill file. It has no name, so the system removes it however the process ends.
    file: Mutex<Option<File>>,
}

struct SpillSlots<S> {
    slots: HashMap<S, SpillSlot>,
    bytes: usize,
}

#[derive(Default)]
struct SpillSlot {
    pieces: Vec<SpillPiece>,
    /// Chunks too small to be worth handling one by one. They are joined into a piece.
    scraps: Vec<RecordBatch>,
    scrap_rows: usize,
    bytes: usize,
}

enum SpillPiece {
    InMemory(RecordBatch),
    Spilled { offset: u64, length: usize },
}

impl<S: Copy + Eq + Hash + Send> SpillBuffer<S> {
    /// A buffer that keeps up to `room` bytes in memory.
    pub fn new(room: usize) -> Self {
        Self {
            room,
            held: Mutex::new(SpillSlots {
                slots: HashMap::new(),
                bytes: 0,
            }),
            file: Mutex::default(),
        }
    }

    /// Adds rows to a slot. If memory is then over its limit, the fullest slot spills to disk.
    pub fn push(&self, name: S, chunk: &RecordBatch) -> Result<()> {
        let chunk = rows::compact(chunk)?;
        let bytes = rows::size(&chunk);
        let mut held = self.held.lock();
        held.bytes += bytes;
        let is_over = held.bytes > self.room;
        let slot = held.slots.entry(name).or_default();
        slot.bytes += bytes;
        slot.scrap_rows += chunk.num_rows();
        slot.scraps.push(chunk);
        if slot.scrap_rows >= CHUNK_ROWS * 3 / 4 {
            slot.gather()?;
        }
        if !is_over {
            return Ok(());
        }

        let fullest = held.slots.iter_mut().max_by_key(|(_, slot)| slot.bytes);
        let Some((&name, slot)) = fullest else {
            return Ok(());
        };
        slot.gather()?;
        let leaving: Vec<_> = slot
            .pieces
            .extract_if(.., |piece| matches!(piece, SpillPiece::InMemory(_)))
            .collect();
        let freed = mem::take(&mut slot.bytes);
        held.bytes -= freed;
        drop(held);

        let spilled: Vec<_> = leaving
            .into_iter()
            .map(|piece| self.spill(piece))
            .collect::<Result<_>>()?;
        self.held
            .lock()
            .slots
            .entry(name)
            .or_default()
            .pieces
            .extend(spilled);
        Ok(())
    }

    /// Calls `each` from many threads with the rows of a slot, and forgets them.
    pub fn drain<E: From<Error> + Send>(
        &self,
        name: S,
        each: impl Fn(RecordBatch) -> Result<(), E> + Sync,
    ) -> Result<(), E> {
        let pieces = self.remove(name)?.into_par_iter();
        pieces.try_for_each(|piece| each(self.fetch(piece)?))
    }

    /// The rows of a slot, one chunk after another. It forgets them.
    pub fn take(&self, name: S) -> Result<impl Iterator<Item = Result<RecordBatch>>> {
        Ok(self
            .remove(name)?
            .into_iter()
            .map(|piece| self.fetch(piece)))
    }

    fn remove(&self, name: S) -> Result<Vec<SpillPiece>> {
        let mut held = self.held.lock();
        let mut slot = held.slots.remove(&name).unwrap_or_default();
        held.bytes -= slot.bytes;
        drop(held);
        slot.gather()?;
        Ok(slot.pieces)
    }

    fn spill(&self, piece: SpillPiece) -> Result<SpillPiece> {
        let SpillPiece::InMemory(chunk) = piece else {
            return Ok(piece);
        };
        let mut writer =
            StreamWriter::try_new(Vec::with_capacity(rows::size(&chunk)), chunk.schema_ref())
                .or_bug()?;
        writer.write(&chunk).or_bug()?;
        let bytes = writer.into_inner().or_bug()?;
        self.with_file(|file| {
            let offset = file.seek(SeekFrom::End(0))?;
            file.write_all(&bytes)?;
            Ok(SpillPiece::Spilled {
                offset,
                length: bytes.len(),
            })
        })
    }

    fn fetch(&self, piece: SpillPiece) -> Result<RecordBatch> {
        let (offset, mut bytes) = match piece {
            SpillPiece::InMemory(chunk) => return Ok(chunk),
            SpillPiece::Spilled { offset, length } => (offset, vec![0; length]),
        };
        self.with_file(|file| {
            file.seek(SeekFrom::Start(offset))
                .and_then(|_| file.read_exact(&mut bytes))
        })?;
        let chunk = StreamReader::try_new(Cursor::new(bytes), None)
            .or_bug()?
            .next();
        chunk.ok_or("a spilled batch is empty").or_bug()?.or_bug()
    }

    fn with_file<T>(&self, work: impl FnOnce(&mut File) -> io::Result<T>) -> Result<T> {
        let done = match &mut *self.file.lock() {
            Some(file) => work(file),
            none => tempfile::tempfile().and_then(|file| work(none.insert(file))),
        };
        done.map_err(|error| {
            Error::storage(
                format_args!("spill rows to `{}`", std::env::temp_dir().display()),
                error,
            )
            .with_hint("set `TMPDIR` to a folder with more room, or raise `--memory-limit`")
        })
    }
}

impl SpillSlot {
    /// Joins the scraps into one piece.
    fn gather(&mut self) -> Result<()> {
        let scraps = mem::take(&mut self.scraps);
        self.scrap_rows = 0;
        if let Some(first) = scraps.first() {
            self.pieces.push(SpillPiece::InMemory(
                concat_batches(first.schema_ref(), &scraps).or_bug()?,
            ));
        }
        Ok(())
    }
}
