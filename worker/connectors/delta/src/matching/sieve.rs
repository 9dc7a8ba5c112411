//! A summary of a set of keys that cheaply rules out most others, and never one of the set.

use std::sync::OnceLock;

use arrow::array::{Array, ArrayRef, DynComparator, UInt32Array, make_comparator};
use arrow::compute::{SortOptions, concat, sort, take};
use arrow::error::ArrowError;
use lakeferry_common::batches::{bytes_of, keys};
use lakeferry_common::{Context, Result};

use crate::rows::Bounds;

/// With two bits set for each key, about one other key in 200 gets through.
const BITS_PER_KEY: u64 = 32;
/// If one of this many values of a batch lies within bounds, the batch need not be sorted.
const SAMPLED: usize = 32;
/// The ends of a range are not worth keeping if they are longer.
const MAX_RANGE_BYTES: usize = 1024;

/// Two arrays of one.
type Range = (ArrayRef, ArrayRef);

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
    /// It has values that no bounds rule out.
    is_unbounded: bool,
    batches: Vec<Batch>,
    /// The lowest and highest value of each batch that there was no room for.
    ranges: Vec<Range>,
}

struct Batch {
    values: ArrayRef,
    /// Without NULL. `None` if they cannot be sorted.
    sorted: OnceLock<Option<ArrayRef>>,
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
        // Sorting makes a copy.
        self.room = self.room.saturating_sub(2 * bytes_of(key));
        self.columns.resize_with(key.len(), Values::default);
        for (known, values) in self.columns.iter_mut().zip(key) {
            known.has_null |= values.null_count() > 0;
            if values.null_count() == values.len() || known.is_unbounded {
                continue;
            } else if values.data_type().is_nested() || values.data_type().is_floating() {
                known.is_unbounded = true;
            } else if self.room > 0 {
                // A copy, since the array may share its buffer with far larger ones.
                let values = concat(&[values, &values.slice(0, 0)]).or_failed("keeping keys")?;
                known.batches.push(Batch { values, sorted: OnceLock::new() });
            } else {
                let ends = whole_range(values).or_failed("sorting keys")?;
                known.is_unbounded = bytes_of(&ends) > MAX_RANGE_BYTES;
                known.ranges.push(ends.into());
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
        let has_value = match &bounds.range {
            Some(range) if !self.is_unbounded => {
                self.batches.iter().any(|batch| batch.sample_meets(range))
                    || self.ranges.iter().any(|(low, high)| overlaps(low, high, range))
                    || self.batches.iter().any(|batch| batch.sorted().is_none_or(|it| overlaps(it, it, range)))
            }
            _ => self.is_unbounded || !self.batches.is_empty() || !self.ranges.is_empty(),
        };
        (self.has_null && !bounds.has_no_null) || (has_value && !bounds.has_only_null)
    }
}

impl Batch {
    fn sample_meets(&self, range: &Range) -> bool {
        let Some((to_min, to_max)) = comparators(&self.values, &self.values, range) else { return true };
        let mut sample = (0..self.values.len()).step_by(self.values.len().div_ceil(SAMPLED));
        sample.any(|row| self.values.is_valid(row) && to_min(row, 0).is_ge() && to_max(row, 0).is_le())
    }

    fn sorted(&self) -> Option<&ArrayRef> {
        let nulls = self.values.null_count();
        self.sorted
            .get_or_init(|| Some(sort(&self.values, None).ok()?.slice(nulls, self.values.len() - nulls)))
            .as_ref()
    }
}

/// Whether `range` overlaps one of those with these ends, which rise.
fn overlaps(lows: &ArrayRef, highs: &ArrayRef, range: &Range) -> bool {
    let Some((to_min, to_max)) = comparators(lows, highs, range) else { return true };
    let (mut first, mut end) = (0, highs.len());
    while first < end {
        let middle = first.midpoint(end);
        if to_min(middle, 0).is_lt() { first = middle + 1 } else { end = middle }
    }
    first < lows.len() && to_max(first, 0).is_le()
}

/// Of `highs` with the range's minimum, and of `lows` with its maximum.
fn comparators(lows: &ArrayRef, highs: &ArrayRef, (min, max): &Range) -> Option<(DynComparator, DynComparator)> {
    let compare = |ends, bound| make_comparator(ends, bound, SortOptions::default()).ok();
    compare(highs, min).zip(compare(lows, max))
}

fn whole_range(values: &ArrayRef) -> Result<[ArrayRef; 2], ArrowError> {
    let compare = make_comparator(values, values, SortOptions::default())?;
    let rows = || (0..values.len()).filter(|row| values.is_valid(*row));
    let at = |row: Option<usize>| take(values, &UInt32Array::from_iter([row.map(|row| row as u32)]), None);
    Ok([at(rows().min_by(|a, b| compare(*a, *b)))?, at(rows().max_by(|a, b| compare(*a, *b)))?])
}
