//! Matches the net effect of a change log with the table's rows.

use std::sync::Arc;

use arrow::array::{Array, UInt64Array};
use lakeferry_common::batches::keys::KeyIndex;
use lakeferry_common::target::{Allowance, Change};
use lakeferry_common::{Error, Result};

use super::candidates::{self, addresses};
use super::join::{self, Part, Spool};
use super::sieve::Sieve;
use super::{Changes, Sides};
use crate::rows::{Address, share};

/// Stands where a staged row has its address.
const DELETE: u64 = u64::MAX;

pub fn find(sides: Sides<'_>, change: Change<'_>, allowance: Allowance<'_>, changes: &mut Changes) -> Result<()> {
    let deletes = change.deletes.values;
    let replacing = if change.is_keyed { sides.staged.rows() } else { 0 };
    changes.idle_deletes = deletes.rows();
    if sides.table.files.is_empty() || replacing + deletes.rows() == 0 {
        return Ok(());
    }
    let key = sides.places_of(change.deletes.columns);
    let reading = share(allowance, 2);

    let (mut sieve, mut sought) = (Sieve::new(replacing + deletes.rows(), allowance.memory / 4), Spool::new(allowance));
    if change.is_keyed {
        candidates::all(sides.staged, &key, reading, |rows| {
            sieve.add(&rows[..key.len()])?;
            sought.push(rows)
        })?;
    }
    for rows in deletes.batches() {
        allowance.cancel.check()?;
        let mut rows = rows?;
        sieve.add(&rows)?;
        rows.push(Arc::new(UInt64Array::from_value(DELETE, rows[0].len())));
        sought.push(rows)?;
    }
    let mut old_rows = Spool::new(allowance);
    candidates::sifted(sides.table, (&sieve, &key), &key, reading, |rows| old_rows.push(rows))?;
    drop(sieve);
    if old_rows.is_empty() {
        return Ok(());
    }

    join::in_parts(sought, old_rows, key.len(), allowance, |sought, old_rows| {
        Search::new(sought, change)?.meet(old_rows, changes)
    })
}

/// Some of the values that the batch looks for in the table.
struct Search {
    is_keyed: bool,
    index: KeyIndex,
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
    fn new(sought: Part<'_>, change: Change<'_>) -> Result<Self> {
        let (mut index, mut claims) = (KeyIndex::exact(0), Vec::<Claim>::new());
        for rows in sought {
            let rows = rows?;
            for (number, row) in index.insert(&rows[..rows.len() - 1])?.into_iter().zip(addresses(&rows)) {
                match claims.get_mut(number) {
                    None => claims.push(Claim { row, open: 1 }),
                    Some(_) if change.is_keyed => return Err(Error::failed("a batch of changes has a key twice")),
                    Some(claim) => claim.open += 1,
                }
            }
        }
        Ok(Self { is_keyed: change.is_keyed, index, claims })
    }

    fn meet(&mut self, table: Part<'_>, changes: &mut Changes) -> Result<()> {
        for rows in table {
            let rows = rows?;
            for (number, row) in self.index.find(&rows[..rows.len() - 1])?.into_iter().zip(addresses(&rows)) {
                let Some(claim) = number.map(|number| &mut self.claims[number]) else { continue };
                if claim.open == 0 {
                    if self.is_keyed {
                        changes.deleted.insert(row);
                    }
                    continue;
                }
                claim.open -= 1;
                if claim.row.0 == DELETE {
                    changes.idle_deletes -= 1;
                    changes.deleted.insert(row);
                } else {
                    changes.updating.insert(claim.row);
                    changes.updated.insert(row);
                }
            }
        }
        let files = changes.deleted.by_file().chain(changes.updated.by_file());
        changes.involved.extend(files.map(|(file, _)| file));
        Ok(())
    }
}
