//! What becomes of a table when the source's columns are no longer the target's.

use lakeferry_common::job::{Mode, OnSchemaChange, TableOptions};
use lakeferry_common::protocol::{Event, EventKind};
use lakeferry_common::source::Scan;
use lakeferry_common::target::Existing;
use lakeferry_common::{Error, Result};

use super::selection::target_column;

/// Gives each of the scan's columns a type that holds both its values and the stored ones, and
/// says what changes. `names` are the columns' names in the target.
pub fn reconcile(scan: &mut Scan, names: &[String], existing: &Existing, options: &TableOptions) -> Result<Vec<Event>> {
    let stops = options.on_schema_change == Some(OnSchemaChange::Stop);
    // An overwrite keeps no row, so it takes the source's columns as they are. But a change feed
    // shows the old rows in the new types, which must then hold them.
    let overwrites = options.mode.is_none_or(|mode| matches!(mode, Mode::Overwrite | Mode::Cdc));
    if !stops && overwrites && options.change_data_feed != Some(true) {
        return Ok(Vec::new());
    }
    let mut changes = Vec::new();
    for (column, name) in scan.columns.iter_mut().zip(names) {
        match existing.columns.iter().find(|(stored, _)| stored == name) {
            None => changes.push((name, format!("is new, as {}", column.ty))),
            Some((_, Some(stored))) => {
                column.ty = stored.widened_for(&column.ty);
                changes
                    .extend((column.ty != *stored).then(|| (name, format!("widens from {stored} to {}", column.ty))));
            }
            Some((_, None)) => {
                return Err(Error::failed(format!(
                    "the target's column \"{name}\" has a type that Lakeferry cannot write: leave it out with \
                     --exclude-columns"
                )));
            }
        }
    }
    let at_source =
        |name: &String| scan.table.columns.iter().any(|column| target_column(&column.name, options) == name);
    let dropped =
        existing.columns.iter().map(|(name, _)| name).filter(|name| !names.contains(name) && !at_source(name));
    let fate = if overwrites { "" } else { ", and keeps its values" };
    changes.extend(dropped.map(|name| (name, format!("is not in the source{fate}"))));

    announce(&changes, options)
}

/// Each change is a column's name and what becomes of it. Fails if there is any that the job forbids.
pub fn announce(changes: &[(&String, String)], options: &TableOptions) -> Result<Vec<Event>> {
    let stops = options.on_schema_change == Some(OnSchemaChange::Stop);
    let sentences = changes.iter().map(|(name, change)| format!("the column \"{name}\" {change}"));
    if stops && !changes.is_empty() {
        let changes = sentences.collect::<Vec<_>>().join("; ");
        return Err(Error::failed(format!(
            "its schema has changed: {changes}. --on-schema-change evolve accepts that"
        )));
    }
    let event = |((name, _), sentence): (&(&String, _), String)| Event {
        column: Some((*name).clone()),
        ..Event::new(EventKind::SchemaChanged, sentence)
    };
    Ok(changes.iter().zip(sentences).map(event).collect())
}
