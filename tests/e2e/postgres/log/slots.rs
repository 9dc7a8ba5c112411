//! Who has the slot, and whether its log goes on from the bookmark.

use std::time::Duration;

use lakeferry_common::ids::{LogPosition, RunId};
use lakeferry_common::{Cancel, ErrorKind};

use super::{Follower, database_on, databases, following, private_server, server};
use crate::harness::{Database, eventually};

const SETUP: &str = "CREATE TABLE t (id int); ALTER TABLE t REPLICA IDENTITY FULL; INSERT INTO t VALUES (0)";

fn slots(database: &Database, output: &str) -> String {
    database.value(&format!("SELECT {output} FROM pg_replication_slots WHERE database = current_database()"))
}

#[test]
fn a_dropped_reader_has_released_and_let_go_and_release_removes_all() {
    for database in databases(SETUP) {
        let mut follower = following(&database);
        database.execute("CREATE SEQUENCE other; INSERT INTO t VALUES (1)");
        follower.assert_copies(&[]);
        let retention = follower.reader.take().unwrap().retention();
        let shown = &follower.bookmark.as_ref().unwrap().shown;
        let expected = format!("{} f {shown}", retention.slot.unwrap());
        assert_eq!(slots(&database, "concat_ws(' ', slot_name, active, confirmed_flush_lsn)"), expected);
        assert!(retention.owns_slot && retention.retained_bytes > 0 && retention.warning.is_none());
        follower.log().release(&follower.options, &Cancel::default()).unwrap();
        assert_eq!(slots(&database, "count(*) + (SELECT count(*) FROM pg_publication)"), "0");
    }
}

#[test]
fn a_live_reader_is_thrown_off_only_by_its_own_run() {
    let database = database_on(server(false), SETUP);
    let mut first = following(&database);
    let mut second = Follower::new(&database.url);
    assert!(second.open().unwrap_err().message.contains("runs may not overlap"));
    database.execute("INSERT INTO t VALUES (1)");
    first.assert_copies(&[]);

    (second.options.run, second.bookmark) = (first.options.run, first.bookmark.clone());
    second.model = std::mem::take(&mut first.model);
    second.assert_copies(&[]);
    assert_eq!(first.read(LogPosition(u64::MAX)).unwrap_err().kind, ErrorKind::Passing);
    first.options.run = RunId::random();
    assert!(first.log().release(&first.options, &Cancel::default()).is_err());
}

#[test]
fn a_reader_that_is_not_reading_keeps_replying() {
    let database = database_on(server(false), SETUP);
    let _follower = following(&database);
    let replied = || {
        database.value(
            "SELECT reply_time FROM pg_stat_replication JOIN pg_stat_activity USING (pid)
             WHERE datname = current_database()",
        )
    };
    std::thread::sleep(Duration::from_millis(100));
    let first = replied();
    eventually("it replies again", || replied() != first);
}

#[test]
fn a_slot_that_is_gone_or_ahead_means_a_recopy() {
    for database in databases(SETUP) {
        let mut follower = following(&database);
        for (harm, why) in [
            ("pg_drop_replication_slot(slot_name)", "missing"),
            ("pg_replication_slot_advance(slot_name, pg_current_wal_lsn())", "moved past"),
        ] {
            follower.reader = None;
            database.execute("SET synchronous_commit = on; INSERT INTO t VALUES (1)");
            slots(&database, harm);
            follower.assert_copies(&["t"]);
            assert!(follower.whys[0].contains(why), "{:?}", follower.whys);
        }
    }
}

#[test]
fn a_slot_near_its_limit_warns_and_an_invalidated_one_means_a_recopy() {
    let server = private_server(&["max_slot_wal_keep_size=32MB"]);
    let database = database_on(&server, SETUP);
    let mut follower = following(&database);
    let fill_segment = || database.execute("INSERT INTO t VALUES (1); SELECT pg_switch_wal()");
    (0..3).for_each(|_| fill_segment());
    follower.open().unwrap();
    assert!(follower.reader.take().unwrap().retention().warning.unwrap().contains("max_slot_wal_keep_size"));
    fill_segment();
    database.execute("CHECKPOINT");
    follower.assert_copies(&["t"]);
    assert!(follower.whys[0].contains("invalidated"));
}

#[test]
fn a_restart_gives_no_duplicate_and_another_server_a_stop() {
    let server = private_server(&["synchronous_standby_names=*", "synchronous_commit=local"]);
    let database = database_on(&server, SETUP);
    let mut follower = following(&database);
    database.execute("INSERT INTO t VALUES (1)");
    follower.assert_copies(&[]);
    server.crash();
    server.start();
    follower.open().unwrap();
    database.execute("INSERT INTO t VALUES (2)");
    follower.assert_copies(&[]);

    // The server does not wait for a reader that has released less than it has read.
    database.execute("INSERT INTO t VALUES (3)");
    std::thread::scope(|scope| {
        scope.spawn(|| server.stop());
        let mut sink = super::model::Sink {
            model: &mut Default::default(),
            log: follower.source.log().unwrap(),
            until: LogPosition(u64::MAX),
        };
        let error = follower.reader.as_mut().unwrap().read(&mut sink, &Cancel::default()).unwrap_err();
        assert_eq!(error.kind, ErrorKind::Passing, "{error}");
    });
    server.start();
    follower.reader = None;
    follower.assert_copies(&[]);

    server.replace(&database);
    assert!(follower.open().unwrap_err().message.contains("lakeferry job resync"));
    assert_eq!(slots(&database, "count(*)"), "0");
}

#[test]
fn a_promoted_standby_is_followed_only_if_it_has_all_that_was_read() {
    let primary = private_server(&[]);
    let database = database_on(&primary, SETUP);
    let mut follower = following(&database);
    let standby = primary.standby(&[]);
    let promoted = database.on(&standby);
    let mut moved = Follower::new(&promoted.url);
    assert!(moved.open().unwrap_err().message.contains("standby"));
    moved.log().release(&moved.options, &Cancel::default()).unwrap();
    promoted.execute("SELECT pg_promote()");
    promoted.execute("INSERT INTO t SELECT generate_series(1, 1000)");
    let before = follower.bookmark.clone();
    database.execute("INSERT INTO t VALUES (1); SELECT pg_switch_wal()");
    follower.assert_copies(&[]);

    moved.bookmark = follower.bookmark.clone();
    assert!(moved.open().unwrap_err().message.contains("failed over"));
    moved.bookmark = before;
    moved.assert_copies(&["t"]);
}

#[test]
fn an_open_that_is_cancelled_leaves_nothing() {
    let server = private_server(&[]);
    let database = database_on(&server, SETUP);
    let mut application = database.connect();
    application.batch_execute("BEGIN; INSERT INTO t VALUES (1)").unwrap();
    let (follower, cancel) = (Follower::new(&database.url), Cancel::default());
    let (source, options) = (&follower.source, &follower.options);
    std::thread::scope(|scope| {
        let opening = scope.spawn(|| source.log().unwrap().open(options, None, &cancel).err().unwrap().kind);
        eventually("it has begun", || database.value("SELECT count(*) FROM pg_publication") == "1");
        cancel.cancel();
        assert_eq!(opening.join().unwrap(), ErrorKind::Cancelled);
    });
    assert_eq!(slots(&database, "count(*) + (SELECT count(*) FROM pg_publication)"), "0");
}
