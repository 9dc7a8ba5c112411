//! From a job's options and what both ends hold to a table's plan. The same for every connector.

pub mod evolution;
mod matching;
mod mode;
pub mod past;
pub mod selection;

use lakeferry_common::cursor::Position;
use lakeferry_common::ids::{BatchId, BatchNumber, Digest, RunId};
use lakeferry_common::job::{Deletes, JobSpec, Mode, OnSchemaChange, TableOptions};
use lakeferry_common::protocol::{CopyPoint, CursorPlan, Event, RunInfo, TablePlan};
use lakeferry_common::schema::Column;
use lakeferry_common::source::{Filter, Moment, Scan};
use lakeferry_common::target::{Existing, Marker, Target, TargetTable, Write};
use lakeferry_common::{Error, Result};
use lakeferry_sql::Predicate;

use self::matching::Sides;
pub use self::mode::{Intent, needs_targets_key, table_settings};
use self::selection::target_column;

pub struct Planned {
    pub plan: TablePlan,
    pub exists: bool,
    /// The table has a place in the log, and is to go on from it.
    pub is_followed: bool,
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
    point: Option<CopyPoint>,
) -> Result<Planned> {
    let mut options = job.options_for(&scan.table.name);
    let name = options.target_name(&scan.table.name);
    if needs_targets_key(&scan, &options) {
        let copied_as = |stored: &String| {
            let is_same = |it: &&Column| target_column(&it.name, &options).to_lowercase() == stored.to_lowercase();
            scan.columns.iter().find(is_same).map(|column| column.name.clone())
        };
        options.key = target.key(&name)?.iter().map(copied_as).collect::<Option<_>>().unwrap_or_default();
    }
    let Intent { mut write, key, cursor, settings } = Intent::new(&scan, &options)?;
    let renamed = |column: &Column| Column::new(target_column(&column.name, &options), column.ty.clone());
    let prepared = target.prepare(&name, &scan.columns.iter().map(renamed).collect::<Vec<_>>(), &write, &settings)?;
    let existing = prepared.existing.as_ref();
    let previous = existing.and_then(|existing| existing.marker);
    if existing.is_some() && options.mode.is_none() {
        check_may_replace(&target.locate(&name), previous, &scan)?;
    }
    if let Some(existing) = existing.filter(|_| options.mode != Some(Mode::Overwrite)) {
        check_may_take_over(&target.locate(&name), existing, &scan, &options)?;
        if let Some(point) = point
            .as_ref()
            .filter(|_| Some(past::kept_in(existing, &scan, &options)) == options.deletes && write == Write::Change)
        {
            past::read_as_stored(&mut scan, existing, point, &prepared.names);
        }
    }
    let reconciled = existing.filter(|_| write != Write::Change);
    let events = reconciled.map(|existing| evolution::reconcile(&mut scan, &prepared.names, existing, &options));
    let events = events.transpose()?.unwrap_or_default();

    let stored_columns = existing.map_or(scan.columns.len(), |existing| existing.columns.len());
    let cursor = cursor.map(|column| {
        let last = existing.and_then(|existing| existing.position.as_ref()?.get().ok());
        CursorPlan { column, position: follow(job, run, &options, &mut scan, last, unsettled, stored_columns) }
    });
    let sides = Sides { scan: &scan, names: &prepared.names, existing };
    if let Some(cursor) = &cursor {
        sides.expect_rereads(&mut write, cursor.column, &key, &cursor.position);
    }
    let mut fixed_types = sides.check(&write)?;
    if existing.is_some() && options.on_schema_change == Some(OnSchemaChange::Stop) {
        fixed_types = (0..scan.columns.len()).collect();
    }
    let keeps_rows = existing.filter(|_| !matches!(write, Write::Replace | Write::Change));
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
        point,
        on_unfit: options.on_unfit.unwrap_or_default(),
        fixed_types,
        widened: Vec::new(),
    };
    let position = existing.and_then(past::position_of);
    Ok(Planned { plan, exists: existing.is_some(), is_followed: options.follows_log() && position.is_some(), events })
}

fn check_may_replace(location: &str, previous: Option<Marker>, scan: &Scan) -> Result<()> {
    let why = match previous.filter(|marker| marker.owned) {
        None => "this job did not create it",
        Some(marker) if scan.limit.is_some() && !marker.sample => "it is a full copy, and --limit would cut it down",
        Some(_) => return Ok(()),
    };
    Err(Error::failed(format!("not replacing {location}, because {why}: give --mode overwrite to replace it")))
}

fn check_may_take_over(location: &str, existing: &Existing, scan: &Scan, options: &TableOptions) -> Result<()> {
    let kept = past::kept_in(existing, scan, options);
    let replaces = options.mode.is_none_or(|mode| mode == Mode::Cdc);
    let why = if options.take_over || existing.rows == 0 {
        return Ok(());
    } else if replaces && !existing.marker.is_some_and(|marker| marker.owned) {
        "it has rows, and this job did not create it"
    } else if kept != Deletes::Hard && Some(kept) != options.deletes {
        "it holds the past that another --deletes has kept"
    } else {
        return Ok(());
    };
    let option = if options.follows_log() { "--take-over" } else { "--mode overwrite" };
    let verb = if replaces { "replacing" } else { "writing to" };
    Err(Error::failed(format!("not {verb} {location}, because {why}: give {option} to replace it")))
}

/// Narrows the scan to what may be new since `last`, and gives the position that this run starts from.
fn follow(
    job: &JobSpec,
    run: &RunInfo,
    options: &TableOptions,
    scan: &mut Scan,
    last: Option<Position>,
    unsettled: Option<Moment>,
    stored_columns: usize,
) -> Position {
    let cursor = options.cursor.as_ref().and_then(|name| scan.table.column(name));
    let followed = cursor.map(|cursor| (&cursor.name, &cursor.ty));
    // With `now()` in the filter, a row can come to match it long after its cursor value was passed.
    let others_than_cursor = |filter: &&Filter| {
        let used = Predicate::parse(filter).and_then(|predicate| predicate.columns(&scan.table.columns));
        !used.is_ok_and(|used| used.iter().all(|place| Some(&scan.table.columns[*place]) == cursor))
    };
    let now = scan.filter.as_ref().filter(others_than_cursor).map(|filter| filter.now);
    let of = Digest::of(&(&job.source_identity, &scan.table.name, followed, &options.filter, now));
    let old_columns = last.as_ref().map_or(stored_columns, |last| last.old_columns);
    let last = last.filter(|last| last.of == of);
    scan.since = last.as_ref().zip(cursor).and_then(|(last, cursor)| last.since(cursor, options.cursor_overlap));
    Position { of, highest: last.and_then(|last| last.highest), at: run.started, unsettled, old_columns }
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
