//! Looks at each file of a source by itself, to tell of all their faults at once.

use std::sync::Arc;

use everwas_core::error::{Error, Result};
use everwas_rules::names::TableName;
use everwas_table::storage::StorageUrl;

use super::{Opener, PathContent};
use crate::morsel;
use crate::settings::SourceSettings;

impl Opener<'_> {
    /// The name of each data file at the `path` of `settings`, with its first fault if it has one.
    pub fn survey(
        &self,
        name: &TableName,
        settings: &SourceSettings,
    ) -> Result<Vec<(String, Option<Error>)>> {
        let path = settings.path.clone().unwrap_or_default();
        let url = StorageUrl::parse(self.root, &path, "the export's path")?;
        let PathContent::Files(found) = self.look(&url, settings, &mut Vec::new())? else {
            return Ok(Vec::new());
        };
        let rules = self.rules(name, Arc::new(settings.clone()));
        let look = |file| {
            let part = super::files::part(file, &rules);
            let columns = part.reader.columns(self.usage, morsel::cores());
            (part.file.name, columns.err())
        };
        Ok(found.files.into_iter().map(look).collect())
    }
}
