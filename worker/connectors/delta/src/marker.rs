//! A job's marker, stored as one `txn` action for each number in it. Those survive checkpoints and
//! log clean-up, and every protocol has them.

use delta_kernel::Version;
use lakeferry_common::ids::{BatchId, BatchNumber, JobName, RunId};
use lakeferry_common::json::Opaque;
use lakeferry_common::target::{Commit, Marker};
use lakeferry_common::{Error, Result};

use crate::actions::Txn;
use crate::edit::Counts;
use crate::table::Table;

const FORMAT: u64 = 1;
/// Starts each `appId`, and is itself the one that a table made by Lakeferry has.
const PRODUCT: &str = "lakeferry";
/// The `appId` that a table has once a change log has been applied to it.
pub const TAKES_CHANGES: &str = "lakeferry-changes";

/// What follows `lakeferry/JOB` in each action's `appId`. A job's name has no slash.
/// `/position` is its length in bytes. The bytes follow in `/position/0`, `/position/1` and so on.
const FIELDS: [&str; 13] = [
    "/format",
    "",
    "/id",
    "/run",
    "/rows",
    "/owned",
    "/sample",
    "/version",
    "/inserted",
    "/updated",
    "/deleted",
    "/total",
    "/position",
];
/// So that no `version` is negative.
const BYTES_PER_NUMBER: usize = 7;

/// The marker, and what its commit did, so that a repeated commit can give the same answer.
#[derive(Clone)]
pub struct Record {
    pub marker: Marker,
    pub position: Option<Opaque>,
    pub version: Version,
    pub counts: Counts,
    pub total: u64,
}

impl Record {
    pub fn done(&self) -> Commit {
        let Counts { inserted, updated, deleted } = self.counts;
        Commit::Done { version: Some(self.version), inserted, updated, deleted, rows: self.total }
    }

    /// Those that `table` does not have already.
    pub fn transactions(&self, job: &JobName, table: Option<&Table>, is_change: bool) -> Vec<Txn> {
        let (Marker { batch, id, run, rows, owned, sample }, Counts { inserted, updated, deleted }) =
            (self.marker, self.counts);
        let position = self.position.as_ref().map_or("", Opaque::as_str).as_bytes();
        let of_marker = [FORMAT, batch.0, id.0, run.0, rows, owned.into(), sample.into()];
        let of_commit = [self.version, inserted, updated, deleted, self.total, position.len() as u64];
        let fields = FIELDS.iter().map(|field| app_id(job, field)).zip(of_marker.into_iter().chain(of_commit));
        let pieces = position.chunks(BYTES_PER_NUMBER).enumerate().map(|(piece, bytes)| {
            (position_id(job, piece), bytes.iter().rev().fold(0, |number, byte| number << 8 | u64::from(*byte)))
        });
        let maker = (self.version == 0).then(|| (PRODUCT.to_owned(), FORMAT));
        let all = fields.chain(pieces).chain(maker).chain(is_change.then(|| (TAKES_CHANGES.to_owned(), FORMAT)));

        let lasting = table.filter(|table| table.properties().set_transaction_retention_duration.is_none());
        // By its run, a clean-up knows a commit that was left half written.
        let run = app_id(job, "/run");
        let is_needed = |txn: &Txn| {
            txn.app_id == run || lasting.is_none_or(|table| table.transactions().get(&txn.app_id) != Some(&txn.version))
        };
        all.map(|(app_id, value)| Txn { app_id, version: value as i64 }).filter(is_needed).collect()
    }

    /// Without its position if someone has since restored or overwritten the table, which leaves `txn` actions be.
    pub fn still_true_of(mut self, table: &Table) -> Result<Self> {
        if self.position.is_some() && table.was_replaced_after(self.version)? {
            self.position = None;
        }
        Ok(self)
    }
}

fn app_id(job: &JobName, field: &str) -> String {
    format!("{PRODUCT}/{job}{field}")
}

fn position_id(job: &JobName, piece: usize) -> String {
    app_id(job, &format!("/position/{piece}"))
}

pub fn made_by_lakeferry(table: &Table) -> bool {
    table.transactions().contains_key(PRODUCT)
}

/// Those that have a marker in the table, in no order.
pub fn jobs(table: &Table) -> Result<Vec<JobName>> {
    let job = |app_id: &String| app_id.strip_prefix(PRODUCT)?.strip_prefix('/')?.parse().ok();
    Ok(table.transactions().keys().filter_map(job).collect())
}

pub fn read(table: &Table, job: &JobName) -> Result<Option<Record>> {
    let number = |app_id: String| table.transactions().get(&app_id).map(|version| *version as u64);
    let values = FIELDS.map(|field| number(app_id(job, field)));
    if values.iter().all(Option::is_none) {
        return Ok(None);
    }
    let record = || {
        let values: [u64; FIELDS.len()] = values.into_iter().collect::<Option<Vec<_>>>()?.try_into().ok()?;
        let [FORMAT, batch, id, run, rows, owned, sample, version, inserted, updated, deleted, total, length] = values
        else {
            return None;
        };
        let mut position = Vec::new();
        for piece in 0..(length as usize).div_ceil(BYTES_PER_NUMBER) {
            position.extend_from_slice(&number(position_id(job, piece))?.to_le_bytes()[..BYTES_PER_NUMBER]);
        }
        let position = str::from_utf8(&position[..length as usize]).ok()?;
        let (batch, id, run) = (BatchNumber(batch), BatchId(id), RunId(run));
        Some(Record {
            marker: Marker { batch, id, run, rows, owned: owned != 0, sample: sample != 0 },
            position: (!position.is_empty()).then(|| Opaque::from_stored(position)),
            version,
            counts: Counts { inserted, updated, deleted },
            total,
        })
    };
    record().map(Some).ok_or_else(|| {
        Error::failed(format!(
            "this job's marker in the Delta table {} is incomplete, or in the format of a newer Lakeferry: upgrade, \
             or use another --name",
            table.folder()
        ))
    })
}

/// Whether the text of a commit file, perhaps cut short, is this job's, and from `run` if one is given.
pub fn is_in(commit: &[u8], job: &JobName, run: Option<RunId>) -> bool {
    #[derive(serde::Deserialize)]
    struct Line {
        txn: Txn,
    }
    let wanted = app_id(job, "/run");
    let mut lines = commit.split(|byte| *byte == b'\n').filter_map(|line| serde_json::from_slice::<Line>(line).ok());
    lines.any(|Line { txn }| txn.app_id == wanted && run.is_none_or(|run| run.0 == txn.version as u64))
}
