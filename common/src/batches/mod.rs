//! Work on rows that travel as one array for each column: telling keys apart, and setting rows
//! aside when they outgrow their memory.

mod buckets;
pub mod keys;
mod spill;

use arrow::array::{Array, ArrayRef, UInt32Array};
use arrow::compute::take;
use arrow::error::ArrowError;

pub use self::buckets::Buckets;
pub use self::spill::Spill;
use crate::Result;

/// What an array takes beside its values.
const ARRAY_BYTES: usize = 256;

pub type Batches<'a> = Box<dyn Iterator<Item = Result<Vec<ArrayRef>>> + 'a>;

/// Arrays that were read from one message share its buffer, so each counts only for its own part.
pub fn bytes_of(columns: &[ArrayRef]) -> usize {
    let bytes = |values: &ArrayRef| values.to_data().get_slice_memory_size().unwrap_or(values.get_array_memory_size());
    columns.iter().map(|values| bytes(values) + ARRAY_BYTES).sum()
}

/// The one value of `value`, in each of so many rows.
pub fn repeat(value: &dyn Array, rows: usize) -> Result<ArrayRef, ArrowError> {
    take(value, &UInt32Array::from_value(0, rows), None)
}
