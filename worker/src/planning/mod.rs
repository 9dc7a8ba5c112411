//! From a job's options and what both ends hold to a table's plan. The same for every connector.

mod evolution;
mod mode;
pub mod selection;

use lakeferry_common::cursor::Position;
use lakeferry_common::ids::{BatchId, BatchNumber, Digest, RunId};
use lakeferry_common::job::{JobSpec, Mode, OnSchemaChange, TableOptions};
use lakeferry_common::protocol::{CursorPlan, Event, RunInfo, TablePlan};
use lakeferry_common::schema::Column;
use lakeferry_common::source::{Moment, Scan};
use lakeferry_common::target::{Existing, Marker, Target, TargetTable, Write};
use lakeferry_common::{Error, Result};

pub use self::mode::Intent;
use self::selection::target_column;

pub struct Planned {
    pub plan: TablePlan,
    pub exists: bool,
    pub events: Vec<Event>,
}

/// `unsettled` is the snapshot, if others' transactions were open at it.
pub fn plan(
    job: &JobSpec,
    run: &RunInfo,
    origin: RunId,
    target: &dyn Target,
    mut scan: Scan,
    unsettled: Option<Moment>,
) -> Result<Planned> {
    let options = job.options_for(&scan.table.name);
    let name = options.target_name(&scan.table.name);
    let Intent { mut write, key, cursor, settings } = Intent::new(&scan, &options)?;
    let renamed = |column: &Column| Column::new(target_column(&column.name, &options), column.ty.clone());
    let prepared = target.prepare(&name, &scan.columns.iter().map(renamed).collect::<Vec<_>>(), &write, &settings)?;
    let existing = prepared.existing.as_ref();
    let previous = existing.and_then(|existing| existing.marker);
    if existing.is_some() && options.mode.is_none() {
        check_may_replace(&target.locate(&name), previous, &scan)?;
    }
    let events = existing.map(|existing| evolution::reconcile(&mut scan, &prepared.names, existing, &options));
    let events = events.transpose()?.unwrap_or_default();

    let cursor = cursor.map(|column| {
        let last = existing.and_then(|existing| existing.position.as_ref()?.get().ok());
        let position = follow(job, run, &options, &mut scan, last, unsettled);
        if let Some(existing) = existing {
            mode::expect_rereads(&mut write, &scan, column, &key, &prepared.names, existing);
        }
        CursorPlan { column, position }
    });
    let keeps_rows = existing.filter(|_| write != Write::Replace);
    let marker = next_marker(job, origin, &options, &scan, previous, keeps_rows);
    let columns = prepared.names.iter().zip(&scan.columns).map(|(name, from)| Column::new(name, from.ty.clone()));
    let plan = TablePlan {
        target: TargetTable { name, columns: columns.collect(), settings, layout: prepared.layout.clone() },
        scan,
        key,
        write,
        previous,
        marker,
        cursor,
        on_unfit: options.on_unfit.unwrap_or_default(),
        types_fixed: existing.is_some() && options.on_schema_change == Some(OnSchemaChange::Stop),
        widened: Vec::new(),
    };
    Ok(Planned { plan, exists: existing.is_some(), events })
}

fn check_may_replace(location: &str, previous: Option<Marker>, scan: &Scan) -> Result<()> {
    let why = match previous.filter(|marker| marker.owned) {
        None => "this job did not create it",
        Some(marker) if scan.limit.is_some() && !marker.sample => "it is a full copy, and --limit would cut it down",
        Some(_) => return Ok(()),
    };
    Err(Error::failed(format!("not replacing {location}, because {why}: give --mode overwrite to replace it")))
}

/// Narrows the scan to what may be new since `last`, and gives the position that this run starts from.
fn follow(
    job: &JobSpec,
    run: &RunInfo,
    options: &TableOptions,
    scan: &mut Scan,
    last: Option<Position>,
    unsettled: Option<Moment>,
) -> Position {
    let cursor = options.cursor.as_ref().and_then(|name| scan.table.column(name));
    let followed = cursor.map(|cursor| (&cursor.name, &cursor.ty));
    let of = Digest::of(&(&job.source_identity, &scan.table.name, followed, &options.filter));
    let last = last.filter(|last| last.of == of);
    scan.since = last.as_ref().zip(cursor).and_then(|(last, cursor)| last.since(cursor, options.cursor_overlap));
    Position { of, highest: last.and_then(|last| last.highest), at: run.started, unsettled }
}

fn next_marker(
    job: &JobSpec,
    origin: RunId,
    options: &TableOptions,
    scan: &Scan,
    previous: Option<Marker>,
    keeps_rows_of: Option<&Existing>,
) -> Marker {
    // Appending other rows, from another source or with another limit, is another run.
    let appends = options.mode == Some(Mode::Append) && options.filter.is_none() && options.cursor.is_none();
    let run = (origin, appends, &job.source_identity, &scan.table.name, scan.limit);
    let starts_afresh = keeps_rows_of.is_none();
    Marker {
        batch: previous.map_or(BatchNumber(1), |previous| previous.batch.next()),
        id: BatchId::random(),
        run: RunId(Digest::of(&run).0),
        rows: 0,
        owned: starts_afresh || previous.is_some_and(|previous| previous.owned),
        sample: scan.limit.is_some() && (starts_afresh || previous.is_some_and(|previous| previous.sample)),
    }
}
