//! One suite that every source passes. A connector joins with a `Subject` and a line at the end.

use lakeferry_sql::Dialect;
use serde_json::json;

use crate::harness::{Bucket, Database, Delta, Engine, Expected, Outcome, Sandbox, SqliteFile, Workspace, stray_files};

/// A database to copy from. The suite's SQL is standard, but for what is named here.
trait Subject {
    const DIALECT: Dialect;
    const SCHEMA: &str;
    const BINARY_TYPE: &str;
    /// A literal of the bytes 0 and 255.
    const BYTES: &str;
    const HAS_JSON: bool = true;
    /// Cuts 12,600 short rows, as they are stored, into more than four chunks.
    const SMALL_CHUNK: &str = "64KiB";

    fn empty() -> Self;
    fn url(&self) -> &str;
    fn run(&self, sql: &str);

    /// Puts `SELECT columns` of each `n` from 1 to `rows` into the table `t`.
    fn insert_numbered(rows: u32, columns: &str) -> String {
        format!(
            "WITH RECURSIVE s(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM s WHERE n < {rows})
             INSERT INTO t SELECT {columns} FROM s"
        )
    }
}

impl Subject for SqliteFile {
    const DIALECT: Dialect = Dialect::Sqlite;
    const SCHEMA: &str = "main";
    const BINARY_TYPE: &str = "blob";
    const BYTES: &str = "x'00ff'";

    fn empty() -> Self {
        Self::new("")
    }

    fn url(&self) -> &str {
        &self.url
    }

    fn run(&self, sql: &str) {
        self.execute(sql);
    }
}

impl Subject for Database {
    const DIALECT: Dialect = Dialect::Postgres;
    const SCHEMA: &str = "public";
    const BINARY_TYPE: &str = "bytea";
    const BYTES: &str = r"'\x00ff'";

    fn empty() -> Self {
        Self::new()
    }

    fn url(&self) -> &str {
        &self.url
    }

    fn run(&self, sql: &str) {
        self.execute(sql);
    }
}

/// A workspace, with its URL.
struct Warehouse(Workspace, String);

impl Subject for Warehouse {
    const DIALECT: Dialect = Dialect::Databricks;
    const SCHEMA: &str = "default";
    const BINARY_TYPE: &str = "binary";
    const BYTES: &str = "x'00ff'";
    const HAS_JSON: bool = false;
    const SMALL_CHUNK: &str = "16KiB";

    fn empty() -> Self {
        let workspace = Workspace::start();
        let url = workspace.url();
        Self(workspace, url)
    }

    fn url(&self) -> &str {
        &self.1
    }

    fn run(&self, sql: &str) {
        let spellings = [
            ("\\", "\\\\"),
            ("o''b", r"o\'b"),
            ("\"Full Name\"", "`Full Name`"),
            (" text", " string"),
            (" json)", " string) TBLPROPERTIES ('delta.columnMapping.mode' = 'name')"),
            ("double precision", "double"),
            (" timestamp", " timestamp_ntz"),
            (" DEFAULT 7", ""),
            // The rows of VALUES must agree on each column's type.
            (" 0.1,", " 1e-1,"),
            ("CURRENT_DATE", "CAST(CURRENT_DATE AS string)"),
            ("CURRENT_TIMESTAMP", "CAST(CURRENT_TIMESTAMP AS string)"),
        ];
        let sql = spellings.iter().fold(sql.to_owned(), |sql, (standard, own)| sql.replace(standard, own));
        sql.split(';').for_each(|statement| drop(self.0.sql(statement)));
    }

    fn insert_numbered(rows: u32, columns: &str) -> String {
        format!("INSERT INTO t SELECT {columns} FROM (SELECT id + 1 AS n FROM range({rows}))")
    }
}

/// A source with some tables in it, and a lake to copy them to.
struct Case<S> {
    source: S,
    sandbox: Sandbox,
}

impl<S: Subject> Case<S> {
    fn new(sql: &str) -> Self {
        let source = S::empty();
        source.run(sql);
        Self { source, sandbox: Sandbox::new() }
    }

    /// The table `t`, with the ids from 1 to `rows`.
    fn numbered(rows: u32) -> Self {
        let insert = S::insert_numbered(rows, "n, 'name ' || n, 'hidden'");
        Self::new(&format!("CREATE TABLE t (id bigint PRIMARY KEY, name text, secret text); {insert}"))
    }

    fn sync(&self, options: &[&str]) -> Outcome {
        self.sandbox.sync(self.source.url(), "lake").args(options).run()
    }

    fn name(table: &str) -> String {
        format!("{}.{table}", S::SCHEMA)
    }

    /// Syncs, and gives what became of the table `t`.
    #[track_caller]
    fn copy(&self, options: &[&str]) -> Delta {
        self.sync(options).succeeds().delta(&Self::name("t"))
    }

    fn query(&self, sql: &str) -> Expected {
        Expected::new(self.source.url(), sql)
    }
}

fn basic_types_arrive_intact<S: Subject>() {
    let case = Case::<S>::new(&format!(
        r#"CREATE TABLE t (i bigint, f double precision, d numeric(12,2), b boolean, s text, x {}, day date, at timestamp);
           INSERT INTO t VALUES
             (9223372036854775807, 1.7976931348623157e308, 9999999999.99, true, 'é😀 "a", \N', {}, '9999-12-31',
              '9999-12-31 23:59:59.999999'),
             (-9223372036854775808, 5e-324, -0.01, false, '', NULL, '0001-01-01', '0001-01-01 00:00:00'),
             (0, 0.1, 5, NULL, 'NULL', NULL, '1969-12-31', '1969-12-31 23:59:59.000001'),
             (NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL),
             (NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL)"#,
        S::BINARY_TYPE,
        S::BYTES
    ));
    let table = case.copy(&[]);
    let types = ["long", "double", "decimal(12,2)", "boolean", "string", "binary", "date", "timestamp_ntz"];
    assert_eq!(table.describe().types(), types);
    for engine in [Engine::Deltalake, Engine::DuckDb] {
        table.read_by(engine).assert_equals(&case.query("SELECT * FROM t"));
    }
}

fn an_empty_table_arrives_with_its_columns<S: Subject>() {
    let case = Case::<S>::new("CREATE TABLE t (id bigint, name text)");
    let table = case.copy(&[]);
    table.assert_equals(&case.query("SELECT * FROM t"));
    assert!(table.describe().adds.is_empty());
}

fn many_chunks_hold_each_row_once<S: Subject>() {
    let (case, bucket) = (Case::<S>::numbered(20_000), Bucket::new());
    case.source.run("DELETE FROM t WHERE id BETWEEN 3000 AND 8999 OR id % 10 = 0");
    for (filter, rows) in [("true", 12_600), ("id % 2 = 1", 7000)] {
        let options = ["--chunk-size", S::SMALL_CHUNK, "--parallel", "3", "--where", filter];
        let outcome = case.sandbox.sync(case.source.url(), &bucket.url).args(options).run().succeeds();
        let report = outcome.table(&Case::<S>::name("t"));
        assert!(report.chunks > 4, "{report:?}");
        assert_eq!((report.rows_source, report.rows_target), (Some(rows), Some(rows)));
        outcome.delta(&report.source).assert_equals(&case.query(&format!("SELECT * FROM t WHERE {filter}")));
    }
    assert_eq!(stray_files(&bucket.url), [""; 0]);
}

fn filters_pick_the_same_rows<S: Subject>() {
    let case = Case::<S>::new(
        r#"CREATE TABLE t (id bigint, "Full Name" text, price numeric(10,2), paid boolean, day date, at timestamp, doc json);
           INSERT INTO t VALUES
             (1, 'Ann', 5, true, '2024-01-31', '2024-01-31 09:00:00', '{"n": 5}'),
             (2, 'o''b [x] 50%\', -2.5, false, '2024-02-29', '2024-01-31T08:59:59.999999', '{"n": {"m": "x"}}'),
             (3, 'ann', 7.25, NULL, CURRENT_DATE, CURRENT_TIMESTAMP, NULL),
             (4, NULL, NULL, NULL, NULL, NULL, NULL)"#,
    );
    let filters: &[(&str, &[i64])] = &[
        (r#"[full name] = 'o''b [x] 50%\' OR "Full Name" = 'Ann'"#, &[1, 2]),
        (r"[Full Name] LIKE 'a%' OR [Full Name] LIKE '%50\%_'", &[2, 3]),
        ("[Full Name] ILIKE 'AN_' AND id NOT IN (3, 4)", &[1]),
        ("upper(left([Full Name], 1)) || substr([Full Name], 2) = 'Ann' AND length(trim([Full Name])) = 3", &[1, 3]),
        ("price / 2 = 2.5 OR floor(price) = -3 OR greatest(price, id) = 4", &[1, 2, 4]),
        ("price::int = 7 OR CASE WHEN paid THEN id END BETWEEN 1 AND 2", &[1, 3]),
        ("paid IS NOT TRUE AND price IS DISTINCT FROM 7.25", &[2, 4]),
        ("doc->>'n' = '5' OR doc->'n'->>'m' = 'x'", &[1, 2]),
        ("at >= '2024-01-31 09:00' AND at < date '2024-02-01'", &[1]),
        ("extract(hour from at) = 8 AND date_trunc('month', at) = '2024-01-01'", &[2]),
        ("day + interval '1 month' = '2024-02-29' OR day + 1 = '2024-03-01'", &[1, 2]),
        ("at - interval '1 day 1 hour' = timestamptz '2024-01-30 09:00+01'", &[1]),
        ("[at] >= date_trunc('hour', now()) - interval '1 hour' AND day >= current_date - 1", &[3]),
        ("id < 0", &[]),
    ];
    for (filter, ids) in filters.iter().filter(|(filter, _)| S::HAS_JSON || !filter.contains("->")) {
        let rows: Vec<_> = ids.iter().map(|id| [id]).collect();
        let table = case.copy(&["--where", filter, "--columns", "id"]);
        assert_eq!(table.sql("SELECT * FROM t ORDER BY id"), json!(rows), "{filter}");
    }
}

fn wrong_options_are_refused_and_write_nothing<S: Subject>() {
    let case = Case::<S>::numbered(3);
    for (option, value, cause) in [
        ("--where", "nmae = 'x'", "Near names: name"),
        ("--where", "id = 1; DROP TABLE t", "second statement"),
        ("--where", "id IN (SELECT 1)", "subquery"),
        ("--columns", "id,nmae", "nmae"),
        ("--exclude-columns", "secrte", "secrte"),
        ("--type", "di=text", "di"),
        ("--tables", "tt", "tt"),
    ] {
        case.sync(&[option, value]).fails(2, cause);
    }
    assert!(!case.sandbox.path("lake").join(S::SCHEMA).exists());
}

fn a_limit_applies_after_the_filter<S: Subject>() {
    let case = Case::<S>::numbered(5000);
    let table = case.copy(&["--limit", "70", "--where", "id > 4000", "--chunk-size", "16KiB"]);
    assert_eq!(table.sql("SELECT count(*), count(DISTINCT id), min(id) > 4000 FROM t"), json!([[70, 70, true]]));
    assert_eq!(case.copy(&["--limit", "9000"]).count(), 5000);
    assert_eq!(case.copy(&["--limit", "0", "--mode", "overwrite"]).count(), 0);
}

fn columns_are_chosen_and_retyped<S: Subject>() {
    let case = Case::<S>::numbered(200);
    case.copy(&["--columns", "id,secret"]).assert_equals(&case.query("SELECT id, secret FROM t"));
    case.copy(&["--exclude-columns", "secret"]).assert_equals(&case.query("SELECT id, name FROM t"));
    for (ty, delta_type) in [("text", "string"), ("smallint", "short"), ("decimal(5,2)", "decimal(5,2)")] {
        let table = case.copy(&["--type", &format!("id={ty}")]);
        assert_eq!(table.describe().types()[0], delta_type);
        table.assert_equals(&case.query("SELECT * FROM t"));
    }
    case.sync(&["--type", "id=decimal(2,0)", "--on-unfit", "stop"]).fails(1, "id=100");
}

fn odd_names_stay_names<S: Subject>() {
    let names =
        ["Mixed Case", "a.b", "select", "x\"; DROP TABLE t; --", "it's", "../up", "50% [é😀]", "?", "b\\", "$1"];
    let quoted = names.map(|name| S::DIALECT.identifier(name));
    let columns =
        quoted.iter().zip(1..).map(|(name, value)| format!("{value} AS {name}")).collect::<Vec<_>>().join(", ");
    let case = Case::<S>::new(
        &quoted.iter().map(|name| format!("CREATE TABLE {name} AS SELECT {columns};")).collect::<String>(),
    );
    let outcome = case.sync(&["--where", "[x%22; DROP TABLE t; --] = 4 AND [50% [é😀]]] = 7 AND [?] = 8"]).succeeds();
    for (name, quoted) in names.iter().zip(&quoted) {
        outcome.delta(&Case::<S>::name(name)).assert_equals(&case.query(&format!("SELECT * FROM {quoted}")));
    }
    assert_eq!(case.sandbox.path("lake").join(S::SCHEMA).read_dir().unwrap().count(), names.len());
}

fn views_are_copied_only_when_named<S: Subject>() {
    let case = Case::<S>::numbered(10);
    case.source.run("CREATE VIEW v AS SELECT id, upper(name) AS loud FROM t WHERE id > 5");
    let copied = |outcome: &Outcome| outcome.report().tables.into_iter().map(|table| table.source).collect::<Vec<_>>();
    assert_eq!(copied(&case.sync(&[]).succeeds()), [Case::<S>::name("t")]);
    let outcome = case.sync(&["--tables", "v", "--where", "id < 9"]).succeeds();
    assert_eq!(copied(&outcome), [Case::<S>::name("v")]);
    outcome.delta(&Case::<S>::name("v")).assert_equals(&case.query("SELECT * FROM v WHERE id < 9"));
}

fn a_second_overwrite_replaces_the_first<S: Subject>() {
    let case = Case::<S>::numbered(100);
    let first = case.copy(&[]).describe().version;
    case.source
        .run("DELETE FROM t WHERE id < 50; UPDATE t SET name = NULL; ALTER TABLE t ADD COLUMN added bigint DEFAULT 7");
    let table = case.copy(&[]);
    table.assert_equals(&case.query("SELECT * FROM t"));
    assert_eq!(table.describe().version, first + 1);
}

fn a_second_append_adds_to_the_first<S: Subject>() {
    let case = Case::<S>::numbered(100);
    case.copy(&["--mode", "append"]);
    let outcome = case.sync(&["--mode", "append"]).succeeds();
    let report = outcome.table(&Case::<S>::name("t"));
    assert_eq!((report.inserted, report.deleted, report.rows_target), (100, 0, Some(200)));
    outcome.delta(&report.source).assert_equals(&case.query("SELECT * FROM t UNION ALL SELECT * FROM t"));
}

macro_rules! suite {
    ($source:ident: $subject:ty $(, $more:ident)*) => {
        suite!(
            @cases $source: $subject,
            $($more,)*
            basic_types_arrive_intact,
            an_empty_table_arrives_with_its_columns,
            many_chunks_hold_each_row_once,
            filters_pick_the_same_rows,
            wrong_options_are_refused_and_write_nothing,
            a_limit_applies_after_the_filter,
            columns_are_chosen_and_retyped,
            views_are_copied_only_when_named,
            a_second_overwrite_replaces_the_first,
            a_second_append_adds_to_the_first
        );
    };
    (@cases $source:ident: $subject:ty, $($case:ident),+) => {
        mod $source {
            $(#[test]
            fn $case() {
                super::$case::<$subject>();
            })+
        }
    };
}

suite!(postgres: super::Database, odd_names_stay_names);
suite!(sqlite: super::SqliteFile, odd_names_stay_names);
// Its tables cannot have the odd names. `databricks/source.rs` tries those that they can.
suite!(databricks: super::Warehouse);
