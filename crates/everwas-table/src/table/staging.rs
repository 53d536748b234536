//! The files written for a draft, and their removal if it is not committed.

use std::collections::VecDeque;

use everwas_core::error::Result;
use object_store::PutPayload;
use parking_lot::Mutex;

use crate::storage::{Store, Upload};

/// The files written for a draft. Those that no commit may name are deleted when it is dropped.
pub(crate) struct Staging {
    store: Store,
    paths: Mutex<Vec<String>>,
    uploads: Mutex<VecDeque<Upload>>,
}

impl Staging {
    pub(crate) fn new(store: Store) -> Self {
        Self {
            store,
            paths: Mutex::default(),
            uploads: Mutex::default(),
        }
    }

    /// Starts to write a file. Syncing it leaves the processor idle, so the caller goes on
    /// meanwhile.
    pub(crate) fn put(&self, path: &str, bytes: impl Into<PutPayload>) -> Result<()> {
        self.paths.lock().push(path.to_owned());
        self.store.trust(path);
        let upload = self.store.start_put(path, bytes.into())?;
        self.uploads.lock().push_back(upload);
        self.wait(rayon::current_num_threads() + 2)
    }

    /// Copies a file within the store, so that its bytes do not pass through this machine.
    pub(crate) fn copy(&self, from: &str, to: &str) -> Result<()> {
        self.paths.lock().push(to.to_owned());
        self.store.trust(to);
        self.store.copy(from, to)
    }

    /// Waits until no more than `allowed` writes are under way.
    pub(crate) fn wait(&self, allowed: usize) -> Result<()> {
        loop {
            let mut uploads = self.uploads.lock();
            if uploads.len() <= allowed {
                return Ok(());
            }
            let Some(oldest) = uploads.pop_front() else {
                return Ok(());
            };
            // Other threads go on starting writes while this one waits.
            drop(uploads);
            self.store.finish(oldest)?;
        }
    }

    /// Spares the files that a commit names, or may name.
    pub(crate) fn keep(&self, is_named: impl Fn(&str) -> bool) {
        self.paths.lock().retain(|path| !is_named(path));
    }
}

impl Drop for Staging {
    /// Best effort: a file that stays is an orphan, which no reader sees.
    fn drop(&mut self) {
        while self.wait(0).is_err() {}
        for path in self.paths.get_mut().iter() {
            let _ = self.store.delete(path);
        }
    }
}
