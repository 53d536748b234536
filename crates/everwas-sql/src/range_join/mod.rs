//! Joins on a range of time, as a search.
//!
//! A hash join pairs each fact with all the versions of its key, and then tests the times. This join
//! sorts each key's rows by time, and looks up just those whose range meets the fact's. It also joins
//! two histories, where both sides have ranges.
//!
//! | Module | Job |
//! | --- | --- |
//! | `plan` | Finds such joins in an optimized plan |
//! | `exec` | The node of the physical plan |
//! | `inputs` | Reads the searched side into memory, or both sides into partitions on disk |
//! | `index` | The searched rows, by key and time |
//! | `probe` | Joins one chunk of the other side |
//! | `search` | What is compared, and the hash and the range of each row |
//! | [`overlap`] | The condition by which histories are joined |

mod exec;
mod index;
mod inputs;
pub(crate) mod overlap;
mod plan;
mod probe;
mod search;

pub(crate) use self::plan::{RangeJoinPlanner, find};
