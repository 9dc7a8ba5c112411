//! Following a log into Databricks.

use serde_json::json;

use super::cases::{cases, script};
use super::job::{Job, interrupt};
use super::{CHANGE_PAIR, LARGE, PAIR, with_event};
use crate::harness::*;

fn job(setup: &str, options: &[&str]) -> (Job, Workspace) {
    let (mut job, workspace) = (Job::new(setup).with(options).with(&["--retry-interval", "10ms"]), Workspace::start());
    job.lake = workspace.url();
    (job, workspace)
}

#[test]
fn all_cases() {
    let (job, workspace) = job(&script(&cases(), "setup.sql"), &[]);
    job.copied().change(&script(&cases(), "changes.sql"));
    assert!(workspace.volume_files().iter().all(|file| !file.contains("/staged/")));
}

#[test]
fn a_repeated_statement_takes_out_no_second_copy() {
    let setup = "CREATE TABLE t (n int, v text); ALTER TABLE t REPLICA IDENTITY FULL;
                 INSERT INTO t SELECT g / 4, nullif(g / 8, 0) FROM generate_series(0, 15) g";
    let (job, workspace) = job(setup, &[]);
    let job = job.copied();
    workspace.inject(Fault::LostReply.containing("MERGE INTO"));
    let outcome = job.stream(
        "BEGIN; DELETE FROM t WHERE ctid IN (SELECT min(ctid) FROM t WHERE n < 3 GROUP BY n);
         INSERT INTO t VALUES (3, '1'), (9, NULL); COMMIT",
    );
    assert_eq!((outcome.table("public.t").counts(), workspace.faults_left()), ([2, 0, 3], 0));
}

#[test]
fn a_cut_takes_a_few_statements() {
    let (job, workspace) = job(PAIR, &["--tables", "a"]);
    let following = job.follow(&[]);
    job.database.execute(CHANGE_PAIR);
    job.catch_up();
    let before = workspace.statements().len();
    job.database.execute(CHANGE_PAIR);
    job.catch_up();
    assert_eq!(workspace.statements().len() - before, 7, "{:#?}", &workspace.statements()[before..]);
    interrupt(following).succeeds().delta("public.a").assert_equals(&job.database.query("TABLE a"));
}

#[test]
fn a_missing_row_is_put_back_and_drop_leaves_only_the_tables() {
    let (job, workspace) = job(PAIR, &[]);
    let job = job.copied();
    workspace.sql("DELETE FROM public.a WHERE id = 2");
    assert_eq!(with_event(&job.stream(CHANGE_PAIR), "repaired"), ["a"]);
    job.command("drop", &[]).run().succeeds();
    assert_eq!(job.slots("count(*)"), "0");
    assert!(workspace.volume_files().iter().all(|file| file.contains("/tables/") || file.ends_with("README.txt")));
}

#[test]
fn soft_deletes_and_history_keep_the_past() {
    let setup = "CREATE TABLE t (id int PRIMARY KEY, n int, body text); INSERT INTO t SELECT g, 0, large(g) FROM generate_series(1, 3) g";
    let soft = json!([[1, 0, false], [2, 2, true], [3, 0, false], [30, 0, true]]);
    let history = json!([[1, 0, false], [2, 0, false], [2, 1, false], [2, 2, true], [3, 0, false], [30, 0, true]]);
    for (deletes, end, expected) in [("soft", "_deleted_at", soft), ("history", "_valid_to", history)] {
        let (job, workspace) = job(&[LARGE, setup].concat(), &["--deletes", deletes]);
        job.sync();
        workspace.inject(Fault::LostReply.containing("MERGE INTO"));
        job.database.execute_each("DELETE FROM t WHERE id = 1;\nUPDATE t SET n = 1 WHERE id = 2;\nUPDATE t SET n = 2 WHERE id = 2;\nUPDATE t SET id = 30 WHERE id = 3");
        let table = job.sync().delta("public.t");
        assert_eq!(table.sql(&format!("SELECT id, n, {end} IS NULL FROM t ORDER BY id, n")), expected);
        table
            .seen_through(&format!("SELECT id, n, body FROM t WHERE {end} IS NULL"))
            .assert_equals(&job.database.query("TABLE t"));
    }
}

#[test]
fn a_late_or_repeated_statement_neither_brings_rows_back_nor_renames_twice() {
    let setup = "CREATE TABLE t (id int, a text, b text); ALTER TABLE t REPLICA IDENTITY FULL; INSERT INTO t VALUES (1, 'a', 'b')";
    let (job, workspace) = job(setup, &[]);
    let job = job.copied();
    let swap = "ALTER TABLE t RENAME a TO c; ALTER TABLE t RENAME b TO a; ALTER TABLE t RENAME c TO b";
    for (change, statement) in [("INSERT INTO t VALUES (2, 'x', 'y')", "MERGE INTO"), (swap, "CREATE OR REPLACE")] {
        job.database.execute(change);
        workspace.inject(Fault::HeldBack.containing(statement));
        let mut stuck = job.command("sync", &[]).spawn();
        stuck.process.wait_until("its statement is held", |_| !workspace.held().is_empty());
        stuck.kill();
        workspace.inject(Fault::LostReply.containing(statement));
        let outcome = job.stream("DELETE FROM t WHERE id = 2; INSERT INTO t VALUES (1, 'a', 'b')");
        workspace.release();
        job.assert_equal(&outcome);
    }
}

#[test]
fn on_a_cluster_only_the_targets_region_has_the_token() {
    let (cluster, workspace) = (Cluster::new(1, &[]), Workspace::start());
    let _east =
        cluster.join(cluster.bare_worker("east").args(["--region", "east"]).env("PG_PASSWORD", POSTGRES_PASSWORD));
    let _west = cluster.join(cluster.bare_worker("west").args(["--region", "west"]).env("PG_TOKEN", &workspace.token));
    let options = ["--source-region", "east", "--target-region", "west", "--metadata-schema", "books"];
    let mut job = Job::new(PAIR).in_cluster(cluster).with(&options);
    job.lake = workspace.url().replace(&workspace.token, "${PG_TOKEN}");
    job.copied().stream(CHANGE_PAIR);
    assert!(workspace.volume_files().iter().all(|file| file.contains("/books/")));
}
