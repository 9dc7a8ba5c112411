//! What a source with a change log provides. Every call blocks, and runs on a thread of its own.
//!
//! A [`LogPosition`] is a place between two transactions. A table "at" a position holds exactly the
//! transactions whose own position is lower.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use crate::ids::{ColumnId, Digest, JobName, LogPosition, RunId};
use crate::json::Opaque;
use crate::rows::Rows;
use crate::schema::{Column, TableName};
use crate::source::{Filter, Listed, Snapshot, SourceTable};
use crate::target::ColumnIndex;
use crate::{Cancel, Error, Result};

#[derive(Clone, Debug)]
pub struct LogOptions {
    pub job: JobName,
    /// Tells the job from another of the same name. What it makes at the source is named after both.
    pub target: Digest,
    /// A reader from the same run has lost its lease, and may be thrown off the log at once.
    pub run: RunId,
    /// These are the user's: they are never made, changed or dropped.
    pub slot: Option<String>,
    pub publication: Option<String>,
    /// About the most that one [`Changes`] holds, but for one oversized row.
    pub batch_bytes: usize,
    /// The most that a reader holds back over all tables.
    pub memory: usize,
}

pub trait LogSource: Send + Sync {
    /// What keeps the log, and each of these tables, from being followed. Changes nothing.
    fn check(&self, options: &LogOptions, tables: &[TableName], cancel: &Cancel) -> Result<Readiness>;

    /// Makes the source keep its log for the job, and becomes its only reader.
    ///
    /// It reads on `from` a bookmark, or else from now. If the log since the bookmark is lost, it
    /// reads from now, and every table has a new [`Followed::since`]. It fails, naming `lakeferry job
    /// resync`, if the server is another one or has been rewound, and changes nothing there.
    /// If it fails, it leaves behind nothing that it made.
    fn open(&self, options: &LogOptions, from: Option<Resume>, cancel: &Cancel) -> Result<Box<dyn LogReader>>;

    /// A snapshot, and its exact place in the log. That is no earlier than any position that a reader
    /// gave out before this call. Others enter it by `Source::join`.
    fn snapshot(&self, options: &LogOptions, cancel: &Cancel) -> Result<(Box<dyn Snapshot>, LogInstant)>;

    fn column_ids(&self, table: &SourceTable) -> Result<ColumnIds>;

    /// Removes what the job made at the source, and says if there was any. Fails while a live reader is using it.
    fn release(&self, options: &LogOptions, cancel: &Cancel) -> Result<bool>;
}

/// For each of a table's columns, a number that stays through a rename and is never used again.
pub struct ColumnIds {
    /// Stays when the table is renamed. It differs for one that is made anew, whose numbers start over.
    pub table: Digest,
    pub all: Vec<ColumnId>,
}

impl ColumnIds {
    pub fn of(&self, table: &SourceTable, name: &str) -> Option<ColumnId> {
        Some(self.all[table.columns.iter().position(|column| column.name == name)?])
    }
}

/// Each problem is a sentence that ends with the statement that fixes it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Readiness {
    pub server: Vec<String>,
    pub tables: BTreeMap<TableName, Error>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogInstant {
    pub position: LogPosition,
    /// By the source's clock.
    pub time: DateTime<Utc>,
}

/// How far a reader has come, and on which server.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bookmark {
    pub position: LogPosition,
    /// As the source's own tools show it.
    pub shown: String,
    pub detail: Opaque,
}

pub struct Resume {
    pub bookmark: Bookmark,
    /// As they were last defined. Any other table counts as new.
    pub tables: BTreeMap<TableName, Followed>,
}

/// Dropping it lets go of the log before the drop returns. It keeps its connection alive by itself,
/// however long the caller or the sink takes.
pub trait LogReader: Send {
    /// Reads until the sink has had enough, which it asks before it reads anything, then between
    /// transactions, and about ten times a second while the log is silent.
    ///
    /// By the time it returns, the sink has every change before the bookmark and none after, and has
    /// every table as it was defined at some time after the log reached the bookmark.
    fn read(&mut self, sink: &mut dyn LogSink, cancel: &Cancel) -> Result<Bookmark>;

    /// A position after every transaction that has committed, which reading reaches without delay.
    fn end(&mut self, cancel: &Cancel) -> Result<LogPosition>;

    /// Lets the source drop its log before `position`, and tells it so at once.
    fn release(&mut self, position: LogPosition) -> Result<()>;

    /// As of the last call. It asks the source nothing.
    fn retention(&self) -> Retention;
}

/// What the source keeps for the job.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Retention {
    /// The slot that holds the log, where the source has such a thing.
    pub slot: Option<String>,
    pub publication: Option<String>,
    /// `drop` removes the slot.
    pub owns_slot: bool,
    pub retained_bytes: u64,
    /// Set when the source is near to giving up log that the job still needs.
    pub warning: Option<String>,
}

pub trait LogSink {
    /// The tables to follow, of all that there are. Asked in the first read, and when the list changes.
    fn choose(&mut self, listed: &[Listed]) -> Result<Vec<TableName>>;

    /// A chosen table as it is now, or why it cannot be followed. Told for each in the first read, and
    /// again when it differs. The changes that come next have these columns, whenever they were made.
    fn define(&mut self, table: &TableName, definition: Result<Followed>) -> Result<()>;

    /// The columns whose values it keeps. A definition holds no value of any other, so in changes from
    /// before such a column was added, it is NULL.
    fn copied(&self, table: &SourceTable) -> Vec<Column>;

    /// A table's changes come in the order in which they were made. Tables come in any order.
    fn take(&mut self, table: &TableName, changes: &mut dyn Changes) -> Result<()>;

    fn has_enough(&mut self, progress: &Progress) -> bool;
}

/// Since the start of one read.
#[derive(Clone, Copy, Debug, Default)]
pub struct Progress {
    pub position: LogPosition,
    /// The end of the log, as far as the reader knows.
    pub end: LogPosition,
    /// Changes to chosen tables, and about their size.
    pub rows: u64,
    pub bytes: u64,
    /// When the first of them was committed.
    pub oldest: Option<DateTime<Utc>>,
}

/// A table whose changes are read.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Followed {
    pub table: SourceTable,
    /// The columns by which the log names a row, which no two rows share even for a moment. If there
    /// are none, `has_whole_rows` is true.
    pub key: Vec<String>,
    /// An old image has every column, and not only the key's.
    pub has_whole_rows: bool,
    /// Columns whose text at the source is not what [`crate::widen::widen`] makes of their values.
    pub with_own_text: Vec<String>,
    /// A copy of the table from before this position cannot be brought up to date from the log.
    pub since: LogPosition,
    /// Why not, such as "a partition was dropped".
    pub why: String,
    /// What the connector needs to tell later changes of definition.
    pub memory: Opaque,
}

/// Some of one table's changes, not yet decoded.
pub trait Changes {
    /// One for each row.
    fn heads(&self) -> &[Head];

    /// Pushes the rows, in these columns as for a scan. It may be called again with other types.
    ///
    /// Gives the row and the column of each value that the log left out because it did not change, by
    /// rising row. What was looked up is pushed in its place, or else NULL. No key is ever left out, and
    /// nothing that an old image had. Fails with `Busy` if it must read the table, and that is locked.
    fn read(&mut self, columns: &[Column], rows: &mut Rows<'_>) -> Result<Vec<(usize, ColumnIndex)>>;

    /// Reads what the log left out of these columns from the table as it is now, for each row that is still
    /// there and matches the filter. Gives those rows, in order. Fails with `Busy` if the table is locked.
    fn look_up(&mut self, columns: &[String], filter: &Filter) -> Result<Vec<usize>>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Head {
    pub operation: Operation,
    /// Its transaction's, which no other transaction has.
    pub position: LogPosition,
    /// When that committed, in microseconds since 1970.
    pub time: i64,
}

/// The numbers are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Operation {
    Insert = 0,
    /// The new image. Unless it comes right after a `Before`, its key has not changed.
    Update = 1,
    /// The old image of the `Update` that comes next in the same [`Changes`]. Each update has one
    /// where the source has whole rows, and otherwise only if the key may have changed. Outside the key
    /// it may be NULL, unless the source has whole rows.
    Before = 2,
    /// The old image, likewise.
    Delete = 3,
    /// Every row goes. Its values are NULL.
    Truncate = 4,
    /// No change to a row, and of no position. It follows each definition that adds columns, with what
    /// they hold in the rows that were there before, NULL included. The other columns are left out.
    Fill = 5,
}

impl Operation {
    pub const ALL: [Self; 6] = [Self::Insert, Self::Update, Self::Before, Self::Delete, Self::Truncate, Self::Fill];
}
