//! A query over a folder in whose files a column has been renamed.

use std::collections::BTreeSet;

use everwas_core::error::{Error, Result};
use everwas_rules::names;
use everwas_source::{LackedColumn, Source};
use everwas_sql::DriverFile;

use crate::attempt::context::RunContext;

/// Whether the query reads a lacked column's new name wherever it reads the old, as
/// `coalesce(new, old)` does.
pub(super) fn reads_both(context: &RunContext<'_>, source: &Source, lacked: &LackedColumn) -> bool {
    let query = context.query;
    let Some(new) = &lacked.new_name else {
        return false;
    };
    let [old, new] = [&lacked.column, new].map(|name| (source.name.clone(), name.clone()));
    let uses = (0..query.schema().fields().len()).map(|column| query.origins([column]));
    uses.chain([query.influences([])])
        .all(|read| !read.contains(&old) || read.contains(&new))
}

/// Fails if one of the `files` to apply is from before a column was renamed, and the query gives
/// the new name's values alone, as one of the `deciding` columns. They would be NULL in that file's
/// rows.
pub(super) fn check(
    context: &RunContext<'_>,
    deciding: &[usize],
    files: &BTreeSet<usize>,
) -> Result<()> {
    let query = context.query;
    if context.options.force || files.is_empty() {
        return Ok(());
    }
    let schema = query.schema();
    for source in query.sources() {
        let prefix = DriverFile::name_among_several(&source.name, "");
        let is_own = |file: &&DriverFile| {
            let driver = context.driver();
            driver.is_some_and(|driver| driver.sources[file.source].name() == source.name)
        };
        let own = files
            .iter()
            .map(|file| &context.files()[*file])
            .filter(is_own);
        for column in deciding {
            let name = schema.field(*column).name();
            let origins = query.origins([*column]);
            let reads = |old: &str| origins.iter().any(|(_, read)| names::same(read, old));
            for (_, new) in origins.iter().filter(|(of, _)| *of == source.name) {
                for file in own.clone() {
                    let file = file.name.strip_prefix(&prefix).unwrap_or(&file.name);
                    if let Some(old) = source.earlier_name(new, file)
                        && !names::same(name, new)
                        && (names::same(name, old) || names::nearest(old, [new.as_str()]).is_some())
                        && !reads(old)
                    {
                        return Err(old_name(source, file, name, [old, new]));
                    }
                }
            }
        }
    }
    Ok(())
}

fn old_name(source: &Source, file: &str, column: &str, [old, new]: [&str; 2]) -> Error {
    Error::refused(format!(
        "`{file}` of `{}` is from before `{new}` took the place of `{old}`, so `{column}` would \
         be NULL in its rows",
        source.name
    ))
    .with_hint(format!(
        "give the model's kind `renamed_columns [{} AS {}]`, or pass `--force` if NULL is right",
        names::identifier(old),
        names::identifier(new)
    ))
}
