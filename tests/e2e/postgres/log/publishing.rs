//! The job's own publication never harms the application, and the user's is checked and left alone.

use lakeferry_common::schema::TableName;
use lakeferry_common::{Cancel, ErrorKind};

use super::{Follower, NONE, database_on, databases, following, private_server, server, version};
use crate::harness::{Database, eventually};

fn published(database: &Database) -> String {
    database
        .value("SELECT coalesce(string_agg(prrelid::regclass::text, ' ' ORDER BY prrelid), '') FROM pg_publication_rel")
}

/// The statements that end the message.
fn fix(message: &str) -> &str {
    message.rsplit_once("run ").unwrap().1
}

#[test]
fn a_table_without_an_identity_is_not_published_until_it_has_one() {
    let setup = "CREATE TABLE good (id int PRIMARY KEY);
        CREATE TABLE heir () INHERITS (good);
        CREATE TABLE deferred (id int PRIMARY KEY DEFERRABLE);
        CREATE TABLE nothing (id int PRIMARY KEY);
        ALTER TABLE nothing REPLICA IDENTITY NOTHING;
        CREATE TABLE indexed (id int NOT NULL, extra int);
        CREATE UNIQUE INDEX identity ON indexed (id) INCLUDE (extra);
        ALTER TABLE indexed REPLICA IDENTITY USING INDEX identity;
        CREATE TABLE parted (id int, part int) PARTITION BY LIST (part);
        CREATE TABLE part PARTITION OF parted (PRIMARY KEY (id)) DEFAULT;";
    let write = |database: &Database| {
        for table in ["good", "heir", "deferred", "nothing", "indexed", "parted"] {
            database.execute(&format!("INSERT INTO {table} SELECT count(*) FROM {table}; UPDATE {table} SET id = id"));
        }
    };
    for database in databases(setup) {
        let mut follower = following(&database);
        assert_eq!(published(&database), "good indexed");
        assert_eq!(follower.model.tables[&TableName::new("public", "indexed")].followed.key, ["id"]);
        database.execute("DROP INDEX identity");
        follower.assert_copies(&[]);
        write(&database);
        assert_eq!(follower.failed(), ["deferred", "heir", "indexed", "nothing", "parted"]);
        follower.model.errors.values().for_each(|error| database.execute(fix(&error.message)));
        follower.assert_copies(&["deferred", "heir", "indexed", "nothing", "parted"]);
        write(&database);
        follower.assert_copies(&[]);

        follower.model.chosen = Some(vec!["heir"]);
        follower.open().unwrap();
        assert_eq!(published(&database), "heir");
    }
}

#[test]
fn what_has_no_log_is_refused() {
    let setup = "CREATE UNLOGGED TABLE fast (id int PRIMARY KEY); CREATE VIEW view AS SELECT 1;
        CREATE MATERIALIZED VIEW stored AS SELECT 1;
        CREATE TABLE virtual (n int, twice int GENERATED ALWAYS AS (n * 2) VIRTUAL);
        ALTER TABLE virtual REPLICA IDENTITY FULL";
    let database = database_on(server(false), setup);
    let mut follower = Follower::new(&database.url);
    follower.model.chosen = Some(vec!["fast", "view", "stored", "virtual"]);
    follower.assert_copies(&[]);
    assert!(["fast", "view", "stored"].iter().all(|table| follower.error(table).message.contains("another mode")));
    assert!(follower.error("virtual").message.contains("virtual generated"));
    database.execute("UPDATE virtual SET n = 1; ALTER TABLE fast SET LOGGED");
    follower.assert_copies(&["fast"]);
}

#[test]
fn a_table_that_left_the_publication_is_recopied_even_if_it_was_put_back() {
    for database in databases("CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE b (id int PRIMARY KEY)") {
        let mut follower = following(&database);
        let name = database.value("SELECT pubname FROM pg_publication");
        database.execute_each(&format!(
            "ALTER PUBLICATION {name} DROP TABLE a;\n INSERT INTO a VALUES (1);\n ALTER PUBLICATION {name} ADD TABLE a"
        ));
        follower.assert_copies(&["a"]);
        for (id, harm) in [(2, "ALTER PUBLICATION @ SET (publish = 'update')"), (3, "DROP PUBLICATION @")] {
            database.execute_each(&format!("{};\n INSERT INTO b VALUES ({id})", harm.replace('@', &name)));
            assert_eq!(follower.read_to_end().unwrap_err().kind, ErrorKind::Passing);
            follower.reader = None;
            follower.assert_copies(&["a", "b"]);
            assert!(follower.whys[0].contains("publication"));
        }
    }
}

#[test]
fn a_locked_table_holds_up_no_other() {
    let server = private_server(&[]);
    let database =
        database_on(&server, "CREATE TABLE free (id int PRIMARY KEY); CREATE TABLE locked (id int PRIMARY KEY)");
    let mut application = database.connect();
    application.batch_execute("BEGIN; LOCK locked IN SHARE MODE").unwrap();
    let mut follower = following(&database);
    assert_eq!((published(&database), follower.error("locked").kind), ("free".into(), ErrorKind::Busy));
    application.batch_execute("COMMIT").unwrap();
    eventually("the table is followed", || follower.catch_up() == ["locked"]);
}

#[test]
fn the_users_slot_and_publication_are_checked_and_never_changed() {
    let setup = "CREATE TABLE t (id int PRIMARY KEY, n int) PARTITION BY LIST (id);
        CREATE TABLE t1 (n int, id int NOT NULL);
        ALTER TABLE t ATTACH PARTITION t1 FOR VALUES IN (1);
        CREATE TABLE t2 PARTITION OF t DEFAULT;
        CREATE TABLE outside (id int PRIMARY KEY);
        CREATE TABLE filtered (id int PRIMARY KEY);
        CREATE TABLE ignored (id int PRIMARY KEY);";
    let database = database_on(server(false), setup);
    let mut follower = Follower::new(&database.url);
    let publication = "it's \"ours\\";
    (follower.options.slot, follower.options.publication) = (Some(database.name.clone()), Some(publication.into()));
    follower.model.chosen = Some(vec!["t", "outside", "filtered"]);
    let refusal = follower.open().unwrap_err().message;
    assert!(refusal.contains("CREATE PUBLICATION \"it's \"\"ours\\\""), "{refusal}");
    database.execute(fix(refusal.lines().next().unwrap()));
    database.execute(
        "CREATE PUBLICATION \"it's \"\"ours\\\" FOR TABLE t, ignored, filtered WHERE (id > 1)
         WITH (publish = 'insert', publish_via_partition_root)",
    );
    database.execute(fix(&follower.open().unwrap_err().message));
    follower.assert_copies(&["t"]);
    database.execute(
        "INSERT INTO t VALUES (1, 10), (2, 20); UPDATE t SET n = 0; INSERT INTO ignored VALUES (1); DELETE FROM t2",
    );
    follower.assert_copies(&[]);
    database.execute("TRUNCATE t1");
    follower.assert_copies(&["t"]);
    assert_eq!(follower.failed(), ["filtered", "outside"]);
    follower.model.errors.values().for_each(|error| database.execute(fix(&error.message)));
    follower.assert_copies(&["filtered", "outside"]);

    follower.reader = None;
    follower.log().release(&follower.options, &Cancel::default()).unwrap();
    assert_eq!(published(&database), "t outside filtered ignored");
    follower.assert_copies(&[]);
}

#[test]
fn whole_old_images_are_used_under_the_name_of_a_root_that_has_no_identity() {
    let setup = "CREATE TABLE t (id int, n int) PARTITION BY LIST (id); CREATE TABLE t1 PARTITION OF t DEFAULT;
        ALTER TABLE t1 REPLICA IDENTITY FULL; INSERT INTO t VALUES (1, 1), (1, 1), (2, 2);
        CREATE PUBLICATION roots FOR TABLE t WITH (publish_via_partition_root)";
    let database = database_on(server(false), setup);
    let mut follower = Follower::new(&database.url);
    follower.options.publication = Some("roots".into());
    follower.assert_copies(&["t"]);
    database.execute("UPDATE t SET n = 3 WHERE id = 1; DELETE FROM t WHERE id = 2");
    follower.assert_copies(&[]);
}

#[test]
fn autovacuum_gives_way_to_publishing() {
    let slow = ["autovacuum_naptime=1", "autovacuum_vacuum_cost_delay=100", "autovacuum_vacuum_cost_limit=1"];
    let server = private_server(&[&slow[..], &["deadlock_timeout=300ms"]].concat());
    let database =
        database_on(&server, "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t SELECT generate_series(1, 200000)");
    let locks = "SELECT count(*) FROM pg_locks WHERE relation = 't'::regclass AND mode = 'ShareUpdateExclusiveLock'";
    eventually("autovacuum has the table", || database.value(locks) == "1");
    Follower::new(&database.url).open().unwrap();
    assert_eq!(published(&database), "t");
}

#[test]
fn a_publication_of_all_tables_brings_new_ones() {
    for database in databases("CREATE TABLE a (id int PRIMARY KEY); CREATE PUBLICATION everything FOR ALL TABLES") {
        let mut follower = Follower::new(&database.url);
        follower.options.publication = Some("everything".into());
        follower.assert_copies(&["a"]);
        database.execute("CREATE TABLE b (id int PRIMARY KEY); INSERT INTO a VALUES (1); INSERT INTO b VALUES (1)");
        follower.assert_copies(&["b"]);
        database.execute("UPDATE b SET id = 2");
        follower.assert_copies(&[]);
    }
}

#[test]
fn the_statements_that_check_gives_are_enough() {
    for database in databases("CREATE TABLE t (id int PRIMARY KEY)") {
        let (role, cancel) = (&database.name, &Cancel::default());
        database.execute(&format!(
            "CREATE ROLE {role} LOGIN PASSWORD 'word'; ALTER ROLE {role} SET default_transaction_read_only = on"
        ));
        let mut follower = Follower::new(&database.url_as(role, "word"));
        follower.log().release(&follower.options, cancel).unwrap();
        let check = |follower: &Follower| {
            follower.log().check(&follower.options, &[TableName::new("public", "t")], cancel).unwrap()
        };
        let readiness = check(&follower);
        assert_eq!((readiness.server.len(), readiness.tables.len()), (2, 1), "on {}", version(&database));
        assert_eq!(follower.open().unwrap_err().message, readiness.server.join("\n"));
        let problems = readiness.server.iter().chain(readiness.tables.values().map(|error| &error.message));
        problems.for_each(|problem| database.execute(fix(problem)));
        assert_eq!(check(&follower), Default::default());
        follower.assert_copies(&["t"]);
        database.execute("INSERT INTO t VALUES (1)");
        follower.assert_copies(&NONE);
    }
}

#[test]
fn check_names_each_setting_in_the_servers_own_way() {
    let server = private_server(&["wal_level=replica", "max_replication_slots=1", "max_wal_senders=1"]);
    let database = database_on(&server, "CREATE ROLE plain LOGIN PASSWORD 'word'");
    let follower = Follower::new(&database.url_as("plain", "word"));
    let problems = || follower.log().check(&follower.options, &[], &Cancel::default()).unwrap().server.join("\n");
    for setting in ["wal_level = logical", "max_replication_slots = 10", "max_wal_senders = 10"] {
        assert!(problems().contains(&format!("ALTER SYSTEM SET {setting};")), "{}", problems());
    }
    follower.log().release(&follower.options, &Cancel::default()).unwrap();
    database.execute("CREATE ROLE rds_replication");
    assert!(
        problems().contains("rds.logical_replication = 1")
            && problems().contains("GRANT rds_replication TO \"plain\";")
    );
}
