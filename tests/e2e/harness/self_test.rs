//! The harness can tell right from wrong. These tables are written by deltalake, not by Lakeferry.

use std::process::Command;

use serde_json::json;

use super::*;

const WRITE_SAMPLE: &str = r#"
import sys, datetime, decimal, deltalake, pyarrow as pa
table = pa.table({
    "f": [float("nan"), -0.0, -0.0],
    "d": pa.array([decimal.Decimal("12345678901234567890.10"), None, None], pa.decimal128(30, 2)),
    "b": [b"\x00\xff", b"", b""],
    "l": [['a,"b', None, "NULL", ""], [], []],
    "t": [datetime.datetime(2024, 1, 31, 12, 0, 0, 1, datetime.UTC), None, None],
    "s": ["1 day", "", ""],
})
marker = deltalake.CommitProperties(app_transactions=[deltalake.Transaction("app", 7)])
deltalake.write_deltalake(sys.argv[1], table, commit_properties=marker)
"#;

const SAMPLE_QUERY: &str = r#"
    SELECT 'NaN'::float8 AS f, 12345678901234567890.1 AS d, '\x00ff'::bytea AS b,
        ARRAY['a,"b', NULL, 'NULL', ''] AS l, timestamptz '2024-01-31 13:00:00.000001+01' AS t,
        interval '1 day'::text AS s
    UNION ALL SELECT '-0', NULL, '', '{}', NULL, '' FROM generate_series(1, 2)"#;

fn write_sample(location: &str) -> Delta {
    let mut command = Command::new(tool("LAKEFERRY_TEST_PYTHON"));
    Process::run(command.env_clear().envs(aws_environment()).args(["-c", WRITE_SAMPLE, location]));
    Delta::at(location)
}

#[test]
fn the_comparison_sees_every_small_change() {
    let (database, sandbox) = (Database::new(), Sandbox::new());
    let table = write_sample(sandbox.path("sample").to_str().unwrap());
    table.assert_equals(&database.query(SAMPLE_QUERY));
    table.read_by(Engine::DuckDb).assert_equals(&database.query(SAMPLE_QUERY));
    for (right, wrong) in [
        ("'NaN'", "'Infinity'"),
        ("'-0'", "'0'"),
        ("890.1", "890.101"),
        ("00ff", "00fe"),
        ("NULL, 'NULL'", "'NULL', NULL"),
        ("'{}'", "NULL"),
        ("ARRAY['a,\"b', NULL, 'NULL', '']", "ARRAY[['a,\"b', NULL], ['NULL', '']]"),
        (".000001", ".000002"),
        ("'1 day'", "'24 hours'"),
        ("'' FROM", "NULL FROM"),
        ("(1, 2)", "(1, 1)"),
        ("(1, 2)", "(1, 3)"),
        ("AS s", "AS other"),
    ] {
        assert!(!table.differences(&database.query(&SAMPLE_QUERY.replace(right, wrong))).is_empty(), "{wrong}");
    }
    let renamed = table.with_renamed_columns([("other".into(), "s".into())].into());
    renamed.assert_equals(&database.query(&SAMPLE_QUERY.replace("AS s", "AS other")));
}

#[test]
fn a_table_in_minio_is_read_and_described() {
    let bucket = Bucket::new();
    let table = write_sample(&format!("{}/lake/sample", bucket.url));
    for engine in [Engine::Deltalake, Engine::DuckDb] {
        let rows = table.read_by(engine).sql("SELECT f, d, b FROM t WHERE s <> ''");
        assert_eq!(rows, json!([["nan", "12345678901234567890.10", "\\x00ff"]]));
    }
    let description = table.describe();
    assert_eq!(description.types(), ["double", "decimal(30,2)", "binary", "array<string>", "timestamp", "string"]);
    assert_eq!((description.version, description.transactions["app"]), (0, 7));
    assert_eq!(description.adds[0]["stats"]["numRecords"], table.count());
    assert_eq!(bucket.objects()[0], "lake/sample/_delta_log/00000000000000000000.json");
    assert_eq!(stray_files(&bucket.url), [""; 0]);
}

#[test]
fn stray_files_are_found() {
    let sandbox = Sandbox::new();
    write_sample(sandbox.path("lake/sample").to_str().unwrap());
    let strays = ["other.parquet", "sample/_delta_log/half.json", "sample/part.parquet"];
    for stray in strays {
        std::fs::write(sandbox.path("lake").join(stray), "").unwrap();
    }
    assert_eq!(stray_files(sandbox.path("lake")), strays);
}

#[test]
fn private_servers_take_their_options_and_restart() {
    let old = PostgresServer::new(PostgresOptions { old: true, settings: &["work_mem=5MB"], ..Default::default() });
    let database = old.database();
    old.stop();
    old.start();
    assert_eq!(database.value("SHOW work_mem"), "5MB");
    assert!(old.log().contains("PostgreSQL 13"));

    let secure = PostgresServer::new(PostgresOptions { tls: true, ..Default::default() });
    let url = secure.database().url.replace("127.0.0.1", "localhost");
    let url = format!("{url}?sslmode=verify-full&sslrootcert={}", secure.authority().display());
    Process::run(Command::new(tool("LAKEFERRY_TEST_POSTGRES").join("psql")).env_clear().args([&url, "-c", "SELECT"]));
}
