//! What a job asks of the server, what it keeps, and what it says of itself.

use super::job::{Job, assert_only_streamed, files_under, interrupt};
use super::{LARGE, PAIR};

#[test]
fn a_filter_on_citext_ignores_case_in_the_copy_and_in_the_log() {
    let job = Job::new(&format!(
        "{LARGE} CREATE EXTENSION citext; CREATE TABLE t (id int PRIMARY KEY, ci citext, big text);
         ALTER TABLE t ALTER big SET STORAGE EXTERNAL;
         INSERT INTO t VALUES (1, 'Abc', large(1)), (2, 'abc', ''), (3, 'out', large(3))"
    ));
    let job = job.with(&["--where", "ci = 'abc'"]);
    job.sync();
    job.database.execute("INSERT INTO t VALUES (4, 'aBc', ''); UPDATE t SET ci = 'ABC' WHERE id = 3");
    assert_only_streamed(&job.sync(), &[]);
    job.assert_holds("t", "TABLE t");
}

#[test]
fn the_default_of_a_column_that_is_not_copied_is_not_stored() {
    for options in [["--columns", "id,v"], ["--exclude-columns", "secret"]] {
        let job =
            Job::new("CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE u (id int PRIMARY KEY, v text, secret text)");
        let job = job.with(&options);
        job.sync();
        job.database.execute_each(
            "INSERT INTO t VALUES (1); ALTER TABLE t ADD v text DEFAULT 'open', ADD secret text DEFAULT 'HUNTER2';
             INSERT INTO t VALUES (2)",
        );
        assert_only_streamed(&job.sync(), &[]);
        job.assert_holds("t", "SELECT id, v FROM t");
        for file in files_under(job.lake.as_ref()) {
            assert!(!String::from_utf8_lossy(&std::fs::read(&file).unwrap()).contains("HUNTER2"), "{file:?}");
        }
    }
}

#[test]
fn drop_does_not_claim_a_job_that_has_left_no_trace() {
    let job = Job::new(PAIR).copied();
    for _ in 0..2 {
        let outcome = job.lakeferry(&["drop", &job.source, &job.lake, "--name", "typo"]).run();
        let outcome = outcome.fails(2, "no job named typo").fails(2, "The target has job:");
        assert!(!outcome.stdout.contains("Dropped") && !job.sandbox.path("state/jobs/typo").exists());
    }
    assert_eq!(job.slots("count(*)"), "1");

    // The slot is the only trace, and then not even that.
    ["lake", "state"].into_iter().for_each(|folder| std::fs::remove_dir_all(job.sandbox.path(folder)).unwrap());
    job.command("drop", &[]).env("FAILPOINTS", "before-acknowledge=panic").run();
    assert_eq!(job.slots("count(*)"), "0");
    job.command("drop", &[]).run().succeeds();
    job.command("drop", &[]).run().fails(2, "no job named job");
}

#[test]
fn a_table_that_is_recopied_again_and_again_is_named_once_in_a_line() {
    let job = Job::new(PAIR).copied();
    let following = job.follow(&[]);
    for _ in 0..2 {
        job.steer(&["resync", "--tables", "a"]).succeeds();
        job.catch_up();
    }
    let said = interrupt(following).succeeds().stderr;
    assert!(said.contains("public.a: recopying") && !said.contains("public.a, public.a"), "{said}");
}

#[test]
fn waiting_for_a_scheduled_job_between_its_runs_says_so() {
    let job = Job::new(PAIR);
    let mut every = job.command("sync", &["--every", "1h"]).spawn();
    every.process.wait_until("it has run once", |process| !process.stdout().is_empty());
    job.steer(&["wait", "--caught-up"]).fails(1, "between runs");
    every.kill();
}
