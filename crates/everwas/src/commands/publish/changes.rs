//! Works out which rows a published table loses and gains, and sends just those.
//!
//! Rows are compared by their hashes, so one that has only moved to another file is not sent. A database
//! cannot be told to delete one of two equal rows, so without a key all rows like a deleted one go, and those
//! that should stay are sent again.

use std::collections::{HashMap, HashSet};
use std::sync::mpsc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use everwas_core::error::{OrBug, Result};
use everwas_core::rows::{self, hash};
use everwas_database::{Layout, Snapshot, Target};
use everwas_table::{DataFile, Table};
use parking_lot::Mutex;
use rayon::prelude::*;

use crate::engine;

/// About as many as a database is sent at once.
const CHUNKS_AHEAD: usize = 24;

/// Rows that can be read any number of times.
#[derive(Clone, Copy)]
pub(super) enum Rows<'a> {
    /// Some files of a table.
    Stored(&'a Table, &'a [DataFile]),
    /// What the database has.
    Copied(&'a Snapshot),
}

impl Rows<'_> {
    /// Calls `each` from many threads, with the rows as they are sent.
    pub(super) fn read(
        self,
        layout: &Layout,
        each: impl Fn(RecordBatch) -> Result<()> + Sync,
    ) -> Result<()> {
        match self {
            Self::Stored(table, files) => files.par_iter().try_for_each(|file| {
                let store = &table.store;
                let each = |chunk: everwas_table::Chunk| each(layout.of_stored(&chunk.batch)?);
                file.open(store)?
                    .read(&table.schema, file.live(store)?, each)
            }),
            Self::Copied(copy) => {
                (copy.chunks()?).try_for_each(|chunk| each(layout.of_copied(&chunk?)?))
            }
        }
    }

    fn sorted_hashes(self, layout: &Layout) -> Result<Vec<u64>> {
        let all = Mutex::new(Vec::new());
        self.read(layout, |chunk| {
            let hashes = hashes(&chunk)?;
            all.lock().extend(hashes);
            Ok(())
        })?;
        let mut all = all.into_inner();
        all.par_sort_unstable();
        Ok(all)
    }
}

fn hashes(chunk: &RecordBatch) -> Result<Vec<u64>> {
    let names = chunk
        .schema_ref()
        .fields()
        .iter()
        .map(|it| it.name().as_str());
    hash::of_rows(chunk.num_rows(), names.zip(chunk.columns().iter().cloned()))
}

/// The difference between some rows that went and some that came.
pub(super) struct Changes<'a> {
    gone: Rows<'a>,
    came: Rows<'a>,
    /// The hashes of the rows that went more often than they came.
    lost: HashSet<u64>,
    /// How many rows those are.
    lost_rows: u64,
    /// For each hash, how many more such rows came than went.
    gained: HashMap<u64, u64>,
}

impl<'a> Changes<'a> {
    /// Reads both sides, and sends nothing yet.
    pub(super) fn find(layout: &Layout, gone: Rows<'a>, came: Rows<'a>) -> Result<Self> {
        let mut changes = Self {
            gone,
            came,
            lost: HashSet::new(),
            lost_rows: 0,
            gained: HashMap::new(),
        };
        let mut came = came.sorted_hashes(layout)?.into_iter().peekable();
        for hash in gone.sorted_hashes(layout)? {
            while let Some(new) = came.next_if(|it| *it < hash) {
                *changes.gained.entry(new).or_default() += 1;
            }
            if came.next_if_eq(&hash).is_none() {
                changes.lost.insert(hash);
                changes.lost_rows += 1;
            }
        }
        for new in came {
            *changes.gained.entry(new).or_default() += 1;
        }
        Ok(changes)
    }

    /// Deletes and inserts rows, and returns how many it has inserted.
    ///
    /// `key` has the columns that identify a row of `table`, if any do. The target `had` so many rows.
    pub(super) fn send(
        self,
        target: &mut Target<'_>,
        table: &Table,
        key: &[String],
        had: u64,
    ) -> Result<u64> {
        let layout = target.layout();
        let matched = matched_columns(&layout, table, key);
        let all = Rows::Stored(table, &table.files);
        if self.lost_rows > 0 && (self.lost_rows == had || matched.fields().is_empty()) {
            target.delete_all()?;
            return insert(target, all, |_| Ok(None));
        }

        // By the hashes of their `matched` columns.
        let mut deleted = HashSet::new();
        if !self.lost.is_empty() {
            let shared = Mutex::new((&mut *target, &mut deleted));
            self.gone.read(&layout, |chunk| {
                let whole = hashes(&chunk)?;
                let values = rows::select(&chunk, &matched)?;
                let values = rows::filter(&values, |row| self.lost.contains(&whole[row]))?;
                let own = hashes(&values)?;
                let (target, deleted) = &mut *shared.lock();
                target.mark(rows::compact(&rows::filter(&values, |row| {
                    deleted.insert(own[row])
                })?)?)
            })?;
            target.delete_marked()?;
        }

        if deleted.is_empty() && self.gained.is_empty() {
            return Ok(0);
        }
        // With a key, no row that has stayed in its file is like a deleted one.
        let may_have_deleted_more = key.is_empty() && !deleted.is_empty();
        let wanted = if may_have_deleted_more {
            all
        } else {
            self.came
        };
        let gained = Mutex::new(self.gained);
        insert(target, wanted, |chunk| {
            let whole = hashes(chunk)?;
            let own = hashes(&rows::select(chunk, &matched)?)?;
            let mut gained = gained.lock();
            let mut is_gained = |row: usize| {
                let left = gained.get_mut(&whole[row]).filter(|left| **left > 0);
                left.map(|left| *left -= 1).is_some()
            };
            rows::filter(chunk, |row| deleted.contains(&own[row]) || is_gained(row)).map(Some)
        })
    }
}

/// The columns by which the database finds a row to delete. Not all can compare nested values.
fn matched_columns(layout: &Layout, table: &Table, key: &[String]) -> SchemaRef {
    let is_matched = |name: &String| {
        let stored = table.schema.field_with_name(name);
        (key.is_empty() || key.contains(name)) && stored.is_ok_and(|it| !it.data_type().is_nested())
    };
    let fields = layout
        .schema
        .fields()
        .iter()
        .filter(|it| is_matched(it.name()));
    Schema::new(fields.cloned().collect::<Vec<_>>()).into()
}

/// Inserts what `pick` takes of each chunk, or the whole chunk for `None`. Returns how many rows those are.
pub(super) fn insert(
    target: &mut Target<'_>,
    from: Rows<'_>,
    pick: impl Fn(&RecordBatch) -> Result<Option<RecordBatch>> + Send + Sync,
) -> Result<u64> {
    let layout = target.layout();
    // The next rows are read while the database takes these.
    let (sender, chunks) = mpsc::sync_channel(CHUNKS_AHEAD);
    std::thread::scope(|scope| {
        let reader = engine::spawn(scope, move || {
            from.read(&layout, |chunk| {
                let picked = rows::compact(&pick(&chunk)?.unwrap_or(chunk))?;
                // This fails only after the error that is returned below.
                sender.send(picked).or_bug()
            })
        })?;
        let mut count = 0;
        for chunk in chunks {
            count += chunk.num_rows() as u64;
            target.insert(chunk)?;
        }
        reader.join().unwrap_or_else(|_| Err(engine::panicked()))?;
        Ok(count)
    })
}
