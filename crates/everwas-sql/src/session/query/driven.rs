//! A query's [`Driver`], and the queries that follow from it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::datatypes::Schema;
use datafusion::logical_expr::LogicalPlan;
use everwas_core::error::{Error, OrBug, Result};
use everwas_core::rows::times;
use everwas_rules::names;
use everwas_rules::time::Time;
use everwas_source::{Digester, Wanted};

use super::{PreparedPlan, Query};
use crate::driver::plans::Marker;
use crate::driver::{Driver, DrivingSource, Reads};
use crate::errors;
use crate::session::resolve::ResolvedPlan;
use crate::source_table::{ChosenFiles, Selection};

impl Query {
    /// Its plan before the casts and types are worked out.
    pub(crate) fn resolved_plan(&self) -> &LogicalPlan {
        &self.resolved.plan
    }

    /// Looks for the source that gives `column`, so that [`Self::driver`] can tell of it.
    pub fn find_driver(&mut self, column: &str) {
        let plan = &self.resolved.plan;
        let reads = Reads::of(plan);
        self.varying_columns = reads.varying_columns(plan);
        let fields = self.prepared.schema.fields();
        let index = fields
            .iter()
            .position(|field| names::same(field.name(), column));
        let Some(driver) = index.and_then(|index| Driver::find(plan, index, &reads)) else {
            return;
        };
        self.lookups = driver.lookups(&self.resolved.sources);
        // A row that the clock keeps out today would count as seen, and never come in.
        if !self.resolved.reads_clock && !reads.varies_in_rows() {
            self.driver = Some(Arc::new(driver));
        }
    }

    /// This query, with the source that gives `column` for its driver.
    pub fn driven_by(&self, column: &str) -> Result<Self> {
        let mut query = self.with_plan(self.resolved.plan.clone())?;
        query.find_driver(column);
        Ok(query)
    }

    /// Its driving source, if it has one.
    pub fn driver(&self) -> Option<&Driver> {
        self.driver.as_deref()
    }

    /// The fingerprint of its lookups, which changes when their rows may have. `None` if nothing
    /// tells.
    pub fn lookups(&self) -> Option<&str> {
        self.lookups.as_deref()
    }

    /// The positions of the columns that may differ when the same rows are read again, as they have
    /// the time of the run or the name of a file.
    pub fn varying_columns(&self) -> &[usize] {
        &self.varying_columns
    }

    /// Whether reading one file after another costs no more than reading them all at once.
    pub fn is_cheap_to_start(&self) -> bool {
        self.prepared.row_by_row.is_some()
    }

    /// The columns that a file's digest is of, if the result has each under its name, just as it was
    /// delivered and for every row.
    pub fn digested_columns(&self) -> Option<Schema> {
        let [source] = &self.driver()?.sources[..] else {
            return None;
        };
        let origins = self.prepared.row_by_row.as_ref()?.passed_on();
        let fields = self.prepared.schema.fields();
        let index = names::Index::of(fields.iter().map(|field| field.name()));
        let field = |column: &Wanted| {
            let at = index.find(&column.name)?;
            let is_same =
                origins[at] == Some(column) && *fields[at].data_type() == column.data_type;
            is_same.then(|| Arc::clone(&fields[at]))
        };
        let fields: Option<Vec<_>> = source.columns.iter().map(field).collect();
        Some(Schema::new(fields?))
    }

    /// A query for all the rows of one driving source, whatever this one makes of them. It has
    /// [`ROW_TIME`](crate::ROW_TIME), [`ROW_FILE_TIME`](crate::ROW_FILE_TIME), and those of
    /// `columns` that the source has, as they were delivered.
    pub fn source_rows(&self, source: usize, columns: &[String]) -> Result<Self> {
        self.derive(|driver| driver.source_rows(source, columns))
    }

    /// This query with a last column [`MARK`](crate::MARK), which `marker` works out from the
    /// [`source_rows`](Self::source_rows) with these `columns`.
    pub fn marked(&self, columns: &[String], marker: &Marker) -> Result<Self> {
        self.derive(|driver| driver.marked(&self.resolved.plan, columns, marker))
    }

    /// The time that each of these files would give its rows by its path alone. A file is missing
    /// if its path gives none, or if the query leaves it out for its path.
    pub fn times_of_files(&self, files: &[usize]) -> Result<BTreeMap<usize, Time>> {
        let driver = self.driver().ok_or("no driver").or_bug()?;
        let mut found = BTreeMap::new();
        for (source, own) in driver.split(files).into_iter().enumerate() {
            if own.is_empty() {
                continue;
            }
            let query = self.derive(|driver| driver.file_times(source))?;
            let plan = query
                .prepared
                .row_by_row
                .as_ref()
                .ok_or("not row by row")
                .or_bug()?;
            for item in plan.morsels(own, &[0], None, None).flatten() {
                let (file, row) = item?;
                let time = super::read::store(
                    &row,
                    &query.prepared.schema.project(&[0]).or_bug()?.into(),
                )?;
                if time.num_rows() > 0
                    && let Some(time) = times::value(time.column(0), 0)
                {
                    found.insert(driver.sources[source].first_file + file, time);
                }
            }
        }
        Ok(found)
    }

    fn derive(
        &self,
        plan: impl FnOnce(&Driver) -> datafusion::common::Result<LogicalPlan>,
    ) -> Result<Self> {
        let driver = self.driver().ok_or("no driver").or_bug()?;
        let failed = |error| -> Error {
            errors::planning(
                error,
                self.resolved.path.as_deref(),
                &self.resolved.spellings,
            )
        };
        self.with_plan(plan(driver).map_err(failed)?)
    }

    fn with_plan(&self, plan: LogicalPlan) -> Result<Self> {
        let resolved = ResolvedPlan {
            plan,
            ..self.resolved.clone()
        };
        let prepared = PreparedPlan::new(&self.state, &resolved)?;
        Ok(self.with_plans(resolved, prepared))
    }

    pub(super) fn with_plans(&self, resolved: ResolvedPlan, prepared: PreparedPlan) -> Self {
        Self {
            state: Arc::clone(&self.state),
            runtime: self.runtime.clone(),
            cluster: self.cluster.clone(),
            stop: self.stop.clone(),
            prepared,
            resolved,
            driver: self.driver.clone(),
            lookups: self.lookups.clone(),
            varying_columns: Vec::new(),
        }
    }

    /// What to read of each driving source: only `files`, if any are given. Those that are also in
    /// `digested` get a digest on the way.
    pub(super) fn select(&self, files: Option<&[usize]>, digested: &BTreeSet<usize>) -> Selection {
        let (Some(driver), Some(files)) = (self.driver(), files) else {
            return Selection::default();
        };
        let choose = |(source, files): (&DrivingSource, Vec<usize>)| {
            let own = files.iter().copied();
            let digested: BTreeSet<_> = own
                .filter(|file| digested.contains(&(source.first_file + file)))
                .collect();
            let digester = (!digested.is_empty())
                .then(|| Arc::new(Digester::new(source.columns.clone(), digested)));
            ChosenFiles {
                source: Arc::clone(&source.source),
                first: source.first_file,
                files,
                digester,
            }
        };
        let chosen = driver.sources.iter().zip(driver.split(files)).map(choose);
        Selection {
            chosen: chosen.map(Arc::new).collect(),
            lines: None,
        }
    }
}
