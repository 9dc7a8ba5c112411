//! What is known about a table as it is planned, read and sealed.

use serde::{Deserialize, Serialize};

use super::{CopyPoint, FollowPosition, StoredIds};
use crate::cursor::{CursorValue, Position};
use crate::job::Deletes;
use crate::json::Opaque;
use crate::rows::{OnUnfit, UnfitColumn};
use crate::schema::ColumnType;
use crate::source::{Chunk, Moment, Scan};
use crate::target::{ColumnIndex, Marker, StagedFile, TargetTable, Write};

/// The source's half of a table's plan.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Survey {
    pub scan: Scan,
    pub chunks: Vec<Chunk>,
    /// The table as one chunk, for a cursor's few new rows.
    pub whole: Option<Chunk>,
    /// The snapshot, if transactions were open at it that a cursor must not miss.
    pub unsettled: Option<Moment>,
    /// Set if changes are to follow.
    pub point: Option<CopyPoint>,
}

/// How one table is copied, as both ends have agreed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TablePlan {
    pub scan: Scan,
    /// Its columns match the scan's by position.
    pub target: TargetTable,
    /// The source columns that identify a row.
    pub key: Vec<String>,
    pub write: Write,
    pub previous: Option<Marker>,
    /// The batch's marker, but for its row count.
    pub marker: Marker,
    pub cursor: Option<CursorPlan>,
    /// Set if changes are to follow. With [`Write::Change`], the rows wait on a shelf, and only their
    /// difference from the table is applied.
    pub point: Option<CopyPoint>,
    pub on_unfit: OnUnfit,
    /// These may not be widened: the job forbids it, or rows would no longer match by them.
    pub fixed_types: Vec<ColumnIndex>,
    /// Why each of these columns is text.
    pub widened: Vec<UnfitColumn>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CursorPlan {
    pub column: ColumnIndex,
    /// The batch's position, but for the values that it brings.
    pub position: Position,
}

impl TablePlan {
    /// The position that the batch gives the table, as far as its `receipts` go.
    pub fn position<'a>(&self, receipts: impl Iterator<Item = &'a Receipt>) -> Option<Opaque> {
        if let Some(CopyPoint { lineage, at, ids, origin }) = &self.point {
            let names: Vec<_> = self.target.columns.iter().map(|column| column.name.as_str()).collect();
            let (columns, settings) = (StoredIds::new(*origin, ids, &names), self.target.settings.digest());
            let (stream, deletes, at) = (lineage.stream, Deletes::Hard, at.position);
            return Some(Opaque::new(&FollowPosition { stream, deletes, columns, settings, at }));
        }
        let position = &self.cursor.as_ref()?.position;
        let read = receipts.filter_map(|receipt| receipt.highest.clone());
        let highest = CursorValue::highest(read.chain(position.highest.clone()));
        Some(Opaque::new(&Position { highest, ..position.clone() }))
    }

    pub fn widen(&mut self, unfit: UnfitColumn) {
        let both = self.scan.columns.get_mut(unfit.column).zip(self.target.columns.get_mut(unfit.column));
        if let Some((source, target)) = both {
            (source.ty, target.ty) = (ColumnType::Text, ColumnType::Text);
            let reread = match &mut self.write {
                Write::Merge(merge) => {
                    merge.key_is_unique &= !merge.key.contains(&unfit.column);
                    merge.reread.as_mut()
                }
                Write::Append { reread } => reread.as_mut(),
                _ => None,
            };
            if let Some(reread) = reread.filter(|reread| reread.cursor == unfit.column) {
                reread.highest = None;
            }
            self.widened.push(unfit);
        }
    }
}

/// Proof that a chunk is staged.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Receipt {
    /// The last instant at which the source is known to have held exactly these rows.
    pub moment: Moment,
    pub rows_read: u64,
    pub files: Vec<StagedFile>,
    /// Of the cursor's values in the chunk.
    pub highest: Option<CursorValue>,
    /// Values that were replaced, as `--on-unfit` asked.
    pub replaced: Vec<UnfitColumn>,
    /// It was staged under an earlier snapshot, and proved unchanged.
    pub resumed: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Published {
    pub version: Option<u64>,
    pub inserted: u64,
    pub updated: u64,
    pub deleted: u64,
    pub rows: u64,
}

impl Published {
    /// This and a `later` commit together.
    pub fn and(self, later: Self) -> Self {
        Self {
            inserted: self.inserted + later.inserted,
            updated: self.updated + later.updated,
            deleted: self.deleted + later.deleted,
            ..later
        }
    }
}
