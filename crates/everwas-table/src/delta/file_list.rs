//! The checksums of a version's list of files, and of each file in it.

use deltalake_core::kernel::{Add, Metadata};
use flate2::Crc;

use crate::file_names::{Role, StateId};

/// The tag of an `add` action that holds the file's checksum. Checkpoints keep tags.
pub(crate) const CHECKSUM_TAG: &str = "everwas.crc32";

pub(crate) fn checksum_of_file(add: &Add) -> Option<u32> {
    add.tags.as_ref()?.get(CHECKSUM_TAG)?.as_ref()?.parse().ok()
}

/// The checksum of what everwas acts on in a version's log: the state's id, the columns and the
/// files. It is the same whoever wrote the checkpoint that they were read from.
pub(crate) fn checksum<'a>(
    id: StateId,
    metadata: &Metadata,
    adds: impl IntoIterator<Item = &'a Add>,
) -> u32 {
    // With this setting a checkpoint keeps the values of the statistics, but not their spelling.
    let setting = metadata
        .configuration()
        .get("delta.checkpoint.writeStatsAsJson");
    let keeps_stats = setting.is_none_or(|value| value.eq_ignore_ascii_case("true"));
    let mut adds: Vec<_> = adds.into_iter().collect();
    adds.sort_by_key(|add| &add.path);

    let mut crc = Crc::new();
    let mut line = |text: &str| {
        crc.update(text.as_bytes());
        crc.update(b"\n");
    };
    line(&id.0.to_string());
    line(metadata.schema_string());
    for add in adds {
        line(&format!("{} {}", add.path, add.size));
        if let Some(checksum) = checksum_of_file(add) {
            line(&checksum.to_string());
        }
        if let Some(vector) = &add.deletion_vector {
            let offset = vector.offset.unwrap_or(0);
            line(&format!(
                "{} {offset} {}",
                vector.path_or_inline_dv, vector.cardinality
            ));
        }
        if keeps_stats && Role::of(&add.path).is_some() {
            line(add.stats.as_deref().unwrap_or_default());
        }
    }
    crc.sum()
}
