//! The scopes of a period overwrite, as Spark SQL.

use everwas_core::error::Result;
use everwas_spark::text::{self, string};

use super::steps::SparkSteps;
use crate::backend::scopes::{DIGEST_DIGITS, Scopes};

/// The column that holds the number of a row's scope.
pub(super) const SCOPE: &str = "_everwas_scope";

impl SparkSteps<'_> {
    /// SQL for the digest of a row's scope. It is empty without `scope_by`.
    pub(super) fn scope_digest(self) -> Result<String> {
        if self.bound.scope.is_empty() {
            return Ok("''".to_owned());
        }
        let digest = Self::digest_of(&self.bound.scope, "", None)?;
        Ok(format!("left({digest}, {DIGEST_DIGITS})"))
    }

    /// A query for the rows of the query `rows`, with [`SCOPE`]. It is NULL outside `scopes`.
    pub(super) fn numbered(self, rows: &str, scopes: &Scopes) -> Result<String> {
        let others = scopes
            .others
            .map_or_else(|| "CAST(NULL AS INT)".to_owned(), |it| it.to_string());
        Ok(if scopes.numbers.is_empty() {
            format!("SELECT *, {others} AS {SCOPE} FROM ({rows})")
        } else {
            let known = scopes.numbers.iter();
            let known = known.map(|(digest, number)| vec![string(digest), number.to_string()]);
            format!(
                "SELECT given.*, coalesce(_everwas_number, {others}) AS {SCOPE} FROM ({rows}) AS \
                 given\nLEFT JOIN {} ON {} = _everwas_digest",
                text::values("scopes", &["_everwas_digest", "_everwas_number"], known),
                self.scope_digest()?
            )
        })
    }
}
