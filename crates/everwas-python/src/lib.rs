//! The native module of the Python package. `python/everwas` holds the API that users call.
//!
//! Requests and reports cross as JSON, and rows as an Arrow IPC stream, so the two sides share no
//! Arrow version.

mod call;
mod request;
// The library prints nothing, so the command line is no part of it. A second binary would double
// the wheel.
#[path = "../../everwas/src/cli/mod.rs"]
mod cli;

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use everwas::Time;
use everwas::windows::{self, Batch, PlanOptions, Watermark};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use self::call::{Call, Failure, parsed};
use self::request::Request;

/// The engine allocates and frees large buffers from many threads, which the system allocator does
/// far more slowly.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Starts the command of a [`Request`].
#[pyfunction]
fn start(request: &str) -> PyResult<Call> {
    // From a value, the error has no position in a text that the user has never seen.
    let request = serde_json::from_str(request).and_then(serde_json::from_value::<Request>);
    let request = request.map_err(|error| PyValueError::new_err(error.to_string()))?;
    Call::start(|stop, out| request.answer(stop, out))
}

#[pyfunction]
fn add_driver_folders(folders: Vec<PathBuf>) {
    everwas::add_driver_folders(folders);
}

/// Times go in as text and come out in microseconds.
#[pyfunction]
fn plan_windows(
    batches: Vec<[String; 3]>,
    period_days: u32,
    step: Duration,
    by_date: bool,
    oldest_first: bool,
    time_zone: &str,
) -> PyResult<Vec<[i64; 3]>> {
    let batch = |[at, min, max]: [String; 3]| {
        let mut batch = Batch::new(parsed(&at)?, parsed(&min)?, parsed(&max)?);
        batch.is_dated = !at.contains(':');
        Ok(batch)
    };
    let mut options = PlanOptions::new(period_days);
    options.step = step;
    options.time_zone = parsed(time_zone)?;
    options.oldest_first = oldest_first;
    options.watermark = if by_date {
        Watermark::Date
    } else {
        Watermark::Timestamp
    };
    let planned = windows::plan(
        &batches
            .into_iter()
            .map(batch)
            .collect::<PyResult<Vec<_>>>()?,
        options,
    );
    let planned = planned.map_err(|error| PyValueError::new_err(error.to_string()))?;
    Ok(planned
        .iter()
        .map(|window| [window.ingest_time, window.min, window.max].map(Time::micros))
        .collect())
}

/// Runs the `everwas` command, and returns its exit code.
#[pyfunction]
fn command(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
    py.detach(|| cli::main(arguments))
}

#[pymodule]
fn _everwas(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
    module.add("Failure", module.py().get_type::<Failure>())?;
    module.add_class::<Call>()?;
    module.add_function(wrap_pyfunction!(start, module)?)?;
    module.add_function(wrap_pyfunction!(add_driver_folders, module)?)?;
    module.add_function(wrap_pyfunction!(plan_windows, module)?)?;
    module.add_function(wrap_pyfunction!(command, module)?)
}
