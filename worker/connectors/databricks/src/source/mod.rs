//! Databricks as a source, read through a SQL warehouse.
//!
//! Nothing is held at the server. Each table is pinned to a version when it is described, and that
//! version travels with the table, so every worker reads the same rows.

mod describe;
mod results;
mod select;
mod snapshot;
mod values;

use std::sync::Arc;

use lakeferry_common::source::{Snapshot, SnapshotToken, Source, SourceConfig};
use lakeferry_common::{Cancel, Result};

use self::snapshot::DatabricksSnapshot;
use crate::api::Workspace;

pub fn open_source(config: SourceConfig) -> Result<Arc<dyn Source>> {
    Ok(Arc::new(DatabricksSource(Workspace::open(config.location)?)))
}

struct DatabricksSource(Arc<Workspace>);

impl Source for DatabricksSource {
    fn snapshot(&self, cancel: &Cancel) -> Result<Box<dyn Snapshot>> {
        Ok(Box::new(DatabricksSnapshot::new(self.0.clone(), self.0.catalog(cancel)?)))
    }

    /// The token is the catalog's name, since the default one can change during a run.
    fn join(&self, tokens: &[SnapshotToken], cancel: &Cancel) -> Result<Box<dyn Snapshot>> {
        match tokens.first() {
            Some(SnapshotToken(catalog)) => Ok(Box::new(DatabricksSnapshot::new(self.0.clone(), catalog.clone()))),
            None => self.snapshot(cancel),
        }
    }
}
