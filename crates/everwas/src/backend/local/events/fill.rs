//! Gives events the values that they leave "as before".

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::take;
use everwas_core::error::{OrBug, Result};
use everwas_core::rows;

use super::buffer::EventBuffer;
use super::rivals::Standing;
use crate::schema::bound::BoundModel;
use crate::schema::unchanged::marked;

/// The rows of some keys' events, which are in their order. A value that is as before is that of the
/// key's previous event, or NULL if there is none or it is a delete.
pub(super) fn rows(
    bound: &BoundModel,
    buffer: &EventBuffer,
    events: &[Standing<'_>],
) -> Result<RecordBatch> {
    let given = buffer.rows(bound, events.iter().map(|it| it.event))?;
    // For each column that needs it, the row from which each event has its value.
    let mut sources: Vec<Vec<Option<u32>>> = vec![Vec::new(); given.num_columns()];
    for (row, Standing { event, .. }) in events.iter().enumerate() {
        let is_live = |before: &usize| {
            let before = events[*before].event;
            before.key == event.key && !before.is_delete
        };
        for column in buffer.mask(event).into_iter().flat_map(marked) {
            let sources = sources
                .get_mut(column)
                .ok_or("a mask is too long")
                .or_bug()?;
            if sources.is_empty() {
                sources.extend(rows::numbers(events.len()).map(Some));
            }
            let before = row.checked_sub(1).filter(is_live);
            sources[row] = before.and_then(|before| sources[before]);
        }
    }
    let columns = given
        .columns()
        .iter()
        .zip(sources)
        .map(|(values, sources)| {
            if sources.is_empty() {
                return Ok(values.clone());
            }
            take(values, &UInt32Array::from(sources), None).or_bug()
        });
    rows::batch(&bound.data, columns.collect::<Result<_>>()?, events.len())
}
