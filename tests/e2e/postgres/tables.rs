//! Kinds of table, names, and how tables are cut into chunks.

use serde_json::json;

use super::{assert_copied, database, sync_in_chunks};
use crate::harness::{Delta, PostgresOptions, PostgresServer, Sandbox};

/// Nested partitions: two large, one with its columns in another order, and one empty.
pub const PARTITIONED: &str = "
    CREATE TABLE parts (id int PRIMARY KEY, v text) PARTITION BY RANGE (id);
    CREATE TABLE parts_low PARTITION OF parts FOR VALUES FROM (0) TO (10000) PARTITION BY HASH (id);
    CREATE TABLE parts_even PARTITION OF parts_low FOR VALUES WITH (MODULUS 2, REMAINDER 0);
    CREATE TABLE parts_odd PARTITION OF parts_low FOR VALUES WITH (MODULUS 2, REMAINDER 1);
    CREATE TABLE parts_high (dropped int, v text, id int NOT NULL);
    ALTER TABLE parts_high DROP dropped;
    ALTER TABLE parts ATTACH PARTITION parts_high FOR VALUES FROM (10000) TO (20000);
    CREATE TABLE parts_rest PARTITION OF parts DEFAULT;
    INSERT INTO parts SELECT g, md5(g::text) FROM generate_series(1, 10100) g;";

#[test]
fn a_partitioned_table_is_one_table() {
    let (sandbox, database) = (Sandbox::new(), database(PARTITIONED));
    database.execute("CREATE TABLE no_partitions (id int) PARTITION BY LIST (id)");
    let outcome = sync_in_chunks(&sandbox, &database.url).run().succeeds();
    assert_copied(&outcome, &database, &["parts", "no_partitions"]);
    assert!(outcome.table("public.parts").chunks > 2);
}

#[test]
fn a_partition_can_be_copied_alone() {
    let (sandbox, database) = (Sandbox::new(), database(PARTITIONED));
    let outcome = sync_in_chunks(&sandbox, &database.url).args(["--tables", "parts_(low|odd|high)"]).run().succeeds();
    assert_copied(&outcome, &database, &["parts_low", "parts_high"]);
}

#[test]
fn a_filter_applies_to_every_chunk_and_a_limit_to_the_table() {
    let (sandbox, database) = (Sandbox::new(), database(PARTITIONED));
    let filter = ["--where", "[id] < 50 or v like 'a%'"];
    let filtered = sync_in_chunks(&sandbox, &database.url).args(filter).run().succeeds();
    assert!(filtered.table("public.parts").chunks > 1);
    filtered.delta("public.parts").assert_equals(&database.query("SELECT * FROM parts WHERE id < 50 OR v LIKE 'a%'"));

    let sandbox = Sandbox::new();
    let limited = sync_in_chunks(&sandbox, &database.url).args(filter).args(["--limit", "70"]).run().succeeds();
    assert_eq!(limited.delta("public.parts").count(), 70);
}

#[test]
fn a_parent_is_read_without_its_children() {
    let database = database(
        "CREATE TABLE parent (id int PRIMARY KEY); CREATE TABLE child (extra text) INHERITS (parent);
         INSERT INTO parent SELECT generate_series(1, 10000); INSERT INTO child VALUES (1, 'same key')",
    );
    let sandbox = Sandbox::new();
    assert_copied(&sync_in_chunks(&sandbox, &database.url).run().succeeds(), &database, &["parent", "child"]);
}

#[test]
fn views_are_copied_only_where_a_pattern_matches() {
    let database = database(
        "CREATE TABLE t AS SELECT generate_series(1, 10000) AS id;
         CREATE FUNCTION total() RETURNS bigint LANGUAGE sql AS 'SELECT count(*) FROM t';
         CREATE VIEW plain AS SELECT id, total() FROM t WHERE id < 4;
         CREATE MATERIALIZED VIEW stored AS SELECT * FROM t;
         CREATE EXTENSION file_fdw; CREATE SERVER files FOREIGN DATA WRAPPER file_fdw;
         CREATE FOREIGN TABLE outside (version int) SERVER files OPTIONS (filename 'PG_VERSION')",
    );
    let sandbox = Sandbox::new();
    assert_copied(&sync_in_chunks(&sandbox, &database.url).run().succeeds(), &database, &["t"]);
    let outcome = sync_in_chunks(&sandbox, &database.url).args(["--tables", "plain|stored|outside"]).run().succeeds();
    assert_copied(&outcome, &database, &["plain", "stored", "outside"]);
}

#[test]
fn names_stay_names() {
    let database = database(
        r#"CREATE SCHEMA "a.b"; CREATE SCHEMA a;
           CREATE TABLE "a.b".c AS SELECT 1 AS id; CREATE TABLE a."b.c" AS SELECT 2 AS id;
           CREATE TABLE "Case" AS SELECT 3 AS "Id", 4 AS id; CREATE TABLE "case" AS SELECT 5 AS id;
           CREATE TABLE "x""; DROP TABLE ""Case""; --'\$1" AS SELECT 6 AS "'"", pg_sleep(9) --";
           CREATE TABLE "../up" AS SELECT 7 AS id"#,
    );
    let sandbox = Sandbox::new();
    let outcome = sandbox.sync(&database.url, "lake").run().succeeds();
    let tables = outcome.report().tables;
    let rows = tables.iter().map(|table| Delta::at(sandbox.path(&table.target)).sql("SELECT * FROM t"));
    let mut rows: Vec<_> = rows.map(|rows| rows[0].to_string()).collect();
    rows.sort();
    assert_eq!(rows, ["[1]", "[2]", "[3,4]", "[5]", "[6]", "[7]"]);
}

#[test]
fn a_table_without_columns_does_not_stop_the_others() {
    let database = database("CREATE TABLE bare (); INSERT INTO bare DEFAULT VALUES; CREATE TABLE t AS SELECT 1 AS id");
    let sandbox = Sandbox::new();
    let outcome = sandbox.sync(&database.url, "lake").run().fails(1, "no column");
    assert_eq!(outcome.delta("public.t").sql("SELECT id FROM t"), json!([[1]]));
}

#[test]
fn an_old_server_is_cut_by_key() {
    let server = PostgresServer::new(PostgresOptions { old: true, ..Default::default() });
    let database = server.database();
    database.execute(PARTITIONED);
    database.execute(
        r"CREATE TABLE skewed (id bigint PRIMARY KEY, pad text);
          INSERT INTO skewed SELECT g, md5(g::text) FROM generate_series(1, 10000) g;
          INSERT INTO skewed VALUES (-9223372036854775808, ''), (9223372036854775807, '');
          CREATE TABLE worded (word text NOT NULL, n int NOT NULL, UNIQUE (word, n));
          INSERT INTO worded SELECT '''\' || g % 5, g FROM generate_series(1, 20000) g;
          CREATE TABLE keyless AS SELECT * FROM skewed;
          CREATE VIEW joined AS SELECT * FROM parts JOIN skewed USING (id)",
    );
    let sandbox = Sandbox::new();
    let outcome = sync_in_chunks(&sandbox, &database.url).args(["--tables", ".*"]).run().succeeds();
    assert_copied(&outcome, &database, &["parts", "skewed", "worded", "keyless", "joined"]);
    let is_cut =
        ["parts", "skewed", "worded", "keyless"].map(|table| outcome.table(&format!("public.{table}")).chunks > 1);
    assert_eq!(is_cut, [true, true, true, false]);
}

#[test]
fn a_standby_is_read_in_chunks() {
    let server = PostgresServer::new(PostgresOptions::default());
    let database = server.database();
    database.execute(PARTITIONED);
    server.stop();
    std::fs::write(server.folder().join("data/standby.signal"), "").unwrap();
    server.start();
    let sandbox = Sandbox::new();
    let outcome = sync_in_chunks(&sandbox, &format!("{}?target_session_attrs=standby", database.url)).run().succeeds();
    assert_copied(&outcome, &database, &["parts"]);
    assert!(outcome.table("public.parts").chunks > 1);
}
