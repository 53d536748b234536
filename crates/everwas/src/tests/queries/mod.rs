//! Queries on scratch projects, from SQL text to rows.

mod binary;
mod csv;
mod excel;
mod folders;
mod json;
mod settings;
mod sql;

use std::fs;
use std::path::PathBuf;

use arrow::array::RecordBatch;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use everwas_core::error::{Error, Result};
use everwas_core::types::sql_name;
use everwas_sql::{Catalog, Query, Seen, Session};
use parking_lot::Mutex;
use tempfile::TempDir;
use tokio::runtime::Runtime;

use crate::project::Project;

struct Scratch {
    folder: TempDir,
    runtime: Runtime,
    memory_limit: usize,
}

impl Scratch {
    fn new() -> Self {
        Self {
            folder: TempDir::new().unwrap(),
            runtime: Runtime::new().unwrap(),
            memory_limit: 1 << 30,
        }
    }

    /// A project whose source `s.t` is this CSV.
    fn csv(content: impl AsRef<[u8]>) -> Self {
        Self::new().with("sources/s/t.csv", content)
    }

    fn path(&self, path: &str) -> PathBuf {
        let path = self.folder.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    fn with(self, path: &str, content: impl AsRef<[u8]>) -> Self {
        fs::write(self.path(path), content).unwrap();
        self
    }

    /// Sets the settings of `s.t`.
    fn set(self, settings: &str) -> Self {
        self.with("everwas.toml", format!("[sources.'s.t']\n{settings}"))
    }

    fn session(&self) -> Session {
        let project = Project::open(self.folder.path()).unwrap();
        project
            .session(
                self.runtime.handle(),
                "2024-03-01 06:00:00".parse().unwrap(),
                self.memory_limit,
                &project.stop,
            )
            .unwrap()
    }

    /// Plans `sql` as the query of `models/m.sql`, where it starts on line 2. Its first column
    /// drives it.
    fn model(&self, sql: &str, seen: Option<&Seen<'_>>) -> Result<Query> {
        fs::write(
            self.path("models/m.sql"),
            format!("MODEL (name db.m, kind FULL);\n{sql}"),
        )
        .unwrap();
        let session = self.session();
        let project = Project::open(self.folder.path())?;
        let mut query = session.plan_model(project.find_model("db.m").unwrap(), seen)?;
        query.find_driver(query.schema().field(0).name());
        Ok(query)
    }

    fn try_rows(&self, sql: &str) -> Result<Vec<String>> {
        let mut rows = Vec::new();
        self.session().plan_sql(sql)?.read_in_order(&mut |batch| {
            rows.extend(lines(&batch));
            Ok(())
        })?;
        Ok(rows)
    }

    #[track_caller]
    fn rows(&self, sql: &str) -> Vec<String> {
        self.try_rows(sql).unwrap()
    }

    /// The result's columns, as `name TYPE, ...`.
    #[track_caller]
    fn columns(&self, sql: &str) -> String {
        columns(&self.session().plan_sql(sql).unwrap())
    }

    #[track_caller]
    fn fails(&self, sql: &str, phrases: &[&str]) {
        assert_says(&self.try_rows(sql).unwrap_err(), phrases);
    }
}

fn columns(query: &Query) -> String {
    let schema = query.schema();
    let columns = schema
        .fields()
        .iter()
        .map(|field| format!("{} {}", field.name(), sql_name(field.data_type())));
    columns.collect::<Vec<_>>().join(", ")
}

/// Each row with `|` between its values.
fn lines(batch: &RecordBatch) -> Vec<String> {
    let options = FormatOptions::new().with_null("NULL");
    let columns: Vec<_> = batch
        .columns()
        .iter()
        .map(|array| ArrayFormatter::try_new(array, &options).unwrap())
        .collect();
    let line = |row| {
        columns
            .iter()
            .map(|column| column.value(row).to_string())
            .collect::<Vec<_>>()
            .join("|")
    };
    (0..batch.num_rows()).map(line).collect()
}

/// The signatures of the files of its driving source.
fn signatures(query: &Query) -> Vec<&str> {
    let files = &query.driver().unwrap().files;
    files.iter().map(|file| file.signature.as_str()).collect()
}

/// What a parallel reading gives, sorted, each row after the index of its file.
fn read(query: &Query, files: Option<&[usize]>, columns: Option<&[usize]>) -> Result<Vec<String>> {
    let rows = Mutex::new(Vec::new());
    let all: Vec<_> = (0..query.driver().map_or(0, |driver| driver.files.len())).collect();
    query.read(files.or(Some(&all)), columns, &|file, batch| {
        let file = file.map_or("-".into(), |file| file.to_string());
        rows.lock()
            .extend(lines(&batch).iter().map(|line| format!("{file}:{line}")));
        Ok::<_, crate::Error>(())
    })?;
    let mut rows = rows.into_inner();
    rows.sort();
    Ok(rows)
}

#[track_caller]
fn assert_says(error: &Error, phrases: &[&str]) {
    let said = format!("{error}\n{}", error.hint().unwrap_or_default());
    for phrase in phrases {
        assert!(said.contains(phrase), "{phrase:?} is not in {said:?}");
    }
}
