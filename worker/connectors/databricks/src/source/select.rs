//! The statements that read and count a scan.

use lakeferry_common::schema::ColumnType;
use lakeferry_common::source::{Filter, Scan, SourceColumn};
use lakeferry_common::{Error, Result};
use lakeferry_sql::Dialect::Databricks;
use lakeferry_sql::Predicate;

use super::describe::{Pin, relation};
use crate::catalog::Catalog;
use crate::types::closest_type;

/// The defaults would use the session's zone, cut times to milliseconds and leave out NULL fields.
const JSON_OPTIONS: &str = "map('timeZone', 'UTC', 'ignoreNullFields', 'false', \
    'timestampFormat', 'yyyy-MM-dd\\'T\\'HH:mm:ss.SSSSSSXXX', 'timestampNTZFormat', 'yyyy-MM-dd\\'T\\'HH:mm:ss.SSSSSS')";

/// If `is_sorted`, every run of it gives each row at the same place. It does not rest on the types
/// that the scan wants, so a widened table is read again from the same result.
pub(super) fn rows(catalog: &Catalog, scan: &Scan, is_sorted: bool) -> Result<String> {
    let mut columns = Vec::new();
    for wanted in &scan.columns {
        let found = scan.table.column(&wanted.name);
        columns.push(found.ok_or_else(|| Error::failed(format!("it has no column \"{}\"", wanted.name)))?);
    }
    // Two values must not get one name.
    let values = columns.iter().enumerate().map(|(place, column)| format!("{} AS c{place}", value(column)));
    let values = if columns.is_empty() { "1".to_owned() } else { Vec::from_iter(values).join(", ") };
    let sql = format!("SELECT {values} {}", from(catalog, scan)?);
    if !is_sorted || columns.is_empty() {
        return Ok(sql);
    }
    // A key is not enforced, so the other columns follow it. Rows that still tie are the same.
    let mut order: Vec<_> = columns.into_iter().enumerate().collect();
    order.sort_by_key(|(_, column)| scan.table.key.iter().position(|part| *part == column.name).unwrap_or(usize::MAX));
    let order: Vec<_> = order.into_iter().map(|(place, column)| rank(&format!("c{place}"), column)).collect();
    Ok(format!("SELECT * FROM ({sql}) AS scanned ORDER BY {}", order.join(", ")))
}

pub(super) fn count(catalog: &Catalog, scan: &Scan) -> Result<String> {
    Ok(format!("SELECT count(*) AS n FROM (SELECT 1 AS one {}) AS scanned", from(catalog, scan)?))
}

fn from(catalog: &Catalog, scan: &Scan) -> Result<String> {
    let render = |filter: &Filter| Predicate::parse(filter)?.render(Databricks, &scan.table.columns);
    let mut conditions = Vec::from_iter(scan.filter.as_ref().map(render).transpose()?);
    // More rows than are new will do, so a bound that cannot be said exactly is left out.
    conditions.extend(scan.since.as_ref().and_then(|since| render(&since.filter).ok()));
    let mut sql = format!("FROM {}", relation(catalog, &scan.table.name, Pin::of(&scan.table)?.as_ref()));
    if !conditions.is_empty() {
        sql += &format!(" WHERE {}", conditions.join(" AND "));
    }
    match scan.limit.map(i32::try_from) {
        Some(Ok(limit)) => Ok(format!("{sql} LIMIT {limit}")),
        Some(Err(_)) => Err(Error::usage(format!("on Databricks, --limit can be {} at most", i32::MAX))),
        None => Ok(sql),
    }
}

/// The column, as text made by the server if no type of ours holds it.
fn value(column: &SourceColumn) -> String {
    let name = Databricks.identifier(&column.name);
    match column.declared.to_lowercase().split(['<', '(', ' ']).next() {
        _ if closest_type(&column.declared).is_some() => name,
        Some("array" | "map" | "struct" | "variant") => format!("to_json({name}, {JSON_OPTIONS})"),
        Some("geometry" | "geography") => format!("st_asewkt({name})"),
        _ => format!("CAST({name} AS STRING)"),
    }
}

/// What to sort by so that no two values tie, as 0 and -0 do, or 'a' and 'A' under a collation.
fn rank(name: &str, column: &SourceColumn) -> String {
    let is_collated = column.declared.to_lowercase().contains("collate");
    match &column.ty {
        ColumnType::Float | ColumnType::Double => format!("CAST({name} AS STRING)"),
        ColumnType::List(element) if matches!(**element, ColumnType::Float | ColumnType::Double) => {
            format!("CAST({name} AS STRING)")
        }
        ColumnType::List(_) if is_collated => format!("CAST(to_json({name}) AS BINARY)"),
        _ if is_collated => format!("CAST({name} AS BINARY)"),
        _ => name.to_owned(),
    }
}
