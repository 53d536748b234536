//! What `overwrite_columns` and `scope_by` need to know of each open version, by its origin.
//!
//! It is asked only about the few keys that differ or are missing, so it stays out of the key tables.
//! For a model with neither option it holds nothing.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::atomic::{AtomicUsize, Ordering};

use arrow::array::RecordBatch;
use everwas_core::error::{OrBug, Result};
use everwas_rules::history::ChangeToken;
use parking_lot::{Mutex, RwLock};

use super::run_lengths::RunLengths;
use super::slot::Origin;
use crate::schema::bound::{BoundModel, ScopeHash};

/// The facts of one hash partition's versions.
#[derive(Default)]
pub(super) struct VersionFacts {
    has_tokens: bool,
    has_scopes: bool,
    /// The versions of each chunk, by the origin of its first.
    blocks: RwLock<BTreeMap<Origin, Block>>,
    /// The versions whose scope this run has overwritten.
    moved: RwLock<HashMap<Origin, ScopeHash>>,
    /// How many versions each scope had open before the current snapshot.
    open: HashMap<ScopeHash, i64>,
    /// How many it has gained since.
    gains: Mutex<HashMap<ScopeHash, i64>>,
    bytes: AtomicUsize,
}

struct Block {
    /// Each version's origin, less that of the first. They rise.
    offsets: Vec<u32>,
    /// Each one's change token, without the overwritten columns.
    tokens: Vec<ChangeToken>,
    scopes: RunLengths<ScopeHash>,
}

impl VersionFacts {
    pub(super) fn new(bound: &BoundModel) -> Self {
        Self {
            has_tokens: !bound.overwritten.is_empty(),
            has_scopes: !bound.scope.is_empty(),
            ..Self::default()
        }
    }

    /// About how much memory a version takes.
    pub(super) fn bytes_per_version(bound: &BoundModel) -> u64 {
        12 * (u64::from(!bound.overwritten.is_empty()) + u64::from(!bound.scope.is_empty()))
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes.load(Ordering::Relaxed)
    }

    /// Adds some `rows` of a chunk as open versions. Both the rows and their origins rise.
    pub(super) fn add(
        &self,
        bound: &BoundModel,
        chunk: &RecordBatch,
        rows: &[u32],
        origin: impl Fn(usize) -> Origin,
        tokens: &[ChangeToken],
    ) -> Result<()> {
        let rows = rows.iter().map(|row| *row as usize);
        let Some(first) = rows.clone().next().map(&origin) else {
            return Ok(());
        };
        if !self.has_tokens && !self.has_scopes {
            return Ok(());
        }
        let offsets = rows.clone().map(|row| u32::try_from(origin(row) - first));
        let mut block = Block {
            offsets: offsets.collect::<Result<_, _>>().or_bug()?,
            tokens: Vec::new(),
            scopes: RunLengths::new(std::iter::empty()),
        };
        if self.has_tokens {
            block.tokens = rows.clone().map(|row| tokens[row]).collect();
        }
        if self.has_scopes {
            let all = bound.scopes(chunk)?;
            let scopes: Vec<_> = rows.map(|row| all[row]).collect();
            self.count(&scopes, 1);
            block.scopes = RunLengths::new(scopes.into_iter());
        }
        let bytes = size_of_val(&block.offsets[..]) + size_of_val(&block.tokens[..]);
        self.bytes
            .fetch_add(bytes + block.scopes.bytes(), Ordering::Relaxed);
        self.blocks.write().insert(first, block);
        Ok(())
    }

    fn look_up<T>(&self, origin: Origin, read: impl Fn(&Block, usize) -> T) -> Option<T> {
        let blocks = self.blocks.read();
        let (first, block) = blocks.range(..=origin).next_back()?;
        let offset = u32::try_from(origin - first).ok()?;
        Some(read(block, block.offsets.binary_search(&offset).ok()?))
    }

    /// Whether the model overwrites columns, and the version's other columns have this change token.
    pub(super) fn has_token(&self, origin: Origin, token: ChangeToken) -> bool {
        self.has_tokens && self.look_up(origin, |block, at| block.tokens[at]) == Some(token)
    }

    pub(super) fn scope(&self, origin: Origin) -> ScopeHash {
        let moved = self.moved.read().get(&origin).copied();
        let scope = moved.or_else(|| self.look_up(origin, |block, at| block.scopes.get(at)));
        scope.unwrap_or_default()
    }

    /// Notes that these versions are no longer open.
    pub(super) fn end(&self, origins: impl Iterator<Item = Origin>) {
        if self.has_scopes {
            let scopes: Vec<_> = origins.map(|origin| self.scope(origin)).collect();
            self.count(&scopes, -1);
        }
    }

    /// Gives these versions other scopes.
    pub(super) fn move_to(&self, moves: impl Iterator<Item = (Origin, ScopeHash)>) {
        for (origin, scope) in moves {
            let old = self.scope(origin);
            if old != scope {
                self.count(&[old], -1);
                self.count(&[scope], 1);
                self.moved.write().insert(origin, scope);
            }
        }
    }

    fn count(&self, scopes: &[ScopeHash], sign: i64) {
        let mut here = HashMap::<_, usize>::new();
        for same in scopes.chunk_by(|a, b| a == b) {
            *here.entry(same[0]).or_default() += same.len();
        }
        let mut gains = self.gains.lock();
        for (scope, count) in here {
            *gains.entry(scope).or_default() += sign * (count as u64).cast_signed();
        }
    }

    /// Takes in what was loaded, or what the last snapshot changed.
    pub(super) fn begin_snapshot(&mut self) {
        for (scope, gain) in self.gains.get_mut().drain() {
            *self.open.entry(scope).or_default() += gain;
        }
    }

    /// How many versions these scopes had open before the current snapshot.
    pub(super) fn open_in(&self, scopes: &HashSet<ScopeHash>) -> u64 {
        let counts = scopes.iter().filter_map(|scope| self.open.get(scope));
        counts.sum::<i64>().unsigned_abs()
    }
}
