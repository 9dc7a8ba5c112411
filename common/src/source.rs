//! What a source connector provides. Every call blocks, and runs on a thread of its own.

use std::sync::Arc;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use crate::ids::Digest;
use crate::json::Opaque;
use crate::log::LogSource;
use crate::rows::Rows;
use crate::schema::{Column, ColumnType, TableName};
use crate::{Cancel, Result};

/// Gives a location with its secrets filled in. Call it at each connection, so a password can rotate.
pub type Resolve = Arc<dyn Fn() -> Result<String> + Send + Sync>;

/// What a connector is opened with. Opening connects to nothing.
#[derive(Clone)]
pub struct SourceConfig {
    pub location: Resolve,
    /// A read replica of it, which serves every snapshot.
    pub replica: Option<Resolve>,
    /// A snapshot uses one connection for itself and one for each call that runs at the same time.
    /// When this is 1, calls share the snapshot's own connection.
    pub max_connections: u32,
    /// The most calls that this worker will make on one snapshot at the same time.
    pub parallel: u32,
}

pub trait Source: Send + Sync {
    /// Takes a new snapshot, held until it is dropped.
    fn snapshot(&self, cancel: &Cancel) -> Result<Box<dyn Snapshot>>;

    /// Takes a hold on a snapshot that others hold, by any of their tokens.
    /// Fails with `SnapshotLost` if none of them is alive.
    fn join(&self, tokens: &[SnapshotToken], cancel: &Cancel) -> Result<Box<dyn Snapshot>>;

    /// `None` if it has no change log.
    fn log(&self) -> Option<&dyn LogSource> {
        None
    }
}

/// The source at one instant. Holds no table's lock between calls.
///
/// Calls on a table fail with `Busy` rather than queue for a lock, with `Changed` if the table can
/// no longer be read as it was at that instant, and with `SnapshotLost` once the hold is gone.
pub trait Snapshot: Send + Sync {
    /// Lets another worker join, for as long as this hold lasts. `None` if none can.
    fn token(&self) -> Option<SnapshotToken>;

    /// Says which instant this is, for [`Snapshot::unchanged`] on a later snapshot.
    fn moment(&self) -> Moment;

    /// Whether transactions were open at this instant whose rows a later snapshot can tell apart.
    fn is_unsettled(&self) -> bool;

    /// Every table and view that users made.
    fn list(&self, cancel: &Cancel) -> Result<Vec<Listed>>;

    /// One result for each name, in order, in few round trips however many there are.
    fn describe(&self, tables: &[TableName], cancel: &Cancel) -> Result<Vec<Result<SourceTable>>>;

    /// Cuts a scan into one or more chunks of about `chunk_bytes`, which hold each row exactly once
    /// whatever the estimates say. A scan with a limit is one chunk. Fails, naming the statement
    /// that fixes it, if a grant is missing. Needs no round trip for a small table.
    fn cut(&self, scan: &Scan, chunk_bytes: u64, cancel: &Cancel) -> Result<Vec<Chunk>>;

    /// Pushes the chunk's rows. After an error the caller throws away those pushed so far.
    fn read(&self, scan: &Scan, chunk: &Chunk, rows: &mut Rows<'_>, cancel: &Cancel) -> Result<()>;

    /// The source's own count of the whole scan. It makes no use of the chunks, so it can catch them out.
    fn count(&self, scan: &Scan, cancel: &Cancel) -> Result<u64>;

    /// True only if it is proved that the chunk, which gave `rows` rows at `since`, would give the
    /// same rows now. The caller has checked that the table's identity and the scan are the same.
    fn unchanged(&self, scan: &Scan, chunk: &Chunk, since: &Moment, rows: u64, cancel: &Cancel) -> Result<bool>;
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct SnapshotToken(pub String);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Moment(pub Opaque);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listed {
    pub name: TableName,
    pub kind: TableKind,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TableKind {
    /// Copied by default.
    Table,
    /// Copied only where a pattern matches it: also materialized views and foreign tables.
    View,
    /// Its rows are also rows of these tables, so it is copied only if matched while none of them is.
    Partition { of: Vec<TableName> },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SourceTable {
    pub name: TableName,
    pub columns: Vec<SourceColumn>,
    /// The primary key, else a unique index of NOT NULL columns, else empty.
    pub key: Vec<String>,
    /// The source does not enforce that key.
    #[serde(default)]
    pub is_key_claimed: bool,
    /// An estimate of the stored size. `None` if unknown, as for a view.
    pub bytes: Option<u64>,
    /// An estimate, for progress bars.
    pub rows: Option<u64>,
    /// A value read as text is as PostgreSQL would print it, and not just as it happens to be stored.
    pub has_usual_text: bool,
    /// Covers all that old chunks rest on: the server, the table's storage, its columns and the
    /// definitions of their types. If it differs between two snapshots, no chunk is kept.
    pub identity: Digest,
    pub detail: Opaque,
}

impl SourceTable {
    pub fn column(&self, name: &str) -> Option<&SourceColumn> {
        self.columns.iter().find(|column| column.name == name)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SourceColumn {
    pub name: String,
    /// The type in the source's own words.
    pub declared: String,
    /// The closest exact type.
    pub ty: ColumnType,
}

impl SourceColumn {
    /// Whether it is text at the source too, and not only for want of an exact type.
    pub fn is_characters(&self) -> bool {
        let declared = self.declared.to_lowercase();
        let named =
            ["char", "text", "clob"].iter().any(|word| declared.contains(word)) || declared.starts_with("string");
        self.ty == ColumnType::Text && named && !declared.contains("(enum)")
    }
}

/// What to read from one table.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Scan {
    pub table: SourceTable,
    /// Source columns in the order wanted. A type may differ from the closest one, after widening
    /// or `--type`: the source then pushes the value's usual text form.
    pub columns: Vec<Column>,
    pub filter: Option<Filter>,
    pub since: Option<Since>,
    pub limit: Option<u64>,
}

/// Narrows a scan to the rows that may be new to a cursor. A source may give more of them, never fewer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Since {
    pub cursor: String,
    pub filter: Filter,
    /// Rows that this snapshot did not see are wanted too, where the source can tell them.
    pub unsettled: Option<Moment>,
}

/// A `--where` predicate, with the instant that `now()` means in it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Filter {
    pub text: String,
    pub now: DateTime<Utc>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Chunk {
    /// Which rows it holds.
    pub range: Opaque,
    /// An estimate of its stored size, if there is one.
    pub bytes: Option<u64>,
}
