//! One table's commits, each over the marker of the one before.

use std::sync::atomic::Ordering;

use lakeferry_common::ids::{BatchId, BatchNumber};
use lakeferry_common::json::Opaque;
use lakeferry_common::protocol::Published;
use lakeferry_common::schema::{Column, TableName};
use lakeferry_common::target::{
    Allowance, Alteration, Batch, Change, Commit, Existing, Marker, Prepared, Stage, StageSlot, StagedFile,
    TableSettings, Target, TargetTable, Write,
};
use lakeferry_common::telemetry::METRICS;
use lakeferry_common::{Error, ErrorKind, Result};

use super::columns::Design;
use crate::changes::net_effect::Tally;
use crate::tasks::TaskContext;

pub struct Committer<'a> {
    pub task: &'a TaskContext,
    pub target: &'a dyn Target,
    pub table: TableName,
    previous: Option<Marker>,
    /// The id for the commit of rows, where the coordinator has fixed one.
    pub id: Option<BatchId>,
    /// No one is known to have staged files here that were not committed.
    is_tidy: bool,
    published: Published,
    has_committed: bool,
}

impl<'a> Committer<'a> {
    pub fn new(task: &'a TaskContext, target: &'a dyn Target, table: TableName, existing: Option<&Existing>) -> Self {
        let previous = existing.and_then(|existing| existing.marker);
        let tidy = task.worker.memory.take_tidy_commit(&task.job.name, &table);
        let is_tidy = tidy.is_some() && tidy == previous.map(|marker| marker.id);
        Self { task, target, table, previous, id: None, is_tidy, published: untouched(existing), has_committed: false }
    }

    pub fn prepare(&self, columns: &[Column], settings: &TableSettings) -> Result<Prepared> {
        self.target.prepare(&self.table, columns, &Write::Change, settings)
    }

    /// The table to stage for, once it has the design's columns.
    pub fn target_table(&self, design: &Design, write: &Write) -> Result<TargetTable> {
        let columns: Vec<_> = design.columns.iter().map(|(column, _)| column.clone()).collect();
        let layout = match write {
            Write::Change if !design.differs => design.layout.clone(),
            _ => self.target.prepare(&self.table, &columns, write, &design.settings)?.layout,
        };
        Ok(TargetTable { name: self.table.clone(), columns, settings: design.settings.clone(), layout })
    }

    pub fn stage(&self, table: &TargetTable, memory: usize) -> Result<Box<dyn Stage>> {
        let slot = StageSlot { run: self.task.run.id, batch: self.next_batch(), epoch: self.task.epoch };
        self.target.stage(table, &slot, memory)
    }

    /// Gives the table the design's columns, unless it has them.
    pub fn alter(
        &mut self,
        design: &Design,
        position: Opaque,
        id: Option<BatchId>,
        allowance: Allowance<'_>,
    ) -> Result<()> {
        let Some(previous) = self.previous.filter(|_| design.differs) else { return Ok(()) };
        let (table, columns, marker) = (self.table.clone(), design.columns.clone(), self.next_marker(id, 0));
        let alteration = Alteration { table, columns, previous, marker, position };
        let commit = repeating(|| self.target.alter(&alteration, allowance))?;
        self.settle(commit, marker, Some(Tally::default())).map(drop)
    }

    /// Without a `change`, the files replace the table. Returns false if it does not hold the rows that
    /// the change must find. A `tally` is reported in place of the target's own counts.
    pub fn commit(
        &mut self,
        (table, files): (TargetTable, Vec<StagedFile>),
        (change, tally): (Option<Change<'_>>, Option<Tally>),
        position: Opaque,
        allowance: Allowance<'_>,
    ) -> Result<bool> {
        let marker = self.next_marker(self.id, files.iter().map(|file| file.rows).sum());
        let write = if change.is_some() { Write::Change } else { Write::Replace };
        let batch = Batch { table, write, previous: self.previous, marker, position: Some(position), files };
        fail::fail_point!("changes-before-commit");
        let commit = repeating(|| match change {
            Some(change) => self.target.change(&batch, change, allowance),
            None => self.target.commit(&batch, allowance),
        })?;
        self.settle(commit, marker, tally)
    }

    /// Compacts the table if that is due. The rows are in, so that is left for the next time if it fails.
    pub fn finish(self) -> Published {
        let Self { task, target, table, .. } = &self;
        if let Some(marker) = self.previous.filter(|_| self.is_tidy) {
            task.worker.memory.note_tidy_commit(&task.job.name, table, marker.id);
        }
        let maintain = || task.worker.budget.allow(0, &task.cancel, |allowance| target.maintain(table, allowance));
        if let Some(Err(error)) = self.has_committed.then(maintain) {
            tracing::warn!("cannot compact the table: {error}");
        }
        self.published
    }

    fn next_batch(&self) -> BatchNumber {
        self.previous.map_or(BatchNumber(1), |previous| previous.batch.next())
    }

    fn next_marker(&self, id: Option<BatchId>, rows: u64) -> Marker {
        let (batch, id) = (self.next_batch(), id.unwrap_or_else(BatchId::random));
        Marker { batch, id, run: self.task.run.id, rows, owned: true, sample: false }
    }

    fn settle(&mut self, commit: Commit, marker: Marker, tally: Option<Tally>) -> Result<bool> {
        let (version, rows, counted) = match commit {
            Commit::Done { version, inserted, updated, deleted, rows } => {
                (version, rows, Tally { inserted, updated, deleted, broken: 0 })
            }
            Commit::Unexpected => {
                self.is_tidy = false;
                return Ok(false);
            }
            Commit::Conflict => return Err(Error::passing("someone else changed the target table")),
            Commit::FilesMissing => return Err(Error::passing("a staged file has gone missing")),
        };
        let Tally { inserted, updated, deleted, .. } = tally.unwrap_or(counted);
        self.published = self.published.and(Published { version, inserted, updated, deleted, rows });
        (self.previous, self.has_committed) = (Some(marker), true);
        self.task.worker.counters.tables_applied.fetch_add(1, Ordering::Relaxed);
        METRICS.rows_published.add(inserted + updated, &[]);
        // A sweep lists the whole table, which a commit each second cannot afford.
        if !self.is_tidy {
            let swept = self.target.sweep(&self.table);
            self.is_tidy = swept.inspect_err(|error| tracing::warn!("cannot remove files left over: {error}")).is_ok();
        }
        Ok(true)
    }
}

pub fn untouched(table: Option<&Existing>) -> Published {
    table.map(|it| Published { version: it.version, rows: it.rows, ..Published::default() }).unwrap_or_default()
}

/// A commit whose reply was lost tells what it did only to a repeat of itself.
fn repeating(commit: impl Fn() -> Result<Commit>) -> Result<Commit> {
    commit().or_else(|error| if error.kind == ErrorKind::Passing { commit() } else { Err(error) })
}
