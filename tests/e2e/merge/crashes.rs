//! A merge that is killed after each durable step, and the same command again.

use super::{ITEMS, Job};
use crate::harness::*;

/// Each kind of file: staged rows, deletion vectors, rewritten rows and change files, in partitions.
const OPTIONS: [&str; 6] = ["--partition-by", "kind", "--change-data-feed", "true", "--exclude-columns", "amount"];
/// Each failpoint, and what is logged just before it.
const STEPS: [(&str, &str); 6] = [
    ("delta-before-edit", "matched rows in"),
    ("delta-after-vectors", "marked rows in"),
    ("delta-after-rewrite", "files of rows are ready"),
    ("delta-after-feed", "change files"),
    ("delta-before-commit", "committing version"),
    ("delta-after-commit", "committed version"),
];

fn kill_at_each_step(job: &Job, loses_state: bool) {
    job.merge(&OPTIONS[..4]).run().succeeds();
    job.database.execute("INSERT INTO model TABLE t");
    for (round, (step, words)) in (1..).zip(STEPS) {
        let before = job.table().sql("SELECT * FROM t ORDER BY id");
        job.change_items(&format!(
            "SELECT n, 'kind' || (n + {round}) % 4, amount FROM generate_series({round}, 130, 9) n LEFT JOIN model ON id = n"
        ));
        let mut merge = job.merge(&OPTIONS).args(["-v"]).env("FAILPOINTS", format!("{step}=pause")).spawn();
        merge.wait_for_line(words);
        merge.kill();
        assert_eq!(job.table().sql("SELECT * FROM t ORDER BY id") == before, step != "delta-after-commit", "{step}");

        if loses_state {
            std::fs::remove_dir_all(job.sandbox.path("state")).unwrap();
        }
        job.merge(&OPTIONS).run().succeeds();
        job.assert_holds("TABLE model");
    }
    job.table().assert_feed_explains_every_version();
}

#[test]
fn a_rerun_gives_the_same_table_and_leaves_no_file_over() {
    kill_at_each_step(&Job::new(ITEMS), false);
}

#[test]
fn so_does_one_in_s3_that_has_lost_its_state() {
    kill_at_each_step(&Job { lake: format!("{}/lake", Bucket::new().url), ..Job::new(ITEMS) }, true);
}

#[test]
fn a_merge_whose_reply_is_lost_counts_once() {
    let job = Job::with_items(&[]);
    job.change_items("VALUES (5, 'changed', 0), (500, 'new', 1)");
    assert_eq!(super::counts(job.merge(&[]).env("FAILPOINTS", "delta-after-commit=1*return")), [1, 1, 0]);
    assert_eq!(job.table().describe().version, 1);
    job.assert_holds("TABLE model");
}
