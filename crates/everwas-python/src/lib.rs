//! The native module of the Python package. `python/everwas` holds the API that users call.
//!
//! Options and reports cross as JSON, and rows as an Arrow IPC stream, so the two sides share no
//! Arrow version.

mod call;
// The library prints nothing, so the command line is no part of it. A second binary would double
// the wheel.
#[path = "../../everwas/src/cli/mod.rs"]
mod cli;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use everwas::windows::{self, Batch, PlanOptions, Watermark};
use everwas::{Format, RunOptions, Time};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use self::call::{Failure, json, parsed, raised, released};

/// The engine allocates and frees large buffers from many threads, which the system allocator does
/// far more slowly.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[pyclass(frozen)]
struct Project(everwas::Project);

/// Rows as an Arrow IPC stream, and warnings.
type Rows<'py> = (Bound<'py, PyBytes>, Vec<String>);

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Options {
    models: Vec<String>,
    execution_time: Option<String>,
    force: bool,
    memory_limit: Option<String>,
}

impl Options {
    fn read(self) -> PyResult<RunOptions> {
        let mut options = RunOptions::default().models(self.models).force(self.force);
        if let Some(time) = &self.execution_time {
            options = options.execution_time(parsed(time)?);
        }
        if let Some(limit) = &self.memory_limit {
            options = options.memory_limit(parsed(limit)?);
        }
        Ok(options)
    }
}

#[pymethods]
impl Project {
    #[new]
    fn open(py: Python<'_>, folder: PathBuf, sources: BTreeMap<String, PathBuf>) -> PyResult<Self> {
        let open = || -> everwas::Result<Self> {
            let mut project = everwas::Project::open(folder)?;
            for (name, path) in sources {
                project = project.with_source(&name, path)?;
            }
            Ok(Self(project))
        };
        py.detach(open).map_err(raised)
    }

    fn run(&self, py: Python<'_>, options: Options) -> PyResult<String> {
        let options = options.read()?;
        json(&released(py, |stop| self.0.run(&options.stop_flag(stop)))?)
    }

    fn log(&self, py: Python<'_>, model: &str) -> PyResult<String> {
        json(&released(py, |_| self.0.log(model))?)
    }

    fn undo(&self, py: Python<'_>, model: &str, run: Option<u64>) -> PyResult<String> {
        json(&released(py, |_| match run {
            Some(run) => self.0.undo_run(model, run),
            None => self.0.undo(model),
        })?)
    }

    fn redo(&self, py: Python<'_>, model: &str, run: Option<u64>) -> PyResult<String> {
        json(&released(py, |_| match run {
            Some(run) => self.0.redo_run(model, run),
            None => self.0.redo(model),
        })?)
    }

    #[expect(
        clippy::needless_pass_by_value,
        reason = "Python hands over a new list"
    )]
    fn forget(
        &self,
        py: Python<'_>,
        model: &str,
        key: Vec<Option<String>>,
        force: bool,
    ) -> PyResult<String> {
        let key: Vec<_> = key.iter().map(Option::as_deref).collect();
        let options = RunOptions::default().force(force);
        json(&released(py, |_| {
            self.0.forget_with(model, &key, &options)
        })?)
    }

    fn query<'py>(&self, py: Python<'py>, sql: &str) -> PyResult<Rows<'py>> {
        let mut stream = Vec::new();
        let warnings = released(py, |_| self.0.query(sql, Format::Arrow, &mut stream))?;
        Ok((PyBytes::new(py, &stream), warnings))
    }
}

#[pyfunction]
fn init(py: Python<'_>, folder: PathBuf) -> PyResult<()> {
    py.detach(|| everwas::Project::init(folder))
        .map(drop)
        .map_err(raised)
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
    module.add_class::<Project>()?;
    module.add_function(wrap_pyfunction!(init, module)?)?;
    module.add_function(wrap_pyfunction!(plan_windows, module)?)?;
    module.add_function(wrap_pyfunction!(command, module)?)
}
