//! Coordinators and workers as separate processes, and the faults that they must outlast.

use crate::harness::*;

const TABLES: [&str; 4] = ["big", "small_1", "small_2", "small_3"];
const SLOWLY: &str = "batch-read=sleep(800)";
const SMALL_CHUNKS: [&str; 2] = ["--chunk-size", "200KB"];

/// A copy to MinIO that is under way, slowly enough for a fault to hit it.
struct Copy {
    sync: Background,
    workers: Vec<Worker>,
    cluster: Cluster,
    bucket: Bucket,
    database: Database,
}

impl Copy {
    /// Two workers read in the east, and send their rows to the one that writes in the west.
    fn across_regions() -> Self {
        // A killed worker's connections count until its lease ends, and must leave room for a new one's.
        let options = ["--source-region", "east", "--target-region", "west", "--max-connections", "16"];
        Self::start(["east", "east", "west"], &options)
    }

    fn start(regions: [&str; 3], options: &[&str]) -> Self {
        let (database, bucket, cluster) = (shop(), Bucket::new(), Cluster::new(3, &["--lease-timeout", "4s"]));
        let start = |(number, region)| {
            let worker = cluster.worker(&format!("worker-{number}")).args(["--region", region]);
            cluster.join(worker.env("FAILPOINTS", SLOWLY))
        };
        let workers = regions.into_iter().enumerate().map(start).collect();
        let sync = cluster.sync(&database, &bucket.url).args(SMALL_CHUNKS).args(options).spawn();
        cluster.wait_for_chunks(4);
        Self { sync, workers, cluster, bucket, database }
    }

    /// Each table is exact, in one commit, with nothing left over.
    #[track_caller]
    fn finish(self) -> (Outcome, Cluster, Vec<Worker>) {
        let outcome = self.sync.wait().succeeds();
        for table in TABLES {
            let delta = outcome.delta(&format!("public.{table}"));
            delta.assert_equals(&self.database.table("public", table));
            assert_eq!(delta.describe().version, 0);
        }
        assert_eq!(stray_files(&self.bucket.url), [""; 0]);
        (outcome, self.cluster, self.workers)
    }
}

#[test]
fn rows_cross_flight_and_only_each_end_needs_its_secrets() {
    let (database, bucket, cluster) = (shop(), Bucket::new(), Cluster::new(3, &[]));
    let reader =
        |name| cluster.bare_worker(name).args(["--region", "east", "-v"]).env("PG_PASSWORD", POSTGRES_PASSWORD);
    let readers = [cluster.join(reader("east-1")), cluster.join(reader("east-2"))];
    database.execute("CREATE TABLE wide AS SELECT 1 AS id, repeat(md5('x'), 200000) AS body, ARRAY[1, NULL] AS list");
    let regions = ["--source-region", "east", "--target-region", "west"];
    let mut sync = cluster.sync(&database, &bucket.url).args(SMALL_CHUNKS).args(regions).spawn();
    sync.wait_for_line("waiting for a worker in the region west");
    let writer = cluster.join(cluster.bare_worker("west").args(["--region", "west", "-v"]).envs(aws_environment()));

    let outcome = sync.wait().succeeds();
    for table in TABLES.into_iter().chain(["wide"]) {
        outcome.delta(&format!("public.{table}")).assert_equals(&database.table("public", table));
    }
    let count = |worker: &Worker, what: &str| cluster.worker_status(&worker.address).unwrap()[what].as_u64().unwrap();
    eventually("the counts are reported", || count(&writer, "rows_received") == 28_061);
    assert_eq!((count(&writer, "rows_extracted"), count(&writer, "rows_staged")), (0, 28_061));
    for reader in &readers {
        assert!(count(reader, "rows_extracted") > 0 && count(reader, "rows_staged") == 0);
    }
    for secret in [POSTGRES_PASSWORD, MINIO_SECRET_KEY, TOKEN] {
        assert!(!outcome.says(secret));
        assert!(readers.iter().chain([&writer]).all(|worker| !worker.process.process.stderr().contains(secret)));
        assert_eq!(files_holding(&cluster.sandbox.path(""), secret), [] as [std::path::PathBuf; 0]);
    }
}

#[test]
fn the_leader_is_killed() {
    let mut copy = Copy::across_regions();
    let first = copy.cluster.leader();
    copy.cluster.kill_coordinator(first);
    let (_, cluster, _) = copy.finish();
    assert_ne!(cluster.leader(), first);
    assert_eq!(cluster.status()["coordinators"][first - 1]["role"], "unreachable");
}

#[test]
fn the_leader_is_paused_and_continued() {
    let mut copy = Copy::across_regions();
    let first = copy.cluster.leader();
    copy.cluster.coordinator(first).signal(Signal::Stop);
    assert_ne!(copy.cluster.leader(), first);
    copy.cluster.coordinator(first).signal(Signal::Continue);
    copy.finish();
}

#[test]
fn each_reader_is_killed_in_turn_and_the_snapshot_outlives_them() {
    let mut copy = Copy::across_regions();
    copy.database.execute("CREATE SCHEMA kept; CREATE TABLE kept.big AS TABLE big; DELETE FROM big WHERE id % 2 = 0");
    for next in ["late-1", "late-2"] {
        let worker = copy.cluster.worker(next).args(["--region", "east"]).env("FAILPOINTS", SLOWLY);
        let worker = copy.cluster.join(worker);
        eventually("it reads", || copy.cluster.worker_status(&worker.address).unwrap()["rows_extracted"] != 0);
        copy.workers.push(worker);
        copy.workers.remove(0).process.kill();
    }
    let outcome = copy.sync.wait().succeeds();
    outcome.delta("public.big").assert_equals(&copy.database.table("kept", "big"));
    assert_eq!(stray_files(&copy.bucket.url), [""; 0]);
}

#[test]
fn the_stager_and_owner_is_killed() {
    let mut copy = Copy::across_regions();
    copy.workers.remove(2).process.kill();
    copy.workers.push(copy.cluster.join(copy.cluster.worker("late").args(["--region", "west"])));
    copy.finish();
}

#[test]
fn a_worker_is_paused_past_its_lease_and_continued() {
    let mut copy = Copy::start(["any"; 3], &[]);
    copy.workers[0].process.signal(Signal::Stop);
    eventually("its lease ends", || copy.cluster.worker_status(&copy.workers[0].address).is_none());
    copy.workers[0].process.signal(Signal::Continue);
    let (_, cluster, workers) = copy.finish();
    eventually("it joins again", || cluster.worker_status(&workers[0].address).is_some());
}

#[test]
fn an_owner_that_wakes_after_its_batch_was_committed_changes_nothing() {
    let (database, bucket, cluster) = (shop(), Bucket::new(), Cluster::new(3, &["--lease-timeout", "3s"]));
    let failpoints = "delta-before-commit=sleep(3000);delta-after-commit=print(committed twice)";
    let mut late = cluster.join(cluster.worker("late").args(["-v"]).env("FAILPOINTS", failpoints));
    let append = || cluster.sync(&database, &bucket.url).args(["--tables", "small_1", "--mode", "append"]);
    let first = append().spawn();
    late.process.wait_for_line("committing batch 1");
    late.process.signal(Signal::Stop);
    let _other = cluster.join(cluster.worker("other"));
    first.wait().succeeds();
    let table = append().run().succeeds().delta("public.small_1");

    late.process.signal(Signal::Continue);
    late.process.wait_for_line("apply took");
    assert!(!late.process.process.stdout().contains("committed twice"));
    table.assert_equals(&database.query("TABLE small_1 UNION ALL TABLE small_1"));
    assert_eq!(table.describe().version, 1);
    assert_eq!(stray_files(&bucket.url), [""; 0]);
}

#[test]
fn everything_is_killed_and_started_again() {
    let mut copy = Copy::start(["any"; 3], &[]);
    copy.workers.drain(..).for_each(|worker| drop(worker.process.kill()));
    (1..=3).for_each(|id| drop(copy.cluster.kill_coordinator(id)));
    // Checkpoints are only a cache of the log.
    std::fs::remove_dir_all(copy.cluster.sandbox.path("coordinator-1/checkpoints")).unwrap();
    (1..=3).for_each(|id| copy.cluster.start_coordinator(id));
    copy.workers.push(copy.cluster.join(copy.cluster.worker("worker-0")));
    let (outcome, ..) = copy.finish();
    assert!(outcome.table("public.big").chunks_resumed > 0);
}

#[test]
fn a_lagging_coordinator_of_five_catches_up_from_a_snapshot() {
    let (database, mut cluster) = (shop(), Cluster::new(5, &["--compact-after", "10"]));
    let _worker = cluster.join(cluster.worker("worker"));
    let lagging = cluster.leader() % 5 + 1;
    cluster.kill_coordinator(lagging);
    cluster.sync(&database, "lake").args(SMALL_CHUNKS).run().succeeds();
    assert!(cluster.status()["snapshot_index"].as_u64().unwrap() > 10);

    cluster.start_coordinator(lagging);
    cluster.coordinator(lagging).wait_for_line("caught up from the leader's snapshot");
    eventually("it has the whole log", || {
        let status = cluster.status();
        status["coordinators"][lagging - 1]["log_index"] == status["applied_index"]
    });
    cluster.kill_coordinator(lagging);
    let offline =
        cluster.sandbox.lakeferry(["job", "show", "job", "--json", "--state-dir", &format!("coordinator-{lagging}")]);
    assert_eq!(offline.run().succeeds().table("public.big").rows_target, Some(28_000));
}

#[test]
fn tables_are_spread_by_size_and_connections_are_capped() {
    let (database, cluster) = (shop(), Cluster::new(1, &[]));
    let role = &database.name;
    database.execute(&format!(
        "CREATE ROLE {role} LOGIN PASSWORD '{POSTGRES_PASSWORD}' CONNECTION LIMIT 2;
         GRANT SELECT ON ALL TABLES IN SCHEMA public TO {role}"
    ));
    let workers = ["one", "two"].map(|name| cluster.join(cluster.worker(name)));
    let source = database.url_as(role, "${PG_PASSWORD}");
    let sync = cluster.lakeferry(&["sync", &source, "lake", "--json", "--max-connections", "2", "--retries", "0"]);
    let report = sync.args(SMALL_CHUNKS).run().succeeds().json();

    let owners: Vec<_> = report["tables"].as_array().unwrap().iter().map(|table| &table["owner"]).collect();
    assert!(owners[1..].iter().all(|owner| *owner != owners[0]), "the large table has a worker to itself: {owners:?}");
    let count = |worker: &Worker, what: &str| cluster.worker_status(&worker.address).unwrap()[what].as_u64().unwrap();
    eventually("the worker without a connection has staged for the other", || {
        workers.iter().any(|worker| count(worker, "rows_extracted") == 0 && count(worker, "rows_received") > 0)
    });
}

#[test]
fn a_run_is_stopped_resumed_detached_and_dropped() {
    let Copy { sync: mut first, workers: _workers, cluster, bucket, database } = Copy::start(["any"; 3], &[]);
    let sync = || cluster.sync(&database, &bucket.url).args(SMALL_CHUNKS);
    sync().run().fails(1, "already running");
    first.signal(Signal::Interrupt);
    assert_eq!(first.wait().fails(1, "run the same command again").report().status, "interrupted");
    eventually("the source is let go", || {
        database.value("SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()") == "1"
    });

    // A client that is killed leaves its run to the same command.
    let killed = sync().spawn();
    cluster.wait_for_chunks(8);
    killed.kill();
    assert_eq!(sync().args(["--detach"]).run().succeeds().report().status, "running");
    let outcome = cluster.lakeferry(&["job", "wait", "job", "--json"]).run().succeeds();
    outcome.delta("public.big").assert_equals(&database.table("public", "big"));
    assert!(outcome.table("public.big").chunks_resumed >= 4);

    let plan =
        cluster.lakeferry(&["plan", &database.url_as("postgres", "${PG_PASSWORD}"), &bucket.url, "--name", "job"]);
    assert!(plan.run().succeeds().says("public.big: replace"));
    let jobs = || cluster.lakeferry(&["job", "list", "--json"]).run().succeeds().json()["jobs"].clone();
    assert_eq!((jobs().as_array().unwrap().len(), &jobs()[0]["status"]), (1, &"ok".into()));
    cluster.lakeferry(&["drop", "--name", "job"]).run().succeeds();
    assert_eq!(jobs(), serde_json::json!([]));
    assert_eq!((outcome.delta("public.big").count(), stray_files(&bucket.url)), (28_000, vec![]));
}

#[test]
fn a_client_that_knows_only_a_follower_finds_the_leader() {
    let cluster = Cluster::new(3, &[]);
    let leader = cluster.leader();
    let status = cluster.lakeferry(&["cluster", "status", "--cluster", &cluster.addresses[leader % 3]]).run();
    assert!(status.succeeds().says(&format!("Coordinator {leader} leads")));
}

#[test]
fn a_damaged_worker_directory_loses_nothing_but_its_checkpoints() {
    let cluster = Cluster::new(1, &[]);
    cluster.join(cluster.worker("worker")).process.kill();
    for file in ["conf", "receipts/conf"] {
        std::fs::write(cluster.sandbox.path("worker").join(file), "not what sled wrote").unwrap();
    }
    cluster.join(cluster.worker("worker"));
    assert!(cluster.sandbox.path("worker/conf").exists());
}

#[test]
fn waiting_for_a_killed_clients_append_ends_its_run() {
    let (database, cluster) = (shop(), Cluster::new(1, &[]));
    let append = || cluster.sync(&database, "lake").args(["--tables", "small_1", "--mode", "append"]);
    let mut killed = append().spawn();
    killed.wait_for_line("waiting for a worker");
    killed.kill();
    let _worker = cluster.join(cluster.worker("worker"));
    cluster.lakeferry(&["job", "wait", "job"]).run().succeeds();
    assert_eq!(append().run().succeeds().delta("public.small_1").count(), 20);
}
