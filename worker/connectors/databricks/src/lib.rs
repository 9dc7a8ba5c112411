//! Databricks, through a SQL warehouse and the REST APIs.
//! Calls block, so they belong on a blocking thread of a multi-threaded Tokio runtime.

pub mod api;
mod location;

use lakeferry_common::Result;

/// The location without its secrets and options, in one spelling, with its catalog.
pub fn identify(location: &str) -> Result<String> {
    location::identify(location, &location::Machine)
}
