//! Tells a tool's own columns from the data.

use arrow::datatypes::FieldRef;
use everwas_core::error::{Error, Result};
use everwas_rules::names;

use super::Import;
use super::old::OldTable;
use super::options::Tool;
use crate::schema::lookup::position;

/// A column of the old table.
#[derive(Clone)]
pub(super) struct OldColumn {
    /// Its name after `--rename`.
    pub name: String,
    pub field: FieldRef,
    /// Whether the tool wrote it for its own use. It is then kept only if the query has it too.
    pub is_tools: bool,
}

/// The old table's columns, by what the tool used them for.
pub(super) struct Bookkeeping {
    pub from: FieldRef,
    pub to: FieldRef,
    /// The column that is true on a row that stands for a delete.
    pub marker: Option<FieldRef>,
    /// The column that is set on a row of a bitemporal table that is no longer believed.
    pub corrected_at: Option<FieldRef>,
    /// The source's time of each row, for a query whose `updated_at` the old table lacks.
    pub updated_at: Option<FieldRef>,
    /// All columns but the start and the end.
    pub others: Vec<OldColumn>,
}

impl Bookkeeping {
    pub(super) fn find(import: &Import<'_>, old: &OldTable) -> Result<Self> {
        let tool = import.options.tool;
        let validity = &import.history.validity;
        let mut others = renamed(import, old)?;
        let usual = span_names(tool);
        let mut take = |usual: &str, models: &str, what: &str| {
            let candidates = if tool == Tool::Sqlmesh {
                [models, usual]
            } else {
                [usual, models]
            };
            let found = candidates
                .iter()
                .find_map(|name| others.iter().position(|old| names::same(&old.name, name)));
            found
                .map(|index| others.remove(index).field)
                .ok_or_else(|| no_span(old, usual, what))
        };
        let from = take(usual[0], &validity.valid_from_name, "start")?;
        let to = take(usual[1], &validity.valid_to_name, "end")?;
        let of = |owner: Tool, name: &str| {
            others
                .iter()
                .find(|old| tool == owner && names::same(&old.name, name))
                .map(|old| old.field.clone())
        };
        Ok(Self {
            marker: of(Tool::Dbt, "dbt_is_deleted"),
            corrected_at: of(Tool::Databricks, "__system_end_at"),
            updated_at: of(Tool::Dbt, "dbt_updated_at")
                .or((tool == Tool::Databricks).then(|| from.clone())),
            from,
            to,
            others,
        })
    }
}

fn span_names(tool: Tool) -> [&'static str; 2] {
    match tool {
        Tool::Dbt => ["dbt_valid_from", "dbt_valid_to"],
        Tool::Dlt => ["_dlt_valid_from", "_dlt_valid_to"],
        Tool::Databricks => ["__START_AT", "__END_AT"],
        Tool::Sqlmesh => ["valid_from", "valid_to"],
    }
}

fn is_tools(tool: Tool, name: &str) -> bool {
    match (tool, name.to_lowercase().as_str()) {
        (Tool::Dbt, "dbt_scd_id" | "dbt_updated_at" | "dbt_is_deleted" | "dbt_unique_key")
        | (Tool::Dlt, "_dlt_id" | "_dlt_load_id")
        | (Tool::Databricks, "__system_start_at" | "__system_end_at") => true,
        (Tool::Dbt, name) => name
            .strip_prefix("dbt_unique_key_")
            .is_some_and(|number| number.parse::<u32>().is_ok()),
        _ => false,
    }
}

/// The old table's columns after `--rename` and `--drop`.
fn renamed(import: &Import<'_>, old: &OldTable) -> Result<Vec<OldColumn>> {
    let options = import.options;
    let named = options
        .renamed
        .iter()
        .map(|(name, _)| name)
        .chain(&options.dropped);
    if let Some(name) = named
        .into_iter()
        .find(|name| position(&old.schema, name).is_none())
    {
        return Err(
            Error::project(format!("`{}` has no column `{name}`", old.label))
                .with_hint(suggestion(old, name)),
        );
    }
    let mut columns: Vec<OldColumn> = Vec::new();
    for field in old.schema.fields() {
        if options
            .dropped
            .iter()
            .any(|name| names::same(name, field.name()))
        {
            continue;
        }
        let name = options
            .renamed
            .iter()
            .find(|(name, _)| names::same(name, field.name()));
        let name = name.map_or(field.name(), |(_, new)| new).clone();
        if columns.iter().any(|other| names::same(&other.name, &name)) {
            return Err(Error::project(format!(
                "two columns of `{}` would be named `{name}`",
                old.label
            ))
            .with_hint("`--rename` or `--drop` the other one too"));
        }
        columns.push(OldColumn {
            is_tools: is_tools(options.tool, &name),
            name,
            field: field.clone(),
        });
    }
    Ok(columns)
}

fn suggestion(old: &OldTable, wrong: &str) -> String {
    names::suggestion(
        wrong,
        "columns",
        old.schema
            .fields()
            .iter()
            .map(|field| field.name().as_str()),
    )
}

fn no_span(old: &OldTable, usual: &str, what: &str) -> Error {
    let has = |name: &str| position(&old.schema, name).is_some();
    let tools = [Tool::Dbt, Tool::Dlt, Tool::Databricks];
    let hint = match tools
        .into_iter()
        .find(|tool| span_names(*tool).into_iter().all(has))
    {
        Some(tool) if !has(usual) => {
            format!(
                "its columns are those of `--from {}`",
                format!("{tool:?}").to_lowercase()
            )
        }
        _ if has("_dlt_parent_id") => "it is one of dlt's child tables, which have no times; \
                                       import a view that joins it to its parent"
            .to_owned(),
        _ => format!(
            "name that column with `--rename COLUMN={usual}`; {}",
            suggestion(old, "")
        ),
    };
    Error::input(format!(
        "`{}` has no column `{usual}` with each row's {what}",
        old.label
    ))
    .with_hint(hint)
}
