//! What a target connector provides: it stages, reads its marker and commits.
//! Every call blocks, and runs on a thread of its own inside the Tokio runtime's context.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use serde::{Deserialize, Serialize};

use crate::batches::Spill;
use crate::cursor::CursorValue;
use crate::ids::{BatchId, BatchNumber, Digest, Epoch, JobName, RunId};
use crate::job::WarehouseSettings;
use crate::json::Opaque;
use crate::schema::{Column, ColumnType, TableName};
use crate::shelf::Shelf;
use crate::source::{Filter, Resolve, SourceColumn};
use crate::{Cancel, Error, Result};

/// What a connector is opened with. Opening writes nothing.
#[derive(Clone)]
pub struct TargetConfig {
    pub location: Resolve,
    pub job: JobName,
    pub warehouse: WarehouseSettings,
    /// The stage that `warehouse` names.
    pub stage: Option<Resolve>,
}

pub trait Target: Send + Sync {
    /// The table's real location or name. It depends on nothing but `table`.
    fn locate(&self, table: &TableName) -> String;

    /// The table as it is, or `None` if there is none.
    fn inspect(&self, table: &TableName) -> Result<Option<Existing>>;

    /// The columns of the table's primary key, if it has one.
    fn key(&self, _table: &TableName) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// Looks at the table and works out how to store `columns` in it. Changes nothing.
    /// Fails, naming the feature, if the table is one that it cannot write correctly.
    fn prepare(
        &self,
        table: &TableName,
        columns: &[Column],
        write: &Write,
        settings: &TableSettings,
    ) -> Result<Prepared>;

    /// A `CREATE TABLE` statement for the table, for `plan` to show.
    fn ddl(&self, table: &TargetTable) -> String;

    /// Starts writing rows that no reader sees yet, under names that are never used again.
    /// It buffers at most `memory` bytes, apart from one oversized batch.
    fn stage(&self, table: &TargetTable, slot: &StageSlot, memory: usize) -> Result<Box<dyn Stage>>;

    /// Makes the batch visible in one step, together with its marker, and only over `batch.previous`.
    /// Safe to repeat, also after an error that leaves the outcome unknown.
    ///
    /// The same step gives the table the batch's new columns and wider types, and its settings.
    /// If someone else writes to the table meanwhile, the work is checked and done again.
    fn commit(&self, batch: &Batch, allowance: Allowance<'_>) -> Result<Commit>;

    /// Commits a batch whose write is [`Write::Change`], with the same promises as [`Target::commit`].
    /// The table has exactly the batch's columns, in its order and types.
    fn change(&self, batch: &Batch, change: Change<'_>, allowance: Allowance<'_>) -> Result<Commit>;

    /// Gives the table other columns and keeps its rows, with the same promises as [`Target::commit`].
    /// Like a change, it conflicts if the table has lost the position that came with `previous`.
    fn alter(&self, alteration: &Alteration, allowance: Allowance<'_>) -> Result<Commit>;

    /// Hands on the whole rows that are `wanted`, or else all, in no order. It may hand on others too, but
    /// none twice. The table is as for [`Target::change`].
    fn fetch(
        &self,
        table: &TargetTable,
        wanted: Option<Named<'_>>,
        allowance: Allowance<'_>,
        sink: &mut (dyn FnMut(Vec<ArrayRef>) -> Result<()> + Send),
    ) -> Result<()>;

    /// One of the job's own folders. Nothing else deletes from it.
    fn shelf(&self, name: &str) -> Result<Arc<dyn Shelf>>;

    /// Compacts the table if its appends and merges have made that worthwhile. Changes no row.
    fn maintain(&self, table: &TableName, allowance: Allowance<'_>) -> Result<()>;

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

    /// The jobs that have a note or a shelf here, or a marker in one of these tables. In no order, some twice.
    /// It may stop looking once it has found this job.
    fn jobs(&self, tables: &[TableName]) -> Result<Vec<JobName>>;
}

/// Dropping it before `finish` abandons the file being written.
pub trait Stage: Send {
    /// Columns match the table's by position; the batch's own names mean nothing.
    /// Blocks while storage is behind.
    fn write(&mut self, batch: RecordBatch) -> Result<()>;

    /// Returns once the files are durable. No rows give no files.
    fn finish(self: Box<Self>) -> Result<Vec<StagedFile>>;
}

/// What a call may use.
#[derive(Clone, Copy)]
pub struct Allowance<'a> {
    /// In bytes, however large the batch or the table is.
    pub memory: usize,
    pub cancel: &'a Cancel,
}

/// A column's place among the batch's columns.
pub type ColumnIndex = usize;

/// Except with `Replace`, the table keeps the columns that the batch lacks, which are NULL in new rows.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Write {
    /// The batch becomes the table's whole contents and schema.
    Replace,
    /// The batch's rows are added.
    Append {
        reread: Option<Reread>,
    },
    /// The table's rows that match are deleted, and the batch's rows, which must all match, are added.
    ReplaceSlice(Slice),
    Merge(Merge),
    /// The net effect of a change log. Its columns get the names that `Replace` would give them. They
    /// can be prepared whatever the table has, but staged only once it has just these.
    Change,
}

/// Rows, by their values in some columns. NULL equals NULL and NaN equals NaN, but the two zeros differ.
#[derive(Clone, Copy)]
pub struct Named<'a> {
    pub columns: &'a [ColumnIndex],
    /// Has an array for each of those.
    pub values: &'a Spill,
}

/// What a batch does beside adding its rows.
#[derive(Clone, Copy)]
pub struct Change<'a> {
    /// Each takes one equal row out of the table, if there is one left.
    pub deletes: Named<'a>,
    /// Those columns are a key: no value of it is among the deletes and the batch's rows twice, and a row
    /// of the batch replaces the table's row with its key. A key that the table has twice loses both rows.
    pub is_keyed: bool,
    /// Nothing is committed unless just so many of the batch's rows replace one.
    pub must_update: Option<u64>,
    /// Nothing is committed unless every delete takes a row out.
    pub must_delete: bool,
}

pub struct Alteration {
    pub table: TableName,
    /// All that the table is to have, in order, with names from [`Target::prepare`].
    pub columns: Vec<(Column, Origin)>,
    pub previous: Marker,
    pub marker: Marker,
    pub position: Opaque,
}

/// Where a column's values in the table's present rows come from.
#[derive(Clone, Debug)]
pub enum Origin {
    /// The table's column of this name, whose type the new one holds.
    Column(String),
    /// One value, as an array. A column of the same name that the table has or had leaves no trace.
    Value(ArrayRef),
}

/// The batch may hold rows that an earlier one brought. Each of the table's rows that is equal to
/// one of them in `identity` takes that one out of the batch. NULL equals NULL.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reread {
    /// One of `identity`. Only the table's rows with the batch's lowest values in it, or NULL, can be equal.
    pub cursor: ColumnIndex,
    /// The job has brought no row with a higher value there, so such a row of the batch is new.
    pub highest: Option<CursorValue>,
    pub identity: Vec<ColumnIndex>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Slice {
    pub filter: Filter,
    /// The batch's columns, in order, as the filter knows them.
    pub columns: Vec<SourceColumn>,
}

/// Each row replaces the table's row with its key, or is added. A replaced row keeps its values in
/// the columns that the batch lacks.
///
/// Keys are compared by value: NULL equals NULL, NaN equals NaN, and the two zeros are equal. A key
/// that the batch has twice, or that it has and the table has twice, fails the commit and is shown.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Merge {
    pub key: Vec<ColumnIndex>,
    /// The source guarantees that the batch has no key twice.
    pub key_is_unique: bool,
    /// Of rows with one key, the table's included, the highest in this column wins; NULL is the lowest.
    /// The batch's wins a tie with the table's, and over a time in the future.
    /// A tie for the highest within the batch is a duplicate.
    pub newest_by: Option<ColumnIndex>,
    pub reread: Option<Reread>,
    pub strategy: Strategy,
}

/// All give the same rows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Strategy {
    /// Update the rows that match, and touch as little else as possible
    #[default]
    Merge,
    /// Write the old rows that did not match and the new rows afresh, and swap them in whole
    Switch,
    /// Delete the rows that match, then insert all the new ones
    #[serde(alias = "delete_insert")]
    DeleteInsert,
}

/// How the job wants the table stored. What is unset stays as the table has it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TableSettings {
    /// No two rows share these, for a target that can declare a key.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub key: Vec<ColumnIndex>,
    pub partition_by: Vec<ColumnIndex>,
    pub properties: BTreeMap<String, String>,
    /// If unset, a merge turns them on in a table that Lakeferry made, and uses them in any that has them.
    pub deletion_vectors: Option<bool>,
    pub change_data_feed: Option<bool>,
}

pub const DELETION_VECTORS: &str = "delta.enableDeletionVectors";
pub const CHANGE_FEED: &str = "delta.enableChangeDataFeed";

impl TableSettings {
    /// The properties that have an option of their own, where that is given.
    pub fn switches(&self) -> Result<Vec<(&'static str, bool)>> {
        let options = [(DELETION_VECTORS, self.deletion_vectors), (CHANGE_FEED, self.change_data_feed)];
        let given: Vec<_> = options.into_iter().filter_map(|(key, wanted)| Some((key, wanted?))).collect();
        match given.iter().find(|(key, wanted)| self.properties.get(*key).is_some_and(|it| *it != wanted.to_string())) {
            Some((key, _)) => {
                Err(Error::usage(format!("the table property {key} contradicts the option for the same thing")))
            }
            None => Ok(given),
        }
    }

    /// Of what a commit can change without rewriting rows.
    pub fn digest(&self) -> Digest {
        Digest::of(&(&self.properties, self.deletion_vectors, self.change_data_feed))
    }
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
    /// The position that was committed with it, unless someone else has since restored or overwritten the table.
    pub position: Option<Opaque>,
    /// The type is `None` where no `ColumnType` matches it.
    pub columns: Vec<(String, Option<ColumnType>)>,
    pub rows: u64,
    /// Where the target has versions.
    pub version: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TargetTable {
    pub name: TableName,
    pub columns: Vec<Column>,
    pub settings: TableSettings,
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
    /// The rows that the batch staged.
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
    /// How far the source has been read with this batch. It is short.
    pub position: Option<Opaque>,
    /// A resumed `Replace` may list files that an earlier batch already put in the table.
    pub files: Vec<StagedFile>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Commit {
    /// This call or an earlier one committed it, or it replaces the table with what it already holds.
    Done {
        /// The table's version with the batch in it, where the target has versions.
        version: Option<u64>,
        inserted: u64,
        /// Rows that a merge replaced. They count as neither inserted nor deleted.
        updated: u64,
        deleted: u64,
        /// The rows that the table holds now: those it held, plus `inserted`, less `deleted`.
        rows: u64,
    },
    /// The marker or the table's definition is not the one planned on: plan again.
    Conflict,
    /// A staged file is gone or has another size: stage again.
    FilesMissing,
    /// The table does not hold the rows that a [`Change`] must find.
    Unexpected,
}
