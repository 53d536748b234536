//! Opening a Delta table's change data feed: where it starts, and whether it has a gap.

use std::sync::Arc;

use everwas_core::error::{Error, Result};
use everwas_core::warning::{Warning, WarningCode};
use everwas_rules::names::TableName;
use everwas_table::change_feed::CHANGE_TYPE;
use everwas_table::storage::TableLocation;

use super::{Coverage, Opener};
use crate::formats::delta::change_feed::FeedCommit;
use crate::formats::delta::feed_log::LoggedCommit;
use crate::formats::delta::{DeltaTable, change_feed};
use crate::memory::FeedPosition;
use crate::settings::SourceSettings;
use crate::source::{Source, SourceKind};

/// What earlier runs have read of a feed.
enum FeedPast {
    /// Nothing, so the model can start from the table's rows.
    Nothing,
    /// No run says, or the query is no model's.
    Unknown,
    Read(FeedPosition),
}

impl FeedPast {
    fn includes(&self, version: u64) -> bool {
        matches!(self, Self::Read(read) if (read.start..=read.read_to).contains(&version))
    }
}

impl Opener<'_> {
    /// The commits of a Delta table from the feed's start on. Fails if one that the run needs has
    /// left the log. One that is there but cannot be read fails when it is read.
    pub(super) fn change_feed(
        &self,
        name: &TableName,
        location: TableLocation,
        settings: Arc<SourceSettings>,
    ) -> Result<Source> {
        let table = DeltaTable::load(location)?;
        if table.snapshot.table_properties().enable_change_data_feed != Some(true) {
            return Err(Error::project(format!(
                "the Delta table `{}` keeps no change data feed",
                table.label
            ))
            .with_hint(
                "set its property `delta.enableChangeDataFeed` to `true`, or remove `change_feed`",
            ));
        }
        let newest = table.snapshot.version();
        let mut commits = table.commits()?;
        let mut past = self.feed_past(name, &table);
        let mut omitted = None;
        let hash_of = |version| {
            let is_logged = commits.iter().any(|commit| commit.version == version);
            is_logged.then(|| table.commit_hash(version)).transpose()
        };
        let newest_hash = hash_of(newest)?;
        let is_other = |read: &FeedPosition| -> Result<bool> {
            let now = if read.read_to == newest {
                newest_hash.clone()
            } else {
                hash_of(read.read_to)?
            };
            let hashes = read.commit.clone().zip(now);
            Ok(read.table != table.snapshot.metadata().id()
                || read.read_to > newest
                || hashes.is_some_and(|(then, now)| then != now))
        };
        if let FeedPast::Read(read) = &past
            && is_other(read)?
        {
            if !self.is_forced() {
                return Err(replaced(&table, read));
            }
            omitted = Some(
                "has a new table, and lacks the deletes of keys that only the old one had".into(),
            );
            past = FeedPast::Nothing;
        }
        let mut position = starting_point(&table, &commits, &past, settings.start_version)?;
        position.commit = newest_hash;
        let start = position.start;
        match &past {
            FeedPast::Read(read) if start > read.read_to + 1 => {
                omitted = Some(format!(
                    "skips from version {} to its `start_version`, {start}",
                    read.read_to
                ));
            }
            FeedPast::Unknown if start > 0 && settings.start_version.is_none() => {
                omitted = Some(format!(
                    "starts at version {start}; it lacks earlier changes"
                ));
            }
            FeedPast::Nothing | FeedPast::Unknown | FeedPast::Read(_) => {}
        }

        let may_be_purged = |version| past.includes(version) && self.coverage() != Coverage::Whole;
        let oldest = commits.first().map_or(newest + 1, |commit| commit.version);
        if let Some(version) = (start..oldest).find(|version| !may_be_purged(*version)) {
            return Err(table.gap(version, "it has left the log", oldest));
        }
        commits.retain(|commit| commit.version >= start);
        let part = |logged: LoggedCommit| {
            let commit = FeedCommit {
                table: Arc::clone(&table),
                logged,
                is_all_rows: position.starts_with_rows && logged.version == start,
                may_be_purged: may_be_purged(logged.version),
            };
            commit.into_part()
        };
        let parts = commits.into_iter().map(part).collect();
        let mut source = Source::new(
            name.to_string(),
            SourceKind::Delta(None),
            change_feed::columns(&table),
            parts,
        );
        source.memory.feed = Some(position);
        if let Some(omitted) = omitted {
            let message = format!("the change feed of `{name}` {omitted}");
            source
                .warnings
                .push(Warning::new(WarningCode::ChangeFeedStartsLate, message));
        }
        self.recall_table(name, source, settings)
    }

    fn feed_past(&self, name: &TableName, table: &DeltaTable) -> FeedPast {
        let Some(reading) = self.reading().filter(|reading| !reading.is_unrecorded) else {
            return FeedPast::Unknown;
        };
        let Some(remembered) = self.remembered(name) else {
            return FeedPast::Nothing;
        };
        if let Some(memory) = remembered.memory {
            return memory.feed.map_or(FeedPast::Nothing, FeedPast::Read);
        }
        // A table of format 1 has only the columns, and the commits as the names of files.
        if !remembered
            .columns
            .iter()
            .any(|column| column.name == CHANGE_TYPE)
        {
            return FeedPast::Nothing;
        }
        let versions = reading
            .files
            .iter()
            .filter_map(|name| name.parse::<u64>().ok());
        let (Some(start), Some(read_to)) = (versions.clone().min(), versions.max()) else {
            return FeedPast::Unknown;
        };
        let last = change_feed::commit_file(table, read_to);
        FeedPast::Read(FeedPosition {
            table: if self.is_known(&last) {
                last.signature
            } else {
                String::new()
            },
            start,
            starts_with_rows: false,
            read_to,
            commit: None,
        })
    }
}

/// Where the feed starts, for a run that reads it up to the table's newest version. `set` is the
/// source's `start_version`.
fn starting_point(
    table: &DeltaTable,
    commits: &[LoggedCommit],
    past: &FeedPast,
    set: Option<u64>,
) -> Result<FeedPosition> {
    let newest = table.snapshot.version();
    let (start, starts_with_rows) = match (past, set) {
        (_, Some(set)) if set > newest + 1 => {
            return Err(Error::project(format!(
                "`start_version` is {set}, but `{}` is only at version {newest}",
                table.label
            ))
            .with_hint("correct it in `everwas.toml`"));
        }
        // The rows that the model started with already hold what those commits did.
        (FeedPast::Read(read), Some(set)) if read.starts_with_rows && set <= read.start => {
            (read.start, true)
        }
        (_, Some(set)) => (set, false),
        (FeedPast::Read(read), None) => (read.start, read.starts_with_rows),
        (FeedPast::Nothing, None) => (newest, true),
        (FeedPast::Unknown, None) => {
            let mut versions = commits.iter().map(|commit| commit.version);
            (
                versions
                    .find(|version| !table.lacks_feed(*version))
                    .unwrap_or(newest),
                false,
            )
        }
    };
    Ok(FeedPosition {
        table: table.snapshot.metadata().id().to_owned(),
        start,
        starts_with_rows,
        read_to: newest,
        commit: None,
    })
}

fn replaced(table: &DeltaTable, read: &FeedPosition) -> Error {
    Error::input(format!(
        "`{}` has been replaced: it is not the table whose change feed was read up to version {}",
        table.label, read.read_to
    ))
    .with_hint(
        "put that table back, or give the model another name to start afresh; `--force` goes on \
         with this table, and keys that only the old one had stay open",
    )
}
