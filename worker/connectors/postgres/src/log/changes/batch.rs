//! Sends values from the log back to the server, to ask it about many rows in one query.

use lakeferry_common::{Error, Result};

use super::Undecoded;
use crate::log::message::Cell;
use crate::log::tables::{Attribute, Shape};
use crate::table::quoted;
use crate::wire::{Body, Fault, Reply, Statement, malformed};

pub struct Batch<'a> {
    /// With their places in the table.
    columns: Vec<(usize, &'a Attribute)>,
    rows: Vec<usize>,
    /// For each column, an array of text that is not closed yet.
    arrays: Vec<Vec<u8>>,
    /// The query calls the user's functions, which may rely on the role's own search path.
    pub runs_functions: bool,
}

impl<'a> Batch<'a> {
    pub fn new(shape: &'a Shape, places: impl Iterator<Item = usize>) -> Self {
        let columns: Vec<_> = places.map(|place| (place, &shape.columns[place])).collect();
        Self { arrays: vec![Vec::new(); columns.len()], columns, rows: Vec::new(), runs_functions: false }
    }

    pub fn push(&mut self, row: usize, cells: &[Cell<'_>]) {
        for ((place, _), array) in self.columns.iter().zip(&mut self.arrays) {
            array.push(if self.rows.is_empty() { b'{' } else { b',' });
            let Some(text) = cells[*place].text() else {
                array.extend(b"NULL");
                continue;
            };
            array.push(b'"');
            for byte in text {
                array.extend(matches!(byte, b'"' | b'\\').then_some(b'\\'));
                array.push(*byte);
            }
            array.push(b'"');
        }
        self.rows.push(row);
    }

    /// Selects `outputs` from `sent`, which has the rows under their columns' names and types, and from `others`.
    pub fn ask(
        self,
        changes: &mut Undecoded<'_>,
        outputs: &str,
        others: &str,
        mut on_row: impl FnMut(usize, &mut Body<'_>) -> Result<()>,
    ) -> Result<(), Fault> {
        let Some(last) = self.rows.len().checked_sub(1) else { return Ok(()) };
        let (mut typed, mut sources, mut names) = (String::new(), String::new(), String::new());
        for (index, (_, column)) in self.columns.iter().enumerate() {
            let collate = column.collation.as_ref().map(|name| format!(" COLLATE {name}")).unwrap_or_default();
            typed += &format!(", text{index}::{}{collate} AS {}", column.cast, quoted(&column.name));
            sources += &format!(", pg_catalog.unnest(${}::text[])", index + 1);
            names += &format!(", text{index}");
        }
        // No column of a table can be named `ctid`.
        let mut query = Statement::new(format!(
            "SELECT sent.ctid, {outputs}
             FROM (SELECT ctid{typed}
                   FROM ROWS FROM (pg_catalog.generate_series(0, {last}){sources}) texts (ctid{names}) OFFSET 0) sent
             {others}"
        ));
        for mut array in self.arrays {
            array.push(b'}');
            let invalid = |_| Error::failed("a value is not valid UTF-8: correct it at the source");
            query.parameters.push(String::from_utf8(array).map_err(invalid)?);
        }
        let path = self.runs_functions.then(|| Statement::new("SET LOCAL search_path TO DEFAULT").routine());
        changes.control.read(path.into_iter().chain([query.routine()]).collect(), changes.patience, |_, reply| {
            let Reply::Row(mut values) = reply else { return Ok(()) };
            let index = values.value()?.and_then(|digits| str::from_utf8(digits).ok()?.parse::<usize>().ok());
            on_row(*index.and_then(|index| self.rows.get(index)).ok_or_else(malformed)?, &mut values)
        })
    }
}
