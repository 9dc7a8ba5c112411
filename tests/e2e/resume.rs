//! An embedded sync that is cut short, and the same command again.

use crate::harness::*;

/// The largest table goes first, so these are ten of its chunks.
const AFTER_TEN_CHUNKS: &str = "chunk-staged=10*off->pause";

struct Job {
    sandbox: Sandbox,
    database: Database,
    options: Vec<&'static str>,
}

impl Job {
    fn new(options: &[&'static str]) -> Self {
        Self { sandbox: Sandbox::new(), database: shop(), options: options.to_vec() }
    }

    fn sync(&self) -> Lakeferry {
        let sync = self.sandbox.sync(&self.database.url, "lake");
        sync.args(["--name", "job", "--chunk-size", "200KB", "--parallel", "1"]).args(&self.options)
    }

    fn start_and_stall(&self) -> Background {
        let sync = self.sync().env("FAILPOINTS", AFTER_TEN_CHUNKS).spawn();
        wait_for_chunks(|| self.sandbox.lakeferry([""; 0]), 10);
        sync
    }

    fn lose_state(&self) {
        std::fs::remove_dir_all(self.sandbox.path("state")).unwrap();
    }

    #[track_caller]
    fn finish(&self) -> Outcome {
        let outcome = self.sync().run().succeeds();
        for table in outcome.report().tables {
            outcome.delta(&table.source).assert_equals(&self.database.query(&format!("TABLE {}", table.source)));
        }
        assert_eq!(stray_files(self.sandbox.path("lake")), [""; 0]);
        outcome
    }

    fn is_published(&self, table: &str) -> bool {
        self.sandbox.path(&format!("lake/public/{table}/_delta_log/00000000000000000000.json")).exists()
    }
}

#[test]
fn finished_chunks_are_not_read_again() {
    let job = Job::new(&[]);
    job.start_and_stall().kill();
    assert!(!job.is_published("big"));
    let staged: Vec<_> =
        job.sandbox.path("lake/public/big").read_dir().unwrap().map(|file| file.unwrap().path()).collect();
    assert_eq!(job.sandbox.lakeferry(["job", "show", "job", "--json"]).run().report().status, "interrupted");

    let outcome = job.finish();
    assert_eq!(outcome.table("public.big").chunks_resumed, 10);
    assert_eq!(staged.iter().filter(|file| file.extension().is_some() && file.exists()).count(), 10);
    assert_eq!(outcome.delta("public.big").describe().version, 0);
    assert_eq!(job.finish().table("public.big").chunks_resumed, 0, "the run after it is a new one");
}

#[test]
fn only_chunks_that_were_written_to_meanwhile_are_read_again() {
    let job = Job::new(&[]);
    job.start_and_stall().kill();
    // A row moves out of one finished chunk, and another leaves a hole that a new row then fills.
    job.database.execute("UPDATE big SET note = repeat('long', 200) WHERE id = 5; DELETE FROM big WHERE id = 5000");
    job.database.execute("VACUUM big");
    job.database
        .execute("INSERT INTO big SELECT -1, price, note FROM big WHERE id = 4999; DELETE FROM big WHERE id = 20000");
    assert_eq!(job.finish().table("public.big").chunks_resumed, 8);
}

#[test]
fn nothing_is_kept_once_the_table_its_types_or_the_options_have_changed() {
    for change in [
        "VACUUM FULL big",
        "ALTER TABLE big ADD extra int DEFAULT 7",
        "ALTER TYPE mood RENAME VALUE 'ok' TO 'fine'",
        "",
    ] {
        let mut job = Job::new(&["--tables", "big"]);
        job.database.execute("CREATE TYPE mood AS ENUM ('ok'); ALTER TABLE big ADD mood mood DEFAULT 'ok'");
        job.start_and_stall().kill();
        job.database.execute(change);
        job.options.extend(if change.is_empty() { &["--where", "id > 0"][..] } else { &[] });
        assert_eq!(job.finish().table("public.big").chunks_resumed, 0, "{change}");
    }
}

#[test]
fn a_receipt_that_only_the_worker_has_is_handed_in() {
    let job = Job::new(&[]);
    // The count and three chunks are reported.
    let sync = job.sync().env("FAILPOINTS", "receipt-before-report=4*off->pause").spawn();
    eventually("the worker has saved its fourth receipt", || {
        let worker = job.sandbox.path("state/jobs/job/worker");
        let saved = |name: String| !files_holding(&worker, &name).is_empty();
        let files = job.sandbox.path("lake/public/big").read_dir().into_iter().flatten();
        files.map(|file| file.unwrap().file_name().into_string().unwrap()).filter(|name| saved(name.clone())).count()
            == 4
    });
    sync.kill();
    assert_eq!(job.finish().table("public.big").chunks_resumed, 4);
}

#[test]
fn a_signal_stops_it_cleanly_and_an_overlapping_run_is_refused() {
    for signal in [Signal::Interrupt, Signal::Terminate] {
        let job = Job::new(&[]);
        let mut sync = job.start_and_stall();
        job.sync().run().fails(1, "already running");
        sync.signal(signal);
        assert_eq!(sync.wait().fails(1, "run the same command again").report().status, "interrupted");
        assert_eq!(job.finish().table("public.big").chunks_resumed, 10);
    }
}

#[test]
fn lost_state_or_staged_files_cost_only_time() {
    for lost in ["state", "lake", "state/jobs/job/worker", "state/jobs/job/coordinator/checkpoints"] {
        let job = Job::new(&[]);
        job.start_and_stall().kill();
        std::fs::remove_dir_all(job.sandbox.path(lost)).unwrap();
        let expected = if lost.contains('/') { 10 } else { 0 };
        assert_eq!(job.finish().table("public.big").chunks_resumed, expected, "{lost}");
    }
}

#[test]
fn a_job_knows_its_tables_without_its_state() {
    let job = Job::new(&["--tables", "small_1"]);
    job.finish();
    job.lose_state();
    job.database.execute("DELETE FROM small_1 WHERE id > 4");
    let table = job.finish().table("public.small_1");
    assert_eq!((table.inserted, table.deleted, table.rows_target), (4, 10, Some(4)));
}

#[test]
fn an_interrupted_append_adds_each_row_once() {
    for loses_state in [false, true] {
        for failpoints in ["delta-after-commit=pause", "delta-before-commit=1*off->pause"] {
            let job = Job::new(&["--mode", "append"]);
            let sync = job.sync().env("FAILPOINTS", failpoints).spawn();
            eventually("a table is published", || job.is_published("big"));
            sync.kill();
            if loses_state {
                job.lose_state();
            }
            assert_eq!(job.finish().table("public.big").events[0]["kind"], "already_appended");
            let next = job.sync().run().succeeds();
            next.delta("public.big").assert_equals(&job.database.query("TABLE big UNION ALL TABLE big"));
        }
    }
}

#[test]
fn an_append_killed_at_its_very_end_is_not_repeated() {
    let job = Job::new(&["--mode", "append"]);
    let mut sync = job.sync().env("FAILPOINTS", "before-acknowledge=pause").spawn();
    sync.process.wait_until("it prints its report", |process| !process.stdout().is_empty());
    sync.kill();
    job.finish();
}

#[test]
fn a_table_published_before_the_kill_is_brought_up_to_date() {
    let job = Job::new(&[]);
    let sync = job.sync().env("FAILPOINTS", "delta-after-commit=pause").spawn();
    eventually("a table is published", || job.is_published("big"));
    sync.kill();
    job.database.execute("DELETE FROM big WHERE id = 9000");
    let big = job.finish().table("public.big");
    assert_eq!(big.chunks_resumed, big.chunks - 1);
}

#[test]
fn a_kill_at_any_moment_leaves_an_append_exact() {
    for chunks_before_kill in [0, 1, 7, 24] {
        let job = Job::new(&["--mode", "append"]);
        let mut sync = job.sync().args(["-v"]).spawn();
        sync.process.wait_until("it has got that far", |process| {
            process.stderr().matches("extract took").count() >= chunks_before_kill
        });
        if sync.kill().code.is_none() {
            job.finish();
        }
        assert_eq!(Delta::at(job.sandbox.path("lake/public/big")).count(), 28_000);
    }
}

#[test]
fn a_restart_of_the_source_is_waited_out() {
    let server = PostgresServer::new(PostgresOptions::default());
    let job = Job { sandbox: Sandbox::new(), database: server.database(), options: vec!["--retries", "20"] };
    job.database.execute(
        "CREATE TABLE big AS SELECT g AS id, repeat(md5(g::text), 4) AS note FROM generate_series(1, 28000) g",
    );
    let sync = job.sync().env("FAILPOINTS", "batch-read=5*off->10*sleep(500)").spawn();
    wait_for_chunks(|| job.sandbox.lakeferry([""; 0]), 5);
    server.stop();
    server.start();
    let outcome = sync.wait().succeeds();
    outcome.delta("public.big").assert_equals(&job.database.table("public", "big"));
    assert!(outcome.table("public.big").chunks_resumed >= 5);
}

#[test]
fn drop_frees_what_is_staged_with_or_without_state() {
    for loses_state in [false, true] {
        let job = Job::new(&[]);
        job.finish();
        job.start_and_stall().kill();
        assert!(!stray_files(job.sandbox.path("lake")).is_empty());
        let drop = job.sandbox.lakeferry(["drop", "--name", "job"]);
        if loses_state {
            job.lose_state();
        }
        drop.args(if loses_state { vec![&*job.database.url, "lake"] } else { vec![] }).run().succeeds();
        assert_eq!(stray_files(job.sandbox.path("lake")), [""; 0]);
        assert!(!job.sandbox.path("state/jobs/job").exists());
        assert_eq!(Delta::at(job.sandbox.path("lake/public/big")).count(), 28_000);
    }
}

#[test]
fn an_append_that_failed_for_some_tables_adds_the_others_once() {
    let job = Job::new(&["--mode", "append"]);
    let role = &job.database.name;
    job.database.execute(&format!("CREATE ROLE {role} LOGIN PASSWORD 'word'; GRANT SELECT ON small_1 TO {role}"));
    let restricted =
        || job.sandbox.sync(&job.database.url_as(role, "word"), "lake").args(["--name", "job", "--mode", "append"]);
    restricted().run().fails(1, "the same command carries this run on");
    job.database.execute(&format!("REVOKE SELECT ON small_1 FROM {role}"));
    restricted().run().fails(1, "GRANT");
    assert!(!job.finish().says("small_1: copied"));
}

#[test]
fn a_run_after_a_failure_has_a_new_now() {
    let job = Job::new(&["--tables", "events", "--where", "at <= now()", "--lock-wait", "1ms"]);
    job.database.execute("CREATE TABLE events AS SELECT now() - interval '1 s' AS at");
    let mut holder = job.database.connect();
    holder.batch_execute("BEGIN; LOCK events").unwrap();
    job.sync().run().fails(1, "--lock-wait");
    holder.batch_execute("INSERT INTO events VALUES (clock_timestamp()); COMMIT").unwrap();
    assert_eq!(job.finish().table("public.events").inserted, 2);
}

#[test]
fn drop_finds_staged_files_after_a_run_that_never_began() {
    let job = Job::new(&[]);
    job.start_and_stall().kill();
    job.lose_state();
    job.sandbox
        .sync(&job.database.url_as("postgres", "wrong"), "lake")
        .args(["--name", "job"])
        .run()
        .fails(1, "password");
    job.sandbox.lakeferry(["drop", &job.database.url, "lake", "--name", "job"]).run().succeeds();
    assert_eq!(stray_files(job.sandbox.path("lake")), [""; 0]);
}
