//! Makes a batch visible: one commit file, created only if its version is still free.

mod alter;
mod batch;
mod draft;
mod entry;
mod staged;

use delta_kernel::Version;
use lakeferry_common::ids::JobName;
use lakeferry_common::json::Opaque;
use lakeferry_common::target::{Allowance, Alteration, Batch, Change, Commit, Marker};
use lakeferry_common::{Error, Result};
use lakeferry_storage::Folder;

use self::draft::Draft;
pub use self::entry::ENGINE;
use self::entry::{Entry, Operation};
use crate::actions;
use crate::cleanup::{self, Committed};
use crate::definition::Definition;
use crate::marker::{self, Record};
use crate::names::LOG_FOLDER;
use crate::table::Table;

/// Each lost race means that another writer got through, so no pause is needed between attempts.
pub const MAX_ATTEMPTS: usize = 50;

pub struct Outcome {
    pub commit: Commit,
    /// Set if this very call wrote the commit file.
    pub wrote: Option<Committed>,
}

#[derive(Clone, Copy)]
pub enum Work<'a> {
    Batch(&'a Batch),
    Change(&'a Batch, Change<'a>),
    Alter(&'a Alteration),
}

impl<'a> Work<'a> {
    /// The marker that it was planned on, its own, and the position that goes with that.
    fn markers(self) -> (Option<Marker>, Marker, Option<&'a Opaque>) {
        match self {
            Self::Batch(batch) | Self::Change(batch, _) => (batch.previous, batch.marker, batch.position.as_ref()),
            Self::Alter(it) => (Some(it.previous), it.marker, Some(&it.position)),
        }
    }
}

#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub folder: &'a Folder,
    pub job: &'a JobName,
    pub work: Work<'a>,
    /// The caller knows of any restore or overwrite up to this version.
    pub seen: Option<Version>,
    pub allowance: Allowance<'a>,
}

impl Request<'_> {
    /// What an attempt that fails or loses has written is left for the job's clean-up, which asks the log
    /// first: a commit that seems lost may have gone through.
    pub fn commit(self) -> Result<Outcome> {
        let Self { folder, job, allowance, .. } = self;
        let mut lost = None;
        for _ in 0..MAX_ATTEMPTS {
            allowance.cancel.check()?;
            let table = Table::load(folder)?;
            let has_written = lost.is_some();
            let plan = match self.plan(table.as_ref(), lost.take()) {
                Err(_) if table.as_ref().is_some_and(Table::has_lost_files) => continue,
                plan => plan?,
            };
            let ready = match plan {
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
                return Ok(Outcome {
                    commit: record.done(),
                    wrote: Some(Committed::new(record.marker.batch, &draft.edit)),
                });
            }
            tracing::debug!("another writer took version {}", record.version);
            lost = Some(draft);
        }
        Err(outraced(folder))
    }

    fn plan(self, table: Option<&Table>, lost: Option<Draft>) -> Result<Plan> {
        let (previous, marker, _) = self.work.markers();
        let found = table.map_or(Ok(None), |table| marker::read(table, self.job))?;
        if let Some((table, record)) = table.zip(found.as_ref())
            && table.owes_checkpoint_for(record.version)
        {
            checkpoint(self.folder);
        }
        if let Some(record) = found.as_ref().filter(|record| record.marker.id == marker.id) {
            return Ok(Plan::Settled(record.done()));
        } else if found.as_ref().map(|record| record.marker) != previous {
            return Ok(Plan::Settled(Commit::Conflict));
        }
        if let Some((table, record)) = table.zip(found.as_ref()).filter(|_| !matches!(self.work, Work::Batch(_)))
            && record.position.is_some()
            && table.was_replaced_after(self.seen.unwrap_or(0).max(record.version))?
        {
            return Ok(Plan::Settled(Commit::Conflict));
        }
        let found = found.zip(table).map(|(record, table)| record.still_true_of(table)).transpose()?;
        let attempt = Attempt { request: self, table, found: found.as_ref() };
        match self.work {
            Work::Batch(batch) => batch::plan(&attempt, batch, None, lost),
            Work::Change(batch, change) => batch::plan(&attempt, batch, Some(change), lost),
            Work::Alter(alteration) => alter::plan(&attempt, alteration),
        }
    }
}

pub fn outraced(folder: &Folder) -> Error {
    Error::passing(format!("other writers committed to {folder} first, {MAX_ATTEMPTS} times in a row"))
}

pub fn checkpoint(folder: &Folder) {
    let write = |table: Option<Table>| table.map_or(Ok(()), |table| table.checkpoint());
    // Someone else may have made a checkpoint, and cleaned away the files that this one would be made from.
    if let Err(error) = Table::load(folder).and_then(write).or_else(|_| Table::load_afresh(folder).and_then(write)) {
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

/// A commit, as planned on one version of the table, which has the marker that it expects.
struct Attempt<'a> {
    request: Request<'a>,
    table: Option<&'a Table>,
    found: Option<&'a Record>,
}

impl Attempt<'_> {
    /// `total` is the rows that the table is left with.
    fn ready(&self, operation: Operation<'_>, definition: &Definition, draft: Draft, total: u64) -> Result<Plan> {
        let (table, (_, marker, position)) = (self.table, self.request.work.markers());
        let version = table.map_or(0, |table| table.version() + 1);
        let record = Record { marker, position: position.cloned(), version, counts: draft.edit.counts, total };
        let entry = Entry { table, operation, definition, edit: &draft.edit, record: &record };
        let contents = actions::encode(&entry.actions(self.request.job)?);
        // Without one, DuckDB parses what older commits say of removed files in the new types, and fails.
        let reshapes = definition.reshapes_rows || matches!(operation, Operation::Alter(_));
        let needs_checkpoint = table.is_some_and(|it| reshapes || it.is_checkpoint_due(version));
        Ok(Plan::Write(Box::new(Ready { record, contents, draft, needs_checkpoint })))
    }
}
