//! `--mode cdc`, through the real command and independent readers.

mod cases;
mod choosing;
mod cluster;
mod columns;
mod connector;
mod copying;
mod crashes;
mod cuts;
mod databricks;
mod filters;
mod gentle;
mod identity;
mod job;
mod missing;
mod past;
mod pooler;
mod positions;
mod random;
mod server;
mod setup;
mod steering;
mod tables;
mod target;
mod values;

use std::path::Path;

use crate::harness::{Outcome, files_holding};

/// Two small tables, for tests that are not about their rows.
const PAIR: &str = "
    CREATE TABLE a (id int PRIMARY KEY, v text); INSERT INTO a SELECT g, 'first' FROM generate_series(1, 20) g;
    CREATE TABLE b (id int PRIMARY KEY, v text); INSERT INTO b TABLE a";

/// An insert, an update and a delete in each table of [`PAIR`]. It can be run many times.
const CHANGE_PAIR: &str = "
    INSERT INTO a SELECT max(id) + 1, 'new' FROM a; UPDATE a SET v = v || '+' WHERE id = (SELECT min(id) + 1 FROM a);
    INSERT INTO b SELECT max(id) + 1, 'new' FROM b; UPDATE b SET v = v || '+' WHERE id = (SELECT min(id) + 1 FROM b);
    DELETE FROM a WHERE id = (SELECT min(id) FROM a); DELETE FROM b WHERE id = (SELECT min(id) FROM b)";

/// `large(seed)` is text that does not compress, and so is stored out of line.
const LARGE: &str = "
    CREATE FUNCTION large(seed anyelement) RETURNS text LANGUAGE sql
    AS $$ SELECT string_agg(md5(seed::text || '/' || i), '' ORDER BY i) FROM generate_series(1, 150) i $$;\n";

const NONE: [&str; 0] = [];

/// The tables of `public` that have an event of this kind, in order.
fn with_event(outcome: &Outcome, kind: &str) -> Vec<String> {
    let tables = outcome.report().tables.into_iter().filter(|table| !table.messages(kind).is_empty());
    let mut names: Vec<_> = tables.map(|table| table.source.replacen("public.", "", 1)).collect();
    names.sort();
    names
}

/// The error of a table of `public` that must have failed.
#[track_caller]
fn error_of(outcome: &Outcome, table: &str) -> String {
    let report = outcome.table(&format!("public.{table}"));
    assert_eq!(report.status, "failed", "{report:#?}");
    report.error.expect("a failed table has an error")
}

/// The statement that a message ends with, from its first words on.
#[track_caller]
fn statement_in<'a>(message: &'a str, start: &str) -> &'a str {
    let found = message.find(start).unwrap_or_else(|| panic!("no {start} in {message:?}"));
    message[found..].lines().next().unwrap()
}

/// Compression could hide the whole of it from a search, but not all of its parts.
const SECRET: &str = "Zq7xKw9vJp3mYb5tHn8c";

#[track_caller]
fn assert_secret_is_nowhere(job: &job::Job, outcome: &Outcome) {
    for part in [&SECRET[..8], &SECRET[12..]] {
        assert_eq!(files_holding(&job.sandbox.path(""), part), [] as [&Path; 0]);
        assert!(!outcome.says(part));
    }
}
