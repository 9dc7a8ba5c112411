//! Databricks, through a SQL warehouse and the REST APIs.
//! Calls block, so they belong on a blocking thread of a multi-threaded Tokio runtime.

pub mod api;
mod catalog;
mod location;
mod source;
mod target;
mod types;

use std::sync::Arc;

use lakeferry_common::Result;
use lakeferry_common::target::{Target, TargetConfig};

pub use source::open_source;

pub fn open_target(config: TargetConfig) -> Result<Arc<dyn Target>> {
    Ok(Arc::new(target::Warehouse::open(config)?))
}

/// The location without its secrets and options, in one spelling, with its catalog.
pub fn identify(location: &str) -> Result<String> {
    location::identify(location, &location::Machine)
}
