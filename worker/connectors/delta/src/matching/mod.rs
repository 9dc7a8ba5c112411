//! Works out which rows a batch changes. Writes nothing to the table.

pub mod candidates;
mod change;
mod index;
pub mod join;
mod merge;
mod reread;
pub mod sieve;
mod slice;

use std::collections::BTreeSet;

use lakeferry_common::Result;
use lakeferry_common::target::{Allowance, Change, ColumnIndex, Write};

use crate::rows::{FileSet, RowSet};

/// The table's files and the batch's, both read in the columns and types that the table is to have.
#[derive(Clone, Copy)]
pub struct Sides<'a> {
    pub table: FileSet<'a>,
    pub staged: FileSet<'a>,
    /// For each of the batch's columns, its place among those.
    pub places: &'a [usize],
}

impl Sides<'_> {
    pub fn places_of(&self, columns: &[ColumnIndex]) -> Vec<usize> {
        columns.iter().map(|column| self.places[*column]).collect()
    }
}

/// A staged row that is in neither of its sets is inserted.
#[derive(Default)]
pub struct Changes {
    /// Every row of the table goes.
    pub clears_table: bool,
    /// The table's rows that go.
    pub deleted: RowSet,
    /// The table's rows whose place a staged row takes.
    pub updated: RowSet,
    /// The staged rows that do so.
    pub updating: RowSet,
    /// The staged rows that are left out.
    pub dropped: RowSet,
    /// The table's files without which the outcome might be another.
    pub involved: BTreeSet<usize>,
    /// How many of a change's deletes found no row.
    pub idle_deletes: u64,
}

impl Changes {
    pub fn are_as_expected_by(&self, change: Change<'_>) -> bool {
        change.must_update.is_none_or(|rows| rows == self.updating.len())
            && !(change.must_delete && self.idle_deletes > 0)
    }
}

#[tracing::instrument(level = "debug", name = "delta.match", skip_all)]
pub fn find(sides: Sides<'_>, write: &Write, change: Option<Change<'_>>, allowance: Allowance<'_>) -> Result<Changes> {
    let mut changes = Changes::default();
    match write {
        Write::Replace => {
            changes.clears_table = true;
            changes.involved.extend(0..sides.table.files.len());
        }
        Write::Append { reread: None } => {}
        Write::Change => change.map_or(Ok(()), |change| change::find(sides, change, allowance, &mut changes))?,
        Write::Append { reread: Some(reread) } => reread::find(sides, reread, allowance, &mut changes)?,
        Write::ReplaceSlice(slice) => slice::find(sides, slice, allowance, &mut changes)?,
        Write::Merge(merge) => {
            if let Some(reread) = &merge.reread {
                reread::find(sides, reread, allowance, &mut changes)?;
            }
            merge::find(sides, merge, allowance, &mut changes)?;
        }
    }
    Ok(changes)
}
