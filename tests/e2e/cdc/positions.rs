//! The slot and the server behind it: kept moving, lost, crashed, replaced and rewound.

use std::process::Command;

use super::job::{Job, assert_only_streamed, interrupt};
use super::server::{Server, drop_slots};
use super::{CHANGE_PAIR, PAIR, with_event};
use crate::harness::*;

const OTHER_WRITES: &str = "CREATE SCHEMA IF NOT EXISTS other; CREATE TABLE IF NOT EXISTS other.noise (n int);
                            INSERT INTO other.noise SELECT generate_series(1, 5000)";

fn on_private_server(settings: &[&str]) -> Job {
    let server = Server::private(PostgresOptions { settings, ..Default::default() });
    Job::on(server, "", PAIR).with(&["--tables", "a|b"]).copied()
}

fn versions(job: &Job) -> [u64; 2] {
    ["a", "b"].map(|table| job.table(table).describe().version)
}

#[test]
fn the_slot_moves_on_without_a_commit_while_only_others_write() {
    let job = Job::new(PAIR).with(&["--tables", "a|b"]).copied();
    let before = versions(&job);
    job.database.execute(OTHER_WRITES);
    let end = job.database.value("SELECT pg_current_wal_lsn()");
    job.sync();
    assert_eq!(job.slots(&format!("bool_and(confirmed_flush_lsn >= '{end}')")), "t");

    let following = job.follow(&[]);
    for database in [&job.database, &job.server.database()] {
        database.execute(OTHER_WRITES);
        job.wait_until_released();
    }
    // The slot is now ahead of every table's last commit, which is no gap.
    following.kill();
    assert_eq!(versions(&job), before);
    std::fs::remove_dir_all(job.sandbox.path("state")).unwrap();
    job.stream(CHANGE_PAIR);
}

#[test]
fn a_slot_that_was_dropped_moved_or_made_anew_means_a_recopy() {
    let job = Job::new(PAIR).copied();
    let slot = job.slots("min(slot_name)");
    let drop = format!("SELECT pg_drop_replication_slot('{slot}')");
    for harm in [
        drop.clone(),
        format!("CHECKPOINT;\nSELECT pg_replication_slot_advance('{slot}', pg_current_wal_lsn())"),
        format!("{drop};\nSELECT pg_create_logical_replication_slot('{slot}', 'pgoutput')"),
    ] {
        eventually("the slot is free", || job.slots("bool_or(active)") == "f");
        let outcome = job.change(&format!("{CHANGE_PAIR};\n{harm}"));
        assert_eq!(with_event(&outcome, "recopied"), ["a", "b"], "{harm}");
        assert!(outcome.table("public.a").messages("recopied")[0].contains("slot"));
    }
    job.stream(CHANGE_PAIR);

    let mut following = job.follow(&[]);
    following.signal(Signal::Stop);
    drop_slots(&job.database);
    job.database.execute(CHANGE_PAIR);
    following.signal(Signal::Continue);
    let outcome = job.catch_up();
    job.assert_equal(&outcome);
    assert_eq!(with_event(&outcome, "recopied"), ["a", "b"]);
}

#[test]
fn an_invalidated_slot_means_a_recopy() {
    let job = on_private_server(&["max_slot_wal_keep_size=1MB"]);
    eventually("the server gives the slot up", || {
        job.database.execute_each("UPDATE a SET v = v || '.';\nSELECT pg_switch_wal();\nCHECKPOINT");
        job.slots("min(wal_status)") == "lost"
    });
    assert_eq!(with_event(&job.change(CHANGE_PAIR), "recopied"), ["a", "b"]);
    job.stream(CHANGE_PAIR);
    assert_eq!(job.slots("count(*)"), "1");
}

#[test]
fn a_server_that_crashes_or_restarts_is_followed_on() {
    let job = on_private_server(&["synchronous_commit=on"]);
    // A crash takes the slot back to its last checkpoint, so the server offers these again.
    job.stream(CHANGE_PAIR);
    job.database.execute(CHANGE_PAIR);
    job.server.crash();
    job.server.start();
    job.stream(CHANGE_PAIR);

    let following = job.follow(&["--retry-interval", "20ms"]);
    for end in [PostgresServer::crash, PostgresServer::stop] {
        job.database.execute(CHANGE_PAIR);
        end(&job.server);
        job.server.start();
        job.database.execute(CHANGE_PAIR);
        job.assert_equal(&job.catch_up());
    }
    assert_only_streamed(&interrupt(following).succeeds(), &[]);

    let following = job.follow(&["--retries", "1", "--retry-interval", "20ms"]);
    job.server.crash();
    following.wait().fails(1, "");
}

#[track_caller]
fn assert_stops_until_resync(job: &Job) {
    let (before, slots) = (versions(job), job.slots("count(*)"));
    job.try_sync(&[]).fails(1, "job resync");
    std::fs::remove_dir_all(job.sandbox.path("state")).unwrap();
    job.try_sync(&[]).fails(1, "job resync");
    assert_eq!((versions(job), job.slots("count(*)")), (before, slots));

    job.steer(&["resync"]).succeeds();
    assert_eq!(with_event(&job.change(""), "recopied"), ["a", "b"]);
    job.stream(CHANGE_PAIR);
}

#[test]
fn another_server_at_the_same_address_stops_the_job_until_resync() {
    let job = on_private_server(&[]);
    job.stream(CHANGE_PAIR);
    job.server.replace(&job.database);
    // Its log is longer than the first one's, so the position alone does not tell.
    job.database.execute_each(&format!("{PAIR}; DELETE FROM a WHERE id > 3;\nSELECT pg_switch_wal();\n{OTHER_WRITES}"));
    assert_stops_until_resync(&job);
}

#[test]
fn a_server_that_was_restored_from_a_backup_stops_the_job_until_resync() {
    let job = on_private_server(&[]);
    let while_stopped = |script: &str| {
        job.server.stop();
        Process::run(Command::new("sh").args(["-c", script]).current_dir(job.server.folder()));
        job.server.start();
    };
    while_stopped("cp -a data backup");
    job.stream(&format!("{OTHER_WRITES};\n{CHANGE_PAIR}"));
    while_stopped("rm -r data && mv backup data");
    assert_stops_until_resync(&job);
}

#[test]
fn a_promoted_standby_that_lacks_applied_changes_stops_the_job_until_resync() {
    let mut job = on_private_server(&[]);
    let standby = job.server.standby(&[]);
    standby.stop();
    job.stream(CHANGE_PAIR);
    job.server.crash();
    standby.start();
    job.database = job.database.on(&standby);
    job.source = job.database.url.clone();
    // Its log grows past the job's position, on another timeline.
    job.database
        .execute_each(&format!("SELECT pg_promote();\n{OTHER_WRITES};\nSELECT pg_switch_wal();\n{OTHER_WRITES}"));
    assert_stops_until_resync(&job);
}

#[test]
fn a_second_run_is_refused_and_the_first_goes_on() {
    let job = Job::new(PAIR).copied();
    let following = job.follow(&[]);
    job.try_sync(&[]).fails(1, "already running");
    let elsewhere = ["--state-dir", "elsewhere", "--retries", "0"];
    job.try_sync(&elsewhere).fails(1, "slot");
    job.command("drop", &elsewhere[..2]).run().fails(1, "slot");
    job.database.execute(CHANGE_PAIR);
    job.assert_equal(&job.catch_up());
    assert_only_streamed(&interrupt(following).succeeds(), &[]);

    // Each state directory finds that the other has moved on.
    for options in [&elsewhere[..], &[], &elsewhere] {
        job.database.execute(CHANGE_PAIR);
        let outcome = job.try_sync(options).succeeds();
        job.assert_equal(&outcome);
        assert_only_streamed(&outcome, &[]);
    }
}

#[test]
fn transactions_count_in_the_order_of_their_commits() {
    let job = Job::new(PAIR).copied();
    let (mut early, mut undone) = (job.database.connect(), job.database.connect());
    early.batch_execute("BEGIN; UPDATE a SET v = 'early' WHERE id = 10").unwrap();
    undone.batch_execute("BEGIN; DELETE FROM b WHERE id > 15").unwrap();
    job.stream(
        "BEGIN; UPDATE a SET v = 'prepared' WHERE id = 11; PREPARE TRANSACTION 'kept';
         BEGIN; DELETE FROM a WHERE id = 12; PREPARE TRANSACTION 'undone';
         SELECT pg_logical_emit_message(true, 'other', 'tool'), pg_logical_emit_message(false, 'other', 'tool');
         UPDATE a SET v = 'late' WHERE id = 13",
    );
    early.batch_execute("UPDATE a SET v = 'last' WHERE id = 13; COMMIT").unwrap();
    undone.batch_execute("ROLLBACK").unwrap();
    job.stream(
        "COMMIT PREPARED 'kept';
         ROLLBACK PREPARED 'undone';
         SELECT pg_replication_origin_create('upstream'); SELECT pg_replication_origin_session_setup('upstream');
         UPDATE b SET v = 'replicated' WHERE id = 1",
    );
}

#[test]
fn the_server_hears_from_the_job_during_a_slow_commit() {
    let job = on_private_server(&["wal_sender_timeout=2s"]);
    job.database.execute(CHANGE_PAIR);
    let slowly = job.command("sync", &["--retries", "0"]).env("FAILPOINTS", "cut-staged=1*sleep(4000)");
    job.assert_equal(&slowly.run().succeeds());
    assert!(!job.server.log().contains("replication timeout"));
}
