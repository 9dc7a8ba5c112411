//! A server that one test has to itself, since making a slot waits for every open transaction on it.

use std::ops::Deref;
use std::sync::Mutex;

use crate::harness::{Database, PostgresOptions, PostgresServer, eventually};

const SETTINGS: [&str; 4] =
    ["max_replication_slots=40", "max_wal_senders=40", "max_prepared_transactions=2", "track_commit_timestamp=on"];

static IDLE: Mutex<Vec<PostgresServer>> = Mutex::new(Vec::new());

pub struct Server {
    server: Option<PostgresServer>,
    is_borrowed: bool,
}

impl Server {
    /// One that later tests use too, so its settings must stay.
    pub fn borrowed() -> Self {
        let idle = IDLE.lock().unwrap().pop();
        let start = || PostgresServer::new(PostgresOptions { settings: &SETTINGS, ..Default::default() });
        Self { server: Some(idle.unwrap_or_else(start)), is_borrowed: true }
    }

    pub fn private(options: PostgresOptions<'_>) -> Self {
        Self { server: Some(PostgresServer::new(options)), is_borrowed: false }
    }

    /// Hands a borrowed server on, without the slots that `database` has on it.
    pub fn give_back(&mut self, database: &Database) {
        if self.is_borrowed && !std::thread::panicking() {
            drop_slots(database);
            IDLE.lock().unwrap().extend(self.server.take());
        }
    }
}

impl Deref for Server {
    type Target = PostgresServer;

    fn deref(&self) -> &PostgresServer {
        self.server.as_ref().expect("it has not been given back")
    }
}

/// Throws off their readers first.
pub fn drop_slots(database: &Database) {
    let drop_all = "SELECT pg_terminate_backend(active_pid) FROM pg_replication_slots;
                    SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots";
    eventually("the slots are dropped", || database.connect().batch_execute(drop_all).is_ok());
}
