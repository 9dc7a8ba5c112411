//! Finds the log files that make up a table's latest version.

use delta_kernel::log_segment::LogSegment;
use delta_kernel::log_segment_files::{LogSegmentFiles, list_delta_log_from_storage};
use delta_kernel::path::{LogPathFileType, ParsedLogPath};
use delta_kernel::{Engine, KernelResult, Version};
use lakeferry_common::{Error, Result};
use lakeferry_storage::Folder;
use serde::Deserialize;

use super::{engine, fault};
use crate::names::{CHECKPOINT_HINT, LOG_FOLDER};

/// The last whole checkpoint and the commits after it, or `None` if there is no log.
pub fn latest(folder: &Folder) -> Result<Option<LogSegment>> {
    #[derive(Deserialize)]
    struct Hint {
        version: Version,
    }
    let log = folder.child(LOG_FOLDER);
    // The kernel takes a missing directory for a mistake.
    if log.is_absent()? {
        return Ok(None);
    }
    let hint = log.read(CHECKPOINT_HINT)?.and_then(|hint| serde_json::from_slice::<Hint>(&hint).ok());
    let engine = engine(folder);
    let segment = || {
        let mut files = list_from(&log, engine.as_ref(), hint.as_ref().map_or(0, |hint| hint.version))?;
        if hint.is_some() && files.checkpoint_parts.is_empty() {
            files = list_from(&log, engine.as_ref(), 0)?;
        }
        let is_empty = files.checkpoint_parts.is_empty() && files.ascending_commit_files.is_empty();
        (!is_empty).then(|| LogSegment::try_new(files, log.url().clone(), None, None)).transpose()
    };
    let segment = segment().map_err(|error| fault(folder, error))?;
    if segment
        .as_ref()
        .is_some_and(|it| it.checkpoint_version.is_none() && it.listed.ascending_commit_files[0].version > 0)
    {
        return Err(Error::failed(format!(
            "the log of the Delta table {folder} has lost its first commits, and has no checkpoint in their place"
        )));
    }
    Ok(segment)
}

fn list_from(log: &Folder, engine: &dyn Engine, first: Version) -> KernelResult<LogSegmentFiles> {
    let (mut files, mut parts) = (LogSegmentFiles::default(), Vec::<ParsedLogPath>::new());
    for file in list_delta_log_from_storage(engine.storage_handler().as_ref(), log.url(), first, Version::MAX, None)? {
        let file = file?;
        match file.file_type {
            LogPathFileType::Commit => {
                files.max_published_version = Some(file.version);
                files.latest_commit_file = Some(file.clone());
                files.ascending_commit_files.push(file);
            }
            _ if file.location.size == 0 => {}
            LogPathFileType::ClassicCheckpoint | LogPathFileType::UuidCheckpoint => files.checkpoint_parts = vec![file],
            LogPathFileType::MultiPartCheckpoint { num_parts, .. } => {
                let is_sibling = |part: &&ParsedLogPath| matches!(part.file_type, LogPathFileType::MultiPartCheckpoint { num_parts: of, .. } if of == num_parts);
                parts.retain(|part| part.version == file.version);
                parts.push(file);
                if parts.iter().filter(is_sibling).count() == num_parts as usize {
                    files.checkpoint_parts = parts.iter().filter(is_sibling).cloned().collect();
                }
            }
            _ => {}
        }
    }
    // A checkpoint can outlive its own commit.
    let checkpointed = files.checkpoint_parts.first().map_or(0, |part| part.version);
    files.latest_commit_file.take_if(|commit| commit.version < checkpointed);
    Ok(files)
}
