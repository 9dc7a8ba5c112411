//! Sorts rows into numbered buckets, in a temporary file once they outgrow their memory.
//!
//! A memory's worth of rows, spread over thousands of buckets, would give pieces too small to be
//! worth their overhead. So it sorts by one digit of the number at a time, as a radix sort does.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, UInt32Array};
use arrow::compute::interleave;
use arrow::datatypes::UInt32Type;
use arrow::error::ArrowError;

use super::spill::{Piece, SPILLING, SpillFile};
use super::{Batches, bytes_of};
use crate::{Context, Result};

const RADIX: usize = 64;
const MIN_PIECE_ROWS: usize = 256;
const MAX_PIECE_ROWS: usize = 8192;
/// What sorting takes for each row.
const SORTING_BYTES: usize = size_of::<(usize, usize)>();

/// Rows keep their order within a bucket. In here, their last column is their bucket's number.
pub struct Buckets {
    memory: usize,
    highest: usize,
    unsorted: Vec<Vec<ArrayRef>>,
    unsorted_bytes: usize,
    /// By the number's last digit.
    pieces: [Vec<Piece>; RADIX],
    /// The digit whose buckets are being taken, and its rows by the rest of their number.
    opened: Option<(usize, Box<Buckets>)>,
    file: SpillFile,
}

impl Buckets {
    pub fn new(memory: usize) -> Self {
        let pieces = std::array::from_fn(|_| Vec::new());
        Self {
            memory,
            highest: 0,
            unsorted: Vec::new(),
            unsorted_bytes: 0,
            pieces,
            opened: None,
            file: SpillFile::default(),
        }
    }

    /// `buckets` has one number for each row.
    pub fn push(&mut self, mut columns: Vec<ArrayRef>, buckets: Vec<u32>) -> Result<()> {
        self.highest = self.highest.max(buckets.iter().max().map_or(0, |highest| *highest as usize));
        self.unsorted_bytes += buckets.len() * SORTING_BYTES;
        columns.push(Arc::new(UInt32Array::from(buckets)));
        self.unsorted_bytes += bytes_of(&columns);
        self.unsorted.push(columns);
        // Sorting makes a copy.
        if self.unsorted_bytes > self.memory / 2 { self.sort(true).or_failed(SPILLING) } else { Ok(()) }
    }

    /// The numbers below `count` in the order in which their buckets must be taken. It starts with 0.
    pub fn order(count: usize) -> Vec<usize> {
        let digits = |number: &usize| {
            Vec::from_iter(
                std::iter::successors(Some(*number), |it| (*it >= RADIX).then_some(it / RADIX)).map(|it| it % RADIX),
            )
        };
        let mut numbers = Vec::from_iter(0..count);
        numbers.sort_by_cached_key(digits);
        numbers
    }

    /// Takes all the rows out of one bucket.
    pub fn take(&mut self, bucket: usize) -> Result<Batches<'_>> {
        self.sort(self.file.is_used()).or_failed(SPILLING)?;
        let digit = bucket % RADIX;
        if bucket > self.highest {
            return Ok(Box::new(std::iter::empty()));
        } else if digit + RADIX > self.highest {
            return Ok(Box::new(self.take_digit(digit).map(|rows| rows.map(|(columns, _)| columns))));
        }
        let rest = match self.opened.take().filter(|(opened, _)| *opened == digit) {
            Some((_, rest)) => rest,
            None => {
                let mut rest = Box::new(Self::new(if self.file.is_used() { self.memory } else { self.memory / 2 }));
                for rows in self.take_digit(digit) {
                    let (columns, buckets) = rows?;
                    rest.push(columns, numbers(&buckets).map(|bucket| (bucket / RADIX) as u32).collect())?;
                }
                rest
            }
        };
        self.opened.insert((digit, rest)).1.take(bucket / RADIX)
    }

    /// Rows, and apart from them their buckets.
    fn take_digit(&mut self, digit: usize) -> impl Iterator<Item = Result<(Vec<ArrayRef>, ArrayRef)>> {
        let file = &self.file;
        std::mem::take(&mut self.pieces[digit]).into_iter().map(move |piece| {
            let mut columns = file.read(piece)?;
            let buckets = columns.pop().expect("added by push");
            Ok((columns, buckets))
        })
    }

    fn sort(&mut self, spill: bool) -> Result<(), ArrowError> {
        let unsorted = std::mem::take(&mut self.unsorted);
        self.unsorted_bytes = 0;
        if self.highest == 0 || unsorted.is_empty() {
            return unsorted.into_iter().try_for_each(|rows| self.keep(0, rows, spill));
        }
        let column = |place: usize| unsorted.iter().map(|columns| columns[place].as_ref()).collect();
        let columns: Vec<Vec<&dyn Array>> = (0..unsorted[0].len()).map(column).collect();
        let mut places: [Vec<(usize, usize)>; RADIX] = std::array::from_fn(|_| Vec::new());
        for (batch, buckets) in columns[columns.len() - 1].iter().enumerate() {
            numbers(*buckets).enumerate().for_each(|(row, bucket)| places[bucket % RADIX].push((batch, row)));
        }

        // A piece is a small share of the memory, however wide its rows are.
        let piece_rows = (places.iter().map(Vec::len).sum::<usize>() / 8).clamp(MIN_PIECE_ROWS, MAX_PIECE_ROWS);
        for (digit, places) in places.iter().enumerate() {
            for places in places.chunks(piece_rows) {
                let rows = columns.iter().map(|column| interleave(column, places)).collect::<Result<_, _>>()?;
                self.keep(digit, rows, spill)?;
            }
        }
        Ok(())
    }

    fn keep(&mut self, digit: usize, rows: Vec<ArrayRef>, spill: bool) -> Result<(), ArrowError> {
        let piece = if spill { self.file.write(rows)? } else { Piece::Held(rows) };
        self.pieces[digit].push(piece);
        Ok(())
    }
}

fn numbers(buckets: &dyn Array) -> impl Iterator<Item = usize> {
    buckets.as_primitive::<UInt32Type>().values().iter().map(|bucket| *bucket as usize)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 24, ..seeded() })]

        #[test]
        fn each_bucket_gives_back_its_rows_in_order(
            count in prop::sample::select(vec![1_u32, 2, 64, 65, 129, 4097, 5000]),
            batches in prop::collection::vec(prop::collection::vec(any::<u32>(), 0..400), 0..6),
            memory in prop::sample::select(vec![0, 20_000, 1 << 24]),
        ) {
            let mut buckets = Buckets::new(memory);
            let mut expected = vec![Vec::new(); count as usize];
            for values in batches {
                values.iter().for_each(|value| expected[(value % count) as usize].push(*value as usize));
                let numbers = values.iter().map(|value| value % count).collect();
                buckets.push(vec![Arc::new(UInt32Array::from(values))], numbers).unwrap();
            }
            for bucket in Buckets::order(count as usize) {
                let taken = buckets.take(bucket).unwrap().flat_map(|rows| Vec::from_iter(numbers(&rows.unwrap()[0])));
                prop_assert_eq!(Vec::from_iter(taken), std::mem::take(&mut expected[bucket]));
            }
            prop_assert!(expected.iter().all(Vec::is_empty));
        }
    }
}
