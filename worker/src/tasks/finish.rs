//! Tidies the target up after a run, or for `drop` after all of a job's runs.

use std::collections::BTreeSet;
use std::sync::Arc;

use lakeferry_common::protocol::{Cleanup, Outcome, Purpose};
use lakeferry_common::schema::TableName;
use lakeferry_common::{Error, Result};

use super::TaskContext;
use crate::changes::backlog::{COPIES, CUTS, MISSING, POINTS};

pub async fn run(task: &Arc<TaskContext>, cleanup: Cleanup) -> Result<Outcome> {
    if cleanup.is_unknown {
        let tables = cleanup.discard.clone();
        task.blocking(move |task| check_exists(task, &tables)).await?;
    }
    let discarded = task.each(cleanup.discard, |task, table| {
        let target = task.target()?;
        target.sweep(&table)?;
        target.discard(&table, (task.run.purpose != Purpose::Drop).then_some(task.run.id))
    });
    discarded.await.into_iter().collect::<Result<()>>()?;
    if task.run.purpose == Purpose::Drop {
        let removed =
            task.each_of(1, vec![CUTS, COPIES, POINTS, MISSING], |task, shelf| task.target()?.shelf(shelf)?.remove());
        removed.await.into_iter().collect::<Result<()>>()?;
    }
    if cleanup.close {
        task.blocking(|task| task.target()?.end_run()).await?;
    }
    Ok(Outcome::Finished)
}

fn check_exists(task: &TaskContext, tables: &[TableName]) -> Result<()> {
    let (name, jobs) = (&task.job.name, task.target()?.jobs(tables)?);
    if jobs.contains(name) {
        return Ok(());
    }
    let others = Vec::from_iter(BTreeSet::from_iter(jobs.iter().map(|job| job.as_str()))).join(", ");
    let hint = if others.is_empty() { others } else { format!(". The target has {others}: choose with --name") };
    Err(Error::usage(format!("there is no job named {name} with this source and target, so nothing was dropped{hint}")))
}
