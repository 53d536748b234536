//! Deletion vectors: the rows of a file that no longer count.

use bytes::Buf;
use delta_kernel::actions::deletion_vector as kernel;
use delta_kernel::actions::deletion_vector_writer::{
    DeletionVector, StreamingDeletionVectorWriter,
};
use deltalake_core::kernel::{DeletionVectorDescriptor, StorageType};
use everwas_core::error::{Error, OrBug, Result};
use roaring::RoaringTreemap;
use uuid::Uuid;

use crate::checksum;
use crate::storage::Store;

fn to_kernel(
    vector: &DeletionVectorDescriptor,
) -> delta_kernel::DeltaResult<kernel::DeletionVectorDescriptor> {
    let storage = vector.storage_type.as_ref().parse()?;
    let path_or_inline = vector.path_or_inline_dv.clone();
    kernel::DeletionVectorDescriptor::try_new(
        storage,
        path_or_inline,
        vector.offset,
        vector.size_in_bytes,
        vector.cardinality,
    )
}

/// The positions of the rows of `file` that `vector` deletes.
pub(crate) fn read(
    store: &Store,
    file: &str,
    vector: &DeletionVectorDescriptor,
) -> Result<RoaringTreemap> {
    let storage = {
        let _inside = store.runtime().enter();
        store.log().engine(None).storage_handler()
    };
    to_kernel(vector)
        .and_then(|vector| vector.read(storage, &store.location.url()))
        .map_err(|error| {
            let name = path(store, vector).unwrap_or_default();
            let doing = format!("read `{store}/{name}`, the deletion vector of `{file}`");
            store.location.outage(&doing).unwrap_or_else(|| {
                Error::table(format!("cannot {doing}: {error}"))
                    .with_hint("if the file is missing or damaged, restore it from a backup")
                    .with_source(store.location.safe_cause(error))
            })
        })
}

/// The file that holds a deletion vector, unless the log itself holds it.
pub(crate) fn path(store: &Store, vector: &DeletionVectorDescriptor) -> Option<String> {
    let root = store.location.url();
    root.make_relative(&to_kernel(vector).ok()?.absolute_path(&root).ok()??)
}

/// Fails unless each vector in a file matches its checksum, whether it is still in use or not.
pub(crate) fn verify_file(store: &Store, path: &str) -> Result<()> {
    let is_intact = |mut rest: &[u8]| {
        // After the format's version, each vector lies between its size and its checksum.
        rest = rest.strip_prefix(&[1])?;
        while !rest.is_empty() {
            let size = rest.try_get_u32().ok()?;
            let vector = rest.split_off(..size as usize)?;
            if rest.try_get_u32().ok()? != checksum::of([vector]) {
                return None;
            }
        }
        Some(())
    };
    is_intact(&store.get(path)?).ok_or_else(|| store.wrong_checksum(path))
}

struct Positions<'a>(&'a RoaringTreemap);

impl<'a> DeletionVector for Positions<'a> {
    type IndexIterator = roaring::treemap::Iter<'a>;

    fn into_iter(self) -> Self::IndexIterator {
        self.0.iter()
    }

    fn cardinality(&self) -> u64 {
        self.0.len()
    }

    fn serialize(self) -> delta_kernel::DeltaResult<bytes::Bytes> {
        let mut bytes = Vec::with_capacity(self.0.serialized_size());
        self.0.serialize_into(&mut bytes)?;
        Ok(bytes.into())
    }
}

/// One file with the deletion vectors of one commit.
pub(crate) struct DeletionVectorFile {
    pub path: String,
    pub bytes: Vec<u8>,
    pub vectors: Vec<DeletionVectorDescriptor>,
}

/// Encodes each set of positions as a deletion vector, in this order.
pub(crate) fn encode(deletions: &[&RoaringTreemap]) -> Result<DeletionVectorFile> {
    let id = Uuid::new_v4();
    let mut bytes = Vec::new();
    let mut vectors = Vec::new();
    let mut writer = StreamingDeletionVectorWriter::new(&mut bytes);
    for deleted in deletions {
        let written = writer.write_deletion_vector(Positions(deleted)).or_bug()?;
        vectors.push(DeletionVectorDescriptor {
            storage_type: StorageType::UuidRelativePath,
            path_or_inline_dv: z85::encode(id.as_bytes()),
            offset: Some(written.offset),
            size_in_bytes: written.size_in_bytes,
            cardinality: written.cardinality,
        });
    }
    writer.finalize().or_bug()?;
    Ok(DeletionVectorFile {
        path: format!("deletion_vector_{id}.bin"),
        bytes,
        vectors,
    })
}
