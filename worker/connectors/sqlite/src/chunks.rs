//! Cuts a table into ranges of its rowid, or of the first column of its key if it has no rowid.
//!
//! Sizes come from the table's pages, so neither gaps in the ids nor uneven rows skew them. The
//! ranges meet and the outer two are open, so they hold every row whatever the sizes are.

use lakeferry_common::Result;
use lakeferry_common::json::Opaque;
use lakeferry_common::source::{Chunk, Scan};
use rusqlite::types::{Assign, ValueRef};
use rusqlite::{Connection, OptionalExtension, ToSql, params_from_iter};
use serde::{Deserialize, Serialize};

use crate::catalog::{Storage, qualified};
use crate::fault::Classify;
use crate::hold::database_bytes;

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Range {
    pub from: Option<Bound>,
    pub before: Option<Bound>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Bound {
    Integer(i64),
    /// As bits, which JSON keeps exactly.
    Real(u64),
    Text(String),
    Blob(Vec<u8>),
}

impl Bound {
    fn new(value: ValueRef<'_>) -> Option<Self> {
        match value {
            ValueRef::Null => None,
            ValueRef::Integer(integer) => Some(Self::Integer(integer)),
            ValueRef::Real(real) => Some(Self::Real(real.to_bits())),
            ValueRef::Text(text) => str::from_utf8(text).ok().map(|text| Self::Text(text.into())),
            ValueRef::Blob(bytes) => Some(Self::Blob(bytes.into())),
        }
    }
}

impl ToSql for Bound {
    fn to_sql(&self, parameter: Assign<'_>) -> rusqlite::Result<()> {
        match self {
            Self::Integer(integer) => integer.to_sql(parameter),
            Self::Real(bits) => f64::from_bits(*bits).to_sql(parameter),
            Self::Text(text) => text.to_sql(parameter),
            Self::Blob(bytes) => bytes.to_sql(parameter),
        }
    }
}

/// A run of pages.
#[derive(Clone, Copy, Default)]
struct Extent {
    rows: i64,
    bytes: u64,
}

pub(crate) fn cut(connection: &Connection, scan: &Scan, chunk_bytes: u64) -> Result<Vec<Chunk>> {
    let table = &scan.table.name.table;
    let order = match scan.table.detail.get()? {
        Storage::Ordered(order) if scan.limit.is_none() && database_bytes(connection)? > chunk_bytes => order,
        _ => return Ok(vec![Chunk { range: Opaque::new(&Range::default()), bytes: scan.table.bytes }]),
    };
    let mut extents = extents(connection, table, chunk_bytes).classify()?.into_iter();
    let mut chunks = Vec::new();
    let mut from = None;
    while let Some(Extent { rows, mut bytes }) = extents.next() {
        let before = match extents.len() {
            0 => None,
            _ => bound_after(connection, table, &order, from.as_ref(), rows).classify()?,
        };
        if before.is_none() {
            bytes += extents.by_ref().map(|rest| rest.bytes).sum::<u64>();
        }
        chunks.push(Chunk { range: Opaque::new(&Range { from, before: before.clone() }), bytes: Some(bytes) });
        from = before;
    }
    Ok(chunks)
}

/// At least one. All but the last hold a row or more.
fn extents(connection: &Connection, table: &str, chunk_bytes: u64) -> rusqlite::Result<Vec<Extent>> {
    let sql = "SELECT iif(pagetype = 'leaf', ncell, 0), pgsize FROM temp.dbstat('main') WHERE name = ?1";
    let mut statement = connection.prepare(sql)?;
    let mut pages = statement.query([table])?;
    let mut extents = Vec::new();
    let mut open = Extent::default();
    while let Some(page) = pages.next()? {
        let (rows, bytes): (i64, u32) = page.try_into()?;
        if rows > 0 && open.rows > 0 && open.bytes >= chunk_bytes {
            extents.push(std::mem::take(&mut open));
        }
        open.rows += rows;
        open.bytes += u64::from(bytes);
    }
    extents.push(open);
    Ok(extents)
}

/// The value that comes `rows` rows after `from`, or after the start. It is always above `from`.
fn bound_after(
    connection: &Connection,
    table: &str,
    order: &str,
    from: Option<&Bound>,
    rows: i64,
) -> rusqlite::Result<Option<Bound>> {
    let (condition, offset) = if from.is_some() { (format!("WHERE {order} > ?"), rows - 1) } else { ("".into(), rows) };
    let sql = format!("SELECT {order} FROM {} {condition} ORDER BY {order} LIMIT 1 OFFSET {offset}", qualified(table));
    let found = connection.query_row(&sql, params_from_iter(from), |row| Ok(Bound::new(row.get_ref(0)?)));
    Ok(found.optional()?.flatten())
}
