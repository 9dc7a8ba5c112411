//! Deletes the files that no retained version needs and no commit can come to refer to.

use std::collections::BTreeSet;
use std::time::Duration;

use delta_kernel::Version;
use lakeferry_common::ids::BatchNumber;
use lakeferry_common::{Cancel, Result};
use lakeferry_storage::{Folder, StoredFile};
use serde::Serialize;

use super::references::References;
use super::{UNCOMMITTED_GRACE, ago, compaction, load, markers, refusal, unknown_feature};
use crate::names::LOG_FOLDER;
use crate::rows::vectors;
use crate::staged_name::{self, StagedNames, last_step};
use crate::table::{DEFAULT_FILE_RETENTION, Table};

const CHANGES_FOLDER: &str = "_change_data";
const DELETED_AT_ONCE: usize = 1000;

#[derive(Serialize)]
pub struct Vacuumed {
    pub table: String,
    pub version: Version,
    pub retained_seconds: u64,
    pub dry_run: bool,
    /// What was deleted, or would be.
    pub files: usize,
    pub bytes: u64,
    pub paths: Vec<String>,
}

pub fn vacuum(folder: &Folder, retain: Option<Duration>, dry_run: bool, cancel: &Cancel) -> Result<Vacuumed> {
    // A folder that is no table may hold a whole lake, and is not worth listing.
    load(folder)?;
    // Files come first, then runs, then the log. So a file that was committed after the listing is
    // known to be live, or else its job is known to be running.
    let listed = folder.walk()?;
    let running = lakeferry_storage::running_jobs(&folder.parent().parent());
    let table = load(folder)?;
    if let Some(feature) = unknown_feature(&table) {
        return Err(refusal(&table, &feature, "vacuum"));
    }
    let retention = retain.unwrap_or(DEFAULT_FILE_RETENTION.max(table.file_retention()));
    let cutoff = ago(retention);
    let references = References::since(&table, cutoff)?;
    let marked = markers(&table)?.into_iter().map(|(job, record)| (StagedNames::of(&job), record.marker.batch));
    let running = running.ok().map(|jobs| jobs.into_iter().map(StagedNames::of_digest).collect());
    let writers = Writers { running, last_batches: marked.collect(), references: &references };

    let mut doomed = own_files(&table, listed, &references);
    doomed.retain(|file| {
        file.modified <= cutoff && !references.needed.contains(&file.entry.name) && !writers.may_commit(file)
    });
    doomed.sort_by(|one, other| one.entry.name.cmp(&other.entry.name));
    if !dry_run {
        delete(folder, &doomed, cancel)?;
    }
    Ok(Vacuumed {
        table: folder.to_string(),
        version: table.version(),
        retained_seconds: retention.as_secs(),
        dry_run,
        files: doomed.len(),
        bytes: doomed.iter().map(|file| file.bytes).sum(),
        paths: doomed.into_iter().map(|file| file.entry.name).collect(),
    })
}

/// Leaves out hidden files, nested tables, and whatever is neither data, a change nor a deletion vector.
fn own_files(table: &Table, mut files: Vec<StoredFile>, references: &References) -> Vec<StoredFile> {
    let nested_log = format!("/{LOG_FOLDER}/");
    let nested: BTreeSet<_> =
        files.iter().filter_map(|file| Some(file.entry.name.split_once(&nested_log)?.0.to_owned())).collect();
    let is_partition = |step: &str| {
        let columns = table.metadata().partition_columns();
        step.split_once('=').is_some_and(|(name, _)| columns.iter().any(|column| column == name))
    };
    let is_hidden = |step: &str| step.starts_with(['_', '.']) && step != CHANGES_FOLDER && !is_partition(step);
    files.retain(|file| {
        let path = file.entry.name.as_str();
        let is_ours = path.ends_with(".parquet") || is_vector_file(path) || references.once_live.contains(path);
        is_ours && !path.split('/').any(is_hidden) && !folders_of(path).any(|folder| nested.contains(folder))
    });
    files
}

fn is_vector_file(path: &str) -> bool {
    vectors::id_in(last_step(path)).is_some()
}

/// Such as `a` and `a/b` for `a/b/c`.
fn folders_of(path: &str) -> impl Iterator<Item = &str> {
    path.match_indices('/').map(|(end, _)| &path[..end])
}

/// What is known of those who may be about to commit.
struct Writers<'a> {
    /// The jobs with a run note in the table's lake. `None` if the credentials do not reach that far.
    running: Option<Vec<StagedNames>>,
    last_batches: Vec<(StagedNames, BatchNumber)>,
    references: &'a References,
}

impl Writers<'_> {
    fn may_commit(&self, file: &StoredFile) -> bool {
        let path = file.entry.name.as_str();
        let is_fenced_off = |(job, last): &(StagedNames, _)| job.origin(path).is_some_and(|it| it.batch <= *last);
        if self.last_batches.iter().any(is_fenced_off) || self.references.once_live.contains(path) {
            return false;
        }
        let is_staged = staged_name::job_and_batch(path).is_some();
        let is_resumable =
            self.running.as_ref().map_or(is_staged, |jobs| jobs.iter().any(|job| job.origin(path).is_some()));
        let may_be_ours = is_staged || is_vector_file(path) || compaction::is_output(path);
        is_resumable || (may_be_ours && file.modified > ago(UNCOMMITTED_GRACE))
    }
}

fn delete(folder: &Folder, files: &[StoredFile], cancel: &Cancel) -> Result<()> {
    for some in files.chunks(DELETED_AT_ONCE) {
        cancel.check()?;
        folder.delete(some.iter().map(|file| file.entry.clone()))?;
    }
    let emptied: BTreeSet<_> = files.iter().flat_map(|file| folders_of(&file.entry.name)).collect();
    for path in emptied.into_iter().rev() {
        path.split('/').fold(folder.clone(), |folder, step| folder.child(step)).remove_if_empty();
    }
    Ok(())
}
