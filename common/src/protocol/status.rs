//! What users see. These types are the `--json` reports.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::LogReport;
use crate::ids::{JobName, LogIndex, NodeId, RunId, WorkerId};
use crate::schema::ColumnType;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Waiting,
    Running,
    Paused,
    Ok,
    Failed,
    Interrupted,
}

impl Status {
    pub fn has_ended(self) -> bool {
        !matches!(self, Self::Waiting | Self::Running | Self::Paused)
    }
}

impl Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// A job's latest run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JobReport {
    pub job: JobName,
    pub status: Status,
    pub seconds: f64,
    pub source: String,
    pub target: String,
    /// The submission that started or last resumed the run.
    #[serde(with = "as_hex")]
    pub attempt: RunId,
    pub started: DateTime<Utc>,
    /// It has ended short, and the job's next run carries it on.
    pub resumable: bool,
    /// It has `--every` or `--cron`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub scheduled: bool,
    /// When the cluster runs the job again by itself.
    pub next_run: Option<DateTime<Utc>>,
    pub tables: Vec<TableReport>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cdc: Option<LogReport>,
    /// Slots that the job made under earlier options, and no longer reads.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub left_slots: Vec<String>,
    /// What `plan` found that the source as a whole lacks.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub missing: Vec<String>,
    /// Why the run as a whole is held up.
    pub waiting: Option<String>,
    /// Why the run as a whole failed.
    pub error: Option<String>,
    /// It failed only because the job is wrong as written.
    pub wrong_usage: bool,
    /// Earlier runs, the newest first.
    pub history: Vec<JobSummary>,
}

impl JobReport {
    pub fn summary(&self) -> JobSummary {
        JobSummary {
            job: self.job.clone(),
            status: self.status,
            started: self.started,
            seconds: self.seconds,
            tables: self.tables.len(),
            tables_failed: self.tables.iter().filter(|table| table.error.is_some()).count(),
            rows: self.tables.iter().map(|table| table.inserted + table.updated).sum(),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TableReport {
    pub source: String,
    pub target: Option<String>,
    pub status: Status,
    /// Its status says so too, once no commit to it is under way.
    #[serde(default, rename = "paused", skip_serializing_if = "std::ops::Not::not")]
    pub is_paused: bool,
    /// The source's own count.
    pub rows_source: Option<u64>,
    pub rows_target: Option<u64>,
    pub inserted: u64,
    pub updated: u64,
    pub deleted: u64,
    pub chunks: usize,
    pub chunks_done: usize,
    pub chunks_resumed: usize,
    pub rows_read: u64,
    pub rows_estimate: Option<u64>,
    pub bytes_written: u64,
    /// The target table's version with this run's rows in it.
    pub version: Option<u64>,
    /// The worker that commits it.
    pub owner: Option<String>,
    pub renamed_columns: BTreeMap<String, String>,
    pub events: Vec<Event>,
    pub error: Option<String>,
    #[serde(flatten)]
    pub design: Option<TableDesign>,
}

/// What `plan` adds to a table's report.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TableDesign {
    /// `create`, `replace`, `append`, `replace slice`, `merge` or `follow`.
    pub action: String,
    pub key: Vec<String>,
    pub bytes_estimate: Option<u64>,
    pub columns: Vec<ColumnDesign>,
    pub ddl: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ColumnDesign {
    pub source: String,
    pub source_type: String,
    pub target: String,
    pub target_type: ColumnType,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Event {
    pub kind: EventKind,
    pub message: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub column: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub count: Option<u64>,
}

impl Event {
    pub fn new(kind: EventKind, message: impl Display) -> Self {
        Self { kind, message: message.to_string(), column: None, count: None }
    }

    /// `first` is a sentence about a value that did not fit.
    pub fn widened(first: &str) -> Self {
        let advice = "--on-unfit null, clamp or stop keeps the narrower type";
        Self::new(EventKind::Widened, format!("widened to text: {first}. {advice}"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EventKind {
    SchemaChanged,
    Widened,
    Replaced,
    Retried,
    Locked,
    Replanned,
    AlreadyAppended,
    Recopied,
    Repaired,
    /// The source no longer has the table.
    Removed,
    BacklogDropped,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobSummary {
    pub job: JobName,
    pub status: Status,
    pub started: DateTime<Utc>,
    pub seconds: f64,
    pub tables: usize,
    pub tables_failed: usize,
    pub rows: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ClusterStatus {
    pub leader: NodeId,
    pub term: u64,
    pub applied_index: LogIndex,
    /// The log before this is compacted into a snapshot.
    pub snapshot_index: LogIndex,
    pub coordinators: Vec<CoordinatorStatus>,
    pub workers: Vec<WorkerStatus>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CoordinatorStatus {
    pub id: NodeId,
    pub address: String,
    /// `leader`, `follower` or `unreachable`.
    pub role: String,
    /// How much of the log it is known to hold.
    pub log_index: LogIndex,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WorkerStatus {
    #[serde(with = "as_hex")]
    pub id: WorkerId,
    pub address: Option<String>,
    pub region: Option<String>,
    pub slots: u32,
    pub tasks: usize,
    pub tables_owned: usize,
    pub seconds_since_heartbeat: f64,
    #[serde(flatten)]
    pub activity: Activity,
}

/// What a worker's process has done since it started.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Activity {
    pub rows_extracted: u64,
    pub rows_staged: u64,
    /// Of the rows staged, those that another worker sent.
    pub rows_received: u64,
    pub tables_applied: u64,
}

/// Many JSON readers round integers above 2^53.
mod as_hex {
    use std::fmt::Display;

    use serde::de::{Error, IntoDeserializer};
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(id: &impl Display, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(id)
    }

    pub fn deserialize<'de, D: Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<T, D::Error> {
        let bits = u64::from_str_radix(&String::deserialize(deserializer)?, 16).map_err(D::Error::custom)?;
        T::deserialize(bits.into_deserializer())
    }
}
