//! How the cells of one file that read two ways are read, in the light of the source's other files.

use std::cell::OnceCell;

use everwas_core::error::Result;

use super::parse::Arbiter;
use super::profile::ColumnProfiles;
use super::standalone::Assumptions;
use crate::conventions::{Doubt, Evidence, Shown};
use crate::reader::ReadRules;
use crate::settings::{DateOrder, DecimalMark};

/// Settles one column of one chunk, at the first cell that needs it.
pub(super) struct FileArbiter<'a> {
    pub rules: &'a ReadRules,
    pub column: &'a str,
    /// The profiles of all the file's cells. It is `None` if they cannot be read.
    pub whole: &'a dyn Fn() -> Option<&'a ColumnProfiles>,
    /// Whether the file has semicolons for delimiters, or else commas.
    pub semicolons: Option<bool>,
    /// The answers so far, for each kind of cell.
    pub marks: [OnceCell<Result<DecimalMark, Doubt>>; 2],
    pub orders: [OnceCell<Result<DateOrder, Doubt>>; 2],
}

impl FileArbiter<'_> {
    /// Settles the convention that `pick` gives.
    fn settle<T: Copy + PartialEq>(
        &self,
        pick: impl Fn(&mut Shown) -> &mut Evidence<T>,
        assumed: Option<T>,
    ) -> Result<T, Doubt> {
        let whole = (self.whole)().ok_or(Doubt::Open)?;
        let mut shown = whole
            .get(self.column)
            .map(|it| it.shown)
            .unwrap_or_default();
        let own = *pick(&mut shown);
        if let Some(own) = own.unanimous().filter(|_| self.rules.lets_files_differ) {
            return Ok(own);
        }
        let precedents = &mut *self.rules.precedents.lock();
        // The file may have been saved again where numbers and dates are written otherwise.
        let has_switched = self
            .semicolons
            .zip(precedents.semicolons)
            .is_some_and(|(a, b)| a != b)
            || whole.list.iter().any(|(name, other)| {
                let earlier = pick(&mut precedents.of(&self.rules.key(name))).first;
                pick(&mut { other.shown }).differs_from(earlier)
            });
        let key = self.rules.key(self.column);
        let mut all = precedents.of(&key);
        let settled = pick(&mut all).settle(own, has_switched, assumed);
        precedents.set(key, all);
        settled
    }
}

impl Arbiter for FileArbiter<'_> {
    fn mark(&self, held: DecimalMark) -> Result<DecimalMark, Doubt> {
        *self.marks[held as usize].get_or_init(|| {
            let has_commas = self.semicolons == Some(true)
                || (self.whole)().is_some_and(ColumnProfiles::has_decimal_commas);
            let assumed = Assumptions.mark(held).ok().filter(|_| !has_commas);
            self.settle(|shown| &mut shown.decimal_mark, assumed)
        })
    }

    fn order(&self, is_dotted: bool) -> Result<DateOrder, Doubt> {
        *self.orders[usize::from(is_dotted)].get_or_init(|| {
            self.settle(
                |shown| shown.order(is_dotted),
                Assumptions.order(is_dotted).ok(),
            )
        })
    }
}
