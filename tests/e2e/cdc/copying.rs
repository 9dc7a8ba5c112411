//! The hand-over from a copy to the log, while the application writes.

use super::job::{Job, interrupt};
use super::server::Server;
use super::{CHANGE_PAIR, NONE, PAIR, error_of, with_event};
use crate::harness::*;

/// A change that is missed or applied twice shows in `ledger`, which has no key.
const BUSY: &str = "
    CREATE TABLE busy (id bigint PRIMARY KEY, n int, pad text); CREATE SEQUENCE ids START 100000;
    INSERT INTO busy SELECT g, 0, repeat(md5(g::text), 4) FROM generate_series(1, 12000) g;
    CREATE TABLE ledger (n int); ALTER TABLE ledger REPLICA IDENTITY FULL";

const WRITES: &str = r"
    \set id random(1, 11990)
    BEGIN;
    UPDATE busy SET n = n + 1 WHERE id = :id;
    UPDATE busy SET id = nextval('ids') WHERE id = :id + 1;
    DELETE FROM busy WHERE id = :id + 2;
    INSERT INTO busy VALUES (nextval('ids'), 0, 'new');
    INSERT INTO ledger VALUES (:id % 3);
    COMMIT;
";

fn slow_copy(job: &Job) -> Lakeferry {
    job.command("sync", &["--chunk-size", "200KB", "--parallel", "3"]).env("FAILPOINTS", "batch-read=sleep(150)")
}

#[test]
fn writes_during_a_parallel_copy_and_a_recopy_arrive_once() {
    let job = Job::new(BUSY);
    let writers = Pgbench::start(&job.database, Some(WRITES));
    assert!(slow_copy(&job).run().succeeds().table("public.busy").chunks > 5);
    writers.stop(&job.database);
    assert_eq!(with_event(&job.stream(""), "repaired"), NONE);

    let writers = Pgbench::start(&job.database, Some(WRITES));
    let following = job.follow(&["--chunk-size", "200KB"]);
    job.steer(&["resync"]).succeeds();
    job.catch_up();
    writers.stop(&job.database);
    job.assert_equal(&job.catch_up());
    let outcome = interrupt(following).succeeds();
    assert_eq!(with_event(&outcome, "recopied"), ["busy", "ledger"]);
    assert_eq!(with_event(&outcome, "repaired"), NONE);
}

#[test]
fn a_copy_that_is_interrupted_under_writes_goes_on_to_the_right_rows() {
    let job = Job::new(BUSY);
    let writers = Pgbench::start(&job.database, Some(WRITES));
    let run = slow_copy(&job).args(["--follow"]).env("FAILPOINTS", "chunk-staged=4*off->sleep(2000)").spawn();
    wait_for_chunks(|| job.lakeferry(&[]), 3);
    // A table that is still being copied is no normal end.
    interrupt(run).fails(1, "");
    slow_copy(&job).run().succeeds();
    writers.stop(&job.database);
    job.stream("");
}

#[test]
fn a_rewrite_during_the_copy_is_not_missed() {
    for rewrite in [
        "DELETE FROM busy WHERE id % 2 = 0;\nVACUUM FULL busy",
        "ALTER TABLE busy ALTER n TYPE bigint USING id",
        "ALTER TABLE busy RENAME pad TO note; ALTER TABLE busy ADD tier int DEFAULT 1;\nDELETE FROM busy WHERE id < 9",
        "TRUNCATE busy; INSERT INTO busy VALUES (1, 1, 'after')",
    ] {
        eprintln!("{rewrite}");
        let job = Job::new(BUSY);
        let run = slow_copy(&job).spawn();
        wait_for_chunks(|| job.lakeferry(&[]), 2);
        job.database.execute_each(rewrite);
        run.wait().succeeds();
        job.change("");
    }
}

#[test]
fn a_transaction_that_is_open_when_the_job_starts_is_not_lost() {
    let job = Job::new(PAIR);
    let mut open = job.database.connect();
    open.batch_execute("BEGIN; UPDATE a SET v = 'straddles' WHERE id < 5").unwrap();
    let mut run = job.command("sync", &[]).spawn();
    run.wait_for_line("waiting for transaction");
    // The application does not queue behind the job.
    job.database
        .execute("SET lock_timeout = '30s'; UPDATE a SET v = 'passes' WHERE id = 9; DELETE FROM b WHERE id = 1");
    open.batch_execute("DELETE FROM b WHERE id = 2; COMMIT").unwrap();
    run.wait().succeeds();
    job.stream("");
}

#[test]
fn row_level_security_fails_the_table_rather_than_shorten_it() {
    let mut job = Job::new(PAIR);
    let role = job.database.name.clone();
    job.database.execute(&format!(
        "CREATE ROLE {role} LOGIN REPLICATION PASSWORD 'word'; GRANT CREATE ON DATABASE {role} TO {role};
         ALTER TABLE a OWNER TO {role}; ALTER TABLE b OWNER TO {role}; CREATE POLICY few ON a USING (id < 3);
         ALTER TABLE a ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY"
    ));
    job.source = job.database.url_as(&role, "word");
    assert!(error_of(&job.try_sync(&[]).fails(1, "public.a"), "a").contains("BYPASSRLS"));
    job.change(&format!("ALTER ROLE {role} BYPASSRLS"));
}

/// How many rows of `busy` the server has read.
fn rows_read(database: &Database) -> u64 {
    database
        .value("SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_user_tables WHERE relname = 'busy'")
        .parse()
        .unwrap()
}

#[test]
fn a_copy_from_a_standby_that_lags_meets_the_primarys_log() {
    for (old, delay) in [(false, 0), (true, 0), (false, 300)] {
        eprintln!("old: {old}, delay: {delay} ms");
        let job = Job::on(Server::private(PostgresOptions { old, ..Default::default() }), "", BUSY);
        let standby = job.server.standby(&[&format!("recovery_min_apply_delay={delay}")]);
        let replica = job.database.on(&standby);
        let job = job.with(&["--snapshot-source", &replica.url]);
        let writers = Pgbench::start(&job.database, Some(WRITES));
        slow_copy(&job).run().succeeds();
        eventually("the standby has served the rows", || rows_read(&replica) >= 12_000);
        job.steer(&["resync", "--tables", "ledger"]).succeeds();
        job.sync();
        writers.stop(&job.database);
        assert_eq!(with_event(&job.stream(""), "repaired"), NONE);
    }
}

#[test]
fn a_snapshot_source_must_be_a_standby_of_the_source() {
    let (job, stranger) = (Job::on(Server::private(PostgresOptions::default()), "", PAIR), Job::new(PAIR));
    job.try_sync(&["--snapshot-source", &stranger.source, "--retries", "0"]).fails(1, "not a standby");
    assert!(!job.sandbox.path("lake/public/a/_delta_log").exists());

    // Nothing is written, so the job itself must make the standby reach a position.
    let standby = job.server.standby(&[]);
    let replica = job.database.on(&standby);
    job.with(&["--snapshot-source", &replica.url]).copied().stream(CHANGE_PAIR);
}
