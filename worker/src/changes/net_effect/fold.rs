//! Replays changes over references to rows, and copies no value.

use std::collections::HashMap;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::TimestampMicrosecondType;
use lakeferry_common::batches::keys::KeyIndex;
use lakeferry_common::ids::{ColumnId, LogPosition};
use lakeferry_common::job::Deletes;
use lakeferry_common::log::{Head, Operation};
use lakeferry_common::target::ColumnIndex;
use lakeferry_common::{Error, Result};

use super::Rules;
use crate::changes::rows::{Heads, pick};

/// A row of one of the fold's batches.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Row {
    pub batch: u32,
    pub row: u32,
}

/// Where a row's values are.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Image {
    Absent,
    /// In the table, if it is as the log says.
    Unread,
    Whole(Row),
    /// Each column's row is in `cells`, from here on.
    Pieced(u32),
    /// Some were to come from a row that the table lacks.
    Broken,
}

/// One key, or one copy of a row of a multiset.
pub struct Slot {
    /// Has its identity.
    pub name: Row,
    /// `Absent`, `Unread` or `Whole`: what the table had.
    pub stored: Image,
    pub image: Image,
    /// The transaction that made the image, and when. `None` while it is the stored one.
    pub made_by: Option<LogPosition>,
    pub since: i64,
    /// Of a multiset, the next copy of the same row.
    below: Option<u32>,
}

/// An image that a later transaction replaced or deleted.
pub struct Version {
    pub slot: u32,
    pub image: Image,
    pub span: (i64, i64),
}

pub struct Fold<'a> {
    pub rules: &'a Rules,
    identity: Vec<ColumnIndex>,
    places: HashMap<ColumnId, ColumnIndex>,
    /// The stored rows, and then the changes.
    pub batches: Vec<Vec<ArrayRef>>,
    index: KeyIndex,
    /// For each value of the identity, its slot. Of a multiset, the last copy that is still there.
    top: Vec<Option<u32>>,
    pub slots: Vec<Slot>,
    pub cells: Vec<Row>,
    pub versions: Vec<Version>,
    /// Stored rows that are marked as deleted, by the number of their key.
    buried: Vec<(usize, Row)>,
    /// Updates of rows that the table lacks.
    pub missing: Vec<Row>,
    /// What the last `Before` took away, for the row that follows it.
    moved: Image,
}

impl<'a> Fold<'a> {
    /// With room for about `rows` rows.
    pub fn new(rules: &'a Rules, rows: usize) -> Self {
        let (batches, cells, versions, buried, missing) = Default::default();
        Self {
            rules,
            identity: rules.identity(),
            places: rules.ids.iter().copied().zip(0..).collect(),
            index: KeyIndex::exact(rows),
            top: Vec::with_capacity(rows),
            slots: Vec::with_capacity(rows),
            batches,
            cells,
            versions,
            buried,
            missing,
            moved: Image::Absent,
        }
    }

    /// Takes whole rows of the table, before any change.
    pub fn add_stored(&mut self, columns: Vec<ArrayRef>) -> Result<()> {
        let (rules, batch) = (self.rules, self.batches.len() as u32);
        let time = |place: usize| columns.get(place).and_then(|it| it.as_primitive_opt::<TimestampMicrosecondType>());
        let (starts, ends) = (time(rules.width), time(rules.width + 1));
        for (row, number) in self.number(&columns)?.into_iter().enumerate() {
            let name = Row { batch, row: row as u32 };
            if ends.is_none_or(|ends| ends.is_null(row)) {
                self.check_is_new(number, &columns, row)?;
                let slot = self.push_slot(number, name, Image::Whole(name));
                self.slots[slot].since = starts.map_or(i64::MIN, |starts| starts.value(row));
            } else if rules.deletes == Deletes::Soft && !rules.key.is_empty() {
                self.buried.push((number, name));
            }
        }
        self.batches.push(columns);
        Ok(())
    }

    pub fn add_changes(&mut self, columns: Vec<ArrayRef>) -> Result<()> {
        let (heads, batch) = (Heads::of(&columns)?, self.batches.len() as u32);
        let is_keyed = !self.rules.key.is_empty();
        for (row, number) in self.number(&columns)?.into_iter().enumerate() {
            let (head, name) = (heads.get(row), Row { batch, row: row as u32 });
            match head.operation {
                Operation::Insert => {
                    self.check_is_new(number, &columns, row)?;
                    let known = self.top[number].filter(|_| is_keyed);
                    let slot = known.map_or_else(|| self.push_slot(number, name, Image::Absent), |slot| slot as usize);
                    let moved = std::mem::replace(&mut self.moved, Image::Absent);
                    let image = self.compose(name, heads, moved);
                    self.replace(slot, image, head);
                }
                Operation::Update => {
                    let slot = self.find(number, name, head);
                    let image = self.compose(name, heads, self.slots[slot].image);
                    self.replace(slot, image, head);
                }
                Operation::Before | Operation::Delete => {
                    let slot = self.find(number, name, head);
                    self.moved = if is_keyed { self.slots[slot].image } else { Image::Whole(name) };
                    self.replace(slot, Image::Absent, head);
                    if !is_keyed {
                        self.top[number] = self.slots[slot].below;
                    }
                }
                Operation::Truncate => {
                    (0..self.slots.len()).for_each(|slot| self.replace(slot, Image::Absent, head));
                    if !is_keyed {
                        self.top.fill(None);
                    }
                }
                Operation::Fill => {}
            }
        }
        self.batches.push(columns);
        Ok(())
    }

    /// The stored rows that are marked as deleted, each with the slot of its key if that has one.
    pub fn buried(&self) -> impl Iterator<Item = (Row, u32)> {
        self.buried.iter().filter_map(|(number, row)| Some((*row, self.top[*number]?)))
    }

    fn number(&mut self, columns: &[ArrayRef]) -> Result<Vec<usize>> {
        let numbers = self.index.insert(&pick(columns, &self.identity))?;
        self.top.resize(numbers.iter().map(|number| number + 1).fold(self.top.len(), usize::max), None);
        Ok(numbers)
    }

    fn check_is_new(&self, number: usize, columns: &[ArrayRef], row: usize) -> Result<()> {
        let is_taken = |slot: u32| self.slots[slot as usize].image != Image::Absent;
        if !self.rules.checks_key || !self.top[number].is_some_and(is_taken) {
            return Ok(());
        }
        let key = super::effect::show_key(self.rules, columns, row)?;
        Err(Error::failed(format!("more than one row has the key ({key}): choose a --key that is unique")))
    }

    fn push_slot(&mut self, number: usize, name: Row, stored: Image) -> usize {
        let below = self.top[number].replace(self.slots.len() as u32);
        self.slots.push(Slot { name, stored, image: stored, made_by: None, since: i64::MIN, below });
        self.slots.len() - 1
    }

    /// The slot of a row that the log says is there.
    fn find(&mut self, number: usize, name: Row, head: Head) -> usize {
        let stored = if self.rules.has_read_all { Image::Absent } else { Image::Unread };
        let slot = self.top[number].map_or_else(|| self.push_slot(number, name, stored), |slot| slot as usize);
        if self.slots[slot].image == Image::Absent && head.operation != Operation::Delete {
            self.missing.push(name);
        }
        slot
    }

    /// A change's row, with what it leaves out taken from `old`.
    fn compose(&mut self, name: Row, heads: Heads<'_>, old: Image) -> Image {
        let row = name.row as usize;
        if !heads.omits(row) {
            return Image::Whole(name);
        }
        let start = self.cells.len();
        self.cells.resize(start + self.rules.width, name);
        for place in heads.omitted(row).filter_map(|id| self.places.get(&id)) {
            self.cells[start + place] = match old {
                Image::Whole(old) => old,
                Image::Pieced(old) => self.cells[old as usize + place],
                Image::Absent | Image::Unread | Image::Broken => return Image::Broken,
            };
        }
        Image::Pieced(start as u32)
    }

    /// What a transaction made and then changed again was never a version.
    fn replace(&mut self, slot: usize, image: Image, head: Head) {
        let old = &mut self.slots[slot];
        // Commit times can run backwards.
        let time = head.time.max(old.since);
        if self.rules.keeps_past() && old.image != Image::Absent && old.made_by != Some(head.position) {
            self.versions.push(Version { slot: slot as u32, image: old.image, span: (old.since, time) });
        }
        (old.image, old.made_by, old.since) = (image, Some(head.position), time);
    }
}
