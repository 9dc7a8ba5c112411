//! Finds the staged rows that an earlier batch already brought.

use arrow::array::{ArrayRef, BooleanArray, Scalar};
use arrow::compute::filter;
use arrow::compute::kernels::cmp::gt;
use lakeferry_common::batches::keys::KeyIndex;
use lakeferry_common::target::{Allowance, Reread};
use lakeferry_common::{Context, Result};

use super::candidates::{self, addresses};
use super::join::{self, Spool};
use super::sieve::Sieve;
use super::{Changes, Sides};
use crate::rows::share;

/// Few rows have a cursor value that both sides have, so only those are read in full.
pub fn find(sides: Sides<'_>, reread: &Reread, allowance: Allowance<'_>, changes: &mut Changes) -> Result<()> {
    let (cursor, identity) = (sides.places_of(&[reread.cursor]), sides.places_of(&reread.identity));
    let cursor_part = identity.iter().position(|place| *place == cursor[0]).unwrap_or_default();
    let new_sieve = || Sieve::new(sides.staged.rows(), allowance.memory / 8);
    let reading = share(allowance, 4);

    let mut in_batch = new_sieve();
    candidates::all(sides.staged, &cursor, reading, |rows| in_batch.add(&not_past(reread, rows, 0)?[..1]))?;
    let (mut in_both, mut old_rows) = (new_sieve(), Spool::new(allowance));
    candidates::sifted(sides.table, (&in_batch, &cursor), &identity, reading, |rows| {
        changes.involved.extend(addresses(&rows).next().map(|row| row.file()));
        in_both.add(&rows[cursor_part..=cursor_part])?;
        old_rows.push(rows)
    })?;
    let mut new_rows = Spool::new(allowance);
    candidates::sifted(sides.staged, (&in_both, &cursor), &identity, reading, |rows| {
        new_rows.push(not_past(reread, rows, cursor_part)?)
    })?;
    drop((in_batch, in_both));

    join::in_parts(old_rows, new_rows, identity.len(), allowance, |old_rows, new_rows| {
        let (mut index, mut copies) = (KeyIndex::default(), Vec::<u64>::new());
        for rows in old_rows {
            for number in index.insert(&rows?[..identity.len()])? {
                copies.resize(copies.len().max(number + 1), 0);
                copies[number] += 1;
            }
        }
        for rows in new_rows {
            let rows = rows?;
            for (number, row) in index.find(&rows[..identity.len()])?.into_iter().zip(addresses(&rows)) {
                if let Some(number) = number.filter(|number| copies[*number] > 0) {
                    copies[number] -= 1;
                    changes.dropped.insert(row);
                }
            }
        }
        Ok(())
    })
}

/// The rows whose cursor, at `part`, is NULL or no higher than the job has been.
fn not_past(reread: &Reread, rows: Vec<ArrayRef>, part: usize) -> Result<Vec<ArrayRef>> {
    let Some(highest) = &reread.highest else { return Ok(rows) };
    let doing = "comparing rows with the cursor's position";
    let is_past = gt(&rows[part], &Scalar::new(highest.to_array(rows[part].data_type())?)).or_failed(doing)?;
    let kept: BooleanArray = is_past.iter().map(|is_past| is_past != Some(true)).collect();
    rows.iter().map(|values| filter(values, &kept).or_failed(doing)).collect()
}
