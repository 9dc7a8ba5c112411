//! The Delta Lake target: tables at `ROOT/SCHEMA/TABLE`.
//!
//! A commit goes in steps: `definition` settles the schema, `matching` finds the rows that change,
//! `edit` writes the files for that, and `commit` publishes them.
//!
//! `delta_kernel` reads and writes checkpoints. Commits are written here, because the kernel's
//! transactions cannot replace a schema or carry a marker of several `txn` actions.

mod actions;
mod cache;
mod cleanup;
mod commit;
mod definition;
mod edit;
mod features;
mod fetch;
mod lake;
mod layout;
mod live_file;
mod marker;
mod matching;
mod names;
mod parallel;
mod rows;
mod stage;
mod staged_name;
mod table;
mod tombstones;
mod types;
pub mod upkeep;

use std::sync::Arc;

use lakeferry_common::Result;
use lakeferry_common::target::{Target, TargetConfig};

/// The location is an absolute path, or a `file://`, `s3://`, `az://`, `abfss://` or `gs://` URL.
pub fn open(config: TargetConfig) -> Result<Arc<dyn Target>> {
    Ok(Arc::new(lake::Lake::open(config)?))
}
