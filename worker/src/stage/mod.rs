//! Staging rows at the target, for this worker's own reads and, over Arrow Flight, for others'.

mod client;
mod keeper;
mod service;

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, SystemTime};

use arrow::array::RecordBatch;
use lakeferry_common::target::{Stage, StageSlot, StagedFile, Target, TargetTable};
use lakeferry_common::telemetry::METRICS;
use lakeferry_common::{Cancel, Error, Result};
use serde::{Deserialize, Serialize};
use tokio::sync::OwnedSemaphorePermit;

pub use self::client::Stagers;
pub use self::keeper::Keeper;
pub use self::service::StageService;
use crate::Worker;
use crate::changes::backlog::{COPIES, CUTS, PieceWriter};
use crate::sessions::TargetAddress;

/// One oversized row must still travel.
pub const MAX_FLIGHT_MESSAGE_BYTES: usize = i32::MAX as usize;

/// Ends a `DoPut`. A stream that stops without it was cut short, and stages nothing.
const END_OF_ROWS: &[u8] = b"end";

/// No lease runs out sooner, so a younger one cannot have been overtaken.
const SHORTEST_LEASE: Duration = Duration::from_secs(1);

/// The command in a `DoPut`'s descriptor.
#[derive(Serialize, Deserialize)]
pub struct StageRequest {
    pub target: TargetAddress,
    pub destination: Destination,
}

#[derive(Serialize, Deserialize)]
pub enum Destination {
    Table {
        table: Box<TargetTable>,
        slot: StageSlot,
        /// When the lease was asked for. Clocks that differ cost at worst a sweep or a stray file.
        granted: SystemTime,
    },
    /// This file on the shelf of copies.
    Copy(String),
    /// This file on the shelf of cuts. Its batches may each have other columns.
    Cut(String),
}

/// Blocks until the budget has room for it. Changes never wait, or a slow merge would hold the source's log.
pub fn open(worker: &Arc<Worker>, request: StageRequest, cancel: &Cancel) -> Result<Box<dyn Stage>> {
    let target = worker.sessions.target(&request.target)?;
    let (destination, bytes) = (request.destination, worker.budget.stage_bytes);
    let memory =
        (!matches!(destination, Destination::Cut(_))).then(|| worker.budget.reserve_stage(cancel)).transpose()?;
    let on_shelf =
        |shelf, name: &String| match name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(&byte)) {
            true => Ok(Box::new(PieceWriter::new(&*target.shelf(shelf)?, name.clone(), bytes / 4))),
            false => Err(Error::failed("that is not the name of a file on a shelf")),
        };
    let stage = match &destination {
        Destination::Table { table, slot, .. } => target.stage(table, slot, bytes)?,
        Destination::Copy(name) => on_shelf(COPIES, name)?,
        Destination::Cut(name) => on_shelf(CUTS, name)?,
    };
    Ok(Box::new(BudgetedStage { worker: worker.clone(), target, destination, stage, memory, bytes_written: 0 }))
}

struct BudgetedStage {
    worker: Arc<Worker>,
    target: Arc<dyn Target>,
    destination: Destination,
    stage: Box<dyn Stage>,
    memory: Option<OwnedSemaphorePermit>,
    bytes_written: usize,
}

impl Stage for BudgetedStage {
    fn write(&mut self, batch: RecordBatch) -> Result<()> {
        self.bytes_written += batch.get_array_memory_size();
        self.stage.write(batch)
    }

    fn finish(mut self: Box<Self>) -> Result<Vec<StagedFile>> {
        let table = if let Destination::Table { table, .. } = &self.destination { Some(&table.name) } else { None };
        let _span = tracing::info_span!("stage", table = table.map(tracing::field::display)).entered();
        // A small table gives back what it did not need, so that many can wait for storage at once.
        if let Some(memory) = &mut self.memory {
            drop(memory.split(memory.num_permits().saturating_sub(self.bytes_written)));
        }
        let files = self.stage.finish()?;
        let rows = files.iter().map(|file| file.rows).sum();
        self.worker.counters.rows_staged.fetch_add(rows, Ordering::Relaxed);
        METRICS.rows_staged.add(rows, &[]);
        METRICS.bytes_staged.add(files.iter().map(|file| file.bytes).sum(), &[]);
        // If the lease ran out and the batch was committed meanwhile, its owner's sweep came too
        // early to see these files.
        if let Destination::Table { table, granted, .. } = &self.destination
            && granted.elapsed().is_ok_and(|age| age > SHORTEST_LEASE)
            && let Err(error) = self.target.sweep(&table.name)
        {
            tracing::debug!("cannot sweep: {error}");
        }
        Ok(files)
    }
}
