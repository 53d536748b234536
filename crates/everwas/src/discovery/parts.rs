//! Compares batches with their records, by the rows of the driving source.
//!
//! A file that is as it was listed last time needs no reading. The other files of a batch are
//! hashed as its record was, and recognised in three steps:
//!
//! 1. A file with the digest of a recorded part is that part: renamed, touched or packed.
//! 2. Files that together have the digest of the remaining parts are those, merged or split.
//! 3. Otherwise rows have come or gone. Looking for the parts' sampled rows in the files tells
//!    which.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use arrow::datatypes::Schema;
use everwas_rules::batches::{BatchStats, Checksum, Drift, Exchange};
use everwas_rules::digest::Digest;
use everwas_rules::model::Growth;
use everwas_rules::time::Time;
use everwas_source::file_stem;
use everwas_sql::DriverFile;
use everwas_table::{Contents, Part};

use super::digests::{self, Rows};
use super::search::{Finding, Search};
use crate::attempt::column_sets;
use crate::attempt::restart::AttemptResult;
use crate::backend::steps::Digests;

/// A batch's record, and the files that are yet to be matched with it.
pub(super) struct Comparison {
    pub time: Time,
    /// The parts that the source has as they were, under their present names.
    kept: Vec<Part>,
    /// The other parts.
    gone: Vec<Part>,
    /// The other files.
    came: Vec<Rows>,
    /// What the source had when a run last warned of it.
    noticed: Option<BatchStats>,
}

/// What a [`Comparison`] ends in.
pub(super) struct Compared {
    pub time: Time,
    pub finding: Finding,
    /// The parts to record from now on.
    pub parts: Vec<Part>,
    /// What the source has now, to be noted if it differs.
    pub now: BatchStats,
    /// Whether only the numbers of rows could be compared, and are equal.
    pub is_unsure: bool,
}

/// The digests of files, by the key of the columns that were hashed.
type Hashed = BTreeMap<String, Digests>;

impl Comparison {
    /// Matches the parts whose files have not changed.
    pub(super) fn new(
        search: &Search<'_>,
        time: Time,
        parts: Vec<Part>,
        noticed: Option<BatchStats>,
    ) -> Self {
        let files = search.context.files();
        let mut came: HashMap<_, _> = search
            .batch_files
            .counts(time)
            .map(|(file, count)| (&files[file].name, Rows { file, time, count }))
            .collect();
        let (kept, gone): (Vec<_>, Vec<_>) = parts.into_iter().partition(|part| {
            let is_unchanged = came.get(&part.file).is_some_and(|rows| {
                !part.signature.is_empty()
                    && files[rows.file].signature == part.signature
                    && rows.count == part.digest.rows
            });
            if is_unchanged {
                came.remove(&part.file);
            }
            is_unchanged || part.digest.rows == 0
        });
        let mut came: Vec<_> = came.into_values().filter(|rows| rows.count > 0).collect();
        came.sort_by_key(|rows| rows.file);
        Self {
            time,
            kept,
            gone,
            came,
            noticed,
        }
    }

    /// Whether the files must be read. They need not if nothing has changed since a run warned of
    /// them.
    fn is_open(&self, search: &Search<'_>) -> bool {
        let rows = search.batch_files.rows(self.time);
        let is_noticed = self
            .noticed
            .as_ref()
            .is_some_and(|noticed| noticed.rows == rows)
            && self.came.iter().all(|rows| !search.is_unread[rows.file]);
        !self.gone.is_empty() && !self.came.is_empty() && !is_noticed
    }

    /// The parts that had not left the source before.
    fn replaced(&self) -> impl Iterator<Item = &Part> + Clone {
        self.gone.iter().filter(|part| !part.purged)
    }

    /// The digests of the files that came, hashed like `part`.
    fn digests_like<'a>(&self, part: &Part, hashed: &'a Hashed) -> Option<Vec<&'a Digest>> {
        let digests = hashed.get(&part.columns)?;
        self.came
            .iter()
            .map(|rows| Some(&digests.get(&(rows.file, rows.time))?.digest))
            .collect()
    }

    /// Matches the parts whose rows are in other files.
    fn recognise(&mut self, search: &Search<'_>, hashed: &Hashed) {
        let part_of = |rows: &Rows, columns: &str, digest: &Digest| {
            let file = &search.context.files()[rows.file];
            Part {
                file: file.name.clone(),
                signature: file.signature.clone(),
                columns: columns.to_owned(),
                digest: digest.clone(),
                purged: false,
            }
        };
        for part in std::mem::take(&mut self.gone) {
            let digests = self.digests_like(&part, hashed).unwrap_or_default();
            let is_it = |(rows, digest): (&Rows, &Digest)| {
                digest.is_same(&part.digest) && may_have_moved(search, &part, rows.file)
            };
            match self.came.iter().zip(digests).position(is_it) {
                Some(place) => self.kept.push(part_of(
                    &self.came.remove(place),
                    &part.columns,
                    &part.digest,
                )),
                None => self.gone.push(part),
            }
        }
        let Some(first) = self.replaced().next() else {
            return;
        };
        let Some(digests) = self.digests_like(first, hashed) else {
            return;
        };
        let before = Digest::total(self.replaced().map(|part| &part.digest));
        let is_alike = |part: &Part| {
            let mut came = self.came.iter();
            part.columns == first.columns
                && came.any(|rows| may_have_moved(search, part, rows.file))
        };
        if self.replaced().all(is_alike) && Digest::total(digests.iter().copied()).is_same(&before)
        {
            let columns = first.columns.clone();
            let came = self.came.drain(..).zip(digests);
            self.kept
                .extend(came.map(|(rows, digest)| part_of(&rows, &columns, digest)));
            self.gone.retain(|part| part.purged);
        }
    }

    /// How many of the sampled rows of `part` are in the files that came. `None` if they cannot be
    /// compared.
    fn rows_found(&self, part: &Part, hashed: &Hashed) -> Option<usize> {
        let digests = hashed.get(&part.columns)?;
        let found = |rows: &Rows| Some(&digests.get(&(rows.file, rows.time))?.found);
        let found: Vec<_> = self.came.iter().map(found).collect::<Option<_>>()?;
        let sample = part.digest.sample.iter();
        Some(
            sample
                .filter(|hash| found.iter().any(|found| found.contains(hash)))
                .count(),
        )
    }

    fn finish(self, search: &Search<'_>, hashed: &Hashed) -> Compared {
        let rows = search.batch_files.rows(self.time);
        let digests = self
            .gone
            .last()
            .and_then(|part| self.digests_like(part, hashed));
        let checksum = digests.map(|digests| Checksum {
            types: String::new(),
            values: format!("{:016x}", Digest::total(digests).sum),
        });
        let mut now = BatchStats { rows, checksum };
        // A correction that a run has warned of stays one when its file is renamed or packed.
        let is_as_noticed = now.checksum.is_some() && self.noticed.as_ref() == Some(&now);
        let mut is_unsure = false;
        let mut finding = if !search.batch_files.has(self.time) {
            Finding::of(Drift::Left)
        } else if self.gone.is_empty() {
            Finding::of(if self.came.is_empty() {
                Drift::Same
            } else {
                Drift::Grown
            })
        } else if self.came.is_empty() {
            now.checksum = None;
            Finding::of(Drift::Shrunk)
        } else if self.is_open(search) && !is_as_noticed {
            let finding = self.judge(search, hashed);
            let columns: BTreeSet<_> = self.replaced().map(|part| &part.columns).collect();
            is_unsure =
                finding.drift == Drift::Altered && (now.checksum.is_none() || columns.len() > 1);
            finding
        } else {
            now = self.noticed.clone().unwrap_or(now);
            let applied: u64 = self
                .kept
                .iter()
                .chain(&self.gone)
                .map(|part| part.digest.rows)
                .sum();
            Finding::of(if rows < applied {
                Drift::Shrunk
            } else {
                Drift::Altered
            })
        };
        finding.new_files = self.came.iter().map(|rows| rows.file).collect();
        finding.old_files = self.gone.iter().map(|part| part.file.clone()).collect();
        Compared {
            time: self.time,
            finding,
            parts: [self.kept, self.gone].concat(),
            now,
            is_unsure,
        }
    }

    /// The finding for a batch in which some rows have gone and others have come.
    fn judge(&self, search: &Search<'_>, hashed: &Hashed) -> Finding {
        let files = search.context.files();
        let names: HashSet<_> = self
            .came
            .iter()
            .map(|rows| file_stem(&files[rows.file].name))
            .collect();
        let is_table = self
            .came
            .iter()
            .all(|rows| files[rows.file].loose.is_none());
        let in_place = self
            .replaced()
            .filter(|part| is_table || names.contains(file_stem(&part.file)));
        let is_in_place = in_place.clone().count() >= if is_table { 1 } else { names.len() };
        let earlier: Vec<_> = if is_in_place {
            in_place.clone().collect()
        } else {
            self.replaced().collect()
        };

        let is_kept =
            |part: &Part| Some(self.rows_found(part, hashed)? == part.digest.sample.len());
        let kept: Option<Vec<_>> = earlier.iter().map(|part| is_kept(part)).collect();
        let before = Digest::total(earlier.iter().map(|part| &part.digest));
        let now = earlier
            .first()
            .and_then(|part| self.digests_like(part, hashed))
            .map(Digest::total);
        let is_dated = search
            .context
            .driver()
            .is_some_and(|driver| driver.is_dated);
        let shares_rows = self
            .gone
            .iter()
            .any(|part| self.rows_found(part, hashed) != Some(0));
        let growth = search.context.model.kind.traits().growth;
        let gone = Digest::total(self.gone.iter().map(|part| &part.digest));
        let is_repetitive = shares_rows && !is_in_place && gone.is_repetitive();
        let shows_new_rows = is_repetitive || now.is_none_or(|now| now.has_rows_beyond(&before));
        // Samples miss a few new rows, so fewer rows are no sign that all are old. Only a kind that
        // would have to stop goes by them, and only in place.
        let are_all_old = shares_rows
            && !shows_new_rows
            && (before.is_sampled_whole() || (is_in_place && growth == Growth::Replaced));
        // The rows of a table that is kept current move on to later batches, as others come.
        let is_kept_current =
            is_table && growth == Growth::Upserted && search.was_newest(self.time);
        let holds_only_latest = search.holds_only_latest(self.time);
        let exchange = Exchange {
            rows_before: before.rows,
            rows_now: self.came.iter().map(|rows| rows.count).sum(),
            keeps_all: kept.map(|kept| !kept.contains(&false) && !is_repetitive),
            has_new_rows: !are_all_old,
            is_in_place,
            is_overwritten_by_deliveries: !is_dated && (holds_only_latest || is_kept_current),
            lacks_other_files: earlier.len() < self.gone.len(),
        };
        let mut drift = exchange.drift();
        // A batch that had shrunk may have got new rows since, and still have fewer than it had.
        let has_risen = self
            .noticed
            .as_ref()
            .is_some_and(|noticed| noticed.rows < search.batch_files.rows(self.time));
        if has_risen
            && !is_dated
            && exchange.has_new_rows
            && matches!(drift, Drift::Shrunk | Drift::Altered)
        {
            drift = Drift::Mixed;
        }
        let is_all_other = is_table && is_in_place && !shares_rows;
        // A table may as well have lost the whole batch to a purge, and then got late rows.
        if is_all_other && drift == Drift::Shrunk && (shows_new_rows || growth == Growth::Appended)
        {
            drift = Drift::Mixed;
        }

        let is_rewritten = is_dated && in_place.clone().any(|part| is_kept(part) != Some(true));
        let has_fewer = exchange.rows_now < exchange.rows_before || exchange.lacks_other_files;
        Finding {
            may_overlap: shares_rows,
            is_repetitive,
            keeps_all: exchange.keeps_all == Some(true),
            may_be_correction: is_rewritten
                || is_all_other
                || (shares_rows && exchange.rows_now <= exchange.rows_before),
            has_lost_rows: has_fewer || (drift == Drift::Mixed && !shares_rows && !is_rewritten),
            ..Finding::of(drift)
        }
    }
}

/// Whether equal rows in `file` can be those of `part`. They cannot in another driving source, and
/// need not under another name if names have a say in the query's rows.
fn may_have_moved(search: &Search<'_>, part: &Part, file: usize) -> bool {
    let context = search.context;
    let file = &context.files()[file];
    let sources = context
        .driver()
        .into_iter()
        .flat_map(|driver| &driver.sources);
    let mut others = sources.enumerate().filter(|(at, _)| *at != file.source);
    let was_in = |name| {
        part.file
            .starts_with(&DriverFile::name_among_several(name, ""))
    };
    !others.any(|(_, source)| was_in(source.name()))
        && (file_stem(&part.file) == file_stem(&file.name) || !context.file_names_matter())
}

/// Finishes the comparisons, with one pass over the files for each list of columns, and one more if
/// rows have come or gone.
pub(super) fn compare(
    search: &Search<'_>,
    contents: &Contents,
    mut comparisons: Vec<Comparison>,
) -> AttemptResult<Vec<Compared>> {
    let hashed = hash_open(search, contents, &comparisons, false)?;
    for comparison in &mut comparisons {
        comparison.recognise(search, &hashed);
    }
    let hashed = hash_open(search, contents, &comparisons, true)?;
    Ok(comparisons
        .into_iter()
        .map(|comparison| comparison.finish(search, &hashed))
        .collect())
}

/// Hashes the files that came as the parts that went were hashed. With `seeks`, it looks for those
/// parts' sampled rows.
fn hash_open(
    search: &Search<'_>,
    contents: &Contents,
    comparisons: &[Comparison],
    seeks: bool,
) -> AttemptResult<Hashed> {
    let mut requests = BTreeMap::<&str, (Vec<Rows>, HashSet<u32>)>::new();
    for comparison in comparisons
        .iter()
        .filter(|comparison| comparison.is_open(search))
    {
        let keys: BTreeSet<_> = comparison
            .gone
            .iter()
            .map(|part| part.columns.as_str())
            .collect();
        for key in keys {
            requests.entry(key).or_default().0.extend(&comparison.came);
        }
        for part in comparison.gone.iter().filter(|_| seeks) {
            requests
                .entry(&part.columns)
                .or_default()
                .1
                .extend(&part.digest.sample);
        }
    }
    let mut hashed = Hashed::new();
    for (key, (parts, sought)) in requests {
        let own_key = key.strip_prefix(search.backend.hash_tag());
        if let Some(columns) = own_key.and_then(|key| column_sets::find(contents, key)) {
            let digests = digests::fetch(
                search.backend,
                search.context,
                parts,
                |_| Schema::clone(&columns),
                &sought,
            )?;
            hashed.insert(key.to_owned(), digests);
        }
    }
    Ok(hashed)
}
