//! What a table remembers of a source between runs. `docs/sources.md` describes the stored form.

use std::collections::{BTreeMap, HashMap, HashSet};

use everwas_core::types::{is_text, sql_name};
use everwas_rules::names;
use everwas_rules::renames::Renames;
use everwas_rules::time::Time;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::columns;
use crate::columns::Column;
use crate::conventions::Precedents;
use crate::settings::{DateOrder, DecimalMark, SourceSettings};

/// What is remembered of a source besides its columns.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Memory {
    /// The place at which finding nothing means that the files were purged, not that they moved.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub may_vanish_at: Option<String>,
    /// The columns that have had values, by their names in lower case.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub held: BTreeMap<String, Presence>,
    #[serde(skip_serializing_if = "Precedents::is_empty")]
    pub conventions: Precedents,
    /// The settings under which the types of its cells were found.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub settings: String,
    /// Whether the table has JSON text as it was written, as one of format 1 has.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub json_as_written: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub feed: Option<FeedPosition>,
}

/// How far a change feed has been read.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct FeedPosition {
    /// The id of the Delta table.
    pub table: String,
    pub start: u64,
    /// Whether the table's rows stand for all commits up to and including `start`.
    pub starts_with_rows: bool,
    /// The last version that was read.
    pub read_to: u64,
    /// The hash of that commit, if the log had it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub commit: Option<String>,
}

/// Whether files must have a column, and from which file on.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Presence {
    state: PresenceState,
    /// The file's name, which is empty unless the source is a folder.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    since: String,
    /// The column that came when it went, and may be the same under another name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    successor: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum PresenceState {
    Present,
    /// The latest file lacked it, and the run said so.
    Missed,
    /// `--force` let a file lack it, and so later ones may.
    Waived,
}

/// What a table has stored of one source.
pub(crate) struct Remembered {
    pub columns: Vec<Column>,
    /// `None` in a table of format 1, which stored only the columns.
    pub memory: Option<Memory>,
}

impl Remembered {
    /// Reads what [`Memory::to_json`] wrote.
    pub(crate) fn from_json(value: &Value) -> Option<Self> {
        let (columns, memory) = match value.get("columns") {
            Some(columns) => (columns, Memory::deserialize(value).ok()),
            None => (value, None),
        };
        Some(Self {
            columns: columns::from_json(columns)?,
            memory,
        })
    }

    /// Gives the columns the names that they have now.
    pub(crate) fn rename(&mut self, renames: &Renames) {
        let before: Vec<_> = self
            .columns
            .iter()
            .map(|it| it.name.to_lowercase())
            .collect();
        renames.apply(self.columns.iter_mut().map(|column| &mut column.name));
        let Some(memory) = &mut self.memory else {
            return;
        };
        for (old, column) in before.iter().zip(&self.columns) {
            let new = column.name.to_lowercase();
            if let Some(presence) = memory.held.remove(old) {
                memory.held.insert(new.clone(), presence);
            }
            if let Some(shown) = memory.conventions.columns.remove(old) {
                memory.conventions.set(new, shown);
            }
        }
    }
}

/// Each column of a source in its stored form that is not plain text, with its type and the
/// conventions that its cells have shown.
pub fn describe_columns(stored: &Value) -> Vec<String> {
    let Some(Remembered { columns, memory }) = Remembered::from_json(stored) else {
        return Vec::new();
    };
    let conventions = memory.unwrap_or_default().conventions;
    let describe = |column: Column| {
        let data_type = column
            .data_type
            .filter(|it| !is_text(it) && !it.is_null() && !it.is_nested())?;
        let mut shown = conventions.of(&column.name.to_lowercase());
        shown.date_order.merge(shown.dotted_date_order);
        let convention = match (shown.decimal_mark.unanimous(), shown.date_order.unanimous()) {
            (Some(DecimalMark::Comma), _) => ", with a decimal comma",
            (_, Some(DateOrder::DayFirst)) => ", with the day first",
            (_, Some(DateOrder::MonthFirst)) => ", with the month first",
            _ => "",
        };
        let name = column.name.replace(char::is_control, " ");
        Some(format!("{name}: {}{convention}", sql_name(&data_type)))
    };
    columns.into_iter().filter_map(describe).collect()
}

/// The columns of one file, or of a table.
pub(crate) struct FileColumns<'a> {
    /// Its name within a folder, and else nothing.
    pub place: &'a str,
    /// Its name as a file of the source, unless it is a table.
    pub file: Option<&'a str>,
    pub columns: Vec<Column>,
    /// Whether its format leaves out a column that has no values.
    pub omits_nulls: bool,
}

/// A column that has had values, and that a later file lacks.
#[derive(Clone, Debug)]
pub struct LackedColumn {
    /// The file's name within the source, or `None` if the source is a table.
    pub file: Option<String>,
    /// The source's spelling of the column.
    pub column: String,
    /// A new column of that file that may be the same under another name.
    pub new_name: Option<String>,
    /// Whether that file has none of the columns that have had values.
    pub is_foreign: bool,
    /// Whether the file before it had the column.
    pub is_first: bool,
}

/// The order in which a folder's files are taken to have come.
pub(crate) fn order<'a>(name: &'a str, settings: &SourceSettings) -> (Option<Time>, &'a str) {
    (settings.file_time(name), name)
}

impl Memory {
    /// The stored form of a source with these columns.
    pub(crate) fn to_json(&self, columns: &[Column]) -> Value {
        let mut stored = json!(self);
        stored["columns"] = columns::to_json(columns);
        stored
    }

    /// Notes the columns of `files`, oldest first, and returns those of the `source` that they
    /// lack.
    ///
    /// A file may lack a column that came after it. With `a.csv` lacking `x` and `b.csv` having it,
    /// `x` is new. With `c.csv` lacking it too, it is lost, whichever runs brought the three.
    pub(crate) fn follow(
        &mut self,
        source: &[Column],
        mut files: Vec<FileColumns<'_>>,
        settings: &SourceSettings,
        force: bool,
    ) -> Vec<LackedColumn> {
        let lower = |column: &Column| column.name.to_lowercase();
        let spellings: HashMap<_, _> = source
            .iter()
            .map(|column| (lower(column), &column.name))
            .collect();
        self.held.retain(|name, _| spellings.contains_key(name));
        files.sort_by_cached_key(|file| order(file.place, settings));
        let mut last_with = HashMap::new();
        for (at, file) in files.iter().enumerate() {
            last_with.extend(file.columns.iter().map(|column| (lower(column), at)));
        }

        let mut lacked = Vec::new();
        for (at, file) in files.iter().enumerate() {
            let names: HashSet<_> = file.columns.iter().map(lower).collect();
            let new: Vec<_> = file
                .with_values()
                .filter(|name| !self.held.contains_key(&name.to_lowercase()))
                .collect();
            // Such as the error that an API gave in place of the export.
            let is_foreign = !names.is_empty() && !self.held.keys().any(|it| names.contains(it));
            for (name, presence) in &mut self.held {
                if (file.omits_nulls && !is_foreign)
                    || names.contains(name)
                    || !presence.binds(file.place, last_with.get(name) > Some(&at), settings)
                {
                    continue;
                }
                let only_new = if let [only] = new[..] {
                    Some(only)
                } else {
                    None
                };
                let nearest = names::nearest(name, new.iter().copied()).or(only_new);
                if presence.successor.is_none() {
                    presence.successor = nearest.map(str::to_owned);
                }
                let is_here = |name: &String| names.contains(&name.to_lowercase());
                lacked.push(LackedColumn {
                    file: file.file.map(str::to_owned),
                    column: spellings[name].clone(),
                    new_name: presence.successor.clone().filter(is_here),
                    is_foreign,
                    is_first: presence.state == PresenceState::Present,
                });
                presence.state = PresenceState::Missed;
                if force {
                    presence.state = PresenceState::Waived;
                    file.place.clone_into(&mut presence.since);
                }
            }
            self.note(file, settings);
        }
        lacked
    }

    /// Whether the column of this name, in lower case, has had values and was in the last file.
    pub(crate) fn is_present(&self, name: &str) -> bool {
        let presence = self.held.get(name);
        presence.is_some_and(|it| it.state == PresenceState::Present)
    }

    /// The column that `new` seems to have replaced, if `file` is from before that.
    pub(crate) fn earlier_name(
        &self,
        new: &str,
        file: &str,
        settings: &SourceSettings,
    ) -> Option<&str> {
        let came = self.held.get(&new.to_lowercase())?;
        let is_replaced = |(_, old): &(&String, &Presence)| {
            let successor = old.successor.as_deref();
            successor.is_some_and(|successor| names::same(successor, new))
        };
        let (old, _) = self.held.iter().find(is_replaced)?;
        (order(file, settings) < order(&came.since, settings)).then_some(old)
    }

    /// Notes that `file` has its columns.
    pub(crate) fn note(&mut self, file: &FileColumns<'_>, settings: &SourceSettings) {
        let from_here = || Presence {
            state: PresenceState::Present,
            since: file.place.to_owned(),
            successor: None,
        };
        for name in file.with_values() {
            let presence = self
                .held
                .entry(name.to_lowercase())
                .or_insert_with(from_here);
            match presence.state {
                PresenceState::Waived
                    if order(file.place, settings) < order(&presence.since, settings) => {}
                PresenceState::Waived => *presence = from_here(),
                PresenceState::Present | PresenceState::Missed => {
                    presence.state = PresenceState::Present;
                    // Two columns of one file are not one under two names.
                    presence.successor.take_if(|new| {
                        let has_new = |name: &str| names::same(name, new);
                        file.with_values().any(has_new)
                    });
                }
            }
        }
    }
}

impl Presence {
    pub(crate) fn has_successor(&self) -> bool {
        self.successor.is_some()
    }

    /// Whether the file at `place` must have the column. `comes_later` says that a file after it in
    /// this run has it.
    fn binds(&self, place: &str, comes_later: bool, settings: &SourceSettings) -> bool {
        let file = order(place, settings);
        let since = order(&self.since, settings);
        // Names without dates need not sort as their files came, so alone they excuse nothing.
        let is_earlier = file.0 < since.0 || (file < since && comes_later);
        self.state != PresenceState::Waived && !is_earlier
    }
}

impl FileColumns<'_> {
    /// The names of the columns that are not known to be all NULL.
    fn with_values(&self) -> impl Iterator<Item = &str> {
        let is_empty = |column: &Column| column.data_type == Some(arrow::datatypes::DataType::Null);
        self.columns
            .iter()
            .filter(move |column| !is_empty(column))
            .map(|column| column.name.as_str())
    }
}
