//! Seeing a history: what held at a time, what changed, what a run would do, and a page to browse.
//!
//! The calls are methods of [`Project`](crate::Project): [`track`](crate::Project::track),
//! [`track_database`](crate::Project::track_database), [`ls`](crate::Project::ls),
//! [`plan`](crate::Project::plan), [`as_of`](crate::Project::as_of),
//! [`history`](crate::Project::history), [`diff`](crate::Project::diff) and
//! [`report`](crate::Project::report). This module has their types.

pub use crate::commands::ls::ModelInfo;
pub use crate::commands::plan::{Change, ColumnPlan, Edit, ModelPlan, Plan, Sample};
pub use crate::commands::track::database::DatabaseTables;
pub use crate::commands::track::{Export, Tracked};
