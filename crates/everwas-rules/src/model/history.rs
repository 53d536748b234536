//! The options of the `SCD_TYPE_2` kinds, and the key that they share with an upsert.

use serde::{Deserialize, Serialize};

use super::Fragment;
use crate::history::SnapshotRules;
use crate::time::{Grain, Time};

/// What identifies a row, and what settles two rows with one key.
#[derive(Clone, Debug)]
pub struct Key {
    /// The expressions of `unique_key`.
    pub parts: Vec<Fragment>,
    /// The expression whose greatest value wins.
    pub dedupe_by: Option<Fragment>,
    /// The condition that marks a row as a delete of its key.
    pub delete_when: Option<Fragment>,
    /// The expressions that put a key's rows in order, whichever batch brought them.
    pub sequence_by: Vec<Fragment>,
}

/// The options of the `SCD_TYPE_2` kinds.
#[derive(Clone, Debug)]
pub struct History {
    /// The key whose versions the history keeps.
    pub key: Key,
    /// What the query's rows mean.
    pub delivery: Delivery,
    /// The column that holds a row's own time.
    pub updated_at: Option<Fragment>,
    /// What is compared to find a change. `SCD_TYPE_2_BY_TIME` compares `updated_at` instead.
    pub tracked: Tracked,
    /// The columns whose new values the open version takes in place.
    pub overwritten: Vec<Fragment>,
    /// The columns that the history adds.
    pub validity: Validity,
}

impl History {
    /// Whether the stored values of `updated_at` decide what later rows do.
    pub fn compares_times(&self) -> bool {
        !matches!(&self.delivery, Delivery::Snapshots(rules) if !rules.by_time)
    }

    /// The options of a change feed, if this is one.
    pub fn feed(&self) -> Option<&Feed> {
        match &self.delivery {
            Delivery::Snapshots(_) | Delivery::Timeline => None,
            Delivery::Events(feed) => Some(feed),
        }
    }
}

/// What the rows of a history's query mean.
#[derive(Clone, Debug)]
pub enum Delivery {
    /// All keys as they are at one time.
    Snapshots(SnapshotRules),
    /// One key's state from its own time on.
    Events(Feed),
    /// What holds at each time, given what the histories that the query reads held then.
    Timeline,
}

/// The options that only a change feed has.
#[derive(Clone, Debug)]
pub struct Feed {
    /// The condition that marks a delete of every key.
    pub truncate_when: Option<Fragment>,
    /// The columns in which NULL means "as before".
    pub ignore_null_updates: Option<Tracked>,
    /// The text that means "as before" in any column.
    pub unchanged_value: Option<String>,
}

/// A choice of columns, such as those that a history compares to find a change.
#[derive(Clone, Debug)]
pub enum Tracked {
    /// Every column of the query but the ingest column.
    All,
    /// Like `All`, without these columns. In a change feed, it also leaves out the columns that say
    /// what an event is and when.
    Except(Vec<Fragment>),
    /// These expressions.
    Listed(Vec<Fragment>),
}

/// The columns that a history adds to the query's. They are fixed when the table is made.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Validity {
    /// The column that holds a version's start.
    pub valid_from_name: String,
    /// The column that holds its end.
    pub valid_to_name: String,
    /// The type of both.
    pub time_data_type: Grain,
    /// The end of open versions, if it is not NULL.
    pub valid_to_current: Option<Time>,
    /// A column that is true on open versions.
    pub current_flag_name: Option<String>,
    /// A column that holds a hash of the key and the start.
    pub version_key_name: Option<String>,
    /// A column that says why a version closed.
    pub close_reason_name: Option<String>,
}

impl Validity {
    /// The names of the added columns, in the table's order.
    pub fn names(&self) -> impl Iterator<Item = &String> {
        let optional = [
            &self.current_flag_name,
            &self.version_key_name,
            &self.close_reason_name,
        ];
        [&self.valid_from_name, &self.valid_to_name]
            .into_iter()
            .chain(optional.into_iter().flatten())
    }
}
