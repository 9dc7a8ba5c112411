//! Finds the table's rows that match a predicate.

use std::sync::Mutex;

use arrow::array::{Array, ArrayRef};
use lakeferry_common::target::{Allowance, Slice};
use lakeferry_common::{Error, Result, lock};
use lakeferry_sql::Predicate;
use roaring::RoaringTreemap;

use super::{Changes, Sides};
use crate::rows::{Bounds, FileReader};

pub fn find(sides: Sides<'_>, slice: &Slice, allowance: Allowance<'_>, changes: &mut Changes) -> Result<()> {
    let predicate = Predicate::parse(&slice.filter)?;
    let mut used = predicate.columns(&slice.columns)?;
    // Rows come as columns, so even a constant predicate needs one.
    used.resize(used.len().max(1), 0);
    let columns = sides.places_of(&used);
    let evaluate = |rows: &[ArrayRef]| {
        let values = |column| rows[used.partition_point(|used| *used < column)].clone();
        predicate.evaluate(&slice.columns, &values, rows[0].len())
    };

    let check_staged = |_, reader: &FileReader, row_group| {
        reader.stored_rows(row_group, &columns).try_for_each(|rows| match evaluate(&rows?)?.false_count() {
            0 => Ok(()),
            _ => Err(Error::failed(
                "the source gave a row that does not match --where as the target stores it, so a rerun would add it \
                 again: filter on columns that are copied unchanged, or use --mode merge",
            )),
        })
    };
    sides.staged.search(allowance, |_| true, check_staged)?;

    let changes = Mutex::new(changes);
    let may_match = |bounds: &dyn Fn(usize) -> Bounds| {
        predicate.may_match(&slice.columns, &|column| bounds(sides.places[column]).range)
    };
    sides.table.search(allowance, may_match, |file, reader, row_group| {
        // A row that has been deleted must not be able to fail the predicate.
        let live = reader.live_in(row_group);
        let (mut ahead, mut matched) = (live.iter(), RoaringTreemap::new());
        for rows in reader.rows(&columns, &live) {
            allowance.cancel.check()?;
            let matches = evaluate(&rows?)?;
            matched.extend(matches.values().iter().zip(&mut ahead).filter_map(|(is_in, row)| is_in.then_some(row)));
        }
        let mut changes = lock(&changes);
        changes.involved.extend((!matched.is_empty()).then_some(file));
        changes.deleted.add(file, &matched);
        Ok(())
    })
}
