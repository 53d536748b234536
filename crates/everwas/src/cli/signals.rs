//! Ctrl-C and SIGTERM ask a command to stop, so that it can delete the files that it has not
//! committed.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;
use std::{io, thread};

use everwas::RunOptions;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::{flag, low_level};

/// Some steps cannot be broken off, such as a large sort or a stalled request. Being killed is safe
/// at any moment, so the process waits no longer than this for them.
const GRACE: Duration = Duration::from_secs(3);
const POLL: Duration = Duration::from_millis(100);

/// The number of the signal that came, or 0.
#[derive(Clone, Default)]
pub(super) struct Signals(Arc<AtomicUsize>);

impl Signals {
    /// From now on a signal stops the command that has these options. A second one ends the process
    /// at once.
    pub(super) fn stop(&self, options: RunOptions) -> RunOptions {
        let stop = Arc::new(AtomicBool::new(false));
        // Without handlers a signal kills the process, which is safe too.
        let _ = self.listen(&stop);
        options.stop_flag(stop)
    }

    fn listen(&self, stop: &Arc<AtomicBool>) -> io::Result<()> {
        let this = self.clone();
        thread::Builder::new().spawn(move || {
            while this.caught().is_none() {
                thread::sleep(POLL);
            }
            thread::sleep(GRACE);
            this.pass_on();
        })?;
        for signal in [SIGINT, SIGTERM] {
            flag::register_conditional_default(signal, stop.clone())?;
            flag::register_usize(signal, self.0.clone(), signal.unsigned_abs() as usize)?;
            flag::register(signal, stop.clone())?;
        }
        Ok(())
    }

    fn caught(&self) -> Option<i32> {
        i32::try_from(self.0.load(Ordering::SeqCst))
            .ok()
            .filter(|signal| *signal != 0)
    }

    /// Ends the process by the signal, if one came. A shell's loop goes on after a command that
    /// merely exits.
    pub(super) fn pass_on(&self) {
        if let Some(signal) = self.caught() {
            let _ = low_level::emulate_default_handler(signal);
        }
    }
}
