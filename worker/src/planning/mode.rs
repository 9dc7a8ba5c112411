//! What a table's options ask to be done with its rows.

use lakeferry_common::job::{Deletes, Mode, TableOptions};
use lakeferry_common::rows::OnUnfit;
use lakeferry_common::schema::Column;
use lakeferry_common::source::{Scan, SourceColumn};
use lakeferry_common::target::{ColumnIndex, Merge, Slice, TableSettings, Write};
use lakeferry_common::{Error, Result, cursor};
use lakeferry_sql::Predicate;

use super::past;

pub struct Intent {
    pub write: Write,
    pub key: Vec<String>,
    pub cursor: Option<ColumnIndex>,
    pub settings: TableSettings,
}

impl Intent {
    /// Refuses options that cannot work together, or on this table.
    pub fn new(scan: &Scan, options: &TableOptions) -> Result<Self> {
        let key = if options.key.is_empty() { &scan.table.key } else { &options.key };
        if let Some(missing) = key.iter().find(|name| scan.table.column(name).is_none()) {
            return Err(Error::usage(format!("--key names \"{missing}\", which is not one of its columns")));
        }
        let cursor = options.cursor.as_ref().map(|name| place(&scan.columns, "--cursor", name)).transpose()?;
        if let Some(column) = options.cursor.as_ref().and_then(|name| scan.table.column(name)) {
            cursor::check(column, options.cursor_overlap)?;
        }
        let refuse = |why: &str| Err(Error::usage(why));
        let write = match (options.mode.unwrap_or(Mode::Overwrite), &scan.filter, cursor, scan.limit) {
            (Mode::Overwrite | Mode::Cdc, _, Some(_), _) => {
                return refuse("--cursor needs --mode append or --mode merge");
            }
            (_, _, Some(_), Some(_)) => return refuse("--cursor with --limit would skip the rows that are left out"),
            (Mode::Overwrite, ..) => Write::Replace,
            (Mode::Cdc, _, _, Some(_)) => return refuse("--mode cdc cannot keep to a --limit"),
            (Mode::Cdc, ..) => first_copy(scan, options)?,
            (Mode::Append, None, ..) => Write::Append { reread: None },
            (Mode::Append, Some(filter), None, None) => {
                let columns = as_copied(scan);
                let doing = "--mode append --where also runs the predicate on the target's columns";
                Predicate::parse(filter)?.check_evaluable(&columns).map_err(|error| error.context(doing))?;
                Write::ReplaceSlice(Slice { filter: filter.clone(), columns })
            }
            (Mode::Append, ..) => {
                return refuse(
                    "--mode append --where replaces all the rows that match, so with --cursor or --limit it would \
                     lose some",
                );
            }
            (Mode::Merge, ..) => Write::Merge(merge(scan, options, key, cursor)?),
        };
        let unique = match &write {
            Write::Merge(merge) => Some(merge.key.clone()),
            Write::Replace => scan.table.key.iter().map(|name| place(&scan.columns, "the key", name).ok()).collect(),
            Write::Append { .. } | Write::ReplaceSlice(_) | Write::Change => None,
        };
        let settings = TableSettings { key: unique.unwrap_or_default(), ..table_settings(&scan.columns, options)? };
        Ok(Self { write, key: key.clone(), cursor, settings })
    }
}

/// Only the target can say what such a table is merged by.
pub fn needs_targets_key(scan: &Scan, options: &TableOptions) -> bool {
    options.mode == Some(Mode::Merge) && options.key.is_empty() && scan.table.key.is_empty()
}

/// `columns` are those that are copied, with their names at the source.
pub fn table_settings(columns: &[Column], options: &TableOptions) -> Result<TableSettings> {
    let partition_by = options.partition_by.iter().map(|name| place(columns, "--partition-by", name));
    Ok(TableSettings {
        key: Vec::new(),
        partition_by: partition_by.collect::<Result<_>>()?,
        properties: options.table_properties.clone(),
        deletion_vectors: options.deletion_vectors,
        change_data_feed: options.change_data_feed,
    })
}

/// Of a table whose changes are then followed.
fn first_copy(scan: &Scan, options: &TableOptions) -> Result<Write> {
    if let Some(filter) = &scan.filter {
        let doing = "--mode cdc also runs the predicate on each change";
        Predicate::parse(filter)?.check_evaluable(&scan.table.columns).map_err(|error| error.context(doing))?;
    }
    past::check_names_are_free(scan, options)?;
    Ok(if options.deletes.unwrap_or_default() == Deletes::Hard { Write::Replace } else { Write::Change })
}

fn merge(scan: &Scan, options: &TableOptions, key: &[String], cursor: Option<ColumnIndex>) -> Result<Merge> {
    if key.is_empty() {
        return Err(Error::usage("it has no primary key or unique index to merge by: name its key with --key"));
    }
    let own_key = &scan.table.key;
    let has_own_key =
        !own_key.is_empty() && !scan.table.is_key_claimed && own_key.iter().all(|name| key.contains(name));
    // Values that differ at the source can become equal when they are replaced or retyped.
    let is_exact = !matches!(options.on_unfit, Some(OnUnfit::Null | OnUnfit::Clamp))
        && key.iter().all(|name| !options.types.contains_key(name));
    Ok(Merge {
        key: key.iter().map(|name| place(&scan.columns, "the key", name)).collect::<Result<_>>()?,
        key_is_unique: has_own_key && is_exact,
        newest_by: cursor.filter(|_| !has_own_key),
        reread: None,
        strategy: options.strategy.unwrap_or_default(),
    })
}

fn place(columns: &[Column], option: &str, name: &str) -> Result<ColumnIndex> {
    let found = columns.iter().position(|column| column.name == name);
    found.ok_or_else(|| Error::usage(format!("{option} names \"{name}\", which is not among the columns copied")))
}

fn as_copied(scan: &Scan) -> Vec<SourceColumn> {
    scan.columns.iter().filter_map(|column| scan.table.column(&column.name)).cloned().collect()
}
