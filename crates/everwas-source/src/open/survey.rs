//! Looks at each file of a source by itself, to tell of all their faults at once.

use std::io::{self, BufReader, Read};
use std::sync::Arc;

use everwas_core::error::Result;
use everwas_rules::names::TableName;
use everwas_table::storage::StorageUrl;

use super::{Opener, PathContent};
use crate::input::Input;
use crate::listing::ListedFile;
use crate::morsel;
use crate::settings::{Format, SourceSettings};

/// One data file, looked at by itself.
pub struct Surveyed {
    /// Its name within the source.
    pub name: String,
    /// The names of its columns, or its first fault.
    pub columns: Result<Vec<String>>,
    text: Option<Input>,
}

impl Surveyed {
    /// Whether it is text that another `encoding` would change, as it has more than ASCII and no
    /// byte order mark.
    pub fn depends_on_encoding(&self) -> bool {
        let Some(Ok((stream, _))) = self.text.as_ref().map(Input::stream) else {
            return false;
        };
        let bytes = BufReader::new(stream).bytes().map_while(io::Result::ok);
        let first = bytes.enumerate().find(|(_, byte)| !byte.is_ascii());
        first.is_some_and(|first| !matches!(first, (0, 0xef | 0xfe | 0xff)))
    }
}

impl Opener<'_> {
    /// The data files at the `path` of `settings`.
    pub fn survey(&self, name: &TableName, settings: &SourceSettings) -> Result<Vec<Surveyed>> {
        let path = settings.path.clone().unwrap_or_default();
        let url = StorageUrl::parse(self.root, &path, "the export's path")?;
        let PathContent::Files(found) = self.look(&url, settings, &mut Vec::new())? else {
            return Ok(Vec::new());
        };
        let settings = Arc::new(settings.clone());
        let look = |file: ListedFile| {
            let is_text = matches!(file.format, Format::Csv | Format::Json);
            let text = is_text.then(|| file.input.clone());
            let part = super::files::part(file, &self.rules(name, Arc::clone(&settings)));
            let columns = part.reader.columns(self.usage, morsel::cores());
            Surveyed {
                name: part.file.name,
                columns: columns.map(|all| all.into_iter().map(|it| it.name).collect()),
                text,
            }
        };
        Ok(found.files.into_iter().map(look).collect())
    }
}
