//! Asks the server for what the log lacks: values that an update left out, and generated columns.

use std::collections::{BTreeMap, BTreeSet};

use lakeferry_common::log::Operation;
use lakeferry_common::source::Filter;
use lakeferry_common::{Error, ErrorKind, Result};

use super::Undecoded;
use super::batch::Batch;
use super::encoding::Converted;
use super::piece::Piece;
use crate::log::message::Cell;
use crate::log::position::Visible;
use crate::log::tables::{Definition, Shape};
use crate::select;
use crate::table::quoted;

#[derive(Default)]
pub struct Supplied {
    converted: Converted,
    /// By row and place.
    values: BTreeMap<(usize, usize), Value>,
}

/// By row and place.
pub type Found = BTreeMap<(usize, usize), Option<Vec<u8>>>;

enum Value {
    Known(Option<Vec<u8>>),
    Unchanged,
}

impl Supplied {
    /// Needs no round trip for most pieces. `wanted` are places in the table.
    pub fn gather(changes: &mut Undecoded<'_>, wanted: &[usize]) -> Result<Self> {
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
        if inputs.iter().any(|inputs| inputs.len() > 1) {
            supplied.read_inputs(changes, &inputs)?;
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

    /// Reads the `inputs` of each generated column that needs them.
    ///
    /// A value may be newer than its change, or its row gone. Then a later change puts that right: one
    /// that moves the row to another key has its generated columns computed whatever it left out.
    fn read_inputs(&mut self, changes: &mut Undecoded<'_>, inputs: &[Vec<usize>]) -> Result<()> {
        let may_have_moved: Vec<_> = changes.piece.heads.iter().map(|it| it.operation == Operation::Before).collect();
        let needed = |row: usize, cells: &[Cell<'_>]| {
            let is_left_out = |place: &usize| cells[*place] == Cell::Unchanged;
            let has_moved = row > 0 && may_have_moved[row - 1];
            let needed =
                inputs.iter().filter(|inputs| has_moved && inputs.len() > 1 || !inputs.iter().all(is_left_out));
            needed.flatten().copied().filter(is_left_out).collect()
        };
        let found = self.read_stored(changes, needed, None)?;
        self.values.extend(found.into_iter().map(|(cell, value)| (cell, Value::Known(value))));
        Ok(())
    }

    /// Reads the places that each row `needs` from the table as it is now.
    pub fn read_stored(
        &self,
        changes: &mut Undecoded<'_>,
        needs: impl Fn(usize, &[Cell<'_>]) -> Vec<usize>,
        filter: Option<&Filter>,
    ) -> Result<Found> {
        let (definition, piece) = (changes.definition, &changes.piece);
        let (shape, mut found) = (&definition.memory.shape, Found::new());
        let mut keys = Batch::new(shape, shape.key.iter().filter_map(|number| shape.place(*number)));
        let mut missing = BTreeSet::new();
        self.for_each_row(piece, definition, |row, cells| {
            let count = missing.len();
            missing.extend(needs(row, cells).into_iter().map(|place| (row, place)));
            if missing.len() > count {
                keys.push(row, cells);
            }
            Ok(())
        })?;
        if missing.is_empty() || shape.key.is_empty() {
            return Ok(found);
        }

        Visible::wait_for(changes.control, &piece.xids, changes.patience)?;
        let places: BTreeSet<_> = missing.iter().map(|(_, place)| *place).collect();
        let outputs: Vec<_> =
            places.iter().map(|place| format!("stored.{}", quoted(&shape.columns[*place].name))).collect();
        let key = shape.key.iter().filter_map(|number| shape.column(*number)).zip(&shape.operators);
        let equal: Vec<_> =
            key.map(|(column, equals)| format!("stored.{0} {equals} sent.{0}", quoted(&column.name))).collect();
        let mut table = select::from(&definition.detail.relation);
        if let Some(filter) = filter {
            let read: BTreeSet<_> = places
                .iter()
                .map(|it| &shape.columns[*it])
                .chain(shape.key.iter().filter_map(|it| shape.column(*it)))
                .map(|it| quoted(&it.name))
                .collect();
            let condition = select::condition(filter, &definition.followed.table.columns)?;
            table = format!("(SELECT {} FROM {table} WHERE {condition})", Vec::from_iter(read).join(", "));
        }
        let join = format!("JOIN {table} stored ON {}", equal.join(" AND "));
        let outcome = keys.ask(changes, &outputs.join(", "), &join, |row, values| {
            for place in &places {
                let value = values.value()?;
                if missing.contains(&(row, *place)) {
                    found.insert((row, *place), value.map(Vec::from));
                }
            }
            Ok(())
        });
        // Reading the log again, in terms of the newer catalog, gets past DDL that came in between.
        outcome.map(|()| found).map_err(|fault| {
            let error = if fault.is_undefined_name() { Error::passing(fault.error) } else { fault.error };
            error.context("reading values that the log left out")
        })
    }

    fn compute(&mut self, changes: &mut Undecoded<'_>, place: usize, inputs: Vec<usize>) -> Result<()> {
        let (definition, piece) = (changes.definition, &changes.piece);
        let shape = &definition.memory.shape;
        let mut batch = Batch::new(shape, inputs.iter().copied());
        batch.runs_functions = true;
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
        let outcome = batch.ask(changes, &output, &table, |row, values| {
            self.values.insert((row, place), Value::Known(values.value()?.map(Vec::from)));
            Ok(())
        });
        outcome.map_err(|fault| fault.error.context(format_args!("computing column \"{}\"", column.name)))
    }
}

/// Whether the column's type, as it is now, takes each of its values. One that it refuses was logged
/// under a label or with fields that the type had only between two looks at the catalog.
pub fn is_accepted(changes: &mut Undecoded<'_>, place: usize) -> Result<bool> {
    let shape = &changes.definition.memory.shape;
    let outcome = Supplied::gather(changes, &[place]).and_then(|supplied| {
        let mut batch = Batch::new(shape, std::iter::once(place));
        supplied.for_each_row(&changes.piece, changes.definition, |row, cells| {
            if cells[place].text().is_some() {
                batch.push(row, cells);
            }
            Ok(())
        })?;
        let output = format!("num_nulls({})", quoted(&shape.columns[place].name));
        Ok(batch.ask(changes, &output, "", |_, _| Ok(()))?)
    });
    match outcome {
        Err(error) if error.kind == ErrorKind::Failed => Ok(false),
        outcome => outcome.map(|()| true),
    }
}

fn inputs(shape: &Shape, place: usize) -> Vec<usize> {
    let numbers = shape.columns[place].generated.iter().flat_map(|generated| &generated.inputs);
    numbers.filter_map(|number| shape.place(*number)).collect()
}
