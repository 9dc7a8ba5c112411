//! Copies from the stand-in for Databricks into a Delta lake.

use lakeferry_common::source::{Filter, SourceColumn};
use lakeferry_sql::{Dialect, Predicate};
use serde_json::json;

use crate::harness::*;

/// Only the statement that reads rows names its values so.
const READING: &str = " AS c0";
const IN_CHUNKS: [&str; 4] = ["--chunk-size", "8KiB", "--parallel", "1"];

struct Case {
    workspace: Workspace,
    sandbox: Sandbox,
}

impl Case {
    fn new(statements: &[&str]) -> Self {
        let workspace = Workspace::start();
        statements.iter().for_each(|statement| drop(workspace.sql(statement)));
        Self { workspace, sandbox: Sandbox::new() }
    }

    /// The table `t` has some rows twice, and is not stored in order.
    fn large() -> Self {
        Self::new(&[
            "CREATE TABLE t AS SELECT id * 7 % 1500 AS id, md5(CAST(id % 1500 AS STRING)) AS note FROM range(2000)",
        ])
    }

    fn sync(&self, options: &[&str]) -> Lakeferry {
        self.sandbox.sync(&self.workspace.url(), "lake").args(["--name", "job"]).args(options)
    }

    #[track_caller]
    fn copy(&self, options: &[&str]) -> Delta {
        self.sync(options).run().succeeds().delta("default.t")
    }

    fn query(&self, sql: &str) -> Expected {
        Expected::new(&self.workspace.url(), sql)
    }

    fn readings(&self) -> Vec<String> {
        self.workspace.statements().into_iter().filter(|statement| statement.contains(READING)).collect()
    }

    /// Starts a copy, and gives it back while its first download waits.
    fn start_and_hold(&self, options: &[&str]) -> Background {
        self.workspace.inject(Fault::HeldDownload.containing(READING));
        let sync = self.sync(options).spawn();
        eventually("a download is held", || !self.workspace.held().is_empty());
        sync
    }

    fn kill_after_two_chunks(&self) {
        let sync = self.sync(&IN_CHUNKS).env("FAILPOINTS", "chunk-staged=2*off->pause").spawn();
        wait_for_chunks(|| self.sandbox.lakeferry([""; 0]), 2);
        sync.kill();
    }
}

#[test]
fn each_type_arrives_as_the_closest_or_as_text() {
    let case = Case::new(&[
        "CREATE TABLE t (tiny TINYINT, f FLOAT, big DECIMAL(38,10), at TIMESTAMP, code VARCHAR(5), ns ARRAY<INT>,
                         words ARRAY<STRING>, m MAP<STRING, INT>, s STRUCT<a: INT, b: STRING>, deep ARRAY<ARRAY<INT>>)",
        "INSERT INTO t SELECT -128, 1.5, -0.0000000001, TIMESTAMP '2024-01-31 12:00:00.000001+01:00', 'é', array(1, NULL),
            array('a b', '', 'null', NULL), map('k', 1), named_struct('a', 1, 'b', 'x'), array(array(1), array(2, 3))",
        "INSERT INTO t SELECT NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL",
    ]);
    let table = case.copy(&[]);
    assert_eq!(table.describe().types()[..5], ["short", "float", "decimal(38,10)", "timestamp", "string"]);
    let exact = "SELECT tiny, f, big, `at`, code, ns, words FROM t";
    for engine in ENGINES {
        table.read_by(engine).seen_through(&exact.replace('`', "\"")).assert_equals(&case.query(exact));
    }
    let made = json!([[r#"{"k":1}"#, r#"{"a":1,"b":"x"}"#, "[[1],[2,3]]"], [null, null, null]]);
    assert_eq!(table.sql("SELECT m, s, deep FROM t ORDER BY tiny NULLS LAST"), made);

    let table = case.copy(&["--type", "at=text", "--type", "words=text", "--type", "big=text", "--type", "ns=text[]"]);
    let usual = json!([["2024-01-31 11:00:00.000001+00", r#"{"a b","","null",NULL}"#, "-0.0000000001", ["1", null]]]);
    assert_eq!(table.sql(r#"SELECT "at", words, big, ns FROM t WHERE tiny < 0"#), usual);
}

#[test]
fn a_value_that_does_not_fit_widens_its_column_from_the_same_result() {
    let case =
        Case::new(&["CREATE TABLE t AS SELECT id, date_add(DATE '9999-12-31', CAST(id AS INT)) AS day FROM range(2)"]);
    assert_eq!(case.copy(&[]).sql("SELECT day FROM t ORDER BY id"), json!([["9999-12-31"], ["+10000-01-01"]]));
    assert_eq!(case.readings().len(), 1);
    case.sync(&["--on-unfit", "stop"]).run().fails(1, "\"day\"");
}

#[test]
fn odd_names_and_values_stay_text() {
    let case = Case::new(&[
        "CREATE SCHEMA `it's`",
        r"CREATE TABLE `it's`.`a``b\` (`x``y` INT NOT NULL, `select` STRING, `It's` INT, CONSTRAINT k PRIMARY KEY (`x``y`))",
        r"INSERT INTO `it's`.`a``b\` VALUES (1, concat('\'; -- \\ $', '{env:HOME}'), 2), (2, 'other', 3)",
    ]);
    let filter = r"[select] = '''; -- \ $' || '{env:HOME}' AND [x`y] < [it's]";
    let outcome = case.sync(&["--mode", "merge", "--where", filter]).run().succeeds();
    assert_eq!(outcome.delta(r"it's.a`b\").sql("SELECT * FROM t"), json!([[1, r"'; -- \ ${env:HOME}", 2]]));
}

#[test]
fn filters_mean_what_they_do_in_postgres() {
    let table = |clock: &str, instant: &str, double: &str, text: &str| {
        let columns = format!("id int, n int, d decimal(10,2), f {double}, s {text}, day date, w {clock}, z {instant}");
        let rows = format!(
            "(1, 7, 2.50, 2.5, 'Ann_x', DATE '2024-01-31', {clock} '2024-03-10 02:30:15.25',
              {instant} '2024-11-03 09:30:00.5+00:00'),
             (2, -7, -2.50, -3.5, ' b% ', DATE '2023-12-31', {clock} '1969-12-31 23:59:59.5',
              {instant} '2024-01-01 00:00:00+00:00'),
             (3, NULL, NULL, NULL, NULL, NULL, NULL, NULL)"
        );
        [format!("CREATE TABLE t ({columns})"), format!("INSERT INTO t VALUES {rows}")]
    };
    let postgres = Database::new();
    postgres.execute(&table("timestamp", "timestamptz", "float8", "text").join(";"));
    let case = Case::new(&table("timestamp_ntz", "timestamp", "double", "string").each_ref().map(String::as_str));
    let types = ["int", "decimal(10,2)", "double", "text", "date", "timestamp", "timestamptz"];
    let column =
        |(name, ty): (&str, &str)| SourceColumn { name: name.into(), declared: ty.into(), ty: ty.parse().unwrap() };
    let columns = Vec::from_iter(["n", "d", "f", "s", "day", "w", "z"].into_iter().zip(types).map(column));
    for text in [
        "n / 2 = -3 AND n % 2 = -1 AND -n = 7 AND abs(n) * 2 - 1 = 13",
        "d::int = 3 AND f::int = 2 AND round(f) = 2 AND round(d) = 3 AND ceil(f) = 3 AND round(d / 4, 1) = 0.6",
        "f / 2 < '-1.7' AND floor(d) = -3 AND d * n + 1 = 1.85e1",
        r"s LIKE 'A\nn\_%' OR s ILIKE '_B!%_' ESCAPE '!'",
        "left(s, -2) = 'Ann' AND right(s, -3) = '_x' AND substr(s, -1, 4) = 'An' AND strpos(s, 'n') = 2",
        "ltrim(s, ' b') = '% ' AND rtrim(s, '% ') = ' b' AND starts_with(s, ' ') AND replace(s, ' ', '') = 'b%'",
        "concat(s, n, d) IN ('', 'Ann_x72.50')",
        "coalesce(n, '0') = 0 OR CASE n WHEN 7 THEN d ELSE f END = 2.5",
        "greatest(n, 0) = 0 AND nullif(n, -7) IS NULL",
        "z > '2024-11-03 10:30+01' AND z BETWEEN date '2024-11-03' AND timestamp '2024-11-03 09:31'",
        "z::date = '2024-11-03' AND extract(hour from z) = 9 AND z > w AND z - interval '9.5 hours' < '2024-11-03 00:00:01'",
        "extract(epoch from w) = -0.5 AND extract(second from w) = 59.5 AND extract(epoch from z) = 1704067200",
        "extract(dow from day) = 0 AND extract(isodow from day) = 7 AND extract(week from day) = 52 AND extract(doy from day) = 365",
        "date_trunc('hour', w) = '2024-03-10 02:00' AND date_trunc('second', w) = '2024-03-10 02:30:15'",
        "date_trunc('week', w) = '2024-03-04' AND date_trunc('quarter', z) = '2024-10-01' AND date_trunc('day', w) > day",
        "day + interval '1 month' = '2024-02-29' AND day - 31 = '2023-12-31' AND day - date '2024-01-01' = 30",
    ] {
        let predicate = Predicate::parse(&Filter { text: text.into(), now: Default::default() }).unwrap();
        let [theirs, ours] = [Dialect::Postgres, Dialect::Databricks].map(|dialect| {
            let sql = predicate.render(dialect, &columns).unwrap();
            format!("SELECT sum(CASE WHEN {sql} THEN id * id WHEN NOT {sql} THEN 0 ELSE id * id * 100 END) FROM t")
        });
        postgres.execute("SET TimeZone = UTC");
        assert_eq!(case.workspace.sql(&ours), [[Some(postgres.value(&theirs))]], "{ours}");
    }
    case.sync(&["--where", "d / 3 > 1"]).run().fails(2, "dividing a decimal");
}

#[test]
fn a_cursor_reads_only_new_rows_and_merges_by_the_primary_key() {
    let case = Case::new(&[
        "CREATE TABLE t (Id INT NOT NULL, name STRING, changed TIMESTAMP, CONSTRAINT k PRIMARY KEY (Id))",
        "INSERT INTO t VALUES (1, 'a', TIMESTAMP '2024-01-01 00:00:00Z'), (2, 'b', TIMESTAMP '2024-02-01 00:00:00Z'),
            (3, 'c', TIMESTAMP '2024-03-01 00:00:00Z')",
    ]);
    let options = ["--mode", "merge", "--cursor", "changed"];
    case.copy(&options);
    case.workspace.sql("UPDATE t SET name = 'new', changed = TIMESTAMP '2024-04-01 00:00:00Z' WHERE Id = 2");
    let outcome = case.sync(&options).run().succeeds();
    assert_eq!(outcome.table("default.t").rows_source, Some(2));
    outcome.delta("default.t").assert_equals(&case.query("SELECT * FROM t"));
}

#[test]
fn chunks_share_one_result_and_outlast_its_links_and_its_expiry() {
    let case = Case::large();
    case.workspace.inject(Fault::SmallChunks(170).containing(READING).times(3));
    case.workspace.inject(Fault::ExpiredLink.containing(READING).after(1));
    let outcome = case.sync(&["--chunk-size", "8KiB", "--parallel", "3"]).run().succeeds();
    assert!(outcome.table("default.t").chunks > 3);
    assert_eq!(case.readings().len(), 1);
    outcome.delta("default.t").assert_equals(&case.query("SELECT * FROM t"));

    case.workspace.inject(Fault::ResultGone.containing(READING).after(5));
    case.copy(&IN_CHUNKS).assert_equals(&case.query("SELECT * FROM t"));
    assert_eq!((case.readings().len(), case.workspace.faults_left()), (3, 0));
}

#[test]
fn a_truncated_result_publishes_nothing() {
    let case = Case::large();
    case.workspace.inject(Fault::Truncated.containing(READING));
    case.sync(&[]).run().fails(1, "truncated");
    assert!(!case.sandbox.path("lake/default/t/_delta_log").exists());
}

#[test]
fn a_write_during_the_copy_is_not_seen() {
    let case = Case::large();
    case.workspace.sql("CREATE VIEW v AS SELECT * FROM t");
    let sync = case.start_and_hold(&IN_CHUNKS);
    case.workspace.sql("DELETE FROM t WHERE id < 700");
    // So the rest comes from a statement that runs after the write.
    case.workspace.inject(Fault::ResultGone.containing(READING));
    case.workspace.release();
    sync.wait().succeeds().delta("default.t").assert_equals(&case.query("SELECT * FROM t VERSION AS OF 0"));

    let rows = case.workspace.sql("SELECT id FROM v").len() as u64;
    let sync = case.start_and_hold(&["--tables", "v"]);
    case.workspace.sql("DELETE FROM t WHERE id < 900");
    case.workspace.release();
    assert_eq!(sync.wait().succeeds().delta("default.v").count(), rows);
}

#[test]
fn a_table_that_is_dropped_and_made_again_is_planned_again() {
    let case = Case::large();
    let sync = case.start_and_hold(&IN_CHUNKS);
    case.workspace.sql("DROP TABLE t");
    case.workspace.sql("CREATE TABLE t AS SELECT id, 'new' AS note FROM range(2000)");
    case.workspace.inject(Fault::ResultGone.containing(READING));
    case.workspace.release();
    sync.wait().succeeds().delta("default.t").assert_equals(&case.query("SELECT * FROM t"));
}

#[test]
fn a_killed_copy_keeps_its_chunks_only_at_the_same_version() {
    for (write, kept) in [(None, 2), (Some("UPDATE t SET note = 'new' WHERE id = 1"), 0)] {
        let case = Case::large();
        case.kill_after_two_chunks();
        write.map(|write| case.workspace.sql(write));
        let outcome = case.sync(&IN_CHUNKS).run().succeeds();
        assert_eq!(outcome.table("default.t").chunks_resumed, kept);
        outcome.delta("default.t").assert_equals(&case.query("SELECT * FROM t"));
    }
}

#[test]
fn hive_metastore_is_listed_without_an_information_schema() {
    let case = Case::new(&[
        "CREATE TABLE hive_metastore.default.t AS SELECT id FROM range(3)",
        "CREATE VIEW hive_metastore.default.v AS SELECT id FROM hive_metastore.default.t WHERE id > 0",
    ]);
    let url = case.workspace.url().replace(&format!("/{}?", case.workspace.catalog), "/hive_metastore?");
    let rows = |options: &[&str]| {
        let report = case.sandbox.sync(&url, "lake").args(options).run().succeeds().report();
        Vec::from_iter(report.tables.iter().map(|table| table.rows_target))
    };
    assert_eq!(rows(&[]), [Some(3)]);
    assert_eq!(rows(&["--tables", "v"]), [Some(2)]);
}

#[test]
fn two_workers_read_the_same_version() {
    let (case, cluster, bucket) = (Case::large(), Cluster::new(1, &[]), Bucket::new());
    let _workers = ["one", "two"].map(|name| {
        let worker = cluster.worker(name).env("PG_TOKEN", &case.workspace.token);
        cluster.join(worker.env("FAILPOINTS", "batch-read=sleep(300)"))
    });
    let url = case.workspace.url().replace(&case.workspace.token, "${PG_TOKEN}");
    let sync =
        cluster.lakeferry(&["sync", &url, &bucket.url, "--name", "job", "--json", "--chunk-size", "8KiB"]).spawn();
    eventually("a worker reads", || !case.readings().is_empty());
    case.workspace.sql("DELETE FROM t WHERE id < 700");
    sync.wait().succeeds().delta("default.t").assert_equals(&case.query("SELECT * FROM t VERSION AS OF 0"));
    assert_eq!(case.readings().len(), 2);
}

#[test]
fn a_merge_does_not_trust_the_primary_key() {
    let case = Case::new(&[
        "CREATE TABLE t (id INT NOT NULL, CONSTRAINT own PRIMARY KEY (id)) USING DELTA",
        "INSERT INTO t VALUES (1), (1)",
    ]);
    case.sync(&["--mode", "merge"]).run().fails(1, "more than one row with the key");
}

#[test]
fn one_catalog_is_copied_to_another() {
    let (case, other) = (Case::large(), Workspace::start());
    let outcome = case.sandbox.sync(&case.workspace.url(), &other.url()).args(IN_CHUNKS).run().succeeds();
    outcome.delta("default.t").assert_equals(&case.query("SELECT * FROM t"));
}
