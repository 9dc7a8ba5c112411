//! Compaction on request, and after a job's commits.

use delta_kernel::Version;
use lakeferry_common::target::Allowance;
use lakeferry_common::{Error, Result};
use lakeferry_storage::Folder;
use serde::Serialize;

use super::bins::{self, Bin};
use super::compaction::{Compacted, compact};
use super::{checksum, compaction_obstacle, load, log, refusal, unknown_feature};
use crate::live_file::LiveFile;
use crate::table::Table;

/// How often it starts again on files that other writers changed under it.
const MAX_PASSES: usize = 5;

#[derive(Serialize)]
pub struct Optimized {
    pub table: String,
    /// The table's latest.
    pub version: Version,
    #[serde(flatten)]
    pub compacted: Compacted,
}

/// Compacts all that can be improved, then checkpoints and cleans up the log.
pub fn optimize(folder: &Folder, allowance: Allowance<'_>) -> Result<Optimized> {
    let mut compacted = Compacted::default();
    for _ in 0..MAX_PASSES {
        let table = load(folder)?;
        if let Some(obstacle) = compaction_obstacle(&table) {
            return Err(refusal(&table, &obstacle, "optimize"));
        }
        if compact(&table, plan(&table, bins::worthwhile)?, allowance, &mut compacted)? {
            let table = load(folder)?;
            if table.commits_since_checkpoint() > 0 {
                table.checkpoint()?;
            }
            after_checkpoint(&table, false)?;
            return Ok(Optimized { table: folder.to_string(), version: table.version(), compacted });
        }
    }
    Err(Error::passing(format!(
        "other writers changed files of {folder} while they were being compacted, {MAX_PASSES} times in a row. \
         The rest is done: run it again when they are less busy"
    )))
}

/// Does what has become due. A bin that loses a race is left for the next call.
pub(crate) fn maintain(folder: &Folder, allowance: Allowance<'_>) -> Result<()> {
    let Some(table) = Table::load(folder)?.filter(|table| unknown_feature(table).is_none()) else { return Ok(()) };
    let may_compact = compaction_obstacle(&table).is_none() && table.properties().auto_compact != Some(false);
    let due = if may_compact {
        plan(&table, if table.takes_changes() { bins::urgent } else { bins::due })?
    } else {
        Vec::new()
    };
    if table.commits_since_checkpoint() == 0 && table.version() > 0 {
        after_checkpoint(&table, table.takes_changes())?;
    }
    if !due.is_empty() {
        compact(&table, due, allowance, &mut Compacted::default())?;
        let table = load(folder)?;
        if table.is_checkpoint_due(table.version()) {
            table.checkpoint()?;
            after_checkpoint(&table, table.takes_changes())?;
        }
    }
    Ok(())
}

fn after_checkpoint(table: &Table, is_hurried: bool) -> Result<()> {
    checksum::write(table)?;
    log::clean_up(table, is_hurried)
}

fn plan(table: &Table, choose: fn(Vec<LiveFile>, &str) -> Vec<Bin>) -> Result<Vec<Bin>> {
    let shape = table.shape()?;
    let first_stored = shape.all_columns().into_iter().find(|place| !shape.partition_by.contains(place));
    Ok(choose(table.live_files()?, first_stored.map_or("", |place| shape.columns[place].field.name())))
}
