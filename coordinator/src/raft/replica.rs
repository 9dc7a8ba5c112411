//! One node's copy of the state machine: applying entries, checkpointing and recovering.

use std::path::Path;
use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};
use lakeferry_common::ids::{LogIndex, NodeId};
use lakeferry_common::{Context, Result, json};
use raft::eraftpb::{Entry, Snapshot};
use serde::{Deserialize, Serialize};

use super::log::Log;
use crate::checkpoints::Checkpoints;
use crate::machine::{Command, Effects, State};

const LOG_FOLDER: &str = "raft";
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(5);
/// The log is compacted once it is larger than this, and than the snapshot that would replace it.
const LEAST_COMPACTED_BYTES: usize = 1 << 20;

/// What a Raft entry holds.
#[derive(Serialize, Deserialize)]
pub struct Commands {
    /// The leader's clock, so that every node applies them at the same time.
    pub now: DateTime<Utc>,
    pub commands: Vec<Command>,
}

pub struct Replica {
    checkpoints: Checkpoints,
    pub applied: LogIndex,
    effects: Effects,
    /// `None` if the checkpoint is not one that the changes in `effects` can be added to.
    checkpointed: Option<(LogIndex, Instant)>,
    log_bytes: usize,
    snapshot_bytes: usize,
}

impl Replica {
    pub fn exists(dir: &Path) -> bool {
        dir.join(LOG_FOLDER).is_dir()
    }

    /// Rebuilds the state from the newer of the checkpoint and the snapshot, and the log after it.
    pub fn recover(dir: &Path, claim: Option<(NodeId, Vec<NodeId>)>) -> Result<(Self, Log, State)> {
        std::fs::create_dir_all(dir).or_failed(format_args!("making the state directory {}", dir.display()))?;
        let checkpoints = Checkpoints::open(&dir.join("checkpoints"))?;
        let log = Log::open(&dir.join(LOG_FOLDER), claim)?;
        let usable = log.snapshot_index()..=log.committed();
        let checkpoint = checkpoints.load().filter(|(index, _)| usable.contains(index));
        let mut replica = Self {
            checkpoints,
            applied: LogIndex::default(),
            effects: Effects::default(),
            checkpointed: checkpoint.as_ref().map(|(index, _)| (*index, Instant::now())),
            log_bytes: 0,
            snapshot_bytes: 0,
        };
        let mut state = State::default();
        if let Some(checkpoint) = checkpoint {
            (replica.applied, state) = checkpoint;
        } else if let Some(snapshot) = log.stored_snapshot()? {
            replica.install(&snapshot, &mut state)?;
        }
        for entry in log.entries_between(log.snapshot_index(), log.committed())? {
            if LogIndex(entry.index) > replica.applied {
                replica.apply(&entry, &mut state)?;
            } else {
                replica.log_bytes += entry.data.len();
            }
        }
        Ok((replica, log, state))
    }

    /// Gives each command's answer.
    pub fn apply(&mut self, entry: &Entry, state: &mut State) -> Result<Vec<Result<()>>> {
        self.applied = LogIndex(entry.index);
        self.log_bytes += entry.data.len();
        if entry.data.is_empty() {
            return Ok(Vec::new());
        }
        let Commands { now, commands } = json::decode(&entry.data)?;
        Ok(commands.into_iter().map(|command| state.apply(command, now, &mut self.effects)).collect())
    }

    pub fn install(&mut self, snapshot: &Snapshot, state: &mut State) -> Result<()> {
        *state = json::decode(&snapshot.data)?;
        self.applied = LogIndex(snapshot.get_metadata().index);
        (self.checkpointed, self.log_bytes, self.snapshot_bytes) = (None, 0, snapshot.data.len());
        Ok(())
    }

    /// Checkpoints and compacts, where either is due.
    pub fn upkeep(&mut self, state: &State, log: &mut Log, compact_after: u64) -> Result<()> {
        let stale = |(index, at): (LogIndex, Instant)| index < self.applied && at.elapsed() > CHECKPOINT_INTERVAL;
        let too_long = self.applied.0 - log.snapshot_index().0 >= compact_after;
        let compact = too_long || self.log_bytes > LEAST_COMPACTED_BYTES.max(self.snapshot_bytes * 2);
        if compact {
            let snapshot = json::encode(state);
            (self.log_bytes, self.snapshot_bytes) = (0, snapshot.len());
            log.compact(self.applied, snapshot)?;
        }
        if self.effects.run_ended || self.checkpointed.is_none_or(stale) {
            let effects = std::mem::take(&mut self.effects);
            self.checkpoints.save(self.applied, state, self.checkpointed.and(Some(&effects.changed)))?;
            self.checkpointed = Some((self.applied, Instant::now()));
        }
        Ok(())
    }
}
