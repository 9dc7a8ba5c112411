//! Reads each table's marker, and decides what this run does to the table.

use std::sync::Arc;

use lakeferry_common::ids::{Digest, RunId};
use lakeferry_common::protocol::{
    ColumnDesign, Outcome, Preparation, PrepareItem, Published, Purpose, TableDesign, TablePlan, Verdict,
};
use lakeferry_common::target::{Batch, Marker, Target, Write};
use lakeferry_common::{Error, ErrorKind, Result};

use super::TaskContext;
use super::apply::commit;
use crate::planning::past::past_columns;
use crate::planning::{self, Planned};

pub async fn run(task: &Arc<TaskContext>, items: Vec<PrepareItem>) -> Result<Outcome> {
    let (target, origin) = task.blocking(open).await?;
    let ids: Vec<_> = items.iter().map(|item| item.table).collect();
    let results = task.each(items, move |task, item| prepare(task, &*target, origin, item)).await;
    Ok(Outcome::Prepared { origin, tables: ids.into_iter().zip(results).collect() })
}

/// An append that is cut short must not add its finished tables again, even if the state directory
/// is lost. So the target keeps a note of the run until it ends.
fn open(task: &TaskContext) -> Result<(Arc<dyn Target>, RunId)> {
    let (target, run) = (task.target()?, &task.run);
    let origin = match run.purpose {
        Purpose::Sync => task.begin_run(&*target)?,
        Purpose::Plan | Purpose::Drop => run.origin,
    };
    Ok((target, origin))
}

fn prepare(task: &TaskContext, target: &dyn Target, origin: RunId, item: PrepareItem) -> Result<Preparation> {
    let source = &item.scan.table.name;
    let location = target.locate(&task.job.options_for(source).target_name(source));
    let planned = planning::plan(&task.job, &task.run, origin, target, item.scan, item.unsettled, item.point);
    let Planned { plan, exists, is_followed, events } = match planned {
        Ok(planned) => planned,
        Err(error) if error.kind == ErrorKind::Passing => return Err(error),
        Err(error) => {
            let verdict = Verdict::Refused(error);
            return Ok(Preparation { location, renamed_columns: [].into(), events: Vec::new(), verdict });
        }
    };
    let names = plan.scan.columns.iter().zip(&plan.target.columns);
    let renamed = names.filter(|(from, to)| from.name != to.name);
    let renamed_columns = renamed.map(|(from, to)| (from.name.clone(), to.name.clone())).collect();
    // A commit made just before the interruption may not have been swept after.
    if task.run.purpose == Purpose::Sync && (item.earlier.is_some() || origin != task.run.id) {
        target.sweep(&plan.target.name)?;
    }
    // Every other kind of write can simply be done again.
    let only_adds = plan.write == Write::Append { reread: None } && plan.cursor.is_none();
    let verdict = match plan.previous.filter(|previous| only_adds && previous.run == plan.marker.run) {
        _ if task.run.purpose == Purpose::Plan => {
            Verdict::Described(describe(task, target, &plan, exists, is_followed))
        }
        Some(marker) => Verdict::Appended(recall(task, target, plan, marker)?),
        None => match item.earlier.and_then(|earlier| carry_on(&plan, &earlier)) {
            Some(plan) => Verdict::Copy { plan: Arc::new(plan), keeps_chunks: true },
            None => Verdict::Copy { plan: Arc::new(plan), keeps_chunks: false },
        },
    };
    Ok(Preparation { location, renamed_columns, events, verdict })
}

/// Repeating a commit writes nothing, and tells how it went.
fn recall(task: &TaskContext, target: &dyn Target, plan: TablePlan, marker: Marker) -> Result<Published> {
    let TablePlan { target: table, write, .. } = plan;
    let batch = Batch { table, write, previous: None, marker, position: None, files: Vec::new() };
    commit(task, target, &batch)?.map_err(Error::passing)
}

/// The plan under which the chunks staged for `earlier` still count, if there is one.
fn carry_on(plan: &TablePlan, earlier: &TablePlan) -> Option<TablePlan> {
    if earlier.widened.iter().any(|unfit| plan.fixed_types.contains(&unfit.column)) {
        return None;
    }
    let mut plan = plan.clone();
    earlier.widened.iter().for_each(|column| plan.widen(column.clone()));
    let rows_depend_on = |plan: &TablePlan| {
        let (scan, target) = (&plan.scan, &plan.target);
        let read = (scan.table.identity, &scan.columns, &scan.filter, &scan.since, scan.limit, plan.on_unfit);
        let cursor = plan.cursor.as_ref().map(|cursor| cursor.column);
        Digest::of(&(read, cursor, &target.name, &target.columns, &target.settings, &plan.write))
    };
    if rows_depend_on(&plan) != rows_depend_on(earlier) {
        return None;
    }
    if plan.previous == earlier.previous {
        plan.target.layout = earlier.target.layout.clone();
        return Some(plan);
    }
    // It was published. Proving its chunks again brings it up to date without reading them.
    let published = plan.previous.is_some_and(|marker| marker.id == earlier.marker.id);
    (published && plan.write == Write::Replace).then_some(plan)
}

fn describe(task: &TaskContext, target: &dyn Target, plan: &TablePlan, exists: bool, is_followed: bool) -> TableDesign {
    let table = &plan.scan.table;
    let columns = plan.scan.columns.iter().zip(&plan.target.columns).map(|(from, to)| ColumnDesign {
        source: from.name.clone(),
        source_type: table.column(&from.name).map(|column| column.declared.clone()).unwrap_or_default(),
        target: to.name.clone(),
        target_type: to.ty.clone(),
    });
    let action = match plan.write {
        _ if !exists => "create",
        _ if is_followed => "follow",
        Write::Replace | Write::Change => "replace",
        Write::Append { .. } => "append",
        Write::ReplaceSlice(_) => "replace slice",
        Write::Merge(_) => "merge",
    };
    let mut stored = plan.target.clone();
    let deletes = task.job.options_for(&table.name).deletes.filter(|_| plan.write == Write::Change);
    stored.columns.extend(past_columns(deletes.unwrap_or_default()));
    TableDesign {
        action: action.to_owned(),
        key: plan.key.clone(),
        bytes_estimate: table.bytes,
        columns: columns.collect(),
        ddl: target.ddl(&stored),
    }
}
