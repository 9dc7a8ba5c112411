//! Fetches the rows that a sieve lets through, reading as little else as it can.

use std::sync::{Arc, Mutex};

use arrow::array::{Array, ArrayRef, AsArray, UInt32Array, UInt64Array};
use arrow::compute::take_arrays;
use arrow::datatypes::UInt64Type;
use lakeferry_common::target::Allowance;
use lakeferry_common::{Context, Result, lock};
use roaring::RoaringTreemap;

use super::sieve::Sieve;
use crate::rows::{Address, FileReader, FileSet};

/// The rows that [`all`] and [`sifted`] give have one more column, which holds these.
pub fn addresses(rows: &[ArrayRef]) -> impl Iterator<Item = Address> {
    rows[rows.len() - 1].as_primitive::<UInt64Type>().values().iter().map(|address| Address(*address))
}

/// Hands on `columns` of every row, in no order.
pub fn all(
    files: FileSet<'_>,
    columns: &[usize],
    allowance: Allowance<'_>,
    sink: impl FnMut(Vec<ArrayRef>) -> Result<()> + Send,
) -> Result<()> {
    let sink = Mutex::new(sink);
    files.search(
        allowance,
        |_| true,
        |file, reader, row_group| fetch(file, reader, columns, &reader.live_in(row_group), &|rows| lock(&sink)(rows)),
    )
}

/// Hands on `columns` of the rows whose `sieved` columns pass the sieve, in no order.
pub fn sifted(
    files: FileSet<'_>,
    (sieve, sieved): (&Sieve, &[usize]),
    columns: &[usize],
    allowance: Allowance<'_>,
    sink: impl FnMut(Vec<ArrayRef>) -> Result<()> + Send,
) -> Result<()> {
    let sink = Mutex::new(sink);
    let sink = |rows| lock(&sink)(rows);
    let visit = |file, reader: &FileReader, row_group: usize| {
        let mut start = reader.row_groups()[row_group].start;
        let mut to_fetch = RoaringTreemap::new();
        for key in reader.stored_rows(row_group, sieved) {
            allowance.cancel.check()?;
            let key = key?;
            let mut passed = sieve.passes(&key);
            if !reader.deleted().is_empty() {
                passed.retain(|row| !reader.deleted().contains(start + u64::from(*row)));
            }
            let positions = passed.iter().map(|row| start + u64::from(*row));
            if columns != sieved {
                to_fetch.extend(positions);
            } else if !passed.is_empty() {
                let rows = take_arrays(&key, &UInt32Array::from(passed.clone()), None).or_failed("picking keys")?;
                sink(with_addresses(rows, file, positions))?;
            }
            start += key[0].len() as u64;
        }
        fetch(file, reader, columns, &to_fetch, &sink)
    };
    files.search(allowance, |bounds| sieve.may_meet(|part| bounds(sieved[part])), visit)
}

fn fetch(
    file: usize,
    reader: &FileReader,
    columns: &[usize],
    positions: &RoaringTreemap,
    sink: &dyn Fn(Vec<ArrayRef>) -> Result<()>,
) -> Result<()> {
    let mut ahead = positions.iter();
    reader.rows(columns, positions).try_for_each(|rows| sink(with_addresses(rows?, file, &mut ahead)))
}

fn with_addresses(mut rows: Vec<ArrayRef>, file: usize, positions: impl Iterator<Item = u64>) -> Vec<ArrayRef> {
    let addresses = positions.take(rows[0].len()).map(|position| Address::new(file, position).0);
    rows.push(Arc::new(UInt64Array::from(Vec::from_iter(addresses))));
    rows
}
