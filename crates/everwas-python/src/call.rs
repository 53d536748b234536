//! Calling the library from Python: without the GIL, open to Ctrl-C, and with errors as exceptions.

use std::fmt::Display;
use std::io::{self, Write};
use std::str::FromStr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use pyo3::exceptions::{PyException, PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyBytes;

/// How often Python gets to handle its signals.
const POLL: Duration = Duration::from_millis(50);

/// Some steps cannot be broken off, such as a stalled request. A signal waits no longer than this for one,
/// and the work stops by itself once that step is over.
const GRACE: Duration = Duration::from_secs(3);

/// Bytes cross in pieces of about this size, and the work runs at most a few pieces ahead of Python.
const PIECE_BYTES: usize = 1 << 18;
const PIECES_AHEAD: usize = 4;

pyo3::create_exception!(
    _everwas,
    Failure,
    PyException,
    "An error of the library, as JSON."
);

#[expect(clippy::needless_pass_by_value, reason = "it is passed to `map_err`")]
fn raised(error: everwas::Error) -> PyErr {
    match serde_json::to_string(&error) {
        Ok(json) => Failure::new_err(json),
        Err(other) => PyRuntimeError::new_err(other.to_string()),
    }
}

pub(crate) fn parsed<T: FromStr<Err: Display>>(text: &str) -> PyResult<T> {
    text.parse()
        .map_err(|error: T::Err| PyValueError::new_err(error.to_string()))
}

enum Message {
    Bytes(Vec<u8>),
    Done(everwas::Result<serde_json::Value>),
}

/// Hands what is written to Python.
struct Pipe(SyncSender<Message>);

impl Write for Pipe {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let sent = self.0.send(Message::Bytes(bytes.to_vec()));
        sent.map(|()| bytes.len())
            .map_err(|_| io::ErrorKind::BrokenPipe.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Work on another thread. It stops when this is dropped.
#[pyclass(frozen)]
pub(crate) struct Call {
    messages: Mutex<Receiver<Message>>,
    stop: Arc<AtomicBool>,
}

impl Call {
    /// `work` is given the flag that stops it, and a place for its rows.
    pub(crate) fn start(
        work: impl FnOnce(
            Arc<AtomicBool>,
            &mut (dyn Write + Send),
        ) -> everwas::Result<serde_json::Value>
        + Send
        + 'static,
    ) -> PyResult<Self> {
        let stop = Arc::new(AtomicBool::new(false));
        let flag = Arc::clone(&stop);
        let (sender, receiver) = mpsc::sync_channel(PIECES_AHEAD);
        thread::Builder::new().spawn(move || {
            let mut out = io::BufWriter::with_capacity(PIECE_BYTES, Pipe(sender.clone()));
            let outcome = work(flag, &mut out);
            drop(out);
            // Python may have lost interest.
            let _ = sender.send(Message::Done(outcome));
        })?;
        Ok(Self {
            messages: Mutex::new(receiver),
            stop,
        })
    }

    /// Stops the work, and gives it time to delete what it has written.
    fn interrupt(&self) {
        self.stop.store(true, Ordering::Relaxed);
        let end = Instant::now() + GRACE;
        let messages = self.messages.lock();
        let next = || messages.recv_timeout(end.saturating_duration_since(Instant::now()));
        while let Ok(Message::Bytes(_)) = next() {}
    }
}

#[pymethods]
impl Call {
    /// The next bytes that the work has written or, at its end, its result as the text of JSON.
    fn next<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        loop {
            let message = py.detach(|| self.messages.lock().recv_timeout(POLL));
            if let Err(signal) = py.check_signals() {
                py.detach(|| self.interrupt());
                return Err(signal);
            }
            return match message {
                Ok(Message::Bytes(bytes)) => Ok(PyBytes::new(py, &bytes).into_any()),
                Ok(Message::Done(outcome)) => {
                    let json = outcome.map_err(raised)?.to_string();
                    Ok(json.into_pyobject(py)?.into_any())
                }
                Err(RecvTimeoutError::Timeout) => continue,
                Err(RecvTimeoutError::Disconnected) => {
                    Err(PyRuntimeError::new_err("everwas stopped unexpectedly"))
                }
            };
        }
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
    }
}
