//! The SQLite source.
//!
//! Only SQLite itself may open a database's file or its `-shm` file: closing any descriptor of a
//! file drops every lock that this process holds on it.

mod catalog;
mod chunks;
mod fault;
mod hold;
mod pool;
mod scan;
mod snapshot;
mod stamp;
#[cfg(test)]
mod tests;
mod types;

use std::path::Path;
use std::sync::Arc;

use lakeferry_common::source::{Snapshot, SnapshotToken, Source, SourceConfig};
use lakeferry_common::{Cancel, Error, ErrorKind, Result};
use rusqlite::Connection;

use self::fault::Classify;
use self::hold::Hold;
use self::snapshot::SqliteSnapshot;

/// The location is `sqlite:ABSOLUTE_PATH`. The database is only ever read.
pub fn open(config: SourceConfig) -> Result<Arc<dyn Source>> {
    Ok(Arc::new(SqliteSource(config)))
}

/// Runs statements on a database, creating it if need be.
pub fn execute(path: &Path, sql: &str) -> Result<()> {
    let done = Connection::open(path).and_then(|connection| connection.execute_batch(sql));
    done.classify().map_err(|error| error.context(format_args!("writing {}", path.display())))
}

struct SqliteSource(SourceConfig);

impl Source for SqliteSource {
    fn snapshot(&self, cancel: &Cancel) -> Result<Box<dyn Snapshot>> {
        let location = (self.0.location)()?;
        let path = Path::new(location.strip_prefix("sqlite:").unwrap_or(&location));
        let hold = Hold::take(path, self.0.parallel.min(self.0.max_connections), cancel)
            .map_err(|error| error.context(format_args!("opening the SQLite database {}", path.display())))?;
        Ok(Box::new(SqliteSnapshot::new(hold)))
    }

    fn join(&self, _: &[SnapshotToken], _: &Cancel) -> Result<Box<dyn Snapshot>> {
        Err(Error::new(ErrorKind::SnapshotLost, "a SQLite snapshot lives only in the worker that took it"))
    }
}
