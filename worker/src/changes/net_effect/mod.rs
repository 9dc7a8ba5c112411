//! Folds a table's changes to one for each row: what must leave the table, and what must enter it.
//!
//! It knows no source and no target. Stored rows are needed only to fill values that the log left
//! out, and to keep the past.

mod difference;
mod effect;
mod fold;
mod parts;
#[cfg(test)]
mod tests;

use lakeferry_common::ids::ColumnId;
use lakeferry_common::job::Deletes;
use lakeferry_common::target::ColumnIndex;

pub use self::effect::{Sink, Tally};
pub use self::parts::{Input, rows_to_read};

/// A table's columns are the source's, then those that it only keeps, then the two of its past.
/// Changes have the first two kinds.
#[derive(Clone, Debug)]
pub struct Rules {
    /// Of the source's columns.
    pub ids: Vec<ColumnId>,
    /// How many columns changes have, apart from their heads.
    pub width: usize,
    /// May be empty.
    pub key: Vec<ColumnIndex>,
    /// Rows are matched by all their values, and may share their key.
    pub is_multiset: bool,
    pub deletes: Deletes,
    /// The stored rows that come with the changes are all that those name.
    pub has_read_all: bool,
    /// The changes are a truncate and a copy, and rows that the table already has are left alone.
    pub is_copy: bool,
}

impl Rules {
    /// The columns by which a change finds its row.
    pub fn matched_by(&self) -> Vec<ColumnIndex> {
        if self.is_multiset { (0..self.ids.len()).collect() } else { self.key.clone() }
    }

    /// Rows that are equal in these columns are read and folded together.
    pub fn identity(&self) -> Vec<ColumnIndex> {
        if self.key.is_empty() { (0..self.ids.len()).collect() } else { self.key.clone() }
    }

    pub fn keeps_past(&self) -> bool {
        self.deletes != Deletes::Hard
    }

    /// Whether a row that enters replaces the stored one with its key. Otherwise that is removed first.
    pub fn replaces_by_key(&self) -> bool {
        !self.is_multiset && !self.keeps_past()
    }

    /// The columns that name a row to remove.
    pub fn removed_by(&self) -> Vec<ColumnIndex> {
        match self.keeps_past() {
            false => self.matched_by(),
            // After a change of key, the table's rows need not be unique in the new one.
            true if self.is_multiset || self.is_copy => (0..self.width + 2).collect(),
            true => [&self.key[..], &[self.width, self.width + 1]].concat(),
        }
    }
}
