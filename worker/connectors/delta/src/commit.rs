//! Makes a batch visible: one commit file, created only if its version is still free.

use std::collections::{BTreeMap, HashSet};

use delta_kernel::Version;
use lakeferry_common::ids::JobName;
use lakeferry_common::target::{Batch, Commit, Marker, StagedFile, Write};
use lakeferry_common::{Error, Result};
use lakeferry_storage::Folder;

use crate::actions::{self, Action, Add, CommitInfo, DomainMetadata, RowIds};
use crate::definition::Redefinition;
use crate::features;
use crate::layout::Layout;
use crate::live_file::LiveFile;
use crate::marker::{self, Record};
use crate::names::LOG_FOLDER;
use crate::stage::FileDetail;
use crate::staged_name::StagedNames;
use crate::table::Table;

/// Each lost race means that another writer got through, so no pause is needed between attempts.
const MAX_ATTEMPTS: usize = 50;
const ENGINE: &str = concat!("Lakeferry/", env!("CARGO_PKG_VERSION"));

pub struct Outcome {
    pub commit: Commit,
    /// Whether this very call wrote the commit file.
    pub wrote: bool,
}

pub fn commit(folder: &Folder, job: &JobName, batch: &Batch) -> Result<Outcome> {
    for _ in 0..MAX_ATTEMPTS {
        let table = Table::load(folder)?;
        let draft = match Draft::plan(folder, table.as_ref(), job, batch)? {
            Plan::Settled(commit) => return Ok(Outcome { commit, wrote: false }),
            Plan::Write(draft) => draft,
        };
        let record = draft.record;
        let contents = actions::encode(&draft.into_actions(job)?);

        fail::fail_point!("delta-before-commit");
        if folder.child(LOG_FOLDER).create(&actions::commit_file_name(record.version), contents.into())? {
            fail::fail_point!("delta-after-commit", |_| Err(Error::passing("the reply to the commit was lost")));
            if table.is_some_and(|table| table.is_checkpoint_due(record.version)) {
                checkpoint(folder);
            }
            return Ok(Outcome { commit: record.done(), wrote: true });
        }
    }
    Err(Error::passing(format!("other writers committed to {folder} first, {MAX_ATTEMPTS} times in a row")))
}

fn checkpoint(folder: &Folder) {
    if let Err(error) = Table::load(folder).and_then(|table| table.map_or(Ok(()), |table| table.checkpoint())) {
        tracing::warn!("the commit is done, but its checkpoint is left for the next one: {error}");
    }
}

enum Plan<'a> {
    /// There is nothing to write.
    Settled(Commit),
    Write(Box<Draft<'a>>),
}

/// A commit, as planned on one version of the table.
struct Draft<'a> {
    table: Option<&'a Table>,
    write: &'a Write,
    now: i64,
    record: Record,
    redefinition: Redefinition,
    added: Vec<&'a StagedFile>,
    removed: Vec<LiveFile>,
}

impl<'a> Draft<'a> {
    fn plan(folder: &Folder, table: Option<&'a Table>, job: &JobName, batch: &'a Batch) -> Result<Plan<'a>> {
        let found = table.map_or(Ok(None), |table| marker::read(table, job))?;
        match found {
            Some(record) if record.marker.id == batch.marker.id => return Ok(Plan::Settled(record.done())),
            _ if found.map(|record| record.marker) != batch.previous => return Ok(Plan::Settled(Commit::Conflict)),
            _ => {}
        }
        if let Some(table) = table {
            features::check_writable(table, &batch.write)?;
        }
        let columns = &batch.table.columns;
        let layout: Layout = batch.table.layout.get()?;
        let names: Vec<_> = columns.iter().map(|column| column.name.clone()).collect();
        if Layout::plan(&names, table, &batch.write, found.is_some()).ok().as_ref() != Some(&layout) {
            return Ok(Plan::Settled(Commit::Conflict));
        }
        let now = chrono::Utc::now().timestamp_millis();
        let redefinition = Redefinition::plan(table, columns, &layout, &batch.write, now)?;

        let live = table.map_or(Ok(Vec::new()), Table::live_files)?;
        if !files_are_usable(folder, job, batch, &layout, &live)? {
            return Ok(Plan::Settled(Commit::FilesMissing));
        }
        let listed: HashSet<&str> = batch.files.iter().map(|file| file.name.as_str()).collect();
        let (kept, removed): (Vec<_>, Vec<_>) = live.into_iter().partition(|file| {
            batch.write != Write::Replace || (listed.contains(file.path.as_str()) && file.deletion_vector.is_none())
        });
        let kept_paths: HashSet<&str> = kept.iter().map(|file| file.path.as_str()).collect();
        let added: Vec<_> = batch.files.iter().filter(|file| !kept_paths.contains(file.name.as_str())).collect();
        let total = kept.iter().map(|file| file.rows).chain(added.iter().map(|file| file.rows)).sum();

        let flags = |marker: Marker| (marker.owned, marker.sample);
        let same_rows = batch.write == Write::Replace && added.is_empty() && removed.is_empty();
        if same_rows && redefinition.is_empty() && batch.previous.map(flags) == Some(flags(batch.marker)) {
            return Ok(Plan::Settled(Commit::Done {
                version: table.map(Table::version),
                inserted: 0,
                updated: 0,
                deleted: 0,
                rows: total,
            }));
        }
        let record = Record {
            marker: batch.marker,
            version: table.map_or(0, |table| table.version() + 1),
            deleted: removed.iter().map(|file| file.rows).sum(),
            total,
        };
        Ok(Plan::Write(Box::new(Self { table, write: &batch.write, now, record, redefinition, added, removed })))
    }

    fn into_actions(self, job: &JobName) -> Result<Vec<Action>> {
        let mut actions = vec![Action::CommitInfo(self.commit_info()?)];
        actions.extend(self.redefinition.protocol.map(Action::Protocol));
        actions.extend(self.redefinition.metadata.map(Action::MetaData));
        actions.extend(self.record.transactions(job).map(Action::Txn));
        actions.extend(self.removed.into_iter().map(|file| Action::Remove(file.removal(self.now, true))));

        let mut next_row_id = self.table.map_or(Ok(None), Table::next_row_id)?;
        for file in &self.added {
            actions.push(Action::Add(addition(file, self.now, next_row_id, self.record.version)?));
            next_row_id = next_row_id.map(|id| id + file.rows as i64);
        }
        actions.extend(next_row_id.map(|next| {
            let configuration = serde_json::json!({ "rowIdHighWaterMark": next - 1 }).to_string();
            Action::DomainMetadata(DomainMetadata { domain: "delta.rowTracking", configuration, removed: false })
        }));
        Ok(actions)
    }

    fn commit_info(&self) -> Result<CommitInfo> {
        let last_timestamp = self.table.map_or(Ok(None), Table::in_commit_timestamp)?;
        let sum = |part: fn(&StagedFile) -> u64| self.added.iter().map(|file| part(file)).sum::<u64>().to_string();
        let is_append = *self.write != Write::Replace;
        Ok(CommitInfo {
            timestamp: self.now,
            in_commit_timestamp: last_timestamp.map(|last| self.now.max(last + 1)),
            operation: "WRITE",
            operation_parameters: BTreeMap::from([("mode", if is_append { "Append" } else { "Overwrite" })]),
            operation_metrics: BTreeMap::from([
                ("numFiles", self.added.len().to_string()),
                ("numOutputRows", sum(|file| file.rows)),
                ("numOutputBytes", sum(|file| file.bytes)),
            ]),
            read_version: self.table.map(Table::version),
            is_blind_append: is_append,
            engine_info: ENGINE,
        })
    }
}

/// A file that was staged for another batch is fenced off unless it is live: a sweep may delete it at any time.
fn files_are_usable(folder: &Folder, job: &JobName, batch: &Batch, layout: &Layout, live: &[LiveFile]) -> Result<bool> {
    let names = StagedNames::of(job);
    let digest = layout.file_digest(&batch.table.columns);
    let live: HashSet<&str> = live.iter().map(|file| file.path.as_str()).collect();
    for file in &batch.files {
        let for_this_batch = names.origin(&file.name).is_some_and(|origin| origin.batch == batch.marker.batch);
        if !(for_this_batch || live.contains(file.name.as_str())) || file.detail.get::<FileDetail>()?.layout != digest {
            return Ok(false);
        }
    }
    let sizes = folder.sizes(batch.files.iter().map(|file| file.name.as_str()))?;
    Ok(batch.files.iter().zip(sizes).all(|(file, size)| size == Some(file.bytes)))
}

fn addition(file: &StagedFile, now: i64, base_row_id: Option<i64>, version: Version) -> Result<Add> {
    let detail = file.detail.get::<FileDetail>()?;
    let mut file = LiveFile::new(file.name.clone(), file.bytes, file.rows, BTreeMap::new(), detail.statistics);
    file.row_ids = RowIds { base_row_id, default_row_commit_version: base_row_id.map(|_| version) };
    Ok(file.addition(now, true))
}
