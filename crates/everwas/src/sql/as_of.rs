//! `as_of('a.b', TIME)`: a history at one time.

use datafusion::sql::sqlparser::ast::Query;

use crate::error::Result;
use crate::project::Project;

/// Replaces each call with a subquery on the history's table.
#[expect(clippy::unnecessary_wraps, reason = "nothing is replaced yet")]
pub(super) fn expand(_query: &mut Query, _project: &Project) -> Result<()> {
    Ok(())
}
