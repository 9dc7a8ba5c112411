//! Keeps the holder alive, and keeps the application from queueing behind a reader.
//!
//! DDL waits for a reader's lock, and everything else on that table then waits for the DDL. So each
//! holder ends any reader that keeps someone waiting, on whichever worker: the reader's own worker
//! may be paused. A paused worker's watch stops too, so the server times its sessions out.

use std::collections::HashMap;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use lakeferry_common::{Cancel, Context, ErrorKind, Result};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::Hold;
use super::session::{BackendId, Session};
use crate::wire::{Fault, Patience, Statement};

/// The two keys of the advisory lock that marks a reader: "LKFR", and its role, since a role may
/// end only its own sessions.
pub const READER_TAG: &str = "1280001618, hashtext(session_user)";

const INTERVAL: Duration = Duration::from_millis(250);
/// Long enough for most chunks to finish.
const GRACE: Duration = Duration::from_millis(750);
const ANSWER_WITHIN: Duration = Duration::from_secs(60);

/// Stops when dropped.
pub struct Watch {
    stop: Cancel,
    thread: Option<JoinHandle<()>>,
}

impl Watch {
    pub fn start(hold: Arc<Hold>) -> Result<Self> {
        let stop = Cancel::default();
        let stopped = stop.clone();
        let thread = std::thread::Builder::new().name("postgres-watch".into()).spawn(move || watch(&hold, &stopped));
        Ok(Self { stop, thread: Some(thread.or_passing("starting a thread")?) })
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.stop.cancel();
        if let Some(thread) = self.thread.take() {
            thread.thread().unpark();
            let _ = thread.join();
        }
    }
}

fn watch(hold: &Hold, stop: &Cancel) {
    let mut in_the_way_since = HashMap::new();
    let mut has_warned = false;
    loop {
        std::thread::park_timeout(INTERVAL);
        if stop.check().is_err() {
            return;
        }
        hold.readers.close_idle();
        let patience = Patience::until(stop).at_most(Some(ANSWER_WITHIN));
        match hold.with_idle_holder(|holder| clear_the_way(hold, holder, &mut in_the_way_since, patience)) {
            Err(error) if error.kind == ErrorKind::Failed && !has_warned => {
                tracing::warn!(%error, "cannot watch locks, so DDL may have to wait for a read to finish");
                has_warned = true;
            }
            _ => {}
        }
    }
}

fn clear_the_way(
    hold: &Hold,
    holder: &mut Session,
    in_the_way_since: &mut HashMap<BackendId, Instant>,
    patience: Patience<'_>,
) -> Result<(), Fault> {
    #[derive(Deserialize)]
    struct Blocker {
        pid: BackendId,
    }
    let query = Statement::json(&format!(
        "WITH locks AS MATERIALIZED (SELECT * FROM pg_locks)
         SELECT pid FROM locks
         WHERE locktype = 'advisory' AND (classid::int, objid::int) = ({READER_TAG}) AND objsubid = 2
           AND pid IN (SELECT unnest(pg_blocking_pids(pid)) FROM locks WHERE locktype = 'relation' AND NOT granted)"
    ));
    let blockers: Vec<Blocker> = holder.query(query.routine(), patience)?;
    in_the_way_since.retain(|reader, _| blockers.iter().any(|blocker| blocker.pid == *reader));
    for Blocker { pid } in blockers {
        hold.readers.note_in_the_way(pid);
        if in_the_way_since.entry(pid).or_insert_with(Instant::now).elapsed() >= GRACE {
            tracing::info!(pid = pid.0, "ending a read that keeps another session waiting for a lock");
            holder.query::<IgnoredAny>(Statement::json("SELECT pg_terminate_backend($1)").bind(pid.0), patience)?;
        }
    }
    Ok(())
}
