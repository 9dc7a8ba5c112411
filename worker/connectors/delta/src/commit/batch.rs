//! Plans the commit of a batch of rows or changes.

use std::collections::HashSet;

use lakeferry_common::Result;
use lakeferry_common::target::{Batch, Change, Commit, Marker, Write};

use super::draft::Draft;
use super::entry::Operation;
use super::{Attempt, Plan, staged};
use crate::definition::Definition;
use crate::edit::Editor;
use crate::features;
use crate::layout::Layout;
use crate::live_file::LiveFile;
use crate::marker::Record;
use crate::matching::Sides;
use crate::rows::FileSet;
use crate::staged_name::StagedNames;
use crate::table::Table;

/// `lost` is the draft of the attempt before, if any.
pub fn plan(attempt: &Attempt<'_>, batch: &Batch, change: Option<Change<'_>>, lost: Option<Draft>) -> Result<Plan> {
    let Attempt { table, found, .. } = *attempt;
    let (folder, allowance) = (attempt.request.folder, attempt.request.allowance);
    let Batch { table: target, write, .. } = batch;
    table.map_or(Ok(()), |table| features::check_writable(table, write))?;
    let layout: Layout = target.layout.get()?;
    if Layout::plan(&target.columns, table, write, &target.settings, found).ok().as_ref() != Some(&layout) {
        return Ok(Plan::Settled(Commit::Conflict));
    }
    table.filter(|_| *write == Write::Change).map_or(Ok(()), |table| table.check_has_just(&target.columns))?;
    let definition = Definition::plan(table, target, &layout, write)?;

    let names = StagedNames::of(attempt.request.job);
    let mut live = table.map_or(Ok(Vec::new()), Table::live_files)?;
    let before = live.iter().map(|file| file.rows).sum();
    let Some(mut staged) = staged::files(folder, &names, batch, (&layout, &definition.shape), &live)? else {
        return Ok(Plan::Settled(Commit::FilesMissing));
    };
    if *write == Write::Replace {
        leave_in_place(&mut live, &mut staged);
    }
    let places = target.columns.iter().map(|column| definition.shape.place_of(&column.name));
    let sides = Sides {
        table: FileSet { folder, shape: &definition.old_shape, files: &live },
        staged: FileSet { folder, shape: &definition.shape, files: &staged },
        places: &places.collect::<Result<Vec<_>>>()?,
    };
    let slot = staged::slot(&names, batch);
    let editor = Editor { sides, write, definition: &definition, names, slot, allowance };
    let Some(draft) = Draft::new(&editor, change, lost)? else { return Ok(Plan::Settled(Commit::Unexpected)) };
    let total = draft.rows_after(before)?;

    // Staged files that are left out still need the marker, which frees them for the sweep.
    let flags = |marker: Marker| (marker.owned, marker.sample);
    let has_same_marker = |it: &Record| flags(it.marker) == flags(batch.marker) && it.position == batch.position;
    if change.is_none()
        && staged.is_empty()
        && draft.edit.removed.is_empty()
        && definition.is_unchanged()
        && found.is_some_and(has_same_marker)
    {
        let version = table.map(Table::version);
        return Ok(Plan::Settled(Commit::Done { version, inserted: 0, updated: 0, deleted: 0, rows: total }));
    }
    attempt.ready(Operation::Write(write), &definition, draft, total)
}

/// The files that a resumed `Replace` lists again are neither removed nor added.
fn leave_in_place(live: &mut Vec<LiveFile>, staged: &mut Vec<LiveFile>) {
    let listed: HashSet<_> = staged.iter().map(LiveFile::identity).collect();
    let kept = live.extract_if(.., |file| listed.contains(&file.identity()));
    let kept: HashSet<_> = kept.map(|file| file.path).collect();
    staged.retain(|file| !kept.contains(&file.path));
}
