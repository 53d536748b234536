//! The next version of a table while it is being worked out.
//!
//! Steps such as widening a column, rewinding a history and applying snapshots each change the
//! draft, and each sees what the steps before it did. The commit is the difference between the last
//! draft and the table.

use std::collections::{HashMap, HashSet};

use arrow::datatypes::SchemaRef;
use everwas_core::error::Result;
use everwas_rules::table_properties::CHANGE_FEED;
use everwas_rules::time::Time;
use parking_lot::Mutex;
use roaring::RoaringTreemap;

use super::Table;
use super::change_feed::ChangeFile;
use super::files::DataFile;
use super::records::JournalFile;
use super::revisions::KnownFile;
use super::staging::Staging;
use super::state::State;
use crate::storage::Store;

/// The next version of a table. If it is dropped without a commit, the files written for it are
/// deleted.
pub struct Draft<'a> {
    /// The version that it started from.
    pub base: &'a Table,
    /// The columns that the table will have.
    pub schema: SchemaRef,
    /// The data files that the table will have.
    pub files: Vec<DataFile>,
    /// The state that will be committed with them.
    pub state: State,
    pub(crate) staging: Staging,
    /// The files that were taken out or put in only to move rows, which changes no data.
    pub(crate) moved: HashSet<String>,
    /// The files of its change data feed. With `None`, readers take all added and removed rows.
    pub(crate) changes: Option<Vec<ChangeFile>>,
}

/// Rows to take out of a draft, gathered from many threads: positions, by the file's path.
#[derive(Default)]
pub struct Deletions(Mutex<HashMap<String, RoaringTreemap>>);

impl Deletions {
    /// Marks the rows of `file` at these positions.
    pub fn add(&self, file: &DataFile, positions: impl IntoIterator<Item = u64>) {
        let positions: RoaringTreemap = positions.into_iter().collect();
        if !positions.is_empty() {
            *self.0.lock().entry(file.path().to_owned()).or_default() |= positions;
        }
    }

    /// Marks rows that are each given as the number of their file among `files`, and their position.
    pub fn add_among(&self, files: &[DataFile], places: impl IntoIterator<Item = (usize, u64)>) {
        let mut places: Vec<_> = places.into_iter().collect();
        places.sort_unstable();
        for same in places.chunk_by(|a, b| a.0 == b.0) {
            self.add(&files[same[0].0], same.iter().map(|(_, at)| *at));
        }
    }

    /// Whether any row of `file` is marked.
    pub fn touches(&self, file: &DataFile) -> bool {
        self.0.lock().contains_key(file.path())
    }

    /// Takes the positions gathered for one file.
    pub fn of(&self, file: &DataFile) -> RoaringTreemap {
        self.0.lock().remove(file.path()).unwrap_or_default()
    }

    /// How many rows are marked, in all files.
    pub fn rows(&self) -> u64 {
        self.0.lock().values().map(RoaringTreemap::len).sum()
    }
}

impl<'a> Draft<'a> {
    /// A draft that changes nothing yet.
    pub fn new(base: &'a Table) -> Self {
        Self {
            base,
            schema: base.schema.clone(),
            files: base.files.clone(),
            state: base.state.clone(),
            staging: Staging::new(base.store.clone()),
            moved: HashSet::new(),
            changes: None,
        }
    }

    /// Where the table's files are.
    pub fn store(&self) -> &'a Store {
        &self.base.store
    }

    /// The number that this draft will have in the log of runs.
    pub fn run_number(&self) -> u64 {
        self.state.last_run() + 1
    }

    /// The `run` number for journal files that are written now. It is above that of every journal
    /// file so far, so that their entries sort last among those of their time, even if an earlier
    /// step of this run wrote some.
    pub fn journal_order(&self) -> u64 {
        self.run_number().max(self.state.last_order() + 1)
    }

    /// Takes the chosen files out of the draft, so that their rows can be written again.
    pub fn take_files(&mut self, is_chosen: impl Fn(&DataFile) -> bool) -> Vec<DataFile> {
        self.files.extract_if(.., |file| is_chosen(file)).collect()
    }

    /// The number of rows that are not deleted.
    pub fn live_rows(&self) -> u64 {
        self.files.iter().map(DataFile::live_rows).sum()
    }

    /// Takes out the deleted rows, and adds the files that a sink wrote. Later steps can read these
    /// at once.
    pub fn apply(&mut self, deletions: Deletions, written: Written) -> Result<()> {
        let deletions = deletions.0.into_inner();
        for file in &mut self.files {
            if let Some(positions) = deletions.get(file.path()) {
                file.delete_rows(&self.base.store, positions)?;
            }
        }
        self.files.retain(|file| file.live_rows() > 0);
        self.files.extend(written.data);
        self.state.contents.journal.extend(written.journal);
        let known = written.known.into_iter();
        let known = known.map(|file| KnownFile { file, layout: None });
        self.state.known.files.extend(known);
        if !written.changes.is_empty() {
            self.changes.get_or_insert_default().extend(written.changes);
        }
        self.staging.wait(0)
    }

    /// The rows that `before` had and the draft lacks, and those that only the draft has. A row that
    /// has only moved to another file is among both.
    pub fn rows_since(&self, before: &[DataFile]) -> Result<[Vec<DataFile>; 2]> {
        let only_in = |ours: &[DataFile], theirs: &[DataFile]| {
            let theirs: HashMap<_, _> = theirs.iter().map(|file| (file.path(), file)).collect();
            let rest = ours.iter().map(|file| match theirs.get(file.path()) {
                Some(other) => file.deleted_in(other, self.store()),
                None => Ok(Some(file.clone())),
            });
            rest.filter_map(Result::transpose).collect::<Result<_>>()
        };
        Ok([only_in(before, &self.files)?, only_in(&self.files, before)?])
    }

    /// Takes back the journal's entries from `from` on.
    pub fn cut_journal(&mut self, from: Time) {
        let files = &mut self.state.contents.journal;
        files.retain(|file| file.first < from);
        for file in files {
            file.last = file.last.min(from.plus_micros(-1));
        }
        self.state.contents.feed.truncates.split_off(&from);
    }

    /// Adds the files into which the rows of `taken`, some of the table's files, were merged.
    ///
    /// If that is all that happens to them, the commit says so. Other engines can then go on
    /// streaming from a table that is only appended to.
    pub fn apply_merge(&mut self, taken: &[DataFile], written: Written) -> Result<()> {
        if !taken.iter().any(|file| file.has_new_deletions) {
            let files = taken.iter().chain(&written.data);
            self.moved.extend(files.map(|file| file.path().to_owned()));
        }
        self.apply(Deletions::default(), written)
    }

    /// Whether the table will have a change data feed.
    pub fn has_change_feed(&self) -> bool {
        match self.state.properties.get(CHANGE_FEED) {
            Some(value) => value == "true",
            None if self.base.state.properties.contains_key(CHANGE_FEED) => false,
            None => self.base.flag(CHANGE_FEED),
        }
    }

    /// Like [`Self::rows_since`] the table's files, without those that were only merged.
    pub fn changed_rows(&self) -> Result<[Vec<DataFile>; 2]> {
        let mut sides = self.rows_since(&self.base.files)?;
        for files in &mut sides {
            files.retain(|file| !self.moved.contains(file.path()));
        }
        Ok(sides)
    }

    /// Has the feed give just the changes that are [applied](Self::apply), even if there are none.
    pub fn list_changes(&mut self) {
        self.changes.get_or_insert_default();
    }

    /// Whether the rows or the columns differ from the table's.
    pub fn changes_table(&self) -> bool {
        let same = |(ours, theirs): (&DataFile, &DataFile)| {
            ours.add == theirs.add && !ours.has_new_deletions
        };
        self.schema != self.base.schema
            || self.files.len() != self.base.files.len()
            || !self.files.iter().zip(&self.base.files).all(same)
    }
}

/// The files that were written or adopted for a draft, to be given to [`Draft::apply`].
#[derive(Default)]
pub struct Written {
    pub(crate) data: Vec<DataFile>,
    pub(crate) journal: Vec<JournalFile>,
    pub(crate) known: Vec<JournalFile>,
    pub(crate) changes: Vec<ChangeFile>,
}

impl Written {
    /// The number of rows in its data files.
    pub fn rows(&self) -> u64 {
        self.data.iter().map(|file| file.rows).sum()
    }

    /// The same files, with those of entries kept apart from the journal, as
    /// [`Known`](super::revisions::Known) ones.
    #[must_use]
    pub fn into_known(mut self) -> Self {
        self.known.append(&mut self.journal);
        self
    }
}

impl std::ops::AddAssign for Written {
    fn add_assign(&mut self, more: Self) {
        self.data.extend(more.data);
        self.journal.extend(more.journal);
        self.known.extend(more.known);
        self.changes.extend(more.changes);
    }
}
