//! What a batch's checksum says of its columns, and of the back end that worked it out.

use everwas_core::rows::hash;
use everwas_core::types;

use crate::schema::bound::BoundModel;

/// Starts the `types` of a checksum that Spark worked out. Spark has another hash function, so the
/// two engines' checksums never compare.
pub(crate) const SPARK: &str = "spark";

/// The fingerprint of the names and types of the query's columns.
pub(crate) fn types(bound: &BoundModel) -> String {
    let columns = bound.given.fields().iter();
    hash::fingerprint(
        columns.map(|field| format!("{} {}", field.name(), types::sql_name(field.data_type()))),
    )
}
