//! A job named `job` that follows a database of its own.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::server::Server;
use super::with_event;
use crate::harness::*;

pub struct Job {
    pub database: Database,
    /// The URL that the job is given.
    pub source: String,
    pub lake: String,
    /// They go to every `sync`.
    pub options: Vec<String>,
    pub cluster: Option<Cluster>,
    pub sandbox: Sandbox,
    pub server: Server,
}

#[derive(Debug, PartialEq, Deserialize)]
pub struct Point {
    pub format: u32,
    pub cut: u64,
    pub position: String,
    pub time: String,
    pub tables: BTreeMap<String, TableAtPoint>,
    pub not_at_cut: Vec<String>,
}

#[derive(Debug, PartialEq, Deserialize)]
pub struct TableAtPoint {
    pub target: String,
    pub version: u64,
}

impl Job {
    #[track_caller]
    pub fn new(setup: &str) -> Self {
        Self::on(Server::borrowed(), "", setup)
    }

    /// `database_options` follow CREATE DATABASE.
    #[track_caller]
    pub fn on(server: Server, database_options: &str, setup: &str) -> Self {
        let (sandbox, database) = (Sandbox::new(), server.database_with(database_options));
        database.execute_each(setup);
        let (source, lake) = (database.url.clone(), sandbox.path("lake").display().to_string());
        Self { database, source, lake, options: Vec::new(), cluster: None, sandbox, server }
    }

    pub fn with(mut self, options: &[&str]) -> Self {
        self.options.extend(options.iter().map(ToString::to_string));
        self
    }

    pub fn in_s3(mut self) -> Self {
        self.lake = format!("{}/lake", Bucket::new().url);
        self
    }

    pub fn in_cluster(mut self, cluster: Cluster) -> Self {
        self.source = self.database.url_as("postgres", "${PG_PASSWORD}");
        self.cluster = Some(cluster);
        self
    }

    /// After its first run, which copies every table.
    #[track_caller]
    pub fn copied(self) -> Self {
        let outcome = self.sync();
        self.assert_equal(&outcome);
        assert_eq!(with_event(&outcome, "recopied"), super::NONE);
        self
    }

    pub fn lakeferry(&self, arguments: &[&str]) -> Lakeferry {
        match &self.cluster {
            Some(cluster) => cluster.lakeferry(arguments),
            None if self.lake.starts_with("s3://") => self.sandbox.lakeferry(arguments).envs(aws_environment()),
            None => self.sandbox.lakeferry(arguments),
        }
    }

    /// `sync`, `plan` or `drop`.
    pub fn command(&self, verb: &str, options: &[&str]) -> Lakeferry {
        let command = self.lakeferry(&[verb, &self.source, &self.lake, "--name", "job", "--mode", "cdc", "--json"]);
        command.args(&self.options).args(options)
    }

    #[track_caller]
    pub fn try_sync(&self, options: &[&str]) -> Outcome {
        self.command("sync", options).run()
    }

    #[track_caller]
    pub fn sync(&self) -> Outcome {
        self.try_sync(&[]).succeeds()
    }

    /// Runs a script and then the job, after which each table must equal its source.
    #[track_caller]
    pub fn change(&self, script: &str) -> Outcome {
        self.database.execute_each(script);
        let outcome = self.sync();
        self.assert_equal(&outcome);
        outcome
    }

    /// Like [`Job::change`], where the log must be enough.
    #[track_caller]
    pub fn stream(&self, script: &str) -> Outcome {
        let outcome = self.change(script);
        assert_only_streamed(&outcome, &[]);
        outcome
    }

    /// Returns once the job follows the log and has caught up.
    #[track_caller]
    pub fn follow(&self, options: &[&str]) -> Background {
        let following = self.start_following(options);
        self.catch_up();
        following
    }

    #[track_caller]
    pub fn start_following(&self, options: &[&str]) -> Background {
        let interval: &[&str] =
            if options.contains(&"--flush-interval") { &[] } else { &["--flush-interval", "100ms"] };
        let mut following = self.command("sync", options).args(["--follow"]).args(interval).spawn();
        following.process.wait_until("the job runs", |_| {
            let shown = self.steer(&["show"]);
            shown.code == Some(0) && shown.json()["status"] == "running"
        });
        following
    }

    /// `lakeferry job VERB job --json`
    #[track_caller]
    pub fn steer(&self, arguments: &[&str]) -> Outcome {
        self.lakeferry(&["job", arguments[0], "job", "--json"]).args(&arguments[1..]).run()
    }

    #[track_caller]
    pub fn show(&self) -> Outcome {
        self.steer(&["show"]).succeeds()
    }

    /// Gives the job's report once it has all that is committed.
    #[track_caller]
    pub fn catch_up(&self) -> Outcome {
        self.steer(&["wait", "--caught-up"]).succeeds();
        self.show()
    }

    pub fn table(&self, name: &str) -> Delta {
        Delta::at(format!("{}/public/{name}", self.lake))
    }

    /// Both readers find the rows of `query` in the table.
    #[track_caller]
    pub fn assert_holds(&self, table: &str, query: &str) {
        for engine in ENGINES {
            self.table(table).read_by(engine).assert_equals(&self.database.query(query));
        }
    }

    /// Every table of `public` equals the one that the report says it went to.
    #[track_caller]
    pub fn assert_equal(&self, outcome: &Outcome) {
        self.assert_equal_in(Engine::Deltalake, outcome);
    }

    #[track_caller]
    pub fn assert_equal_in(&self, engine: Engine, outcome: &Outcome) {
        let tables = self.database.value(
            "SELECT string_agg(relname, '/') FROM pg_class
             WHERE relnamespace = 'public'::regnamespace AND relkind IN ('r', 'p') AND NOT relispartition",
        );
        let mut differences = Vec::new();
        for table in tables.split('/') {
            let expected = match table {
                // The comparison splits arrays at commas, and `box[]` alone has another delimiter.
                "arr_edge" => self.database.query("SELECT id, n, s, b, boxes::text[] FROM arr_edge"),
                _ => self.database.table("public", table),
            };
            let found = outcome.delta(&format!("public.{table}")).read_by(engine).differences(&expected);
            differences.extend(found.iter().map(|difference| format!("{table}: {difference}")));
        }
        assert!(differences.is_empty(), "{}\n{}", differences.join("\n"), outcome.stderr);
    }

    /// The one value of an aggregate over the server's slots.
    #[track_caller]
    pub fn slots(&self, aggregate: &str) -> String {
        self.database.value(&format!("SELECT {aggregate} FROM pg_replication_slots"))
    }

    /// Returns once the source has been let off all the log that it has now.
    #[track_caller]
    pub fn wait_until_released(&self) {
        let end = self.database.value("SELECT pg_current_wal_lsn()");
        eventually("the slot moves on", || self.slots(&format!("bool_and(confirmed_flush_lsn >= '{end}')")) == "t");
    }

    /// A folder of the job's own in a local lake.
    pub fn folder(&self, name: &str) -> PathBuf {
        Path::new(&self.lake).join("_lakeferry/job").join(name)
    }

    #[track_caller]
    pub fn latest_point(&self) -> Point {
        read_point(&self.folder("points/latest.json"))
    }

    /// The oldest first.
    pub fn points(&self) -> Vec<Point> {
        let files = files_under(&self.folder("points")).into_iter().filter(|file| !file.ends_with("latest.json"));
        let files = files.filter(|file| file.extension().is_some_and(|extension| extension == "json"));
        let mut points: Vec<_> = files.map(|file| read_point(&file)).collect();
        points.sort_by_key(|point| point.cut);
        points
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.server.give_back(&self.database);
    }
}

/// The run copied no table of `public`, but perhaps those in `except`.
#[track_caller]
pub fn assert_only_streamed(outcome: &Outcome, except: &[&str]) {
    let copied = |table: &TableReport| table.chunks > 0 || !table.messages("recopied").is_empty();
    let excepted = |table: &TableReport| except.iter().any(|name| table.source == format!("public.{name}"));
    let tables = outcome.report().tables.into_iter().filter(|table| copied(table) && !excepted(table));
    let found: Vec<_> = tables.map(|table| (table.source, table.events)).collect();
    assert!(found.is_empty(), "these were copied again: {found:#?}");
}

/// Ends a following job as Ctrl-C does.
#[track_caller]
pub fn interrupt(mut following: Background) -> Outcome {
    following.signal(Signal::Interrupt);
    following.wait()
}

/// In order. Empty if the folder is missing.
pub fn files_under(folder: &Path) -> Vec<PathBuf> {
    let entries = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let mut files: Vec<_> =
        entries.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect();
    files.sort();
    files
}

#[track_caller]
fn read_point(file: &Path) -> Point {
    serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap()
}
