//! Keeps a table's changes as they came, and decodes them when the sink asks.

mod batch;
mod encoding;
mod piece;
mod supply;

use lakeferry_common::Result;
use lakeferry_common::ids::LogPosition;
use lakeferry_common::log::{Changes, Head, Operation};
use lakeferry_common::rows::Rows;
use lakeferry_common::schema::Column;
use lakeferry_common::source::Filter;
use lakeferry_common::target::ColumnIndex;

pub use self::encoding::Encoding;
pub use self::piece::Piece;
pub use self::supply::is_accepted;
use self::supply::{Found, Supplied};
use super::control::Control;
use super::message::Cell;
use super::tables::Definition;
use crate::decode::{Decoder, RowDecoder};
use crate::table::find_column;
use crate::wire::Patience;

pub struct Undecoded<'a> {
    pub definition: &'a Definition,
    pub piece: Piece,
    pub control: &'a mut Control,
    pub encoding: &'a Encoding,
    pub patience: Patience<'a>,
    /// Values that were looked up.
    pub stand_ins: Found,
}

impl Changes for Undecoded<'_> {
    fn heads(&self) -> &[Head] {
        &self.piece.heads
    }

    fn read(&mut self, columns: &[Column], rows: &mut Rows<'_>) -> Result<Vec<(usize, ColumnIndex)>> {
        let (places, mut decoder) = decoder(self.definition, columns)?;
        let supplied = Supplied::gather(self, &places)?;
        let mut left_out = Vec::new();
        supplied.for_each_row(&self.piece, self.definition, |row, cells| {
            let mut bytes = 0;
            decoder.push_values(rows, |column| {
                let mut cell = cells[places[column]];
                if cell == Cell::Unchanged {
                    left_out.push((row, column));
                    cell = Cell::of(self.stand_ins.get(&(row, places[column])).and_then(Option::as_deref));
                }
                Ok(cell.text().inspect(|text| bytes += text.len()))
            })?;
            rows.end_row(bytes)
        })?;
        Ok(left_out)
    }

    fn look_up(&mut self, columns: &[String], filter: &Filter) -> Result<Vec<usize>> {
        let places = columns.iter().map(|name| Ok(find_column(&self.definition.followed.table, name)?.0));
        let places = places.collect::<Result<Vec<_>>>()?;
        let left_out =
            |_, cells: &[Cell<'_>]| places.iter().copied().filter(|it| cells[*it] == Cell::Unchanged).collect();
        self.stand_ins = Supplied::gather(self, &places)?.read_stored(self, left_out, Some(filter))?;
        let mut rows: Vec<_> = self.stand_ins.keys().map(|(row, _)| *row).collect();
        rows.dedup();
        Ok(rows)
    }
}

/// What the columns after `highest_number` hold in the rows from before they were added.
pub struct Fill<'a> {
    pub definition: &'a Definition,
    pub highest_number: i16,
}

impl Changes for Fill<'_> {
    fn heads(&self) -> &[Head] {
        &[Head { operation: Operation::Fill, position: LogPosition(0), time: 0 }]
    }

    fn read(&mut self, columns: &[Column], rows: &mut Rows<'_>) -> Result<Vec<(usize, ColumnIndex)>> {
        let (places, mut decoder) = decoder(self.definition, columns)?;
        let mut left_out = Vec::new();
        decoder.push_values(rows, |column| {
            let attribute = &self.definition.memory.shape.columns[places[column]];
            let is_added = attribute.number > self.highest_number;
            left_out.extend((!is_added).then_some((0, column)));
            Ok(attribute.fill.as_deref().filter(|_| is_added).map(str::as_bytes))
        })?;
        rows.end_row(0)?;
        Ok(left_out)
    }

    fn look_up(&mut self, _: &[String], _: &Filter) -> Result<Vec<usize>> {
        Ok(Vec::new())
    }
}

/// Also gives each column's place in the table.
fn decoder(definition: &Definition, columns: &[Column]) -> Result<(Vec<usize>, RowDecoder)> {
    let (mut places, mut decoders) = (Vec::new(), Vec::new());
    for wanted in columns {
        let (place, column) = find_column(&definition.followed.table, &wanted.name)?;
        places.push(place);
        decoders.push(Decoder::of_text(definition.detail.columns[place].ty, &column.ty, &wanted.ty));
    }
    Ok((places, RowDecoder::new(decoders)))
}
