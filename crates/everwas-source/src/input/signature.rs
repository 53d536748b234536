//! The text by which a later run knows a file without reading it: its size, its time or tag, the
//! settings for reading it, and for a local file a mark that no program can set back.

use std::fs::Metadata;
use std::io::{Read, Seek, SeekFrom};
use std::time::{SystemTime, UNIX_EPOCH};

use xxhash_rust::xxh3::xxh3_128;

use super::{Input, InputLocation};

/// Starts the mark, which format 1 did not have.
const MARK: &str = " changed=";
/// A file of up to this size is cheap to read again.
const SMALL_BYTES: u64 = 1 << 20;
/// How much of a larger file's end stands for its footer.
const FOOTER_BYTES: u64 = 1 << 16;

impl Input {
    /// The file's signature under the `settings` with that signature. `has_footer` says that its
    /// format ends with the size and statistics of each block.
    pub(crate) fn signature(&self, settings: &str, has_footer: bool) -> String {
        let size = self.size;
        match &self.location {
            InputLocation::Disk {
                modified, changed, ..
            } => {
                // A new owner, mode or hard link moves the time of change too, and must not have a
                // run read years of large files again.
                let by_footer = changed.is_some() && has_footer && size > SMALL_BYTES;
                let mark = by_footer.then(|| self.footer_mark()).flatten();
                let mark = mark.or_else(|| changed.clone());
                let mark = mark.map(|mark| format!("{MARK}{mark}")).unwrap_or_default();
                format!("{size} {}{settings}{mark}", seconds(*modified))
            }
            InputLocation::Object(object) => {
                let tag = object.e_tag.as_deref().unwrap_or_default();
                format!("{size} {tag}{settings}")
            }
            InputLocation::Memory(bytes) => format!("{size} {:032x}{settings}", xxh3_128(bytes)),
        }
    }

    /// When the file was created, and a hash of its end.
    fn footer_mark(&self) -> Option<String> {
        let mut file = self.file().ok()?;
        let created = seconds(file.metadata().ok()?.created().ok());
        let mut end = Vec::new();
        file.seek(SeekFrom::Start(self.size - FOOTER_BYTES)).ok()?;
        file.read_to_end(&mut end).ok()?;
        Some(format!("{created}/{:032x}", xxh3_128(&end)))
    }
}

/// A signature as format 1 would have had it.
pub fn without_mark(signature: &str) -> &str {
    signature
        .rsplit_once(MARK)
        .map_or(signature, |(start, _)| start)
}

/// Whether a file has the bytes that it had `then`, though the settings may have changed.
pub fn has_same_bytes(then: &str, now: &str) -> bool {
    let mark = &then[without_mark(then).len()..];
    let same_size_and_time = then.split(' ').take(2).eq(now.split(' ').take(2));
    !now.is_empty() && same_size_and_time && now.ends_with(mark)
}

fn seconds(time: Option<SystemTime>) -> String {
    let since = time.and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    let since = since.unwrap_or_default();
    format!("{}.{:09}", since.as_secs(), since.subsec_nanos())
}

/// When the system last saw the file change.
#[cfg(unix)]
pub(super) fn change_time(metadata: &Metadata) -> String {
    use std::os::unix::fs::MetadataExt;
    format!("{}.{:09}", metadata.ctime(), metadata.ctime_nsec())
}

#[cfg(not(unix))]
pub(super) fn change_time(metadata: &Metadata) -> String {
    seconds(metadata.created().ok())
}

#[cfg(test)]
mod tests {
    use std::fs::{self, File};

    use super::*;

    #[test]
    fn a_large_file_with_a_footer_changes_with_that_and_not_with_a_link() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("a");
        let signature = || {
            let input = Input::listed("a".into(), path.clone(), &fs::metadata(&path).unwrap());
            input.signature("", true)
        };
        let write = |byte: u8| {
            fs::write(&path, vec![byte; 2 << 20]).unwrap();
            let file = File::options().write(true).open(&path).unwrap();
            file.set_modified(UNIX_EPOCH).unwrap();
            signature()
        };
        let first = write(1);
        std::thread::sleep(std::time::Duration::from_millis(20));
        fs::hard_link(&path, folder.path().join("b")).unwrap();
        assert_eq!(signature(), first);
        let second = write(2);
        assert_eq!(without_mark(&second), without_mark(&first));
        assert!(!has_same_bytes(&first, &second));
    }
}
