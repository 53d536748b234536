//! A query's driving source: the one that gives its ingest column, or its events' times. Every
//! other table that it reads is a lookup.
//!
//! [`lineage`] finds it in the plan. [`plans`] then makes the plans that read its rows as they were
//! delivered, and that mark which rows of the result come from which.

mod lineage;
pub(crate) mod plans;

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::datatypes::{Field, Schema};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::logical_expr::{Expr, LogicalPlan};
use everwas_core::rows::hash;
use everwas_source::{FILE_NAME, FILE_TIME, LooseFile, Source, SourceFile, Wanted};

use self::lineage::Origin;
use crate::planner::is_repeatable;
use crate::source_table::SourceTable;
use crate::to_spark::Verbatim;

/// A query's driving source, or the several of a union.
#[expect(clippy::struct_excessive_bools, reason = "they are independent facts")]
pub struct Driver {
    /// The sources.
    pub sources: Vec<DrivingSource>,
    /// The files of one source after another.
    pub files: Vec<DriverFile>,
    /// Whether each file gives the same rows of the result whatever the others hold, so that it can
    /// be read alone.
    pub is_row_wise: bool,
    /// Whether each row gives a row of the result.
    pub keeps_rows: bool,
    /// Whether a row's time comes from the path of its file alone.
    pub is_dated: bool,
    /// Whether the query does more with `_file_name` than pass it on, so that equal rows in files
    /// of other names may give other results.
    pub interprets_file_names: bool,
    /// Whether the query reads `_file_time`.
    pub reads_file_time: bool,
    /// The fingerprint of the expression that gives a row its time.
    pub times: String,
    origins: Vec<Origin>,
}

/// One driving source.
pub struct DrivingSource {
    pub(crate) source: Arc<Source>,
    /// The place of its first file among the [`Driver::files`].
    pub first_file: usize,
    /// The columns that the query reads of it, as they were delivered.
    pub(crate) columns: Vec<Wanted>,
    /// The place of its first scan among the driver's origins.
    origin: usize,
}

/// A file of a driving source. A table of a database or a catalog counts as one file.
#[derive(Clone, Debug, Default)]
pub struct DriverFile {
    /// Its name in the source, after the source's own if there are several.
    pub name: String,
    /// A text that changes when its rows may have. Empty if nothing tells.
    pub signature: String,
    /// The place of its source among the [`Driver::sources`].
    pub source: usize,
    /// Its size and time, unless it belongs to a table.
    pub loose: Option<LooseFile>,
}

/// What a plan reads, in its subqueries too.
#[derive(Default)]
pub(crate) struct Reads {
    /// The source of each scan.
    scans: Vec<Arc<Source>>,
    /// The names of the columns in its expressions.
    names: BTreeSet<String>,
    /// Whether the clock or chance has a say in any value.
    varies: bool,
    /// Whether they may have a say in which rows there are.
    varies_in_rows: bool,
}

impl Reads {
    pub(crate) fn of(plan: &LogicalPlan) -> Self {
        let mut reads = Self::default();
        reads.add(plan, true, true);
        reads
    }

    /// `is_top` says that nothing above `plan` picks rows, and `is_whole` that all its columns are
    /// used. No expression need name them: a `SELECT` of a table's columns as they are has no projection.
    fn add(&mut self, plan: &LogicalPlan, is_top: bool, is_whole: bool) {
        let is_top = is_top
            && matches!(
                plan,
                LogicalPlan::Projection(_)
                    | LogicalPlan::SubqueryAlias(_)
                    | LogicalPlan::Union(_)
                    | LogicalPlan::TableScan(_)
            );
        for expr in plan.expressions() {
            self.names.extend(
                expr.column_refs()
                    .into_iter()
                    .map(|column| column.name.clone()),
            );
            if !is_repeatable(&expr) {
                self.varies = true;
                self.varies_in_rows |= !is_top;
            }
        }
        match plan {
            LogicalPlan::TableScan(scan) => {
                if is_whole {
                    let columns = scan.projected_schema.fields().iter();
                    self.names
                        .extend(columns.map(|it| it.name().to_lowercase()));
                }
                self.scans
                    .extend(SourceTable::of(scan).map(|table| Arc::clone(&table.source)));
                if let Some(written) = Verbatim::of(scan).and_then(|query| query.written.clone()) {
                    self.add(&written, is_top, true);
                }
            }
            LogicalPlan::Subquery(subquery) => {
                for outer in &subquery.outer_ref_columns {
                    if let Expr::OuterReferenceColumn(_, column) = outer {
                        self.names.insert(column.name.clone());
                    }
                }
            }
            _ => {}
        }
        let _ = plan.apply_subqueries(|subquery| {
            self.add(subquery, false, true);
            Ok(TreeNodeRecursion::Continue)
        });
        let is_whole = match plan {
            LogicalPlan::Projection(_) | LogicalPlan::Aggregate(_) => false,
            LogicalPlan::Union(_) | LogicalPlan::Distinct(_) | LogicalPlan::RecursiveQuery(_) => {
                true
            }
            _ => is_whole,
        };
        for input in plan.inputs() {
            self.add(input, is_top, is_whole);
        }
    }

    /// The positions of the plan's columns that may differ when the same rows are read again.
    pub(crate) fn varying_columns(&self, plan: &LogicalPlan) -> Vec<usize> {
        if !self.varies && !self.names.contains(FILE_NAME) {
            return Vec::new();
        }
        (0..plan.schema().fields().len())
            .filter(|index| lineage::varies(plan, *index))
            .collect()
    }

    /// Whether a row that the query leaves out today may be in its result tomorrow, though no table
    /// has changed.
    pub(crate) fn varies_in_rows(&self) -> bool {
        self.varies_in_rows
    }
}

impl Driver {
    /// The driving source of the column at `index` of `plan`. `None` unless each of its values
    /// comes from one row of a source, as it does not with `max(loaded_at)` or a constant.
    pub(crate) fn find(plan: &LogicalPlan, index: usize, reads: &Reads) -> Option<Self> {
        let origins = lineage::trace(plan, index)?;
        let mut sources = Vec::<DrivingSource>::new();
        for (place, origin) in origins.iter().enumerate() {
            let source = &origin.table.source;
            match sources
                .iter()
                .find(|known| Arc::ptr_eq(&known.source, source))
            {
                // A row cannot have two times.
                Some(known) if origins[known.origin].trail.expr != origin.trail.expr => {
                    return None;
                }
                Some(_) => {}
                None => sources.push(DrivingSource {
                    source: Arc::clone(source),
                    first_file: 0,
                    columns: source
                        .content_columns(|name| reads.names.contains(&name.to_lowercase())),
                    origin: place,
                }),
            }
        }
        let files = list_files(&mut sources);

        let is_driving =
            |source: &&Arc<Source>| sources.iter().any(|own| Arc::ptr_eq(&own.source, source));
        let is_also_lookup = reads.scans.iter().filter(is_driving).count() > origins.len();
        // A table that has no files cannot be left out of a union.
        let can_choose = sources.len() == 1 || files.iter().all(|file| !file.signature.is_empty());
        let is_dated = |origin: &Origin| {
            origin
                .trail
                .expr
                .column_refs()
                .iter()
                .all(|column| origin.table.source.is_path_column(&column.name))
        };
        Some(Self {
            is_row_wise: can_choose
                && !is_also_lookup
                && origins.iter().all(|origin| origin.trail.is_row_wise),
            keeps_rows: origins.iter().all(|origin| origin.trail.keeps_rows),
            is_dated: origins.iter().all(is_dated),
            interprets_file_names: reads.names.contains(FILE_NAME)
                && lineage::interprets_file_names(plan),
            reads_file_time: reads.names.contains(FILE_TIME),
            times: hash::fingerprint(
                origins
                    .iter()
                    .map(plans::time_text)
                    .collect::<BTreeSet<_>>(),
            ),
            sources,
            files,
            origins,
        })
    }

    /// The fingerprint of those of `all` that are lookups. `None` if one does not tell when it
    /// changes.
    pub(crate) fn lookups(&self, all: &[Arc<Source>]) -> Option<String> {
        let mut files = Vec::new();
        for source in all {
            if !self
                .sources
                .iter()
                .any(|own| Arc::ptr_eq(&own.source, source))
            {
                let describe =
                    |file: SourceFile| format!("{} {} {}", source.name, file.name, file.signature);
                files.extend(source.files()?.into_iter().map(describe));
            }
        }
        Some(hash::fingerprint(files))
    }

    /// For each source, those of `files` that are its own, by their places in it.
    pub(crate) fn split(&self, files: &[usize]) -> Vec<Vec<usize>> {
        let mut own = vec![Vec::new(); self.sources.len()];
        for file in files {
            let source = self.files[*file].source;
            let place = file - self.sources[source].first_file;
            // A table of a catalog has no file to read.
            if place < self.sources[source].source.file_count() {
                own[source].push(place);
            }
        }
        own
    }
}

/// The files of all the sources. It sets where each source's start.
fn list_files(sources: &mut [DrivingSource]) -> Vec<DriverFile> {
    let are_several = sources.len() > 1;
    let mut files = Vec::new();
    for (place, driving) in sources.iter_mut().enumerate() {
        let source = &driving.source;
        driving.first_file = files.len();
        let Some(listed) = source.files() else {
            files.push(DriverFile {
                name: source.name.clone(),
                source: place,
                ..DriverFile::default()
            });
            continue;
        };
        for (index, SourceFile { name, signature }) in listed.into_iter().enumerate() {
            let name = if are_several {
                DriverFile::name_among_several(&source.name, &name)
            } else {
                name
            };
            files.push(DriverFile {
                name,
                signature,
                source: place,
                loose: source.loose_file(index),
            });
        }
    }
    files
}

impl DriverFile {
    /// What a file of `source` is called if the query has further driving sources.
    pub fn name_among_several(source: &str, file: &str) -> String {
        format!("{source}/{file}")
    }
}

impl DrivingSource {
    /// What queries call it.
    pub fn name(&self) -> &str {
        &self.source.name
    }

    /// The columns that the query reads of it, in the types in which they were delivered.
    pub fn read_columns(&self) -> Schema {
        schema_of(&self.columns)
    }

    /// All its columns, in those types.
    pub fn all_columns(&self) -> Schema {
        schema_of(&self.source.content_columns(|_| true))
    }
}

fn schema_of(columns: &[Wanted]) -> Schema {
    let field = |column: &Wanted| Field::new(&column.name, column.data_type.clone(), true);
    Schema::new(columns.iter().map(field).collect::<Vec<_>>())
}
