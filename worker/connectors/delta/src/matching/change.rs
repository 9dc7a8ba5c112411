//! Matches the net effect of a change log with the table's rows.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, UInt64Array};
use arrow::datatypes::DataType;
use lakeferry_common::batches::{Batches, Spill};
use lakeferry_common::target::{Allowance, Change};
use lakeferry_common::{Error, Result};

use super::candidates::{self, addresses};
use super::index::Index;
use super::join::{self, Part, Spool};
use super::sieve::Sieve;
use super::{Changes, Sides};
use crate::rows::{Address, Shape, share};

/// Stands where a staged row has its address.
const DELETE: u64 = u64::MAX;

pub fn find(sides: Sides<'_>, change: Change<'_>, allowance: Allowance<'_>, changes: &mut Changes) -> Result<()> {
    let (deletes, is_keyed) = (change.deletes.values, change.is_keyed);
    let count = deletes.rows() + if is_keyed { sides.staged.rows() } else { 0 };
    changes.idle_deletes = deletes.rows();
    if sides.table.files.is_empty() || count == 0 {
        return Ok(());
    }
    let key = sides.places_of(change.deletes.columns);
    let sieved = if is_keyed { Vec::from_iter(0..key.len()) } else { quick_to_read(sides.table.shape, &key) };
    let reading = share(allowance, 4);

    let (mut sieve, mut sought) = (Sieve::new(count, allowance.memory / 4), Spill::new(allowance.memory / 4));
    let mut seek = |rows: Vec<ArrayRef>| {
        allowance.cancel.check()?;
        sieve.add(&pick(&rows, &sieved))?;
        sought.push(rows)
    };
    if is_keyed {
        candidates::all(sides.staged, &key, reading, &mut seek)?;
    }
    for rows in deletes.batches() {
        let mut rows = rows?;
        rows.push(Arc::new(UInt64Array::from_value(DELETE, rows[0].len())));
        seek(rows)?;
    }
    let sieve = (&sieve, &pick(&key, &sieved)[..]);

    if let Some(index) = index_in(allowance.memory / 2, &sought, key.len())? {
        let mut search = Search::new(index, &mut sought.batches(), is_keyed)?;
        drop(sought);
        candidates::sifted(sides.table, sieve, &key, reading, |rows| search.meet(&rows, changes))?;
        search.finish(changes);
        return Ok(());
    }
    let (sought, mut old_rows) = (spooled(sought.batches(), allowance)?, Spool::new(allowance));
    candidates::sifted(sides.table, sieve, &key, reading, |rows| old_rows.push(rows))?;
    join::in_parts(sought, old_rows, key.len(), share(allowance, 2), |sought, old_rows| {
        let mut search = Search::new(Index::hashed(0), sought, is_keyed)?;
        for rows in old_rows {
            search.meet(&rows?, changes)?;
        }
        search.finish(changes);
        Ok(())
    })
}

/// The parts of a whole row to sift by: its numbers and times if it has any, so that the rest is seldom read.
fn quick_to_read(shape: &Shape, columns: &[usize]) -> Vec<usize> {
    let is_quick = |part: &usize| DataType::is_primitive(shape.columns[columns[*part]].field.data_type());
    let quick: Vec<_> = (0..columns.len()).filter(is_quick).collect();
    if quick.is_empty() { Vec::from_iter(0..columns.len()) } else { quick }
}

fn pick<T: Clone>(items: &[T], places: &[usize]) -> Vec<T> {
    places.iter().map(|place| items[*place].clone()).collect()
}

/// An empty index for all that is `sought`, unless that would outgrow `memory`.
fn index_in(memory: usize, sought: &Spill, key_columns: usize) -> Result<Option<Index>> {
    let rows = sought.rows() as usize;
    if let Some(memory) = memory.checked_sub(rows * size_of::<Claim>()).filter(|_| key_columns == 1)
        && let Some(index) = Index::serial(sought, memory)?
    {
        return Ok(Some(index));
    }
    Ok((join::indexed_bytes(sought.bytes(), rows) <= memory).then(|| Index::hashed(rows)))
}

fn spooled(mut batches: Batches<'_>, allowance: Allowance<'_>) -> Result<Spool> {
    let mut spool = Spool::new(allowance);
    batches.try_for_each(|rows| spool.push(rows?))?;
    Ok(spool)
}

/// Values that the batch looks for in the table. Rows come as those values, and then their address.
struct Search {
    is_keyed: bool,
    index: Index,
    /// By the value's number.
    claims: Vec<Claim>,
}

struct Claim {
    /// The staged row that has the value, or [`DELETE`].
    row: Address,
    /// How many of the table's rows it has yet to find.
    open: u64,
}

impl Search {
    fn new(mut index: Index, sought: Part<'_>, is_keyed: bool) -> Result<Self> {
        let mut claims = Vec::<Claim>::new();
        for rows in sought {
            let rows = rows?;
            for (number, row) in index.insert(&rows[..rows.len() - 1])?.into_iter().zip(addresses(&rows)) {
                match claims.get_mut(number) {
                    None => claims.push(Claim { row, open: 1 }),
                    Some(_) if is_keyed => return Err(Error::failed("a batch of changes has a key twice")),
                    Some(claim) => claim.open += 1,
                }
            }
        }
        Ok(Self { is_keyed, index, claims })
    }

    fn meet(&mut self, table: &[ArrayRef], changes: &mut Changes) -> Result<()> {
        let (mut deleted, mut updated) = (Vec::new(), Vec::new());
        for (number, row) in self.index.find(&table[..table.len() - 1])?.into_iter().zip(addresses(table)) {
            let Some(claim) = number.map(|number| &mut self.claims[number]) else { continue };
            if claim.open == 0 {
                deleted.extend(self.is_keyed.then_some(row));
                continue;
            }
            claim.open -= 1;
            if claim.row.0 == DELETE {
                changes.idle_deletes -= 1;
                deleted.push(row);
            } else {
                updated.push(row);
            }
        }
        changes.deleted.extend(&deleted);
        changes.updated.extend(&updated);
        Ok(())
    }

    fn finish(self, changes: &mut Changes) {
        let updating = self.claims.into_iter().filter(|claim| claim.open == 0 && claim.row.0 != DELETE);
        changes.updating.extend(&Vec::from_iter(updating.map(|claim| claim.row)));
        let files = changes.deleted.by_file().chain(changes.updated.by_file());
        changes.involved.extend(files.map(|(file, _)| file));
    }
}
