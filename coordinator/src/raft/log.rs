//! Raft's durable log, vote and snapshot, in `raft-engine`.

use std::path::Path;

use lakeferry_common::ids::{LogIndex, NodeId};
use lakeferry_common::{Context, Error, Result, json};
use raft::eraftpb::{ConfState, Entry, HardState, Snapshot, SnapshotMetadata};
use raft::{GetEntriesContext, RaftState, StorageError};
use raft_engine::{Command, Config, Engine, LogBatch, MessageExt, ReadableSize};
use serde::{Deserialize, Serialize};

const FORMAT: u32 = 1;
const GROUP: u64 = 1;
const IDENTITY_KEY: &[u8] = b"identity";
const HARD_STATE_KEY: &[u8] = b"hard_state";
const SNAPSHOT_KEY: &[u8] = b"snapshot";
const WRITING: &str = "writing the Raft log in the state directory";

/// Whose log this is. A vote must never be taken for another node's.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Identity {
    format: u32,
    id: NodeId,
    members: Vec<NodeId>,
}

struct EntryCodec;

impl MessageExt for EntryCodec {
    type Entry = Entry;

    fn index(entry: &Entry) -> u64 {
        entry.index
    }
}

pub struct Log {
    engine: Engine,
    hard_state: HardState,
    /// The log starts right after it.
    snapshot: SnapshotMetadata,
}

impl Log {
    /// `claim` is the node and its group. Without one, the log is opened as whoever wrote it.
    pub fn open(dir: &Path, claim: Option<(NodeId, Vec<NodeId>)>) -> Result<Self> {
        let doing = format!("opening the Raft log in {}", dir.display());
        let config = Config {
            dir: dir.to_str().ok_or_else(|| Error::usage(format!("{doing}: its path is not UTF-8")))?.to_owned(),
            // Every start reads all the files, so they stay small.
            target_file_size: ReadableSize::mb(2),
            purge_threshold: ReadableSize::mb(4),
            enable_log_recycle: false,
            recovery_threads: 1,
            ..Config::default()
        };
        let engine = Engine::open(config).or_failed(&doing)?;
        let stored = engine.get(GROUP, IDENTITY_KEY).map(|bytes| json::decode::<Identity>(&bytes)).transpose()?;
        let members = match (stored, claim.map(|(id, members)| Identity { format: FORMAT, id, members })) {
            (Some(stored), _) if stored.format != FORMAT => {
                return Err(Error::failed(format!("{doing}: a later release of Lakeferry wrote it")));
            }
            (Some(stored), Some(claimed)) if stored != claimed => {
                let members: Vec<_> = stored.members.iter().map(|member| member.0).collect();
                return Err(Error::usage(format!("{doing}: it belongs to coordinator {} of {members:?}", stored.id)));
            }
            (Some(stored), _) => stored.members,
            (None, Some(claimed)) => {
                // The first vote or entry syncs it.
                let mut batch = LogBatch::default();
                batch.put(GROUP, IDENTITY_KEY.to_vec(), json::encode(&claimed)).or_failed(WRITING)?;
                engine.write(&mut batch, false).map_err(disk_fault)?;
                claimed.members
            }
            (None, None) => Vec::new(),
        };
        let hard_state = engine.get_message(GROUP, HARD_STATE_KEY).or_failed(&doing)?.unwrap_or_default();
        let mut log = Self { engine, hard_state, snapshot: SnapshotMetadata::default() };
        match log.stored_snapshot()? {
            Some(mut snapshot) => log.snapshot = snapshot.take_metadata(),
            None => log.snapshot.set_conf_state(ConfState::from((members.iter().map(|member| member.0), []))),
        }
        Ok(log)
    }

    pub fn snapshot_index(&self) -> LogIndex {
        LogIndex(self.snapshot.index)
    }

    pub fn last(&self) -> LogIndex {
        LogIndex(self.engine.last_index(GROUP).unwrap_or(self.snapshot.index))
    }

    /// The index up to which entries are known to be committed. A lone node's always are.
    pub fn committed(&self) -> LogIndex {
        if self.snapshot.get_conf_state().voters.len() == 1 { self.last() } else { LogIndex(self.hard_state.commit) }
    }

    pub fn stored_snapshot(&self) -> Result<Option<Snapshot>> {
        self.engine.get_message(GROUP, SNAPSHOT_KEY).or_failed("reading the Raft snapshot")
    }

    pub fn entries_between(&self, after: LogIndex, through: LogIndex) -> Result<Vec<Entry>> {
        self.fetch(after.0 + 1, through.0 + 1, None).or_failed("reading the Raft log")
    }

    fn fetch(&self, low: u64, high: u64, max_bytes: Option<usize>) -> raft_engine::Result<Vec<Entry>> {
        let mut entries = Vec::new();
        if low < high {
            self.engine.fetch_entries_to::<EntryCodec>(GROUP, low, high, max_bytes, &mut entries)?;
        }
        Ok(entries)
    }

    /// Stores one step of Raft atomically. A snapshot from the leader replaces the whole log.
    pub fn save(
        &mut self,
        snapshot: &Snapshot,
        entries: &[Entry],
        state: Option<&HardState>,
        sync: bool,
    ) -> Result<()> {
        let mut batch = LogBatch::default();
        if !snapshot.is_empty() {
            let index = self.last().0.max(snapshot.get_metadata().index) + 1;
            batch.add_command(GROUP, Command::Compact { index });
            batch.put_message(GROUP, SNAPSHOT_KEY.to_vec(), snapshot).or_failed(WRITING)?;
            self.snapshot = snapshot.get_metadata().clone();
        }
        batch.add_entries::<EntryCodec>(GROUP, entries).or_failed(WRITING)?;
        if let Some(state) = state {
            self.hard_state = state.clone();
        }
        self.write(batch, sync)
    }

    /// Only raises the index in memory. It is stored with the next step, and relearned if lost.
    pub fn commit_to(&mut self, index: u64) {
        self.hard_state.commit = index;
    }

    /// Replaces the log up to `index` with `state`, the state machine as of that entry.
    pub fn compact(&mut self, index: LogIndex, state: Vec<u8>) -> Result<()> {
        let mut metadata = self.snapshot.clone();
        (metadata.index, metadata.term) = (index.0, raft::Storage::term(self, index.0).or_failed(WRITING)?);
        let mut snapshot = Snapshot { data: state.into(), ..Snapshot::default() };
        snapshot.set_metadata(metadata.clone());
        let mut batch = LogBatch::default();
        batch.put_message(GROUP, SNAPSHOT_KEY.to_vec(), &snapshot).or_failed(WRITING)?;
        batch.add_command(GROUP, Command::Compact { index: index.0 + 1 });
        // Writing the identity again lets go of the old file that held it.
        if let Some(identity) = self.engine.get(GROUP, IDENTITY_KEY) {
            batch.put(GROUP, IDENTITY_KEY.to_vec(), identity).or_failed(WRITING)?;
        }
        self.write(batch, true)?;
        self.snapshot = metadata;
        self.engine.purge_expired_files().map(drop).map_err(disk_fault)
    }

    fn write(&self, mut batch: LogBatch, sync: bool) -> Result<()> {
        batch.put_message(GROUP, HARD_STATE_KEY.to_vec(), &self.hard_state).or_failed(WRITING)?;
        self.engine.write(&mut batch, sync).map(drop).map_err(disk_fault)
    }
}

impl raft::Storage for Log {
    fn initial_state(&self) -> raft::Result<RaftState> {
        let hard_state = HardState { commit: self.committed().0, ..self.hard_state.clone() };
        Ok(RaftState::new(hard_state, self.snapshot.get_conf_state().clone()))
    }

    fn entries(
        &self,
        low: u64,
        high: u64,
        max: impl Into<Option<u64>>,
        _: GetEntriesContext,
    ) -> raft::Result<Vec<Entry>> {
        if low <= self.snapshot.index {
            return Err(StorageError::Compacted.into());
        }
        self.fetch(low, high, max.into().map(|bytes| bytes as usize)).map_err(storage_error)
    }

    fn term(&self, index: u64) -> raft::Result<u64> {
        if index <= self.snapshot.index {
            return if index == self.snapshot.index {
                Ok(self.snapshot.term)
            } else {
                Err(StorageError::Compacted.into())
            };
        }
        let entry = self.engine.get_entry::<EntryCodec>(GROUP, index).map_err(storage_error)?;
        Ok(entry.ok_or(StorageError::Unavailable)?.term)
    }

    fn first_index(&self) -> raft::Result<u64> {
        Ok(self.snapshot.index + 1)
    }

    fn last_index(&self) -> raft::Result<u64> {
        Ok(self.last().0)
    }

    fn snapshot(&self, least_index: u64, _to: u64) -> raft::Result<Snapshot> {
        let stored = self.stored_snapshot().map_err(storage_error)?.filter(|_| self.snapshot.index >= least_index);
        stored.ok_or(StorageError::SnapshotTemporarilyUnavailable.into())
    }
}

/// The library prints an I/O error in its debug form, which hides the cause.
fn disk_fault(error: raft_engine::Error) -> Error {
    match error {
        raft_engine::Error::Io(error) => Error::failed(format!("{WRITING}: {}", error.kind())),
        raft_engine::Error::TryAgain(_) => Error::failed(format!("{WRITING}: no space left on device")),
        error => Error::failed(format!("{WRITING}: {error}")),
    }
}

fn storage_error(error: impl std::error::Error + Send + Sync + 'static) -> raft::Error {
    StorageError::Other(Box::new(error)).into()
}
