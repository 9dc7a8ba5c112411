//! What a target connector provides: it stages, reads its marker and commits.
//! Every call blocks, and runs on a thread of its own inside the Tokio runtime's context.

use arrow::array::RecordBatch;
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::ids::{BatchId, BatchNumber, Digest, Epoch, JobName, RunId};
use crate::json::Opaque;
use crate::schema::{Column, ColumnType, TableName};
use crate::source::Resolve;

/// What a connector is opened with. Opening writes nothing.
#[derive(Clone)]
pub struct TargetConfig {
    pub location: Resolve,
    pub job: JobName,
}

pub trait Target: Send + Sync {
    /// The table's real location or name. It depends on nothing but `table`.
    fn locate(&self, table: &TableName) -> String;

    /// Looks at the table and works out how to store `columns` in it. Changes nothing.
    /// Fails, naming the feature, if the table is one that it cannot write correctly.
    fn prepare(&self, table: &TableName, columns: &[Column], write: Write) -> Result<Prepared>;

    /// A `CREATE TABLE` statement for the table, for `plan` to show.
    fn ddl(&self, table: &TargetTable) -> String;

    /// Starts writing rows that no reader sees yet, under names that are never used again.
    /// It buffers at most `memory` bytes, apart from one oversized batch.
    fn stage(&self, table: &TargetTable, slot: &StageSlot, memory: usize) -> Result<Box<dyn Stage>>;

    /// Makes the batch visible in one step, together with its marker, and only over `batch.previous`.
    /// Safe to repeat, also after an error that leaves the outcome unknown.
    fn commit(&self, batch: &Batch) -> Result<Commit>;

    /// Deletes what this job staged for its last committed batch and that commit left out.
    /// The marker has fenced those files off, so anyone may call this at any time.
    fn sweep(&self, table: &TableName) -> Result<()>;

    /// Deletes what `run`, or any run if `None`, staged for batches past the marker.
    /// The caller knows that no one can still commit them.
    fn discard(&self, table: &TableName, run: Option<RunId>) -> Result<()>;

    /// Notes durably that `run` has begun, and returns it. If a run from the same `source` is still
    /// noted, returns that one instead, for the caller to resume: unless it is `ended`, whose note a
    /// worker wrote late. Fails, naming the cause, if commits could not be made safely here.
    fn begin_run(&self, run: RunId, source: Digest, ended: Option<RunId>) -> Result<RunId>;

    /// Removes that note, if there is one.
    fn end_run(&self) -> Result<()>;
}

/// Dropping it before `finish` abandons the file being written.
pub trait Stage: Send {
    /// Columns match the table's by position; the batch's own names mean nothing.
    /// Blocks while storage is behind.
    fn write(&mut self, batch: RecordBatch) -> Result<()>;

    /// Returns once the files are durable. No rows give no files.
    fn finish(self: Box<Self>) -> Result<Vec<StagedFile>>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Write {
    /// The batch becomes the table's whole contents and schema.
    Replace,
    /// The batch's rows are added. Columns that it lacks are NULL.
    Append,
}

#[derive(Clone, Debug)]
pub struct Prepared {
    /// The name that each column gets, in order: the one asked for wherever the target can take it.
    pub names: Vec<String>,
    /// For [`TargetTable::layout`]. Stays valid if the columns' types change afterwards.
    pub layout: Opaque,
    pub existing: Option<Existing>,
}

#[derive(Clone, Debug)]
pub struct Existing {
    /// This job's marker, if it has ever committed here.
    pub marker: Option<Marker>,
    /// Whether someone else has added or removed rows since that commit, as far as can be told.
    pub written_by_others: bool,
    /// The type is `None` where no `ColumnType` matches it.
    pub columns: Vec<(String, Option<ColumnType>)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TargetTable {
    pub name: TableName,
    pub columns: Vec<Column>,
    pub layout: Opaque,
}

/// Who is staging, and for which batch. It goes into the names of the staged files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StageSlot {
    pub run: RunId,
    pub batch: BatchNumber,
    pub epoch: Epoch,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StagedFile {
    pub name: String,
    /// As the finished file itself says, not as the caller counted.
    pub rows: u64,
    pub bytes: u64,
    /// Statistics, and whatever else the commit needs.
    pub detail: Opaque,
}

/// A job's record of its last commit to a table, stored by that commit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Marker {
    pub batch: BatchNumber,
    pub id: BatchId,
    pub run: RunId,
    /// The rows that the batch added.
    pub rows: u64,
    /// The job made the table, or was told to replace it.
    pub owned: bool,
    /// The table holds only a `--limit` sample.
    pub sample: bool,
}

/// A sealed batch: it never changes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Batch {
    pub table: TargetTable,
    pub write: Write,
    /// The marker that it was planned on.
    pub previous: Option<Marker>,
    pub marker: Marker,
    /// A resumed `Replace` may list files that an earlier batch already put in the table.
    pub files: Vec<StagedFile>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Commit {
    /// This call or an earlier one committed it, or it replaces the table with what it already holds.
    Done {
        /// The table's version with the batch in it, where the target has versions.
        version: Option<u64>,
        /// The rows that the commit took out.
        deleted: u64,
        /// The rows that the table holds with the batch in it.
        rows: u64,
    },
    /// The marker or the table's definition is not the one planned on: plan again.
    Conflict,
    /// A staged file is gone or has another size: stage again.
    FilesMissing,
}
