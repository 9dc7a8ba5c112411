//! Databricks as the target of each mode and strategy.

use serde_json::json;

use super::load::{Load, ORDERS};
use crate::harness::*;

const CHANGE: &str = "UPDATE t SET v = 'second', at = at + interval '1 year' WHERE id <= 3; INSERT INTO t VALUES (21, 'new', '2022-01-01')";

#[test]
fn an_overwrite_makes_the_table_with_its_key_and_then_replaces_its_rows() {
    let load = Load::new(ORDERS);
    let plan = load.command("plan", &[]).run().succeeds();
    assert!(plan.says("PRIMARY KEY (`id`)") && plan.says("INSERT OVERWRITE"), "{plan:#?}");
    assert_eq!((load.sent("CREATE"), load.workspace.volume_files()), (0, vec![]));

    assert_eq!(load.sync("", &[]), [20, 0, 0]);
    assert_eq!(load.value("SELECT column_name FROM information_schema.key_column_usage WHERE table_name = 't'"), "id");
    assert!(
        load.workspace
            .statements()
            .iter()
            .any(|it| it.contains("`public` COMMENT 'Made by Lakeferry for the job job at 20"))
    );
    assert_eq!(load.sync(CHANGE, &[]), [21, 0, 20]);
    load.assert_holds("TABLE t");
    assert_eq!(load.sent("CREATE OR REPLACE"), 0);

    let id = load.value("DESCRIBE DETAIL public.t");
    load.sync("ALTER TABLE t DROP at, ALTER id TYPE bigint; DELETE FROM t", &[]);
    load.assert_holds("TABLE t");
    assert_eq!((load.value("DESCRIBE DETAIL public.t"), load.sent("DROP")), (id, 0));
    load.workspace.sql("DROP TABLE public.t");
    assert_eq!(load.sync("INSERT INTO t VALUES (1, 'again')", &[]), [1, 0, 0]);
}

#[test]
fn a_batch_takes_as_many_statements_whatever_its_size() {
    let load = Load::new(ORDERS);
    let statements = |script| {
        let before = load.workspace.statements().len();
        load.sync(script, &["--mode", "merge", "--chunk-size", "64KiB"]);
        load.workspace.statements().len() - before
    };
    statements("");
    let few = statements(CHANGE);
    assert_eq!(statements("INSERT INTO t SELECT g, 'marker ' || g FROM generate_series(100, 20000) g; ANALYZE t"), few);
    load.assert_holds("TABLE t");
    assert!(load.workspace.statements().iter().all(|statement| !statement.contains("marker")));
}

#[test]
fn each_strategy_gives_the_same_rows_and_keeps_the_tables_own_columns() {
    for strategy in ["merge", "switch", "delete-insert"] {
        let (load, options) = (Load::new(ORDERS), ["--mode", "merge", "--strategy", strategy]);
        assert_eq!(load.sync("", &options), [20, 0, 0]);
        let script = format!("{CHANGE}; DELETE FROM t WHERE id > 10 AND id <= 20; ALTER TABLE t DROP at");
        assert_eq!(load.sync(&script, &options), [1, 10, 0], "{strategy}");
        let found = load.table().sql("SELECT v, count(*), count(at) FROM t GROUP BY v ORDER BY v");
        assert_eq!(found, json!([["first", 17, 17], ["new", 1, 0], ["second", 3, 3]]), "{strategy}");
    }
}

#[test]
fn a_merge_by_cursor_keeps_the_newest_row_and_refuses_a_duplicate() {
    let load = Load::new(
        "CREATE TABLE t (id int, v text, n int); INSERT INTO t VALUES (1, 'old', 1), (1, 'new', 2), (NULL, 'null', 3)",
    );
    let options = ["--mode", "merge", "--key", "id", "--cursor", "n"];
    assert_eq!(load.sync("", &options), [2, 0, 0]);
    assert_eq!(load.sync("", &options), [0, 0, 0]);
    assert_eq!(
        load.sync("DELETE FROM t; INSERT INTO t VALUES (1, 'late', 0), (NULL, 'newer', 4)", &options),
        [0, 1, 0]
    );
    let rows = json!([[1, "new"], [null, "newer"]]);
    assert_eq!(load.table().sql("SELECT id, v FROM t ORDER BY id"), rows);

    load.database.execute("INSERT INTO t VALUES (7, 'a', 9), (7, 'b', 9)");
    load.try_sync(&options).fails(1, "the source has more than one row with the key id=7");
    assert_eq!(load.table().sql("SELECT id, v FROM t ORDER BY id"), rows);
    load.assert_nothing_is_staged();
}

#[test]
fn a_merge_takes_the_targets_key_if_the_source_has_none() {
    let load = Load::new("CREATE TABLE t AS SELECT 1 AS id, 'new' AS v");
    load.try_sync(&["--mode", "merge"]).fails(2, "name its key with --key");
    load.workspace.sql("CREATE SCHEMA public");
    load.workspace
        .sql("CREATE TABLE public.t (ID INT NOT NULL, v STRING, CONSTRAINT own PRIMARY KEY (ID)) USING DELTA");
    load.workspace.sql("INSERT INTO public.t VALUES (1, 'old'), (2, 'old')");
    assert_eq!(load.sync("", &["--mode", "merge"]), [0, 1, 0]);
    assert_eq!(load.table().sql("SELECT v FROM t ORDER BY v"), json!([["new"], ["old"]]));
    load.database.execute("ALTER TABLE t ALTER id TYPE bigint");
    load.try_sync(&["--mode", "merge"]).fails(1, "widen the column yourself");
}

#[test]
fn a_key_that_comes_to_hold_null_is_no_longer_declared() {
    let (load, options) = (Load::new("CREATE TABLE t AS SELECT 1 AS id"), ["--mode", "merge", "--key", "id"]);
    load.sync("", &options);
    assert_eq!(load.sync("INSERT INTO t VALUES (NULL)", &options), [1, 1, 0]);
    load.assert_holds("TABLE t");
}

#[test]
fn an_append_adds_all_rows_the_new_ones_or_a_slice() {
    let load = Load::new(ORDERS);
    for _ in 0..2 {
        assert_eq!(load.sync("", &["--mode", "append"]), [20, 0, 0]);
    }
    load.assert_holds("TABLE t UNION ALL TABLE t");
    assert_eq!(load.sync(CHANGE, &["--mode", "append", "--where", "id <= 3 OR v = 'new'"]), [4, 0, 6]);
    load.assert_holds("TABLE t UNION ALL SELECT * FROM t WHERE v = 'first'");

    let (load, options) = (
        Load::new("CREATE TABLE t (n int, v text); INSERT INTO t VALUES (1, 'a'), (1, 'a'), (NULL, NULL)"),
        ["--mode", "append", "--cursor", "n"],
    );
    assert_eq!(load.sync("", &options), [3, 0, 0]);
    assert_eq!(load.sync("INSERT INTO t VALUES (1, 'a'), (2, 'b'), (2, 'b')", &options), [3, 0, 0]);
    assert_eq!(load.sync("", &options), [0, 0, 0]);
    load.assert_holds("TABLE t");
}

#[test]
fn columns_are_added_and_widened_under_a_merge() {
    let load = Load::new(
        "CREATE TABLE t (id int PRIMARY KEY, day timestamp); INSERT INTO t VALUES (1, '2020-01-02 03:04:05.5')",
    );
    let options = ["--mode", "merge"];
    load.sync("", &options);
    load.sync(
        "ALTER TABLE t ADD \"a b\" timestamp, ALTER id TYPE bigint; INSERT INTO t VALUES (1e10, NULL, '2021-01-01')",
        &options,
    );
    load.assert_holds("TABLE t");
    load.sync("INSERT INTO t VALUES (3, 'infinity')", &["--mode", "merge", "--where", "id = 3"]);
    load.assert_holds("TABLE t");
    assert_eq!(load.table().describe().types(), ["long", "string", "timestamp_ntz"]);
}

#[test]
fn a_table_is_not_replaced_where_that_would_lose_something() {
    let load = Load::new(ORDERS);
    load.try_sync(&["--create-tables", "false"]).fails(1, "--create-tables is false");
    load.workspace.sql("CREATE SCHEMA public");
    load.workspace.sql("CREATE TABLE public.t (ID INT, v STRING, at TIMESTAMP) USING DELTA");
    load.try_sync(&[]).fails(1, "this job did not create it");
    load.workspace.sql("ALTER TABLE public.t ALTER COLUMN v SET MASK hide");
    assert_eq!(load.sync("", &["--mode", "overwrite", "--create-tables", "false"]), [20, 0, 0]);
    load.database.execute("ALTER TABLE t RENAME v TO bare");
    load.try_sync(&[]).fails(1, "it has a column mask or a row filter");
    assert_eq!(load.table().describe().columns.len(), 3);

    load.database.execute("DROP TABLE t; CREATE TABLE u AS SELECT 1 AS id; CREATE TABLE \"U\" AS SELECT 2 AS id");
    load.try_sync(&[]).fails(1, "Databricks ignores case in names");
    assert_eq!(load.value("SELECT count(*) FROM public.u"), "1");
}

#[test]
fn names_and_values_stay_text() {
    let load = Load::new(
        r#"CREATE TABLE "a`b'; --\" ("x`y" text PRIMARY KEY, "it's \" text, "${v}" int); CREATE TABLE "a b.c" (id int PRIMARY KEY)"#,
    );
    load.database.execute(r#"INSERT INTO "a`b'; --\" VALUES ('`''\', '${x}', 1), ('b', '\''', 2)"#);
    for options in [["--mode", "merge"], ["--mode", "merge"], ["--mode", "overwrite"]] {
        let outcome = load.try_sync(&[&options[..], &["--table-properties", r"note=it's \ `x`"]].concat()).succeeds();
        let table = outcome.delta(r"public.a`b'; --\");
        table.assert_equals(&load.database.table("public", r"a`b'; --\"));
        assert_eq!(table.describe().properties["note"], r"it's \ `x`");
        assert!(outcome.table("public.a b.c").target.contains(".public.a_b_c_"));
    }
}

#[test]
fn the_stage_the_records_and_the_tables_go_where_they_are_told() {
    let (load, bucket) = (Load::new(ORDERS), Bucket::new());
    let (stage, tables) = (format!("{}/stage", bucket.url), load.sandbox.path("external").display().to_string());
    let options = [
        "--mode",
        "merge",
        "--stage",
        &stage,
        "--metadata-schema",
        "books",
        "--external-location",
        &tables,
        "--partition-by",
        "v",
    ];
    load.sync("", &options);
    load.sync(CHANGE, &options);
    Delta::at(format!("{tables}/public/t")).assert_equals(&load.database.query("TABLE t"));
    assert!(load.workspace.volume_files().iter().all(|file| file.contains("/books/work/")));
    assert!(load.workspace.statements().iter().any(|statement| statement.contains(&stage)));

    let hive = load.workspace.url().replace(&format!("/{}?", load.workspace.catalog), "/hive_metastore?");
    let sync = || load.sandbox.sync(&load.database.url, &hive).envs(aws_environment());
    sync().run().fails(2, "give --stage");
    sync().args(["--stage", &stage]).run().succeeds();
    assert_eq!(load.value("SELECT count(*) FROM hive_metastore.public.t"), "21");
    load.sandbox.sync(&load.database.url, "lake").args(["--stage", &stage]).run().fails(2, "this target is a lake");
}
