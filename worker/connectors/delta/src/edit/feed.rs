//! Writes the change data feed of one commit. Readers take a commit's feed from these files alone
//! if it has any, so they hold every change.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, StringArray};
use delta_kernel::schema::DataType;
use lakeferry_common::Result;
use lakeferry_common::target::Strategy;

use super::Editor;
use crate::definition::CHANGE_TYPE_COLUMN;
use crate::live_file::LiveFile;
use crate::matching::{Changes, Sides};
use crate::rows::{FileSet, RowSet, ShapeColumn, share};

const FOLDER: &str = "_change_data";

/// `filled` has the updated rows, unless the staged files do.
pub fn write(editor: &Editor<'_>, changes: &Changes, filled: &[LiveFile]) -> Result<Vec<LiveFile>> {
    let Sides { table, staged, .. } = editor.sides;
    let (before, after) = match editor.strategy() {
        Strategy::DeleteInsert => ("delete", "insert"),
        Strategy::Merge | Strategy::Switch => ("update_preimage", "update_postimage"),
    };
    let mut shape = editor.definition.shape.clone();
    let columns = shape.all_columns();
    shape.columns.push(ShapeColumn::new(CHANGE_TYPE_COLUMN, CHANGE_TYPE_COLUMN, None, &DataType::STRING)?);
    let half = share(editor.allowance, 2);
    let mut writer = editor.writer(&table.folder.child(FOLDER), &shape, half.memory);
    let mut record = |change: &str, mut rows: Vec<ArrayRef>| {
        rows.push(Arc::new(StringArray::new_repeated(change, rows[0].len())));
        writer.write(&rows)
    };

    table.read(&changes.deleted, &columns, half, &mut |rows| record("delete", rows))?;
    table.read(&changes.updated, &columns, half, &mut |rows| record(before, rows))?;
    if filled.is_empty() {
        staged.read(&changes.updating, &columns, half, &mut |rows| record(after, rows))?;
    }
    let cleared = FileSet { files: if changes.clears_table { table.files } else { &[] }, ..table };
    for (files, unwanted, change) in [
        (cleared, RowSet::default(), "delete"),
        (FileSet { files: filled, ..staged }, RowSet::default(), after),
        (staged, changes.dropped.union(&changes.updating), "insert"),
    ] {
        (0..files.files.len())
            .try_for_each(|it| files.read_rest(it, &unwanted, half, &mut |rows| record(change, rows)))?;
    }

    let mut files = writer.finish()?;
    files.iter_mut().for_each(|file| file.path = format!("{FOLDER}/{}", file.path));
    Ok(files)
}
