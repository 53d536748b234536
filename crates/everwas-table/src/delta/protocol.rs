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

/// `protocol` with deletion vectors, which it lacks.
pub(crate) fn with_vectors(protocol: &Value) -> Value {
    let extended = |side: &str| [features(protocol, side), vec![VECTORS.into()]].concat();
    json!({
        "minReaderVersion": 3,
        "minWriterVersion": 7,
        "readerFeatures": extended("readerFeatures"),
        "writerFeatures": extended("writerFeatures"),
    })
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
    fn only_features_that_are_not_known_are_named() {
        let version = |writer: u8| json!({"minReaderVersion": 1, "minWriterVersion": writer});
        assert!(unknown_features(&version(5)).is_empty());
        assert_eq!(unknown_features(&version(6)), ["identityColumns"]);
        let mut protocol = with_vectors(&plain());
        protocol["writerFeatures"] = json!(["invariants", "rowTracking", "deletionVectors"]);
        assert_eq!(unknown_features(&protocol), ["rowTracking"]);
    }
}
