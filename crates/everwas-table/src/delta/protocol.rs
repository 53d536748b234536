//! The two Delta protocols that everwas writes.

use serde_json::{Value, json};

const VECTORS: &str = "deletionVectors";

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

fn features(protocol: &Value, side: &str) -> Vec<Value> {
    protocol[side].as_array().cloned().unwrap_or_default()
}
