//! Types, and values that do not fit them.

use serde_json::json;

use super::{assert_copied, database, sync_in_chunks};
use crate::harness::{Database, Outcome, PostgresServer, Sandbox};

/// A declared type, a value, and the Delta type that it must get.
const TYPES: &[(&str, &str, &str)] = &[
    ("bool", "t", "boolean"),
    ("int2", "-32768", "short"),
    ("int4", "2147483647", "integer"),
    ("int8", "-9223372036854775808", "long"),
    ("oid", "4294967295", "long"),
    ("float4", "16777216", "float"),
    ("float8", "0.30000000000000004", "double"),
    ("numeric(38,38)", "-0.99999999999999999999999999999999999999", "decimal(38,38)"),
    ("numeric(4,-3)", "9999000", "decimal(7,0)"),
    ("numeric(39,0)", "1", "string"),
    ("numeric", "1.500", "string"),
    ("price", "123456789.125", "decimal(12,3)"),
    ("date", "0001-01-01", "date"),
    ("timestamp", "9999-12-31 23:59:59.999999", "timestamp_ntz"),
    ("timestamptz", "1969-12-31 23:59:59.000001+05:30", "timestamp"),
    ("time", "24:00:00", "string"),
    ("interval", "1 year -2 days 00:00:03.5", "string"),
    ("bytea", "\\x00ff5c", "binary"),
    ("char(4)", "a", "string"),
    ("\"char\"", "c", "string"),
    ("name", "a name", "string"),
    ("uuid", "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11", "string"),
    ("json", r#"{"a": 1,  "a": 1e400}"#, "string"),
    ("jsonb", r#"{"n": 123456789012345678901234567890.10}"#, "string"),
    ("xml", "<a>é</a>", "string"),
    ("point", "(0.1,2)", "string"),
    ("tstzrange", "[2024-01-01 00:00+02,infinity)", "string"),
    ("pg_lsn", "16/B374D848", "string"),
    ("int2vector", "1 2", "string"),
];

fn every_type() -> Database {
    let (mut columns, mut values) = (Vec::new(), Vec::new());
    for (index, (declared, value, _)) in TYPES.iter().enumerate() {
        columns.push(format!("c{index} {declared}, a{index} {declared}[]"));
        values.push(format!("'{value}', ARRAY['{value}'::{declared}, NULL]"));
    }
    // The server cannot build an array of vectors that has a NULL.
    *values.last_mut().unwrap() = r#"'1 2', '{"1 2",NULL}'"#.into();
    database(&format!(
        "CREATE DOMAIN amount AS numeric(12,3); CREATE DOMAIN price AS amount;
         CREATE TABLE t ({}); INSERT INTO t VALUES ({}); INSERT INTO t DEFAULT VALUES",
        columns.join(", "),
        values.join(", ")
    ))
}

#[test]
fn each_type_and_its_array_get_the_closest_exact_type() {
    let (sandbox, database) = (Sandbox::new(), every_type());
    let outcome = sandbox.sync(&database.url, "lake").run().succeeds();
    assert_copied(&outcome, &database, &["t"]);
    let expected: Vec<_> = TYPES.iter().flat_map(|(.., ty)| [ty.to_string(), format!("array<{ty}>")]).collect();
    assert_eq!(outcome.delta("public.t").describe().types(), expected);
}

#[test]
fn server_settings_change_no_value() {
    let (sandbox, database) = (Sandbox::new(), every_type());
    let hostile = "-c DateStyle=German -c IntervalStyle=sql_standard -c TimeZone=Asia/Kathmandu -c bytea_output=escape \
                   -c extra_float_digits=-15 -c client_encoding=LATIN1 -c default_transaction_isolation=serializable \
                   -c standard_conforming_strings=off -c search_path=nowhere -c debug_parallel_query=on";
    let outcome = sandbox.sync(&database.url, "lake").env("PGOPTIONS", hostile).run().succeeds();
    assert_copied(&outcome, &database, &["t"]);
}

#[test]
fn server_timeouts_do_not_end_a_slow_read() {
    let database = database("CREATE VIEW slow AS SELECT 1 AS id FROM pg_sleep(1.5)");
    let sandbox = Sandbox::new();
    let timeouts = "-c statement_timeout=1s -c transaction_timeout=1s -c idle_in_transaction_session_timeout=1s";
    let sync = sandbox.sync(&database.url, "lake").args(["--tables", "slow", "--retries", "0"]);
    assert_eq!(sync.env("PGOPTIONS", timeouts).run().succeeds().delta("public.slow").count(), 1);
}

#[test]
fn text_is_kept_exactly() {
    let database = database(
        r"CREATE TABLE t (v text, a text[]);
          INSERT INTO t SELECT v, ARRAY[v, v] FROM unnest(ARRAY['', 'NULL', 'null', '\N', '\.', E'a\tb\r\nc', ' ', '{', '\',
            chr(34), chr(1), chr(1114111), '😀', NULL]) v",
    );
    let sandbox = Sandbox::new();
    assert_copied(&sandbox.sync(&database.url, "lake").run().succeeds(), &database, &["t"]);
}

#[test]
fn money_is_a_decimal() {
    let database = database(
        "CREATE TABLE t (m money, a money[]); INSERT INTO t VALUES ('-92233720368547758.08', '{1234.5,NULL,-0.01}')",
    );
    let sandbox = Sandbox::new();
    let delta = sandbox.sync(&database.url, "lake").run().succeeds().delta("public.t");
    assert_eq!(delta.describe().types(), ["decimal(19,2)", "array<decimal(19,2)>"]);
    delta.assert_equals(&database.query("SELECT m::numeric, a::numeric[] FROM t"));
}

#[test]
fn a_retyped_column_is_read_from_its_text() {
    let database = database(
        r"CREATE TABLE t (n numeric, i int4, f float8, b bytea, a int[]);
          INSERT INTO t VALUES (1.5, 7, 1e100, '\x00', '{1,NULL}')",
    );
    let sandbox = Sandbox::new();
    let types = ["n=decimal(6,2)", "i=bigint", "f=text", "b=text", "a=bigint[]"].map(|ty| format!("--type={ty}"));
    let outcome = sandbox.sync(&database.url, "lake").args(types).run().succeeds();
    assert_copied(&outcome, &database, &["t"]);
    assert_eq!(
        outcome.delta("public.t").describe().types(),
        ["decimal(6,2)", "long", "string", "string", "array<long>"]
    );
}

/// The unfit values are in the last of several chunks.
fn sync_unfit(sandbox: &Sandbox, on_unfit: &str) -> (Database, Outcome) {
    let database = database(
        "CREATE TABLE t (id int PRIMARY KEY, amount numeric(5,2), day date, at timestamp, list int[]);
         INSERT INTO t SELECT g, 1.5, '2024-01-01', '2024-01-01 12:00', '{1}' FROM generate_series(1, 10000) g;
         INSERT INTO t VALUES (10001, 'NaN', 'infinity', '0044-03-15 BC', '{{1},{2}}')",
    );
    let outcome = sync_in_chunks(sandbox, &database.url).args(["--on-unfit", on_unfit]).run();
    (database, outcome)
}

const LAST_ROW: &str = "SELECT amount, day, at, list FROM t WHERE id = 10001";

#[test]
fn widen_keeps_every_value_and_says_why() {
    let sandbox = Sandbox::new();
    let (database, outcome) = sync_unfit(&sandbox, "widen");
    let outcome = outcome.succeeds();
    assert_copied(&outcome, &database, &["t"]);
    assert_eq!(outcome.delta("public.t").describe().types(), ["integer", "string", "string", "string", "string"]);
    let events = json!(outcome.table("public.t").events).to_string();
    assert!(["amount", "id=10001", "--on-unfit"].iter().all(|words| events.contains(words)), "{events}");
}

#[test]
fn stop_names_the_column_and_row_and_publishes_nothing() {
    let sandbox = Sandbox::new();
    sync_unfit(&sandbox, "stop").1.fails(1, "column \"amount\" in the row with id=10001");
    assert!(!sandbox.path("lake/public/t/_delta_log/00000000000000000000.json").exists());
}

#[test]
fn null_replaces_only_the_unfit_values() {
    let sandbox = Sandbox::new();
    let delta = sync_unfit(&sandbox, "null").1.succeeds().delta("public.t");
    assert_eq!(delta.sql(LAST_ROW), json!([[null, null, null, null]]));
    assert_eq!(delta.sql("SELECT count(amount), count(day), count(*) FROM t"), json!([[10000, 10000, 10001]]));
}

#[test]
fn clamp_takes_the_end_of_the_range() {
    let sandbox = Sandbox::new();
    let delta = sync_unfit(&sandbox, "clamp").1.succeeds().delta("public.t");
    assert_eq!(delta.sql(LAST_ROW), json!([[null, "9999-12-31", "0001-01-01 00:00:00", null]]));
}

fn encoded(encoding: &str, setup: &str) -> Database {
    let database = PostgresServer::shared().database_with(&format!("TEMPLATE template0 ENCODING '{encoding}'"));
    database.execute(setup);
    database
}

#[test]
fn other_encodings_are_transcoded() {
    for (encoding, word) in [("LATIN1", "größe"), ("EUC_JP", "日本語")] {
        let setup =
            format!("CREATE TABLE {word} ({word} text, a text[]); INSERT INTO {word} VALUES ('{word}', '{{{word}}}')");
        let (sandbox, database) = (Sandbox::new(), encoded(encoding, &setup));
        let outcome = sandbox.sync(&database.url, "lake").run().succeeds();
        assert_eq!(outcome.delta(&format!("public.{word}")).sql("SELECT * FROM t"), json!([[word, [word]]]));
    }
}

#[test]
fn bytes_with_no_utf8_form_stop_only_their_table() {
    for encoding in ["SQL_ASCII", "WIN1252"] {
        let setup = r"CREATE TABLE good AS SELECT 'a' AS v; CREATE TABLE bad AS SELECT E'a\x81' AS v";
        let (sandbox, database) = (Sandbox::new(), encoded(encoding, setup));
        let outcome = sandbox.sync(&database.url, "lake").run().fails(1, "no UTF-8 form");
        assert!(outcome.table("public.bad").error.is_some());
        assert_eq!(outcome.delta("public.good").count(), 1);
    }
}

#[test]
fn an_error_about_a_row_shows_the_statement_but_not_the_value() {
    let database = database("CREATE TABLE t AS SELECT 'private' AS v; CREATE VIEW cast_fails AS SELECT v::int FROM t");
    let sandbox = Sandbox::new();
    let outcome = sandbox.sync(&database.url, "lake").args(["--tables", "cast_fails", "-v"]).run();
    let outcome = outcome.fails(1, "invalid input syntax for type integer");
    assert!(outcome.table("public.cast_fails").error.unwrap().contains("SELECT \"v\" FROM"));
    assert!(!outcome.says("private"));
}
