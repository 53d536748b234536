//! A list that takes room only where its items change.

/// A run-length encoded list.
pub(super) struct RunLengths<T> {
    firsts: Vec<u32>,
    values: Vec<T>,
}

impl<T: Copy + PartialEq> RunLengths<T> {
    pub(super) fn new(items: impl Iterator<Item = T>) -> Self {
        let mut firsts = Vec::new();
        let mut values = Vec::new();
        let mut last = None;
        for (item, place) in items.zip(0..) {
            if last != Some(item) {
                firsts.push(place);
                values.push(item);
                last = Some(item);
            }
        }
        firsts.shrink_to_fit();
        values.shrink_to_fit();
        Self { firsts, values }
    }

    pub(super) fn get(&self, place: usize) -> T {
        self.values[self
            .firsts
            .partition_point(|first| *first as usize <= place)
            - 1]
    }

    pub(super) fn bytes(&self) -> usize {
        self.firsts.len() * (size_of::<u32>() + size_of::<T>())
    }
}
