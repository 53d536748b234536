//! Erases a key from a table, and keeps it out afterwards.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arrow::array::{ArrayRef, RecordBatch, StringViewArray};
use arrow::datatypes::DataType;
use everwas_core::error::{Error, Result};
use everwas_core::rows::hash;
use everwas_core::rows::text::Digests;
use everwas_core::{rows, types};
use everwas_table::{Draft, Forgotten, ForgottenKey, Reader, Select, Table, journal};
use rayon::prelude::*;

use crate::attempt::context::counted;
use crate::backend::local::rewrite::Rewriter;
use crate::engine::Engine;
use crate::keys::encoded::Keys;
use crate::project::ProjectModel;
use crate::report::{ModelReport, Operation, Status};
use crate::schema::bound::BoundModel;
use crate::schema::{frozen, widen};

/// Finds the rows of forgotten keys, which the table knows only by their digests.
pub(crate) struct ErasedKeyFilter<'a> {
    bound: &'a BoundModel,
    salt: &'a str,
    digests: HashSet<&'a str>,
    /// The few bits that a forgotten key's hash can have. `None` if a key's type has widened since,
    /// and its hash with it.
    suspects: Option<Vec<bool>>,
}

fn key_types(bound: &BoundModel) -> String {
    bound
        .key_types()
        .map(types::sql_name)
        .collect::<Vec<_>>()
        .join(", ")
}

/// Too few bits to tell anything about the key.
#[expect(clippy::cast_possible_truncation, reason = "keeps 16 bits on purpose")]
fn hash_bits(key_hash: u64, salt: u64) -> u16 {
    hash::mix(key_hash ^ salt) as u16
}

impl<'a> ErasedKeyFilter<'a> {
    pub(crate) fn new(bound: &'a BoundModel, forgotten: &'a Forgotten) -> Self {
        let mut suspects = vec![false; 1 << u16::BITS];
        forgotten
            .keys
            .iter()
            .for_each(|key| suspects[usize::from(key.hash_bits)] = true);
        let types = key_types(bound);
        let suspects = forgotten
            .keys
            .iter()
            .all(|key| key.key_types == types)
            .then_some(suspects);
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

    /// The rows whose keys are not forgotten.
    pub(crate) fn pass(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let parts = self.bound.key_parts(batch)?;
        let keys = Keys::new(&parts)?;
        let mut digests = Digests::new(&parts)?;
        let salt = hash::salt(self.salt);
        let mut kept = Vec::with_capacity(batch.num_rows());
        for (row, key_hash) in rows::numbers(batch.num_rows()).zip(&keys.hashes) {
            let is_suspect = self
                .suspects
                .as_ref()
                .is_none_or(|suspects| suspects[usize::from(hash_bits(*key_hash, salt))]);
            if !is_suspect || !self.digests.contains(digests.of(self.salt, row as usize)?) {
                kept.push(row);
            }
        }
        rows::take(batch, &kept)
    }

    /// Whether any row of the file has a forgotten key, masked or not.
    fn catches(&self, file: &Reader<'_>) -> Result<bool> {
        let found = AtomicBool::new(false);
        file.read(&self.bound.keyed([]), Select::All, |chunk| {
            found.fetch_or(
                self.pass(&chunk.batch)?.num_rows() < chunk.batch.num_rows(),
                Ordering::Relaxed,
            );
            Ok(())
        })?;
        Ok(found.into_inner())
    }
}

impl Engine<'_> {
    pub(crate) fn forget(&self, model: &ProjectModel, key: &[Option<&str>]) -> Result<ModelReport> {
        let (mut report, old_files) = self.on_newest(model, |table| {
            // Listed before the commit, so that no file of a writer that starts from it can be
            // among them.
            let old_files = table.stored_files()?;
            Ok((self.commit_without(model, table, key)?, old_files))
        })?;
        // A newer version may need fewer files, but `undo` can come back to this one.
        let committed = self
            .store(model)
            .and_then(|store| Table::load_version(store, report.version));
        let erased = committed.and_then(|table| table.erase_past(old_files));
        erased.map_err(|error| {
            error
                .within("the key has left the table, but older files may still hold it")
                .with_hint("run the same `forget` again")
        })?;
        if report.counts.removed == 0 {
            report.warnings.push(
                "the table had no row with that key, so check how it is spelt; it is kept out of \
                 later runs all the same"
                    .to_owned(),
            );
        }
        Ok(report)
    }

    fn commit_without(
        &self,
        model: &ProjectModel,
        table: &Table,
        key: &[Option<&str>],
    ) -> Result<ModelReport> {
        frozen::check(&model.definition, table)?;
        let bound = BoundModel::new(
            &self.session,
            model,
            &table.schema,
            &table.state.contents.gone_columns,
        )?;
        let parts = parse_key(model, &bound, key)?;
        let salt = || Forgotten {
            salt: uuid::Uuid::new_v4().simple().to_string(),
            keys: Vec::new(),
        };
        let mut forgotten = table.state.forgotten.clone().unwrap_or_else(salt);
        let digest = Digests::new(&parts)?.of(&forgotten.salt, 0)?.to_owned();
        let bits = hash_bits(Keys::new(&parts)?.hashes[0], hash::salt(&forgotten.salt));
        forgotten.keys.retain(|key| key.digest != digest);
        forgotten.keys.push(ForgottenKey {
            digest,
            hash_bits: bits,
            key_types: key_types(&bound),
        });

        let erased = ErasedKeyFilter::new(&bound, &forgotten);
        let store = &table.store;
        let data = table
            .files
            .par_iter()
            .map(|file| Ok(erased.catches(&file.open(store)?)?.then_some(file.path())));
        let entries = table.state.contents.journal.par_iter().map(|file| {
            Ok(erased
                .catches(&file.open(store)?)?
                .then_some(file.path.as_str()))
        });
        let holders: HashSet<_> = data
            .chain(entries)
            .filter_map(Result::transpose)
            .collect::<Result<_>>()?;

        let mut draft = Draft::new(table);
        let rows_before = draft.live_rows();
        let rewriter = Rewriter::new(self, &bound);
        rewriter.data(
            &mut draft,
            |file| holders.contains(file.path()),
            &bound.table,
            |batch| erased.pass(&batch),
        )?;
        rewriter.journal(
            &mut draft,
            |file| holders.contains(file.path.as_str()),
            |file| journal::schema(&bound.journal_columns(file.whole_rows)),
            |_, batch| erased.pass(&batch),
        )?;
        draft.state.forgotten = Some(forgotten.clone());
        draft.state.undo = None;
        let mut report = ModelReport::new(model, Status::Changed);
        report.counts.removed = rows_before - draft.live_rows();
        self.commit(model, draft, Operation::Forget.into(), &mut report)?;
        Ok(report)
    }
}

/// A key's parts as arrays of one value.
fn parse_key(
    model: &ProjectModel,
    bound: &BoundModel,
    key: &[Option<&str>],
) -> Result<Vec<ArrayRef>> {
    let name = &model.definition.name;
    let parts = &model
        .definition
        .kind
        .key()
        .ok_or_else(|| {
            Error::project(format!(
                "`{name}` has no `unique_key`, so it has no key to forget"
            ))
            .with_hint("take the rows out of its source, restate or run it, and VACUUM its table")
        })?
        .parts;
    if parts.len() != key.len() {
        let names: Vec<_> = parts.iter().map(|part| part.text.as_str()).collect();
        return Err(Error::project(format!(
            "the key of `{name}` has {}, not {}",
            counted(parts.len() as u64, "part"),
            key.len()
        ))
        .with_hint(format!("give one value for each of {}", names.join(", "))));
    }
    let parse = |((part, data_type), text): (
        (&everwas_rules::model::Fragment, &DataType),
        Option<&str>,
    )| {
        let text: ArrayRef = Arc::new(StringViewArray::from(vec![text]));
        // Read as finely as can be first, or a value between two keys would be rounded to one of
        // them.
        let finest = match data_type {
            &DataType::Decimal128(precision, scale) => {
                DataType::Decimal128(38, scale + (38 - precision).cast_signed())
            }
            DataType::Date32 => types::timestamp(),
            other => other.clone(),
        };
        types::convert(&text, &finest)
            .ok()
            .and_then(|value| widen::without_loss(&value, data_type))
            .ok_or_else(|| {
                let value = rows::text::quoted(&text, 0);
                let wanted = types::sql_name(data_type);
                Error::project(format!("`{}` is {wanted}, and {value} is not", part.text))
                    .with_hint("give the value as `everwas query` prints it")
            })
    };
    parts
        .iter()
        .zip(bound.key_types())
        .zip(key.iter().copied())
        .map(parse)
        .collect()
}
