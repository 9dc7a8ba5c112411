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
