//! Refuses a widening after which a key that is an expression would tell other rows apart.

use everwas_core::error::{Error, Result};
use everwas_core::types::sql_name;
use everwas_rules::names::TableName;
use everwas_table::Draft;

use crate::engine::Engine;
use crate::project::ProjectModel;
use crate::schema::bound::BoundModel;

/// Fails if the types that `draft` has widened split a key in two, or make two keys one.
///
/// The key `n / 10` is 1 for the integers 11 and 12, and two keys once `n` is a decimal. Most
/// expressions only change their spelling, as `concat('eu-', n)` does, and so for all rows alike.
pub(super) fn check(
    engine: &Engine<'_>,
    model: &ProjectModel,
    bound: &BoundModel,
    draft: &Draft<'_>,
) -> Result<()> {
    let (option, parts) = model.definition.kind.matched_on();
    for (part, compiled) in parts.iter().zip(&bound.key) {
        for column in compiled.columns() {
            let new = bound.given.field(*column);
            let Ok(old) = draft.base.schema.field_with_name(new.name()) else {
                continue;
            };
            if part.as_column().is_some() || old.data_type() == new.data_type() {
                continue;
            }
            // Such a key would split on rows that are yet to come, too.
            let gains_remainders = part.divides_by_type(model.definition.dialect)
                && old.data_type().is_integer()
                && !new.data_type().is_integer();
            if gains_remainders
                || count_keys(engine, model, &Draft::new(draft.base))?
                    != count_keys(engine, model, draft)?
            {
                let name = new.name();
                let old = sql_name(old.data_type());
                let new = sql_name(new.data_type());
                return Err(Error::input(format!(
                    "`{name}` now needs {new}, with which `{}` in `{option}` would tell other \
                     rows apart than with {old}",
                    part.text
                ))
                .with_hint(format!(
                    "fix the value or cast `{name}` to {old} in the query, or give the model \
                     another name to start a new table"
                )));
            }
        }
    }
    Ok(())
}

/// How many different keys a draft's rows have.
fn count_keys(engine: &Engine<'_>, model: &ProjectModel, draft: &Draft<'_>) -> Result<u64> {
    const ROWS: &str = "_everwas_rows";
    let (_, parts) = model.definition.kind.matched_on();
    let items: Vec<_> = parts
        .iter()
        .enumerate()
        .map(|(number, part)| format!("{} AS _everwas_{number}", part.text))
        .collect();
    let sql = format!("SELECT DISTINCT {} FROM {ROWS}", items.join(", "));
    let session = engine.session_on(&TableName::new([ROWS]), draft)?;
    let (count, _) = session
        .plan_text(&sql, None, model.definition.dialect)?
        .count_and_first(1)?;
    Ok(count)
}
