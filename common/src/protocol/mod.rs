//! What clients, workers and the coordinator say to each other. None of it holds rows or secrets.

mod plan;
mod status;
mod stream;
mod task;

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::plan::*;
pub use self::status::*;
pub use self::stream::*;
pub use self::task::*;
use crate::ids::{Epoch, Incarnation, JobName, LogIndex, RunId, WorkerId};
use crate::job::JobSpec;
use crate::log::Retention;
use crate::source::SnapshotToken;

/// Processes that differ in this refuse each other.
pub const VERSION: u32 = 2;

/// A change to the cluster's state. Each is safe to send twice.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Request {
    Submit(Submission),
    /// Revokes the job's leases and ends its schedule. Its next submission resumes the run.
    Stop {
        job: JobName,
        attempt: RunId,
    },
    /// The client has seen how the run ended, so the job's next submission is a new run.
    Acknowledge {
        job: JobName,
        attempt: RunId,
    },
    /// A worker has joined the snapshot of a round, and others can join through it.
    Hold {
        worker: WorkerId,
        round: Epoch,
        token: SnapshotToken,
    },
    /// Ignored unless the lease is still live.
    Complete {
        run: RunId,
        epoch: Epoch,
        outcome: Outcome,
    },
    /// A capture has made the source keep its log, or has undone that.
    Retain {
        epoch: Epoch,
        retention: Option<Retention>,
    },
    /// Ignored unless the capture's lease is still live.
    Seal {
        epoch: Epoch,
        cut: Box<Cut>,
    },
    Steer {
        job: JobName,
        steer: Steer,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Submission {
    /// Names this submission, and its run unless it resumes one.
    pub attempt: RunId,
    /// A plan goes under a name of its own, so that it leaves the job's state alone.
    pub job: JobName,
    /// `None` means as it was last submitted.
    pub spec: Option<Arc<JobSpec>>,
    pub purpose: Purpose,
    /// No client waits for the result.
    pub detached: bool,
    /// The W3C trace context of the command.
    pub trace: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Purpose {
    Sync,
    /// Describes the tables, and changes nothing.
    Plan,
    /// Frees what the job staged, then forgets it.
    Drop,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WorkerInfo {
    pub id: WorkerId,
    pub incarnation: Incarnation,
    /// Its Flight service. An embedded worker has none.
    pub address: Option<String>,
    pub region: Option<String>,
    /// How many chunks it works on at once.
    pub slots: u32,
}

/// A worker's heartbeat.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Poll {
    pub worker: WorkerInfo,
    pub holding: Holding,
    /// Rows read so far under each lease.
    pub progress: Vec<(Epoch, u64)>,
    pub readings: Vec<(Epoch, Reading)>,
    pub activity: Activity,
}

/// The leases and snapshots that a worker has, or should have.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holding {
    pub leases: Vec<Epoch>,
    pub rounds: Vec<Epoch>,
    /// How often each capture's steering has changed.
    pub steered: Vec<(Epoch, u64)>,
}

/// The whole truth about one worker, so a lost reply or a new leader needs no special case.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Orders {
    /// Orders with a lower one come from a deposed leader.
    pub index: LogIndex,
    pub holding: Holding,
    /// The tasks of the leases that the worker did not list.
    pub tasks: Vec<Task>,
    /// Of the captures whose steering the worker did not have as it is now.
    pub steering: Vec<(Epoch, Steering)>,
    /// After this long without orders, the worker lets go of everything.
    pub lease_timeout: Option<Duration>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Watch {
    pub job: JobName,
    /// The caller is following the run, and is not just having a look.
    pub following: bool,
}
