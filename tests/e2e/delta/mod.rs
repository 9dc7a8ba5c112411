//! The Delta target, through the real command and independent readers.

mod foreign;
mod format;
mod stores;

use crate::harness::{Delta, ENGINES, Expected, SqliteFile};

/// The table `main.items`, with three rows.
fn items() -> SqliteFile {
    SqliteFile::new(
        "CREATE TABLE items (id INTEGER, label TEXT); INSERT INTO items VALUES (1, 'a'), (2, NULL), (3, 'c')",
    )
}

#[track_caller]
fn assert_both_engines_read(table: &Delta, expected: &Expected) {
    for engine in ENGINES {
        table.read_by(engine).assert_equals(expected);
    }
}
