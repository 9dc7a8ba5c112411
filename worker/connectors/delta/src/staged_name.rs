//! The names of the files that a job writes, by which it knows its own.
//!
//! Rows go in `part-JOB-BATCH-RUN-EPOCH-RANDOM.parquet`. Delta names a file of deletion vectors
//! by a UUID, so there the UUID is made of the job, the batch, the run and a random part.

use lakeferry_common::ids::{BatchNumber, Digest, JobName, RunId};
use lakeferry_common::target::StageSlot;
use uuid::Uuid;

use crate::rows::vectors;

const SUFFIX: &str = ".parquet";
/// A UUID's first half has 40 bits of the job's digest and these of the run. Its second has the batch and the rest.
const RUN_MASK: u64 = (1 << 24) - 1;

#[derive(Clone)]
pub struct StagedNames {
    job: Digest,
    prefix: String,
}

/// What a name says of its file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Origin {
    pub batch: BatchNumber,
    /// Only the bits in `run_mask` are known.
    pub run: RunId,
    run_mask: u64,
}

impl Origin {
    pub fn is_from(&self, run: RunId) -> bool {
        self.run.0 == run.0 & self.run_mask
    }
}

impl StagedNames {
    pub fn of(job: &JobName) -> Self {
        Self::of_digest(Digest::of(job))
    }

    pub fn of_digest(job: Digest) -> Self {
        Self { job, prefix: format!("part-{:016x}-", job.0) }
    }

    /// Needs no escaping in a URL.
    pub fn fresh(&self, StageSlot { run, batch, epoch }: StageSlot) -> String {
        format!("{}{batch}-{run}-{epoch}-{:016x}{SUFFIX}", self.prefix, random())
    }

    pub fn fresh_vector(&self, StageSlot { run, batch, .. }: StageSlot) -> Uuid {
        Uuid::from_u64_pair(self.job.0 & !RUN_MASK | run.0 & RUN_MASK, batch.0 << 32 | random() >> 32)
    }

    /// `None` for a file that this job did not write.
    pub fn origin(&self, path: &str) -> Option<Origin> {
        let name = last_step(path);
        if let Some((high, low)) = vectors::id_in(name).map(|id| id.as_u64_pair()) {
            let origin = Origin { batch: BatchNumber(low >> 32), run: RunId(high & RUN_MASK), run_mask: RUN_MASK };
            return (high & !RUN_MASK == self.job.0 & !RUN_MASK).then_some(origin);
        }
        let parts: Vec<_> = name.strip_prefix(&self.prefix)?.strip_suffix(SUFFIX)?.split('-').collect();
        let [batch, run, _epoch, random] = parts[..] else { return None };
        u64::from_str_radix(random, 16).ok()?;
        let (batch, run) = (BatchNumber(batch.parse().ok()?), RunId(u64::from_str_radix(run, 16).ok()?));
        Some(Origin { batch, run, run_mask: u64::MAX })
    }
}

/// The name of the file at `path`. That alone tells a job's files apart.
pub fn last_step(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or_default()
}

fn random() -> u64 {
    let (high, low) = Uuid::new_v4().as_u64_pair();
    high ^ low
}

/// The digest of the job that staged the rows at `path`, and their batch. `None` for any other file.
pub fn job_and_batch(path: &str) -> Option<(Digest, BatchNumber)> {
    let name = last_step(path);
    let job = Digest(u64::from_str_radix(name.split('-').nth(1)?, 16).ok()?);
    Some((job, StagedNames::of_digest(job).origin(name)?.batch))
}
