//! Chosen rows and columns, and options that change between runs.

use serde_json::json;

use super::job::{Job, assert_only_streamed, files_under, interrupt};
use super::{CHANGE_PAIR, LARGE, NONE, PAIR, SECRET, assert_secret_is_nowhere, error_of, with_event};
use crate::harness::*;

#[test]
fn rows_leave_and_enter_a_filter_with_their_large_values() {
    let setup = "CREATE TABLE by_key (id int PRIMARY KEY, state text, n int, body text);
                 INSERT INTO by_key SELECT g, CASE WHEN g <= 6 THEN 'open' END, 0, large(g) FROM generate_series(1, 12) g;
                 CREATE TABLE whole (LIKE by_key INCLUDING ALL); CREATE TABLE keyless (LIKE by_key);
                 ALTER TABLE whole REPLICA IDENTITY FULL; ALTER TABLE keyless REPLICA IDENTITY FULL;
                 INSERT INTO whole TABLE by_key; INSERT INTO keyless TABLE by_key";
    let changes = "UPDATE @ SET state = 'done' WHERE id = 1; UPDATE @ SET state = NULL WHERE id = 2;
                   UPDATE @ SET state = 'open' WHERE id IN (7, 8); UPDATE @ SET n = 1 WHERE id IN (3, 9);
                   UPDATE @ SET state = 'done' WHERE id IN (4, 8);
                   UPDATE @ SET state = 'open' WHERE id = 4;
                   UPDATE @ SET id = 50, state = 'done' WHERE id = 5; UPDATE @ SET id = 100, state = 'open' WHERE id = 10;
                   UPDATE @ SET id = 101 WHERE id = 100;
                   DELETE FROM @ WHERE id IN (6, 11); INSERT INTO @ VALUES (20, 'open', 0, 'in'), (21, 'done', 0, 'out');\n";
    const TABLES: [&str; 3] = ["by_key", "whole", "keyless"];
    // The second filter also needs the value that the log leaves out.
    for (filter, options) in
        [("state = 'open'", &[][..]), ("state = 'open' AND length(body) > 5", &["--batch-rows", "1"])]
    {
        let job = Job::new(&[LARGE, setup].concat()).with(&["--where", filter]).with(options);
        job.sync();
        job.database.execute_each(&TABLES.map(|table| changes.replace('@', table)).concat());
        let outcome = job.sync();
        for table in TABLES {
            job.assert_holds(table, &format!("SELECT * FROM {table} WHERE {filter}"));
        }
        assert_only_streamed(&outcome, &[]);
        assert_eq!(with_event(&outcome, "repaired"), NONE);
    }
}

#[test]
fn a_filter_may_use_a_column_that_is_not_copied() {
    let job = Job::new(PAIR).with(&["--where", "v <> 'hidden'", "--columns", "id"]);
    job.sync();
    job.database.execute_each("UPDATE a SET v = 'hidden' WHERE id < 5;\nUPDATE a SET v = 'shown' WHERE id = 2");
    job.database.execute("ALTER TABLE a ADD unasked int DEFAULT 1");
    assert_only_streamed(&job.sync(), &[]);
    job.assert_holds("a", "SELECT id FROM a WHERE v <> 'hidden'");
}

#[test]
fn an_excluded_column_is_never_stored_even_under_a_new_name() {
    let job = Job::new(&format!(
        "CREATE TABLE a (id int PRIMARY KEY, card text DEFAULT '{SECRET}', v text); INSERT INTO a (id) VALUES (1), (2);
         CREATE TABLE keyless (LIKE a INCLUDING DEFAULTS); ALTER TABLE keyless REPLICA IDENTITY FULL;
         INSERT INTO keyless (id) VALUES (1), (1), (2)"
    ));
    let job = job.with(&["--exclude-columns", "card", "-v"]);
    let changes = "INSERT INTO a (id) SELECT max(id) + 1 FROM a; UPDATE a SET v = 'edited' WHERE id = 1;
                   INSERT INTO keyless (id) VALUES (3); UPDATE keyless SET v = 'edited' WHERE id = 1;\nCHECKPOINT";
    let following = job.follow(&[]);
    // Paused tables leave their changes lying in the cuts.
    job.steer(&["pause", "--tables", ".*"]).succeeds();
    job.database.execute_each(changes);
    job.wait_until_released();
    assert!(files_under(&job.folder("cuts")).len() > 1);
    assert_secret_is_nowhere(&job, &job.show());
    job.steer(&["resume"]).succeeds();
    job.catch_up();
    assert_secret_is_nowhere(&job, &following.kill());
    job.assert_holds("a", "SELECT id, v FROM a");

    job.database.execute_each(&format!("ALTER TABLE a RENAME card TO number;\n{changes}"));
    for loses_state in [false, false, true] {
        if loses_state {
            std::fs::remove_dir_all(job.sandbox.path("state")).unwrap();
        }
        let outcome = job.try_sync(&[]).fails(1, "public.a");
        let error = error_of(&outcome, "a");
        assert!(error.contains("number"), "{error}");
        assert_secret_is_nowhere(&job, &outcome);
    }
    job.assert_holds("keyless", "SELECT id, v FROM keyless");

    let outcome = job.try_sync(&["--exclude-columns", "number"]).succeeds();
    job.assert_holds("a", "SELECT id, v FROM a");
    assert_secret_is_nowhere(&job, &outcome);
}

#[track_caller]
fn sync_file(job: &Job, tables: &str) -> Outcome {
    let file = format!("name: job\nsource: {}\ntarget: lake\nmode: cdc\ntables: [{tables}]\n", job.source);
    std::fs::write(job.sandbox.path("job.yaml"), file).unwrap();
    job.lakeferry(&["sync", "-f", "job.yaml", "--json"]).run().succeeds()
}

#[test]
fn changed_options_recopy_only_the_table_that_they_change() {
    let job = Job::new(PAIR).copied();
    for (options, query, recopied) in [
        ("on_missing_row: stop", "TABLE a", &NONE[..]),
        ("where: id > 10", "SELECT * FROM a WHERE id > 10", &["a"]),
        ("where: id > 10", "SELECT * FROM a WHERE id > 10", &[]),
        ("exclude_columns: [v]", "SELECT id FROM a", &["a"]),
        ("type: {id: string}", "TABLE a", &["a"]),
        ("where: \"now() > timestamptz '2000-01-01'\"", "TABLE a", &["a"]),
        ("where: \"now() > timestamptz '2000-01-01'\"", "TABLE a", &["a"]),
    ] {
        job.database.execute(CHANGE_PAIR);
        let outcome = sync_file(&job, &format!("b, {{match: a, {options}}}"));
        assert_eq!(with_event(&outcome, "recopied"), recopied, "{options}");
        job.table("a").assert_equals(&job.database.query(query));
    }
    job.assert_holds("b", "TABLE b");
}

#[test]
fn a_table_that_leaves_the_job_stays_and_is_copied_when_it_comes_back() {
    let job = Job::new(PAIR).copied();
    job.database.execute_each(&format!("CREATE SCHEMA kept; CREATE TABLE kept.b AS TABLE b;\n{CHANGE_PAIR}"));
    assert_eq!(sync_file(&job, "a").report().tables.len(), 1);
    job.assert_holds("b", "TABLE kept.b");
    assert_eq!(job.database.value("SELECT string_agg(tablename, ',') FROM pg_publication_tables"), "a");

    job.database.execute_each(&format!("DROP SCHEMA kept CASCADE;\n{CHANGE_PAIR}"));
    assert_only_streamed(&job.change(""), &["b"]);
}

#[test]
fn renamed_tables_and_tables_of_other_modes_share_a_job_file() {
    let job = Job::new(&format!("{PAIR}; ALTER TABLE b DROP CONSTRAINT b_pkey"));
    let tables = "{match: a, target_table: renamed, rename_columns: {v: value}}, {match: b, mode: overwrite}";
    sync_file(&job, tables);
    // It would fail if `b`, which has no identity, were published.
    job.database.execute(CHANGE_PAIR);
    let outcome = sync_file(&job, tables);
    assert_only_streamed(&outcome, &["b"]);
    job.assert_holds("renamed", "SELECT id, v AS value FROM a");
    job.assert_holds("b", "TABLE b");
    job.steer(&["resync", "--tables", "b"]).fails(2, "--mode cdc");
}

#[test]
fn a_table_that_is_made_anew_may_have_its_excluded_column_elsewhere() {
    let job = Job::new("CREATE TABLE t (id int PRIMARY KEY, card text, v text)").with(&["--exclude-columns", "card"]);
    job.sync();
    job.database.execute(&format!(
        "DROP TABLE t; CREATE TABLE t (id int PRIMARY KEY, v text, card text); INSERT INTO t VALUES (1, 'a', '{SECRET}')"
    ));
    assert_secret_is_nowhere(&job, &job.sync());
    job.assert_holds("t", "SELECT id, v FROM t");
}

#[test]
fn a_chosen_column_that_is_renamed_fails_its_table_until_it_is_back() {
    let job = Job::new(PAIR).with(&["--columns", "id,v"]).copied();
    let following = job.follow(&[]);
    job.database.execute_each(&format!("{CHANGE_PAIR};\nALTER TABLE a RENAME v TO w"));
    job.steer(&["wait", "--caught-up"]).fails(1, "public.a");
    let error = error_of(&job.steer(&["show"]), "a");
    assert!(error.contains(r#"--columns names "v", which it no longer has"#), "{error}");
    assert_eq!(job.table("a").sql("SELECT v FROM t WHERE id = 9"), json!([["first"]]));

    job.database.execute_each(&format!("ALTER TABLE a RENAME w TO v;\n{CHANGE_PAIR}"));
    eventually("the table heals", || job.steer(&["wait", "--caught-up"]).code == Some(0));
    job.assert_equal(&interrupt(following).succeeds());
}

fn with_cards() -> Job {
    let job = Job::new(&format!(
        "{PAIR}; ALTER TABLE a ADD card text; ALTER TABLE b ADD card text; UPDATE a SET card = '{SECRET}'"
    ));
    job.with(&["--exclude-columns", "card"])
}

#[test]
fn a_filter_that_changes_with_each_run_lets_no_renamed_excluded_column_in() {
    let job = with_cards().with(&["--where", "now() > timestamptz '2000-01-01'"]);
    job.sync();
    job.database.execute("ALTER TABLE a RENAME card TO number");
    for _ in 0..2 {
        let outcome = job.try_sync(&[]);
        assert_secret_is_nowhere(&job, &outcome);
        assert!(error_of(&outcome, "a").contains("number"), "{outcome:#?}");
    }
}

#[test]
fn an_excluded_column_stays_out_though_it_was_renamed_while_its_table_had_another_name() {
    let job = with_cards();
    let following = job.follow(&[]);
    let is_refused = |name: &str| {
        let tables = job.steer(&["show"]).report().tables;
        tables.iter().any(|table| table.source == name && table.error.as_ref().is_some_and(|it| it.contains("number")))
    };
    job.database.execute("ALTER TABLE a RENAME TO away");
    eventually("the job finds the table", || job.show().says("public.away"));
    job.catch_up();
    job.database.execute("ALTER TABLE away RENAME card TO number");
    eventually("the table is refused", || is_refused("public.away"));
    job.database.execute("ALTER TABLE away RENAME TO a");
    job.steer(&["wait", "--caught-up"]);
    assert_secret_is_nowhere(&job, &interrupt(following));
    let outcome = job.try_sync(&[]);
    assert_secret_is_nowhere(&job, &outcome);
    assert!(error_of(&outcome, "a").contains("number"), "{outcome:#?}");
}

#[test]
fn an_excluded_column_stays_out_though_it_is_renamed_together_with_its_table() {
    let job = with_cards();
    job.sync();
    job.database.execute("ALTER TABLE a RENAME TO c; ALTER TABLE c RENAME card TO number");
    let outcome = job.try_sync(&[]);
    assert_secret_is_nowhere(&job, &outcome);
    assert!(error_of(&outcome, "c").contains("number"), "{outcome:#?}");
}
