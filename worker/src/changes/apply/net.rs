//! Stages the net effect of a table's changes, and commits it.

use std::sync::Mutex;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::SchemaRef;
use lakeferry_common::batches::Spill;
use lakeferry_common::job::{Apply, OnMissingRow};
use lakeferry_common::json::Opaque;
use lakeferry_common::protocol::Event;
use lakeferry_common::schema::arrow_schema;
use lakeferry_common::target::{Allowance, Change, Named, Stage, StagedFile, TargetTable, Write};
use lakeferry_common::{Context, Error, Result, lock};

use super::columns::Design;
use super::commits::Committer;
use super::intake::Gathered;
use super::{Setback, missing, needs_copy};
use crate::changes::net_effect::{Input, Rules, Sink, Tally, rows_to_read};

/// Fewer are not worth a thread and a file of their own.
const LEAST_ROWS_PER_THREAD: u64 = 2048;

pub struct Application<'a> {
    pub design: &'a Design,
    pub rules: Rules,
    /// The table has every row that the log updates, which it need not under a filter.
    pub expects_rows: bool,
    /// The table's, once the changes are in.
    pub position: Opaque,
    pub allowance: Allowance<'a>,
}

struct Staged {
    files: Vec<StagedFile>,
    removed: Spill,
    missing: Spill,
    tally: Tally,
}

impl Application<'_> {
    /// It first takes the log's word for which rows the table has, and has the target check that by
    /// counting. Only if the counts differ are the rows read, to find those that are missing.
    pub fn commit(
        mut self,
        committer: &mut Committer<'_>,
        changes: &Gathered,
        events: &mut Vec<Event>,
    ) -> Result<(), Setback> {
        let replaces = changes.truncates && !self.rules.keeps_past();
        let stops = self.expects_rows && self.design.options.on_missing_row == Some(OnMissingRow::Stop);
        let table = committer.target_table(self.design, if replaces { &Write::Replace } else { &Write::Change })?;
        self.rules.has_read_all |= replaces || stops;
        loop {
            let stored = self.read_stored(committer, &table, changes, replaces)?;
            let Staged { files, removed, missing, tally } = self.stage(committer, &table, &changes.rows, &stored)?;
            let missing = Some(missing).filter(|missing| missing.rows() > 0 && self.expects_rows);
            if let Some(missing) = missing.as_ref().filter(|_| stops) {
                return Err(missing::stop(committer, &self.rules, &table, missing)?.into());
            } else if tally.broken > 0 {
                return Err(needs_copy(
                    "an update names a row that the target lacks, and the log has only a part of it",
                ));
            }
            let trusts_log = self.expects_rows && !self.rules.has_read_all;
            let change = Change {
                deletes: Named { columns: &self.rules.removed_by(), values: &removed },
                is_keyed: self.rules.replaces_by_key(),
                must_update: (trusts_log && self.rules.replaces_by_key()).then_some(tally.updated),
                must_delete: trusts_log || self.rules.keeps_past(),
            };
            let effect = ((!replaces).then_some(change), self.rules.keeps_past().then_some(tally));
            if committer.commit((table.clone(), files), effect, self.position.clone(), self.allowance)? {
                events.extend(missing.map(|missing| missing::repaired(&self.rules, &table, &missing)).transpose()?);
                return Ok(());
            } else if std::mem::replace(&mut self.rules.has_read_all, true) {
                return Err(Error::passing("someone else changed the target table's rows").into());
            }
        }
    }

    fn read_stored(
        &self,
        committer: &Committer<'_>,
        table: &TargetTable,
        changes: &Gathered,
        replaces: bool,
    ) -> Result<Spill> {
        let share = self.allowance.memory / 4;
        let mut stored = Spill::new(share);
        let wanted = (!changes.truncates).then(|| rows_to_read(&self.rules, &changes.rows, share)).transpose()?;
        if !replaces && wanted.as_ref().is_none_or(|wanted| wanted.rows() > 0) {
            let identity = self.rules.identity();
            let wanted = wanted.as_ref().map(|values| Named { columns: &identity, values });
            let allowance = Allowance { memory: share, ..self.allowance };
            committer.target.fetch(table, wanted, allowance, &mut |rows| stored.push(rows))?;
        }
        Ok(stored)
    }

    fn stage(&self, committer: &Committer<'_>, table: &TargetTable, changes: &Spill, stored: &Spill) -> Result<Staged> {
        let (task, memory) = (committer.task, self.allowance.memory);
        let threads = if task.job.log.apply == Apply::ByHash { task.worker.budget.slots.max(2).into() } else { 1 };
        let threads = (changes.rows() / LEAST_ROWS_PER_THREAD).clamp(1, threads) as usize;
        let [removed, missing] = [8, 16].map(|parts| Mutex::new(Spill::new(memory / parts)));
        let sink = |_| {
            let stage = committer.stage(table, (memory / 4 / threads).min(task.worker.budget.stage_bytes))?;
            Ok(Staging { stage, schema: arrow_schema(&table.columns), rows: 0, removed: &removed, missing: &missing })
        };
        let mut sinks = (0..threads).map(sink).collect::<Result<Vec<_>>>()?;
        let input = Input { rules: &self.rules, changes, stored };
        let tally = input.fold(&mut sinks, Allowance { memory: memory / 2, ..self.allowance })?;

        let added: u64 = sinks.iter().map(|sink| sink.rows).sum();
        let files = sinks.into_iter().map(|sink| sink.stage.finish()).collect::<Result<Vec<_>>>()?.concat();
        let staged: u64 = files.iter().map(|file| file.rows).sum();
        if staged != added {
            return Err(Error::failed(format!("the files hold {staged} rows, not the {added} that were written")));
        }
        let [removed, missing] = [removed, missing].map(|rows| std::mem::replace(&mut *lock(&rows), Spill::new(0)));
        Ok(Staged { files, removed, missing, tally })
    }
}

struct Staging<'a> {
    stage: Box<dyn Stage>,
    schema: SchemaRef,
    rows: u64,
    removed: &'a Mutex<Spill>,
    missing: &'a Mutex<Spill>,
}

impl Sink for Staging<'_> {
    fn add(&mut self, columns: Vec<ArrayRef>) -> Result<()> {
        let batch = RecordBatch::try_new(self.schema.clone(), columns).or_failed("building a batch")?;
        self.rows += batch.num_rows() as u64;
        self.stage.write(batch)
    }

    fn remove(&mut self, columns: Vec<ArrayRef>) -> Result<()> {
        lock(self.removed).push(columns)
    }

    fn miss(&mut self, columns: Vec<ArrayRef>) -> Result<()> {
        lock(self.missing).push(columns)
    }
}
