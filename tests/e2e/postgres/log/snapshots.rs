//! A snapshot's position is exact, on the primary and on a replica.

use std::sync::atomic::{AtomicBool, Ordering};

use lakeferry_common::Cancel;
use lakeferry_common::ids::LogPosition;

use super::{Follower, database_on};
use crate::harness::{Database, PostgresOptions, PostgresServer, eventually};

/// An old image must match whole, so a change that is missed or applied twice fails at once.
const SETUP: &str = "CREATE TABLE t (id int PRIMARY KEY, n int); ALTER TABLE t REPLICA IDENTITY FULL;
    INSERT INTO t VALUES (0, 0), (1, 0)";

fn copy_under_writes(database: &Database, follower: &mut Follower) {
    follower.assert_copies(&["t"]);
    let is_done = &AtomicBool::new(false);
    std::thread::scope(|scope| {
        for id in 0..2 {
            scope.spawn(move || {
                let mut client = database.connect();
                client.batch_execute("SET synchronous_commit = on").unwrap();
                for _ in (0..20_000).take_while(|_| !is_done.load(Ordering::Relaxed)) {
                    client.batch_execute(&format!("UPDATE t SET n = n + 1 WHERE id = {id}")).unwrap();
                }
            });
        }
        for _ in 0..5 {
            follower.model.tables.values_mut().for_each(|table| table.position = LogPosition(0));
            follower.copy();
            follower.read_to_end().unwrap();
        }
        is_done.store(true, Ordering::Relaxed);
    });
    follower.assert_copies(&[]);
}

#[test]
fn a_copy_under_writes_meets_the_log_exactly() {
    for old in [false, true] {
        let primary = PostgresServer::new(PostgresOptions { old, ..PostgresOptions::default() });
        let database = database_on(&primary, SETUP);
        copy_under_writes(&database, &mut Follower::new(&database.url));
        assert_eq!(database.value("SELECT count(*) FROM pg_replication_slots"), "1");

        let standby = primary.standby(&["hot_standby_feedback=on"]);
        let mut follower = Follower::with_replica(&database.url, Some(&database.on(&standby).url));
        copy_under_writes(&database, &mut follower);
        let snapshot = follower.source.snapshot(&Cancel::default()).unwrap();
        follower.source.join(&Vec::from_iter(snapshot.token()), &Cancel::default()).unwrap();

        for wrong in [database.url.clone(), database.on(&standby).url.replace(&database.name, "postgres")] {
            let source = Follower::with_replica(&database.url, Some(&wrong)).source;
            assert!(source.snapshot(&Cancel::default()).err().unwrap().message.contains("snapshot source"));
        }
    }
}

#[test]
fn a_copy_waits_for_what_was_written_before_its_table_was_published() {
    let primary = PostgresServer::new(PostgresOptions { old: true, ..PostgresOptions::default() });
    let database = database_on(&primary, SETUP);
    let standby = primary.standby(&["hot_standby_feedback=on"]);
    let mut follower = Follower::with_replica(&database.url, Some(&database.on(&standby).url));
    follower.model.chosen = Some(Vec::new());
    follower.open().unwrap();
    let mut application = database.connect();
    application.batch_execute("BEGIN; INSERT INTO t VALUES (2, 0)").unwrap();
    follower.model.chosen = None;
    follower.open().unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| follower.copy());
        let sessions = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'lakeferry'";
        eventually("the copy has begun", || database.on(&standby).value(sessions) != "0");
        application.batch_execute("COMMIT").unwrap();
    });
    database.execute("UPDATE t SET n = 1");
    follower.assert_copies(&[]);
}
