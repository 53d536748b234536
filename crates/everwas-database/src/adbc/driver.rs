//! Finding and loading an ADBC driver.

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::path::{Path, PathBuf};

use adbc_core::LOAD_FLAG_DEFAULT;
use adbc_core::options::AdbcVersion;
use adbc_driver_manager::ManagedDriver;
use everwas_core::error::{Error, Result};
use parking_lot::Mutex;

/// A process loads a driver once for all its projects, so this list is the process's too.
static PYTHON_PATH: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

/// Has ADBC drivers looked for among the packages in these folders of the Python that this process
/// runs.
pub fn add_driver_folders(folders: impl IntoIterator<Item = PathBuf>) {
    PYTHON_PATH.lock().extend(folders);
}

pub(super) fn is_duckdb(driver: &str) -> bool {
    let name = Path::new(driver).file_name().unwrap_or_default();
    name.to_string_lossy().to_lowercase().contains("duckdb")
}

/// Loads the driver of this name, or in this file under `root`.
pub(super) fn load(driver: &str, root: &Path) -> Result<ManagedDriver> {
    let entry = is_duckdb(driver).then_some(b"duckdb_adbc_init".as_slice());
    let load = |name: &Path| {
        let as_version =
            |version| ManagedDriver::load_from_name(name, entry, version, LOAD_FLAG_DEFAULT, None);
        as_version(AdbcVersion::V110).or_else(|_| as_version(AdbcVersion::V100))
    };
    let load_file = |file: &Path| {
        load(file).map_err(|error| {
            Error::project(format!(
                "cannot load the driver `{}`: {}",
                file.display(),
                error.message
            ))
            .with_hint("set `driver` to the name of an ADBC driver, or to its library's file")
        })
    };

    if driver.contains(['/', '\\', '.']) {
        return load_file(&root.join(driver));
    }
    let name = driver.trim_start_matches("adbc_driver_").to_lowercase();
    let name = if name == "postgres" {
        "postgresql"
    } else {
        &name
    };
    if let Some(file) = installed(name) {
        return load_file(&file);
    }
    // These are a manifest or a library on the system's paths.
    [driver.to_owned(), format!("adbc_driver_{name}")]
        .iter()
        .find_map(|name| load(Path::new(name)).ok())
        .ok_or_else(|| missing(name))
}

/// The library that pip or conda has installed for this Python, or in the active environment.
fn installed(name: &str) -> Option<PathBuf> {
    let name = glob::Pattern::escape(name);
    let in_package = format!("adbc_driver_{name}/*adbc_driver_{name}.*");
    let library = |name: &str| format!("lib/{DLL_PREFIX}{name}{DLL_SUFFIX}");

    let mut places = Vec::new();
    for folder in PYTHON_PATH.lock().iter() {
        places.push((folder.clone(), in_package.clone()));
        // DuckDB's wheel holds a driver that works only inside Python.
        if name == "duckdb" {
            places.push((folder.clone(), "_duckdb.*".to_owned()));
        }
    }
    for variable in ["VIRTUAL_ENV", "CONDA_PREFIX"] {
        let Some(folder) = std::env::var_os(variable).map(PathBuf::from) else {
            continue;
        };
        let patterns = [
            format!("lib/python*/site-packages/{in_package}"),
            format!("Lib/site-packages/{in_package}"),
            library(&format!("adbc_driver_{name}")),
        ];
        let duckdb = (name == "duckdb").then(|| library("duckdb"));
        let patterns = patterns.into_iter().chain(duckdb);
        places.extend(patterns.map(|pattern| (folder.clone(), pattern)));
    }

    let is_library = |file: &PathBuf| {
        let extension = file.extension().unwrap_or_default();
        ["so", "dylib", "dll", "pyd"]
            .iter()
            .any(|it| extension == *it)
    };
    places.into_iter().find_map(|(folder, pattern)| {
        let folder = glob::Pattern::escape(folder.to_str()?);
        let files = glob::glob(&format!("{folder}/{pattern}")).ok()?;
        files.flatten().find(is_library)
    })
}

fn missing(name: &str) -> Error {
    let has_python = !PYTHON_PATH.lock().is_empty();
    let install = match name {
        "duckdb" if has_python => "run `pip install duckdb`".to_owned(),
        "duckdb" => "run `conda install -c conda-forge libduckdb` in the active environment".into(),
        _ if has_python => format!("run `pip install adbc-driver-{name}`"),
        _ => format!("run `pip install adbc-driver-{name}` in the active virtual environment"),
    };
    Error::project(format!("the ADBC driver `{name}` is not installed"))
        .with_hint(format!("{install}, or set `driver` to its library's file"))
}
