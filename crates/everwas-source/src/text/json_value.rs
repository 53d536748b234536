//! JSON values, kept as they were written. The rows of a JSON file and nested cells are both taken
//! apart here.

use std::borrow::Cow;
use std::fmt;

use everwas_core::error::{Error, Result};
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::cells::CellKind;

/// JSON that is nested deeper is kept as it was written, so that no file can overflow the stack.
pub(super) const MAX_DEPTH: usize = 24;

pub(crate) fn repeated_key(key: &str) -> Error {
    Error::input(format!("an object has the key `{key}` twice"))
        .with_hint("remove or rename one; letter case does not tell keys apart")
}

/// The parser's complaint, without its place, which counts from the start of the object.
pub(crate) fn message(error: &serde_json::Error) -> String {
    let text = error.to_string();
    format!(
        "the JSON is not valid: {}",
        text.rsplit_once(" at line ")
            .map_or(&*text, |(complaint, _)| complaint)
    )
}

/// The text and kind of a value whose syntax has been checked, or `None` for `null`.
pub(crate) fn value(raw: &str) -> serde_json::Result<Option<(Cow<'_, str>, CellKind)>> {
    Ok(Some(match raw.as_bytes() {
        b"null" => return Ok(None),
        [b'"', inside @ .., b'"'] if !inside.contains(&b'\\') => {
            (raw[1..raw.len() - 1].into(), CellKind::String)
        }
        [b'"', ..] => (
            serde_json::from_str::<String>(raw)?.into(),
            CellKind::String,
        ),
        [b'{' | b'[', ..] => (raw.into(), CellKind::Nested),
        _ => (raw.into(), CellKind::Typed),
    }))
}

/// An object or an array, with its values as they were written.
pub(crate) enum NestedJson<'a> {
    Object(Vec<(Cow<'a, str>, &'a str)>),
    Array(Vec<&'a str>),
}

/// Takes an object or an array apart, one level deep.
pub(crate) fn nested(raw: &str) -> Option<NestedJson<'_>> {
    if raw.starts_with('{') {
        return serde_json::from_str(raw)
            .ok()
            .map(|JsonObject(entries)| NestedJson::Object(entries));
    }
    Some(NestedJson::Array(
        serde_json::from_str::<Vec<&RawValue>>(raw)
            .ok()?
            .into_iter()
            .map(RawValue::get)
            .collect(),
    ))
}

/// A value in one spelling, however a program has saved it: with no white space, with its keys in
/// order, and with only the escapes that it needs.
pub(crate) fn respelt(raw: &str) -> String {
    fn at_depth(raw: &str, depth: usize) -> String {
        let quoted = |text: &str| serde_json::Value::from(text).to_string();
        let inner = |raw: &str| at_depth(raw, depth + 1);
        match value(raw) {
            Ok(Some((text, CellKind::String))) => quoted(&text),
            Ok(Some((_, CellKind::Nested))) if depth < MAX_DEPTH => match nested(raw) {
                Some(NestedJson::Object(mut entries)) => {
                    entries.sort_by(|a, b| a.0.cmp(&b.0));
                    let entry = |(key, raw): &(Cow<'_, str>, &str)| quoted(key) + ":" + &inner(raw);
                    format!(
                        "{{{}}}",
                        entries.iter().map(entry).collect::<Vec<_>>().join(",")
                    )
                }
                Some(NestedJson::Array(items)) => {
                    format!(
                        "[{}]",
                        items.into_iter().map(inner).collect::<Vec<_>>().join(",")
                    )
                }
                None => raw.to_owned(),
            },
            _ => raw.to_owned(),
        }
    }
    at_depth(raw, 0)
}

/// An object's entries, in order and with any repeats.
pub(crate) struct JsonObject<'a>(pub Vec<(Cow<'a, str>, &'a str)>);

/// A key that borrows from the text where it can. A bare `Cow` would always be copied.
#[derive(serde::Deserialize)]
struct JsonKey<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'de> Deserialize<'de> for JsonObject<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(JsonObject(Vec::with_capacity(16)))
    }
}

impl<'de> Visitor<'de> for JsonObject<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((JsonKey(key), raw)) = map.next_entry::<JsonKey<'de>, &RawValue>()? {
            self.0.push((key, raw.get()));
        }
        Ok(self)
    }
}
