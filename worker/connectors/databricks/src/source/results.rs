//! A statement's result, run once for all the chunks that this worker reads from it.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use lakeferry_common::{Cancel, Result, lock};
use serde::{Deserialize, Serialize};

use crate::api::{Fault, Linked, Workspace};

/// Databricks keeps a result for an hour, and a chunk that is begun needs time to end.
const FRESH_FOR: Duration = Duration::from_secs(45 * 60);

/// A chunk: one of some equal runs of a scan's sorted rows.
///
/// It names no result. So cutting runs no statement, and a chunk outlives the result that it was cut from.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Share {
    pub index: u64,
    pub of: u64,
}

impl Share {
    fn rows(self, total: u64) -> Range<u64> {
        let start = |index: u64| (u128::from(total) * u128::from(index) / u128::from(self.of)) as u64;
        start(self.index)..start(self.index + 1)
    }
}

type Slot = Arc<Mutex<Option<(Instant, Arc<Linked>)>>>;

/// By the statement's text.
#[derive(Default)]
pub(super) struct Results(Mutex<HashMap<String, Slot>>);

impl Results {
    /// Callers that want the same result wait for the first.
    pub fn get(&self, sql: &str, run: impl FnOnce() -> Result<Linked>) -> Result<Arc<Linked>> {
        let slot = self.slot(sql);
        let mut slot = lock(&slot);
        match &*slot {
            Some((made, result)) if made.elapsed() < FRESH_FOR => Ok(result.clone()),
            _ => {
                let result = Arc::new(run()?);
                *slot = Some((Instant::now(), result.clone()));
                Ok(result)
            }
        }
    }

    /// Leaves alone a newer result that another chunk has made meanwhile.
    pub fn forget(&self, sql: &str, gone: &Arc<Linked>) {
        lock(&self.slot(sql)).take_if(|(_, result)| Arc::ptr_eq(result, gone));
    }

    fn slot(&self, sql: &str) -> Slot {
        lock(&self.0).entry(sql.to_owned()).or_default().clone()
    }
}

/// Downloads the pieces of the result that hold the share's rows.
pub(super) fn download(
    workspace: &Workspace,
    result: &Linked,
    share: Share,
    cancel: &Cancel,
    sink: &mut dyn FnMut(RecordBatch) -> Result<()>,
) -> Result<(), Fault> {
    let wanted = share.rows(result.chunk_rows.iter().sum());
    let mut end = 0;
    for (piece, rows) in result.chunk_rows.iter().enumerate() {
        let mut next = end;
        end += rows;
        if wanted.start.max(next) >= wanted.end.min(end) {
            continue;
        }
        workspace.read_chunk(result, piece, cancel, &mut |batch| {
            let first = next;
            next += batch.num_rows() as u64;
            let (from, to) = (wanted.start.max(first), wanted.end.min(next));
            if from < to { sink(batch.slice((from - first) as usize, (to - from) as usize)) } else { Ok(()) }
        })?;
    }
    Ok(())
}
