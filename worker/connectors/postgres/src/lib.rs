//! The PostgreSQL source.

mod catalog;
mod chunks;
mod decode;
mod guard;
mod hold;
mod location;
mod log;
mod select;
mod snapshot;
mod table;
mod wire;

use std::sync::Arc;

use lakeferry_common::log::LogSource;
use lakeferry_common::source::{Snapshot, SnapshotToken, Source, SourceConfig};
use lakeferry_common::{Cancel, Result};

use self::hold::Hold;
pub use self::location::identify;
use self::log::Replica;
use self::snapshot::PostgresSnapshot;

/// Connects to nothing.
pub fn open(config: SourceConfig) -> Result<Arc<dyn Source>> {
    Ok(Arc::new(PostgresSource(config)))
}

struct PostgresSource(SourceConfig);

impl Source for PostgresSource {
    fn snapshot(&self, cancel: &Cancel) -> Result<Box<dyn Snapshot>> {
        let hold = match Replica::caught_up(&self.0, cancel)? {
            Some(replica) => replica.hold(cancel)?,
            None => Hold::take(&self.0, cancel)?,
        };
        Ok(Box::new(PostgresSnapshot::new(hold)?))
    }

    fn join(&self, tokens: &[SnapshotToken], cancel: &Cancel) -> Result<Box<dyn Snapshot>> {
        let config = Replica::config(&self.0).unwrap_or_else(|| self.0.clone());
        Ok(Box::new(PostgresSnapshot::new(Hold::join(&config, tokens, cancel)?)?))
    }

    fn log(&self) -> Option<&dyn LogSource> {
        Some(self)
    }
}
