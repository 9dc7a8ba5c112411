//! The kinds of task, one to a file, in the order that a table meets them: survey, prepare,
//! extract, apply, finish.

mod apply;
mod extract;
mod finish;
mod prepare;
mod survey;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::{Instant, SystemTime};

use futures::StreamExt;
use lakeferry_common::ids::Epoch;
use lakeferry_common::job::JobSpec;
use lakeferry_common::protocol::{Outcome, RunInfo, Work};
use lakeferry_common::target::Target;
use lakeferry_common::telemetry::{KeyValue, METRICS, continue_trace};
use lakeferry_common::{Cancel, Context, Result};
use tracing::{Instrument, Span};

use crate::Worker;

/// How many of a task's tables wait for storage at once.
const TABLES_AT_ONCE: usize = 8;

pub struct TaskContext {
    pub worker: Arc<Worker>,
    pub epoch: Epoch,
    pub job: Arc<JobSpec>,
    pub run: RunInfo,
    pub cancel: Cancel,
    /// Read so far, for progress bars.
    pub rows: Arc<AtomicU64>,
    pub granted: SystemTime,
}

pub async fn run(task: &Arc<TaskContext>, work: Work) -> Outcome {
    let kind = match work {
        Work::Survey { .. } => "survey",
        Work::Prepare(_) => "prepare",
        Work::Extract(_) => "extract",
        Work::Apply(_) => "apply",
        Work::Finish(_) => "finish",
    };
    let span = tracing::info_span!("task", otel.name = kind, kind, job = %task.job.name, epoch = %task.epoch);
    let started = Instant::now();
    let working = async {
        let outcome = match work {
            Work::Survey { tables, readers } => task.blocking(move |task| survey::run(task, tables, readers)).await,
            Work::Prepare(items) => prepare::run(task, items).await,
            Work::Extract(order) => extract::run(task, order).await,
            Work::Apply(batches) => apply::run(task, batches).await,
            Work::Finish(cleanup) => finish::run(task, cleanup).await,
        };
        tracing::debug!("{kind} took {:.1?}", started.elapsed());
        outcome.unwrap_or_else(Outcome::Failed)
    };
    let outcome = working.instrument(continue_trace(span, task.run.trace.as_ref())).await;
    METRICS.task_seconds.record(started.elapsed().as_secs_f64(), &[KeyValue::new("kind", kind)]);
    outcome
}

impl TaskContext {
    fn target(&self) -> Result<Arc<dyn Target>> {
        self.worker.sessions.target(&self.job.name, &self.job.target, self.run.id)
    }

    /// Runs `work` on a thread of its own, unless the lease has ended. A panic fails only that work.
    async fn blocking<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (task, span) = (self.clone(), Span::current());
        let work = move || span.in_scope(|| task.cancel.check().and_then(|()| work(&task)));
        tokio::task::spawn_blocking(work).await.or_failed("a fault in Lakeferry")?
    }

    /// One result for each item, in order.
    async fn each<I: Send + 'static, T: Send + 'static>(
        self: &Arc<Self>,
        items: Vec<I>,
        work: impl Fn(&Self, I) -> Result<T> + Send + Sync + 'static,
    ) -> Vec<Result<T>> {
        let work = Arc::new(work);
        let results = futures::stream::iter(items).map(|item| {
            let work = work.clone();
            self.blocking(move |task| work(task, item))
        });
        results.buffered(TABLES_AT_ONCE).collect().await
    }
}
