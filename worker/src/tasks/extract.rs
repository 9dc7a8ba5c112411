//! Reads chunks into a stage, proves earlier ones unchanged, and counts tables.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};

use arrow::array::RecordBatch;
use lakeferry_common::cursor::CursorValue;
use lakeferry_common::protocol::{Extract, ExtractItem, Extraction, Outcome, Receipt, Request, TablePlan};
use lakeferry_common::rows::{OnUnfit, RowRules, RowTally, Rows};
use lakeferry_common::source::{Chunk, Snapshot};
use lakeferry_common::target::{Stage, StageSlot, Write};
use lakeferry_common::telemetry::METRICS;
use lakeferry_common::{Error, ErrorKind, Result, lock};

use super::TaskContext;
use crate::changes::apply::fresh_copy_name;
use crate::stage::Destination;

pub async fn run(task: &Arc<TaskContext>, mut order: Extract) -> Result<Outcome> {
    let (round, items, stager) = (order.round, std::mem::take(&mut order.items), order.stager.take());
    let snapshot = task.blocking(move |task| join(task, &order)).await?;
    let reader = Reader { snapshot, stager, connection: Mutex::new(()) };
    let results = task.each(items, move |task, item| reader.extract(task, item)).await;
    if results.iter().any(|result| result.as_ref().is_err_and(|error| error.kind == ErrorKind::SnapshotLost)) {
        task.worker.sessions.retain_snapshots(|held| held != round);
    }
    Ok(Outcome::Extracted(results))
}

fn join(task: &TaskContext, order: &Extract) -> Result<Arc<dyn Snapshot>> {
    let worker = &task.worker;
    worker.sessions.snapshot(&task.job, order.round, |source| {
        let snapshot = source.join(&order.tokens, &task.cancel)?;
        if let Some(token) = snapshot.token() {
            task.propose(&Request::Hold { worker: worker.info.id, round: order.round, token })?;
        }
        Ok(snapshot)
    })
}

struct Reader {
    snapshot: Arc<dyn Snapshot>,
    stager: Option<String>,
    /// A task has one connection. Its tables take turns, and wait for storage side by side.
    connection: Mutex<()>,
}

impl Reader {
    fn extract(&self, task: &TaskContext, item: ExtractItem) -> Result<Extraction> {
        let (plan, snapshot, cancel) = (&*item.plan, &*self.snapshot, &task.cancel);
        let _span = tracing::info_span!("table", table = %plan.scan.table.name).entered();
        let turn = lock(&self.connection);
        let count = item.count.then(|| snapshot.count(&plan.scan, cancel)).transpose()?;
        let Some(order) = item.chunk else { return Ok(Extraction::Read { receipt: None, count }) };
        let moment = snapshot.moment();
        if let Some(earlier) = order.earlier
            && snapshot.unchanged(&plan.scan, &order.chunk, &earlier.moment, earlier.rows_read, cancel)?
        {
            return Ok(Extraction::Read { receipt: Some(Receipt { moment, resumed: true, ..earlier }), count });
        }
        let mut stage = self.open_stage(task, plan)?;
        let (tally, highest) = self.read(task, plan, &order.chunk, &mut *stage)?;
        drop(turn);
        let to_widen = if plan.on_unfit == OnUnfit::Widen { &tally.unfit[..] } else { &[] };
        match to_widen.iter().find(|unfit| plan.fixed_types.contains(&unfit.column)) {
            Some(unfit) => Err(Error::failed(format!(
                "{}. The column cannot be widened, because rows are matched by it or --on-schema-change is stop: \
                 correct the value, or use --on-unfit null or clamp",
                unfit.first
            ))),
            None if !to_widen.is_empty() => Ok(Extraction::Widen(tally.unfit)),
            None => {
                let files = stage.finish()?;
                fail::fail_point!("chunk-staged");
                let receipt =
                    Receipt { moment, rows_read: tally.rows, files, highest, replaced: tally.unfit, resumed: false };
                Ok(Extraction::Read { receipt: Some(receipt), count })
            }
        }
    }

    fn open_stage(&self, task: &TaskContext, plan: &TablePlan) -> Result<Box<dyn Stage>> {
        let slot = StageSlot { run: task.run.id, batch: plan.marker.batch, epoch: task.epoch };
        let destination = match plan.write {
            Write::Change => Destination::Copy(fresh_copy_name(&plan.target.name)),
            _ => Destination::Table { table: Box::new(plan.target.clone()), slot, granted: task.granted },
        };
        task.stage(&self.stager, destination)
    }

    fn read(
        &self,
        task: &TaskContext,
        plan: &TablePlan,
        chunk: &Chunk,
        stage: &mut dyn Stage,
    ) -> Result<(RowTally, Option<CursorValue>)> {
        let mut highest = None;
        let mut emit = |batch: RecordBatch| {
            task.cancel.check()?;
            let rows = batch.num_rows() as u64;
            task.live.rows.fetch_add(rows, Ordering::Relaxed);
            task.worker.counters.rows_extracted.fetch_add(rows, Ordering::Relaxed);
            METRICS.rows_extracted.add(rows, &[]);
            if let Some(cursor) = &plan.cursor {
                let in_batch = CursorValue::highest_of(batch.column(cursor.column))?;
                highest = CursorValue::highest(highest.take().into_iter().chain(in_batch));
            }
            fail::fail_point!("batch-read", |_| Ok(()));
            stage.write(batch)
        };
        let batch_bytes = task.worker.budget.batch_bytes;
        let rules = RowRules { on_unfit: plan.on_unfit, show_values: task.job.show_values, batch_bytes };
        let mut rows = Rows::new(&plan.scan.columns, &plan.key, rules, &mut emit);
        self.snapshot.read(&plan.scan, chunk, &mut rows, &task.cancel)?;
        Ok((rows.finish()?, highest))
    }
}
