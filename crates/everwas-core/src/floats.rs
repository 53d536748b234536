//! One NaN. Arrow orders floats by their bits, so a NaN with a minus sign, which is what `0.0 / 0.0`
//! gives on most processors, would be less than every number and unequal to other NaNs.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, Float32Type, Float64Type};

/// `value`, or the usual NaN for any other.
pub fn one_nan(value: f64) -> f64 {
    if value.is_nan() { f64::NAN } else { value }
}

/// An array with the usual NaN in the place of each other. Nothing is copied if it has no NaN.
pub fn with_one_nan(array: ArrayRef) -> ArrayRef {
    match array.data_type() {
        DataType::Float64 => {
            let floats = array.as_primitive::<Float64Type>();
            if floats
                .values()
                .iter()
                .fold(false, |has, it| has | it.is_nan())
            {
                return Arc::new(floats.unary::<_, Float64Type>(one_nan));
            }
        }
        DataType::Float32 => {
            let floats = array.as_primitive::<Float32Type>();
            if floats
                .values()
                .iter()
                .fold(false, |has, it| has | it.is_nan())
            {
                let one = |it: f32| if it.is_nan() { f32::NAN } else { it };
                return Arc::new(floats.unary::<_, Float32Type>(one));
            }
        }
        _ => {}
    }
    array
}
