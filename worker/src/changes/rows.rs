//! Changes as arrays: the row's columns, and after them four that say what happened to it.
//!
//! An update that changes its key is a `Before` and then an `Insert`, which may leave values out.
//! So is each update of a multiset. Any other update has no `Before`.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, Int64Array, UInt8Array, UInt64Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::FilterBuilder;
use arrow::datatypes::{Int64Type, UInt8Type, UInt64Type};
use lakeferry_common::ids::{ColumnId, LogPosition};
use lakeferry_common::log::{Head, Operation};
use lakeferry_common::{Context, Error, Result};

/// In a stored batch, the row's own columns are named by their ids.
pub const HEAD_COLUMNS: [&str; 4] = ["operation", "position", "time", "omitted"];

/// A stored column is named by its id. This names the source's own text of it, where that is stored too.
pub fn twin_name(id: ColumnId) -> String {
    format!("{id}-text")
}

/// What becomes of a row that leaves values out, if the table does not have them. The numbers are stored.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum Fallback {
    /// Only a copy can tell.
    Unknown = 0,
    /// It has values that were read from the source a little later.
    Own = 1,
    /// It had left the source or the filter by then, so it can be left out.
    Gone = 2,
}

/// `omitted` is NULL, or a row's [`Fallback`] and then the ids of the columns that it leaves out, four bytes each.
pub fn head_columns(heads: &[Head], omitted: Option<BinaryArray>) -> [ArrayRef; 4] {
    [
        Arc::new(UInt8Array::from_iter_values(heads.iter().map(|head| head.operation as u8))),
        Arc::new(UInt64Array::from_iter_values(heads.iter().map(|head| head.position.0))),
        Arc::new(Int64Array::from_iter_values(heads.iter().map(|head| head.time))),
        Arc::new(omitted.unwrap_or_else(|| BinaryArray::new_null(heads.len()))),
    ]
}

pub fn encode_omitted(fallback: Fallback, ids: impl Iterator<Item = ColumnId>) -> Vec<u8> {
    std::iter::once(fallback as u8).chain(ids.flat_map(|id| id.0.to_le_bytes())).collect()
}

/// The last four columns of some changes.
#[derive(Clone, Copy)]
pub struct Heads<'a> {
    operations: &'a [u8],
    positions: &'a [u64],
    times: &'a [i64],
    omitted: &'a BinaryArray,
}

impl<'a> Heads<'a> {
    pub fn of(columns: &'a [ArrayRef]) -> Result<Self> {
        let heads = columns.last_chunk().and_then(|[operations, positions, times, omitted]| {
            Some(Self {
                operations: operations.as_primitive_opt::<UInt8Type>()?.values(),
                positions: positions.as_primitive_opt::<UInt64Type>()?.values(),
                times: times.as_primitive_opt::<Int64Type>()?.values(),
                omitted: omitted.as_binary_opt()?,
            })
        });
        let are_known =
            |heads: &Self| heads.operations.iter().all(|number| usize::from(*number) < Operation::ALL.len());
        heads
            .filter(are_known)
            .ok_or_else(|| Error::failed("stored changes are damaged: `lakeferry job resync` recopies"))
    }

    pub fn rows(&self) -> std::ops::Range<usize> {
        0..self.operations.len()
    }

    pub fn get(&self, row: usize) -> Head {
        Head { operation: self.operation(row), position: LogPosition(self.positions[row]), time: self.times[row] }
    }

    pub fn operation(&self, row: usize) -> Operation {
        Operation::ALL[usize::from(self.operations[row])]
    }

    pub fn any_omits(&self) -> bool {
        self.omitted.null_count() < self.omitted.len()
    }

    pub fn omits(&self, row: usize) -> bool {
        self.omitted.is_valid(row)
    }

    pub fn omitted(&self, row: usize) -> impl Iterator<Item = ColumnId> + use<'a> {
        let bytes = if self.omits(row) { self.omitted.value(row) } else { &[] };
        bytes.get(1..).unwrap_or_default().as_chunks().0.iter().map(|id| ColumnId(u32::from_le_bytes(*id)))
    }

    pub fn fallback(&self, row: usize) -> Fallback {
        let is_its = |fallback: &Fallback| self.omitted.value(row).first() == Some(&(*fallback as u8));
        [Fallback::Own, Fallback::Gone].into_iter().find(is_its).unwrap_or(Fallback::Unknown)
    }

    /// Whether the row is a `Before` whose values the next row needs.
    pub fn hands_on(&self, row: usize) -> bool {
        self.operation(row) == Operation::Before && row + 1 < self.operations.len() && self.omits(row + 1)
    }
}

pub fn pick(columns: &[ArrayRef], places: &[usize]) -> Vec<ArrayRef> {
    places.iter().map(|place| columns[*place].clone()).collect()
}

/// The rows that are `wanted`.
pub fn keep(columns: Vec<ArrayRef>, wanted: impl FnMut(usize) -> bool) -> Result<Vec<ArrayRef>> {
    let wanted = BooleanBuffer::collect_bool(columns[0].len(), wanted);
    if wanted.count_set_bits() == wanted.len() {
        return Ok(columns);
    }
    let wanted = FilterBuilder::new(&wanted.into()).optimize().build();
    columns.iter().map(|values| wanted.filter(values).or_failed("picking changes")).collect()
}
