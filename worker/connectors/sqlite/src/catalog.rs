//! Tables, columns, keys and sizes.
//!
//! SQLite's built-in tables are named through `temp`, where no user's table of the same name hides them.

use std::collections::BTreeMap;
use std::path::Path;

use lakeferry_common::ids::Digest;
use lakeferry_common::json::Opaque;
use lakeferry_common::schema::TableName;
use lakeferry_common::source::{Listed, SourceColumn, SourceTable, TableKind};
use lakeferry_common::{Error, Result};
use lakeferry_sql::Dialect::Sqlite;
use rusqlite::{Connection, Params, Row};
use serde::{Deserialize, Serialize};

use crate::fault::Classify;
use crate::hold::database_bytes;
use crate::types::column_type;

const SCHEMA: &str = "main";

/// How a table keeps its rows, which decides how it can be cut.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Storage {
    /// In the order of this SQL expression, which is never NULL.
    Ordered(String),
    /// Columns have taken all three names of the rowid.
    Unordered,
    /// A view or a virtual table.
    Computed,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Form {
    Rowid,
    WithoutRowid,
    View,
    Virtual,
}

pub(crate) fn list(connection: &Connection) -> Result<Vec<Listed>> {
    let listed = |(table, form)| Listed {
        name: TableName::new(SCHEMA, table),
        // A virtual table is most often an index of other tables, and may need a module that we lack.
        kind: if matches!(form, Form::View | Form::Virtual) { TableKind::View } else { TableKind::Table },
    };
    Ok(forms(connection)?.into_iter().map(listed).collect())
}

pub(crate) fn describe(connection: &Connection, path: &Path, names: &[TableName]) -> Result<Vec<Result<SourceTable>>> {
    let forms = forms(connection)?;
    let describe = |name: &TableName| {
        let form = forms.get(&name.table).filter(|_| name.schema == SCHEMA);
        let form = *form.ok_or_else(|| Error::failed(format!("there is no table {name}")))?;
        let columns = columns(connection, &name.table, form)?;
        let storage = storage(connection, &name.table, form, &columns)?;
        // A column that cannot be computed spoils the estimate, but the job may well leave it out.
        let (rows, bytes) = estimate(connection, &name.table, form, &columns, &storage).unwrap_or_default();
        Ok(SourceTable {
            is_key_claimed: false,
            has_usual_text: false,
            name: name.clone(),
            key: key(connection, &name.table)?,
            bytes,
            rows,
            identity: Digest::of(&(path.to_string_lossy(), name, &columns, &storage)),
            detail: Opaque::new(&storage),
            columns,
        })
    };
    Ok(names.iter().map(describe).collect())
}

pub(crate) fn qualified(table: &str) -> String {
    format!("{SCHEMA}.{}", Sqlite.identifier(table))
}

fn query<T, All: FromIterator<T>>(
    connection: &Connection,
    sql: &str,
    parameters: impl Params,
    from_row: impl FnMut(&Row<'_>) -> rusqlite::Result<T>,
) -> Result<All> {
    connection.prepare(sql).and_then(|mut statement| statement.query_map(parameters, from_row)?.collect()).classify()
}

/// Leaves out SQLite's own tables, and the shadow tables that hold a virtual table's insides.
fn forms(connection: &Connection) -> Result<BTreeMap<String, Form>> {
    let sql = "SELECT name, type, wr FROM temp.pragma_table_list
               WHERE schema = 'main' AND type <> 'shadow' AND name NOT GLOB 'sqlite_*'";
    query(connection, sql, [], |row| {
        let form = match (row.get::<_, String>(1)?.as_str(), row.get(2)?) {
            ("view", _) => Form::View,
            ("virtual", _) => Form::Virtual,
            (_, true) => Form::WithoutRowid,
            (_, false) => Form::Rowid,
        };
        Ok((row.get(0)?, form))
    })
}

/// Generated columns are in, and a virtual table's hidden ones are out, as with `SELECT *`.
fn columns(connection: &Connection, table: &str, form: Form) -> Result<Vec<SourceColumn>> {
    let sql = "SELECT name, type FROM temp.pragma_table_xinfo(?1, 'main') WHERE hidden <> 1 ORDER BY cid";
    let mut columns: Vec<(String, String)> = query(connection, sql, [table], |row| row.try_into())?;
    if form == Form::View {
        // The pragma says BLOB for whatever has no one type. A statement tells which really are.
        let statement = connection.prepare(&format!("SELECT * FROM {}", qualified(table))).classify()?;
        for ((_, declared), result) in columns.iter_mut().zip(statement.columns()) {
            if declared == "BLOB" {
                *declared = result.decl_type().unwrap_or_default().into();
            }
        }
    }
    Ok(columns
        .into_iter()
        .map(|(name, declared)| SourceColumn { name, ty: column_type(&declared), declared })
        .collect())
}

fn key(connection: &Connection, table: &str) -> Result<Vec<String>> {
    let primary = "SELECT name FROM temp.pragma_table_xinfo(?1, 'main') WHERE pk > 0 ORDER BY pk";
    let unique = r#"
        SELECT name FROM temp.pragma_index_info((
            SELECT list.name
            FROM temp.pragma_index_list(?1, 'main') AS list
            JOIN temp.pragma_index_info(list.name, 'main') AS part
            LEFT JOIN temp.pragma_table_xinfo(?1, 'main') AS field ON field.cid = part.cid
            WHERE list."unique" AND NOT list.partial
            GROUP BY list.name HAVING count(*) = sum(field."notnull")
            ORDER BY count(*), list.name
        ), 'main') ORDER BY seqno"#;
    let names = |sql| query::<_, Vec<String>>(connection, sql, [table], |row| row.get(0));
    let key = names(primary)?;
    if key.is_empty() { names(unique) } else { Ok(key) }
}

fn storage(connection: &Connection, table: &str, form: Form, columns: &[SourceColumn]) -> Result<Storage> {
    let order = match form {
        Form::View | Form::Virtual => return Ok(Storage::Computed),
        Form::Rowid => {
            let is_free = |name: &&str| !columns.iter().any(|column| column.name.eq_ignore_ascii_case(name));
            ["rowid", "_rowid_", "oid"].into_iter().find(is_free).map(String::from)
        }
        Form::WithoutRowid => {
            let sql = "SELECT name, coll FROM temp.pragma_index_xinfo(?1, 'main') WHERE seqno = 0";
            let (column, collation): (String, String) =
                connection.query_row(sql, [table], |row| row.try_into()).classify()?;
            Some(format!("{} COLLATE {}", Sqlite.identifier(&column), Sqlite.identifier(&collation)))
        }
    };
    Ok(order.map_or(Storage::Unordered, Storage::Ordered))
}

/// Rows and bytes, from the first rows and the span of the rowids, so that no large table is walked.
fn estimate(
    connection: &Connection,
    table: &str,
    form: Form,
    columns: &[SourceColumn],
    storage: &Storage,
) -> Result<(Option<u64>, Option<u64>)> {
    const SAMPLED_ROWS: u64 = 200;
    if *storage == Storage::Computed {
        return Ok((None, None));
    }
    let table = qualified(table);
    let length = |column: &SourceColumn| format!("ifnull(octet_length({}), 0)", Sqlite.identifier(&column.name));
    let lengths = columns.iter().map(length).collect::<Vec<_>>().join(", ");
    let sizes: Vec<u64> =
        query(connection, &format!("SELECT {lengths} FROM {table} LIMIT {SAMPLED_ROWS}"), [], |row| {
            (0..columns.len()).map(|column| Ok(u64::from(row.get::<_, u32>(column)?) + 1)).sum()
        })?;
    let (rows, bytes) = (sizes.len() as u64, sizes.iter().sum());
    if rows < SAMPLED_ROWS {
        return Ok((Some(rows), Some(bytes)));
    }
    let (Form::Rowid, Storage::Ordered(rowid)) = (form, storage) else { return Ok((None, None)) };
    let ends = format!("SELECT (SELECT min({rowid}) FROM {table}), (SELECT max({rowid}) FROM {table})");
    let (first, last): (i64, i64) = connection.query_row(&ends, [], |row| row.try_into()).classify()?;
    let row_bytes = bytes / rows;
    let rows = last.abs_diff(first).saturating_add(1).min(database_bytes(connection)? / row_bytes);
    Ok((Some(rows), Some(rows * row_bytes)))
}
