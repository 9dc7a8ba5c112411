//! The files of a table's log, and the clean-up of those that have expired.

use std::sync::{LazyLock, Mutex};

use chrono::{DateTime, Utc};
use delta_kernel::Version;
use lakeferry_common::{Result, lock};
use lakeferry_storage::{Folder, StoredFile};
use serde::de::DeserializeOwned;

use super::ago;
use crate::actions;
use crate::cache::Cache;
use crate::names::LOG_FOLDER;
use crate::table::{DEFAULT_LOG_RETENTION, Table};

/// A job deletes at most this many at a time, so that its next commit does not wait long.
const CLEANED_AT_ONCE: usize = 20_000;
const VERSION_DIGITS: usize = 20;

/// For each log, a time that none of its files is older than. On a disk, finding out takes a listing of them all.
static OLDEST: LazyLock<Mutex<Cache<String, DateTime<Utc>>>> = LazyLock::new(|| Mutex::new(Cache::new(2 << 20)));

#[derive(Clone, Copy)]
pub struct LoggedCommit {
    pub version: Version,
    /// When its file was written.
    pub time: DateTime<Utc>,
}

pub struct Log {
    folder: Folder,
    /// Commits, checkpoints and checksums, from the oldest version on.
    files: Vec<(Version, StoredFile)>,
}

impl Log {
    pub fn list(table: &Folder) -> Result<Self> {
        let folder = table.child(LOG_FOLDER);
        Ok(Self::of(folder.walk()?, folder))
    }

    fn of(files: Vec<StoredFile>, folder: Folder) -> Self {
        let whole = files.into_iter().filter(|file| file.entry.partial.is_none());
        let versioned = |file: StoredFile| {
            let (digits, _) = file.entry.name.split_once('.').filter(|(digits, _)| digits.len() == VERSION_DIGITS)?;
            Some((digits.parse().ok()?, file))
        };
        let mut files: Vec<_> = whole.filter_map(versioned).collect();
        files.sort_by_key(|(version, _)| *version);
        Self { folder, files }
    }

    pub fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    /// From the oldest on.
    pub fn commits(&self) -> Vec<LoggedCommit> {
        let commits = self.files.iter().filter(|(_, file)| suffix(file) == ".json");
        commits.map(|(version, file)| LoggedCommit { version: *version, time: file.modified }).collect()
    }

    /// The lines of each commit. One that has been cleaned up since the listing has none.
    pub fn read<Line: DeserializeOwned>(&self, commits: &[LoggedCommit]) -> impl Iterator<Item = Result<Vec<Line>>> {
        let names = commits.iter().map(|commit| actions::commit_file_name(commit.version)).collect();
        self.folder.read_each(names).map(|contents| actions::decode_lines(&contents?.unwrap_or_default()))
    }

    /// The checkpoint from which every version can be read that was current at or after `cutoff`.
    fn last_checkpoint_by(&self, cutoff: DateTime<Utc>) -> Option<Version> {
        let current_then = self.commits().into_iter().take_while(|commit| commit.time <= cutoff).last()?.version;
        // One in several parts, named `.checkpoint.PART.PARTS.parquet`, may be incomplete.
        let is_whole =
            |file| suffix(file).strip_prefix(".checkpoint.").is_some_and(|rest| rest.split('.').count() <= 2);
        let mut checkpoints = self.files.iter().filter(|(_, file)| file.bytes > 0 && is_whole(file));
        checkpoints.rfind(|(version, _)| *version <= current_then).map(|(version, _)| *version)
    }
}

fn suffix(file: &StoredFile) -> &str {
    &file.entry.name[VERSION_DIGITS..]
}

/// Deletes the log files that no version within `delta.logRetentionDuration` is read from, or if it
/// `is_hurried` the oldest of them.
pub fn clean_up(table: &Table, is_hurried: bool) -> Result<()> {
    let properties = table.properties();
    if properties.enable_expired_log_cleanup == Some(false) {
        return Ok(());
    }
    // With a tenth to spare, a busy table's long log is listed now and then, and not at every checkpoint.
    let retention = properties.log_retention_duration.unwrap_or(DEFAULT_LOG_RETENTION);
    let overdue = ago(retention.saturating_add(retention / 10));
    let folder = table.folder().child(LOG_FOLDER);
    if !has_file_older_than(&folder, overdue)? {
        return Ok(());
    }
    let with_first_kept = |log: Log| Some((log.last_checkpoint_by(ago(retention))?, log));
    let oldest = is_hurried.then(|| folder.first_files(CLEANED_AT_ONCE)).transpose()?;
    let some = oldest.and_then(|files| with_first_kept(Log::of(files, folder)));
    let found = match some.filter(|(first_kept, log)| log.files[0].0 < *first_kept) {
        None => with_first_kept(Log::list(table.folder())?),
        some => some,
    };
    let Some((first_kept, log)) = found else { return Ok(()) };
    log.folder
        .delete(log.files.into_iter().take_while(|(version, _)| *version < first_kept).map(|(_, file)| file.entry))
}

fn has_file_older_than(log: &Folder, time: DateTime<Utc>) -> Result<bool> {
    let key = log.url().to_string();
    if lock(&OLDEST).get(&key).is_some_and(|oldest| oldest > time) {
        return Ok(false);
    }
    let Some(oldest) = log.first_files(1)?.pop() else { return Ok(false) };
    let bytes = key.len() + size_of::<(String, DateTime<Utc>)>();
    lock(&OLDEST).insert(key, oldest.modified, bytes);
    Ok(oldest.modified <= time)
}
