//! The names of the files that everwas writes into a table's folder, and what each name tells.

use uuid::Uuid;

/// The folder of everything that is not Delta's. `VACUUM` spares folders whose names start with
/// `_`.
pub const OWN_FOLDER: &str = "_everwas";
/// The folder of the change data feed's files.
pub(crate) const CHANGES_FOLDER: &str = "_change_data";

const PACKED: &str = ".gz";

/// What a file that everwas wrote holds. Its name starts with the role.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Role {
    /// Open versions.
    Open,
    /// Versions that were closed by their successor.
    Superseded,
    /// Closed versions that may be the last of their key.
    Ended,
    /// Rows of a kind that is no history.
    Rows,
}

impl Role {
    /// The role that a name starts with.
    pub fn of(name: &str) -> Option<Self> {
        [Self::Open, Self::Superseded, Self::Ended, Self::Rows]
            .into_iter()
            .find(|role| name.starts_with(role.prefix()))
    }

    /// A name for a new file.
    pub(crate) fn new_path(self) -> String {
        format!("{}{}.parquet", self.prefix(), Uuid::new_v4())
    }

    /// What the name of a file with this role starts with.
    pub fn prefix(self) -> &'static str {
        match self {
            Self::Open => "open-",
            Self::Superseded => "superseded-",
            Self::Ended => "ended-",
            Self::Rows => "rows-",
        }
    }
}

/// Names a state file. The commit holds it as the version of a `txn` action, which checkpoints
/// keep.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct StateId(pub i64);

impl StateId {
    /// The `appId` of the `txn` action.
    pub(crate) const APP_ID: &str = "everwas";
    const RANDOM: u64 = 1_000_000_000;

    /// An id for the state of a Delta version. It rises with the version, as `txn` versions must,
    /// and its last nine digits are random, to keep racing writers apart.
    ///
    /// Version 2 might get 3077975850.
    pub(crate) fn new(version: u64) -> Self {
        let random = Uuid::new_v4().as_u64_pair().1 % Self::RANDOM;
        Self(((version + 1) * Self::RANDOM + random).cast_signed())
    }

    /// The Delta version that it was written for.
    pub(crate) fn version(self) -> u64 {
        (self.0.unsigned_abs() / Self::RANDOM).saturating_sub(1)
    }

    /// The state file's path in the table's folder.
    pub(crate) fn path(self) -> String {
        format!("{OWN_FOLDER}/state-{}.json", self.0)
    }

    /// The path of its patch, if that is too long for the state file.
    pub(crate) fn packed_path(self) -> String {
        format!("{}{PACKED}", self.path())
    }

    /// Whether `path` is that of a packed patch.
    pub(crate) fn is_packed(path: &str) -> bool {
        path.ends_with(PACKED)
    }

    /// The id in the name of a state file or of its packed patch. `None` for any other file.
    pub(crate) fn of_name(name: &str) -> Option<Self> {
        let name = name.strip_suffix(PACKED).unwrap_or(name);
        let number = name.strip_prefix("state-")?.strip_suffix(".json")?;
        number.parse().ok().map(Self)
    }
}

/// A path for a new file of journal entries.
pub(crate) fn new_journal_path() -> String {
    format!("{OWN_FOLDER}/journal-{}.parquet", Uuid::new_v4())
}

/// A path for a new file of the line cache.
pub(crate) fn new_lines_path() -> String {
    format!("{OWN_FOLDER}/lines-{}.parquet", Uuid::new_v4())
}

/// A path for a new file of the change data feed.
pub(crate) fn new_changes_path() -> String {
    format!("{CHANGES_FOLDER}/changes-{}.parquet", Uuid::new_v4())
}

/// Whether `path` is one that everwas gives to the files that it writes, outside the log. Each has
/// a random part, so that no file of a user's is taken for one.
pub(crate) fn is_own(path: &str) -> bool {
    let is_uuid = |text: &str| Uuid::try_parse(text).is_ok();
    let has_uuid = |name: &str, separator: &str, ending: &str| {
        let parts = name
            .strip_suffix(ending)
            .and_then(|stem| stem.split_once(separator));
        parts.is_some_and(|(_, id)| is_uuid(id))
    };
    match path.split('/').collect::<Vec<_>>()[..] {
        [name] if Role::of(name).is_some() => has_uuid(name, "-", ".parquet"),
        [name] => name.starts_with("deletion_vector_") && has_uuid(name, "vector_", ".bin"),
        [OWN_FOLDER, name] => StateId::of_name(name).is_some() || has_uuid(name, "-", ".parquet"),
        [CHANGES_FOLDER, name] => name.starts_with("changes-") && has_uuid(name, "-", ".parquet"),
        [OWN_FOLDER, folder, ..] => folder.strip_prefix("scratch-").is_some_and(is_uuid),
        _ => false,
    }
}
