//! Staging rows at the target, for this worker's own reads and, over Arrow Flight, for others'.

mod client;
mod service;

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, SystemTime};

use arrow::array::RecordBatch;
use lakeferry_common::ids::JobName;
use lakeferry_common::location::Location;
use lakeferry_common::target::{Stage, StageSlot, StagedFile, Target, TargetTable};
use lakeferry_common::telemetry::METRICS;
use lakeferry_common::{Cancel, Result};
use serde::{Deserialize, Serialize};
use tokio::sync::OwnedSemaphorePermit;

pub use self::client::Stagers;
pub use self::service::StageService;
use crate::Worker;

/// One oversized row must still travel.
pub const MAX_FLIGHT_MESSAGE_BYTES: usize = i32::MAX as usize;

/// Ends a `DoPut`. A stream that stops without it was cut short, and stages nothing.
const END_OF_ROWS: &[u8] = b"end";

/// No lease runs out sooner, so a younger one cannot have been overtaken.
const SHORTEST_LEASE: Duration = Duration::from_secs(1);

/// The command in a `DoPut`'s descriptor.
#[derive(Serialize, Deserialize)]
pub struct StageRequest {
    pub job: JobName,
    pub location: Location,
    pub table: TargetTable,
    pub slot: StageSlot,
    /// When the lease was asked for. Clocks that differ cost at worst a sweep or a stray file.
    pub granted: SystemTime,
}

/// Blocks until the budget has room for it.
pub fn open(worker: &Arc<Worker>, request: StageRequest, cancel: &Cancel) -> Result<Box<dyn Stage>> {
    let target = worker.sessions.target(&request.job, &request.location, request.slot.run)?;
    let memory = worker.budget.reserve_stage(cancel)?;
    let stage = target.stage(&request.table, &request.slot, worker.budget.stage_bytes)?;
    Ok(Box::new(BudgetedStage { worker: worker.clone(), target, request, stage, memory, bytes_written: 0 }))
}

struct BudgetedStage {
    worker: Arc<Worker>,
    target: Arc<dyn Target>,
    request: StageRequest,
    stage: Box<dyn Stage>,
    memory: OwnedSemaphorePermit,
    bytes_written: usize,
}

impl Stage for BudgetedStage {
    fn write(&mut self, batch: RecordBatch) -> Result<()> {
        self.bytes_written += batch.get_array_memory_size();
        self.stage.write(batch)
    }

    fn finish(mut self: Box<Self>) -> Result<Vec<StagedFile>> {
        let _span = tracing::info_span!("stage", table = %self.request.table.name).entered();
        // A small table gives back what it did not need, so that many can wait for storage at once.
        drop(self.memory.split(self.memory.num_permits().saturating_sub(self.bytes_written)));
        let files = self.stage.finish()?;
        let rows = files.iter().map(|file| file.rows).sum();
        self.worker.counters.rows_staged.fetch_add(rows, Ordering::Relaxed);
        METRICS.rows_staged.add(rows, &[]);
        METRICS.bytes_staged.add(files.iter().map(|file| file.bytes).sum(), &[]);
        // If the lease ran out and the batch was committed meanwhile, its owner's sweep came too
        // early to see these files.
        if self.request.granted.elapsed().is_ok_and(|age| age > SHORTEST_LEASE)
            && let Err(error) = self.target.sweep(&self.request.table.name)
        {
            tracing::debug!("cannot sweep: {error}");
        }
        Ok(files)
    }
}
