//! The tables whose changes are captured, and how.

use lakeferry_common::ids::{ColumnId, Digest, StreamId};
use lakeferry_common::log::Followed;
use lakeferry_common::schema::{Column, ColumnType, TableName};
use serde::{Deserialize, Serialize};

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Roster {
    /// A random number, drawn again when the job may have moved to another server.
    pub server: Option<Digest>,
    pub exclusions: Exclusions,
    /// By name.
    pub tables: Vec<Entry>,
}

/// The columns that `--exclude-columns` has named, whatever they and their tables have been renamed to.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Exclusions {
    /// Of all the job's lists of names.
    pub asked: Option<Digest>,
    /// By the table's id. The one that was seen last comes last.
    pub tables: Vec<(Digest, Vec<ColumnId>)>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub name: TableName,
    /// Of the job's options that its rows depend on.
    pub options: Digest,
    /// The columns that `--columns` named, and it had.
    pub named: Vec<String>,
    /// `None` while its changes are not captured.
    pub member: Option<Member>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Member {
    pub stream: StreamId,
    /// Why a copy that was made for an earlier stream will not do.
    pub why: String,
    pub followed: Followed,
    pub columns: Vec<LogColumn>,
    pub key: Vec<ColumnId>,
    /// The user named the key, so rows may share it, and are matched as a multiset.
    pub is_key_claimed: bool,
    /// The columns that the filter uses.
    pub filtered_by: Option<Vec<ColumnId>>,
    /// As in [`Exclusions`].
    pub excluded: Vec<ColumnId>,
}

/// Has its name at the source, and the type that the job asks for.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct LogColumn {
    pub id: ColumnId,
    pub column: Column,
}

impl Roster {
    pub fn member(&self, name: &TableName) -> Option<&Member> {
        self.tables[self.tables.binary_search_by(|entry| entry.name.cmp(name)).ok()?].member.as_ref()
    }
}

impl Member {
    pub fn is_multiset(&self) -> bool {
        self.key.is_empty() || self.is_key_claimed
    }

    /// Whether the log tells of each row that is updated or deleted that it was within the filter.
    pub fn knows_past(&self) -> bool {
        self.followed.has_whole_rows || self.filtered_by.iter().flatten().all(|id| self.key.contains(id))
    }

    /// Whether values of this type, when made text, read as the source's own text of the column does.
    pub fn widens_exactly(&self, name: &str, ty: &ColumnType) -> bool {
        let is_natural = self.followed.table.column(name).is_some_and(|column| column.ty == *ty);
        *ty == ColumnType::Text || (is_natural && self.followed.with_own_text.iter().all(|own| own != name))
    }

    pub fn key_names(&self) -> Vec<String> {
        let name = |id: &ColumnId| Some(self.columns.iter().find(|column| column.id == *id)?.column.name.clone());
        self.key.iter().filter_map(name).collect()
    }
}
