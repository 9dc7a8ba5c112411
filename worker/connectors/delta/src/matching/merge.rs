//! Matches staged rows with the table's by key.

use std::cmp::Ordering;

use arrow::array::{ArrayRef, Scalar, TimestampMicrosecondArray};
use arrow::compute::kernels::cmp::gt;
use arrow::compute::{cast, nullif};
use arrow::error::ArrowError;
use arrow::row::Rows;
use chrono::{TimeDelta, Utc};
use lakeferry_common::batches::keys::{self, KeyIndex};
use lakeferry_common::target::{Allowance, Merge};
use lakeferry_common::{Context, Error, Result};

use super::candidates::{self, addresses};
use super::join::{self, Part, Spool};
use super::sieve::Sieve;
use super::{Changes, Sides};
use crate::rows::{Address, share};

/// Rows that `changes` already drops replace nothing, but still count as duplicates.
pub fn find(sides: Sides<'_>, merge: &Merge, allowance: Allowance<'_>, changes: &mut Changes) -> Result<()> {
    if merge.key_is_unique && sides.table.files.is_empty() {
        return Ok(());
    }
    let key = sides.places_of(&merge.key);
    let columns = [key.clone(), sides.places_of(merge.newest_by.as_slice())].concat();
    let reading = share(allowance, 2);

    let (mut sieve, mut new_rows) = (Sieve::new(sides.staged.rows(), allowance.memory / 4), Spool::new(allowance));
    candidates::all(sides.staged, &columns, reading, |rows| {
        sieve.add(&rows[..key.len()])?;
        new_rows.push(rows)
    })?;
    let mut old_rows = Spool::new(allowance);
    candidates::sifted(sides.table, (&sieve, &key), &columns, reading, |rows| old_rows.push(rows))?;
    drop(sieve);
    if merge.key_is_unique && old_rows.is_empty() {
        return Ok(());
    }

    let names: Vec<_> = columns.iter().map(|place| sides.staged.shape.columns[*place].name.as_str()).collect();
    let (key_names, newest_by) = names.split_at(key.len());
    join::in_parts(new_rows, old_rows, key.len(), allowance, |new_rows, old_rows| {
        let newest_by = newest_by.first().copied();
        let mut contest = Contest { key_names, newest_by, index: KeyIndex::default(), leaders: Vec::new() };
        contest.enter(new_rows, changes)?;
        contest.meet(old_rows, changes)
    })
}

/// Decides, for each of some keys, which row the table is to have.
struct Contest<'a> {
    key_names: &'a [&'a str],
    newest_by: Option<&'a str>,
    index: KeyIndex,
    /// By the key's number.
    leaders: Vec<Leader>,
}

/// The newest staged row with one key.
struct Leader {
    row: Address,
    /// Empty where no column says which row is newest, so that all rows tie.
    rank: Box<[u8]>,
    is_tied: bool,
    is_matched: bool,
}

impl Contest<'_> {
    fn enter(&mut self, staged: Part<'_>, changes: &mut Changes) -> Result<()> {
        for rows in staged {
            let rows = rows?;
            let (numbers, ranks) = (self.index.insert(&rows[..self.key_names.len()])?, self.ranks(&rows)?);
            for (place, (number, row)) in numbers.into_iter().zip(addresses(&rows)).enumerate() {
                let entrant = Leader { row, rank: rank(&ranks, place).into(), is_tied: false, is_matched: false };
                let Some(leader) = self.leaders.get_mut(number) else {
                    self.leaders.push(entrant);
                    continue;
                };
                match entrant.rank.cmp(&leader.rank) {
                    Ordering::Greater => changes.dropped.insert(std::mem::replace(leader, entrant).row),
                    Ordering::Less => changes.dropped.insert(row),
                    Ordering::Equal => {
                        leader.is_tied = true;
                        changes.dropped.insert(row);
                    }
                }
            }
        }
        let Some(tied) = self.leaders.iter().position(|leader| leader.is_tied) else { return Ok(()) };
        let key = self.show(tied)?;
        Err(Error::failed(match self.newest_by {
            None => format!(
                "the source has more than one row with the key {key}: choose a --key that is unique, or say which \
                 row is newest with --cursor"
            ),
            Some(cursor) => format!(
                "the source has more than one row with the key {key} and its highest value of '{cursor}': choose a \
                 --key or --cursor that tells them apart"
            ),
        }))
    }

    fn meet(&mut self, table: Part<'_>, changes: &mut Changes) -> Result<()> {
        for rows in table {
            let mut rows = rows?;
            if self.newest_by.is_some() {
                let cursor = &mut rows[self.key_names.len()];
                *cursor = without_future(cursor).or_failed("comparing cursor values")?;
            }
            let (numbers, ranks) = (self.index.find(&rows[..self.key_names.len()])?, self.ranks(&rows)?);
            for (place, (number, row)) in numbers.into_iter().zip(addresses(&rows)).enumerate() {
                let Some(number) = number else { continue };
                let leader = &mut self.leaders[number];
                if std::mem::replace(&mut leader.is_matched, true) {
                    return Err(Error::failed(format!(
                        "the target table has more than one row with the key {}: choose a --key that is unique \
                         there, remove the duplicates, or replace the table with --mode overwrite",
                        self.show(number)?
                    )));
                }
                changes.involved.insert(row.file());
                if rank(&ranks, place) > &*leader.rank {
                    changes.dropped.insert(leader.row);
                } else if !changes.dropped.contains(leader.row) {
                    changes.updating.insert(leader.row);
                    changes.updated.insert(row);
                }
            }
        }
        Ok(())
    }

    fn ranks(&self, rows: &[ArrayRef]) -> Result<Option<Rows>> {
        self.newest_by.map(|_| keys::comparable(&rows[self.key_names.len()..][..1])).transpose()
    }

    fn show(&self, number: usize) -> Result<String> {
        self.index.show(number, self.key_names.iter().copied())
    }
}

/// A stored time that no zone has reached is a mistake, and must not outrank its correction.
fn without_future(values: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    if !values.data_type().is_temporal() {
        return Ok(values.clone());
    }
    let latest = TimestampMicrosecondArray::from(vec![(Utc::now() + TimeDelta::hours(14)).timestamp_micros()]);
    nullif(values, &gt(values, &Scalar::new(cast(&latest, values.data_type())?))?)
}

fn rank(ranks: &Option<Rows>, place: usize) -> &[u8] {
    ranks.as_ref().map_or(&[], |ranks| ranks.row(place).data())
}
