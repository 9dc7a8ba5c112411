//! The worker's own checkpoints: receipts that the coordinator may not have yet.
//! Losing one costs a chunk's read, so a fault here never fails a task.

use std::path::Path;

use lakeferry_common::ids::{Epoch, WorkerId};
use lakeferry_common::protocol::Request;
use lakeferry_common::{Context, Result, json, store};

const FORMAT: u8 = 1;
const ID_KEY: &str = "id";
const RECEIPT_PREFIX: &str = "receipt/";

pub struct Outbox(sled::Db);

impl Outbox {
    /// Also gives the worker's id, which lasts as long as the directory.
    pub fn open(dir: &Path) -> Result<(Self, WorkerId)> {
        let db = store::open(&dir.join("receipts"), FORMAT)?;
        let doing = format!("writing the state in {}", dir.display());
        let stored = db.get(ID_KEY).or_failed(&doing)?.and_then(|id| json::decode(&id).ok());
        let id = stored.unwrap_or_else(WorkerId::random);
        if stored.is_none() {
            db.insert(ID_KEY, json::encode(&id)).and_then(|_| db.flush()).or_failed(&doing)?;
        }
        Ok((Self(db), id))
    }

    pub fn keep(&self, epoch: Epoch, request: &Request) {
        if let Err(error) = self.0.insert(key(epoch), json::encode(&(epoch, request))).and_then(|_| self.0.flush()) {
            tracing::warn!("cannot save a checkpoint: {error}");
        }
    }

    /// Needs no flush: handing a receipt in twice is harmless.
    pub fn remove(&self, epoch: Epoch) {
        let _ = self.0.remove(key(epoch));
    }

    pub fn pending(&self) -> Vec<(Epoch, Request)> {
        self.0.scan_prefix(RECEIPT_PREFIX).values().filter_map(|bytes| json::decode(&bytes.ok()?).ok()).collect()
    }
}

fn key(epoch: Epoch) -> String {
    format!("{RECEIPT_PREFIX}{epoch}")
}
