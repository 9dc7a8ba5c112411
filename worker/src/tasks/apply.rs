//! Commits sealed batches, as the owner of their tables.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use lakeferry_common::protocol::{Application, ApplyItem, Outcome, Published};
use lakeferry_common::target::{Batch, Commit, Target, Write};
use lakeferry_common::telemetry::METRICS;
use lakeferry_common::{Error, Result};

use super::TaskContext;
use crate::changes::apply::reconcile;

pub async fn run(task: &Arc<TaskContext>, items: Vec<ApplyItem>) -> Result<Outcome> {
    let target = task.blocking(TaskContext::target).await?;
    let ids: Vec<_> = items.iter().map(|item| item.table).collect();
    let results = task.each(items, move |task, item| apply(task, &*target, &item)).await;
    Ok(Outcome::Applied(ids.into_iter().zip(results).collect()))
}

fn apply(
    task: &TaskContext,
    target: &dyn Target,
    ApplyItem { batch, difference, .. }: &ApplyItem,
) -> Result<Application> {
    let table = &batch.table.name;
    let _span = tracing::info_span!("commit", %table, batch = %batch.marker.batch).entered();
    let staged: u64 = batch.files.iter().map(|file| file.rows).sum();
    if staged != batch.marker.rows {
        return Err(Error::failed(format!("the files hold {staged} rows, not the {} counted", batch.marker.rows)));
    }
    if let Some(plan) = difference {
        return reconcile(task, target, plan, batch);
    }
    tracing::debug!("committing batch {}", batch.marker.batch);
    let published = match commit(task, target, batch)? {
        Ok(published) => published,
        Err(why) => return Ok(Application::Void(why.to_owned())),
    };
    task.worker.counters.tables_applied.fetch_add(1, Ordering::Relaxed);
    METRICS.rows_published.add(published.inserted + published.updated, &[]);
    // The rows are in, so what follows is left for the next commit if it fails.
    if let Err(error) = target.sweep(table) {
        tracing::warn!("cannot remove files left over from earlier attempts: {error}");
    }
    if batch.write != Write::Replace
        && let Err(error) = task.worker.budget.allow(0, &task.cancel, |allowance| target.maintain(table, allowance))
    {
        tracing::warn!("cannot compact the table: {error}");
    }
    Ok(Application::Published(published))
}

/// The inner error says why the batch is void.
pub fn commit(task: &TaskContext, target: &dyn Target, batch: &Batch) -> Result<Result<Published, &'static str>> {
    let matched_rows = if matches!(batch.write, Write::Replace) { 0 } else { batch.marker.rows };
    Ok(match task.worker.budget.allow(matched_rows, &task.cancel, |allowance| target.commit(batch, allowance))? {
        Commit::Done { version, inserted, updated, deleted, rows } => {
            Ok(Published { version, inserted, updated, deleted, rows })
        }
        Commit::Conflict | Commit::Unexpected => Err("someone else changed the target table"),
        Commit::FilesMissing => Err("a staged file has gone missing"),
    })
}
