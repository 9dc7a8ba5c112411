//! What other engines find in the tables that Lakeferry makes.

use serde_json::json;

use super::{ENGINES, assert_both_engines_read, items};
use crate::harness::{Database, Delta, Sandbox, SqliteFile, stray_files};

#[test]
fn each_table_gets_the_lowest_protocol_that_serves_it() {
    let (source, sandbox) = (Database::new(), Sandbox::new());
    source.execute(
        r#"CREATE TABLE plain AS SELECT 1 AS "a.b", timestamptz '2024-01-01 00:00Z' AS at;
           CREATE TABLE spaced AS SELECT 1 AS "a b", ARRAY[1, NULL] AS "(list)", 'x' AS "two
lines";
           CREATE TABLE zoneless AS SELECT timestamp '2024-01-01 00:00' AS at;
           CREATE TABLE both_kinds AS SELECT timestamp '2024-01-01 00:00' AS "made at""#,
    );
    let outcome = sandbox.sync(&source.url, "lake").run().succeeds();
    for (name, versions, features) in [
        ("plain", (1, 2), &[][..]),
        ("spaced", (2, 5), &[]),
        ("zoneless", (3, 7), &["timestampNtz"]),
        ("both_kinds", (3, 7), &["columnMapping", "timestampNtz"]),
    ] {
        let table = outcome.delta(&format!("public.{name}"));
        let found = table.describe();
        assert_eq!((found.version, (found.reader_version, found.writer_version)), (0, versions), "{name}");
        assert_eq!(found.features, features);
        assert_both_engines_read(&table, &source.table("public", name));
    }
}

#[test]
fn statistics_hide_no_row_from_any_engine() {
    // A type, its lower and upper values in PostgreSQL, and a filter that only the upper one passes.
    let text = "z".repeat(62);
    let cases = [
        ("text", format!("{text}😀a"), format!("{text}😀b"), format!("v > '{text}😀a'")),
        ("text", "a".into(), "\u{10FFFF}".repeat(40), format!("v > '{}'", "\u{10FFFF}".repeat(39))),
        ("bigint", "9007199254740992".into(), "9007199254740993".into(), "v > 9007199254740992".into()),
        ("numeric(9,2)", "-0.01".into(), "0.07".into(), "v >= CAST('0.07' AS DECIMAL(9,2))".into()),
        ("numeric(38,20)", "1".into(), "1.00000000000000000001".into(), "v > CAST('1' AS DECIMAL(38,20))".into()),
        ("float8", "1".into(), "NaN".into(), "v > 2".into()),
        ("float8", "1".into(), "NaN".into(), "v <> 1".into()),
        ("float8", "1".into(), "Infinity".into(), "v > 2".into()),
        ("real", "0".into(), "0.1".into(), "v >= CAST('0.1' AS REAL)".into()),
        ("date", "0001-01-01".into(), "9999-12-31".into(), "v > DATE '9999-12-30'".into()),
        (
            "timestamp",
            "2024-01-01 00:00:00".into(),
            "2024-01-01 00:00:00.000999".into(),
            "v > TIMESTAMP '2024-01-01 00:00:00.000998'".into(),
        ),
        (
            "timestamptz",
            "1969-12-31 23:59:59.999998Z".into(),
            "1969-12-31 23:59:59.999999Z".into(),
            "v >= '1969-12-31T23:59:59.999999Z'".into(),
        ),
    ];
    let (source, sandbox) = (Database::new(), Sandbox::new());
    for (number, (column_type, lower, upper, _)) in cases.iter().enumerate() {
        source.execute(&format!(
            "CREATE TABLE t{number} (id int, v {column_type});
             INSERT INTO t{number} VALUES (1, '{lower}'), (2, '{upper}'), (3, NULL)"
        ));
    }
    let outcome = sandbox.sync(&source.url, "lake").run().succeeds();
    for (number, (column_type, _, _, filter)) in cases.iter().enumerate() {
        let table = outcome.delta(&format!("public.t{number}"));
        assert_eq!(table.describe().adds[0]["stats"]["nullCount"], json!({"id": 0, "v": 1}));
        for engine in ENGINES {
            let ids = |filter: &str| table.read_by(engine).sql(&format!("SELECT id FROM t WHERE {filter}"));
            assert_eq!(ids(filter), json!([[2]]), "{engine:?}: {column_type} {filter}");
            assert_eq!(ids(&format!("NOT ({filter})")), json!([[1]]), "{engine:?}: {column_type} NOT {filter}");
            assert_eq!(ids("v IS NULL"), json!([[3]]), "{engine:?}: {column_type}");
        }
    }
}

#[test]
fn every_encoding_is_read_by_other_engines() {
    let (source, sandbox) = (Database::new(), Sandbox::new());
    source.execute(
        "CREATE TABLE t AS SELECT n,
             hashint4(n) AS noisy_int, hashint8extended(n, 0) AS noisy_bigint, (n % 60000 - 30000)::smallint AS small,
             CASE WHEN n < 5000 THEN n ELSE hashint8extended(n, 1) END AS calm_then_noisy,
             (n % 7)::bigint << 50 AS sparse, (n % 5)::numeric(30, 2) AS wide_decimal, (n % 3)::float8 AS few_floats,
             (ARRAY['red', 'green', NULL])[n % 3 + 1] AS colour, ARRAY[n, NULL] AS list,
             CASE WHEN n < 5000 THEN 'same' ELSE repeat(md5(n::text), 3) END AS outgrows_dictionary
         FROM generate_series(1, 25000) n",
    );
    let outcome = sandbox.sync(&source.url, "lake").run().succeeds();
    assert_both_engines_read(&outcome.delta("public.t"), &source.table("public", "t"));
}

#[test]
fn odd_names_stay_inside_the_lake_and_apart() {
    let long = "n".repeat(300);
    let names =
        ["Odd Name.v2", "naïve+it's", "..", "../up", "a/b", "a_b", "a%2Fb", "#?*", "_delta_log", "a\tb ", &long];
    let create = |name| {
        format!(
            r#"CREATE TABLE "{name}" (name TEXT); INSERT INTO "{name}" VALUES ('{}');"#,
            str::replace(name, '\'', "''")
        )
    };
    let (source, sandbox) = (SqliteFile::new(&names.map(create).concat()), Sandbox::new());
    let outcome = sandbox.sync(&source.url, "lake").args(["--target-schema", "_lakeferry"]).run().succeeds();
    for name in names {
        assert_both_engines_read(&outcome.delta(&format!("main.{name}")), &source.table(name));
    }
    let schemas: Vec<_> = sandbox.path("lake").read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    assert_eq!(schemas.len(), 1);
    assert_eq!(schemas[0].read_dir().unwrap().count(), names.len());
    assert!(schemas[0].join("Odd Name.v2").is_dir());
}

#[test]
fn columns_that_differ_only_in_case_are_renamed_the_same_way_each_time() {
    let (source, sandbox) = (Database::new(), Sandbox::new());
    source.execute(r#"CREATE TABLE t AS SELECT 1 AS id, 2 AS "ID""#);
    let first = sandbox.sync(&source.url, "lake").run().succeeds();
    assert_eq!(Vec::from_iter(first.table("public.t").renamed_columns.into_keys()), ["ID"]);

    source.execute(r#"DROP TABLE t; CREATE TABLE t AS SELECT 2 AS "ID", 1 AS id"#);
    let second = sandbox.sync(&source.url, "lake").args(["--mode", "append"]).run().succeeds();
    assert_eq!(second.table("public.t").renamed_columns, first.table("public.t").renamed_columns);
    assert_eq!(second.delta("public.t").sql("SELECT * FROM t"), json!([[1, 2], [1, 2]]));
}

#[test]
fn a_new_schema_replaces_the_old_in_one_commit() {
    let (source, sandbox) = (items(), Sandbox::new());
    sandbox.sync(&source.url, "lake").run().succeeds();
    source.execute(
        r#"DROP TABLE items; CREATE TABLE items (id TEXT, "unit price" REAL); INSERT INTO items VALUES ('x', 1.5)"#,
    );
    let outcome = sandbox.sync(&source.url, "lake").run().succeeds();
    assert_eq!((outcome.table("main.items").deleted, outcome.delta("main.items").describe().version), (3, 1));
    assert_both_engines_read(&outcome.delta("main.items"), &source.table("items"));
}

#[test]
fn the_tenth_commit_has_a_checkpoint_that_stands_without_the_commits() {
    let source = SqliteFile::new(r#"CREATE TABLE t ("the id" INTEGER); INSERT INTO t VALUES (1)"#);
    let sandbox = Sandbox::new();
    let append = || sandbox.sync(&source.url, "lake").args(["--mode", "append"]).run().succeeds();
    (0..=10).for_each(|_| drop(append()));
    for version in 0..10 {
        std::fs::remove_file(sandbox.path(&format!("lake/main/t/_delta_log/{version:020}.json"))).unwrap();
    }
    assert_eq!(append().table("main.t").rows_target, Some(12));
    for engine in ENGINES {
        let table = Delta::at(sandbox.path("lake/main/t")).read_by(engine);
        assert_eq!(table.sql(r#"SELECT count(*) FROM t WHERE "the id" = 1"#), json!([[12]]));
    }
    assert_eq!(stray_files(sandbox.path("lake")), [""; 0]);
}
