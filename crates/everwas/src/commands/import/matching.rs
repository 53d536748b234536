//! Pairs the old table's columns with the query's.

use arrow::array::{ArrayRef, new_empty_array};
use arrow::datatypes::{DataType, Field, FieldRef, Schema};
use everwas_core::error::{Error, Result};
use everwas_core::types;
use everwas_core::warning::{Warning, WarningCode};
use everwas_rules::import::{dlt_variant_of, same_to_dlt};
use everwas_rules::intervals::Interval;
use everwas_rules::names;
use everwas_rules::time::DAY;
use everwas_sql::Query;
use parking_lot::Mutex;

use super::Import;
use super::bookkeeping::{Bookkeeping, OldColumn};
use super::old::OldTable;
use super::options::Tool;
use crate::schema::bound::BoundModel;
use crate::schema::columns::Columns;
use crate::schema::lookup::position;
use crate::schema::widen::Widening;
use crate::words::{listed, shell_word};

/// Which old columns hold the values of each column of the new table.
pub(super) struct Matching {
    /// The query's columns, and then those that only the old table has.
    pub schema: Schema,
    /// For each of these, the old columns that hold its values. A row has a value in at most one.
    pub origins: Vec<Vec<FieldRef>>,
    /// How the old `FLOAT` columns become the query's `DOUBLE` ones.
    pub floats: Vec<Widening>,
    /// The columns that only the old table has.
    pub gone: Vec<String>,
    /// The old columns that the history works out again.
    replaced: Vec<String>,
    label: String,
}

impl Matching {
    pub(super) fn new(
        import: &Import<'_>,
        old: &OldTable,
        bookkeeping: &Bookkeeping,
    ) -> Result<Self> {
        let now = import.engine.now;
        // Any range of time gives the query's columns.
        let any = import.reads_intervals.then_some(Interval {
            start: now.plus_micros(-DAY),
            end: now,
        });
        let mut query = import
            .engine
            .session_for(any)
            .plan_model(import.model, None)?;
        let mut unmatched = bookkeeping.others.clone();
        let mut origins = pair(import.options.tool, &query.schema(), &mut unmatched);

        // As in a run, a column that the history holds as text stays text on a day when all its
        // cells are numbers.
        let is_text = |index: &usize| {
            origins[*index]
                .iter()
                .any(|field| field.data_type().is_string())
        };
        let times: Vec<_> = import
            .model
            .definition
            .time_columns()
            .map(|(_, column)| &column.text)
            .collect();
        let is_time = |index: &usize| {
            times
                .iter()
                .any(|name| names::same(name, query.schema().field(*index).name()))
        };
        let texts: Vec<_> = (0..origins.len())
            .filter(|index| is_text(index) && !is_time(index))
            .collect();
        query.keep_as_text(&texts)?;

        let mut fields = Vec::new();
        for (given, origins) in query.schema().fields().iter().zip(&mut origins) {
            let is_row_time = import
                .history
                .updated_at
                .as_ref()
                .is_some_and(|at| names::same(&at.text, given.name()));
            if is_row_time && origins.is_empty() {
                origins.extend(bookkeeping.updated_at.clone());
            }
            // A column for which the query has no values takes the old type.
            let typed = match origins.first() {
                Some(origin) if given.data_type().is_null() && !is_row_time => origin,
                Some(_) | None => given,
            };
            fields.push(Field::new(given.name(), typed.data_type().clone(), true));
        }
        let floats = floats(&query, &origins)?;
        let mut this = Self {
            schema: Schema::empty(),
            origins,
            floats,
            gone: Vec::new(),
            replaced: Vec::new(),
            label: old.label.clone(),
        };
        for column in unmatched.into_iter().filter(|column| !column.is_tools) {
            // The flag follows from the ends. The old values of any other added column would be
            // lost.
            let flag = import.history.validity.current_flag_name.as_ref();
            if flag.is_some_and(|name| names::same(name, &column.name)) {
                this.replaced.push(column.name);
                continue;
            }
            this.check_keepable(import, &column)?;
            fields.push(Field::new(
                &column.name,
                column.field.data_type().clone(),
                true,
            ));
            this.origins.push(vec![column.field]);
            this.gone.push(column.name);
        }
        this.schema = Schema::new(fields);
        Ok(this)
    }

    /// Fails on a column that the query lacks, unless the table can simply keep it.
    fn check_keepable(&self, import: &Import<'_>, column: &OldColumn) -> Result<()> {
        let name = &column.name;
        let label = &self.label;
        let (problem, hint) = if import
            .history
            .validity
            .names()
            .any(|added| names::same(added, name))
        {
            ("the history adds one of that name", "`--rename` it")
        } else if types::stored_type(column.field.data_type()).is_none() {
            (
                "a Delta table cannot hold its type",
                "cast it in a view and import that",
            )
        } else if import.options.tool == Tool::Databricks && name.starts_with("__") {
            (
                "it may be the hidden table behind a target, with rows that are no versions",
                "export the target itself",
            )
        } else if import.options.tool == Tool::Dbt && is_like_a_marker(column) {
            (
                "it looks like a renamed `dbt_is_deleted`",
                "`--rename` it to that, or to another name if it is data",
            )
        } else {
            return Ok(());
        };
        Err(Error::input(format!(
            "`{label}` has a column `{name}` that the query lacks, and {problem}"
        ))
        .with_hint(format!("{hint}, or leave it out with `--drop`")))
    }

    /// The query's columns that the old table lacks and a snapshot could fill.
    pub(super) fn lacking(&self, bound: &BoundModel) -> Vec<String> {
        let is_lacking =
            |index: &usize| self.origins[*index].is_empty() && Some(*index) != bound.ingest;
        (0..self.origins.len())
            .filter(is_lacking)
            .map(|index| self.schema.field(index).name().clone())
            .collect()
    }

    /// Fails if the old table lacks what versions are told apart by, and returns warnings about
    /// other differences.
    pub(super) fn check(
        &self,
        import: &Import<'_>,
        bound: &BoundModel,
        columns: &Columns,
    ) -> Result<Vec<Warning>> {
        let label = &self.label;
        let mut lacking = self.lacking(bound);
        let row_time = bound.row_time.map(|index| bound.data.field(index).name());
        // An event's time is its version's start.
        lacking.retain(|name| !(import.is_events() && Some(name) == row_time));
        let by_time = import.snapshot_rules().is_some_and(|rules| rules.by_time);
        let mut needed: Vec<_> = bound
            .key_columns
            .iter()
            .map(|field| (field.name(), "unique_key"))
            .collect();
        if by_time && let Some(name) = row_time {
            needed.push((name, "updated_at_name"));
        }
        if let Some((name, option)) = needed.into_iter().find(|(name, _)| lacking.contains(name)) {
            let old =
                names::nearest(name, self.gone.iter().map(String::as_str)).unwrap_or("COLUMN");
            return Err(Error::input(format!(
                "`{label}` has no column `{name}`, which `{option}` needs"
            ))
            .with_hint(format!(
                "name it with `--rename {}`, or compute it in a view and import that",
                shell_word(format_args!("{old}={name}"))
            )));
        }

        let inputs = bound.detector.inputs();
        let compared: Vec<_> = lacking
            .iter()
            .filter(|name| inputs.iter().any(|input| input.name() == *name))
            .collect();
        let mut warnings = Vec::new();
        let mut warn = |code, names: Vec<&String>, message: &dyn Fn(String) -> String| {
            if !names.is_empty() {
                let names = listed(names.iter().map(|name| format!("`{name}`")));
                warnings.push(Warning::new(code, message(names)));
            }
        };
        warn(
            WarningCode::ImportColumnKept,
            self.gone.iter().collect(),
            &|names| {
                format!(
                    "the query lacks {names}, which the table keeps, NULL in new rows; if that is \
                     a mistake, `everwas undo` this and pass `--rename` or `--drop`"
                )
            },
        );
        warn(
            WarningCode::ImportColumnMissing,
            lacking.iter().collect(),
            &|names| format!("`{label}` lacks {names}, so the imported versions have NULL there"),
        );
        if !import.model.definition.backfill && !import.is_events() {
            warn(WarningCode::ImportOpensVersions, compared, &|names| {
                format!(
                    "the first run gives a new version to each key with a value in {names}; with \
                     `on_new_column 'backfill'` it fills the open versions instead"
                )
            });
        }
        warn(
            WarningCode::ImportColumnReplaced,
            self.replaced.iter().collect(),
            &|names| format!("the old values of {names} give way to the history's own"),
        );
        warnings.extend(columns.widenings.iter().filter_map(|widening| {
            let given = self
                .schema
                .field(position(&self.schema, &widening.column)?)
                .data_type();
            let name = &widening.column;
            let stored = types::sql_name(&widening.to);
            let given = types::sql_name(given);
            Some(Warning::new(
                WarningCode::ImportColumnWidened,
                format!(
                    "`{name}` is stored as {stored}, as its old values do not fit the query's \
                     {given}"
                ),
            ))
        }));
        Ok(warnings)
    }
}

/// How each old `FLOAT` column becomes the query's `DOUBLE`. A `FLOAT` stands for two `DOUBLE`s,
/// and the query's values show which of them it will give.
fn floats(query: &Query, origins: &[Vec<FieldRef>]) -> Result<Vec<Widening>> {
    let mut widenings = Vec::new();
    for (index, (given, origins)) in query.schema().fields().iter().zip(origins).enumerate() {
        if *given.data_type() != DataType::Float64
            || origins
                .iter()
                .all(|old| *old.data_type() != DataType::Float32)
        {
            continue;
        }
        let fullest = Mutex::new(new_empty_array(&DataType::Float64));
        query.read(None, Some(&[index]), &|_, chunk| {
            let mut fullest = fullest.lock();
            let count = |values: &ArrayRef| values.len() - values.null_count();
            if count(chunk.column(0)) > count(&fullest) {
                *fullest = chunk.column(0).clone();
            }
            Ok::<_, Error>(())
        })?;
        widenings.extend(Widening::for_values(
            &Field::new(given.name(), DataType::Float32, true),
            &fullest.into_inner(),
        ));
    }
    Ok(widenings)
}

/// Whether a column looks like a renamed delete marker. Taken for data, it would turn each delete
/// into a version.
fn is_like_a_marker(OldColumn { name, field, .. }: &OldColumn) -> bool {
    let is_flag = field.data_type().is_string() || *field.data_type() == DataType::Boolean;
    is_flag && name == field.name() && name.to_lowercase().ends_with("deleted")
}

/// Takes out of `old` the columns that hold the values of each of the query's.
fn pair(tool: Tool, query: &Schema, old: &mut Vec<OldColumn>) -> Vec<Vec<FieldRef>> {
    let mut take_only = |test: &dyn Fn(&OldColumn) -> bool| {
        let found: Vec<_> = (0..old.len()).filter(|index| test(&old[*index])).collect();
        (found.len() == 1).then(|| old.remove(found[0]))
    };
    let names = || query.fields().iter().map(|field| field.name());
    let mut paired: Vec<_> = names()
        .map(|name| take_only(&|old| names::same(&old.name, name)))
        .collect();
    if tool == Tool::Dlt {
        for (found, name) in paired.iter_mut().zip(names()) {
            if found.is_none() {
                *found = take_only(&|old| !old.is_tools && same_to_dlt(&old.name, name));
            }
        }
    }
    let with_variants = |found: Option<OldColumn>| {
        let Some(found) = found else {
            return Vec::new();
        };
        let is_variant = |other: &mut OldColumn| {
            tool == Tool::Dlt
                && dlt_variant_of(&other.name)
                    .is_some_and(|base| names::same(base, found.field.name()))
        };
        let variants: Vec<_> = old.extract_if(.., is_variant).collect();
        [found]
            .into_iter()
            .chain(variants)
            .map(|column| column.field)
            .collect()
    };
    paired.into_iter().map(with_variants).collect()
}
