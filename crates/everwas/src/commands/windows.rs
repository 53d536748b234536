//! The window planner: which range to load from each batch, when every batch delivers the last few
//! days again.
//!
//! ```
//! use everwas::windows::{Batch, PlanOptions, plan};
//!
//! let batch = |at: &str, min: &str, max: &str| {
//!     Ok::<_, everwas::ParseTimeError>(Batch::new(at.parse()?, min.parse()?, max.parse()?))
//! };
//! let batches = [
//!     batch("2024-01-02", "2023-12-31", "2024-01-02")?,
//!     batch("2024-01-03", "2024-01-01", "2024-01-03")?,
//! ];
//! let windows = plan(&batches, PlanOptions::new(2))?;
//!
//! // The newer batch supplies all that it has, and the older one only the day before that.
//! let days = |n: usize| [windows[n].min.day_text(), windows[n].max.day_text()];
//! assert_eq!(days(0), ["2024-01-01", "2024-01-03"]);
//! assert_eq!(days(1), ["2023-12-31", "2023-12-31"]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

use std::path::Path;

use arrow::datatypes::DataType;
use everwas_core::error::{Error, Result};
use everwas_core::rows::times;
use everwas_rules::names::quoted;
pub use everwas_rules::windows::{
    Batch, ParseTimeZoneError, PlanError, PlanOptions, TimeZone, Watermark, Window, plan,
};

use crate::{Project, RunOptions, engine};

/// Reads one batch from each row of a file, such as CSV or JSON. `columns` names the ingest time,
/// `min` and `max`.
pub fn read_batches(file: impl AsRef<Path>, columns: [&str; 3]) -> Result<Vec<Batch>> {
    let file = file.as_ref();
    let selected: Vec<_> = columns
        .iter()
        .zip(1..)
        .map(|(column, number)| format!("{}::TIMESTAMP AS t{number}", quoted(column)))
        .collect();
    // The type of the uncast ingest column says whether it holds dates.
    let sql = format!(
        "SELECT {}, {} AS uncast FROM windows.input",
        selected.join(", "),
        quoted(columns[0])
    );
    let project = Project::around(file, "windows.input")?;
    engine::with(&project, &RunOptions::default(), &|_| {}, |engine| {
        let mut batches = Vec::new();
        engine.session.plan_sql(&sql)?.read_in_order(&mut |rows| {
            let uncast = rows.column(columns.len()).data_type();
            let is_dated = *uncast == DataType::Date32 || uncast.is_integer();
            for row in 0..rows.num_rows() {
                let time = |column: usize| {
                    times::value(rows.column(column), row).ok_or_else(|| {
                        Error::input(format!(
                            "`{}` is empty in record {} of `{}`",
                            columns[column],
                            batches.len() + 1,
                            file.display()
                        ))
                        .with_hint("fill it in, or leave that batch out")
                    })
                };
                let mut batch = Batch::new(time(0)?, time(1)?, time(2)?);
                batch.is_dated = is_dated;
                batches.push(batch);
            }
            Ok(())
        })?;
        Ok(batches)
    })
}
