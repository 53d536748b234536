//! Finding the list that holds the rows, in JSON that is one object.

use arrow::datatypes::{DataType, Fields};
use everwas_core::error::{Error, Result};
use everwas_core::warning::{Warning, WarningCode};
use everwas_source::{Source, Usage};
use everwas_sql::Session;

use super::entry::ExportSource;
use super::{EXPORT, keys, with_export};

/// Sets `records_at` if each file is one object, and only one of the lists in it has the `key`.
/// Warns if the object itself has that too.
pub(super) fn find(
    session: &Session,
    export: &mut ExportSource,
    key: &[String],
) -> Result<Option<Warning>> {
    let open = |usage: &Usage| {
        let opener = session.opener(usage, None);
        opener.source(&export.name, Some(&export.settings))
    };
    let is_json = |source: &Source| {
        let mut files = source.files().into_iter().flatten();
        files.any(|file| file.name.to_lowercase().split('.').any(|it| it == "json"))
    };
    if export.settings.records_at.is_some()
        || !open(&Usage::default())?.as_ref().is_some_and(is_json)
    {
        return Ok(None);
    }
    let all = Usage {
        all: true,
        ..Usage::default()
    };
    let Some(source) = open(&all)? else {
        return Ok(None);
    };
    let mut lists = Vec::new();
    for column in &source.columns {
        collect(column.name.clone(), &column.held_as(), &mut lists);
    }
    let has_key = |names: Vec<String>| keys::is_among(key, &names);
    lists.retain(|(_, fields)| has_key(fields.iter().map(|it| it.name().clone()).collect()));
    let is_row =
        !key.is_empty() && has_key(source.columns.iter().map(|it| it.name.clone()).collect());
    if lists.is_empty() || !has_one_row_each(session, source)? {
        return Ok(None);
    }
    if let [(only, _)] = &lists[..] {
        let mut with_list = export.clone();
        with_list.set_records_at(only);
        let opener = session.opener(&all, None);
        // Some file is then a row, or an array of rows.
        if is_row
            && opener
                .source(&export.name, Some(&with_list.settings))
                .is_err()
        {
            return Ok(None);
        }
        *export = with_list;
        let message = format!(
            "the rows were taken from the list `{only}`, though the object around it has the key \
             too; to track that object, save it in an array"
        );
        return Ok(is_row.then(|| Warning::new(WarningCode::RecordsGuessed, message)));
    }
    let paths: Vec<_> = lists.iter().map(|(path, _)| path.as_str()).collect();
    Err(Error::input(format!(
        "the rows may be in any of the lists `{}`",
        paths.join("`, `")
    ))
    .with_hint(format!(
        "set the source's `records_at` to one of them, as in `records_at = {}`",
        toml::Value::from(paths[0])
    )))
}

/// Adds the lists of objects in a value at `path`, each with its own path and its fields.
fn collect(path: String, data_type: &DataType, lists: &mut Vec<(String, Fields)>) {
    match data_type {
        DataType::List(item) => {
            if let DataType::Struct(fields) = item.data_type() {
                lists.push((path, fields.clone()));
            }
        }
        DataType::Struct(fields) => {
            for field in fields {
                collect(format!("{path}.{}", field.name()), field.data_type(), lists);
            }
        }
        _ => {}
    }
}

fn has_one_row_each(session: &Session, source: Source) -> Result<bool> {
    let session = with_export(session, source);
    let sql = format!("SELECT _file_name FROM {EXPORT} GROUP BY 1 HAVING count(*) > 1");
    let (files, _) = session.plan_sql(&sql)?.count_and_first(1)?;
    Ok(files == 0)
}
