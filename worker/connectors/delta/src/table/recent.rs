//! The version of each table that this process saw last. From there it asks only for the next commit,
//! which costs the same however long the log is.

use std::sync::{Arc, LazyLock, Mutex};
use std::time::SystemTime;

use delta_kernel::log_segment::LogSegment;
use delta_kernel::path::ParsedLogPath;
use delta_kernel::table_configuration::TableConfiguration;
use delta_kernel::table_features::Operation;
use delta_kernel::{FileMeta, KernelError, KernelResult, Version};
use lakeferry_common::{Result, lock};
use lakeferry_storage::{Folder, Stamp};

use super::replay::{self, State};
use super::{DEFAULT_LOG_RETENTION, fault, listing};
use crate::actions::commit_file_name;
use crate::cache::Cache;
use crate::names::LOG_FOLDER;

const MAX_BYTES: usize = 32 << 20;
/// About what an action, or the name of a log file, takes beside its long texts.
const ENTRY_BYTES: usize = 400;
/// A parsed schema, in its several forms, against its text.
const SCHEMA_GROWTH: usize = 8;
/// Further behind than this, a listing and a checkpoint are quicker than one request after another.
const MAX_STEPS: usize = 16;

/// With each, when it was last known to be the latest.
type Recent = Cache<String, (Arc<Known>, SystemTime)>;

static RECENT: LazyLock<Mutex<Recent>> = LazyLock::new(|| Mutex::new(Cache::new(MAX_BYTES)));

/// One version of a table.
#[derive(Clone)]
pub struct Known {
    pub state: Arc<State>,
    /// Shared by all the versions with one definition, so its own version number is not to be used.
    pub configuration: Arc<TableConfiguration>,
    listed: Arc<LogSegment>,
    /// The size of each commit after those.
    later: Vec<u64>,
    /// Of the last commit's file. A table that is deleted and made again has another there.
    stamp: Option<Stamp>,
}

/// `None` if the folder has no log.
pub fn latest(folder: &Folder) -> Result<Option<Arc<Known>>> {
    let now = SystemTime::now();
    // A commit could have come and been cleaned away since a look that is older than this.
    let is_fresh = |(known, seen): &(Arc<Known>, SystemTime)| {
        let retention = known.configuration.table_properties().log_retention_duration;
        now.duration_since(*seen).is_ok_and(|age| age < retention.unwrap_or(DEFAULT_LOG_RETENTION) / 2)
    };
    let recalled = lock(&RECENT).get(&key(folder)).filter(is_fresh);
    let latest = match recalled.map_or(Ok(None), |(known, _)| follow(folder, known))? {
        Some(known) => Some(known),
        None => Known::from_listing(folder)?.map(Arc::new),
    };
    match &latest {
        Some(known) => lock(&RECENT).insert(key(folder), (known.clone(), now), known.bytes()),
        None => forget(folder),
    }
    Ok(latest)
}

/// Makes the next look list the log.
pub fn forget(folder: &Folder) {
    lock(&RECENT).remove(&key(folder));
}

/// Notes the checkpoint that has been written for `known`.
pub fn checkpointed(folder: &Folder, known: &Known, checkpoint: FileMeta) -> KernelResult<()> {
    let mut files = known.segment()?.listed;
    files.checkpoint_parts = vec![log_path(checkpoint)?];
    let listed = Arc::new(LogSegment::try_new(files, known.listed.log_root.clone(), None, None)?);
    let known = Arc::new(Known { listed, later: Vec::new(), ..known.clone() });
    let mut recent = lock(&RECENT);
    if let Some((_, seen)) = recent.get(&key(folder)).filter(|(latest, _)| latest.stamp == known.stamp) {
        recent.insert(key(folder), (known.clone(), seen), known.bytes());
    }
    Ok(())
}

fn key(folder: &Folder) -> String {
    folder.url().to_string()
}

/// `None` if the log must be listed.
fn follow(folder: &Folder, known: Arc<Known>) -> Result<Option<Arc<Known>>> {
    let log = folder.child(LOG_FOLDER);
    let (mut commits, mut stamp) = (Vec::new(), None);
    while let Some(next) = log.read_stamped(&commit_file_name(known.version() + 1 + commits.len() as u64))? {
        if commits.len() == MAX_STEPS {
            return Ok(None);
        }
        commits.push(next.0);
        stamp = Some(next.1);
    }
    // A log is cleaned from its start. So if this one is still there, the one that was missing had not been written.
    if known.stamp.is_none() || log.stamp(&commit_file_name(known.version()))? != known.stamp {
        return Ok(None);
    } else if commits.is_empty() {
        return Ok(Some(known));
    }
    let state = replay::advance(folder, &known.state, known.version(), &commits)?;
    let is_same = state.metadata == known.state.metadata && state.protocol == known.state.protocol;
    let version = known.version() + commits.len() as u64;
    Ok(Some(Arc::new(Known {
        configuration: if is_same { known.configuration.clone() } else { configure(folder, &state, version)? },
        state: Arc::new(state),
        listed: known.listed.clone(),
        later: known.later.iter().copied().chain(commits.iter().map(|commit| commit.len() as u64)).collect(),
        stamp,
    })))
}

impl Known {
    fn from_listing(folder: &Folder) -> Result<Option<Self>> {
        let Some(segment) = listing::latest(folder)? else { return Ok(None) };
        let stamp = folder.child(LOG_FOLDER).stamp(&commit_file_name(segment.end_version))?;
        let state = replay::replay(folder, &segment)?;
        Ok(Some(Self {
            configuration: configure(folder, &state, segment.end_version)?,
            state: Arc::new(state),
            listed: Arc::new(segment),
            later: Vec::new(),
            stamp,
        }))
    }

    pub fn version(&self) -> Version {
        self.listed.end_version + self.later.len() as u64
    }

    /// Other writers may have made a later one.
    pub fn checkpoint_version(&self) -> Option<Version> {
        self.listed.checkpoint_version
    }

    /// The log files that it is read from.
    pub fn segment(&self) -> KernelResult<LogSegment> {
        let (mut files, root) = (self.listed.listed.clone(), &self.listed.log_root);
        for (version, size) in (self.listed.end_version + 1..).zip(&self.later) {
            let commit = log_path(FileMeta::new(root.join(&commit_file_name(version))?, 0, *size))?;
            files.max_published_version = Some(version);
            files.latest_commit_file = Some(commit.clone());
            files.ascending_commit_files.push(commit);
        }
        LogSegment::try_new(files, root.clone(), None, None)
    }

    fn bytes(&self) -> usize {
        let State { metadata, transactions, files, .. } = &*self.state;
        let entries = self.listed.listed.ascending_commit_files.len() + transactions.len() / 4 + files.len();
        let statistics: usize = files.iter().filter_map(|file| file.add.stats.as_deref()).map(str::len).sum();
        entries * ENTRY_BYTES + statistics + metadata.schema_string().len() * SCHEMA_GROWTH
    }
}

fn configure(folder: &Folder, state: &State, version: Version) -> Result<Arc<TableConfiguration>> {
    TableConfiguration::try_new(state.metadata.clone(), state.protocol.clone(), folder.url().clone(), version)
        .and_then(|configuration| configuration.ensure_operation_supported(Operation::Scan).map(|()| configuration))
        .map(Arc::new)
        .map_err(|error| fault(folder, error))
}

fn log_path(file: FileMeta) -> KernelResult<ParsedLogPath> {
    ParsedLogPath::try_from(file)?.ok_or_else(|| KernelError::generic("a log file has no version in its name"))
}
