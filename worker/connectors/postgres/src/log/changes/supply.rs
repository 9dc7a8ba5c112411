//! Asks the server for what the log lacks: values that an update left out, and generated columns.

use std::collections::{BTreeMap, BTreeSet};

use lakeferry_common::log::Operation;
use lakeferry_common::{Error, ErrorKind, Result};

use super::Undecoded;
use super::encoding::Converted;
use super::piece::Piece;
use crate::log::message::Cell;
use crate::log::position::Visible;
use crate::log::tables::{Attribute, Definition, Shape};
use crate::select;
use crate::table::quoted;
use crate::wire::{Reply, Statement, malformed};

#[derive(Default)]
pub struct Supplied {
    converted: Converted,
    /// By row and place.
    values: BTreeMap<(usize, usize), Value>,
}

enum Value {
    Known(Option<Vec<u8>>),
    Unchanged,
}

/// Some values of some rows, as one array of text for each column.
struct Batch<'a> {
    columns: Vec<(usize, &'a Attribute)>,
    rows: Vec<usize>,
    arrays: Vec<Vec<u8>>,
}

impl Supplied {
    /// Needs no round trip for most pieces. `wanted` are places in the table.
    pub fn gather(changes: &mut Undecoded<'_>, wanted: &[usize], look_up: bool) -> Result<Self> {
        let shape = &changes.definition.memory.shape;
        let (computed, sent): (BTreeSet<_>, BTreeSet<_>) =
            wanted.iter().partition(|place| shape.columns[**place].computed_by().is_some());
        let inputs: Vec<_> = computed.iter().map(|place| inputs(shape, *place)).collect();
        let mut supplied = Self::default();
        if changes.encoding.needs_converting() {
            let key = shape.key.iter().filter_map(|number| shape.place(*number));
            supplied
                .convert(changes, &inputs.iter().flatten().copied().chain(key).chain(sent.iter().copied()).collect())?;
        }
        if look_up || inputs.iter().any(|inputs| inputs.len() > 1) {
            supplied.look_up(changes, &if look_up { sent } else { BTreeSet::new() }, &inputs)?;
        }
        for (place, inputs) in computed.into_iter().zip(inputs) {
            supplied.compute(changes, place, inputs)?;
        }
        Ok(supplied)
    }

    #[inline]
    pub fn for_each_row<'a>(
        &'a self,
        piece: &'a Piece,
        definition: &'a Definition,
        mut on_row: impl FnMut(usize, &[Cell<'a>]) -> Result<()>,
    ) -> Result<()> {
        let mut values = self.values.iter().peekable();
        let convert = |_, text| match self.converted.is_empty() {
            true => text,
            false => self.converted.get(text).map_or(text, Vec::as_slice),
        };
        piece.for_each_row(&definition.memory.shape, convert, |row, cells| {
            while let Some(((_, place), value)) = values.next_if(|((of_row, _), _)| *of_row == row) {
                cells[*place] = match value {
                    Value::Known(text) => Cell::of(text.as_deref()),
                    Value::Unchanged => Cell::Unchanged,
                };
            }
            on_row(row, cells)
        })
    }

    fn convert(&mut self, changes: &mut Undecoded<'_>, places: &BTreeSet<usize>) -> Result<()> {
        let mut values = Vec::new();
        let note = |place, text| {
            values.extend(places.contains(&place).then_some(text));
            text
        };
        changes.piece.for_each_row(&changes.definition.memory.shape, note, |_, _| Ok(()))?;
        self.converted = changes.encoding.convert(values, changes.control, changes.patience)?;
        Ok(())
    }

    /// Reads the `wanted` values that were left out, and the `inputs` of each generated column that needs them.
    ///
    /// A value may be newer than its change, or its row gone. Then a later change puts that right: one
    /// that moves the row to another key has its generated columns computed whatever it left out.
    fn look_up(&mut self, changes: &mut Undecoded<'_>, wanted: &BTreeSet<usize>, inputs: &[Vec<usize>]) -> Result<()> {
        let (definition, piece) = (changes.definition, &changes.piece);
        let shape = &definition.memory.shape;
        let mut keys = Batch::new(shape, shape.key.iter().filter_map(|number| shape.place(*number)));
        let mut missing = BTreeSet::new();
        self.for_each_row(piece, definition, |row, cells| {
            let is_left_out = |place: &&usize| cells[**place] == Cell::Unchanged;
            let may_have_moved = row > 0 && piece.heads[row - 1].operation == Operation::Before;
            let needed = inputs
                .iter()
                .filter(|inputs| may_have_moved && inputs.len() > 1 || !inputs.iter().all(|place| is_left_out(&place)));
            let count = missing.len();
            missing.extend(needed.flatten().chain(wanted).filter(is_left_out).map(|place| (row, *place)));
            if missing.len() > count {
                keys.push(row, cells);
            }
            Ok(())
        })?;
        if missing.is_empty() || shape.key.is_empty() {
            return Ok(());
        }

        Visible::wait_for(changes.control, &piece.xids, changes.patience)?;
        let places: BTreeSet<_> = missing.iter().map(|(_, place)| *place).collect();
        let outputs: Vec<_> =
            places.iter().map(|place| format!("stored.{}", quoted(&shape.columns[*place].name))).collect();
        // An extension's operators are not on the search path, so its types are compared by their text too.
        let equal = |(_, column): &(usize, &Attribute)| format!("stored.{0} = sent.{0}", quoted(&column.name));
        let condition = keys.columns.iter().map(equal).collect::<Vec<_>>().join(" AND ");
        let join = format!("JOIN {} stored ON {condition}", select::from(&definition.detail.relation));
        keys.ask(changes, &outputs.join(", "), &join, "reading values that the log left out", |row, values| {
            for place in &places {
                let value = values.value()?;
                if missing.contains(&(row, *place)) {
                    self.values.insert((row, *place), Value::Known(value.map(Vec::from)));
                }
            }
            Ok(())
        })
    }

    fn compute(&mut self, changes: &mut Undecoded<'_>, place: usize, inputs: Vec<usize>) -> Result<()> {
        let (definition, piece) = (changes.definition, &changes.piece);
        let shape = &definition.memory.shape;
        let mut batch = Batch::new(shape, inputs.iter().copied());
        let mut unchanged = Vec::new();
        self.for_each_row(piece, definition, |row, cells| {
            if inputs.iter().any(|input| cells[*input] == Cell::Unchanged) {
                unchanged.push(((row, place), Value::Unchanged));
            } else if piece.is_whole(row) {
                batch.push(row, cells);
            }
            Ok(())
        })?;
        self.values.extend(unchanged);
        let column = &shape.columns[place];
        let output = format!("({})::{}", column.computed_by().unwrap_or_default(), column.cast);
        let table = match shape.members.len() {
            1 => format!(", (SELECT {}::oid AS tableoid) own", shape.oid.0),
            _ => String::new(),
        };
        batch.ask(changes, &output, &table, &format!("computing column \"{}\"", column.name), |row, values| {
            self.values.insert((row, place), Value::Known(values.value()?.map(Vec::from)));
            Ok(())
        })
    }
}

fn inputs(shape: &Shape, place: usize) -> Vec<usize> {
    let numbers = shape.columns[place].generated.iter().flat_map(|generated| &generated.inputs);
    numbers.filter_map(|number| shape.place(*number)).collect()
}

impl<'a> Batch<'a> {
    fn new(shape: &'a Shape, places: impl Iterator<Item = usize>) -> Self {
        let columns: Vec<_> = places.map(|place| (place, &shape.columns[place])).collect();
        Self { arrays: vec![Vec::new(); columns.len()], columns, rows: Vec::new() }
    }

    fn push(&mut self, row: usize, cells: &[Cell<'_>]) {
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

    /// Selects `outputs` from the rows, which are `sent` and have their columns' names and types, and from `others`.
    fn ask(
        self,
        changes: &mut Undecoded<'_>,
        outputs: &str,
        others: &str,
        doing: &str,
        mut on_row: impl FnMut(usize, &mut crate::wire::Body<'_>) -> Result<()>,
    ) -> Result<()> {
        if self.rows.is_empty() {
            return Ok(());
        }
        let (mut typed, mut sources, mut names) = (String::new(), String::new(), String::new());
        for (index, (_, column)) in self.columns.iter().enumerate() {
            let collate = column.collation.as_ref().map(|name| format!(" COLLATE {name}")).unwrap_or_default();
            typed += &format!(", text{index}::{}{collate} AS {}", column.cast, quoted(&column.name));
            sources += &format!(", unnest(${}::text[])", index + 1);
            names += &format!(", text{index}");
        }
        // No column of a table can be named `ctid`.
        let mut query = Statement::new(format!(
            "SELECT sent.ctid, {outputs}
             FROM (SELECT ctid{typed} FROM ROWS FROM (generate_series(0, {}){sources}) texts (ctid{names}) OFFSET 0) sent {others}",
            self.rows.len() - 1
        ));
        for mut array in self.arrays {
            array.push(b'}');
            let invalid = |_| Error::failed(format!("{doing}: a value is not valid UTF-8: correct it at the source"));
            query.parameters.push(String::from_utf8(array).map_err(invalid)?);
        }
        let outcome = changes.control.read(vec![query.routine()], changes.patience, |_, reply| {
            let Reply::Row(mut values) = reply else { return Ok(()) };
            let index = values.value()?.and_then(|digits| str::from_utf8(digits).ok()?.parse::<usize>().ok());
            on_row(*index.and_then(|index| self.rows.get(index)).ok_or_else(malformed)?, &mut values)
        });
        // Reading the log again, in terms of the newer catalog, gets past DDL that came in between.
        outcome.map_err(|fault| {
            match fault.is_undefined_name() && others.starts_with("JOIN") || fault.error.kind == ErrorKind::Busy {
                true => Error::passing(fault.error).context(doing),
                false => fault.error.context(doing),
            }
        })
    }
}
