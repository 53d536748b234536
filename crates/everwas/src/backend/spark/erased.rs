//! Recognises the keys that `forget` has erased, in Spark SQL.

use everwas_core::error::Result;
use everwas_spark::cast::{self, Attempt, Style};
use everwas_spark::text::{list, name, string};
use everwas_table::Forgotten;

use super::steps::SparkSteps;
use crate::schema::spelling::becomes_text;

impl SparkSteps<'_> {
    /// The condition that a row's key is forgotten, as it is now or as it was before a widening.
    pub(super) fn is_forgotten(self, forgotten: &Forgotten) -> Result<String> {
        let digests = list(forgotten.keys.iter().map(|key| string(&key.digest)));
        let is_listed = |key| {
            let digest = Self::digest_of(key, &forgotten.salt, None);
            digest.map(|digest| format!("{digest} IN ({digests})"))
        };
        let mut conditions = vec![is_listed(&self.bound.key)?];
        for earlier in &self.bound.earlier_keys {
            let mut condition = is_listed(&earlier.parts)?;
            for (old, new) in earlier.columns.fields().iter().zip(&self.bound.key_columns) {
                if old.data_type() == new.data_type() {
                    continue;
                }
                // The key's SQL names the column, so a lambda's parameter of that name stands in
                // for it.
                let column = name(new.name());
                let (now, was) = (new.data_type(), old.data_type());
                let (narrow, fits) = if becomes_text(was, now) {
                    let value = Attempt::new(&column, now, was, Style::default(), "''")?.value;
                    let fits = format!("({value} IS NOT NULL OR {column} IS NULL)");
                    (value, fits)
                } else {
                    cast::without_loss(&column, now, was)?
                };
                condition =
                    format!("IF({fits}, exists(array({narrow}), {column} -> {condition}), false)");
            }
            conditions.push(condition);
        }
        Ok(format!("({})", conditions.join(" OR ")))
    }
}
