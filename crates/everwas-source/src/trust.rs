//! Whether a run may take the shortcuts that rest on what its table remembers.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

/// Lets a query's large text files keep their remembered types, with no pass to find them, and lets
/// it skip [known lines](crate::Lines).
///
/// The cells that are parsed are held against what was remembered, and a surprise fails the reading.
/// Such an error, like any other once the trust [is used](Self::is_used), is not fit to be shown: plan
/// the query again without trust. And no result holds until each source is
/// [confirmed](crate::Source::confirm).
#[derive(Clone, Debug, Default)]
pub struct Trust(Arc<AtomicBool>);

impl Trust {
    /// Whether any shortcut has been taken.
    pub fn is_used(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }

    pub(crate) fn note_use(&self) {
        self.0.store(true, Ordering::Relaxed);
    }
}
