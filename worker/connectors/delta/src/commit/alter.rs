//! Plans the commit that gives a table other columns.

use lakeferry_common::Result;
use lakeferry_common::ids::Epoch;
use lakeferry_common::target::{Alteration, Commit, StageSlot, Write};

use super::draft::Draft;
use super::entry::Operation;
use super::{Attempt, Plan};
use crate::definition::altered::{Altered, Impact};
use crate::edit::{Counts, Edit, Editor};
use crate::features;
use crate::matching::{Changes, Sides};
use crate::rows::{FileSet, RowSet};
use crate::staged_name::StagedNames;

pub fn plan(attempt: &Attempt<'_>, alteration: &Alteration) -> Result<Plan> {
    let Some(table) = attempt.table else { return Ok(Plan::Settled(Commit::Conflict)) };
    features::check_writable(table, &Write::Change)?;
    let Altered { definition, source, impact } = Altered::plan(table, &alteration.columns)?;

    let (folder, live) = (table.folder(), table.live_files()?);
    let old_files = FileSet { folder, shape: &definition.old_shape, files: &live };
    let no_files = FileSet { folder, shape: &definition.shape, files: &[] };
    let editor = Editor {
        sides: Sides { table: old_files, staged: no_files, places: &definition.shape.all_columns() },
        write: &Write::Replace,
        definition: &definition,
        names: StagedNames::of(attempt.request.job),
        slot: StageSlot { run: alteration.marker.run, batch: alteration.marker.batch, epoch: Epoch::default() },
        allowance: attempt.request.allowance,
    };
    let rewrite =
        || editor.rewrite(FileSet { shape: &source, ..old_files }, &Vec::from_iter(0..live.len()), &RowSet::default());
    let edit = match impact {
        Impact::Metadata => Edit::default(),
        Impact::Types => Edit { added: rewrite()?, removed: live.clone(), ..Edit::default() },
        // To a change feed this is an overwrite, so that whoever replays it ends with the same rows.
        Impact::Values => {
            let sides = Sides { staged: FileSet { files: &rewrite()?, ..no_files }, ..editor.sides };
            let changes = Changes { clears_table: true, ..Changes::default() };
            Edit { counts: Counts::default(), ..Editor { sides, ..editor }.apply(&changes)? }
        }
    };
    let draft = Draft::for_one_attempt(edit);
    let total = draft.rows_after(old_files.rows())?;
    attempt.ready(Operation::Alter(impact), &definition, draft, total)
}
