//! Reads a snapshot without the lines that the cache has, and finds the versions that it may change.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use arrow::array::{ArrayRef, AsArray, Int64Array};
use arrow::datatypes::Int64Type;
use everwas_core::error::{Error, ErrorKind, OrBug, Result};
use everwas_core::rows::{self, hash};
use everwas_core::stop::Stop;
use everwas_rules::time::Time;
use everwas_source::{KnownLines, Lines, Sifted};
use everwas_table::{Chunk, DataFile, Deletions, Select, Store, lines};
use parking_lot::RwLock;
use rayon::prelude::*;
use roaring::RoaringTreemap;

use super::super::key_state::in_snapshot;
use super::super::open_versions::{OpenVersions, OpenVersionsBuilder};
use super::super::slot::{OpenFiles, Origin};
use super::{EntryWords, HASH_WORDS, LineUse};
use crate::attempt::context::RunContext;
use crate::attempt::restart::{AttemptError, AttemptResult, RestartReason};
use crate::backend::local::batches::BatchReader;
use crate::backend::local::partitioned::PartitionedInput;
use crate::keys::encoded::{HashPartition, Keys};
use crate::keys::fixed::{self, BuildError, StaticKeyTable, StaticKeyTableBuilder};
use crate::report::Progress;

/// The cache is judged once the new lines number one in this many of the open versions.
const JUDGED_AT: u64 = 32;
/// It is of no use if it knows only one line for this many new ones.
const USELESS_AT: u64 = 8;

/// The lines that the cache has for open versions.
pub(in super::super) struct LineTable {
    /// Half of a line's hash stands in for a key. The other half is both its change token and its start,
    /// which an entry then holds just once.
    entries: RwLock<Option<OpenVersions>>,
    /// The other words of each entry, and the hash of the batch's time.
    sums: Option<(EntryWords, u64)>,
    /// The open versions whose entries have no line.
    lineless: Deletions,
    /// How many of the snapshot's lines it has had, and their checksum.
    rows: AtomicU64,
    checksum: AtomicU64,
    has_duplicates: AtomicBool,
    /// Whether a line has had just one half of an entry's hash.
    is_confused: AtomicBool,
    stop: Stop,
}

/// The part of a history that a snapshot's known lines say nothing of.
pub(in super::super) struct Unknown {
    /// For each open file, the positions of those versions. `None` if it is all of them.
    pub positions: Vec<Option<RoaringTreemap>>,
    /// How many other versions there are. The snapshot has each as it is.
    pub known_rows: u64,
}

impl LineUse {
    /// The cached lines, unless they are of too few versions to be worth loading.
    pub(in super::super) fn load(
        &self,
        context: &RunContext<'_>,
        store: &Store,
        open: &OpenFiles<'_>,
    ) -> AttemptResult<Option<Arc<LineTable>>> {
        let entries_of = |file: &DataFile| self.cache.files.get(file.path());
        let files = open
            .files
            .iter()
            .filter(|(_, file)| entries_of(file).is_some());
        let versions: u64 = files.map(|(_, file)| file.live_rows()).sum();
        if versions * 2 < open.live_rows() {
            return Ok(None);
        }
        let sums = self.sums.as_ref().map(|(_, of_time)| {
            (
                EntryWords::new(fixed::end_for(versions), self.words() - HASH_WORDS),
                *of_time,
            )
        });
        let builder = OpenVersionsBuilder::default();
        let lineless = Deletions::default();
        let schema = lines::schema(self.words());
        let loaded = open.try_for_each(|_, origin, file| {
            let Some(entries) = entries_of(file) else {
                return Ok(());
            };
            let add = |Chunk { batch, positions }| {
                let word = |at: usize| batch.column(at).as_primitive::<Int64Type>().values();
                let (low, high) = (word(0), word(1));
                let has_line = |row: &u32| low[*row as usize] | high[*row as usize] != 0;
                let (kept, others): (Vec<_>, Vec<_>) =
                    rows::numbers(positions.len()).partition(has_line);
                lineless.add(file, others.iter().map(|row| positions[*row as usize]));
                let version = |row: usize| {
                    (
                        origin + positions[row],
                        Time::from_micros(high[row]),
                        high[row],
                    )
                };
                let added = builder.add(&Keys::new(&batch.columns()[..1])?, &kept, version)?;
                if let Some((sums, _)) = &sums {
                    let more = [word(HASH_WORDS), word(HASH_WORDS + 1)];
                    for (row, entry) in kept.iter().zip(added.into_iter().flatten()) {
                        let words = sums.of(entry).iter().zip(more);
                        words.for_each(|(held, word)| held.store(word[*row as usize], Relaxed));
                    }
                }
                Ok::<_, Error>(())
            };
            entries.open(store)?.read(&schema, file.live(store)?, add)
        });
        let entries = match loaded
            .map_err(BuildError::Failed)
            .and_then(|()| builder.finish())
        {
            Ok(entries) => entries,
            // The next attempt finds any damage that matters.
            Err(BuildError::Failed(error)) if error.kind() != ErrorKind::Table => {
                return Err(error.into());
            }
            Err(_) => return Err(RestartReason::UselessLines.into()),
        };
        Ok(Some(Arc::new(LineTable {
            entries: Some(entries).into(),
            sums,
            lineless,
            rows: 0.into(),
            checksum: 0.into(),
            has_duplicates: false.into(),
            is_confused: false.into(),
            stop: context.options.stop.clone(),
        })))
    }

    /// What to ask of the query, with or without the `known` lines.
    pub(in super::super) fn lines(&self, known: Option<Arc<LineTable>>) -> Lines {
        Lines {
            basis: self.basis.clone(),
            known: known.map(|table| table as _),
        }
    }

    /// Reads the snapshot through a `reader` that skips the lines of `table`, and keeps its other rows.
    pub(in super::super) fn read<'a>(
        &mut self,
        reader: &'a BatchReader<'a>,
        table: &LineTable,
        store: &Store,
        open: &OpenFiles<'_>,
    ) -> AttemptResult<(PartitionedInput<'a>, Unknown)> {
        let context = reader.context;
        let keys = StaticKeyTableBuilder::default();
        let parsed = AtomicU64::new(0);
        let input = PartitionedInput::looked_at(reader, |chunk| {
            let count = chunk.num_rows() as u64;
            let so_far = parsed.fetch_add(count, Relaxed) + count;
            if so_far * JUDGED_AT > open.live_rows()
                && table.rows.load(Relaxed) * USELESS_AT < so_far
            {
                return Err(RestartReason::UselessLines.into());
            }
            let own = context.bound.keys(chunk)?;
            let all: Vec<_> = rows::numbers(chunk.num_rows()).collect();
            for rows in all.chunks(fixed::BLOCK_ENTRIES) {
                keys.add(&own, rows, |_| 0)?;
            }
            context.check_memory(HashPartition::WHOLE, keys.bytes())
        })?;
        let unknown = Unknown {
            positions: self.unmatched(table, open)?,
            known_rows: table.rows.load(Relaxed),
        };
        tracing::info!(
            known = unknown.known_rows,
            parsed = parsed.into_inner(),
            "lines"
        );
        let keys = keys
            .finish()
            .map_err(|error| in_snapshot(error, HashPartition::WHOLE))?;
        unknown.refuse_duplicates(context, store, open, &keys)?;
        reader.add_up(0, unknown.known_rows, table.checksum.load(Relaxed));
        (context.progress)(Progress::Read(unknown.known_rows));
        self.cache.misses = 0;
        Ok((input, unknown))
    }

    /// [`Unknown::positions`], once the snapshot has been read. It frees the table's memory.
    fn unmatched(
        &self,
        table: &LineTable,
        open: &OpenFiles<'_>,
    ) -> AttemptResult<Vec<Option<RoaringTreemap>>> {
        let mut entries = table.entries.write().take().ok_or("read twice").or_bug()?;
        if table.is_confused.load(Relaxed) {
            return Err(RestartReason::UselessLines.into());
        }
        if entries.end_snapshot().is_err() || table.has_duplicates.load(Relaxed) {
            return Err(RestartReason::DuplicateKeys.into());
        }
        let mut origins: Vec<_> = entries
            .missing()
            .map(|it| entries.slot(it).origin())
            .collect();
        origins.par_sort_unstable();
        let of_file = |(first, file): &(Origin, &DataFile)| {
            self.cache.files.get(file.path())?;
            let place = |origin: u64| origins.partition_point(|it| *it < origin);
            let own = &origins[place(*first)..place(first + file.rows)];
            let mut positions: RoaringTreemap = own.iter().map(|origin| origin - first).collect();
            positions |= table.lineless.of(file);
            Some(positions)
        };
        Ok(open.files.iter().map(of_file).collect())
    }
}

impl KnownLines for LineTable {
    #[expect(clippy::cast_possible_truncation, reason = "takes the halves apart")]
    fn sift(&self, hashes: &[u128]) -> Result<Sifted> {
        self.stop.check()?;
        let half = |shift: u32| hashes.iter().map(move |hash| (hash >> shift) as i64);
        let keys = Keys::new(&[Arc::new(Int64Array::from_iter_values(half(0))) as ArrayRef])?;
        let mut same = Vec::new();
        let note_same = |row, entry| same.extend(self.sums.as_ref().map(|_| (row, entry)));
        let entries = self.entries.read();
        let entries = entries.as_ref().ok_or("a line came late").or_bug()?;
        let matches = entries.match_keys(&keys, &half(64).collect::<Vec<_>>(), note_same);
        self.has_duplicates
            .fetch_or(matches.has_duplicates, Relaxed);
        self.is_confused
            .fetch_or(!matches.different.is_empty(), Relaxed);
        self.rows
            .fetch_add((hashes.len() - matches.absent.len()) as u64, Relaxed);

        let mut contents = Vec::new();
        if let Some((sums, of_time)) = &self.sums {
            let mut row_hashes = Vec::with_capacity(same.len());
            for (_, words) in sums.of_each(&same) {
                let [digest, checksum] = [0, 1].map(|at| words[at].load(Relaxed));
                contents.push(digest.cast_unsigned());
                row_hashes.push(of_time.wrapping_add_signed(checksum));
            }
            self.checksum
                .fetch_add(hash::checksum(&row_hashes), Relaxed);
        }
        Ok(Sifted {
            unknown: matches.absent,
            contents,
        })
    }
}

impl Unknown {
    /// Restarts the run if one of the `parsed` rows has the key of a known line.
    fn refuse_duplicates(
        &self,
        context: &RunContext<'_>,
        store: &Store,
        open: &OpenFiles<'_>,
        parsed: &StaticKeyTable,
    ) -> AttemptResult<()> {
        let columns = context.bound.keyed([]);
        open.try_for_each(|place, _, file| {
            let Some(unknown) = &self.positions[place] else {
                return Ok(());
            };
            // Few keys are found, so it is quicker to look them all up than to leave some out.
            file.open(store)?.read(&columns, Select::All, |chunk| {
                let deleted = file.deletion_vector(store)?;
                let mut is_twice = false;
                parsed.find(&context.bound.keys(&chunk.batch)?, drop, |row, found| {
                    let is_known = |at| !unknown.contains(at) && !deleted.contains(at);
                    is_twice |= found.is_some() && is_known(chunk.positions[row]);
                });
                if is_twice {
                    return Err(AttemptError::Restart(RestartReason::DuplicateKeys));
                }
                Ok(())
            })
        })
    }
}
