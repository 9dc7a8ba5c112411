//! The application goes on working while a copy runs.

use super::gate::{Gate, Hold};
use super::tables::PARTITIONED;
use super::{assert_copied, database, sync_in_chunks};
use crate::harness::{Database, Outcome, Sandbox, Signal, eventually};

const TABLE: &str = "
    CREATE TABLE t (id int PRIMARY KEY, v text);
    INSERT INTO t SELECT g, md5(g::text) FROM generate_series(1, 30000) g;
    DELETE FROM t WHERE id % 3 = 0;";

/// Far more than fits in the sockets between the server and the gate.
const BULKY_TABLE: &str = "CREATE TABLE t AS SELECT g AS id, repeat('x', 100000) AS v FROM generate_series(1, 200) g;";

/// Starts each statement that reads rows.
const READ: &str = "SELECT \"id\"";

/// Runs `change` after `passes` reads, and before the others.
fn sync_around(sandbox: &Sandbox, database: &Database, table: &str, passes: usize, change: &str) -> Outcome {
    let gate = Gate::new(database, Hold::Statement, READ, passes);
    let sync = sync_in_chunks(sandbox, &gate.url).args(["--tables", table]).spawn();
    gate.wait_until_reached();
    database.execute(change);
    gate.open();
    sync.wait().succeeds()
}

/// After such a change the old snapshot cannot be read, so the lake must equal the changed table.
#[track_caller]
fn assert_starts_again(setup: &str, table: &str, passes: usize, change: &str) {
    let (sandbox, database) = (Sandbox::new(), database(setup));
    assert_copied(&sync_around(&sandbox, &database, table, passes, change), &database, &[table]);
}

#[test]
fn writes_and_a_new_column_leave_the_snapshot_as_it_was() {
    let (sandbox, database) = (Sandbox::new(), database(TABLE));
    database.execute("CREATE TABLE before AS SELECT * FROM t");
    let change = "UPDATE t SET id = -id WHERE id % 2 = 0; DELETE FROM t WHERE id % 5 = 0; ALTER TABLE t ADD later int";
    sync_around(&sandbox, &database, "t", 2, change)
        .delta("public.t")
        .assert_equals(&database.table("public", "before"));
}

#[test]
fn vacuum_full_between_chunks() {
    assert_starts_again(TABLE, "t", 2, "VACUUM FULL t");
}

#[test]
fn truncate_before_the_first_read() {
    assert_starts_again(TABLE, "t", 0, "TRUNCATE t; INSERT INTO t VALUES (1, 'after')");
}

#[test]
fn a_rewrite_between_chunks() {
    assert_starts_again(TABLE, "t", 2, "ALTER TABLE t ALTER v TYPE text USING upper(v)");
}

#[test]
fn a_column_dropped_and_added_again_between_chunks() {
    assert_starts_again(TABLE, "t", 2, "ALTER TABLE t DROP v; ALTER TABLE t ADD v text DEFAULT 'new'");
}

#[test]
fn another_table_takes_the_name_between_chunks() {
    assert_starts_again(TABLE, "t", 2, "ALTER TABLE t RENAME TO old; CREATE TABLE t AS SELECT id, 'new' AS v FROM old");
}

#[test]
fn a_table_under_a_view_is_rewritten_or_replaced() {
    let setup = format!("{TABLE} CREATE VIEW v AS SELECT * FROM t");
    assert_starts_again(&setup, "v", 0, "ALTER TABLE t ALTER id SET NOT NULL, ADD noise float8 DEFAULT random()");
    assert_starts_again(&setup, "v", 0, "CREATE TABLE u AS TABLE t; CREATE OR REPLACE VIEW v AS TABLE u");
}

#[test]
fn a_partition_is_truncated_dropped_or_attached() {
    let view = format!("{PARTITIONED} CREATE VIEW v AS SELECT * FROM parts");
    let attach = "CREATE TABLE late AS SELECT 30000 AS id, '' AS v; ALTER TABLE late ALTER id SET NOT NULL;
                  ALTER TABLE parts ATTACH PARTITION late FOR VALUES FROM (30000) TO (30001)";
    for change in ["TRUNCATE parts_odd", "DROP TABLE parts_odd"] {
        assert_starts_again(PARTITIONED, "parts", 0, change);
    }
    for change in ["DROP TABLE parts_odd", "ALTER TABLE parts DETACH PARTITION parts_high", attach] {
        assert_starts_again(&view, "v", 0, change);
    }
}

#[test]
fn alter_table_does_not_wait_for_a_stalled_read() {
    let (sandbox, database) = (Sandbox::new(), database(BULKY_TABLE));
    let gate = Gate::new(&database, Hold::Rows, READ, 0);
    // Giving way is not a fault, so it uses up no retry.
    let sync = sandbox.sync(&gate.url, "lake").args(["--retries", "0"]).spawn();
    gate.wait_until_reached();
    assert_ne!(locks_on_t(&database), "0");
    database.execute("SET lock_timeout = '50s'; ALTER TABLE t ALTER id SET NOT NULL");
    gate.open();
    assert_copied(&sync.wait().succeeds(), &database, &["t"]);
}

#[test]
fn alter_table_does_not_wait_for_a_paused_process_while_another_watches() {
    let database = database(&format!("{BULKY_TABLE} CREATE TABLE other AS SELECT 1 AS id"));
    let start = |sandbox: &Sandbox, hold, table| {
        let gate = Gate::new(&database, hold, READ, 0);
        let sync = sandbox.sync(&gate.url, "lake").args(["--tables", table]).spawn();
        gate.wait_until_reached();
        (gate, sync)
    };
    let sandboxes = [Sandbox::new(), Sandbox::new()];
    let (gate, mut paused) = start(&sandboxes[0], Hold::Rows, "t");
    let _watching = start(&sandboxes[1], Hold::Statement, "other");
    paused.signal(Signal::Stop);
    database.execute("SET lock_timeout = '50s'; ALTER TABLE t ALTER id TYPE bigint");
    paused.signal(Signal::Continue);
    gate.open();
    assert_copied(&paused.wait().succeeds(), &database, &["t"]);
}

#[test]
fn a_locked_table_waits_its_turn_while_the_others_go_on() {
    let (sandbox, database) = (Sandbox::new(), database(TABLE));
    database.execute("CREATE TABLE free AS SELECT 1 AS id");
    let mut application = database.connect();
    application.batch_execute("BEGIN; LOCK TABLE t").unwrap();
    let sync = sync_in_chunks(&sandbox, &database.url).spawn();
    eventually("the free table is published", || sandbox.path("lake/public/free/_delta_log").exists());
    application.batch_execute("COMMIT").unwrap();
    assert_copied(&sync.wait().succeeds(), &database, &["t", "free"]);
}

#[test]
fn stopping_a_copy_ends_its_query_on_the_server() {
    let database = database("CREATE TABLE t AS SELECT 1 AS id; CREATE VIEW slow AS SELECT id FROM t, pg_sleep(600)");
    for signal in [Signal::Terminate, Signal::Kill] {
        let sandbox = Sandbox::new();
        let mut sync = sandbox.sync(&database.url, "lake").args(["--tables", "slow"]).spawn();
        eventually("the read starts", || locks_on_t(&database) != "0");
        sync.signal(signal);
        sync.wait();
        eventually("the read's lock is freed", || locks_on_t(&database) == "0");
    }
}

#[test]
fn when_the_snapshot_is_lost_changed_chunks_are_read_again() {
    let terminate = "SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity
                     WHERE datname = current_database() AND application_name = 'lakeferry'";
    // Each change leaves the count of the whole table as it was.
    for change in [
        "UPDATE t SET v = 'changed' WHERE id = 1",
        "DELETE FROM t WHERE id = 1; INSERT INTO t VALUES (0, 'moved')",
        "ALTER TYPE mood RENAME VALUE 'old' TO 'new'",
    ] {
        let setup =
            format!("{TABLE} CREATE TYPE mood AS ENUM ('old'); ALTER TABLE t ADD moods mood[] DEFAULT '{{old}}'");
        assert_starts_again(&setup, "t", 4, &format!("{change}; COMMIT; {terminate}"));
    }
}

#[test]
fn max_connections_is_kept_to() {
    let database = database(TABLE);
    for most in [1, 2] {
        let (sandbox, gate) = (Sandbox::new(), Gate::new(&database, Hold::Statement, READ, usize::MAX));
        let sync =
            sync_in_chunks(&sandbox, &gate.url).args(["--parallel", "4", "--max-connections", &most.to_string()]);
        assert_copied(&sync.run().succeeds(), &database, &["t"]);
        assert_eq!(gate.connections(), most);
    }
}

fn locks_on_t(database: &Database) -> String {
    database.value(
        "SELECT count(*) FROM pg_locks JOIN pg_stat_activity USING (pid)
         WHERE relation = 't'::regclass AND datname = current_database() AND application_name = 'lakeferry'",
    )
}
