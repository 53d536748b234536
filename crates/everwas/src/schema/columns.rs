//! Fits the query's columns to the table's.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, new_null_array};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use everwas_core::error::{Error, Result};
use everwas_core::rows::times;
use everwas_core::warning::{Warning, WarningCode};
use everwas_core::{rows, types};
use everwas_rules::model::{Stores, Validity};
use everwas_rules::names;
use everwas_rules::renames::Renames;
use everwas_rules::time::Grain;
use everwas_sql::Query;
use everwas_table::Table;

use super::lookup::{data_columns, position};
use super::widen::{Conversion, Widening};
use super::{renamed, versions, widen};
use crate::project::ProjectModel;

/// The table's columns after a run, and how they differ from those before it.
pub(crate) struct Columns {
    /// The table's columns after this run.
    pub table: SchemaRef,
    /// The columns of `table` without those that a history adds.
    pub data: SchemaRef,
    /// The columns that the table gains.
    pub new: Vec<String>,
    /// The columns that the query no longer gives.
    pub gone: Vec<String>,
    /// The columns that have had no value yet, and so no type.
    pub untyped: Vec<String>,
    /// The stored columns that get other names.
    pub renames: Renames,
    /// The changes of type that stored rows need.
    pub widenings: Vec<Widening>,
    /// For each column of `data`, its position in the query.
    sources: Vec<Option<usize>>,
    /// The columns whose text is read as a time.
    times: Vec<String>,
    /// For each column of `data`, whether it may be widened to text.
    may_be_text: Vec<bool>,
}

/// Why the query's values cannot go into a column as it is.
pub(crate) enum Misfit {
    /// They would fit after this widening.
    Outgrown(Widening),
    Failed(Error),
}

impl From<Error> for Misfit {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// Whether the table takes the query's columns, rather than keeping its own.
pub(crate) fn starts_afresh(model: &ProjectModel, table: &Table) -> bool {
    model.definition.kind.traits().stores == Stores::NewestBatch
        || table.state.contents.frozen.is_none()
}

impl Columns {
    /// Fits the columns of `query` to the table's. `widenings` are those that earlier attempts
    /// found to be needed.
    pub(crate) fn fit(
        model: &ProjectModel,
        table: &Table,
        query: &Schema,
        widenings: &[Widening],
    ) -> Result<Self> {
        let validity = model
            .definition
            .kind
            .history()
            .map(|history| &history.validity);
        check_names(model, query, validity)?;
        let afresh = starts_afresh(model, table);
        // With no row stored, a type was only a guess from an empty file.
        let may_retype =
            afresh || (table.files.is_empty() && table.state.contents.journal.is_empty());
        let renames = renamed::for_query(&model.definition, table, query);
        let before = renamed::schema(&table.schema, &renames);
        let mut fields: Vec<Field> = Vec::new();
        let mut untyped = Vec::new();
        if !afresh {
            renamed::check(&model.definition, table)?;
            fields.extend(before.fields().iter().map(|field| (**field).clone()));
            untyped.clone_from(&table.state.contents.untyped_columns);
            renames.apply(&mut untyped);
        }
        let mut new = Vec::new();
        let mut widenings = widenings.to_vec();

        let index = names::Index::of(before.fields().iter().map(|field| field.name()));
        for given in query.fields() {
            let stored = index.find(given.name());
            let has_values = !given.data_type().is_null();
            let among_untyped = untyped
                .iter()
                .position(|name| names::same(name, given.name()));
            if has_values && let Some(index) = among_untyped {
                // Its first values give it a type, which comes before any other widening.
                let name = untyped.remove(index);
                if let Some(widening) = Widening::from_nothing(name, first_type(model, given)?) {
                    widenings.insert(0, widening);
                }
            } else if stored.is_none() && !has_values && first_type(model, given)?.is_string() {
                untyped.push(given.name().clone());
            }
            let data_type = match stored.map(|index| before.field(index).data_type()) {
                Some(stored) if !may_retype || !has_values => stored.clone(),
                _ => first_type(model, given)?,
            };
            if !afresh && let Some(index) = stored {
                fields[index].set_data_type(data_type);
            } else {
                if !afresh {
                    new.push(given.name().clone());
                }
                fields.push(Field::new(given.name(), data_type, true));
            }
        }
        if afresh && let Some(validity) = validity {
            fields.extend(versions::fields(validity));
        }
        for widening in &widenings {
            for field in &mut fields {
                if *field.name() == widening.column {
                    field.set_data_type(widening.to.clone());
                }
            }
        }

        let table = Arc::new(Schema::new(fields));
        let data = data_columns(&table, validity);
        let sources: Vec<_> = data
            .fields()
            .iter()
            .map(|field| position(query, field.name()))
            .collect();
        let gone = data
            .fields()
            .iter()
            .zip(&sources)
            .filter(|(_, source)| source.is_none());
        let gone = gone.map(|(field, _)| field.name().clone()).collect();
        let times = model
            .definition
            .time_columns()
            .map(|(_, column)| column.text.clone())
            .collect();
        Ok(Self {
            may_be_text: vec![false; sources.len()],
            table,
            data,
            renames,
            new,
            gone,
            untyped,
            widenings,
            sources,
            times,
        })
    }

    /// Lets the columns that `query` casts be widened to text, or all of them if the run is forced.
    pub(crate) fn with_text_allowed(mut self, query: &Query, force: bool) -> Self {
        let may_be_text = |at: &Option<usize>| force || at.is_some_and(|at| query.is_cast(at));
        self.may_be_text = self.sources.iter().map(may_be_text).collect();
        self
    }

    /// What the stored rows need.
    pub(crate) fn conversion(&self) -> Conversion<'_> {
        Conversion {
            renames: &self.renames,
            widenings: &self.widenings,
        }
    }

    /// The position in the query of a column of `data`. `None` if the query no longer gives it.
    pub(crate) fn source(&self, column: usize) -> Option<usize> {
        self.sources[column]
    }

    /// Whether text in this column is read as a time.
    pub(crate) fn is_time(&self, name: &str) -> bool {
        self.times.iter().any(|time| names::same(time, name))
    }

    /// Converts rows of the query to the columns and types of `data`.
    pub(crate) fn conform(&self, chunk: &RecordBatch) -> Result<RecordBatch, Misfit> {
        let columns = self
            .sources
            .iter()
            .enumerate()
            .map(|(column, source)| match source {
                Some(source) => self.conform_column(column, chunk.column(*source)),
                None => Ok(new_null_array(
                    self.data.field(column).data_type(),
                    chunk.num_rows(),
                )),
            });
        Ok(rows::batch(
            &self.data,
            columns.collect::<Result<_, _>>()?,
            chunk.num_rows(),
        )?)
    }

    /// Converts the query's values to the type of a column of `data`. Values that need a wider
    /// column restart the run.
    pub(crate) fn conform_column(
        &self,
        column: usize,
        values: &ArrayRef,
    ) -> Result<ArrayRef, Misfit> {
        let field = self.data.field(column);
        let name = field.name();
        let stored = field.data_type();
        let given = values.data_type();
        if given.is_string() && self.is_time(name) {
            let read =
                types::convert(values, &times::data_type(Grain::Timestamp)).map_err(|error| {
                    Error::input(format!("`{name}` must hold times: {error}"))
                        .with_hint("convert it in the query, as with `to_timestamp`")
                        .with_source(error)
                })?;
            return self.conform_column(column, &read);
        }
        if *stored == DataType::BinaryView && has_uuid(values) {
            let message = format!("`{name}` is stored as bytes, but the query now gives UUIDs");
            let name = names::identifier(name);
            let error = Error::input(message).with_hint(format!(
                "for their 16 bytes, select `decode(replace({name}, '-', ''), 'hex') AS {name}` in \
                 DataFusion's SQL; for the bytes of their text, cast them to BINARY"
            ));
            return Err(error.into());
        }
        if let Some(fitted) = widen::without_loss(values, stored) {
            return Ok(fitted);
        }
        if let Some(widening) = Widening::for_values(field, values) {
            return Err(Misfit::Outgrown(widening));
        }
        let to_text = Widening::to_text(field, given);
        if let Some(widening) = to_text.clone().filter(|_| self.may_be_text[column]) {
            return Err(Misfit::Outgrown(widening));
        }
        let example = (0..values.len())
            .find(|row| widen::without_loss(&values.slice(*row, 1), stored).is_none());
        let example = rows::text::quoted(values, example.unwrap_or(0));
        let stored = types::sql_name(stored);
        let given = types::sql_name(given);
        Err(Misfit::Failed(
            Error::input(format!(
                "`{name}` is stored as {stored}, but the query now gives {given}, and {example} \
                 does not convert without loss"
            ))
            .with_hint(if to_text.is_some() {
                "fix the value; to make the column text, cast it to STRING or pass `--force`".into()
            } else {
                format!(
                    "fix the value, cast the column to STRING to make it text, or give it another \
                     name to start a new one; to store it as {given} from the start, cast it and \
                     give the model another name"
                )
            }),
        ))
    }

    /// Says which columns have gone, and which new one may be the same under another name.
    pub(crate) fn warnings(&self, gone_before: &[String]) -> Vec<Warning> {
        let type_of = |name: &str| self.data.field_with_name(name).ok().map(Field::data_type);
        let warning = |gone: &String| {
            let mut warning = format!(
                "the query no longer gives `{gone}`; it stays in the table, NULL in new rows, and \
                 is not compared"
            );
            let alike: Vec<_> = self
                .new
                .iter()
                .filter(|new| type_of(new) == type_of(gone))
                .map(String::as_str)
                .collect();
            let renamed = names::nearest(gone, self.new.iter().map(String::as_str));
            let only_alike = match alike[..] {
                [only] if !gone_before.contains(gone) => Some(only),
                _ => None,
            };
            if let Some(new) = renamed.or(only_alike) {
                let new = names::identifier(new);
                let gone = names::identifier(gone);
                warning = format!(
                    "{warning}. If it was renamed, `everwas undo` this run and give the model's \
                     kind `renamed_columns [{gone} AS {new}]`"
                );
            }
            Warning::new(WarningCode::ColumnGone, warning)
        };
        self.gone
            .iter()
            .filter(|gone| !gone_before.contains(gone))
            .map(warning)
            .collect()
    }
}

/// Whether the first of `values` is the text of a UUID, which can stand for two different bytes.
fn has_uuid(values: &ArrayRef) -> bool {
    let first = (values.as_string_view_opt()).and_then(|texts| texts.iter().flatten().next());
    first.is_some_and(|text| text.contains('-') && uuid::Uuid::try_parse(text).is_ok())
}

/// Fails if the query has a column whose name is taken, or lacks a time column that the model
/// names.
fn check_names(model: &ProjectModel, query: &Schema, validity: Option<&Validity>) -> Result<()> {
    let known = || query.fields().iter().map(|field| field.name().as_str());
    if let Some(name) = known().find(|name| rows::is_reserved(name)) {
        return Err(Error::project(format!(
            "the column `{name}` has a name that everwas keeps for itself"
        ))
        .with_hint("rename it with `AS`"));
    }
    if let Some(name) = validity
        .into_iter()
        .flat_map(Validity::names)
        .find(|name| position(query, name).is_some())
    {
        return Err(Error::project(format!(
            "the query has a column `{name}`, and the history adds one of that name"
        ))
        .with_hint(
            "rename the query's with `AS`, or the history's with an option such as \
             `valid_from_name`",
        ));
    }
    match model
        .definition
        .time_columns()
        .find(|(_, column)| position(query, &column.text).is_none())
    {
        Some((option, column)) => Err(Error::project(format!(
            "`{option}` is `{}`, but the query has no such column",
            column.text
        ))
        .with_hint(names::suggestion(&column.text, "query's columns", known()))
        .at(&model.path, column.at)),
        None => Ok(()),
    }
}

/// The type of a column that the table does not have yet.
fn first_type(model: &ProjectModel, given: &Field) -> Result<DataType> {
    let time = model
        .definition
        .time_columns()
        .find(|(_, column)| names::same(&column.text, given.name()));
    match (time, given.data_type()) {
        (None, DataType::Null) => Ok(DataType::Utf8View),
        (None, data_type) => Ok(data_type.clone()),
        (_, data_type) if times::grain(data_type).is_some() => Ok(data_type.clone()),
        // Windows of dates and of timestamps differ, so that choice is the user's.
        (Some((option, _)), data_type)
            if data_type.is_null() || (data_type.is_string() && option != "time_column") =>
        {
            Ok(times::data_type(Grain::Timestamp))
        }
        (Some((option, column)), data_type) => Err(Error::project(format!(
            "`{option}` needs a DATE or a TIMESTAMP, but `{}` is {}",
            given.name(),
            types::sql_name(data_type)
        ))
        .with_hint("convert it in the query, with `::DATE`, `::TIMESTAMP` or `to_timestamp`")
        .at(&model.path, column.at)),
    }
}
