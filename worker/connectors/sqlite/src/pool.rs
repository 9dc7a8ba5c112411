//! Lends a snapshot's connections to the calls that run on it.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use lakeferry_common::{Cancel, Error, ErrorKind, Result};
use rusqlite::Connection;

use crate::fault::Classify;

pub(crate) struct Pool {
    idle: Mutex<Vec<Connection>>,
    returned: Condvar,
}

impl Pool {
    pub fn new(connections: Vec<Connection>) -> Self {
        Self { idle: Mutex::new(connections), returned: Condvar::new() }
    }

    /// Waits for a free connection. Cancelling interrupts the statement that runs on it.
    pub fn with<T>(&self, cancel: &Cancel, work: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        let mut connection = self.take(cancel)?;
        let result = prepare(&mut connection, cancel).and_then(|()| work(&connection));
        self.idle().push(connection);
        self.returned.notify_one();
        result
    }

    fn take(&self, cancel: &Cancel) -> Result<Connection> {
        const CANCEL_CHECKS: Duration = Duration::from_millis(100);
        let mut idle = self.idle();
        loop {
            cancel.check()?;
            if let Some(connection) = idle.pop() {
                return Ok(connection);
            }
            idle = self.returned.wait_timeout(idle, CANCEL_CHECKS).unwrap_or_else(PoisonError::into_inner).0;
        }
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Connection>> {
        lakeferry_common::lock(&self.idle)
    }
}

fn prepare(connection: &mut Connection, cancel: &Cancel) -> Result<()> {
    const STEPS_PER_CHECK: i32 = 20_000;
    // SQLite ends a transaction by itself after some errors of the disk or of memory.
    if connection.is_autocommit() {
        return Err(Error::new(ErrorKind::SnapshotLost, "SQLite ended the read transaction after an error"));
    }
    let cancel = cancel.clone();
    connection.progress_handler(STEPS_PER_CHECK, Some(move || cancel.check().is_err())).classify()
}
