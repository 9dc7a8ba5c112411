//! A job's record of one table: a chain of files, each created only if no one else has taken its number.
//!
//! A warehouse cannot commit a marker with the rows. So a statement is written down before it is sent, and
//! whoever finds it unsettled sends it again.

use lakeferry_common::ids::BatchId;
use lakeferry_common::json::{self, Opaque};
use lakeferry_common::schema::TableName;
use lakeferry_common::target::{Commit, Marker};
use lakeferry_common::{Error, Result};
use lakeferry_storage::{Entry, Folder};
use serde::{Deserialize, Serialize};

const FORMAT: u32 = 1;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct State {
    pub done: Option<Record>,
    pub pending: Option<Intent>,
    /// The gate of the last statement that was settled. It must be gone before another is sent.
    pub spent: Option<String>,
}

/// The job's last commit.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Record {
    /// As the job spells it.
    pub name: TableName,
    pub marker: Marker,
    pub position: Option<Opaque>,
    pub counts: Counts,
    /// The primary key that the job gave the table.
    pub key: Vec<String>,
    pub table_id: String,
    pub version: u64,
    pub rows: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Counts {
    pub inserted: u64,
    pub updated: u64,
    pub deleted: u64,
}

/// A statement that may or may not have run.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Intent {
    pub statement: String,
    pub repeat: Repeat,
    /// Declares the key of a table that it makes.
    pub then: Vec<String>,
    /// The staged file without which it fails, and the others that it reads.
    pub gate: String,
    pub files: Vec<String>,
    /// `None` if it makes the table.
    pub base: Option<Base>,
    /// It makes the table anew from the rows at its base.
    pub keeps_rows: bool,
    /// How many rows the table must have after it.
    pub rows: u64,
    /// What holds after it, but for the table's id, version and rows.
    pub record: Option<Record>,
}

/// The table before a statement.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Base {
    pub id: String,
    pub version: u64,
}

/// Why sending a statement again does no harm.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum Repeat {
    /// It leaves the same rows however often it runs.
    Same,
    /// The table knows which files it has loaded. Nothing else could tell these rows from others.
    Loaded,
    /// It is not sent if the table has this stamp, which it sets.
    Stamped(BatchId),
    /// It is not sent if the table has this column, which it adds.
    Added(String),
}

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    format: u32,
    /// Tells a writer whose reply was lost that the file is its own.
    writer: BatchId,
    state: T,
}

pub struct Ledger {
    folder: Folder,
    number: u64,
    pub state: State,
}

impl Ledger {
    pub fn read(folder: Folder) -> Result<Self> {
        let Some(number) = numbers(&folder)?.into_iter().max() else {
            return Ok(Self { folder, number: 0, state: State::default() });
        };
        let state = read(&folder, number)?.ok_or_else(overtaken)?.state;
        Ok(Self { folder, number, state })
    }

    /// Fails if anyone has written since this was read.
    pub fn write(&mut self, state: State) -> Result<()> {
        let (number, stored) = (self.number + 1, Stored { format: FORMAT, writer: BatchId::random(), state });
        let is_own = self.folder.create(&name(number), json::encode(&stored).into())?
            || read(&self.folder, number)?.is_some_and(|found| found.writer == stored.writer);
        // A number is free again once its file has been cleaned up.
        let numbers = numbers(&self.folder)?;
        if !is_own || numbers.iter().any(|other| *other > number) {
            return Err(overtaken());
        }
        (self.number, self.state) = (number, stored.state);
        let old = numbers.into_iter().filter(|old| *old + 1 < number).map(|old| Entry::named(name(old)));
        self.folder.delete(old).unwrap_or_else(|error| tracing::debug!("old records are left for next time: {error}"));
        Ok(())
    }
}

impl Record {
    pub fn commit(&self) -> Commit {
        let Counts { inserted, updated, deleted } = self.counts;
        Commit::Done { version: Some(self.version), inserted, updated, deleted, rows: self.rows }
    }

    pub fn without_position(self) -> Self {
        Self { position: None, ..self }
    }
}

fn name(number: u64) -> String {
    format!("{number:020}.json")
}

fn numbers(folder: &Folder) -> Result<Vec<u64>> {
    Ok(folder.list()?.iter().filter_map(|entry| entry.name.strip_suffix(".json")?.parse().ok()).collect())
}

fn read(folder: &Folder, number: u64) -> Result<Option<Stored<State>>> {
    let Some(bytes) = folder.read(&name(number))? else { return Ok(None) };
    if !json::decode::<Stored<serde::de::IgnoredAny>>(&bytes).is_ok_and(|stored| stored.format == FORMAT) {
        return Err(Error::failed(format!(
            "{folder}/{} is damaged, or was written by a newer Lakeferry",
            name(number)
        )));
    }
    json::decode(&bytes).map(Some)
}

fn overtaken() -> Error {
    Error::passing("another worker is writing to the table for this job")
}
