//! An application that keeps writing.

use std::process::Command;

use super::janitor;
use super::postgres::Database;
use super::process::{Process, Signal, tool};
use super::wait::eventually;

/// Two clients, at a rate that leaves the processor to the others.
pub struct Pgbench(Process);

impl Pgbench {
    /// Makes pgbench's own four tables, with 100,000 accounts.
    pub fn initialize(database: &Database) {
        Process::run(command().args(["--initialize", "--quiet", &database.url]));
    }

    /// Runs `script`, or else pgbench's own transfers. Returns once it has begun.
    pub fn start(database: &Database, script: Option<&str>) -> Self {
        let (mut command, folder) = (command(), janitor::scratch());
        command.args(["--no-vacuum", "--client=2", "--rate=100", "--time=3600", "--max-tries=10"]);
        if let Some(script) = script {
            std::fs::write(folder.path().join("script"), script).unwrap();
            command.arg("--file").arg(folder.path().join("script"));
        }
        let mut process = Process::start(command.arg(&database.url), Signal::Kill);
        process.wait_until("pgbench writes", |_| sessions(database, "query ~ '^(END|COMMIT)'") != "0");
        Self(process)
    }

    /// Fails if any of its writes did. Nothing commits after it returns.
    #[track_caller]
    pub fn stop(mut self, database: &Database) {
        assert!(self.0.is_running() && !self.0.stderr().contains("error"), "pgbench failed");
        drop(self);
        eventually("pgbench's sessions end", || sessions(database, "true") == "0");
    }
}

fn command() -> Command {
    let mut command = Command::new(tool("LAKEFERRY_TEST_POSTGRES").join("pgbench"));
    command.env_clear();
    command
}

fn sessions(database: &Database, condition: &str) -> String {
    database.value(&format!(
        "SELECT count(*) FROM pg_stat_activity
         WHERE datname = current_database() AND application_name = 'pgbench' AND {condition}"
    ))
}
