//! `--cursor`: only new rows are read, and none is lost or doubled.

use serde_json::json;

use crate::harness::*;

const MODES: [&str; 2] = ["append", "merge"];

/// A row for each of 5,000 hours, the last of them long ago.
const EVENTS: &str = "CREATE TABLE t (id bigint PRIMARY KEY, at timestamptz, day date, code text, note text);
    INSERT INTO t SELECT g, at, at::date, to_char(g, 'FM00000'), 'first'
    FROM generate_series(1, 5000) g, LATERAL (SELECT timestamptz '2020-01-01Z' + g * interval '1 hour' AS at) hours";

fn database(server: &PostgresServer, setup: &str) -> Database {
    let database = server.database();
    database.execute(setup);
    database
}

fn sync(sandbox: &Sandbox, url: &str, mode: &str, cursor: &str) -> Lakeferry {
    sandbox.sync(url, "lake").args(["--mode", mode, "--cursor", cursor, "--chunk-size", "100KB"])
}

#[track_caller]
fn assert_follows(sync: Lakeferry, database: &Database, inserted: u64, updated: u64) -> TableReport {
    let outcome = sync.run().succeeds();
    outcome.delta("public.t").assert_equals(&database.table("public", "t"));
    let table = outcome.table("public.t");
    assert_eq!((table.inserted, table.updated, table.deleted), (inserted, updated, 0));
    table
}

#[test]
fn each_kind_of_cursor_reads_only_the_end_and_keeps_ties_and_nulls() {
    // No one else's open transaction may widen what is read.
    let server = PostgresServer::new(PostgresOptions::default());
    for (mode, cursor) in MODES.into_iter().flat_map(|mode| ["id", "at", "day", "code"].map(|cursor| (mode, cursor))) {
        let (database, sandbox) = (database(&server, EVENTS), Sandbox::new());
        let sync = || sync(&sandbox, &database.url, mode, cursor);
        assert_follows(sync(), &database, 5000, 0);
        // The position is in the table, not in the state.
        std::fs::remove_dir_all(sandbox.path("state")).unwrap();
        database.execute(
            "INSERT INTO t SELECT 5001, at, day, code, 'a tie' FROM t WHERE id = 5000;
             INSERT INTO t VALUES (5002, '2021-01-01Z', '2021-01-01', '05002', 'new'), (5003, NULL, NULL, NULL, 'none')",
        );
        let read = assert_follows(sync(), &database, 3, 0).rows_source.unwrap();
        assert!(read <= 1004, "{mode} by {cursor} read {read} rows");

        let table = Delta::at(sandbox.path("lake/public/t"));
        let files = table.describe().adds;
        assert_follows(sync(), &database, 0, 0);
        assert_eq!((table.describe().adds, stray_files(sandbox.path("lake"))), (files, vec![]));
    }
}

#[test]
fn a_row_that_commits_late_arrives_however_old_its_value() {
    for mode in MODES {
        let (database, sandbox) = (database(PostgresServer::shared(), EVENTS), Sandbox::new());
        let sync = || sync(&sandbox, &database.url, mode, "at");
        let (mut writing, mut yet_to_write) = (database.connect(), database.connect());
        writing.batch_execute("BEGIN; INSERT INTO t VALUES (-1, '1999-01-01Z')").unwrap();
        yet_to_write.batch_execute("BEGIN; SELECT 1").unwrap();
        assert_follows(sync(), &database, 5000, 0);
        assert_follows(sync(), &database, 0, 0);
        writing.batch_execute("COMMIT").unwrap();
        assert_follows(sync(), &database, 1, 0);
        yet_to_write.batch_execute("SAVEPOINT s; INSERT INTO t VALUES (-2, '1999-01-01Z'); COMMIT").unwrap();
        assert_follows(sync(), &database, 1, 0);
    }
}

#[test]
fn a_merge_takes_updates_also_within_one_tick_and_after_a_row_from_the_future() {
    let (database, sandbox) = (database(PostgresServer::shared(), EVENTS), Sandbox::new());
    let sync = || sync(&sandbox, &database.url, "merge", "at");
    assert_follows(sync(), &database, 5000, 0);
    database.execute("UPDATE t SET note = 'same time' WHERE id = 5000; UPDATE t SET at = '2999-01-01Z' WHERE id = 7");
    assert_follows(sync(), &database, 0, 2);
    database.execute("UPDATE t SET at = now(), note = 'today' WHERE id = 8");
    assert_follows(sync(), &database, 0, 1);
}

#[test]
fn a_given_overlap_is_all_that_is_read_again() {
    let (database, sandbox) = (database(PostgresServer::shared(), EVENTS), Sandbox::new());
    let sync = || sync(&sandbox, &database.url, "merge", "at").args(["--cursor-overlap", "10h"]);
    let mut open = database.connect();
    open.batch_execute("BEGIN; SELECT 1").unwrap();
    assert_follows(sync(), &database, 5000, 0);
    database.execute("UPDATE t SET note = 'late' WHERE id IN (1, 4995)");
    let table = sync().run().succeeds().table("public.t");
    assert_eq!((table.rows_source, table.updated), (Some(11), 1));
}

#[test]
fn an_append_without_a_key_keeps_equal_rows_and_those_the_source_has_dropped() {
    let (source, sandbox) = (SqliteFile::new("CREATE TABLE t (at DATETIME, n INTEGER)"), Sandbox::new());
    let add = |rows: &str| {
        source.execute(&format!("INSERT INTO t VALUES {rows}"));
        let outcome = sync(&sandbox, &source.url, "append", "at").run().succeeds();
        outcome.delta("main.t").sql("SELECT n, count(*) FROM t GROUP BY n ORDER BY n")
    };
    assert_eq!(add("('2024-01-01 10:00:00', 1), ('2024-01-01 10:00:00', 1)"), json!([[1, 2]]));
    assert_eq!(add("('2024-01-01 10:00:00', 1), ('2024-01-01T09:59:00', 2)"), json!([[1, 3], [2, 1]]));
    source.execute("DELETE FROM t");
    assert_eq!(add("('2024-01-01 10:00:01', 3)"), json!([[1, 3], [2, 1], [3, 1]]));
}

#[test]
fn the_cursor_says_which_row_of_a_key_is_the_newest() {
    let (source, sandbox) = (SqliteFile::new("CREATE TABLE t (id INTEGER, version, note TEXT)"), Sandbox::new());
    let add = |rows: &str| {
        source.execute(&format!("INSERT INTO t VALUES {rows}"));
        sync(&sandbox, &source.url, "merge", "version").args(["--key", "id", "--type", "version=int"]).run()
    };
    let notes = |outcome: Outcome| outcome.succeeds().delta("main.t").sql("SELECT note FROM t ORDER BY id");
    assert_eq!(notes(add("(1, 10, 'b'), (1, 9, 'a'), (2, 1, 'x')")), json!([["b"], ["x"]]));
    assert_eq!(notes(add("(1, 8, 'late and older'), (2, 11, 'y')")), json!([["b"], ["y"]]));
    add("(2, 11, 'as new')").fails(1, "id = 2");
}

#[test]
fn a_position_counts_only_for_the_rows_that_it_was_taken_in() {
    let (database, sandbox) = (database(PostgresServer::shared(), EVENTS), Sandbox::new());
    let sync = || sync(&sandbox, &database.url, "merge", "at").args(["--cursor-overlap", "0"]);
    assert_eq!(sync().args(["--where", "id > 4000"]).run().succeeds().table("public.t").inserted, 1000);
    assert_follows(sync(), &database, 4000, 1000);

    let other = sandbox.sync(&database.url, "lake").args(["--name", "other", "--mode", "overwrite", "--limit", "10"]);
    other.run().succeeds();
    assert_follows(sync(), &database, 4990, 10);
}

#[test]
fn a_cursor_append_killed_around_its_commit_adds_each_row_once() {
    for failpoint in ["delta-before-commit", "delta-after-commit"] {
        let (database, sandbox) = (database(PostgresServer::shared(), EVENTS), Sandbox::new());
        let sync = || sync(&sandbox, &database.url, "append", "id");
        assert_follows(sync(), &database, 5000, 0);
        database.execute("INSERT INTO t SELECT id + 5000 FROM t");
        let mut killed = sync().args(["-v"]).env("FAILPOINTS", format!("{failpoint}=pause")).spawn();
        killed.wait_for_line("committing batch 2");
        let commit = sandbox.path("lake/public/t/_delta_log/00000000000000000001.json");
        eventually("it is there", || failpoint.contains("before") || commit.exists());
        killed.kill();
        database.execute("INSERT INTO t VALUES (10001)");
        assert_follows(sync(), &database, if commit.exists() { 1 } else { 5001 }, 0);
        assert_eq!(stray_files(sandbox.path("lake")), [""; 0]);
    }
}

#[test]
fn options_that_would_lose_rows_are_refused() {
    let (source, sandbox) = (SqliteFile::new("CREATE TABLE t (id INTEGER, ok BOOLEAN)"), Sandbox::new());
    for (options, words) in [
        ("--cursor id", "--cursor needs --mode append"),
        ("--mode append --cursor id --limit 1", "--limit"),
        ("--mode append --cursor id --where id>1", "would lose some"),
        ("--mode append --limit 1 --where id>1", "would lose some"),
        ("--mode append --where id>1 --columns ok", "id"),
        ("--mode append --cursor ok", "cannot be a --cursor"),
        ("--mode append --cursor id --cursor-overlap 5m", "such as 1000"),
        ("--mode append --cursor id --exclude-columns id", "not among the columns copied"),
        ("--mode merge", "--key"),
        ("--strategy switch", "needs --mode merge"),
    ] {
        sandbox.sync(&source.url, "lake").args(options.split(' ')).run().fails(2, words);
    }
    assert!(!sandbox.path("lake/main").exists());
}

#[test]
fn an_append_doubles_nothing_when_columns_are_added_or_the_cursor_moves_to_one() {
    for key in ["", "PRIMARY KEY"] {
        let setup = format!("CREATE TABLE t (id int {key}); INSERT INTO t VALUES (1), (2)");
        let (database, sandbox) = (database(PostgresServer::shared(), &setup), Sandbox::new());
        let rows =
            |cursor| sync(&sandbox, &database.url, "append", cursor).run().succeeds().table("public.t").rows_target;
        assert_eq!(rows("id"), Some(2));
        database.execute("ALTER TABLE t ADD z int DEFAULT 7; INSERT INTO t VALUES (3)");
        assert_eq!([rows("id"), rows("id")], [Some(3); 2]);
        database.execute("ALTER TABLE t ADD at date DEFAULT '2020-01-01'; INSERT INTO t VALUES (4)");
        assert_eq!([rows("at"), rows("at")], [Some(4); 2]);
    }
}

#[test]
fn two_sources_with_the_same_ids_append_to_one_table() {
    let sandbox = Sandbox::new();
    let shards = ["a", "b"]
        .map(|name| SqliteFile::new(&format!("CREATE TABLE t (id INTEGER PRIMARY KEY, shard TEXT DEFAULT '{name}')")));
    for id in 1..=3 {
        for shard in &shards {
            shard.execute(&format!("INSERT INTO t (id) VALUES ({id})"));
            assert_eq!(sync(&sandbox, &shard.url, "append", "id").run().succeeds().table("main.t").inserted, 1);
        }
    }
}

#[test]
fn a_row_that_time_brings_into_the_filter_is_copied() {
    let setup = "CREATE TABLE t (id int PRIMARY KEY, due timestamptz); INSERT INTO t VALUES (5000, '2020-01-01')";
    let (database, sandbox) = (database(PostgresServer::shared(), setup), Sandbox::new());
    let sync =
        || sync(&sandbox, &database.url, "merge", "id").args(["--where", "due <= now()", "--cursor-overlap", "0"]);
    assert_follows(sync(), &database, 1, 0);
    database.execute("INSERT INTO t VALUES (1, now())");
    assert_eq!(sync().run().succeeds().table("public.t").inserted, 1);
}

#[test]
fn newest_is_never_judged_by_text_or_by_a_time_in_the_future() {
    let setup = "CREATE TABLE t (k int, version numeric, at timestamptz, cost money, doc json);
                 INSERT INTO t VALUES (1, 9, '2020-01-01'), (1, 10, '2099-01-01')";
    let database = database(PostgresServer::shared(), setup);
    let merge = |sandbox: &Sandbox, cursor| sync(sandbox, &database.url, "merge", cursor).args(["--key", "k"]);
    let sandbox = Sandbox::new();
    merge(&sandbox, "version").run().fails(2, "--type");
    merge(&sandbox, "cost").run().fails(2, "cannot be a --cursor");
    merge(&sandbox, "doc").run().fails(2, "cannot be a --cursor");

    let newest = || merge(&sandbox, "at").run().succeeds().delta("public.t").sql("SELECT version FROM t");
    assert_eq!(newest(), json!([["10"]]));
    database.execute("UPDATE t SET at = now(), version = 11 WHERE version = 10");
    assert_eq!(newest(), json!([["11"]]));
}
