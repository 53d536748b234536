//! Deletes the files that the table no longer needs.

use std::collections::HashSet;
use std::time::Duration;

use deltalake_core::DeltaTable;
use deltalake_core::checkpoints::create_checkpoint;
use serde_json::Value;

use super::{LOG_FOLDER, Table, masks, state};
use crate::error::{Error, OrBug, Result};

/// How long `undo` can count on old files, unless the table's `delta.deletedFileRetentionDuration` is longer.
const RETENTION: Duration = Duration::from_hours(7 * 24);

impl Table {
    /// Every file that this version needs, but for the log.
    pub(crate) fn needed_paths(&self) -> HashSet<String> {
        let vectors = self.files.iter().filter_map(|file| masks::path(&self.store, file.add.deletion_vector.as_ref()?));
        let data = self.files.iter().map(|file| file.path().to_owned());
        let journal = self.state.contents.journal.iter().map(|file| file.path.clone());
        data.chain(vectors).chain(journal).chain(self.state_id.map(state::StateId::path)).collect()
    }

    /// One of the files that this version needs and `newer` does not, if it has been deleted.
    pub(crate) fn first_missing(&self, newer: &Self) -> Result<Option<String>> {
        for path in self.needed_paths().difference(&newer.needed_paths()) {
            if !self.store.exists(path)? {
                return Ok(Some(path.clone()));
            }
        }
        Ok(None)
    }

    /// Every file in the table's folder, but for the log.
    pub(crate) fn stored_paths(&self) -> Result<Vec<String>> {
        let paths = self.store.list("")?.into_iter().map(|file| file.location.to_string());
        Ok(paths.filter(|path| !path.starts_with(LOG_FOLDER)).collect())
    }

    /// Deletes the state files that `undo` is no longer promised to reach. Each is as large as the whole log of runs,
    /// and `VACUUM` spares them, so they would otherwise pile up.
    pub(crate) fn expire_states(&self) -> Result<()> {
        let asked =
            self.snapshot.as_ref().and_then(|snapshot| snapshot.table_properties().deleted_file_retention_duration);
        let is_old = |file: &object_store::ObjectMeta| {
            (chrono::Utc::now() - file.last_modified)
                .to_std()
                .is_ok_and(|age| age > asked.unwrap_or_default().max(RETENTION))
        };
        let states = self.store.list(state::FOLDER)?.into_iter().filter_map(|file| {
            let id: i64 = file.location.filename()?.strip_prefix("state-")?.strip_suffix(".json")?.parse().ok()?;
            Some((state::StateId(id), file))
        });
        let states: Vec<_> = states.filter(|(id, _)| Some(id.version()) <= self.version()).collect();
        // A state was in force until the next one was committed, so the newest of the old ones stays.
        let in_force = states.iter().filter(|(_, file)| is_old(file)).map(|(id, _)| id.version()).max();
        let expired = states.iter().filter(|(id, _)| Some(id.version()) < in_force && Some(*id) != self.state_id);
        expired.map(|(id, _)| id.path()).try_for_each(|path| self.store.delete(&path))
    }

    /// Deletes those of `paths` that this version does not need, and every statistic in the log from before it.
    pub(crate) fn erase_past(&self, paths: &[String]) -> Result<()> {
        let Some(version) = self.version() else { return Ok(()) };
        let needed = self.needed_paths();
        paths.iter().filter(|path| !needed.contains(*path)).try_for_each(|path| self.store.delete(path))?;

        let checkpoint = self.store.runtime().block_on(async {
            let mut table = DeltaTable::new(self.store.log().clone());
            table.load_version(version).await?;
            create_checkpoint(&table, None).await
        });
        checkpoint.map_err(|error| Error::storage(format_args!("write a checkpoint of `{}`", self.store), error))?;
        for file in self.store.list(LOG_FOLDER)? {
            let name = file.location.filename().unwrap_or_default();
            let Some((number, rest)) = name.split_once('.') else { continue };
            match number.parse::<u64>() {
                // The entries themselves stay: a slow writer could otherwise commit into the gap and think it had won.
                Ok(number) if number < version && rest == "json" => self.scrub_entry(file.location.as_ref())?,
                Ok(number) if number < version => self.store.delete(file.location.as_ref())?,
                _ => {}
            }
        }
        Ok(())
    }

    fn scrub_entry(&self, path: &str) -> Result<()> {
        let (mut scrubbed, mut found) = (Vec::new(), false);
        for action in serde_json::Deserializer::from_slice(&self.store.get(path)?).into_iter() {
            let mut action: Value = action.map_err(|error| self.store.damaged(path, error))?;
            for fields in action
                .as_object_mut()
                .into_iter()
                .flat_map(|action| action.values_mut())
                .filter_map(Value::as_object_mut)
            {
                found |= fields.remove("stats").is_some();
                // Another engine's predicate can quote a key.
                if let Some(Value::Object(parameters)) = fields.get_mut("operationParameters") {
                    found |= !std::mem::take(parameters).is_empty();
                }
            }
            serde_json::to_writer(&mut scrubbed, &action).or_bug()?;
            scrubbed.push(b'\n');
        }
        if found { self.store.finish(self.store.start_put(path, scrubbed.into())?) } else { Ok(()) }
    }
}
