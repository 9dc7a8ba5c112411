//! One memory budget for all that a worker does.
//!
//! A quarter of it is for readers, each of which holds a socket buffer and a batch or two. The
//! rest is for stages and commits, which reserve their share first and so make readers wait for storage.

use std::fmt::{self, Display};
use std::num::NonZeroU32;
use std::sync::Arc;

use lakeferry_common::target::Allowance;
use lakeferry_common::{Cancel, Context, Error, Result};
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

const MIB: u64 = 1 << 20;
const LEAST_PER_SLOT: u64 = 16 * MIB;
/// Larger row groups gain readers little, and larger batches fall out of the CPU's cache.
const MOST_PER_STAGE: u64 = 32 * MIB;
const MOST_PER_BATCH: u64 = MIB;
/// Room for a key and its place in a hash table.
const PER_MATCHED_ROW: u64 = 256;
/// Past this, folding in parts costs little more.
const MOST_PER_CHANGES: u64 = 256 * MIB;

pub struct Budget {
    total: u64,
    pub slots: u32,
    pub batch_bytes: usize,
    pub stage_bytes: usize,
    /// A permit is a byte.
    staging: Arc<Semaphore>,
}

impl Budget {
    pub fn new(memory: Option<u64>, parallel: Option<NonZeroU32>) -> Result<Self> {
        let total = memory.unwrap_or_else(|| (available_memory() / 4).max(LEAST_PER_SLOT));
        if total < LEAST_PER_SLOT {
            return Err(Error::usage("--memory must be at least 16MiB"));
        }
        // Two at least, so that one can wait for the network while the other works.
        let cores = || std::thread::available_parallelism().map_or(1, usize::from).max(2) as u64;
        let slots = parallel.map_or_else(cores, |parallel| parallel.get().into()).min(total / LEAST_PER_SLOT);
        let share = total / slots;
        let permits = usize::try_from(total / 4 * 3).unwrap_or(usize::MAX).min(Semaphore::MAX_PERMITS);
        Ok(Self {
            total,
            slots: slots as u32,
            batch_bytes: (share / 32).min(MOST_PER_BATCH) as usize,
            stage_bytes: (share / 2).min(MOST_PER_STAGE) as usize,
            staging: Arc::new(Semaphore::new(permits)),
        })
    }

    /// Blocks until there is room for one more stage.
    pub fn reserve_stage(&self, cancel: &Cancel) -> Result<OwnedSemaphorePermit> {
        self.reserve(self.stage_bytes, cancel)
    }

    /// Runs a commit that matches `rows` rows against a table, or a compaction, once there is room for it.
    pub fn allow<T>(&self, rows: u64, cancel: &Cancel, work: impl FnOnce(Allowance<'_>) -> Result<T>) -> Result<T> {
        let wanted = rows.saturating_mul(PER_MATCHED_ROW).saturating_add(2 * MOST_PER_STAGE);
        let memory = wanted.min(self.total / 2).min(u32::MAX.into()) as usize;
        let _permit = self.reserve(memory, cancel)?;
        work(Allowance { memory, cancel })
    }

    /// Runs the folding and committing of changes, once there is room for it.
    pub fn allow_changes<T, E: From<Error>>(
        &self,
        rows: u64,
        bytes: u64,
        cancel: &Cancel,
        work: impl FnOnce(Allowance<'_>) -> Result<T, E>,
    ) -> Result<T, E> {
        let weight = (rows + bytes / (PER_MATCHED_ROW / 2)).min(MOST_PER_CHANGES / PER_MATCHED_ROW);
        self.allow(weight, cancel, |allowance| Ok(work(allowance)))?
    }

    fn reserve(&self, bytes: usize, cancel: &Cancel) -> Result<OwnedSemaphorePermit> {
        let permit = self.staging.clone().acquire_many_owned(bytes as u32);
        Handle::current().block_on(cancel.guard(permit))?.or_failed("reserving memory")
    }
}

impl Display for Budget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} slots in {} MiB, staging with {} MiB each", self.slots, self.total / MIB, self.stage_bytes >> 20)
    }
}

fn available_memory() -> u64 {
    let mut system = sysinfo::System::new();
    system.refresh_memory();
    system.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory)
}
