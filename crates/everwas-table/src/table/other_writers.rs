//! What other runs and other programs have done to a table, as its Delta log tells.

use everwas_core::error::Result;

use super::Table;
use crate::delta::log::{LogLine, entry_path, read_entry};

/// A version, and the lines of its entry.
type Entry = (u64, Vec<LogLine>);

impl Table {
    /// Whether the log has gone on past this version.
    pub fn is_outdated(&self) -> Result<bool> {
        Ok(self.store.size(&entry_path(self.next_version()))?.is_some())
    }

    /// The entries of other programs since everwas last took the rows as they were. `None` if some
    /// are gone.
    fn foreign_entries(&self) -> Result<Option<Vec<Entry>>> {
        let mut entries = Vec::new();
        for version in self.state.version.saturating_add(1)..self.next_version() {
            match read_entry(&self.store, version)? {
                Some(entry) if entry.iter().any(|line| line.state_id().is_some()) => {}
                Some(entry) => entries.push((version, entry)),
                None => return Ok(None),
            }
        }
        Ok(Some(entries))
    }

    /// Whether another program may have changed rows since the last run. `OPTIMIZE` and `VACUUM`
    /// change none.
    pub fn has_foreign_changes(&self) -> Result<bool> {
        let changes_rows = |(_, entry): &Entry| entry.iter().any(LogLine::changes_rows);
        Ok((self.foreign_entries()?).is_none_or(|entries| entries.iter().any(changes_rows)))
    }

    /// Whether another program's `RESTORE` has taken the rows back to before the last run. It
    /// leaves the state as it is.
    pub fn was_restored(&self) -> Result<bool> {
        let entries = self.foreign_entries()?.unwrap_or_default();
        // A `RESTORE` may go back to a version that an earlier one made.
        let mut shown = self.next_version();
        for (version, entry) in entries.iter().rev() {
            let restore = entry.iter().find_map(LogLine::restore_info);
            let Some(restore) = restore.filter(|_| *version <= shown) else {
                continue;
            };
            let target = &restore["operationParameters"]["version"];
            let Some(target) = target.as_u64().or_else(|| target.as_str()?.parse().ok()) else {
                // The `RESTORE` named a time, so the files must tell.
                let at_last_run = Self::load_version(self.store.clone(), Some(self.state.version))?;
                return Ok(at_last_run.needed_paths() != self.needed_paths());
            };
            shown = target;
        }
        Ok(shown < self.state.version)
    }
}
