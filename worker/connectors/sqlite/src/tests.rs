use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::util::display::array_value_to_string;
use lakeferry_common::rows::{OnUnfit, RowRules, Rows};
use lakeferry_common::schema::{Column, TableName};
use lakeferry_common::source::{Chunk, Moment, Scan, TableKind};
use tempfile::TempDir;

use super::*;

const SERIES: &str = "WITH RECURSIVE s(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM s WHERE n < 3000)";
const CHUNK_BYTES: u64 = 16 << 10;

struct Sample {
    path: PathBuf,
    _folder: TempDir,
}

impl Sample {
    fn new(sql: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let sample = Self { path: folder.path().join("a b?c#.db"), _folder: folder };
        execute(&sample.path, sql).unwrap();
        sample
    }

    /// Never waits for a lock, so a blocked write fails.
    fn writer(&self) -> Connection {
        let connection = Connection::open(&self.path).unwrap();
        connection.busy_timeout(Duration::ZERO).unwrap();
        connection
    }

    fn snapshot(&self) -> Box<dyn Snapshot> {
        snapshot_of(&self.path).unwrap()
    }
}

fn snapshot_of(path: &Path) -> Result<Box<dyn Snapshot>> {
    let location = format!("sqlite:{}", path.display());
    let config = SourceConfig {
        location: Arc::new(move || Ok(location.clone())),
        replica: None,
        max_connections: 8,
        parallel: 4,
    };
    open(config)?.snapshot(&Cancel::default())
}

fn scan(snapshot: &dyn Snapshot, table: &str) -> Scan {
    let table = snapshot.describe(&[TableName::new("main", table)], &Cancel::default()).unwrap().remove(0).unwrap();
    let columns = table.columns.iter().map(|column| Column::new(&column.name, column.ty.clone())).collect();
    Scan { table, columns, filter: None, since: None, limit: None }
}

/// Each row as its values joined by `|`.
fn read(snapshot: &dyn Snapshot, scan: &Scan, chunks: &[Chunk]) -> Vec<String> {
    let mut lines = Vec::new();
    let mut emit = |batch: RecordBatch| {
        let values = |row| batch.columns().iter().map(move |column| array_value_to_string(column, row).unwrap());
        lines.extend((0..batch.num_rows()).map(|row| values(row).collect::<Vec<_>>().join("|")));
        Ok(())
    };
    let rules = RowRules { on_unfit: OnUnfit::Stop, show_values: true, batch_bytes: 1 << 20 };
    let mut rows = Rows::new(&scan.columns, &scan.table.key, rules, &mut emit);
    for chunk in chunks {
        snapshot.read(scan, chunk, &mut rows, &Cancel::default()).unwrap();
    }
    rows.finish().unwrap();
    lines.sort();
    lines
}

fn read_whole(snapshot: &dyn Snapshot, table: &str) -> Vec<String> {
    let scan = scan(snapshot, table);
    read(snapshot, &scan, &snapshot.cut(&scan, u64::MAX, &Cancel::default()).unwrap())
}

#[test]
fn a_path_that_is_no_database_fails_and_creates_nothing() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("notes"), "not a database".repeat(100)).unwrap();
    for (name, cause) in [("missing", "No such file"), ("notes", "not a database"), (".", "not a file")] {
        let error = snapshot_of(&folder.path().join(name)).err().unwrap();
        assert_eq!(error.kind, ErrorKind::Failed);
        assert!(error.message.contains(cause), "{error}");
    }
    assert_eq!(folder.path().read_dir().unwrap().count(), 1);
}

#[test]
fn a_locked_database_is_busy() {
    let sample = Sample::new("CREATE TABLE t (a)");
    let writer = sample.writer();
    writer.execute_batch("BEGIN EXCLUSIVE").unwrap();
    assert_eq!(snapshot_of(&sample.path).err().unwrap().kind, ErrorKind::Busy);
}

#[test]
fn a_snapshot_neither_blocks_writers_nor_sees_them() {
    for mode in ["delete", "wal"] {
        let sample = Sample::new(&format!("PRAGMA journal_mode = {mode}; CREATE TABLE t AS SELECT 1 AS a"));
        let snapshot = sample.snapshot();
        sample.writer().execute_batch("UPDATE t SET a = 2; ALTER TABLE t RENAME TO u").unwrap();
        assert_eq!(read_whole(&*snapshot, "t"), ["1"], "{mode}");
    }
}

#[test]
fn all_connections_share_one_instant_under_steady_writes() {
    let sample = Sample::new("PRAGMA journal_mode = wal; CREATE TABLE t AS SELECT 0 AS a");
    let writer = Connection::open(&sample.path).unwrap();
    writer.execute_batch("PRAGMA synchronous = off; UPDATE t SET a = 1").unwrap();
    let done = &AtomicBool::new(false);
    let instants = |_| {
        let connections = Hold::take(&sample.path, 4, &Cancel::default())?.connections;
        let values = connections.iter().map(|connection| connection.query_row("SELECT a FROM t", [], |row| row.get(0)));
        values.collect::<rusqlite::Result<Vec<i64>>>().classify()
    };
    let seen: Result<Vec<_>> = std::thread::scope(|scope| {
        scope.spawn(move || {
            while !done.load(Ordering::Relaxed) {
                writer.execute_batch("UPDATE t SET a = a + 1").unwrap();
            }
        });
        let seen = (0..50).map(instants).collect();
        done.store(true, Ordering::Relaxed);
        seen
    });
    for values in seen.unwrap() {
        assert!(values.iter().all(|value| *value == values[0]), "{values:?}");
    }
    assert_eq!(instants(0).unwrap().len(), 4);
}

#[test]
fn chunks_are_even_and_hold_each_row_once() {
    let tables = [
        ("gaps", "(id INTEGER PRIMARY KEY, pad TEXT)", "iif(n % 500, n, (n - 1501) * 6000000000000000)"),
        ("shadowed", "(rowid INTEGER, _ROWID_ TEXT)", "NULL"),
        ("words", "(k TEXT, pad TEXT, PRIMARY KEY (k COLLATE NOCASE)) WITHOUT ROWID", "iif(n % 2, 'é', 'Z') || n"),
        ("mixed", "(k, pad TEXT, PRIMARY KEY (k, pad)) WITHOUT ROWID", "iif(n % 2, n / 8 / 3.0, CAST(n AS BLOB))"),
        ("dbstat", "(id INTEGER, pad TEXT)", "n"),
    ];
    for encoding in ["UTF-8", "UTF-16be"] {
        for (table, shape, key) in tables {
            let pad = "n || hex(zeroblob(iif(n > 2800, 150, 5)))";
            let fill = format!("{SERIES} INSERT INTO {table} SELECT {key}, {pad} FROM s");
            let sample = Sample::new(&format!("PRAGMA encoding = '{encoding}'; CREATE TABLE {table} {shape}; {fill}"));
            let snapshot = sample.snapshot();
            let scan = scan(&*snapshot, table);
            let chunks = snapshot.cut(&scan, CHUNK_BYTES, &Cancel::default()).unwrap();
            let rows = read(&*snapshot, &scan, &chunks);
            assert_eq!((rows.len(), snapshot.count(&scan, &Cancel::default())), (3000, Ok(3000)), "{table}");
            assert_eq!(rows, read_whole(&*snapshot, table));
            let size = |chunk| read(&*snapshot, &scan, std::slice::from_ref(chunk)).concat().len() as u64;
            assert!(chunks.iter().map(size).all(|bytes| bytes < 3 * CHUNK_BYTES), "{table} in {encoding}");
        }
    }
}

#[test]
fn a_table_whose_rowid_has_no_name_is_one_chunk() {
    let sample = Sample::new(&format!("CREATE TABLE t AS {SERIES} SELECT 1 AS rowid, n AS _rowid_, n AS oid FROM s"));
    let snapshot = sample.snapshot();
    let scan = scan(&*snapshot, "t");
    let chunks = snapshot.cut(&scan, 1, &Cancel::default()).unwrap();
    assert_eq!((chunks.len(), read(&*snapshot, &scan, &chunks).len()), (1, 3000));
}

#[test]
fn the_catalog_holds_what_users_made() {
    let sample = Sample::new(
        "CREATE TABLE t (id INTEGER PRIMARY KEY AUTOINCREMENT, loose, b BLOB, twice INT AS (id * 2));
         CREATE TABLE pragma_table_list (a);
         CREATE VIEW v AS SELECT id, loose, b, id + 1 AS next, CAST(id AS REAL) AS cast_id FROM t;
         CREATE VIEW broken AS SELECT * FROM gone;
         CREATE VIRTUAL TABLE search USING fts5(body);
         INSERT INTO t (loose) VALUES (1.5); INSERT INTO search VALUES ('words'); ANALYZE",
    );
    let snapshot = sample.snapshot();
    let listed = snapshot.list(&Cancel::default()).unwrap();
    let kinds: Vec<_> = listed.iter().map(|table| (&*table.name.table, table.kind == TableKind::Table)).collect();
    assert_eq!(kinds, [("broken", false), ("pragma_table_list", true), ("search", false), ("t", true), ("v", false)]);
    assert_eq!(read_whole(&*snapshot, "t"), ["1|1.5||2"]);
    assert_eq!(read_whole(&*snapshot, "search"), ["words"]);
    let types: Vec<_> = scan(&*snapshot, "v").columns.iter().map(|column| column.ty.to_string()).collect();
    assert_eq!(types, ["bigint", "text", "binary", "text", "double"]);

    let names: Vec<_> = listed.into_iter().map(|table| table.name).collect();
    let described = snapshot.describe(&names, &Cancel::default()).unwrap();
    assert!(described[0].as_ref().unwrap_err().message.contains("gone"));
    assert!(described[1..].iter().all(Result::is_ok));
}

#[test]
fn the_key_is_the_primary_key_else_a_unique_index_that_cannot_be_null() {
    let cases: [(&str, &[&str]); 4] = [
        ("(a, b, c NOT NULL UNIQUE, PRIMARY KEY (b, a))", &["b", "a"]),
        ("(a UNIQUE, b NOT NULL, c NOT NULL, UNIQUE (c, b))", &["c", "b"]),
        ("(a NOT NULL, b, UNIQUE (a, b)); CREATE UNIQUE INDEX some ON t (a) WHERE b", &[]),
        ("(a NOT NULL); CREATE UNIQUE INDEX computed ON t (a, lower(a))", &[]),
    ];
    for (shape, key) in cases {
        assert_eq!(scan(&*Sample::new(&format!("CREATE TABLE t {shape}")).snapshot(), "t").table.key, key, "{shape}");
    }
}

#[test]
fn chunks_are_kept_only_while_nothing_is_written() {
    for (mode, stays_open) in [("delete", false), ("wal", false), ("wal", true)] {
        let sample = Sample::new(&format!(
            "PRAGMA journal_mode = {mode}; CREATE TABLE t AS SELECT 1 AS a; CREATE VIEW v AS SELECT random() FROM t"
        ));
        let application = stays_open.then(|| sample.writer());
        let write = || match &application {
            Some(connection) => connection.execute_batch("UPDATE t SET a = a + 1").unwrap(),
            None => execute(&sample.path, "UPDATE t SET a = a + 1").unwrap(),
        };
        let unchanged = |table, since: &Moment| {
            let (snapshot, cancel) = (sample.snapshot(), Cancel::default());
            let scan = scan(&*snapshot, table);
            snapshot.unchanged(&scan, &snapshot.cut(&scan, 1, &cancel).unwrap()[0], since, 1, &cancel).unwrap()
        };
        write();
        let since = sample.snapshot().moment();
        assert!(unchanged("t", &since), "{mode}");
        assert!(!unchanged("v", &since), "{mode}");
        write();
        assert!(!unchanged("t", &since), "{mode}");
    }
}

#[test]
fn cancelling_ends_a_statement_that_gives_no_rows() {
    let sample =
        Sample::new("CREATE VIEW v AS WITH RECURSIVE s(n) AS (SELECT 1 UNION ALL SELECT n FROM s) SELECT n FROM s");
    let (snapshot, cancel) = (sample.snapshot(), Cancel::default());
    let scan = scan(&*snapshot, "v");
    std::thread::scope(|scope| {
        let counting = scope.spawn(|| snapshot.count(&scan, &cancel));
        std::thread::sleep(Duration::from_millis(50));
        cancel.cancel();
        assert_eq!(counting.join().unwrap().unwrap_err().kind, ErrorKind::Cancelled);
    });
    assert_eq!(snapshot.count(&Scan { limit: Some(3), ..scan }, &Cancel::default()), Ok(3));
}

#[test]
fn a_collation_that_only_the_application_has_is_no_obstacle() {
    let sample = Sample::new(
        "CREATE TABLE t (name TEXT COLLATE NOCASE PRIMARY KEY, n INTEGER, pad TEXT); INSERT INTO t VALUES ('a', 1, '');
         PRAGMA writable_schema = on; UPDATE sqlite_schema SET sql = replace(sql, 'NOCASE', 'LOCALIZED')",
    );
    let snapshot = sample.snapshot();
    assert_eq!(read_whole(&*snapshot, "t"), ["a|1|"]);
    assert_eq!(snapshot.count(&scan(&*snapshot, "t"), &Cancel::default()), Ok(1));
}
