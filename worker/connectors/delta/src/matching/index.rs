//! Numbers the distinct values that a change looks for, from 0, in the order in which they first come.

use arrow::array::{Array, ArrayRef, AsArray, Int64Array};
use arrow::compute::{cast, max, min};
use arrow::datatypes::{DataType, Int64Type};
use lakeferry_common::batches::Spill;
use lakeferry_common::batches::keys::KeyIndex;
use lakeferry_common::{Context, Result};

/// Sparser than this, clearing the slots would cost more than hashing does.
const MAX_SLOTS_PER_KEY: u64 = 64;
const FREE: u32 = u32::MAX;

pub enum Index {
    Hashed(KeyIndex),
    /// Most keys are serial numbers, which need no hash and no comparison: each has its own slot.
    Serial {
        lowest: i64,
        slots: Vec<u32>,
        count: u32,
    },
}

impl Index {
    pub fn hashed(keys: usize) -> Self {
        Self::Hashed(KeyIndex::exact(keys))
    }

    /// `None` unless the first column of `rows` has whole numbers that lie close enough to fit in `memory`.
    pub fn serial(rows: &Spill, memory: usize) -> Result<Option<Self>> {
        let (mut lowest, mut highest) = (i64::MAX, i64::MIN);
        for rows in rows.batches() {
            let keys = &rows?[0];
            if keys.null_count() > 0 || !matches!(keys.data_type(), DataType::Int32 | DataType::Int64) {
                return Ok(None);
            }
            let keys = as_numbers(keys)?;
            (lowest, highest) =
                (min(&keys).map_or(lowest, |it| it.min(lowest)), max(&keys).map_or(highest, |it| it.max(highest)));
        }
        let most = (rows.rows() * MAX_SLOTS_PER_KEY).min((memory / size_of::<u32>()) as u64).min(FREE.into());
        let span = highest.abs_diff(lowest);
        Ok((span < most).then(|| Self::Serial { lowest, slots: vec![FREE; span as usize + 1], count: 0 }))
    }

    /// A serial index takes only the keys that it was made for.
    pub fn insert(&mut self, key: &[ArrayRef]) -> Result<Vec<usize>> {
        match self {
            Self::Hashed(index) => index.insert(key),
            Self::Serial { lowest, slots, count } => {
                let number = |key: &i64| {
                    let slot = &mut slots[key.abs_diff(*lowest) as usize];
                    if *slot == FREE {
                        (*slot, *count) = (*count, *count + 1);
                    }
                    *slot as usize
                };
                Ok(as_numbers(&key[0])?.values().iter().map(number).collect())
            }
        }
    }

    pub fn find(&self, key: &[ArrayRef]) -> Result<Vec<Option<usize>>> {
        match self {
            Self::Hashed(index) => index.find(key),
            Self::Serial { lowest, slots, .. } => {
                let number = |key: Option<i64>| {
                    let slot = *slots.get(usize::try_from(key?.checked_sub(*lowest)?).ok()?)?;
                    (slot != FREE).then_some(slot as usize)
                };
                Ok(as_numbers(&key[0])?.iter().map(number).collect())
            }
        }
    }
}

fn as_numbers(keys: &ArrayRef) -> Result<Int64Array> {
    Ok(cast(keys, &DataType::Int64).or_failed("comparing keys")?.as_primitive::<Int64Type>().clone())
}
