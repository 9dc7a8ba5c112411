//! `job show`, `pause`, `resume`, `resync` and `wait`, from another terminal and on a cluster.

use super::job::{Job, assert_only_streamed, files_under, interrupt};
use super::{CHANGE_PAIR, LARGE, PAIR, error_of, with_event};
use crate::harness::*;

fn figure(job: &Job, name: &str) -> f64 {
    job.show().json()["cdc"][name].as_f64().unwrap()
}

fn is_behind(job: &Job, table: &str) -> bool {
    !job.table(table).differences(&job.database.table("public", table)).is_empty()
}

fn hold_one_table(job: &Job) {
    job.steer(&["pause", "--tables", "a"]).succeeds();
    job.database.execute_each(&format!("{CHANGE_PAIR};\nCHECKPOINT"));
    job.wait_until_released();
    eventually("the other table goes on", || !is_behind(job, "b"));
    eventually("a point leaves it out", || job.latest_point().not_at_cut == ["public.a"]);
    eventually("the lag shows", || {
        ["lag_bytes", "lag_seconds", "backlog_bytes"].iter().all(|name| figure(job, name) > 0.0)
    });
    let mut waiting = job.lakeferry(&["job", "wait", "job", "--caught-up"]).spawn();
    assert!(waiting.wait_for_line("paused").contains("public.a"));
    assert!(is_behind(job, "a"));

    job.steer(&["resume"]).succeeds();
    waiting.wait().succeeds();
    job.assert_equal(&job.show());
    eventually("the lag is gone", || figure(job, "lag_seconds") == 0.0 && figure(job, "backlog_bytes") == 0.0);
    eventually("a point has it again", || job.latest_point().not_at_cut.is_empty());
}

fn hold_the_job(job: &Job) {
    job.steer(&["pause"]).succeeds();
    job.database.execute(CHANGE_PAIR);
    job.wait_until_released();
    assert_eq!(job.show().report().status, "paused");
    assert!(is_behind(job, "a") && is_behind(job, "b"));
    job.steer(&["resume"]).succeeds();
    let outcome = job.catch_up();
    job.assert_equal(&outcome);
    assert_only_streamed(&outcome, &[]);
}

fn recopy_one_table(job: &Job) {
    job.steer(&["resync", "--tables", "b"]).succeeds();
    job.database.execute(CHANGE_PAIR);
    let outcome = job.catch_up();
    job.assert_equal(&outcome);
    assert_eq!(with_event(&outcome, "recopied"), ["b"]);
    assert!(outcome.table("public.b").messages("recopied")[0].contains("resync"));
}

#[test]
fn a_job_is_steered_from_another_terminal() {
    let job = Job::new(PAIR).copied();
    let mut following = job.follow(&[]);
    hold_one_table(&job);
    hold_the_job(&job);
    recopy_one_table(&job);
    let shown = job.lakeferry(&["job", "show", "job"]).run().succeeds();
    assert!(shown.says("lag") && shown.says("public.a"), "{shown:#?}");
    following.signal(Signal::Terminate);
    let outcome = following.wait().fails(0, "lakeferry drop");
    assert_eq!(outcome.report().status, "ok");
}

#[test]
fn a_job_is_steered_on_a_cluster() {
    let cluster = Cluster::new(1, &[]);
    let _worker = cluster.join(cluster.worker("worker"));
    let job = Job::new(PAIR).in_cluster(cluster).copied();
    job.try_sync(&["--follow", "--flush-interval", "100ms", "--detach"]).succeeds();
    job.catch_up();
    hold_one_table(&job);
    hold_the_job(&job);
    recopy_one_table(&job);
    job.steer(&["pause"]).succeeds();
    job.lakeferry(&["drop", "--name", "job"]).run().succeeds();
    assert_eq!(job.slots("count(*)"), "0");
}

#[test]
fn a_resync_between_runs_waits_for_the_next() {
    let job = Job::new(PAIR).copied();
    assert_ne!(job.steer(&["resync", "--tables", "absent"]).code, Some(0));
    job.steer(&["wait", "--caught-up"]).fails(1, "");
    job.steer(&["resync", "--tables", "a"]).succeeds();
    assert_eq!(with_event(&job.change(CHANGE_PAIR), "recopied"), ["a"]);
    job.stream(CHANGE_PAIR);
}

#[test]
fn a_failed_table_fails_the_wait_and_the_exit_until_it_is_resumed() {
    let job = Job::new(&format!("{PAIR}; ALTER TABLE b DROP CONSTRAINT b_pkey"));
    let following = job.start_following(&[]);
    job.steer(&["wait", "--caught-up"]).fails(1, "public.b");
    job.database.execute(CHANGE_PAIR);
    eventually("the other table goes on", || job.show().table("public.a").updated == 1);
    assert!(error_of(&interrupt(following).fails(1, "public.b"), "b").contains("REPLICA IDENTITY"));

    let following = job.start_following(&[]);
    job.steer(&["wait", "--caught-up"]).fails(1, "public.b");
    job.database.execute("ALTER TABLE b ADD PRIMARY KEY (id)");
    job.steer(&["resume"]).succeeds();
    job.assert_equal(&job.catch_up());
    interrupt(following).succeeds();
}

#[test]
fn past_the_backlog_a_paused_table_gives_up_its_changes_and_is_recopied() {
    let job = Job::new(&[LARGE, PAIR].concat()).copied();
    let _following = job.follow(&["--max-backlog", "100KB"]);
    job.steer(&["pause", "--tables", "a"]).succeeds();
    job.database.execute_each(&format!("UPDATE a SET v = large(id) || large(-id);\n{CHANGE_PAIR};\nCHECKPOINT"));
    job.wait_until_released();
    eventually("the changes are given up", || {
        let sizes = files_under(&job.folder("cuts")).into_iter().filter_map(|file| file.metadata().ok());
        sizes.map(|file| file.len()).sum::<u64>() < 50_000
    });
    job.steer(&["resume"]).succeeds();
    let outcome = job.catch_up();
    job.assert_equal(&outcome);
    assert_eq!(with_event(&outcome, "recopied"), ["a"]);
}

#[test]
fn a_job_can_be_shown_while_its_next_run_starts() {
    let job = Job::new(PAIR).copied();
    for _ in 0..5 {
        let mut run = job.command("sync", &[]).spawn();
        while run.process.is_running() {
            assert_eq!(job.show().report().job, "job");
        }
        run.wait().succeeds();
    }
}

#[test]
fn the_lag_is_in_the_progress_lines_and_the_metrics() {
    let (job, collector) = (Job::new(PAIR).copied(), Collector::new());
    let follow = job.command("sync", &["--follow", "--flush-interval", "1h"]);
    let mut following = follow.env("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.endpoint).spawn();
    job.database.execute(CHANGE_PAIR);
    following.wait_for_line("lag");
    interrupt(following).succeeds();
    assert!(collector.has("lakeferry.lag.bytes") && collector.has("lakeferry.lag.seconds"));
    // What was read but not yet cut is read again.
    job.stream("");
}
