//! Commits sealed batches, as the owner of their tables.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use lakeferry_common::ids::TableId;
use lakeferry_common::protocol::{Application, Outcome, Published};
use lakeferry_common::target::{Batch, Commit, Target};
use lakeferry_common::telemetry::METRICS;
use lakeferry_common::{Error, Result};

use super::TaskContext;

pub async fn run(task: &Arc<TaskContext>, batches: Vec<(TableId, Batch)>) -> Result<Outcome> {
    let target = task.blocking(TaskContext::target).await?;
    let (ids, batches): (Vec<_>, Vec<_>) = batches.into_iter().unzip();
    let results = task.each(batches, move |task, batch| apply(task, &*target, &batch)).await;
    Ok(Outcome::Applied(ids.into_iter().zip(results).collect()))
}

fn apply(task: &TaskContext, target: &dyn Target, batch: &Batch) -> Result<Application> {
    let table = &batch.table.name;
    let _span = tracing::info_span!("commit", %table, batch = %batch.marker.batch).entered();
    let inserted = batch.files.iter().map(|file| file.rows).sum();
    if inserted != batch.marker.rows {
        return Err(Error::failed(format!("the files hold {inserted} rows, not the {} counted", batch.marker.rows)));
    }
    tracing::debug!("committing batch {}", batch.marker.batch);
    let published = match target.commit(batch)? {
        Commit::Done { version, deleted, rows } => Published { version, inserted, deleted, rows },
        Commit::Conflict => return Ok(Application::Void("someone else changed the target table".to_owned())),
        Commit::FilesMissing => return Ok(Application::Void("a staged file has gone missing".to_owned())),
    };
    if let Err(error) = target.sweep(table) {
        tracing::warn!("cannot remove files left over from earlier attempts: {error}");
    }
    task.worker.counters.tables_applied.fetch_add(1, Ordering::Relaxed);
    METRICS.rows_published.add(inserted, &[]);
    Ok(Application::Published(published))
}
