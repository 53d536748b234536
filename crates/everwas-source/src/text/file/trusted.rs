//! Taking a file's types from the table's memory, and holding its cells against them as they are read.
//!
//! The result must be what a pass over the whole file would have given. So anything that such a pass
//! might have made something of is a surprise, after which the run starts again without
//! [trust](crate::Trust).

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use everwas_core::error::{Error, Result};
use everwas_core::types::is_text;
use everwas_rules::names;
use parking_lot::Mutex;

use super::{Extent, TextFile};
use crate::columns::{Column, Wanted, common_type};
use crate::morsel::{self, Morsels};
use crate::text::cells::CellTable;
use crate::text::profile::{ColumnProfile, ColumnProfiles};

/// A pass over fewer rows costs too little to risk a second attempt.
const MIN_ROWS: u64 = 1 << 14;

/// What is taken on trust of one file.
pub(super) struct Trusted {
    /// Its columns that must bear out a type other than text.
    typed: Vec<Wanted>,
    /// Its columns of text that must not turn out to be mostly numbers, as they are remembered.
    texts: Vec<Column>,
    /// Whether some scan has held all its cells against those.
    is_confirmed: Arc<AtomicBool>,
}

/// What one scan checks of each chunk.
pub(super) struct Watch {
    /// Each column, and its place among those that the scan decodes in just that way.
    columns: Vec<(Wanted, Option<usize>)>,
    /// [`Trusted::texts`], each with the profile of its cells so far.
    texts: Vec<(Column, Mutex<ColumnProfile>)>,
    /// The chunks that are handed out and not yet checked, and one for those still to come.
    open: Arc<AtomicUsize>,
    is_confirmed: Arc<AtomicBool>,
}

impl TextFile {
    /// Trusts the file if its first rows agree with what is remembered, and returns their profiles.
    pub(super) fn trust(&self, header: Option<&[String]>) -> Result<Option<ColumnProfiles>> {
        let rules = &self.rules;
        let is_large = self.layout()?.estimated_rows() >= MIN_ROWS && !self.input.is_for_spark;
        let Some(trust) = rules.trust.as_ref().filter(|_| is_large) else {
            return Ok(None);
        };
        let start = self.start_profiles()?;
        // Without a header, a column that the first rows lack may or may not come.
        if header.is_none() && start.list.len() != rules.trusted.len() {
            return Ok(None);
        }
        let (mut typed, mut texts) = (Vec::new(), Vec::new());
        for (name, profile) in &start.list {
            let known = rules.trusted.get(&rules.key(name));
            if !rules.usage.needs_type(name) && (header.is_some() || known.is_some()) {
                continue;
            }
            let Some((known, data_type)) = known.and_then(|it| Some((it, it.data_type.as_ref()?)))
            else {
                return Ok(None);
            };
            let agrees = if is_text(data_type) {
                if !known.is_mostly_numbers() {
                    texts.push(Column {
                        name: name.clone(),
                        ..known.clone()
                    });
                }
                stays_words(known, profile)
            } else {
                typed.push(Wanted {
                    name: name.clone(),
                    data_type: data_type.clone(),
                    is_cast: false,
                });
                !data_type.is_nested() && self.keeps_type(name, profile, data_type)?
            };
            if !agrees {
                return Ok(None);
            }
        }
        trust.note_use();
        self.trusted.get_or_init(|| Trusted {
            typed,
            texts,
            is_confirmed: Arc::default(),
        });
        Ok(Some(start.clone()))
    }

    /// A column as it is remembered, if the file is trusted.
    pub(super) fn trusted_column(&self, name: &str) -> Option<&Column> {
        self.trusted.get()?;
        self.rules.trusted.get(&self.rules.key(name))
    }

    /// What a scan for `wanted` must check, if anything. One that `skips` lines takes it that the
    /// file has its usual conventions, in the columns that are cast too.
    pub(super) fn watch(&self, wanted: &[Wanted], skips: bool) -> Option<Watch> {
        let is_parsed = |it: &&Wanted| !is_text(&it.data_type);
        let trusted = self.trusted.get();
        let mut columns = trusted.map_or(Vec::new(), |it| it.typed.clone());
        let index = names::Index::of(wanted.iter().map(|it| &it.name));
        // A scan that only counts or digests the rows leaves the work to a later one.
        let is_read = |it: &Wanted| index.find(&it.name).is_some();
        let parses = columns.iter().any(is_read) && wanted.iter().any(|it| is_parsed(&it));
        let confirms = trusted.is_some() && (parses || columns.is_empty());
        if !confirms && !skips {
            return None;
        }
        if skips {
            let casts = wanted.iter().filter(is_parsed).filter(|it| it.is_cast);
            columns.extend(casts.cloned());
        }
        let placed = |column: Wanted| {
            let is_it = |it: &Wanted| {
                (it.is_cast, &it.data_type) == (column.is_cast, &column.data_type)
                    && names::same(&it.name, &column.name)
            };
            let place = wanted.iter().position(is_it);
            (column, place)
        };
        let texts = trusted.into_iter().flat_map(|it| &it.texts);
        Some(Watch {
            texts: texts.map(|it| (it.clone(), Mutex::default())).collect(),
            columns: columns.into_iter().map(placed).collect(),
            open: Arc::new(1.into()),
            is_confirmed: trusted.map_or_else(Arc::default, |it| Arc::clone(&it.is_confirmed)),
        })
    }

    /// Whether cells with this profile leave a column's type as it is. Digits in groups do not count
    /// as such, since one number elsewhere that has none would make the column text.
    fn keeps_type(&self, name: &str, profile: &ColumnProfile, known: &DataType) -> Result<bool> {
        Ok(!profile.has_groups() && common_type(&self.type_of(name, profile)?, known) == *known)
    }

    /// Whether cells with this `profile` tell nothing new of a column, after the file's first rows.
    fn bears_out(&self, column: &Wanted, profile: ColumnProfile) -> Result<bool> {
        let name = &column.name;
        let before = self.rules.precedents.lock().of(&self.rules.key(name));
        let mut after = before;
        after.merge(profile.shown);
        if column.is_cast {
            return Ok(after.mixed() == before.mixed());
        }
        let mut all = self
            .start_profiles()?
            .get(name)
            .cloned()
            .unwrap_or_default();
        all.merge(profile);
        Ok(after == before && self.keeps_type(name, &all, &column.data_type)?)
    }

    /// Whether the first rows had a column, or need not have had as the file was not trusted.
    fn expects(&self, name: &str) -> Result<bool> {
        Ok(self.trusted.get().is_none() || self.start_profiles()?.get(name).is_some())
    }

    fn require(&self, holds: bool) -> Result<()> {
        let surprise = || {
            Error::input(format!(
                "`{}` is unlike the earlier files",
                self.input.label
            ))
        };
        holds.then_some(()).ok_or_else(surprise)
    }
}

impl Trusted {
    /// Fails on a surprise anywhere in the file. It is read for that, unless a scan has done so.
    pub(super) fn confirm(&self, file: &TextFile) -> Result<()> {
        if self.is_confirmed.load(SeqCst) {
            return Ok(());
        }
        let whole = file.profile(Some(&file.rules.usage), Extent::Whole, morsel::cores())?;
        let mut holds = true;
        for (name, _) in &whole.list {
            holds &= file.expects(name)?;
        }
        for column in &self.typed {
            let profile = whole.get(&column.name).cloned().unwrap_or_default();
            holds &= file.bears_out(column, profile)?;
        }
        for known in &self.texts {
            holds &= whole
                .get(&known.name)
                .is_none_or(|it| stays_words(known, it));
        }
        file.require(holds)
    }
}

impl Watch {
    /// The columns whose cells it needs.
    pub(super) fn names(&self) -> impl Iterator<Item = &String> {
        let typed = self.columns.iter().map(|(column, _)| &column.name);
        typed.chain(self.texts.iter().map(|(column, _)| &column.name))
    }

    /// `chunks`, each of which must be [checked](Self::check) before the file is confirmed.
    pub(super) fn count(&self, mut chunks: Morsels<CellTable>) -> Morsels<CellTable> {
        let (open, is_confirmed) = (Arc::clone(&self.open), Arc::clone(&self.is_confirmed));
        let counted = std::iter::from_fn(move || {
            let next = chunks.next();
            match next {
                Some(_) => drop(open.fetch_add(1, SeqCst)),
                None => close_one(&open, &is_confirmed),
            }
            next
        });
        Box::new(counted.fuse())
    }

    /// Fails on a surprise in a chunk. `plain` has those of the wanted columns that are plain.
    pub(super) fn check(
        &self,
        file: &TextFile,
        cells: &CellTable,
        plain: &[Option<ArrayRef>],
    ) -> Result<()> {
        let mut holds = true;
        for (name, _) in &cells.columns {
            holds &= file.expects(name)?;
        }
        let profile = |name: &str, stops_at_text| {
            let null_values = &file.rules.settings.null_values;
            let spans = cells.column(name).map_or(&[][..], |(_, spans)| spans);
            let mut profile = ColumnProfile::default();
            profile.add_column(
                spans.iter().filter_map(|it| cells.cell(*it, null_values)),
                stops_at_text,
            );
            profile
        };
        for (column, place) in &self.columns {
            let is_plain = match place {
                Some(place) => plain[*place].is_some(),
                None => file.decode_plain(cells, column)?.is_some(),
            };
            if !is_plain && cells.column(&column.name).is_some() {
                holds &= file.bears_out(column, profile(&column.name, false))?;
            }
        }
        for (known, so_far) in &self.texts {
            let more = profile(&known.name, true);
            let so_far = &mut *so_far.lock();
            so_far.merge(more);
            holds &= stays_words(known, so_far);
        }
        file.require(holds)?;
        close_one(&self.open, &self.is_confirmed);
        Ok(())
    }
}

/// Whether cells with this profile would not make a `known` column of text count as mostly numbers.
fn stays_words(known: &Column, profile: &ColumnProfile) -> bool {
    known.is_mostly_numbers() || profile.lead() < (-known.lead).max(1)
}

fn close_one(open: &AtomicUsize, is_confirmed: &AtomicBool) {
    if open.fetch_sub(1, SeqCst) == 1 {
        is_confirmed.store(true, SeqCst);
    }
}
