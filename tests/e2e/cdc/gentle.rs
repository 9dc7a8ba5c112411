//! What the job must not do to the application and its server.

use super::job::{Job, assert_only_streamed, interrupt};
use super::server::Server;
use super::{CHANGE_PAIR, PAIR};
use crate::harness::*;

/// A partition does not inherit its root's identity.
#[test]
fn a_new_partition_without_an_identity_takes_updates() {
    let job = Job::new(
        "CREATE TABLE t (n int) PARTITION BY LIST (n); CREATE TABLE one PARTITION OF t FOR VALUES IN (1);
         ALTER TABLE t REPLICA IDENTITY FULL; ALTER TABLE one REPLICA IDENTITY FULL; INSERT INTO t VALUES (1)",
    );
    let job = job.copied();
    job.database.execute_each(
        "CREATE TABLE rest PARTITION OF t DEFAULT;
         INSERT INTO t VALUES (2), (3);
         UPDATE t SET n = 4 WHERE n = 2; DELETE FROM t WHERE n = 3",
    );
    job.try_sync(&[]).fails(1, "REPLICA IDENTITY FULL");
    job.change("ALTER TABLE rest REPLICA IDENTITY FULL");
}

/// PostgreSQL 18 refuses updates where the identity has a generated column that is not published.
#[test]
fn generated_columns_in_an_identity_leave_the_table_writable() {
    let stored = "CREATE TABLE whole (n int, twice int GENERATED ALWAYS AS (n * 2) STORED);
                  CREATE TABLE keyed (n int, twice int GENERATED ALWAYS AS (n * 2) STORED PRIMARY KEY);
                  ALTER TABLE whole REPLICA IDENTITY FULL;
                  INSERT INTO whole VALUES (1), (1), (2); INSERT INTO keyed VALUES (1), (2), (3)";
    let writes = "UPDATE whole SET n = 5 WHERE ctid = '(0,1)'; DELETE FROM whole WHERE n = 2;
                  UPDATE keyed SET n = 5 WHERE n = 1; DELETE FROM keyed WHERE n = 2";
    Job::new(stored).copied().stream(writes);

    let old = Server::private(PostgresOptions { old: true, ..Default::default() });
    let virtual_ones = stored.replace("STORED PRIMARY KEY", "VIRTUAL, PRIMARY KEY (n)").replace("STORED", "VIRTUAL");
    for job in [Job::on(old, "", stored), Job::new(&virtual_ones)] {
        job.try_sync(&[]);
        job.database.execute(writes);
        // The log cannot serve each of them, and a table that is refused must say why.
        let outcome = job.try_sync(&[]);
        for table in ["whole", "keyed"] {
            match outcome.table(&format!("public.{table}")).error {
                Some(error) => assert!(error.contains("generated"), "{error}"),
                None => job.assert_holds(table, &format!("TABLE {table}")),
            }
        }
    }
}

#[test]
fn a_locked_table_holds_up_neither_the_others_nor_the_application() {
    let job = Job::new(PAIR).copied();
    let following = job.follow(&[]);
    let mut migration = job.database.connect();
    job.database.execute("UPDATE a SET v = 'before the lock' WHERE id = 1");
    migration
        .batch_execute("BEGIN; ALTER TABLE a ADD extra int DEFAULT 1; UPDATE a SET extra = 2 WHERE id = 2")
        .unwrap();
    job.database.execute("UPDATE b SET v = 'during the lock' WHERE id = 1");
    job.catch_up();
    job.assert_holds("b", "TABLE b");
    assert_eq!(job.database.value("SELECT count(*) FROM pg_locks WHERE NOT granted"), "0");
    migration.batch_execute("COMMIT").unwrap();
    job.assert_equal(&job.catch_up());
    assert_only_streamed(&interrupt(following).succeeds(), &[]);
}

#[test]
fn a_recopy_that_waits_for_an_open_transaction_lets_the_others_go_on() {
    let job = Job::new(PAIR).copied();
    let _following = job.follow(&[]);
    let mut open = job.database.connect();
    open.batch_execute("BEGIN; UPDATE a SET v = 'straddles' WHERE id = 10").unwrap();
    job.steer(&["resync", "--tables", "a"]).succeeds();
    for _ in 0..2 {
        job.database.execute(CHANGE_PAIR);
        eventually("the other table goes on", || job.table("b").differences(&job.database.query("TABLE b")).is_empty());
    }
    open.batch_execute("COMMIT").unwrap();
    job.assert_equal(&job.catch_up());
}

#[test]
fn every_session_is_named_and_an_idle_job_holds_no_snapshot() {
    let job = Job::new(PAIR);
    let following = job.follow(&[]);
    let sessions = |condition: &str| {
        job.database.value(&format!(
            "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()
               AND backend_type IN ('client backend', 'walsender') AND {condition}"
        ))
    };
    assert_ne!(sessions("true"), "0");
    eventually("only named sessions remain", || sessions("application_name NOT LIKE 'lakeferry%'") == "0");
    eventually("vacuum is not held back", || {
        sessions("(backend_xmin IS NOT NULL OR xact_start IS NOT NULL) AND state <> 'active'") == "0"
    });
    assert_eq!(job.slots("count(*)"), "1");
    job.assert_equal(&interrupt(following).succeeds());
    eventually("all its sessions end", || sessions("true") == "0");
}

#[test]
fn a_job_warns_before_the_server_gives_up_its_slot() {
    let server = Server::private(PostgresOptions { settings: &["max_slot_wal_keep_size=128MB"], ..Default::default() });
    let job = Job::on(server, "", PAIR).copied();
    job.database.execute_each(&"UPDATE a SET v = v || '.';\nSELECT pg_switch_wal();\n".repeat(8));
    assert!(job.stream("").says("max_slot_wal_keep_size"));
}
