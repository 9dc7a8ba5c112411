//! Deletes the files that this job wrote and no commit will ever refer to.

use std::collections::HashSet;
use std::time::Duration;

use lakeferry_common::Result;
use lakeferry_common::ids::{BatchNumber, JobName, RunId};
use lakeferry_storage::{Entry, Folder};

use crate::edit::Edit;
use crate::names::LOG_FOLDER;
use crate::staged_name::{Origin, StagedNames, last_step};
use crate::table::Table;
use crate::{actions, marker};

/// No one is still writing a checkpoint whose temporary file has rested this long.
const ABANDONED_AFTER: Duration = Duration::from_secs(600);

/// A commit that this process made. It can spare a sweep the reading of the log, but never makes it delete.
pub struct Committed {
    batch: BatchNumber,
    files: HashSet<String>,
}

impl Committed {
    pub fn new(batch: BatchNumber, edit: &Edit) -> Self {
        let files = edit.added.iter().chain(&edit.feed);
        Self { batch, files: files.flat_map(|it| actions::file_names(&it.path, it.deletion_vector.as_ref())).collect() }
    }
}

pub fn sweep(folder: &Folder, job: &JobName, committed: Option<Committed>) -> Result<()> {
    clean_log(folder, |_| false)?;
    let staged = staged_files(folder, job)?;
    let is_accounted_for = |(entry, origin): &(Entry, Origin)| {
        let known = |last: &Committed| origin.batch < last.batch || last.files.contains(last_step(&entry.name));
        entry.partial.is_none() && committed.as_ref().is_some_and(known)
    };
    if staged.iter().all(is_accounted_for) {
        return Ok(());
    }

    let Some(table) = Table::load_afresh(folder)? else { return Ok(()) };
    let Some(record) = marker::read(&table, job)? else { return Ok(()) };
    let in_commit = table.files_in(record.version)?;
    let left_out = staged.into_iter().filter(|(entry, origin)| match entry.partial {
        Some(_) => origin.batch <= record.marker.batch,
        None => {
            origin.batch == record.marker.batch
                && in_commit.as_ref().is_some_and(|files| !files.contains(last_step(&entry.name)))
        }
    });
    delete_unmentioned(folder, Some(&table), left_out.map(|(entry, _)| entry).collect())
}

pub fn discard(folder: &Folder, job: &JobName, run: Option<RunId>) -> Result<()> {
    clean_log(folder, |commit| marker::is_in(commit, job, run))?;
    let mut staged = staged_files(folder, job)?;
    staged.retain(|(_, origin)| run.is_none_or(|run| origin.is_from(run)));
    if !staged.is_empty() {
        let table = Table::load_afresh(folder)?;
        let record = table.as_ref().map_or(Ok(None), |table| marker::read(table, job))?;
        staged.retain(|(_, origin)| record.as_ref().is_none_or(|record| origin.batch > record.marker.batch));
        delete_unmentioned(folder, table.as_ref(), staged.into_iter().map(|(entry, _)| entry).collect())?;
    }
    folder.child(LOG_FOLDER).remove_if_empty();
    folder.remove_if_empty();
    Ok(())
}

fn staged_files(folder: &Folder, job: &JobName) -> Result<Vec<(Entry, Origin)>> {
    let names = StagedNames::of(job);
    Ok(folder
        .list_all_but(LOG_FOLDER)?
        .into_iter()
        .filter_map(|entry| names.origin(&entry.name).map(|origin| (entry, origin)))
        .collect())
}

/// The log has the last word, in case another tool dropped the marker and the numbering began again.
fn delete_unmentioned(folder: &Folder, table: Option<&Table>, mut doomed: Vec<Entry>) -> Result<()> {
    if let Some(table) = table.filter(|_| !doomed.is_empty()) {
        let mentioned = table.mentioned_files()?;
        doomed.retain(|entry| entry.partial.is_some() || !mentioned.contains(last_step(&entry.name)));
    }
    folder.delete(doomed)
}

/// Removes the temporary files that a killed process left in a local log.
///
/// Their names are reused, so one that a live writer may yet publish must stay: that writer would
/// publish the next writer's half-written file in its place.
fn clean_log(folder: &Folder, is_abandoned_commit: impl Fn(&[u8]) -> bool) -> Result<()> {
    if !folder.is_local() {
        return Ok(());
    }
    let log = folder.child(LOG_FOLDER);
    let (temporary, published): (Vec<_>, Vec<_>) = log.list()?.into_iter().partition(|entry| entry.partial.is_some());
    log.delete(temporary.into_iter().filter(|entry| {
        entry.partial.as_ref().is_some_and(|partial| match entry.name.ends_with(".json") {
            true => published.iter().any(|file| file.name == entry.name) || is_abandoned_commit(&partial.contents()),
            false => partial.idle() > ABANDONED_AFTER,
        })
    }))
}
