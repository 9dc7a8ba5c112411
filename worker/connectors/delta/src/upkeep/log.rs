//! The files of a table's log, and the clean-up of those that have expired.

use std::time::Duration;

use chrono::{DateTime, Utc};
use delta_kernel::Version;
use lakeferry_common::Result;
use lakeferry_storage::{Folder, StoredFile};
use serde::de::DeserializeOwned;

use super::{DAY, ago};
use crate::actions;
use crate::names::LOG_FOLDER;
use crate::table::Table;

const DEFAULT_RETENTION: Duration = DAY.saturating_mul(30);
const VERSION_DIGITS: usize = 20;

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
        let whole = folder.walk()?.into_iter().filter(|file| file.entry.partial.is_none());
        let versioned = |file: StoredFile| {
            let (digits, _) = file.entry.name.split_once('.').filter(|(digits, _)| digits.len() == VERSION_DIGITS)?;
            Some((digits.parse().ok()?, file))
        };
        let mut files: Vec<_> = whole.filter_map(versioned).collect();
        files.sort_by_key(|(version, _)| *version);
        Ok(Self { folder, files })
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

/// Deletes the log files that no version within `delta.logRetentionDuration` is read from.
pub fn clean_up(table: &Table) -> Result<()> {
    let properties = table.properties();
    if properties.enable_expired_log_cleanup == Some(false) {
        return Ok(());
    }
    // With a tenth to spare, a busy table's long log is listed every few days and not at every checkpoint.
    let retention = properties.log_retention_duration.unwrap_or(DEFAULT_RETENTION);
    let overdue = ago(retention.saturating_add(retention / 10));
    if table.folder().child(LOG_FOLDER).first_file()?.is_none_or(|oldest| oldest.modified > overdue) {
        return Ok(());
    }
    let log = Log::list(table.folder())?;
    let Some(first_kept) = log.last_checkpoint_by(ago(retention)) else { return Ok(()) };
    log.folder
        .delete(log.files.into_iter().take_while(|(version, _)| *version < first_kept).map(|(_, file)| file.entry))
}
