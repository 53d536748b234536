//! Finding the list that `records_at` names, without holding the file in memory.

use std::borrow::Cow;
use std::cell::Cell;
use std::fmt;
use std::io::{self, BufReader, Read};
use std::ops::Range;

use everwas_core::error::{Error, Result};
use everwas_rules::names;
use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};

use super::invalid_json;
use crate::input::Input;
use crate::settings::SourceSettings;
use crate::text::encoding::TextInput;

/// Bytes of a file, and the line on which they start.
type Extent = (Range<u64>, u64);

/// The list at `path`, from after its `[` up to and including its `]`.
pub(super) fn find(text: &TextInput, path: &str) -> Result<Extent> {
    let position = Cell::new((0, 1));
    let mut json = serde_json::Deserializer::from_reader(Counted {
        reader: BufReader::new(text.open()?),
        newline: text.newline,
        position: &position,
    });
    let search = Search {
        path: &path.to_lowercase(),
        position: &position,
    };
    let missing = || {
        let label = &text.input.label;
        Error::input(format!(
            "`{label}` is not one object with one list at `{path}`"
        ))
        .with_hint(
            "correct the source's `records_at`; if the export has failed, list the file in the \
             source's `exclude`",
        )
    };
    match search.deserialize(&mut json) {
        Ok(Some(list)) if json.end().is_ok() => Ok(list),
        Err(error) if error.is_io() => Err(text.input.unreadable(error.into())),
        Err(error) if !error.is_data() => Err(invalid_json(&text.input, 1, error)),
        Ok(_) | Err(_) => Err(missing()),
    }
}

/// Fails if an item of a file that is one array starts the path of `records_at`, as the pages of a
/// response do. It is then no row itself.
pub(super) fn refuse_wrapped(
    input: &Input,
    settings: &SourceSettings,
    entries: &[(Cow<'_, str>, &str)],
) -> Result<()> {
    let path = settings.records_at.as_deref().unwrap_or_default();
    let first = path.split('.').next().unwrap_or_default();
    let is_start = |key: &str| names::same(key, first) || names::same(key, path);
    if !entries
        .iter()
        .any(|(key, raw)| is_start(key) && raw.starts_with(['[', '{']))
    {
        return Ok(());
    }
    let label = &input.label;
    Err(Error::input(format!(
        "`{label}` is an array of objects that each have rows at `{path}`"
    ))
    .with_hint("save each object as a file, or take `records_at` out and `unnest` the lists"))
}

/// A reader that notes its offset and its line. The parser takes one byte at a time from it.
struct Counted<'a, R> {
    reader: R,
    newline: u8,
    position: &'a Cell<(u64, u64)>,
}

impl<R: Read> Read for Counted<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.reader.read(buffer)?;
        let (offset, line) = self.position.get();
        let ends_line = buffer[..count] == [self.newline];
        self.position
            .set((offset + count as u64, line + u64::from(ends_line)));
        Ok(count)
    }
}

/// Follows what is left of a path.
#[derive(Clone, Copy)]
struct Search<'a> {
    path: &'a str,
    position: &'a Cell<(u64, u64)>,
}

impl<'de> DeserializeSeed<'de> for Search<'_> {
    type Value = Option<Extent>;

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<Self::Value, D::Error> {
        json.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Search<'_> {
    type Value = Option<Extent>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object or a list")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Self::Value, A::Error> {
        let (start, line) = self.position.get();
        while list.next_element::<IgnoredAny>()?.is_some() {}
        let (end, _) = self.position.get();
        Ok(self.path.is_empty().then_some((start..end, line)))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<Self::Value, A::Error> {
        let mut found = Vec::new();
        while let Some(key) = object.next_key::<String>()? {
            // A key may have dots in it.
            let rest = self.path.strip_prefix(&key.trim().to_lowercase());
            match rest.and_then(|rest| rest.strip_prefix('.').or(rest.is_empty().then_some(""))) {
                Some(path) => found.extend(object.next_value_seed(Self { path, ..self })?),
                None => drop(object.next_value::<IgnoredAny>()?),
            }
        }
        Ok(found.pop().filter(|_| found.is_empty()))
    }
}
