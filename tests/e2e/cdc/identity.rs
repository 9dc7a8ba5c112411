//! How the log names a row, and the large values that it leaves out.

use serde_json::json;

use super::job::{Job, interrupt};
use super::{LARGE, PAIR, error_of, statement_in, with_event};
use crate::harness::eventually;

const DOCUMENTS: &str = "
    CREATE TABLE docs (id int PRIMARY KEY, n int, a text, b text);
    INSERT INTO docs SELECT g, 0, large(g), large(-g) FROM generate_series(1, 20) g;
    CREATE TABLE long_key (id text PRIMARY KEY, n int, body text);
    ALTER TABLE long_key ALTER id SET STORAGE EXTERNAL;
    INSERT INTO long_key SELECT left(large(g), 2400), g, large(-g) FROM generate_series(1, 5) g";

const MOVES: &str = "
    -- A chain, over several transactions and within one.
    UPDATE docs SET id = 101 WHERE id = 1;
    UPDATE docs SET id = 102, a = large('chain'::text) WHERE id = 101;
    UPDATE docs SET id = 103 WHERE id = 102; UPDATE docs SET id = 104, n = 1 WHERE id = 103;
    -- A swap, and a rotation of three.
    UPDATE docs SET id = -1 WHERE id = 2; UPDATE docs SET id = 2 WHERE id = 3; UPDATE docs SET id = 3 WHERE id = -1;
    UPDATE docs SET id = -1 WHERE id = 4; UPDATE docs SET id = 4 WHERE id = 5;
    UPDATE docs SET id = 5 WHERE id = 6; UPDATE docs SET id = 6 WHERE id = -1;
    -- Onto a deleted key, away from a key that is used again, there and back, and away to be deleted.
    DELETE FROM docs WHERE id = 7; UPDATE docs SET id = 7 WHERE id = 8;
    UPDATE docs SET id = 109 WHERE id = 9; INSERT INTO docs VALUES (9, 1, large(99), NULL);
    UPDATE docs SET n = 2 WHERE id IN (9, 109);
    UPDATE docs SET id = 110 WHERE id = 10; UPDATE docs SET id = 10 WHERE id = 110;
    UPDATE docs SET id = 111 WHERE id = 11; DELETE FROM docs WHERE id = 111;
    INSERT INTO docs VALUES (30, 0, large(30), large(31)); UPDATE docs SET id = 31 WHERE id = 30;
    UPDATE docs SET id = id, n = 3 WHERE id = 12;
    UPDATE long_key SET n = 10 WHERE n = 1;
    UPDATE long_key SET id = left(large(22), 2400) WHERE n = 2;
    UPDATE long_key SET n = 20 WHERE n = 2;
    UPDATE long_key SET id = 'short' WHERE n = 3;
    DELETE FROM long_key WHERE n = 4";

#[test]
fn omitted_values_follow_their_row_through_key_changes() {
    for options in [
        &["--apply", "single"][..],
        &["--apply", "by-table", "--batch-rows", "1"],
        &["--apply", "by-hash", "--parallel", "4"],
        &["--deletion-vectors", "false", "--partition-by", "n"],
    ] {
        eprintln!("{options:?}");
        let job = Job::new(&[LARGE, DOCUMENTS].concat()).with(options).copied();
        job.stream(MOVES);
        job.assert_holds("docs", "TABLE docs");
    }
}

#[test]
fn the_counts_are_net() {
    let outcome = Job::new(PAIR).copied().stream(
        "INSERT INTO a VALUES (30, 'gone'), (31, 'kept');
         DELETE FROM a WHERE id = 30; UPDATE a SET v = 'twice' WHERE id IN (1, 31);
         UPDATE a SET id = id, v = 'thrice' WHERE id = 1;
         UPDATE a SET id = 32 WHERE id = 2;
         UPDATE a SET v = 'doomed' WHERE id = 3; DELETE FROM a WHERE id = 3",
    );
    let (a, b) = (outcome.table("public.a"), outcome.table("public.b"));
    assert_eq!((a.counts(), a.rows_source, a.rows_target), ([2, 1, 2], None, Some(20)));
    assert_eq!((b.counts(), b.rows_target), ([0; 3], Some(20)));
}

#[test]
fn rows_are_matched_by_an_index_or_as_a_whole() {
    let setup = "
        CREATE TABLE by_index (id int PRIMARY KEY, code text NOT NULL, extra int, body text);
        CREATE UNIQUE INDEX by_code ON by_index (code) INCLUDE (extra);
        ALTER TABLE by_index REPLICA IDENTITY USING INDEX by_code;
        INSERT INTO by_index SELECT g, 'c' || g, g, large(g) FROM generate_series(1, 6) g;
        CREATE TABLE included (id int, extra int, PRIMARY KEY (id) INCLUDE (extra));
        INSERT INTO included SELECT g, g FROM generate_series(1, 3) g;
        CREATE TABLE deferred (id int PRIMARY KEY DEFERRABLE INITIALLY DEFERRED, v text, body text);
        ALTER TABLE deferred REPLICA IDENTITY FULL;
        INSERT INTO deferred SELECT g, 'v' || g, large(g) FROM generate_series(1, 6) g;
        CREATE TABLE keyless (n int, body text);
        ALTER TABLE keyless REPLICA IDENTITY FULL;
        INSERT INTO keyless SELECT nullif(g % 2, 0), large(g % 2) FROM generate_series(1, 6) g";
    let job = Job::new(&[LARGE, setup].concat()).copied();
    job.stream(
        "UPDATE by_index SET id = 10 WHERE id = 1; UPDATE by_index SET extra = 20 WHERE id = 2;
         UPDATE by_index SET code = 'moved' WHERE id = 3; DELETE FROM by_index WHERE id = 4;
         UPDATE by_index SET extra = NULL WHERE id = 5; DELETE FROM by_index WHERE id = 5;
         UPDATE included SET extra = 0 WHERE id = 1; DELETE FROM included WHERE id = 2;
         UPDATE deferred SET id = id + 1;
         INSERT INTO deferred VALUES (3, 'twin', NULL); DELETE FROM deferred WHERE id = 3 AND v <> 'twin';
         INSERT INTO deferred VALUES (4, 'brief', NULL); DELETE FROM deferred WHERE v = 'brief';
         UPDATE keyless SET n = 7 WHERE ctid = (SELECT min(ctid) FROM keyless WHERE n IS NULL);
         DELETE FROM keyless WHERE ctid = (SELECT min(ctid) FROM keyless WHERE n = 1)",
    );
    // The changes on either side of a new identity name their rows differently.
    job.change(
        "UPDATE by_index SET code = 'before' WHERE id = 2;
         ALTER TABLE by_index REPLICA IDENTITY DEFAULT;
         UPDATE by_index SET code = 'after', id = 60 WHERE id = 6; DELETE FROM by_index WHERE id = 10;
         DELETE FROM included WHERE id = 1;
         ALTER TABLE included DROP CONSTRAINT included_pkey, ADD PRIMARY KEY (extra);
         UPDATE included SET id = 9",
    );
    job.stream("DELETE FROM by_index WHERE id = 2; UPDATE included SET id = 10");
}

#[test]
fn a_table_without_an_identity_fails_alone_and_stays_writable() {
    const UNUSABLE: [&str; 4] = ["bare", "deferred", "nothing", "parted"];
    let job = Job::new(
        "CREATE TABLE good (id int PRIMARY KEY); CREATE TABLE bare (id int);
         CREATE TABLE deferred (id int PRIMARY KEY DEFERRABLE);
         CREATE TABLE nothing (id int PRIMARY KEY); ALTER TABLE nothing REPLICA IDENTITY NOTHING;
         CREATE TABLE parted (id int) PARTITION BY LIST (id); ALTER TABLE parted REPLICA IDENTITY FULL;
         CREATE TABLE leaf PARTITION OF parted DEFAULT",
    );
    let write = |table| {
        format!(
            "INSERT INTO {table} VALUES (0); UPDATE {table} SET id = (SELECT max(id) + 1 FROM {table}) WHERE id = 0;"
        )
    };
    let writes = UNUSABLE.map(write).concat() + &write("good") + "DELETE FROM bare WHERE id = 1";
    job.try_sync(&[]).fails(1, "REPLICA IDENTITY");
    job.database.execute(&writes);
    let outcome = job.try_sync(&[]).fails(1, "REPLICA IDENTITY");
    job.assert_holds("good", "TABLE good");

    for table in UNUSABLE {
        job.database.execute(statement_in(&error_of(&outcome, table), "ALTER TABLE"));
    }
    job.change("");
    job.stream(&writes);
}

#[test]
fn a_table_that_loses_its_identity_is_writable_again_after_the_next_run() {
    let job = Job::new(PAIR).copied();
    job.database.execute("ALTER TABLE a DROP CONSTRAINT a_pkey");
    let error = error_of(&job.try_sync(&[]).fails(1, "REPLICA IDENTITY"), "a");
    job.database.execute("UPDATE a SET v = 'unseen' WHERE id < 5; DELETE FROM a WHERE id = 9");
    job.database.execute(statement_in(&error, "ALTER TABLE"));
    assert_eq!(with_event(&job.change(""), "recopied"), ["a"]);
}

#[test]
fn a_key_of_the_users_must_be_the_identity_unless_that_is_full() {
    let setup = "CREATE TABLE t (id int PRIMARY KEY, code text); INSERT INTO t VALUES (1, 'a'), (2, 'b'), (3, 'c')";
    let job = Job::new(setup).with(&["--key", "code"]);
    let refused = job.try_sync(&[]);
    assert!(matches!(refused.code, Some(1 | 2)) && refused.says("--key"), "{refused:#?}");
    job.change("ALTER TABLE t REPLICA IDENTITY FULL");
    job.stream("UPDATE t SET id = 10 WHERE id = 1; UPDATE t SET code = 'z' WHERE id = 2; DELETE FROM t WHERE id = 3");
}

#[test]
fn a_key_that_was_dropped_and_added_again_between_runs_is_recopied() {
    let job = Job::new(&format!("{PAIR}; ALTER TABLE a REPLICA IDENTITY FULL")).copied();
    let outcome = job.change(
        "ALTER TABLE a DROP CONSTRAINT a_pkey;
         UPDATE a SET id = id + 1, v = id;
         ALTER TABLE a ADD PRIMARY KEY (id)",
    );
    assert_eq!(with_event(&outcome, "recopied"), ["a"]);
}

#[test]
fn rows_may_share_a_key_of_the_users_within_a_transaction() {
    let setup = "CREATE TABLE t (id int PRIMARY KEY DEFERRABLE, v text); ALTER TABLE t REPLICA IDENTITY FULL;
                 INSERT INTO t VALUES (1, 'a'), (2, 'b'), (3, 'c')";
    for (deletes, is_current, past) in
        [("soft", "NOT _deleted", json!([["a"]])), ("history", "_valid_to IS NULL", json!([["a"], ["b"], ["c"]]))]
    {
        let job = Job::new(setup).with(&["--key", "id", "--deletes", deletes]);
        job.sync();
        job.database.execute("UPDATE t SET id = id + 1");
        job.sync();
        let current = job.table("t").sql(&format!("SELECT id, v FROM t WHERE {is_current} ORDER BY id"));
        assert_eq!(current, json!([[2, "a"], [3, "b"], [4, "c"]]), "{deletes}");
        assert_eq!(job.table("t").sql(&format!("SELECT v FROM t WHERE NOT ({is_current}) ORDER BY v")), past);
    }
}

#[test]
fn a_type_for_a_key_must_keep_its_values_apart() {
    let job = Job::new(
        "CREATE TABLE worded (word text PRIMARY KEY); INSERT INTO worded VALUES ('1'), ('01');
         CREATE TABLE precise (ratio float8 PRIMARY KEY); INSERT INTO precise VALUES (1);
         CREATE TABLE wider (id int PRIMARY KEY); INSERT INTO wider VALUES (1), (2)",
    );
    let job = job.with(&["--type", "word=int", "--type", "ratio=float", "--type", "id=bigint"]);
    let outcome = job.try_sync(&[]).fails(1, "--type");
    assert!(["worded", "precise"].iter().all(|table| error_of(&outcome, table).contains("--type")), "{outcome:#?}");
    job.database.execute("UPDATE wider SET id = 3 WHERE id = 1");
    job.try_sync(&[]).fails(1, "--type");
    assert_eq!(job.table("wider").describe().types(), ["long"]);
    job.assert_holds("wider", "SELECT id::bigint FROM wider");
}

#[test]
fn a_following_job_outlasts_the_loss_of_its_only_tables_key() {
    let job = Job::new(&format!("{PAIR}; DROP TABLE b")).copied();
    let mut following = job.follow(&[]);
    job.database.execute("ALTER TABLE a DROP CONSTRAINT a_pkey");
    eventually("the table fails", || job.steer(&["show"]).table("public.a").status == "failed");
    job.database.execute("ALTER TABLE a ADD PRIMARY KEY (id); UPDATE a SET v = 'after' WHERE id = 1");
    eventually("the table heals", || {
        assert!(following.process.is_running(), "{}", following.process.stderr());
        job.steer(&["wait", "--caught-up"]).code == Some(0)
    });
    job.assert_equal(&interrupt(following).succeeds());
}
