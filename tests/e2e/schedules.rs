//! `--every` and `--cron`, in a process of their own and on a cluster.

use chrono::{DateTime, TimeDelta, Utc};
use serde_json::Value;

use crate::harness::*;

const COUNTER: &str = "CREATE TABLE t (id INTEGER PRIMARY KEY); INSERT INTO t VALUES (1)";

fn reports(process: &Process) -> Vec<Value> {
    process.stdout().lines().map_while(|line| serde_json::from_str(line).ok()).collect()
}

fn start_and_end(run: &Value) -> (DateTime<Utc>, DateTime<Utc>) {
    let start: DateTime<Utc> = run["started"].as_str().unwrap().parse().unwrap();
    (start, start + TimeDelta::milliseconds((run["seconds"].as_f64().unwrap() * 1e3) as i64))
}

#[test]
fn runs_follow_each_other_without_overlap_and_outlast_a_failure() {
    let (source, sandbox) = (SqliteFile::new(COUNTER), Sandbox::new());
    let every = sandbox.sync(&source.url, "lake").args(["--mode", "merge", "--every", "10ms"]);
    let mut every = every.env("FAILPOINTS", "batch-read=1*off->1*return->sleep(50)").spawn();
    every.process.wait_until("it has run three times", |process| reports(process).len() >= 3);
    source.connect().execute_batch("PRAGMA busy_timeout = 60000; INSERT INTO t VALUES (2)").unwrap();
    let has_both = |report: &Value| report["tables"][0]["rows_target"] == 2;
    every.process.wait_until("it copies the new row", |process| reports(process).iter().any(has_both));

    let runs = reports(&every.process);
    assert_eq!([&runs[0]["status"], &runs[1]["status"], &runs[2]["status"]], ["ok", "failed", "ok"]);
    assert!(runs.windows(2).all(|pair| start_and_end(&pair[0]).1 <= start_and_end(&pair[1]).0));
    every.kill();
    Delta::at(sandbox.path("lake/main/t")).assert_equals(&source.table("t"));
}

#[test]
fn cron_waits_for_its_times_and_a_signal_between_runs_is_no_failure() {
    let (source, sandbox) = (SqliteFile::new(COUNTER), Sandbox::new());
    let mut often = sandbox.sync(&source.url, "lake").args(["--mode", "append", "--cron", "* * * * * *"]).spawn();
    often.process.wait_until("it has run twice", |process| reports(process).len() >= 2);
    assert_eq!(reports(&often.process)[1]["tables"][0]["rows_target"], 2);
    often.kill();

    let mut rarely = sandbox.sync(&source.url, "later").args(["--cron", "30 4 29 2 *"]).spawn();
    assert!(rarely.wait_for_line("The next run is at").ends_with("-02-29 04:30:00 UTC."));
    rarely.signal(Signal::Terminate);
    assert!(rarely.wait().succeeds().stdout.is_empty() && !sandbox.path("later").exists());

    for (options, words) in [
        (&["--cron", "often"][..], "--cron 'often'"),
        (&["--every", "0s"], "more than zero"),
        (&["--every", "1h", "--cron", "0 * * * *"], "not both"),
        (&["--every", "1h", "--tables", "none"], "no table matches"),
    ] {
        sandbox.sync(&source.url, "lake").args(options).run().fails(2, words);
    }
}

#[test]
fn a_cluster_keeps_a_detached_schedule_through_a_change_of_leader_until_it_is_paused() {
    let (database, mut cluster) = (shop(), Cluster::new(3, &[]));
    let _worker = cluster.join(cluster.worker("worker"));
    let options = ["--tables", "small_1", "--mode", "merge", "--key", "id", "--every", "200ms", "--detach"];
    cluster.sync(&database, "lake").args(options).run().succeeds();
    let job = |cluster: &Cluster, verb| cluster.lakeferry(&["job", verb, "job", "--json"]).run().succeeds().json();
    let add_and_await = |cluster: &Cluster, id: u64| {
        database.execute(&format!("INSERT INTO small_1 VALUES ({id}, 'new')"));
        eventually("a run copies the row", || job(cluster, "show")["history"][0]["rows"] == id);
    };
    add_and_await(&cluster, 11);
    cluster.kill_coordinator(cluster.leader());
    add_and_await(&cluster, 12);

    let paused = job(&cluster, "pause");
    assert!(paused["next_run"].is_null() && paused["status"] != "running");
    let history = paused["history"].as_array().unwrap();
    assert!(history.windows(2).all(|pair| start_and_end(&pair[1]).1 <= start_and_end(&pair[0]).0));
    job(&cluster, "resume");
    add_and_await(&cluster, 13);
    job(&cluster, "pause");
    Delta::at(cluster.sandbox.path("lake/public/small_1")).assert_equals(&database.table("public", "small_1"));

    let pending = cluster.sync(&database, "lake").args(["--cron", "30 4 29 2 *", "--detach"]).run().succeeds().json();
    assert!(pending["next_run"].as_str().unwrap().ends_with("-02-29T04:30:00Z"));
    assert_eq!(pending["status"], "waiting");
    cluster.sync(&database, "lake").args(["--cron", "0 5 29 2 *", "--detach"]).run().succeeds();
    cluster.lakeferry(&["drop", "--name", "job"]).run().succeeds();
}
