//! What is special to SQLite as a source.

use std::time::Duration;

use serde_json::json;

use crate::harness::{Sandbox, SqliteFile, eventually, stray_files};

const ACCOUNTS: &str = "
    CREATE TABLE accounts (id INTEGER PRIMARY KEY, balance INTEGER);
    WITH RECURSIVE s(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM s WHERE n < 30000)
    INSERT INTO accounts SELECT n, 100 FROM s";

#[test]
fn values_that_defy_their_declared_type_widen_the_column() {
    let source = SqliteFile::new(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, n INTEGER, price NUMERIC(10,2), flag BOOLEAN, day DATE, at DATETIME,
                         bytes BLOB, loose, real REAL);
         INSERT INTO t VALUES
           (1, 1, 1.5, 1, '2024-01-31', '2024-01-31 12:00:00', x'00', 1e300, 9e999),
           (2, 'n/a', 0.1 + 0.2, 2, 1706659200, '2024-01-31T12:00:00+01:00', 7, x'ff', 0.1),
           (3, 1.5, 3, 0, NULL, NULL, NULL, 'a' || char(0) || 'b', 3)",
    );
    let sandbox = Sandbox::new();
    sandbox.sync(&source.url, "lake").args(["--on-unfit", "stop"]).run().fails(1, "id=2");

    let outcome = sandbox.sync(&source.url, "lake").run().succeeds();
    let table = outcome.delta("main.t");
    table.assert_equals(&source.table("t"));
    assert_eq!(table.describe().types(), [&["long"][..], &["string"; 7], &["double"]].concat());
    assert_eq!(outcome.table("main.t").events.len(), 6);
}

#[test]
fn a_type_option_reads_what_sqlite_leaves_untyped() {
    let source =
        SqliteFile::new("CREATE TABLE t (n, at DATETIME); INSERT INTO t VALUES (7, '2024-01-31T12:00:00+01:00')");
    let sandbox = Sandbox::new();
    let outcome =
        sandbox.sync(&source.url, "lake").args(["--type", "n=int", "--type", "at=timestamptz"]).run().succeeds();
    assert_eq!(outcome.delta("main.t").sql("SELECT * FROM t"), json!([[7, "2024-01-31 11:00:00+00:00"]]));
}

#[test]
fn every_kind_of_table_is_copied_from_a_utf16_database() {
    let source = SqliteFile::new(
        "PRAGMA encoding = 'UTF-16le';
         CREATE TABLE words (word TEXT PRIMARY KEY, size INTEGER AS (length(word))) WITHOUT ROWID;
         CREATE TABLE strict (anything ANY) STRICT;
         CREATE VIRTUAL TABLE search USING fts5(body);
         WITH RECURSIVE s(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM s WHERE n < 5000)
         INSERT INTO words SELECT char(65 + n % 3 * 60000, 200 + n) FROM s;
         INSERT INTO strict VALUES ('007'), (7); INSERT INTO search VALUES ('é😀')",
    );
    let sandbox = Sandbox::new();
    let outcome = sandbox.sync(&source.url, "lake").args(["--tables", ".*", "--chunk-size", "16KiB"]).run().succeeds();
    assert_eq!(outcome.report().tables.len(), 3);
    assert!(outcome.table("main.words").chunks > 1);
    for table in ["words", "strict", "search"] {
        outcome.delta(&format!("main.{table}")).assert_equals(&source.table(table));
    }
}

#[test]
fn one_bad_table_leaves_the_others_alone() {
    let source = SqliteFile::new(
        "CREATE TABLE good AS SELECT 1 AS a;
         CREATE TABLE garbled AS SELECT CAST(x'ff' AS TEXT) AS note;
         CREATE VIEW broken AS SELECT * FROM gone",
    );
    let sandbox = Sandbox::new();
    let outcome = sandbox.sync(&source.url, "lake").args(["--tables", ".*"]).run().fails(1, "");
    outcome.delta("main.good").assert_equals(&source.table("good"));
    assert!(outcome.table("main.garbled").error.unwrap().contains("UTF-8"));
    assert!(outcome.table("main.broken").error.unwrap().contains("gone"));
}

#[test]
fn a_relative_path_is_read_and_a_missing_one_is_not_created() {
    let (source, sandbox) = (SqliteFile::new("CREATE TABLE t AS SELECT 1 AS a"), Sandbox::new());
    let path = sandbox.path("my shop?.db");
    sandbox.sync("sqlite:my shop?.db", "lake").run().fails(1, "my shop?.db");
    assert!(!path.exists());

    std::fs::copy(&source.path, &path).unwrap();
    sandbox.sync("sqlite:my shop?.db", "lake").run().succeeds().delta("main.t").assert_equals(&source.table("t"));
    assert_eq!(std::fs::read(&path).unwrap(), std::fs::read(&source.path).unwrap());
}

#[test]
fn a_locked_database_is_waited_for() {
    let (source, sandbox) = (SqliteFile::new("CREATE TABLE t AS SELECT 1 AS a"), Sandbox::new());
    let application = source.connect();
    application.execute_batch("BEGIN EXCLUSIVE; INSERT INTO t VALUES (2)").unwrap();
    sandbox.sync(&source.url, "lake").args(["--lock-wait", "1ms"]).run().fails(1, "locked");

    let mut sync = sandbox.sync(&source.url, "lake").spawn();
    sync.wait_for_line("locked");
    application.execute_batch("COMMIT").unwrap();
    assert_eq!(sync.wait().succeeds().delta("main.t").count(), 2);
}

#[test]
fn a_copy_is_one_instant_while_the_application_writes() {
    let transfer = "UPDATE accounts SET balance = balance + iif(id = 1, 1, -1) WHERE id IN (1, 30000)";
    for mode in ["wal", "delete"] {
        let (source, sandbox) = (SqliteFile::new(&format!("PRAGMA journal_mode = {mode}; {ACCOUNTS}")), Sandbox::new());
        let application = source.connect();
        let mut sync = sandbox.sync(&source.url, "lake").args(["--chunk-size", "32KiB", "--parallel", "4"]).spawn();
        while sync.process.is_running() {
            application.execute_batch(transfer).unwrap();
            std::thread::sleep(Duration::from_millis(1));
        }
        let totals = sync.wait().succeeds().delta("main.accounts").sql("SELECT count(*), sum(balance) FROM t");
        assert_eq!(totals, json!([[30_000, 3_000_000]]), "{mode}");
    }
}

#[test]
fn a_killed_copy_keeps_its_chunks_unless_the_database_was_written() {
    for (mode, written) in [("delete", false), ("delete", true), ("wal", false), ("wal", true)] {
        let (source, sandbox) = (SqliteFile::new(&format!("PRAGMA journal_mode = {mode}; {ACCOUNTS}")), Sandbox::new());
        let sync = || sandbox.sync(&source.url, "lake").args(["--chunk-size", "16KiB", "--parallel", "1"]);
        let stuck = sync().env("FAILPOINTS", "chunk-staged=10*off->pause").spawn();
        let staged = || stray_files(sandbox.path("lake")).iter().filter(|file| file.ends_with(".parquet")).count();
        eventually("the eleventh chunk is staged", || staged() > 10);
        stuck.kill();
        if written {
            source.execute("UPDATE accounts SET balance = 101 WHERE id = 1");
        }
        let outcome = sync().run().succeeds();
        assert_eq!(outcome.table("main.accounts").chunks_resumed == 0, written, "{mode}");
        outcome.delta("main.accounts").assert_equals(&source.table("accounts"));
        assert_eq!(staged(), 0);
    }
}

#[test]
fn without_room_for_a_temporary_copy_the_file_is_read_in_place() {
    let (source, sandbox) = (SqliteFile::new(ACCOUNTS), Sandbox::new());
    let sync = sandbox.sync(&source.url, "lake").env("TMPDIR", sandbox.path("missing"));
    let outcome = sync.args(["--chunk-size", "64KiB"]).run().succeeds();
    assert!(outcome.says("PRAGMA journal_mode = WAL"));
    outcome.delta("main.accounts").assert_equals(&source.table("accounts"));
}
