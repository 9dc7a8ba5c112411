//! What is said about a change log as it is cut, applied and steered.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::{Event, Published};
use crate::Error;
use crate::ids::{ColumnId, CutNumber, Digest, LogPosition, Probe, StreamId, TableId};
use crate::job::{Deletes, Pattern};
use crate::log::{LogInstant, Retention};
use crate::schema::TableName;

/// The end of a cut.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark {
    pub cut: CutNumber,
    pub position: LogPosition,
    /// The position as the source's own tools show it.
    pub shown: String,
    pub time: DateTime<Utc>,
    /// The size of all the job's cuts so far.
    pub bytes: u64,
}

/// The first cut that something needs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Start {
    pub cut: CutNumber,
    /// The size of all the job's cuts before it.
    pub bytes: u64,
}

impl Mark {
    pub fn next(&self) -> Start {
        Start { cut: self.cut.next(), bytes: self.bytes }
    }
}

/// A cut whose changes and manifest are stored.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cut {
    pub mark: Mark,
    /// The oldest that is stored. Set in a capture's first cut, which has news of every table.
    pub opens: Option<Start>,
    pub rows: u64,
    /// When its first change was committed.
    pub oldest: Option<DateTime<Utc>>,
    /// It ends after all that was committed before this was asked.
    pub answers: Probe,
    pub retention: Option<Retention>,
    pub news: Vec<(TableName, News)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum News {
    /// It is followed, perhaps in another way than before.
    Defined {
        lineage: Lineage,
        bytes: Option<u64>,
    },
    Changed,
    /// It cannot be followed just yet, for this reason.
    Held(String),
    Refused(Error),
    /// The source no longer has it.
    Gone,
    /// It has another mode, and is copied once.
    Unfollowed,
}

/// The changes that a copy of a table is made to go on with.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lineage {
    pub stream: StreamId,
    /// Changes when the job may have moved to another server.
    pub server: Digest,
    /// The source columns that its rows are matched by. Without any, it is a multiset.
    pub key: Vec<String>,
    /// The user named the key, so rows may share it.
    pub is_key_claimed: bool,
    /// The columns that the job leaves out, whatever they come to be named.
    pub excluded: Vec<ColumnId>,
}

/// Where in its source's log a copy is taken.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CopyPoint {
    pub lineage: Lineage,
    pub at: LogInstant,
    /// For each of the scan's columns.
    pub ids: Vec<ColumnId>,
    /// Of the server and the table, within which the ids hold.
    pub origin: Digest,
}

/// What a followed table's marker says of it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FollowPosition {
    pub stream: StreamId,
    pub deletes: Deletes,
    pub columns: StoredIds,
    /// Of the table's properties and features, as the job asked for them.
    pub settings: Digest,
    pub at: LogPosition,
}

/// The ids of a table's first columns, which are the source's.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredIds {
    /// As in [`CopyPoint`].
    pub origin: Digest,
    /// As runs from a first to a last.
    ids: Vec<(ColumnId, ColumnId)>,
    /// Of those columns' names, which ties the ids to them.
    names: Digest,
}

impl StoredIds {
    pub fn new(origin: Digest, ids: &[ColumnId], names: &[&str]) -> Self {
        let runs = ids.chunk_by(|id, next| id.next() == *next).map(|run| (run[0], run[run.len() - 1]));
        Self { origin, ids: runs.collect(), names: Digest::of(&names[..ids.len()]) }
    }

    /// `None` unless the table's columns, with these names, are still the ones that the ids were for.
    pub fn ids(&self, names: &[&str]) -> Option<Vec<ColumnId>> {
        let ids: Vec<_> = self.ids.iter().flat_map(|(first, last)| first.0..=last.0).map(ColumnId).collect();
        (Digest::of(names.get(..ids.len())?) == self.names).then_some(ids)
    }
}

/// What a user asks of a job that follows a log. No pattern means the whole job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Steer {
    Pause(Vec<Pattern>),
    Resume(Vec<Pattern>),
    Resync(Vec<Pattern>),
    CatchUp,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CaptureOrder {
    /// The Flight service that stores manifests, and the changes of tables without an owner, unless
    /// it is the worker's own.
    pub keeper: Option<String>,
    /// These tables start afresh. No pattern means all, on whatever server is there.
    pub resync: Option<Vec<Pattern>>,
    /// The run has not listed its tables yet.
    pub is_first: bool,
}

/// The part of a capture's order that changes while it runs.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Steering {
    pub probe: Probe,
    /// Each owner's Flight service, unless it is the worker's own.
    pub owners: Vec<(TableName, Option<String>)>,
}

/// How far a capture is behind, beyond the cuts that it has handed in.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Reading {
    pub end: LogPosition,
    pub oldest: Option<DateTime<Utc>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FollowOrder {
    pub from: CutNumber,
    pub through: CutNumber,
    pub tables: Vec<(TableId, TableName)>,
    /// The target has no note of the run yet.
    pub begins_run: bool,
}

/// What came of bringing a table up to a cut.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Visit {
    pub location: String,
    pub events: Vec<Event>,
    pub finding: Finding,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Finding {
    /// It is at the cut, or at this later position.
    Current {
        position: LogPosition,
        taken: Published,
        renamed_columns: Option<BTreeMap<String, String>>,
    },
    NeedsCopy,
    Refused(Error),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RecordOrder {
    pub points: Vec<ConsistentPoint>,
    /// No table needs the changes of earlier cuts.
    pub keep_from: CutNumber,
}

/// The versions of the tables that show the source as it was at one position.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ConsistentPoint {
    pub cut: CutNumber,
    pub position: String,
    pub time: DateTime<Utc>,
    pub tables: BTreeMap<String, TableVersion>,
    pub not_at_cut: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TableVersion {
    pub target: Option<String>,
    pub version: Option<u64>,
}

/// The part of a job's report that is about the log.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LogReport {
    pub follows: bool,
    /// Of the last consistent point.
    pub position: Option<String>,
    pub lag_bytes: u64,
    pub lag_seconds: f64,
    pub backlog_bytes: u64,
    /// The worker that reads the log.
    pub reader: Option<String>,
    /// The last request to catch up, and the last that was met.
    pub catch_up_asked: Probe,
    pub catch_up_met: Probe,
    #[serde(flatten)]
    pub retention: Option<Retention>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_come_back_only_for_the_same_names() {
        let ids = [1, 2, 3, 7, 5, 6].map(ColumnId);
        let names = ["a", "b", "c", "d", "e", "f", "_deleted"];
        let stored = StoredIds::new(Digest(1), &ids, &names);
        assert_eq!(stored.ids.len(), 3);
        assert_eq!(stored.ids(&names[..6]).unwrap(), ids);
        assert_eq!(stored.ids(&["a", "b", "c", "d", "f", "e"]), None);
        assert_eq!(stored.ids(&names[..5]), None);
    }
}
