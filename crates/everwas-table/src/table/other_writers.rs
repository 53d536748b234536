//! What other runs and other programs have done to a table, as its Delta log tells.

use everwas_core::error::Result;

use super::Table;
use crate::delta::log::{LogLine, entry_path, read_entry};

impl Table {
    /// Whether the log has gone on past this version.
    pub fn is_outdated(&self) -> Result<bool> {
        Ok(self.store.size(&entry_path(self.next_version()))?.is_some())
    }

    /// The entries of other programs since everwas last took the rows as they were. `None` if some
    /// are gone.
    fn foreign_lines(&self) -> Result<Option<Vec<LogLine>>> {
        let mut lines = Vec::new();
        for version in self.state.version.saturating_add(1)..self.next_version() {
            match read_entry(&self.store, version)? {
                Some(entry) if entry.iter().any(|line| line.state_id().is_some()) => {}
                Some(entry) => lines.extend(entry),
                None => return Ok(None),
            }
        }
        Ok(Some(lines))
    }

    /// Whether another program may have changed rows since the last run. `OPTIMIZE` and `VACUUM`
    /// change none.
    pub fn has_foreign_changes(&self) -> Result<bool> {
        Ok(self
            .foreign_lines()?
            .is_none_or(|lines| lines.iter().any(LogLine::changes_rows)))
    }

    /// Whether another program's `RESTORE` has taken the rows back to before the last run. It
    /// leaves the state as it is.
    pub fn was_restored(&self) -> Result<bool> {
        let lines = self.foreign_lines()?.unwrap_or_default();
        let Some(restore) = lines.iter().rev().find_map(LogLine::restore_info) else {
            return Ok(false);
        };
        let target = &restore["operationParameters"]["version"];
        if let Some(version) = target.as_u64().or_else(|| target.as_str()?.parse().ok()) {
            return Ok(version < self.state.version);
        }
        // The `RESTORE` named a time, so the files must tell.
        let at_last_run = Self::load_version(self.store.clone(), Some(self.state.version))?;
        Ok(at_last_run.needed_paths() != self.needed_paths())
    }
}
