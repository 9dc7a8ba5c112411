//! Which tables and columns a job's options choose.

use std::collections::{BTreeMap, BTreeSet};

use chrono::{DateTime, Utc};
use lakeferry_common::job::{JobSpec, Pattern, TableOptions};
use lakeferry_common::names::suggestion;
use lakeferry_common::schema::{Column, TableName};
use lakeferry_common::source::{Filter, Listed, Scan, SourceTable, TableKind};
use lakeferry_common::{Error, Result};
use lakeferry_sql::{Dialect, Predicate};

/// Fails if a pattern matches nothing, or no table is left.
pub fn choose_tables(job: &JobSpec, listed: &[Listed]) -> Result<Vec<TableName>> {
    let is_idle = |pattern: &&Pattern| !listed.iter().any(|table| pattern.matches(&table.name));
    let patterns = job.tables.iter().chain(&job.exclude).chain(job.rules.iter().map(|rule| &rule.pattern));
    patterns.filter(is_idle).try_for_each(Pattern::check)?;
    if let Some(idle) = job.tables.iter().find(is_idle) {
        let spell = |table: &Listed| match idle.as_str().contains('.') {
            true => table.name.to_string(),
            false => table.name.table.clone(),
        };
        let names: BTreeSet<_> = listed.iter().map(spell).collect();
        let near = suggestion(idle.as_str(), names.iter().map(String::as_str));
        return Err(Error::usage(format!("no table matches '{}'{near}", idle.as_str())));
    }
    let chosen = match_tables(job, listed);
    if chosen.is_empty() {
        let why = if job.exclude.is_empty() { "the source has none" } else { "--exclude leaves none" };
        return Err(Error::usage(format!("there is no table to copy: {why}")));
    }
    clashes(job, &chosen).into_iter().next().map_or(Ok(chosen), |(_, error)| Err(error))
}

pub fn match_tables(job: &JobSpec, listed: &[Listed]) -> Vec<TableName> {
    let matches = |patterns: &[Pattern], name: &TableName| patterns.iter().any(|pattern| pattern.matches(name));
    let wanted = |table: &&Listed| match &table.kind {
        TableKind::Table => job.tables.is_empty() || matches(&job.tables, &table.name),
        TableKind::View => matches(&job.tables, &table.name),
        TableKind::Partition { of } => {
            matches(&job.tables, &table.name) && !of.iter().any(|parent| matches(&job.tables, parent))
        }
    };
    let chosen = listed.iter().filter(wanted).map(|table| table.name.clone());
    chosen.filter(|name| !matches(&job.exclude, name)).collect()
}

/// The tables whose target an earlier one has.
pub fn clashes(job: &JobSpec, tables: &[TableName]) -> Vec<(TableName, Error)> {
    let (mut taken, mut clashes) = (BTreeMap::new(), Vec::new());
    for table in tables {
        let target = job.options_for(table).target_name(table);
        // Its file systems take two spellings for one directory.
        let fold = |name: &String| if cfg!(target_os = "macos") { name.to_lowercase() } else { name.clone() };
        let other = *taken.entry((fold(&target.schema), fold(&target.table))).or_insert(table);
        if other != table {
            clashes.push((table.clone(), Error::usage(format!(
                "{other} and {table} would both be copied to {target}: give one a target_schema or target_table of its \
                 own in a job file, or leave it out"
            ))));
        }
    }
    clashes
}

/// A column that an option names must be in at least one of the tables that the option applies to.
pub fn check_named_columns(job: &JobSpec, tables: &[(&TableName, Option<&SourceTable>)]) -> Result<()> {
    let scopes = job.rules.iter().map(|rule| (Some(&rule.pattern), &rule.options)).chain([(None, &job.defaults)]);
    for (pattern, options) in scopes.filter(|(_, options)| options.named_columns().next().is_some()) {
        let covered = tables.iter().filter(|(name, _)| pattern.is_none_or(|pattern| pattern.matches(name)));
        // A table that could not be described may be the one that has it.
        let Some(covered) = covered.map(|(_, table)| *table).collect::<Option<Vec<_>>>() else { continue };
        let columns: BTreeSet<_> =
            covered.iter().flat_map(|table| &table.columns).map(|column| &*column.name).collect();
        let unknown = options.named_columns().find(|(_, name)| !covered.is_empty() && !columns.contains(name.as_str()));
        if let Some((option, name)) = unknown {
            let near = suggestion(name, columns);
            return Err(Error::usage(format!(
                "{option} names \"{name}\", but no table that it applies to has such a column{near}"
            )));
        }
    }
    Ok(())
}

/// The rows and columns to read. `now` is what `now()` means in the filter.
pub fn choose_scan(table: SourceTable, options: &TableOptions, now: DateTime<Utc>) -> Result<Scan> {
    let columns = choose_columns(&table, options)?;
    let filter = options.filter.as_ref().map(|text| filter(text, now, &table)).transpose()?;
    Ok(Scan { table, columns, filter, since: None, limit: options.limit })
}

/// A predicate that ignores the time is the same filter on any day, so its chunks can be kept.
fn filter(text: &str, now: DateTime<Utc>, table: &SourceTable) -> Result<Filter> {
    let [timed, timeless] = [now, DateTime::UNIX_EPOCH].map(|now| Filter { text: text.to_owned(), now });
    let predicate = Predicate::parse(&timed)?;
    predicate.check(&table.columns)?;
    let meaning = |predicate: Predicate| predicate.render(Dialect::Postgres, &table.columns);
    let is_timeless = meaning(predicate).is_ok_and(|sql| Predicate::parse(&timeless).and_then(meaning) == Ok(sql));
    Ok(if is_timeless { timeless } else { timed })
}

fn choose_columns(table: &SourceTable, options: &TableOptions) -> Result<Vec<Column>> {
    let mut chosen: Vec<_> =
        table.columns.iter().filter(|column| !options.exclude_columns.contains(&column.name)).collect();
    if !options.columns.is_empty() {
        let place = |name: &String| options.columns.iter().position(|wanted| wanted == name);
        chosen.retain(|column| place(&column.name).is_some());
        chosen.sort_by_key(|column| place(&column.name));
    }
    if chosen.is_empty() {
        return Err(Error::usage("it has no column to copy: leave it out with --exclude"));
    }
    let mut names = BTreeSet::new();
    if let Some(twice) =
        chosen.iter().map(|column| target_column(&column.name, options)).find(|name| !names.insert(*name))
    {
        return Err(Error::usage(format!("--rename-columns gives two columns the name \"{twice}\"")));
    }
    let typed = |name: &String, ty| Column::new(name, options.types.get(name).unwrap_or(ty).clone());
    Ok(chosen.into_iter().map(|column| typed(&column.name, &column.ty)).collect())
}

pub fn target_column<'a>(source: &'a String, options: &'a TableOptions) -> &'a String {
    options.rename_columns.get(source).unwrap_or(source)
}
