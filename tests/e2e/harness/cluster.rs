//! Coordinators and workers, each a process of its own.

use serde_json::Value;

use super::lakeferry::{Background, Lakeferry, Sandbox};
use super::minio::aws_environment;
use super::postgres::{Database, POSTGRES_PASSWORD};
use super::process::free_port;
use super::wait::{eventually, eventually_some};

pub const TOKEN: &str = "cluster-s3cret-token";

pub struct Cluster {
    /// By id, from 1. A killed one leaves `None`.
    coordinators: Vec<Option<Background>>,
    pub addresses: Vec<String>,
    options: Vec<String>,
    pub sandbox: Sandbox,
}

pub struct Worker {
    pub process: Background,
    pub address: String,
}

impl Cluster {
    /// `options` go to each coordinator.
    pub fn new(coordinators: usize, options: &[&str]) -> Self {
        let mut cluster = Self {
            coordinators: (0..coordinators).map(|_| None).collect(),
            addresses: (0..coordinators).map(|_| format!("127.0.0.1:{}", free_port())).collect(),
            options: options.iter().map(ToString::to_string).collect(),
            sandbox: Sandbox::new(),
        };
        (1..=coordinators).for_each(|id| cluster.start_coordinator(id));
        cluster
    }

    pub fn start_coordinator(&mut self, id: usize) {
        let peers: Vec<_> = (1..).zip(&self.addresses).map(|(id, address)| format!("{id}={address}")).collect();
        let command = self.lakeferry(&["coordinator", "--id", &id.to_string(), "--listen", &self.addresses[id - 1]]);
        let command = command.args(["--peers", &peers.join(","), "--state-dir", &format!("coordinator-{id}")]);
        let mut coordinator = command.args(&self.options).spawn();
        coordinator.wait_for_line("is listening");
        self.coordinators[id - 1] = Some(coordinator);
    }

    pub fn coordinator(&mut self, id: usize) -> &mut Background {
        self.coordinators[id - 1].as_mut().expect("it is running")
    }

    /// Gives its log.
    pub fn kill_coordinator(&mut self, id: usize) -> String {
        self.coordinators[id - 1].take().expect("it is running").kill().stderr
    }

    /// A command that has the token and the coordinators, and no other secret.
    pub fn lakeferry(&self, arguments: &[&str]) -> Lakeferry {
        self.sandbox
            .lakeferry(arguments)
            .env("LAKEFERRY_TOKEN", TOKEN)
            .env("LAKEFERRY_CLUSTER", self.addresses.join(","))
    }

    /// A worker that can reach neither the database nor MinIO until it is given their secrets.
    pub fn bare_worker(&self, name: &str) -> Lakeferry {
        self.lakeferry(&["worker", "--state-dir", name, "--allow-secret", "PG_*", "--parallel", "1"])
    }

    pub fn worker(&self, name: &str) -> Lakeferry {
        self.bare_worker(name).env("PG_PASSWORD", POSTGRES_PASSWORD).envs(aws_environment())
    }

    /// Returns once the leader lists it.
    pub fn join(&self, worker: Lakeferry) -> Worker {
        let address = format!("127.0.0.1:{}", free_port());
        let worker = Worker { process: worker.args(["--listen", &address]).spawn(), address };
        eventually("the worker joins", || self.worker_status(&worker.address).is_some());
        worker
    }

    /// `lakeferry sync` of the job `job`, with the password left to the workers.
    pub fn sync(&self, database: &Database, target: &str) -> Lakeferry {
        self.lakeferry(&["sync", &database.url_as("postgres", "${PG_PASSWORD}"), target, "--name", "job", "--json"])
    }

    #[track_caller]
    pub fn status(&self) -> Value {
        self.lakeferry(&["cluster", "status", "--json"]).run().succeeds().json()
    }

    pub fn leader(&self) -> usize {
        self.status()["leader"].as_u64().unwrap() as usize
    }

    pub fn worker_status(&self, address: &str) -> Option<Value> {
        let is_it = |status: &&Value| status["address"].as_str().unwrap().ends_with(address);
        self.status()["workers"].as_array().unwrap().iter().find(is_it).cloned()
    }

    #[track_caller]
    pub fn wait_for_chunks(&self, chunks: u64) -> Value {
        wait_for_chunks(|| self.lakeferry(&[]), chunks)
    }
}

/// Gives the report on the job `job` once that many of its chunks are staged.
#[track_caller]
pub fn wait_for_chunks(lakeferry: impl Fn() -> Lakeferry, chunks: u64) -> Value {
    eventually_some(&format!("{chunks} chunks are staged"), || {
        let report = lakeferry().args(["job", "show", "job", "--json"]).run().json();
        let done: u64 = report["tables"].as_array()?.iter().map(|table| table["chunks_done"].as_u64().unwrap()).sum();
        (report["status"] == "running" && done >= chunks).then_some(report)
    })
}

/// The tables `big`, of about 25 chunks at `--chunk-size 200KB`, and `small_1` to `small_3`.
pub fn shop() -> Database {
    let database = Database::new();
    database.execute(
        "CREATE TABLE big (id int PRIMARY KEY, price numeric(10,2), note text) WITH (autovacuum_enabled = false);
         INSERT INTO big SELECT g, g / 100.0, repeat(md5(g::text), 4) FROM generate_series(1, 28000) g;
         CREATE TABLE small_1 AS SELECT g AS id, 'one' AS name FROM generate_series(1, 10) g;
         CREATE TABLE small_2 AS SELECT g AS id, 'two' AS name FROM generate_series(1, 20) g;
         CREATE TABLE small_3 AS SELECT g AS id, 'three' AS name FROM generate_series(1, 30) g;",
    );
    // While another test's older transaction is open, no chunk of these rows can be proved unchanged.
    let loaded = database.value("SELECT txid_current()");
    let settled = format!("SELECT (txid_snapshot_xmin(txid_current_snapshot()) > {loaded})::int");
    eventually("older transactions end", || database.value(&settled) == "1");
    database
}

/// Every file under `folder` that has `secret` in it.
pub fn files_holding(folder: &std::path::Path, secret: &str) -> Vec<std::path::PathBuf> {
    let holding = |path: std::path::PathBuf| match std::fs::read(&path) {
        Ok(bytes) if bytes.windows(secret.len()).any(|window| window == secret.as_bytes()) => vec![path],
        _ if path.is_dir() => files_holding(&path, secret),
        _ => Vec::new(),
    };
    folder.read_dir().unwrap().flat_map(|entry| holding(entry.unwrap().path())).collect()
}
