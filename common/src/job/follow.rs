//! How a job follows its source's change log.

use std::time::Duration;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogSettings {
    /// The run goes on until it is stopped.
    pub follow: bool,
    /// Once the log has been opened, passing faults are retried for ever.
    pub persists: bool,
    pub flush_interval: Duration,
    pub batch_rows: u64,
    pub batch_bytes: u64,
    pub apply: Apply,
    pub max_backlog: u64,
    pub slot: Option<String>,
    pub publication: Option<String>,
}

impl Default for LogSettings {
    fn default() -> Self {
        Self {
            follow: false,
            persists: false,
            flush_interval: Duration::from_secs(5),
            batch_rows: 250_000,
            batch_bytes: 64 << 20,
            apply: Apply::default(),
            max_backlog: 10 << 30,
            slot: None,
            publication: None,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Apply {
    /// One table at a time, on one worker
    Single,
    /// Tables side by side
    #[default]
    #[serde(alias = "by_table")]
    ByTable,
    /// Also split each table's keys over threads
    #[serde(alias = "by_hash")]
    ByHash,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Deletes {
    /// Remove the row
    #[default]
    Hard,
    /// Keep the row, and mark it in _deleted and _deleted_at
    Soft,
    /// Keep each version of the row, with _valid_from and _valid_to
    History,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum OnMissingRow {
    /// Put it back from the source, and report it
    #[default]
    Repair,
    /// Fail the table, and save the changes for inspection
    Stop,
}
