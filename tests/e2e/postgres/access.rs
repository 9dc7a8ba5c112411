//! Grants, row-level security and connection limits.

use super::tables::PARTITIONED;
use super::{add_reader, assert_copied, database, sync_in_chunks};
use crate::harness::Sandbox;

#[test]
fn the_statements_in_the_error_supply_the_missing_grants() {
    let database = database(r#"CREATE SCHEMA "Shop"; CREATE TABLE "Shop".t AS SELECT 1 AS id"#);
    let (sandbox, url) = (Sandbox::new(), add_reader(&database));
    let error = sandbox.sync(&url, "lake").run().fails(1, "permission denied").table("Shop.t").error.unwrap();
    database.execute(&error[error.find("GRANT USAGE").unwrap()..]);
    assert_eq!(sandbox.sync(&url, "lake").run().succeeds().delta("Shop.t").count(), 1);
}

#[test]
fn a_grant_on_some_columns_serves_for_those() {
    let database =
        database("CREATE TABLE t AS SELECT g AS id, md5(g::text) AS hidden FROM generate_series(1, 10000) g");
    let (sandbox, url) = (Sandbox::new(), add_reader(&database));
    database.execute(&format!("GRANT SELECT (id) ON t TO {}", database.name));
    sync_in_chunks(&sandbox, &url).run().fails(1, "GRANT SELECT ON");
    let outcome = sync_in_chunks(&sandbox, &url).args(["--columns", "id"]).run().succeeds();
    outcome.delta("public.t").assert_equals(&database.query("SELECT id FROM t"));
}

#[test]
fn a_grant_on_the_root_serves_for_its_partitions() {
    let database = database(PARTITIONED);
    let (sandbox, url) = (Sandbox::new(), add_reader(&database));
    database.execute(&format!("GRANT SELECT ON parts TO {}", database.name));
    let outcome = sync_in_chunks(&sandbox, &url).run().succeeds();
    assert_copied(&outcome, &database, &["parts"]);
    assert!(outcome.table("public.parts").chunks > 1);
}

#[test]
fn row_level_security_is_an_error_rather_than_a_short_table() {
    let database = database(
        "CREATE TABLE t AS SELECT generate_series(1, 10) AS id;
         ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY few ON t USING (id < 3);
         CREATE VIEW v WITH (security_invoker) AS SELECT * FROM t; GRANT SELECT ON t, v TO PUBLIC",
    );
    let (sandbox, url) = (Sandbox::new(), add_reader(&database));
    let sync = || sandbox.sync(&url, "lake").args(["--tables", "t|v"]).run();
    let refused = sync().fails(1, "BYPASSRLS");
    assert!(refused.table("public.v").error.unwrap().contains("row-level security"));
    database.execute(&format!("ALTER ROLE {} BYPASSRLS", database.name));
    assert_copied(&sync().succeeds(), &database, &["t", "v"]);
}

#[test]
fn the_control_functions_are_not_needed() {
    let database = database(
        "CREATE TABLE t AS SELECT 1 AS id; GRANT SELECT ON t TO PUBLIC;
         REVOKE EXECUTE ON FUNCTION pg_control_system FROM PUBLIC",
    );
    let (sandbox, url) = (Sandbox::new(), add_reader(&database));
    assert_copied(&sandbox.sync(&url, "lake").run().succeeds(), &database, &["t"]);
}

#[test]
fn a_copy_makes_do_with_the_connections_that_the_server_allows() {
    let database = database(PARTITIONED);
    let url = add_reader(&database);
    database.execute("GRANT SELECT ON parts TO PUBLIC");
    for limit in [1, 2] {
        database.execute(&format!("ALTER ROLE {} CONNECTION LIMIT {limit}", database.name));
        let sandbox = Sandbox::new();
        let outcome = sync_in_chunks(&sandbox, &url).args(["--parallel", "4"]).run().succeeds();
        assert_copied(&outcome, &database, &["parts"]);
    }
}
