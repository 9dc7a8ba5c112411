//! The net effect of a change log: rows to take out by value, and rows to add.

use lakeferry_common::schema::ColumnType;
use lakeferry_common::target::ColumnIndex;

use super::{Sides, Statements, count_if, list, of};
use crate::target::stage::Files;

pub struct Deletes<'a> {
    pub files: &'a Files,
    pub by: &'a [ColumnIndex],
}

/// A row replaces the one with its key. Its counts have `found`, the deletes that take a row out, and
/// `twice`, the keys that the table has more than once. Only `swaps` can mend those.
pub fn keyed(sides: &Sides<'_>, Deletes { files, by }: &Deletes<'_>, swaps: bool) -> Statements {
    let (own, key, both) = (sides.own(), of("s", by), [sides.files, *files]);
    let changes = format!(
        "(SELECT false AS gone, {} FROM {} s UNION ALL SELECT true AS gone, {} FROM {} s)",
        of("s", &own),
        sides.batch(),
        sides.padded(by),
        sides.staged(files, by),
    );
    let (stored, same) = (sides.stored(false), sides.equal(by, &both));
    let counts = format!(
        "SELECT {}, {}, coalesce(sum(CASE WHEN gone OR matched = 0 THEN matched ELSE matched - 1 END), 0) AS deleted, {}, {} \
         FROM (SELECT s.gone, count(t.present) AS matched FROM {changes} s LEFT JOIN {stored} t ON {same} GROUP BY s.gone, {key}) k",
        count_if("NOT gone AND matched = 0", "inserted"),
        count_if("NOT gone AND matched > 0", "updated"),
        count_if("gone AND matched > 0", "found"),
        count_if("matched > 1", "twice"),
    );
    let publish = match swaps {
        true => sides.swap(by, &both, &changes, &sides.batch()),
        false => format!(
            "MERGE INTO {} t USING {changes} s ON {} WHEN MATCHED AND s.gone THEN DELETE WHEN MATCHED THEN UPDATE SET {} \
             WHEN NOT MATCHED AND NOT s.gone THEN INSERT ({}) VALUES ({})",
            sides.name,
            sides.matches(by, &both),
            list(&own, |place| format!("{} = s.c{place}", sides.in_table(place))),
            sides.names(&own),
            of("s", &own),
        ),
    };
    Statements { counts, publish, first_rows: sides.batch() }
}

/// Each delete takes out one of its equals. A statement cannot pick one of several, so it takes out all that are
/// touched and puts back those that stay, as they were before it. That also makes it safe to repeat.
pub fn counted(sides: &Sides<'_>, Deletes { files, by }: &Deletes<'_>) -> Statements {
    let (own, values, both) = (of("s", &sides.own()), of("s", by), [sides.files, *files]);
    let (deletes, batch, same) = (sides.staged(files, by), sides.batch(), sides.equal(by, &both));
    let touched = format!("(SELECT {values} FROM {deletes} s UNION SELECT {values} FROM {batch} s)");
    let (added, grouped, equal) = match spelling(sides, by) {
        Some(spelling) => (format!(", {spelling} AS spelling"), ", spelling", " AND t.spelling = s.spelling"),
        None => (String::new(), "", ""),
    };
    let going = format!(
        "(SELECT {values}{grouped}, count(*) AS going FROM (SELECT *{added} FROM {deletes} s) s GROUP BY {values}{grouped})"
    );
    let stored = format!("(SELECT t.* FROM {} t LEFT SEMI JOIN {touched} s ON {same})", sides.stored(true));
    let numbered = format!(
        "(SELECT *, row_number() OVER (PARTITION BY {values}{grouped} ORDER BY present) AS place FROM (SELECT *{added} FROM {stored} s) s)"
    );
    let old =
        format!("(SELECT t.*, coalesce(s.going, 0) AS going FROM {numbered} t LEFT JOIN {going} s ON {same}{equal})");
    let [deleted, found] = ["deleted", "found"].map(|name| count_if("place <= going", name));
    let counts = format!("SELECT {} AS inserted, 0 AS updated, {deleted}, {found} FROM {old} s", sides.files.rows);
    let new = format!("(SELECT {own} FROM {old} s WHERE s.place > s.going UNION ALL SELECT {own} FROM {batch} s)");
    Statements { counts, publish: sides.swap(by, &both, &touched, &new), first_rows: batch }
}

/// The floats of a row of `s` as text, since nothing else tells 0 from -0.
fn spelling(sides: &Sides<'_>, places: &[ColumnIndex]) -> Option<String> {
    let is_float = |ty: &ColumnType| matches!(ty, ColumnType::Float | ColumnType::Double);
    let has_floats = |place: &&ColumnIndex| match &sides.columns[**place].ty {
        ColumnType::List(element) => is_float(element),
        ty => is_float(ty),
    };
    let floats: Vec<_> = places.iter().filter(has_floats).copied().collect();
    (!floats.is_empty())
        .then(|| format!("concat_ws(' ', {})", list(&floats, |place| format!("CAST(s.c{place} AS STRING)"))))
}
