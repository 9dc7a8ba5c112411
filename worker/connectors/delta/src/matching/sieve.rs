//! A summary of a set of keys that cheaply rules out most others, and never one of the set.

use arrow::array::{Array, ArrayRef, UInt32Array, make_comparator};
use arrow::compute::{SortOptions, sort, take};
use arrow::error::ArrowError;
use lakeferry_common::batches::{bytes_of, keys};
use lakeferry_common::{Context, Result};

use crate::rows::Bounds;

/// With two bits set for each key, about one other key in 200 gets through.
const BITS_PER_KEY: u64 = 32;

pub struct Sieve {
    /// A Bloom filter that keeps both bits of a key in one word. Its length is a power of two.
    words: Vec<u64>,
    columns: Vec<Values>,
    /// The bytes that are left for keeping values one by one.
    room: usize,
}

/// Where one column's values lie.
#[derive(Default)]
struct Values {
    has_null: bool,
    /// For each batch, the lower and upper ends of ranges in rising order.
    ranges: Vec<(ArrayRef, ArrayRef)>,
}

impl Sieve {
    /// For about `keys` keys. It holds at most `memory` bytes, and lets more through if that is too little.
    pub fn new(keys: u64, memory: usize) -> Self {
        let wanted = ((keys * BITS_PER_KEY / 64) as usize).next_power_of_two();
        let allowed = (memory / 2 / size_of::<u64>()).max(1);
        Self { words: vec![0; wanted.min(1 << allowed.ilog2())], columns: Vec::new(), room: memory / 2 }
    }

    pub fn add(&mut self, key: &[ArrayRef]) -> Result<()> {
        for hash in keys::hash(key) {
            let (word, bits) = self.place(hash);
            self.words[word] |= bits;
        }
        self.room = self.room.saturating_sub(bytes_of(key));
        self.columns.resize_with(key.len(), Values::default);
        for (known, values) in self.columns.iter_mut().zip(key) {
            known.has_null |= values.null_count() > 0;
            if values.null_count() < values.len() {
                let ranges = if self.room > 0 { each_value(values) } else { whole_range(values) };
                known.ranges.push(ranges.or_failed("sorting keys")?);
            }
        }
        Ok(())
    }

    /// The rows whose key may be in the set.
    pub fn passes(&self, key: &[ArrayRef]) -> Vec<u32> {
        let may_have = |(_, hash): &(u32, u64)| {
            let (word, bits) = self.place(*hash);
            self.words[word] & bits == bits
        };
        (0..).zip(keys::hash(key)).filter(may_have).map(|(row, _)| row).collect()
    }

    /// Whether a key of the set may be among rows that have these `bounds` in each of the key's columns.
    pub fn may_meet(&self, bounds: impl Fn(usize) -> Bounds) -> bool {
        !self.columns.is_empty() && self.columns.iter().enumerate().all(|(part, it)| it.may_meet(&bounds(part)))
    }

    fn place(&self, hash: u64) -> (usize, u64) {
        ((hash >> 12) as usize & (self.words.len() - 1), 1 << (hash & 63) | 1 << (hash >> 6 & 63))
    }
}

impl Values {
    fn may_meet(&self, bounds: &Bounds) -> bool {
        let overlaps = |(lows, highs): &(ArrayRef, ArrayRef)| {
            let Some((min, max)) = &bounds.range else { return true };
            let compare = |ends, bound| make_comparator(ends, bound, SortOptions::default());
            let (Ok(to_min), Ok(to_max)) = (compare(highs, min), compare(lows, max)) else { return true };
            let (mut first, mut end) = (0, highs.len());
            while first < end {
                let middle = first.midpoint(end);
                if to_min(middle, 0).is_lt() { first = middle + 1 } else { end = middle }
            }
            first < lows.len() && to_max(first, 0).is_le()
        };
        (self.has_null && !bounds.has_no_null) || (!bounds.has_only_null && self.ranges.iter().any(overlaps))
    }
}

fn each_value(values: &ArrayRef) -> Result<(ArrayRef, ArrayRef), ArrowError> {
    let sorted = sort(values, None)?.slice(values.null_count(), values.len() - values.null_count());
    Ok((sorted.clone(), sorted))
}

fn whole_range(values: &ArrayRef) -> Result<(ArrayRef, ArrayRef), ArrowError> {
    let compare = make_comparator(values, values, SortOptions::default())?;
    let rows = || (0..values.len()).filter(|row| values.is_valid(*row));
    let at = |row: Option<usize>| take(values, &UInt32Array::from_iter([row.map(|row| row as u32)]), None);
    Ok((at(rows().min_by(|a, b| compare(*a, *b)))?, at(rows().max_by(|a, b| compare(*a, *b)))?))
}
