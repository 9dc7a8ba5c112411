//! A source's changes on their way into tables, written once for all sources and targets.
//!
//! `capture` turns the log into cuts, `backlog` stores them beside the target, `net_effect` folds a
//! table's changes to one for each row, and `apply` commits that.

pub mod apply;
pub mod backlog;
pub mod capture;
mod net_effect;
mod rows;

use lakeferry_common::ids::{Digest, RunId};
use lakeferry_common::job::JobSpec;
use lakeferry_common::log::{LogOptions, LogSource};
use lakeferry_common::source::Source;
use lakeferry_common::{Error, Result};

use crate::budget::Budget;

pub fn log_of(source: &dyn Source) -> Result<&dyn LogSource> {
    source.log().ok_or_else(|| Error::usage("this source has no change log for --mode cdc: use --mode merge"))
}

pub fn log_options(job: &JobSpec, run: RunId, budget: &Budget) -> LogOptions {
    LogOptions {
        job: job.name.clone(),
        target: Digest::of(&job.target_identity),
        run,
        slot: job.log.slot.clone(),
        publication: job.log.publication.clone(),
        batch_bytes: budget.batch_bytes,
        memory: budget.stage_bytes / 2,
    }
}
