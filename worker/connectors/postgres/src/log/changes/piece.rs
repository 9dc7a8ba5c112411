//! Tuples as the server sent them.

use std::sync::Arc;

use lakeferry_common::log::{Head, Operation};
use lakeferry_common::{Error, Result};

use crate::log::message::{Cell, Change, OldImage, Transaction};
use crate::log::position::Xid;
use crate::log::tables::{Layout, Shape};
use crate::wire::{Body, malformed};

#[derive(Default)]
pub struct Piece {
    pub heads: Vec<Head>,
    /// Of the transactions that updated rows.
    pub xids: Vec<Xid>,
    images: Vec<Image>,
    tuples: Vec<u8>,
}

struct Image {
    /// `None` for a truncation.
    layout: Option<Arc<Layout>>,
    bytes: u32,
    /// Otherwise it has only the key.
    is_whole: bool,
}

impl Piece {
    #[inline]
    pub fn bytes(&self) -> usize {
        self.tuples.len() + self.heads.len() * (size_of::<Head>() + size_of::<Image>())
    }

    #[inline]
    pub fn push(&mut self, change: Change<'_>, layout: &Arc<Layout>, transaction: Transaction) {
        let mut push = |operation, OldImage { tuple, is_whole }| {
            let is_whole = is_whole || layout.has_whole_images;
            self.heads.push(Head { operation, position: transaction.position, time: transaction.time });
            self.images.push(Image { layout: Some(layout.clone()), bytes: tuple.len() as u32, is_whole });
            self.tuples.extend_from_slice(tuple);
        };
        match change {
            Change::Insert(tuple) => push(Operation::Insert, OldImage { tuple, is_whole: true }),
            Change::Delete(old) => push(Operation::Delete, old),
            Change::Update(old, tuple) => {
                old.into_iter().for_each(|old| push(Operation::Before, old));
                push(Operation::Update, OldImage { tuple, is_whole: true });
                if self.xids.last() != Some(&transaction.xid) {
                    self.xids.push(transaction.xid);
                }
            }
        }
    }

    pub fn push_truncate(&mut self, transaction: Transaction) {
        self.heads.push(Head {
            operation: Operation::Truncate,
            position: transaction.position,
            time: transaction.time,
        });
        self.images.push(Image { layout: None, bytes: 0, is_whole: false });
    }

    /// Whether the row has more than its key.
    pub fn is_whole(&self, row: usize) -> bool {
        self.images[row].is_whole
    }

    /// Passes each row in the shape's columns. What an update left out is taken from its old image where
    /// that has it. `convert` sees each value that the server sent, with its column's place.
    #[inline]
    pub fn for_each_row<'a>(
        &'a self,
        shape: &'a Shape,
        mut convert: impl FnMut(usize, &'a [u8]) -> &'a [u8],
        mut on_row: impl FnMut(usize, &mut [Cell<'a>]) -> Result<()>,
    ) -> Result<()> {
        let places: Vec<_> = (0..=shape.highest_number()).map(|number| shape.place(number)).collect();
        let fills: Vec<_> =
            shape.columns.iter().map(|column| Cell::of(column.fill.as_deref().map(str::as_bytes))).collect();
        let (mut cells, mut before) = (fills.clone(), fills.clone());
        let mut has_before = false;
        let mut tuples = &self.tuples[..];
        for (row, (head, image)) in self.heads.iter().zip(&self.images).enumerate() {
            let mut tuple;
            (tuple, tuples) = tuples
                .split_at_checked(image.bytes as usize)
                .map(|(own, rest)| (Body(own), rest))
                .ok_or_else(malformed)?;
            let Some(layout) = &image.layout else {
                cells.fill(Cell::Null);
                on_row(row, &mut cells)?;
                continue;
            };
            if usize::from(u16::from_be_bytes(tuple.fixed()?)) != layout.numbers.len() {
                return Err(malformed());
            }
            cells.copy_from_slice(&fills);
            for number in &layout.numbers {
                let cell = Cell::parse(&mut tuple)?;
                let Some(&Some(place)) = places.get(*number as usize) else { continue };
                cells[place] = match cell {
                    Cell::Text(text) => Cell::Text(convert(place, text)),
                    Cell::Null => Cell::Null,
                    Cell::Unchanged => {
                        let is_key = shape.key.contains(number);
                        // Only a value that is there can be out of line, so NULL means that the old image lacks it.
                        match has_before.then(|| before[place]) {
                            Some(Cell::Text(text)) => Cell::Text(text),
                            _ if is_key || head.operation != Operation::Update => return Err(lacks_value()),
                            _ => Cell::Unchanged,
                        }
                    }
                };
            }
            has_before = head.operation == Operation::Before;
            if has_before {
                before.copy_from_slice(&cells);
            }
            on_row(row, &mut cells)?;
        }
        Ok(())
    }
}

fn lacks_value() -> Error {
    Error::failed(
        "the log lacks a large value that names a row: install the server's newest minor release, and copy the table \
         again with `lakeferry job resync`",
    )
}

#[cfg(test)]
mod tests {
    use lakeferry_common::ids::LogPosition;
    use lakeferry_common::testing::seeded;
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::log::message::Message;
    use crate::log::tables::Attribute;

    /// The rows of a table whose key is its first column, and whose second has been dropped.
    fn decode(messages: &[Vec<u8>]) -> Result<Vec<String>> {
        let column = |number| Attribute { number, ..Attribute::default() };
        let shape = Shape {
            columns: vec![column(1), column(3)],
            dropped: [(2, Xid(1))].into(),
            key: vec![1],
            ..Shape::default()
        };
        let layout = Layout { numbers: vec![1, 0, 3], names_key: true, has_whole_images: false, since: LogPosition(0) };
        let (layout, mut piece, mut rows) = (Arc::new(layout), Piece::default(), Vec::new());
        for message in messages {
            if let Message::Change(_, change) = Message::parse(message)? {
                piece.push(change, &layout, Transaction { position: LogPosition(0), time: 0, xid: Xid(0) });
            }
        }
        piece.for_each_row(
            &shape,
            |_, text| text,
            |_, cells| {
                rows.push(format!("{cells:?}"));
                Ok(())
            },
        )?;
        Ok(rows)
    }

    const UPDATE: &[u8] = b"U\0\0\0\x01K\0\x03t\0\0\0\x01\x07nnN\0\x03ut\0\0\0\0u";

    #[test]
    fn a_key_that_is_left_out_comes_from_the_old_image_but_its_nulls_do_not() {
        assert_eq!(decode(&[UPDATE.into()]).unwrap(), ["[Text([7]), Null]", "[Text([7]), Unchanged]"]);
        assert_eq!(decode(&[b"U\0\0\0\x01N\0\x03unn".into()]), Err(lacks_value()));
    }

    #[test]
    fn an_unknown_message_stops() {
        assert!(decode(&[b"M".into()]).unwrap_err().message.contains("unknown type"));
    }

    /// Mostly near to a real one, so that decoding gets far.
    fn message() -> impl Strategy<Value = Vec<u8>> {
        let byte = || prop_oneof![any::<u8>(), prop::sample::select(b"BCRIUDTYOKNtnu\0\x01\x03\xff".to_vec())];
        let damaged = (vec((0..UPDATE.len(), byte()), 0..3), 0..UPDATE.len() * 3).prop_map(|(damage, length)| {
            let mut message = UPDATE.to_vec();
            damage.into_iter().for_each(|(place, byte)| message[place] = byte);
            message.truncate(length);
            message
        });
        prop_oneof![damaged, vec(byte(), 0..40)]
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 5000, ..seeded() })]

        #[test]
        fn any_bytes_give_rows_or_an_error(messages in vec(message(), 1..3)) {
            prop_assert!(decode(&messages).map_or(0, |rows| rows.len()) <= 2 * messages.len());
        }
    }
}
