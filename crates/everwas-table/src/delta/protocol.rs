//! The two Delta protocols that everwas writes, and the features of others that it can write to.

use serde_json::{Value, json};
use std::collections::BTreeSet;

const VECTORS: &str = "deletionVectors";

/// The writer features that a table may declare. Spark declares some of them on any table that it
/// upgrades, whether they are in use or not. delta-rs has such a list, but accepts fewer when it is
/// built without DataFusion.
const KNOWN_FEATURES: [&str; 12] = [
    "appendOnly",
    "changeDataFeed",
    "checkConstraints",
    "checkpointProtection",
    "columnMapping",
    VECTORS,
    "generatedColumns",
    "invariants",
    "timestampNtz",
    "v2Checkpoint",
    "variantType",
    "variantType-preview",
];

/// The protocol of a table that every Delta reader can read.
pub(crate) fn plain() -> Value {
    json!({"minReaderVersion": 1, "minWriterVersion": 2})
}

pub(crate) fn has_vectors(protocol: &Value) -> bool {
    features(protocol, "readerFeatures").contains(&VECTORS.into())
}

/// Each feature, with the first writer version that implies it. From version 7 on, none is implied.
const IMPLIED: [(u64, &str); 6] = [
    (2, "appendOnly"),
    (2, "invariants"),
    (3, "checkConstraints"),
    (4, "changeDataFeed"),
    (4, "generatedColumns"),
    (5, "columnMapping"),
];

fn implied(writer: u64) -> Vec<Value> {
    let features = IMPLIED
        .iter()
        .filter(|(since, _)| (*since..7).contains(&writer));
    features.map(|(_, name)| Value::from(*name)).collect()
}

/// The protocol with deletion vectors that follows `before`, which lacks them, or that of a new
/// table. It lists the features that the versions of `before` implied.
pub(crate) fn with_vectors(before: Option<&Value>) -> Value {
    let before = before.unwrap_or(&Value::Null);
    let mut reader = features(before, "readerFeatures");
    let mut writer = features(before, "writerFeatures");
    writer.extend(implied(before["minWriterVersion"].as_u64().unwrap_or(0)));
    if before["minReaderVersion"] == 2 {
        reader.push("columnMapping".into());
        writer.retain(|name| name != "columnMapping");
        writer.push("columnMapping".into());
    }
    reader.push(VECTORS.into());
    writer.push(VECTORS.into());
    json!({
        "minReaderVersion": 3,
        "minWriterVersion": 7,
        "readerFeatures": reader,
        "writerFeatures": writer,
    })
}

/// `protocol` with a writer feature that one of the versions below 7 implies.
pub(crate) fn with_feature(mut protocol: Value, name: &str) -> Value {
    let version = protocol["minWriterVersion"].as_u64().unwrap_or(0);
    let mut listed = features(&protocol, "writerFeatures");
    if version < 7 {
        let since = IMPLIED.iter().find(|it| it.1 == name).map(|it| it.0);
        protocol["minWriterVersion"] = version.max(since.unwrap_or(0)).into();
    } else if !listed.contains(&name.into()) {
        listed.push(name.into());
        protocol["writerFeatures"] = listed.into();
    }
    protocol
}

/// The lowest protocol that has the other features of this one.
pub(crate) fn without_vectors(protocol: &Value) -> Value {
    let [reader, writer] = ["readerFeatures", "writerFeatures"].map(|side| {
        let mut names = features(protocol, side);
        names.retain(|name| name != VECTORS);
        names
    });
    if !reader.is_empty() {
        return json!({
            "minReaderVersion": 3,
            "minWriterVersion": 7,
            "readerFeatures": reader,
            "writerFeatures": writer,
        });
    }
    match (2..=4).find(|version| writer.iter().all(|name| implied(*version).contains(name))) {
        Some(version) => json!({"minReaderVersion": 1, "minWriterVersion": version}),
        None => json!({"minReaderVersion": 1, "minWriterVersion": 7, "writerFeatures": writer}),
    }
}

/// The features that a writer of this protocol must know, and everwas does not.
pub(crate) fn unknown_features(protocol: &Value) -> Vec<String> {
    // Below version 7, the version implies the features. Those up to version 5 are all known.
    if protocol["minWriterVersion"] == 6 {
        return vec!["identityColumns".into()];
    }
    let mut declared = features(protocol, "writerFeatures");
    declared.extend(features(protocol, "readerFeatures"));
    let names: BTreeSet<_> = declared.iter().filter_map(Value::as_str).collect();
    let unknown = names
        .into_iter()
        .filter(|name| !KNOWN_FEATURES.contains(name));
    unknown.map(str::to_owned).collect()
}

/// Whether the protocol gives the property `delta.appendOnly` its meaning.
pub(crate) fn has_append_only(protocol: &Value) -> bool {
    let is_implied = matches!(protocol["minWriterVersion"].as_u64(), Some(2..=6));
    is_implied || features(protocol, "writerFeatures").contains(&"appendOnly".into())
}

fn features(protocol: &Value, side: &str) -> Vec<Value> {
    protocol[side].as_array().cloned().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_other_feature_is_lost_when_deletion_vectors_come_and_go() {
        let with_feed = json!({"minReaderVersion": 1, "minWriterVersion": 4});
        for before in [plain(), with_feed] {
            let upgraded = with_vectors(Some(&before));
            assert!(has_vectors(&upgraded) && has_append_only(&upgraded));
            assert_eq!(without_vectors(&upgraded), before);
        }
        assert_eq!(without_vectors(&with_vectors(None)), plain());
    }

    #[test]
    fn only_features_that_are_not_known_are_named() {
        let version = |writer: u8| json!({"minReaderVersion": 1, "minWriterVersion": writer});
        assert!(unknown_features(&version(5)).is_empty());
        assert_eq!(unknown_features(&version(6)), ["identityColumns"]);
        let mut protocol = with_vectors(None);
        protocol["writerFeatures"] = json!(["invariants", "rowTracking", "deletionVectors"]);
        assert_eq!(unknown_features(&protocol), ["rowTracking"]);
    }
}
