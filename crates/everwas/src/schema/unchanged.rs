//! The values of an event that mean "as before": those of `ignore_null_updates` and
//! `unchanged_value`.

use arrow::array::{Array, AsArray, RecordBatch, StringViewArray};
use arrow::datatypes::{DataType, Schema};
use everwas_core::error::Result;
use everwas_core::rows;

/// Which values of a feed's events mean "as before".
pub(crate) struct Unchanged {
    /// The columns in which any value can, in the table's order.
    pub columns: Vec<UnchangedColumn>,
    pub placeholder: String,
}

/// One column whose values can mean "as before".
pub(crate) struct UnchangedColumn {
    /// Its position among the columns without those that a history adds.
    pub place: usize,
    pub name: String,
    pub if_null: bool,
    /// How the column would hold the placeholder, if there is one and it can.
    pub holder: Option<Holder>,
}

/// The ways in which a column can hold a placeholder. Debezium has all three.
#[derive(Clone, Copy)]
pub(crate) enum Holder {
    Text,
    Bytes,
    /// As the only item of a list.
    List,
}

impl Unchanged {
    /// NULL means "as before" in the columns `if_null`, and the `placeholder` in any of `values`.
    pub(super) fn new(
        data: &Schema,
        if_null: &[String],
        placeholder: Option<String>,
        values: &[String],
    ) -> Self {
        let mut columns = Vec::new();
        for (place, field) in data.fields().iter().enumerate() {
            let holder = match field.data_type() {
                _ if placeholder.is_none() || !values.contains(field.name()) => None,
                DataType::Utf8View => Some(Holder::Text),
                DataType::BinaryView => Some(Holder::Bytes),
                DataType::List(item) if item.data_type().is_string() => Some(Holder::List),
                _ => None,
            };
            let if_null = if_null.contains(field.name());
            if if_null || holder.is_some() {
                columns.push(UnchangedColumn {
                    place,
                    name: field.name().clone(),
                    if_null,
                    holder,
                });
            }
        }
        Self {
            columns,
            placeholder: placeholder.unwrap_or_default(),
        }
    }

    /// Each event's mask, as [the journal](everwas_table::journal::UNCHANGED) stores it.
    pub(crate) fn masks(&self, chunk: &RecordBatch) -> Result<StringViewArray> {
        let mut masks = vec![String::new(); chunk.num_rows()];
        for column in &self.columns {
            let values = rows::column(chunk, &column.name)?;
            for (row, mask) in masks.iter_mut().enumerate() {
                let is_unchanged = if values.is_null(row) {
                    column.if_null
                } else {
                    (column.holder).is_some_and(|it| self.is_placeholder(it, values, row))
                };
                if is_unchanged {
                    mask.extend(std::iter::repeat_n('0', column.place - mask.len()));
                    mask.push('1');
                }
            }
        }
        let masks = masks.into_iter();
        Ok(masks
            .map(|mask| (!mask.is_empty()).then_some(mask))
            .collect())
    }

    fn is_placeholder(&self, holder: Holder, values: &dyn Array, row: usize) -> bool {
        match holder {
            Holder::Text => match values.as_string_view_opt() {
                Some(texts) => texts.value(row) == self.placeholder,
                None => values.as_string::<i32>().value(row) == self.placeholder,
            },
            Holder::Bytes => values.as_binary_view().value(row) == self.placeholder.as_bytes(),
            Holder::List => {
                let items = values.as_list::<i32>().value(row);
                items.len() == 1
                    && items.is_valid(0)
                    && self.is_placeholder(Holder::Text, &items, 0)
            }
        }
    }
}

/// The places of the columns that a mask marks.
pub(crate) fn marked(mask: &str) -> impl Iterator<Item = usize> {
    mask.match_indices('1').map(|(place, _)| place)
}
