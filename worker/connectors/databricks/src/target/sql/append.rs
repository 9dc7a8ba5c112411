//! Adding rows: all of them, those that are new, or in place of a slice.

use lakeferry_common::target::{Reread, Slice};
use lakeferry_common::{Error, Result};
use lakeferry_sql::{Dialect, Predicate};

use super::{CALENDAR, Sides, Statements, count_if, list, of, pattern};
use crate::target::names::{literal, quoted};
use crate::types::sql_type;

/// `COPY INTO` skips the files that it has loaded.
pub fn all(sides: &Sides<'_>) -> Statements {
    let value = |place: usize| {
        let column = &sides.columns[place];
        format!("CAST(c{place} AS {}) AS {}", sql_type(&column.ty), quoted(&column.name))
    };
    let publish = format!(
        "COPY INTO {} FROM (SELECT {} FROM {}) FILEFORMAT = PARQUET PATTERN = {} FORMAT_OPTIONS ('ignoreMissingFiles' = 'false', '{}' = '{}')",
        sides.name,
        list(&sides.own(), value),
        literal(&sides.folder),
        literal(&pattern(&sides.files.names)),
        CALENDAR.0,
        CALENDAR.1,
    );
    Statements { counts: inserts(&sides.batch()), publish, first_rows: sides.batch() }
}

/// Brings each row up to the number of copies that the table is to have, so a repeat finds none lacking.
/// The gate carries the reread's highest value, if it has one.
pub fn unread(sides: &Sides<'_>, Reread { cursor, highest, identity }: &Reread) -> Statements {
    let (batch, own, by) = (sides.batch(), sides.own(), of("s", identity));
    let same = sides.equal(identity, &[sides.files]);
    let copies = |at_base| {
        let (stored, by) = (sides.stored(at_base), of("t", identity));
        format!("(SELECT {by}, count(*) AS copies FROM {stored} t LEFT SEMI JOIN {batch} s ON {same} GROUP BY {by})")
    };
    let numbered =
        format!("(SELECT s.*, row_number() OVER (PARTITION BY {by} ORDER BY s.c{cursor}) AS place FROM {batch} s)");
    // The job has brought no row past the highest value, so the table's equals of those are someone else's.
    let placed = match highest {
        None => numbered,
        Some(_) => format!(
            "(SELECT {}, s.place + CASE WHEN s.c{cursor} > g.c0 THEN coalesce(t.copies, 0) ELSE 0 END AS place \
             FROM {numbered} s CROSS JOIN {} g LEFT JOIN {} t ON {same})",
            of("s", &own),
            sides.gate(),
            copies(true),
        ),
    };
    let values = of("s", &own);
    let new = format!(
        "SELECT {values} FROM {placed} s LEFT JOIN {} t ON {same} WHERE s.place > coalesce(t.copies, 0)",
        copies(false)
    );
    let publish = format!("INSERT INTO {} ({}) {new}", sides.name, sides.names(&own));
    Statements { counts: inserts(&format!("({new})")), publish, first_rows: batch }
}

/// Its counts have `outside`: the batch's rows that do not match.
pub fn slice(sides: &Sides<'_>, slice: &Slice) -> Result<Statements> {
    let predicate = Predicate::parse(&slice.filter)?;
    let used = predicate.columns(&slice.columns)?;
    if let Some(renamed) = used
        .iter()
        .map(|it| (&slice.columns[*it].name, &sides.columns[*it].name))
        .find(|(from, to)| from.to_lowercase() != to.to_lowercase())
    {
        return Err(Error::usage(format!(
            "--where uses \"{}\", which the table has as \"{}\": a slice needs one name for both",
            renamed.0, renamed.1
        )));
    }
    let (matches, own, all) = (predicate.render(Dialect::Databricks, &slice.columns)?, sides.own(), sides.all());
    let named = |rows: String| {
        format!("(SELECT {} FROM {rows} s) r", list(&own, |it| format!("s.c{it} AS {}", quoted(all[it].0))))
    };
    let counts = format!(
        "SELECT * FROM (SELECT count(*) AS inserted, 0 AS updated, {} FROM {}) a CROSS JOIN (SELECT {} FROM {}) b",
        count_if(&format!("NOT coalesce({matches}, false)"), "outside"),
        named(sides.batch()),
        count_if(&matches, "deleted"),
        named(sides.stored(false)),
    );
    // Only recent warehouses take a list of columns here.
    let in_order: Vec<_> = match sides.table.filter(|table| !table.columns.is_empty()) {
        Some(table) => table.names().filter_map(|name| all.iter().position(|(other, _)| *other == name)).collect(),
        None => own.clone(),
    };
    let rows = format!("(SELECT {} FROM {} s)", sides.padded(&own), sides.batch());
    let values = list(&in_order, |it| format!("s.c{it} AS {}", quoted(all[it].0)));
    let publish = format!("INSERT INTO {} REPLACE WHERE {matches} SELECT {values} FROM {rows} s", sides.name);
    Ok(Statements { counts, publish, first_rows: sides.batch() })
}

fn inserts(rows: &str) -> String {
    format!("SELECT count(*) AS inserted, 0 AS updated, 0 AS deleted FROM {rows} s")
}
