//! Reads and counts a table's rows.

use lakeferry_common::Result;
use lakeferry_common::rows::{Rows, Value};
use lakeferry_common::schema::ColumnType;
use lakeferry_common::source::Scan;
use lakeferry_sql::Dialect::Sqlite;
use lakeferry_sql::Predicate;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, params_from_iter};

use crate::catalog::{Storage, qualified};
use crate::chunks::Range;
use crate::fault::Classify;

pub(crate) fn read(connection: &Connection, scan: &Scan, range: &Range, rows: &mut Rows<'_>) -> Result<()> {
    const NUMBER_BYTES: usize = 8;
    let names: Vec<_> = scan.columns.iter().map(|column| Sqlite.identifier(&column.name)).collect();
    let sql = select(&names.join(", "), scan, range)?;
    tracing::debug!(sql, "reading");
    let mut statement = in_statement(&sql, connection.prepare(&sql))?;
    let mut found = in_statement(&sql, statement.query(params_from_iter(range.from.iter().chain(&range.before))))?;
    while let Some(row) = in_statement(&sql, found.next())? {
        let mut row_bytes = 0;
        for column in 0..names.len() {
            // Each value goes as it is stored, whatever its column declares, and `Rows` judges the fit.
            let (value, bytes) = match row.get_ref_unwrap(column) {
                ValueRef::Null => (Value::Null, 0),
                ValueRef::Integer(integer) => (Value::Int(integer), NUMBER_BYTES),
                ValueRef::Real(real) => (Value::Double(real), NUMBER_BYTES),
                ValueRef::Text(text) => (Value::Text(text), text.len()),
                ValueRef::Blob(blob) => (Value::Binary(blob), blob.len()),
            };
            rows.push(column, value);
            row_bytes += bytes;
        }
        rows.end_row(row_bytes)?;
    }
    Ok(())
}

pub(crate) fn count(connection: &Connection, scan: &Scan) -> Result<u64> {
    let sql = format!("SELECT count(*) FROM ({})", select("1", scan, &Range::default())?);
    tracing::debug!(sql, "counting");
    in_statement(&sql, connection.query_row(&sql, [], |row| row.get(0))).map(i64::unsigned_abs)
}

/// Takes the range's bounds as parameters.
fn select(results: &str, scan: &Scan, range: &Range) -> Result<String> {
    let mut conditions = Vec::new();
    if let Storage::Ordered(order) = scan.table.detail.get()? {
        conditions.extend(range.from.as_ref().map(|_| format!("{order} >= ?")));
        conditions.extend(range.before.as_ref().map(|_| format!("{order} < ?")));
    }
    if let Some(filter) = &scan.filter {
        conditions.push(Predicate::parse(filter)?.render(Sqlite, &scan.table.columns)?);
    }
    if let Some(since) = &scan.since {
        let is_new = Predicate::parse(&since.filter)?.render(Sqlite, &scan.table.columns)?;
        // A number in a column without a type ranks below any text, and a malformed time compares as NULL.
        conditions.push(match scan.table.column(&since.cursor).map(|cursor| (&cursor.ty, &*cursor.declared)) {
            Some((ColumnType::Text, "" | "ANY" | "any")) => {
                format!("({is_new} OR typeof({}) <> 'text')", Sqlite.identifier(&since.cursor))
            }
            Some((ColumnType::Date | ColumnType::Timestamp | ColumnType::TimestampTz, _)) => {
                format!("coalesce({is_new}, 1)")
            }
            _ => is_new,
        });
    }
    let mut sql = format!("SELECT {results} FROM {}", qualified(&scan.table.name.table));
    if scan.filter.is_none() && scan.since.is_none() {
        // SQLite would count through an index, even one whose collation only the application has.
        sql += " NOT INDEXED";
    }
    if !conditions.is_empty() {
        sql += &format!(" WHERE {}", conditions.join(" AND "));
    }
    if let Some(limit) = scan.limit {
        sql += &format!(" LIMIT {}", i64::try_from(limit).unwrap_or(i64::MAX));
    }
    Ok(sql)
}

#[inline]
fn in_statement<T>(sql: &str, result: rusqlite::Result<T>) -> Result<T> {
    result.classify().map_err(|error| if error.message.contains(sql) { error } else { error.context(sql) })
}
