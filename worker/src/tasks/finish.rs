//! Tidies the target up after a run, or for `drop` after all of a job's runs.

use std::sync::Arc;

use lakeferry_common::Result;
use lakeferry_common::protocol::{Cleanup, Outcome, Purpose};

use super::TaskContext;
use crate::changes::backlog::{COPIES, CUTS, MISSING, POINTS};

pub async fn run(task: &Arc<TaskContext>, cleanup: Cleanup) -> Result<Outcome> {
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
