//! Keeps the page small, however many models it has.

use serde_json::Value;

/// The bytes of data in a page.
const PAGE_BYTES: usize = 8_000_000;

/// The bytes that one part of a page may take.
#[derive(Clone, Copy)]
pub(super) struct Room(pub usize);

impl Room {
    /// The share of each of so many tables.
    pub(super) fn of_each(tables: usize) -> Self {
        Self(PAGE_BYTES / tables.max(1))
    }

    /// Takes items until the next would not fit, and is then that much smaller.
    pub(super) fn fill<T>(
        &mut self,
        items: impl Iterator<Item = T>,
        json: impl Fn(&T) -> &Value,
    ) -> Vec<T> {
        let fits = |item: &T| {
            let left = self.0.checked_sub(json(item).to_string().len() + 1);
            left.map(|left| self.0 = left).is_some()
        };
        items.take_while(fits).collect()
    }

    /// The last of `items` that fit in a quarter of it.
    pub(super) fn newest(&mut self, items: impl DoubleEndedIterator<Item = Value>) -> Vec<Value> {
        let mut part = Self(self.0 / 4);
        self.0 -= part.0;
        let mut kept = part.fill(items.rev(), |item| item);
        self.0 += part.0;
        kept.reverse();
        kept
    }
}
