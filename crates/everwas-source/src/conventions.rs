//! The decimal mark and the date order of each column: what cells have shown, and how the cells
//! that read two ways are read in the light of that.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::settings::{DateOrder, DecimalMark, SourceSettings};

/// Which of two conventions some cells have shown.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Evidence<T> {
    /// The first that was shown. With `is_mixed`, `None` says that each file stands by itself.
    pub first: Option<T>,
    pub is_mixed: bool,
    /// Whether cells were read by `first` although no cell had shown it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_assumed: bool,
}

impl<T> Default for Evidence<T> {
    fn default() -> Self {
        Self {
            first: None,
            is_mixed: false,
            is_assumed: false,
        }
    }
}

/// Why a cell that reads two ways is not read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Doubt {
    /// Nothing says which way.
    Open,
    /// Its file says one way, and earlier files said the other.
    Changed,
}

impl<T: Copy + PartialEq> Evidence<T> {
    #[inline]
    pub(crate) fn add(&mut self, shown: T) {
        if !self.is_mixed {
            self.is_mixed = *self.first.get_or_insert(shown) != shown;
            self.is_assumed &= self.is_mixed;
        }
    }

    pub(crate) fn merge(&mut self, later: Self) {
        if let Some(shown) = later.first {
            self.add(shown);
        }
        self.is_mixed |= later.is_mixed;
    }

    /// The convention that was shown, unless both were.
    pub(crate) fn unanimous(self) -> Option<T> {
        if self.is_mixed { None } else { self.first }
    }

    /// Whether another convention than `expected` was shown first.
    pub(crate) fn differs_from(self, expected: Option<T>) -> bool {
        self.first.zip(expected).is_some_and(|(a, b)| a != b)
    }

    /// How to read a cell that reads two ways, in a file whose column shows `own`. `self` is what
    /// all the source's files have shown, and takes note of the answer.
    ///
    /// Where the file shows nothing, earlier files decide, unless it `has_switched` from their ways
    /// in other respects. Where they show nothing either, `assumed` does.
    pub(crate) fn settle(
        &mut self,
        own: Self,
        has_switched: bool,
        assumed: Option<T>,
    ) -> Result<T, Doubt> {
        self.merge(own);
        match (own.unanimous(), self.first) {
            (Some(_), first) if own.differs_from(first) => Err(Doubt::Changed),
            (Some(own), _) => Ok(own),
            _ if self.is_mixed => Err(Doubt::Open),
            (None, Some(_)) if has_switched => Err(Doubt::Open),
            (None, Some(first)) => Ok(first),
            (None, None) => {
                self.first = assumed;
                self.is_assumed = assumed.is_some();
                assumed.ok_or(Doubt::Open)
            }
        }
    }

    fn let_differ(&mut self) {
        if self.is_mixed {
            self.first = None;
            self.is_assumed = false;
        }
    }

    /// Whether a cell has shown another convention than the one that was assumed.
    fn is_refuted(self) -> bool {
        self.is_assumed && self.is_mixed
    }

    fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// What the cells of one column have shown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Shown {
    #[serde(skip_serializing_if = "Evidence::is_empty")]
    pub decimal_mark: Evidence<DecimalMark>,
    #[serde(skip_serializing_if = "Evidence::is_empty")]
    pub date_order: Evidence<DateOrder>,
    /// The order in dates such as `25.04.2024`. Where they are written, slashes are not.
    #[serde(skip_serializing_if = "Evidence::is_empty")]
    pub dotted_date_order: Evidence<DateOrder>,
}

impl Shown {
    pub(crate) fn merge(&mut self, later: Self) {
        self.decimal_mark.merge(later.decimal_mark);
        self.date_order.merge(later.date_order);
        self.dotted_date_order.merge(later.dotted_date_order);
    }

    pub(crate) fn order(&mut self, is_dotted: bool) -> &mut Evidence<DateOrder> {
        if is_dotted {
            &mut self.dotted_date_order
        } else {
            &mut self.date_order
        }
    }

    /// In how many of the conventions both ways were shown.
    pub(crate) fn mixed(&self) -> usize {
        usize::from(self.decimal_mark.is_mixed)
            + usize::from(self.date_order.is_mixed)
            + usize::from(self.dotted_date_order.is_mixed)
    }

    /// Lets the files differ from now on, in those conventions in which they already do.
    pub(crate) fn let_differ(&mut self) {
        self.decimal_mark.let_differ();
        self.date_order.let_differ();
        self.dotted_date_order.let_differ();
    }
}

/// What all the files of a source have shown, in this run and in earlier ones.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Precedents {
    /// By the columns' names in lower case.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub columns: BTreeMap<String, Shown>,
    /// Whether the first file had semicolons for delimiters, as those with decimal commas tend to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub semicolons: Option<bool>,
    /// What `skip_rows` has left out.
    #[serde(skip_serializing_if = "LeftOut::is_unlabelled")]
    pub top: LeftOut,
    /// What `footer_rows` has left out.
    #[serde(skip_serializing_if = "LeftOut::is_unlabelled")]
    pub footer: LeftOut,
}

impl Precedents {
    pub(crate) fn is_empty(&self) -> bool {
        self.columns.is_empty()
            && self.semicolons.is_none()
            && self.top.is_unlabelled()
            && self.footer.is_unlabelled()
    }

    pub(crate) fn has_decimal_commas(&self) -> bool {
        let mut marks = self.columns.values().map(|shown| shown.decimal_mark);
        marks.any(|mark| mark.is_mixed || mark.first == Some(DecimalMark::Comma))
    }

    /// A column whose cells were misread by an assumption, and the setting that would mend it.
    pub(crate) fn misread(&self, settings: &SourceSettings) -> Option<(&str, &'static str)> {
        self.columns.iter().find_map(|(name, shown)| {
            if shown.decimal_mark.is_refuted() && settings.decimal_mark.is_none() {
                return Some((name.as_str(), r#"decimal_mark = ",""#));
            }
            let is_misread = shown.dotted_date_order.is_refuted() && settings.date_order.is_none();
            is_misread.then_some((name, r#"date_order = "mdy""#))
        })
    }

    pub(crate) fn of(&self, column: &str) -> Shown {
        self.columns.get(column).copied().unwrap_or_default()
    }

    pub(crate) fn set(&mut self, column: String, shown: Shown) {
        if shown != Shown::default() {
            self.columns.insert(column, shown);
        }
    }
}

/// The rows that a setting leaves out of each file. Once they have been units or a total, a file
/// that has none would lose a row of data in their place.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct LeftOut {
    was_labelled: bool,
    /// The first file of this run whose rows were not.
    #[serde(skip)]
    unlike: Option<String>,
}

impl LeftOut {
    /// Takes note of one file's rows. Returns a file whose rows are unlike those of another. If the
    /// run `is_forced` past such a file, later ones may be like it.
    pub(crate) fn note(&mut self, file: &str, is_labelled: bool, is_forced: bool) -> Option<&str> {
        if !is_labelled {
            self.unlike.get_or_insert_with(|| file.to_owned());
        }
        let is_waived = is_forced && self.unlike.is_some();
        self.was_labelled = (self.was_labelled || is_labelled) && !is_waived;
        self.unlike.as_deref().filter(|_| self.was_labelled)
    }

    fn is_unlabelled(&self) -> bool {
        !self.was_labelled
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::DecimalMark::{Comma, Point};

    fn showing(marks: &[DecimalMark]) -> Evidence<DecimalMark> {
        let mut evidence = Evidence::default();
        for mark in marks {
            evidence.add(*mark);
        }
        evidence
    }

    #[test]
    fn a_cell_is_never_read_two_ways() {
        for (earlier, own, has_switched, read) in [
            (&[][..], &[][..], false, Ok(Point)),
            (&[], &[Comma], false, Ok(Comma)),
            (&[Comma], &[], false, Ok(Comma)),
            (&[Comma], &[], true, Err(Doubt::Open)),
            (&[Comma], &[Point], false, Err(Doubt::Changed)),
            (&[Comma], &[Comma, Point], false, Err(Doubt::Open)),
            (&[Comma, Point], &[], false, Err(Doubt::Open)),
            (&[Comma, Point], &[Comma], false, Ok(Comma)),
        ] {
            let found = showing(earlier).settle(showing(own), has_switched, Some(Point));
            assert_eq!(found, read, "{earlier:?} then {own:?}");
        }
    }

    #[test]
    fn an_assumption_binds_until_files_may_differ() {
        let mut all = showing(&[]);
        assert_eq!(all.settle(showing(&[]), false, Some(Point)), Ok(Point));
        assert_eq!(
            all.settle(showing(&[Comma]), false, None),
            Err(Doubt::Changed)
        );
        all.let_differ();
        for mark in [Comma, Point] {
            assert_eq!(all.settle(showing(&[mark]), false, None), Ok(mark));
        }
        assert_eq!(
            all.settle(showing(&[]), false, Some(Point)),
            Err(Doubt::Open)
        );
    }
}
