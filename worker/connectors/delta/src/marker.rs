//! A job's marker, stored as one `txn` action for each number in it. Those survive checkpoints and
//! log clean-up, and every protocol has them.

use std::collections::HashMap;

use delta_kernel::Version;
use lakeferry_common::ids::{BatchId, BatchNumber, JobName, RunId};
use lakeferry_common::target::{Commit, Marker};
use lakeferry_common::{Error, Result};

use crate::actions::Txn;
use crate::table::Table;

const FORMAT: u64 = 1;

/// What follows `lakeferry/JOB` in each action's `appId`. A job's name has no slash.
const FIELDS: [&str; 10] =
    ["/format", "", "/id", "/run", "/rows", "/owned", "/sample", "/version", "/deleted", "/total"];

/// The marker, and what its commit did, so that a repeated commit can give the same answer.
#[derive(Clone, Copy)]
pub struct Record {
    pub marker: Marker,
    pub version: Version,
    pub deleted: u64,
    pub total: u64,
}

impl Record {
    pub fn done(&self) -> Commit {
        Commit::Done {
            version: Some(self.version),
            inserted: self.marker.rows,
            updated: 0,
            deleted: self.deleted,
            rows: self.total,
        }
    }

    pub fn transactions(&self, job: &JobName) -> impl Iterator<Item = Txn> {
        let Self { marker: Marker { batch, id, run, rows, owned, sample }, version, deleted, total } = *self;
        let values = [FORMAT, batch.0, id.0, run.0, rows, owned.into(), sample.into(), version, deleted, total];
        FIELDS.iter().zip(values).map(move |(field, value)| Txn { app_id: app_id(job, field), version: value as i64 })
    }

    fn from_values([_, batch, id, run, rows, owned, sample, version, deleted, total]: [u64; FIELDS.len()]) -> Self {
        let (batch, id, run) = (BatchNumber(batch), BatchId(id), RunId(run));
        Self {
            marker: Marker { batch, id, run, rows, owned: owned != 0, sample: sample != 0 },
            version,
            deleted,
            total,
        }
    }
}

fn app_id(job: &JobName, field: &str) -> String {
    format!("lakeferry/{job}{field}")
}

pub fn read(table: &Table, job: &JobName) -> Result<Option<Record>> {
    let positions: HashMap<_, _> = FIELDS.iter().map(|field| app_id(job, field)).zip(0..).collect();
    let mut values = [None; FIELDS.len()];
    for txn in table.transactions()? {
        let txn = txn?;
        if let Some(&position) = positions.get(&txn.app_id) {
            values[position as usize].get_or_insert(txn.version as u64);
        }
        if !values.contains(&None) {
            break;
        }
    }
    match values {
        [Some(FORMAT), ..] if !values.contains(&None) => {
            Ok(Some(Record::from_values(values.map(Option::unwrap_or_default))))
        }
        _ if values.iter().all(Option::is_none) => Ok(None),
        _ => Err(Error::failed(format!(
            "this job's marker in the Delta table {} is incomplete, or in the format of a newer Lakeferry: upgrade, \
             or use another --name",
            table.folder()
        ))),
    }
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
