//! The record of one cut.

use std::collections::BTreeMap;
use std::ops::Range;

use lakeferry_common::ids::{ColumnId, LogPosition, StreamId};
use lakeferry_common::log::Bookmark;
use lakeferry_common::protocol::{Mark, Start};
use lakeferry_common::rows::UnfitColumn;
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
pub struct Manifest {
    pub mark: Mark,
    pub bookmark: Bookmark,
    /// The size of its changes.
    pub bytes: u64,
    /// The name of the roster's file.
    pub roster: String,
    /// The position of each table's last change in an earlier cut. A table that is past it needs none of those.
    pub earlier: BTreeMap<StreamId, LogPosition>,
    /// Each table's, in order.
    pub pieces: BTreeMap<StreamId, Vec<Piece>>,
}

/// One batch of one table's changes.
#[derive(Clone, Serialize, Deserialize)]
pub struct Piece {
    pub file: String,
    pub span: Range<u64>,
    pub rows: u64,
    /// The position of its last change, if it has any.
    pub last: Option<LogPosition>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_fill: bool,
    /// Some of its updates and deletes may be of rows that the filter had kept out of the table.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub guesses: bool,
    /// Columns that are text here, or had values replaced, as `--on-unfit` asks.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unfit: Vec<(ColumnId, UnfitColumn)>,
}

impl Manifest {
    pub fn start(&self) -> Start {
        Start { cut: self.mark.cut, bytes: self.mark.bytes.saturating_sub(self.bytes) }
    }

    /// What the next manifest has as `earlier`.
    pub fn last_changes(&self) -> BTreeMap<StreamId, LogPosition> {
        let last = |pieces: &Vec<Piece>| pieces.iter().filter_map(|piece| piece.last).max();
        let own = self.pieces.iter().filter_map(|(stream, pieces)| Some((*stream, last(pieces)?)));
        self.earlier.clone().into_iter().chain(own).collect()
    }
}

impl Piece {
    pub fn place(&self) -> (&str, Range<u64>) {
        (&self.file, self.span.clone())
    }

    pub fn concerns(&self, table_at: LogPosition) -> bool {
        self.last.is_some_and(|last| last >= table_at)
    }
}
