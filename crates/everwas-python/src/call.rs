//! Calling the library from Python: without the GIL, open to Ctrl-C, and with errors as exceptions.

use std::fmt::Display;
use std::str::FromStr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use pyo3::exceptions::{PyException, PyRuntimeError, PyValueError};
use pyo3::prelude::*;

/// How often Python gets to handle its signals.
const POLL: Duration = Duration::from_millis(50);

pyo3::create_exception!(
    _everwas,
    Failure,
    PyException,
    "An error of the library, as JSON."
);

#[expect(clippy::needless_pass_by_value, reason = "it is passed to `map_err`")]
pub(crate) fn raised(error: everwas::Error) -> PyErr {
    json(&error).map_or_else(|other| other, Failure::new_err)
}

pub(crate) fn json(value: &impl serde::Serialize) -> PyResult<String> {
    serde_json::to_string(value).map_err(|error| PyRuntimeError::new_err(error.to_string()))
}

pub(crate) fn parsed<T: FromStr<Err: Display>>(text: &str) -> PyResult<T> {
    text.parse()
        .map_err(|error: T::Err| PyValueError::new_err(error.to_string()))
}

/// Does `work` on another thread. A signal sets its flag, and is raised once the work has stopped
/// and cleaned up.
pub(crate) fn released<T: Send>(
    py: Python<'_>,
    work: impl FnOnce(Arc<AtomicBool>) -> everwas::Result<T> + Send,
) -> PyResult<T> {
    let stop = Arc::new(AtomicBool::new(false));
    let done = AtomicBool::new(false);
    let caller = thread::current();
    thread::scope(|scope| {
        let worker = thread::Builder::new().spawn_scoped(scope, || {
            let outcome = work(Arc::clone(&stop));
            done.store(true, Ordering::Release);
            caller.unpark();
            outcome
        })?;
        let mut signal = Ok(());
        while !done.load(Ordering::Acquire) && !worker.is_finished() {
            py.detach(|| thread::park_timeout(POLL));
            signal = signal.and_then(|()| py.check_signals());
            stop.store(signal.is_err(), Ordering::Relaxed);
        }
        let outcome = worker
            .join()
            .map_err(|_| PyRuntimeError::new_err("everwas stopped unexpectedly"));
        signal.and(outcome)?.map_err(raised)
    })
}
