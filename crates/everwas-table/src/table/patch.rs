//! The difference between two JSON values, so that a commit stores only what it changed.
//!
//! It knows nothing of the state's fields. A value stays text unless a patch reaches into it, as a
//! tree of a large state would take ten times the memory. The order of an object's keys is not
//! kept.
//!
//! From `{"a":[1,2],"b":0}` to `{"a":[1,2,3]}` the patch is
//! `{"fields":{"a":{"items":[{"keep":[0,2]},{"new":3}]},"b":"remove"}}`.
//!
//! `fuzz/fuzz_targets/state.rs` compiles this file on its own, so it may import only serde.

use std::collections::{BTreeMap, HashMap};

use serde::de::Error as _;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Error, Result};

/// What turns one value into another.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Patch<'a> {
    /// The new value, whole.
    Set(#[serde(borrow)] &'a RawValue),
    /// The field is gone.
    Remove,
    /// The fields of an object that differ.
    Fields(BTreeMap<String, Patch<'a>>),
    /// All items of an array.
    Items(Vec<Item<'a>>),
}

/// Some items of the new array.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Item<'a> {
    /// The old items from the first position up to, but not including, the second.
    Keep(usize, usize),
    New(#[serde(borrow)] &'a RawValue),
}

/// The patch from `old` to `new`, or `None` if they are equal.
pub(crate) fn diff<'a>(old: &RawValue, new: &'a RawValue) -> Result<Option<Patch<'a>>> {
    if old.get() == new.get() {
        return Ok(None);
    }
    let both_are = |bracket| old.get().starts_with(bracket) && new.get().starts_with(bracket);
    if both_are('{') {
        let fields = diff_fields(fields_of(old)?, fields_of(new)?)?;
        Ok((!fields.is_empty()).then_some(Patch::Fields(fields)))
    } else if both_are('[') {
        let items = diff_items(&items_of(old)?, &items_of(new)?);
        Ok(Some(Patch::Items(items)))
    } else {
        Ok(Some(Patch::Set(new)))
    }
}

fn diff_fields<'a>(
    mut old: BTreeMap<String, &RawValue>,
    new: BTreeMap<String, &'a RawValue>,
) -> Result<BTreeMap<String, Patch<'a>>> {
    let mut patches = BTreeMap::new();
    for (name, value) in new {
        let patch = match old.remove(&name) {
            Some(before) => diff(before, value)?,
            None => Some(Patch::Set(value)),
        };
        patches.extend(patch.map(|patch| (name, patch)));
    }
    patches.extend(old.into_keys().map(|name| (name, Patch::Remove)));
    Ok(patches)
}

fn diff_items<'a>(old: &[&RawValue], new: &[&'a RawValue]) -> Vec<Item<'a>> {
    // Most arrays only grow, so their common start needs no index.
    let pairs = old.iter().zip(new);
    let common = pairs.take_while(|(a, b)| a.get() == b.get()).count();
    let rest = old.iter().enumerate().skip(common);
    let positions: HashMap<_, _> = rest.map(|(at, item)| (item.get(), at)).collect();

    let mut items = Vec::new();
    if common > 0 {
        items.push(Item::Keep(0, common));
    }
    for item in &new[common..] {
        if let Some(Item::Keep(_, end)) = items.last_mut()
            && old.get(*end).is_some_and(|next| next.get() == item.get())
        {
            *end += 1;
        } else if let Some(&at) = positions.get(item.get()) {
            items.push(Item::Keep(at, at + 1));
        } else {
            items.push(Item::New(item));
        }
    }
    items
}

/// The value that these patches make of `null`, one after the other.
pub(crate) fn fold<'a>(patches: impl IntoIterator<Item = Patch<'a>>) -> Result<Box<RawValue>> {
    let value = patches.into_iter().try_fold(Node::NULL, Node::patched)?;
    serde_json::value::to_raw_value(&value)
}

/// A value that is taken apart only as far as patches have reached into it.
#[derive(Serialize)]
#[serde(untagged)]
enum Node<'a> {
    Text(&'a RawValue),
    Object(BTreeMap<String, Node<'a>>),
    Array(Vec<&'a RawValue>),
}

impl<'a> Node<'a> {
    const NULL: Self = Self::Text(RawValue::NULL);

    fn patched(self, patch: Patch<'a>) -> Result<Self> {
        match (self, patch) {
            (_, Patch::Set(value)) => Ok(Self::Text(value)),
            (Self::Text(text), patch @ Patch::Fields(_)) => {
                let fields = fields_of(text)?.into_iter();
                let fields = fields.map(|(name, value)| (name, Self::Text(value)));
                Self::Object(fields.collect()).patched(patch)
            }
            (Self::Text(text), patch @ Patch::Items(_)) => {
                Self::Array(items_of(text)?).patched(patch)
            }
            (Self::Object(mut fields), Patch::Fields(patches)) => {
                for (name, patch) in patches {
                    let before = fields.remove(&name).unwrap_or(Self::NULL);
                    if !matches!(patch, Patch::Remove) {
                        fields.insert(name, before.patched(patch)?);
                    }
                }
                Ok(Self::Object(fields))
            }
            (Self::Array(old), Patch::Items(items)) => {
                let mut new = Vec::with_capacity(old.len());
                for item in items {
                    match item {
                        Item::Keep(from, to) => new.extend(old.get(from..to).ok_or_else(misfit)?),
                        Item::New(value) => new.push(value),
                    }
                }
                Ok(Self::Array(new))
            }
            _ => Err(misfit()),
        }
    }
}

fn fields_of(object: &RawValue) -> Result<BTreeMap<String, &RawValue>> {
    serde_json::from_str(object.get())
}

fn items_of(array: &RawValue) -> Result<Vec<&RawValue>> {
    serde_json::from_str(array.get())
}

fn misfit() -> Error {
    Error::custom("a change does not fit the state before it")
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    fn raw(text: &str) -> &RawValue {
        serde_json::from_str(text).unwrap()
    }

    fn patch_text(old: &str, new: &str) -> String {
        serde_json::to_string(&diff(raw(old), raw(new)).unwrap()).unwrap()
    }

    #[test]
    fn a_stored_patch_turns_any_value_into_any_other() {
        let values = [
            "null",
            "{}",
            "[]",
            "[1,1,2,3]",
            "[3,1,1,1,[2]]",
            r#"{"a":null,"b\"":{"set":"remove"}}"#,
            r#"{"b\"":{"c":[1]},"a":[0.1]}"#,
            r#"{"a":{"c":[2,1]}}"#,
        ];
        for (old, new) in values.iter().flat_map(|old| values.map(|new| (old, new))) {
            let stored = patch_text(old, new);
            let patch: Option<Patch<'_>> = serde_json::from_str(&stored).unwrap();
            let folded = fold([Patch::Set(raw(old))].into_iter().chain(patch)).unwrap();
            let value = |text: &str| text.parse::<Value>().unwrap();
            assert_eq!(value(folded.get()), value(new), "{old} with {stored}");
        }
    }

    #[test]
    fn a_patch_holds_only_what_differs() {
        assert_eq!(patch_text(r#"{"a":1,"b":2}"#, r#"{"b":2,"a":1}"#), "null");
        assert_eq!(
            patch_text(r#"{"a":[1,2,3,4],"b":0,"c":1}"#, r#"{"a":[1,3,4,5],"c":1}"#),
            r#"{"fields":{"a":{"items":[{"keep":[0,1]},{"keep":[2,4]},{"new":5}]},"b":"remove"}}"#
        );
    }

    #[test]
    fn a_patch_of_another_value_is_refused() {
        for patch in [r#"{"items":[{"keep":[0,2]}]}"#, r#"{"fields":{}}"#] {
            let patch = serde_json::from_str(patch).unwrap();
            assert!(fold([Patch::Set(raw("[1]")), patch]).is_err());
        }
    }
}
