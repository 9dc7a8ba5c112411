//! Appends and merges into a table whose source has changed its columns.

use serde_json::json;

use crate::harness::*;

fn sync(sandbox: &Sandbox, database: &Database, mode: &str) -> Lakeferry {
    sandbox.sync(&database.url, "lake").args(["--mode", mode])
}

#[test]
fn a_column_grows_through_the_types_and_keeps_the_rows_that_the_source_has_lost() {
    for mode in ["append", "merge"] {
        let (database, sandbox) = (Database::new(), Sandbox::new());
        database.execute("CREATE TABLE t (id int PRIMARY KEY, n smallint)");
        let steps = [
            ("smallint", "1", "short"),
            ("int", "70000", "integer"),
            ("bigint", "5000000000", "long"),
            ("numeric(5,2)", "1.25", "decimal(21,2)"),
            ("numeric(30,4)", "0.0001", "decimal(30,4)"),
            ("smallint", "6", "decimal(30,4)"),
            ("text", "'seven'", "string"),
        ];
        for (version, (source_type, value, delta_type)) in (0..).zip(steps) {
            database.execute(&format!(
                "TRUNCATE t; ALTER TABLE t ALTER n TYPE {source_type}; INSERT INTO t VALUES ({version}, {value})"
            ));
            let table = sync(&sandbox, &database, mode).run().succeeds().delta("public.t").describe();
            assert_eq!((table.version, table.types()), (version, vec!["integer", delta_type]), "one commit for each");
        }
        let values =
            ["1.0000", "70000.0000", "5000000000.0000", "1.2500", "0.0001", "6.0000", "seven"].map(|text| [text]);
        for engine in [Engine::Deltalake, Engine::DuckDb] {
            let table = Delta::at(sandbox.path("lake/public/t")).read_by(engine);
            assert_eq!(table.sql("SELECT n FROM t ORDER BY id"), json!(values));
        }
        assert_eq!(stray_files(sandbox.path("lake")), [""; 0]);
    }
}

#[test]
fn stored_values_widen_to_the_text_that_the_source_prints() {
    let (database, sandbox) = (Database::new(), Sandbox::new());
    database.execute(
        r#"CREATE TABLE t (id int PRIMARY KEY, b bool, f4 float4, f8 float8, n numeric(10,2), d date, ts timestamp,
                           tz timestamptz, bytes bytea, words text[], times timestamptz[], blobs bytea[]);
           INSERT INTO t VALUES
             (1, true, 1e6, 1e15, -0.5, '0001-01-01', '2024-01-01 00:00:00.5', '2024-01-01 10:00:00+02', '\x00ff',
              ARRAY['', 'null', NULL, 'a b', 'q"\'], ARRAY[timestamptz '2024-01-01 00:00:00.00012Z'], ARRAY['\x01'::bytea]),
             (2, false, 123456.7, 0.00001234, 100, '9999-12-31', '2024-01-01 00:00:10', NULL, '', '{}', NULL, NULL),
             (3, NULL, 'NaN', '-0', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL),
             (4, NULL, '-Infinity', 123456789012345.6, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL)"#,
    );
    sync(&sandbox, &database, "merge").run().succeeds();
    let columns = ["id", "b", "f4", "f8", "n", "d", "ts", "tz", "bytes", "words", "times", "blobs"];
    let as_text = columns.iter().flat_map(|column| ["--type".to_owned(), format!("{column}=text")]);
    let outcome = sync(&sandbox, &database, "merge").args(as_text).args(["--where", "id = 3"]).run().succeeds();

    let table = outcome.delta("public.t");
    assert_eq!(table.describe().types(), ["string"; 12]);
    table.assert_equals(&database.table("public", "t"));
    assert_eq!(outcome.table("public.t").updated, 1, "a widened key still matches");
}

#[test]
fn a_value_that_does_not_fit_widens_a_table_that_has_rows() {
    let (database, sandbox) = (Database::new(), Sandbox::new());
    database.execute("CREATE TABLE t (id int PRIMARY KEY, price numeric(6,2)); INSERT INTO t VALUES (1, 1.5)");
    sync(&sandbox, &database, "append").run().succeeds();
    database.execute("UPDATE t SET id = 2, price = 'NaN'");
    sync(&sandbox, &database, "append").args(["--on-schema-change", "stop"]).run().fails(1, "id=2");
    let outcome = sync(&sandbox, &database, "append").run().succeeds();
    assert_eq!(outcome.delta("public.t").sql("SELECT * FROM t ORDER BY id"), json!([[1, "1.50"], [2, "NaN"]]));
    assert_eq!(outcome.table("public.t").events[0]["kind"], "widened");
}

#[test]
fn new_columns_are_added_and_dropped_ones_keep_their_values() {
    for strategy in ["merge", "switch", "delete-insert"] {
        let (database, sandbox) = (Database::new(), Sandbox::new());
        let merge = || sync(&sandbox, &database, "merge").args(["--strategy", strategy]);
        database.execute("CREATE TABLE t (id int PRIMARY KEY, old text); INSERT INTO t VALUES (1, 'a'), (2, 'b')");
        merge().run().succeeds();
        database.execute(
            r#"ALTER TABLE t DROP old, ADD "new one" timestamp DEFAULT '2024-01-01'; UPDATE t SET id = 3 WHERE id = 1"#,
        );
        let outcome = merge().run().succeeds();

        let day = "2024-01-01 00:00:00";
        for engine in [Engine::Deltalake, Engine::DuckDb] {
            let rows = outcome.delta("public.t").read_by(engine).sql("SELECT * FROM t ORDER BY id");
            assert_eq!(rows, json!([[1, "a", null], [2, "b", day], [3, null, day]]));
        }
        let events = outcome.table("public.t").events;
        assert_eq!([&events[0]["column"], &events[1]["column"]], ["new one", "old"]);
    }
}

#[test]
fn stop_names_the_change_and_leaves_the_table_alone() {
    for mode in ["overwrite", "append", "merge"] {
        let (database, sandbox) = (Database::new(), Sandbox::new());
        let stop = || sync(&sandbox, &database, mode).args(["--on-schema-change", "stop"]).run();
        database.execute("CREATE TABLE t (id int PRIMARY KEY, n int, gone text); INSERT INTO t VALUES (1, 1, 'a')");
        stop().succeeds();
        let table = stop().succeeds().delta("public.t");
        let before = table.describe();
        for (change, words) in [
            ("ADD extra date", "\"extra\" is new"),
            ("ALTER n TYPE bigint", "\"n\" widens from int to bigint"),
            ("DROP gone", "\"gone\" is not in the source"),
        ] {
            database.execute(&format!("ALTER TABLE t {change}"));
            stop().fails(1, words);
        }
        assert_eq!((table.describe(), stray_files(sandbox.path("lake"))), (before, vec![]));
    }
}

#[test]
fn a_change_after_which_rows_would_not_match_is_refused() {
    for (options, change, words) in [
        ("--mode merge", "ALTER at TYPE timestamptz", "would read differently"),
        ("--mode merge", "ALTER price TYPE numeric(40,4)", "keep it decimal(10,2) with --type"),
        ("--mode append --cursor at", "ALTER at TYPE timestamptz", "would read differently"),
        ("--mode merge", "RENAME price TO cost", "--rename-columns"),
    ] {
        let (database, sandbox) = (Database::new(), Sandbox::new());
        database.execute(
            "CREATE TABLE t (at timestamp, price numeric(10,2), PRIMARY KEY (at, price));
             INSERT INTO t VALUES ('2020-01-01', 1.5)",
        );
        let sync = || sandbox.sync(&database.url, "lake").args(options.split(' ')).run();
        let table = sync().succeeds().delta("public.t");
        database.execute(&format!("ALTER TABLE t {change}"));
        sync().fails(1, words);
        assert_eq!(table.count(), 1);
    }

    let source = SqliteFile::new("CREATE TABLE t (k NUMERIC(10,2) NOT NULL PRIMARY KEY); INSERT INTO t VALUES (1.5)");
    let sandbox = Sandbox::new();
    let merge = || sandbox.sync(&source.url, "lake").args(["--mode", "merge"]).run();
    merge().succeeds();
    source.execute("INSERT INTO t VALUES (1.234)");
    merge().fails(1, "rows are matched by it");
    let slice = |column: &str| {
        sandbox.sync(&source.url, "lake").args(["--mode", "append", "--where", &format!("{column} > 1.4")]).run()
    };
    slice("k").succeeds();
    source.execute("ALTER TABLE t RENAME k TO other");
    slice("other").fails(1, "--rename-columns");
}

#[test]
fn an_overwrite_with_a_change_feed_keeps_a_widened_column() {
    let (database, sandbox) = (Database::new(), Sandbox::new());
    database.execute("CREATE TABLE t (price numeric(6,2)); INSERT INTO t VALUES (1.5), ('NaN')");
    let overwrite = || sync(&sandbox, &database, "overwrite").args(["--change-data-feed", "true"]).run().succeeds();
    overwrite();
    database.execute("DELETE FROM t WHERE price = 'NaN'");
    assert_eq!(overwrite().delta("public.t").sql("SELECT price FROM t"), json!([["1.50"]]));
}

#[test]
fn a_widened_partition_column_is_readable_after_a_kill_before_its_checkpoint() {
    let (database, sandbox) = (Database::new(), Sandbox::new());
    database.execute("CREATE TABLE t (id int PRIMARY KEY, day date); INSERT INTO t VALUES (1, '2020-01-01')");
    let merge = || sync(&sandbox, &database, "merge").args(["--partition-by", "day"]);
    merge().run().succeeds();
    database.execute("ALTER TABLE t ALTER day TYPE timestamp");
    let mut killed = merge().args(["-v"]).env("FAILPOINTS", "delta-after-commit=pause").spawn();
    killed.wait_for_line("committed version 1");
    killed.kill();
    merge().run().succeeds().delta("public.t").read_by(Engine::DuckDb).assert_equals(&database.table("public", "t"));
}
