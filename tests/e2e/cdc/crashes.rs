//! A run that is killed at each durable step, and the same command again.

use std::path::Path;
use std::time::{Duration, Instant};

use super::job::{Job, assert_only_streamed, files_under};
use super::{LARGE, NONE, with_event};

/// Applying a change twice shows in each: a duplicate row, or a large value under the wrong key.
const TABLES: &str = "
    CREATE TABLE docs (id int PRIMARY KEY, n int, body text);
    INSERT INTO docs SELECT g, 0, large(g) FROM generate_series(1, 30) g;
    CREATE TABLE keyless (n int); ALTER TABLE keyless REPLICA IDENTITY FULL; INSERT INTO keyless VALUES (0), (0)";

const CHANGES: &str = "
    UPDATE docs SET id = -1 WHERE id = 1; UPDATE docs SET id = 1 WHERE id = 2; UPDATE docs SET id = 2 WHERE id = -1;
    UPDATE docs SET n = n + 1 WHERE id % 5 = 0; INSERT INTO keyless VALUES (0), (1);
    DELETE FROM keyless WHERE ctid = (SELECT min(ctid) FROM keyless WHERE n = 0)";

const STEPS: [&str; 9] = [
    "cut-staged",
    "cut-recorded",
    "cut-released",
    "changes-altered",
    "changes-before-commit",
    "delta-after-vectors",
    "delta-before-commit",
    "delta-after-commit",
    "point-before-record",
];

/// A failpoint does not say that it was reached, but the lake's files stop changing and the run does not end.
#[track_caller]
fn kill_at(job: &Job, step: &str) {
    let files = || files_under(Path::new(&job.lake));
    let before = files();
    // A run's first cut only defines its tables.
    let action = if step.starts_with("cut-") { "1*off->pause" } else { "pause" };
    let mut run = job.command("sync", &[]).env("FAILPOINTS", format!("{step}={action}")).spawn();
    let (mut last, mut since) = (before.clone(), Instant::now());
    run.process.wait_until(&format!("it rests at {step}"), |_| {
        let now = files();
        if now != last {
            (last, since) = (now, Instant::now());
        }
        last != before && since.elapsed() > Duration::from_millis(500)
    });
    assert_eq!(run.kill().code, None, "the run passed {step}");
}

fn kill_at_each_step(loses_state: bool) {
    let job = Job::new(&[LARGE, TABLES].concat()).copied();
    for (round, step) in STEPS.into_iter().enumerate() {
        eprintln!("{step}");
        job.database.execute_each(CHANGES);
        if step == "changes-altered" {
            job.database.execute("ALTER TABLE docs RENAME body TO text; ALTER TABLE docs ADD added int DEFAULT 7");
        }
        kill_at(&job, step);
        if loses_state {
            std::fs::remove_dir_all(job.sandbox.path("state")).unwrap();
        }
        job.stream(if (round % 2 == 0) == loses_state { CHANGES } else { "" });
        let point = job.latest_point();
        assert_eq!(point.tables["public.docs"].version, job.table("docs").describe().version);
    }
    job.assert_holds("docs", "TABLE docs");
}

#[test]
fn a_rerun_applies_each_change_once() {
    kill_at_each_step(false);
}

#[test]
fn so_does_one_that_has_lost_its_state() {
    kill_at_each_step(true);
}

#[test]
fn a_first_copy_or_a_recopy_that_is_killed_misses_no_later_write() {
    for step in ["chunk-staged", "delta-before-commit", "delta-after-commit"] {
        eprintln!("{step}");
        let job = Job::new(&[LARGE, TABLES].concat());
        kill_at(&job, step);
        job.change(CHANGES);

        job.steer(&["resync"]).succeeds();
        job.database.execute_each(CHANGES);
        kill_at(&job, step);
        job.change(CHANGES);
        job.stream(CHANGES);
        assert_eq!(job.slots("count(*)"), "1");
    }
}

#[test]
fn a_commit_whose_reply_is_lost_counts_once() {
    let job = Job::new(&[LARGE, TABLES].concat()).copied();
    job.database.execute(CHANGES);
    let outcome = job.command("sync", &[]).env("FAILPOINTS", "delta-after-commit=2*return").run().succeeds();
    job.assert_equal(&outcome);
    assert_only_streamed(&outcome, &[]);
    assert_eq!((outcome.table("public.keyless").counts(), job.table("keyless").describe().version), ([1, 0, 0], 1));
    assert_eq!(with_event(&outcome, "repaired"), NONE);
}
