//! Reads each table's marker, and decides what this run does to the table.

use std::sync::Arc;

use lakeferry_common::ids::{BatchId, BatchNumber, Digest, RunId};
use lakeferry_common::job::{Mode, TableOptions};
use lakeferry_common::protocol::{
    ColumnDesign, Outcome, Preparation, PrepareItem, Published, Purpose, TableDesign, TablePlan, Verdict,
};
use lakeferry_common::schema::Column;
use lakeferry_common::source::Scan;
use lakeferry_common::target::{Batch, Commit, Existing, Marker, Target, TargetTable, Write};
use lakeferry_common::{Error, ErrorKind, Result};

use super::TaskContext;
use super::selection::target_column;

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
        Purpose::Sync => target.begin_run(run.origin, Digest::of(&task.job.source_identity), run.ended)?,
        Purpose::Plan | Purpose::Drop => run.origin,
    };
    Ok((target, origin))
}

fn prepare(task: &TaskContext, target: &dyn Target, origin: RunId, item: PrepareItem) -> Result<Preparation> {
    let options = task.job.options_for(&item.scan.table.name);
    let location = target.locate(&options.target_name(&item.scan.table.name));
    let (plan, existing) = match plan(task, target, origin, item.scan, &options) {
        Ok(planned) => planned,
        Err(error) if error.kind == ErrorKind::Passing => return Err(error),
        Err(error) => {
            return Ok(Preparation { location, renamed_columns: [].into(), verdict: Verdict::Refused(error) });
        }
    };
    let names =
        plan.scan.columns.iter().zip(&plan.target.columns).map(|(from, to)| (from.name.clone(), to.name.clone()));
    let renamed_columns = names.filter(|(from, to)| from != to).collect();
    // A commit made just before the interruption may not have been swept after.
    if task.run.purpose == Purpose::Sync && (item.earlier.is_some() || origin != task.run.id) {
        target.sweep(&plan.target.name)?;
    }
    let appended = plan.previous.filter(|previous| plan.write == Write::Append && previous.run == plan.marker.run);
    let verdict = match (task.run.purpose, appended, existing) {
        (Purpose::Plan, _, existing) => Verdict::Described(describe(target, &plan, existing.is_some())),
        (_, Some(marker), _) => Verdict::Appended(recall(target, plan, marker)?),
        _ => match item.earlier.and_then(|earlier| carry_on(&plan, &earlier)) {
            Some(plan) => Verdict::Copy { plan: Arc::new(plan), keeps_chunks: true },
            None => Verdict::Copy { plan: Arc::new(plan), keeps_chunks: false },
        },
    };
    Ok(Preparation { location, renamed_columns, verdict })
}

fn plan(
    task: &TaskContext,
    target: &dyn Target,
    origin: RunId,
    mut scan: Scan,
    options: &TableOptions,
) -> Result<(TablePlan, Option<Existing>)> {
    let name = options.target_name(&scan.table.name);
    let write = if options.mode == Some(Mode::Append) { Write::Append } else { Write::Replace };
    let renamed = |column: &Column| Column::new(target_column(&column.name, options), column.ty.clone());
    let prepared = target.prepare(&name, &scan.columns.iter().map(renamed).collect::<Vec<_>>(), write)?;
    let existing = prepared.existing;
    let previous = existing.as_ref().and_then(|existing| existing.marker);
    let adds_to = existing.as_ref().filter(|_| write == Write::Append);
    if let Some(existing) = adds_to {
        take_existing_types(&mut scan.columns, &prepared.names, existing)?;
    } else if existing.is_some() && options.mode.is_none() {
        check_may_replace(&target.locate(&name), previous, &scan)?;
    }
    // Appending other rows, from another source or with another limit, is another run.
    let run = (origin, write, &task.job.source_identity, &scan.table.name, scan.limit);
    let marker = Marker {
        batch: previous.map_or(BatchNumber(1), |previous| previous.batch.next()),
        id: BatchId::random(),
        run: RunId(Digest::of(&run).0),
        rows: 0,
        owned: adds_to.is_none() || previous.is_some_and(|previous| previous.owned),
        sample: scan.limit.is_some() && (adds_to.is_none() || previous.is_some_and(|previous| previous.sample)),
    };
    let columns =
        prepared.names.into_iter().zip(&scan.columns).map(|(name, column)| Column::new(name, column.ty.clone()));
    let plan = TablePlan {
        target: TargetTable { name, columns: columns.collect(), layout: prepared.layout },
        scan,
        write,
        previous,
        marker,
        on_unfit: options.on_unfit.unwrap_or_default(),
        types_fixed: adds_to.is_some(),
        widened: Vec::new(),
    };
    Ok((plan, existing))
}

/// Repeating a commit writes nothing, and tells how it went.
fn recall(target: &dyn Target, plan: TablePlan, marker: Marker) -> Result<Published> {
    let batch = Batch { table: plan.target, write: plan.write, previous: None, marker, files: Vec::new() };
    let Commit::Done { version, deleted, rows } = target.commit(&batch)? else {
        return Err(Error::passing("the target table changed while it was being read"));
    };
    Ok(Published { version, inserted: marker.rows, deleted, rows })
}

fn check_may_replace(location: &str, previous: Option<Marker>, scan: &Scan) -> Result<()> {
    let why = match previous.filter(|marker| marker.owned) {
        None => "this job did not create it",
        Some(marker) if scan.limit.is_some() && !marker.sample => "it is a full copy, and --limit would cut it down",
        Some(_) => return Ok(()),
    };
    Err(Error::failed(format!("not replacing {location}, because {why}: give --mode overwrite to replace it")))
}

/// Appended values are read as the table's own types, which must hold all that the source's do.
fn take_existing_types(columns: &mut [Column], names: &[String], existing: &Existing) -> Result<()> {
    for (column, name) in columns.iter_mut().zip(names) {
        let problem = match existing.columns.iter().find(|(existing, _)| existing == name) {
            Some((_, Some(ty))) if ty.holds(&column.ty) => {
                column.ty = ty.clone();
                continue;
            }
            Some((_, Some(ty))) => format!("is {ty} in the target, which cannot hold every {}: set --type", column.ty),
            Some((_, None)) => "has a type in the target that cannot be written: use --exclude-columns".to_owned(),
            None => "is not in the target: use --exclude-columns".to_owned(),
        };
        return Err(Error::failed(format!(
            "the column \"{name}\" {problem}, or replace the table with --mode overwrite"
        )));
    }
    Ok(())
}

/// The plan under which the chunks staged for `earlier` still count, if there is one.
fn carry_on(plan: &TablePlan, earlier: &TablePlan) -> Option<TablePlan> {
    let mut plan = plan.clone();
    earlier.widened.iter().for_each(|column| plan.widen(column.clone()));
    let rows_depend_on = |plan: &TablePlan| {
        let (scan, target) = (&plan.scan, &plan.target);
        let read = (scan.table.identity, &scan.columns, &scan.filter, scan.limit, plan.on_unfit);
        Digest::of(&(read, &target.name, &target.columns, plan.write, plan.types_fixed))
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

fn describe(target: &dyn Target, plan: &TablePlan, exists: bool) -> TableDesign {
    let table = &plan.scan.table;
    let declared =
        |name: &String| table.columns.iter().find(|column| column.name == *name).map(|column| &column.declared);
    let columns = plan.scan.columns.iter().zip(&plan.target.columns).map(|(from, to)| ColumnDesign {
        source: from.name.clone(),
        source_type: declared(&from.name).cloned().unwrap_or_default(),
        target: to.name.clone(),
        target_type: to.ty.clone(),
    });
    let action = match plan.write {
        _ if !exists => "create",
        Write::Replace => "replace",
        Write::Append => "append",
    };
    TableDesign {
        action: action.to_owned(),
        key: table.key.clone(),
        bytes_estimate: table.bytes,
        columns: columns.collect(),
        ddl: target.ddl(&plan.target),
    }
}
