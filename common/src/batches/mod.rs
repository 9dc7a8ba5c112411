//! Work on rows that travel as one array for each column: telling keys apart, and setting rows
//! aside when they outgrow their memory.

mod buckets;
pub mod keys;
mod spill;

use arrow::array::{Array, ArrayRef};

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
