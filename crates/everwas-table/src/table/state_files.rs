//! Stores a table's state as a short chain of patches. `docs/format.md` describes the files.
//!
//! Each commit adds one part to the chain, which as a rule holds just what it changed. Every eighth
//! commit takes the place of the last parts too, as a carry does in a binary counter:
//!
//! | Commit | The commits whose parts make up its state |
//! | --- | --- |
//! | 7 | 0, 1, 2, 3, 4, 5, 6, 7 |
//! | 8 | 8 |
//! | 26 | 16, 24, 25, 26 |
//! | 32 | 32 |
//!
//! So the first 100,000 commits need at most 20 parts, which are read side by side.

use std::collections::BTreeSet;
use std::io::{Read, Write};

use bytes::Bytes;
use everwas_core::error::{Error, OrBug, Result};
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

use super::draft::Draft;
use super::patch::{self, Patch};
use super::state::{Feature, State};
use crate::checksum::{self, Seal};
use crate::file_names::StateId;
use crate::storage::Store;

const SEAL: Seal = Seal {
    opening: "{",
    field: "crc32",
};
/// The last parts are merged once in this many commits. It is a power of two.
const MERGE_INTERVAL: u64 = 8;
/// A longer patch is packed, in a file of its own. That makes merged parts cost next to nothing.
const PLAIN_BYTES: usize = 4 << 10;

/// The file that a commit names.
#[derive(Serialize, Deserialize)]
struct StateFile<'a> {
    /// The features that a release must know to use the table.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    requires: BTreeSet<Feature>,
    /// How many commits the chain had before this one.
    number: u64,
    /// The checksum of the version's columns and list of data files.
    listing: u32,
    /// The side files that the version before had, and this one has not.
    dropped: Vec<String>,
    /// The patches to apply first, oldest first.
    parts: Vec<Part>,
    /// The patch to apply last, unless it is packed, and so the last of `parts`.
    #[serde(borrow)]
    patch: Option<Patch<'a>>,
}

/// The path and the checksum of an earlier [`StateFile`], or of a packed patch.
type Part = (String, u32);

/// How a version's state is stored, for the next commit to build on.
pub(super) struct Chain {
    number: u64,
    parts: Vec<Part>,
    /// The state as the parts give it.
    text: Box<RawValue>,
    /// The checksum of the version's columns and list of data files.
    pub listing: u32,
}

impl Chain {
    /// The files that hold its parts.
    pub(super) fn paths(&self) -> impl Iterator<Item = &str> {
        self.parts.iter().map(|(path, _)| path.as_str())
    }
}

/// Reads a version's state. One of format 1 is a single whole file, and has no chain.
pub(super) fn read(store: &Store, id: StateId) -> Result<(State, Option<Chain>)> {
    let path = id.path();
    let bytes = store.get(&path)?;
    if !SEAL.is_on(&bytes) {
        return Ok((parse(store, &path, &bytes)?, None));
    }
    let mut file = open(store, &path, &bytes)?;
    let is_part = file.patch.is_some();
    let text = fold(store, &path, &file.parts, file.patch)?;
    if is_part {
        file.parts.push((path.clone(), checksum::of([&bytes])));
    }
    let state = parse(store, &path, text.get().as_bytes())?;
    let chain = Chain {
        number: file.number,
        parts: file.parts,
        text,
        listing: file.listing,
    };
    Ok((state, Some(chain)))
}

/// What a state file tells retention to keep: the parts of its chain, and at least those side files
/// that its commit dropped.
pub(super) fn paths_named_by(store: &Store, path: &str, bytes: &[u8]) -> Result<Vec<String>> {
    if !SEAL.is_on(bytes) {
        // Format 1 does not say what a commit dropped, but the state before it names that too.
        return Ok(side_paths(&parse(store, path, bytes)?)
            .into_iter()
            .collect());
    }
    let file = open(store, path, bytes)?;
    let parts = file.parts.into_iter().map(|(path, _)| path);
    Ok(parts.chain(file.dropped).collect())
}

/// An error for each file of these states that is damaged. Those that are gone have expired.
pub(super) fn damaged(store: &Store, ids: &[StateId]) -> Vec<Error> {
    let verify = |path: &str, bytes: Option<Bytes>| {
        let Some(bytes) = bytes else {
            return Ok(());
        };
        if !SEAL.is_on(&bytes) {
            return parse::<State>(store, path, &bytes).map(drop);
        }
        let file = open(store, path, &bytes)?;
        if let (None, Some((packed, expected))) = (file.patch, file.parts.last())
            && store.size(packed)?.is_some()
        {
            store.verify(packed, *expected, checksum::of([store.get(packed)?]))?;
        }
        Ok(())
    };
    let paths = || ids.iter().map(|id| id.path());
    let files = paths().zip(store.get_each(paths()));
    files
        .filter_map(|(path, bytes)| bytes.and_then(|bytes| verify(&path, bytes)).err())
        .collect()
}

/// Starts to store the draft's state, and returns the paths of the new files.
pub(super) fn write(draft: &Draft<'_>, id: StateId, listing: u32) -> Result<Vec<String>> {
    let base = draft.base;
    let path = id.path();
    // `forget` deletes every file from before it, so it starts a new chain.
    let is_forget = draft.state.forgotten != base.state.forgotten;
    let chain = base.chain.as_ref().filter(|_| !is_forget);
    let number = chain.map_or(0, |chain| chain.number + 1);
    let mut parts = chain.map(|chain| chain.parts.clone()).unwrap_or_default();

    let folded;
    let before = match chain {
        Some(chain) if !number.is_multiple_of(MERGE_INTERVAL) => &chain.text,
        Some(_) | None => {
            parts.truncate(number.count_ones().saturating_sub(1) as usize);
            folded = fold(&base.store, &path, &parts, None)?;
            &folded
        }
    };
    let after = to_raw_value(&draft.state).or_bug()?;
    let patch = patch::diff(before, &after).or_bug()?;
    let mut patch = patch.or_else(|| Some(Patch::Fields([].into())));

    let mut written = vec![path.clone()];
    let plain = serde_json::to_vec(&patch).or_bug()?;
    if plain.len() > PLAIN_BYTES {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::new(3));
        encoder.write_all(&plain).or_bug()?;
        let packed = encoder.finish().or_bug()?;
        parts.push((id.packed_path(), checksum::of([&packed])));
        draft.staging.put(&id.packed_path(), packed)?;
        written.push(id.packed_path());
        patch = None;
    }
    let dropped = &side_paths(&base.state) - &side_paths(&draft.state);
    let file = StateFile {
        requires: draft.state.features(),
        number,
        listing,
        dropped: dropped.into_iter().collect(),
        parts,
        patch,
    };
    let sealed = SEAL.apply(&serde_json::to_vec(&file).or_bug()?);
    let sealed = sealed.ok_or("a state file is no object").or_bug()?;
    draft.staging.put(&path, sealed)?;
    Ok(written)
}

fn side_paths(state: &State) -> BTreeSet<String> {
    let files = state.side_files();
    files.map(|file| file.path.clone()).collect()
}

/// Parses a state file, unless it is damaged or asks for more than this release knows.
fn open<'a>(store: &Store, path: &str, bytes: &'a [u8]) -> Result<StateFile<'a>> {
    #[derive(Deserialize)]
    struct Features {
        #[serde(default)]
        requires: Vec<String>,
    }

    if !SEAL.is_intact(bytes) {
        return Err(store.wrong_checksum(path));
    }
    let Features { mut requires } = parse(store, path, bytes)?;
    requires.retain(|name| serde_json::from_value::<Feature>(name.as_str().into()).is_err());
    if !requires.is_empty() {
        return Err(Error::table(format!(
            "`{store}` uses features that this everwas does not know: {}",
            requires.join(", ")
        ))
        .with_hint("upgrade everwas"));
    }
    parse(store, path, bytes)
}

/// The state that `parts` and then `last` give. They are named by the state file at `path`.
fn fold(
    store: &Store,
    path: &str,
    parts: &[Part],
    last: Option<Patch<'_>>,
) -> Result<Box<RawValue>> {
    let mut texts = Vec::new();
    let stored = store.get_each(parts.iter().map(|(path, _)| path.clone()));
    for ((path, expected), bytes) in parts.iter().zip(stored) {
        let bytes = bytes?.ok_or_else(|| store.missing(path))?;
        if checksum::of([&bytes]) != *expected {
            return Err(store.wrong_checksum(path));
        }
        texts.push((path, unpacked(store, path, bytes)?));
    }
    let mut patches = Vec::new();
    for (path, text) in &texts {
        patches.extend(if StateId::is_packed(path) {
            parse(store, path, text)?
        } else {
            parse::<StateFile<'_>>(store, path, text)?.patch
        });
    }
    patches.extend(last);
    patch::fold(patches).map_err(|error| store.unparsable(path, error))
}

fn unpacked(store: &Store, path: &str, bytes: Bytes) -> Result<Bytes> {
    if !StateId::is_packed(path) {
        return Ok(bytes);
    }
    let mut text = Vec::new();
    let read = GzDecoder::new(&*bytes).read_to_end(&mut text);
    read.map_err(|error| store.unparsable(path, error))?;
    Ok(text.into())
}

fn parse<'a, T: Deserialize<'a>>(store: &Store, path: &str, text: &'a [u8]) -> Result<T> {
    serde_json::from_slice(text).map_err(|error| store.unparsable(path, error))
}
