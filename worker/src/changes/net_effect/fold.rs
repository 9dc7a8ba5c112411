//! Replays changes over references to rows, and copies no value.

use std::collections::HashMap;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::TimestampMicrosecondType;
use lakeferry_common::Result;
use lakeferry_common::batches::keys::KeyIndex;
use lakeferry_common::ids::{ColumnId, LogPosition};
use lakeferry_common::job::Deletes;
use lakeferry_common::log::{Head, Operation};
use lakeferry_common::target::ColumnIndex;

use super::Rules;
use crate::changes::rows::{Fallback, Heads, pick};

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
    matched_by: Vec<ColumnIndex>,
    places: HashMap<ColumnId, ColumnIndex>,
    /// The stored rows, and then the changes.
    pub batches: Vec<Vec<ArrayRef>>,
    index: KeyIndex,
    /// For each value that is matched by, its slot. Of a multiset, the last copy that is still there.
    top: Vec<Option<u32>>,
    pub slots: Vec<Slot>,
    pub cells: Vec<Row>,
    pub versions: Vec<Version>,
    /// Stored rows that are marked as deleted, and give way to a later row with their key.
    pub buried: Vec<Row>,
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
            matched_by: rules.matched_by(),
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
                let slot = self.push_slot(number, name, Image::Whole(name));
                self.slots[slot].since = starts.map_or(i64::MIN, |starts| starts.value(row));
            } else if rules.deletes == Deletes::Soft && !rules.key.is_empty() {
                self.buried.push(name);
            }
        }
        self.batches.push(columns);
        Ok(())
    }

    pub fn add_changes(&mut self, columns: Vec<ArrayRef>) -> Result<()> {
        let (heads, batch) = (Heads::of(&columns)?, self.batches.len() as u32);
        let is_keyed = !self.rules.is_multiset;
        for (row, number) in self.number(&columns)?.into_iter().enumerate() {
            let (head, name) = (heads.get(row), Row { batch, row: row as u32 });
            match head.operation {
                Operation::Insert => {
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
                    if head.operation == Operation::Before {
                        self.moved = if is_keyed { self.slots[slot].image } else { Image::Whole(name) };
                    }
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

    fn number(&mut self, columns: &[ArrayRef]) -> Result<Vec<usize>> {
        let numbers = self.index.insert(&pick(columns, &self.matched_by))?;
        self.top.resize(numbers.iter().map(|number| number + 1).fold(self.top.len(), usize::max), None);
        Ok(numbers)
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
                Image::Absent | Image::Unread | Image::Broken => match heads.fallback(row) {
                    Fallback::Own => name,
                    Fallback::Gone => return Image::Absent,
                    Fallback::Unknown => return Image::Broken,
                },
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
