//! The work that a lease covers, and what comes of it.

use std::collections::BTreeMap;
use std::sync::Arc;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::{
    CaptureOrder, CopyPoint, Event, FollowOrder, Lineage, Published, Purpose, Receipt, RecordOrder, Survey,
    TableDesign, TablePlan, Visit,
};
use crate::ids::{ChunkId, Epoch, RunId, TableId};
use crate::job::JobSpec;
use crate::rows::UnfitColumn;
use crate::schema::TableName;
use crate::source::{Chunk, Moment, Scan, SnapshotToken};
use crate::target::Batch;
use crate::{Error, Result};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Task {
    pub epoch: Epoch,
    pub job: Arc<JobSpec>,
    pub run: RunInfo,
    pub work: Work,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunInfo {
    pub id: RunId,
    /// The run whose appends this one carries on: itself, unless that one's end was never seen.
    pub origin: RunId,
    /// The origin of the job's last run that is known to be over.
    pub ended: Option<RunId>,
    pub purpose: Purpose,
    /// What `now()` means.
    pub started: DateTime<Utc>,
    pub trace: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Work {
    /// At the source: take a snapshot, and describe and cut these tables, or all that the job matches.
    /// The snapshot's round is named by this task's epoch.
    Survey {
        tables: Option<Vec<TableName>>,
        readers: u32,
        /// Of those tables whose changes are followed.
        lineages: Vec<(TableName, Lineage)>,
    },
    /// At the target: read each table's marker and settle its columns.
    Prepare(Vec<PrepareItem>),
    Extract(Extract),
    /// At the target: commit sealed batches.
    Apply(Vec<ApplyItem>),
    /// At the source: read the change log and hand in cuts, until the lease ends.
    Capture(CaptureOrder),
    /// At the target: bring tables up to a cut.
    Follow(FollowOrder),
    /// At the target: write consistent points, and delete the cuts that every table has taken.
    Record(RecordOrder),
    /// At the source: remove what the job made there.
    Release,
    /// At the target: tidy up after the run.
    Finish(Cleanup),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cleanup {
    /// Target tables whose staged files nothing can commit any more.
    pub discard: Vec<TableName>,
    /// The run will not be resumed, so its note in the target must go.
    pub close: bool,
    /// It drops a job of which no trace has been found yet, and fails unless the target has one.
    #[serde(default)]
    pub is_unknown: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PrepareItem {
    pub table: TableId,
    pub scan: Scan,
    pub unsettled: Option<Moment>,
    pub point: Option<CopyPoint>,
    /// The plan that the table's earlier chunks were staged under.
    pub earlier: Option<Arc<TablePlan>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ApplyItem {
    pub table: TableId,
    pub batch: Batch,
    /// Set if only the batch's difference from the table is applied.
    pub difference: Option<Arc<TablePlan>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Extract {
    pub round: Epoch,
    /// Ways into the round's snapshot.
    pub tokens: Vec<SnapshotToken>,
    /// The Flight service that stages the rows, unless it is the worker's own.
    pub stager: Option<String>,
    pub items: Vec<ExtractItem>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ExtractItem {
    pub plan: Arc<TablePlan>,
    pub chunk: Option<ChunkOrder>,
    pub count: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ChunkOrder {
    pub id: ChunkId,
    pub chunk: Chunk,
    /// Handed in again if the chunk is proved unchanged.
    pub earlier: Option<Receipt>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Outcome {
    /// The task as a whole failed.
    Failed(Error),
    Surveyed {
        token: Option<SnapshotToken>,
        tables: Vec<(TableName, Result<Survey>)>,
        /// What a plan found that the source as a whole lacks.
        #[serde(default)]
        missing: Vec<String>,
    },
    /// Has the origin that the target has noted.
    Prepared {
        origin: RunId,
        tables: Vec<(TableId, Result<Preparation>)>,
    },
    /// In the order of the task's items.
    Extracted(Vec<Result<Extraction>>),
    Applied(Vec<(TableId, Result<Application>)>),
    Followed(Vec<(TableId, Result<Visit>)>),
    /// Says whether the source kept anything for the job.
    Released {
        found: bool,
    },
    Finished,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Preparation {
    pub location: String,
    /// Source to target names, where they differ.
    pub renamed_columns: BTreeMap<String, String>,
    pub events: Vec<Event>,
    pub verdict: Verdict,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Verdict {
    /// With `keeps_chunks`, the earlier chunks stand if the source proves them unchanged.
    Copy {
        plan: Arc<TablePlan>,
        keeps_chunks: bool,
    },
    /// An interrupted attempt at this run has appended the table already.
    Appended(Published),
    /// All that `plan` wants.
    Described(TableDesign),
    Refused(Error),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Extraction {
    Read {
        receipt: Option<Receipt>,
        count: Option<u64>,
    },
    /// These columns must become text, and the table start again.
    Widen(Vec<UnfitColumn>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Application {
    Published(Published),
    /// Its difference from the table was applied, which had these side effects.
    Reconciled(Published, Vec<Event>),
    /// Nothing was committed, for this reason, and the table must be planned and read again.
    Void(String),
}
