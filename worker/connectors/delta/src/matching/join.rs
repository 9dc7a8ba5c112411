//! Brings rows with equal keys together, in parts that are small enough to index in memory.

use arrow::array::{Array, ArrayRef};
use lakeferry_common::Result;
use lakeferry_common::batches::{Buckets, bytes_of, keys};
use lakeferry_common::target::Allowance;

/// What an index takes for each row beside the key's bytes, with room for its tables to grow.
const INDEXED_ROW_BYTES: usize = 96;

/// What it takes to index `rows` rows of `bytes` bytes in all.
pub fn indexed_bytes(bytes: usize, rows: usize) -> usize {
    2 * bytes + rows * INDEXED_ROW_BYTES
}

/// One side of a join. Its rows begin with the key's columns.
pub struct Spool {
    rows: Buckets,
    /// What indexing them all would take.
    indexed_bytes: usize,
}

/// Rows, a batch at a time.
pub type Part<'a> = &'a mut dyn Iterator<Item = Result<Vec<ArrayRef>>>;

impl Spool {
    /// Takes a share of the allowance that leaves enough for the other side, and for reading.
    pub fn new(allowance: Allowance<'_>) -> Self {
        Self { rows: Buckets::new(allowance.memory / 8), indexed_bytes: 0 }
    }

    pub fn push(&mut self, rows: Vec<ArrayRef>) -> Result<()> {
        let count = rows[0].len();
        self.indexed_bytes += indexed_bytes(bytes_of(&rows), count);
        self.rows.push(rows, vec![0; count])
    }

    pub fn is_empty(&self) -> bool {
        self.indexed_bytes == 0
    }

    fn split(mut self, key_columns: usize, parts: usize, allowance: Allowance<'_>) -> Result<Buckets> {
        if parts == 1 {
            return Ok(self.rows);
        }
        let mut buckets = Buckets::new(allowance.memory / 4);
        for rows in self.rows.take(0)? {
            allowance.cancel.check()?;
            let rows = rows?;
            // A hash table goes by the lowest bits and the highest, so these leave it its spread.
            let part_of = |hash: u64| ((u64::from((hash >> 24) as u32) * parts as u64) >> 32) as u32;
            let numbers = keys::hash(&rows[..key_columns]).into_iter().map(part_of).collect();
            buckets.push(rows, numbers)?;
        }
        Ok(buckets)
    }
}

/// Calls `join` with one part of each side at a time. All the rows with one key are in the same call.
pub fn in_parts(
    indexed: Spool,
    probing: Spool,
    key_columns: usize,
    allowance: Allowance<'_>,
    mut join: impl FnMut(Part<'_>, Part<'_>) -> Result<()>,
) -> Result<()> {
    let parts = indexed.indexed_bytes.div_ceil((allowance.memory / 2).max(1)).max(1);
    let mut indexed = indexed.split(key_columns, parts, allowance)?;
    let mut probing = probing.split(key_columns, parts, allowance)?;
    let unless_cancelled = |rows| allowance.cancel.check().and(rows);
    Buckets::order(parts).into_iter().try_for_each(|part| {
        join(&mut indexed.take(part)?.map(unless_cancelled), &mut probing.take(part)?.map(unless_cancelled))
    })
}
