//! Stopping early, when the caller asks for it.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::time::timeout;

use crate::error::{Error, ErrorKind, Result};

/// A shared flag that says whether the caller has asked to stop. The default is never set.
#[derive(Clone, Debug, Default)]
pub struct Stop(Arc<AtomicBool>);

impl Stop {
    /// Work stops soon after `flag` is set.
    pub fn new(flag: Arc<AtomicBool>) -> Self {
        Self(flag)
    }

    /// Fails with [`ErrorKind::Interrupted`] if the caller has asked to stop.
    #[inline]
    pub fn check(&self) -> Result<()> {
        if self.0.load(Ordering::Relaxed) {
            return Err(Error::new(ErrorKind::Interrupted, "interrupted")
                .with_hint("run the same command again"));
        }
        Ok(())
    }

    /// Blocks until `work` is done, or the caller asks to stop.
    pub fn wait<T>(&self, runtime: &Handle, work: impl Future<Output = T>) -> Result<T> {
        const POLL: Duration = Duration::from_millis(100);
        runtime.block_on(async {
            let mut work = pin!(work);
            loop {
                self.check()?;
                if let Ok(done) = timeout(POLL, &mut work).await {
                    return Ok(done);
                }
            }
        })
    }
}
