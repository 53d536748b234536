//! Recognises the keys that `forget` has erased.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};

use arrow::array::{ArrayRef, RecordBatch};
use everwas_core::error::{Error, Result};
use everwas_core::rows::hash;
use everwas_core::rows::text::Digests;
use everwas_core::{rows, types};
use everwas_rules::names;
use everwas_table::{Forgotten, ForgottenKey, Reader, Select};

use super::bound::BoundModel;
use crate::keys::encoded::Keys;

/// Finds the rows of forgotten keys, which the table knows only by their digests.
pub(crate) struct ErasedKeyFilter<'a> {
    bound: &'a BoundModel,
    salt: &'a str,
    digests: HashSet<&'a str>,
    /// For each value of [`hash_bits`], whether an erased key has it. Only such rows need their
    /// digest computed. `None` if a key's type has widened since, and its hash with it.
    suspects: Option<Vec<bool>>,
}

impl<'a> ErasedKeyFilter<'a> {
    pub(crate) fn new(bound: &'a BoundModel, forgotten: &'a Forgotten) -> Self {
        let mut suspects = vec![false; 1 << u16::BITS];
        for key in &forgotten.keys {
            suspects[usize::from(key.hash_bits)] = true;
        }
        let types = key_types(bound);
        let has_same_types = forgotten.keys.iter().all(|key| key.key_types == types);
        let suspects = if has_same_types { Some(suspects) } else { None };
        Self {
            bound,
            salt: &forgotten.salt,
            digests: forgotten
                .keys
                .iter()
                .map(|key| key.digest.as_str())
                .collect(),
            suspects,
        }
    }

    /// The rows whose keys are not forgotten, as they are now or as they were before a widening.
    pub(crate) fn without_erased(&self, records: &RecordBatch) -> Result<RecordBatch> {
        let is_erased = self.are_erased(records)?;
        rows::filter(records, |row| !is_erased[row])
    }

    /// Like [`Self::without_erased`], for rows whose columns may have other types, and now have
    /// these `names`. A value that the key's type cannot hold is no erased key.
    pub(crate) fn without_erased_as(
        &self,
        records: &RecordBatch,
        names: &[String],
    ) -> Result<RecordBatch> {
        let keyed = self.bound.keyed([]);
        let mut fits = vec![true; records.num_rows()];
        let mut columns = Vec::new();
        for field in keyed.fields() {
            let Some(at) = names
                .iter()
                .position(|name| names::same(name, field.name()))
            else {
                return Ok(records.clone());
            };
            let stored = records.column(at);
            let Ok(column) = arrow::compute::cast(stored, field.data_type()) else {
                return Ok(records.clone());
            };
            for (row, fits) in fits.iter_mut().enumerate() {
                *fits &= column.is_null(row) == stored.is_null(row);
            }
            columns.push(column);
        }
        let is_erased = self.are_erased(&rows::batch(&keyed, columns, records.num_rows())?)?;
        rows::filter(records, |row| !(fits[row] && is_erased[row]))
    }

    fn are_erased(&self, records: &RecordBatch) -> Result<Vec<bool>> {
        let mut is_erased = self.find(&self.bound.key_parts(records)?, self.suspects.as_deref())?;
        for earlier in &self.bound.earlier_keys {
            let (rows, parts) = earlier.evaluate(records)?;
            for (row, is_found) in rows.into_iter().zip(self.find(&parts, None)?) {
                is_erased[row as usize] |= is_found;
            }
        }
        Ok(is_erased)
    }

    /// Whether each of these keys has the digest of a forgotten one.
    fn find(&self, parts: &[ArrayRef], suspects: Option<&[bool]>) -> Result<Vec<bool>> {
        let keys = Keys::new(parts)?;
        let mut digests = Digests::new(parts)?;
        let salt = hash::salt(self.salt);
        let is_erased = |(row, key_hash): (usize, &u64)| {
            let is_suspect =
                suspects.is_none_or(|suspects| suspects[usize::from(hash_bits(*key_hash, salt))]);
            Ok(is_suspect && self.digests.contains(digests.of(self.salt, row)?))
        };
        keys.hashes.iter().enumerate().map(is_erased).collect()
    }

    /// Whether any row of the file has an erased key, even a deleted row.
    pub(crate) fn has_erased_key(&self, file: &Reader<'_>) -> Result<bool> {
        let found = AtomicBool::new(false);
        file.read(&self.bound.keyed([]), Select::All, |chunk| {
            found.fetch_or(
                self.without_erased(&chunk.batch)?.num_rows() < chunk.batch.num_rows(),
                Ordering::Relaxed,
            );
            Ok::<_, Error>(())
        })?;
        Ok(found.into_inner())
    }
}

fn key_types(bound: &BoundModel) -> String {
    bound
        .key_types()
        .map(types::sql_name)
        .collect::<Vec<_>>()
        .join(", ")
}

/// Sixteen bits of a key's salted hash: too few to tell anything about the key.
#[expect(clippy::cast_possible_truncation, reason = "keeps 16 bits on purpose")]
fn hash_bits(key_hash: u64, salt: u64) -> u16 {
    hash::mix(key_hash ^ salt) as u16
}

/// A record of this one key, with the salt and the earlier types of the table's record. `key` has
/// an array of one value for each part.
pub(crate) fn only_key(
    before: Option<&Forgotten>,
    bound: &BoundModel,
    key: &[ArrayRef],
) -> Result<Forgotten> {
    let mut forgotten = before.cloned().unwrap_or_else(|| Forgotten {
        salt: uuid::Uuid::new_v4().simple().to_string(),
        keys: Vec::new(),
        earlier_types: Vec::new(),
    });
    forgotten.keys = vec![ForgottenKey {
        digest: Digests::new(key)?.of(&forgotten.salt, 0)?.to_owned(),
        hash_bits: hash_bits(Keys::new(key)?.hashes[0], hash::salt(&forgotten.salt)),
        key_types: key_types(bound),
    }];
    Ok(forgotten)
}
