//! The functions that we add to DataFusion's, or put in the place of its own.

mod clock;
mod mended;
mod series;

use datafusion::logical_expr::ScalarUDF;
use everwas_rules::time::Time;

/// All of them. `now` is the run's execution time.
pub(crate) fn all(now: Time) -> impl Iterator<Item = ScalarUDF> {
    clock::functions(now).into_iter().chain(mended::functions())
}
