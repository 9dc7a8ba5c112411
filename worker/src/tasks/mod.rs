//! The kinds of task, one to a file, in the order that a table meets them: survey, prepare,
//! extract, apply, finish. A job that follows a log also has these: capture, follow, record.

mod apply;
mod capture;
mod extract;
mod finish;
mod follow;
mod prepare;
mod record;
mod survey;

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex};
use std::time::{Instant, SystemTime};

use futures::StreamExt;
use lakeferry_common::ids::{Digest, Epoch, RunId};
use lakeferry_common::job::JobSpec;
use lakeferry_common::protocol::{Outcome, Reading, Request, RunInfo, Steering, Work};
use lakeferry_common::source::Source;
use lakeferry_common::target::{Stage, Target};
use lakeferry_common::telemetry::{KeyValue, METRICS, continue_trace};
use lakeferry_common::{Cancel, Context, Result};
use tokio::runtime::Handle;
use tracing::{Instrument, Span};

use crate::Worker;
use crate::sessions::TargetAddress;
use crate::stage::{self, Destination, StageRequest};

/// How many of a task's tables wait for storage at once.
const TABLES_AT_ONCE: usize = 8;

pub struct TaskContext {
    pub worker: Arc<Worker>,
    pub epoch: Epoch,
    pub job: Arc<JobSpec>,
    pub run: RunInfo,
    pub cancel: Cancel,
    pub live: Arc<Live>,
    pub granted: SystemTime,
}

/// What a task and the coordinator tell each other while it runs.
#[derive(Default)]
pub struct Live {
    /// Read so far, for progress bars.
    pub rows: AtomicU64,
    pub steering: Mutex<Steering>,
    pub reading: Mutex<Option<Reading>>,
}

pub async fn run(task: &Arc<TaskContext>, work: Work) -> Outcome {
    let kind = match work {
        Work::Survey { .. } => "survey",
        Work::Prepare(_) => "prepare",
        Work::Extract(_) => "extract",
        Work::Apply(_) => "apply",
        Work::Capture(_) => "capture",
        Work::Follow(_) => "follow",
        Work::Record(_) => "record",
        Work::Release => "release",
        Work::Finish(_) => "finish",
    };
    let span = tracing::info_span!("task", otel.name = kind, kind, job = %task.job.name, epoch = %task.epoch);
    let started = Instant::now();
    let working = async {
        let outcome = match work {
            Work::Survey { tables, readers, lineages } => {
                task.blocking(move |task| survey::run(task, tables, readers, lineages)).await
            }
            Work::Prepare(items) => prepare::run(task, items).await,
            Work::Extract(order) => extract::run(task, order).await,
            Work::Apply(batches) => apply::run(task, batches).await,
            Work::Capture(order) => task.blocking(move |task| capture::run(task, &order)).await,
            Work::Follow(order) => follow::run(task, order).await,
            Work::Record(order) => task.blocking(move |task| record::run(task, &order)).await,
            Work::Release => task.blocking(capture::release).await,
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
        self.worker.sessions.target(&self.target_address())
    }

    pub fn target_address(&self) -> TargetAddress {
        let (job, location, warehouse) = (self.job.name.clone(), self.job.target.clone(), self.job.warehouse.clone());
        TargetAddress { job, location, warehouse, run: self.run.id }
    }

    pub fn source(&self) -> Result<Arc<dyn Source>> {
        self.worker.sessions.source(&self.job)
    }

    /// Gives the origin of the run that the target has noted.
    fn begin_run(&self, target: &dyn Target) -> Result<RunId> {
        target.begin_run(self.run.origin, Digest::of(&self.job.source_identity), self.run.ended)
    }

    /// On the worker whose Flight service is at `stager`, or else on this one.
    pub fn stage(&self, stager: &Option<String>, destination: Destination) -> Result<Box<dyn Stage>> {
        let request = StageRequest { target: self.target_address(), destination };
        match stager {
            Some(address) => self.worker.stagers.open(address, &request, &self.cancel),
            None => stage::open(&self.worker, request, &self.cancel),
        }
    }

    /// Blocks.
    fn propose(&self, request: &Request) -> Result<()> {
        Handle::current().block_on(self.cancel.guard(self.worker.coordinator.propose(request)))?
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
        self.each_of(TABLES_AT_ONCE, items, work).await
    }

    async fn each_of<I: Send + 'static, T: Send + 'static>(
        self: &Arc<Self>,
        at_once: usize,
        items: Vec<I>,
        work: impl Fn(&Self, I) -> Result<T> + Send + Sync + 'static,
    ) -> Vec<Result<T>> {
        let work = Arc::new(work);
        let results = futures::stream::iter(items).map(|item| {
            let work = work.clone();
            self.blocking(move |task| work(task, item))
        });
        results.buffered(at_once).collect().await
    }
}
