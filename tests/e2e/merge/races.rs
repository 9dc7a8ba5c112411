//! Another writer commits while a merge is about to.

use serde_json::json;

use super::Job;
use crate::harness::*;

/// Another tool cannot compact or delete from a table that has deletion vectors.
const REWRITING: [&str; 2] = ["--deletion-vectors", "false"];

/// Runs `meanwhile` once the merge has written its files, and before it commits them.
fn race(job: &Job, options: &[&str], meanwhile: impl FnOnce()) -> Outcome {
    let mut merge = job.merge(options).args(["-v"]).env("FAILPOINTS", "delta-before-commit=1*sleep(2000)").spawn();
    merge.wait_for_line("committing version");
    merge.signal(Signal::Stop);
    meanwhile();
    merge.signal(Signal::Continue);
    let outcome = merge.wait();
    assert!(outcome.says("another writer took version"), "{outcome:?}");
    outcome
}

fn counts(outcome: &Outcome) -> [u64; 2] {
    [outcome.table("public.t").inserted, outcome.table("public.t").updated]
}

fn append(job: &Job, id: i64) {
    job.table().other_writer("append", json!({"rows": [{"id": id, "kind": "theirs", "amount": 0}]}));
}

#[test]
fn an_append_of_other_keys_costs_no_second_edit_and_one_of_the_same_key_is_updated() {
    let job = Job::with_items(&[]);
    job.change_items("VALUES (5, 'first', 0), (500, 'first', 1)");
    let outcome = race(&job, &[], || append(&job, 300)).succeeds();
    assert_eq!((counts(&outcome), outcome.stderr.matches("marked rows in").count()), ([1, 1], 1));
    job.database.execute("INSERT INTO model VALUES (300, 'theirs', 0)");
    job.assert_holds("TABLE model");

    job.change_items("VALUES (6, 'second', 0), (600, 'second', 1)");
    assert_eq!(counts(&race(&job, &[], || append(&job, 600)).succeeds()), [0, 2]);
    job.assert_holds("TABLE model");

    job.database.execute("UPDATE t SET kind = 'third'");
    race(&job, &[], || append(&job, 6)).fails(1, "more than one row with the key id = 6");
    assert_eq!(stray_files(&job.lake), [""; 0]);
}

#[test]
fn a_delete_or_a_compaction_by_another_tool_is_not_undone() {
    let job = Job::with_items(&REWRITING);
    job.change_items("VALUES (5, 'first', 0), (6, 'first', 0), (500, 'first', 1)");
    let delete = || job.table().other_writer("delete", json!({"predicate": "id IN (5, 50)"}));
    assert_eq!(counts(&race(&job, &REWRITING, delete).succeeds()), [2, 1]);
    job.database.execute("DELETE FROM model WHERE id = 50");
    job.assert_holds("TABLE model");

    job.change_items("VALUES (7, 'second', 0), (500, 'second', 1)");
    let compact = || job.table().other_writer("compact", json!({}));
    assert_eq!(counts(&race(&job, &REWRITING, compact).succeeds()), [0, 2]);
    job.assert_holds("TABLE model");
}

#[test]
fn another_jobs_merge_into_the_same_file_or_an_optimize_loses_no_update() {
    let job = Job::with_items(&[]);
    job.database.execute("CREATE TABLE theirs (LIKE t INCLUDING ALL); INSERT INTO theirs VALUES (9, 'theirs', 0)");
    job.change_items("VALUES (5, 'first', 0) UNION ALL TABLE theirs");
    job.database.execute("DELETE FROM t WHERE id = 9");
    let elsewhere = Sandbox::new();
    let theirs = elsewhere.sync(&job.database.url, &job.lake).args(["--tables", "theirs", "--target-table", "t"]);
    assert_eq!(counts(&race(&job, &[], || drop(theirs.args(["--mode", "merge"]).run().succeeds())).succeeds()), [0, 1]);
    job.assert_holds("TABLE model");

    job.change_items("VALUES (5, 'second', 0), (6, 'second', 0)");
    let optimize = elsewhere.lakeferry(["table", "optimize"]).args([job.path()]);
    assert_eq!(counts(&race(&job, &[], || drop(optimize.run().succeeds())).succeeds()), [0, 2]);
    job.assert_holds("TABLE model");
}

#[test]
fn a_change_feed_that_is_turned_on_meanwhile_gets_the_merge() {
    let job = Job::with_items(&REWRITING);
    job.change_items("VALUES (5, 'changed', 0)");
    let turn_on = || job.table().other_writer("set_properties", json!({"delta.enableChangeDataFeed": "true"}));
    race(&job, &REWRITING, turn_on).succeeds();
    let changes = json!([[2, "update_postimage", 5, "changed", 0], [2, "update_preimage", 5, "kind2", 5]]);
    assert_eq!(job.table().changes_since(2), changes);
}
