//! Taking a value out of JSON text.

use std::collections::HashSet;

use arrow::datatypes::DataType;
use everwas_core::error::Result;
use everwas_rules::dialect::Dialect;
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::Value as Json;
use serde_json::value::RawValue;

use super::{KernelBody, KernelRow, KernelValue, Returns, bad};
use crate::dialect::float_text::double_text;

pub(super) fn find(name: &str) -> Option<(Returns, KernelBody)> {
    let body: KernelBody = match name {
        "duckdb_json" => |row| {
            Ok(duckdb(row)?.map_or(KernelValue::Null, |found| {
                KernelValue::Text(found.to_string())
            }))
        },
        "duckdb_json_text" => |row| Ok(text(duckdb(row)?)),
        "spark_json_text" => |row| {
            let path = row.text(1).strip_prefix('$').map(steps).transpose()?;
            let found =
                path.and_then(|path| descend(serde_json::from_str(row.text(0)).ok()?, &path));
            Ok(match exact(found)? {
                Some(Json::Number(number)) if number.is_f64() => KernelValue::Text(double_text(
                    Dialect::Spark,
                    number.as_f64().unwrap_or_default(),
                )),
                other => text(other),
            })
        },
        _ => return None,
    };
    Some((Returns::Always(DataType::Utf8View), body))
}

enum PathStep<'a> {
    Key(&'a str),
    Index(usize),
}

/// The steps of a path after its `$`.
fn steps(path: &str) -> Result<Vec<PathStep<'_>>> {
    let mut steps = Vec::new();
    let mut rest = path;
    while !rest.is_empty() {
        let next = || {
            if let Some(quoted) = rest.strip_prefix(".\"") {
                return quoted
                    .split_once('"')
                    .map(|(key, rest)| (PathStep::Key(key), rest));
            }
            if let Some(named) = rest.strip_prefix('.') {
                let (key, rest) = named.split_at(named.find(['.', '[']).unwrap_or(named.len()));
                return (!key.is_empty() && !key.contains('*'))
                    .then_some((PathStep::Key(key), rest));
            }
            let (index, rest) = rest.strip_prefix('[')?.split_once(']')?;
            Some((PathStep::Index(index.parse().ok()?), rest))
        };
        let step;
        (step, rest) = next().ok_or_else(|| unsupported(&format!("${path}")))?;
        steps.push(step);
    }
    Ok(steps)
}

fn unsupported(path: &str) -> everwas_core::error::Error {
    bad(format_args!("the JSON path `{path}` is not supported"))
        .with_hint("name keys and places alone, as in `$.a[0].b`")
}

/// The members of an object as they are written, of which two may have one key.
struct Members<'a>(Vec<(String, &'a RawValue)>);

impl<'a> Deserialize<'a> for Members<'a> {
    fn deserialize<D: Deserializer<'a>>(json: D) -> Result<Self, D::Error> {
        json.deserialize_map(Members(Vec::new()))
    }
}

impl<'a> Visitor<'a> for Members<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'a>>(mut self, mut object: M) -> Result<Self, M::Error> {
        while let Some(member) = object.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}

fn members(json: &RawValue) -> Vec<(String, &RawValue)> {
    serde_json::from_str(json.get()).map_or(Vec::new(), |Members(all)| all)
}

fn items(json: &RawValue) -> Vec<&RawValue> {
    serde_json::from_str(json.get()).unwrap_or_default()
}

/// Of a key that is twice in an object, both engines take the first.
fn descend<'a>(json: &'a RawValue, path: &[PathStep<'_>]) -> Option<&'a RawValue> {
    path.iter().try_fold(json, |json, step| match step {
        PathStep::Key(key) => Some(members(json).into_iter().find(|(name, _)| name == key)?.1),
        PathStep::Index(index) => items(json).get(*index).copied(),
    })
}

fn has_key_twice(json: &RawValue) -> bool {
    if !json.get().starts_with(['{', '[']) {
        return false;
    }
    let mut keys = HashSet::new();
    let is_bad = |(key, value)| !keys.insert(key) || has_key_twice(value);
    members(json).into_iter().any(is_bad) || items(json).into_iter().any(has_key_twice)
}

/// The value at a path, as DuckDB finds it. A third argument says that the second is an index into
/// a list.
fn duckdb(row: &KernelRow<'_>) -> Result<Option<Json>> {
    let json = serde_json::from_str(row.text(0))
        .map_err(|error| bad(format!("a value is not JSON: {error}")).with_source(error))?;
    let path = match row.text(1) {
        _ if row.has(2) => vec![PathStep::Index(
            row.int(1)
                .try_into()
                .map_err(|_| unsupported(&row.int(1).to_string()))?,
        )],
        path if path.starts_with('$') => steps(&path[1..])?,
        path if path.starts_with('/') || path.is_empty() => return Err(unsupported(path)),
        key => vec![PathStep::Key(key)],
    };
    exact(descend(json, &path))
}

/// Fails if a number has been read with a loss, or would be printed otherwise than the engine does.
fn exact(found: Option<&RawValue>) -> Result<Option<Json>> {
    fn is_extreme(json: &Json) -> bool {
        match json {
            Json::Array(items) => items.iter().any(is_extreme),
            Json::Object(fields) => fields.values().any(is_extreme),
            _ => {
                json.is_f64()
                    && json
                        .as_f64()
                        .is_some_and(|value| value != 0.0 && !(1e-5..1e16).contains(&value.abs()))
            }
        }
    }
    let parsed = found
        .map(|json| serde_json::from_str(json.get()))
        .transpose();
    let parsed = parsed.map_err(|error| bad(format_args!("a value is not JSON: {error}")))?;
    if found.is_some_and(has_key_twice) {
        let hint = "take the values out one by one";
        return Err(bad("a JSON object with a key twice cannot be given whole").with_hint(hint));
    }
    if parsed.as_ref().is_some_and(is_extreme) {
        return Err(
            bad("a number in JSON is too large or too small to be given as it is written")
                .with_hint("take it out with `regexp_extract`"),
        );
    }
    Ok(parsed)
}

fn text(json: Option<Json>) -> KernelValue {
    match json {
        None | Some(Json::Null) => KernelValue::Null,
        Some(Json::String(text)) => KernelValue::Text(text),
        Some(other) => KernelValue::Text(other.to_string()),
    }
}
