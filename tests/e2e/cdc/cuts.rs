//! Where the log is cut, and the consistent points that result.

use std::path::Path;

use super::job::{Job, Point, files_under, interrupt};
use super::{CHANGE_PAIR, LARGE, PAIR, with_event};
use crate::harness::*;

const EMPTY_PAIR: &str = "CREATE TABLE a (id int PRIMARY KEY, v text); CREATE TABLE b (LIKE a INCLUDING ALL)";

/// Each transaction adds `rows` rows to either table.
fn transactions(count: u64, rows: u64, value: &str) -> String {
    let insert = |table, first| {
        format!("INSERT INTO {table} SELECT g, {value} FROM generate_series({first}, {first} + {rows} - 1) g;")
    };
    (0..count).map(|number| format!("{} {}\n", insert("a", number * rows), insert("b", number * rows))).collect()
}

fn count_at(table: &Delta, version: u64) -> u64 {
    table.sql_at(version, "SELECT count(*) FROM t")[0][0].as_u64().unwrap()
}

/// The table's distinct sizes, version by version.
fn sizes(table: &Delta) -> Vec<u64> {
    let mut sizes: Vec<_> = (0..=table.describe().version).map(|version| count_at(table, version)).collect();
    sizes.dedup();
    sizes
}

#[test]
fn a_cut_ends_with_the_transaction_that_fills_it() {
    for (options, expected) in [
        (&[][..], &[0, 30][..]),
        (&["--batch-rows", "1"], &[0, 5, 10, 15, 20, 25, 30]),
        (&["--batch-rows", "11"], &[0, 10, 20, 30]),
        (&["--batch-rows", "30", "--apply", "single"], &[0, 15, 30]),
        (&["--batch-bytes", "70KB", "--apply", "by-hash"], &[0, 10, 20, 30]),
    ] {
        let job = Job::new(&[LARGE, EMPTY_PAIR].concat()).with(options).copied();
        job.stream(&transactions(6, 5, "large(g)"));
        assert_eq!([sizes(&job.table("a")), sizes(&job.table("b"))], [expected; 2], "{options:?}");
    }
}

#[test]
fn a_point_names_the_versions_that_belong_together() {
    let job = Job::new(EMPTY_PAIR).with(&["--batch-rows", "1"]).copied();
    let outcome = job.stream(&format!("{}UPDATE a SET v = 'alone'", transactions(5, 2, "'v'")));
    let count = |point: &Point, table: &str| {
        let at = &point.tables[table];
        count_at(&Delta::at(&at.target), at.version)
    };
    let points = job.points();
    let whole: Vec<_> = points.iter().filter(|point| point.not_at_cut.is_empty()).collect();
    assert!(whole.len() >= 2, "{points:#?}");
    assert!(whole.iter().all(|point| count(point, "public.a") == count(point, "public.b")), "{points:#?}");

    let latest = job.latest_point();
    assert_eq!((points.last(), latest.format), (Some(&latest), 1));
    assert_eq!(latest.tables["public.a"].version, job.table("a").describe().version);
    assert_eq!(outcome.json()["cdc"]["position"], *latest.position);
    let (position, time) = (&latest.position, &latest.time);
    let is_past =
        format!("SELECT '{position}' <= pg_current_wal_lsn() AND '{time}' BETWEEN now() - interval '1h' AND now()");
    assert_eq!(job.database.value(&is_past), "t");
}

#[test]
fn changes_wait_for_the_flush_interval_and_share_a_commit() {
    let job = Job::new(PAIR).copied();
    let following = job.follow(&["--flush-interval", "1h"]);
    job.database.execute_each(&format!("{CHANGE_PAIR};\n").repeat(5));
    eventually("the lag shows", || job.show().json()["cdc"]["lag_seconds"].as_f64().unwrap() > 0.0);
    assert_eq!(job.table("a").describe().version, 0);
    // A cut-over does not wait the hour out.
    job.assert_equal(&job.catch_up());
    assert_eq!(job.table("a").describe().version, 1);
    interrupt(following).succeeds();

    let _following = job.follow(&[]);
    job.database.execute(CHANGE_PAIR);
    eventually("it arrives unasked", || job.table("a").differences(&job.database.query("TABLE a")).is_empty());
}

#[test]
fn a_transaction_larger_than_memory_is_one_commit() {
    let setup = "CREATE TABLE t (id int PRIMARY KEY, n int, pad text, body text);
                 INSERT INTO t SELECT g, 0, '', large(g) FROM generate_series(1, 100) g";
    let job = Job::new(&[LARGE, setup].concat()).with(&["--memory", "16MiB"]).copied();
    job.database.execute(
        "BEGIN; INSERT INTO t SELECT g, 0, repeat(md5(g::text), 50) FROM generate_series(101, 70000) g;
         UPDATE t SET id = -id WHERE id <= 50 OR id % 100 = 0;
         SAVEPOINT s; DELETE FROM t WHERE id % 3 = 0; ROLLBACK TO s;
         UPDATE t SET n = 1 WHERE id % 2 = 0; DELETE FROM t WHERE id % 7 = 0; COMMIT",
    );
    let spills = job.sandbox.path("home");
    let (outcome, peak) = job.command("sync", &[]).env("TMPDIR", &spills).run_measured();
    outcome.succeeds();
    // The transaction's rows alone take 170 MB.
    assert!(peak < 170 << 20, "{peak} bytes were resident");
    let digest = "SELECT id, n, md5(pad) AS pad, body FROM t";
    job.table("t").read_by(Engine::DuckDb).seen_through(digest).assert_equals(&job.database.query(digest));
    assert_eq!(sizes(&job.table("t")).len(), 2);
    assert_eq!(files_under(&spills), [] as [&Path; 0]);
}

#[test]
fn one_busy_table_is_split_by_hash_across_key_changes() {
    let setup = "CREATE TABLE t (id int PRIMARY KEY, n int, body text);
                 INSERT INTO t SELECT g, 0, CASE WHEN g % 200 = 0 THEN large(g) END FROM generate_series(1, 30000) g";
    let job = Job::new(&[LARGE, setup].concat()).with(&["--apply", "by-hash", "--parallel", "4"]).copied();
    let outcome = job.stream(
        "BEGIN; UPDATE t SET id = -id WHERE id % 2 = 0; UPDATE t SET id = 2 - id, n = 1 WHERE id < 0;
         UPDATE t SET n = n + 2 WHERE id % 3 = 0; DELETE FROM t WHERE id % 7 = 0; COMMIT",
    );
    assert_eq!((job.table("t").describe().version, with_event(&outcome, "repaired")), (1, vec![]));
}
