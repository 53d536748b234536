//! Memory for large tables that are read at random.
//!
//! In ordinary pages nearly every such read first waits for its address to be translated. The
//! allocator stays off huge pages, as it would leave parts of them unused, so the tables that fill
//! theirs ask the system directly.

use std::ops::{Deref, DerefMut, Range};

use everwas_core::error::{Error, Result};
use memmap2::MmapMut;

/// The size of a huge page on x86 and on most ARM systems.
pub(super) const HUGE_BYTES: usize = 2 << 20;

/// Bytes that start as zeros, and are aligned for any number.
pub(super) struct Pages {
    map: MmapMut,
    used: Range<usize>,
}

impl Pages {
    pub(super) fn ordinary(bytes: usize) -> Result<Self> {
        let map = MmapMut::map_anon(bytes).map_err(|error| {
            Error::storage("get memory for the keys", error).with_hint(
                "pass a lower `--memory-limit`, so that the run works on fewer keys at a time",
            )
        })?;
        Ok(Self {
            map,
            used: 0..bytes,
        })
    }

    /// In huge pages as far as they fit whole, if the system has them.
    pub(super) fn huge(bytes: usize) -> Result<Self> {
        if bytes < HUGE_BYTES || !cfg!(target_os = "linux") {
            return Self::ordinary(bytes);
        }
        let map = Self::ordinary(bytes + HUGE_BYTES)?.map;
        let start = map.as_ptr().addr().wrapping_neg() % HUGE_BYTES;
        // A refusal only costs time.
        #[cfg(target_os = "linux")]
        drop(map.advise_range(memmap2::Advice::HugePage, start, bytes));
        Ok(Self {
            map,
            used: start..start + bytes,
        })
    }
}

impl Deref for Pages {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.map[self.used.clone()]
    }
}

impl DerefMut for Pages {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.map[self.used.clone()]
    }
}
