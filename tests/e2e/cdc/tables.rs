//! Partitions, inheritance, and tables that come and go.

use std::io::Write;

use super::job::{Job, assert_only_streamed, interrupt};
use super::{CHANGE_PAIR, LARGE, NONE, PAIR, error_of, with_event};
use crate::harness::eventually;

const PARTITIONED: &str = "
    CREATE TABLE parts (id int, kind int, v text, body text, PRIMARY KEY (id, kind)) PARTITION BY LIST (kind);
    CREATE TABLE nested PARTITION OF parts FOR VALUES IN (1) PARTITION BY RANGE (id);
    CREATE TABLE low PARTITION OF nested FOR VALUES FROM (MINVALUE) TO (10);
    CREATE TABLE high PARTITION OF nested DEFAULT;
    CREATE TABLE reordered (body text, gone int, v text, kind int NOT NULL, id int NOT NULL);
    ALTER TABLE reordered DROP gone; ALTER TABLE parts ATTACH PARTITION reordered FOR VALUES IN (2);
    INSERT INTO parts SELECT g, 1 + g % 2, 'v' || g, large(g) FROM generate_series(1, 20) g";

#[test]
fn nested_and_reordered_partitions_make_one_table() {
    let job = Job::new(&[LARGE, PARTITIONED].concat()).copied();
    let outcome = job.stream(
        "UPDATE parts SET v = 'edited' WHERE id IN (1, 2, 12);
         UPDATE parts SET kind = 3 - kind WHERE id IN (3, 4); UPDATE parts SET id = 60 WHERE id = 6;
         INSERT INTO reordered (id, kind, v) VALUES (31, 2, 'direct'); DELETE FROM low WHERE id = 8",
    );
    assert_eq!(outcome.report().tables.len(), 1);
    job.stream("TRUNCATE parts; INSERT INTO parts VALUES (1, 1, 'after'), (2, 2, 'after'), (30, 1, 'after')");
    job.stream("CREATE TABLE late PARTITION OF parts FOR VALUES IN (3);\nINSERT INTO parts VALUES (1, 3, 'late')");
    job.stream("UPDATE parts SET v = 'later'");
}

#[test]
fn each_silent_change_to_a_partition_is_noticed_by_itself() {
    let job = Job::new(&[LARGE, PARTITIONED].concat()).with(&["--tables", "parts"]).copied();
    for change in [
        "TRUNCATE low",
        "ALTER TABLE parts DETACH PARTITION reordered",
        "UPDATE reordered SET v = 'while away';\nALTER TABLE parts ATTACH PARTITION reordered FOR VALUES IN (2)",
        // The list of partitions ends as it began.
        "ALTER TABLE parts DETACH PARTITION reordered;
         DELETE FROM reordered WHERE id < 9;
         ALTER TABLE parts ATTACH PARTITION reordered FOR VALUES IN (2)",
        "CREATE TABLE brief PARTITION OF parts FOR VALUES IN (3);
         INSERT INTO parts VALUES (1, 3, 'brief');
         DROP TABLE brief",
        "DROP TABLE high",
    ] {
        eprintln!("{change}");
        job.database.execute_each(change);
        job.sync();
        job.table("parts").assert_equals(&job.database.query("TABLE parts"));
    }
}

#[test]
fn a_parent_and_its_heirs_are_tables_of_their_own() {
    let job = Job::new(
        "CREATE TABLE parent (id int PRIMARY KEY, v text);
         CREATE TABLE child (extra int, PRIMARY KEY (id)) INHERITS (parent);
         INSERT INTO parent VALUES (1, 'p'), (2, 'p'), (3, 'p'); INSERT INTO child VALUES (1, 'c', 1), (2, 'c', 2)",
    );
    let job = job.copied();
    job.stream("UPDATE parent SET v = v || '+' WHERE id = 1; DELETE FROM child WHERE id = 2");
    job.stream("TRUNCATE ONLY parent; INSERT INTO parent VALUES (1, 'again')");
}

#[test]
fn an_heir_without_a_key_stays_writable_while_its_parent_is_followed() {
    let setup = "CREATE TABLE parent (id int PRIMARY KEY); CREATE TABLE child () INHERITS (parent);
                 INSERT INTO parent VALUES (1); INSERT INTO child VALUES (1)";
    let job = Job::new(setup).with(&["--tables", "parent"]);
    job.sync();
    job.database.execute("UPDATE parent SET id = 2; DELETE FROM child");
    job.sync();
    job.assert_holds("parent", "TABLE ONLY parent");
}

#[test]
fn upkeep_at_the_source_is_no_reason_to_recopy() {
    let job = Job::new(&format!("{LARGE}{PARTITIONED};\n{PAIR}")).copied();
    job.stream(&format!(
        "{CHANGE_PAIR};
         VACUUM FULL a, parts;
         CLUSTER b USING b_pkey;
         REINDEX TABLE a; CREATE INDEX ON a (v); ALTER TABLE b SET (fillfactor = 50), ALTER v SET NOT NULL;
         ANALYZE; COMMENT ON TABLE a IS 'noted'; GRANT SELECT ON a TO PUBLIC;
         UPDATE parts SET v = 'after' WHERE id < 4; {CHANGE_PAIR}"
    ));
}

#[test]
fn a_table_that_is_made_anew_or_swapped_by_name_is_recopied() {
    let job = Job::new(PAIR).copied();
    let outcome = job.change(
        "UPDATE a SET v = 'old table';
         DROP TABLE a; CREATE TABLE a (id int PRIMARY KEY, v text); INSERT INTO a VALUES (1, 'new table');
         UPDATE b SET v = 'streamed' WHERE id = 1",
    );
    assert_eq!(with_event(&outcome, "recopied"), ["a"]);
    assert_only_streamed(&outcome, &["a"]);

    let swap = "ALTER TABLE a RENAME TO c; ALTER TABLE b RENAME TO a; ALTER TABLE c RENAME TO b";
    assert_eq!(with_event(&job.change(&format!("{CHANGE_PAIR};\n{swap};\n{CHANGE_PAIR}")), "recopied"), ["a", "b"]);
    job.stream(CHANGE_PAIR);
}

#[test]
fn a_table_that_left_the_publication_is_recopied_even_if_it_was_put_back() {
    let job = Job::new(PAIR).copied();
    let publication = job.database.value("SELECT pubname FROM pg_publication_tables WHERE tablename = 'a'");
    let alter = |how: &str| format!("ALTER PUBLICATION \"{publication}\" {how};\n");
    for (before, after) in [(alter("DROP TABLE a"), String::new()), (alter("DROP TABLE a"), alter("ADD TABLE a"))] {
        assert_eq!(with_event(&job.change(&format!("{before}{CHANGE_PAIR};\n{after}")), "recopied"), ["a"]);
    }
    let outcome = job.change(&format!("DROP PUBLICATION \"{publication}\";\n{CHANGE_PAIR}"));
    assert_eq!(with_event(&outcome, "recopied"), ["a", "b"]);
    job.stream(CHANGE_PAIR);
}

#[test]
fn new_tables_that_match_are_copied_and_dropped_ones_stay() {
    let job = Job::new(PAIR).with(&["--tables", "a|b|new_.*"]).copied();
    let create = |name| format!("CREATE TABLE {name} (LIKE a INCLUDING ALL); INSERT INTO {name} TABLE a;\n");
    let outcome = job.change(&(create("new_1") + CHANGE_PAIR));
    assert_eq!(with_event(&outcome, "recopied"), NONE);
    assert_only_streamed(&outcome, &["new_1"]);

    let following = job.follow(&[]);
    job.database.execute_each(&(create("new_2") + &create("other") + "UPDATE new_2 SET v = 'edited' WHERE id = 5"));
    eventually("the job finds the table", || job.show().says("public.new_2"));
    job.database
        .execute("DELETE FROM new_2 WHERE id = 6; ALTER TABLE other DROP CONSTRAINT other_pkey; DELETE FROM other");
    assert!(!job.catch_up().says("public.other"));
    job.assert_holds("new_2", "TABLE new_2");
    interrupt(following).succeeds();

    job.database.execute_each(&format!("INSERT INTO other TABLE new_1; DROP TABLE new_1;\n{CHANGE_PAIR}"));
    job.sync();
    job.assert_holds("new_1", "TABLE other");
    job.assert_holds("a", "TABLE a");
}

#[test]
fn an_unlogged_table_is_refused_rather_than_left_stale() {
    let job = Job::new(&format!("{PAIR}; ALTER TABLE b SET UNLOGGED"));
    let error = error_of(&job.try_sync(&[]).fails(1, "public.b"), "b");
    job.assert_holds("a", "TABLE a");
    assert!(error.contains("unlogged"), "{error}");
    job.change("ALTER TABLE b SET LOGGED");
}

#[test]
fn loaded_rows_that_share_a_position_arrive_once_and_in_order() {
    let job = Job::new(PAIR).with(&["--batch-rows", "7"]).copied();
    let mut session = job.database.connect();
    for first in [100, 1100] {
        let mut transaction = session.transaction().unwrap();
        let mut copy = transaction.copy_in("COPY a FROM STDIN").unwrap();
        (first..first + 1000).for_each(|id| writeln!(copy, "{id}\tloaded").unwrap());
        copy.finish().unwrap();
        transaction
            .batch_execute("UPDATE a SET v = v || '+' WHERE id % 3 = 0; DELETE FROM a WHERE id % 7 = 0")
            .unwrap();
        transaction.commit().unwrap();
    }
    job.stream("");
}

#[test]
fn a_new_table_whose_target_is_taken_is_refused_alone() {
    let job = Job::new(PAIR).with(&["--target-schema", "public"]).copied();
    let following = job.follow(&[]);
    job.database.execute("CREATE SCHEMA other; CREATE TABLE other.a (LIKE a INCLUDING ALL)");
    eventually("the job finds the table", || job.steer(&["show"]).says("other.a"));
    job.database.execute(CHANGE_PAIR);
    eventually("the others go on", || {
        job.steer(&["show"]).report().tables.iter().filter(|it| it.updated == 1).count() == 2
    });
    let outcome = interrupt(following).fails(1, "other.a");
    assert_eq!(outcome.table("other.a").status, "failed");
    job.assert_equal(&outcome);
}
