//! A project with one small model, whose warehouse can be put back for the next trial.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, SystemTime};

use everwas_core::rows;
use everwas_core::stop::Stop;
use everwas_sql::Catalog;
use everwas_table::storage::Storage;
use everwas_table::{Store, Table};
use parking_lot::Mutex;
use tempfile::TempDir;
use tokio::runtime::Runtime;
use walkdir::WalkDir;

use super::faulty::{Fault, Faulty};
use crate::{ModelReport, Project, Result, RunOptions, RunReport};

pub(super) const HISTORY: &str = "SCD_TYPE_2_BY_COLUMN (unique_key id, columns value, \
                                  invalidate_hard_deletes true, ingest_column got)";
/// The key that `forget` erases.
pub(super) const SECRET: &str = "a-secret";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Command {
    Run,
    Restate,
    Undo,
    Redo,
    Forget,
    Compact,
}

impl Command {
    pub(super) fn on(self, project: &Project, options: RunOptions) -> Result<ModelReport> {
        let options = options.execution_time("2024-06-01".parse().unwrap());
        let only = |mut report: RunReport| {
            let model = report.models.remove(0);
            model.error.clone().map_or(Ok(model), Err)
        };
        match self {
            Self::Run => only(project.run(&options)?),
            Self::Restate => project.restate("db.m", "2024-03-02".parse().unwrap(), &options),
            Self::Undo => project.undo("db.m"),
            Self::Redo => project.redo_run("db.m", 2),
            Self::Forget => project.forget("db.m", &[Some(SECRET)]),
            Self::Compact => only(project.compact(&options)?),
        }
    }
}

/// What a table holds, and what it believes to have applied.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Held {
    pub rows: Vec<String>,
    batches: Vec<crate::Time>,
}

pub(super) struct Scene {
    folder: TempDir,
    pub project: Project,
}

impl Scene {
    /// A table that has had one run for each of `days`.
    pub(super) fn new(kind: &str, days: u32) -> Self {
        let folder = TempDir::new().unwrap();
        for name in ["models", "warehouse", "sources/raw/s"] {
            fs::create_dir_all(folder.path().join(name)).unwrap();
        }
        let query = "SELECT id, value::INT, day::DATE, _file_time AS got FROM raw.s";
        fs::write(
            folder.path().join("models/m.sql"),
            format!("MODEL (name db.m, kind {kind});\n{query}"),
        )
        .unwrap();
        let this = Self {
            project: Project::open(folder.path()).unwrap(),
            folder,
        };
        for day in 1..=days {
            this.deliver(day, 0);
            this.play(Command::Run);
        }
        this
    }

    /// A history whose next run merges its files and its journal, and deletes old files.
    pub(super) fn due_for_upkeep() -> Self {
        let this = Self::new(HISTORY, 11);
        this.age();
        this.deliver(12, 0);
        this
    }

    /// A day's batch: one key comes, one goes, two change, and enough stay for their file to be
    /// deleted and kept.
    pub(super) fn deliver(&self, day: u32, correction: u32) {
        let date = format!("2024-03-{day:02}");
        let steady: String = (0..12)
            .flat_map(|id| ["k".into(), format!("{id},0,2024-03-01\n")])
            .collect();
        let value = day + correction;
        let text = format!(
            "id,value,day\n{SECRET},{value},{date}\nb,{value},{date}\nnew{day},0,{date}\n{steady}"
        );
        fs::write(
            self.folder.path().join(format!("sources/raw/s/{date}.csv")),
            text,
        )
        .unwrap();
    }

    pub(super) fn play(&self, command: Command) -> ModelReport {
        command.on(&self.project, RunOptions::default()).unwrap()
    }

    pub(super) fn play_on(
        &self,
        disk: &Faulty,
        command: Command,
        options: RunOptions,
    ) -> Result<ModelReport> {
        let mut project = self.project.clone();
        project.disk = Arc::new(disk.clone());
        command.on(&project, options)
    }

    /// Plays a command, and returns how many storage calls it made.
    pub(super) fn count_calls(&self, command: Command) -> usize {
        let disk = Faulty::new(Fault::Before, usize::MAX);
        self.play_on(&disk, command, RunOptions::default()).unwrap();
        disk.calls()
    }

    /// Fails if any file that the table needs is missing or damaged.
    pub(super) fn held(&self) -> Held {
        static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());
        let storage = Storage::new(
            self.project.root(),
            self.project.disk.clone(),
            RUNTIME.handle(),
        );
        let address = self
            .project
            .table_url(&self.project.find_model("db.m").unwrap().definition.name);
        let table =
            Table::load(Store::new(storage.open(&address).unwrap(), Stop::default())).unwrap();
        let found = Mutex::new(Vec::new());
        for file in &table.files {
            let read = file.open(&table.store).unwrap().read(
                &table.schema,
                file.live(&table.store).unwrap(),
                |chunk| {
                    found.lock().extend(
                        (0..chunk.batch.num_rows())
                            .map(|row| rows::text::key(chunk.batch.columns(), row)),
                    );
                    Ok::<_, crate::Error>(())
                },
            );
            read.unwrap();
        }
        for file in &table.state.contents.journal {
            file.open(&table.store).unwrap();
        }
        let mut rows = found.into_inner();
        rows.sort();
        Held {
            rows,
            batches: table.state.contents.batches.keys().copied().collect(),
        }
    }

    /// Every file of the warehouse, sorted.
    pub(super) fn files(&self) -> Vec<PathBuf> {
        let entries = WalkDir::new(self.folder.path().join("warehouse"))
            .sort_by_file_name()
            .into_iter();
        entries
            .map(|entry| entry.unwrap().into_path())
            .filter(|path| path.is_file())
            .collect()
    }

    /// The key is short and sorts first, so neither compression nor statistics hide it.
    pub(super) fn has_secret(&self) -> bool {
        self.files()
            .iter()
            .any(|path| memchr::memmem::find(&fs::read(path).unwrap(), SECRET.as_bytes()).is_some())
    }

    /// Puts every file past retention.
    pub(super) fn age(&self) {
        let then = SystemTime::now() - Duration::from_hours(8 * 24);
        self.files()
            .iter()
            .for_each(|path| set_modified(path, then));
    }

    /// Returns what puts the warehouse back as it is now.
    pub(super) fn save(&self) -> impl Fn() + '_ {
        let save = |path: PathBuf| {
            (
                fs::read(&path).unwrap(),
                path.metadata().unwrap().modified().unwrap(),
                path,
            )
        };
        let saved: Vec<_> = self.files().into_iter().map(save).collect();
        move || {
            self.files()
                .iter()
                .for_each(|path| fs::remove_file(path).unwrap());
            for (bytes, modified, path) in &saved {
                fs::write(path, bytes).unwrap();
                set_modified(path, *modified);
            }
        }
    }
}

fn set_modified(path: &Path, time: SystemTime) {
    File::options()
        .write(true)
        .open(path)
        .unwrap()
        .set_modified(time)
        .unwrap();
}

/// All of `0..count`, or with a `stride` above 1 an even share of it that `EVERWAS_TEST_SEED`
/// shifts.
pub(super) fn share(count: usize, stride: usize, salt: usize) -> impl Iterator<Item = usize> {
    let seed = std::env::var("EVERWAS_TEST_SEED").map_or(0, |text| text.parse::<usize>().unwrap());
    ((seed + salt) % stride..count).step_by(stride)
}
