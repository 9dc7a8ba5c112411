//! The names of staged files, by which a job knows its own: `part-JOB-BATCH-RUN-EPOCH-RANDOM.parquet`.

use lakeferry_common::ids::{BatchNumber, Digest, JobName, RunId};
use lakeferry_common::target::StageSlot;

const SUFFIX: &str = ".parquet";

#[derive(Clone)]
pub struct StagedNames {
    prefix: String,
}

/// What a name says of its file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Origin {
    pub batch: BatchNumber,
    pub run: RunId,
}

impl StagedNames {
    pub fn of(job: &JobName) -> Self {
        Self { prefix: format!("part-{:016x}-", Digest::of(job).0) }
    }

    /// Needs no escaping in a URL.
    pub fn fresh(&self, StageSlot { run, batch, epoch }: StageSlot) -> String {
        let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
        format!("{}{batch}-{run}-{epoch}-{:016x}{SUFFIX}", self.prefix, high ^ low)
    }

    /// `None` for a file that this job did not stage.
    pub fn origin(&self, name: &str) -> Option<Origin> {
        let parts: Vec<_> = name.strip_prefix(&self.prefix)?.strip_suffix(SUFFIX)?.split('-').collect();
        let [batch, run, _epoch, random] = parts[..] else { return None };
        u64::from_str_radix(random, 16).ok()?;
        Some(Origin { batch: BatchNumber(batch.parse().ok()?), run: RunId(u64::from_str_radix(run, 16).ok()?) })
    }
}
