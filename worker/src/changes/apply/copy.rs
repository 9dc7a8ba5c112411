//! Applies a copy to a table that keeps its past: what differs is deleted, inserted or updated.

use arrow::array::{Array, ArrayRef, RecordBatch, new_null_array};
use lakeferry_common::batches::Spill;
use lakeferry_common::ids::{BatchId, Digest, StreamId};
use lakeferry_common::log::{Head, Operation};
use lakeferry_common::protocol::{Application, CopyPoint, Event, Published, TablePlan};
use lakeferry_common::schema::{Column, TableName, arrow_schema};
use lakeferry_common::target::{Allowance, Batch, Target, Write};
use lakeferry_common::widen::widen;
use lakeferry_common::{Context, Error, Result};

use super::columns::{Design, Wanted};
use super::commits::{Committer, untouched};
use super::intake::Gathered;
use super::{Setback, needs_copy, net};
use crate::changes::backlog::{COPIES, read_pieces, spans_of};
use crate::changes::net_effect::Rules;
use crate::changes::rows::head_columns;
use crate::planning::past::{kept_in, past_values, stored_ids};
use crate::tasks::TaskContext;

fn prefix(table: &TableName) -> String {
    format!("{:016x}-", Digest::of(table).0)
}

pub fn fresh_copy_name(table: &TableName) -> String {
    format!("{}{}.arrow", prefix(table), BatchId::random())
}

/// The batch's files are on the shelf of copies. Safe to repeat, as any commit is.
pub fn reconcile(task: &TaskContext, target: &dyn Target, plan: &TablePlan, batch: &Batch) -> Result<Application> {
    let point = plan.point.as_ref().ok_or_else(|| Error::failed("its copy has no place in the log"))?;
    let (copy, mut events) = (Copy { task, target, plan, point, batch }, Vec::new());
    match copy.apply(&mut events) {
        Ok(published) => {
            let prefix = prefix(&batch.table.name);
            if let Err(error) = target.shelf(COPIES).and_then(|shelf| shelf.delete(&|name| name.starts_with(&prefix))) {
                tracing::warn!("cannot remove the staged copy: {error}");
            }
            Ok(Application::Reconciled(published, events))
        }
        Err(Setback::NeedsCopy(why)) => Ok(Application::Void(why)),
        Err(Setback::Error(error)) => Err(error),
    }
}

struct Copy<'a> {
    task: &'a TaskContext,
    target: &'a dyn Target,
    plan: &'a TablePlan,
    point: &'a CopyPoint,
    batch: &'a Batch,
}

impl Copy<'_> {
    fn apply(&self, events: &mut Vec<Event>) -> Result<Published, Setback> {
        let Self { task, target, plan, point, batch } = *self;
        let existing = target.inspect(&batch.table.name)?;
        let marker = existing.as_ref().and_then(|existing| existing.marker);
        let alteration = BatchId(Digest::of(&batch.marker.id).0);
        match marker.map(|marker| marker.id) {
            Some(id) if id == batch.marker.id => return Ok(untouched(existing.as_ref())),
            id if marker != batch.previous && id != Some(alteration) => {
                return Err(needs_copy("someone else changed the target table"));
            }
            _ => {}
        }

        let options = task.job.options_for(&plan.scan.table.name);
        let kept = existing.as_ref().filter(|it| Some(kept_in(it, &plan.scan, &options)) == options.deletes);
        let names: Vec<_> = plan.target.columns.iter().map(|column| column.name.clone()).collect();
        let ids = kept.map(|existing| stored_ids(existing, point, &names)).unwrap_or_default();
        let wanted = point.ids.iter().zip(&plan.scan.columns);
        let wanted = wanted.map(|(id, column)| Wanted { id: *id, column: column.clone(), unfit: None }).collect();
        let mut committer = Committer::new(task, target, batch.table.name.clone(), existing.as_ref());
        committer.id = Some(batch.marker.id);
        let design = Design::new(&committer, &options, wanted, kept.map(|it| (it, &ids[..])), |_, _| Ok(None))?;

        let bytes = batch.files.iter().map(|file| file.bytes).sum();
        task.worker.budget.allow_changes(batch.marker.rows, bytes, &task.cancel, |allowance| {
            if kept.is_none() {
                return self.replace(&mut committer, &design, allowance);
            }
            // Between the two commits the table is at no place in any stream.
            let nowhere = design.position(StreamId::random(), point.origin, point.at.position);
            committer.alter(&design, nowhere, Some(alteration), allowance)?;
            events.extend(design.changes.iter().cloned());
            self.apply_difference(&mut committer, &design, events, allowance)
        })?;
        Ok(committer.finish())
    }

    /// For a table that has no past yet.
    fn replace(&self, committer: &mut Committer<'_>, design: &Design, allowance: Allowance<'_>) -> Result<(), Setback> {
        let table = committer.target_table(design, &Write::Replace)?;
        let (mut stage, schema) =
            (committer.stage(&table, self.task.worker.budget.stage_bytes)?, arrow_schema(&table.columns));
        self.each_batch(design, |mut columns| {
            let spans = std::iter::repeat_n((self.point.at.time.timestamp_micros(), None), columns[0].len());
            columns.extend(past_values(design.deletes, spans));
            stage.write(RecordBatch::try_new(schema.clone(), columns).or_failed("building a batch")?)
        })?;
        let position = design.position(self.point.lineage.stream, self.point.origin, self.point.at.position);
        Ok(committer.commit((table, stage.finish()?), (None, None), position, allowance).map(drop)?)
    }

    fn apply_difference(
        &self,
        committer: &mut Committer<'_>,
        design: &Design,
        events: &mut Vec<Event>,
        allowance: Allowance<'_>,
    ) -> Result<(), Setback> {
        let CopyPoint { lineage, at, ids, origin } = self.point;
        let mut rows = Spill::new(allowance.memory / 3);
        let mut push = |operation, mut columns: Vec<ArrayRef>| {
            let head = Head { operation, position: at.position, time: at.time.timestamp_micros() };
            columns.extend(head_columns(&vec![head; columns[0].len()], None));
            rows.push(columns)
        };
        let nothing =
            design.columns[..design.width()].iter().map(|(column, _)| new_null_array(&column.ty.to_arrow(), 1));
        push(Operation::Truncate, nothing.collect())?;
        self.each_batch(design, |columns| push(Operation::Insert, columns))?;

        let id = |name: &String| Some(ids[self.plan.scan.columns.iter().position(|column| column.name == *name)?]);
        let key: Vec<_> = lineage.key.iter().filter_map(id).collect();
        let rules = Rules { is_copy: true, ..design.rules(&key, lineage.is_key_claimed) };
        let position = design.position(lineage.stream, *origin, at.position);
        let application = net::Application { design, rules, expects_rows: false, position, allowance };
        application.commit(committer, &Gathered { rows, truncates: true }, events)
    }

    /// In the design's columns, but for those of the past.
    fn each_batch(&self, design: &Design, mut sink: impl FnMut(Vec<ArrayRef>) -> Result<()>) -> Result<(), Setback> {
        let (shelf, mut rows) = (self.target.shelf(COPIES)?, 0);
        for file in &self.batch.files {
            for batch in read_pieces(&*shelf, spans_of(file)?.into_iter().map(|span| (file.name.as_str(), span))) {
                self.task.cancel.check()?;
                let batch = batch?.ok_or_else(|| needs_copy("a staged file has gone missing"))?;
                let conform = |(place, (column, _)): (usize, &(Column, _))| match batch.columns().get(place) {
                    Some(values) => widen(values, &column.ty),
                    None => Ok(new_null_array(&column.ty.to_arrow(), batch.num_rows())),
                };
                sink(design.columns[..design.width()].iter().enumerate().map(conform).collect::<Result<_>>()?)?;
                rows += batch.num_rows() as u64;
            }
        }
        match self.batch.marker.rows {
            counted if counted == rows => Ok(()),
            counted => Err(Error::failed(format!("the files hold {rows} rows, not the {counted} counted")).into()),
        }
    }
}
