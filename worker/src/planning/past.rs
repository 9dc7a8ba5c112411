//! The two columns in which a table keeps the rows that the source no longer has.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, TimestampMicrosecondArray};
use lakeferry_common::ids::ColumnId;
use lakeferry_common::job::{Deletes, TableOptions};
use lakeferry_common::protocol::{CopyPoint, FollowPosition};
use lakeferry_common::schema::{Column, ColumnType};
use lakeferry_common::source::Scan;
use lakeferry_common::target::Existing;
use lakeferry_common::{Error, Result};

use super::selection::target_column;

/// They are the table's last. In both, the second is NULL in just the rows that the source has.
pub fn past_columns(deletes: Deletes) -> Vec<Column> {
    let time = |name| Column::new(name, ColumnType::TimestampTz);
    match deletes {
        Deletes::Hard => Vec::new(),
        Deletes::Soft => vec![Column::new("_deleted", ColumnType::Boolean), time("_deleted_at")],
        Deletes::History => vec![time("_valid_from"), time("_valid_to")],
    }
}

/// Their values, for rows that began and perhaps ended at these times.
pub fn past_values(deletes: Deletes, spans: impl Iterator<Item = (i64, Option<i64>)> + Clone) -> Vec<ArrayRef> {
    let times = |times: TimestampMicrosecondArray| Arc::new(times.with_timezone("UTC")) as ArrayRef;
    let ends = || times(spans.clone().map(|(_, end)| end).collect());
    match deletes {
        Deletes::Hard => Vec::new(),
        Deletes::Soft => vec![Arc::new(BooleanArray::from_iter(spans.clone().map(|it| it.1.is_some()))), ends()],
        Deletes::History => vec![times(spans.clone().map(|(start, _)| Some(start)).collect()), ends()],
    }
}

pub fn check_names_are_free(scan: &Scan, options: &TableOptions) -> Result<()> {
    match past_columns(options.deletes.unwrap_or_default()).iter().find(|column| is_copied(column, scan, options)) {
        Some(taken) => Err(Error::usage(format!(
            "--deletes adds a column \"{}\", which it already has: rename that with --rename-columns",
            taken.name
        ))),
        None => Ok(()),
    }
}

/// Which past this job has kept in the table. If its position is void, the columns tell.
pub fn kept_in(existing: &Existing, scan: &Scan, options: &TableOptions) -> Deletes {
    let is_added = |column: &Column| {
        existing.columns.contains(&(column.name.clone(), Some(column.ty.clone()))) && !is_copied(column, scan, options)
    };
    let by_columns = [Deletes::Soft, Deletes::History].into_iter().find(|it| past_columns(*it).iter().all(is_added));
    let kept = position_of(existing).map(|position| position.deletes).or(by_columns);
    kept.filter(|_| existing.marker.is_some_and(|marker| marker.owned)).unwrap_or_default()
}

pub fn position_of(existing: &Existing) -> Option<FollowPosition> {
    existing.position.as_ref()?.get().ok()
}

/// The source's id for each of the table's first columns. If the source's table was made anew, the copy's columns
/// are matched by their `names` in the target.
pub fn stored_ids(existing: &Existing, point: &CopyPoint, names: &[String]) -> Vec<Option<ColumnId>> {
    let stored: Vec<_> = existing.columns.iter().map(|(name, _)| name.as_str()).collect();
    let by_name = |name: &&str| Some(point.ids[names.iter().position(|other| other == name)?]);
    match position_of(existing).filter(|it| it.columns.origin == point.origin).and_then(|it| it.columns.ids(&stored)) {
        Some(ids) => ids.into_iter().map(Some).collect(),
        None => stored.iter().map(by_name).collect(),
    }
}

/// A table that keeps its past never narrows, so what it has as text is read as the source's own text.
pub fn read_as_stored(scan: &mut Scan, existing: &Existing, point: &CopyPoint, names: &[String]) {
    let stored = stored_ids(existing, point, names).into_iter().zip(&existing.columns);
    let texts: Vec<_> = stored.filter(|(_, (_, ty))| *ty == Some(ColumnType::Text)).filter_map(|(id, _)| id).collect();
    for (column, _) in scan.columns.iter_mut().zip(&point.ids).filter(|(_, id)| texts.contains(id)) {
        column.ty = ColumnType::Text;
    }
}

fn is_copied(wanted: &Column, scan: &Scan, options: &TableOptions) -> bool {
    scan.columns.iter().any(|column| target_column(&column.name, options).eq_ignore_ascii_case(&wanted.name))
}
