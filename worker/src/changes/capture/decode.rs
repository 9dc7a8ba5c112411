//! Has the source give its changes as arrays.

use arrow::array::{ArrayRef, RecordBatch};
use lakeferry_common::log::Changes;
use lakeferry_common::rows::{RowRules, Rows, UnfitColumn};
use lakeferry_common::schema::{Column, ColumnType};
use lakeferry_common::target::ColumnIndex;
use lakeferry_common::{Error, Result};

pub struct Decoded {
    pub columns: Vec<ArrayRef>,
    /// By rising row.
    pub omitted: Vec<(usize, ColumnIndex)>,
    pub unfit: Vec<UnfitColumn>,
}

/// A column that must be widened is read again as text. A value that `is_idle` need not fit.
pub fn decode(
    changes: &mut dyn Changes,
    mut wanted: Vec<Column>,
    key: &[String],
    rules: RowRules,
    is_idle: &dyn Fn(usize, ColumnIndex) -> bool,
) -> Result<Decoded> {
    let mut unfit = Vec::new();
    loop {
        let mut decoded = None;
        let mut emit = |batch: RecordBatch| {
            decoded = Some(batch.into_parts().1);
            Ok(())
        };
        let mut rows =
            Rows::new(&wanted, key, RowRules { batch_bytes: usize::MAX, ..rules }, &mut emit).ignoring(is_idle);
        let omitted = changes.read(&wanted, &mut rows)?;
        let found = rows.finish()?.unfit;
        found.iter().for_each(|unfit| wanted[unfit.column].ty = ColumnType::Text);
        let has_widened = !found.is_empty();
        unfit.extend(found);
        match decoded {
            Some(columns) => return Ok(Decoded { columns, omitted, unfit }),
            None if has_widened => {}
            None => return Err(Error::failed("the source gave no rows for its changes")),
        }
    }
}
