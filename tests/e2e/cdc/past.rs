//! Soft deletes and history.

use serde_json::{Value, json};

use super::job::{Job, assert_only_streamed};
use super::server::drop_slots;
use super::{LARGE, error_of, with_event};

const TABLES: &str = "
    CREATE TABLE t (id int PRIMARY KEY, v text, body text);
    INSERT INTO t SELECT g, 'first', large(g) FROM generate_series(1, 6) g;
    CREATE TABLE keyless (id int, v text, body text); ALTER TABLE keyless REPLICA IDENTITY FULL;
    INSERT INTO keyless SELECT * FROM t UNION ALL SELECT * FROM t WHERE id < 4;
    CREATE SCHEMA past";

fn job(deletes: &str, options: &[&str]) -> Job {
    let job =
        Job::new(&[LARGE, TABLES].concat()).with(&["--tables", r"public\..*", "--deletes", deletes]).with(options);
    job.sync();
    job
}

/// The rows that meet `condition` are those of `source`.
#[track_caller]
fn assert_rows(job: &Job, table: &str, condition: &str, source: &str) {
    let rows = job.table(table).seen_through(&format!("SELECT id, v, body FROM t WHERE {condition}"));
    rows.assert_equals(&job.database.query(&format!("SELECT id, v, body FROM {source}")));
}

#[track_caller]
fn sync_without_copying(job: &Job, script: &str) {
    job.database.execute_each(script);
    assert_only_streamed(&job.sync(), &[]);
}

fn marks(job: &Job) -> Value {
    job.table("t").sql("SELECT id, v, _deleted FROM t ORDER BY id")
}

#[test]
fn a_soft_delete_keeps_the_rows_last_values() {
    for options in [&[][..], &["--batch-rows", "1"]] {
        let job = job("soft", options);
        sync_without_copying(
            &job,
            "DELETE FROM t WHERE id IN (1, 2);
             INSERT INTO t VALUES (2, 'again', large(2)); UPDATE t SET v = 'last' WHERE id = 3;
             DELETE FROM t WHERE id = 3; UPDATE t SET id = 40 WHERE id = 4; UPDATE t SET v = 'edited' WHERE id = 5;
             INSERT INTO t VALUES (7, 'brief', large(7));
             DELETE FROM t WHERE id = 7",
        );
        let expected = json!([
            [1, "first", true],
            [2, "again", false],
            [3, "last", true],
            [4, "first", true],
            [5, "edited", false],
            [6, "first", false],
            [7, "brief", true],
            [40, "first", false]
        ]);
        assert_eq!(marks(&job), expected, "{options:?}");
        assert_rows(&job, "t", "NOT _deleted", "t");
        let bodies = "SELECT g AS id, large(g) AS body FROM unnest('{1,3,4,7}'::int[]) g";
        job.table("t").seen_through("SELECT id, body FROM t WHERE _deleted").assert_equals(&job.database.query(bodies));
        assert_eq!(job.table("t").sql("SELECT id FROM t WHERE _deleted <> (_deleted_at IS NOT NULL)"), json!([]));
    }
}

#[test]
fn soft_deletes_outlast_a_recopy_and_a_truncate_and_keep_their_commit_time() {
    let job = job("soft", &[]);
    sync_without_copying(&job, "DELETE FROM t WHERE id = 1; CREATE TABLE past.first AS SELECT 1 AS id");
    let first = job.database.query("SELECT id, pg_xact_commit_timestamp(xmin) AS _deleted_at FROM past.first");
    let first_mark = job.table("t").seen_through("SELECT id, _deleted_at FROM t WHERE id = 1");
    first_mark.assert_equals(&first);

    drop_slots(&job.database);
    job.database.execute("DELETE FROM t WHERE id IN (2, 5, 6); UPDATE t SET v = 'unseen' WHERE id = 3");
    assert_eq!(with_event(&job.sync(), "recopied"), ["keyless", "t"]);
    assert_rows(&job, "t", "NOT _deleted", "t");

    sync_without_copying(&job, "TRUNCATE t; INSERT INTO t VALUES (4, 'after')");
    let kept = |id, v| json!([id, v, true]);
    let expected = json!([
        kept(1, "first"),
        kept(2, "first"),
        kept(3, "unseen"),
        [4, "after", false],
        kept(5, "first"),
        kept(6, "first")
    ]);
    assert_eq!(marks(&job), expected);
    first_mark.assert_equals(&first);
}

#[test]
fn a_soft_delete_marks_one_copy_of_a_duplicate() {
    let job = job("soft", &[]);
    for id in [1, 1, 2] {
        let one = format!("ctid = (SELECT min(ctid) FROM keyless WHERE id = {id})");
        sync_without_copying(&job, &format!("DELETE FROM keyless WHERE {one}"));
        assert_rows(&job, "keyless", "NOT _deleted", "keyless");
    }
    sync_without_copying(&job, "UPDATE keyless SET v = 'edited' WHERE id = 4");
    assert_rows(&job, "keyless", "NOT _deleted", "keyless");
    assert_eq!(
        job.table("keyless").sql("SELECT id FROM t WHERE _deleted AND id < 4 ORDER BY id"),
        json!([[1], [1], [2]])
    );
}

const TRANSACTIONS: [&str; 7] = [
    "UPDATE @ SET v = 'second' WHERE id IN (1, 2)",
    "UPDATE @ SET v = 'unseen' WHERE id = 1; UPDATE @ SET v = 'third' WHERE id = 1; DELETE FROM @ WHERE id = 2",
    "INSERT INTO @ VALUES (2, 'again', large(22)), (7, 'unseen', NULL); DELETE FROM @ WHERE id = 7",
    "UPDATE @ SET id = 30 WHERE id = 3; DELETE FROM @ WHERE ctid = (SELECT min(ctid) FROM @ WHERE id = 1)",
    "UPDATE @ SET id = 3 WHERE id = 4; UPDATE @ SET v = 'moved' WHERE id IN (2, 30)",
    "TRUNCATE @; INSERT INTO @ VALUES (5, 'after', large(55)), (8, 'after', NULL)",
    "UPDATE @ SET v = 'last' WHERE id = 5",
];

#[test]
fn history_shows_the_table_as_it_was_after_each_transaction() {
    for syncs_after in [&[6][..], &[0, 3, 4, 6]] {
        let job = job("history", &[]);
        for (number, transaction) in TRANSACTIONS.iter().enumerate() {
            let change = |table| {
                format!("{}; CREATE TABLE past.{table}_{number} AS TABLE {table};", transaction.replace('@', table))
            };
            job.database.execute(&["t", "keyless"].map(change).concat());
            if syncs_after.contains(&number) {
                sync_without_copying(&job, "");
            }
        }
        for number in 0..TRANSACTIONS.len() {
            let time = job.database.value(&format!("SELECT pg_xact_commit_timestamp(xmin) FROM past.t_{number}"));
            let valid = format!("_valid_from <= '{time}:00' AND (_valid_to IS NULL OR _valid_to > '{time}:00')");
            for table in ["t", "keyless"] {
                assert_rows(&job, table, &valid, &format!("past.{table}_{number}"));
            }
        }
        assert_rows(&job, "t", "_valid_to IS NULL", "t");
        let odd = "SELECT id FROM t WHERE v = 'unseen' OR _valid_to <= _valid_from OR _valid_from IS NULL";
        assert_eq!((job.table("t").sql(odd), job.table("t").count()), (json!([]), 17));
    }
}

#[test]
fn a_recopy_adds_only_the_difference_to_history() {
    let job = job("history", &[]);
    sync_without_copying(&job, "UPDATE t SET v = 'second' WHERE id = 1");
    drop_slots(&job.database);
    job.database.execute(
        "UPDATE t SET v = 'changed' WHERE id = 2; DELETE FROM t WHERE id IN (3, 5, 6); INSERT INTO t VALUES (7, 'new');
         DELETE FROM keyless WHERE ctid = (SELECT min(ctid) FROM keyless WHERE id = 1); INSERT INTO keyless TABLE t",
    );
    assert_eq!(with_event(&job.sync(), "recopied"), ["keyless", "t"]);
    let versions = "SELECT id, v, _valid_to IS NULL FROM t WHERE id NOT IN (5, 6) ORDER BY id, _valid_from";
    let expected = json!([
        [1, "first", false],
        [1, "second", true],
        [2, "first", false],
        [2, "changed", true],
        [3, "first", false],
        [4, "first", true],
        [7, "new", true]
    ]);
    assert_eq!((job.table("t").sql(versions), job.table("keyless").count()), (expected.clone(), 13));

    job.steer(&["resync"]).succeeds();
    job.sync();
    assert_eq!((job.table("t").sql(versions), job.table("keyless").count()), (expected, 13));
    for table in ["t", "keyless"] {
        assert_rows(&job, table, "_valid_to IS NULL", table);
    }
}

#[test]
fn a_dropped_column_stays_and_makes_way_for_its_name() {
    for (deletes, is_current) in [("soft", "NOT _deleted"), ("history", "_valid_to IS NULL")] {
        let job = job(deletes, &[]);
        sync_without_copying(&job, "DELETE FROM t WHERE id = 1;\nALTER TABLE t DROP v; ALTER TABLE keyless DROP v");
        assert_eq!(job.table("t").sql("SELECT v FROM t WHERE id = 1"), json!([["first"]]));
        job.database.execute_each(
            "DELETE FROM keyless WHERE id = 5;
             ALTER TABLE t ADD v int; ALTER TABLE keyless ADD v int;
             UPDATE t SET v = 2 WHERE id = 2; UPDATE keyless SET v = 2 WHERE id = 2",
        );
        job.sync();
        assert_eq!(job.table("t").sql("SELECT v_dropped, v FROM t WHERE id = 1"), json!([["first", null]]));
        for table in ["t", "keyless"] {
            assert_rows(&job, table, is_current, table);
        }
    }
}

#[test]
fn giving_up_the_past_needs_take_over() {
    let mut job = Job::new(&[LARGE, TABLES].concat()).copied();
    job.try_sync(&["--deletes", "soft"]).succeeds();
    job.database.execute("DELETE FROM t WHERE id = 1");
    job.try_sync(&["--deletes", "soft"]).succeeds();
    for deletes in ["hard", "history"] {
        assert!(error_of(&job.try_sync(&["--deletes", deletes]).fails(1, "public.t"), "t").contains("--take-over"));
    }
    assert_eq!(marks(&job)[0], json!([1, "first", true]));
    job.options.push("--take-over".into());
    job.change("");
}

#[test]
fn a_recopy_knows_a_renamed_column_from_a_new_one_of_an_old_name() {
    let setup = "CREATE TABLE renamed (id int PRIMARY KEY, v int); INSERT INTO renamed VALUES (1, 10), (2, 20);
                 CREATE TABLE reused (LIKE renamed INCLUDING ALL); INSERT INTO reused TABLE renamed";
    for deletes in ["soft", "history"] {
        let job = Job::new(setup).with(&["--deletes", deletes]);
        job.sync();
        sync_without_copying(
            &job,
            "DELETE FROM renamed WHERE id = 1; DELETE FROM reused WHERE id = 1;\nALTER TABLE reused DROP v",
        );
        job.database.execute(
            "ALTER TABLE renamed RENAME v TO w; ALTER TABLE renamed ALTER id TYPE bigint;
             ALTER TABLE reused ADD v uuid DEFAULT gen_random_uuid()",
        );
        assert_eq!(with_event(&job.sync(), "recopied"), ["renamed", "reused"]);
        let (renamed, reused) = (job.table("renamed"), job.table("reused"));
        assert!(renamed.describe().columns.iter().all(|(name, _)| name != "v"), "{deletes}");
        assert_eq!(renamed.sql("SELECT id, w FROM t ORDER BY id"), json!([[1, 10], [2, 20]]), "{deletes}");
        assert_eq!(reused.sql("SELECT v_dropped, v FROM t WHERE id = 1"), json!([[10, null]]), "{deletes}");
    }
}

#[track_caller]
fn assert_append_and_merge_are_refused(name: &str) {
    for deletes in ["soft", "history"] {
        let job = job(deletes, &[]);
        let version = job.table("t").describe().version;
        job.database.execute("INSERT INTO t VALUES (7, 'new')");
        for mode in ["append", "merge"] {
            let sync = job.sandbox.sync(&job.source, &job.lake).args(["--tables", "t", "--mode", mode, "--name", name]);
            sync.run().fails(1, "holds the past");
        }
        assert_eq!(job.table("t").describe().version, version);
    }
}

#[test]
fn other_modes_do_not_write_into_a_table_that_keeps_its_past() {
    assert_append_and_merge_are_refused("job");
}
