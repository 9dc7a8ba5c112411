//! The PostgreSQL source.

mod catalog;
mod chunks;
mod decode;
mod guard;
mod hold;
mod location;
mod select;
mod snapshot;
mod table;
mod wire;

use std::sync::Arc;

use lakeferry_common::source::{Snapshot, SnapshotToken, Source, SourceConfig};
use lakeferry_common::{Cancel, Result};

use self::hold::Hold;
pub use self::location::identify;
use self::snapshot::PostgresSnapshot;

/// Connects to nothing.
pub fn open(config: SourceConfig) -> Result<Arc<dyn Source>> {
    Ok(Arc::new(PostgresSource(config)))
}

struct PostgresSource(SourceConfig);

impl Source for PostgresSource {
    fn snapshot(&self, cancel: &Cancel) -> Result<Box<dyn Snapshot>> {
        Ok(Box::new(PostgresSnapshot::new(Hold::take(&self.0, cancel)?)?))
    }

    fn join(&self, tokens: &[SnapshotToken], cancel: &Cancel) -> Result<Box<dyn Snapshot>> {
        Ok(Box::new(PostgresSnapshot::new(Hold::join(&self.0, tokens, cancel)?)?))
    }
}
