//! The change log's traits, driven directly against real servers.

mod changes;
mod definitions;
mod follower;
mod model;
mod publishing;
mod slots;
mod snapshots;

use std::sync::LazyLock;

use self::follower::Follower;
use crate::harness::{Database, PostgresOptions, PostgresServer};

/// Slots wait for the transactions of every database, so tests that keep one open have a server of their own.
fn server(old: bool) -> &'static PostgresServer {
    fn start(old: bool) -> PostgresServer {
        let settings = &["max_replication_slots=100", "max_wal_senders=50", "autovacuum=off"];
        PostgresServer::new(PostgresOptions { old, settings, ..PostgresOptions::default() })
    }
    static NEW: LazyLock<PostgresServer> = LazyLock::new(|| start(false));
    static OLD: LazyLock<PostgresServer> = LazyLock::new(|| start(true));
    if old { &OLD } else { &NEW }
}

fn private_server(settings: &[&str]) -> PostgresServer {
    PostgresServer::new(PostgresOptions { settings, ..PostgresOptions::default() })
}

/// A database on each version.
fn databases(setup: &str) -> impl Iterator<Item = Database> {
    [false, true].into_iter().map(|old| database_on(server(old), setup))
}

fn database_on(server: &PostgresServer, setup: &str) -> Database {
    let database = server.database();
    database.execute_each(setup);
    database
}

fn version(database: &Database) -> u32 {
    database.value("SELECT current_setting('server_version_num')::int / 10000").parse().unwrap()
}

/// Has copied every table.
fn following(database: &Database) -> Follower {
    let mut follower = Follower::new(&database.url);
    follower.catch_up();
    follower
}

const NONE: [&str; 0] = [];
