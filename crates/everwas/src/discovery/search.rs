//! What the steps of discovery share.

use everwas_rules::batches::Drift;
use everwas_rules::time::Time;
use everwas_table::{Basis, BatchRecord, FileRecord, Forgotten, SourceRecord};

use crate::attempt::batches::{BatchFiles, BatchSource};
use crate::attempt::column_sets;
use crate::attempt::context::RunContext;
use crate::backend::Backend;
use crate::words::listed;

/// The source as it is now, and as the last run saw it.
pub(super) struct Search<'a> {
    pub backend: &'a dyn Backend,
    pub context: &'a RunContext<'a>,
    pub before: &'a SourceRecord,
    pub forgotten: Option<&'a Forgotten>,
    pub batch_files: BatchFiles,
    /// For each file, whether it is new to the table, or has changed.
    pub is_unread: Vec<bool>,
    /// The batches from this time on are applied again, whatever has happened to them.
    pub restated_from: Time,
}

/// How an applied batch stands.
#[derive(Clone)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent facts")]
pub(super) struct Finding {
    pub drift: Drift,
    /// The files whose rows of the batch are not known to have been applied.
    pub new_files: Vec<usize>,
    /// The files that have gone or changed since it was applied.
    pub old_files: Vec<String>,
    /// Whether the new files may hold rows that were applied.
    pub may_overlap: bool,
    /// Whether those are so few kinds of row that equal ones may as well be new.
    pub is_repetitive: bool,
    /// Whether they are sure to hold all that the old files did, as far as a sample shows.
    pub keeps_all: bool,
    /// Whether they may as well be a correction of the old files as further rows.
    pub may_be_correction: bool,
    /// Whether applying it again would lose rows, rather than correct them.
    pub has_lost_rows: bool,
    /// Whether its record should be made again from the files as they are.
    pub needs_record: bool,
}

impl Finding {
    pub(super) fn of(drift: Drift) -> Self {
        Self {
            drift,
            new_files: Vec::new(),
            old_files: Vec::new(),
            may_overlap: false,
            is_repetitive: false,
            keeps_all: true,
            may_be_correction: false,
            has_lost_rows: matches!(drift, Drift::Shrunk | Drift::Left),
            needs_record: false,
        }
    }

    /// The finding for a batch that is as it was, but that its record would not recognise again.
    pub(super) fn recognised() -> Self {
        Self {
            needs_record: true,
            ..Self::of(Drift::Same)
        }
    }
}

impl Search<'_> {
    pub(super) fn source(&self) -> BatchSource<'_> {
        BatchSource {
            context: self.context,
            batch_files: &self.batch_files,
            forgotten: self.forgotten,
        }
    }

    /// Whether the query is known to give for the same rows what it gave when it made this record.
    pub(super) fn has_same_basis(&self, record: &BatchRecord) -> bool {
        record
            .basis
            .as_ref()
            .is_some_and(|then| then.is_same(&basis(self.context)))
    }

    /// Whether the source had no batch after that of `time` when the last run looked.
    pub(super) fn was_newest(&self, time: Time) -> bool {
        let last_of = |file: &FileRecord| file.rows.keys().next_back().copied();
        self.before.files.values().filter_map(last_of).max() <= Some(time)
    }

    /// Whether the batch of `time` [was the newest](Self::was_newest), and the source has none
    /// before it.
    pub(super) fn holds_only_latest(&self, time: Time) -> bool {
        self.batch_files.times().next() == Some(time) && self.was_newest(time)
    }

    /// These files, for a message.
    pub(super) fn names(&self, files: impl IntoIterator<Item = usize>) -> String {
        let names = files
            .into_iter()
            .map(|file| &self.context.files()[file].name);
        listed(names.map(|name| format!("`{name}`")))
    }
}

/// What the query's rows depend on now, besides the driving source.
pub(super) fn basis(context: &RunContext<'_>) -> Basis {
    Basis {
        query: context.query.fingerprint(),
        lookups: context.query.lookups().map(str::to_owned),
        columns: column_sets::fingerprint(&context.steady_columns()),
    }
}
