//! Takes out of a copy, and out of the table's rows, those that both have.

use arrow::array::{Array, ArrayRef};
use lakeferry_common::Result;
use lakeferry_common::batches::keys::KeyIndex;
use lakeferry_common::log::Operation;

use super::Rules;
use crate::changes::rows::{Heads, keep};

type Batches = Vec<Vec<ArrayRef>>;

pub fn cancel_equal_rows(rules: &Rules, stored: Batches, copied: Batches) -> Result<(Batches, Batches)> {
    let (mut index, mut copies) = (KeyIndex::exact(0), Vec::<u64>::new());
    let is_current = |columns: &[ArrayRef], row| columns[rules.width + 1].is_null(row);
    let numbers = stored.iter().map(|columns| index.insert(&columns[..rules.ids.len()])).collect::<Result<Vec<_>>>()?;
    copies.resize(numbers.iter().flatten().max().map_or(0, |highest| highest + 1), 0);
    for (columns, numbers) in stored.iter().zip(&numbers) {
        numbers.iter().enumerate().for_each(|(row, number)| copies[*number] += u64::from(is_current(columns, row)));
    }

    // After the first pass `copies` counts the stored rows that have no twin.
    let mut take = |number: usize| copies[number].checked_sub(1).map(|left| copies[number] = left).is_some();
    let mut new = Vec::new();
    for columns in copied {
        let (heads, numbers) = (Heads::of(&columns)?, index.find(&columns[..rules.ids.len()])?);
        let is_new = |row| heads.operation(row) != Operation::Insert || !numbers[row].is_some_and(&mut take);
        new.push(keep(columns.clone(), is_new)?);
    }
    let mut old = Vec::new();
    for (columns, numbers) in stored.iter().zip(&numbers) {
        old.push(keep(columns.clone(), |row| !is_current(columns, row) || take(numbers[row]))?);
    }
    Ok((old, new))
}
