//! `lakeferry table`, and the compaction that jobs do by themselves.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde_json::{Value, json};

use crate::harness::*;

const DAY: Duration = Duration::from_secs(24 * 3600);
const SUMMARY: &str = "SELECT count(*), sum(round) FROM t";

/// A job that merges the table `main.items` into a lake.
struct Job {
    sandbox: Sandbox,
    source: SqliteFile,
    lake: String,
}

impl Job {
    /// `options` are the table's, as YAML. The first run is made.
    fn new(lake: Option<&Bucket>, options: &str) -> Self {
        let source = SqliteFile::new(
            "CREATE TABLE items (id INTEGER PRIMARY KEY, kind TEXT, round INTEGER);
             WITH RECURSIVE n (id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM n WHERE id < 1000)
             INSERT INTO items SELECT id, CASE id % 3 WHEN 0 THEN 'a/b %20' WHEN 1 THEN 'c' END, 0 FROM n",
        );
        let sandbox = Sandbox::new();
        let lake =
            lake.map_or_else(|| sandbox.path("lake").display().to_string(), |bucket| format!("{}/lake", bucket.url));
        std::fs::write(sandbox.path("job.yaml"), format!("name: job\ntables:\n  - {{match: items, {options}}}"))
            .unwrap();
        let job = Self { sandbox, source, lake };
        job.sync(0).run().succeeds();
        job
    }

    /// Merges the rows that were changed in `round`.
    fn sync(&self, round: u64) -> Lakeferry {
        let filter = format!("round = {round}");
        self.sandbox.sync(&self.source.url, &self.lake).args(["-f", "job.yaml", "--mode", "merge", "--where", &filter])
    }

    /// Updates nine rows, no two rounds the same ones, and inserts one.
    fn change(&self, round: u64) {
        self.source.execute(&format!(
            "UPDATE items SET round = {round} WHERE id <= 909 AND id % 101 = {round};
             INSERT INTO items VALUES (1000 + {round}, 'c', {round})"
        ));
    }

    fn merge(&self, round: u64) {
        self.change(round);
        self.sync(round).run().succeeds();
    }

    fn location(&self) -> String {
        format!("{}/main/items", self.lake)
    }

    fn path(&self, inside: &str) -> PathBuf {
        Path::new(&self.location()).join(inside)
    }

    fn command(&self, command: &str) -> Lakeferry {
        let command = self.sandbox.lakeferry(["table", command, &self.location()]);
        if self.lake.starts_with("s3://") { command.envs(aws_environment()) } else { command }
    }

    #[track_caller]
    fn table(&self, command: &str, options: &[&str]) -> Value {
        self.command(command).args(options).args(["--json"]).run().succeeds().json()
    }

    fn delta(&self) -> Delta {
        Delta::at(self.location())
    }

    #[track_caller]
    fn assert_is_current(&self) {
        for engine in [Engine::Deltalake, Engine::DuckDb] {
            self.delta().read_by(engine).assert_equals(&self.source.table("items"));
        }
    }

    fn names(&self, inside: &str, starting: &str) -> Vec<String> {
        let names = self.path(inside).read_dir().unwrap().map(|file| file.unwrap().file_name().into_string().unwrap());
        let mut names: Vec<_> = names.filter(|name| name.starts_with(starting)).collect();
        names.sort();
        names
    }

    /// Makes all that the table holds so far look older. It must have no checkpoint.
    fn age(&self, by: Duration) {
        for name in self.names("_delta_log", "0") {
            let path = self.path(&format!("_delta_log/{name}"));
            let earlier = |line: &str| {
                let mut action: Value = line.parse().unwrap();
                if let Some(time) = action.pointer_mut("/remove/deletionTimestamp") {
                    *time = (time.as_u64().unwrap() - by.as_millis() as u64).into();
                }
                format!("{action}\n")
            };
            std::fs::write(&path, std::fs::read_to_string(&path).unwrap().lines().map(earlier).collect::<String>())
                .unwrap();
        }
        self.age_files(by);
    }

    fn age_files(&self, by: Duration) {
        for folder in ["", "_delta_log"] {
            for name in self.names(folder, "") {
                let file = std::fs::File::open(self.path(folder).join(name)).unwrap();
                file.set_modified(SystemTime::now() - by).unwrap();
            }
        }
    }

    /// Gives a compaction that has written its file, and is stopped before its commit.
    fn stall_optimize(&self) -> Background {
        let optimize = self.command("optimize").env("FAILPOINTS", "compaction-before-commit=1*sleep(2000)");
        let mut optimize = optimize.spawn();
        eventually("it has written", || self.names("", "compacted-").iter().any(|name| name.ends_with(".parquet")));
        optimize.signal(Signal::Stop);
        optimize
    }
}

#[test]
fn a_table_is_shown_optimized_and_vacuumed_on_disk_and_on_s3() {
    let bucket = Bucket::new();
    for (lake, options, partitions) in [(None, "partition_by: [kind]", 3), (Some(&bucket), "", 1)] {
        let job = Job::new(lake, options);
        (1..=3).for_each(|round| job.merge(round));
        let shown = job.table("show", &[]);
        assert_eq!([&shown["version"], &shown["rows"], &shown["deleted_rows"]], [3, 1003, 27]);
        assert_eq!(shown["columns"][0], json!({"name": "id", "type": "long", "nullable": true}));
        assert_eq!(shown["jobs"], json!([{"job": "job", "batch": 4, "version": 3, "rows": 10, "owned": true}]));

        let optimized = job.table("optimize", &[]);
        assert_eq!([&optimized["files_removed"], &optimized["files_added"]], [&shown["files"], &json!(partitions)]);
        assert_eq!(job.table("optimize", &[])["version"], 4, "a second one finds nothing to do");
        let shown_after = job.table("show", &[]);
        assert_eq!([&shown_after["deleted_rows"], &shown_after["bytes"]], [&json!(0), &optimized["bytes_added"]]);
        let history = job.table("history", &["--limit", "2"])["commits"].take();
        assert_eq!(
            [&history[0]["operation"], &history[1]["operation"], &history[2]],
            [&json!("OPTIMIZE"), &json!("MERGE"), &Value::Null]
        );
        assert_eq!(history[0]["metrics"]["numAddedFiles"], partitions);

        assert_eq!(job.table("vacuum", &[])["files"], 0);
        let planned = job.table("vacuum", &["--retain", "0s", "--dry-run"]);
        assert!(planned["files"].as_u64() > shown["files"].as_u64(), "deletion vectors go too: {planned}");
        assert_eq!(job.delta().sql_at(2, SUMMARY), json!([[1002, 30]]));
        assert_eq!(job.table("vacuum", &["--retain", "0s"])["paths"], planned["paths"]);
        assert_eq!(job.table("vacuum", &["--retain", "0s"])["files"], 0);
        job.assert_is_current();
        job.merge(4);
        job.assert_is_current();
    }
    assert_eq!(bucket.objects().iter().filter(|key| !key.contains("_delta_log")).count(), 3, "two files and a vector");
}

#[test]
fn compaction_keeps_the_order_of_rows_and_adds_nothing_to_the_change_feed() {
    let job = Job::new(None, "change_data_feed: true");
    (1..=3).for_each(|round| job.merge(round));
    job.table("optimize", &[]);
    let rounds = job.delta().read_by(Engine::DuckDb).sql("SELECT round FROM t");
    assert!(rounds.as_array().unwrap().is_sorted_by_key(|row| row[0].as_u64()));
    let commit = std::fs::read_to_string(job.path("_delta_log/00000000000000000004.json")).unwrap();
    assert!(commit.contains(r#""dataChange":false"#) && !commit.contains(r#""dataChange":true"#), "{commit}");
    let checksum = std::fs::read_to_string(job.path("_delta_log/00000000000000000004.crc")).unwrap();
    assert_eq!(checksum.parse::<Value>().unwrap()["tableSizeBytes"], job.table("show", &[])["bytes"]);

    let before = job.names("_change_data", "");
    job.merge(4);
    let mut newest = job.names("_change_data", "");
    newest.retain(|name| !before.contains(name));
    job.table("vacuum", &["--retain", "0s"]);
    assert!(!newest.is_empty());
    assert_eq!(job.names("_change_data", ""), newest, "only the current version's changes are kept");
}

#[test]
fn every_version_within_the_retention_can_be_read_after_a_vacuum() {
    for options in ["", "deletion_vectors: false"] {
        let job = Job::new(None, options);
        (1..=2).for_each(|round| job.merge(round));
        job.age(8 * DAY);
        job.merge(3);
        job.table("optimize", &[]);
        assert_eq!(job.table("vacuum", &["--retain", "9d"])["files"], 0);
        assert_ne!(job.table("vacuum", &[])["files"], 0);
        for (version, expected) in [(2, [1002, 30]), (3, [1003, 60]), (4, [1003, 60])] {
            assert_eq!(job.delta().sql_at(version, SUMMARY), json!([expected]), "version {version} with {options}");
        }
    }
}

#[test]
fn a_tables_own_retention_counts_if_it_is_longer() {
    for (own, kept_days) in [("interval 2 weeks", 14), ("interval 1 hour", 7)] {
        let job = Job::new(None, &format!("table_properties: {{delta.deletedFileRetentionDuration: {own}}}"));
        assert_eq!(job.table("vacuum", &[])["retained_seconds"], kept_days * DAY.as_secs());
    }
}

#[test]
fn a_vacuum_deletes_only_what_is_the_tables_own() {
    let job = Job::new(None, "");
    let nested = job.path("inner").display().to_string();
    job.sandbox.sync(&job.source.url, &nested).run().succeeds();
    let kept = ["_tool/a.parquet", ".hidden.parquet", "x/_b.parquet", "notes.txt", "../items2/c.parquet"];
    for path in kept.iter().chain(&["stray.parquet", "x=1/stray.parquet"]).map(|name| job.path(name)) {
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, "").unwrap();
    }
    std::os::unix::fs::symlink(job.path("../items2"), job.path("link")).unwrap();
    job.age(30 * DAY);
    assert_eq!(job.table("vacuum", &["--retain", "0s"])["paths"], json!(["stray.parquet", "x=1/stray.parquet"]));
    assert!(kept.iter().all(|name| job.path(name).exists()) && !job.path("x=1").exists());
    assert_eq!(Delta::at(job.path("inner/main/items")).count(), 1000);
}

#[test]
fn a_vacuum_spares_what_a_paused_or_killed_sync_has_written() {
    let job = Job::new(None, "");
    for round in [1, 2] {
        job.change(round);
        let vectors = job.names("", "deletion_vector_");
        let mut sync = job.sync(round).env("FAILPOINTS", "delta-before-commit=1*sleep(2000)").spawn();
        let is_new = |name: &String| name.ends_with(".bin") && !vectors.contains(name);
        eventually("it is about to commit", || job.names("", "deletion_vector_").iter().any(is_new));
        sync.signal(Signal::Stop);
        let staged = job.names("", "part-");
        job.age_files(if round == 1 { Duration::ZERO } else { 30 * DAY });
        if round == 1 {
            assert_eq!(job.table("vacuum", &["--retain", "0s"])["files"], 0);
            sync.signal(Signal::Continue);
            sync.wait().succeeds();
        } else {
            sync.kill();
            job.table("vacuum", &["--retain", "0s"]);
            assert_eq!(job.names("", "part-"), staged, "a run that can be resumed keeps its files for any time");
            job.sync(round).run().succeeds();
        }
        job.assert_is_current();
    }
}

#[test]
fn a_compaction_gives_way_to_a_merge_and_survives_an_append_and_a_vacuum() {
    for mode in ["merge", "append"] {
        let job = Job::new(None, "");
        job.merge(1);
        let mut optimize = job.stall_optimize();
        if mode == "merge" {
            job.merge(2);
        } else {
            job.source.execute("INSERT INTO items VALUES (2000, 'c', 2)");
            let append = ["--mode", "append", "--where", "id = 2000"];
            job.sandbox.sync(&job.source.url, &job.lake).args(append).run().succeeds();
        }
        job.table("vacuum", &["--retain", "0s"]);
        optimize.signal(Signal::Continue);
        optimize.wait().succeeds();
        job.assert_is_current();
        assert_eq!(job.names("", "compacted-").len(), 1, "an outdated file is deleted");
    }
}

#[test]
fn a_failed_compaction_leaves_nothing_and_a_killed_one_is_vacuumed_after_a_day() {
    let job = Job::new(None, "");
    job.merge(1);
    let before = job.names("", "");
    for optimize in [
        job.command("optimize").env("FAILPOINTS", "compaction-before-commit=return"),
        job.command("optimize").limit_file_size(1000),
    ] {
        assert_eq!(optimize.run().code, Some(1));
        assert_eq!(job.names("", ""), before);
    }
    job.stall_optimize().kill();
    job.age(2 * DAY);
    job.table("vacuum", &["--retain", "1d"]);
    assert_eq!(job.names("", ""), before);
}

#[test]
fn a_compaction_whose_reply_is_lost_keeps_its_files() {
    let job = Job::new(Some(&Bucket::new()), "");
    job.merge(1);
    let proxy = StoreProxy::new(Behaviour::LoseFirstCommitReply);
    let outcome = job.command("optimize").args(["--json"]).env("AWS_ENDPOINT_URL", &proxy.endpoint).run().succeeds();
    assert!(proxy.process.stdout().contains("lost a reply"));
    assert_eq!([&outcome.json()["version"], &outcome.json()["files_added"]], [2, 1]);
    job.assert_is_current();
}

#[test]
fn many_small_merges_leave_few_files_and_a_short_log() {
    let job = Job::new(None, "table_properties: {delta.logRetentionDuration: interval 0 seconds}");
    for round in 1..=60 {
        job.merge(round);
        let files = job.table("show", &[])["files"].as_u64().unwrap();
        assert!(files < 8, "{files} files after {round} merges");
    }
    job.assert_is_current();
    assert!(job.names("_delta_log", "0").len() <= 13, "{:?}", job.names("_delta_log", "0"));
    assert_eq!(job.table("show", &[])["jobs"][0]["batch"], 61);
}

#[test]
fn the_log_keeps_every_version_within_its_retention() {
    let job = Job::new(None, "table_properties: {delta.checkpointInterval: '2'}");
    (1..=3).for_each(|round| job.merge(round));
    job.age_files(40 * DAY);
    job.merge(4);
    let history = job.table("history", &[])["commits"].take();
    assert_eq!(history.as_array().unwrap().iter().map(|commit| &commit["version"]).collect::<Vec<_>>(), [4, 3, 2]);
    assert_eq!(job.delta().sql_at(3, SUMMARY), json!([[1003, 60]]));
}

#[test]
fn what_cannot_be_done_is_named() {
    let job = Job::new(None, "");
    job.merge(1);
    for (version, feature, refused) in [(2, "rowTracking", &["optimize"][..]), (3, "novelty", &["optimize", "vacuum"])]
    {
        let protocol = json!({"protocol": {"minReaderVersion": 3, "minWriterVersion": 7,
            "readerFeatures": ["deletionVectors"], "writerFeatures": ["deletionVectors", "domainMetadata", feature]}});
        std::fs::write(job.path(&format!("_delta_log/{version:020}.json")), protocol.to_string()).unwrap();
        for command in ["show", "history", "optimize", "vacuum"] {
            let outcome = job.command(command).run();
            let is_refused = refused.contains(&command);
            assert_eq!((outcome.code, outcome.stderr.contains(feature)), (Some(is_refused.into()), is_refused));
        }
    }
    for command in ["show", "history", "optimize", "vacuum"] {
        let outcome = job.sandbox.lakeferry(["table", command, "lake"]).run();
        assert!(outcome.code == Some(1) && outcome.stderr.contains("there is no Delta table"), "{}", outcome.stderr);
    }
    let shown = job.sandbox.lakeferry(["table", "show", "${LAKE}/main/items"]).env("LAKE", "lake").run().succeeds();
    assert!(shown.stdout.contains("1,001, and 9 marked as deleted"), "{}", shown.stdout);
    for location in ["postgres://app:hunter2@db/shop", "${UNSET}/t", "s3://bucket/t?secret_access_key=hunter2&x=1"] {
        let outcome = job.sandbox.lakeferry(["table", "show", location]).run();
        assert!(outcome.code == Some(2) && !outcome.stderr.contains("hunter2"), "{}", outcome.stderr);
    }
}
