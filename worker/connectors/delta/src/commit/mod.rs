//! Makes a batch visible: one commit file, created only if its version is still free.

mod draft;
mod entry;
mod staged;

use std::collections::HashSet;

use lakeferry_common::ids::JobName;
use lakeferry_common::target::{Allowance, Batch, Commit, Marker, Write};
use lakeferry_common::{Error, Result};
use lakeferry_storage::Folder;

use self::draft::Draft;
pub use self::entry::ENGINE;
use self::entry::Entry;
use crate::cleanup::{self, Committed};
use crate::definition::Definition;
use crate::edit::Editor;
use crate::layout::Layout;
use crate::live_file::LiveFile;
use crate::marker::{self, Record};
use crate::matching::Sides;
use crate::names::LOG_FOLDER;
use crate::rows::FileSet;
use crate::staged_name::StagedNames;
use crate::table::Table;
use crate::{actions, features};

/// Each lost race means that another writer got through, so no pause is needed between attempts.
pub const MAX_ATTEMPTS: usize = 50;

pub struct Outcome {
    pub commit: Commit,
    /// Set if this very call wrote the commit file.
    pub wrote: Option<Committed>,
}

/// What an attempt that fails or loses has written is left for the job's clean-up, which asks the log
/// first: a commit that seems lost may have gone through.
pub fn commit(folder: &Folder, job: &JobName, batch: &Batch, allowance: Allowance<'_>) -> Result<Outcome> {
    let mut lost = None;
    for _ in 0..MAX_ATTEMPTS {
        allowance.cancel.check()?;
        let table = Table::load(folder)?;
        let attempt = Attempt { folder, table: table.as_ref(), job, batch, allowance };
        let has_written = lost.is_some();
        let ready = match attempt.plan(lost.take())? {
            Plan::Settled(commit) => {
                // Whoever took this batch's place may have swept before those files were there.
                if has_written && commit == Commit::Conflict {
                    cleanup::sweep(folder, job, None)?;
                }
                return Ok(Outcome { commit, wrote: None });
            }
            Plan::Write(ready) => ready,
        };
        let Ready { record, contents, draft, needs_checkpoint } = *ready;

        tracing::debug!("committing version {}", record.version);
        fail::fail_point!("delta-before-commit");
        allowance.cancel.check()?;
        if folder.child(LOG_FOLDER).create(&actions::commit_file_name(record.version), contents.into())? {
            tracing::debug!("committed version {}", record.version);
            fail::fail_point!("delta-after-commit", |_| Err(Error::passing("the reply to the commit was lost")));
            if needs_checkpoint {
                checkpoint(folder);
            }
            return Ok(Outcome { commit: record.done(), wrote: Some(Committed::new(batch.marker.batch, &draft.edit)) });
        }
        tracing::debug!("another writer took version {}", record.version);
        lost = Some(draft);
    }
    Err(outraced(folder))
}

pub fn outraced(folder: &Folder) -> Error {
    Error::passing(format!("other writers committed to {folder} first, {MAX_ATTEMPTS} times in a row"))
}

pub fn checkpoint(folder: &Folder) {
    if let Err(error) = Table::load(folder).and_then(|table| table.map_or(Ok(()), |table| table.checkpoint())) {
        tracing::warn!("the commit is done, but its checkpoint is left for the next one: {error}");
    }
}

enum Plan {
    /// There is nothing to write.
    Settled(Commit),
    Write(Box<Ready>),
}

struct Ready {
    record: Record,
    contents: Vec<u8>,
    draft: Draft,
    needs_checkpoint: bool,
}

/// A commit, as planned on one version of the table.
struct Attempt<'a> {
    folder: &'a Folder,
    table: Option<&'a Table>,
    job: &'a JobName,
    batch: &'a Batch,
    allowance: Allowance<'a>,
}

impl Attempt<'_> {
    fn plan(&self, lost: Option<Draft>) -> Result<Plan> {
        let Self { folder, table, job, batch, allowance } = *self;
        let Batch { table: target, write, .. } = batch;
        let found = table.map_or(Ok(None), |table| marker::read(table, job))?;
        if let Some((table, record)) = table.zip(found.as_ref())
            && table.owes_checkpoint_for(record.version)?
        {
            checkpoint(folder);
        }
        if let Some(record) = found.as_ref().filter(|record| record.marker.id == batch.marker.id) {
            return Ok(Plan::Settled(record.done()));
        } else if found.as_ref().map(|record| record.marker) != batch.previous {
            return Ok(Plan::Settled(Commit::Conflict));
        }
        table.map_or(Ok(()), |table| features::check_writable(table, write))?;
        let found = found.zip(table).map(|(record, table)| record.still_true_of(table)).transpose()?;
        let layout: Layout = target.layout.get()?;
        if Layout::plan(&target.columns, table, write, &target.settings, found.as_ref()).ok().as_ref() != Some(&layout)
        {
            return Ok(Plan::Settled(Commit::Conflict));
        }
        let definition = Definition::plan(table, target, &layout, write)?;

        let names = StagedNames::of(job);
        let mut live = table.map_or(Ok(Vec::new()), Table::live_files)?;
        let before = live.iter().map(|file| file.rows).sum();
        let Some(mut staged) = staged::files(folder, &names, batch, (&layout, &definition.shape), &live)? else {
            return Ok(Plan::Settled(Commit::FilesMissing));
        };
        if *write == Write::Replace {
            leave_in_place(&mut live, &mut staged);
        }
        let places = target.columns.iter().map(|column| definition.shape.place_of(&column.name));
        let sides = Sides {
            table: FileSet { folder, shape: &definition.old_shape, files: &live },
            staged: FileSet { folder, shape: &definition.shape, files: &staged },
            places: &places.collect::<Result<Vec<_>>>()?,
        };
        let slot = staged::slot(&names, batch);
        let draft = Draft::new(&Editor { sides, write, definition: &definition, names, slot, allowance }, lost)?;
        let total = draft.rows_after(before)?;

        // Staged files that are left out still need the marker, which frees them for the sweep.
        let flags = |marker: Marker| (marker.owned, marker.sample);
        let has_same_marker = |it: &Record| flags(it.marker) == flags(batch.marker) && it.position == batch.position;
        if staged.is_empty()
            && draft.edit.removed.is_empty()
            && definition.is_unchanged()
            && found.as_ref().is_some_and(has_same_marker)
        {
            let version = table.map(Table::version);
            return Ok(Plan::Settled(Commit::Done { version, inserted: 0, updated: 0, deleted: 0, rows: total }));
        }
        let record = Record {
            marker: batch.marker,
            position: batch.position.clone(),
            version: table.map_or(0, |table| table.version() + 1),
            counts: draft.edit.counts,
            total,
        };
        let actions =
            Entry { table, write, definition: &definition, edit: &draft.edit, record: &record }.actions(job)?;
        // Without one, DuckDB parses what older commits say of removed files in the new types, and fails.
        let needs_checkpoint = table.is_some_and(|it| definition.reshapes_rows || it.is_checkpoint_due(record.version));
        Ok(Plan::Write(Box::new(Ready { record, contents: actions::encode(&actions), draft, needs_checkpoint })))
    }
}

/// The files that a resumed `Replace` lists again are neither removed nor added.
fn leave_in_place(live: &mut Vec<LiveFile>, staged: &mut Vec<LiveFile>) {
    let listed: HashSet<_> = staged.iter().map(LiveFile::identity).collect();
    let kept = live.extract_if(.., |file| listed.contains(&file.identity()));
    let kept: HashSet<_> = kept.map(|file| file.path).collect();
    staged.retain(|file| !kept.contains(&file.path));
}
