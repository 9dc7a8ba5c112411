//! Reads whole rows back from a table.

use arrow::array::ArrayRef;
use lakeferry_common::target::{Allowance, Named, TargetTable};
use lakeferry_common::{Error, ErrorKind, Result};
use lakeferry_storage::Folder;

use crate::matching::candidates;
use crate::matching::sieve::Sieve;
use crate::rows::{FileSet, share};
use crate::table::Table;

pub fn fetch(
    folder: &Folder,
    target: &TargetTable,
    wanted: Option<Named<'_>>,
    allowance: Allowance<'_>,
    sink: &mut (dyn FnMut(Vec<ArrayRef>) -> Result<()> + Send),
) -> Result<()> {
    let Some(table) = Table::load(folder)? else { return Ok(()) };
    table.check_has_just(&target.columns)?;
    read(&table, wanted, allowance, sink).map_err(|error| match error.kind {
        ErrorKind::Failed if table.has_lost_files() => Error::passing(error),
        _ => error,
    })
}

fn read(
    table: &Table,
    wanted: Option<Named<'_>>,
    allowance: Allowance<'_>,
    sink: &mut (dyn FnMut(Vec<ArrayRef>) -> Result<()> + Send),
) -> Result<()> {
    let (shape, files) = (table.shape()?, table.live_files()?);
    let (files, columns) = (FileSet { folder: table.folder(), shape: &shape, files: &files }, shape.all_columns());
    let without_addresses = |mut rows: Vec<ArrayRef>| {
        allowance.cancel.check()?;
        rows.pop();
        sink(rows)
    };
    let Some(wanted) = wanted else { return candidates::all(files, &columns, allowance, without_addresses) };

    let mut sieve = Sieve::new(wanted.values.rows(), allowance.memory / 2);
    wanted.values.batches().try_for_each(|values| sieve.add(&values?))?;
    candidates::sifted(files, (&sieve, wanted.columns), &columns, share(allowance, 2), without_addresses)
}
