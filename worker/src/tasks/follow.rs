//! Brings tables up to a cut, as their owner.

use std::sync::Arc;

use lakeferry_common::Result;
use lakeferry_common::job::Apply;
use lakeferry_common::protocol::{FollowOrder, Outcome};
use lakeferry_common::target::Target;

use super::{TABLES_AT_ONCE, TaskContext};
use crate::changes::apply::visit;
use crate::changes::backlog::{Backlog, CUTS, Span};

pub async fn run(task: &Arc<TaskContext>, order: FollowOrder) -> Result<Outcome> {
    let (ids, names): (Vec<_>, Vec<_>) = order.tables.iter().cloned().unzip();
    let (target, span) = task.blocking(move |task| open(task, &order)).await?;
    let at_once = if task.job.log.apply == Apply::Single { 1 } else { TABLES_AT_ONCE };
    let visits = task.each_of(at_once, names, move |task, name| visit(task, &*target, &span, &name)).await;
    Ok(Outcome::Followed(ids.into_iter().zip(visits).collect()))
}

fn open(task: &TaskContext, order: &FollowOrder) -> Result<(Arc<dyn Target>, Span)> {
    let (target, memory, job) = (task.target()?, &task.worker.memory, &task.job.name);
    if order.begins_run {
        task.begin_run(&*target)?;
    }
    let (backlog, tables) = (Backlog(target.shelf(CUTS)?), order.tables.iter().map(|(_, name)| name));
    let span = backlog.span((order.from, order.through), tables, memory.roster(job), &task.cancel)?;
    memory.keep_roster(job, span.roster.clone());
    Ok((target, span))
}
