//! Tells of updates whose rows the target lacked.

use std::collections::BTreeMap;

use arrow::array::{Array, AsArray};
use lakeferry_common::batches::Spill;
use lakeferry_common::batches::keys::KeyIndex;
use lakeferry_common::ids::{BatchId, Digest};
use lakeferry_common::protocol::{Event, EventKind};
use lakeferry_common::schema::ColumnType;
use lakeferry_common::target::TargetTable;
use lakeferry_common::widen::widen;
use lakeferry_common::{Error, Result, json};

use super::commits::Committer;
use crate::changes::backlog::MISSING;
use crate::changes::net_effect::Rules;
use crate::changes::rows::pick;

pub fn repaired(rules: &Rules, table: &TargetTable, missing: &Spill) -> Result<Event> {
    let message =
        format!("updated rows were missing from the target, and were put back{}", first(rules, table, missing)?);
    Ok(Event { count: Some(missing.rows()), ..Event::new(EventKind::Repaired, message) })
}

/// Saves the rows, and gives the error that fails their table.
pub fn stop(committer: &Committer<'_>, rules: &Rules, table: &TargetTable, missing: &Spill) -> Result<Error> {
    let shelf = committer.target.shelf(MISSING)?;
    let label: String =
        table.name.to_string().chars().filter(|c| c.is_ascii_alphanumeric() || "._".contains(*c)).collect();
    let name = format!("{}-{label}-{}.jsonl", Digest::of(&table.name).short(), BatchId::random());
    let mut file = shelf.upload(&name, 0);
    for columns in missing.batches() {
        let columns = columns?.iter().map(|values| widen(values, &ColumnType::Text)).collect::<Result<Vec<_>>>()?;
        for row in 0..columns[0].len() {
            let values =
                columns.iter().map(|values| values.is_valid(row).then(|| values.as_string::<i32>().value(row)));
            let line: BTreeMap<_, _> = table.columns.iter().map(|column| &column.name).zip(values).collect();
            file.write(&json::encode(&line)).and_then(|()| file.write(b"\n"))?;
        }
    }
    file.finish()?;
    Ok(Error::failed(format!(
        "{} updated rows are missing from the target{}. Their changes are saved in {}. Put the rows back with \
         --on-missing-row repair, or recopy the table with `lakeferry job resync`",
        missing.rows(),
        first(rules, table, missing)?,
        shelf.locate(&name)
    )))
}

fn first(rules: &Rules, table: &TargetTable, missing: &Spill) -> Result<String> {
    let Some(columns) = missing.batches().next().filter(|_| !rules.key.is_empty()) else { return Ok(String::new()) };
    let mut keys = KeyIndex::exact(0);
    keys.insert(&pick(&columns?, &rules.key))?;
    Ok(format!("; the first has {}", keys.show(0, rules.key.iter().map(|place| table.columns[*place].name.as_str()))?))
}
