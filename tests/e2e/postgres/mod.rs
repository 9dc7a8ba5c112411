//! PostgreSQL as a source.

mod access;
mod cases;
mod concurrent;
mod connecting;
mod gate;
mod log;
mod tables;
mod tls;
mod values;

use crate::harness::{Database, Lakeferry, Outcome, Sandbox};

const READER_PASSWORD: &str = "reader-s3cret";

fn database(setup: &str) -> Database {
    let database = Database::new();
    database.execute(setup);
    database
}

/// Makes a role with no grants that is named like the database, and gives its URL.
fn add_reader(database: &Database) -> String {
    database.execute(&format!("CREATE ROLE {} LOGIN PASSWORD '{READER_PASSWORD}'", database.name));
    database.url_as(&database.name, READER_PASSWORD)
}

/// Cuts any table of more than a few pages into chunks.
fn sync_in_chunks(sandbox: &Sandbox, url: &str) -> Lakeferry {
    sandbox.sync(url, "lake").args(["--chunk-size", "256KiB"])
}

/// Checks that exactly these tables of `public` were copied, and that each equals its source.
#[track_caller]
fn assert_copied(outcome: &Outcome, database: &Database, tables: &[&str]) {
    let mut copied: Vec<_> = outcome.report().tables.into_iter().map(|table| table.source).collect();
    let mut expected: Vec<_> = tables.iter().map(|table| format!("public.{table}")).collect();
    copied.sort();
    expected.sort();
    assert_eq!(copied, expected);
    for table in tables {
        outcome.delta(&format!("public.{table}")).assert_equals(&database.table("public", table));
    }
}
