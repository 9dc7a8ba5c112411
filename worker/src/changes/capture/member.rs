//! What a job's options make of a table that the source can follow.

use lakeferry_common::ids::{Digest, StreamId};
use lakeferry_common::job::{Deletes, OnMissingRow, TableOptions};
use lakeferry_common::log::{ColumnIds, Followed};
use lakeferry_common::schema::Column;
use lakeferry_common::source::{Filter, Scan, SourceColumn};
use lakeferry_common::{Error, Result};
use lakeferry_sql::Predicate;

use crate::changes::backlog::{LogColumn, Member};
use crate::planning::Intent;

/// Of all the options that decide which rows and values a table has.
pub fn digest(options: &TableOptions, filter: Option<&Filter>) -> Digest {
    let columns = (&options.columns, &options.exclude_columns, &options.types, &options.rename_columns);
    let target = (&options.target_schema, &options.target_table, &options.partition_by);
    let rules = (options.on_unfit.unwrap_or_default(), options.deletes.unwrap_or_default());
    Digest::of(&(filter, &options.key, columns, target, rules))
}

/// Of a new stream.
pub fn member(followed: Followed, ids: &ColumnIds, scan: &Scan, options: &TableOptions) -> Result<Member> {
    Intent::new(scan, options)?;
    let id = |name: &String| ids.of(&followed.table, name);
    let columns = scan.columns.iter().filter_map(|it| Some(LogColumn { id: id(&it.name)?, column: it.clone() }));
    let used = |filter| Predicate::parse(filter)?.columns(&followed.table.columns);
    let used = scan.filter.as_ref().map(used).transpose()?;
    let (key, is_key_claimed) = choose_key(&followed, scan, options)?;
    let member = Member {
        stream: StreamId::random(),
        why: followed.why.clone(),
        columns: columns.collect(),
        key: key.iter().filter_map(id).collect(),
        is_key_claimed,
        filtered_by: used.map(|places| places.into_iter().map(|place| ids.all[place]).collect()),
        excluded: Vec::new(),
        followed,
    };
    if !member.is_multiset() {
        check_key_types(scan, &key)?;
    }
    if options.on_missing_row == Some(OnMissingRow::Stop) && !member.knows_past() {
        return Err(Error::usage(
            "--on-missing-row stop cannot tell a missing row from one that enters the filter, unless the table has \
             REPLICA IDENTITY FULL or the filter uses only its key",
        ));
    }
    Ok(member)
}

/// Two keys that `--type` makes the same would be taken for one row. A number or time fits exactly, or is unfit.
fn check_key_types(scan: &Scan, key: &[String]) -> Result<()> {
    let keeps_apart = |column: &Column| {
        let is_exact =
            |own: &SourceColumn| column.ty.holds(&own.ty) || (column.ty.is_exact_scale() && !own.is_characters());
        scan.table.column(&column.name).is_some_and(is_exact)
    };
    match scan.columns.iter().find(|column| key.contains(&column.name) && !keeps_apart(column)) {
        None => Ok(()),
        Some(Column { name, ty, .. }) => Err(Error::usage(format!(
            "rows are matched by \"{name}\", and two of its values could be the same as {ty}: give it no --type, or a \
             wider one"
        ))),
    }
}

/// Also says whether only the user's word makes it unique.
fn choose_key(followed: &Followed, scan: &Scan, options: &TableOptions) -> Result<(Vec<String>, bool)> {
    let (own, asked) = (&followed.key, &options.key);
    let is_copied = |key: &[String]| key.iter().all(|name| scan.columns.iter().any(|column| column.name == *name));
    let is_own = asked.is_empty() || (asked.len() == own.len() && own.iter().all(|name| asked.contains(name)));
    if is_own && is_copied(own) {
        Ok((own.clone(), false))
    } else if !followed.has_whole_rows {
        Err(Error::usage(format!(
            "the log names its rows by {}, so those columns must be copied, and must be its --key if it has one",
            own.join(", ")
        )))
    } else if is_own || options.deletes != Some(Deletes::Soft) {
        // Matching whole rows gives the same table. Only soft deletes must know a row from its successor.
        Ok((Vec::new(), false))
    } else if is_copied(asked) {
        Ok((asked.clone(), true))
    } else {
        Err(Error::usage("--key names a column that is not among the columns copied"))
    }
}
