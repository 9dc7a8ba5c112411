//! Gives updated rows their old values in the columns that the batch lacks.

use arrow::array::{Array, ArrayRef};
use arrow::compute::interleave;
use lakeferry_common::batches::keys::KeyIndex;
use lakeferry_common::target::Write;
use lakeferry_common::{Context, Error, Result};

use super::Editor;
use crate::live_file::LiveFile;
use crate::matching::join::{self, Spool};
use crate::matching::{Changes, Sides};
use crate::rows::share;

/// New files with all the rows that are `updating`, or none if the staged ones are complete.
pub fn complete_updates(editor: &Editor<'_>, changes: &Changes) -> Result<Vec<LiveFile>> {
    let (Sides { table, staged, places }, shape) = (editor.sides, &editor.definition.shape);
    let lacking: Vec<_> = shape.all_columns().into_iter().filter(|place| !places.contains(place)).collect();
    let key = match editor.write {
        Write::Merge(merge) if !lacking.is_empty() && !changes.updated.is_empty() => editor.sides.places_of(&merge.key),
        _ => return Ok(Vec::new()),
    };
    let others = places.iter().filter(|place| !key.contains(place));
    let (old_columns, new_columns) = ([&key[..], &lacking].concat(), Vec::from_iter(key.iter().chain(others).copied()));

    let half = share(editor.allowance, 2);
    let (mut old_rows, mut new_rows) = (Spool::new(half), Spool::new(half));
    table.read(&changes.updated, &old_columns, half, &mut |rows| old_rows.push(rows))?;
    staged.read(&changes.updating, &new_columns, half, &mut |rows| new_rows.push(rows))?;

    let mut writer = editor.writer(table.folder, shape, half.memory);
    join::in_parts(old_rows, new_rows, key.len(), half, |old_rows, new_rows| {
        let old_rows = old_rows.collect::<Result<Vec<_>>>()?;
        // No key is there twice, so keys are numbered in the order of their rows.
        let (mut index, mut origins) = (KeyIndex::default(), Vec::new());
        for (batch, rows) in old_rows.iter().enumerate() {
            origins.extend((0..index.insert(&rows[..key.len()])?.len()).map(|row| (batch, row)));
        }
        for rows in new_rows {
            let rows = rows?;
            let found = index.find(&rows[..key.len()])?.into_iter().map(|number| Some(origins[number?]));
            let found = found.collect::<Option<Vec<_>>>().ok_or_else(|| Error::failed("a matched row has gone"))?;
            let mut complete: Vec<(usize, ArrayRef)> = new_columns.iter().copied().zip(rows).collect();
            for (part, place) in old_columns.iter().enumerate().skip(key.len()) {
                let old: Vec<&dyn Array> = old_rows.iter().map(|rows| rows[part].as_ref()).collect();
                complete.push((*place, interleave(&old, &found).or_failed("keeping a row's old values")?));
            }
            complete.sort_by_key(|(place, _)| *place);
            complete.dedup_by_key(|(place, _)| *place);
            writer.write(&Vec::from_iter(complete.into_iter().map(|(_, values)| values)))?;
        }
        Ok(())
    })?;
    writer.finish()
}
